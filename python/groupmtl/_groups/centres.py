"""Groups that differ by centre: clusters of tasks with a real gap between every two of them."""

from itertools import combinations

import numpy as np
from scipy.optimize import lsq_linear
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtr, betainc, betaln, comb, gammaln

from groupmtl._groups.geometry import group_means, k_means, nearest, principal_axes, renumber, unit_rows
from groupmtl._support.typing import Floats, Ints

_LEVEL = 0.002  # bound on the chance that one Gaussian cloud passes for two clusters
_PAIR_LEVEL = 0.02  # the same for two clusters among several, once there are known to be clusters
_TAIL_LEVEL = 0.002  # the chance that an exponential tail passes for a small cluster of a given size
_AMPLE_ROWS = 10  # per feature: with as many, a task is hardly shrunk
_MIN_GAP = 1.8  # halving a Gaussian gives 1.32, and halving a uniform distribution 1.73
_MOST_AXES = 8  # leading axes in which a split is sought; each one more weakens the bound and costs an SVD
_MOST_CLUSTERS = 24  # every count up to it costs a clustering, and leaves the sample 13 tasks for each
_MOST_STRAYS = 0.1  # the share of tasks that may lie in clusters too small to be tested


def gap(first: Floats, second: Floats) -> float:
    """The distance between two centres over the sum of the clusters' spreads along the line joining them.

    Each task is projected on the line drawn without it. Otherwise, with many features, its own
    noise would carry it away from the other cluster.
    """
    gaps = []
    for own, other in ((first, second), (second, first)):
        centre = other.mean(axis=0)
        own, other = own - centre, other - centre
        lines = unit_rows(own.sum(axis=0) - own)
        position = np.einsum("ij,ij->i", own, lines)
        spread = position.std(ddof=1) + (other @ lines.mean(axis=0)).std(ddof=1)
        gaps.append(position.mean() / max(spread, 1e-12 * abs(position.mean()), np.finfo(float).tiny))
    return float(min(gaps))


def _chance_of_split(clusters: list[Floats]) -> float:
    """The log of a bound on the chance that one Gaussian cloud, of any covariance, splits this well.

    For n Gaussian points the leading q left singular vectors span a uniformly random subspace. So Wilks's Λ,
    the share of a fixed partition's k - 1 contrasts that they leave unexplained, is a product of
    Beta((n-q-i)/2, q/2) over i < k. The union bound over all partitions of these sizes, and over q, pays
    for our having chosen the best.
    """
    sizes = np.array([len(cluster) for cluster in clusters])
    n, k = int(sizes.sum()), len(sizes)
    points = np.vstack(clusters)
    points -= points.mean(axis=0)
    singular, axes = principal_axes(points)
    contrasts = np.add.reduceat(points @ axes / singular, np.cumsum(sizes) - sizes) / np.sqrt(sizes)[:, None]
    chance = 0.0
    for q in range(1, min(len(singular), n - k, _MOST_AXES) + 1):
        correlations = np.linalg.svd(contrasts[:, :q], compute_uv=False)
        unexplained = np.prod(np.clip(1 - correlations**2, 1e-16, 1))
        chance = min(
            chance, _log_tail(unexplained, (n - q - np.arange(1, k)) / 2, q / 2) + np.log(q * (q + 1))
        )
    partitions = gammaln(n + 1) - gammaln(sizes + 1).sum() - gammaln(np.bincount(sizes) + 1).sum()
    return float(chance + partitions)


def _log_tail(x: float, a: Floats, b: float) -> float:
    """log P(Π Beta(a_i, b) ≤ x): exact for one factor, and otherwise Chernoff's bound."""
    if len(a) == 1:
        return float(np.log(betainc(a[0], b, x) + 1e-300))
    # Every power below the least a gives a bound, and the best is near that limit when x is small.
    powers = a.min() * (1 - np.geomspace(0.01, 1, 20))
    return float((powers * np.log(x) + (betaln(a - powers[:, None], b) - betaln(a, b)).sum(axis=1)).min())


def _is_tail(first: Floats, second: Floats) -> bool:
    """Whether the smaller cluster is only the far end of a skewed or heavy-tailed cloud.

    It is if it is a minority scattered far more widely than the larger one, or if the density does not dip
    somewhere between their centres.
    """
    small, large = sorted((first, second), key=len)
    line = small.mean(axis=0) - large.mean(axis=0)
    scatter = [cluster.var(axis=0, ddof=1).sum() for cluster in (small, large)]
    minority = 2 * len(small) <= len(large)
    # Far more widely: three times the larger one's variance, and a radius of over 0.4 of the way to it.
    if minority and scatter[0] > max(3 * scatter[1], line @ line / 6):
        return True
    position = (np.vstack([small, large]) - large.mean(axis=0)) @ line / (line @ line)
    # Windows a third of the way wide: two between the centres, and one on the smaller cluster's.
    *between, peak = (np.count_nonzero(np.abs(position - at) < 1 / 6) for at in (1 / 2, 2 / 3, 1))
    if min(between) > peak / 2:
        return True
    if not minority or bdtr(min(between), min(between) + peak, 0.5) < _TAIL_LEVEL:
        return False
    # Too few to count a dip. In an exponential tail, j times the j-th spacing from the end are i.i.d.
    spacings = -np.diff(np.sort(position)[::-1])[: max(len(position) // 2, len(small) + 1)]
    spacings *= np.arange(1, len(spacings) + 1)
    others = spacings.sum() - spacings[len(small) - 1]
    return bool((others / spacings.sum()) ** (len(spacings) - 1) > _TAIL_LEVEL)


def _all_apart(clusters: list[Floats], n: int) -> bool:
    """Once the partition as a whole is beyond chance, each pair needs less proof. `n` counts strays too."""
    centres = np.array([cluster.mean(axis=0) for cluster in clusters])
    pairs = np.transpose(np.triu_indices(len(clusters), 1))
    nearest_first = pairs[np.square(centres[pairs[:, 0]] - centres[pairs[:, 1]]).sum(axis=1).argsort()]
    chances = []
    for pair in ([clusters[a], clusters[b]] for a, b in nearest_first):  # the nearest fail soonest
        if gap(*pair) <= _MIN_GAP or _is_tail(*pair):
            return False
        chances.append(_chance_of_split(pair))
        if chances[-1] > np.log(_PAIR_LEVEL):
            return False
    ways_to_leave_out = np.log(comb(n, sum(map(len, clusters))))
    return bool(min(max(chances), _chance_of_split(clusters)) + ways_to_leave_out < np.log(_LEVEL))


def _is_shrinkage(centres: Floats, clusters: list[Floats], rows: Floats, at: int) -> bool:
    """Whether a cluster is only tasks with few rows, which a penalty has drawn toward zero or the mean.

    Its centre then lies in the convex hull of the origin and the centres of tasks with more rows.
    """
    larger = centres[rows >= 2 * rows[at]]
    if not len(larger):
        return False
    corners = np.vstack([larger, np.zeros(centres.shape[1])]) - centres[at]
    # It may miss by a third of the way to the nearest of those centres, and by its own sampling error.
    slack = 0.1 * np.square(corners[:-1]).sum(axis=1).min() + 2 * clusters[at].var(axis=0).sum() / len(
        clusters[at]
    )
    return bool(_squared_distance_to_hull(corners) < slack)


def _squared_distance_to_hull(corners: Floats) -> float:
    """From the origin. A multiple of the nearest point's weights minimises |Cᵀu|² + (Σu - 1)² over u ≥ 0.

    Not by `nnls`: in SciPy 1.12 it solves normal equations, and can fail on dependent corners.
    """
    system = np.vstack([corners.T / np.abs(corners).max(), np.ones(len(corners))])
    target = np.append(np.zeros(corners.shape[1]), 1.0)
    weights = lsq_linear(system, target, (0, np.inf), method="bvls", max_iter=10 * len(corners)).x
    return float(np.square(weights @ corners / weights.sum()).sum())


def find_clusters(points: Floats, n_rows: Floats) -> Ints:
    """The finest partition whose clusters are all apart. Stray tasks join the nearest cluster.

    `n_rows` is each task's rows per feature.
    """
    n = len(points)
    if points.shape[1] > n and points.any():
        points = points @ principal_axes(points)[1]
    # A cluster needs two tasks to have a spread. Among more, a pair or 2% of them may meet by chance.
    smallest = 2 if n < 12 else max(3, n // 50)
    best: Ints = np.zeros(n, dtype=np.intp)
    for labels in k_means(points, range(2, min(n // 2, _MOST_CLUSTERS) + 1)):
        members = [labels == g for g in np.flatnonzero(np.bincount(labels) >= smallest)]
        clusters = [points[each] for each in members]
        if (
            len(clusters) <= best.max() + 1
            or sum(map(len, clusters)) < (1 - _MOST_STRAYS) * n
            or not _all_apart(clusters, n)
        ):
            continue
        centres = np.array([cluster.mean(axis=0) for cluster in clusters])
        rows = np.array([np.median(n_rows[each]) for each in members])
        real = [
            rows[at] >= _AMPLE_ROWS or not _is_shrinkage(centres, clusters, rows, at)
            for at in range(len(rows))
        ]
        if sum(real) > best.max() + 1:
            best = renumber(nearest(points, centres[real]))
    return best


def join_opposites(points: Floats, clusters: Ints) -> Ints:
    """The group of each cluster: a cluster and its mirror image in the origin are one group."""
    centres = group_means(points, clusters)
    opposite = np.zeros((len(centres), len(centres)), dtype=bool)
    for a, b in combinations(range(len(centres)), 2):
        middle, between = (np.linalg.norm(centres[a] + sign * centres[b]) for sign in (1, -1))
        first, second = points[clusters == a], -points[clusters == b]
        # Mirror images sum to nearly nothing: to a twentieth of their distance, or two standard errors, or
        # with no gap left. The first test spares that work for centres at under 127° to each other.
        if middle < 0.5 * between and min(len(first), len(second)) > 1:
            error = np.sqrt(sum(each.var(axis=0, ddof=1).sum() / len(each) for each in (first, second)))
            opposite[a, b] = middle < max(0.05 * between, 2 * error) or gap(first, second) < _MIN_GAP
    return connected_components(opposite, directed=False)[1]
