"""Which columns are constant, and which stay sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

import groupmtl as g
from common.cases import example, fixed, folds_of, main_estimators, reference, response
from groupmtl._data import RowData
from groupmtl._families import Gaussian, Logistic
from groupmtl._input import column_table, read_training

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=300)
SUM_OF_SHARES = {
    dtype: RNG.dirichlet(np.ones(30), 300).astype(dtype).cumsum(axis=1)[:, -1] for dtype in ("f4", "f8")
}
# Each with whether it varies.
COLUMNS = {
    "float32 sum": (SUM_OF_SHARES["f4"], False),
    "float64 sum": (SUM_OF_SHARES["f8"], False),
    "large constant": (np.full(300, 1e9 / 3), False),
    "float32 far from zero": ((1e5 + NOISE).astype("f4"), True),
    "unix times": (1.7e9 + 350 * NOISE, True),
    "float64 in its tenth digit": (1 + 1e-10 * NOISE, True),
    "tiny unit": (1e-30 * NOISE, True),
    "one zero": (np.where(np.arange(300) == 7, 0, 1e9), True),
}
FORMS = {
    "array": lambda x: x[:, None],
    "sparse": lambda x: sparse.csr_array(x[:, None]),
    "beside float64": lambda x: pd.DataFrame({"x": x, "other": NOISE}),
    "beside text": lambda x: pl.DataFrame({"x": x, "other": ["a", "b"] * 150}),
}


@pytest.mark.parametrize("family", [Gaussian(), Logistic(2)], ids=lambda family: family.name)
@pytest.mark.parametrize("form", FORMS)
def test_constants_follow_the_precision_of_their_type(form, family):
    for name, (values, varies) in COLUMNS.items():
        _, seen = read_training(FORMS[form](values), NOISE > 0, None, None, classify=False, name="Model")
        data = RowData.read(seen, 1, family, centered=True)
        assert np.ptp(values) > 0 or name == "large constant"
        assert_allclose(data.moments.spread[0], values.std(dtype="f8") * varies, rtol=1e-5, err_msg=name)
        assert (data.reweighted(np.arange(300) < 200).moments.spread[0] > 0) == varies


@main_estimators
def test_sparse_columns_far_from_zero(cls):
    data = example(cls)
    X = sparse.csr_array(data.X + np.array([1.7e9, 0, -3e7]))
    model = fixed(cls, cv=folds_of(np.arange(48))).fit(X, data.y, task=data.task)
    assert_allclose(model.coef_, reference(cls).coef_, atol=0.02)
    expected = response(reference(cls), data.X, task=data.task)
    assert_allclose(response(model, X, task=data.task), expected, atol=0.05)


@main_estimators
def test_many_levels_give_the_model_that_dense_columns_give(cls, monkeypatch):
    data = example(cls)
    frame = data.frame.assign(x0=data.X[:, 0] + 1e6, x2=list("abcdef") * 8)
    held_out = {"X_val": frame[::2], "y_val": data.y[::2]} if cls._name == "BiGMTL" else {}
    dense = fixed(cls, task_column="id").fit(frame, data.y, **held_out)
    monkeypatch.setattr(column_table, "_THIN", 0)
    thin = fixed(cls, task_column="id").fit(frame, data.y, **held_out)
    assert_allclose(thin.coef_, dense.coef_, atol=1e-4)
    new = frame.assign(x2=list("az") * 24)
    with pytest.warns(UserWarning, match="contribute zero"):
        assert_allclose(response(thin, new), response(dense, new), atol=1e-3)


def test_many_levels_are_never_made_dense():
    frame = pd.DataFrame({"x": np.resize(NOISE, 6000), "shop": [f"s{row % 2000}" for row in range(6000)]})
    y, task = frame["x"] + np.arange(6000) % 2, np.arange(6000) % 5 % 2
    tracemalloc.start()
    model = g.IndependentRegressor(lam=1.0, standardize=False).fit(frame, y, task=task)
    predicted = model.predict(frame, task=task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000 * 2000 / 10
    by_hand = sparse.hstack([frame[["x"]].to_numpy(), OneHotEncoder().fit_transform(frame[["shop"]])])
    assert_allclose(predicted, model.fit(by_hand, y, task=task).predict(by_hand, task=task), atol=1e-4)
