import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_validate

from groupmtl.model_selection import TaskKFold, TaskTimeSeriesSplit, task_train_test_split

TASK = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [20, 13, 1]))
X = np.column_stack([np.arange(len(TASK)), TASK]).astype(float)


def test_kfold_tests_each_row_once_but_for_a_lone_one():
    splits = list(TaskKFold(4, task_column=1).split(X))
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.flatnonzero(TASK != 2))
    for train, test in splits:
        assert set(TASK[train]) == {0, 1, 2}
        assert_array_equal(np.sort(np.r_[train, test]), np.arange(len(TASK)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_kfold_reads_ids_from_a_column_or_groups(frame):
    table = frame({"x": X[:, 0], "id": np.array(list("abc"))[TASK]})
    by_column = TaskKFold(task_column="id", random_state=0).split(table)
    by_groups = TaskKFold(random_state=0).split(X, groups=TASK)
    for (_, first), (_, second) in zip(by_column, by_groups, strict=True):
        assert_array_equal(first, second)


def test_kfold_stratifies_classes_and_shuffles_numbers():
    task, y = np.repeat([0, 1], 20), np.tile(["mine"] * 4 + ["clutter"] * 16, 2)
    for _, test in TaskKFold(4).split(task, y, task):
        assert_array_equal(task[test][y[test] == "mine"], [0, 1])
    first, second = (next(TaskKFold(random_state=seed).split(task, np.arange(40), task)) for seed in (0, 1))
    assert not np.array_equal(first[1], second[1])


def test_kfold_refuses_more_folds_than_rows():
    with pytest.raises(ValueError, match="the 2 rows that can be held out"):
        next(TaskKFold(3).split(X[:3], groups=[0, 0, 1]))


def test_groups_are_routed_to_the_splitter():
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(
            Ridge(), X, TASK, cv=TaskKFold(), params={"groups": TASK}, return_indices=True
        )
    assert 2 not in TASK[np.concatenate(result["indices"]["test"])]


@pytest.mark.parametrize("gap", [0, 2])
def test_time_series_split_is_scikit_learns_within_each_task(gap):
    splits = list(TaskTimeSeriesSplit(3, task_column=1, gap=gap).split(X))
    for task in (0, 1):
        rows = np.flatnonzero(task == TASK)
        for ours, theirs in zip(splits, TimeSeriesSplit(3, gap=gap).split(rows), strict=True):
            for part, expected in zip(ours, theirs, strict=True):
                assert_array_equal(part[TASK[part] == task], rows[expected])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(rows=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=40), gap=st.integers(0, 2))
@example(rows=[(0, 0), (0, 1), (0, 1)], gap=1)
def test_time_series_split_never_trains_on_a_tasks_present_or_future(rows, gap):
    task, day = np.array(rows + [(9, day) for day in range(12)]).T
    frame = pd.DataFrame({"id": task, "when": pd.to_datetime(day, unit="D")})
    for train, test in TaskTimeSeriesSplit(3, task_column="id", time_column="when", gap=gap).split(frame):
        assert set(task[train]) == set(task)
        for each in set(task[test]):
            last, first = day[train][task[train] == each].max(), day[test][task[test] == each].min()
            assert last < first
            assert np.count_nonzero((task == each) & (last < day) & (day < first)) >= gap


@pytest.mark.parametrize(
    ("times", "message"),
    [(["1/2", "10/1"], "are text"), ([1, None], "is missing"), ([1, 1], "distinct times")],
)
def test_time_series_split_needs_usable_times(times, message):
    with pytest.raises(ValueError, match=message):
        list(TaskTimeSeriesSplit(2, time_column="t").split(pd.DataFrame({"t": times * 4})))


@pytest.mark.parametrize(
    ("sizes", "n_train", "n_test"),
    [
        ({}, [15, 10, 1], [5, 3]),
        ({"test_size": 15}, [5, 1, 1], [15, 12]),
        ({"train_size": 0.2}, [4, 3, 1], [16, 10]),
        ({"train_size": 10, "test_size": 4}, [10, 10, 1], [4, 3]),
    ],
)
def test_train_test_split_sizes_are_per_task(sizes, n_train, n_test):
    X_train, X_test, train, test = task_train_test_split(pl.DataFrame(X), TASK, task_column=1, **sizes)
    assert_array_equal(np.bincount(train), n_train)
    assert_array_equal(np.bincount(test), n_test)
    assert_array_equal(X_test[:, 1], test)
    assert not set(X_train[:, 0]) & set(X_test[:, 0])


def test_train_test_split_stratifies_or_keeps_order():
    task, y = np.repeat([0, 1], 20), np.tile([1] * 4 + [0] * 16, 2)
    _, y_test, _, task_test = task_train_test_split(y, task, task=task, stratify=y)
    assert_array_equal(task_test[y_test == 1], [0, 1])
    _, later = task_train_test_split(np.arange(40), task=task, test_size=2, shuffle=False)
    assert_array_equal(later, [18, 19, 38, 39])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "name the tasks"),
        ({"task": TASK, "train_size": 20}, "left for testing"),
        ({"task": TASK, "train_size": 0.8, "test_size": 0.5}, "sum to more"),
    ],
)
def test_train_test_split_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        task_train_test_split(X, **arguments)
