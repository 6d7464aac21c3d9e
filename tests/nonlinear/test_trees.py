"""nonlinear="trees", against known functions and the learners' own predictions."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import Bunch

import groupmtl
from groupmtl import AutoMTLClassifier, AutoMTLRegressor, HierarchicalRegressor
from groupmtl._fitted import Fitted, Trees
from groupmtl._nonlinear import growing, learners
from nonlinear.shapes import FAMILIES, coverage, draw, error, fitted, line, steps


@pytest.fixture(autouse=True, scope="module")
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growing, "_RANDOM_TREES", (5, 15))
        patch.setattr(growing, "_MOST_STEPS", 4)
        yield


@pytest.fixture(scope="module", params=["Hierarchical", "AutoMTL"])
def model(request):
    return fitted(draw(steps, n_tasks=40), "trees", request.param)


def has_trees(model):
    return isinstance(model._model.terms[-1], Trees)


def test_lightgbms_trees_are_read_as_it_predicts():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=2000), rng.integers(100, size=2000), rng.integers(3, size=2000)])
    y = np.sign(X[:, 0]) + np.sin(X[:, 1]) * (X[:, 2] == 1)
    booster = learners.Booster(learners.Sample(X, 1, np.inf, 0))
    (forest,) = booster.grow(y[:, None], np.ones((2000, 1)), 20, 16)
    X[:5, 1] = 255
    assert forest.is_valid
    assert forest.set_bits[:, 8:].any()
    assert_allclose(forest.sums(X)[:, 0], booster._booster.predict(X), atol=1e-12)
    # An unknown input is averaged over the training rows, so with all unknown the sum is their mean.
    assert forest.sums(np.full((1, 3), np.nan))[0, 0] == pytest.approx(forest.sums(X).mean(), abs=5e-3)


def test_scikit_learns_trees_are_read_as_it_applies_them():
    X = np.random.default_rng(0).random((200, 3))
    tree = ExtraTreeRegressor(random_state=0).fit(X, X.sum(axis=1))
    forest = learners._from_scikit_learn(tree.tree_, np.full(3, 5.0), np.full(3, 2.0))
    assert forest.is_valid
    assert_array_equal(learners._leaves(forest, 5 + 2 * X), np.unique(tree.apply(X), return_inverse=True)[1])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_box_is_found_in_every_family(family):
    train, test = (draw(steps, n_rows=60, family=family, seed=seed) for seed in (0, 1))
    assert error(fitted(train, "trees"), test) < 0.8 * error(fitted(train, "curves"), test)


def test_trees_that_do_not_help_get_no_weight():
    data = draw(line, n_tasks=40)
    model, curved = fitted(data, "trees"), fitted(data, "curves")
    assert not has_trees(model)
    assert_array_equal(model.predict(data.X, task=data.task), curved.predict(data.X, task=data.task))


def test_three_classes_and_a_validation_set():
    train, other, test = (draw(steps, seed=seed) for seed in range(3))
    y, y_val, truth = (np.digitize(each.y, [-0.6, 1.0]) for each in (train, other, test))
    curved, grown = (
        AutoMTLClassifier(nonlinear=each, random_state=0)
        .fit(train.X, y, task=train.task, X_val=other.X, y_val=y_val, task_val=other.task)
        .score(test.X, truth, task=test.task)
        for each in ("curves", "trees")
    )
    assert grown > curved


def test_a_two_dimensional_y_with_holes_and_units():
    X, X_test = np.random.RandomState(0).uniform(-2, 2, (2, 400, 3))
    rng, units = np.random.RandomState(1), np.array([1, -1000, 1, 1])

    def truth(X):
        return np.column_stack([steps(X, None), steps(X, None), steps(-X, None), X[:, 0]])

    Y = (truth(X) + 0.2 * rng.standard_normal((400, 4))) * units
    Y[rng.random_sample(Y.shape) < 0.2] = np.nan
    frame = pd.DataFrame(Y).add_prefix("y")
    curved, grown = (
        HierarchicalRegressor(nonlinear=each, random_state=0).fit(X, frame.iloc[:, :3])
        for each in ("curves", "trees")
    )
    errors = [
        np.std(each.predict(X_test) / units[:3] - truth(X_test)[:, :3], axis=0) for each in (curved, grown)
    ]
    assert (errors[1] < 0.7 * errors[0]).all()
    assert grown.score(X_test, pd.DataFrame(truth(X_test) * units).add_prefix("y").iloc[:, :3]) > 0.7
    before = grown.predict(X_test)
    after = grown.add_tasks(X, frame.iloc[:, 3:]).predict(X_test)
    assert_allclose(after[:, :3], before)
    assert np.std(after[:, 3] - X_test[:, 0]) < 0.15
    assert grown.predict_interval(X_test).shape == (400, 4, 2)


def test_labels_factors_and_an_exposure_in_a_frame():
    def frame(seed):
        data, rng = draw(line, n_rows=60, seed=seed), np.random.RandomState(seed + 10)
        arm, clinic, years = rng.randint(6, size=1200), rng.randint(8, size=1200), rng.uniform(1, 3, 1200)
        rate = np.exp(0.5 + 1.5 * (arm % 2) * (clinic % 2) * (data.X[:, 0] > 0))
        columns = {
            "x": data.X[:, 0],
            "arm": pd.Categorical(arm),
            "clinic": clinic,
            "years": years,
            "site": data.task,
        }
        return pd.DataFrame(columns), rng.poisson(rate * years), rate * years

    (X, y, _), (X_test, _, mean) = frame(0), frame(1)
    roles = {"task_column": "site", "factors": ["clinic"], "exposure_column": "years", "family": "poisson"}
    curved, grown = (
        AutoMTLRegressor(nonlinear=each, random_state=0, **roles).fit(X, y) for each in ("curves", "trees")
    )
    assert np.std(np.log(grown.predict(X_test) / mean)) < 0.5 * np.std(np.log(curved.predict(X_test) / mean))
    assert_allclose(grown.predict(X_test.assign(years=2 * X_test.years)), 2 * grown.predict(X_test))


def test_intervals_cover_known_and_unseen_tasks(model):
    assert has_trees(model)
    assert 0.87 < coverage(model, draw(steps, n_tasks=40, seed=1)) < 0.96
    assert coverage(model, draw(steps, n_tasks=40, seed=1), "mean") > 0.75  # they lack the trees' bias
    assert 0.84 < coverage(model, draw(steps, n_tasks=300, n_rows=3, first_task=40)) < 0.97


@pytest.mark.parametrize("method", ["add_tasks", "update"])
def test_new_tasks_are_fitted_beside_the_trees(model, method):
    new, test = (draw(steps, n_tasks=10, n_rows=8, first_task=40, seed=seed) for seed in (1, 2))
    extended = getattr(model._snapshot(), method)(new.X, new.y, task=new.task)
    assert error(extended, test) < 0.4 < error(model, test)
    assert sum(isinstance(each, Trees) for each in extended._model.terms) == 1


def test_a_saved_model_predicts_without_lightgbm(model, tmp_path, monkeypatch):
    test = draw(steps, n_tasks=42, n_rows=3, seed=1)
    model.save(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    loaded = groupmtl.load(tmp_path / "model")
    assert_array_equal(*(each.predict_interval(test.X, task=test.task) for each in (model, loaded)))
    with pytest.raises(ImportError, match=r"pip install 'groupmtl\[trees\]'"):
        loaded.fit(test.X, test.y, task=test.task)


@pytest.mark.parametrize(
    ("field", "entry"), [("children", 0), ("roots", 10**6), ("columns", 99), ("sets", 10**6)]
)
def test_a_file_with_broken_trees_is_refused(model, tmp_path, field, entry):
    *others, trees = model._model.terms
    forest, spoilt = trees.forests[0][0], model._snapshot()
    array = getattr(forest, field).copy()
    array.flat[0] = entry
    trees = replace(trees, forests=((replace(forest, **{field: array}),),))
    spoilt._fitted = Fitted(model._schema, replace(model._model, terms=(*others, trees)))
    spoilt.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"no trees|do not match"):
        groupmtl.load(tmp_path / "model")


def test_the_time_is_left_to_the_drift():
    data = draw(lambda X, task: steps(X, task) + X[:, 0] * np.tile(np.linspace(-1, 1, 30), 20))
    data.X = np.column_stack([data.X, np.tile(np.arange(30), 20)])
    assert 3 in fitted(data, "curves")._schema.curves.parents
    model = fitted(data, "trees", time_column=3)
    assert 3 not in model._schema.curves.parents
    assert list(model._model.terms[-1].inputs.numbers) == [0, 1, 2]
    assert error(model.update(data.X + np.array([0, 0, 0, 30]), data.y, task=data.task), data) < 1


def test_groups_of_tasks_are_found_beside_the_trees():
    data = draw(lambda X, task: steps(X, task) + (-1.0) ** task * X[:, 1], n_tasks=24)
    model = fitted(data, "trees")
    assert has_trees(model)
    assert adjusted_rand_score(np.arange(24) % 2, model.task_groups()) == 1
    assert model.group_stability(data.X, data.y, task=data.task).min() > 0.8


def test_a_seed_gives_one_model_at_any_n_jobs_and_in_any_form(monkeypatch):
    monkeypatch.setattr(growing, "_ROWS_FOR_THREADS", 0)
    data = draw(steps)
    compressed = Bunch(**data | {"X": sparse.csr_array(data.X)})
    one, two, thin, other = (
        fitted(rows, "trees", **params).predict(rows.X, task=data.task)
        for rows, params in [
            (data, {"n_jobs": 1}),
            (data, {"n_jobs": 2}),
            (compressed, {}),
            (data, {"random_state": 1}),
        ]
    )
    assert_allclose(two, one, atol=1e-9)
    assert np.std(thin - one) < np.std(other - one) / 4  # rounding may tip a split


def test_rows_beyond_the_sample_have_the_trees_as_their_offset(monkeypatch):
    monkeypatch.setattr(growing, "_MOST_OBSERVATIONS", 600)
    model, test = fitted(draw(steps, n_rows=150), "trees"), draw(steps, seed=1)
    assert error(model, test) < 0.4
    assert 0.87 < coverage(model, test) < 0.96


@pytest.mark.parametrize("case", ["constant y", "exact line", "constant X", "few rows", "one row a task"])
def test_awkward_data_fit(case):
    data = draw(steps, *{"few rows": (2, 3), "one row a task": (40, 1)}.get(case, (4, 6)))
    data.y = {"constant y": 0 * data.y, "exact line": data.X[:, 0]}.get(case, data.y)
    data.X = data.X * (case != "constant X")
    residuals = fitted(data, "trees").predict(data.X, task=data.task) - data.y
    assert np.std(residuals) <= np.std(data.y) * (1e-3 if case == "exact line" else 1.0) + 1e-12
