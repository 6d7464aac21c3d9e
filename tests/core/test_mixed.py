"""The mixed model's core against dense algebra, finite differences and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from core.cases import FAMILIES
from core.designs import Design
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads


def drawn(n_rows, *sizes, seed=0):
    """Crossed factors; a small design leaves some levels without rows."""
    rng = np.random.default_rng(seed)
    return [rng.integers(size, size=n_rows) for size in sizes], list(sizes)


def nested(n_rows, size, *shares):
    (finest,), _ = drawn(n_rows, size)
    return [finest // share for share in shares], [-(-size // share) for share in shares]


def joined(*parts):
    return [each for codes, _ in parts for each in codes], [each for _, sizes in parts for each in sizes]


LAYOUTS = {
    "one factor": (*drawn(60, 30), [3]),
    "nested, the parent first": (*nested(90, 48, 4, 1), [2, 2]),
    "nested three deep, the parent last": (*nested(120, 80, 1, 4, 16), [1, 2, 3]),
    "crossed": (*drawn(90, 40, 9), [2, 3]),
    "crossed thinly, with fill": (*drawn(130, 70, 70), [1, 2]),
    "nested and crossed": (*joined(nested(140, 60, 1, 5), drawn(140, 25, seed=1)), [2, 1, 2]),
    "the same partition twice": (*nested(50, 12, 1, 1), [2, 1]),
    "a dense end of three panels": (*drawn(1500, 45, 50), [3, 3]),
}


def assert_is_the_dense_posterior(design, atol=1e-8):
    (evidence, found), dense, p = design.solve(), design.dense(), design.n_shared
    assert found.log_likelihood == pytest.approx(dense.log_likelihood, abs=100 * atol)
    shared, root = evidence.shared()
    assert_allclose(shared, dense.mean[:p], atol=atol)
    assert_allclose(root.T @ root, dense.covariance[:p, :p], atol=atol)
    by_factor = [evidence.levels(k) for k in range(len(design.sizes))]
    for k, (means, conditional, loadings) in enumerate(by_factor):
        places = [design.at(k, level) for level in range(design.sizes[k])]
        assert_allclose(means, [dense.mean[at] for at in places], atol=atol)
        assert_allclose(-loadings @ root, [dense.covariance[at, :p] for at in places], atol=atol)
        own = conditional + loadings @ loadings.swapaxes(1, 2)
        assert_allclose(own, [dense.covariance[at, at] for at in places], atol=atol)
    for first, second, ones, others, blocks in evidence.pairs():
        assert {*zip(ones, others, strict=True)} == {
            *zip(design.codes[first], design.codes[second], strict=True)
        }
        joint = blocks + by_factor[second][2][others] @ by_factor[first][2][ones].swapaxes(1, 2)
        pairs = zip(ones, others, strict=True)
        expected = [dense.covariance[design.at(second, b), design.at(first, a)] for a, b in pairs]
        assert_allclose(joint, expected, atol=atol)
    given_shared = np.linalg.inv(np.linalg.inv(dense.covariance)[p:, p:])
    assert_allclose(evidence.solve(np.eye(len(given_shared))), given_shared, atol=atol)
    A = design.matrix()
    assert_allclose(evidence.margins(), A @ dense.mean, atol=atol)
    if design.treatment == "maximised":
        A, dense.covariance = A[:, p:], given_shared
    assert_allclose(evidence.variances(), (A @ dense.covariance * A).sum(axis=1), atol=atol)


def differences(function, point, step):
    return np.array(
        [function(point + each) - function(point - each) for each in step * np.eye(len(point))]
    ) / (2 * step)


@pytest.mark.parametrize("treatment", ["integrated", "maximised"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_likelihood_and_posterior_are_those_of_dense_algebra(layout, treatment):
    assert_is_the_dense_posterior(Design(*LAYOUTS[layout], treatment=treatment))


@given(
    factors=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 4)), min_size=1, max_size=4),
    n_rows=st.integers(1, 70),
    n_shared=st.integers(0, 9),
    form=st.sampled_from(["scaled", "cholesky"]),
    seed=st.integers(0, 99),
)
def test_so_they_are_on_any_small_design(factors, n_rows, n_shared, form, seed):
    sizes, widths = map(list, zip(*factors, strict=True))
    design = Design(*drawn(n_rows, *sizes, seed=seed + 100), widths, n_shared, seed, form)
    assert_is_the_dense_posterior(design, atol=1e-6)


@pytest.mark.parametrize("form", ["scaled", "cholesky"])
@pytest.mark.parametrize("layout", ["one factor", "crossed", "nested and crossed"])
def test_the_gradient_is_that_of_the_dense_likelihood(layout, form):
    design = Design(*LAYOUTS[layout], form=form)
    expected = differences(lambda x: design.dense(x).log_likelihood, design.parameters, 1e-5)
    assert_allclose(design.solve()[1].gradient, expected, atol=1e-5)


def test_the_gradient_holds_where_correlations_reach_their_bound():
    design = Design(*LAYOUTS["one factor"])
    correlations = design.parameters[design.n_variances :]
    correlations *= 8 / np.linalg.norm(correlations)
    expected = differences(lambda x: design.solve(x)[1].log_likelihood, design.parameters, 1e-4)
    assert_allclose(design.solve()[1].gradient, expected, atol=1e-3)


@pytest.mark.parametrize("form", ["scaled", "cholesky"])
@pytest.mark.parametrize("layout", ["one factor", "crossed"])
def test_the_information_is_the_average_information(layout, form):
    """With V the covariance of the targets, that is y' V⁻¹ dV V⁻¹ dV V⁻¹ y / 2. The core adds some curvature
    within each factor's own parameters, which vanishes at the optimum."""
    design = Design(*LAYOUTS[layout], form=form)
    design.weights[:], design.shared_precisions[:] = 1.0, 0.5
    A, rng = design.matrix(), np.random.default_rng(0)

    def covariance(x):
        return A @ np.linalg.solve(design.prior_precision(x), A.T) + np.diag(np.exp(x[0]) / design.precisions)

    V = covariance(design.parameters)
    design.y = design.offsets + np.linalg.cholesky(V) @ rng.standard_normal(len(V))
    slopes = differences(covariance, design.parameters, 1e-5)[: design.n_variances]
    working = slopes @ np.linalg.solve(V, design.y - design.offsets)
    added = design.solve()[1].information - working @ np.linalg.solve(V, working.T) / 2
    block = np.searchsorted([1, 2, *design.firsts], np.arange(design.n_variances), side="right")
    assert_allclose(added[(block != block[:, None]) | (block == 0)], 0, atol=1e-6)
    assert np.linalg.eigvalsh(added).min() > -1e-6


@pytest.mark.parametrize("form", ["scaled", "cholesky"])
def test_learning_reaches_the_optimum_of_the_dense_likelihood(form):
    design = Design(*drawn(150, 14, 10), [2, 1], n_shared=2, form=form)
    A = design.matrix()
    design.y = A @ np.random.default_rng(1).standard_normal(A.shape[1]) + design.y

    def objective(x):
        return np.square(x[design.n_variances :]).sum() / 2 - design.dense(x).log_likelihood

    found = design.solve(max_iter=100, tol=1e-4)[1]
    assert found.converged
    assert (np.diff(found.history) < 0).all()
    assert found.history[-1] == pytest.approx(optimize.minimize(objective, found.parameters).fun, abs=1e-6)


def test_held_shared_coefficients_keep_their_prior():
    design = Design(*LAYOUTS["crossed"], treatment="held")
    design.shared_precisions[:] = 0.5
    evidence, p = design.solve()[0], design.n_shared
    shared, root = evidence.shared()
    assert_allclose(shared, 0)
    assert_allclose(root.T @ root, np.linalg.inv(design.prior_precision(design.parameters)[:p, :p]))
    design.X = 0 * design.X
    assert_allclose(evidence.margins(), design.matrix() @ design.dense().mean, atol=1e-9)


def test_the_iterative_solver_is_exact_on_a_graph_without_cycles():
    chain = np.arange(41)
    design = Design([chain // 2, (chain + 1) // 2], [21, 21], [2, 1], most_flops=0.0)
    assert not core.Levels(*design.levels_arguments()).is_exact()
    assert_is_the_dense_posterior(design, atol=1e-4)


def test_the_iterative_solver_is_close_on_a_graph_that_fills_in():
    exact = Design(*drawn(3000, 300, 200), [2, 1])
    iterative = Design(*drawn(3000, 300, 200), [2, 1], most_flops=0.0)
    (one, found), (other, rough) = exact.solve(), iterative.solve()
    assert_allclose(other.margins(), one.margins(), atol=1e-5)
    assert_allclose(other.shared()[1], one.shared()[1], atol=1e-6)
    assert np.abs(other.variances() / one.variances() - 1).mean() < 0.03
    assert rough.log_likelihood == pytest.approx(found.log_likelihood, abs=2.0)
    errors = np.sqrt(np.diag(found.information)[3:])
    assert (np.abs(rough.gradient - found.gradient)[3 : exact.n_variances] < 0.1 * errors).all()
    slopes = differences(lambda x: iterative.solve(x)[1].log_likelihood, iterative.parameters, 1e-3)
    assert_allclose(rough.gradient, slopes, atol=0.02)


def with_family(name, codes, sizes, widths, n_shared):
    family, distribution = FAMILIES[name]
    sites = "student" if name == "student" else "propagation"
    design = Design(codes, sizes, widths, n_shared, sites=sites, family=family)
    design.y = 1.0 * distribution(design.y / 2).rvs(random_state=0)
    return design


@pytest.mark.parametrize("name", ["logistic", "poisson", "negative_binomial", "student"])
def test_the_gradient_holds_where_the_sites_move_with_the_parameters(name):
    design = with_family(name, *drawn(120, 12, 5), [2, 1], 3)
    expected = differences(lambda x: design.solve(x)[1].log_likelihood, design.parameters, 1e-3)
    assert_allclose(design.solve()[1].gradient, expected, atol=0.01)


@pytest.mark.parametrize("variance", [0.3, 4.0])
@pytest.mark.parametrize("name", ["logistic", "poisson", "negative_binomial"])
def test_expectation_propagation_agrees_with_quadrature(name, variance):
    design = with_family(name, [np.repeat(np.arange(40), np.arange(40) % 5 + 1)], [40], [1], 0)
    design.weights, design.scales = np.round(design.weights), [np.ones(40)]
    design.parameters[[1, 3]] = np.log([1.7, variance])
    evidence, found = design.solve()

    grid, step = np.linspace(-16, 16, 1601, retstep=True)
    rows = FAMILIES[name][1](design.offsets[:, None] + grid).logpmf(design.y[:, None])
    rows = design.weights[:, None] * np.maximum(rows, -1e6)
    joint = np.eye(40)[design.codes[0]].T @ rows + stats.norm(0, np.sqrt(variance)).logpdf(grid)
    shares = special.softmax(joint, axis=1)
    means, variances = shares @ grid, shares @ grid**2 - (shares @ grid) ** 2
    assert found.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1, b=step).sum(), abs=0.5)
    assert np.abs((evidence.levels(0)[0].ravel() - means) / np.sqrt(variances)).max() < 0.03
    assert_allclose(evidence.levels(0)[1].ravel(), variances, rtol=0.15)


def test_a_levels_profile_is_its_likelihood_under_another_prior():
    design = Design(*drawn(70, 12), [3], n_shared=0)
    design.weights[:] = 1.0
    centre, root, ratios = np.array([0.5, -1, 0]), np.tril(np.ones((3, 3))), np.array([0.1, 3.0])
    prior = centre, root, np.linalg.inv(root), ratios, design.scales[0]
    quadratics, log_determinants = core.level_profiles(*design.solve()[0].summaries(0)[:5], *prior)
    sizes = np.sqrt(design.precisions / np.exp(design.parameters[0]))
    for level, at in np.ndindex(quadratics.shape):
        own = design.codes[0] == level
        z = (design.features[0] * sizes[:, None])[own]
        gaps = ((design.y - design.offsets) * sizes)[own] - z @ centre
        V = np.eye(len(z)) + ratios[at] * design.scales[0][level] * z @ root @ root.T @ z.T
        assert quadratics[level, at] == pytest.approx(gaps @ np.linalg.solve(V, gaps))
        assert log_determinants[level, at] == pytest.approx(np.linalg.slogdet(V)[1])


def test_nothing_is_read_before_there_is_a_posterior():
    design = Design(*LAYOUTS["crossed"])
    fresh, stale = core.Evidence(*design.evidence_arguments()), design.solve()[0]
    stale.set_rows(design.offsets, design.precisions)
    for evidence in (fresh, stale):
        for name in ("finish", "shared", "pairs", "margins", "variances", "sites", "levels", "summaries"):
            with pytest.raises(ValueError, match="no posterior"):
                getattr(evidence, name)(*[0] * (name in ("levels", "summaries")))


@pytest.mark.parametrize("sizes", [(1500,), (900, 40)])
def test_two_threads_give_the_result_of_one(sizes):
    design, results = with_family("logistic", *drawn(12_000, *sizes), [6, 1][: len(sizes)], 12), []
    for threads in (1, 2):
        with kernel_threads(threads):
            evidence, found = design.solve(max_iter=1, tol=0.3)
            results.append([found.parameters, found.gradient, evidence.variances(), *evidence.summaries(0)])
    for one, two in zip(*results, strict=True):
        assert_array_equal(one, two)
