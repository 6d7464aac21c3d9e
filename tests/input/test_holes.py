"""`missing`: holes among numbers and labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils import get_tags

import groupmtl as g
from common.cases import assert_same_fit, every_estimator, example, fixed, main_estimators, response
from groupmtl._data.features import as_dense
from groupmtl._input import features, read_training

nan = np.nan
COLUMNS = {
    "a": [1, None, 3, 8],
    "b": [2.0, 4, 6, 8],
    "c": ["x", "y", None, "x"],
    "d": [True, None, False, True],
}


def read(X, weight=None, y=None):
    y = np.arange(X.shape[0]) if y is None else y
    return read_training(X, y, weight, None, takes_holes=True, classify=False, name="Model")


FRAMES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": lambda columns: pl.DataFrame(columns, strict=False),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("form", FRAMES)
def test_numbers_get_their_mean_and_a_flag_and_labels_a_level(form, large, monkeypatch):
    if large:
        monkeypatch.setattr(features, "MAX_COPIED_CELLS", 0)
    schema, seen = read(FRAMES[form](COLUMNS), weight=[2, 1, 1, 1])
    names = ["a", "a is missing", "b", "c=x", "c=y", "c is missing", "d", "d is missing"]
    assert schema.coef_names.tolist() == names
    assert schema.sources.kind.tolist() == ["number", "flag", "number", *["level"] * 3, "number", "flag"]
    assert_array_equal(schema.coef_positions(["a"], "varying"), [0, 1])
    assert_allclose(seen.features[1:3], [[3.25, 1, 4, 0, 1, 0, 0.75, 1], [3, 0, 6, 0, 0, 1, 0, 0]])
    # b had no hole in fit, and a single row shows no column's type.
    empty = schema.read(FRAMES[form]({name: [None] for name in COLUMNS}), name="Model")
    assert_allclose(empty.features[:], [[3.25, 1, 4.4, 0, 0, 1, 0.75, 1]])


def test_a_hole_among_labels_that_had_none_is_an_unseen_level():
    schema, _ = read(pd.DataFrame({"c": list("xyxy")}))
    with pytest.warns(UserWarning, match="'c'.*contribute zero: None"):
        assert_array_equal(
            schema.read(pd.DataFrame({"c": ["y", None]}), name="Model").features, [[0, 1], [0, 0]]
        )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(*[st.sampled_from([0, 0, 1, -2.5, nan])] * 3, st.integers(0, 3)), min_size=1, max_size=8
    ).filter(lambda rows: any(row[-1] for row in rows))
)
@pytest.mark.filterwarnings("ignore:Every value")
def test_weights_are_repeats_and_sparse_is_dense(rows):
    X, weight = np.array(rows)[:, :3], np.array(rows)[:, 3].astype(int)
    expected, _ = read(np.repeat(X, weight, axis=0))
    new = np.vstack([X, [nan] * 3])
    for form in (np.asarray, sparse.csr_array):
        schema, seen = read(form(X), weight)
        assert_array_equal(schema.coef_names, expected.coef_names)
        encoded = expected.read(new, name="Model").features
        assert_allclose(as_dense(seen.features), encoded[:-1], atol=1e-14)
        assert_allclose(as_dense(schema.read(form(new), name="Model").features), encoded, atol=1e-14)


def test_a_row_of_a_two_dimensional_y_counts_once_for_each_target():
    schema, _ = read(np.array([[1.0], [4], [nan], [100]]), y=[[1, 1], [1, nan], [1, 1], [nan, nan]])
    assert schema.means[0] == pytest.approx(2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_filling_keeps_a_constant_constant_and_infinity_an_error(form):
    X = np.where(np.arange(5000) % 7, 0.1, nan)[:, None]
    assert np.ptp(as_dense(read(form(X), 1 + np.arange(5000) / 3)[1].features)[:, 0]) == 0
    with pytest.raises(ValueError, match="infinity in column 0 of X, at row 1"):
        read(form(np.array([[nan], [np.inf], [1]])))


def with_holes(cls):
    data = example(cls)
    rows = np.arange(len(data.y))
    labels = pd.Series(list("abc") * 16).where(rows % 7 > 0)
    return data.frame.assign(x0=data.frame["x0"].where(rows % 5 > 0), x2=labels), data


@main_estimators
def test_indicate_equals_the_columns_made_by_hand(cls, tmp_path):
    frame, data = with_holes(cls)
    before = frame.copy()
    numbers = [frame["x0"].fillna(frame["x0"].mean()), frame["x0"].isna(), frame["x1"]]
    by_hand = np.column_stack([*numbers, pd.get_dummies(frame["x2"], dummy_na=True)]).astype(float)
    model = fixed(cls, task_column="id", missing="indicate").fit(frame, data.y)
    assert_same_fit(model, fixed(cls).fit(by_hand, data.y, task=data.task), atol=2e-3)
    pd.testing.assert_frame_equal(frame, before)
    model.save(tmp_path / "model")
    expected = response(model, frame.assign(x1=frame["x1"].mean()))
    assert_allclose(response(g.load(tmp_path / "model"), frame.assign(x1=nan)), expected)


@every_estimator
def test_which_estimators_take_holes(cls):
    frame, data = with_holes(cls)
    for missing, takes in {"auto": cls._name in ("Hierarchical", "AutoMTL"), "error": False}.items():
        model = fixed(cls, task_column="id", missing=missing)
        assert get_tags(model).input_tags.allow_nan == takes
        if takes:
            assert "x0 is missing" in model.fit(frame, data.y).summary()
            continue
        with pytest.raises(ValueError, match=r"NaN.*'x0'.*row 0.*missing='indicate'"):
            model.fit(frame, data.y)
    assert get_tags(cls(missing="indicate")).input_tags.allow_nan
    with pytest.raises(ValueError, match="missing must be"):
        cls(missing="drop").fit(data.X, data.y)


@main_estimators
@pytest.mark.parametrize("dtype", [float, object, "string", "category"])
def test_a_column_of_nothing_but_holes_changes_nothing(cls, dtype):
    data = example(cls)
    frame = data.frame.assign(empty=pd.Series([None] * 48, dtype=dtype))
    with pytest.warns(UserWarning, match="Every value of column 'empty'.*is missing"):
        model = fixed(cls, task_column="id", missing="indicate").fit(frame, data.y)
    assert not model.coef_[:, 3:].any()
    assert_allclose(model.coef_[:, :3], fixed(cls, task_column="id").fit(data.frame, data.y).coef_, atol=0.02)


@main_estimators
def test_added_tasks_are_filled_as_in_fit(cls):
    frame, data = with_holes(cls)
    old, new = frame[:36], frame[36:].assign(x1=nan)
    first, second = (fixed(cls, task_column="id", missing="indicate").fit(old, data.y[:36]) for _ in range(2))
    first.add_tasks(new, data.y[36:])
    assert_same_fit(first, second.add_tasks(new.assign(x1=old["x1"].mean()), data.y[36:]))
