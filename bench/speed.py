"""Whole fits beside NumPy baselines, in one run: python bench/speed.py --data FOLDER [PART ...]

Each time is the median of repeated fits, start and input checks included. The contestants take turns, so that
a drift in the machine's speed reaches all alike. A baseline is tried with one BLAS thread and with all, and
keeps the faster.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch
from threadpoolctl import threadpool_limits

import numpy_htemtl
import numpy_paper_algorithms
from groupmtl import GroupTraceNormRegressor, HTEMTLClassifier, HTEMTLRegressor
from groupmtl._support.native import INSTRUCTION_SET
from groupmtl.datasets import make_bigmtl_regression
from groupmtl.model_selection import TaskKFold
from numpy_trace_norm import accelerated_proximal_gradient
from real_data import paper_split

SIZES = ("synthetic", "fashion-mnist", "awa2-size")
DEMO = numpy_htemtl.Strengths()
PLAIN = {"fit_intercept": False, "share_mean": False, "standardize": False}
CORES = joblib.cpu_count()
ROUNDS = 5


Timing = tuple[float, Any]  # seconds, and what the call returned


def turn(run: Callable[[], Any], blas_threads: int, seconds: float = 0.3) -> Timing:
    time.sleep(0.2)  # until the other library's idle threads stop spinning
    times: list[float] = []
    with threadpool_limits(blas_threads, "blas"):
        while sum(times) < seconds:
            start = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - start)
    return statistics.median(times), result


def in_turns(*contestants: tuple[Callable[[], Any], int]) -> list[Timing]:
    rounds = [[turn(*contestant) for contestant in contestants] for _ in range(ROUNDS)]
    return [(statistics.median(t for t, _ in turns), turns[-1][1]) for turns in zip(*rounds, strict=True)]


def fit_of(model: Any, data: Bunch) -> tuple[Callable[[], Any], int]:
    return partial(model.fit, data.X, data.y, task=data.task), CORES


def race(model: Any, data: Bunch, label: str, baseline: Callable[[], Any]) -> float:
    """Shows both fits, and returns the baseline's time over ours."""
    best_count = min({1, CORES}, key=lambda count: turn(baseline, count)[0])
    (ours, _), (seconds, (coef, objective)) = in_turns(fit_of(model, data), (baseline, best_count))
    show("groupmtl", ours, model.coef_, model.objective_, data, ours)
    show(label, seconds, coef, objective, data, ours)
    return seconds / ours


def test_error(coef: np.ndarray, data: Bunch) -> float:
    margins = np.einsum("ij,ij->i", data.X_test, coef[data.task_test])
    return float(
        np.mean((margins > 0) != data.y_test if data.get("classify") else (margins - data.y_test) ** 2)
    )


def show(label: str, seconds: float, coef: np.ndarray, objective: float, data: Bunch, ours: float) -> None:
    figures = f"objective {objective:<14.8g} held-out error {test_error(coef, data):.4f}"
    print(f"  {label:<22}{1e3 * seconds:10.1f} ms  {figures}  {seconds / ours:7.1f}× ours", flush=True)


def demo_model(**params: Any) -> HTEMTLClassifier:
    return HTEMTLClassifier(**vars(DEMO), **PLAIN, **params)


def compare_htemtl(
    n_layers: int, label: str, baseline: Callable[..., Any], options: argparse.Namespace
) -> None:
    ratios = []
    for size in SIZES:
        print(size)
        data = paper_split(size, options.data, options.seed)
        tasks = numpy_htemtl.Tasks(data.X, data.y, data.task.max() + 1)
        try:
            ratios.append(race(demo_model(n_layers=n_layers), data, label, partial(baseline, tasks, DEMO)))
        except TimeoutError:
            print(f"  {label} did not finish in {options.patience:.0f} s")
    print(f"geometric mean: {statistics.geometric_mean(ratios):.1f}×")


def closed_form(options: argparse.Namespace) -> None:
    compare_htemtl(1, "NumPy closed form", numpy_htemtl.closed_form, options)


def factored(options: argparse.Namespace) -> None:
    compare_htemtl(2, "NumPy factored form", numpy_htemtl.factored_form, options)


def algorithms(options: argparse.Namespace) -> None:
    for n_layers, number in ((1, 2), (2, 1)):
        baseline = partial(getattr(numpy_paper_algorithms, f"algorithm_{number}"), seconds=options.patience)
        compare_htemtl(n_layers, f"NumPy Algorithm {number}", baseline, options)


def trace_norm(options: argparse.Namespace) -> None:
    poster = make_bigmtl_regression(random_state=options.seed)
    larger = make_bigmtl_regression(
        n_features=60, group_sizes=[100] * 3, n_train=40, random_state=options.seed
    )
    cases = [("poster, one group", poster, False, 1.0), ("poster, true groups", poster, True, 1.0)]
    cases.append(("300 tasks of 40 rows × 60, true groups", larger, True, 3.0))
    if options.data:
        school = paper_split("school", options.data, options.seed)
        center, spread, level = school.X.mean(axis=0), school.X.std(axis=0), school.y.mean()
        school.X, school.X_test = (school.X - center) / spread, (school.X_test - center) / spread
        school.y, school.y_test = school.y - level, school.y_test - level
        cases.append(("School, standardised, one group", school, False, 1000.0))
    ratios = []
    for name, data, grouped, lam in cases:
        print(name)
        groups = data.groups if grouped else np.zeros(data.task.max() + 1)
        model = GroupTraceNormRegressor(lam=lam, known_groups=groups, **PLAIN)
        baseline = partial(
            accelerated_proximal_gradient, data.X, data.y, data.task, groups, lam, model.eps, model.tol
        )
        ratios.append(race(model, data, "NumPy, accelerated", baseline))
    print(f"geometric mean: {statistics.geometric_mean(ratios):.1f}×, each to a gap of {model.tol}")


def threads(options: argparse.Namespace) -> None:
    cases = [(size, demo_model(), paper_split(size, options.data, options.seed)) for size in SIZES]
    cases.append(("awa2-size, two layers", demo_model(n_layers=2), cases[-1][2]))
    cases.append(
        ("poster", HTEMTLRegressor(lam=1, gamma=1, beta=0.01), make_bigmtl_regression(random_state=0))
    )
    for name, model, data in cases:
        counts = [2**power for power in range(CORES.bit_length())]
        times = [t for t, _ in in_turns(*(fit_of(clone(model).set_params(n_jobs=n), data) for n in counts))]
        cells = (
            f"{n} threads {1e3 * t:7.1f} ms ({times[0] / t:.2f}×)" for n, t in zip(counts, times, strict=True)
        )
        print(f"  {name:<24}", *cells, flush=True)


def fit_each(models: list[Any], parts: list[tuple[np.ndarray, ...]]) -> None:
    for model in models:
        for X, y, task in parts:
            model.fit(X, y, task=task)


def path(options: argparse.Namespace) -> None:
    """The same strengths on the same folds: as one search, and as a fit from scratch on each."""
    poster = make_bigmtl_regression(random_state=options.seed)
    gammas = np.geomspace(0.01, 1, 15)
    cases = [
        (size, demo_model(), "gamma", gammas, paper_split(size, options.data, options.seed)) for size in SIZES
    ]
    cases.append(
        ("poster, trace norm", GroupTraceNormRegressor(**PLAIN), "lam", np.geomspace(0.1, 10, 15), poster)
    )
    for name, model, strength, values, data in cases:
        folds = list(TaskKFold(5, random_state=0).split(data.X, data.y, data.task))
        parts = [(data.X[rows], data.y[rows], data.task[rows]) for rows, _ in folds]
        search = clone(model).set_params(**{strength: values}, cv=folds)
        singles = [clone(model).set_params(**{strength: value}) for value in values]
        (warm, _), (cold, _) = in_turns(fit_of(search, data), (partial(fit_each, singles, parts), CORES))
        print(
            f"  {name:<22} search {warm:6.3f} s, cold fits {cold:6.3f} s: {warm / cold:.2f} of the cost",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (closed_form, factored, trace_norm, threads, path, algorithms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, help="the folder of docs/league.md, for School")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=600, help="seconds allowed to a paper's algorithm")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {', '.join(sorted(unknown))}")
    print(f"{CORES} cores, {INSTRUCTION_SET}")
    for name in options.parts or parts:
        print(f"\n== {name}")
        parts[name](options)


if __name__ == "__main__":
    main()
