import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from groupmtl import AutoMTLRegressor, GroupTraceNormRegressor, HierarchicalRegressor, IndependentRegressor
from hierarchy.samples import fit, mixed, rows_for

# Eighty tasks, half of them with two rows and half with twenty; forty more are never seen.
TRUTH = mixed(120, np.tile([2, 20], 60))
KNOWN = TRUTH.task < 80
FRESH = rows_for(TRUTH.coef, TRUTH.intercept, n_rows=100, seed=1)


@pytest.fixture(scope="module", params=["Hierarchical", "AutoMTL", "AutoMTL without Hierarchical listed"])
def model(request):
    if request.param == "Hierarchical":
        return fit(HierarchicalRegressor(unknown_task="ignore"), TRUTH, KNOWN)
    candidates = "auto" if request.param == "AutoMTL" else [GroupTraceNormRegressor()]
    return fit(AutoMTLRegressor(candidates=candidates, unknown_task="ignore", random_state=0), TRUTH, KNOWN)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_and_widen_with_doubt(model, level):
    low, high = model.predict_interval(FRESH.X, task=FRESH.task, level=level).T
    kind = np.where(FRESH.task < 80, FRESH.task % 2, 2)
    inside = (low < FRESH.y) & (FRESH.y < high)
    assert_allclose([inside[kind == k].mean() for k in range(3)], level, atol=0.06)
    few, many, unseen = ((high - low)[kind == k].mean() for k in range(3))
    assert 1.1 * many < few < unseen


def test_the_interval_is_the_prediction_and_its_deviation(model):
    X, task = FRESH.X[::97], FRESH.task[::97]
    mean, deviation = model.predict(X, task=task, return_std=True)
    assert_allclose(mean, model.predict(X, task=task))
    assert_allclose(model.predict_interval(X, task=task, level=0.8).T, norm.interval(0.8, mean, deviation))


def test_standard_errors_measure_the_coefficients_errors(model):
    scores = (model.coef_ - TRUTH.coef[:80]) / model.coef_se_
    assert_allclose(scores[:, :2].std(axis=0), 1, atol=0.25)
    assert model.coef_se_[::2, 0].mean() > 2 * model.coef_se_[1::2, 0].mean()


@pytest.mark.parametrize("level", [0, 1, 90, "0.9", np.nan, None])
def test_a_wrong_level_is_named(model, level):
    with pytest.raises(ValueError, match="level"):
        model.predict_interval(FRESH.X[:1], task=[0], level=level)


def test_a_pipeline_forwards_return_std():
    X = np.column_stack([TRUTH.task, TRUTH.X])
    pipeline = make_pipeline(FunctionTransformer(), HierarchicalRegressor(task_column=0)).fit(X, TRUTH.y)
    assert_allclose(pipeline.predict(X, return_std=True), pipeline[-1].predict(X, return_std=True))


def test_a_two_dimensional_target_has_the_long_forms_intervals():
    X = FRESH.X[:30]
    Y = X @ TRUTH.coef[:5].T + np.random.RandomState(0).standard_normal((30, 5))
    long_X, task = np.repeat(X, 5, axis=0), np.tile(np.arange(5), 30)
    long = HierarchicalRegressor().fit(long_X, Y.ravel(), task=task).predict_interval(long_X, task=task)
    wide = HierarchicalRegressor(scale_targets=False).fit(X, Y)
    assert_allclose(wide.predict_interval(X), long.reshape(30, 5, 2), atol=1e-5)


def test_one_task_has_about_the_intervals_of_least_squares():
    data = mixed(1, 40)
    design = np.column_stack([data.X, np.ones(40)])
    noise = np.linalg.lstsq(design, data.y, rcond=None)[1][0] / (36 - 2)  # the variance of Student's t
    leverage = np.sum(design * np.linalg.pinv(design).T, axis=1)
    deviation = HierarchicalRegressor().fit(data.X, data.y).predict(data.X, return_std=True)[1]
    assert_allclose(deviation, np.sqrt(noise * (1 + leverage)), rtol=0.03)


def test_past_the_hierarchical_models_size_intervals_come_from_the_folds():
    coef = np.tile(np.arange(1100) < 3, (3, 1)) * 0.1
    data, fresh = (rows_for(coef, n_rows=60, noise=np.array([0.5, 1, 2]), seed=seed) for seed in (0, 1))
    model = fit(AutoMTLRegressor(candidates=[IndependentRegressor(lam=100.0)], random_state=0), data)
    low, high = model.predict_interval(fresh.X, task=fresh.task).T
    assert np.mean((low < fresh.y) & (fresh.y < high)) == pytest.approx(0.9, abs=0.06)
    assert (np.diff((high - low)[::60]) > 0).all()
    with pytest.raises(AttributeError, match="hierarchical"):
        _ = model.coef_se_


@pytest.mark.parametrize("cls", [HierarchicalRegressor, AutoMTLRegressor])
def test_one_wild_target_widens_its_own_tasks_intervals_alone(cls):
    data, widths = mixed(20), []
    for error in (0, 100):
        data.y[0] += error
        model = fit(cls(unknown_task="ignore", random_state=0), data)
        widths.append(model.predict(np.zeros((3, 3)), task=[0, 1, 99], return_std=True)[1])
    own, *others = widths[1] / widths[0]
    assert own > 5
    assert max(others) < 1.4
