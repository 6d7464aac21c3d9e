"""AutoMTL with further factors, other families and other kinds of weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.metrics import mean_squared_error

import groupmtl as g
from groupmtl._models import auto

ROLES = {"task_column": "task", "factors": ["rater"], "random_state": 0, "unknown_task": "ignore"}


def only_independent(sizes):
    return {"Hierarchical": "the data are too large for it", "Independent": None}


def rated(n=360, seed=0, n_raters=9):
    """Rows and their margins. The raters explain most of the variance."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    slopes, levels, raters = (
        1 + 0.5 * truth.normal(size=12),
        truth.normal(size=12),
        truth.normal(size=n_raters),
    )
    X = pd.DataFrame(
        {"task": np.arange(n) % 12, "rater": rng.integers(n_raters, size=n), "x": rng.normal(size=n)}
    )
    return X, (slopes[X.task] * X.x + levels[X.task] + 2 * raters[X.rater]).to_numpy(), rng


def test_a_penalised_member_gets_the_factors_everywhere(tmp_path):
    X, margins, rng = rated()
    y, old = margins + 0.3 * rng.normal(size=len(X)), ((X.task < 10) & (X.rater < 8)).to_numpy()
    model = g.AutoMTLRegressor(candidates=[g.IndependentRegressor()], **ROLES).fit(X[old], y[old])
    assert -model.candidates_["score"][0] < 0.15
    assert mean_squared_error(margins[old], model.predict(X[old])) < 0.02
    assert "rater" in model.variance_table()["factor"]
    assert model.log_evidence_ == g.HierarchicalRegressor(**ROLES).fit(X[old], y[old]).log_evidence_
    assert model.group_stability(X[old], y[old]).shape == (10,)

    before, new = model.predict(X[old]), X.task >= 10
    model.add_tasks(X[new], y[new])
    assert_allclose(model.predict(X[old]), before)
    assert mean_squared_error(margins[new], model.predict(X[new])) < 0.05
    model.save(tmp_path / "model")
    assert_array_equal(g.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))


def test_offsets_do_not_leak_the_validation_rows():
    """With two rows a rater, effects that had seen a row would fit it better than its noise allows."""
    X, _, rng = rated()
    X["rater"], y = np.arange(360) // 2, 2 * rng.normal(size=180).repeat(2) + rng.normal(size=360)
    model = g.AutoMTLRegressor(candidates=[g.IndependentRegressor()], **ROLES).fit(X, y)
    assert mean_squared_error(y, model.predict(X)) < 0.8
    assert -model.candidates_["score"][0] > 1.5


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error", "callable"])
def test_a_validation_set_and_any_scoring_see_the_factors(scoring):
    (X, margins, rng), (X_val, y_val, _) = rated(), rated(seed=1)

    def worst(model, X, y):
        return -np.abs(model.predict(X) - y).max()

    listed = [g.HierarchicalRegressor(varying=[]), g.HierarchicalRegressor(), g.IndependentRegressor()]
    model = g.AutoMTLRegressor(
        candidates=listed, scoring=worst if scoring == "callable" else scoring, **ROLES
    )
    model.fit(X, margins + 0.3 * rng.normal(size=len(X)), X_val=X_val, y_val=y_val)
    errors = np.abs(model.predict(X_val) - y_val)
    expected = {None: np.square(errors).mean(), "callable": errors.max()}.get(scoring, errors.mean())
    assert -model._model.state["score"] == pytest.approx(expected, rel=0.02)
    assert errors.mean() < 0.15


def test_each_class_has_its_own_offsets():
    X, margins, rng = rated(900)
    y = np.digitize(margins + 0.5 * rng.logistic(size=len(X)), np.quantile(margins, [1 / 3, 2 / 3]))
    old, listed = X.task < 10, [g.GroupTraceNormClassifier(lam=1.0)]
    models = [
        g.AutoMTLClassifier(candidates=listed, cv=2, **ROLES),
        g.GroupTraceNormClassifier(lam=1.0, task_column="task"),
    ]
    scores = []
    for model, rows in zip(models, [X, X.drop(columns="rater")], strict=True):
        model.fit(rows[old], y[old]).add_tasks(rows[~old], y[~old])
        scores.append([model.score(rows[each], y[each]) for each in (old, ~old)])
    assert (np.subtract(*scores) > 0.05).all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "student"])
@pytest.mark.parametrize("has_hierarchical", [True, False])
def test_other_families(family, has_hierarchical, monkeypatch, tmp_path):
    X, margins, rng = rated()
    roles = ROLES | {"family": family}
    if not has_hierarchical:
        monkeypatch.setattr(auto, "obstacles", only_independent)
        X, margins, roles = X.drop(columns="rater"), X.x.to_numpy() + X.task / 6, roles | {"factors": None}
    mean, y = margins, margins + 0.3 * rng.standard_t(3, len(X))
    if family != "student":
        X["years"], roles["exposure_column"] = rng.uniform(1, 9, len(X)), "years"
        mean = X.years * np.exp(margins / 3)
        y = rng.poisson(mean)
    old = X.task < 11
    model = g.AutoMTLRegressor(cv=2, **roles).fit(X[old], y[old]).add_tasks(X[~old], y[~old])
    assert np.corrcoef(mean, model.predict(X))[0, 1] > 0.95
    model.save(tmp_path / "model")
    low, high = g.load(tmp_path / "model").predict_interval(X).T
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.99
    assert hasattr(model, "log_evidence_") == has_hierarchical


@pytest.mark.parametrize("has_hierarchical", [True, False])
@pytest.mark.parametrize("intercept_penalty", [0.5, 1000.0])
def test_an_unseen_task_is_averaged_once(has_hierarchical, intercept_penalty, monkeypatch):
    rng = np.random.default_rng(0)
    task, X = np.arange(60).repeat(60), rng.normal(size=(3600, 1))
    y = rng.random(3600) < expit(-2.5 + 1.5 * rng.normal(size=60)[task] + 0.3 * X[:, 0])
    if not has_hierarchical:
        monkeypatch.setattr(auto, "obstacles", only_independent)
    listed = [g.GroupTraceNormClassifier(lam=30.0, intercept_penalty=intercept_penalty)]
    model = g.AutoMTLClassifier(candidates=listed, cv=2, unknown_task="ignore").fit(X, y, task=task)
    probabilities = model.predict_proba(X, task=-1)[:, 1]
    assert probabilities.mean() == pytest.approx(y.mean(), rel=0.1)
    assert_allclose(model.decision_function(X, task=-1), logit(probabilities))
    if not has_hierarchical:
        with pytest.raises(ValueError, match="list HierarchicalClassifier"):
            model.population_table()


def test_precisions_are_not_repeats_and_have_no_unit():
    X, margins, rng = rated()
    sizes = rng.integers(20, 200, len(X))
    y, listed = margins + 3 * rng.normal(size=len(X)) / np.sqrt(sizes), [g.GroupTraceNormRegressor()]
    models = [
        g.AutoMTLRegressor(candidates=listed, weight_kind="precision", cv=3, **ROLES).fit(X, y, unit * sizes)
        for unit in (1, 1e-4)
    ]
    assert_allclose(*(each.predict(X) for each in models), atol=2e-3)
    alone = g.HierarchicalRegressor(weight_kind="precision", **ROLES).fit(X, y, sizes)
    assert_allclose(models[0].population_table()["se"], alone.population_table()["se"])
    assert_allclose(*(each.predict(X, return_std=True)[1] for each in (models[0], alone)), rtol=0.15)


def test_a_meta_analysis_keeps_its_known_noise():
    rng = np.random.default_rng(0)
    X, y, weights, task = rng.normal(size=(15, 1)), rng.normal(size=15), rng.uniform(2, 20, 15), np.arange(15)
    ours, theirs = (
        cls(weight_kind="inverse_variance", random_state=0).fit(X, y, weights, task=task)
        for cls in (g.AutoMTLRegressor, g.HierarchicalRegressor)
    )
    assert_allclose(ours.predict_interval(X, task=task), theirs.predict_interval(X, task=task), atol=0.05)
