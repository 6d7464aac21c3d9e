"""Hierarchical at four sizes, beside release 0.1.0: python bench/sizes.py --release FOLDER

FOLDER holds that release, as `pip install --no-deps --target FOLDER` leaves it. Times are processor seconds
on one thread, and the least of five for short fits. The release takes minutes on the two wide cases, so they
are compared with its time on the first.
"""

import argparse
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd

from groupmtl import HierarchicalRegressor
from measuring import Figures, print_row, processor_seconds

# Tasks, rows in each, features, and the levels of one more column of text.
CASES = {
    "10 features": (100, 50, 10, 0),
    "and 100 levels": (100, 50, 10, 100),
    "100 features": (100, 50, 100, 0),
    "10,000 tasks": (10_000, 20, 20, 0),
}
# How the tasks' slopes deviate. The groups are four planes.
TRUTHS = {
    "three slopes": lambda rng, n, d: 0.5 * rng.normal(size=(n, d)) * (np.arange(d) < 3),
    "all slopes": lambda rng, n, d: 0.3 * rng.normal(size=(n, d)),
    "groups": lambda rng, n, d: np.vstack(rng.normal(size=(4, n // 4, 2)) @ rng.normal(size=(4, 2, d))) / 2,
}
SMALL, LARGE = "10 features", "10,000 tasks"


def measure(case: str, truth: str) -> Figures:
    n_tasks, n_rows, width, n_levels = CASES[case]
    rng, task = np.random.default_rng(0), np.tile(np.arange(n_tasks), n_rows + 10)
    X = pd.DataFrame(rng.normal(size=(len(task), width))).rename(columns=str)
    slopes = rng.normal(size=width) + TRUTHS[truth](rng, n_tasks, width)
    y = (X.to_numpy() * slopes[task]).sum(axis=1) + rng.normal(size=n_tasks)[task] + rng.normal(size=len(X))
    if n_levels:
        levels = rng.integers(n_levels, size=len(X))
        X["text"], y = [f"level {each}" for each in levels], y + rng.normal(size=n_levels)[levels]
    model, n = HierarchicalRegressor(), n_tasks * n_rows
    repeats = range(5 if width * n_tasks <= 1000 else 1)
    seconds = min(processor_seconds(lambda: model.fit(X[:n], y[:n], task=task[:n])) for _ in repeats)
    return Figures(float(np.sqrt(np.mean((model.predict(X[n:], task=task[n:]) - y[n:]) ** 2))), seconds)


def measure_release(folder: str, case: str, truth: str) -> Figures:
    command = [sys.executable, __file__, "--only", case, truth]
    return Figures(*json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--release", metavar="FOLDER")
    choice.add_argument("--only", nargs=2, metavar=("CASE", "TRUTH"), help="measure the installed package")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(*options.only)))
        return
    print_row("What varies", "Case", "RMSE", "Seconds", "Release's RMSE", "Its seconds", "Ratio of times")
    for truth in TRUTHS:
        release = {case: measure_release(options.release, case, truth) for case in (SMALL, LARGE)}
        for case in CASES:
            now = measure(case, truth)
            ratio = now.seconds / release.get(case, release[SMALL]).seconds
            print_row(truth, case, *now, *release.get(case, ("", "")), ratio)


if __name__ == "__main__":
    main()
