import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from groupmtl import HierarchicalRegressor, HTEMTLRegressor, IndependentRegressor

X = np.random.default_rng(0).standard_normal((40, 2))
Y, TASK = X.sum(axis=1) + np.sin(np.arange(40)), np.arange(40) % 4


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("model", [HTEMTLRegressor(lam=1.0, gamma=0.1, beta=0.1), HierarchicalRegressor()])
def test_threads_lose_no_task_and_read_a_whole_model(model):
    model.set_params(unknown_task="ignore").fit(X, Y, task=TASK)
    unseen = model.predict(X, task=-1)

    def add_and_read(number):
        model.add_tasks(X, Y + number, task=number)
        assert_allclose(model.predict(X, task=-1), unseen)
        assert len(set(map(len, model.coef_table().values()))) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_and_read, range(4, 24)))
    assert sorted(model.tasks_) == list(range(24))
    assert (np.diff(model.intercept_[np.argsort(model.tasks_)][4:]) > 0).all()


def test_only_one_thread_adds_the_same_task():
    model = IndependentRegressor(lam=1.0).fit(X, Y, task=TASK)
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(model.add_tasks, X, Y, task=9) for _ in range(8)]
    assert sum(each.exception() is None for each in attempts) == 1


def test_a_subclass_need_not_be_hashable():
    class Compared(IndependentRegressor):
        __hash__ = None

    assert len(Compared(lam=1.0).fit(X, Y, task=TASK).add_tasks(X, Y, task=9).tasks_) == 5
