"""The minimum of minus a log posterior, over a few logarithms within bounds.

The loss is a sum of independent terms, so the spread of their gradients estimates its Hessian (Berndt, Hall,
Hall and Hausman). BFGS starts from that, and takes a quarter of the steps that it would from the identity.
"""

from collections.abc import Callable

import numpy as np

from groupmtl._support.threads import check_cancelled
from groupmtl._support.typing import Floats

# From a point to the loss's independent terms, and to the rest of it.
Loss = Callable[[Floats], tuple[Floats, float]]

_DIFFERENCE = 1e-5
_LEAST_CURVATURE = 0.2  # about the priors'
_LONGEST_STEP, _MOST_STEPS, _MOST_HALVINGS = 2.0, 40, 8
# In standard errors from the mode: the most that is asked for, and enough to compare modes or to begin with.
_FINEST, ROUGH = 0.1, 1.0


def least(loss: Loss, starts: list[Floats], bounds: list[tuple[float, float]], tol: float) -> Floats:
    """The best of the minima that the starts lead to, to `tol` standard errors. Equal bounds hold a value."""
    lower, upper = np.transpose(bounds)
    best = np.clip(starts[0], lower, upper)
    if starts[1:]:
        found = [_descend(loss, np.clip(each, lower, upper), lower, upper, ROUGH) for each in starts]
        # Rounding must not pick among starts that reach one mode.
        best = next(point for value, point in found if value <= min(each for each, _ in found) + 0.1)
    return _descend(loss, best, lower, upper, max(tol, _FINEST))[1]


def _descend(loss: Loss, point: Floats, lower: Floats, upper: Floats, tol: float) -> tuple[float, Floats]:
    def terms_at(point: Floats) -> Floats:
        return np.append(*loss(point))

    def slopes_at(point: Floats, terms: Floats) -> Floats:
        slopes = np.zeros((len(point), len(terms)))
        for at in np.flatnonzero(lower < upper):
            slopes[at] = (terms_at(point + _DIFFERENCE * (np.arange(len(point)) == at)) - terms) / _DIFFERENCE
        return slopes

    terms = terms_at(point)
    slopes = slopes_at(point, terms)
    spread = slopes[:, :-1] - slopes[:, :-1].sum(axis=1, keepdims=True) / max(len(terms) - 1, 1)
    gradient, hessian = slopes.sum(axis=1), spread @ spread.T + _LEAST_CURVATURE * np.eye(len(point))
    for _ in range(_MOST_STEPS):
        check_cancelled()
        step = _step_within(gradient, hessian, point <= lower, point >= upper)
        if -(gradient @ step) < tol**2:
            break
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1.0)
        for halvings in range(_MOST_HALVINGS):
            trial = np.clip(point + step / 2**halvings, lower, upper)
            if (trial_terms := terms_at(trial)).sum() < terms.sum():
                break
        else:
            break
        step, change = trial - point, slopes_at(trial, trial_terms).sum(axis=1) - gradient
        point, terms, gradient, foreseen = trial, trial_terms, gradient + change, hessian @ step
        # Powell's damping keeps the Hessian definite where the loss is not convex.
        if (curvature := step @ change) < 0.2 * (expected := step @ foreseen):
            change = foreseen + 0.8 * expected / (expected - curvature) * (change - foreseen)
        hessian += np.outer(change, change) / (step @ change) - np.outer(foreseen, foreseen) / expected
    return float(terms.sum()), point


def _step_within(gradient: Floats, hessian: Floats, is_lowest: np.ndarray, is_highest: np.ndarray) -> Floats:
    """Newton's, without the coordinates that it or the gradient would take past their bounds."""
    step, is_free = -gradient, np.ones(len(gradient), dtype=bool)
    while True:
        is_free &= ~((is_lowest & (step <= 0)) | (is_highest & (step >= 0)))
        step = np.zeros(len(gradient))
        step[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        if not ((is_lowest & (step < 0)) | (is_highest & (step > 0))).any():
            return step
