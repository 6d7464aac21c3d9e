"""Groups that differ by subspace, tested against random rotations of the tasks.

If the tasks are independent draws from one Gaussian (a blob, one subspace, or noise), then mixing
them by a random orthogonal matrix that fixes their mean changes nothing in distribution. That stays
true after any shrinkage of singular values, so such rotations are a null model for every estimator.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from groupmtl._groups.geometry import indicator, k_means, principal_axes, renumber, unit_rows
from groupmtl._support.typing import Floats, Ints

SIGNIFICANT = 5.0  # standard deviations above the null, which pays for taking the best embedding
_PAIR_SIGNIFICANT = 1.8  # the same for keeping two groups apart, once there are known to be groups
_ALWAYS_APART, _NEVER_APART = 0.1, 0.5  # affinity across two groups over the affinity within them
# One group lies in another's subspace if their tasks' squared products exceed this share of those within it.
_NESTED = 0.6
MOST_GROUPS = 20  # every count up to it costs a clustering, and leaves the sample fewer tasks in each group
# Added to the spread of the null, so that groups must raise Σ λ⁴ by 5% however many tasks there are.
_LEAST_SPREAD = 0.01
# Rotations tried first. Their mean errs by half a deviation, so tasks that do not exceed it lack evidence.
_FIRST_ROTATIONS = 4
_DEGREE_BOOST = 0.1  # as a share of the mean degree: enough that no isolated pair counts as a group
_PATIENCE = 4  # counts tried past the best: modularity rises to the true number, and then falls unevenly
_MOST_AXES = 96  # a bound on the cost of the rotations, which is just above the ladder's highest rank, 86


@dataclass(frozen=True)
class Embedding:
    unscaled: Floats  # every task, not only those that the embedding was learned from
    evidence: float  # in standard deviations of the null
    scales: Floats | float = 1.0  # kept apart, so that a ladder of embeddings shares one array

    def points(self, tasks: Ints | slice = slice(None)) -> Floats:
        return self.unscaled[tasks] * self.scales


def squared_cosines(points: Floats) -> Floats:
    unit = unit_rows(points)
    return np.square(unit @ unit.swapaxes(-1, -2))


def _graph(points: Floats) -> Floats:
    graph = squared_cosines(points)
    tasks = np.arange(points.shape[-2])
    graph[..., tasks, tasks] = 0
    return graph


def _boosted(degree: Floats) -> Floats:
    return degree + _DEGREE_BOOST * degree.mean(axis=-1, keepdims=True)


def _normalised(graph: Floats) -> Floats:
    """D^-½ A D^-½, in place."""
    scale = (_boosted(graph.sum(axis=-1)) + 1e-20) ** -0.5
    graph *= scale[..., None]
    graph *= scale[..., None, :]
    return graph


def _soft_count(points: Floats) -> Floats:
    """log Σ λ⁴ over the normalised graph's eigenvalues. Each group adds one eigenvalue near 1."""
    n_tasks, width = points.shape[-2:]
    # Three products in double precision with width²/2 columns, or one in single precision with n_tasks.
    power = _fourth_power_by_factors if 2 * width * (width + 1) < n_tasks else _fourth_power_by_graph
    return np.log(power(points) + 1e-30)


def _fourth_power_by_graph(points: Floats) -> Floats:
    walk = _normalised(_graph(points.astype(np.float32)))
    twice = walk @ walk.swapaxes(-1, -2)
    return np.einsum("...ij,...ij->...i", twice, twice).sum(axis=-1, dtype=float)


def _fourth_power_by_factors(points: Floats) -> Floats:
    """In time linear in the tasks. A squared cosine is the product of two rows of F, which holds the products
    of a unit row's entries. So with B = D^-½ F, the normalised graph is B Bᵀ less its diagonal E, and
    with Mₖ = Bᵀ Eᵏ B the trace of its fourth power expands to

        |M₀²|² - 4 <M₀², M₁> + 4 <M₀, M₂> + 2 |M₁|² - 3 tr E⁴.
    """
    unit = unit_rows(points)
    i, j = np.triu_indices(points.shape[-1])
    factor = unit[..., i] * unit[..., j] * np.where(i == j, 1, np.sqrt(2))
    loop = np.einsum("...i,...i->...", factor, factor)
    degree = np.einsum("...ti,...i->...t", factor, factor.sum(axis=-2)) - loop
    # The terms cancel to order E⁴, so E is kept under 1,000. Only a graph with next to no edges gets there.
    degree = np.maximum(_boosted(degree), 1e-3)
    loop /= degree
    m0, m1, m2 = ((factor * (loop**k / degree)[..., None]).swapaxes(-1, -2) @ factor for k in range(3))
    square = m0 @ m0
    total = (square * (square - 4 * m1) + 4 * m0 * m2 + 2 * m1 * m1).sum(axis=(-1, -2))
    return np.maximum(total - 3 * (loop**4).sum(axis=-1), 0)


def _rotations(points: Floats, rng: np.random.Generator) -> Floats:
    """Copies of `points` with the same mean and covariance, and tasks mixed at random."""
    mean = points.mean(axis=0)
    singular, axes = principal_axes(points - mean)
    root = (axes * singular).T[: len(points) - 1]
    # Many tasks cost more to rotate and vary less from one rotation to the next.
    noise = rng.normal(size=(40 if len(points) < 100 else 12, len(points), len(root)))
    return mean + np.linalg.qr(noise - noise.mean(axis=1, keepdims=True))[0] @ root


def _evidence(points: Floats, rotations: Floats) -> float:
    count, null = _soft_count(points), _soft_count(rotations[:_FIRST_ROTATIONS])
    if count > null.mean() + _LEAST_SPREAD:
        null = np.append(null, _soft_count(rotations[_FIRST_ROTATIONS:]))
    return float((count - null.mean()) / (null.std() + _LEAST_SPREAD))


def given_embedding(points: Floats, sample: Ints, rng: np.random.Generator) -> Embedding:
    """Coordinates that the model has already whitened, such as a factor of Z."""
    return Embedding(points, _evidence(points[sample], _rotations(points[sample], rng)))


def whitened_embeddings(points: Floats, sample: Ints, rng: np.random.Generator) -> list[Embedding]:
    """The points with their leading r singular values made equal, for a ladder of ranks r.

    Whitening at the true rank makes independent subspaces orthogonal, and undoes the uneven
    shrinkage of a spectral penalty. Long rows are shortened first, so that a few cannot set the axes.
    """
    length = np.linalg.norm(points[sample], axis=1, keepdims=True)
    clipped = points[sample] / np.maximum(length, 2 * np.median(length) or 1.0)
    singular, axes = (part[..., :_MOST_AXES] for part in principal_axes(clipped))
    # Whitening as many axes as there are tasks would make all tasks orthogonal.
    top = min(len(singular), len(sample) // 2)
    if top < 2:
        return [Embedding(points @ axes, 0.0)]
    # The sharpest drop, short of the last quarter, where noise's own singular values fall away.
    elbow = 1 + int(np.argmax((singular[:-1] / singular[1:])[: 3 * len(sample) // 4]))
    # Steps of under a half, so that one rank is near the true one and there are few to pay for.
    ranks = {min(round(1.45**power), top) for power in range(13)} | {elbow}
    clipped, points = clipped @ axes, points @ axes
    rotations = _rotations(clipped, rng)
    scales = [1 / np.maximum(singular, singular[rank - 1]) for rank in sorted(ranks)]
    return [Embedding(points, _evidence(clipped * s, rotations * s), s) for s in scales]


def _polish(modularity: Floats, labels: Ints) -> Ints:
    """Moves one task at a time while the modularity rises, and empties no group."""
    labels, tasks = labels.copy(), np.arange(len(labels))
    pull = modularity @ indicator(labels)
    for _ in range(4 * len(labels)):  # a bound that is not met in practice: few tasks move twice
        gain = (pull - pull[tasks, labels, None]) * (np.bincount(labels)[labels, None] > 1)
        task, group = np.unravel_index(gain.argmax(), gain.shape)
        if gain[task, group] <= 1e-14:
            break
        pull[:, labels[task]] -= modularity[task]
        pull[:, group] += modularity[task]
        labels[task] = group
    return labels


def _block_means(graph: Floats, labels: Ints) -> Floats:
    member = indicator(labels)
    size = member.sum(axis=0)
    return member.T @ graph @ member / np.maximum(np.outer(size, size) - np.diag(size), 1) + 1e-300


class SubspaceSearch:
    """Spectral clustering of the sampled tasks, on the affinity averaged over the telling embeddings."""

    def __init__(self, embeddings: list[Embedding], sample: Ints, rng: np.random.Generator) -> None:
        best = max(embeddings, key=lambda embedding: embedding.evidence)
        self.evidence = best.evidence
        self.embeddings = [e for e in embeddings if e is best or e.evidence > best.evidence / 2]
        graphs = [_graph(e.points(sample)) for e in self.embeddings]
        self._graph = sum(graph / (graph.sum() or 1.0) for graph in graphs) + np.zeros_like(graphs[0])
        self._points = best.points(sample)
        self._rng = rng

    def split(self, counts: range) -> Ints:
        """The partition of highest modularity, among one for each number of groups in `counts`."""
        vectors = np.linalg.eigh(_normalised(self._graph.copy()))[1][:, ::-1]
        degree = self._graph.sum(axis=1)
        modularity = self._graph - np.outer(degree, degree) / (degree.sum() or 1.0)
        np.fill_diagonal(modularity, 0)
        partitions, scores = [], []
        for k in counts:
            partitions.append(_polish(modularity, k_means(unit_rows(vectors[:, :k]), range(k, k + 1))[0]))
            scores.append(modularity[partitions[-1] == partitions[-1][:, None]].sum())
            if len(scores) > np.argmax(scores) + _PATIENCE:
                break
        return partitions[np.argmax(scores)]

    def find(self) -> Ints:
        """The groups, or one group if the tasks look like a single Gaussian."""
        n = len(self._points)
        if self.evidence < SIGNIFICANT or n < 4:
            return np.zeros(n, dtype=np.intp)
        return self.merge(self.split(range(2, min(n // 2, MOST_GROUPS) + 1)), np.arange(n))

    def merge(self, labels: Ints, among: Ints) -> Ints:
        """Joins groups until every two of them differ. `labels` are those of the sampled tasks `among`."""
        graph, points = self._graph[np.ix_(among, among)], self._points[among]
        while pair := self._alike(graph, points, labels):
            labels = renumber(np.where(labels == pair[0], pair[1], labels))
        return labels

    def _alike(self, graph: Floats, points: Floats, labels: Ints) -> tuple[int, int] | None:
        affinity = _block_means(graph, labels)
        overlap = affinity / np.outer(np.sqrt(np.diag(affinity)), np.sqrt(np.diag(affinity)))
        # Noisy tasks fill the whole space, and so have as much energy in a clean group's subspace as it has.
        energy = _block_means(np.square(points @ points.T) * (1 - np.eye(len(labels))), labels)
        for a, b in sorted(combinations(range(len(overlap)), 2), key=lambda pair: -overlap[pair]):
            if overlap[a, b] > _NEVER_APART or energy[a, b] > _NESTED * min(energy[a, a], energy[b, b]):
                return a, b
            if overlap[a, b] > _ALWAYS_APART:
                both = points[(labels == a) | (labels == b)]
                if _evidence(both, _rotations(both, self._rng)) < _PAIR_SIGNIFICANT:
                    return a, b
        return None
