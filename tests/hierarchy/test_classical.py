"""prior="classical" against lme4, glmmTMB and metafor on their own textbook examples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from groupmtl import HierarchicalClassifier, HierarchicalRegressor
from r_datasets import FIGURES, r_dataset


def classical(X, y, weights=None, cls=HierarchicalRegressor, varying=(), **options):
    return cls(prior="classical", varying=list(varying), **options).fit(X, y, weights)


def assert_agrees(model, case, tolerance, log_likelihood_tolerance, names=None):
    """Effects within `tolerance` standard errors; standard errors and deviations within that share."""
    theirs, effects, variances = FIGURES[case], model.population_table(), model.variance_table()
    errors = np.array([*theirs["se"].values()])
    assert_allclose((effects["coef"] - [*theirs["fixef"].values()]) / errors, 0, atol=tolerance)
    assert_allclose(effects["se"], errors, rtol=tolerance)
    for name, factor in theirs.get("factors", {}).items():
        own = variances["factor"] == (names or {}).get(name, name)
        assert_allclose(variances["sd"][own], [*factor["sd"].values()], rtol=tolerance, atol=1e-6)
        if own.sum() > 1:
            assert_allclose(variances["correlation"][own], factor["correlation"][0], atol=tolerance)
    if "sigma" in theirs:
        assert_allclose(variances["sd"][variances["factor"] == "(noise)"], [theirs["sigma"]], rtol=tolerance)
    if "df" in theirs:
        quantiles = stats.t([*theirs["df"].values()]).ppf(0.975)
        assert_allclose((effects["upper"] - effects["coef"]) / effects["se"], quantiles, rtol=0.01)
    expected = theirs.get("logLik_as_lme4", theirs["logLik"])
    assert model.log_evidence_ == pytest.approx(expected, abs=log_likelihood_tolerance)


@pytest.mark.parametrize(
    ("case", "target", "columns", "options"),
    [
        ("sleepstudy", "Reaction", ["Subject", "Days"], {"varying": ["Days"]}),
        ("sleepstudy_intercepts", "Reaction", ["Subject", "Days"], {}),
        ("Penicillin", "diameter", ["plate", "sample"], {"factors": ["sample"]}),
        ("Pastes", "strength", ["batch", "sample"], {"factors": ["sample"]}),
        ("Pastes", "strength", ["sample", "batch"], {"factors": ["batch"]}),
        ("Dyestuff2", "Yield", ["Batch"], {}),
        ("InstEval", "y", ["d", "s", "service"], {"factors": ["s"]}),
    ],
)
def test_linear_models_are_lmers(case, target, columns, options):
    rows = r_dataset(case.split("_")[0])
    assert_agrees(classical(rows[columns], rows[target], task_column=columns[0], **options), case, 0.01, 0.01)


def test_ids_that_restart_in_each_parent_are_combined():
    rows = r_dataset("Pastes")
    model = classical(
        rows[["batch", "cask"]], rows.strength, task_column="batch", factors=[("batch", "cask")]
    )
    assert_agrees(model, "Pastes", 0.01, 0.01, {"sample": "batch:cask"})


def test_a_logistic_model_is_glmers_with_quadrature():
    herds = r_dataset("cbpp").astype({"period": "category"})
    X, sick = pd.concat([herds, herds])[["herd", "period"]], np.repeat([1, 0], len(herds))
    animals = np.append(herds.incidence, herds["size"] - herds.incidence)
    model = classical(X, sick, animals, HierarchicalClassifier, task_column="herd")
    assert_agrees(model, "cbpp_rows_quadrature", 0.05, 0.05)


def fit_ticks(family, factors):
    chicks = r_dataset("grouseticks").astype({"YEAR": "category"})
    X = chicks[["YEAR", "BROOD", *factors]].assign(hectometres=chicks.cHEIGHT / 100)
    return chicks, classical(X, chicks.TICKS, task_column="BROOD", factors=factors, family=family)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_models_of_counts_are_glmers_and_glmmtmbs(family):
    """With several factors those have Laplace's likelihood only, which is off by some tenths."""
    model, case = fit_ticks(family, ["LOCATION"])[1], f"grouseticks_{family}"
    assert_agrees(model, case, 0.05, 1.0)
    assert model._model.family.shape == pytest.approx(FIGURES[case].get("theta", 0), rel=0.05)


def test_with_a_level_for_each_count_the_fit_is_that_of_nested_quadrature():
    """Laplace's method is at its worst here, and glmer's sd of the locations is 5% below the exact one."""
    chicks, model = fit_ticks("poisson", ["LOCATION", "INDEX"])
    design = np.column_stack(
        [np.ones(len(chicks)), chicks.YEAR == 96, chicks.YEAR == 97, chicks.cHEIGHT / 100]
    )
    in_brood = pd.get_dummies(chicks.BROOD).to_numpy(float).T
    in_location = pd.get_dummies(chicks.groupby("BROOD").LOCATION.first()).to_numpy(float).T
    grid, step = np.linspace(-5, 5, 101, retstep=True)

    def log_likelihood(point):
        margins = (design @ point[:4])[:, None] + grid
        logs = stats.poisson.logpmf(chicks.TICKS.to_numpy()[:, None], np.exp(margins))
        for sd, members in zip(
            point[[6, 4, 5]], (in_brood, in_location, np.ones(len(in_location))), strict=True
        ):
            top, spread = logs.max(axis=1, keepdims=True), step * stats.norm.pdf(grid[:, None], grid, sd)
            logs = members @ (top + np.log(np.exp(logs - top) @ spread))
        return logs[len(grid) // 2]

    ours = np.append(model.population_table()["coef"], model.variance_table()["sd"])
    exact = optimize.minimize(lambda point: -log_likelihood(point), ours, tol=1e-2)
    assert_allclose(ours, exact.x, rtol=0.02)
    assert model.log_evidence_ == pytest.approx(-exact.fun, abs=0.2)
    assert_agrees(model, "grouseticks_poisson_index", 0.06, 1.0)


@pytest.mark.parametrize(("case", "moderators"), [("bcg", []), ("bcg_ablat", ["ablat"])])
def test_a_meta_analysis_is_metafors(case, moderators):
    trials = r_dataset("bcg")
    X = trials[["trial", *moderators]]
    model = classical(X, trials.yi, 1 / trials.vi, task_column="trial", weight_kind="inverse_variance")
    assert_agrees(model, case, 0.01, 0.01)
    assert_allclose(model.variance_table()["sd"], [FIGURES[case]["tau"]], rtol=0.01)
