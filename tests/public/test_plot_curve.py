"""`plot.curve`, and the shares of the terms in a summary."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import groupmtl
from groupmtl import HierarchicalClassifier, HierarchicalRegressor, IndependentRegressor, plot

plt.switch_backend("agg")

RNG = np.random.RandomState(0)
X = pd.DataFrame({"id": np.arange(600) % 12, "a": RNG.uniform(-2, 2, 600), "b": RNG.uniform(0, 4, 600)})
X["arm"] = RNG.choice(list("pqr"), 600)
PARTS = {"curve of a": X.a**2, "linear effects": 0.5 * X.b + (X.arm == "q"), "tasks": RNG.randn(12)[X.id]}
Y = sum(PARTS.values()) + 0.2 * RNG.randn(600)


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def shares(model):
    table = model.summary().split("Shares of the fit's variance, by term\n")[1].split("\n\n")[0]
    return {name: float(share) / 100 for name, share in re.findall(r"  (\S.*?) +(-?[\d.]+)%", table)}


def test_a_linear_models_effects_are_its_population_coefficients():
    model = IndependentRegressor(task_column="id", lam=1.0, share_mean=True).fit(X, Y)
    ax = plot.curve(model, "b", X)
    x, effect = ax.lines[0].get_data()
    assert_allclose([x[0], x[-1]], [X.b.min(), X.b.max()])
    assert_allclose(effect, model.population_coef_[1] * (x - X.b.mean()))
    assert not ax.collections

    ax = plot.curve(model, 3)
    assert_allclose(np.diff(ax.lines[0].get_ydata()), np.diff(model.population_coef_[2:]))
    assert [each.get_text() for each in ax.get_xticklabels()] == ["p", "q", "r"]


def test_the_band_is_the_standard_error_of_the_slope():
    model = HierarchicalRegressor(task_column="id", varying=[]).fit(X, Y)
    ax = plot.curve(model, "b", level=0.6827)
    (*_, x), (*_, effect) = ax.lines[0].get_data()
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top - effect == pytest.approx(model.contrast({"b": 1})["se"] * (x - X.b.mean()), rel=1e-3)


def test_a_curve_and_the_shares_of_the_terms_survive_saving(tmp_path):
    HierarchicalRegressor(task_column="id", nonlinear="curves").fit(X, Y).save(tmp_path / "model")
    model = groupmtl.load(tmp_path / "model")
    x, effect = plot.curve(model, "a").lines[0].get_data()
    assert_allclose([x[0], x[-1]], [X.a.min(), X.a.max()])
    assert_allclose(effect, x**2 - np.mean(X.a**2), atol=0.15)
    found, total = shares(model), sum(PARTS.values())
    assert sum(found.values()) == pytest.approx(1, abs=0.005)
    for name, part in PARTS.items():
        assert found[name] == pytest.approx(np.cov(part, total)[0, 1] / total.var(), abs=0.02)


def test_trees_add_their_steps():
    pytest.importorskip("lightgbm")
    step = 3.0 * (X.a > 0) * (X.b > 1) * (X.arm != "q")
    model = HierarchicalRegressor(task_column="id", nonlinear="trees", random_state=0)
    model.fit(X, step + 0.1 * RNG.randn(600))
    x, effect = plot.curve(model, "a").lines[0].get_data()
    assert_allclose(effect[np.abs(x) > 0.2], 0.75 * np.sign(x[np.abs(x) > 0.2]), atol=0.25)
    assert_allclose(plot.curve(model, "arm").lines[0].get_ydata(), [0.375, -0.75, 0.375], atol=0.15)
    assert shares(model)["trees"] > 0.1


def test_the_time_has_the_shared_drift_and_a_forecast():
    day = np.arange(600) // 12
    dated = X.assign(day=np.datetime64("2024-01-01") + day)
    model = HierarchicalRegressor(task_column="id", time_column="day").fit(
        dated, PARTS["tasks"] + np.sin(day / 5) + 0.1 * RNG.randn(600)
    )
    ax = plot.curve(model, "day")
    dates, effect = ax.lines[0].get_data()
    days = date2num(dates) - date2num(dated.day.min())
    assert days[-1] == pytest.approx(1.25 * 49)
    assert_allclose(effect[days <= 49], np.sin(days[days <= 49] / 5) - np.sin(day / 5).mean(), atol=0.08)
    assert shares(model)["shared drift"] > 0.2
    assert "Drift in day, in days" in model.summary()


def test_classes_and_wrong_columns():
    model = HierarchicalClassifier(task_column="id", varying=[]).fit(
        X, np.digitize(X.b + RNG.randn(600), [1, 3])
    )
    first, last = (np.diff(plot.curve(model, "b", label=each).lines[0].get_ydata()) for each in (0, 2))
    assert first.max() < 0 < last.min()
    for column, message in (("id", "the task column"), ("c", "not a column")):
        with pytest.raises(ValueError, match=message):
            plot.curve(model, column)
