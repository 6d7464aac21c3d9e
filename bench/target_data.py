"""Seven sets with one X and many targets, and their peer. docs/data.md describes them."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskElasticNetCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from measuring import Figures, processor_seconds

TARGET_SETS = ("andro", "atp1d", "gdsc", "jura", "mice", "oes97", "wq")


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


def elastic_net(data: Bunch) -> Figures:
    """scikit-learn's multi-task elastic net, on standardised features and targets. Needs version 1.7."""
    folds = KFold(5, shuffle=True, random_state=0)
    search = MultiTaskElasticNetCV(l1_ratio=[0.1, 0.5], alphas=30, eps=1e-2, tol=1e-3, cv=folds)
    model = TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return measure(model, data)
