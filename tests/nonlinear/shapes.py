"""Grouped rows whose margin is a known function of the features."""

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch

import groupmtl

FAMILIES = ["gaussian", "student", "poisson", "negative_binomial", "binary"]


def wave(X, task):
    return np.sin(2 * X[:, 0]) + 0.5 * X[:, 1]


def steps(X, task):
    """A box in three columns, which no sum of smooth functions of one or two of them gives."""
    return 2.5 * ((X[:, 0] > -0.5) & (X[:, 1] < 0.7) & (np.abs(X[:, 2]) < 1.2)) - 1


def line(X, task):
    return X[:, 0] - 0.5 * X[:, 1]


def draw(shape, n_tasks=20, n_rows=30, family="gaussian", seed=0, noise=0.3, first_task=0):
    """The tasks' levels do not depend on the seed."""
    rng, task = np.random.RandomState(seed), np.repeat(first_task + np.arange(n_tasks), n_rows)
    X = rng.uniform(-2, 2, (len(task), 3))
    margin = shape(X, task) + 0.6 * np.random.RandomState(99).standard_normal(1000)[task]
    if family == "binary":
        margin = 2 * margin
        mean = expit(margin)
        y = (rng.random_sample(len(task)) < mean).astype(int)
    elif family in ("poisson", "negative_binomial"):
        margin = margin + 1
        mean = np.exp(margin)
        y = rng.poisson(mean * (1 if family == "poisson" else rng.gamma(8, 1 / 8, len(task))))
    else:
        mean = margin
        y = mean + noise * (
            rng.standard_t(3, len(task)) if family == "student" else rng.standard_normal(len(task))
        )
    return Bunch(X=X, y=y, task=task, margin=margin, mean=mean, family=family)


def fitted(data, nonlinear, name="Hierarchical", sample_weight=None, **params):
    params = {"nonlinear": nonlinear, "random_state": 0, "unknown_task": "ignore"} | params
    if data.family == "binary":
        model = getattr(groupmtl, name + "Classifier")(**params)
    else:
        model = getattr(groupmtl, name + "Regressor")(family=data.family, **params)
    return model.fit(data.X, data.y, sample_weight, task=data.task)


def error(model, data):
    """The root mean square error of the margins."""
    if data.family == "binary":
        margins = model.decision_function(data.X, task=data.task)
    else:
        margins = model.predict(data.X, task=data.task)
        margins = margins if data.family in ("gaussian", "student") else np.log(margins)
    return float(np.sqrt(np.mean(np.square(margins - data.margin))))


def coverage(model, data, kind="observation"):
    low, high = model.predict_interval(data.X, task=data.task, kind=kind).T
    truth = data.y if kind == "observation" else data.mean
    return float(np.mean((low <= truth) & (truth <= high)))
