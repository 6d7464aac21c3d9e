"""float32 features are not copied to double precision, and give the fit of the same values in it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import groupmtl as g
from groupmtl._data import RowData
from groupmtl._families import Logistic
from groupmtl._input import read_training

FIXED = {"lam": 0.1, "gamma": 0.1, "beta": 0.1}
MODELS = [
    g.HTEMTLRegressor(**FIXED),
    g.HTEMTLClassifier(**FIXED),
    g.HTEMTLRegressor(**FIXED, family="poisson"),
    g.GroupTraceNormClassifier(lam=10.0),
    g.IndependentClassifier(lam=1.0),
]


def table(n_rows, n_features=40, n_tasks=20):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_features), dtype=np.float32)
    return X, (X[:, 0] + rng.random(n_rows) > 1).astype(int), np.arange(n_rows) * n_tasks // n_rows


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fit_and_predict_make_no_copy(model):
    X, y, task = table(40_000, 100)
    assert peak_of(lambda: clone(model).fit(X, y, task=task).predict(X, task=task)) < X.nbytes / 2


def test_many_targets_are_predicted_without_a_copy():
    X, _, _ = table(40_000, 100)
    model = g.IndependentRegressor(lam=1.0).fit(X[:300], X[:300, :2])
    assert peak_of(lambda: model.predict(X)) < X.nbytes / 2
    assert_allclose(model.predict(X), model.predict(X.astype(float)), atol=1e-12)


def with_years(X):
    X[:, 3] = 2000 + 20 * X[:, 3]
    return X


def with_a_stray_year(X):
    X = with_years(X)
    X[1, 3] = 1e-3
    return X


LAYOUTS = {
    "in place": (lambda X: X, np.float32),
    "by columns": (np.asfortranarray, np.float32),
    "far from zero": (with_years, np.float32),
    "no exact difference": (with_a_stray_year, np.float64),
}


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_is_in_single_precision_where_that_is_exact(layout, is_shuffled):
    (X, y, task), (arrange, dtype) = table(3000), LAYOUTS[layout]
    X, task = arrange(X), task[::-1] if is_shuffled else task
    _, seen = read_training(X, y, None, task, classify=True, name="Model")
    features = RowData.read(seen, 20, Logistic(2), centered=True).features
    rows, place = features._contiguous
    assert rows.dtype == dtype
    assert np.shares_memory(rows, X) == (layout == "in place" and not is_shuffled)
    assert np.array_equal(rows if place is None else rows[place], X - features.origin)


def test_very_many_shuffled_rows_stay_in_place(monkeypatch):
    X, y, task = table(40_000, 100)
    task, model = np.random.default_rng(0).permutation(task), g.HTEMTLClassifier(**FIXED)
    expected = clone(model).fit(X, y, task=task).coef_
    monkeypatch.setattr("groupmtl._data.features._MOST_REORDERED", X.nbytes / 2)
    assert peak_of(lambda: model.fit(X, y, task=task)) < X.nbytes / 2
    assert_allclose(model.coef_, expected, atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model", [*MODELS, g.JointLassoClassifier(lam=0.01)], ids=repr)
def test_results_are_those_in_double_precision(model, layout):
    X, y, task = table(600, 9, 6)
    X = LAYOUTS[layout][0](X)
    single, double = (clone(model).fit(each, y, task=task) for each in (X, X.astype(float)))
    assert_allclose(single.coef_, double.coef_, atol=1e-8)
    respond = "decision_function" if is_classifier(model) else "predict"
    assert_allclose(*(getattr(each, respond)(X, task=task) for each in (single, double)), atol=1e-8)


@pytest.mark.parametrize("model", MODELS[:3], ids=repr)
def test_so_are_those_of_data_large_enough_for_rough_passes(model):
    """Those are in single precision, and sum a padded copy of float64 rows in another order."""
    X, y, task = table(4000, 20, 400)
    single, double = (clone(model).fit(each, y, task=task) for each in (X, X.astype(float)))
    assert_allclose(single.coef_, double.coef_, atol=1e-5)
