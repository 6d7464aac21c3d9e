"""Population effects, variances and intervals that can be believed, on data whose truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from groupmtl import HierarchicalClassifier, HierarchicalRegressor
from hierarchy.tables import FAMILIES, PRIORS, crossed, effect, margins, model_of, rms, sd

both_priors = pytest.mark.parametrize("prior", PRIORS)


def covered(model, X, y, **options):
    lower, upper = model.predict_interval(X, **options).T
    return np.mean((lower <= y) & (y <= upper))


@both_priors
@pytest.mark.parametrize("family", FAMILIES)
def test_two_crossed_factors_are_recovered(family, prior):
    data = crossed(family, 4000, 60, 40)
    model = model_of(family, prior).fit(data.X, data.y)
    for feature, truth in (("x", 0.5), ("arm=b - arm=a", 0.4), ("arm=c - arm=a", 0.0)):
        found = effect(model, feature)
        assert abs(found.coef - truth) < 3 * found.se < 0.3
    assert_allclose([sd(model, "site"), sd(model, "rater")], [data.sites.std(), data.raters.std()], rtol=0.15)
    assert rms(margins(model, data.X) - data.margin) < (0.4 if family == "logistic" else 0.17)


def test_an_interaction_with_a_calendar_year_is_not_shrunk():
    rng = np.random.RandomState(0)
    task, year = np.repeat(np.arange(40), 10), np.tile(np.arange(2010, 2020), 40)
    X = np.column_stack([year, task % 2, year * (task % 2)])
    y = 0.3 * (year - 2014.5) * (task % 2) + rng.randn(40)[task] + rng.randn(400)
    # The design is balanced, so least squares is the generalised one too.
    expected = np.linalg.lstsq(X - X.mean(axis=0), y, rcond=None)[0][2]
    for varying in ([], "auto"):
        model = HierarchicalRegressor(varying=varying).fit(X, y, task=task)
        assert model.population_coef_[2] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("n_idle", [4, 30])
def test_a_cluster_trials_effect_is_unbiased_and_covered_beside_idle_covariates(n_idle):
    task, shrinkage, hits = np.repeat(np.arange(20), 10), [], []
    for seed in range(40):
        rng = np.random.RandomState(seed)
        X = np.column_stack([task % 2, rng.randn(200, n_idle)])
        y = 0.6 * X[:, 0] + 0.5 * rng.randn(20)[task] + rng.randn(200)
        table = HierarchicalRegressor(varying=[]).fit(X, y, task=task).population_table()
        shrinkage.append(table["coef"][1] - (y[task % 2 == 1].mean() - y[task % 2 == 0].mean()))
        hits.append(table["lower"][1] < 0.6 < table["upper"][1])
    assert abs(np.mean(shrinkage)) < 0.03
    assert np.mean(hits) >= 0.85


@pytest.mark.parametrize("of_tasks", [True, False])
def test_an_effect_that_the_rows_identify_is_not_shrunk_with_many_idle_ones(of_tasks):
    """A treatment of tasks beside 25 indicators, which are shrunk; or a dose beside 10 covariates."""
    rng, task = np.random.RandomState(1), np.repeat(np.arange(20), 10)
    X = np.column_stack([task % 2, rng.rand(200, 25) < 0.5]) if of_tasks else 0.3 * rng.randn(200, 11)
    y = 0.6 * X[:, 0] + 0.5 * rng.randn(20)[task] + rng.randn(200)
    learned, classical = (
        HierarchicalRegressor(varying=[], prior=prior).fit(X, y, task=task)
        for prior in ("learned", "classical")
    )
    ours, theirs = learned.contrast({"x0": 1}), classical.contrast({"x0": 1})
    assert ours["coef"] == pytest.approx(theirs["coef"], abs=0.3 * theirs["se"])
    assert ours["se"] == pytest.approx(theirs["se"], rel=0.1)
    assert ("Shrunk toward zero, being many: x1, x2," in learned.summary()) == of_tasks
    assert "Shrunk" not in classical.summary()


@both_priors
@pytest.mark.parametrize(("intercept", "spread", "n_rows"), [(-4, 3, 6), (0, 2, 2)])
def test_logistic_effects_hold_with_few_rows_and_a_wide_spread(intercept, spread, n_rows, prior):
    rng, task = np.random.RandomState(0), np.arange(9000) // n_rows
    X = rng.randn(9000, 1)
    y = rng.rand(9000) < expit(intercept + X[:, 0] + spread * rng.randn(9000)[task])
    model = HierarchicalClassifier(varying=[], prior=prior).fit(X, y, task=task)
    assert model.population_intercept_ == pytest.approx(intercept, abs=0.4)
    assert model.population_coef_[0] == pytest.approx(1, abs=0.15)
    assert sd(model, "task") == pytest.approx(spread, rel=0.15)


@both_priors
@pytest.mark.parametrize("part", ["sites", "raters", "slopes", "shared slope"])
def test_a_part_far_above_the_noise_leaves_the_rest_resolved(part, prior):
    data = crossed()
    X, sites = data.X, data.sites[::-1][data.X.site]
    large = {"sites": sites, "raters": data.raters[::-1][X.rater], "slopes": sites * X.x, "shared slope": X.x}
    model = model_of(prior=prior, varying=["x"] if part == "slopes" else []).fit(
        X, data.y + 1e6 * large[part]
    )
    assert model.predict(X, return_std=True)[1].mean() == pytest.approx(0.52, rel=0.1)
    assert rms(model.predict(X) - 1e6 * large[part] - data.margin) < 0.22
    assert effect(model, "arm=b - arm=a").se == pytest.approx(0.5 * np.sqrt(2 / 100), rel=0.15)


@both_priors
def test_a_treatment_of_tasks_far_above_the_noise_is_the_difference_of_their_means(prior):
    data = crossed()
    levels, X = 1e6 * data.sites, data.X.assign(treated=data.X.site % 2)
    found = effect(model_of(prior=prior).fit(X, data.y + levels[X.site]), "treated")
    pooled = (8 * levels[::2].var() + 7 * levels[1::2].var()) / 13
    assert found.se == pytest.approx(np.sqrt(pooled * (1 / 8 + 1 / 7)), rel=0.05)
    assert found.coef == pytest.approx(levels[1::2].mean() - levels[::2].mean(), rel=0.05)


@both_priors
def test_means_weighted_by_their_sizes_are_covered_as_precisions(prior):
    hits = {"precision": [], "frequency": []}
    for seed in range(20):
        data, rng = crossed(n_rows=120, seed=seed), np.random.RandomState(seed + 50)
        sizes = rng.randint(20, 400, 120)
        y = data.margin + 5 * rng.randn(120) / np.sqrt(sizes)
        for kind, found in hits.items():
            table = model_of(prior=prior, weight_kind=kind).fit(data.X, y, sizes).population_table()
            found.extend((table["lower"][1:] < [0.5, 0.4, 0]) & (table["upper"][1:] > [0.5, 0.4, 0]))
    assert np.mean(hits["precision"]) > 0.85
    assert np.mean(hits["frequency"]) < 0.4


@both_priors
def test_known_variances_set_the_standard_error(prior):
    rng = np.random.RandomState(0)
    variances = 1e4 * rng.uniform(0.2, 5, 200)
    y = 300 + rng.randn(200) * np.sqrt(variances + 150**2)
    model = HierarchicalRegressor(prior=prior, weight_kind="inverse_variance")
    model.fit(np.empty((200, 0)), y, 1 / variances, task=np.arange(200))
    assert sd(model, "task") == pytest.approx(150, rel=0.2)
    weights, found = 1 / (variances + sd(model, "task") ** 2), effect(model, "(intercept)")
    assert_allclose(
        [found.coef, found.se], [np.average(y, weights=weights), weights.sum() ** -0.5], rtol=0.02
    )


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"weight_kind": "size"}, None, "weight_kind"),
        ({"weight_kind": "inverse_variance"}, None, "needs sample_weight"),
        ({"weight_kind": "precision", "family": "poisson"}, np.ones(300), "exposure_column"),
        ({"prior": "flat"}, None, "prior"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, weights, message):
    data = crossed("poisson")
    with pytest.raises(ValueError, match=message):
        model_of(**options).fit(data.X, data.y, weights)


@both_priors
@pytest.mark.parametrize("wild", [30.0, -1e4, 1e12])
@pytest.mark.parametrize("truth", ["gaussian", "student"])
def test_one_wild_target_leaves_a_student_fit(truth, wild, prior):
    data, train = crossed(truth, 2300), np.arange(2300) < 300
    spoilt = np.where(np.arange(300) == 7, wild, data.y[train])
    clean, model = (model_of("student", prior).fit(data.X[train], y) for y in (data.y[train], spoilt))
    before, after = clean.population_table(), model.population_table()
    assert (np.abs(after["coef"] - before["coef"]) < 0.5 * before["se"]).all()
    assert_allclose(after["se"], before["se"], rtol=0.1)
    assert covered(model, data.X[~train], data.y[~train]) == pytest.approx(0.9, abs=0.04)
    assert model._model.family.freedom > 2


@both_priors
@pytest.mark.parametrize("gap", [10, 100])
@pytest.mark.parametrize("column", ["site", "rater", "rare"])
def test_a_whole_level_far_from_the_rest_is_not_taken_for_wild_rows(column, gap, prior):
    data = crossed("student")
    X = data.X.assign(rare=1 * (np.arange(300) < 9))
    shift = gap * (X[column] == 1)
    assert rms(model_of("student", prior).fit(X, data.y + shift).predict(X) - shift - data.margin) < 0.2


@both_priors
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_a_wild_target_in_a_tiny_task_is_not_taken_for_its_level(n_rows, prior):
    data = crossed("student")
    X = data.X.assign(site=data.X.site.mask(np.arange(300) < n_rows, 15))
    targets = data.y, np.append(-1e4, data.y[1:])
    before, after = (model_of("student", prior).fit(X, y).population_table() for y in targets)
    assert (np.abs(after["coef"] - before["coef"]) < 0.5 * before["se"]).all()


def test_the_freedom_of_cauchy_noise_stays_above_two():
    data = crossed()
    model = model_of("student").fit(data.X, data.margin + 0.3 * np.random.RandomState(0).standard_cauchy(300))
    assert 2 < model._model.family.freedom < 3
    assert rms(model.predict(data.X) - data.margin) < 0.2


@both_priors
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_are_proportional_to_their_exposure(family, prior):
    years = np.exp(np.random.RandomState(1).normal(1, 1, 3000))
    data, train = crossed(family, 3000, exposure=years), np.arange(3000) < 1000
    X = data.X.assign(years=years)
    model = model_of(family, prior, exposure_column="years").fit(X[train], data.y[train])
    assert_allclose(model.predict(X.assign(years=3 * years)), 3 * model.predict(X))
    assert rms(np.log(model.predict(X) / years) - data.margin) < 0.15
    assert model._model.family.shape == pytest.approx(3 * (family != "poisson"), rel=0.2)
    assert 0.88 < covered(model, X[~train], data.y[~train]) < 0.97
    assert not (model.predict_interval(X) % 1).any()


@both_priors
def test_holes_get_an_effect_of_their_own(prior):
    data, rng = crossed(n_rows=1000), np.random.RandomState(3)
    no_x, no_arm = rng.rand(2, 1000) < 0.2
    X = data.X.assign(x=data.X.x.mask(no_x), arm=data.X.arm.mask(no_arm))
    model = model_of(prior=prior).fit(X, data.y + 2 * no_x)
    for feature, truth in (("x", 0.5), ("x is missing", 2.0), ("arm=b - arm=a", 0.4)):
        assert abs(effect(model, feature).coef - truth) < 3 * effect(model, feature).se < 0.2
    whole = model_of(prior=prior).fit(data.X, data.y)
    at_the_mean = data.X.assign(x=data.X.x.mask(no_x, data.X.x.mean()))
    assert_allclose(whole.predict(data.X.assign(x=X.x)), whole.predict(at_the_mean))


@both_priors
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_new_rows_are_wild_or_not_by_what_is_known_of_their_task(n_rows, prior):
    """Sites differ by 40 times the noise, so only a known site's rows can be called wild."""
    data = crossed("student")
    y = data.y + 30 * data.sites[data.X.site]
    model, new = model_of("student", prior).fit(data.X, y), data.X[data.X.site == 0][:n_rows]
    means = model.predict(new)
    model.update(new.assign(site=99), means + 20)
    assert_allclose(model.predict(new.assign(site=99)), means + 20, atol=0.3)
    model.update(new, means + 1e3)
    assert_allclose(model.predict(new), means, atol=0.1)
