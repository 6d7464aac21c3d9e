"""nonlinear="curves", against known functions and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import Bunch

from groupmtl import AutoMTLRegressor, HierarchicalClassifier, HierarchicalRegressor
from groupmtl._data import RowData
from groupmtl._families import Gaussian
from groupmtl._nonlinear import screening
from groupmtl._nonlinear.pilot import learn_pilots
from nonlinear.shapes import FAMILIES, coverage, draw, error, fitted, line, wave


@pytest.mark.parametrize("family", FAMILIES)
def test_a_curve_is_found_in_every_family(family):
    train, test = (draw(wave, n_rows=60, family=family, seed=seed) for seed in (0, 1))
    assert error(fitted(train, "curves"), test) < 0.45 * error(fitted(train, None), test)


def test_each_of_three_classes_gets_its_curve():
    train, test = (draw(lambda X, task: np.square(X[:, 0]), seed=seed) for seed in (0, 1))
    labels, truth = (np.digitize(each.y, [0.6, 2.0]) for each in (train, test))
    linear, curved = (
        HierarchicalClassifier(nonlinear=each)
        .fit(train.X, labels, task=train.task)
        .score(test.X, truth, task=test.task)
        for each in (None, "curves")
    )
    assert curved > 0.8 > 0.6 > linear


def test_a_linear_truth_loses_little():
    test = draw(line, seed=99)
    errors = [
        [error(fitted(draw(line, seed=seed), each), test) for each in ("curves", None)] for seed in range(8)
    ]
    ratios = np.divide(*np.transpose(errors))
    assert np.median(ratios) < 1.01
    assert ratios.mean() < 1.06


def test_an_interaction_without_main_effects_is_found():
    train, test = (draw(lambda X, task: X[:, 0] * X[:, 2], seed=seed) for seed in (0, 1))
    assert error(fitted(train, "curves"), test) < 0.09


def test_a_label_has_its_own_slope_beside_holes():
    data = draw(wave)
    arm = np.array(list("abc"))[np.arange(len(data.y)) % 3]
    frame = pd.DataFrame(
        {"x": data.X[:, 0], "dose": data.X[:, 1], "idle": data.X[:, 2], "arm": arm, "site": data.task}
    )
    frame.loc[::7, "idle"] = np.nan
    extra = (arm == "b") * data.X[:, 1]
    model = HierarchicalRegressor(task_column="site", nonlinear="curves").fit(frame, data.y + extra)
    assert np.std(model.predict(frame) - data.mean - extra) < 0.1


@pytest.mark.parametrize("params", [{}, {"prior": "classical", "varying": []}, {"name": "AutoMTL"}])
def test_the_attributes_and_tables_are_the_linear_part(params):
    data = draw(lambda X, task: np.square(X[:, 0]) + 0.5 * X[:, 1])
    model = fitted(data, "curves", **params)
    assert model.coef_.shape == model.coef_se_.shape == (20, 3)
    assert list(model.coef_names_) == ["x0", "x1", "x2"]
    assert len(model.coef_table()["se"]) == 20 * 4
    table = model.population_table()
    assert list(table["feature"]) == ["(intercept)", "x0", "x1", "x2"]
    # The curve is orthogonal to its column, whose slope is therefore that of least squares.
    slope = np.polyfit(data.X[:, 0], np.square(data.X[:, 0]), 1)[0]
    assert_allclose(table["coef"][1:], [slope, 0.5, 0], atol=0.03)
    assert model.contrast({"x1": 1})["se"] == pytest.approx(table["se"][2])
    assert "3 feature(s)" in model.summary()
    assert error(model, data) < 0.1


def test_a_curve_is_straight_past_the_training_range():
    model = fitted(draw(wave), "curves")
    X = np.column_stack([[3.0, 5, 7, -3, -5, -7], np.zeros((6, 2))])
    values = model.predict(X, task=np.zeros(6, int)).reshape(2, 3)
    assert_allclose(np.diff(values, 2), 0, atol=1e-9)
    assert np.abs(np.diff(values)).max() < 2 * 2  # the truth's steepest slope, over a step


def test_without_an_intercept_the_fit_passes_through_the_origin():
    data = draw(wave)
    data.y = data.y - data.margin + wave(data.X, None)
    model = fitted(data, "curves", fit_intercept=False)
    assert model.predict(np.zeros((1, 3)), task=[0])[0] == pytest.approx(0, abs=1e-12)
    assert np.std(model.predict(data.X, task=data.task) - wave(data.X, None)) < 0.08


@pytest.mark.parametrize("name", ["Hierarchical", "AutoMTL"])
def test_tasks_are_grouped_by_shape(name):
    def opposite(X, task):
        return (-1.0) ** task * (np.square(X[:, 0]) - 4 / 3)

    model = fitted(draw(opposite, n_tasks=24), "curves", name)
    assert adjusted_rand_score(np.arange(24) % 2, model.task_groups()) == 1
    assert error(model, draw(opposite, n_tasks=24, seed=1)) < 0.2
    assert error(fitted(draw(opposite, n_tasks=24), "curves", varying=[]), draw(opposite, seed=1)) > 1


def test_automtl_searches_no_model_over_curves_that_all_tasks_share():
    data = draw(lambda X, task: wave(X, task) + np.cos(2 * X[:, 2]))
    model = fitted(data, "curves", "AutoMTL")
    assert list(model.candidates_["name"]) == ["Hierarchical", "Independent"]
    assert "curves that all tasks share" in model.summary()


def test_each_target_of_a_two_dimensional_y_has_its_own_curve():
    X, X_test = np.random.RandomState(0).uniform(-2, 2, (2, 200, 3))

    def truth(X):
        return np.column_stack([np.square(X[:, 0]), -np.square(X[:, 0]), np.sin(2 * X[:, 1]), X[:, 2]])

    Y = truth(X) + 0.2 * np.random.RandomState(1).standard_normal((200, 4))
    assert np.std(HierarchicalRegressor(nonlinear="curves").fit(X, Y).predict(X_test) - truth(X_test)) < 0.15


def test_intervals_cover():
    model = fitted(draw(wave, n_tasks=60), "curves")
    test = draw(wave, n_tasks=60, seed=1)
    assert 0.87 < coverage(model, test) < 0.93
    assert 0.8 < coverage(model, test, "mean") < 0.98
    assert 0.84 < coverage(model, draw(wave, n_tasks=300, n_rows=3, first_task=60)) < 0.97


def test_sparse_rows_and_a_validation_set_are_taken():
    data, other = draw(wave), draw(wave, seed=1)
    dense, compressed = (
        fitted(data, "curves"),
        fitted(Bunch(**data | {"X": sparse.csr_array(data.X)}), "curves"),
    )
    assert_allclose(
        compressed.predict(sparse.csr_array(other.X), task=other.task),
        dense.predict(other.X, task=other.task),
        atol=1e-6,
    )
    model = AutoMTLRegressor(nonlinear="curves").fit(
        data.X, data.y, task=data.task, X_val=other.X, y_val=other.y, task_val=other.task
    )
    assert error(model, draw(wave, seed=2)) < 0.1


@settings(max_examples=5)
@given(st.integers(0, 100), st.sampled_from([1e-4, -1.0, 1e5]), st.sampled_from([0.0, 1e3]))
def test_order_origin_and_unit_change_nothing(seed, unit, origin):
    data = draw(lambda X, task: wave(X, task) + X[:, 0] * X[:, 2], n_tasks=10, seed=seed)
    order = np.random.RandomState(seed).permutation(len(data.y))
    moved = Bunch(
        X=unit * (data.X[order] + origin), y=7 * data.y[order] - 3, task=data.task[order], family="gaussian"
    )
    assert_allclose(
        fitted(moved, "curves").predict(moved.X, task=moved.task),
        7 * fitted(data, "curves").predict(data.X, task=data.task)[order] - 3,
        atol=1e-3,
    )


def test_weights_are_repeats():
    data = draw(wave, n_tasks=10)
    times = np.random.RandomState(0).randint(0, 3, len(data.y))
    repeated = Bunch(
        **{key: np.repeat(data[key], times, axis=0) for key in ("X", "y", "task")}, family="gaussian"
    )
    assert_allclose(
        fitted(data, "curves", sample_weight=times).predict(data.X, task=data.task),
        fitted(repeated, "curves").predict(data.X, task=data.task),
        atol=1e-4,
    )


def test_the_screened_gain_is_the_change_in_a_dense_log_density():
    data = draw(wave, n_tasks=6, n_rows=10)
    model = fitted(data, None)
    rows = RowData.read(model._schema.read(data.X, data.y, None, data.task, name=""), 6, Gaussian(), True)
    (pilot,) = learn_pilots(rows, model._schema, model._options(rows, model._schema))
    columns = np.column_stack([np.sin(2 * data.X[:, 0]), np.square(data.X[:, 1])])
    pulls, information = screening._pulls_and_information(columns, screening._Sites.of(pilot))
    gain, variances = screening._best_prior(pulls, information, np.array([1.0, 0.2]))

    z = pilot.rows.features[:, pilot.columns[0]] @ pilot.roots[0]
    covariance = z @ z.T * (data.task == data.task[:, None]) + np.diag(pilot.noise / pilot.rows.precision)
    covariance += pilot.shared / np.maximum(pilot.precisions, 1e-6) @ pilot.shared.T
    before, after = (
        multivariate_normal(cov=each).logpdf(pilot.rows.target)
        for each in (covariance, covariance + columns * variances @ columns.T)
    )
    assert gain > 5
    assert gain == pytest.approx(after - before, rel=1e-4)


def test_a_wrong_choice_is_refused_and_leaves_the_model():
    data = draw(wave)
    model = fitted(data, "curves")
    before = model.predict(data.X, task=data.task)
    for wrong in (True, "splines", ["curves"]):
        with pytest.raises(ValueError, match="nonlinear must be None or 'curves' or 'trees'"):
            model.set_params(nonlinear=wrong).fit(data.X, data.y, task=data.task)
    assert_array_equal(model.predict(data.X, task=data.task), before)
