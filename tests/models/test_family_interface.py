"""`family` and `exposure_column` through every way into and out of a penalised model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance, r2_score

from groupmtl import (
    BiGMTLRegressor,
    GroupTraceNormRegressor,
    HTEMTLClassifier,
    HTEMTLRegressor,
    IndependentRegressor,
    baselines,
    load,
)
from models.family_cases import COUNTS, FAMILIES, STRENGTHS, fixed, searching, table

seeds = st.integers(0, 1000)
# BiGMTL draws halves of the rows, so its fit depends on their order.
unsplit = st.sampled_from([IndependentRegressor, GroupTraceNormRegressor, HTEMTLRegressor])
few = settings(max_examples=15)


def tight(cls, family, **params):
    return fixed(cls, family, tol=1e-10, **params)


@few
@given(unsplit, st.sampled_from(COUNTS), st.floats(-40, 40), seeds)
def test_the_exposures_unit_moves_only_the_intercepts(cls, family, log_unit, seed):
    data = table(family, seed=seed)
    scaled = data.frame.assign(years=data.years * np.exp(log_unit))
    one, other = (tight(cls, family).fit(frame, data.y) for frame in (data.frame, scaled))
    assert_allclose(other.coef_, one.coef_, atol=1e-4)
    assert_allclose(other.intercept_ + log_unit, one.intercept_, atol=1e-4)
    assert_allclose(one.predict(scaled), np.exp(log_unit) * one.predict(data.frame), rtol=1e-12)


@few
@given(unsplit, st.sampled_from(FAMILIES), seeds)
def test_weights_are_repeats_in_any_order(cls, family, seed):
    data, rng = table(family, seed=seed), np.random.default_rng(seed)
    times = rng.integers(0, 4, len(data.y))
    rows = rng.permutation(np.repeat(np.arange(len(times)), times))
    weighted = tight(cls, family).fit(data.frame, data.y, times)
    repeated = tight(cls, family).fit(data.frame.iloc[rows], data.y[rows])
    assert_allclose(weighted.predict(data.frame), repeated.predict(data.frame), rtol=1e-3, atol=1e-3)


@settings(max_examples=3)
@given(st.floats(-30, 30), st.floats(-1e4, 1e4), seeds)
def test_a_student_search_follows_the_targets_unit_and_origin(log_unit, origin, seed):
    data, unit = table("student", seed=seed), np.exp(log_unit)
    one, other = (
        searching(IndependentRegressor, "student", cv=2).fit(data.frame, y)
        for y in (data.y, unit * (data.y + origin))
    )
    assert_allclose(other.predict(data.frame) / unit - origin, one.predict(data.frame), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cls", STRENGTHS)
def test_a_searched_model_is_reproduced_and_saved(cls, family, tmp_path):
    data = table(family)
    model = fixed(cls, family, lam=[0.3, 3.0], cv=2).fit(data.frame, data.y)
    again = clone(model).set_params(**model.best_params_).fit(data.frame, data.y)
    model.save(tmp_path / "model")
    loaded, predicted = load(tmp_path / "model"), model.predict(data.frame)
    assert_allclose(again.predict(data.frame), predicted, rtol=1e-9)
    assert_array_equal(loaded.predict(data.frame), predicted)
    assert loaded.summary() == model.summary()
    assert f"Family: {family}" in model.summary()
    assert ("exposure: years" in model.summary()) == (family in COUNTS)
    assert list(model.coef_names_) == ["x0", "x1", "x2"]
    assert model.score(data.frame, data.y) == pytest.approx(r2_score(data.y, predicted))


def test_scorers_see_the_exposure():
    data = table("poisson")

    def by_hand(model, X, y):
        return -mean_poisson_deviance(y, model.predict(X))

    def scores(scoring):
        model = searching(IndependentRegressor, "poisson", lam=[0.1, 1.0], standardize=True, scoring=scoring)
        return model.fit(data.frame, data.y).cv_results_["mean_test_score"]

    assert_allclose(scores(by_hand), scores(None))
    assert_allclose(scores("r2"), scores(lambda model, X, y: model.score(X, y)))


@pytest.mark.parametrize("family", COUNTS)
def test_sparse_features_and_a_two_dimensional_y_are_the_long_table(family):
    data = table(family, n_tasks=1, rows=40)
    Y = np.column_stack([data.y, data.y[::-1], np.where(data.y > 9, np.nan, 2 * data.y)])
    X, (row, task) = np.column_stack([data.years, data.X]), np.nonzero(~np.isnan(Y))
    model = tight(GroupTraceNormRegressor, family, task_column=None, exposure_column=0)
    long = clone(model).fit(X[row], Y[row, task], task=task)
    expected = long.predict(X[row], task=task)
    assert_allclose(clone(model).fit(X, Y).predict(X)[row, task], expected, rtol=1e-4)
    assert clone(model).fit(X, Y).score(X, Y) == pytest.approx(r2_score(Y[row, task], expected), abs=1e-4)
    stored = sparse.csr_array(X[row])
    assert_allclose(
        model.fit(stored, Y[row, task], task=task).predict(stored, task=task), expected, rtol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_bigmtl_learns_groups_on_a_validation_set_and_in_resamples(family):
    groups = np.repeat([0, 1], 5)
    data = table(family, rows=60, coef=np.array([[1.0, 0, 0], [0, -1.0, 0]])[groups])
    held = np.arange(600) % 3 == 0
    model = fixed(BiGMTLRegressor, family)
    model.fit(data.frame[~held], data.y[~held], X_val=data.frame[held], y_val=data.y[held])
    assert_array_equal(model.task_groups(), groups)
    assert (
        fixed(HTEMTLRegressor, family).fit(data.frame, data.y).group_stability(data.frame, data.y).mean()
        > 0.9
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_independent_adds_a_task_as_it_fitted_it(family):
    data = table(family)
    model = fixed(IndependentRegressor, family).fit(data.frame, data.y)
    model.add_tasks(data.frame[data.task == 2].assign(task=9), data.y[data.task == 2])
    assert_allclose(
        model.predict(data.frame.assign(task=9)), model.predict(data.frame.assign(task=2)), rtol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cls", [GroupTraceNormRegressor, BiGMTLRegressor, HTEMTLRegressor])
def test_a_sharing_model_adds_a_task_near_its_truth(cls, family):
    data = table(family, n_tasks=8, rows=150)
    new, y = data.task == 7, data.y.copy()
    if family == "student":
        y[np.argmax(new)] = 1e6
    model = fixed(cls, family).fit(data.frame[~new], y[~new]).add_tasks(data.frame[new], y[new])
    assert_allclose(model.coef_[7], data.coef[7], atol=0.15)
    assert model.predict(data.frame[new]).mean() == pytest.approx(data.y[new].mean(), rel=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cls", STRENGTHS)
def test_constant_targets_fit(cls, family):
    data = table(family)
    frame = data.frame.assign(years=1.0) if family in COUNTS else data.frame
    for y in (np.zeros(100), np.full(100, 7.0)):
        assert_allclose(fixed(cls, family).fit(frame, y).predict(frame), y, atol=0.02)
    predicted = fixed(cls, family).fit(frame, np.where(data.task == 0, 0, data.y + 5)).predict(frame)
    assert np.abs(predicted[data.task == 0]).mean() < 1


def test_bad_rows_are_named_and_leave_the_model():
    data = table("poisson")
    model = fixed(HTEMTLRegressor, "poisson").fit(data.frame, data.y)
    before, rows = model.predict(data.frame), np.arange(100)
    negative = np.where(np.isin(rows, [17, 60]), -2, data.y)
    with pytest.raises(ValueError, match="-2 at row 17, and 1 more"):
        model.fit(data.frame, negative)
    with pytest.raises(ValueError, match="-2 at row 17"):
        model.fit(data.frame, data.y, X_val=data.frame, y_val=negative)
    for value in (0, -1, np.nan, np.inf):
        frame = data.frame.assign(years=np.where(rows == 23, value, data.years))
        with pytest.raises(ValueError, match=r"years.*row 23|row 23.*years"):
            model.fit(frame, data.y)
        with pytest.raises(ValueError, match="row 23"):
            model.predict(frame)
    with pytest.raises(ValueError, match="overflowed"):
        model.predict(pd.concat([data.frame.assign(x0=1e6), data.frame.assign(x0=-1e6)]))
    assert_array_equal(model.predict(data.frame), before)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"family": "gamma"}, "family must be 'gaussian' or 'poisson'"),
        ({"family": "logistic"}, "is BiGMTLClassifier's"),
        ({"family": ["poisson"]}, "family must be"),
        ({"family": "gaussian"}, "exposure_column is for counts"),
        ({"family": "student"}, "exposure_column is for counts"),
        ({"exposure_column": "task"}, "exposure_column"),
        ({"hypergradient": "unrolled"}, "For the poisson loss"),
    ],
)
def test_bad_parameters_are_named(params, message):
    data = table("poisson")
    with pytest.raises(ValueError, match=message):
        fixed(BiGMTLRegressor, "poisson").set_params(**params).fit(data.frame, data.y)


@pytest.mark.parametrize("cls", [HTEMTLClassifier, baselines.MTFLRegressor])
def test_classifiers_and_baselines_have_no_family(cls):
    assert not {"family", "exposure_column"} & cls().get_params().keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_dask_frame_is_predicted_lazily(family):
    data = table(family)
    lazy = dd.from_pandas(data.frame.assign(y=data.y), npartitions=2)
    X, model = lazy.drop(columns="y"), fixed(IndependentRegressor, family)
    model.fit(data.frame, data.y)
    assert_allclose(model.predict(X).compute(), model.predict(data.frame))
