"""Ways to write one table differently, which must not change the hierarchical model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from hierarchy.tables import FAMILIES, PRIORS, crossed, effect, margins, model_of, sd

pytestmark = pytest.mark.parametrize("prior", PRIORS)
families, seeds = st.sampled_from(FAMILIES), st.integers(0, 999)
a_few = settings(max_examples=8)
# Fits stop within a hundredth of a standard error of their variances.
CLOSE = 3e-3


def assert_same(model, X, other, other_X, same_evidence=True):
    assert_allclose(margins(other, other_X), margins(model, X), atol=CLOSE)
    assert_allclose(sd(other, "rater"), sd(model, "rater"), atol=3 * CLOSE)
    if same_evidence:
        assert other.log_evidence_ == pytest.approx(model.log_evidence_, abs=0.01)


@a_few
@given(families, seeds)
def test_the_order_of_rows_and_the_names_of_levels(prior, family, seed):
    data = crossed(family, seed=seed)
    renamed, order = (
        data.X.assign(site=-data.X.site, rater=data.X.rater.map("hgfedcba".__getitem__)),
        np.argsort(data.margin),
    )
    model = model_of(family, prior, varying=["x"]).fit(data.X, data.y)
    assert_same(
        model, data.X, model_of(family, prior, varying=["x"]).fit(renamed.iloc[order], data.y[order]), renamed
    )


@a_few
@given(families, seeds, st.sampled_from([-40.0, 2015.0]), st.sampled_from([-1e-4, 1e5]))
def test_a_columns_origin_and_unit(prior, family, seed, origin, unit):
    data = crossed(family, seed=seed)
    moved = data.X.assign(x=(data.X.x + origin) * unit)
    model, other = (
        model_of(family, prior, factors={"rater": ["x"]}, varying=["x"]).fit(X, data.y)
        for X in (data.X, moved)
    )
    assert_allclose(margins(other, moved), margins(model, data.X), atol=CLOSE)
    assert effect(other, "x").coef * unit == pytest.approx(effect(model, "x").coef, abs=CLOSE)
    assert effect(other, "x").se * abs(unit) == pytest.approx(effect(model, "x").se, rel=0.01)


@a_few
@given(families, seeds)
def test_the_origin_of_a_column_within_a_product(prior, family, seed):
    data = crossed(family, seed=seed)
    tables = [data.X.assign(x=(x := data.X.x + origin), both=x * (data.X.arm == "b")) for origin in (0, 2015)]
    model, other = (model_of(family, prior).fit(X, data.y) for X in tables)
    assert_same(model, tables[0], other, tables[1])
    assert effect(other, "both").coef == pytest.approx(effect(model, "both").coef, abs=CLOSE)


@a_few
@given(families, seeds)
def test_the_reference_level(prior, family, seed):
    data = crossed(family, seed=seed)
    dummies = pd.get_dummies(data.X, dtype=float).drop(columns="arm_b")
    model, other = (model_of(family, prior).fit(X, data.y) for X in (data.X, dummies))
    assert_same(model, data.X, other, dummies)
    contrast = effect(model, "arm=b - arm=a")
    assert_allclose(
        [-effect(other, "arm_a").coef, effect(other, "arm_a").se], [contrast.coef, contrast.se], atol=CLOSE
    )


@a_few
@given(st.sampled_from(["gaussian", "student"]), seeds, st.sampled_from([-1e-7, 1e9]))
def test_the_targets_origin_and_unit(prior, family, seed, unit):
    data = crossed(family, seed=seed)
    model, other = (model_of(family, prior).fit(data.X, y) for y in (data.y, (data.y + 1e4) * unit))
    bounds = np.sort(other.predict_interval(data.X) / unit - 1e4)
    assert_allclose(bounds, model.predict_interval(data.X), atol=CLOSE)


@a_few
@given(families, seeds)
def test_weights_are_repeats(prior, family, seed):
    data, weights = crossed(family, seed=seed), np.random.RandomState(seed).randint(4, size=300)
    repeated = np.repeat(np.arange(300), weights)
    model = model_of(family, prior, varying=["x"]).fit(data.X, data.y, weights)
    other = model_of(family, prior, varying=["x"]).fit(data.X.iloc[repeated], data.y[repeated])
    assert_same(model, data.X, other, data.X)
    assert_allclose(other.population_table()["se"], model.population_table()["se"], rtol=0.01)


@a_few
@given(st.sampled_from(["gaussian", "student"]), seeds, st.sampled_from([1e-6, 1e6]))
def test_the_unit_of_precisions(prior, family, seed, unit):
    data, weights = crossed(family, seed=seed), np.random.RandomState(seed).uniform(0.5, 2, 300)
    model, other = (
        model_of(family, prior, weight_kind="precision").fit(data.X, data.y, w)
        for w in (weights, unit * weights)
    )
    assert_same(model, data.X, other, data.X)


@a_few
@given(st.sampled_from(["poisson", "negative_binomial"]), seeds, st.sampled_from([1e-6, 365.0]))
def test_the_unit_of_exposure(prior, family, seed, unit):
    years = np.random.RandomState(seed).uniform(0.2, 3, 300)
    data = crossed(family, seed=seed, exposure=years)
    tables = [data.X.assign(time=each) for each in (years, unit * years)]
    model, other = (model_of(family, prior, exposure_column="time").fit(X, data.y) for X in tables)
    assert_same(model, tables[0], other, tables[1])


@a_few
@given(families, seeds)
def test_the_order_of_factors_and_under_the_classical_prior_which_is_the_task(prior, family, seed):
    data = crossed(family, seed=seed)
    X = data.X.assign(region=data.X.site // 3)
    model = model_of(family, prior, factors=["rater", "region"]).fit(X, data.y)
    task, factors = ("site", ["region", "rater"]) if prior == "learned" else ("rater", ["region", "site"])
    other = model_of(family, prior, task_column=task, factors=factors).fit(X, data.y)
    # Only the task's coefficients are moved to give the mean of y under a curved link.
    if prior == "learned" or family in ("gaussian", "student"):
        assert_same(model, X, other, X)
    assert other.log_evidence_ == pytest.approx(model.log_evidence_, abs=0.01)
    for key in ("coef", "se"):
        assert_allclose(other.population_table()[key], model.population_table()[key], atol=CLOSE)
