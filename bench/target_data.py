"""Seven sets with one X and many targets, and their peers. docs/league.md describes them."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, MultiTaskElasticNetCV, MultiTaskLassoCV, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from measuring import Figures, processor_seconds

TARGET_SETS = ("andro", "atp1d", "gdsc", "jura", "mice", "oes97", "wq")
_PATH = {"alphas": 30, "eps": 1e-2, "tol": 1e-3, "cv": KFold(5, shuffle=True, random_state=0)}


def read_targets(folder: Path, name: str) -> Bunch:
    with np.load(folder / "targets" / f"{name}.npz") as arrays:
        X, Y, test = arrays["X"].astype(float), arrays["Y"].astype(float), arrays["test"]
    return Bunch(X=X[~test], Y=Y[~test], X_test=X[test], Y_test=Y[test])


def measure(model: object, data: Bunch) -> Figures:
    """The loss is the mean over targets of the test RMSE, divided by that of the training mean."""
    seconds = processor_seconds(lambda: model.fit(data.X, data.Y))
    errors = (data.Y_test - each for each in (model.predict(data.X_test), data.Y.mean(axis=0)))
    ours, constant = (np.linalg.norm(each, axis=0) for each in errors)
    return Figures(float(np.mean(ours / constant)), seconds)


def _standardised(search: object, data: Bunch) -> Figures:
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return measure(model, data)


def ridge(data: Bunch) -> Figures:
    return _standardised(RidgeCV(np.logspace(-3, 5, 33), alpha_per_target=True), data)


def pls(data: Bunch) -> Figures:
    ranks = {"n_components": [rank for rank in (1, 2, 3, 5, 8, 12, 20) if rank <= data.X.shape[1]]}
    search = GridSearchCV(PLSRegression(), ranks, scoring="neg_mean_squared_error", cv=_PATH["cv"])
    return _standardised(search, data)


def lasso(data: Bunch) -> Figures:
    return _standardised(MultiOutputRegressor(LassoCV(**_PATH)), data)


def multi_task_lasso(data: Bunch) -> Figures:
    return _standardised(MultiTaskLassoCV(**_PATH), data)


def elastic_net(data: Bunch) -> Figures:
    """The multi-task one."""
    return _standardised(MultiTaskElasticNetCV(l1_ratio=[0.1, 0.5], **_PATH), data)


# scikit-learn's, on standardised features and targets. They need version 1.7.
LINEAR_PEERS = {
    peer.__name__.replace("_", "-"): peer for peer in (ridge, pls, lasso, multi_task_lasso, elastic_net)
}
