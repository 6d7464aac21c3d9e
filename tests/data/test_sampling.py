"""Counts of trials are split trial by trial, and a weighted measurement is never split."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

import groupmtl as g
from groupmtl._data import RowData
from groupmtl._families import Gaussian, Logistic
from groupmtl._input import read_training
from groupmtl.model_selection import TaskKFold


def table_of_counts(trials=40, n_tasks=12, seed=0):
    """Successes and then failures, at four doses in each task. The true slope is 0.8."""
    rng = np.random.default_rng(seed)
    task, dose = np.repeat(np.arange(n_tasks), 4), np.tile([-1.5, -0.5, 0.5, 1.5], n_tasks)
    wins = rng.binomial(trials, expit(0.8 * dose + 0.5 * rng.normal(size=n_tasks)[task]))
    return (
        np.tile(dose, 2)[:, None],
        np.repeat([1, 0], len(task)),
        np.append(wins, trials - wins),
        np.tile(task, 2),
    )


def rows_of(X, y, weight, task, classify=True):
    schema, observed = read_training(X, y, weight, task, classify=classify, name="Model")
    family = Logistic(len(schema.classes)) if classify else Gaussian()
    return RowData.read(observed, len(schema.tasks), family, centered=True)


def weights(part):
    return np.bincount(part.rows, part.weight, part.features.matrix.shape[0])


def splits(data):
    rng = np.random.RandomState(0)
    return [*data.folds(3, rng), data.halves(rng), data.folds(3, rng)[0].train.halves(rng)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("trials", "batches"), [(3, 1), (40, 1), (40, 3)])
def test_counts_get_the_folds_of_their_trials_row_by_row(trials, batches, form):
    tables = [table_of_counts(trials, seed=seed) for seed in range(batches)]
    shuffled = np.random.default_rng(0).permutation(96 * batches)
    X, y, weight, task = (np.concatenate(each)[shuffled] for each in zip(*tables, strict=True))
    row = np.repeat(np.arange(len(y)), weight)
    counted, listed = rows_of(form(X), y, weight, task), rows_of(X[row], y[row], None, task[row])
    for ours, theirs in zip(splits(counted), splits(listed), strict=True):
        for part, expected in zip(ours, theirs, strict=True):
            assert_array_equal(weights(part), np.bincount(row[expected.rows], minlength=len(y)))


def test_huge_counts_are_split_at_random_without_being_listed():
    X, y, weight, task = table_of_counts(10**12)
    data = rows_of(X, y, weight, task)
    folds = data.folds(4, np.random.RandomState(0))
    assert_array_equal(sum(weights(fold.test) for fold in folds), weight)
    assert_array_equal(weights(folds[0].train) + weights(folds[0].test), weight)
    noise = (weights(folds[0].test) - weight / 4) / np.sqrt(weight * 3 / 16)
    assert 0.8 < noise.std() < 1.2


def test_a_resample_draws_trials():
    X, y, weight, task = table_of_counts(1000)
    drawn = weights(rows_of(X, y, weight, task).resample(np.random.RandomState(0)))
    assert_array_equal(np.bincount(task, drawn), np.bincount(task, weight))
    assert 0.7 < np.std((drawn - weight) / np.sqrt(weight)) < 1.2


def test_counts_in_a_two_dimensional_y_or_of_three_classes():
    X, y, weight, task = table_of_counts()
    wide = rows_of(
        X[task == 0],
        np.tile(y[task == 0, None], 12),
        np.hstack(np.split(weight[np.argsort(task, kind="stable"), None], 12)),
        None,
    )
    three = rows_of(
        np.tile(X[:48], (3, 1)), np.repeat([0, 1, 2], 48), np.resize(weight, 144), np.tile(task[:48], 3)
    )
    for data in (wide, three):
        for train, test in data.folds(3, np.random.RandomState(0)):
            assert min(len(train.rows), len(test.rows)) > 0.9 * len(data.rows)
            assert_array_equal(train.task_rows + test.task_rows, data.task_rows)


def measurements(kind):
    rng = np.random.default_rng(0)
    X, y, task = rng.normal(size=(200, 2)), rng.integers(2, size=200), np.arange(200) % 4
    if kind == "few values":
        X = np.round(X)
    if kind == "two values":
        X = (X[:, :1] > 0) * 1.0
    if "twice" in kind:
        X[:100] = X[100:]
    if kind == "ten classes twice":
        y = rng.integers(10, size=200)
    if kind == "a few conflicts":
        X[:12], y[:12] = X[12:24], 1 - y[12:24]
    if kind == "regression":
        X[:100], y[:100] = X[100:], 1 - y[100:]
    return X, y, rng.integers(5, 50, size=200), task


@pytest.mark.parametrize(
    "kind",
    ["distinct", "few values", "two values", "twice", "ten classes twice", "a few conflicts", "regression"],
)
def test_a_weighted_measurement_is_on_one_side(kind):
    X, y, weight, task = measurements(kind)
    for train, test in splits(rows_of(X, y, weight, task, classify=kind != "regression")):
        assert not set(train.rows) & set(test.rows)
        assert_array_equal(test.weight, weight[test.rows])
        assert train.task_rows.all()


def test_shares_stay_in_pairs():
    X, y, weight, task = table_of_counts()
    weight = weight / 40
    data = rows_of(X, y, weight, task)
    for part in [*(part for fold in splits(data) for part in fold), data.resample(np.random.RandomState(0))]:
        times = (weights(part) / weight).reshape(-1, 2, 48)
        assert_allclose(times[:, 0], times[:, 1])
        assert_allclose(times, np.round(times))
        assert 0 < np.count_nonzero(times) < times.size


def test_task_k_fold_keeps_the_rows_of_a_count_together():
    X, y, _, task = table_of_counts()
    frame = pd.DataFrame({"dose": X[:, 0], "site": task, "note": "same"})
    tested = [test for _, test in TaskKFold(4, task_column="site", random_state=0).split(frame, y)]
    assert_array_equal(np.sort(np.concatenate(tested)), np.arange(96))
    for test in tested:
        assert_array_equal(test[:12] + 48, test[12:])


def own_scorer(model, X, y, sample_weight=None):
    return -log_loss(y, model.predict_proba(X), sample_weight=sample_weight)


@pytest.mark.parametrize(
    "model",
    [
        g.IndependentClassifier(),
        g.IndependentClassifier(lam=[0.01, 1, 100], scoring=own_scorer),
        g.GroupTraceNormClassifier(scoring="neg_log_loss", lam=[0.1, 3, 100], share_mean=False),
        g.BiGMTLClassifier(lam=[0.1, 10]),
        g.AutoMTLClassifier(candidates=[g.IndependentClassifier(), g.GroupTraceNormClassifier(lam=[1, 10])]),
    ],
    ids=lambda model: model._name,
)
def test_counts_tune_as_their_trials_do(model):
    X, y, weight, task = table_of_counts(n_tasks=6)
    row = np.repeat(np.arange(len(y)), weight)
    model.set_params(cv=3, random_state=0)
    expected = model.fit(X[row], y[row], task=task[row]).coef_
    scores = model.cv_results_["mean_test_score"]
    assert_allclose(model.fit(X, y, weight, task=task).coef_, expected, atol=0.01)
    assert model.cv_results_["mean_test_score"].max() == pytest.approx(scores.max(), abs=1e-4)
    assert model.coef_.mean() == pytest.approx(0.8, abs=0.2)
