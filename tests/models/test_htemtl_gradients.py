"""The layered objective's value against NumPy, and its gradients against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from groupmtl._support.native import core
from oracles import expression_cost, finite_differences, loss, low_rank_tasks, nuclear_norm, row_factors

D, T, BETA = 4, 3, 0.2
cases = pytest.mark.parametrize(("classify", "n_layers"), [(False, 1), (True, 2), (False, 3), (True, 3)])


def plain_problem(classify):
    data = low_rank_tasks(classify, T, D)
    order, starts = core.sort_by_key(data.task, T)
    term = core.dense_term(
        data.X,
        order,
        starts,
        data.y,
        row_factors(data, "mean"),
        core.logistic() if classify else core.gaussian(),
        None,
        None,
    )
    off = np.zeros(D + 1)
    return data, core.Problem(term, np.zeros(D), np.append(np.ones(D), 0), off, off, np.ones(T), np.zeros(T))


def strengths(n_layers):
    return 0.7 / 2.0 ** np.arange(n_layers), 0.05 / 2.0 ** np.arange(n_layers)


def as_point(W):
    return np.pad(W.T, (0, 1))


def assert_gradient(found, function, arrays, index):
    def of_one(array):
        return function([*arrays[:index], array, *arrays[index + 1 :]])

    assert_allclose(found, finite_differences(of_one, arrays[index]), atol=1e-6)


@cases
def test_dense_layers(classify, n_layers):
    data, problem = plain_problem(classify)
    lams, gammas = strengths(n_layers)
    rng = np.random.default_rng(1)
    arrays = [0.5 * rng.standard_normal(shape) for shape in [(D, T)] + [(T, T), (D, D)] * n_layers]

    def smooth_part(arrays):
        W, value = arrays[0], BETA / 2 * np.sum(arrays[0] ** 2)
        for Z, L, lam in zip(arrays[1::2], arrays[2::2], lams, strict=True):
            value += expression_cost(W, Z, L, lam, 0)
            last, W = W, W @ Z + L @ W
        return value + loss(data, last, "mean")

    layers = list(zip(arrays[1::2], arrays[2::2], strict=True))
    blocks = core.Alternation(problem, as_point(arrays[0]), layers, lams, gammas, BETA)
    norms = gammas @ [nuclear_norm(Z) + nuclear_norm(L) for Z, L in layers]
    assert blocks.objective() == pytest.approx(smooth_part(arrays) + norms)
    assert_gradient(blocks.point_gradient()[:-1, :-1].T, smooth_part, arrays, 0)
    for index in range(2 * n_layers):
        assert_gradient(blocks.layer_gradient(index // 2, index % 2 == 1), smooth_part, arrays, 1 + index)


@cases
def test_factored_layers(classify, n_layers):
    data, problem = plain_problem(classify)
    lams, gammas = strengths(n_layers)
    rng = np.random.default_rng(1)
    shapes = [(D, T)] + [(T, 2), (T, 2), (D, 3), (D, 3)] * (n_layers - 1)
    arrays = [0.5 * rng.standard_normal(shape) for shape in shapes]

    def by_layer(arrays):
        return [arrays[first : first + 4] for first in range(1, len(arrays), 4)]

    def objective(arrays):
        W, value = arrays[0], BETA / 2 * np.sum(arrays[0] ** 2)
        for factors, lam, gamma in zip(by_layer(arrays), lams, gammas, strict=False):
            Z, L = factors[0] @ factors[1].T, factors[2] @ factors[3].T
            value += expression_cost(W, Z, L, lam, 0) + gamma / 2 * sum(np.sum(each**2) for each in factors)
            W = W @ Z + L @ W
        squares, lam, gamma = np.linalg.svd(W, compute_uv=False) ** 2, lams[-1], gammas[-1]
        closed = np.where(squares <= gamma / lam, lam * squares / 2, gamma - gamma**2 / (2 * lam * squares))
        return value + closed.sum() + loss(data, W, "mean")

    value, (point, inner) = core.factored_gradient(
        problem, as_point(arrays[0]), by_layer(arrays), lams, gammas, BETA
    )
    assert value == pytest.approx(objective(arrays))
    for index, found in enumerate([point[:-1, :-1].T, *(each for layer in inner for each in layer)]):
        assert_gradient(found, objective, arrays, index)


@pytest.mark.parametrize("lams", [(0.5, 0.1), (0.5, 0.2, 0.1), (0.0, 0.3)])
@pytest.mark.parametrize(("n_tasks", "n_features"), [(4, 7), (7, 4)])
@pytest.mark.parametrize("hidden_tasks", [False, True])
def test_aligned_layers_end_at_a_stationary_point_of_the_factored_form(
    lams, n_tasks, n_features, hidden_tasks
):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n_tasks, 30, n_features + 2))
    rows[..., -2], rows[..., -1] = (
        1,
        np.einsum("tij,tj->ti", rows[..., :-2], rng.standard_normal((n_tasks, n_features))),
    )
    term, ones = core.gram_term(rows.transpose(0, 2, 1) @ rows / 30), np.ones(n_features + 1)
    problem = core.Problem(term, np.zeros(n_features), ones, ones, ones, np.ones(n_tasks), np.ones(n_tasks))
    strengths = np.array(lams), np.full(len(lams), 0.1), 0.05
    start = core.solve_ridge(problem, np.zeros((n_tasks + 1, n_features + 1)), 0.05, 1e-6, 100)[0]
    history, aligned, _ = core.start_factored(problem, start, *strengths, hidden_tasks, 1e-14, 2000)
    value, (for_point, for_layers) = core.factored_gradient(problem, *aligned, *strengths)
    assert value == pytest.approx(history[-1], rel=1e-9)
    assert aligned[1][0][0].shape[1] >= 2
    for gradient in [for_point, *(factor for layer in for_layers for factor in layer)]:
        assert np.abs(gradient).max(initial=0) < 1e-5
