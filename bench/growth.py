"""How time and memory grow with tasks, rows and features, and what happens past the limits. Linux only.

    python bench/growth.py [tasks] [rows] [features] [wide] [limits] [dask] [--only TEXT] [--largest]

Each measurement has a new process and one thread. "extra" is that process's peak less what it held once the
data was made. "Ctrl-C" is the longest stretch in which Python could not run a signal handler, so the longest
that an interrupt would have waited, wherever it fell.
"""

import argparse
import itertools
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import Bunch

import groupmtl as g
from groupmtl.datasets import make_bigmtl_regression

MB = 1e6
MEMORY_CAP = 4 * 10**9

# A job makes its data, and returns the work to be measured, which returns a remark.
Work = Callable[[], str]


def planted(n_tasks: int) -> Any:
    sizes = [n_tasks // 4] * 4
    return make_bigmtl_regression(n_test=0, group_sizes=sizes, ranks=(2, 3, 2, 3), random_state=0)


def planted_in_single(n_tasks: int) -> Bunch:
    """The same problem in float32, drawn without a large temporary."""
    rng, sizes = np.random.default_rng(0), [n_tasks // 4] * 4
    data = make_bigmtl_regression(n_train=1, n_test=0, group_sizes=sizes, ranks=(2, 3, 2, 3), random_state=0)
    X = rng.standard_normal((n_tasks, 20, 20), dtype=np.float32)
    y = 0.1**0.5 * rng.standard_normal((n_tasks, 20), dtype=np.float32)
    y += np.einsum("tnd,td->tn", X, data.coef.astype(np.float32))
    return Bunch(X=X.reshape(-1, 20), y=y.ravel(), task=np.repeat(np.arange(n_tasks), 20), groups=data.groups)


def many_tasks(model: Any, n_tasks: int, make: Callable[[int], Any] = planted) -> Work:
    data = make(n_tasks)
    if isinstance(model, g.HTEMTLRegressor):
        model.set_params(lam=0.1, gamma=n_tasks / 400, beta=1e-3)

    def work() -> str:
        groups = model.fit(data.X, data.y, task=data.task).task_groups(4)
        return f"{model.n_iter_} steps, adjusted Rand index {adjusted_rand_score(data.groups, groups):.3f}"

    return work


def long_table(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """30 features and 1,000 tasks of rank 3, the rows in random order. It needs no large temporary."""
    truth = np.random.default_rng(0)
    coef = truth.standard_normal((1000, 3)) @ truth.standard_normal((3, 30)) / 10
    rng = np.random.default_rng([1, seed])
    X, y, task = rng.standard_normal((n_rows, 30)), rng.normal(size=n_rows), rng.integers(1000, size=n_rows)
    for start in range(0, n_rows, 10_000):
        rows = slice(start, start + 10_000)
        y[rows] += np.einsum("ij,ij->i", X[rows], coef[task[rows]])
    return X, y, task


def long_frame(n_rows: int, seed: int = 0) -> pd.DataFrame:
    X, y, task = long_table(n_rows, seed)
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(30)], copy=False).assign(id=task, y=y)


def frame_for(model: Any, n_rows: int, seed: int) -> pd.DataFrame:
    """`long_frame`, with the kind of target that the model takes."""
    frame = long_frame(n_rows, seed)
    if is_classifier(model):
        frame["y"] = frame["y"] > 0
    elif model.family != "gaussian":
        frame["y"] = np.random.default_rng([2, seed]).poisson(np.exp(frame["y"] / 2))
    return frame


def many_rows(model: Any, n_rows: int, resample: bool = False) -> Work:
    X, y, task = long_table(n_rows)

    def work() -> str:
        model.fit(X, y, task=task)
        if resample:
            model.group_stability(X, y, task=task)
        return f"input {(X.nbytes + y.nbytes + task.nbytes) / MB:.0f} MB"

    return work


def many_rows_in_a_frame(model: Any, n_rows: int) -> Work:
    frame = long_frame(n_rows)

    def work() -> str:
        model.set_params(task_column="id").fit(frame.drop(columns="y"), frame["y"])
        return f"input {frame.memory_usage().sum() / MB:.0f} MB"

    return work


def sparse_table(n_features: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """50 tasks of 400 rows, with 50 entries in a row. Low columns are the frequent ones, as words are."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(50), 400)
    columns = (n_features * rng.random((len(task), 50)) ** 3).astype(np.int32)
    values = rng.standard_normal(columns.shape)
    X = sparse.csr_array(
        (values.ravel(), columns.ravel(), 50 * np.arange(len(task) + 1)), shape=(len(task), n_features)
    )
    signal = np.sum(X @ rng.standard_normal((n_features, 3)) * rng.standard_normal((50, 3))[task], axis=1)
    return X, signal / 12 + 0.3 * rng.standard_normal(len(task)), task


def many_features(model: Any, n_features: int) -> Work:
    X, y, task = sparse_table(n_features)

    def work() -> str:
        model.fit(X, y > 0 if is_classifier(model) else y, task=task).task_groups(3)
        model.predict(X, task=task)
        return f"a dense X would be {8 * X.shape[0] * n_features / MB:.0f} MB"

    return work


def many_targets(model: Any, n_tasks: int) -> Work:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 200))
    y = X @ rng.standard_normal((200, 3)) @ rng.standard_normal((3, n_tasks)) / 25
    y += rng.standard_normal(y.shape)
    y = np.where(rng.random(y.shape) < 0.2, np.nan, y > 0 if is_classifier(model) else y)

    def work() -> str:
        model.fit(X, y).predict(X)
        return f"a copy of X per task would be {n_tasks * X.nbytes / MB:.0f} MB"

    return work


def on_a_cluster(model: Any, n_rows: int) -> Work:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    from groupmtl._distributed.passes import Partitions

    loopback = {"dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit="1GB", host="127.0.0.1", **loopback
    )
    client, passes, total = Client(cluster), itertools.count(), Partitions.total
    Partitions.total = lambda *call: (next(passes), total(*call))[1]  # this process ends with the job
    frame = dd.from_map(
        partial(frame_for, clone(model), 250_000), range(n_rows // 250_000), meta=frame_for(model, 1, 0)
    )

    def work() -> str:
        with cluster, client:
            model.set_params(task_column="id").fit(frame.drop(columns="y"), frame["y"])
            usage = client.run(resource.getrusage, resource.RUSAGE_SELF).values()
        seconds, peak = sum(u.ru_utime + u.ru_stime for u in usage), max(u.ru_maxrss for u in usage)
        return (
            f"input {256 * n_rows / MB:.0f} MB; workers {seconds:.1f} s, each at most {peak / 977:.0f} MB; "
            f"{next(passes)} passes over kept rows"
        )

    return work


def agreement(models: list[Any], n_rows: int) -> Work:
    """With 100 tasks and 10 features. The last figure is the error of the fit in memory itself."""
    import dask
    import dask.dataframe as dd

    def work() -> str:
        gaps = []
        for model in models:
            rows = frame_for(model, 10 * n_rows, 0).query("id < 100")
            rows, columns = rows.reset_index(drop=True), [*rows.columns[:10], "id"]
            model.set_params(task_column="id")
            is_mixed = hasattr(type(model), "coef_se_")
            with dask.config.set(scheduler="synchronous"):
                ours, theirs, *tight = (
                    each.fit(frame[columns], frame["y"])
                    for version in [model, *[clone(model).set_params(tol=1e-12)] * (not is_mixed)]
                    for each, frame in (
                        (clone(version), dd.from_pandas(rows, npartitions=4)),
                        (clone(version), rows),
                    )
                )
            if is_mixed:
                gaps.append([np.abs((ours.coef_ - theirs.coef_) / theirs.coef_se_).max()])
            else:
                pairs = (ours, theirs), tight, (theirs, tight[1])
                gaps.append([np.abs(first.coef_ - second.coef_).max() for first, second in pairs])
        labels = (
            ["in standard errors"]
            if is_mixed
            else ["at the default tol", "at 1e-12", "in memory between the two"]
        )
        return "; ".join(
            f"{label} {gap:.1e}" for label, gap in zip(labels, np.max(gaps, axis=0), strict=True)
        )

    return work


def past_a_limit(call: str, size: int) -> Work:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    if call.endswith("features"):
        X, y, task = sparse_table(size)
    else:
        X, y, task = map(planted(size).get, ("X", "y", "task"))
    rough = partial(g.HTEMTLRegressor, lam=0.1, gamma=1.0, beta=0.1, tol=0.1)
    model = rough().fit(X, y, task=task)
    unrolled = g.BiGMTLRegressor(lam=1.0, hypergradient="unrolled")
    attempt = {
        "task_affinity": model.task_affinity,
        "layers": model.layers,
        "Hierarchical": partial(g.HierarchicalRegressor().fit, X, y, task=task),
        "admm": partial(rough(solver="admm").fit, X, y, task=task),
        "unrolled": partial(unrolled.fit, X, y, task=task),
    }[call.split(",")[0]]

    def work() -> str:
        try:
            attempt()
        except ValueError as error:
            return str(error)
        raise AssertionError(f"{call} was not refused.")

    return work


def jobs() -> Iterator[tuple[str, str, Callable[[int], Work], list[int]]]:
    """The section, a name, the job and its sizes."""
    fixed = {"lam": 0.1, "gamma": 0.1, "beta": 0.1}
    for name, model in {
        "HTEMTL": g.HTEMTLRegressor(),
        "Hierarchical": g.HierarchicalRegressor(),
    }.items():
        yield "tasks", name, partial(many_tasks, model), [10_000, 100_000]
    single = partial(many_tasks, g.HTEMTLRegressor(), make=planted_in_single)
    yield "tasks", "HTEMTL, float32", single, [100_000, 1_000_000]

    switches = {"share_mean": True, "standardize": True, "intercept_penalty": 1.0}
    searched = g.HTEMTLRegressor(lam=0.1, gamma=[0.01, 0.1, 1], beta=0.01, random_state=0, **switches)
    for name, job in {
        "HTEMTL, fixed": partial(many_rows, g.HTEMTLRegressor(**fixed)),
        "HTEMTL, searched": partial(many_rows, searched),
        "HTEMTL, searched, pandas": partial(many_rows_in_a_frame, searched),
        "HTEMTL, group_stability": partial(many_rows, g.HTEMTLRegressor(**fixed), resample=True),
    }.items():
        yield "rows", name, job, [1_000_000, 10_000_000]

    for model in (
        g.HTEMTLRegressor(**fixed),
        g.HTEMTLClassifier(**fixed),
        g.GroupTraceNormRegressor(lam=30.0),
        g.IndependentRegressor(lam=0.1),
    ):
        yield "features", type(model).__name__, partial(many_features, model), [5000, 50_000]

    for model in (g.HTEMTLRegressor(**fixed), g.HTEMTLClassifier(**fixed)):
        yield "wide", type(model).__name__, partial(many_targets, model), [50, 500]

    for call in ("task_affinity", "layers", "admm", "unrolled"):
        yield "limits", f"{call}, tasks", partial(past_a_limit, f"{call}, tasks"), [100_000]
    for call in ("Hierarchical", "layers", "admm"):
        yield "limits", f"{call}, features", partial(past_a_limit, f"{call}, features"), [50_000]

    yield "dask", "HTEMTL, searched", partial(on_a_cluster, searched), [1_000_000, 10_000_000]
    for name, model in {
        "labels, HTEMTL, fixed": g.HTEMTLClassifier(lam=0.1, gamma=0.1, beta=0.01),
        "labels, HTEMTL, searched": g.HTEMTLClassifier(
            lam=0.1, gamma=[0.01, 0.1, 1], beta=0.01, random_state=0, **switches
        ),
        "labels, Hierarchical": g.HierarchicalClassifier(),
        "counts, HTEMTL, fixed": g.HTEMTLRegressor(lam=0.1, gamma=0.1, beta=0.01, family="negative_binomial"),
    }.items():
        # Two workers keep the smaller size in memory, and most of the larger on disk.
        sizes = [1_000_000, 10_000_000] if name == "labels, HTEMTL, fixed" else [1_000_000]
        yield "dask", name, partial(on_a_cluster, model), sizes
    for name, params in {
        "Independent": {"lam": 0.01},
        "JointLasso": {"lam": 50.0},
        "HTEMTL": {"lam": 0.1, "gamma": 0.01, "beta": 0.01},
        "GroupTraceNorm": {"lam": 30.0},
        "Hierarchical": {},
    }.items():
        counts = [
            getattr(g, f"{name}Regressor")(family=each, **params) for each in ("poisson", "negative_binomial")
        ]
        models = [getattr(g, f"{name}Classifier")(**params), *counts]
        yield "dask", f"agreement, {name}", partial(agreement, models), [20_000]


@dataclass
class Measurement:
    seconds: float
    peak: float
    extra: float
    deaf: float
    remark: str


def memory(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024.0 * int(line.split()[1]) for line in lines if line.startswith(field))


def measure(job: Callable[[int], Work], size: int) -> Measurement:
    work = job(size)
    held, heard, start = memory("VmRSS"), [time.thread_time()], time.process_time()
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.thread_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        remark = work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    deaf, peak = np.diff([*heard, time.thread_time()]).max(), memory("VmHWM")
    return Measurement(time.process_time() - start, peak, peak - held, deaf, remark)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help="all by default")
    parser.add_argument("--only", default="", help="jobs whose name holds this text")
    parser.add_argument("--largest", action="store_true", help="skip the smaller size")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("| job | size | CPU s | growth | peak MB | extra MB | Ctrl-C s | |\n" + "| --- " * 8 + "|")
    for section, name, job, sizes in jobs():
        if section not in (options.sections or [section]) or options.only not in name:
            continue
        before = None
        for size in sizes[-1:] if options.largest else sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                now = pool.submit(measure, job, size).result()
            growth = f"{now.seconds / before.seconds:.1f}×" if before else ""
            print(
                f"| {section}: {name} | {size:,} | {now.seconds:.2f} | {growth} | {now.peak / MB:.0f} | "
                f"{now.extra / MB:.0f} | {now.deaf:.2f} | {now.remark} |",
                flush=True,
            )
            before = now


if __name__ == "__main__":
    main()
