import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from groupmtl import GroupTraceNormRegressor, HTEMTLClassifier, HTEMTLRegressor, IndependentRegressor
from groupmtl.model_selection import TaskKFold
from oracles import PLAIN, fit, low_rank_tasks

LAMS = [0.001, 0.1, 10.0]


def folds_of(data):
    return list(TaskKFold(3, random_state=0).split(data.X, data.y, data.task))


@pytest.mark.parametrize(
    "model",
    [IndependentRegressor(), GroupTraceNormRegressor(), HTEMTLClassifier(), HTEMTLRegressor(n_layers=2)],
    ids=repr,
)
def test_best_params_reproduce_the_fit_at_any_n_jobs(model):
    data = low_rank_tasks(isinstance(model, HTEMTLClassifier))
    model = fit(clone(model).set_params(cv=2, random_state=0, n_jobs=1), data)
    results = model.cv_results_
    assert results["params"][results["mean_test_score"].argmax()] == model.best_params_

    again = fit(clone(model).set_params(**model.best_params_), data)
    assert_array_equal(again.coef_, model.coef_)
    assert len(again.cv_results_["params"]) == 0
    assert_allclose(fit(clone(model).set_params(n_jobs=2), data).coef_, model.coef_, atol=1e-12)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_scores_are_those_of_separate_fits_on_each_fold(scoring):
    data = low_rank_tasks()
    folds = folds_of(data)
    results = fit(IndependentRegressor(lam=LAMS, cv=folds, scoring=scoring, **PLAIN), data).cv_results_
    assert sorted(results["param_lam"]) == LAMS
    for k, (train, test) in enumerate(folds):
        for lam, score in zip(results["param_lam"], results[f"split{k}_test_score"], strict=True):
            model = IndependentRegressor(lam=lam, **PLAIN)
            model.fit(data.X[train], data.y[train], data.weight[train], task=data.task[train])
            errors = np.abs(model.predict(data.X[test], task=data.task[test]) - data.y[test])
            assert -score == pytest.approx(
                np.average(errors ** (1 if scoring else 2), weights=data.weight[test])
            )


def test_sequences_are_crossed_in_full():
    model = fit(HTEMTLRegressor(lam=LAMS, gamma=[1.0, 0.1], beta=0.1, cv=2, **PLAIN), low_rank_tasks())
    tried = {(each["lam"], each["gamma"]) for each in model.cv_results_["params"]}
    assert tried == {(lam, gamma) for lam in LAMS for gamma in (0.1, 1.0)}


def test_gamma_runs_upwards_so_that_the_path_matches_cold_fits():
    data, gammas = low_rank_tasks(rows=(30, 40)), [30.0, 0.03, 3.0, 0.3]
    held_out = {"X_val": data.X, "y_val": data.y, "task_val": data.task}
    model = HTEMTLRegressor(lam=3.0, gamma=gammas, beta=0.01, **PLAIN)
    results = model.fit(data.X, data.y, task=data.task, **held_out).cv_results_
    assert list(results["param_gamma"]) == sorted(gammas)
    for gamma, score in zip(results["param_gamma"], results["mean_test_score"], strict=True):
        cold = clone(model).set_params(gamma=gamma).fit(data.X, data.y, task=data.task)
        assert -score == pytest.approx(
            np.mean((cold.predict(data.X, task=data.task) - data.y) ** 2), rel=1e-2
        )


def test_a_validation_set_chooses_and_is_not_trained_on():
    data = low_rank_tasks()

    def choose(y_val):
        model = IndependentRegressor(lam=LAMS, **PLAIN)
        return model.fit(data.X, data.y, task=data.task, X_val=data.X, y_val=y_val, task_val=data.task)

    assert choose(data.y).best_params_["lam"] == min(LAMS)
    opposed, alone = choose(-data.y), IndependentRegressor(lam=max(LAMS), **PLAIN)
    assert_array_equal(opposed.coef_, alone.fit(data.X, data.y, task=data.task).coef_)


def test_switches_are_validated():
    data = low_rank_tasks(n_tasks=12, n_features=8, rows=(6, 9))
    common = data.X @ np.linspace(2, 4, 8)
    offsets = 50 * np.sin(data.task)
    alike, apart = (
        GroupTraceNormRegressor(random_state=0).fit(data.X, y, task=data.task).best_params_
        for y in (common + 0.1 * data.y, common + 0.1 * data.y + offsets)
    )
    assert alike["share_mean"]
    assert apart["intercept_penalty"] < 0.1 < alike["intercept_penalty"]


def test_a_scoring_without_finite_scores_is_an_error():
    with pytest.raises(ValueError, match="finite score"):
        fit(IndependentRegressor(lam=LAMS, scoring=lambda *_, **__: np.nan), low_rank_tasks())
