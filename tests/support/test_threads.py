"""Ctrl-C, forks, threads and joblib. Promptness is counted in processor time, which a busy machine leaves
alone; bench/growth.py measures it on large fits."""

import multiprocessing
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from common.cases import along, assert_same_fit, example, fixed, main_estimators, main_regressors, searching
from groupmtl import HTEMTLClassifier, IndependentRegressor
from groupmtl._support import threads as thread_policy
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads, run_jobs

posix = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers and fork")


@contextmanager
def interrupted():
    """Presses Ctrl-C after 50 ms of work, and expects every thread of that work to stop within a second."""
    threads, start = set(threading.enumerate()), time.process_time()
    handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    for thread in set(threading.enumerate()) - threads:
        thread.join()
    assert time.process_time() - start < 2  # a second on each of two threads


@posix
@main_estimators
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_leaves_the_earlier_model(cls, n_jobs):
    small, large = example(cls), example(cls, n_tasks=1500, n_features=12)
    model = fixed(cls, n_jobs=n_jobs).fit(small.X, small.y, task=small.task)
    expected = model.predict(small.X, task=small.task)
    along(np.geomspace(0.01, 9, 2000), model)
    with interrupted():
        model.fit(large.X, large.y, task=large.task)
    assert_array_equal(model.predict(small.X, task=small.task), expected)


def one_long_call():
    """About a minute inside the core, unless it is stopped."""
    core.self_expression_admm(np.random.default_rng(0).standard_normal((40, 40)), 1.0, 1.0, -1.0, 100_000)


@posix
def test_ctrl_c_reaches_into_the_core_on_any_thread(monkeypatch):
    monkeypatch.setattr(thread_policy, "_cores", lambda: 8)
    with interrupted():
        one_long_call()
    with interrupted():
        run_jobs(one_long_call, [()] * 3, n_jobs=2)
    with interrupted():
        run_jobs(run_jobs, [(one_long_call, [()] * 2, 2)], n_jobs=2)


@posix
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_fits_on_two_threads(monkeypatch):
    monkeypatch.setattr(thread_policy, "_cores", lambda: 2)
    data = example(HTEMTLClassifier, n_tasks=20, n_rows=300, n_features=40)

    def fit():
        return fixed(HTEMTLClassifier, n_jobs=2).fit(data.X, data.y, task=data.task)

    expected = fit()
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same_fit(fit(), expected, 0))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@main_regressors
def test_fits_on_several_threads_do_not_meet(cls):
    def fit(seed, n_jobs):
        data = example(cls, seed=seed)
        return along([0.1, 1.0], fixed(cls, n_jobs=n_jobs)).fit(data.X, data.y, task=data.task)

    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(fit, range(3), [2, 2, None]))
    assert warnings.filters == filters
    for seed, model in enumerate(models):
        assert_same_fit(model, fit(seed, 1), atol=1e-9)


def limits_in_a_search(n_jobs):
    """The kernels' thread limit in each thread that scored a fold."""
    data, seen = example(IndependentRegressor), {}

    def scoring(model, X, y):
        seen[threading.get_ident()] = core.thread_limit()
        return 0.0

    model = searching(IndependentRegressor, lam=[1.0], standardize=True, scoring=scoring, n_jobs=n_jobs)
    model.fit(data.X, data.y, task=data.task)
    return list(seen.values())


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(thread_policy, "_cores", lambda: 8)
    with kernel_threads(8):
        if core.thread_limit() == 1:
            pytest.skip("built without OpenMP")
        yield


@pytest.mark.usefixtures("eight_cores")
def test_a_search_divides_its_threads_among_its_folds():
    assert limits_in_a_search(None) == [8]
    assert limits_in_a_search(1) == [1]
    assert set(limits_in_a_search(2)) == {1}
    assert set(limits_in_a_search(6)) == {3}
    with threadpool_limits(3, "openmp"):
        assert limits_in_a_search(None) == [3]
    assert core.thread_limit() == 8


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize("n_jobs", [None, -1])
def test_a_fit_in_a_joblib_thread_takes_one_core(n_jobs):
    def job():
        core.set_thread_limit(8)  # as OpenMP starts a new thread on such a machine
        return limits_in_a_search(n_jobs)

    assert joblib.Parallel(2, backend="threading")(joblib.delayed(job)() for _ in range(2)) == [[1], [1]]


def test_a_fit_in_a_joblib_process_takes_that_process_s_share():
    def job(n_jobs):
        with kernel_threads(n_jobs):
            return core.thread_limit(), len(set(run_jobs(threading.get_ident, [()] * 4, n_jobs)))

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(map(joblib.delayed(job), [None, -1])) == [(1, 1), (1, 1)]


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize("backend", [{}, {"backend": "threading"}])
def test_a_parallel_config_sets_the_number_of_jobs(backend):
    both = threading.Barrier(2, timeout=20)
    with joblib.parallel_config(n_jobs=2, **backend):
        assert sorted(run_jobs(both.wait, [()] * 2, None)) == [0, 1]
        assert set(limits_in_a_search(None)) == {1}
        assert run_jobs(threading.get_ident, [()] * 2, 1) == [threading.get_ident()] * 2


def test_a_failed_job_leaves_no_other_running():
    begun, ended = threading.Event(), threading.Event()

    def job(fails):
        if fails:
            begun.wait(20)
            raise ZeroDivisionError
        try:
            begun.set()
            one_long_call()
        finally:
            ended.set()

    with pytest.raises(ZeroDivisionError):
        run_jobs(job, [(True,), (False,)], 2)
    assert ended.is_set()


def test_jobs_see_scikit_learn_s_settings():
    with sklearn.config_context(enable_metadata_routing=True):
        assert all(config["enable_metadata_routing"] for config in run_jobs(sklearn.get_config, [()] * 2, 2))


@main_regressors
def test_verbose_shows_progress_and_silence_is_silent(cls, capfd):
    data = example(cls)
    for verbose in (0, 1):
        along([0.1, 1.0], fixed(cls, verbose=verbose)).fit(data.X, data.y, task=data.task)
        out, err = capfd.readouterr()
        assert not out
        assert cls.__name__ in err if verbose else not err
