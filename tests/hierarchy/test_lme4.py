"""Against figures recorded from lme4. Its coefficients have the intercept first."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils import Bunch

from groupmtl import HierarchicalClassifier, HierarchicalRegressor
from groupmtl._families import Gaussian
from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.rows import Rows
from hierarchy.record_lme4 import CASES, RECORD
from hierarchy.samples import coef_error, fit
from r_datasets import r_dataset

LME4 = {
    name: Bunch(**{key: np.array(value) for key, value in figures.items()})
    for name, figures in json.loads(RECORD.read_text()).items()
}


@pytest.mark.parametrize("case", ["intercepts", "slopes"])
def test_at_lme4s_variances_the_likelihood_and_posterior_are_lme4s(case):
    data, theirs = CASES[case][0], LME4[case]
    design, q = np.column_stack([np.ones(len(data.y)), data.X]), len(theirs.spreads)
    rows = Rows.of_tasks(design, data.y, data.task, 24, Gaussian())
    engine = Engine(rows, plan_levels(rows, [q]), design, [design[:, :q]])
    solved = engine.infer([given_prior(np.diag(theirs.spreads))], np.zeros(4), theirs.sigma**2, 1e-6)

    assert -2 * solved.log_likelihood == pytest.approx(theirs.criterion, abs=1e-3)
    mean, root = engine.native.shared()
    assert_allclose(mean + np.pad(engine.native.levels(0)[0], ((0, 0), (0, 4 - q))), theirs.coef, atol=1e-5)
    assert_allclose(np.linalg.norm(root, axis=0), theirs.fixed_se, rtol=1e-5)
    assert_allclose(solved.gradient, 0, atol=1e-3)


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


def test_noisy_subjects_do_not_pass_for_outliers_in_the_sleep_study():
    data = r_dataset("sleepstudy")
    model = HierarchicalRegressor(task_column="Subject").fit(data[["Days", "Subject"]], data["Reaction"])
    assert model.population_coef_[0] == pytest.approx(10.467, abs=0.25 * 1.546)  # lmer's effect and error
