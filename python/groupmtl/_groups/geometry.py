"""Small pieces of linear algebra that both kinds of grouping use. Tasks are rows."""

import numpy as np
from scipy.cluster.hierarchy import linkage

from groupmtl._support.typing import Floats, Ints

_RANK_TOLERANCE = 1e-7  # singular values come from a Gram matrix, so half of the digits survive
# Groups are learned on this many tasks, as the cost grows with their square or cube. It leaves 16 tasks for
# each of the most subspaces that are sought.
SAMPLE_SIZE = 320
_MOST_SWEEPS = 20  # real clusters settle in a few; the cuts of a single cloud may creep on, and matter little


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


def draw(tasks: Ints, size: int) -> Ints:
    """A sample in its original order, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(tasks)[:size])


def indicator(labels: Ints) -> Floats:
    """The (tasks, groups) matrix with a one at each task's group."""
    return (labels[:, None] == np.arange(labels.max() + 1)).astype(float)


def group_means(points: Floats, labels: Ints) -> Floats:
    member = indicator(labels)
    return member.T @ points / member.sum(axis=0)[:, None]


def nearest(points: Floats, centres: Floats) -> Ints:
    return np.argmax(points @ centres.T - 0.5 * np.square(centres).sum(axis=1), axis=1)


def _cut(tree: Floats, count: int) -> Ints:
    """At most `count` clusters, never parting equal points. SciPy's `fcluster` would validate the tree
    again for every cut, which takes longer than all the rest of `k_means`."""
    n = len(tree) + 1
    merges = max(n - count, int(np.count_nonzero(tree[:, 2] == 0)))
    root = np.arange(n + merges)
    root[tree[:merges, :2].astype(np.intp)] = n + np.arange(merges)[:, None]
    for _ in range(n.bit_length()):  # each pass doubles the distance climbed
        root = root[root]
    return renumber(root[:n])


def _polished(lifted: Floats, labels: Ints) -> Ints:
    """Hartigan's rule for all tasks at once, emptying no cluster. `lifted` has the rows (x, 1, |x|²).

    Leaving a cluster of m tasks saves m/(m-1) times the squared distance to its centre, and joining one costs
    m/(m+1) times. Under Lloyd's rule, with many features, a task is always nearest to a centre that it has
    helped to make. On overlapping clusters it raises the adjusted Rand index of Ward's cut by about 0.05.
    """
    tasks, size = np.arange(len(labels)), np.bincount(labels)
    member, earlier = np.eye(len(size)), labels
    for _ in range(_MOST_SWEEPS):
        centres = member[labels].T @ lifted / size[:, None]
        centres[:, -2], centres[:, -1] = np.einsum("ij,ij->i", centres[:, :-2], centres[:, :-2]), 1
        centres[:, :-2] *= -2
        cost = lifted @ (centres.T * (size / (size + 1)))
        cost[tasks, labels] *= ((size > 1) * (size + 1) / np.maximum(size - 1, 1))[labels]
        moved = cost.argmin(axis=1)
        size = np.bincount(moved, minlength=len(size))
        # Tasks that move together can swap back and forth for ever.
        if not size.all() or (moved == labels).all() or (moved == earlier).all():
            break
        earlier, labels = labels, moved
    return labels


def k_means(points: Floats, counts: range) -> list[Ints]:
    """One partition for each count: Ward's tree of a fixed sample, cut and polished on all the points.

    scikit-learn's `KMeans` follows Lloyd's rule from random starts, and sets the process's BLAS limit.
    """
    # Squared distances are expanded into products, which a far origin would cancel away.
    points = points - points.mean(axis=0)
    lifted = np.column_stack([points, np.ones(len(points)), np.einsum("ij,ij->i", points, points)])
    sample = draw(np.arange(len(points)), max(SAMPLE_SIZE, 2 * max(counts, default=0)))
    tree = linkage(points[sample], "ward")
    partitions = []
    for count in counts:
        labels = _cut(tree, count)
        if len(sample) < len(points):
            labels = renumber(nearest(points, group_means(points[sample], labels)))
        partitions.append(_polished(lifted, labels))
    return partitions
