"""The multi-task lasso's path, beside its peers': python bench/sparse_paths.py --data FOLDER [SET ...]

The path has 30 strengths, from the one that selects nothing down to a hundredth of it, on standardised X and
Y. Every solver must bring the duality gap, as computed here, under 1e-4 of the objective at each. Their
tolerances mean different things, so each is tightened in steps until it does, and only that run is timed. A
cell is its processor seconds on one thread, and its worst gap. A peer that takes 10 seconds and twice
JointLasso's time is stopped, and counts with that time. Needs skglm, celer and R's glmnet.
"""

import math
import resource
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import lasso_path
from sklearn.preprocessing import scale

from groupmtl import JointLassoRegressor
from groupmtl._input.raw import RawData
from groupmtl._solvers.lasso import LassoPath, Strengths
from measuring import print_ratios, print_row, processor_seconds, read_options
from target_data import read_targets

SETS = ("gdsc", "oes97", "mice", "synthetic")
GAP, MOST_TRIES = 1e-4, 10
LEAST_LIMIT, PATIENCE = 10.0, 2
# The seconds, and each strength's slopes as (targets, features).
Run = tuple[float, list[Any]]


def synthetic(rows: int = 500, features: int = 20_000, targets: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring features correlate by 0.5. Fifty matter, and explain nine tenths of each target."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((features, rows))
    for j in range(1, features):
        X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    means = X[rng.choice(features, 50, replace=False)].T @ rng.standard_normal((50, targets))
    return X.T, means + means.std() / 3 * rng.standard_normal(means.shape)


def strengths(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return np.linalg.norm(X.T @ Y, axis=1).max() / len(X) * np.geomspace(1, 0.01, 30)


def gap(X: np.ndarray, Y: np.ndarray, alpha: float, slopes: Any) -> float:
    slopes = slopes.toarray() if sparse.issparse(slopes) else slopes
    residual, lam = Y - X @ slopes.T, alpha * len(X)
    primal = np.square(residual).sum() / 2 + lam * np.linalg.norm(slopes, axis=0).sum()
    feasible = residual / max(1, np.linalg.norm(X.T @ residual, axis=1).max() / lam)
    return float(1 - (feasible * (Y - feasible / 2)).sum() / primal)


def timed(path: Callable[[], list[np.ndarray]], limit: float) -> Run:
    slopes: list[np.ndarray] = []
    signal.setitimer(signal.ITIMER_PROF, limit)
    seconds = processor_seconds(lambda: slopes.extend(path()))
    signal.setitimer(signal.ITIMER_PROF, 0)
    return seconds, slopes


def ours(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float, limit: float) -> Run:
    """As a search runs it, with the reading of the input."""

    def path() -> list[np.ndarray]:
        model = JointLassoRegressor(scale_targets=False)
        data = model._read_training(RawData(X, Y, None, None), None)[1].data
        (problem,) = model._start(data, {"standardize": False, "share_mean": False}).problems
        solver = LassoPath(problem, np.ones((Y.shape[1], 1)))
        return [
            sparse.csc_array(solver.solve(Strengths(len(X) * each), tol, 10**6).point[:-1, :-1])
            for each in alphas
        ]

    return timed(path, limit)


def scikit_learn(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float, limit: float) -> Run:
    return timed(
        lambda: list(np.moveaxis(lasso_path(X, Y, alphas=alphas, tol=tol, max_iter=10**6)[1], 2, 0)), limit
    )


@cache
def compiled_skglm() -> Any:
    sys.modules["coverage"] = None  # Numba would take this folder's coverage.py for the package
    from skglm import MultiTaskLasso

    model, (X, Y) = MultiTaskLasso(fit_intercept=False, max_iter=1000), synthetic(30, 100, 3)
    model.path(np.asfortranarray(X), np.asfortranarray(Y), strengths(X, Y)[::10])
    return model


def skglm(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float, limit: float) -> Run:
    model = compiled_skglm().set_params(tol=tol)
    return timed(lambda: list(np.moveaxis(model.path(X, Y, alphas)[1], 2, 0)), limit)


def celer(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float, limit: float) -> Run:
    from celer.homotopy import mtl_path

    return timed(
        lambda: list(np.moveaxis(mtl_path(X, Y, alphas=alphas, tol=tol, max_iter=1000)[1], 2, 0)), limit
    )


def glmnet(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float, limit: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "Y": Y, "alphas": alphas}.items():
            values.T.tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_name("glmnet.R")), folder, str(len(X)), str(tol)]
        most = math.ceil(limit) + 3  # R needs less than that to start
        done = subprocess.run(
            command,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (most, most)),
        )
        if done.returncode == -signal.SIGKILL:
            raise TimeoutError
        done.check_returncode()
        seconds = float(done.stdout)
        return seconds, list(np.fromfile(Path(folder, "slopes")).reshape(len(alphas), Y.shape[1], -1))


class Solver(NamedTuple):
    solve: Callable[[np.ndarray, np.ndarray, np.ndarray, float, float], Run]
    first_tol: float
    power: int = 1  # its tolerance goes as this power of the gap


SOLVERS = {
    "JointLasso": Solver(ours, GAP),
    "scikit-learn": Solver(scikit_learn, GAP / 2),
    "skglm": Solver(skglm, 1e-5),
    "celer": Solver(celer, GAP / 2),
    "glmnet": Solver(glmnet, 1e-10, power=2),
}


@cache
def standardised(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, Y and the strengths."""
    X, Y = synthetic() if name == "synthetic" else attrgetter("X", "Y")(read_targets(folder, name))
    X, Y = np.asfortranarray(scale(X)), np.asfortranarray(scale(Y))
    return X, Y, strengths(X, Y)


def attempt(solver: str, folder: Path, name: str, tol: float, limit: float) -> tuple[float, float, float]:
    """The seconds, the worst gap and the extra megabytes. It needs a process that the time limit may end."""
    (X, Y, alphas), before = standardised(folder, name), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with warnings.catch_warnings(action="ignore"):
        seconds, slopes = SOLVERS[solver].solve(X, Y, alphas, tol, limit)
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    return seconds, max(gap(X, Y, *pair) for pair in zip(alphas, slopes, strict=True)), extra


def measure(solver: str, folder: Path, name: str, limit: float) -> tuple[float, str]:
    """The seconds of the first run that is good enough, or a lower bound on them, and the table's cell."""
    tol = SOLVERS[solver].first_tol
    for _ in range(MOST_TRIES):
        try:
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                seconds, worst, extra = process.submit(attempt, solver, folder, name, tol, limit).result()
        except (BrokenProcessPool, TimeoutError):
            return limit, f"over {limit:.3g}"
        if worst <= GAP:
            return seconds, f"{seconds:.3g} ({worst:.0e})" + f", {extra:.0f} MB" * (solver == "JointLasso")
        # No gap falls faster than this, so the step cannot overshoot by much.
        tol /= max(1.1 * worst / GAP, 1.5) ** SOLVERS[solver].power
    return seconds, f"over {seconds:.3g} ({worst:.0e})"


def main() -> None:
    options, ratios = read_options(__doc__, list(SOLVERS)), {}
    peers = [solver for solver in options.models if solver != "JointLasso"]
    if "skglm" in peers:
        compiled_skglm()
    print_row("Set", "JointLasso", *peers)
    for name in (name for name in options.names or SETS if name not in options.skip):
        standardised(options.data, name)  # once, for all the processes
        own, cell = measure("JointLasso", options.data, name, limit=3600)
        results = [measure(peer, options.data, name, max(LEAST_LIMIT, PATIENCE * own)) for peer in peers]
        print_row(name, cell, *(cell for _, cell in results))
        if results:
            ratios[name] = min(results)[0] / own
    print_ratios("The fastest peer's time over JointLasso's", ratios)


if __name__ == "__main__":
    main()
