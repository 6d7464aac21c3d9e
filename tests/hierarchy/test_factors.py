"""Further factors with every other feature of the hierarchical model, and tables that hardly have a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GroupKFold, cross_val_predict

import groupmtl
from groupmtl._hierarchy import classical
from groupmtl._input.raw import RawData
from hierarchy.samples import rows_for
from hierarchy.tables import FAMILIES, PRIORS, crossed, margins, model_of, rms, sd

both_priors = pytest.mark.parametrize("prior", PRIORS)
every_family = pytest.mark.parametrize("family", FAMILIES)


@both_priors
def test_slopes_may_vary_by_a_further_factor(prior):
    data = crossed(n_rows=1500, n_raters=30)
    slopes = np.linspace(-1, 1, 30)[data.X.rater] * data.X.x
    model = model_of(prior=prior, factors={"rater": ["x"]}).fit(data.X, data.y + slopes)
    assert rms(model.predict(data.X) - data.margin - slopes) < 0.15
    table = model.variance_table()
    assert_allclose(table["sd"][table["feature"] == "x"], [0.6], rtol=0.1)


@both_priors
@pytest.mark.parametrize("noise", [0.5, 0.01])
@pytest.mark.parametrize("layout", ["nested", "crossed"])
def test_the_doubt_of_a_prediction_is_that_of_dense_algebra(layout, noise, prior):
    data = crossed()
    X = data.X.assign(rater=data.X.site * 3 + data.X.rater % 3) if layout == "nested" else data.X
    rng = np.random.RandomState(1)
    y = data.sites[X.site] + rng.randn(45)[X.rater] + noise * rng.randn(300)
    model = model_of(prior=prior, unknown_task="ignore").fit(X, y)
    spreads = [sd(model, name) for name in ("site", "rater", "(noise)")]
    new = pd.concat([X[:20], X[:3].assign(rater=-1), X[:3].assign(site=-1, rater=-1)])

    def kernel(a, b):
        """The population effects are flat, as nearly as a variance of 10,000 makes them."""
        shared = [np.column_stack([each.x, *(each.arm == arm for arm in "abc")]) for each in (a, b)]
        same = [np.equal.outer(a[name].to_numpy(), b[name].to_numpy()) for name in ("site", "rater")]
        return 1e4 * shared[0] @ shared[1].T + spreads[0] ** 2 * same[0] + spreads[1] ** 2 * same[1]

    weights = np.linalg.solve(kernel(X, X) + spreads[2] ** 2 * np.eye(300), kernel(X, new))
    variances = np.diag(kernel(new, new) - kernel(new, X) @ weights) + spreads[2] ** 2
    means, deviations = model.predict(new, return_std=True)
    assert_allclose(means, y @ weights, atol=0.01)
    assert_allclose(deviations, np.sqrt(variances), rtol=0.02)


@both_priors
def test_slopes_and_an_interaction_of_crossed_factors_do_not_widen_a_prediction(prior):
    """Over the training rows, the variances of the means add up to the noise's times the coefficients."""
    data, rng = crossed(n_rows=2000), np.random.RandomState(1)
    X, cell = data.X, 8 * data.X.site + data.X.rater
    y = data.margin + X.x * (rng.randn(15)[X.site] + rng.randn(8)[X.rater]) + rng.randn(120)[cell] / 3
    model = model_of(prior=prior, varying=["x"], factors={"rater": ["x"], ("site", "rater"): []})
    spreads = model.fit(X, y + 0.05 * rng.randn(2000)).predict(X, return_std=True)[1]
    assert rms(spreads) == pytest.approx(sd(model, "(noise)") * np.sqrt(1 + (120 + 22 + 2) / 2000), rel=0.03)


@pytest.mark.parametrize("n_blocks", [1, 10])
def test_of_many_crossed_levels_the_shared_doubt_is_still_counted_once(n_blocks):
    """Each block of sites has raters of its own, and so a common mode of its own."""
    rng = np.random.RandomState(0)
    site, block = rng.randint(200 // n_blocks, size=3000), rng.randint(n_blocks, size=3000)
    X = (
        pd.DataFrame({"site": site, "rater": rng.randint(150 // n_blocks, size=3000)}) * n_blocks
        + block[:, None]
    )
    y = rng.randn(200)[X.site] + rng.randn(150)[X.rater] + 0.05 * rng.randn(3000)
    model = model_of(prior="classical").fit(X, y)
    design = np.hstack([np.ones((3000, 1)), np.eye(200)[X.site], np.eye(150)[X.rater]])
    priors = np.repeat([0, sd(model, "site") ** -2, sd(model, "rater") ** -2], [1, 200, 150])
    covariance = np.linalg.inv(design.T @ design / sd(model, "(noise)") ** 2 + np.diag(priors))
    errors = np.diff(model.predict_interval(X, kind="mean", level=0.6827))[:, 0] / 2
    assert_allclose(errors, np.sqrt((design @ covariance * design).sum(axis=1)), rtol=0.2)
    assert rms(errors) == pytest.approx(sd(model, "(noise)") * np.sqrt(350 / 3000), rel=0.06)
    assert_allclose(model.factor_table("rater")["se"], np.sqrt(np.diag(covariance))[201:], rtol=1e-4)


@both_priors
def test_an_unseen_level_follows_unknown_task(prior):
    data = crossed("poisson")
    model, new = model_of("poisson", prior).fit(data.X, data.y), data.X[:5].assign(rater=99)
    with pytest.warns(UserWarning, match="rater"):
        means = model.predict(new)
    over_raters = np.mean([model.predict(new.assign(rater=rater)) for rater in range(8)], axis=0)
    assert_allclose(means, over_raters, rtol=0.1)
    with pytest.raises(ValueError, match="rater"):
        model.set_params(unknown_task="error").predict(new)


@both_priors
@every_family
def test_added_tasks_use_the_other_factor_and_everything_is_saved(family, prior, tmp_path):
    data = crossed(family, 1200, 30)
    X = data.X.assign(rater=data.X.rater.mask((data.X.site >= 27) & (data.X.rater == 0), 8))
    old = (X.site < 27).to_numpy()
    model, whole = model_of(family, prior), model_of(family, prior).fit(X, data.y)
    before = margins(model.fit(X[old], data.y[old]), X[old])
    model.add_tasks(X[~old], data.y[~old])
    assert_allclose(margins(model, X[old]), before, atol=1e-12)
    assert rms(margins(model, X[~old]) - margins(whole, X[~old])) < 0.12

    model.save(tmp_path / "model")
    loaded = groupmtl.load(tmp_path / "model")
    assert_array_equal(margins(loaded, X), margins(model, X))
    assert loaded.summary() == model.summary()
    for table in ("population_table", "variance_table"):
        assert pd.DataFrame(getattr(loaded, table)()).equals(pd.DataFrame(getattr(model, table)()))
    if family != "logistic":
        assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_groups_of_tasks_are_found_beneath_a_large_factor():
    rng, labels = np.random.RandomState(0), np.arange(36) % 3
    data = rows_for(1.5 * rng.randn(3, 6)[labels], n_rows=12)
    rater = rng.randint(20, size=len(data.y))
    model = groupmtl.HierarchicalRegressor(factors=[6])
    model.fit(np.column_stack([data.X, rater]), data.y + 10 * rng.randn(20)[rater], task=data.task)
    assert adjusted_rand_score(labels, model.task_groups()) > 0.9


def test_a_tasks_own_noise_is_found_beneath_a_large_factor():
    data = crossed(n_rows=900, n_sites=30)
    noise = np.where(data.X.site % 2, 2.0, 0.2)
    y = data.margin + 10 * data.raters[data.X.rater] + noise * np.random.RandomState(5).randn(900)
    spreads = model_of().fit(data.X, y).predict(data.X, return_std=True)[1]
    assert_allclose([np.median(spreads[noise < 1]), np.median(spreads[noise > 1])], [0.2, 2.0], rtol=0.3)


@both_priors
def test_a_sparse_table_gives_the_fit_of_a_dense_one(prior):
    data = crossed()
    X = pd.get_dummies(data.X, dtype=float)[["site", "rater", "x", "arm_b"]].to_numpy()
    dense, thin = (
        model_of(prior=prior, task_column=None, factors={0: [1]}).fit(each, data.y, task=X[:, 0])
        for each in (X[:, 1:], sparse.csr_array(X[:, 1:]))
    )
    expected = dense.predict_interval(X[:, 1:], task=X[:, 0])
    assert_allclose(thin.predict_interval(sparse.csr_array(X[:, 1:]), task=X[:, 0]), expected, atol=1e-6)


@both_priors
def test_a_two_dimensional_target_gives_the_fit_of_its_long_form(prior):
    data = crossed(n_rows=100)
    X = data.X.drop(columns="site")
    Y = (
        (data.margin - data.sites[data.X.site])[:, None]
        + data.sites[:5]
        + np.random.RandomState(1).randn(100, 5)
    )
    wide = model_of(prior=prior, task_column=None)
    wide.set_params(**{"scale_targets": False} if "scale_targets" in wide.get_params() else {}).fit(X, Y)
    stacked = pd.concat([X.assign(site=site) for site in range(5)])
    long = model_of(prior=prior).fit(stacked, Y.T.ravel())
    assert_allclose(
        wide.predict_interval(X).swapaxes(0, 1).reshape(-1, 2), long.predict_interval(stacked), atol=1e-3
    )


@both_priors
def test_each_of_many_classes_has_its_own_factor(prior, tmp_path):
    data = crossed(n_rows=900)
    labels = np.array(["low", "middle", "top"])[np.digitize(data.y, np.quantile(data.y, [1 / 3, 2 / 3]))]
    model = model_of("logistic", prior).fit(data.X, labels)
    alone = model_of("logistic", prior).fit(data.X, labels == "top")
    assert_allclose(model.decision_function(data.X)[:, 2], alone.decision_function(data.X), atol=1e-3)
    model.save(tmp_path / "model")
    assert_array_equal(groupmtl.load(tmp_path / "model").predict_proba(data.X), model.predict_proba(data.X))


def test_the_iterative_solver_gives_the_fit_of_the_exact_one(monkeypatch):
    data = crossed(n_rows=4000, n_sites=400, n_raters=200)
    exact = model_of(prior="classical").fit(data.X, data.y)
    monkeypatch.setattr(classical, "_MOST_FLOPS", 0.0)
    model = model_of(prior="classical").fit(data.X, data.y)
    assert model.log_evidence_ != exact.log_evidence_
    assert_allclose(model.variance_table()["sd"], exact.variance_table()["sd"], rtol=0.01)
    assert_allclose(model.population_table()["se"], exact.population_table()["se"], rtol=0.01)
    assert_allclose(model.predict_interval(data.X), exact.predict_interval(data.X), atol=0.02)


@both_priors
@every_family
@pytest.mark.parametrize("kind", ["one level", "the tasks again"])
def test_a_factor_that_adds_nothing_changes_nothing(kind, family, prior):
    data = crossed(family)
    X = data.X.assign(idle=0 if kind == "one level" else -data.X.site)
    model = model_of(family, prior, factors=["rater", "idle"]).fit(X, data.y)
    plain = model_of(family, prior).fit(data.X, data.y)
    assert rms(margins(model, X) - margins(plain, data.X)) < 0.03
    assert np.hypot(sd(model, "site"), sd(model, "idle")) == pytest.approx(sd(plain, "site"), rel=0.08)


@both_priors
@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_a_level_for_each_row_leaves_the_effects(family, prior):
    """It only repeats the noise of a number, and a label does not identify it."""
    data = crossed(family)
    model = model_of(family, prior, factors=["rater", "row"]).fit(data.X.assign(row=range(300)), data.y)
    plain = model_of(family, prior).fit(data.X, data.y)
    for key in ("coef", "se"):
        assert_allclose(model.population_table()[key], plain.population_table()[key], atol=0.02)


@both_priors
def test_without_an_intercept_the_fit_passes_through_the_origin(prior):
    data = crossed()
    X = data.X.drop(columns="arm")
    y = X.x * (1 + data.sites[X.site] + data.raters[X.rater]) + data.y - data.margin
    model = model_of(prior=prior, fit_intercept=False, varying=["x"], factors={"rater": ["x"]}).fit(X, y)
    assert_array_equal(model.predict(X.assign(x=0.0)), 0)
    assert rms(model.predict(X) - y) == pytest.approx(0.5, rel=0.1)
    with pytest.warns(UserWarning, match="rater.*fit_intercept"):
        model.set_params(factors=["rater"]).fit(X, y)


@both_priors
def test_without_a_shared_mean_the_slopes_centre_on_zero(prior):
    data = crossed()
    model = model_of(prior=prior, share_mean=False, varying=["x"]).fit(data.X.drop(columns="arm"), data.y)
    assert_array_equal(model.population_coef_, 0)
    assert 0.3 < model.coef_.mean() < 0.55


def test_separable_classes_keep_finite_odds():
    X = crossed().X
    for labels in (X.x > 0, X.site > 6, X.rater > 3, X.arm == "a"):
        model = model_of("logistic").fit(X, labels)
        assert model.score(X, labels) > 0.97
        assert np.abs(model.decision_function(X)).max() < 40


@both_priors
@pytest.mark.filterwarnings("ignore:Some columns part the classes")
@pytest.mark.parametrize("value", [0, 3])
@pytest.mark.parametrize("family", FAMILIES[:4])
def test_a_constant_target_is_predicted(family, value, prior):
    X = crossed().X
    model = model_of(family, prior).fit(X, np.full(300, value))
    assert_allclose(model.predict(X), value, atol=0.05)
    lower, upper = model.predict_interval(X).T
    assert ((lower <= value) & (value <= upper)).all()
    # Flat effects leave the rate of counts that are all zero without a usable bound.
    assert prior == "classical" or (upper < value + 5).all()


@both_priors
@every_family
def test_levels_without_rows_in_a_fold_keep_their_prior(family, prior):
    data, estimator = crossed(family), model_of(family, prior, varying=["x"])
    schema, validation = estimator._read_training(RawData(data.X, data.y, None, None), None)
    fold = validation.data.take_rows(np.flatnonzero((data.X.site > 1) & (data.X.rater > 0)))
    posterior = estimator._learn(validation.data, schema).on_part(fold, 0.01).posteriors[0]
    for factor in posterior.factors:
        assert factor.rows[0] == 0
        assert_allclose(factor.means[0], 0, atol=1e-9)
        errors = factor.errors(np.eye(len(factor.columns)))[0]
        assert_allclose(errors**2, np.square(factor.prior_root).sum(axis=1), atol=1e-4)


def test_whole_tasks_may_be_held_out():
    data = crossed()
    model = model_of(unknown_task="ignore")
    predicted = cross_val_predict(model, data.X, data.y, groups=data.X.site, cv=GroupKFold(3))
    assert rms(predicted - data.margin + data.sites[data.X.site] - data.sites.mean()) < 0.35


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"factors": ["rater"]}, "factors"),
        ({"weight_kind": "precision"}, "weight_kind"),
        ({"family": "student"}, "family"),
    ],
)
def test_what_dask_cannot_do_is_refused_by_name(options, name):
    frames, data = pytest.importorskip("dask.dataframe"), crossed()
    frame = frames.from_pandas(data.X.drop(columns="arm").assign(y=data.y), npartitions=2)
    with pytest.raises(ValueError, match=name):
        model_of(**{"factors": None} | options).fit(frame.drop(columns="y"), frame.y)
