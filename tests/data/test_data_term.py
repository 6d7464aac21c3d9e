"""Every layout gives the same function of a point: the one that cpp/data/problem.hpp describes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from groupmtl._support.native import core
from oracles import finite_differences, low_rank_tasks

LAYOUTS = [("dense", False), ("dense", True), ("sparse", False), ("sparse", True), ("gram", False)]


def make_term(layout, data):
    order, starts = core.sort_by_key(data.task, data.n_tasks)
    if layout == "gram":
        origin = np.zeros(data.n_features)
        return core.gram_term(core.reduce_to_grams([(data.X, 0)], origin, order, starts, data.y, data.weight))
    rest = order, starts, data.y, data.weight, core.logistic() if data.classify else core.gaussian(), None
    if layout == "dense":
        return core.dense_term(data.X, *rest, None)
    X = sparse.csr_array(data.X)
    return core.sparse_term(X.data, X.indices, X.indptr.astype(np.int64), data.n_features, *rest)


def make_problem(layout, data, seed):
    """The native problem, the same function in NumPy, and a point."""
    rng = np.random.default_rng(seed)
    data.X[rng.random(data.X.shape) < 0.3] = 0
    d, T = data.n_features, data.n_tasks
    center, shared = rng.standard_normal(d), rng.integers(0, 2, d + 1).astype(float)
    multiplier, shared_ridge, task_weight, offset_ridge = (
        rng.uniform(0.5, 2, n) for n in (d + 1, d + 1, T, T)
    )

    def value(point):
        v = ((point[:-1] + shared * point[-1]) * multiplier)[data.task]
        margins = np.sum((data.X - center) * v[:, :-1], axis=1) + v[:, -1]
        rows = np.logaddexp(0, margins) - data.y * margins if data.classify else (margins - data.y) ** 2 / 2
        weights = task_weight[data.task] * (1 if data.weight is None else data.weight)
        return weights @ rows + (offset_ridge @ point[:-1, -1] ** 2 + shared_ridge @ point[-1] ** 2) / 2

    arrays = center, multiplier, shared, shared_ridge, task_weight, offset_ridge
    return core.Problem(make_term(layout, data), *arrays), value, rng.standard_normal((T + 1, d + 1))


@given(
    st.sampled_from(LAYOUTS), st.integers(1, 4), st.integers(1, 37), st.booleans(), st.integers(0, 2**32 - 1)
)
def test_value_gradient_and_hessian(layout, n_tasks, n_features, weighted, seed):
    data = low_rank_tasks(layout[1], n_tasks, n_features, (1, 150), seed)
    data.weight = data.weight if weighted else None
    problem, value, point = make_problem(layout[0], data, seed)
    found, gradient, _ = problem.evaluate(point)
    assert found == pytest.approx(value(point), rel=1e-11)
    assert_allclose(gradient, finite_differences(value, point, 1e-5), atol=1e-8 * (1 + found))

    direction = np.cos(point)
    ahead, behind = (problem.evaluate(point + step * direction)[1] for step in (1e-6, -1e-6))
    assert_allclose(
        problem.hessian_product(point, direction), (ahead - behind) / 2e-6, atol=1e-6 * (1 + found)
    )
    diagonals = np.einsum("tjj->tj", problem.task_hessians(point))
    assert_allclose(problem.hessian_diagonals(point), diagonals, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("layout", "classify"), LAYOUTS)
def test_a_long_task_is_summed_over_its_blocks(layout, classify):
    problem, value, point = make_problem(layout, low_rank_tasks(classify, 2, 20, (40_000, 50_000)), 0)
    found, gradient, _ = problem.evaluate(point)
    direction = np.cos(point)
    assert found == pytest.approx(value(point), rel=1e-11)
    slope = (value(point + 1e-5 * direction) - value(point - 1e-5 * direction)) / 2e-5
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


def test_huge_margins_do_not_overflow_the_logistic_loss():
    problem, value, point = make_problem("dense", low_rank_tasks(classify=True), 0)
    found, gradient, _ = problem.evaluate(1e4 * point)
    assert found == pytest.approx(value(1e4 * point), rel=1e-12)
    assert np.isfinite(gradient).all()
