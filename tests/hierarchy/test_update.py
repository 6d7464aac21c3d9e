"""`update` against dense algebra on all the rows, at the variances of the first fit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.special import expit

import groupmtl
from groupmtl import (
    AutoMTLClassifier,
    AutoMTLRegressor,
    HierarchicalClassifier,
    HierarchicalRegressor,
    IndependentClassifier,
    IndependentRegressor,
)

LEVELS = np.random.default_rng(0).normal(size=(4, 40))


def draw(n, n_tasks, seed):
    """Tasks are nested in `school` and crossed with `item`."""
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.arange(n) % n_tasks)
    frame = pd.DataFrame({"x": rng.normal(1, 1, n), "z": rng.normal(-2, 3, n), "task": task})
    frame = frame.assign(school=task // 3, item=rng.integers(n_tasks // 2, size=n))
    return frame, LEVELS[0, task] + (
        1 + 0.5 * LEVELS[1, task]
    ) * frame.x.to_numpy() + 0.1 * frame.z.to_numpy()


def table(n, n_tasks, seed, factors=()):
    frame, mean = draw(n, n_tasks, seed)
    mean = mean + sum(LEVELS[2 + at, frame[name]] for at, name in enumerate(factors))
    return frame[["x", "z", "task", *factors]], mean + np.random.default_rng([seed, 1]).normal(0, 0.5, n)


def classical(**params):
    return HierarchicalRegressor(task_column="task", prior="classical", varying=["x"], **params)


def dense_posterior(model, frame, y, weight):
    """Henderson's equations. Gives the population's effects and the rows' means, each with its errors."""
    variances = pd.DataFrame(model.variance_table()).set_index("factor")
    design, precisions = [np.column_stack([np.ones(len(y)), frame.x, frame.z])], [np.zeros((3, 3))]
    for name in frame.columns[2:]:
        own = variances.loc[[name]]
        correlation = np.where(np.eye(len(own)), 1, own.correlation.iloc[-1])
        for level in np.unique(frame[name]):
            design.append(design[0][:, : len(own)] * (frame[name] == level).to_numpy()[:, None])
            precisions.append(np.linalg.inv(correlation * np.outer(own.sd, own.sd)))
    design, weight = np.hstack(design), weight / variances.sd["(noise)"] ** 2
    covariance = np.linalg.inv(design.T * weight @ design + block_diag(*precisions))
    mean = covariance @ (design.T @ (weight * y))
    return (
        mean[:3],
        np.diag(covariance)[:3] ** 0.5,
        design @ mean,
        np.diag(design @ covariance @ design.T) ** 0.5,
    )


@pytest.mark.parametrize(
    ("factors", "kind", "tolerance"),
    [
        ([], "frequency", 1e-6),
        ([], "precision", 1e-6),
        (["school"], "frequency", 1e-6),
        (["item"], "frequency", 1e-5),
        (["school", "item"], "precision", 1e-5),
    ],
)
def test_updates_equal_one_solve_on_all_the_rows(factors, kind, tolerance):
    """The tolerance is in standard errors. The second part brings new levels of every factor."""
    parts = [table(*each, factors) for each in ((200, 14, 1), (60, 20, 2), (7, 4, 3))]
    weights = [np.random.default_rng(len(y)).integers(1, 4, len(y)) for _, y in parts]
    model = classical(factors=factors, weight_kind=kind).fit(*parts[0], weights[0])
    before, effects = model.variance_table()["sd"], model.population_table()
    for part, weight in zip(parts[1:], weights[1:], strict=True):
        assert model.update(*part, weight) is model
    assert_allclose(model.variance_table()["sd"], before)
    frame, y = pd.concat([each for each, _ in parts]), np.concatenate([each for _, each in parts])
    coef, se, means, errors = dense_posterior(model, frame, y, np.concatenate(weights))
    found = model.population_table()
    assert np.abs((found["coef"] - coef) / se).max() < tolerance
    assert_allclose(found["se"], se, rtol=tolerance)
    # The variances are still the first fit's, and so are about their degrees of freedom.
    assert_allclose(*((each["upper"] - each["coef"]) / each["se"] for each in (found, effects)), rtol=0.05)
    assert np.mean(np.square((model.predict(frame) - means) / errors)) < tolerance**2
    half = np.diff(model.predict_interval(frame, kind="mean", level=0.6826894921370859))[:, 0] / 2
    assert np.abs(half / errors - 1).mean() < tolerance
    counted = np.concatenate(weights) if kind == "frequency" else None
    assert_allclose(model.factor_table()["rows"][::2], np.bincount(frame.task, counted))


@pytest.mark.parametrize(("method", "tolerance"), [("update", 1e-6), ("add_tasks", 1.0)])
def test_later_rows_add_their_likelihood_to_the_evidence(method, tolerance):
    """It is REML's on all the rows. add_tasks holds the population, and so comes only close."""
    (old, y_old), (new, y_new) = table(200, 14, 1), table(120, 20, 2)
    kept = (new.task >= 14 * (method == "add_tasks")).to_numpy()
    model = classical().fit(old, 50 * y_old)
    getattr(model, method)(new[kept], 50 * y_new[kept])
    frame, y = pd.concat([old, new[kept]]), 50 * np.append(y_old, y_new[kept])
    variances, X = model.variance_table(), np.column_stack([np.ones(len(y)), frame.x, frame.z])
    prior = np.outer(*[variances["sd"][:2]] * 2) * np.where(np.eye(2), 1, variances["correlation"][1])
    same = np.equal.outer(*[frame.task.to_numpy()] * 2)
    precision = np.linalg.inv(X[:, :2] @ prior @ X[:, :2].T * same + variances["sd"][2] ** 2 * np.eye(len(y)))
    information = X.T @ precision @ X
    gaps = y - X @ np.linalg.solve(information, X.T @ precision @ y)
    volume = np.linalg.slogdet(information)[1] - np.linalg.slogdet(precision)[1]
    expected = -(gaps @ precision @ gaps + volume + (len(y) - 3) * np.log(2 * np.pi)) / 2
    assert model.log_evidence_ == pytest.approx(expected, abs=tolerance)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 59))
def test_rows_may_come_in_any_order_and_batches(seed, cut):
    old, (frame, y) = table(150, 10, seed), table(60, 14, seed + 1)
    at_once, in_parts = (classical().fit(*old) for _ in range(2))
    at_once.update(frame, y)
    in_parts.update(frame[cut:], y[cut:]).update(frame[:cut], y[:cut])
    assert_allclose(in_parts.predict(frame), at_once.predict(frame), atol=1e-7)
    assert_allclose(in_parts.predict_interval(frame), at_once.predict_interval(frame), atol=1e-7)


def targets(family, margins, rng):
    if family == "classes":
        return (margins[:, None] * [-1, 0, 1] + rng.gumbel(size=(len(margins), 3))).argmax(axis=1)
    return {
        "gaussian": lambda: rng.normal(margins),
        "student": lambda: margins + rng.standard_t(4, len(margins)),
        "poisson": lambda: rng.poisson(np.exp(margins / 2)),
        "negative_binomial": lambda: rng.poisson(np.exp(margins / 2) * rng.gamma(4, 1 / 4, len(margins))),
        "binary": lambda: rng.binomial(1, expit(margins)),
    }[family]()


def estimator(family, blend):
    is_classifier = family in ("binary", "classes")
    params = {"task_column": "task", "factors": ["school"], "unknown_task": "ignore"}
    params |= {} if is_classifier else {"family": family}
    if not blend:
        return (HierarchicalClassifier if is_classifier else HierarchicalRegressor)(**params)
    alone = (IndependentClassifier if is_classifier else IndependentRegressor)(lam=1.0, share_mean=True)
    return (AutoMTLClassifier if is_classifier else AutoMTLRegressor)(
        candidates=[alone], cv=2, random_state=0, **params
    )


@pytest.mark.parametrize("blend", [False, True])
@pytest.mark.parametrize(
    "family", ["gaussian", "student", "poisson", "negative_binomial", "binary", "classes"]
)
def test_an_update_comes_close_to_a_refit(family, blend, tmp_path):
    """The blend is a penalised member alone, which cannot take in rows itself."""
    rng = np.random.default_rng(0)
    (old, first), (new, second) = draw(300, 15, 1), draw(1500, 18, 2)
    old, new = old.drop(columns="item"), new.drop(columns="item")
    y_old, y_new = targets(family, first, rng), targets(family, second, rng)
    estimator(family, blend).fit(old, y_old).save(tmp_path / "model")
    model = groupmtl.load(tmp_path / "model")
    refit = estimator(family, False).fit(pd.concat([old, new]), np.append(y_old, y_new))
    method = "predict_proba" if family in ("binary", "classes") else "predict"

    def gap():
        return np.abs(getattr(model, method)(new) - getattr(refit, method)(new)).mean()

    before = gap()
    model.update(new, y_new)
    assert gap() < 0.6 * before  # a refit also learns afresh which effects vary
    assert_array_equal(model.tasks_, np.arange(18))
    assert len(model.factor_table("school")["level"]) % 6 == 0
    assert len(model.task_groups()) == 18
    model.save(tmp_path / "model")
    loaded = groupmtl.load(tmp_path / "model")
    assert loaded.summary() == model.summary()
    further = new.assign(task=new.task + 18)[:90], y_new[:90]
    assert_array_equal(loaded.add_tasks(*further).coef_, model.add_tasks(*further).coef_)


def test_a_blend_moves_as_if_it_were_the_posterior_mean():
    """So rows that it predicts exactly leave it where it is."""
    frame, y = table(100, 10, 0)
    model = AutoMTLRegressor(
        task_column="task", candidates=[IndependentRegressor(lam=5.0)], cv=2, random_state=0
    )
    before, new = model.fit(frame, y).coef_.copy(), table(30, 5, 1)[0]
    effects = model.population_table()["coef"]
    model.update(new, model.predict(new))
    assert_allclose(model.coef_, before, atol=1e-7)
    assert np.abs(model.population_table()["coef"] - effects).max() > 1e-3


def test_columns_of_y_are_known_tasks_by_position_and_any_by_name():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    Y = pd.DataFrame(X @ rng.normal(size=(2, 4)) + rng.normal(size=(40, 4)), columns=list("abcd"))
    by_name, by_position, in_long_form = (
        HierarchicalRegressor().fit(X[:20], Y[["a", "b", "c"]][:20]) for _ in range(3)
    )
    by_name.update(X[20:], Y[["c", "a"]][20:])
    by_position.update(X[20:], Y[["a", "b", "c"]][20:].assign(b=np.nan).to_numpy())
    in_long_form.update(
        np.vstack([X[20:]] * 2), np.append(Y.a[20:], Y.c[20:]), task=np.repeat(["a", "c"], 20)
    )
    assert_allclose(by_position.coef_, by_name.coef_)
    assert_allclose(in_long_form.coef_, by_name.coef_)
    assert by_name.update(X, Y[["d"]]).predict(X).shape == (40, 4)


def test_threads_take_turns():
    old, parts = table(150, 10, 0), [table(30, 10, seed) for seed in range(1, 9)]
    shared, alone = (classical().fit(*old) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: shared.update(*part).summary(), parts))
    alone.update(pd.concat([each for each, _ in parts]), np.concatenate([each for _, each in parts]))
    assert_allclose(shared.coef_, alone.coef_, atol=1e-7)


def test_a_failed_update_changes_nothing():
    frame, y = table(60, 10, 1)
    model = classical(weight_kind="inverse_variance").fit(*table(100, 8, 0), np.full(100, 4.0))
    before, ones = model.summary(), np.ones(60)
    for arguments, message in (
        ((frame, y), "need sample_weight"),
        ((frame, None, ones), "requires y"),
        ((frame, np.where(y > 0, y, np.inf), ones), "inf"),
        ((frame.drop(columns="z"), y, ones), "feature names"),
        ((frame, y, 1.0 * (frame.task != 9)), "No usable target for task 9"),
        ((frame, y, 0 * ones), "zero"),
        ((frame.assign(x=1e200 * frame.x), y, ones), "large"),
        ((frame, 1e300 * y, ones), "large"),
    ):
        with pytest.raises(ValueError, match=message):
            model.update(*arguments)
        assert model.summary() == before
    with pytest.raises(ValueError, match=r"update\(\) takes"):
        model.add_tasks(frame, y, ones)
