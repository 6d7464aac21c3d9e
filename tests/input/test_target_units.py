"""Under scale_targets, the unit of a column of y changes that column's answers and nothing else."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import make_scorer, mean_absolute_error

import groupmtl
from common.cases import CLASSES, fixed, main_regressors, over, searching
from groupmtl import HierarchicalRegressor, IndependentRegressor, JointLassoRegressor

UNITS = np.array([1, 1000, 1, 1e-4, 1, 1, 50])


def targets(seed=0, rows=40, holes=0.1):
    rng = np.random.default_rng(seed)
    X, coef = rng.standard_normal((rows, 4)), 1 + 0.5 * rng.standard_normal((4, len(UNITS)))
    Y = 10 + X @ coef + rng.standard_normal((rows, len(UNITS)))
    return X, np.where(rng.random(Y.shape) < holes, np.nan, Y)


def assert_scaled(scaled, plain, X, rtol=1e-5):
    units = UNITS[: len(plain.tasks_)]
    assert_allclose(scaled.predict(X) / units, plain.predict(X), rtol=rtol)
    assert_allclose(scaled.predict(X), X @ scaled.coef_.T + scaled.intercept_, rtol=1e-10)
    assert_allclose(scaled.population_coef_, plain.population_coef_, atol=rtol)
    assert_array_equal(scaled.task_groups(2), plain.task_groups(2))
    if hasattr(plain, "predict_interval"):
        for kind in ("observation", "mean"):
            ours, theirs = (each.predict_interval(X, kind=kind) for each in (scaled, plain))
            assert_allclose(ours / units[:, None], theirs, rtol=rtol)
        ours, theirs = (each.predict(X, return_std=True)[1] for each in (scaled, plain))
        assert_allclose(ours / units, theirs, rtol=rtol)
        assert_allclose(scaled.coef_se_ / units[:, None], plain.coef_se_, rtol=rtol)


@over(CLASSES, "Regressor")
@pytest.mark.filterwarnings("error")
def test_a_unit_follows_its_column_through_a_models_life(cls, tmp_path):
    (X, Y), models = targets(), []
    for y in (Y * UNITS, Y):
        model = fixed(cls, scale_targets=True).fit(X[:30], y[:30, :6])
        model.save(tmp_path / "model")
        model = groupmtl.load(tmp_path / "model").add_tasks(X[:30], y[:30, 6:])
        models.append(model.update(X[30:], y[30:]) if hasattr(model, "update") else model)
    assert_scaled(*models, X, rtol=1e-4)


@pytest.mark.parametrize("name", ["Hierarchical", "AutoMTL", "JointLasso"])
def test_it_is_the_default_of_some_and_reaches_their_search(name):
    X, Y = targets()
    scaled, plain = (
        searching(CLASSES[name + "Regressor"]).fit(X[:30], y[:30], X_val=X[30:], y_val=y[30:])
        for y in (Y * UNITS, Y)
    )
    assert_scaled(scaled, plain, X)
    assert "Targets: standardised" in scaled.summary()
    ours, theirs = scaled.coef_table(), plain.coef_table()
    for key in ours.keys() - {"task", "feature"}:
        assert_allclose(ours[key] / UNITS[ours["task"]], theirs[key], atol=1e-4)


@main_regressors
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_equals_standardising_by_hand(cls, fit_intercept):
    X, Y = targets()
    means = fit_intercept * np.nanmean(Y * UNITS, axis=0)
    scales = np.sqrt(np.nanmean(np.square(Y * UNITS - means), axis=0))
    inside, by_hand = (fixed(cls, scale_targets=each, fit_intercept=fit_intercept) for each in (True, False))
    if cls is groupmtl.AutoMTLRegressor:  # which weighs several candidates more evenly under scale_targets
        inside.candidates = by_hand.candidates = inside.candidates[-1:]
    inside.fit(X, Y * UNITS)
    by_hand.fit(X, (Y * UNITS - means) / scales)
    # The learned prior also frees the intercepts, which matters where there are holes.
    atol = 0.1 if fit_intercept and cls._name == "Hierarchical" else 1e-4
    assert_allclose((inside.predict(X) - means) / scales, by_hand.predict(X), atol=atol)


def test_counts_long_data_one_column_and_the_papers_models_are_left_alone():
    X, Y = targets(holes=0)
    for cls, params, y in [
        (JointLassoRegressor, {"family": "poisson"}, np.round(Y)),
        (JointLassoRegressor, {}, Y[:, 0]),
        (JointLassoRegressor, {}, Y[:, :1]),
        (groupmtl.HTEMTLRegressor, {}, Y),
    ]:
        usual, raw = (fixed(cls, scale_targets=each, **params).fit(X, y) for each in ("auto", False))
        assert_array_equal(usual.coef_, raw.coef_)
    with pytest.warns(UserWarning, match="Column 1, 6 of y .* scale_targets=True"):
        fixed(groupmtl.HTEMTLRegressor).fit(X, Y * UNITS)
    with pytest.raises(ValueError, match="scale_targets must be"):
        JointLassoRegressor(scale_targets="yes").fit(X, Y)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(["gaussian", "student"]))
def test_weights_are_repeats_at_any_unit_and_origin(seed, family):
    (X, Y), rng = targets(seed), np.random.default_rng(seed)
    times, units = rng.integers(3, size=len(X)), 10 ** rng.uniform(-200, 100, len(UNITS))
    weighted, repeated = (JointLassoRegressor(lam=3.0, family=family) for _ in range(2))
    weighted.fit(X, (Y - 100) * units, times)
    repeated.fit(X.repeat(times, axis=0), Y.repeat(times, axis=0))
    assert_allclose(weighted.predict(X) / units + 100, repeated.predict(X), atol=1e-3)


@pytest.mark.parametrize("model", [HierarchicalRegressor(), JointLassoRegressor(lam=5.0)], ids=range(2))
def test_a_new_column_is_not_held_to_the_mean_of_its_few_rows(model):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    means = X @ (1 + 0.3 * rng.standard_normal((4, 40)))
    Y, high = means + 0.5 * rng.standard_normal(means.shape), np.flatnonzero(X[:, 0] > 0.5)[:20]
    model.fit(X[:60], Y[:60, :20]).add_tasks(X[high], Y[high, 20:])
    assert Y[high, 20:].mean() > 1
    assert abs((model.predict(X) - means)[:, 20:].mean()) < 0.2
    if hasattr(model, "predict_interval"):
        lower, upper = np.moveaxis(model.predict_interval(X), -1, 0)
        assert ((lower < Y) & (upper > Y))[:, 20:].mean() > 0.8
        assert "(intercept)" not in model.variance_table()["feature"]


def test_a_wild_target_does_not_set_its_columns_scale():
    X, Y = targets(rows=80, holes=0)
    clean = JointLassoRegressor(lam=3.0, family="student").fit(X, Y)
    Y[0, 0] = 1e6
    assert_allclose(JointLassoRegressor(lam=3.0, family="student").fit(X, Y).coef_, clean.coef_, atol=0.2)


def test_known_variances_and_the_evidence_are_in_the_users_units():
    X, Y = targets()
    weight = np.random.default_rng(0).uniform(0.5, 2, Y.shape)
    scaled, plain = (
        HierarchicalRegressor(weight_kind="inverse_variance").fit(X, Y * units, weight / units**2)
        for units in (UNITS, 1)
    )
    assert_scaled(scaled, plain, X)
    shift = np.isfinite(Y).sum(axis=0) @ np.log(UNITS)
    assert scaled.log_evidence_ == pytest.approx(plain.log_evidence_ - shift)


def test_a_constant_is_predicted_as_itself_until_it_varies():
    X, Y = targets()
    Y[:30, 1], Y[1:, 3] = 0.1, np.nan
    scaled, plain = (HierarchicalRegressor().fit(X[:30], y[:30]) for y in (Y * UNITS, Y))
    assert_array_equal(plain.predict(X)[:, 1], 0.1)
    assert (plain.predict(X, return_std=True)[1][:, 3] > 0).all()
    assert_scaled(scaled.update(X[30:], (Y * UNITS)[30:]), plain.update(X[30:], Y[30:]), X, rtol=1e-4)
    assert plain.predict(X)[:, 1].mean() > 1


def test_a_named_scorer_sees_no_unit_and_another_sees_the_users():
    X, Y = targets(holes=0)

    def score(scoring, y):
        model = IndependentRegressor(lam=[1e-12], scale_targets=True, scoring=scoring, share_mean=False)
        errors = np.abs(model.fit(X[:30], y[:30], X_val=X[30:], y_val=y[30:]).predict(X[30:]) - y[30:])
        return -model.cv_results_["mean_test_score"].max(), errors

    Y = Y * UNITS
    found, errors = score("neg_mean_absolute_error", Y)
    assert found == pytest.approx((errors / Y[:30].std(axis=0)).mean(), rel=1e-4)
    found, errors = score("neg_mean_absolute_percentage_error", Y)
    assert found == pytest.approx((errors / Y[30:]).mean(), rel=1e-4)
    for scoring in (
        make_scorer(mean_absolute_error, greater_is_better=False),
        lambda model, X, y: -np.abs(model.predict(X) - y).mean(),
    ):
        found, errors = score(scoring, Y)
        assert found == pytest.approx(errors.mean(), rel=1e-4)


def test_a_dask_frame_learns_the_same_units():
    dd = pytest.importorskip("dask.dataframe")
    X, Y = targets()
    Y[:14], Y[14:, 2] = np.nan, 0.3
    frame = pd.DataFrame(np.c_[X, Y * UNITS]).add_prefix("c")
    lazy, features, names = dd.from_pandas(frame, npartitions=3), frame.columns[:4], frame.columns[4:]
    ours, theirs = (
        JointLassoRegressor(lam=3.0).fit(each[list(features)], each[list(names)]) for each in (lazy, frame)
    )
    assert_allclose(ours.predict(frame[features]), theirs.predict(frame[features]), rtol=1e-6)
