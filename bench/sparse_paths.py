"""The multi-task lasso's path, beside its peers': python bench/sparse_paths.py --data FOLDER [SET ...]

The path has 30 strengths, from the one that selects nothing down to a hundredth of it, on standardised X and
Y. Every solver must bring the duality gap, as computed here, under 1e-4 of the objective at each. Their
tolerances mean different things, so each is tightened in steps until it does, and only that run is timed. A
cell is its processor seconds on one thread, and its worst gap. Needs skglm, celer and R's glmnet.
"""

import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.linear_model import lasso_path
from sklearn.preprocessing import scale

from groupmtl import JointLassoRegressor
from groupmtl._input.raw import RawData
from groupmtl._solvers.lasso import LassoPath, Strengths
from measuring import print_ratios, print_row, processor_seconds, read_options
from target_data import read_targets

SETS = ("gdsc", "oes97", "mice", "synthetic")
GAP, MOST_TRIES = 1e-4, 10
# The seconds, and each strength's slopes as (targets, features).
Run = tuple[float, list[np.ndarray]]


def synthetic(rows: int = 500, features: int = 20_000, targets: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring features correlate by 0.5. Fifty matter, and explain nine tenths of each target."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((features, rows))
    for j in range(1, features):
        X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    signal = X[rng.choice(features, 50, replace=False)].T @ rng.standard_normal((50, targets))
    return X.T, signal + signal.std() / 3 * rng.standard_normal(signal.shape)


def gap(X: np.ndarray, Y: np.ndarray, alpha: float, slopes: np.ndarray) -> float:
    residual, lam = Y - X @ slopes.T, alpha * len(X)
    primal = np.square(residual).sum() / 2 + lam * np.linalg.norm(slopes, axis=0).sum()
    feasible = residual / max(1, np.linalg.norm(X.T @ residual, axis=1).max() / lam)
    return float(1 - (feasible * (Y - feasible / 2)).sum() / primal)


def timed(path: Callable[[], list[np.ndarray]]) -> Run:
    slopes: list[np.ndarray] = []
    return processor_seconds(lambda: slopes.extend(path())), slopes


def ours(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float) -> Run:
    """As a search runs it, with the reading of the input."""

    def path() -> list[np.ndarray]:
        model = JointLassoRegressor()
        data = model._read_training(RawData(X, Y, None, None), None)[1].data
        (problem,) = model._start(data, {"standardize": False, "share_mean": False}).problems
        solver = LassoPath(problem, np.ones((Y.shape[1], 1)))
        return [solver.solve(Strengths(len(X) * each), tol, 10**6).point[:-1, :-1] for each in alphas]

    return timed(path)


def scikit_learn(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float) -> Run:
    return timed(lambda: list(np.moveaxis(lasso_path(X, Y, alphas=alphas, tol=tol, max_iter=10**6)[1], 2, 0)))


def skglm(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float) -> Run:
    from skglm import MultiTaskLasso

    model = MultiTaskLasso(tol=tol, fit_intercept=False, max_iter=1000)
    model.path(np.asfortranarray(X[:, :20]), Y, alphas[-2:])  # Numba compiles
    return timed(lambda: list(np.moveaxis(model.path(X, Y, alphas)[1], 2, 0)))


def celer(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float) -> Run:
    from celer.homotopy import mtl_path

    return timed(lambda: list(np.moveaxis(mtl_path(X, Y, alphas=alphas, tol=tol, max_iter=1000)[1], 2, 0)))


def glmnet(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, tol: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "Y": Y, "alphas": alphas}.items():
            values.T.tofile(Path(folder, name))
        command = ["Rscript", str(Path(__file__).with_name("glmnet.R")), folder, str(len(X)), str(tol)]
        seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
        return seconds, list(np.fromfile(Path(folder, "slopes")).reshape(len(alphas), Y.shape[1], -1))


# With the tolerance that each starts from.
SOLVERS = {
    "JointLasso": (ours, GAP),
    "scikit-learn": (scikit_learn, GAP / 2),
    "skglm": (skglm, 1e-4),
    "celer": (celer, GAP / 2),
    "glmnet": (glmnet, 1e-8),
}


def measure(solver: str, X: np.ndarray, Y: np.ndarray, alphas: np.ndarray) -> tuple[float, float]:
    """The seconds and the worst gap of the first run that is good enough."""
    solve, tol = SOLVERS[solver]
    for _ in range(MOST_TRIES):
        with warnings.catch_warnings(action="ignore"):
            seconds, slopes = solve(X, Y, alphas, tol)
        worst = max(gap(X, Y, *pair) for pair in zip(alphas, slopes, strict=True))
        if worst <= GAP:
            return seconds, worst
        # No gap falls faster than its tolerance, so this step cannot overshoot by much.
        tol /= max(1.1 * worst / GAP, 1.5)
    return np.inf, worst


def main() -> None:
    options, ratios = read_options(__doc__, list(SOLVERS)), {}
    print_row("Set", *options.models)
    for name in (name for name in options.names or SETS if name not in options.skip):
        if name == "synthetic":
            X, Y = synthetic()
        else:
            data = read_targets(options.data, name)
            X, Y = data.X, data.Y
        X, Y = np.asfortranarray(scale(X)), np.asfortranarray(scale(Y))
        alphas = np.linalg.norm(X.T @ Y, axis=1).max() / len(X) * np.geomspace(1, 0.01, 30)
        results = {solver: measure(solver, X, Y, alphas) for solver in options.models}
        print_row(name, *(f"{seconds:.3g} ({worst:.0e})" for seconds, worst in results.values()))
        if (own := results.pop("JointLasso", None)) and results:
            ratios[name] = min(results.values())[0] / own[0]
    print_ratios("The fastest peer's time over JointLasso's", ratios)


if __name__ == "__main__":
    main()
