"""Sizes measured on the training data, from which "auto" strengths take their ranges.

Each follows the units of the features and the target, so the choices of a search do not depend on them.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from groupmtl._data.problem import Problem
from groupmtl._selection.search import Ladder
from groupmtl._solvers.lasso import null_gradient
from groupmtl._solvers.ridge import solve_ridge
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# Ranges need only rough solutions.
_TOL, _MAX_ITER = 1e-4, 200


def singular_values(point: Floats) -> Floats:
    """Those of W that are not zero, descending."""
    return core.expressed_directions(point[:-1, :-1].T, 1.0, 0.0)[1]


def ridge_fit(problem: Problem, strength: float) -> Floats:
    return solve_ridge(problem, strength, None, _TOL, _MAX_ITER).point


class Scales:
    """For one setting. With several classes, sizes are pooled over the problems."""

    def __init__(self, problems: list[Problem], find_ridge: Callable[[], float]) -> None:
        self.problems, self._find_ridge = problems, find_ridge
        self._spectra: dict[float, tuple[Floats, float]] = {}

    @cached_property
    def feature_curvatures(self) -> Floats:
        """The loss's second derivative at zero, for a mean task, along each feature that has one."""
        first = self.problems[0]
        curvatures = first.hessian_diagonals(first.zeros())[:, :-1].mean(axis=0)
        return curvatures[curvatures > 0] if curvatures.any() else np.ones(1)

    @cached_property
    def ridge(self) -> float:
        """The strength of a plain ridge on W that validates best."""
        return self._find_ridge()

    def spectrum(self, strength: float) -> tuple[Floats, float]:
        """Of the ridge fit at `strength`: its singular values, and its objective's curvature along W."""
        if strength not in self._spectra:
            values, bend, size = [], 0.0, 0.0
            for problem in self.problems:
                point = ridge_fit(problem, strength)
                along = np.pad(point[:-1, :-1], (0, 1))
                values.append(singular_values(point))
                bend += float((along * problem.hessian_product(point, along)).sum())
                size += float(np.square(along).sum())
            pooled = np.sort(np.concatenate(values))[::-1]
            self._spectra[strength] = (pooled, strength + bend / size) if len(pooled) else (np.ones(1), 1.0)
        return self._spectra[strength]

    @cached_property
    def largest_pull(self) -> float:
        """The spectral norm of the loss's gradient at W = 0, with mean and intercepts fitted. A trace norm
        of that strength holds W at zero."""
        stiff = 1e6 * self.feature_curvatures.max()
        pulls = [singular_values(problem.evaluate(ridge_fit(problem, stiff))[1]) for problem in self.problems]
        return float(np.concatenate(pulls).max(initial=0.0)) or 1.0

    @cached_property
    def null_gradients(self) -> list[Floats]:
        """Each problem's, from which follows the strength of a sparse penalty that selects nothing."""
        return [null_gradient(problem) for problem in self.problems]


def ridge_ladder(scales: Scales) -> Ladder:
    """From a ridge that silences the widest feature to one that leaves the narrowest free. It starts at the
    best one for features that explain a third of the variance."""
    curvatures, rows = scales.feature_curvatures, scales.problems[0].task_rows
    values = np.geomspace(300 * curvatures.max(), 1e-5 * np.quantile(curvatures, 0.1), 25)
    likely = 2 * curvatures.sum() * np.count_nonzero(rows) / rows.sum()
    return Ladder(values, start=int(np.abs(np.log(values / likely)).argmin()))
