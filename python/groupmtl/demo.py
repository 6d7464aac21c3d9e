"""`python -m groupmtl.demo`: 45 small problems, one for each pair of scikit-learn's handwritten digits."""

import time

import numpy as np
from sklearn.datasets import load_digits

import groupmtl
from groupmtl._support.native import INSTRUCTION_SET
from groupmtl.datasets import one_vs_one_tasks
from groupmtl.metrics import error_rate

__all__ = ["main"]

_ROWS_PER_DIGIT = 3


def main() -> None:
    X, y = load_digits(return_X_y=True)
    data = one_vs_one_tasks(X / 16, y, n_train=_ROWS_PER_DIGIT, n_test=100, random_state=0)
    names = np.array([f"{first}v{second}" for first, second in data.pairs])
    print(f"groupmtl {groupmtl.__version__}, instruction set {INSTRUCTION_SET}")
    print(
        f"{len(names)} tasks that each tell two digits apart, from {2 * _ROWS_PER_DIGIT} images of 64 pixels"
    )

    print(f"\n{'':<28}{'held-out error':>14}{'fit, search included':>24}")
    models = {
        "AutoMTL": groupmtl.AutoMTLClassifier(random_state=0),
        "HTEMTL": groupmtl.HTEMTLClassifier(random_state=0),
        "Independent (single-task)": groupmtl.IndependentClassifier(random_state=0),
    }
    for label, model in models.items():
        start = time.perf_counter()
        model.fit(data.X, data.y, task=names[data.task])
        seconds = time.perf_counter() - start
        error = error_rate(data.y_test, model.predict(data.X_test, task=names[data.task_test]))
        print(f"{label:<28}{error:>14.1%}{seconds:>22.2f} s", flush=True)

    model = models["AutoMTL"]
    groups = model.task_groups()
    if not groups.any():
        # Pairs overlap in their digits, so they shade into each other rather than fall apart.
        print("\nAutoMTL finds no separate groups of tasks. The closest five, by task_groups(5):")
        groups = model.task_groups(5)
    else:
        print("\nAutoMTL's groups of tasks:")
    for group in np.unique(groups):
        print(f"  {group}:", *model.tasks_[groups == group])


if __name__ == "__main__":
    main()
