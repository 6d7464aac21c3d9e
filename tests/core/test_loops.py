"""The hot loops against NumPy, at every size near the edge of a vector, a tile or a panel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp

from groupmtl._support.native import core

sides = st.integers(0, 34) | st.sampled_from([47, 49, 97, 193, 205])
depths = sides | st.sampled_from([513, 2100])
seeds = st.integers(0, 2**32 - 1)


@given(sides, sides, depths, st.booleans(), st.booleans(), st.booleans(), seeds)
def test_products(rows, cols, depth, transposes_A, transposes_B, adds, seed):
    rng = np.random.default_rng(seed)
    out, A, B = (rng.integers(-9, 9, shape) * 1.0 for shape in [(rows, cols), (rows, depth), (depth, cols)])
    given_out = out if adds else np.full_like(out, np.nan)
    found = core.product(
        given_out, A.T if transposes_A else A, transposes_A, B.T if transposes_B else B, transposes_B, adds
    )
    assert_array_equal(found, adds * out + 2 * A @ B)


@given(sides, depths, st.booleans(), seeds)
def test_an_outer_product_leaves_the_upper_triangle_alone(side, depth, transposes, seed):
    rng = np.random.default_rng(seed)
    out, A = (rng.integers(-9, 9, shape) * 1.0 for shape in [(side, side), (side, depth)])
    assert_array_equal(
        core.add_lower_outer(out, A.T if transposes else A, transposes), out + np.tril(A @ A.T)
    )


@pytest.mark.parametrize(("single", "error"), [(False, 1e-14), (True, 1e-6)])
@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
def test_packed_factors(single, error, scale):
    rng = np.random.default_rng(0)
    for side in range(1, 35):
        lower, v = scale * (np.eye(side) + np.tril(rng.random((side, side)))), rng.standard_normal(side)
        size = np.linalg.norm(lower) ** 2 * np.linalg.norm(v)
        assert_allclose(core.apply_inverse(lower, v, single), lower.T @ lower @ v, rtol=0, atol=error * size)


def test_exp_and_log_are_within_two_units_in_the_last_place():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-708, 708, 5000), rng.standard_normal(5003), [0]])
    assert_array_max_ulp(core.exp_and_log(x)[0], np.exp(x), 2)
    x = np.concatenate([np.exp(x), 1 + np.geomspace(1e-16, 1, 50), 1 - np.geomspace(1e-16, 0.5, 50)])
    assert_array_max_ulp(core.exp_and_log(x)[1], np.log(x), 2)


def test_exp_and_log_beyond_their_range():
    exps, logs = core.exp_and_log(np.array([np.nan, np.inf, -1e300, 0, 5e-324]))
    assert_allclose(exps, np.exp([np.nan, 708, -708, 0, 0]), rtol=1e-15)
    assert_allclose(logs, [np.nan, np.inf, np.nan, -np.inf, np.log(5e-324)], rtol=1e-15)


@pytest.mark.parametrize("length", [1, 15, 16, 17, 45])
def test_narrowed_rows_are_rounded_and_padded_with_zeros(length):
    X = np.random.default_rng(0).standard_normal((5, length))
    X[0, 0] = 0
    assert_array_equal(core.narrow_rows(X), np.pad(X, [(0, 0), (0, -length % 16)]).astype(np.float32))
    for beyond in (1e-30, -1e30, np.nan):
        X[3, -1] = beyond
        assert core.narrow_rows(X) is None
