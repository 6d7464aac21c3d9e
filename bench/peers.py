"""What users would pick instead of groupmtl. A peer maps a split to test predictions and its fit's seconds.

They need `apt-get install r-cran-lme4 r-cran-glmmtmb` and `pip install lightgbm gpboost`, and get
standardised features.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import qr
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

Result = tuple[np.ndarray, float]
Columns = dict[str, np.ndarray]
_STRENGTHS = np.logspace(-3, 4, 15)


def standardised(data: Bunch) -> Bunch:
    scaler = StandardScaler().fit(data.X)
    return Bunch(**{**data, "X": scaler.transform(data.X), "X_test": scaler.transform(data.X_test)})


def _linear(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, classify: bool) -> np.ndarray:
    if not classify:
        if len(y) == 1:
            return np.full(len(X_test), y[0])
        return RidgeCV(_STRENGTHS).fit(X, y).predict(X_test)
    rarer = min(y.sum(), len(y) - y.sum())
    if rarer < 2:  # too few to validate on: Laplace's rule of succession
        return np.full(len(X_test), (y.sum() + 1) / (len(y) + 2))
    model = LogisticRegressionCV(
        Cs=1 / _STRENGTHS[::-2],
        cv=min(rarer, 5),
        scoring="neg_log_loss",
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    return model.fit(X, y).predict_proba(X_test)[:, 1]


def pooled(data: Bunch) -> Result:
    start = time.perf_counter()
    return _linear(data.X, data.y, data.X_test, data.classify), time.perf_counter() - start


def per_task(data: Bunch) -> Result:
    start, predictions = time.perf_counter(), np.empty(len(data.y_test))
    for task in np.unique(data.task_test):
        train, test = data.task == task, data.task_test == task
        predictions[test] = _linear(data.X[train], data.y[train], data.X_test[test], data.classify)
    return predictions, time.perf_counter() - start


def boosted_trees(data: Bunch) -> Result:
    """The task is a categorical feature, trees have 8 leaves, and five folds choose the number of rounds."""
    import lightgbm

    start = time.perf_counter()
    objective = "binary" if data.classify else "regression"
    params = {"objective": objective, "num_leaves": 8, "learning_rate": 0.05, "verbose": -1, "seed": 0}
    params |= {"min_data_in_leaf": 5, "min_data_per_group": 5}

    def rows() -> Any:
        return lightgbm.Dataset(np.column_stack([data.task, data.X]), data.y, categorical_feature=[0])

    splitter = (StratifiedKFold if data.classify else KFold)(5, shuffle=True, random_state=0)
    folds = list(splitter.split(data.X, data.y))
    stop = lightgbm.early_stopping(50, verbose=False)
    curve = next(iter(lightgbm.cv(params, rows(), 2000, folds=folds, callbacks=[stop]).values()))
    model = lightgbm.train(params, rows(), len(curve))
    seconds = time.perf_counter() - start
    return np.asarray(model.predict(np.column_stack([data.task_test, data.X_test]))), seconds


@cache
def _r_process() -> Any:
    """One for all fits, as loading lme4 takes longer than most of them."""
    command = ["Rscript", Path(__file__).with_name("lme4.R")]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=one_thread)


def mixed_model(train: Columns, test: Columns, random: str, family: str) -> Result:
    """Runs lme4.R, which says what the columns are. R's start is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        for name, columns in (("train.csv", train), ("test.csv", test)):
            table = np.column_stack(list(columns.values()))
            np.savetxt(Path(folder, name), table, "%.17g", ",", header=",".join(columns), comments="")
        r = _r_process()
        print(random, family, folder, sep="\t", file=r.stdin, flush=True)
        result = np.array(r.stdout.readline().split(), dtype=float)
    if not result.size:
        raise RuntimeError("lme4 failed; R's message is above.")
    return result[1:], float(result[0])


def lme4(data: Bunch, effects: str) -> Result:
    """`(1 | task)` for "intercepts", and `(1 + x || task)` for "slopes"."""
    names = [f"x{j}" for j in range(data.X.shape[1])]
    train, test = (
        {
            "y": data["y" + part],
            "task": data["task" + part],
            **dict(zip(names, data["X" + part].T, strict=True)),
        }
        for part in ("", "_test")
    )
    random = f"(1 + {' + '.join(names)} || task)" if effects == "slopes" else "(1 | task)"
    return mixed_model(train, test, random, "binomial" if data.classify else "gaussian")


def gpboost_mixed_model(data: Bunch) -> Result:
    """The same model as lme4's with random slopes. GPBoost needs fixed effects of full rank."""
    import gpboost

    def with_ones(X: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(X)), X])

    _, triangle, pivots = qr(with_ones(data.X), mode="economic", pivoting=True)
    fixed = np.sort(pivots[np.abs(np.diag(triangle)) > 1e-8 * abs(triangle[0, 0])])
    varying = data.X.std(axis=0) > 0
    start = time.perf_counter()
    model = gpboost.GPModel(
        group_data=data.task,
        group_rand_coef_data=data.X[:, varying],
        ind_effect_group_rand_coef=[1] * varying.sum(),
        likelihood="bernoulli_logit" if data.classify else "gaussian",
        matrix_inversion_method="cholesky",  # exact, and here faster than its iterative default
    )
    model.fit(data.y, with_ones(data.X)[:, fixed])
    seconds = time.perf_counter() - start
    predicted = model.predict(
        group_data_pred=data.task_test,
        group_rand_coef_data_pred=data.X_test[:, varying],
        X_pred=with_ones(data.X_test)[:, fixed],
    )
    return predicted["mu"], seconds


PEERS: dict[str, Callable[[Bunch], Result]] = {
    "Pooled linear": pooled,
    "Linear per task": per_task,
    "LightGBM": boosted_trees,
    "lme4 intercepts": partial(lme4, effects="intercepts"),
    "lme4 slopes": partial(lme4, effects="slopes"),
    "GPBoost slopes": gpboost_mixed_model,
}
