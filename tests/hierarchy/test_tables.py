"""Contrasts, the tables of levels and variances, and the summary that is made of them."""

import html

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import block_diag
from sklearn.exceptions import NotFittedError

import groupmtl
from groupmtl import AutoMTLRegressor, HierarchicalClassifier, HierarchicalRegressor, IndependentRegressor
from r_datasets import FIGURES, r_dataset
from storage.rich_models import CASES, SAVED

KEYS = ["coef", "se", "lower", "upper"]
B_LESS_A = {"arm=b": 1, "arm=a": -1}


def trial(seed=0, n=240):
    rng = np.random.default_rng(seed)
    clinic, rater, arm = np.arange(n) % 12, rng.integers(6, size=n), rng.integers(3, size=n)
    x, (level, slope) = rng.normal(3, 2, n), rng.normal(size=(2, 12))[:, clinic]
    y = rng.normal(level + (0.5 + 0.4 * slope) * (x - 3) + 0.7 * arm + rng.normal(size=6)[rater])
    return pd.DataFrame({"arm": np.array(list("abc"))[arm], "x": x, "clinic": clinic, "rater": rater}), y


def fit(frame, y, cls=HierarchicalRegressor, **params):
    return cls(**{"task_column": "clinic", "factors": ["rater"], "varying": ["x"]} | params).fit(frame, y)


def numbers(found):
    return np.array([found[key] for key in KEYS])


@pytest.fixture(scope="module")
def model():
    return fit(*trial())


def test_a_contrast_between_clusters_is_the_t_test_of_their_means():
    rng, clinic = np.random.default_rng(0), np.repeat(np.arange(8), 5)
    y = rng.normal(rng.normal(size=8)[clinic])
    frame = pd.DataFrame({"arm": np.where(clinic % 2, "b", "a"), "clinic": clinic})
    found = fit(frame, y, prior="classical", factors=None, varying=[]).contrast(B_LESS_A, level=0.9)
    means = y.reshape(8, 5).mean(axis=1)
    expected = stats.ttest_ind(means[1::2], means[::2]).confidence_interval(0.9)
    assert_allclose([found["lower"], found["upper"]], expected, rtol=5e-3)
    assert all(type(each) is float for each in found.values())


def test_intervals_are_lmertests():
    rows, theirs = r_dataset("sleepstudy"), FIGURES["sleepstudy"]
    model = HierarchicalRegressor(task_column="Subject", varying=["Days"], prior="classical")
    model.fit(rows[["Days", "Subject"]], rows.Reaction)
    found = model.contrast({"Days": 1})
    half = theirs["se"]["Days"] * stats.t.ppf(0.975, theirs["df"]["Days"])
    assert found["upper"] - found["coef"] == pytest.approx(half, rel=0.005)
    # ranef(lmer(Reaction ~ Days + (Days | Subject), sleepstudy)), for subjects 308 and 309
    assert_allclose(model.factor_table()["deviation"][:4], [2.2586, 9.1990, -40.3987, -8.6197], atol=0.05)


@pytest.mark.parametrize("prior", ["learned", "classical"])
@pytest.mark.parametrize("kind", ["gaussian", "poisson", "binary"])
def test_a_contrast_does_not_depend_on_the_first_level(prior, kind):
    frame, y = trial()
    y = {"gaussian": y, "poisson": np.round(np.exp(y / 3)), "binary": y > 0.5}[kind]
    params = {"cls": HierarchicalClassifier} if kind == "binary" else {"family": kind}
    first, second = (fit(each, y, prior=prior, **params) for each in (frame, frame.replace({"a": "z"})))
    found = first.contrast(B_LESS_A)
    assert_allclose(
        numbers(second.contrast({"arm=b": 1, "arm=z": -1})), numbers(found), atol=0.01 * found["se"]
    )
    assert_allclose(numbers(first.population_table())[:, 1], numbers(found))


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.floats(-50, 50), st.floats(0.01, 100), st.floats(0.01, 100))
def test_the_tables_are_in_the_users_units_and_origin(origin, unit, gain):
    frame, y = trial()
    plain = fit(frame, y, prior="classical", tol=1e-4)
    moved = fit(frame.assign(x=(frame.x - origin) / unit), gain * y, prior="classical", tol=1e-4)
    to_moved = gain * np.array([[1, origin], [0, unit]])
    before, after = plain.variance_table(), moved.variance_table()
    assert_allclose(
        covariance(after), to_moved @ covariance(before) @ to_moved.T, rtol=1e-3, atol=1e-5 * gain**2
    )
    assert_allclose(after["sd"][2:], gain * before["sd"][2:], rtol=1e-3)
    assert_allclose(after["share"], before["share"], atol=1e-4)
    deviations = plain.factor_table()["deviation"].reshape(-1, 2) @ to_moved.T
    assert_allclose(moved.factor_table()["deviation"], deviations.ravel(), rtol=1e-3, atol=1e-3 * gain)
    at_origin = plain.contrast({"(intercept)": 1, "arm=a": 1, "x": origin})
    assert_allclose(
        numbers(moved.population_table())[:, 0], gain * numbers(at_origin), atol=1e-3 * gain * at_origin["se"]
    )


def covariance(variances):
    return np.outer(variances["sd"][:2], variances["sd"][:2]) * np.where(
        np.eye(2), 1, variances["correlation"][1]
    )


def test_levels_and_tasks_have_the_errors_of_hendersons_equations():
    frame, y = trial()
    model = fit(frame.drop(columns="arm"), y, prior="classical")
    variances, own = model.variance_table(), np.column_stack([np.ones(len(y)), frame.x])
    design = np.hstack(
        [own, *(own * (frame[["clinic"]].to_numpy() == each) for each in range(12)), np.eye(6)[frame.rater]]
    )
    priors = [
        np.zeros((2, 2)),
        *[np.linalg.inv(covariance(variances))] * 12,
        np.eye(6) / variances["sd"][2] ** 2,
    ]
    posterior = np.linalg.inv(design.T @ design / variances["sd"][3] ** 2 + block_diag(*priors))
    means = posterior @ design.T @ y / variances["sd"][3] ** 2
    levels = pd.concat([pd.DataFrame(model.factor_table(name)) for name in (None, "rater")])
    assert list(levels) == ["level", "feature", "deviation", "se", "rows"]
    assert_allclose(levels.deviation, means[2:], atol=1e-5)
    assert_allclose(levels.se, np.sqrt(np.diag(posterior))[2:], rtol=1e-4)
    assert_array_equal(levels.rows[24:], np.bincount(frame.rater))
    sums = np.hstack([np.tile(np.eye(2), (12, 1)), np.eye(24), np.zeros((24, 6))])
    errors = np.sqrt(np.diag(sums @ posterior @ sums.T)).reshape(12, 2)[:, ::-1]
    assert_allclose(model.coef_table()["se"], errors.ravel(), rtol=1e-4)
    assert_allclose(model.coef_se_, errors[:, :1], rtol=1e-4)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"arm=b": 1}, "cannot identify.*levels of 'arm'"),
        ({"(intercept)": 1}, "cannot identify"),
        ({"arm": 1}, "no coefficient 'arm'.*'arm=a', 'arm=b', 'arm=c', 'x'"),
        ({0: 1}, "no coefficient 0"),
        ({"x": np.nan}, "finite number"),
        ({"x": "1"}, "finite number"),
        ({"x": 0}, "not zero"),
        ({}, "not zero"),
        ([1, -1, 0, 0], "must map names"),
    ],
)
def test_a_bad_contrast_says_why(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.contrast(weights)


def test_a_contrast_is_linear_at_any_size(model):
    for size in (1e-200, 1e200):
        assert_allclose(
            numbers(model.contrast(pd.Series({"x": size}))) / size, numbers(model.contrast({"x": 1}))
        )


@pytest.mark.parametrize("prior", ["learned", "classical"])
def test_of_collinear_columns_only_the_sum_is_known(prior):
    frame, y = trial()
    plain = fit(frame, y, prior=prior, varying=[]).contrast({"x": 1})
    model = fit(frame.assign(twice=2 * frame.x, seven=7.0), y, prior=prior, varying=[])
    assert_allclose(numbers(model.contrast({"x": 1, "twice": 2})), numbers(plain), atol=0.02 * plain["se"])
    for weights in ({"x": 1}, {"seven": 1}, {"seven": 1, "(intercept)": 1, "arm=a": 1}):
        with pytest.raises(ValueError, match="constant in the training rows, or a combination"):
            model.contrast(weights)
    with pytest.warns(UserWarning, match="'x', 'twice', 'seven'"):
        assert_array_equal(np.isnan(model.population_table()["se"]), [0, 0, 0, 1, 1, 1])
    assert "cannot tell" in model.summary()


def test_a_level_without_weight_is_no_reference(model):
    frame, y = trial()
    rows = pd.concat([frame, frame[:1].assign(arm="0")]), np.append(y, 0), np.append(np.ones(len(y)), 0)
    with pytest.warns(UserWarning, match="effect of 'arm=0 - arm=a', which"):
        found = sklearn.clone(model).fit(*rows).population_table()
    assert_allclose(np.delete(numbers(found), 1, axis=1), numbers(model.population_table()), atol=0.01)


def test_a_factor_is_named_as_in_the_tables_or_the_parameters():
    frame, y = trial()
    model = fit(frame.assign(ward=frame.rater % 2), y, factors=["rater", ("clinic", "ward")])
    for names, n_rows in (
        ((None, "clinic", "task", 2), 24),
        (("rater", 3), 6),
        ((("clinic", "ward"), "clinic:ward"), 24),
    ):
        tables = [model.factor_table(name) for name in names]
        assert all(len(each["se"]) == n_rows for each in tables)
        assert len({tuple(each["deviation"]) for each in tables}) == 1
    for name in ("x", ["rater"], 0):
        with pytest.raises(ValueError, match="factors are 'clinic', 'rater', 'clinic:ward'"):
            model.factor_table(name)


def test_each_of_many_classes_has_the_tables_of_its_own_problem():
    frame, y = trial()
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [0, 1.5])]
    model, alone = (
        fit(frame, each, HierarchicalClassifier, prior="classical") for each in (labels, labels == "mid")
    )
    assert_allclose(numbers(model.contrast(B_LESS_A))[:, 1], numbers(alone.contrast(B_LESS_A)))
    assert_allclose(model.coef_se_[:, 1], alone.coef_se_)
    for method in ("population_table", "factor_table", "coef_table"):
        table = getattr(model, method)()
        assert_allclose(table["se"][table["class"] == "mid"], getattr(alone, method)()["se"])


def test_a_blend_has_its_members_tables_and_says_so(model):
    candidates = [HierarchicalRegressor(varying=["x"]), IndependentRegressor(lam=1.0)]
    blend = AutoMTLRegressor(task_column="clinic", factors=["rater"], candidates=candidates, cv=2).fit(
        *trial()
    )
    assert_allclose(numbers(blend.contrast(B_LESS_A)), numbers(model.contrast(B_LESS_A)))
    assert_allclose(blend.factor_table("rater")["se"], model.factor_table("rater")["se"])
    assert in_order(
        blend.summary(), "THE BLEND", "Coefficients over tasks", "HIERARCHICAL MEMBER", "arm=b - arm=a"
    )


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_the_summary_goes_from_the_data_to_unusual_tasks():
    frame, y = trial()
    summary = fit(frame, y + 30 * (frame.clinic == 7), varying=[], prior="classical").summary()
    parts = (
        "12 task(s)",
        "rater: 6 level(s)",
        "REML",
        "arm=c - arm=a",
        "Spread between tasks",
        "(noise)",
        "All tasks share one prior",
    )
    assert in_order(summary, *parts, "Tasks far from the others: 7\n")
    assert " x " not in summary[summary.index("Spread") :]
    assert "far from" not in fit(frame, y).summary()


def summary_row(model, start):
    return next(line for line in model.summary().splitlines() if line.startswith(f"  {start} ")).split()[1:]


def test_the_summary_has_the_digits_that_an_interval_needs():
    frame, y = trial()
    model = fit(frame, y + 6e5)
    table = pd.DataFrame(model.population_table()).set_index("feature").loc["(intercept)"]
    assert_allclose(
        np.array(summary_row(model, "(intercept)"), float), table[KEYS], atol=table.se / 2, rtol=0
    )


def test_the_summary_tells_of_the_fit_and_lists_the_tasks_deviations():
    frame, y = trial()
    weights = np.arange(len(y)) % 5 + 100.0
    params = {"varying": ["x", "arm"], "prior": "classical", "weight_kind": "precision"}
    model = HierarchicalRegressor(task_column="clinic", factors=["rater"], **params).fit(frame, y, weights)
    summary = model.summary()
    assert "Rows, weighted by precision: 240; per task 20 to 20" in summary
    assert "do not vary" not in summary
    table = pd.DataFrame(model.factor_table())
    expected = [20, *table.deviation[table.level == 11]]
    assert_allclose(np.array(summary_row(model, "11"), float), expected, rtol=1e-3)
    assert model.set_params(prior="learned").summary() == summary


def test_the_summary_gives_no_spread_that_the_evidence_does_not_support():
    """An idle slope on a column far from zero would also swell the intercepts' spread."""
    frame, y = trial()
    frame = frame.assign(x=frame.x - 3, year=np.random.default_rng(1).normal(2000, 5, len(y)))
    model, named = (fit(frame, y, varying=each) for each in ("auto", ["x", "year"]))
    summary, variances = model.summary(), model.variance_table()
    assert "year" in variances["feature"]
    assert "No clear evidence that these vary by task: arm, year\n" in summary
    rows = [line.split() for line in summary.splitlines() if line.startswith("  clinic ")]
    assert [row[1] for row in rows] == ["(intercept)", "x"]
    assert float(rows[0][2]) == pytest.approx(fit(frame, y).variance_table()["sd"][0], rel=0.1)
    assert variances["sd"][0] > 10
    assert "  clinic   year" in named.summary()


@pytest.mark.parametrize("prior", ["learned", "classical"])
@pytest.mark.parametrize(
    ("rater", "other"), [(np.arange(240), "(noise)"), (-(np.arange(240) % 12), "clinic")]
)
def test_variances_that_cannot_be_told_apart_say_so(rater, other, prior):
    frame, y = trial()
    model = fit(frame.assign(rater=rater), y, prior=prior)
    with pytest.warns(UserWarning, match="only the sum of their variances") as caught:
        model.variance_table()
    assert all(repr(name) in str(caught[0].message) for name in ("rater", other))
    assert "part the rows alike" in model.summary()
    assert "part the rows alike" not in fit(frame, y, prior=prior).summary()


def test_the_binomial_family_leads_to_the_classifier():
    with pytest.raises(ValueError, match="HierarchicalClassifier's"):
        fit(*trial(), family="binomial")


def test_a_notebook_shows_the_summary_as_text():
    frame, y = trial()
    model = fit(frame.rename(columns={"arm": "<b>&"}), y)
    page = model._repr_mimebundle_()["text/html"]
    assert page == model._repr_html_()
    assert "<b>" not in page
    assert model.summary() in html.unescape(page)
    assert "HierarchicalRegressor" in HierarchicalRegressor()._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": repr(model)}


def test_an_unfitted_model_says_so():
    model = HierarchicalClassifier()
    for call in (
        model.factor_table,
        lambda: model.contrast({}),
        lambda: model.update([[1]], [1]),
        lambda: model.predict_interval([[1]]),
    ):
        with pytest.raises(NotFittedError):
            call()


@pytest.mark.parametrize("name", ["hierarchical-classes", "automtl-classes", "hierarchical-groups-noise"])
def test_a_file_in_format_1_says_to_fit_again(name):
    model, rows = groupmtl.load(SAVED / "0.1.0" / f"{name}.groupmtl"), CASES[name]().known
    calls = [
        model.factor_table,
        lambda: model.contrast({"x0": 1}),
        lambda: model.update(rows.X, rows.y, **rows.named),
    ]
    if name.endswith("classes"):
        calls.append(lambda: model.predict_interval(rows.X, **rows.named))
        assert "se" not in model.coef_table()
    else:  # it has each task's covariance, and the intercept is the mean at the origin
        errors = model.coef_table()["se"].reshape(len(model.tasks_), -1)[:, -1]
        origin = pd.DataFrame(0.0, range(len(errors)), rows.X.columns).assign(site=model.tasks_, arm="none")
        with pytest.warns(UserWarning, match="arm"):
            bounds = model.predict_interval(origin, kind="mean")
        assert_allclose(np.diff(bounds)[:, 0], 2 * stats.norm.ppf(0.95) * errors)
    for call in calls:
        with pytest.raises(ValueError, match="Fit it again"):
            call()
    assert "Fit it again" in " ".join(model.summary().split())


def test_the_slopes_evidence_is_saved_beside_a_drift(tmp_path):
    frame, y = trial()
    model = fit(frame.assign(day=np.arange(len(y)) // 12), y, varying="auto", time_column="day")
    model.save(tmp_path / "model")
    assert groupmtl.load(tmp_path / "model").summary() == model.summary()
