"""Each piece of structure is found where it was planted, helps there, and is left out elsewhere."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score

from groupmtl import HierarchicalClassifier, HierarchicalRegressor
from groupmtl._hierarchy import learning, task_groups, task_scales, variances
from groupmtl.datasets import make_bigmtl_regression, make_htemtl_classification
from hierarchy.samples import coef_error, fit, mixed, rows_for


def normal(*shape):
    return np.random.RandomState(sum(shape)).standard_normal(shape)


@pytest.fixture
def fit_diagonal(monkeypatch):
    def fit_without_refinements(data, cls=HierarchicalRegressor):
        with monkeypatch.context() as patch:
            for module in (task_groups, task_scales, variances):
                patch.setattr(module, "WORTHWHILE", np.inf)
            return fit(cls(), data)

    return fit_without_refinements


def test_a_low_rank_prior_beats_the_diagonal(fit_diagonal):
    data = rows_for(1 + normal(40, 2) @ normal(2, 10), n_rows=10)
    assert coef_error(fit(HierarchicalRegressor(), data), data) < 0.6 * coef_error(fit_diagonal(data), data)


@pytest.mark.parametrize(("cls", "n_rows"), [(HierarchicalRegressor, 10), (HierarchicalClassifier, 50)])
def test_groups_get_priors_of_their_own(cls, n_rows, fit_diagonal):
    labels = np.arange(36) % 3
    data = rows_for(1.5 * normal(3, 6)[labels], n_rows=n_rows, labels=cls is HierarchicalClassifier)
    model = fit(cls(), data)
    assert adjusted_rand_score(labels, model.task_groups()) > 0.9
    assert coef_error(model, data) < 0.5 * coef_error(fit_diagonal(data, cls), data)


def test_a_costly_search_for_groups_stays_within_the_span_of_the_tasks(monkeypatch):
    data = make_bigmtl_regression(n_features=16, group_sizes=(30, 30), ranks=(2, 2), random_state=0)
    errors = []
    for costly in (np.inf, 1e5):
        monkeypatch.setattr(task_groups, "_COSTLY", costly)
        model = HierarchicalRegressor().fit(data.X, data.y, task=data.task)
        assert len(model._model.task_term.priors[0].shares) == 2
        errors.append(np.square(model.coef_ - data.coef).mean())
    assert errors[0] != errors[1]
    assert errors[1] < 1.15 * errors[0]


def test_a_classifier_with_about_as_many_slopes_as_rows_is_calibrated():
    data = make_htemtl_classification(n_features=40, n_train=50, n_test=300, random_state=1)
    model = HierarchicalClassifier().fit(data.X, data.y, task=data.task)
    odds = model.decision_function(data.X_test, task=data.task_test)
    slope = LogisticRegression(C=1e6).fit(odds[:, None], data.y_test).coef_[0, 0]
    assert 0.75 < slope < 1.25


def test_outlier_tasks_neither_loosen_the_others_nor_are_shrunk(fit_diagonal):
    data = rows_for(1 + normal(40, 6) * np.where(np.arange(40) < 3, 3.0, 0.1)[:, None])
    model, diagonal = fit(HierarchicalRegressor(), data), fit_diagonal(data)
    assert coef_error(model, data, slice(3, None)) < 0.7 * coef_error(diagonal, data, slice(3, None))
    assert coef_error(model, data, slice(3)) < coef_error(diagonal, data, slice(3))


def test_each_task_has_its_own_noise(fit_diagonal):
    noise = np.tile([0.2, 2.0], 15)
    data = mixed(noise=noise)
    model = fit(HierarchicalRegressor(), data)
    spreads = model.predict(np.zeros((30, 3)), task=np.arange(30), return_std=True)[1]
    assert_allclose([np.median(spreads[::2]), np.median(spreads[1::2])], [0.2, 2.0], rtol=0.3)
    assert coef_error(model, data, noise < 1) < 0.7 * coef_error(fit_diagonal(data), data, noise < 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_diagonal_truth_loses_nothing_to_the_richer_priors(seed, fit_diagonal):
    data = mixed(n_rows=10, spreads=(0.8, 0.5, 0.5, 0.2, 0.0), seed=seed)
    model = fit(HierarchicalRegressor(), data)
    assert not model.task_groups().any()
    assert coef_error(model, data) < 1.03 * coef_error(fit_diagonal(data), data)


def test_slopes_vary_only_where_the_evidence_allows():
    alike, apart = (fit(HierarchicalRegressor(), mixed(spreads=(spread,) * 3)) for spread in (0.0, 2.0))
    assert alike.coef_.std(axis=0).max() < 0.05
    assert apart.coef_.std(axis=0).min() > 1


def test_varying_names_the_columns_whose_effects_differ():
    data = mixed()
    frame = pd.DataFrame(data.X, columns=list("abc")).assign(
        id=data.task, kind=np.resize(list("xyz"), len(data.y))
    )
    for varying, expected in (([], ""), (["b"], "b"), ([0, "kind"], "akkk")):
        model = HierarchicalRegressor(task_column="id", varying=varying).fit(frame, data.y)
        assert "".join(name[0] for name in model.coef_names_[np.ptp(model.coef_, axis=0) > 1e-12]) == expected
        assert np.ptp(model.intercept_) > 1
    for varying, message in (("a", "list of the columns"), (["nowhere"], "nowhere"), ([9], "varying")):
        with pytest.raises(ValueError, match=message):
            HierarchicalRegressor(task_column="id", varying=varying).fit(frame, data.y)


def test_collinear_columns_share_one_effect():
    data = mixed()
    wider = np.column_stack([data.X, data.X[:, 0], data.X[:, 0] - data.X[:, 1]])
    model = HierarchicalRegressor().fit(wider, data.y, task=data.task)
    assert_allclose(model.coef_[:, 0], model.coef_[:, 3], atol=1e-3)
    gaps = model.predict(wider, task=data.task) - fit(HierarchicalRegressor(), data).predict(
        data.X, task=data.task
    )
    assert gaps.std() < 0.1


def test_a_feature_constant_within_tasks_explains_their_levels():
    level = normal(40)
    data = rows_for(np.ones((40, 2)), 3 * level + 0.2 * normal(40, 1)[:, 0])
    model = HierarchicalRegressor().fit(np.column_stack([data.X, level[data.task]]), data.y, task=data.task)
    assert_allclose(model.population_coef_, [1, 1, 3], atol=0.2)


def test_identical_tasks_are_pooled():
    data = rows_for(np.ones((30, 4)))
    model = fit(HierarchicalRegressor(), data)
    assert_allclose(model.coef_, np.tile(np.linalg.lstsq(data.X, data.y, rcond=None)[0], (30, 1)), atol=0.08)


def test_more_features_than_rows():
    data = rows_for(np.tile(3.0 * (np.arange(40) < 2), (6, 1)), n_rows=5)
    model = fit(HierarchicalRegressor(), data)
    assert coef_error(model, data) < 0.5 * np.sqrt(np.square(data.coef).mean())
    assert np.isfinite(model.coef_se_).all()


def test_a_target_without_noise_is_recovered():
    data = mixed(noise=0.0)
    assert coef_error(fit(HierarchicalRegressor(), data), data) < 1e-4


def test_the_prior_of_many_tasks_comes_from_a_sample(monkeypatch):
    data = mixed(n_tasks=600, n_rows=6)
    whole = coef_error(fit(HierarchicalRegressor(), data), data)
    monkeypatch.setattr(learning, "SAMPLE_TASKS", 200)
    monkeypatch.setattr(learning, "_SAMPLE_ROWS", 0)
    assert whole != coef_error(fit(HierarchicalRegressor(), data), data) < 1.02 * whole


def test_the_order_of_rows_does_not_move_a_low_rank_fit():
    data = make_bigmtl_regression(
        n_train=200, n_test=0, group_sizes=[10] * 3, ranks=[1, 2, 1], random_state=0
    )
    forward, backward = (fit(HierarchicalRegressor(), data, slice(None, None, step)) for step in (1, -1))
    assert_allclose(forward.coef_, backward.coef_, atol=1e-6)


def test_weights_that_sum_to_one_warn():
    data = mixed()
    with pytest.warns(UserWarning, match="frequencies"):
        HierarchicalRegressor().fit(data.X, data.y, np.full(600, 1 / 600), task=data.task)


def test_the_history_descends():
    model = fit(HierarchicalRegressor(), mixed())
    assert len(model.objective_history_) == model.n_iter_ + 1
    assert (np.diff(model.objective_history_) < 0).all()


def test_too_few_steps_warn():
    with pytest.warns(ConvergenceWarning):
        fit(HierarchicalRegressor(max_iter=1), mixed())


@settings(max_examples=6)
@given(seed=st.integers(0, 99), gain=st.sampled_from([-3.0, 1e-6, 1e6]), shift=st.floats(-100, 100))
def test_units_change_nothing(seed, gain, shift):
    data, units = mixed(10, 8, seed=seed), np.array([1e-3, -1.0, 50.0])
    model = fit(HierarchicalRegressor(standardize=True), data)
    moved = HierarchicalRegressor(standardize=True)
    moved.fit((data.X + shift) * units, (data.y + shift) * gain, task=data.task)
    assert_allclose(moved.coef_ * units / gain, model.coef_, atol=1e-3)
    assert_allclose(moved.coef_se_ * np.abs(units / gain), model.coef_se_, atol=1e-3)


@given(data=st.data(), n_rows=st.integers(2, 24), width=st.integers(1, 4), classify=st.booleans())
def test_any_small_table_of_few_values_fits(data, n_rows, width, classify):
    """Such tables are full of ties: constant and equal columns, exact fits, one-row and one-class tasks."""
    cells = st.lists(st.integers(0, 2), min_size=n_rows, max_size=n_rows)
    y, task, *columns = (np.array(data.draw(cells)) for _ in range(width + 2))
    X, y[:2] = np.column_stack(columns), (0, 1) if classify else y[:2]
    cls = HierarchicalClassifier if classify else HierarchicalRegressor
    model = cls(fit_intercept=data.draw(st.booleans()), share_mean=data.draw(st.booleans())).fit(
        X, y, task=task
    )
    assert np.abs(model.coef_).max() < 100
    if not classify:
        low, high = model.predict_interval(X, task=task).T
        assert (low < high).all()


def test_the_population_of_skewed_tasks_lies_between_their_median_and_their_mean():
    """It is the mean of the prior, in which a task that strays far counts for less."""
    data = rows_for(np.exp(1.2 * normal(60, 2)), n_rows=30)
    population = fit(HierarchicalRegressor(), data).population_coef_
    assert (0.9 * np.median(data.coef, axis=0) < population).all()
    assert (population < 1.05 * data.coef.mean(axis=0)).all()


def test_the_summary_names_noisy_tasks():
    summary = fit(HierarchicalRegressor(), mixed(noise=np.where(np.arange(30) == 7, 6.0, 1.0))).summary()
    assert "twice the median noise: 7\n" in summary
