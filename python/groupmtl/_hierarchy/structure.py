"""What is learned before any posterior is reported: which columns vary, and every variance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from groupmtl._families import Family
from groupmtl._fitted import TaskPrior
from groupmtl._hierarchy.columns import SharedBasis
from groupmtl._hierarchy.engine import NOISE, SHAPE, Engine, Solved
from groupmtl._hierarchy.median_polish import median_polish
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.typing import Floats, Ints

# A shape's least value, start and largest value. Past 60 degrees of freedom Student's t is normal, but would
# still follow a mildly wild row. A negative binomial's theta may grow until it is Poisson's for any count.
_STUDENT_SHAPES, COUNT_SHAPES = (0.1, 8.0, 60.0), (1e-3, 3.0, 1e7)


@dataclass
class SolveLimits:
    """Those of every solve in a fit, and whether all have kept to them."""

    tol: float
    max_iter: int
    on_solve: Callable[[], object] = lambda: None
    converged: bool = True

    def note(self, solved: Solved) -> Solved:
        self.converged &= solved.converged
        self.on_solve()
        return solved


@dataclass(frozen=True)
class Structure:
    family: Family  # with its shape, and a scale of 1
    basis: SharedBasis  # with every precision fixed
    treatment: str  # of the shared coefficients
    columns: list[Ints]  # by factor, the intercept first
    roots: list[Floats]  # of each factor's covariance; the tasks' is the one that ignores groups
    vanishing: list[Floats]  # the part of each root that only keeps a singular optimum invertible
    noise: float
    noise_freedom: float  # the degrees of freedom behind its estimate
    task_prior: TaskPrior
    variance_slopes: Floats  # see Population
    evidence_correction: float  # from the log likelihood at these variances to the log evidence
    history: Floats  # of the objective, in the last solve that moved
    standardize: bool
    most_flops: float  # of an exact factorisation
    # Other priors, whose columns begin this one's, each with its weight in the posterior means.
    rivals: tuple[tuple[float, "Structure"], ...] = ()


class Likelihood:
    """Where the noise and the shape start, and their bounds, as logarithms."""

    # Sums of squares within tasks keep about this share of their digits, and the target itself the square
    # root of the second.
    _LEAST_NOISE_WITHIN, _LEAST_NOISE = 1e-13, 1e-24

    def __init__(self, rows: Rows, is_redundant: bool = False) -> None:
        """With redundant shared columns, rounding errors grow as the inverse of the noise."""
        # The variance within tasks, on which those of the slopes and the noise are expected to scale.
        self.unit, self.between = 1.0, 0.3
        self.start, self.lower, self.upper = np.zeros((3, 2))
        if rows.family.is_quadratic:
            spare = 1 - np.count_nonzero(rows.counts) * rows.features[:, -1].any() / rows.weight.sum()
            within = float(rows.shares @ np.square(rows.within_tasks(rows.target[:, None]))[:, 0])
            self.unit = max(within / spare, self._LEAST_NOISE) if spare > 1e-9 else 0.5
            self.between = max(1 - self.unit, 0.1)
        elif rows.family.has_units:
            # A narrower prior would drag a distant level so far from its rows that they all look wild.
            margins = median_polish(rows, [rows.features[:, -1:]] * len(rows.codes))
            self.between = max(self.between, float(np.square(margins).max()))
        if rows.learns_noise:
            unit = self.unit * float(np.average(rows.precision, weights=rows.weight))
            least = max(
                1e-6 if is_redundant else self._LEAST_NOISE_WITHIN, self._LEAST_NOISE / self.unit / 10
            )
            self.lower[NOISE], self.start[NOISE], self.upper[NOISE] = np.log(
                unit * np.array([least, 0.7, 1e6])
            )
        if rows.family.shape:
            shapes = _STUDENT_SHAPES if rows.family.has_units else COUNT_SHAPES
            shapes = (rows.family.shape,) * 3 if rows.are_sites else shapes
            self.lower[SHAPE], self.start[SHAPE], self.upper[SHAPE] = np.log(shapes)


def fitted_family(family: Family, solved: Solved) -> Family:
    return (
        family.with_shape(family.least_shape + float(np.exp(solved.parameters[SHAPE])))
        if family.shape
        else family
    )


def variance_slopes(
    engine: Engine, solved: Solved, curvature: Floats, precisions: Floats, scales: Floats
) -> Floats:
    """For Satterthwaite's degrees of freedom: how the whitened covariance of the shared coefficients moves
    with each of some independent standard errors of the variances. `curvature` is that of their log
    posterior, zero for those that are held.

    With K a level's loadings and P its prior precision, a change dC of its covariance adds K' P dC P K.
    Scaling every variance scales the result, and what the others leave of that is the noise's.
    """
    size = engine.n_shared
    root = engine.native.shared()[1]
    slopes = {NOISE: np.eye(size) - (root * precisions) @ root.T}
    for factor, directions in enumerate(solved.directions):
        whitener = np.linalg.inv(solved.roots[factor])
        loadings = whitener @ engine.native.levels(factor)[2]
        if factor == 0 and len(scales):
            loadings /= np.sqrt(scales)[:, None, None]
        stacked = loadings.reshape(-1, size) if size else np.empty((0, 0))
        slopes[NOISE] -= stacked.T @ stacked
        for parameter, *pair in directions:
            a, b = (whitener @ each @ loadings for each in pair)
            slopes[parameter] = slopes.get(parameter, 0) + a.T @ b + b.T @ a
    free = np.flatnonzero(np.diag(curvature) > 0)
    used = [at for at, parameter in enumerate(free) if parameter in slopes]
    if not used:
        return np.empty((0, size, size))
    units = np.diag(curvature)[free] ** -0.5
    # A direction without curvature, as between two factors that part the rows alike, moves no covariance.
    covariance = np.linalg.pinv(curvature[np.ix_(free, free)] * units * units[:, None], 1e-7, hermitian=True)
    values, vectors = np.linalg.eigh(covariance[np.ix_(used, used)])
    errors = units[used, None] * vectors * np.sqrt(np.maximum(values, 0))
    return np.tensordot(errors.T, [slopes[free[at]] for at in used], 1)
