"""A few Gaussian rows a task that stand for the sites of all its labels or counts.

The sites add up to a quadratic in the task's coefficients, with the matrix H, and its features have the Gram
matrix G. Two symmetric matrices can be made diagonal at once, so there are as many rows r as columns, and
precisions p, for which the sum of r r' is G and that of p r r' is H. What is asked of the features then has
the answer of the real rows, and so has what is asked of the likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from groupmtl._families import Family
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.typing import Floats

# A direction with less of the largest one's mean square is rounding. Its row is zero.
_ROUNDING = 1e-13
_LEAST_PRECISION = 1e-12  # the engine needs a positive one


@dataclass(frozen=True, kw_only=True)
class SiteRows(Rows):
    """The family is that of the real rows, at the shape that the sites were matched to."""

    events: float
    leverages: Callable[[Floats], Floats]  # `leverage_gram` of the real rows

    are_sites = True

    @property
    def n_events(self) -> float:
        return self.events

    @cached_property
    def shares(self) -> Floats:
        return self.weight / self.weight.sum()

    def leverage_gram(self, basis: Floats) -> Floats:
        return self.leverages(basis)


class Whitened:
    """The features' Gram matrices of the tasks that have rows, each as root' root."""

    def __init__(
        self, grams: Floats, counts: Floats, events: float, leverages: Callable[[Floats], Floats]
    ) -> None:
        self._present, self._counts, self._events, self._leverages = (
            np.flatnonzero(counts),
            counts,
            events,
            leverages,
        )
        values, vectors = np.linalg.eigh(grams[self._present])
        is_real = values > _ROUNDING * values[:, -1:]
        self._axes, self._sizes = vectors.swapaxes(1, 2), np.sqrt(values * is_real)[:, :, None]

    def rows(
        self, family: Family, centres: Floats, hessians: Floats, pulls: Floats
    ) -> tuple[SiteRows, float]:
        """For sites whose logarithm is pulls' d - d' hessians d / 2, in the step d from `centres`. With the
        rows comes what their log likelihood lacks of that."""
        present, side = self._present, centres.shape[1]
        whiteners = self._axes / np.where(self._sizes > 0, self._sizes, np.inf)
        precisions, turns = np.linalg.eigh(whiteners @ hessians[present] @ whiteners.swapaxes(1, 2))
        precisions, turns = np.maximum(precisions, _LEAST_PRECISION).ravel(), turns.swapaxes(1, 2)
        weight, task = np.repeat(self._counts[present] / side, side), np.repeat(present, side)
        features = (turns @ (self._sizes * self._axes)).reshape(-1, side) / np.sqrt(weight)[:, None]
        gaps = (turns @ (whiteners @ pulls[present, :, None])).ravel() / precisions / np.sqrt(weight)
        rows = SiteRows(
            features,
            np.einsum("ij,ij->i", features, centres[task]) + gaps,
            np.zeros(len(task)),
            weight,
            precisions,
            (task,),
            (len(centres),),
            family,
            events=self._events,
            leverages=self._leverages,
        )
        return rows, float(weight @ (precisions * gaps**2 - np.log(precisions / (2 * np.pi)))) / 2
