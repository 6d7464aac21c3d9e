"""Small problems, and their objectives written without the library."""

import cvxpy as cp
import numpy as np
from sklearn.utils import Bunch

# The papers' objectives have no intercept, shared mean or scaling.
PLAIN = {"fit_intercept": False, "share_mean": False, "standardize": False}


def low_rank_tasks(classify=False, n_tasks=5, n_features=6, rows=(8, 20), seed=0):
    """Tasks of unequal size whose coefficients have rank 2, with sample weights."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rng.integers(*rows, n_tasks))
    X = rng.standard_normal((len(task), n_features))
    coef = rng.standard_normal((n_tasks, 2)) @ rng.standard_normal((2, n_features))
    signal = np.sum(X * coef[task], axis=1) + rng.standard_normal(len(task))
    y = (signal > 0).astype(float) if classify else signal
    weight = rng.uniform(0.5, 2, len(task))
    return Bunch(
        X=X, y=y, task=task, weight=weight, classify=classify, n_tasks=n_tasks, n_features=n_features
    )


def fit(model, data):
    return model.fit(data.X, data.y, data.weight, task=data.task)


def row_factors(data, reduction):
    return data.weight / (np.bincount(data.task, data.weight)[data.task] if reduction == "mean" else 1)


def loss(data, W, reduction, intercepts=None):
    """W is features × tasks."""
    margins = np.sum(data.X * W.T[data.task], axis=1) + (0 if intercepts is None else intercepts[data.task])
    rows = np.logaddexp(0, margins) - data.y * margins if data.classify else (margins - data.y) ** 2 / 2
    return row_factors(data, reduction) @ rows


def convex_loss(data, margins, reduction):
    rows = (
        cp.logistic(margins) - cp.multiply(data.y, margins) if data.classify else (margins - data.y) ** 2 / 2
    )
    return row_factors(data, reduction) @ rows


def minimum(objective):
    problem = cp.Problem(cp.Minimize(objective))
    # With its default steps, of 0.99, Clarabel stalls short of its tolerance on one problem on aarch64.
    problem.solve(solver=cp.CLARABEL, max_step_fraction=0.9)
    assert problem.status == cp.OPTIMAL
    return problem.value


def nuclear_norm(matrix):
    return np.linalg.norm(matrix, "nuc")


def expression_cost(W, Z, L, lam, gamma):
    return lam / 2 * np.sum((W - W @ Z - L @ W) ** 2) + gamma * (nuclear_norm(Z) + nuclear_norm(L))


def finite_differences(function, at, step=1e-6):
    gradient = np.empty(at.shape)
    for index in np.ndindex(at.shape):
        shift = np.zeros(at.shape)
        shift[index] = step
        gradient[index] = (function(at + shift) - function(at - shift)) / (2 * step)
    return gradient
