"""The weights of AutoMTL's candidates, from their fits on shared folds.

In log likelihood, the weights w minimise

    validation loss of the blend + _OPTIMISM sum_k w_k (the number of choices that k tuned on these folds).

Plain stacking overfits small data, so a candidate that tuned nothing is an anchor, if it is plausible, and
the others must earn weight from it. They pay

    _CAUTION sum_k w_k (standard error of k's loss against the anchor's) + _STIFFNESS (1 - w_anchor)².

Tuned candidates are flattered alike, and none of them deserves that place: it would keep a better one out.

Outcomes in their own units, as under `scale_targets`, are no draws from one prior, so there is no anchor.
Their cells share few rows, and an even mean of the plausible candidates is hard to beat. Leaving it costs

    _EVENNESS |w - that mean's weights|².
"""

from itertools import combinations

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.errors import Errors
from groupmtl._support.typing import Floats, Ints

# A candidate gains weight only by beating the anchor by this many standard errors, which chance does one time
# in fifteen.
_CAUTION = 1.5
# In log likelihood, what dropping the anchor altogether costs. It is fixed, so it decides on a few dozen rows
# and fades as they grow.
_STIFFNESS = 10.0
# In log likelihood. From 10 to 100, errors on real sets of many targets differ by a thousandth.
_EVENNESS = 30.0
# Standard errors behind the best, beyond which a candidate cannot be the anchor. It is wide because the best
# is the least of several losses, each tuned on these folds.
_PLAUSIBLE = 3.0
# What tuning one choice on the folds takes off their loss by chance: half a χ² of one degree of freedom.
_OPTIMISM = 0.5
# The cost of each place in the order of preference: it parts equal candidates, and outweighs no evidence.
_TIE_BREAK = 0.05
# A candidate that would just earn weight is then dropped in one race out of forty.
_BENEFIT = 2.0
# A first candidate that tuned nothing gets this much weight or none. Less would gain about a thousandth, and
# to be sure of it that candidate would have to learn afresh on every fold, at more cost than all the rest.
_LEAST_UNTUNED = 0.1
# Nor does it get any with this many times another's loss: it would only shrink that one, and add its noise.
_FAR_BEHIND = 1.5
_NEGLIGIBLE_WEIGHT = 1e-6  # the solver's residue, for which add_tasks would have to fit a whole member
_MOST_MOVES, _LEAST_GAIN = 2000, 1e-12  # in log likelihood; tens of moves are usual


def forecast(test: Dataset, coefficients: Floats) -> Floats:
    """What the losses of a fit and of its blends follow from, linear in the fit: the test rows' margins. Gram
    matrices have no rows, and are larger than the coefficients themselves."""
    return test.margins(coefficients) if isinstance(test, RowData) else coefficients


def forecast_errors(test: Dataset, forecast: Floats) -> Errors:
    if not isinstance(test, RowData):
        return test.errors(forecast)
    return test.errors(None)._replace(margins=forecast[0] - test.target_origin)


def _task_losses(test: Dataset, forecast: Floats) -> Floats:
    if not isinstance(test, RowData):
        return test.task_losses(forecast)
    family, pairs = test.family.native(), zip(forecast, test.problem_targets(), strict=True)
    losses = np.sum(
        [family.losses(margins - test.target_origin, target) for margins, target in pairs], axis=0
    )
    weight = test.family.score_factor * (1.0 if test.weight is None else test.weight)
    return np.bincount(test.task, weight * losses, test.n_tasks).astype(np.float64)


class Blender:
    """`forecasts[k][f]` is candidate k's on the test rows of fold f. `is_even` is for outcomes in their own
    units."""

    def __init__(self, tests: list[Dataset], forecasts: list[list[Floats]], is_even: bool = False) -> None:
        self._tests, self._forecasts, self._is_even = tests, forecasts, is_even
        self.rows = np.array([test.task_rows for test in tests])  # folds by tasks

    def losses(self, weights: Floats) -> Floats:
        """Summed, by fold and task."""
        used = np.flatnonzero(weights)
        blends = (
            sum((weights[k] * self._forecasts[k][fold] for k in used), start=np.zeros(1))
            for fold in range(len(self._tests))
        )
        return np.array([_task_losses(*pair) for pair in zip(self._tests, blends, strict=True)])

    def scores(self, weights: Floats) -> Floats:
        """Minus each fold's mean loss."""
        return np.array(
            [-each.sum() / rows.sum() for each, rows in zip(self.losses(weights), self.rows, strict=True)]
        )

    def gains(self, weights: Floats, rival: Floats, n_tasks: int) -> Floats:
        """Per task, the rival's mean loss less the blend's; NaN without validation rows."""
        if not self.rows.size:
            return np.full(n_tasks, np.nan)
        rows = self.rows.sum(axis=0)
        return ((self.losses(rival) - self.losses(weights)).sum(axis=0) / np.where(rows > 0, rows, np.nan))[
            :n_tasks
        ]

    def weigh(self, complexities: list[int], handicap: float = 0.0) -> Floats:
        """Weights for the first candidates, and zeros for the rest. A complexity is the number of strengths
        and switches that are tuned on the folds, roughly. The very first's summed loss is flattered by
        `handicap`."""
        singles = np.eye(len(self._forecasts))[: len(complexities)]
        if len(singles) == 1 or not self.rows.size:
            return singles[np.argmin(complexities)]
        weights = self._stack(singles, np.array(complexities), handicap)
        if complexities[0] or not 0 < weights[0] < 1:
            return weights @ singles
        ours, *theirs = (self.losses(single).sum() for single in singles)
        if weights[0] < _LEAST_UNTUNED or ours + handicap > _FAR_BEHIND * min(theirs):
            return self._stack(singles[1:], np.array(complexities[1:]), 0.0) @ singles[1:]
        return weights @ singles

    def is_hopeless(self, rival: int, leader: int, share: float) -> bool:
        """Whether the rival could not earn weight from the leader on all the folds, of which these are that
        share. It has the benefit of some standard errors."""
        singles = np.eye(len(self._forecasts))
        theirs, ours = self.losses(singles[leader]), self.losses(singles[rival])
        # Of the blend's loss, as weight begins to move to the rival.
        slopes = 4 * self.losses((singles[leader] + singles[rival]) / 2) - ours - 3 * theirs
        hurdle = _CAUTION * self._errors(ours - theirs) * np.sqrt(share)
        return bool(ours.sum() > theirs.sum() and slopes.sum() - _BENEFIT * self._errors(slopes) + hurdle > 0)

    def gap_bounds(self, first: int, second: int) -> tuple[float, float]:
        """What the first's summed loss exceeds the second's by, less and plus some standard errors."""
        singles = np.eye(len(self._forecasts))
        gaps = self.losses(singles[first]) - self.losses(singles[second])
        gap, doubt = float(gaps.sum()), _BENEFIT * float(self._errors(gaps))
        return gap - doubt, gap + doubt

    def _errors(self, cells: Floats) -> Floats:
        """The standard errors of sums over the last two axes, which are folds and tasks."""
        gaps = cells - self.rows * cells.sum(axis=(-2, -1), keepdims=True) / self.rows.sum()
        return np.sqrt(np.square(gaps).sum(axis=(-2, -1)))

    def _stack(self, singles: Floats, complexities: Ints, handicap: float) -> Floats:
        cells = np.array([self.losses(single) for single in singles])
        totals, n = cells.sum(axis=(1, 2)), len(singles)
        # One unit of log likelihood. The noise is at most the best candidate's error.
        family = self._tests[0].family
        unit = family.score_factor * family.dispersion(totals.min() / self.rows.sum())
        # The best fits to within rounding, so there is no noise to weigh the others by.
        if not unit > 1e-12 * totals.max() / self.rows.sum():
            return np.eye(n)[totals.argmin()]
        cells, totals = cells / unit, totals / unit
        # The quadratic through every pair's midpoint is the squared error itself, and close to the log loss.
        curvature = np.zeros((n, n))
        for i, j in combinations(range(n), 2):
            middle = self.losses((singles[i] + singles[j]) / 2).sum() / unit
            curvature[i, j] = curvature[j, i] = 2 * middle - totals[i] - totals[j]
        totals[0] += handicap / unit

        # A candidate that errs wildly on a few tasks has a standard error as large as its gap. Were it as
        # good as the best, that would be at most twice the standard error of the best's own loss.
        best = cells[totals.argmin()]
        doubts = np.minimum(self._errors(cells - best), 2 * self._errors(best))
        order = np.lexsort((totals + _OPTIMISM * complexities, complexities > 0))
        is_plausible = totals - totals.min() <= _PLAUSIBLE * doubts
        anchor = int(order[np.argmax(is_plausible[order])])
        slope = totals - totals[anchor] + _OPTIMISM * complexities + _TIE_BREAK * np.argsort(order)
        if self._is_even:
            curvature += _EVENNESS * np.eye(n)
            slope -= 2 * _EVENNESS * is_plausible / is_plausible.sum()
        elif not complexities[anchor]:
            others = np.arange(n) != anchor
            curvature += _STIFFNESS * np.outer(others, others)
            slope += _CAUTION * self._errors(cells - cells[anchor])
        return _minimum_on_simplex(curvature, slope, anchor)


def _minimum_on_simplex(curvature: Floats, slope: Floats, start: int) -> Floats:
    """Of w' curvature w + slope' w. Each step makes the best move of weight from one candidate to another."""
    weights, diagonal = np.eye(len(slope))[start], np.diag(curvature)
    bends = np.maximum(diagonal[:, None] + diagonal - 2 * curvature, 1e-100)
    for _ in range(_MOST_MOVES):
        gradient = 2 * curvature @ weights + slope
        falls = gradient[:, None] - gradient
        moves = np.clip(falls / (2 * bends), 0, weights[:, None])
        gains = moves * (falls - moves * bends)
        giver, taker = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[giver, taker] > _LEAST_GAIN:
            break
        weights[giver] -= moves[giver, taker]
        weights[taker] += moves[giver, taker]
    weights[weights < _NEGLIGIBLE_WEIGHT] = 0
    return weights / weights.sum()
