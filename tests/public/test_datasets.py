import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from groupmtl.datasets import (
    make_bigmtl_regression,
    make_htemtl_classification,
    one_vs_one_tasks,
    stack_tasks,
)


@pytest.mark.parametrize(
    ("make", "shape", "ranks"),
    [(make_htemtl_classification, (4000, 150), [3, 4, 4, 5]), (make_bigmtl_regression, (600, 20), [2, 3, 2])],
)
def test_groups_span_orthogonal_subspaces(make, shape, ranks):
    data = make(random_state=0)
    assert data.X.shape == shape
    assert [np.linalg.matrix_rank(data.coef[data.groups == group]) for group in range(len(ranks))] == ranks
    assert_allclose((data.coef @ data.coef.T)[data.groups[:, None] != data.groups], 0, atol=1e-12)
    assert_array_equal(make(random_state=0).y_test, data.y_test)


def test_targets_follow_the_true_coefficients():
    data = make_bigmtl_regression(random_state=0)
    noise = data.y_test - np.sum(data.X_test * data.coef[data.task_test], axis=1)
    assert noise.var() == pytest.approx(0.1, rel=0.1)
    data = make_htemtl_classification(noise_variance=0, random_state=0)
    assert_array_equal(data.y_val, np.sum(data.X_val * data.coef[data.task_val], axis=1) > 0)


def test_ranks_must_fit_the_features():
    with pytest.raises(ValueError, match="at most n_features"):
        make_bigmtl_regression(n_features=6)


@pytest.mark.parametrize("per_class", [12, 40])
def test_one_vs_one_keeps_training_validation_and_test_rows_apart(per_class):
    labels = np.tile(list("abcd"), per_class)
    data = one_vs_one_tasks(np.arange(len(labels))[:, None], labels, n_train=3, n_val=4, n_test=5)
    used = []
    for suffix, count in (("", 3), ("_val", 4), ("_test", 5)):
        rows, y, task = data[f"X{suffix}"].ravel(), data[f"y{suffix}"], data[f"task{suffix}"]
        assert_array_equal(labels[rows], data.pairs[task, y])
        assert len(set(zip(task, rows, strict=True))) == 6 * 2 * count
        used.append(set(rows))
    assert len(set.union(*used)) == sum(map(len, used))
    assert len(used[0]) == (12 if per_class == 12 else 36)


def test_one_vs_one_names_a_class_that_is_too_small():
    with pytest.raises(ValueError, match="Class 'a' has 2 rows"):
        one_vs_one_tasks(np.ones((4, 1)), list("abab"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_stack_tasks_keeps_the_container(form):
    blocks = [np.ones((2, 3)), np.zeros((1, 3))]
    X, y, task = stack_tasks([form(block) for block in blocks], [[[1], [2]], [3]])
    assert type(X) is type(form(blocks[0]))
    assert_array_equal(X.toarray() if sparse.issparse(X) else X, np.concatenate(blocks))
    assert_array_equal([y, task], [[1, 2, 3], [0, 0, 1]])


def test_stack_tasks_takes_mappings_and_cell_arrays():
    _, y, task = stack_tasks({"b": [[1], [2]], "a": [[3]]}, {"a": [30], "b": [10, 20]})
    assert (y.tolist(), task.tolist()) == ([10, 20, 30], ["b", "b", "a"])
    cells = np.empty((1, 2), dtype=object)
    cells[0] = [np.ones((2, 1)), np.ones((3, 1))]
    assert_array_equal(stack_tasks(cells, cells)[2], [0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[[1]], [[1, 2]]], [[1], [1]], "task 1 has shape"),
        ([[[1]], [[1]]], [[1], [1, 2]], "Task 1 has 1 rows"),
        ([[[1]]], [[1], [1]], "same tasks"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], [[1], [1]], "other columns"),
    ],
)
def test_stack_tasks_names_the_odd_task(X, y, message):
    with pytest.raises(ValueError, match=message):
        stack_tasks(X, y)
