"""Ten features of a thousand, for ten targets on 100 rows: python bench/sparse_selection.py [PROBLEMS]

Slopes and noise are standard normal. The error is the test RMSE over that of the training mean, averaged over
the targets. A cell is the mean over the problems, and the range.
"""

import sys
import warnings

import numpy as np
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.utils import Bunch

from groupmtl import AutoMTLRegressor, JointLassoRegressor
from measuring import print_row
from target_data import measure

ROWS, TEST_ROWS, FEATURES, TARGETS, USED = 100, 1000, 1000, 10, 10
MODELS = {
    "JointLasso": JointLassoRegressor(random_state=0),
    "JointLasso, relax=0": JointLassoRegressor(relax=0, random_state=0),
    "AutoMTL": AutoMTLRegressor(random_state=0),
    "MultiTaskLassoCV": MultiTaskLassoCV(alphas=30, eps=1e-2, tol=1e-3),
}


def problem(seed: int) -> Bunch:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS + TEST_ROWS, FEATURES))
    Y = X[:, :USED] @ rng.standard_normal((USED, TARGETS)) + rng.standard_normal((len(X), TARGETS))
    return Bunch(X=X[:ROWS], Y=Y[:ROWS], X_test=X[ROWS:], Y_test=Y[ROWS:])


def main() -> None:
    print_row("Model", "Error", "True features", "All features", "Seconds")
    for name, model in MODELS.items():
        results = []
        for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 10):
            with warnings.catch_warnings(action="ignore"):
                error, seconds = measure(model, problem(seed))
            selected = model.coef_.any(axis=0)
            results.append([error, selected[:USED].sum(), selected.sum(), seconds])
        print_row(name, *(f"{c.mean():.3g} ({c.min():.3g} to {c.max():.3g})" for c in np.transpose(results)))


if __name__ == "__main__":
    main()
