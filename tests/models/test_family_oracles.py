"""Penalised fits of counts and of wild targets, against other software and against the truth."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import adjusted_rand_score, mean_poisson_deviance

from groupmtl import (
    BiGMTLRegressor,
    GroupTraceNormRegressor,
    HierarchicalRegressor,
    HTEMTLRegressor,
    IndependentRegressor,
)
from models.family_cases import COUNTS, FAMILIES, STRENGTHS, fixed, searching, table
from oracles import PLAIN, expression_cost, minimum
from r_datasets import r_dataset


def test_independent_is_scikit_learns_poisson_regression():
    data = table("poisson")
    model = fixed(IndependentRegressor, "poisson", standardize=False).fit(data.frame, data.y)
    for task in range(4):
        X, y, years = (each[data.task == task] for each in (data.X, data.y, data.years))
        peer = PoissonRegressor(alpha=0.2 / years.mean(), solver="newton-cholesky", tol=1e-12)
        peer.fit(X, y / years, sample_weight=years)
        assert_allclose(model.coef_[task], peer.coef_, atol=1e-6)
        assert_allclose(model.predict(data.frame)[data.task == task], years * peer.predict(X), rtol=1e-6)


def test_negative_binomial_is_glm_nb():
    """MASS 7.3-58: glm.nb(TICKS ~ 0 + YEAR + YEAR:h + offset(log(e)))."""
    ticks = r_dataset("grouseticks")
    X = ticks[["YEAR"]].assign(h=ticks["cHEIGHT"] / 100, e=1 + ticks["BROOD"] % 3)
    model = IndependentRegressor(lam=0, family="negative_binomial", task_column="YEAR", exposure_column="e")
    model.fit(X, ticks["TICKS"])
    assert_allclose(model.intercept_, [0.316481879, 1.642479721, -0.663057644], atol=1e-5)
    assert_allclose(model.coef_[:, 0], [-3.714507910, -1.149870044, -2.121168731], atol=1e-5)
    assert "theta 0.8701" in model.summary()


@pytest.mark.parametrize("family", COUNTS)
def test_the_gap_bounds_the_distance_to_cvxpy(family):
    data, groups = table(family), np.eye(2)[[0, 0, 1, 1]]
    params = {"known_groups": groups, "share_mean": False, "standardize": False, "intercept_penalty": 2.0}
    model = fixed(GroupTraceNormRegressor, family, **params).fit(data.frame, data.y)

    W, offsets, y = cp.Variable((3, 4)), cp.Variable(4), data.y
    margins = cp.sum(cp.multiply(data.X - data.X.mean(axis=0), W.T[data.task]), axis=1)
    margins += offsets[data.task] + cp.Variable() + np.log(data.years)
    log_ratios = y @ (margins - np.log(np.maximum(y, 1)))
    if theta := model._model.family.shape:
        loss = (y + theta) @ (cp.logistic(margins - np.log(theta)) - np.log1p(y / theta)) - log_ratios
        loss *= 1 + np.expm1(np.log1p(y).mean()) / theta
    else:
        loss = cp.sum(cp.exp(margins) - y) - log_ratios
    penalty = 3 * sum(cp.normNuc(W @ np.diag(column)) for column in groups.T)
    best = minimum(loss + penalty + 1e-3 / 2 * cp.sum_squares(W) + cp.sum_squares(offsets))
    assert model.duality_gap_ <= 1e-6
    assert -1e-7 <= 1 - best / model.objective_ <= model.duality_gap_ + 1e-7
    assert_allclose(model.coef_, W.value.T, atol=2e-3)


def test_student_is_a_minimum_of_its_stated_objective():
    data = table("student", rows=60)
    model = fixed(IndependentRegressor, "student", standardize=False).fit(data.frame, data.y)
    freedom, scale = model._model.family.freedom, model._model.family.scale
    X, y = data.X[data.task == 0], data.y[data.task == 0]

    def objective(v):
        loss = -stats.t.logpdf(y, freedom, X @ v[:-1] + v[-1], scale).mean()
        return scale**2 * (freedom + 3) / (freedom + 1) * loss + 0.1 * v[:-1] @ v[:-1]

    best = optimize.minimize(objective, np.append(data.coef[0], 1), tol=1e-9).x
    assert_allclose([*model.coef_[0], model.intercept_[0]], best, atol=1e-4)
    assert not hasattr(fixed(GroupTraceNormRegressor, "student").fit(data.frame, data.y), "duality_gap_")


@pytest.mark.parametrize(
    ("solver", "n_layers"), [("auto", 1), ("admm", 1), ("proximal", 1), ("auto", 2), ("proximal", 2)]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_solver_of_htemtl_reports_the_objective_of_its_layers(family, solver, n_layers):
    data = table(family)
    params = {"solver": solver, "n_layers": n_layers, "phi": 1.0, "tol": 1e-5, **PLAIN}
    model = fixed(HTEMTLRegressor, family, **params).fit(data.frame, data.y)
    learned, means, layers = model._model.family, model.predict(data.frame), model.layers()
    losses = learned.native().losses(np.log(means) if family in COUNTS else means, data.y)
    value = learned.loss_scale * losses.sum() / 25 + 0.1 / 2 * np.square(layers[0][0]).sum()
    value += sum(expression_cost(*layer, 0.5, 0.1) for layer in layers)
    assert model.objective_ == pytest.approx(value, rel=1e-6)
    fast = fixed(HTEMTLRegressor, family, **params | {"solver": "auto"}).fit(data.frame, data.y)
    assert_allclose(model.coef_, fast.coef_, atol=0.1)


@pytest.mark.parametrize("family", COUNTS)
@pytest.mark.parametrize("cls", [HTEMTLRegressor, BiGMTLRegressor])
def test_planted_groups_are_recovered_from_counts(cls, family):
    """Each group has a direction of its own, along which its tasks differ by a factor of two."""
    groups, directions = np.arange(24) % 3, np.linalg.qr(np.random.default_rng(0).normal(size=(10, 3)))[0]
    coef = directions.T[groups] * np.linspace(0.6, 1.2, 24)[:, None]
    data = table(family, rows=40, coef=coef)
    models = [searching(each, family, cv=3).fit(data.frame, data.y) for each in (cls, IndependentRegressor)]
    assert adjusted_rand_score(groups, models[0].task_groups()) == 1
    shared, alone = (np.square(model.coef_ - coef).mean() for model in models)
    assert shared < 0.6 * alone


def test_a_search_scores_by_the_deviance():
    data, held = table("poisson", rows=40), np.arange(160) % 2 == 0
    model = searching(IndependentRegressor, "poisson", lam=[0.1, 1.0], standardize=True)
    model.fit(data.frame[~held], data.y[~held], X_val=data.frame[held], y_val=data.y[held])
    deviance = mean_poisson_deviance(data.y[held], model.predict(data.frame[held]))
    assert model.cv_results_["mean_test_score"].max() == pytest.approx(-deviance, rel=1e-3)


@pytest.mark.parametrize("cls", STRENGTHS)
def test_a_strength_means_under_student_what_it_does_under_least_squares(cls):
    data = table("gaussian", rows=100)
    plain, robust = (fixed(cls, each).fit(data.frame, 1e3 * data.y) for each in ("gaussian", "student"))
    assert_allclose(robust.coef_, plain.coef_, atol=30)


@pytest.mark.parametrize("wild", [10.0, -1e4, 1e12, 1e100])
@pytest.mark.parametrize("cls", STRENGTHS)
def test_one_wild_target_moves_no_effect_by_half_a_standard_error(cls, wild):
    data = table("gaussian", rows=100)
    clean = fixed(cls, "student").fit(data.frame[1:], data.y[1:])
    model = fixed(cls, "student").fit(data.frame, np.append(wild, data.y[1:]))
    assert_allclose(model.coef_, clean.coef_, atol=0.5 * 0.4 / 10)
    assert_allclose(model.intercept_, clean.intercept_, atol=0.5 * 0.4 / 10)


@pytest.mark.parametrize("wild", [1e3, 1e100])
def test_one_wild_target_does_not_decide_a_search(wild):
    data = table("gaussian", n_tasks=6, rows=30)
    clean, model = (
        searching(IndependentRegressor, "student", cv=3).fit(data.frame, y)
        for y in (data.y, np.append(wild, data.y[1:]))
    )
    assert 0.3 < model.best_params_["lam"] / clean.best_params_["lam"] < 3
    assert_allclose(model.coef_, clean.coef_, atol=0.4 / 30**0.5)


@pytest.mark.parametrize("cls", STRENGTHS)
def test_student_takes_no_distant_task_for_wild(cls):
    data = table("student")
    shift = np.array([0, 0, 0, 500.0])
    near, far = (fixed(cls, "student").fit(data.frame, data.y + by * shift[data.task]) for by in (0, 1))
    assert_allclose(far.intercept_, near.intercept_ + shift, atol=0.5)
    assert_allclose(far.coef_, near.coef_, atol=0.15)


@pytest.mark.parametrize("family", COUNTS)
def test_tasks_whose_rates_lie_orders_apart_each_get_their_own(family):
    """From the pooled rate, a plain Newton step throws a quiet task to where its loss has no curvature."""
    data, rng = table("poisson", n_tasks=150, rows=5, n_features=1), np.random.default_rng(9)
    y, frame = rng.poisson(np.exp(rng.normal(3, 2, 150))[data.task]), data.frame.assign(years=1.0)
    means = (np.bincount(data.task, y) / 5)[data.task]
    predicted = fixed(IndependentRegressor, family, lam=1e8).fit(frame, y).predict(frame)
    assert_allclose(predicted[means > 0], means[means > 0], rtol=1e-2)


def test_theta_is_learned_where_counts_are_so_large_that_it_moves_no_coefficient():
    data, rng = table("poisson", rows=200), np.random.default_rng(0)
    means = 1e9 * data.years * np.exp((data.X * data.coef[data.task]).sum(axis=1))
    y = rng.poisson(means * rng.gamma(9, 1 / 9, 800))
    model = fixed(HTEMTLRegressor, "negative_binomial").fit(data.frame, y)
    assert model._model.family.theta == pytest.approx(9, rel=0.15)


def test_students_scale_does_not_collapse_where_features_outnumber_rows():
    rng = np.random.default_rng(0)
    data = table("gaussian", rows=20, coef=0.12 * rng.normal(size=(20, 2)) @ rng.normal(size=(2, 30)))
    y = data.y + 1e6 * (np.arange(400) < 4)
    model = searching(HTEMTLRegressor, "student", cv=3, share_mean=False, standardize=False).fit(
        data.frame, y
    )
    assert model._model.family.scale == pytest.approx(0.4, rel=0.4)
    assert np.sqrt(np.square(model.coef_ - data.coef).mean()) < 0.06


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fitted_models_intervals_cover_new_observations(family):
    data = table(family, n_tasks=12, rows=200)
    train = np.arange(2400) < 600
    model = searching(HierarchicalRegressor, family).fit(data.frame[train], data.y[train])
    (low, high), y = model.predict_interval(data.frame[~train]).T, data.y[~train]
    assert np.mean((low <= y) & (y <= high)) > 0.87
    assert np.mean((low < y) & (y < high)) < 0.93
    if family in COUNTS:
        means, deviations = model.predict(data.frame[~train], return_std=True)
        assert (low == np.round(low)).all()
        assert ((y - means) / deviations).std() == pytest.approx(1, abs=0.12)
