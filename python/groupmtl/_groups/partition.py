"""From the tasks' coefficients to labels and affinities, by subspace and by centre.

Groups are learned on a bounded sample of the tasks and the others are then assigned to them, so
the time is linear in the number of tasks. Seeds are fixed: a model always gives the same groups.
"""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from groupmtl._groups.centres import find_clusters, join_opposites
from groupmtl._groups.geometry import SAMPLE_SIZE, draw, group_means, k_means, principal_axes, renumber
from groupmtl._groups.subspaces import (
    MOST_GROUPS,
    SIGNIFICANT,
    SubspaceSearch,
    given_embedding,
    squared_cosines,
    whitened_embeddings,
)
from groupmtl._support.typing import Floats, Ints

_FEWEST_TASKS = 4  # two groups of two
_FEWEST_FOR_SUBSPACES = 8  # within a cluster: a test of fewer would overrule it by chance
_ASSIGNMENT_AXES = 64  # a fifth of the sample, from which each group's covariance in them is estimated
_ASSIGNMENT_FREEDOM = (
    4  # tails so heavy that a long task joins the group of its direction, not the widest one
)
_BLOCK_TASKS = 2048  # whose temporaries stay in the cache


class TaskCloud:
    """The tasks as points.

    `points` has one row of coefficients per task, `n_rows` is how many rows each was estimated from,
    and `factor` is F in Z = F Fᵀ for a model that has a Z. The last `n_added` tasks join groups,
    and change none. `most` is a ceiling on the number of groups that are found.
    """

    def __init__(
        self,
        points: Floats,
        n_rows: Floats,
        factor: Floats | None = None,
        n_added: int = 0,
        most: int | None = None,
    ) -> None:
        n_features, self._most = points.shape[1], most
        points = points / (np.abs(points).max(initial=0.0) or 1.0)
        if n_features > len(points):
            points = points @ principal_axes(points)[1]
        self._points = points if points.size else np.zeros((len(points), 1))
        self._factor = factor if factor is not None and factor.any() else None
        # A task with few rows, both for its features and beside the others, is mostly noise and
        # shrinkage. Such tasks resemble each other, so they join groups but do not found them. Few means
        # under three for each feature, and under a quarter of the upper quartile, so some always found.
        founders = n_rows[: len(n_rows) - n_added]
        self._reliable = founders >= min(3 * n_features, np.quantile(founders, 0.75) / 4)
        self._rows_per_feature = n_rows / max(n_features, 1)

    def groups(self, n_groups: int | None = None) -> Ints:
        n = len(self._points)
        if n_groups == n:
            return np.arange(n)
        if n_groups == 1 or (n_groups is None and len(self._sample) < _FEWEST_TASKS):
            return np.zeros(n, dtype=np.intp)
        if n_groups is None:
            return self._extend(self._sample, self._found[0])
        if n_groups > len(self._sample) // 2:
            sample = draw(np.arange(n), max(SAMPLE_SIZE, 2 * n_groups))
            return self._extend(sample, k_means(self._points[sample], range(n_groups, n_groups + 1))[0])
        labels, by_centre = self._found
        if labels.max() + 1 != n_groups:
            counts = range(n_groups, n_groups + 1)
            # The number is imposed, so half the usual evidence is enough to prefer subspaces.
            if by_centre or self._search.evidence < SIGNIFICANT / 2:
                labels = k_means(self._points[self._sample], counts)[0]
            else:
                labels = self._search.split(counts)
        return self._extend(self._sample, labels)

    def subspace_groups(self) -> Ints:
        """Groups by subspace alone."""
        return self._extend(self._sample, self._search.find())

    def proposal(self, most: int) -> Ints:
        """At most `most` groups by subspace, erring towards too many; one if there is no sign of any."""
        most = min(most, len(self._sample) // 2, MOST_GROUPS)
        if most < 2 or self._search.evidence < SIGNIFICANT:
            return np.zeros(len(self._points), dtype=np.intp)
        return self._extend(self._sample, self._search.split(range(2, most + 1)))

    def merges(self, labels: Ints, count: int) -> Ints:
        """For each of `count` groups, the merged group that it joins, or -1 if it has too few tasks."""
        labels = labels[self._sample]
        sizes = np.bincount(labels, minlength=count)
        kept = sizes[labels] >= min(2, sizes.max())
        target = np.full(count, -1)
        target[labels[kept]] = self._search.merge(renumber(labels[kept]), np.flatnonzero(kept))
        return target

    def refine(self, labels: Ints) -> Ints:
        """Groups by subspace, each split into its clusters by centre; or clusters, if they explain all."""
        if len(self._sample) < _FEWEST_TASKS:
            return renumber(labels)
        if self._clusters.any() and self._found[1] and self._found[0].any():
            return self.groups()
        refined = self._split_by_centre(renumber(labels[self._sample]))
        if refined.max() + 1 == len(np.unique(labels[self._sample])):
            return renumber(labels)
        return self._extend(self._sample, refined)

    def affinity(self) -> Floats:
        """A Gaussian kernel if the groups differ by centre, and otherwise squared cosines."""
        if len(self._sample) < _FEWEST_TASKS or not self._found[0].any():
            return squared_cosines(self._points)
        labels, by_centre = self._found
        if not by_centre:
            total = np.zeros((len(self._points),) * 2)
            for embedding in self._search.embeddings:
                total += squared_cosines(embedding.points())
            return total / len(self._search.embeddings)
        centres = group_means(self._points[self._sample], self._clusters)
        # Tasks of neighbouring clusters are this far apart in the mean square, and get e⁻².
        width = np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)[:, 1].mean()
        width += 2 * np.square(self._points[self._sample] - centres[self._clusters]).sum(axis=1).mean()
        distance = cdist(self._points, self._points, "sqeuclidean")
        if labels.max() < self._clusters.max():
            np.minimum(distance, cdist(self._points, -self._points, "sqeuclidean"), out=distance)
        return np.exp(-2 * distance / width)

    @cached_property
    def _sample(self) -> Ints:
        return draw(np.flatnonzero(self._reliable), SAMPLE_SIZE)

    @cached_property
    def _search(self) -> SubspaceSearch:
        return _subspace_search(self._points, self._sample, self._factor)

    @cached_property
    def _clusters(self) -> Ints:
        return find_clusters(self._points[self._sample], self._rows_per_feature[self._sample])

    @cached_property
    def _found(self) -> tuple[Ints, bool]:
        """The sample's labels, and whether centres alone explain them."""
        if self._most == 1:
            return np.zeros(len(self._sample), dtype=np.intp), True
        labels, by_centre = self._find()
        if self._most and labels.max() >= self._most:
            return k_means(self._points[self._sample], range(self._most, self._most + 1))[0], True
        return labels, by_centre

    def _find(self) -> tuple[Ints, bool]:
        """The far end of a subspace can pass for a cluster, but then the other subspaces are left
        together in one cluster. So clusters stand only if none has subspaces inside it."""
        points = self._points[self._sample]
        if self._clusters.any():
            members = [np.flatnonzero(self._clusters == c) for c in range(self._clusters.max() + 1)]
            if not any(
                len(m) >= _FEWEST_FOR_SUBSPACES and _subspace_search(points, m).find().any() for m in members
            ):
                return join_opposites(points, self._clusters)[self._clusters], True
        return self._split_by_centre(self._search.find()), False

    def _split_by_centre(self, labels: Ints) -> Ints:
        refined = labels.copy()
        for group in np.flatnonzero(np.bincount(labels) >= _FEWEST_TASKS):
            members = self._sample[labels == group]
            points = self._points[members]
            clusters = (
                find_clusters(points, self._rows_per_feature[members]) if labels.any() else self._clusters
            )
            refined[labels == group] += len(labels) * join_opposites(points, clusters)[clusters]
        return renumber(refined)

    def _extend(self, sample: Ints, labels: Ints) -> Ints:
        return renumber(self.assign(sample, labels))

    def assign(self, sample: Ints, labels: Ints) -> Ints:
        """Gives each task outside the sample its likeliest group, under a Student t for each group."""
        if len(sample) == len(self._points) or not labels.any():
            return np.resize(labels, len(self._points))
        points = self._points @ principal_axes(self._points[sample])[1][:, :_ASSIGNMENT_AXES]
        width, centres = points.shape[1], group_means(points[sample], labels)
        spread = points[sample] - centres[labels]
        floor = (np.median(spread.var(axis=0)) if width else 0.0) + 1e-12
        result, best = np.zeros(len(points), dtype=np.intp), np.full(len(points), np.inf)
        for group, centre in enumerate(centres):
            own = spread[labels == group]
            values, axes = np.linalg.eigh((own.T @ own + width * floor * np.eye(width)) / (len(own) + width))
            distance = _squared_distances(points, centre, axes / np.sqrt(values))
            cost = np.log(values).sum() + (width + _ASSIGNMENT_FREEDOM) * np.log1p(
                distance / _ASSIGNMENT_FREEDOM
            )
            result[cost < best], best = group, np.minimum(cost, best)
        result[sample] = labels
        return result


def _squared_distances(points: Floats, centre: Floats, whitener: Floats) -> Floats:
    distances = np.empty(len(points))
    for start in range(0, len(points), _BLOCK_TASKS):
        gaps = (points[start : start + _BLOCK_TASKS] - centre) @ whitener
        distances[start : start + _BLOCK_TASKS] = np.einsum("ij,ij->i", gaps, gaps)
    return distances


def _subspace_search(points: Floats, sample: Ints, factor: Floats | None = None) -> SubspaceSearch:
    """Looks at the points, at their deviations from a mean that stands out, and at the model's Z."""
    rng = np.random.default_rng(0)
    embeddings = whitened_embeddings(points, sample, rng)
    mean = points[sample].mean(axis=0)
    # It stands out at two standard errors, unless the deviations from it are only rounding.
    if len(sample) * mean @ mean > 4 * points[sample].var(axis=0).sum() > 1e-12 * mean @ mean:
        embeddings += whitened_embeddings(points - mean, sample, rng)
    if factor is not None:
        embeddings.append(given_embedding(factor, sample, rng))
    return SubspaceSearch(embeddings, sample, rng)
