"""Both hypergradients against finite differences, and the poster's two theorems."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse

from groupmtl._data import RowData
from groupmtl._data.folds import assign_folds, deal_halves
from groupmtl._data.problem import Setting
from groupmtl._families import Gaussian, Logistic
from groupmtl._input import read_training
from groupmtl._solvers import bilevel
from groupmtl._solvers.fit import Fit
from groupmtl._support.native import core
from groupmtl.kernels import spectral_ball_prox

PLAIN = Setting(fit_intercept=False, standardize=False, share_mean=False)
FULL = Setting(fit_intercept=True, standardize=True, share_mean=True, intercept_penalty=1.0)
FREE_INTERCEPTS = Setting(fit_intercept=True, standardize=False, share_mean=False, loss_reduction="mean")


def dataset(X, y, classify=False, centered=True, convert=np.asarray):
    n_tasks, n_rows, n_features = X.shape
    task = np.repeat(np.arange(n_tasks), n_rows)
    rows = convert(X.reshape(-1, n_features))
    observed = read_training(rows, y.ravel(), None, task, classify=classify, name="test")[1]
    return RowData.read(observed, n_tasks, Logistic() if classify else Gaussian(), centered)


def problems(train, validation, setting, classify=False, convert=np.asarray):
    first, second = (dataset(*part, classify, setting.fit_intercept, convert) for part in (train, validation))
    held_out = bilevel.pool(first, second)[1]
    return first.problems(setting)[0], held_out.problems(setting, first)[0]


def random_case(n_tasks, n_features, classify=False, n_rows=8):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, n_tasks, n_rows, n_features))
    y = np.einsum("stnd,td->stn", X, rng.normal(size=(n_tasks, n_features))) + rng.normal(size=X.shape[:3])
    y = y > 0 if classify else y + 3
    return (X[0], y[0]), (X[1], y[1]), rng.dirichlet(np.ones(3), size=n_tasks)


def degenerate_case():
    """Three orthogonal tasks of equal size and two zero tasks: singular values (s, s, s, 0)."""
    X = np.tile(2 * np.eye(4), (5, 1, 1))
    y = np.vstack([5 * np.eye(4)[:3], np.zeros((2, 4))])
    return (X, y), random_case(5, 4)[1], np.full((5, 2), 0.5)


def implicit(pair, theta, mu=0.3, lam=1.5, eps=0.05):
    train, validation = pair
    return core.implicit_hypergradient(
        train.native, validation.native, theta, lam, eps, mu, train.zeros(), 0.0
    )


def unrolled(pair, theta, steps=25, dual=(), lam=1.5, eps=0.5):
    return core.unrolled_hypergradient(pair[0].native, pair[1].native, theta, lam, eps, steps, dual)


def assert_matches_differences(upper, theta, step=1e-4):
    expected = np.zeros_like(theta)
    for index in np.ndindex(theta.shape):
        change = np.zeros_like(theta)
        change[index] = step
        expected[index] = (upper(theta + change)[0] - upper(theta - change)[0]) / (2 * step)
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(upper(theta)[1], expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize("classify", [False, True], ids=["squared", "logistic"])
@pytest.mark.parametrize("setting", [PLAIN, FULL, FREE_INTERCEPTS], ids=["plain", "full", "free"])
@pytest.mark.parametrize("shape", [(6, 3), (3, 7), (3, 60)], ids=str)
def test_implicit_matches_finite_differences(shape, setting, classify):
    *parts, theta = random_case(*shape, classify, n_rows=12)
    pair = problems(*parts, setting, classify, sparse.csr_array if shape[1] > 50 else np.asarray)
    lam = 1.5 if setting.loss_reduction == "sum" else 0.1
    assert_matches_differences(lambda at: implicit(pair, at, lam=lam), theta)


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("setting", [PLAIN, FULL, FREE_INTERCEPTS], ids=["plain", "full", "free"])
@pytest.mark.parametrize("shape", [(6, 3), (3, 7)], ids=str)
def test_unrolled_matches_finite_differences(shape, setting, warm):
    *parts, theta = random_case(*shape)
    pair = problems(*parts, setting)
    dual = unrolled(pair, theta[::-1], steps=5)[3] if warm else []
    assert_matches_differences(lambda at: unrolled(pair, at, dual=dual), theta, step=1e-5)


@pytest.mark.parametrize("upper", [implicit, unrolled])
@pytest.mark.parametrize("empty_group", [False, True])
def test_repeated_and_zero_singular_values(upper, empty_group):
    *parts, theta = degenerate_case()
    theta = np.column_stack([theta, np.zeros(5)]) if empty_group else theta
    pair = problems(*parts, PLAIN)
    singular = np.linalg.svd(upper(pair, theta)[2][:-1, :-1], compute_uv=False)
    np.testing.assert_allclose(singular / singular[0], [1, 1, 1, 0], atol=1e-7)
    assert_matches_differences(lambda at: upper(pair, at), theta)


def test_unrolled_is_the_posters_iteration():
    """Section 6 as written: L dual matrices, the mirror map, and a prox through the SVD."""
    (X, y), validation, theta = random_case(5, 4)
    lam, eps = 1.5, 0.5
    U = np.zeros((3, 4, 5))

    def primal():
        right = np.einsum("tnd,tn->td", X, y) - np.einsum("ldt,tl->td", U, theta)
        return np.linalg.solve(X.swapaxes(1, 2) @ X + eps * np.eye(4), right[..., None])[..., 0].T

    for _ in range(10):
        W = primal()
        for group in range(3):
            left, values, right = np.linalg.svd(U[group], full_matrices=False)
            mirrored = left * (values / np.sqrt(lam**2 - values**2)) @ right
            U[group] = spectral_ball_prox(mirrored + 0.99 * eps / lam * W * theta[:, group], lam)
    pair = problems((X, y), validation, PLAIN)
    np.testing.assert_allclose(unrolled(pair, theta, 10)[2][:-1, :-1].T, primal(), atol=1e-7)
    resumed = unrolled(pair, theta, 6, unrolled(pair, theta, 4)[3])
    np.testing.assert_allclose(resumed[2][:-1, :-1].T, primal(), atol=1e-7)


@pytest.fixture(scope="module")
def exact():
    """A problem, several θ, and at each CVXPY's W and upper objective, for lam = 1.5 and eps = 1."""
    (X, y), (X_val, y_val), soft = random_case(5, 4)
    solved = []
    for theta in (soft, np.eye(3)[[0, 0, 1, 1, 2]], np.full((5, 3), 1 / 3)):
        W = cp.Variable((4, 5))
        loss = sum(cp.sum_squares(X[t] @ W[:, t] - y[t]) for t in range(5)) + cp.sum_squares(W)
        penalty = sum(cp.normNuc(W @ np.diag(column)) for column in theta.T)
        cp.Problem(cp.Minimize(loss / 2 + 1.5 * penalty)).solve(cp.CLARABEL)
        solved.append((theta, W.value, np.square(np.einsum("tnd,dt->tn", X_val, W.value) - y_val).sum() / 2))
    return problems((X, y), (X_val, y_val), PLAIN), solved


def test_dual_iterates_obey_theorem_2(exact):
    pair, solved = exact
    for theta, W, _ in solved:
        for steps in (1, 10, 100, 1000):
            error = np.square(unrolled(pair, theta, steps, eps=1.0)[2][:-1, :-1].T - W).sum()
            assert error <= 2 * 1.5 * 3 * 4 / (0.99 / 1.5 * steps)


def test_upper_objective_converges_uniformly_as_in_theorem_1(exact):
    pair, solved = exact
    worst = [
        max(abs(unrolled(pair, theta, steps, eps=1.0)[0] / value - 1) for theta, _, value in solved)
        for steps in (1, 10, 100, 3000)
    ]
    assert worst == sorted(worst, reverse=True)
    assert worst[-1] < 1e-3 < worst[0]


def test_both_approach_one_hypergradient(exact):
    pair, ((theta, _, value), *_) = exact
    smooth = implicit(pair, theta, mu=1e-3, eps=1.0)
    assert smooth[0] == pytest.approx(value, rel=1e-3)
    reverse = unrolled(pair, theta, 3000, eps=1.0)[1]
    np.testing.assert_allclose(smooth[1], reverse, atol=0.02 * np.abs(reverse).max())


def test_descent_lowers_the_upper_objective():
    *parts, theta = random_case(6, 3)
    pair = problems(*parts, FULL)
    hypergradient = bilevel.Implicit(1.5, 0.05, 0.3, [pair[0].zeros()])
    moved = core.descend_memberships(theta, lambda at: hypergradient([pair], at), 20, True)
    assert implicit(pair, moved)[0] < 0.99 * implicit(pair, theta)[0]


def test_wrong_shapes_raise():
    *parts, theta = random_case(4, 3)
    pair = problems(*parts, PLAIN)
    with pytest.raises(ValueError, match="one row per task"):
        implicit(pair, theta[:3])
    with pytest.raises(ValueError, match="features x tasks"):
        unrolled(pair, theta, dual=[np.zeros((2, 2))] * 3)
    with pytest.raises(ValueError, match="differ in shape"):
        unrolled((pair[0], problems(*random_case(4, 2)[:2], PLAIN)[1]), theta)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 6), st.integers(-100, 100), st.floats(0.01, 10), st.integers(0, 99))
def test_spectral_ball_prox_stays_in_the_ball_and_inverts_the_mirror_map(rows, cols, power, radius, seed):
    V = np.random.default_rng(seed).normal(size=(rows, cols))
    assert np.linalg.norm(spectral_ball_prox(V * 10.0**power, radius), 2) <= radius * (1 + 1e-12)
    U = spectral_ball_prox(V, radius)
    values, vectors = np.linalg.eigh(radius**2 * np.eye(rows) - U @ U.T)
    np.testing.assert_allclose(vectors / np.sqrt(values) @ vectors.T @ U, V, atol=1e-9)


@pytest.mark.parametrize(("V", "radius"), [(np.ones(3), 1), ([[np.nan]], 1), (np.eye(2), -1)])
def test_spectral_ball_prox_names_bad_input(V, radius):
    with pytest.raises(ValueError, match=r"V|radius"):
        spectral_ball_prox(V, radius)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 99))
def test_simplex_projection_is_the_nearest_point(width, seed):
    rows = 2 * np.random.default_rng(seed).normal(size=(5, width))
    projected = core.project_on_simplex(rows)
    assert projected.min() >= 0
    np.testing.assert_allclose(projected.sum(axis=1), 1)
    # No vertex lies at an acute angle.
    residual = rows - projected
    assert np.all(residual.max(axis=1) <= (residual * projected).sum(axis=1) + 1e-12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 45), st.integers(1, 45), st.integers(1, 11), st.integers(0, 99))
def test_groups_decomposed_together_agree_with_lapack(n_tasks, n_features, n_groups, seed):
    """With no step, the result is one prox of each warm start. These have any rank, and repeated values."""
    rng = np.random.default_rng(seed)
    side, lam, eps = min(n_tasks, n_features), 1.5, 0.5
    dual = []
    for _ in range(n_groups):
        left, _, right = np.linalg.svd(rng.normal(size=(n_features, n_tasks)), full_matrices=False)
        values = rng.choice([0, 1, 1 + 1e-12, *10 ** rng.uniform(-3, 2, rng.integers(side + 1))], side)
        dual.append(left * values @ right if rng.integers(3) else np.eye(n_features, n_tasks, 0) * values[0])
    theta = rng.dirichlet(np.ones(n_groups), size=n_tasks)
    rows = np.tile(np.eye(n_features), (n_tasks, 1, 1)), np.zeros((n_tasks, n_features))
    W = unrolled(problems(rows, rows, PLAIN), theta, 0, dual, lam, eps)[2][:-1, :-1].T
    expected = np.zeros_like(W)
    for V, column in zip(dual, theta.T, strict=True):
        left, values, right = np.linalg.svd(0.99 * eps / lam * V, full_matrices=False)
        expected -= lam * (left * (values / np.hypot(1, values)) @ right) * column / (1 + eps)
    np.testing.assert_allclose(W, expected, atol=1e-9)


def halving(setting, n_tasks, n_features, n_groups=3, seed=0, unit=1.0):
    """Weighted rows, 2 to 150 in a task, their fit, a solver that starts near their solution, and a θ."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rng.choice([2, 9, 20, 150], n_tasks))
    X = rng.normal(size=(len(task), n_features)) + setting.fit_intercept
    y = (X * rng.normal(size=(n_tasks, n_features))[task]).sum(axis=1) + rng.normal(size=len(task))
    y = unit * (y + 1e6 * setting.fit_intercept)
    observed = read_training(X, y, rng.uniform(0.5, 2, len(y)), task, classify=False, name="test")[1]
    whole = Fit.start(RowData.read(observed, n_tasks, Gaussian(), setting.fit_intercept), setting)
    point = core.solve_ridge(whole.problems[0].native, whole.problems[0].zeros(), 1.0, 1e-6, 100)[0]
    solver = bilevel.Implicit(3 * unit, 0.05, 0.3 * unit, [point])
    return whole, solver, rng.dirichlet(np.ones(n_groups), size=n_tasks)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([PLAIN, FULL, replace(FULL, share_mean=False), replace(FULL, intercept_penalty=0.0)]),
    st.sampled_from([(5, 1), (4, 6), (30, 7), (140, 3), (12, 22), (6, 33), (5, 62)]),
    st.integers(1, 10),
    st.integers(0, 99),
    st.sampled_from([1e-30, 1.0, 1e30]),
)
def test_single_precision_agrees_with_double(setting, shape, n_groups, seed, unit):
    whole, solver, theta = halving(setting, *shape, n_groups, seed, unit)
    halves = bilevel.rough_halves(whole.data, whole.problems[0], solver)
    assume(halves.resolves(n_groups))
    for held in itertools.islice(deal_halves(whole.data.task, np.random.default_rng(0)), 2):
        pair = [whole.data.reweighted(rows).problems(setting, whole.data)[0] for rows in (~held, held)]
        expected = implicit(pair, theta, solver.mu, solver.lam)[1]
        found = halves.hypergradient(theta, held, 1e-9)
        np.testing.assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize("lam", [3.0, 1e-4], ids=["single", "double"])
def test_a_penalty_too_weak_for_single_precision_is_left_to_double(monkeypatch, lam):
    whole, solver, theta = halving(FULL, 12, 4)
    solver.lam = lam
    assert bilevel.rough_halves(whole.data, whole.problems[0], solver).resolves(3) == (lam == 3)
    monkeypatch.setattr(bilevel, "INNER_TOL", 1e-8)
    routed = bilevel.on_fresh_halves(
        replace(solver, points=[*solver.points]), whole, 3, np.random.default_rng(0)
    )
    double = bilevel.on_splits(solver, bilevel.fresh_splits(whole.data, FULL, np.random.default_rng(0)))
    for _ in range(3):
        expected = double(theta)
        np.testing.assert_allclose(routed(theta), expected, atol=0.02 * np.abs(expected).max())


@given(st.lists(st.integers(0, 5), min_size=1, max_size=8), st.integers(0, 99))
def test_both_precisions_deal_the_same_halves(sizes, seed):
    task = np.repeat(np.arange(len(sizes) + 1), [*sizes, 3])
    rng = np.random.default_rng(seed)
    for held in itertools.islice(deal_halves(task, np.random.default_rng(seed)), 3):
        np.testing.assert_array_equal(held, assign_folds(task, 2, rng) == 1)
