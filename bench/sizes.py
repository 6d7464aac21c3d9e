"""Hierarchical at four sizes, beside release 0.1.0: python bench/sizes.py --release FOLDER

FOLDER holds that release, as `pip install --no-deps --target FOLDER` leaves it. A cell is the test RMSE, and
the least processor seconds of some fits on one thread. The release takes minutes on the two wide cases, so
they are compared with its time on the first.
"""

import argparse
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd

from groupmtl import HierarchicalRegressor
from measuring import Figures, print_figures, print_row, processor_seconds

# Tasks, rows in each, features, and the levels of one more column of text.
CASES = {
    "10 features": (100, 50, 10, 0),
    "and 100 levels": (100, 50, 10, 100),
    "100 features": (100, 50, 100, 0),
    "10,000 tasks": (10_000, 20, 20, 0),
}
SMALL, LARGE = "10 features", "10,000 tasks"


def measure(case: str) -> Figures:
    """Every slope varies by task, which is the costliest truth."""
    n_tasks, n_rows, width, n_levels = CASES[case]
    rng, task = np.random.default_rng(0), np.tile(np.arange(n_tasks), n_rows + 10)
    X = pd.DataFrame(rng.normal(size=(len(task), width))).rename(columns=str)
    slopes = rng.normal(size=width) + 0.3 * rng.normal(size=(n_tasks, width))
    y = (X.to_numpy() * slopes[task]).sum(axis=1) + rng.normal(size=n_tasks)[task] + rng.normal(size=len(X))
    if n_levels:
        levels = rng.integers(n_levels, size=len(X))
        X["text"], y = [f"level {each}" for each in levels], y + rng.normal(size=n_levels)[levels]
    model, n = HierarchicalRegressor(), n_tasks * n_rows
    repeats = range(2 if case == LARGE else 5)
    seconds = min(processor_seconds(lambda: model.fit(X[:n], y[:n], task=task[:n])) for _ in repeats)
    return Figures(float(np.sqrt(np.mean((model.predict(X[n:], task=task[n:]) - y[n:]) ** 2))), seconds)


def measure_release(folder: str, case: str) -> Figures:
    command = [sys.executable, __file__, "--case", case]
    return Figures(*json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--release", metavar="FOLDER")
    choice.add_argument("--case", choices=CASES, help="measure one case of the installed package")
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options.case)))
        return
    release = {case: measure_release(options.release, case) for case in (SMALL, LARGE)}
    print_row("Case", "Now", "Release")
    now = {case: measure(case) for case in CASES}
    for case, figures in now.items():
        print_figures(case, {"now": figures} | ({"release": release[case]} if case in release else {}))
    for case, figures in now.items():
        base = case if case in release else SMALL
        print(f"{case}: {figures.seconds / release[base].seconds:.3f} of the release's time on {base}")


if __name__ == "__main__":
    main()
