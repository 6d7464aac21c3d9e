import datetime
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from groupmtl._input import ColumnTable, Roles, features, read_training

X = np.arange(18.0).reshape(6, 3) ** 2
Y = np.arange(6.0)
CODES = np.array([1, 0, 2, 2, 0, 1])


def read(X=X, y=Y, weight=None, task=None, column=None, classify=False):
    return read_training(X, y, weight, task, roles=Roles(column), classify=classify, name="Model")


IDS = {
    "int": [-4, 3, 10**6],
    "long": [2**62, 2**62 + 1, 2**62 + 2],
    "unsigned": [2**63, 2**63 + 1, 2**63 + 2],
    "float": [1.0, 2.0, 7.0],
    "text": ["10", "9", "é"],
    "date": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
}
CONTAINERS = {
    "list": list,
    "array": np.array,
    "objects": lambda ids: np.array(ids, dtype=object),
    "pandas": pd.Series,
    "nullable": lambda ids: pd.Series(ids).convert_dtypes(),
    "categorical": lambda ids: pd.Series(pd.Categorical(ids, categories=sorted(set(ids), reverse=True))),
    # Early versions of Polars do not infer an unsigned type.
    "polars": lambda ids: pl.Series(ids, dtype=pl.UInt64 if ids[0] in IDS["unsigned"] else None),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", IDS)
def test_ids_read_alike_from_every_container(kind, container):
    ids = [IDS[kind][code] for code in CODES]
    schema, seen = read(task=CONTAINERS[container](ids))
    assert_array_equal(seen.task, CODES)
    assert seen.task.dtype == np.int32
    for other in CONTAINERS.values():
        assert_array_equal(schema.read(X[2:4], task=other(ids[2:4]), name="Model").task, [2, 2])


@pytest.mark.parametrize(
    "ids",
    [
        [("a", 1), ("a", 2), ("b", 0)],
        [uuid.UUID(int=at) for at in range(3)],
        list(pd.period_range("2020", periods=3, freq="M")),
        ["1", 1, 2],
    ],
)
def test_unusual_ids(ids):
    schema, seen = read(task=[ids[code] for code in CODES])
    assert schema.tasks.tolist() == ids
    assert_array_equal(seen.task, CODES)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    ids=st.lists(st.integers(-128, 127), min_size=1, max_size=20),
    scale=st.sampled_from([np.int8(1), 1, 10**9, 1.0, 1e9]),
    run=st.sampled_from([1, 9]),
)
def test_task_codes_match_numpy_unique(ids, scale, run):
    ids = np.repeat(np.array(ids, dtype=np.asarray(scale).dtype) * scale, run)
    schema, seen = read(np.ones((len(ids), 1)), np.ones(len(ids)), task=ids)
    values, codes = np.unique(ids, return_inverse=True)
    assert_array_equal(schema.tasks, values)
    assert_array_equal(seen.task, codes)


def test_unseen_ids_are_numbered_on_and_can_be_appended():
    schema, _ = read(task=CODES * 10)
    seen = schema.read(X[:4], task=[7, 20, 5, 7], name="Model")
    assert_array_equal(seen.task, [4, 2, 3, 4])
    assert_array_equal(seen.unseen, [5, 7])
    extended = schema.extended(seen.unseen).extended(np.array(["a"], dtype=object))
    assert extended.tasks.tolist() == [0, 10, 20, 5, 7, "a"]
    assert_array_equal(extended.read(X[:2], task=7, name="Model").task, [4, 4])


@pytest.mark.parametrize("position", [0, 1, 3, -1])
@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.int16),
        lambda X: X.astype(object),
        sparse.csc_matrix,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        pl.DataFrame,
    ],
)
def test_task_column_is_taken_out_of_any_form(form, position):
    schema, seen = read(form(np.insert(X, position % 4, CODES, axis=1)), column=position)
    assert_array_equal(seen.features.toarray() if sparse.issparse(seen.features) else seen.features, X)
    assert seen.features.dtype in (np.float32, np.float64)
    assert_array_equal(seen.task, CODES)
    assert (schema.n_features_in, len(schema.coef_names)) == (4, 3)


def test_text_ids_stacked_beside_numbers():
    schema, seen = read(np.column_stack([np.array(list("abc"))[CODES], X]), column=0)
    assert_array_equal(seen.features, X)
    assert schema.tasks.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("position", [0, 3])
def test_outer_task_column_is_dropped_by_a_view(position):
    given = np.insert(X, position, CODES, axis=1)
    assert np.shares_memory(read(given, column=position)[1].features, given)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_large_input_is_not_copied(form, monkeypatch):
    monkeypatch.setattr(features, "MAX_COPIED_CELLS", 1000)
    values = np.random.default_rng(0).integers(50, size=(30_000, 31)).astype(float)
    given = form(values)
    read(given, values[:, 0], column=7)  # imports are not the input's cost
    tracemalloc.start()
    _, seen = read(given, values[:, 0], column=7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert isinstance(seen.features, ColumnTable)
    expected = np.delete(values, 7, axis=1)
    assert_array_equal(seen.features, expected)
    assert_array_equal(seen.features[np.array([5, 2])], expected[[5, 2]])
    assert_allclose(seen.features @ np.ones(30), expected.sum(axis=1))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_is_encoded_and_an_unseen_level_is_zero(frame):
    data = {"id": CODES, "colour": list("rgrbgr"), "flag": Y > 2}
    schema, seen = read(frame(data), column="id")
    assert schema.coef_names.tolist() == ["colour=b", "colour=g", "colour=r", "flag"]
    assert_array_equal(seen.features[2:4], [[0, 0, 1, 0], [1, 0, 0, 1]])
    assert_array_equal(schema.coef_positions(["colour"], "varying"), [0, 1, 2])
    assert_array_equal(schema.coef_positions([2], "varying"), [3])
    with pytest.warns(UserWarning, match="'colour'.*'y'"):
        new = schema.read(frame({"id": [0, 0], "colour": ["y", "g"], "flag": [True, False]}), name="Model")
    assert_array_equal(new.features, [[0, 0, 0, 1], [0, 1, 0, 0]])


def test_categories_count_by_value_and_only_when_used():
    schema, _ = read(pd.DataFrame({"grade": pd.Categorical(CODES, categories=[2, 9, 0, 1])}))
    assert schema.coef_names.tolist() == ["grade=0", "grade=1", "grade=2"]
    assert_array_equal(schema.read(pd.DataFrame({"grade": [2]}), name="Model").features, [[0, 0, 1]])


def test_two_dimensional_y_lists_its_observed_cells():
    y = pd.DataFrame({"b": [1, None, 3], "a": [None, 5, 6]}, dtype="Float64")
    schema, seen = read(X[:3], y, weight=[1, 2, 3])
    assert schema.wide
    assert schema.tasks.tolist() == ["b", "a"]
    assert_array_equal([seen.row, seen.task], [[0, 2, 1, 2], [0, 0, 1, 1]])
    assert_array_equal([seen.target, seen.weight], [[1, 3, 5, 6], [1, 3, 2, 3]])
    assert_array_equal(schema.read(X[:3], y[["a", "b"]], name="Model").task, [1, 1, 0, 0])
    assert_array_equal(schema.read(X[:3], np.ones((3, 1)), name="Model", adding=True).unseen, [2])
    assert len(schema.read(X, name="Model").task) == 0


def test_two_dimensional_labels_with_holes():
    schema, seen = read(X[:2], pl.DataFrame({"p": ["no", None], "q": ["yes", "no"]}), classify=True)
    assert schema.classes.tolist() == ["no", "yes"]
    assert_array_equal(seen.target, [0, 1, 0])


def test_one_column_y_is_a_task_unless_it_cannot_be():
    assert read(y=Y[:, None])[0].wide
    with pytest.warns(DataConversionWarning):
        assert not read(y=Y[:, None], task=CODES)[0].wide
    with pytest.warns(DataConversionWarning):
        assert not read(y=CODES[:, None], classify=True)[0].wide


@pytest.mark.filterwarnings("ignore:Labels that were not seen")
def test_unknown_label_is_an_error_except_in_a_score():
    schema, _ = read(y=CODES % 2, classify=True)
    with pytest.raises(ValueError, match="not seen in fit: 2"):
        schema.read(X, CODES, name="Model")
    assert_array_equal(schema.read(X, CODES, name="Model", scoring=True).target, [1, 0, -1, -1, 0, 1])


def column(values, **kwargs):
    return {"X": pd.DataFrame({"ok": Y, "bad": pd.Series(values, **kwargs)})}


HOLE = [1, 2, None, 4, 5, 6]
WRONG = [
    (column(HOLE), "NaN.*'bad'.*row 2.*Impute"),
    (column(HOLE, dtype="Int64"), "NaN.*'bad'"),
    (column([True, None] * 3, dtype="boolean"), "NaN.*'bad'"),
    (column(["a", None] * 3), "NaN.*'bad'.*level of their own"),
    (column([np.inf] * 6), "infinity.*'bad'"),
    (column([1e200] * 6), "too large.*'bad'"),
    (column(["1.5", "2", "3", "?", "4", "4"]), r"numbers stored as text.*'bad'.*'\?'"),
    (column(pd.date_range("2020", periods=6)), "dates.*'bad'"),
    ({"X": pl.DataFrame({"bad": HOLE})}, "NaN.*'bad'"),
    ({"X": pl.DataFrame({"bad": [True, None] * 3})}, "NaN.*'bad'"),
    ({"X": pd.DataFrame({"bad": [f"r{at}" for at in range(30)]}), "y": np.ones(30)}, "'bad'.*nearly unique"),
    ({"X": np.ma.masked_equal(X, 16)}, "NaN.*column 1"),
    ({"X": sparse.csr_array(np.where(X == 16, np.nan, X))}, "NaN.*column 1"),
    ({"X": X[:0], "y": []}, "0 sample"),
    ({"X": X[:, :0]}, "0 feature"),
    ({"y": HOLE}, "NaN.*in y, at row 2"),
    ({"y": ["a", None] * 3, "classify": True}, "NaN.*in y"),
    ({"y": list("abcdef")}, "Expected numbers in y"),
    ({"y": Y[:5]}, "6 rows and y has 5"),
    ({"y": Y / 2, "classify": True}, "continuous"),
    ({"y": np.ones(6), "classify": True}, "one class"),
    ({"y": np.c_[CODES, CODES], "classify": True}, "must be binary"),
    ({"y": pd.DataFrame({"p": Y, "q": np.nan})}, "No usable target for task 'q'"),
    ({"task": CODES, "weight": CODES}, "No usable target for task 0"),
    ({"weight": -Y}, "Negative.*sample_weight"),
    ({"task": HOLE}, "task id is missing.*row 2"),
    ({"task": ["a", np.nan] * 3}, "task id is missing"),
    ({"task": pd.Series(["a", None] * 3, dtype="category")}, "task id is missing"),
    ({"task": pl.Series(["a", None] * 3)}, "task id is missing"),
    ({"task": CODES[:5]}, "5 ids for 6 rows"),
    ({"X": X / 7, "column": 1}, "column 1.*not integers.*pipeline"),
    ({"X": X + 2.0**60, "column": 1}, "too large for float64"),
    ({"column": 0, "task": CODES}, "named twice"),
    ({"y": X, "task": CODES}, "named twice"),
    ({"X": pd.DataFrame({"id": CODES}), "task": "id"}, "set task_column='id'"),
    ({"X": [X[:2], X[2:]]}, "stack_tasks"),
    ({"column": "id"}, "set_output"),
    ({"column": 3}, "out of range"),
    ({"X": pd.DataFrame({"remainder__id": CODES}), "column": "id"}, "verbose_feature_names_out"),
]


@pytest.mark.parametrize(("arguments", "message"), WRONG, ids=[message for _, message in WRONG])
def test_wrong_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(**arguments)


def test_numbered_columns_beside_named_ones_are_checked_too():
    frame = pd.DataFrame(X).assign(id=CODES)
    schema, _ = read(frame, column="id")
    with pytest.raises(ValueError, match="same order"):
        schema.read(frame[[1, 0, 2, "id"]], name="Model")


def test_other_columns_than_in_fit():
    frame = pd.DataFrame(X, columns=list("abc"))
    schema, _ = read(frame)
    for other, message in [
        (frame[["b", "a", "c"]], "same order"),
        (frame.rename(columns={"c": "d"}), "unseen at fit time:\n- d\n.*missing:\n- c"),
        (frame.assign(b="text"), "Expected numbers in column 'b'"),
        (X[:, :2], "X has 2 features, but Model is expecting 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            schema.read(other, name="Model")
