"""The variances and ranges of the two drifts, at the mode of their evidence times a weak prior.

A part's variance and its range are known only in their ratio while the range is long. So the search moves the
variance of the part's *change* over the usual span, which the rows do tell, and the range.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg
from scipy.special import gammainc, gammaln

from groupmtl._fitted import Process
from groupmtl._hierarchy.drift.search import least
from groupmtl._hierarchy.drift.series import Series
from groupmtl._support.typing import Floats, Ints

# A few rows in time leave a little drift, and more set it. These are the expected logs of each part's change
# over the noise and of its range in spans, for the tasks and for the shared path. Short series cannot tell a
# walk from a trend with noise, and the walk is preferred, since its forecasts do not run away.
_EXPECTED_OWN, _EXPECTED_SHARED = (0.0, 1.0, -2.0, 0.0), (-1.0, 1.0, -1.0, 0.0)
_SDS = (3.0, 1.5, 3.0, 1.5)
_CHANGE_BOUNDS = (-14.0, 14.0)
_LONGEST = 10.0  # range, in spans. A longer one would pass for an intercept, and one below a gap for noise.
# Likewise the log factors on the deviations of the model without drift, whose slopes in time stood in for it.
_EXPECTED_SIZES, _SIZE_SD, _SIZE_BOUNDS = (0.0, -2.0, 0.0), 2.0, (-6.0, 2.0)
_NOISE_BOUNDS = (-12.0, 3.0)
_FREEDOM_BOUNDS = (1.0, 8.0)  # logs, of the inverse gamma from which the tasks' noises come
# The tasks' process is learned from a sample whose rows times squared columns are about this many.
_MOST_WORK, _FEWEST_TASKS = 3e5, 30
_FEWEST_ROWS, _RUN = 5000, 20


@dataclass(frozen=True)
class Clock:
    """How long a path is usually seen for, and how often."""

    span: float
    gap: float

    @classmethod
    def of(cls, series: Series) -> Self:
        """Of the tasks' paths. Where none is seen twice, any unit serves."""
        times, task = series.times[series.is_new_time], series.rows.codes[0][series.is_new_time]
        is_step = np.diff(task) == 0
        if not is_step.any():
            return cls(whole := float(np.ptp(times)) or 1.0, whole)
        gaps = np.diff(times)[is_step]
        spans = np.bincount(task[1:][is_step], gaps)
        return cls(float(spans[spans > 0].mean()), float(min(np.median(gaps), gaps.mean())))

    def process(self, point: Floats, unit: float) -> Process:
        """`point` has the logs of each part's change in that unit, and of its range in spans."""
        rough, rough_range, smooth, smooth_range = np.exp(point[:4])
        # One less the correlation over a span is an incomplete gamma function.
        rough, smooth = rough / gammainc(1, 1 / rough_range), smooth / gammainc(2, 1 / smooth_range)
        return Process(
            *map(float, (unit * rough, self.span * rough_range, unit * smooth, self.span * smooth_range))
        )

    @property
    def bounds(self) -> list[tuple[float, float]]:
        shortest, longest = float(np.log(self.gap / self.span)), float(np.log(_LONGEST))
        return [_CHANGE_BOUNDS, (shortest - np.log(2), longest), _CHANGE_BOUNDS, (shortest, longest)]

    @property
    def starts(self) -> list[Floats]:
        """The evidence often has a mode where both parts are long, and one where either is short."""
        short = 0.8 * self.bounds[3][0]
        return list(np.array([[-1.0, 0.0, -2.0, 0.0], [-1.0, short, -1.0, -1.0], [-1.0, 0.0, -2.0, short]]))


def _penalty(point: Floats, expected: tuple[float, ...], log_unit: float = 0.0) -> float:
    return float(np.square((point[:4] - [log_unit, 0, log_unit, 0] - expected) / _SDS).sum()) / 2


def _sample(series: Series, n_rows: float) -> Ints:
    """Whole tasks, and of long ones evenly spread runs of times, which show both short and long lags."""
    task, n_tasks, n_rows = series.rows.codes[0], series.rows.sizes[0], max(n_rows, _FEWEST_ROWS)
    size = max(_FEWEST_TASKS, int(n_tasks * n_rows / len(task)))
    is_kept = (np.random.default_rng(0).permutation(n_tasks) < size)[task]
    runs = (np.cumsum(series.is_new_time) - 1) // _RUN
    return np.flatnonzero(
        is_kept & (runs % max(np.count_nonzero(is_kept & series.is_new_time) // n_rows, 1) == 0)
    )


def learn_shared(
    clock: Clock, knots: Floats, rows: Floats, unit: float, starts: list[Floats], tol: float
) -> Floats:
    """The point of the shared process. `rows` are a likelihood of the path's values at the knots: the last
    column is the others times those, plus a standard normal noise."""
    lags, places = np.unique(np.abs(knots[:, None] - knots), return_inverse=True)
    rows = np.pad(rows, ((0, 1), (0, 0)))  # there may be none, where a trend explains two knots
    design, target, places = rows[:, :-1], rows[:, -1], places.reshape(len(knots), -1)

    def loss(point: Floats) -> tuple[Floats, float]:
        covariance = design @ clock.process(point, unit).covariances(lags)[places] @ design.T
        covariance[np.diag_indices_from(covariance)] += 1 + 1e-13 * np.trace(covariance)
        root = np.linalg.cholesky(covariance)
        whitened = linalg.solve_triangular(root, target, lower=True, check_finite=False)
        return np.log(np.diag(root)) + np.square(whitened) / 2, _penalty(point, _EXPECTED_SHARED)

    return least(loss, starts, clock.bounds, tol)


@dataclass(frozen=True)
class OwnDrift:
    """The tasks' process, together with what competes with it: the noise, and the tasks' deviations.

    A point has the process, the log noise, its log degrees of freedom, and the log sizes of three kinds of
    deviation: the intercept's, that of the slope in time, and the others'.
    """

    clock: Clock
    unit: float  # the noise without drift
    precision: float  # of a usual row, whose variance is the noise over this
    root: Floats  # of the deviations' covariance without drift
    kinds: np.ndarray  # of each deviation
    learns_noise: bool
    learns_task_noise: bool
    point: Floats

    START = (0.0, 3.0, 0.0, 0.0, 0.0)  # of all that follows the process

    @property
    def noise(self) -> float:
        return self.unit * float(np.exp(self.point[4]))

    @property
    def process(self) -> Process:
        """For a noise of 1."""
        return self.clock.process(self.point, float(np.exp(-self.point[4])) / self.precision)

    @property
    def relative_root(self) -> Floats:
        """Likewise."""
        return np.exp(self.point[6 + self.kinds])[:, None] * self.root / np.sqrt(self.noise)

    def at_noise(self, noise: float) -> Self:
        return replace(
            self, point=np.concatenate([self.point[:4], [np.log(noise / self.unit)], self.point[5:]])
        )

    def learned(self, series: Series, own: Floats, trend: Floats, tol: float, *, explores: bool) -> Self:
        """From Gaussian rows whose targets lack the shared part. `own` are the columns that vary by task. The
        population's coefficients on `trend` are integrated out, as few tasks leave them uncertain."""
        rows, kept = series.rows, _sample(series, _MOST_WORK / (3 + own.shape[1]) ** 2)
        series, own, others = series.take(kept), own[kept], np.column_stack([trend, rows.target])[kept]
        tasks, codes = np.unique(series.rows.codes[0], return_inverse=True)
        series = series.changed(codes=(codes,), sizes=(len(tasks),))
        counts, noises = series.rows.counts, self.noises(series, own)
        weights, (sizes, size_of) = np.median(noises) / noises, np.unique(counts, return_inverse=True)

        def loss(point: Floats) -> tuple[Floats, float]:
            trial = replace(self, point=point)
            logs, products = series.panel(trial.process).likelihoods(own @ trial.relative_root, others)
            noise, pooled = trial.noise, np.tensordot(weights, products, 1)
            information = pooled[:-1, :-1] + noise * np.eye(trend.shape[1])  # a unit prior on each
            combination = np.append(-np.linalg.solve(information, pooled[:-1, -1]), 1.0)
            squares = np.maximum(np.tensordot(products, np.outer(combination, combination)), 0.0)
            terms = logs + counts * np.log(noise)
            if self.learns_task_noise:
                half = np.exp(point[5]) / 2
                terms += (2 * half + counts) * np.log1p(squares / (2 * half * noise)) + counts * np.log(half)
                terms -= 2 * (gammaln(half + sizes / 2) - gammaln(half))[size_of]
            else:
                terms += squares / noise
            rest = np.linalg.slogdet(information / noise)[1] + combination[:-1] @ combination[:-1]
            rest += np.square((point[6:] - _EXPECTED_SIZES) / _SIZE_SD).sum()
            return terms / 2, float(rest) / 2 + _penalty(point, _EXPECTED_OWN, point[4])

        held = (0.0, 0.0)
        bounds = [*self.clock.bounds, _NOISE_BOUNDS if self.learns_noise else held]
        bounds += [_FREEDOM_BOUNDS if self.learns_task_noise else held]
        bounds += [_SIZE_BOUNDS if kind in self.kinds else held for kind in range(3)]
        starts = [np.append(each, self.point[4:]) for each in self.clock.starts[1:] if explores]
        return replace(self, point=least(loss, [self.point, *starts], bounds, tol))

    def noises(self, series: Series, own: Floats) -> Floats:
        """Each task's, given such rows."""
        if not self.learns_task_noise:
            return np.full(series.rows.sizes[0], self.noise)
        panel, freedom = series.panel(self.process), np.exp(self.point[5])
        squares = panel.likelihoods(own @ self.relative_root, series.rows.target[:, None])[1][:, 0, 0]
        return (freedom * self.noise + np.maximum(squares, 0.0)) / (freedom + series.rows.counts)
