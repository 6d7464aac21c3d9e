"""Quantiles of a negative binomial count Y whose log mean is normal, m + σZ. An infinite θ is Poisson's.

With independent gamma variables G, Y ≤ k exactly when the (k + 1)th arrival comes late:

    A_k + σZ > m,    for A_k = log G_(k+1) - log(G_θ / θ).

So the p quantile of Y is the least k at which the 1 - p quantile of A_k + σZ reaches m. A_k peaks at
log(k + 1), with the width √(1/(k + 1) + 1/θ). In those units its quantile is a smooth function of k and of
the blur's share, so one small table serves all rows.
"""

from functools import lru_cache

import numpy as np
from scipy import special
from scipy.interpolate import RectBivariateSpline

from groupmtl._families.blur import SCORES, SHARES, blurred_quantiles
from groupmtl._support.typing import Floats

# A gamma variable of this shape has a skewness of 0.002, and a larger one counts as the same.
_NORMAL = 1e6
# The table is even in (k + 1)^(-1/4), which spreads its rows over both small and large counts.
_ROOTS = np.linspace(_NORMAL**-0.25, 1, 17)
_LARGEST = 1e150  # a bound on the counts, whose square is finite


def _width(arrivals: Floats, theta: float) -> Floats:
    return np.sqrt(1 / arrivals + 1 / theta)


@lru_cache(maxsize=16)
def _table(theta: float, probability: float) -> RectBivariateSpline:
    arrivals, below = _ROOTS[:, None] ** -4, special.ndtr(SCORES)
    if theta > _NORMAL:
        ratios = np.log(special.gammaincinv(arrivals, below))
    else:
        # The odds of a beta variable. Each side is found on its own, which keeps the digits of both tails.
        rest = np.maximum(special.betaincinv(theta, arrivals, below[::-1]), np.finfo(float).tiny)
        ratios = np.log(theta * special.betaincinv(arrivals, theta, below)) - np.log(rest)
    standard = (ratios - np.log(arrivals)) / _width(arrivals, np.inf if theta > _NORMAL else theta)
    return RectBivariateSpline(_ROOTS, SHARES, [blurred_quantiles(row, 1 - probability) for row in standard])


def count_quantiles(margins: Floats, deviations: Floats, theta: float, probability: float) -> Floats:
    """For flat arrays of m and σ. It bisects on the logarithm of k + 1."""
    table = _table(theta, probability)

    def suffices(arrivals: Floats, rows: np.ndarray) -> np.ndarray:
        both = _width(arrivals, theta) + deviations[rows]
        standard = table.ev(np.maximum(arrivals**-0.25, _ROOTS[0]), deviations[rows] / both)
        return np.log(arrivals) + both * standard >= margins[rows]

    low, high, rows = np.zeros_like(margins), np.ones_like(margins), np.arange(len(margins))
    while len(rows := rows[~suffices(high[rows], rows)]):
        low[rows], high[rows] = high[rows], np.minimum(16 * high[rows], _LARGEST)
        beyond = low[rows] == _LARGEST
        high[rows[beyond]], rows = np.inf, rows[~beyond]
    rows = np.flatnonzero(np.isfinite(high))
    while len(rows := rows[high[rows] - low[rows] > 1 + 1e-12 * low[rows]]):
        middle = np.ceil(np.sqrt(low[rows] * high[rows]) - 0.25)
        enough = suffices(middle, rows)
        high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough]
    return high - 1
