"""The pictures of effects and of rows show the model's own numbers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from groupmtl import HierarchicalClassifier, HierarchicalRegressor, IndependentRegressor, plot

RNG = np.random.default_rng(0)
IDS = np.array(["$a_b$", "_c", "$\\bad{$", *"defgh"])
CODES = np.arange(160) % 8
X = pd.DataFrame({"$x^{$": RNG.normal(size=160), "id": IDS[CODES], "site": np.arange(160) // 40})
Y = RNG.normal(RNG.normal(size=8)[CODES] + RNG.normal(1, 1, 8)[CODES] * X["$x^{$"].to_numpy())


@pytest.fixture(autouse=True)
def _drawn_and_closed():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()  # which fails on a name that is read as mathematics
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return HierarchicalRegressor(task_column="id", factors=["site"], varying=["$x^{$"]).fit(X, Y)


def test_a_caterpillar_is_the_sorted_factor_table(model):
    for factor, feature in ((None, "$x^{$"), ("site", None)):
        ax, table = plot.effects(model, factor, feature), pd.DataFrame(model.factor_table(factor))
        table = table[table.feature == (feature or "(intercept)")].sort_values("deviation")
        ends = np.array(ax.collections[0].get_segments())[..., 0]
        assert_allclose(ends.mean(axis=1), table.deviation)
        assert_allclose(np.diff(ends)[:, 0], 2 * 1.959964 * table.se, rtol=1e-6)
        assert [each.get_text() for each in ax.get_yticklabels()] == list(map(str, table.level))


def test_residuals_lie_at_their_predictions(model):
    predicted = model.predict(X)
    points = plot.residuals(model, X, Y).collections[0].get_offsets()
    assert_allclose(points, np.column_stack([predicted, Y - predicted]))


def test_lines_are_the_tasks_own(model):
    ax = plot.task_fits(model, X, Y, tasks=["_c", "$\\bad{$"])
    assert [each.get_text() for each in ax.get_legend().get_texts()] == ["_c", "$\\bad{$", "an unseen task"]
    own = (X.id == "_c").to_numpy()
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([X["$x^{$"], Y])[own])
    x, height = ax.lines[0].get_xydata()[7]
    assert height == pytest.approx(model.predict(X[own].assign(**{"$x^{$": x})).mean())
    assert len(plot.task_fits(model, X, Y).lines) == 7


def test_intercepts_are_beside_the_slopes(model):
    ax = plot.coefficients(model, n_groups=1)
    assert_allclose(ax.images[1].get_array()[:, 0], model.intercept_)
    assert ax.get_xticklabels()[-1].get_text() == "(intercept)"
    alone = HierarchicalRegressor(task_column="id").fit(X[["id"]], Y)
    assert_allclose(plot.coefficients(alone, n_groups=1).images[0].get_array()[:, 0], alone.intercept_)
    with pytest.raises(ValueError, match="numeric feature"):
        plot.task_fits(alone, X[["id"]], Y)


def test_counts_have_pearson_residuals_and_rates():
    frame, counts = X.assign(site=X.site + 1.0), np.round(np.exp(Y / 2))
    model = HierarchicalRegressor(task_column="id", family="poisson", exposure_column="site").fit(
        frame, counts
    )
    means, gaps = plot.residuals(model, frame, counts).collections[0].get_offsets().T
    assert_allclose(gaps, (counts - means) / np.sqrt(means))
    rates = plot.task_fits(model, frame, counts, tasks="d").collections[0].get_offsets()[:, 1]
    assert_allclose(rates, (counts / frame.site)[X.id == "d"])


def test_a_classifier_shows_bins_of_one_class():
    labels = np.digitize(Y, [-1, 1])
    model = HierarchicalClassifier(task_column="id", varying=[]).fit(X, labels)
    places, gaps = plot.residuals(model, X, labels, label=2).lines[0].get_data()
    assert places.mean() == pytest.approx(model.predict_proba(X)[:, 2].mean(), abs=0.01)
    assert (places + gaps).mean() == pytest.approx(np.mean(labels == 2), abs=0.01)
    assert "class 2" in plot.effects(model, label=2).get_title()
    assert all(0 < line.get_ydata().min() < 1 for line in plot.task_fits(model, X, labels, label=1).lines)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_columns_of_targets_under_any_model(form):
    rng = np.random.default_rng(0)
    features, targets = (
        rng.normal(size=(30, 1)),
        np.where(rng.random((30, 3)) < 0.2, np.nan, rng.normal(size=(30, 3))),
    )
    model = IndependentRegressor(lam=1.0).fit(form(features), targets)
    assert (
        len(plot.residuals(model, form(features), targets).collections[0].get_offsets())
        == np.isfinite(targets).sum()
    )
    x, height = plot.task_fits(model, form(features), targets, tasks=[2]).lines[0].get_data()
    assert_allclose(height, model.intercept_[2] + model.coef_[2, 0] * x)
    with pytest.raises(ValueError, match="Hierarchical or AutoMTL"):
        plot.effects(model)


def test_an_unknown_name_lists_the_known(model):
    for draw, message in (
        (lambda: plot.effects(model, "town"), "'id', 'site'"),
        (lambda: plot.effects(model, "site", "$x^{$"), r"one of '\(intercept\)',"),
        (lambda: plot.task_fits(model, X, Y, "z"), r"one of '\$x"),
        (lambda: plot.task_fits(model, X, Y, tasks=["d", "zz"]), "'h', not 'zz'"),
        (lambda: plot.task_fits(model, X, Y, tasks=[]), "not none"),
        (lambda: plot.residuals(model, X, None), "y is None"),
    ):
        with pytest.raises(ValueError, match=message):
            draw()
    assert not plt.get_fignums()
