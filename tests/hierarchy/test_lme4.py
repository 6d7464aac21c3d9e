"""Against figures recorded from lme4. Its coefficients have the intercept first."""

import json

import numpy as np
import pytest
from groupmtl._hierarchy.marginal import Belief, Prior
from groupmtl._hierarchy.tasks import tasks_from_rows
from numpy.testing import assert_allclose
from sklearn.utils import Bunch

from groupmtl import HierarchicalClassifier, HierarchicalRegressor
from hierarchy.record_lme4 import CASES, RECORD
from hierarchy.samples import coef_error, fit

LME4 = {
    name: Bunch(**{key: np.array(value) for key, value in figures.items()})
    for name, figures in json.loads(RECORD.read_text()).items()
}


@pytest.mark.parametrize("case", ["intercepts", "slopes"])
def test_at_lme4s_variances_the_likelihood_and_posterior_are_lme4s(case):
    data, theirs, flat = CASES[case][0], LME4[case], 1e4
    n_rows, ones = len(data.y), np.ones(24)
    starts = np.searchsorted(data.task, np.arange(25))
    design = np.column_stack([np.ones(n_rows), data.X])
    tasks = tasks_from_rows(design, np.arange(n_rows), starts, data.y, None, logistic=False)
    mean = Belief(np.zeros(4), flat * np.eye(4))
    marginal = tasks.marginal(
        Prior(np.diag(theirs.spreads), mean, theirs.sigma**2 * ones, ones, np.zeros((4, 0)))
    )

    criterion = -2 * marginal.log_evidence + (n_rows - 4) * np.log(2 * np.pi) - 8 * np.log(flat)
    assert criterion == pytest.approx(theirs.criterion, abs=1e-3)
    assert_allclose(marginal.posterior(with_covariances=False)[0], theirs.coef, atol=1e-5)
    assert_allclose(np.linalg.norm(marginal.mean().spread, axis=1), theirs.fixed_se, rtol=1e-5)
    scores = marginal.scores()
    assert_allclose([scores.noise, *np.diag(scores.covariance)], 0, atol=1e-3)


@pytest.mark.parametrize(
    ("case", "varying", "tolerance"),
    [
        ("intercepts", [], 0.01),
        ("slopes", [0, 1], 0.03),
        ("slopes", "auto", 0.05),
        ("logistic", [0, 1], 0.05),
    ],
)
def test_the_fit_is_close_to_lme4s(case, varying, tolerance):
    """Not equal: the variances and the mean have weak priors, which lme4's lack."""
    data, theirs = CASES[case][0], LME4[case]
    cls = HierarchicalClassifier if case == "logistic" else HierarchicalRegressor
    model = fit(cls(varying=varying), data)
    ours = np.column_stack([model.intercept_, model.coef_])
    assert np.sqrt(np.mean(np.square(ours - theirs.coef))) < tolerance
    population = np.append(model.population_intercept_, model.population_coef_)
    assert (np.abs(population - theirs.fixed) < (0.6 if case == "logistic" else 0.3) * theirs.fixed_se).all()
    assert coef_error(model, data) < 1.05 * coef_error(Bunch(coef_=theirs.coef[:, 1:]), data)


def test_standard_errors_and_the_spread_of_an_unseen_task_are_lme4s():
    data, theirs = CASES["intercepts"][0], LME4["intercepts"]
    model = fit(HierarchicalRegressor(varying=[], unknown_task="ignore"), data)
    assert_allclose(model.coef_se_, np.tile(theirs.fixed_se[1:], (24, 1)), rtol=0.02)
    spread = model.predict(np.zeros((1, 3)), task=[-1], return_std=True)[1]
    assert_allclose(spread, np.linalg.norm([theirs.sigma, theirs.spreads[0], theirs.fixed_se[0]]), rtol=0.02)
