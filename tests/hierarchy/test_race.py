"""Which of AutoMTL's own candidates run, what it says of them, and its blend of many targets."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold, cross_val_score

import groupmtl as g
from groupmtl._data import rows
from groupmtl._models import race
from hierarchy.samples import fit, mixed, rows_for


def targets(coef, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, coef.shape[1]))
    return X, X @ coef.T + rng.normal(size=(n_rows, len(coef)))


def weights(model):
    return dict(zip(model.candidates_["name"], model.candidates_["weight"], strict=True))


def test_a_few_of_many_features_go_to_the_joint_lasso():
    coef = np.pad(np.random.default_rng(1).normal(size=(6, 4)), ((0, 0), (0, 296)))
    model = g.AutoMTLRegressor(random_state=0).fit(*targets(coef, 60))
    assert weights(model)["JointLasso"] > 0.95
    assert np.square(model.coef_ - coef).sum() < 0.1 * np.square(coef).sum()
    assert "HTEMTL: it selects no features" in model.summary()


def test_tasks_with_their_own_rows_select_features_too():
    coef = np.pad(np.random.default_rng(1).normal(size=(6, 4)), ((0, 0), (0, 146)))
    model = fit(g.AutoMTLRegressor(cv=3, random_state=0), rows_for(coef, n_rows=30))
    assert weights(model)["JointLasso"] > 0.5


def test_a_direction_that_the_hierarchical_model_misses_is_still_found(monkeypatch):
    monkeypatch.setattr(race, "_FEWEST_RESOLVED", np.inf)
    rng = np.random.default_rng(0)
    coef = 0.4 * rng.normal(size=(60, 1)) @ rng.normal(size=(1, 16))
    data = rows_for(coef, n_rows=3)
    models = [
        fit(each, data) for each in (g.AutoMTLRegressor(cv=3, random_state=0), g.HierarchicalRegressor())
    ]
    ours, theirs = (np.square(each.coef_ - coef).sum() for each in models)
    assert ours < 0.8 * theirs


def test_many_targets_of_low_rank_go_to_the_spectral_models():
    rng = np.random.default_rng(1)
    coef = 0.4 * np.outer(rng.normal(size=15), rng.normal(size=12))
    X, Y = targets(coef, 40)
    models = [cls(random_state=0).fit(X, Y) for cls in (g.AutoMTLRegressor, g.IndependentRegressor)]
    ours, alone = (np.square(each.coef_ - coef).sum() for each in models)
    assert weights(models[0])["HTEMTL"] > 0.2
    assert ours < 0.5 * alone


def test_centring_the_targets_does_not_leak_their_means():
    """The targets are noise. A pooled intercept that knew each column's mean would score about 0.95."""
    X, Y = targets(np.zeros((40, 1)), 20)
    Y = (Y - Y.mean(axis=0)) / Y.std(axis=0)
    folds, listed = KFold(4), g.GroupTraceNormRegressor(lam=1e6, intercept_penalty=1e6, share_mean=False)
    expected = cross_val_score(
        g.IndependentRegressor(lam=1e9), X, Y, cv=folds, scoring="neg_mean_squared_error"
    )
    for scoring in (None, lambda model, X, y: -np.square(model.predict(X) - y).mean()):
        model = g.AutoMTLRegressor(candidates=[listed], cv=folds, scoring=scoring).fit(X, Y)
        assert model.candidates_["score"][0] == pytest.approx(expected.mean(), rel=1e-3)


def test_gram_blocks_leave_out_the_ridge_that_needs_rows(monkeypatch):
    monkeypatch.setattr(rows, "_MANY_ROWS", 0)
    monkeypatch.setattr(race, "_LEAST_DOUBT", 0)
    coef = np.array([[1.0, 0.0], [0.0, 2.0]])
    model = g.AutoMTLRegressor(random_state=0).fit(*targets(coef, 3000))
    assert "Independent per task: the data are too large" in model.summary()
    assert_allclose(model.coef_, coef, atol=0.06)


def test_few_varying_slopes_are_left_to_the_hierarchical_model():
    data = mixed(12, 15)
    model = fit(g.AutoMTLRegressor(random_state=0), data)
    assert weights(model) == {"Hierarchical": 1, "Independent": 0}
    assert_allclose(model.coef_, fit(g.HierarchicalRegressor(), data).coef_)
    assert "slope(s) vary by task" in model.summary().split("Dropped")[1]


def test_a_long_fit_warns_once_or_shows_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(race, "_LONG_WORK", 0)
    X, Y = targets(np.eye(3), 30)
    with pytest.warns(UserWarning, match="Hierarchical alone is faster") as caught:
        g.AutoMTLRegressor(cv=2).fit(X, Y)
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        g.AutoMTLRegressor(cv=2, verbose=1).fit(X, Y)
    shown = capsys.readouterr().err
    assert "left" in shown
    assert "100%" in shown


def test_candidates_that_will_not_run_give_no_warning(monkeypatch):
    data, told = mixed(12, 15), []
    monkeypatch.setattr(race, "_warn_if_long", lambda works, sizes: told.extend(works))
    fit(g.AutoMTLRegressor(random_state=0), data)
    assert told == ["Hierarchical", "Independent"]


def test_memory_does_not_grow_with_candidates_times_folds():
    X, task = sparse.random(600, 2000, 0.002, "csr", random_state=0), np.arange(600) % 30
    y, listed = X @ np.ones(2000), [g.IndependentRegressor(lam=lam) for lam in (0.1, 1.0, 10.0, 100.0)]
    peaks = []
    for n_folds in (2, 10):
        tracemalloc.start()
        g.AutoMTLRegressor(candidates=listed, cv=n_folds, standardize=False).fit(X, y, task=task)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    one_fit = 8 * 30 * 2000
    assert peaks[1] - peaks[0] < 4 * one_fit  # keeping every fit would take 40
