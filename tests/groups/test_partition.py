"""Grouping on planted coefficients, without a model in between."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import factorial
from scipy.stats import multinomial
from sklearn.metrics import adjusted_rand_score

from groupmtl._groups.centres import _chance_of_split, _squared_distance_to_hull
from groupmtl._groups.geometry import _cut, k_means, renumber
from groupmtl._groups.partition import TaskCloud
from groupmtl._groups.subspaces import _fourth_power_by_factors, _fourth_power_by_graph


def subspaces(rng, ranks, sizes, n_features=20, noise=0.05):
    basis = np.linalg.qr(rng.normal(size=(n_features, sum(ranks))))[0]
    blocks = np.split(basis, np.cumsum(ranks)[:-1], axis=1)
    points = np.vstack([rng.normal(size=(n, b.shape[1])) @ b.T for b, n in zip(blocks, sizes, strict=True)])
    return points + noise * rng.normal(size=points.shape), np.repeat(range(len(sizes)), sizes)


def clusters(rng, centres, size, noise):
    truth = np.repeat(range(len(centres)), size)
    return centres[truth] + noise * rng.normal(size=(len(truth), centres.shape[1])), truth


def around_a_mean(rng, size=10, mean=1.0, delta=1.0):
    centres = mean * rng.normal(size=10) + delta * np.outer([1, -1], rng.normal(size=10))
    return clusters(rng, centres, size, 0.2 * delta)


def with_negatives(rng):
    points, truth = clusters(rng, rng.normal(size=(2, 10)), 12, 0.1)
    return points * np.resize([1, -1], len(points))[:, None], truth


def shifted_subspaces(rng):
    points, truth = subspaces(rng, (2, 3, 2), (12, 12, 12))
    return points + rng.normal(size=20), truth


def cloud(points):
    return TaskCloud(points, np.ones(len(points)))


STRUCTURED = {
    "three subspaces": lambda rng: subspaces(rng, (2, 3, 2), (10, 10, 10)),
    "unequal subspaces": lambda rng: subspaces(rng, (2, 2), (50, 10)),
    "eight subspaces": lambda rng: subspaces(rng, (2,) * 8, (8,) * 8, n_features=40),
    "wide": lambda rng: subspaces(rng, (2, 3, 2), (16, 16, 16), n_features=5000, noise=0.01),
    "subspaces around a mean": shifted_subspaces,
    "mean plus or minus delta": around_a_mean,
    "large mean": lambda rng: around_a_mean(rng, mean=30),
    "eight tasks": lambda rng: around_a_mean(rng, size=4),
    "four centres of three tasks": lambda rng: clusters(rng, 2 + rng.normal(size=(4, 8)), 3, 0.15),
    "centres among many features": lambda rng: clusters(rng, 1 + rng.normal(size=(3, 100)), 10, 1.4),
    "five centres": lambda rng: clusters(rng, rng.normal(size=(5, 10)), 8, 0.3),
    "centres on a line": lambda rng: clusters(rng, np.array([[1.0], [2.0], [3.0]]), 20, 0.07),
    "tasks and their negatives": with_negatives,
}
UNSTRUCTURED = {
    "one subspace, half of it noisy": lambda rng: subspaces(
        rng, (2,), (120,), 30, np.resize([1, 0.05], (120, 1))
    )[0],
    "blob": lambda rng: rng.normal(size=10) + 0.3 * rng.normal(size=(30, 10)),
    "long blob": lambda rng: rng.normal(size=10) + rng.normal(size=(60, 10)) * 0.5 ** np.arange(10),
    "noise": lambda rng: rng.normal(size=(20, 150)),
    "line": lambda rng: subspaces(rng, (1,), (30,))[0],
    "one subspace": lambda rng: subspaces(rng, (3,), (30,))[0],
    "square": lambda rng: rng.uniform(-1, 1, size=(120, 2)) @ rng.normal(size=(2, 8)),
    "heavy tails": lambda rng: 1 + rng.normal(size=(80, 6)) / np.sqrt(rng.chisquare(2, size=(80, 1))),
    "few tasks": lambda rng: rng.normal(size=(5, 3)),
    "equal tasks": lambda rng: np.tile(rng.normal(size=4), (9, 1)),
    "zeros": lambda rng: np.zeros((9, 4)),
}


@pytest.mark.parametrize("make", STRUCTURED.values(), ids=STRUCTURED)
def test_finds_planted_groups_and_their_number(make):
    scores, counts = [], []
    for seed in range(4):
        points, truth = make(np.random.default_rng(seed))
        tasks = cloud(points)
        labels = tasks.groups()
        scores.append(adjusted_rand_score(truth, labels))
        counts.append(labels.max() == truth.max())
        affinity, together = tasks.affinity(), truth == truth[:, None]
        assert affinity[together].mean() > 2 * affinity[~together].mean()
    assert np.mean(scores) > 0.88
    assert sum(counts) >= 3


@pytest.mark.parametrize("make", UNSTRUCTURED.values(), ids=UNSTRUCTURED)
def test_one_group_without_structure(make):
    assert sum(cloud(make(np.random.default_rng(seed))).groups().any() for seed in range(8)) <= 1


def test_tasks_with_few_rows_join_groups_but_found_none():
    rng = np.random.default_rng(0)
    n_rows = np.resize([200.0, 3.0], 60)
    points = rng.normal(size=10) + 0.1 * rng.normal(size=(60, 10))
    points[n_rows < 10] *= 0.3  # as a ridge shrinks them
    assert cloud(points).groups().max() == 1
    assert not TaskCloud(points, n_rows).groups().any()
    # With more rows they may found groups, unless shrinkage is all that sets them apart.
    assert not TaskCloud(points, np.maximum(n_rows, 40)).groups().any()
    points[n_rows < 10] += rng.normal(size=10)
    assert TaskCloud(points, np.maximum(n_rows, 40)).groups().max() == 1

    points, truth = around_a_mean(rng, size=30)
    assert adjusted_rand_score(truth, TaskCloud(points, n_rows).groups()) == 1


def test_many_tasks_are_assigned_from_a_sample():
    points, truth = subspaces(np.random.default_rng(0), (2, 3, 2, 3), (10_000,) * 4, noise=0.1)
    assert adjusted_rand_score(truth, cloud(points).groups(4)) > 0.9


@pytest.mark.parametrize("sizes", [(4, 4), (2, 6), (3, 3, 3)], ids=str)
def test_chance_of_a_split_bounds_the_frequency_under_one_gaussian(sizes):
    """For a partition fixed beforehand, so the count of partitions is taken out again."""
    rng, n = np.random.default_rng(0), sum(sizes)
    ways = multinomial.pmf(sizes, n, np.full(len(sizes), 1 / len(sizes))) * len(sizes) ** n
    ways /= factorial(np.bincount(sizes)).prod()
    clouds = rng.normal(size=(1000, n, 3)) * [5, 1, 0.2]
    chances = np.exp([_chance_of_split(np.split(each, np.cumsum(sizes)[:-1])) for each in clouds]) / ways
    assert 0 < np.mean(chances < 0.2) <= 0.2


@given(st.integers(1, 8), st.integers(1, 5), st.integers(1, 3), st.integers(-20, 20), st.integers(0, 99))
def test_the_distance_to_a_hull_of_dependent_corners_matches_cvxpy(n_corners, width, rank, power, seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-2, 3, (n_corners, rank)) @ rng.normal(size=(rank, width)) + rng.normal(size=width)
    weights = cp.Variable(n_corners, nonneg=True)
    least = cp.Problem(cp.Minimize(cp.sum_squares(weights @ corners)), [cp.sum(weights) == 1]).solve(
        cp.CLARABEL
    )
    assert _squared_distance_to_hull(corners * 10.0**power) / 100.0**power == pytest.approx(least, abs=1e-6)


@given(st.integers(12, 60), st.integers(1, 4), st.integers(0, 99))
def test_both_ways_to_the_fourth_power_match_the_eigenvalues(n_tasks, width, seed):
    points = np.random.default_rng(seed).normal(size=(n_tasks, width))
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    points[0] = unit[0] = 0
    graph = np.square(unit @ unit.T) * (1 - np.eye(n_tasks))
    degree = graph.sum(axis=1) + 0.1 * graph.sum(axis=1).mean()
    expected = np.sum(np.linalg.eigvalsh(graph / np.sqrt(np.outer(degree, degree))) ** 4)
    assert _fourth_power_by_factors(np.stack([points, 3 * points])) == pytest.approx([expected] * 2, rel=1e-9)
    assert _fourth_power_by_graph(points) == pytest.approx(expected, rel=1e-4)


@given(st.integers(2, 40), st.integers(0, 99), st.data())
def test_cuts_of_the_tree_are_scipy_s(n_distinct, seed, data):
    rng = np.random.default_rng(seed)
    # Squares give a deep tree, and repeats give merges of no height.
    points = np.repeat(rng.exponential(size=(n_distinct, 2)) ** 2, rng.integers(1, 3, n_distinct), axis=0)
    tree, count = linkage(points, "ward"), data.draw(st.integers(1, len(points) - 1))
    if count < len(points) - 1:  # where older versions of SciPy give too few clusters
        np.testing.assert_array_equal(_cut(tree, count), renumber(fcluster(tree, count, "maxclust")))
    assert _cut(tree, count).max() + 1 == min(count, n_distinct)


@pytest.mark.parametrize("size", [20, 2000])
def test_k_means_finds_clusters_of_any_size_at_any_origin(size):
    rng = np.random.default_rng(0)
    points, truth = clusters(rng, rng.normal(size=(4, 6)), size, 0.1)
    for origin in (0, 1e9):
        coarse, exact = k_means(points + origin, range(2, 5, 2))
        assert (len(set(coarse)), adjusted_rand_score(truth, exact)) == (2, 1)


def test_refining_splits_given_groups_by_centre_only():
    points, truth = clusters(np.random.default_rng(0), np.random.default_rng(1).normal(size=(3, 6)), 10, 0.1)
    np.testing.assert_array_equal(cloud(points).refine(np.minimum(truth, 1)), truth)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 14), st.integers(1, 6), st.integers(-150, 150), st.integers(0, 99), st.data())
def test_any_cloud_gives_valid_labels_and_affinities(n_tasks, n_features, power, seed, data):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n_tasks, n_features)) * 10.0**power
    points[0] *= seed % 2
    n_groups = data.draw(st.integers(1, n_tasks))
    tasks = TaskCloud(points, rng.integers(1, 30, n_tasks).astype(float))
    assert set(tasks.groups(n_groups)) == set(range(n_groups))
    assert tasks.groups().shape == (n_tasks,)
    affinity = tasks.affinity()
    np.testing.assert_allclose(affinity, affinity.T, atol=1e-12)
    assert np.all((affinity >= 0) & (affinity <= 1 + 1e-12))
