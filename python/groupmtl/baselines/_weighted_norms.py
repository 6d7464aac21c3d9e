"""Smoothed trace norms of W under several weightings of its tasks, for Whom and GAMTL."""

import numpy as np

from groupmtl._support.native import core
from groupmtl._support.typing import Floats


class WeightedNorms:
    """tr(W' diag(q) W + eps I)^(1/2) for each row q of `weights`, within the span of W's rows.

    With M the inverse of that root, the derivative is q_t M w_t for w_t, and half of `leverages`, w_t' M w_t,
    for q_t.
    """

    def __init__(self, W: Floats, weights: Floats, eps: float) -> None:
        self.span, self.rows = None, W
        if W.shape[1] > len(W):
            self.span, triangle = np.linalg.qr(W.T)
            self.rows = np.ascontiguousarray(triangle.T)
        self.roots, self.inverses = core.weighted_roots(self.rows, weights, eps)
        self._images = self.rows @ self.inverses
        self.leverages = np.einsum("ltj,tj->lt", self._images, self.rows)

    def gradient(self, mix: Floats) -> Floats:
        """For W, where `mix` is the weights, each row times its norm's factor in the objective."""
        inside = np.einsum("lt,ltj->tj", mix, self._images)
        return inside if self.span is None else inside @ self.span.T
