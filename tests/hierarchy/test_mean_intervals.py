"""`predict_interval(kind="mean")` against the truth of simulations, and `predict_log_proba`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.model_selection import KFold

from groupmtl import (
    AutoMTLClassifier,
    AutoMTLRegressor,
    HierarchicalClassifier,
    HierarchicalRegressor,
    IndependentClassifier,
    IndependentRegressor,
)

TASK = np.repeat(np.arange(150), 12)
FAMILIES = {
    "gaussian": (lambda m: m, lambda rng, mean: rng.normal(mean)),
    "student": (lambda m: m, lambda rng, mean: mean + rng.standard_t(4, len(mean))),
    "poisson": (np.exp, lambda rng, mean: rng.poisson(mean)),
    "negative_binomial": (np.exp, lambda rng, mean: rng.poisson(mean * rng.gamma(3, 1 / 3, len(mean)))),
    "binary": (expit, lambda rng, mean: rng.binomial(1, mean)),
}


def holds(bounds, truth):
    return np.mean((bounds[..., 0] <= truth) & (truth <= bounds[..., 1]))


@pytest.mark.parametrize("blend", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_mean_is_covered_for_known_and_unseen_tasks(family, blend):
    rng, (inverse_link, draw) = np.random.default_rng(0), FAMILIES[family]
    X = rng.normal(size=(len(TASK), 1))
    mean = inverse_link(0.5 * X[:, 0] + rng.normal(0.3, 0.8, 150)[TASK])
    params = {"unknown_task": "ignore"} | ({} if family == "binary" else {"family": family})
    model = (HierarchicalClassifier if family == "binary" else HierarchicalRegressor)(varying=[], **params)
    if blend:
        auto, alone = (
            (AutoMTLClassifier, IndependentClassifier)
            if family == "binary"
            else (AutoMTLRegressor, IndependentRegressor)
        )
        folds = KFold(2, shuffle=True, random_state=0)
        model = auto(candidates=[model, alone(lam=10.0, share_mean=True)], cv=folds, **params)
    model.fit(X, draw(rng, mean), task=TASK)
    known, unseen = (model.predict_interval(X, task=ids, level=0.8, kind="mean") for ids in (TASK, -1 - TASK))
    assert holds(known, mean) == pytest.approx(0.8, abs=0.1)
    assert holds(unseen, mean) == pytest.approx(0.8, abs=0.1)
    assert np.diff(known).mean() < 0.8 * np.diff(unseen).mean()
    assert (
        holds(
            known,
            model.predict_proba(X, task=TASK)[:, 1] if family == "binary" else model.predict(X, task=TASK),
        )
        == 1
    )


def test_each_of_many_classes_has_an_interval_about_its_probability():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(TASK), 1))
    margins = X * [-0.5, 0, 0.5] + rng.normal(0, 0.7, (150, 3))[TASK]
    model = HierarchicalClassifier(varying=[]).fit(
        X, (margins + rng.gumbel(size=margins.shape)).argmax(axis=1), task=TASK
    )
    bounds = model.predict_interval(X, task=TASK, level=0.8)
    assert holds(bounds, softmax(margins, axis=1)) == pytest.approx(0.8, abs=0.1)
    assert holds(bounds, model.predict_proba(X, task=TASK)) == 1
    far = model.predict_interval([[1e4]], task=[0])
    assert ((far >= 0) & (far <= 1)).all()


def test_columns_of_labels_have_the_intervals_of_their_long_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    Y = rng.normal(X @ rng.normal(size=(2, 4))) > 0
    wide, task = HierarchicalClassifier().fit(X, Y), np.tile(np.arange(4), 60)
    long = HierarchicalClassifier().fit(X.repeat(4, axis=0), Y.ravel(), task=task)
    expected = long.predict_interval(X.repeat(4, axis=0), task=task).reshape(60, 4, 2)
    assert_allclose(wide.predict_interval(X), expected, atol=1e-3)
    assert_allclose(np.exp(wide.predict_log_proba(X)), wide.predict_proba(X))
    with pytest.raises(ValueError, match="must be 'mean'"):
        wide.predict_interval(X, kind="observation")
    with pytest.raises(ValueError, match="kind"):
        HierarchicalRegressor().fit(X, 1.0 * Y).predict_interval(X, kind="confidence")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_log_probabilities_stay_finite_and_dask_gives_the_same(n_classes):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc"))
    y, X = X.to_numpy()[:, :n_classes].argmax(axis=1), X.assign(task=np.arange(90) % 3)
    model = HierarchicalClassifier(task_column="task").fit(X, y)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert -np.inf < model.predict_log_proba(X.assign(a=1e4)).min() < -1000
    lazy = pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=2)
    for method in (model.predict_log_proba, model.predict_interval):
        assert_allclose(method(lazy).compute(), method(X).reshape(90, -1))
