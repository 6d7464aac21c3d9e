"""The core's decompositions against LAPACK's, on the structured matrices that break careless ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from groupmtl._support.native import core

SIDES = [1, 2, 3, 5, 8, 16, 17, 23, 34, 47, 64, 65, 71]
SCALES = [1.0, 1e-150, 1e150, 1e-300, 1e300]
# Of the norm. The SVD gives up two digits to its Gram matrices.
ERROR = 3e-13


def with_values(rng, rows, cols, values):
    left, right = (np.linalg.qr(rng.standard_normal((side, len(values))))[0] for side in (rows, cols))
    return left * values @ right.T


def blocks(rng, rows, cols, repeats):
    return np.kron(rng.integers(0, 3, (rows, cols)), repeats)[:rows, :cols]


def wilkinson(rng, rows, cols):
    """Its largest eigenvalues come in pairs that agree to many digits."""
    ramp = np.abs(np.arange(rows) - rows // 2)[:, None]
    return ramp * np.eye(rows, cols) + np.eye(rows, cols, 1) + np.eye(rows, cols, -1)


KINDS = {
    "zero": lambda rng, m, n: np.zeros((m, n)),
    "constant": lambda rng, m, n: np.ones((m, n)),
    "constant_and_identity": lambda rng, m, n: 1 + np.eye(m, n),
    "zeros_and_ones": lambda rng, m, n: rng.random((m, n)) < 0.5,
    "few_ones": lambda rng, m, n: rng.random((m, n)) < 0.05,
    "memberships": lambda rng, m, n: np.equal.outer(np.arange(m) % 4, np.arange(n) % 4),
    "constant_blocks": lambda rng, m, n: blocks(rng, m, n, np.ones((5, 5))),
    "repeated_blocks": lambda rng, m, n: np.kron(np.eye(m + n), rng.standard_normal((3, 3)))[:m, :n],
    "repeated_columns": lambda rng, m, n: rng.standard_normal((m, 3))[:, np.arange(n) % 3],
    "rank_one": lambda rng, m, n: np.outer(rng.standard_normal(m), rng.standard_normal(n)),
    "rank_one_and_noise": lambda rng, m, n: 1 + 1e-9 * rng.standard_normal((m, n)),
    "graded_columns": lambda rng, m, n: rng.standard_normal((m, n)) * np.geomspace(1, 1e-40, n),
    "graded_both_ways": lambda rng, m, n: (
        np.geomspace(1e-100, 1, m)[:, None] * rng.standard_normal((m, n)) * np.geomspace(1e-100, 1, n)
    ),
    "graded_values": lambda rng, m, n: with_values(rng, m, n, np.geomspace(1, 1e-18, min(m, n))),
    "tied_values": lambda rng, m, n: with_values(rng, m, n, 100.0 ** -(np.arange(min(m, n)) % 5)),
    "triangle": lambda rng, m, n: np.tri(m, n),
    "shift": lambda rng, m, n: np.eye(m, n, 1),
    "hilbert": lambda rng, m, n: linalg.hilbert(max(m, n))[:m, :n],
    "wilkinson": wilkinson,
    "normal": lambda rng, m, n: rng.standard_normal((m, n)),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def matrices(kind, shapes):
    """Each with a scale to multiply it by."""
    rng = np.random.default_rng(0)
    for rows, cols in shapes:
        for scale in SCALES[0], rng.choice(SCALES[1:]):
            matrix = 1.0 * KINDS[kind](rng, rows, cols)
            yield matrix / (np.abs(matrix).max() or 1), scale


def assert_orthonormal(basis):
    assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), rtol=0, atol=ERROR)


@every_kind
def test_singular_values_and_vectors(kind):
    for A, scale in matrices(kind, [shape for n in SIDES for shape in [(n, n), (n, 20), (33, n)]]):
        left, values, right = core.svd(scale * A)
        expected = linalg.svd(A, compute_uv=False, lapack_driver="gesvd")
        assert (np.diff(values) <= 0).all()
        assert values[-1] >= 0
        assert_allclose(values / scale, expected, rtol=0, atol=ERROR * expected[0])
        assert_allclose(left * (values / scale) @ right.T, A, rtol=0, atol=ERROR * expected[0])
        assert_orthonormal(left)
        assert_orthonormal(right)


@every_kind
def test_eigenvalues_and_vectors(kind):
    for B, scale in matrices(kind, zip(SIDES, SIDES, strict=True)):
        for A in B + B.T, B @ B.T:
            values, vectors = core.symmetric_eigen(np.tril(scale * A), -np.inf)
            expected = linalg.eigvalsh(A, driver="ev")
            error = ERROR * np.abs(expected).max()
            assert_allclose(values / scale, expected, rtol=0, atol=error)
            assert_allclose(vectors * (values / scale) @ vectors.T, A, rtol=0, atol=error)
            assert_orthonormal(vectors)


@every_kind
def test_eigenvalues_above_a_cut(kind):
    for B, scale in matrices(kind, zip(SIDES, SIDES, strict=True)):
        for A in B + B.T, B @ B.T:
            expected = linalg.eigvalsh(A, driver="ev")
            error = ERROR * np.abs(expected).max()
            for cut in expected[len(A) // 2], expected[-2:].mean(), 0.3 * expected[-1], 2 * abs(expected[-1]):
                values, vectors = core.symmetric_eigen(np.tril(scale * A), scale * cut)
                assert np.sum(expected > cut + error) <= len(values) <= np.sum(expected > cut - error)
                assert_allclose(values / scale, expected[len(A) - len(values) :], rtol=0, atol=error)
                assert_allclose(A @ vectors, vectors * (values / scale), rtol=0, atol=error)
                assert_orthonormal(vectors)


@every_kind
def test_inverse_cholesky_factors(kind):
    for B, scale in matrices(kind, zip(SIDES, SIDES, strict=True)):
        # A factorisation is as accurate in any units, so they are graded too.
        units = np.geomspace(1, 1e-2, len(B))
        A = B @ B.T + 1e-3 * np.eye(len(B))
        found = core.invert_cholesky(np.tril(scale * A * np.outer(units, units))) * units * scale**0.5
        expected = linalg.solve_triangular(linalg.cholesky(A, lower=True), np.eye(len(A)), lower=True)
        assert_allclose(found, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


@every_kind
def test_a_singular_matrix_still_gives_a_preconditioner(kind):
    for B, _ in matrices(kind, zip(SIDES, SIDES, strict=True)):
        found = core.invert_cholesky(B @ B.T)
        assert np.isfinite(found).all()
        assert (found.diagonal() > 0).all()
        assert not np.triu(found, 1).any()


@pytest.mark.parametrize("decompose", [core.svd, lambda A: core.symmetric_eigen(A, -np.inf)])
def test_values_that_overflow_raise(decompose):
    with pytest.raises(ValueError, match="overflowed"):
        decompose(np.full((4, 4), 1e308))
