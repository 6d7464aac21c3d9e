"""X and y from one source match, whatever Dask has done to their partitions."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from distributed_fits.frames import FEATURES, lazy, table
from groupmtl import IndependentRegressor

FRAME = table().assign(unused=0.0, spare=1.0)
NARROW = ["a", "b", "colour"]


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module", params=[True, False], ids=["indexed", "unindexed"])
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    lazy(FRAME, 4).to_parquet(folder, write_index=request.param)
    return dd.read_parquet(folder)


def same(data):
    return data


CHANGES = {
    "X persisted": (lambda X: X.persist(), same),
    "y persisted": (same, lambda y: y.persist()),
    "both persisted": (lambda X: X.persist(), lambda y: y.persist()),
    "X persisted and changed": (lambda X: X.persist().astype({"b": float}), same),
    "X repartitioned": (lambda X: X.repartition(npartitions=3), same),
    "X repartitioned and back": (lambda X: X.repartition(npartitions=5).repartition(npartitions=4), same),
}


@pytest.mark.parametrize("change", CHANGES)
def test_persisted_or_repartitioned_inputs(source, change):
    of_features, of_others = CHANGES[change]
    X, (y, weight, task) = of_features(source[NARROW]), (of_others(source[name]) for name in ("y", "w", "id"))
    model = IndependentRegressor(lam=0.1).fit(X, y, weight, task=task)
    expected = IndependentRegressor(lam=0.1).fit(FRAME[NARROW], FRAME["y"], FRAME["w"], task=FRAME["id"])
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.predict(X, task=task).compute(), expected.predict(FRAME[NARROW], task=FRAME["id"]))
    assert model.score(X, y, task=task) == pytest.approx(
        expected.score(FRAME[NARROW], FRAME["y"], task=FRAME["id"])
    )


def test_rows_that_do_not_match_are_refused():
    X, model = lazy(FRAME[FEATURES], 3), IndependentRegressor(lam=0.1, task_column="id")
    with pytest.raises(ValueError, match="X has 600 rows and y has 599"):
        model.fit(X, lazy(FRAME[1:])["y"])
    numbers = pd.Index(np.arange(600.0))
    X = lazy(FRAME[FEATURES].set_index(numbers), 3)
    with pytest.raises(ValueError, match="their indices differ"):
        model.fit(X, lazy(FRAME["y"].set_axis(-numbers), 2))
