"""The proximal driver, with each penalty in each family."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from core.cases import FAMILIES
from core.problems import Tasks
from groupmtl._support.native import core
from oracles import minimum


def distances(W):
    return sum(cp.norm(W[t] - W[u]) for t, u in itertools.combinations(range(W.shape[0]), 2))


# Each solver with its strengths, and the same penalty for CVXPY.
CONVEX = {
    "squared_trace_norm": (core.solve_squared_trace_norm, [2.0], lambda W: 2 * cp.square(cp.normNuc(W))),
    "fusion": (core.solve_fusion, [3.0, 0.2], lambda W: 3 * distances(W) + 0.1 * cp.sum_squares(W)),
}


@pytest.mark.parametrize("penalty", CONVEX)
@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "student"])
@pytest.mark.parametrize("n_features", [3, 7])
def test_reaches_the_conic_solvers_optimum(penalty, name, n_features):
    tasks, (solve, strengths, cost) = Tasks(name, n_features=n_features), CONVEX[penalty]
    (point, history, converged), _, _ = solve(tasks.problem, tasks.zeros(), *strengths, 1e-8, 2000)
    W, loss = tasks.convex_loss()
    assert converged
    assert history[-1] == pytest.approx(
        tasks.problem.evaluate(point)[0] + cost(point[:-1, :-1]).value, rel=1e-9
    )
    assert history[-1] == pytest.approx(minimum(loss + cost(W)), rel=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_bound_on_the_rank_ends_stationary_among_such_matrices(name):
    tasks = Tasks(name)
    start = core.solve_ridge(tasks.problem, tasks.zeros(), 1.0, 1e-6, 100)[0]
    (point, _, converged), _, _ = core.solve_low_rank(tasks.problem, start, 2, 1.0, 1e-11, 2000)
    W = point[:-1, :-1]
    gradient = tasks.problem.evaluate(point)[1][:-1, :-1] + W
    assert converged
    assert np.linalg.matrix_rank(W, 1e-10) == 2
    assert_allclose(gradient @ W.T, 0, atol=2e-3)
    assert_allclose(W.T @ gradient, 0, atol=2e-3)


@given(st.sampled_from(list(CONVEX)), st.integers(-30, 30), st.integers(0, 99))
def test_the_unit_of_the_coefficients_does_not_matter(penalty, power, seed):
    """Features in a unit 2^power times as small, with strengths to match."""
    tasks, (solve, strengths, _) = Tasks("poisson", seed=seed), CONVEX[penalty]
    unit = 2.0**power
    matched = np.multiply(strengths, [unit, unit**2] if penalty == "fusion" else unit**2)
    (point, history, _), _, _ = solve(tasks.problem, tasks.zeros(), *strengths, 1e-8, 2000)
    (scaled, other, _), _, _ = solve(tasks.scaled(unit), tasks.zeros(), *matched, 1e-8, 2000)
    assert other[-1] == pytest.approx(history[-1], rel=1e-7)
    assert_allclose(unit * scaled[:, :-1], point[:, :-1], atol=1e-3)
