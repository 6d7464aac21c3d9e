"""The families against SciPy's densities, and every solver on counts and on Student's t."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import PoissonRegressor

from core.cases import FAMILIES
from core.problems import Tasks
from groupmtl._support.native import core
from oracles import finite_differences, minimum

every_family = pytest.mark.parametrize("name", FAMILIES)
new_families = pytest.mark.parametrize("name", ["poisson", "negative_binomial", "student"])


def log_density(family, margins, y):
    return -family.losses(margins, y) - family.normalisers(y)


@every_family
def test_loss_and_normaliser_make_the_density(name):
    family, distribution = FAMILIES[name]
    margins = np.linspace(-8, 8, 201)
    y = 1.0 * distribution(0.8 * margins).rvs(random_state=0)
    at = distribution(margins)
    expected = at.logpdf(y) if hasattr(at, "logpdf") else at.logpmf(y)
    assert_allclose(log_density(family, margins, y), expected, rtol=1e-10, atol=1e-11)
    assert (family.losses(margins, y) >= 0).all()


@pytest.mark.parametrize("shape", [1e-3, 0.5, 14.9, 31.0, 1e4])
def test_another_shape_has_its_own_density(shape):
    margins, y = np.linspace(-2, 5, 40), np.arange(40.0)
    counts, heavy = (each.with_shape(shape) for each in (core.negative_binomial(1), core.student(1, 3)))
    assert counts.shape() == heavy.shape() == shape
    expected = stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(margins)))
    assert_allclose(log_density(counts, margins, y), expected, rtol=1e-10)
    assert_allclose(log_density(heavy, margins, y), stats.t.logpdf(y, shape, margins, 3), rtol=1e-10)


def test_huge_shapes_reach_their_limits():
    margins, y = np.linspace(-2, 5, 40), np.arange(40.0)
    for family, limit in (
        (core.negative_binomial(1e17), core.poisson()),
        (core.student(1e17, 1), core.gaussian()),
    ):
        assert_allclose(log_density(family, margins, y), log_density(limit, margins, y), rtol=1e-12)


def test_counts_need_not_be_whole():
    margins, y = np.linspace(-2, 5, 40), np.geomspace(1e-9, 90, 40)
    expected = y * margins - np.exp(margins) - special.gammaln(y + 1)
    assert_allclose(log_density(core.poisson(), margins, y), expected, rtol=1e-11)


@pytest.mark.parametrize("wrong", [0.0, -1.0, np.nan, np.inf])
def test_a_shape_must_be_positive_and_finite(wrong):
    for make in core.negative_binomial, lambda v: core.student(v, 1), lambda v: core.student(1, v):
        with pytest.raises(ValueError, match="must be positive"):
            make(wrong)


@every_family
def test_huge_margins_stay_finite_and_slope_back(name):
    tasks = Tasks(name)
    point = 1e5 * tasks.random_point()
    value, gradient, _ = tasks.problem.evaluate(point)
    assert tasks.problem.evaluate(point / 2)[0] < value < np.inf
    assert 0 < (gradient * point).sum() < np.inf
    assert np.isfinite(tasks.problem.task_hessians(point)).all()


@new_families
def test_the_features_moments_ignore_targets_and_offsets(name):
    tasks = Tasks(name)
    squares, sums = tasks.term.moments()
    assert_allclose(sums, np.append(tasks.weights @ tasks.X, tasks.weights.sum()))
    assert_allclose(squares[:-1], tasks.weights @ tasks.X**2)


@pytest.mark.parametrize(
    ("n_features", "rows"), [(4, 30), (90, 12), (70, 400)], ids=["dense", "wide", "long"]
)
@pytest.mark.parametrize("level", [0, 9])
@pytest.mark.parametrize("start", [0, 45])
def test_poisson_ridge_is_scikit_learns(n_features, rows, level, start):
    """The tasks' rates differ by up to exp(2 level), and the first means are exp(start) times too high."""
    tasks = Tasks("poisson", 3, n_features, rows, levels=np.array([0, level, 2 * level]) / 1.5)
    first = tasks.zeros()
    first[:-1, -1] = start
    point, history, converged = core.solve_ridge(tasks.problem, first, 2.0, 1e-12, 400)
    assert converged
    expected = tasks.zeros()
    for t in range(3):
        own = tasks.task == t
        exposure = np.exp(tasks.offsets[own])
        weights = tasks.weights[own] * exposure
        peer = PoissonRegressor(alpha=2 / weights.sum(), solver="newton-cholesky", tol=1e-9)
        peer.fit(tasks.X[own], tasks.y[own] / exposure, weights)
        expected[t] = *peer.coef_, peer.intercept_
    assert history[-1] <= (tasks.problem.evaluate(expected)[0] + (expected[:, :-1] ** 2).sum()) * (1 + 1e-8)
    assert_allclose(point, expected, atol=2e-3)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("start", [0, 40])
def test_the_trace_norms_gap_bounds_its_error_on_counts(name, start):
    tasks, theta = Tasks(name, levels=np.array([-1.5, 0, 1, 4])), np.array([[1, 0.5, 0, 0], [0, 0.5, 1, 1]]).T
    W, loss = tasks.convex_loss()
    optimum = minimum(loss + 0.05 * cp.sum_squares(W) + sum(3 * cp.normNuc(np.diag(c) @ W) for c in theta.T))
    first = tasks.zeros()
    first[:-1, -1] = start
    for tol in 1e-2, 1e-6:
        (_, history, converged), gap, _ = core.solve_trace_norm(
            tasks.problem, first, theta, 3, 0.1, tol, 900, True
        )
        assert converged
        assert -2e-6 <= 1 - optimum / history[-1] <= gap + 2e-7  # the conic solver ends a little high
        assert gap <= tol


def test_the_trace_norm_is_stationary_under_students_t():
    tasks = Tasks("student")
    solved, _, _ = core.solve_trace_norm(
        tasks.problem, tasks.zeros(), np.ones((4, 1)), 9, 0.1, 1e-9, 900, True
    )
    point, _, converged = solved
    gradient, W = tasks.problem.evaluate(point)[1], point[:-1, :-1]
    assert converged
    assert 0 < np.linalg.matrix_rank(W, 1e-8) < 4
    assert_allclose(core.svt(W - 0.01 * (gradient[:-1, :-1] + 0.1 * W), 0.09), W, atol=1e-5)
    assert_allclose(gradient[:-1, -1], 0, atol=1e-3)


@new_families
def test_self_expression_ends_where_scipy_cannot_improve(name):
    tasks, lam, gamma, beta = Tasks(name, levels=np.array([-1, 0, 1, 5])), 4.0, 0.5, 0.1

    def objective(flat):
        point = flat.reshape(tasks.zeros().shape)
        squares = np.linalg.svd(point[:-1, :-1], compute_uv=False) ** 2
        costs = np.where(lam * squares > gamma, gamma - gamma**2 / (2 * lam * squares), lam * squares / 2)
        return tasks.problem.evaluate(point)[0] + costs.sum() + beta / 2 * squares.sum()

    point, history, converged = core.solve_self_expression(
        tasks.problem, tasks.zeros(), lam, gamma, beta, 1e-10, 500
    )
    assert converged
    assert history[-1] == pytest.approx(objective(point), rel=1e-12)
    assert history[-1] == pytest.approx(optimize.minimize(objective, point.ravel()).fun, rel=1e-8)


@new_families
def test_two_layers_reach_a_stationary_point(name):
    tasks, strengths = Tasks(name, levels=np.array([-1, 0, 1, 3])), (np.ones(2), np.full(2, 0.5), 0.1)
    single = core.solve_ridge(tasks.problem, tasks.zeros(), 1.0, 1e-6, 100)[0]
    start = core.start_factored(tasks.problem, single, *strengths, True, 1e-6, 100)[1]
    (_, _, converged), model = core.solve_factored(tasks.problem, *start, *strengths, 1e-12, 5000)
    _, (for_point, [for_factors]) = core.factored_gradient(tasks.problem, *model, *strengths)
    assert converged
    assert max(np.abs(each).max(initial=0) for each in [for_point, *for_factors]) < 5e-3


@new_families
def test_the_implicit_hypergradient_matches_finite_differences(name):
    train, held_out = Tasks(name), Tasks(name, seed=1)
    theta = np.random.default_rng(0).dirichlet([2, 2], 4)

    def upper(theta):
        return core.implicit_hypergradient(
            train.problem, held_out.problem, theta, 3, 0.1, 0.3, train.zeros(), 1e-15
        )

    expected = finite_differences(lambda theta: upper(theta)[0], theta, 1e-3)
    assert_allclose(upper(theta)[1], expected, atol=2e-3 * np.abs(expected).max())


@new_families
def test_the_unrolled_hypergradient_refuses_other_losses(name):
    problem = Tasks(name).problem
    with pytest.raises(ValueError, match="squared loss"):
        core.unrolled_hypergradient(problem, problem, np.ones((4, 1)), 1.0, 0.1, 5, [])
