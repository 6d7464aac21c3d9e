"""Quantiles of A + σZ, for a standard normal Z and any continuous A: noise, blurred by a margin's doubt.

A is given as Q(U) for a standard normal U, by the values of Q at `SCORES`. Then

    P(A + σZ ≤ q) = E Φ((q - Q(U)) / σ) = E Φ(Q⁻¹(q - σZ)).

The first integrand is nearly a step where σ is small beside the slope of Q, and the second where it is large,
so the smoother one is taken. Callers tabulate the result, which makes a row cost one interpolation.
"""

import numpy as np
from scipy import special

from groupmtl._support.typing import Floats

# Interpolating Q between these errs by about a thousandth of its slope, and the tails beyond hold 1e-12.
SCORES = np.linspace(-7, 7, 281)
_WEIGHTS = special.softmax(-(SCORES**2) / 2)
# The blur's share of the two widths, σ / (σ + A's), at which callers tabulate.
SHARES = np.linspace(0, 1, 17)
_BISECTIONS = 24


def blurred_quantiles(values: Floats, probability: float) -> Floats:
    """That quantile of (1 - b) A + b Z, for each b of `SHARES`. A should have a width near 1."""
    score = special.ndtri(probability)
    slope = np.interp(score, SCORES, np.gradient(values, SCORES))
    kept, blur = 1 - SHARES[1:-1, None], SHARES[1:-1, None]
    wide = (blur > kept * slope)[:, 0]

    def at(u: Floats) -> Floats:
        """The sum where both U and Z are u, which rises with u and so serves to bisect on."""
        return kept * np.interp(u, SCORES, values) + blur * u

    low, high = np.full_like(blur, SCORES[0]), np.full_like(blur, SCORES[-1])
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        scores = np.where(
            wide[:, None],
            (at(middle) - kept * values) / blur,
            np.interp((at(middle) - blur * SCORES) / kept, values, SCORES),
        )
        below = (special.ndtr(scores) @ _WEIGHTS < probability)[:, None]
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.concatenate([[np.interp(score, SCORES, values)], at((low + high) / 2)[:, 0], [score]])
