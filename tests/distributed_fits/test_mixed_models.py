"""Hierarchical, AutoMTL and BiGMTL on labels and counts in a Dask DataFrame, against the fit in memory."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from distributed_fits.frames import FEATURES, KINDS, features, fitted, lazy, outcomes
from groupmtl import AutoMTLRegressor, BiGMTLClassifier, load
from groupmtl._families import Logistic
from groupmtl._hierarchy.site_rows import Whitened
from groupmtl._support.native import core

FRAME = outcomes()
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_close_in_errors(model, expected, share):
    assert_allclose((model.coef_ - expected.coef_) / expected.coef_se_, 0, atol=share)
    assert_allclose(model.coef_se_, expected.coef_se_, rtol=share)


@pytest.mark.parametrize("kind", KINDS)
def test_the_learned_prior_is_that_of_the_fit_in_memory(kind):
    model, expected = (fitted("Hierarchical", kind, each) for each in (lazy(FRAME, 2), FRAME))
    # One class has 17 rows, which leave the evidence for its variances nearly flat.
    assert_close_in_errors(model, expected, 0.6 if kind == "classes" else 0.15)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence_, abs=0.3)
    assert model._model.family.shape == pytest.approx(expected._model.family.shape, rel=0.03)
    bounds = [each.predict_interval(FRAME[features(kind)], kind="mean") for each in (model, expected)]
    assert np.abs(bounds[0] - bounds[1]).mean() < 0.02 * np.diff(bounds[1]).mean()


@pytest.mark.parametrize("kind", ["binary", "negative_binomial"])
def test_the_classical_fit_is_the_same_with_few_rows_a_task(kind):
    """Laplace's sites would be off by a tenth of the variance here."""
    frame = outcomes(n_tasks=60).assign(w=1)
    model, expected = (
        fitted("Hierarchical", kind, each, prior="classical", varying=[], tol=1e-4)
        for each in (lazy(frame, 2), frame)
    )
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_allclose(model.variance_table()["sd"], expected.variance_table()["sd"], rtol=1e-3)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence_, abs=1e-2)


def test_without_an_intercept_and_after_saving_and_an_update(tmp_path):
    frame = FRAME.assign(a=FRAME["a"] - 100)
    model, expected = (
        fitted("Hierarchical", "binary", each, fit_intercept=False) for each in (lazy(frame, 2), frame)
    )
    model.save(tmp_path / "model")
    pair = [
        each.update(frame[FEATURES][:50], frame["binary"][:50])
        for each in (load(tmp_path / "model"), expected)
    ]
    assert_close_in_errors(*pair, 0.15)
    assert not pair[0].intercept_.any()


def test_a_site_matches_its_tilted_distribution():
    margins, variances, labels = np.array([-1.0, 0.3, 2.0]), np.array([0.5, 0.04, 0.3]), np.array([1.0, 0, 0])
    precisions, gaps, *_ = core.matched_sites(Logistic().native(), labels, np.ones(3), margins, variances)
    steps = np.linspace(-8, 8, 4001)[:, None] * np.sqrt(variances)
    tilted = np.exp((precisions * (steps - gaps) ** 2 - steps**2 / variances) / 2)
    tilted *= special.expit((2 * labels - 1) * (margins + steps))
    assert_allclose(np.average(steps, axis=0, weights=tilted), 0, atol=1e-4)
    assert_allclose(np.average(steps**2, axis=0, weights=tilted), variances, rtol=1e-4)


def test_site_rows_have_the_sums_of_the_real_ones():
    """The second task has no rows, and the third fewer than columns."""
    rng, counts = np.random.default_rng(0), np.array([9.0, 0, 2])
    task, X = np.repeat([0, 2], [9, 2]), rng.standard_normal((11, 4))
    curvatures, gaps, centres = rng.random(11), rng.standard_normal(11), rng.standard_normal((3, 4))

    def sums(task, X, weight, precision, gaps):
        member = np.eye(3)[task] * weight[:, None]
        squares = (np.einsum("nt,n,ni,nj->tij", member, each, X, X) for each in (precision**0, precision))
        return *squares, np.einsum("nt,n,ni->ti", member, precision * gaps, X)

    expected = sums(task, X, np.ones(11), curvatures, gaps)
    rows, _ = Whitened(expected[0], counts, 1.0, np.cov).rows(Logistic(), centres, *expected[1:])
    own_gaps = rows.target - (rows.features * centres[rows.codes[0]]).sum(axis=1)
    for ours, theirs in zip(
        sums(rows.codes[0], rows.features, rows.weight, rows.precision, own_gaps), expected, strict=True
    ):
        assert_allclose(ours, theirs, atol=1e-9)
    assert_allclose(rows.counts, counts)


def test_automtl_weighs_its_candidates_on_a_validation_set_as_in_memory():
    kind, held = "negative_binomial", outcomes(300, seed=2)
    model = fitted("AutoMTL", kind, lazy(FRAME, 1), lazy(held, 1), standardize=True)
    expected = fitted("AutoMTL", kind, FRAME, held, standardize=True)
    assert_array_equal(model.candidates_["name"], expected.candidates_["name"])
    assert_allclose(model.candidates_["score"], expected.candidates_["score"], rtol=0.01)
    assert_allclose(model.candidates_["weight"], expected.candidates_["weight"], atol=0.1)


def test_automtl_on_folds():
    options = {"family": "poisson", "exposure_column": "exposure", "task_column": "id", "random_state": 0}
    model, expected = (
        AutoMTLRegressor(cv=2, standardize=True, **options).fit(each[features("poisson")], each["poisson"])
        for each in (lazy(FRAME, 1), FRAME)
    )
    assert model.candidates_["name"][0] == "Hierarchical"
    assert model.candidates_["score"][0] == pytest.approx(expected.candidates_["score"][0], rel=0.1)
    X, y = FRAME[features("poisson")], FRAME["poisson"]
    assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=0.02)


@pytest.mark.parametrize("where", [(lazy, None), (pd.DataFrame, lazy)])
def test_bigmtl_finds_the_groups(where):
    rng, task = np.random.default_rng(0), np.arange(3200) % 16
    slopes = np.eye(4)[np.arange(16) % 2] * (rng.uniform(1.5, 3, 16) * rng.choice([-1, 1], 16))[:, None]
    X = rng.standard_normal((len(task), 4))
    rows = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(id=task, y=(X * slopes[task]).sum(1) > rng.logistic(size=len(task)))
    )

    def fit(train_as, validate_as):
        train, held = (
            None if to is None else part if to is pd.DataFrame else to(part, 1)
            for to, part in ((train_as, rows[:2400]), (validate_as, rows[2400:]))
        )
        extra = {} if held is None else {"X_val": held.drop(columns="y"), "y_val": held["y"]}
        model = BiGMTLClassifier(lam=2.0, share_mean=False, task_column="id", random_state=0)
        return model.fit(train.drop(columns="y"), train["y"], **extra)

    model, expected = fit(*where), fit(pd.DataFrame, where[1] and pd.DataFrame)
    assert np.mean(model.task_groups() == np.arange(16) % 2) > 0.9
    assert_array_equal(model.task_groups(), expected.task_groups())
    if where[1]:  # no split is random
        assert_allclose(model.theta_, expected.theta_, atol=0.01)
