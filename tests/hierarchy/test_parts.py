"""Many tasks are solved a few at a time, which must change nothing."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from groupmtl import HierarchicalRegressor
from groupmtl._hierarchy import inference, learning
from groupmtl.datasets import make_bigmtl_regression
from hierarchy.samples import fit, mixed


def grouped():
    data = make_bigmtl_regression(
        n_train=12, n_features=6, group_sizes=[150, 150], ranks=(2, 1), random_state=0
    )
    data.y += np.random.RandomState(0).standard_normal(len(data.y)) * (data.task % 5 == 0)
    return data


def far_apart():
    """Little noise, and a property of the tasks which is constant in most parts."""
    data = mixed(300, 8, noise=1e-3)
    data.X = np.column_stack([data.X, data.task >= 140])
    return data


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(learning, "SAMPLE_TASKS", 150)
    monkeypatch.setattr(learning, "_SAMPLE_ROWS", 1000)


def in_parts(monkeypatch, size):
    monkeypatch.setattr(inference, "MOST_IN_ONE", 0)
    monkeypatch.setattr(inference, "PART_SIZE", size)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (grouped, {}),
        (grouped, {"share_mean": False, "fit_intercept": False}),
        (grouped, {"weight_kind": "precision"}),
        (far_apart, {}),
    ],
)
def test_parts_give_the_posterior_of_the_whole(monkeypatch, make, options):
    data = make()
    weight = np.random.RandomState(1).randint(1, 3, len(data.y))
    whole = HierarchicalRegressor(**options).fit(data.X, data.y, weight, task=data.task)
    in_parts(monkeypatch, 1000)
    monkeypatch.setattr(inference.InOneEngine, "__init__", None)
    parts = HierarchicalRegressor(**options).fit(data.X, data.y, weight, task=data.task)
    assert_allclose(parts.coef_, whole.coef_, atol=1e-8)
    assert_allclose(parts.log_evidence_, whole.log_evidence_, rtol=1e-8)
    for table in ("coef_table", "population_table", "variance_table"):
        for key, column in getattr(whole, table)().items():
            if column.dtype.kind == "f":
                assert_allclose(getattr(parts, table)()[key], column, atol=1e-7, err_msg=key)
    unseen = data.task + 100
    ours, theirs = (
        each.set_params(unknown_task="ignore").predict_interval(data.X, task=unseen)
        for each in (parts, whole)
    )
    assert_allclose(ours, theirs, atol=1e-7)


def test_parts_keep_few_blocks_of_each_task(monkeypatch):
    data = mixed(6000, 3, spreads=[1.0] * 15, noise=np.tile([0.2, 1.0], 3000))
    in_parts(monkeypatch, 5e4)
    tracemalloc.start()
    model = fit(HierarchicalRegressor(varying=list(range(15))), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * model._model.task_term.deviations[0].roots.nbytes
