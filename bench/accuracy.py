"""HTEMTL with "auto" strengths beside single-task learning: python bench/accuracy.py --data FOLDER

Strengths are selected on the validation rows where the protocol has them, and by five folds on School.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import groupmtl
from groupmtl._support.native import INSTRUCTION_SET
from groupmtl.metrics import error_rate, rmse
from real_data import paper_split

LAYERS = {"school": 1, "fashion-mnist": 1, "synthetic": 2}


def measure(case: str, name: str, params: dict, folder: Path, seed: int) -> tuple[float, float]:
    data = paper_split(case, folder, seed)
    model = getattr(groupmtl, name + ("Classifier" if data.classify else "Regressor"))(
        random_state=seed, **params
    )
    held_out = {key: data[key] for key in ("X_val", "y_val", "task_val") if data.classify}
    start = time.perf_counter()
    model.fit(data.X, data.y, task=data.task, **held_out)
    seconds = time.perf_counter() - start
    predicted = model.predict(data.X_test, task=data.task_test)
    return (error_rate if data.classify else rmse)(data.y_test, predicted), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of docs/league.md")
    parser.add_argument("--cases", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print(
        f"Held-out RMSE on School and error rate elsewhere, mean of {options.seeds} seeds; {INSTRUCTION_SET}"
    )
    for case in options.cases:
        for name, params in (("Independent", {}), ("HTEMTL", {"n_layers": LAYERS[case]})):
            runs = [measure(case, name, params, options.data, seed) for seed in range(options.seeds)]
            errors, seconds = np.transpose(runs)
            label = name + (", two layers" if params.get("n_layers") == 2 else "")
            error = f"{errors.mean():8.4f} ± {errors.std():.4f}"
            print(f"{case:<15}{label:<20}{error}   slowest fit {seconds.max():5.1f} s", flush=True)


if __name__ == "__main__":
    main()
