import itertools
from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common.cases import example, fixed, main_estimators
from groupmtl import GroupTraceNormRegressor, HierarchicalRegressor, IndependentClassifier, plot
from groupmtl.datasets import make_bigmtl_regression

# Matplotlib would typeset the first, and fail on the second.
AWKWARD_NAMES = ["$a_b$", r"$\nonsense{$", "a name far too long for the margin of any figure"]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@cache
def fitted(n_tasks):
    data = make_bigmtl_regression(
        n_features=6, group_sizes=(2, n_tasks - 2), ranks=(1, 2), n_test=0, random_state=0
    )
    names = np.array(AWKWARD_NAMES + [f"school {at}" for at in range(n_tasks - 3)])
    model = GroupTraceNormRegressor(
        lam=[0.1, 1, 10], cv=2, standardize=False, intercept_penalty=1, random_state=0
    )
    return model.fit(data.X, data.y, task=names[data.task])


def with_gains(tasks):
    return SimpleNamespace(tasks_=tasks, sharing_gain_=np.cos(np.arange(len(tasks))))


@pytest.mark.parametrize("n_tasks", [5, 500])
@pytest.mark.parametrize("draw", [plot.task_affinity, plot.coefficients, plot.sharing_gain])
def test_task_names_stay_text_and_never_overlap(draw, n_tasks):
    model = fitted(n_tasks)
    ax = draw(with_gains(model.tasks_) if draw is plot.sharing_gain else model)
    ax.figure.draw_without_rendering()
    labels = ax.get_xticklabels() if draw is plot.sharing_gain else ax.get_yticklabels()
    assert len(labels) >= 5
    assert not any(label.get_parse_math() for label in labels)
    assert n_tasks > 5 or "$a_b$" in [label.get_text() for label in labels]
    for names in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in names]
        assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))


def test_heat_maps_are_ordered_by_group():
    model = fitted(5)
    order = np.argsort(model.task_groups(2), kind="stable")
    ax = plot.task_affinity(model, n_groups=2)
    assert_allclose(ax.images[0].get_array(), model.task_affinity()[np.ix_(order, order)])
    assert len(ax.patches) == 2
    ax = plot.coefficients(model, n_groups=2, scaled=False)
    assert_allclose(ax.images[0].get_array(), model.coef_[order])
    assert [label.get_text()[:9] for label in ax.get_yticklabels()] == [
        name[:9] for name in model.tasks_[order]
    ]


@pytest.mark.parametrize("varying", [[], [0]])
def test_many_tasks_are_sorted_within_their_groups(varying):
    rng, task = np.random.default_rng(0), np.arange(2400) % 120
    X, (level, slope) = rng.normal(size=(2400, 1)), rng.normal(size=(2, 120))[:, task]
    model = HierarchicalRegressor(varying=varying).fit(X, rng.normal(level + slope * X[:, 0]), task=task)
    ax, groups = plot.coefficients(model, n_groups=2, scaled=False), model.task_groups(2)
    shown, values = (0, model.coef_[:, 0]) if varying else (1, model.intercept_)
    assert_allclose(ax.images[shown].get_array()[:, 0], values[np.lexsort((values, groups))])
    assert values[int(ax.get_yticklabels()[0].get_text())] == values[groups == 0].min()


def test_gains_are_sorted_and_unvalidated_tasks_left_out():
    ax = plot.sharing_gain(
        SimpleNamespace(tasks_=np.array(list("abc")), sharing_gain_=np.array([-1, np.nan, 2]))
    )
    assert [bar.get_height() for bar in ax.patches] == [2, -1]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["c", "a"]


def test_the_search_marks_the_chosen_value():
    model = fitted(5)
    for parameter in (None, "share_mean"):
        star = plot.search_results(model, parameter).lines[-1]
        assert_array_equal(star.get_ydata(), [model.cv_results_["mean_test_score"].max()])
    assert_array_equal(plot.search_results(model).lines[-1].get_xdata(), [model.best_params_["lam"]])


def test_one_class_of_many():
    data = example(IndependentClassifier)
    model = fixed(IndependentClassifier).fit(data.X, np.array(list("abc"))[data.X.argmax(axis=1)])
    assert_allclose(
        plot.coefficients(model, label="c").images[0].get_array(), model.coef_[:, 2] * data.X.std(0)
    )
    with pytest.raises(ValueError, match="not one of the classes"):
        plot.coefficients(model, label="d")
    with pytest.raises(ValueError, match="searched nothing"):
        plot.search_results(model)
    with pytest.raises(ValueError, match="AutoMTL"):
        plot.sharing_gain(model)


@main_estimators
def test_every_model_draws_on_the_given_axes(cls):
    data = example(cls)
    model = fixed(cls, lam=[0.3, 1.0], standardize=True, share_mean=True).fit(data.X, data.y, task=data.task)
    plots = [plot.task_affinity, plot.coefficients, plot.convergence]
    plots += [plot.search_results] * bool(len(model.cv_results_["params"]))
    plots += [plot.sharing_gain] * hasattr(model, "sharing_gain_")
    for draw, ax in zip(plots, plt.subplots(len(plots))[1], strict=True):
        assert draw(model, ax=ax) is ax
        assert ax.has_data()
    assert len(plt.get_fignums()) == 1
