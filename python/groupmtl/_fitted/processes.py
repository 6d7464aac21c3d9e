"""Levels that drift in time, as Gaussian processes. cpp/drift has their Kalman filter."""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

_JITTER = 1e-9  # of the variance, so that knots which nearly coincide keep a Cholesky factor
_FAR = 700.0  # ranges, beyond which a covariance underflows


@dataclass(frozen=True)
class Process:
    """Two parts, each with a variance and a range in the time column's unit. Within their ranges the rough
    part is a random walk and the smooth one a trend that changes. Beyond them both return to zero."""

    rough: float
    rough_range: float
    smooth: float
    smooth_range: float

    @property
    def variance(self) -> float:
        return self.rough + self.smooth

    @property
    def is_valid(self) -> bool:
        """`load` asks."""
        return all(0 < each < np.inf for each in astuple(self))

    def covariances(self, lags: Floats) -> Floats:
        u, v = (np.minimum(np.abs(lags) / each, _FAR) for each in (self.rough_range, self.smooth_range))
        return self.rough * np.exp(-u) + self.smooth * (1 + v) * np.exp(-v)

    def panel(self, starts: Ints, times: Floats, precisions: Floats) -> core.Panel:
        parts = np.array([self.rough, self.rough_range, self.smooth, self.smooth_range])
        return core.Panel(parts, starts, times, precisions)


@dataclass(frozen=True)
class SharedDrift:
    """A path that all tasks share, as `columns(times) @ (standard normal coefficients)`. That is exact at the
    knots, and elsewhere the path's mean given its values there. Knots that are appended leave the earlier
    columns as they are."""

    process: Process
    knots: Floats  # there may be none, and then there is no path

    @cached_property
    def root(self) -> Floats:
        """Of the path's covariance at the knots."""
        covariances = self.process.covariances(self.knots[:, None] - self.knots)
        covariances += _JITTER * self.process.variance * np.eye(len(self.knots))
        return np.asarray(np.linalg.cholesky(covariances), float)

    def columns(self, times: Floats) -> Floats:
        if not len(self.knots):
            return np.empty((len(times), 0))
        distinct, places = np.unique(times, return_inverse=True)
        covariances = self.process.covariances(self.knots[:, None] - distinct)
        columns = linalg.solve_triangular(self.root, covariances, lower=True, check_finite=False)
        return np.asarray(columns, float).T[places]

    def rest(self, columns: Floats) -> Floats:
        """The variance that these columns leave of the path."""
        return np.maximum(self.process.variance * bool(len(self.knots)) - np.square(columns).sum(axis=1), 0.0)
