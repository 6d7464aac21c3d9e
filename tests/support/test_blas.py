"""The program gets its BLAS limit back, whatever overlaps with a fit."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from threadpoolctl import threadpool_limits

from common.cases import example, searching
from groupmtl import IndependentRegressor
from groupmtl._support.blas import blas_libraries
from groupmtl._support.threads import kernel_threads

pytestmark = pytest.mark.skipif(not blas_libraries().info(), reason="the BLAS cannot be limited")


def limits():
    """A BLAS that was built without threads, as SCS brings one, stays at 1."""
    pools = blas_libraries().info()
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") != "disabled"}


@pytest.fixture(autouse=True)
def three_blas_threads():
    """Set from a thread that then ends, since threadpoolctl ignores all others while that one lives."""

    def set_limit(threads):
        with ThreadPoolExecutor(1) as other:
            other.submit(threadpool_limits, threads, "blas").result()

    before = max(limits())
    set_limit(3)
    yield
    set_limit(before)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_blas_has_one_thread_during_a_fit(n_jobs):
    data, seen = example(IndependentRegressor), set()
    model = searching(IndependentRegressor, scoring=lambda *_: seen.update(limits()) or 0.0, n_jobs=n_jobs)
    model.fit(data.X, data.y, task=data.task)
    assert (seen, limits()) == ({1}, {3})


def interleave(order, **blocks):
    """A block opens at its letter's first place in `order`, and closes at the second. "m" is ours."""
    opened = {}

    def step(letter):
        if letter in opened:
            opened[letter].__exit__(None, None, None)
        else:
            opened[letter] = blocks[letter]()
            opened[letter].__enter__()

    with ThreadPoolExecutor(1) as other:
        for letter in order:
            step(letter) if letter == "m" else other.submit(step, letter).result()


ORDERS = sorted({"".join(order) for order in permutations("mmoo")})


@pytest.mark.parametrize("order", ORDERS)
def test_two_fits_may_overlap(order):
    interleave(order, m=lambda: kernel_threads(1), o=lambda: kernel_threads(1))
    assert limits() == {3}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("limit", [1, 2])
def test_a_fit_may_overlap_with_another_thread_s_limit(order, limit):
    interleave(order, m=lambda: threadpool_limits(limit, "blas"), o=lambda: kernel_threads(1))
    assert limits() == {3}
    # In this one order the other thread itself saves our 1 and restores it last, as docs/scale.md says.
    if order != "momo":
        interleave(order, m=lambda: kernel_threads(1), o=lambda: threadpool_limits(limit, "blas"))
        assert limits() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("from_another_thread", [False, True])
def test_a_child_forked_during_a_fit_has_the_program_s_limit(from_another_thread):
    def in_child():
        seen = [limits()]
        with kernel_threads(1):
            seen.append(limits())
        os._exit([*seen, limits()] != [{3}, {1}, {3}])

    child = multiprocessing.get_context("fork").Process(target=in_child)
    with kernel_threads(1), ThreadPoolExecutor(1) as other:
        other.submit(child.start).result() if from_another_thread else child.start()
        assert limits() == {1}
    child.join(60)
    child.kill()
    assert child.exitcode == 0
