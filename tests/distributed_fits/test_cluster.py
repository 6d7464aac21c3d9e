"""On a cluster of two worker processes, which listens on loopback alone."""

import contextlib
import logging
import os
import time
import tracemalloc

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from common.cases import CLASSES, along, assert_same_fit, every_estimator, example, fixed
from distributed_fits.frames import FEATURES, fitted, lazy, outcomes, table
from groupmtl import HTEMTLClassifier, HTEMTLRegressor
from groupmtl._distributed.passes import Partitions

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health pages, on any free port
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        yield client


def executed(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@every_estimator
def test_joblib_spreads_the_search(client, cls):
    data, model = example(cls), along([0.1, 1.0], fixed(cls, share_mean=True, standardize=True))
    if "intercept_penalty" in model.get_params():
        model.set_params(intercept_penalty=1.0)
    expected = model.fit(data.X, data.y, task=data.task).coef_
    before = executed(client)
    with joblib.parallel_config(backend="dask"):
        model.fit(data.X, data.y, task=data.task)
    assert_allclose(model.coef_, expected, atol=1e-9)
    assert executed(client) > before or "cv" not in model.get_params()


def test_a_scorer_travels_to_the_workers(client):
    cls = CLASSES["IndependentClassifier"]
    data = example(cls)

    def scoring(model, X, y):
        return model.score(X, y) + os.getpid()

    model = fixed(cls, lam=[0.1, 1.0], standardize=True, scoring=scoring, task_column="id")
    with joblib.parallel_config(backend="dask"):
        model.fit(data.frame, data.y)
    workers = np.array(list(client.run(os.getpid).values()))
    assert np.abs(model.cv_results_["split0_test_score"][0] - workers).min() <= 1


@pytest.mark.parametrize("has_labels", [False, True])
def test_rows_never_reach_the_client(client, has_labels):
    n_partitions, n_rows, n_features, client_pid = 8, 50_000, 10, os.getpid()

    def partition(seed):
        assert os.getpid() != client_pid
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.standard_normal((n_rows, n_features))).add_prefix("x")
        task = rng.integers(4, size=n_rows)
        y = frame["x0"] * task + rng.logistic(size=n_rows)
        return frame.assign(id=task, y=1.0 * (y > 0) if has_labels else y)

    meta = {**{f"x{at}": "f8" for at in range(n_features)}, "id": "i8", "y": "f8"}
    frame = dd.from_map(partition, range(n_partitions), meta=meta)
    model = HTEMTLRegressor(task_column="id", random_state=0)
    if has_labels:
        model = HTEMTLClassifier(task_column="id", lam=1e-5, gamma=1e-5, beta=1e-5)
    else:
        model.set_params(**model.fit(frame.drop(columns="y"), frame["y"]).best_params_)
    # The scheduler is in this process too, so whatever passes through it counts.
    tracemalloc.start()
    try:
        model.fit(frame.drop(columns="y"), frame["y"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n_rows * n_features  # one partition
    assert_allclose(model.coef_[:, 0], np.arange(4), atol=0.05)


def test_a_worker_lost_midway_changes_nothing(client, tmp_path):
    rows = table()

    def partition(number):
        # Each reading leaves a mark. The second of this partition is in the pass that sums the rows.
        marks = len(list(tmp_path.glob(f"{number}-*")))
        (tmp_path / f"{number}-{marks}").touch()
        if (number, marks) == (3, 1):
            os._exit(1)
        return rows[100 * number : 100 * (number + 1)]

    def fit(frame):
        return fixed(HTEMTLRegressor, task_column="id").fit(frame[FEATURES], frame["y"], frame["w"])

    frame = dd.from_map(partition, range(6), meta=rows[:0])
    model = fit(frame)
    assert (tmp_path / "3-2").exists()
    assert_same_fit(model, fit(rows))
    assert_array_equal(model.coef_, fit(lazy(rows, 6)).coef_)
    assert_allclose(model.predict(frame[FEATURES]).compute(), model.predict(rows[FEATURES]))


def kept(client):
    """How many results each worker holds, once the scheduler has caught up with what was released."""
    deadline = time.monotonic() + 5
    while any(counts := list(map(len, client.has_what().values()))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return counts


@pytest.mark.parametrize(("name", "kind"), [("HTEMTL", "classes"), ("Hierarchical", "negative_binomial")])
def test_a_worker_killed_between_newton_steps_changes_nothing(client, tmp_path, monkeypatch, name, kind):
    rows, total, n_passes = outcomes(), Partitions.total, []

    def partition(number):
        (tmp_path / f"{number}-{os.getpid()}-{time.monotonic_ns()}").touch()
        return rows[150 * number : 150 * (number + 1)]

    def dying(self, work):
        """In the fifth pass, the first worker to begin ends its own process."""
        n_passes.append(1)
        is_due, mark = len(n_passes) == 5, tmp_path / "died"

        def fatal(piece):
            if is_due:
                with contextlib.suppress(FileExistsError):
                    mark.touch(exist_ok=False)
                    os._exit(1)
            return work(piece)

        return total(self, fatal)

    client.wait_for_workers(2)
    frame, options = (
        dd.from_map(partition, range(4), meta=rows[:0]),
        {"tol": 1e-12} if name == "HTEMTL" else {},
    )
    undisturbed = fitted(name, kind, frame, **options)
    assert len(list(tmp_path.iterdir())) == 2 * 4  # each partition is surveyed, and then read once and kept
    monkeypatch.setattr(Partitions, "total", dying)
    model = fitted(name, kind, frame, **options)
    assert (tmp_path / "died").exists()
    assert len(list(tmp_path.glob("*-*"))) > 4 * 4  # the lost ones were read again
    assert_array_equal(model.coef_, undisturbed.coef_)
    assert_allclose(model.coef_, fitted(name, kind, rows, **options).coef_, atol=1e-4 if options else 0.02)
    assert not any(kept(client))


def test_a_search_by_passes_stays_off_the_workers_under_joblib(client):
    frame, options = lazy(outcomes(), 2), {"lam": [0.01, 1.0], "standardize": True, "cv": 2}
    with joblib.parallel_config(backend="dask", n_jobs=2):
        model = fitted("Independent", "poisson", frame, **options)
    with dask.config.set(scheduler="synchronous"):
        expected = fitted("Independent", "poisson", frame, **options)
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-12)
