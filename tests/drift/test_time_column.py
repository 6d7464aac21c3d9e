"""What a user of `time_column` may count on."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import groupmtl
from drift.panels import model_of, walks
from groupmtl import AutoMTLClassifier, AutoMTLRegressor, HierarchicalRegressor, IndependentRegressor
from hierarchy.tables import FAMILIES, margins, rms

families, seeds = st.sampled_from(FAMILIES), st.integers(0, 999)
a_few = settings(max_examples=3)
CLOSE = 0.02  # the searches for the drift's variances stop within about a tenth of a standard error


def small(family="gaussian", seed=0):
    return walks(family, n_tasks=8, n_times=8, repeats=2, present=0.8, seed=seed)


def coverage(bounds, values):
    return np.mean((bounds[:, 0] <= values) & (values <= bounds[:, 1]))


@a_few
@given(families, seeds, st.sampled_from([-40.0, 1.7e9]), st.sampled_from([1e-3, 86400.0]))
def test_the_order_of_rows_and_the_origin_and_unit_of_time(family, seed, origin, unit):
    data = small(family, seed)
    later, order = data.X.assign(t=1.5 * data.X.t), np.argsort(data.margin)

    def moved(X):
        return X.assign(t=(X.t + origin) * unit)

    model, other = model_of(family).fit(data.X, data.y), model_of(family)
    other.fit(moved(data.X).iloc[order], data.y[order])
    assert_allclose(margins(other, moved(later)), margins(model, later), atol=CLOSE)
    assert other.log_evidence_ == pytest.approx(model.log_evidence_, abs=0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_weights_are_repeats(family):
    data = small(family)
    weight = np.arange(len(data.y)) % 3
    rows = np.repeat(np.arange(len(weight)), weight)
    weighted, repeated = model_of(family).fit(data.X, data.y, weight), model_of(family)
    repeated.fit(data.X.iloc[rows], data.y[rows])
    assert_allclose(margins(weighted, data.X), margins(repeated, data.X), atol=CLOSE)


def test_precisions_have_no_unit(dated):
    data = small()
    model = model_of(weight_kind="precision").fit(data.X, data.y, np.full(len(data.y), 1e-4))
    assert_allclose(model.predict(data.X), dated[2], atol=CLOSE)


@pytest.mark.parametrize("family", FAMILIES)
def test_forecasts_start_from_the_last_level_and_follow_updates(family):
    data = walks(family, n_tasks=40, n_times=20, repeats=6 if family == "logistic" else 2, step=0.5, shared=0)
    past, middle, future = data.t < 14, (data.t >= 14) & (data.t < 18), data.t >= 18
    model, still = (
        model_of(family, time_column=each, varying=[]).fit(data.X[past], data.y[past]) for each in ("t", None)
    )

    def error(model, rows):
        return rms(margins(model, data.X[rows]) - data.margin[rows])

    assert error(model, middle) < 0.97 * error(still, middle)
    means = {"logistic": 1 / (1 + np.exp(-data.margin))}.get(family, np.exp(data.margin))
    means = data.margin if family in ("gaussian", "student") else means
    # Forty paths are few draws, and labels leave the drift's variance uncertain.
    least = 0.7 if family == "logistic" else 0.8
    assert least < coverage(model.predict_interval(data.X[~past], kind="mean"), means[~past]) < 0.98
    before = error(model, future)
    model.update(data.X[middle], data.y[middle])
    refitted = model_of(family, varying=[]).fit(data.X[~future], data.y[~future])
    assert error(model, future) < min(0.9 * before, 1.1 * error(refitted, future))


def test_trends_level_off_and_intervals_widen():
    data = walks(step=0.02, shared=0.0)
    model = model_of().fit(data.X, data.y + (1 + 0.1 * data.X.site) * data.t)
    ahead = pd.DataFrame({"site": 5, "t": [14.0, 15, 16, 17, 30, 100, 1000], "x": 0.0})
    means, bounds = model.predict(ahead), model.predict_interval(ahead)
    assert_allclose(np.diff(means[:4]), 1.5, atol=0.1)
    assert means[-1] == pytest.approx(means[-2], abs=0.5)
    assert means[-1] - means[1] == pytest.approx(1.5 * 15, rel=0.1)
    assert (np.diff(bounds[1:, 1] - bounds[1:, 0]) > 0).all()


def test_intervals_allow_for_growth_that_speeds_up():
    rng = np.random.RandomState(0)
    site, t = (each.ravel() for each in np.mgrid[:60, :12])
    y = np.exp(np.cumsum(0.15 + 0.05 * rng.randn(60, 12), axis=1)).ravel()
    X, past = pd.DataFrame({"site": site, "t": t}), t < 9
    model = model_of().fit(X[past], y[past])
    fitted, within = model._fitted, model.predict_interval(X[past])
    widened = coverage(model.predict_interval(X[~past]), y[~past])
    *others, damping = fitted.model.terms
    model._fitted = replace(
        fitted, model=replace(fitted.model, terms=(*others, replace(damping, widening=1.0)))
    )
    assert widened > coverage(model.predict_interval(X[~past]), y[~past]) + 0.15
    assert_array_equal(model.predict_interval(X[past]), within)


def test_an_interactions_trend_goes_on_and_levels_off_too():
    data = walks(n_tasks=20, step=0.02, shared=0.0)
    X = data.X.assign(arm=data.X.site % 2)
    model = model_of(nonlinear="curves", varying=[]).fit(X, data.y + X.arm * data.t)
    unseen = pd.DataFrame({"site": 99, "t": [13.0, 15, 17, 500, 1000], "x": 0.0})
    gaps = model.predict(unseen.assign(arm=1)) - model.predict(unseen.assign(arm=0))
    assert_allclose(np.diff(gaps), [2, 2, 13, 0], rtol=0.05, atol=0.1)


def test_a_drift_that_is_not_there_costs_little():
    data = walks(step=0.0, shared=0.0)
    past = data.t < 12
    model, still = (model_of(time_column=each).fit(data.X[past], data.y[past]) for each in ("t", None))
    errors = [rms(each.predict(data.X[~past]) - data.y[~past]) for each in (model, still)]
    assert errors[0] < 1.05 * errors[1]


def test_a_crossed_factor_keeps_its_effects_and_learns_new_levels():
    data, rng = walks(repeats=2), np.random.RandomState(0)
    rater, effects = rng.randint(6, size=len(data.y)), rng.randn(7)
    rater[(data.t >= 12) & (rater == 0)] = 6
    X, y, past = data.X.assign(rater=rater), data.y + effects[rater], data.t < 12
    model = model_of(factors=["rater"]).fit(X[past], y[past]).update(X[~past], y[~past])
    table = model.factor_table("rater")
    assert_allclose(np.diff(table["deviation"]), np.diff(effects), atol=0.25)
    assert_array_equal(table["rows"], np.bincount(rater))
    assert model.variance_table()["sd"][-1] == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_added_tasks_get_paths_and_leave_the_old_ones(family, tmp_path):
    data = walks(family, repeats=3)
    X, is_old = data.with_region, data.X.site < 10
    model = model_of(family, factors=["region"]).fit(
        X[is_old & (data.t < 14)], data.y[is_old & (data.t < 14)]
    )
    before, unseen = model.predict(X[is_old]), margins(model, X[~is_old])
    model.save(tmp_path / "model")
    model = groupmtl.load(tmp_path / "model").add_tasks(X[~is_old], data.y[~is_old])
    assert_array_equal(model.predict(X[is_old]), before)
    assert rms(margins(model, X[~is_old]) - data.margin[~is_old]) < 0.6 * rms(unseen - data.margin[~is_old])
    model.save(tmp_path / "model")
    assert_array_equal(groupmtl.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))


def test_a_task_that_is_added_long_after_the_others_is_not_damped_among_its_rows():
    data = small()
    model = model_of(varying=[]).fit(data.X, data.y + data.t)
    new = pd.DataFrame({"site": 99, "t": np.arange(20.0, 26), "x": 0.0})
    assert_allclose(model.add_tasks(new, new.t).predict(new), new.t, atol=0.5)


def test_added_counts_converge_where_the_population_is_in_great_doubt():
    data = walks("poisson", n_tasks=1, n_times=4, repeats=3)
    model = model_of("poisson").fit(data.X.assign(x=data.X.x / 20), data.y)
    new = pd.DataFrame({"site": 99, "t": np.arange(20) // 4, "x": np.cos(np.arange(20))})
    assert model.add_tasks(new, np.full(20, 30)).predict(new).mean() == pytest.approx(30, rel=0.1)


def test_groups_of_tasks_are_found():
    data = walks(n_tasks=20, n_times=20)
    group = data.X.site % 2
    model = model_of().fit(data.X, data.y + 3 * group * data.X.x)
    assert len(set(zip(model.task_groups(), np.arange(20) % 2, strict=True))) == 2


def test_a_two_dimensional_y_is_the_long_table():
    data = walks(n_tasks=4)
    long = data.X.drop(columns="x").sort_values(["t", "site"])
    y = pd.Series(data.y, data.X.index)[long.index].to_numpy()
    times, ahead = np.arange(16.0)[:, None], long.assign(t=long.t + 8)
    wide = HierarchicalRegressor(time_column=0, scale_targets=False).fit(times, y.reshape(16, 4))
    expected = model_of().fit(long, y).predict_interval(ahead)
    assert_allclose(wide.predict_interval(times + 8).reshape(-1, 2), expected, atol=CLOSE)


@pytest.fixture(scope="module")
def dated():
    data = small()
    X = data.X.assign(t=pd.Timestamp("2024-03-28") + pd.to_timedelta(data.t, "D"))
    return X, model_of().fit(X, data.y), model_of().fit(data.X, data.y).predict(data.X)


SPELLINGS = {
    "as given": lambda X: X,
    "seconds": lambda X: X.assign(t=X.t.astype("datetime64[s]")),
    "zoned": lambda X: X.assign(t=X.t.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")),
    "date objects": lambda X: X.assign(t=X.t.dt.date),
    "periods": lambda X: X.assign(t=X.t.dt.to_period("D")),
    "categories": lambda X: X.assign(t=X.t.astype("category")),
    "polars dates": lambda X: pl.from_pandas(X).with_columns(pl.col("t").dt.date()),
    "polars zoned": lambda X: pl.from_pandas(SPELLINGS["zoned"](X)),
    "arrow": lambda X: pa.Table.from_pandas(SPELLINGS["zoned"](X), preserve_index=False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_are_days_in_any_container_unit_and_zone(dated, spelling):
    X, model, from_numbers = dated
    assert_allclose(model.predict(SPELLINGS[spelling](X)), model.predict(X))
    assert_allclose(model.predict(X), from_numbers, atol=CLOSE)


def test_durations_and_sparse_numbers(dated):
    data, options = small(), {"task_column": 0, "time_column": 1}
    durations = data.X.to_numpy(object)
    durations[:, 1] = [datetime.timedelta(days=each) for each in data.X.t]
    for X in (durations, sparse.csr_array(data.X.to_numpy())):
        assert_allclose(model_of(**options).fit(X, data.y).predict(X), dated[2], atol=CLOSE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.mask(t == t.min()), "missing values in the time"),
        (lambda t: t.astype(str), "text in the time"),
        (lambda t: t.dt.day, "numbers in the time, column 't' of X, which held dates"),
    ],
)
def test_wrong_times_are_refused(dated, change, message):
    X, model, _ = dated
    with pytest.raises(ValueError, match=message):
        model.predict(X.assign(t=change(X.t)))


def test_a_time_has_no_holes_and_no_other_role():
    data = small()
    with pytest.raises(ValueError, match="Every row needs a time"):
        model_of().fit(data.X.assign(t=data.X.t.mask(data.t == 2)), data.y)
    with pytest.raises(ValueError, match="Two roles"):
        model_of(factors=["t"]).fit(data.X, data.y)


@pytest.mark.parametrize(
    "rows",
    [lambda X: X.site == 0, lambda X: X.t == 3, lambda X: X.t == X.site, lambda X: X.index == X.index[0]],
    ids=["one task", "one time", "one time a task", "one row"],
)
def test_thin_panels(rows):
    data = small()
    kept = np.asarray(rows(data.X))
    for model in (model_of(), AutoMTLRegressor(task_column="site", time_column="t", unknown_task="ignore")):
        bounds = model.fit(data.X[kept], data.y[kept]).predict_interval(data.X)
        assert np.abs(model.predict(data.X) - data.y[kept].mean()).max() < 10
        assert (bounds[:, 0] <= bounds[:, 1]).all()


def test_automtl_validates_on_each_tasks_later_rows():
    data, tested = walks(n_tasks=6, n_times=10), []

    def scoring(estimator, X, y):
        tested.append(tuple(np.unique(X.t)))
        return -rms(estimator.predict(X) - y)

    candidates = [HierarchicalRegressor(), IndependentRegressor(lam=1.0)]
    AutoMTLRegressor(task_column="site", time_column="t", candidates=candidates, scoring=scoring).fit(
        data.X, data.y
    )
    assert set(tested) == {(5,), (6,), (7,), (8,), (9,)}
    rows = model_of()._read_training(groupmtl._input.raw.RawData(data.X, data.y, None, None), None)[1]
    assert all(train.times.max() < test.times.min() for train, test in rows.folds)


def test_a_blend_keeps_the_drift_through_updates_and_files(tmp_path):
    data = walks()
    past, future = data.t < 10, data.t == 15
    listed = [IndependentRegressor(lam=1.0, share_mean=True)]
    blend = AutoMTLRegressor(task_column="site", time_column="t", candidates=listed, cv=2)
    for model in (blend, alone := model_of()):
        model.fit(data.X[past], data.y[past]).update(data.X[~past & ~future], data.y[~past & ~future])
    blend.save(tmp_path / "model")
    errors = [rms(each.predict(data.X[future]) - data.margin[future]) for each in (blend, alone)]
    assert errors[0] < 1.5 * errors[1] < 1
    assert_array_equal(groupmtl.load(tmp_path / "model").predict(data.X), blend.predict(data.X))


def test_each_class_drifts():
    data = walks(n_tasks=8, n_times=10, repeats=4, step=0.5)
    labels = np.digitize(data.y, np.quantile(data.y, [1 / 3, 2 / 3]))
    model = AutoMTLClassifier(
        task_column="site", time_column="t", cv=2, candidates=[model_of("logistic")]
    ).fit(data.X, labels)
    near, far = (model.predict_interval(data.X.assign(t=t)) for t in (9.0, 14.0))
    assert np.diff(far).mean() > np.diff(near).mean()
    assert model.score(data.X, labels) > 0.8
