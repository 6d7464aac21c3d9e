import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from groupmtl import HTEMTLRegressor
from groupmtl.kernels import hte_backward, hte_forward, self_expression, spectral_ball_prox, svt
from oracles import expression_cost, finite_differences, minimum

sides, seeds = st.integers(1, 9), st.integers(0, 2**32 - 1)


def layer(n_features, n_tasks, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.standard_normal(shape) for shape in ((n_features, n_tasks), (n_tasks,) * 2, (n_features,) * 2)
    ]


@given(sides, sides, seeds)
def test_layer_is_the_kronecker_sum(n_features, n_tasks, seed):
    W, Z, L = layer(n_features, n_tasks, seed)
    kronecker = np.kron(Z.T, np.eye(n_features)) + np.kron(np.eye(n_tasks), L)
    assert_allclose(hte_forward(W, Z, L).ravel("F"), kronecker @ W.ravel("F"), atol=1e-12)


@pytest.mark.parametrize("shape", [(400, 210), (30, 700), (700, 30)])
def test_layer_at_sizes_that_are_cut_into_pieces(shape):
    W, Z, L = layer(*shape)
    grad = np.cos(W)
    assert_allclose(hte_forward(W, Z, L), W @ Z + L @ W, atol=1e-10)
    expected = grad @ Z.T + L.T @ grad, W.T @ grad, grad @ W.T
    for found, wanted in zip(hte_backward(W, Z, L, grad), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-10)


@pytest.mark.parametrize("which", range(3), ids=list("WZL"))
def test_backward_matches_finite_differences(which):
    parts = layer(4, 3)

    def value(part):
        return np.sin(hte_forward(*parts[:which], part, *parts[which + 1 :])).sum()

    found = hte_backward(*parts, np.cos(hte_forward(*parts)))[which]
    assert_allclose(found, finite_differences(value, parts[which]), atol=1e-7)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 40), st.floats(0, 10), seeds)
def test_svt_shrinks_singular_values(rows, columns, rank, tau, seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns))
    left, values, right = np.linalg.svd(A, full_matrices=False)
    assert_allclose(svt(A, tau), (left * np.maximum(values - tau, 0)) @ right, atol=1e-9)


@pytest.mark.parametrize("solver", ["spectral", "admm"])
@pytest.mark.parametrize(
    ("shape", "lam", "gamma"),
    [((6, 4), 1.0, 2.0), ((3, 7), 0.3, 0.1), ((5, 5), 10.0, 1.0), ((4, 3), 0.1, 50.0)],
)
def test_self_expression_reaches_the_convex_minimum(solver, shape, lam, gamma):
    W = layer(*shape)[0]
    Z, L = cp.Variable((shape[1],) * 2), cp.Variable((shape[0],) * 2)
    best = minimum(lam / 2 * cp.sum_squares(W - W @ Z - L @ W) + gamma * (cp.normNuc(Z) + cp.normNuc(L)))
    found = self_expression(W, lam, gamma, solver)
    assert expression_cost(W, *found, lam, gamma) == pytest.approx(best, rel=1e-6)
    assert_allclose(hte_forward(W, *found), W @ Z.value + L.value @ W, atol=1e-3)


@given(sides, sides, st.floats(0.01, 100), st.floats(0.01, 100), seeds)
def test_the_two_self_expression_solvers_agree(n_features, n_tasks, lam, gamma, seed):
    W = layer(n_features, n_tasks, seed)[0]
    costs = [expression_cost(W, *self_expression(W, lam, gamma, s), lam, gamma) for s in ("spectral", "admm")]
    assert costs[0] == pytest.approx(costs[1], rel=1e-5)


@pytest.mark.parametrize("solver", ["spectral", "admm"])
@pytest.mark.parametrize(("scale", "lam", "gamma"), [(0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0)])
def test_self_expression_that_costs_nothing(solver, scale, lam, gamma):
    W = scale * layer(4, 3)[0]
    assert expression_cost(W, *self_expression(W, lam, gamma, solver), lam, gamma) < 1e-9


W, Z, L = layer(4, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hte_forward(W, L, L), r"Z must have shape \(3, 3\)"),
        (lambda: hte_forward(W, Z, Z), r"L must have shape \(4, 4\)"),
        (lambda: hte_forward(W[0], Z, L), "W must be a matrix"),
        (lambda: hte_forward(W * 1e300, Z * 1e300, L), "overflowed"),
        (lambda: hte_backward(W, Z, L, W.T), "grad must have shape"),
        (lambda: svt(W * np.nan, 1), "A contains NaN"),
        (lambda: svt(W[:0], 1), "A must be a matrix"),
        (lambda: svt(W, -1), "tau must be"),
        (lambda: self_expression(W, -1, 1), "lam must be"),
        (lambda: self_expression(W * 1e200, 1, 1), "overflowed"),
        (lambda: self_expression(W, 1, 1, "newton"), "solver must be"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("size", range(16, 70, 3))
def test_a_constant_matrix_has_one_singular_value(size):
    ones = np.ones((size, size))
    assert_allclose(svt(ones, 1.0), (size - 1) / size, rtol=1e-12)
    assert_allclose(spectral_ball_prox(ones, 1.0), 1 / np.hypot(1, size), rtol=1e-9)


def test_admm_fits_identical_tasks():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 4))
    Y = np.tile(X @ rng.standard_normal((4, 1)), 34)
    settings = {"lam": 1.0, "gamma": 0.5, "beta": 0.1, "share_mean": False}
    admm, closed = (HTEMTLRegressor(solver=name, **settings).fit(X, Y) for name in ("admm", "auto"))
    assert_allclose(admm.coef_, closed.coef_, atol=1e-3)
