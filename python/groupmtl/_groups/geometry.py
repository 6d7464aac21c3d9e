"""Small pieces of linear algebra that both kinds of grouping use. Tasks are rows."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from groupmtl._support.typing import Floats, Ints

_RANK_TOLERANCE = 1e-7  # singular values come from a Gram matrix, so half of the digits survive


def unit_rows(points: Floats) -> Floats:
    """Each row over its length; a zero row stays zero."""
    length = np.sqrt(np.einsum("...i,...i->...", points, points))[..., None]
    return points / np.where(length > 0, length, 1.0)


def principal_axes(points: Floats) -> tuple[Floats, Floats]:
    """The non-zero singular values, largest first, and the right singular vectors as columns."""
    wide = points.shape[1] > points.shape[0]
    squares, vectors = np.linalg.eigh(points @ points.T if wide else points.T @ points)
    keep = np.flatnonzero(squares > _RANK_TOLERANCE**2 * squares.max(initial=0.0))[::-1]
    singular, vectors = np.sqrt(squares[keep]), vectors[:, keep]
    return singular, points.T @ (vectors / singular) if wide else vectors


def renumber(labels: Ints) -> Ints:
    """Labels 0, 1, ... in order of first appearance."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def indicator(labels: Ints) -> Floats:
    """The (tasks, groups) matrix with a one at each task's group."""
    return (labels[:, None] == np.arange(labels.max() + 1)).astype(float)


def group_means(points: Floats, labels: Ints) -> Floats:
    member = indicator(labels)
    return member.T @ points / member.sum(axis=0)[:, None]


def nearest(points: Floats, centres: Floats) -> Ints:
    return np.argmax(points @ centres.T - 0.5 * np.square(centres).sum(axis=1), axis=1)


def _nearest_without_self(points: Floats, labels: Ints) -> Ints:
    """Hartigan's rule. With many features a task is always nearest to a centre that it has helped to make."""
    member = indicator(labels)
    size = member.sum(axis=0)
    weight = np.where(member, (size > 1) * size / np.maximum(size - 1, 1), size / (size + 1))
    return np.argmin(weight * cdist(points, group_means(points, labels), "sqeuclidean"), axis=1)


def k_means(points: Floats, counts: range) -> list[Ints]:
    """One partition for each count: Ward's tree, cut and polished. Nothing is random."""
    tree = linkage(points, "ward")
    partitions = []
    for count in counts:
        labels = renumber(fcluster(tree, count, "maxclust"))
        for _ in range(20):
            moved = _nearest_without_self(points, labels)
            if np.array_equal(moved, labels) or len(np.unique(moved)) <= labels.max():
                break
            labels = moved
        partitions.append(labels)
    return partitions
