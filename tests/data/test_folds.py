import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from groupmtl import GroupTraceNormClassifier
from groupmtl._data.folds import assign_blindly, assign_folds


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=60),
    n_folds=st.integers(2, 6),
    shuffle=st.booleans(),
)
def test_folds_are_balanced_in_each_stratum_each_task_and_overall(rows, n_folds, shuffle):
    task, strata = np.array(rows).T
    folds = assign_folds(task, n_folds, np.random.default_rng(0) if shuffle else None, strata)
    np.testing.assert_array_equal(folds < 0, np.bincount(task)[task] == 1)
    for cell in (3 * task + strata, task, 0 * task):
        for value in np.unique(cell):
            assert np.ptp(np.bincount(folds[(cell == value) & (folds >= 0)], minlength=n_folds)) <= 1


def test_unshuffled_folds_are_consecutive_rows_of_each_task():
    folds = assign_folds(np.tile([0, 1], 6), 3, None)
    np.testing.assert_array_equal(folds, np.repeat([0, 1, 2], 4))


def test_more_folds_than_a_byte_holds():
    folds = assign_folds(np.zeros(300, dtype=int), 300, np.random.RandomState(0))
    np.testing.assert_array_equal(np.sort(folds), np.arange(300))


def test_blind_folds_ignore_the_classes_unless_one_is_scarce():
    task, label = np.arange(200) % 10, np.random.default_rng(0).integers(2, size=200)
    folds = [assign_blindly(task, 5, np.random.RandomState(0), each) for each in (label, None)]
    np.testing.assert_array_equal(*folds)
    label[[0, 10]] = 2
    for seed in range(30):
        assert len(set(assign_blindly(task, 5, np.random.RandomState(seed), label)[label == 2])) == 2


def test_a_tasks_training_rows_do_not_foretell_its_held_out_classes():
    """The classes are tosses of a coin. Folds that were stratified within tasks would score about 0.68."""
    rng = np.random.default_rng(0)
    X, y, task = rng.normal(size=(2000, 1)), rng.integers(2, size=2000), np.arange(2000) % 200
    model = GroupTraceNormClassifier(random_state=0).fit(X, y, task=task)
    assert -model.cv_results_["mean_test_score"].max() > 0.69
    assert model.best_params_["intercept_penalty"] >= 10


def test_classes_that_a_design_balanced_stay_balanced():
    task, label = np.arange(120) // 6, np.arange(120) % 2
    folds = assign_blindly(task, 3, np.random.RandomState(0), label)
    assert (np.bincount(6 * task + 2 * folds + label) == 1).all()
