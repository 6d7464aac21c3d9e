"""Tasks drawn from a family, as a problem of the core and as CVXPY's."""

import cvxpy as cp
import numpy as np

from core.cases import FAMILIES
from groupmtl._support.native import core


class Tasks:
    """With weights and offsets. Each task has a free intercept, near its entry of `levels`."""

    def __init__(self, name, n_tasks=4, n_features=5, rows=25, levels=0.0, seed=0):
        rng = self.rng = np.random.default_rng(seed)
        self.name, (self.family, distribution) = name, FAMILIES[name]
        self.shape, n = (n_tasks + 1, n_features + 1), n_tasks * rows
        self.task = np.repeat(np.arange(n_tasks), rows)
        self.X = rng.standard_normal((n, n_features)) + 0.5 * rng.standard_normal((n, 1))
        coef = (
            rng.standard_normal((n_tasks, 2)) @ rng.standard_normal((2, n_features)) / (4 * n_features) ** 0.5
        )
        self.weights, self.offsets = rng.uniform(0.5, 2, n), rng.uniform(-1, 1, n)
        margins = (self.X * coef[self.task]).sum(axis=1) + np.broadcast_to(levels, n_tasks)[self.task]
        self.y = 1.0 * distribution(margins + self.offsets).rvs(random_state=rng)
        rest = np.arange(n), rows * np.arange(n_tasks + 1), self.y, self.weights, self.family, self.offsets
        self.term = core.dense_term(self.X, *rest, None)
        self.problem = self.scaled(1.0)

    def scaled(self, factor):
        """The problem with every feature multiplied by `factor`."""
        none, each = np.zeros(self.shape[1]), np.ones(self.shape[0] - 1)
        return core.Problem(self.term, none[1:], np.append(none[1:] + factor, 1), none, none, each, 0 * each)

    def zeros(self):
        return np.zeros(self.shape)

    def random_point(self):
        return np.pad(self.rng.standard_normal(self.shape)[:-1], ((0, 1), (0, 0)))

    def convex_loss(self):
        """W, tasks × features, and the loss."""
        y, V = self.y, cp.Variable((self.shape[0] - 1, self.shape[1]))
        m = cp.sum(cp.multiply(self.X, V[self.task, :-1]), axis=1) + V[self.task, -1] + self.offsets
        rows = {
            "gaussian": lambda: (m - y) ** 2 / 2,
            "logistic": lambda: cp.logistic(m) - cp.multiply(y, m),
            "poisson": lambda: cp.exp(m) - cp.multiply(y, m),
            "negative_binomial": lambda: (
                cp.multiply(y + self.family.shape(), cp.logistic(m - np.log(self.family.shape())))
                - cp.multiply(y, m)
            ),
        }[self.name]()
        # The core's losses differ from these by a constant.
        loss, V.value = self.weights @ rows, np.zeros(V.shape)
        return V[:, :-1], loss + (self.problem.evaluate(self.zeros())[0] - loss.value)
