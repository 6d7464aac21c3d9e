"""The weights of AutoMTL's candidates, from their fits on shared folds.

Plain stacking overfits small data: a candidate whose strengths were tuned on these folds looks better on them
than it is. So the simplest plausible candidate is an anchor, and the others must earn weight from it. In log
likelihood, the weights w minimise

    validation loss of the blend + _CAUTION sum_k w_k (standard error of k's loss against the anchor's)
                                 + _STIFFNESS (1 - w_anchor)².
"""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize

from groupmtl._selection.validation import Validation, negative_loss
from groupmtl._support.typing import Floats, Ints

# A candidate gains weight only by beating the anchor by this many standard errors, which chance does one time
# in fifteen.
_CAUTION = 1.5
# In log likelihood, what dropping the anchor altogether costs. It is fixed, so it decides on a few dozen rows
# and fades as they grow.
_STIFFNESS = 10.0
# Standard errors behind the best, beyond which a candidate cannot be the anchor. It is wide because the best
# is the least of several losses, each tuned on these folds.
_PLAUSIBLE = 4.0
# The cost of each place in the order of simplicity: it parts equal candidates, and outweighs no evidence.
_TIE_BREAK = 0.05
_NEGLIGIBLE_WEIGHT = 1e-6  # the solver's residue, for which add_tasks would have to fit a whole member


class Blender:
    """`on_folds[k][f]` is candidate k's coefficients on fold f."""

    def __init__(self, validation: Validation, on_folds: list[list[Floats]]) -> None:
        self._validation, self._on_folds = validation, on_folds
        self.rows = np.array([fold.test.task_rows for fold in validation.folds])  # folds by tasks

    def _blends(self, weights: Floats) -> list[Floats]:
        used = np.flatnonzero(weights)
        return [
            sum((weights[k] * self._on_folds[k][fold] for k in used), start=np.zeros(1))
            for fold in range(len(self.rows))
        ]

    def losses(self, weights: Floats) -> Floats:
        """Summed, by fold and task."""
        pairs = zip(self._validation.folds, self._blends(weights), strict=True)
        return np.array([fold.test.task_losses(blend) for fold, blend in pairs])

    def population_losses(self, weights: Floats) -> Floats:
        """The same, had every task been given the population model."""
        pairs = zip(self._validation.folds, self._blends(weights), strict=True)
        return np.array(
            [fold.test.task_losses(np.broadcast_to(blend[:, -1:], blend.shape)) for fold, blend in pairs]
        )

    def scores(self, weights: Floats) -> Floats:
        pairs = zip(self._validation.folds, self._blends(weights), strict=True)
        return np.array([self._validation.score(fold.test, blend) for fold, blend in pairs])

    def gains(self, weights: Floats, rival: Floats, n_tasks: int) -> Floats:
        """Per task, the rival's mean loss less the blend's; NaN without validation rows."""
        if not self.rows.size:
            return np.full(n_tasks, np.nan)
        rows = self.rows.sum(axis=0)
        return ((self.losses(rival) - self.losses(weights)).sum(axis=0) / np.where(rows > 0, rows, np.nan))[
            :n_tasks
        ]

    def weigh(self, entrants: Ints) -> Floats:
        """Weights for these candidates, which are listed from the simplest on, and zeros for the rest."""
        singles = np.eye(len(self._on_folds))[entrants]
        if len(entrants) == 1 or not self.rows.size:
            return singles[0]
        weights = self._stack(singles) @ singles
        if self._validation.score is negative_loss:
            return weights
        # Another score may be flat or jump, so it only picks among the blend and the single candidates.
        options = np.vstack([weights, singles])
        scores = np.array([self.scores(option) for option in options])
        means = np.nan_to_num(scores.mean(axis=1), nan=-np.inf)
        if not np.isfinite(means.max()):
            raise ValueError("scoring gave no candidate a finite score. Try fewer folds or another scoring.")
        errors = (scores - scores[means.argmax()]).std(axis=1) / np.sqrt(max(len(self.rows) - 1, 1))
        return options[np.argmax(means + errors >= means.max())]

    def _stack(self, singles: Floats) -> Floats:
        cells = np.array([self.losses(single) for single in singles])
        totals, n = cells.sum(axis=(1, 2)), len(singles)
        # One unit of log likelihood. The noise is at most the best candidate's error.
        family = self._validation.data.family
        unit = family.score_factor * family.dispersion(totals.min() / self.rows.sum())
        # The best fits to within rounding, so there is no noise to weigh the others by.
        if not unit > 1e-12 * totals.max() / self.rows.sum():
            return np.eye(n)[totals.argmin()]
        cells, totals = cells / unit, totals / unit

        def errors_against(rival: int) -> Floats:
            gaps = cells - cells[rival]
            gaps -= self.rows * gaps.sum(axis=(1, 2), keepdims=True) / self.rows.sum()
            return np.sqrt(np.square(gaps).sum(axis=(1, 2)))

        anchor = int(np.argmax(totals - totals.min() <= _PLAUSIBLE * errors_against(int(totals.argmin()))))
        # The quadratic through every pair's midpoint is the squared error itself, and close to the log loss.
        curvature = np.zeros((n, n))
        for i, j in combinations(range(n), 2):
            middle = self.losses((singles[i] + singles[j]) / 2).sum() / unit
            curvature[i, j] = curvature[j, i] = 2 * middle - totals[i] - totals[j]
        others = np.arange(n) != anchor
        curvature += _STIFFNESS * np.outer(others, others)
        slope = totals - totals[anchor] + _CAUTION * errors_against(anchor) + _TIE_BREAK * np.arange(n)
        return _minimum_on_simplex(curvature, slope, anchor)


def _minimum_on_simplex(curvature: Floats, slope: Floats, start: int) -> Floats:
    """Of w' curvature w + slope' w."""
    size = np.sqrt(np.abs(curvature).max())
    weights = minimize(
        lambda w: ((w @ curvature + slope) @ w / size, (2 * curvature @ w + slope) / size),
        np.eye(len(slope))[start],
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(slope),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like},
        tol=1e-13,
    ).x
    weights[weights < _NEGLIGIBLE_WEIGHT] = 0
    return weights / weights.sum()
