import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import groupmtl
from groupmtl import AutoMTLClassifier, AutoMTLRegressor, HierarchicalRegressor, IndependentRegressor
from groupmtl._data import RowData
from groupmtl._families import Gaussian
from groupmtl._input import read_training
from groupmtl._models.candidates import Sizes, obstacles
from groupmtl._selection.blending import Blender, forecast
from groupmtl._selection.validation import Validation
from groupmtl.datasets import make_bigmtl_regression
from groupmtl.model_selection import TaskKFold
from hierarchy.samples import coef_error, fit, mixed, rows_for

DATA = mixed(12, 15)
ALL = ["Hierarchical", "Independent", "GroupTraceNorm", "BiGMTL", "HTEMTL"]


def dataset(data):
    schema, observed = read_training(data.X, data.y, None, data.task, classify=False, name="")
    return RowData.read(observed, len(schema.tasks), Gaussian(), centered=True)


@pytest.fixture(scope="module")
def grouped():
    data = make_bigmtl_regression(random_state=0)
    return data, fit(AutoMTLRegressor(random_state=0), data)


def test_the_coefficients_are_the_weighted_candidates(grouped):
    data, model = grouped
    table = model.candidates_
    assert list(table["name"]) == ALL
    assert table["weight"].min() >= 0
    assert table["weight"].sum() == pytest.approx(1)
    members = [fit(each.set_params(random_state=0), data) for each in model.best_params_["candidates"]]
    assert_allclose(
        model.coef_, np.tensordot(table["weight"], [each.coef_ for each in members], 1), atol=1e-6
    )
    errors = [coef_error(each, data) for each in members]
    assert coef_error(model, data) < sorted(errors)[1]
    assert len(set(model.task_groups())) == 3
    assert (model.sharing_gain_ > 0).mean() > 0.9


def test_the_summary_tells_of_the_blend(grouped):
    summary = grouped[1].summary()
    assert "score of the blend" in summary
    assert "HTEMTL: beta=" in summary
    assert "Regressor(" not in summary


def test_scores_and_gains_are_those_of_cross_validation():
    X = np.column_stack([DATA.task, DATA.X])
    folds = list(TaskKFold(3, task_column=0, random_state=0).split(X))
    listed = [HierarchicalRegressor(varying=[], task_column=0), IndependentRegressor(task_column=0)]
    model = AutoMTLRegressor(candidates=listed, cv=folds, task_column=0).fit(X, DATA.y)
    listed[1].set_params(
        **{key: getattr(model.best_params_["candidates"][1], key) for key in ("lam", "standardize")}
    )
    scores = [cross_val_score(each, X, DATA.y, cv=folds, scoring="neg_mean_squared_error") for each in listed]
    assert_allclose(model.candidates_["score"], np.mean(scores, axis=1), rtol=1e-3)

    held_out = np.empty((2, len(X)))
    for train, test in folds:
        held_out[:, test] = [clone(each).fit(X[train], DATA.y[train]).predict(X[test]) for each in listed]
    gains = np.square(held_out[1] - DATA.y) - np.square(model.candidates_["weight"] @ held_out - DATA.y)
    assert_allclose(model.sharing_gain_, gains.reshape(12, 15).mean(axis=1), atol=5e-3)
    assert not any(hasattr(each, "coef_") for each in listed)


def test_sharing_hurts_the_task_that_differs():
    coef = np.ones((12, 3))
    coef[0] = -1
    data = rows_for(coef, n_rows=np.append(np.full(11, 10), 1), noise=0.3)
    model = fit(AutoMTLRegressor(candidates=[HierarchicalRegressor(varying=[])], random_state=0), data)
    assert model.sharing_gain_.argsort()[0] == 0
    assert model.sharing_gain_[0] < 0
    assert np.isnan(model.sharing_gain_[-1])


def test_of_equal_candidates_the_simpler_wins():
    same = {"fit_intercept": False, "standardize": False, "share_mean": False}
    listed = [groupmtl.HTEMTLRegressor(lam=0.0, gamma=0.0, beta=0.1), IndependentRegressor(lam=0.1)]
    model = fit(AutoMTLRegressor(candidates=listed, random_state=0, **same), DATA)
    assert_allclose(*model.candidates_["score"], rtol=1e-2)
    assert_array_equal(model.candidates_["weight"], [0, 1])


@given(
    seed=st.integers(0, 999), errors=st.lists(st.sampled_from([0.0, 0.1, 1.0, 5.0]), min_size=2, max_size=5)
)
@example(seed=132, errors=[1.0, 5.0, 0.0])
def test_the_blend_is_convex_and_never_far_behind_the_best(seed, errors):
    rng, validation = np.random.RandomState(seed), Validation(dataset(DATA), 3, 0)
    truth = np.pad(np.column_stack([DATA.coef, DATA.intercept]), ((0, 1), (0, 0)))[None]
    tests = [fold.test for fold in validation.folds]
    fits = [truth + size * rng.standard_normal(truth.shape) for size in errors]
    blender = Blender(tests, [[forecast(test, each) for test in tests] for each in fits])
    assert_allclose(blender.losses(np.eye(len(fits))[0]), [test.task_losses(fits[0]) for test in tests])
    weights = blender.weigh(np.arange(len(errors)))
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    singles = [blender.losses(single).sum() for single in np.eye(len(errors))]
    assert blender.losses(weights).sum() < 1.2 * min(singles)


@pytest.mark.parametrize(
    ("n_tasks", "width", "expected"),
    [
        (1, 5, ALL[:2]),
        (3, 5, [*ALL[:3], "HTEMTL"]),
        (139, 27, [*ALL[:3], "JointLasso", *ALL[3:]]),
        (4, 2000, [*ALL[1:3], "JointLasso", *ALL[3:]]),
        (300, 500, ["Independent", "JointLasso", "HTEMTL"]),
        (30_000, 20, [*ALL[:2], "JointLasso"]),
    ],
)
def test_size_decides_the_candidates(n_tasks, width, expected):
    found = obstacles(Sizes.of(dataset(rows_for(np.ones((n_tasks, width)), n_rows=2))))
    assert [label for label, reason in found.items() if reason is None] == expected


def test_a_validation_set_replaces_the_folds():
    fresh = rows_for(DATA.coef, DATA.intercept, n_rows=50, seed=1)
    listed = [IndependentRegressor(lam=100.0), IndependentRegressor(lam=0.05)]
    model = AutoMTLRegressor(candidates=listed)
    model.fit(DATA.X, DATA.y, task=DATA.task, X_val=fresh.X, y_val=fresh.y, task_val=fresh.task)
    errors = fit(listed[1], DATA).predict(fresh.X, task=fresh.task) - fresh.y
    assert model.candidates_["score"][1] == pytest.approx(-np.mean(np.square(errors)))
    assert model.candidates_["weight"][1] > 0.9


def test_the_classifier_beats_fitting_alone_under_any_scoring():
    data = mixed(15, 24, spreads=(0.2, 0.2, 0.0), labels=True)
    alone = coef_error(fit(groupmtl.IndependentClassifier(random_state=0), data), data)
    for scoring in (None, "accuracy"):
        model = fit(AutoMTLClassifier(scoring=scoring, cv=3, random_state=0), data)
        assert coef_error(model, data) < 0.7 * alone
    assert (model.candidates_["score"] > 0.6).all()


def test_listing_changes_neither_the_yardstick_nor_the_default_score():
    listed = [HierarchicalRegressor(varying=[]), HierarchicalRegressor(varying=[0, 1])]
    plain = fit(AutoMTLRegressor(candidates=listed, random_state=0), DATA)
    assert list(plain.candidates_["name"]) == ["Hierarchical", "Hierarchical 2"]
    listed.append(IndependentRegressor(lam=1e4))
    other = fit(AutoMTLRegressor(candidates=listed, scoring="neg_mean_squared_error", random_state=0), DATA)
    assert_allclose(other.sharing_gain_, plain.sharing_gain_, atol=0.05)


def test_a_comparison_method_can_be_a_candidate(tmp_path):
    from groupmtl.baselines import RMTLRegressor

    model = fit(AutoMTLRegressor(candidates=[RMTLRegressor(), IndependentRegressor()], cv=2), DATA)
    model.save(tmp_path / "model")
    assert list(groupmtl.load(tmp_path / "model").candidates_["name"]) == ["RMTL", "Independent"]


@pytest.mark.parametrize(
    "candidates",
    [
        [],
        "best",
        [AutoMTLRegressor()],
        [groupmtl.IndependentClassifier()],
        [IndependentRegressor],
        ["HTEMTL"],
        [IndependentRegressor(task_column=0)],
        [IndependentRegressor(family="poisson")],
        [HierarchicalRegressor(factors=[1])],
        [HierarchicalRegressor(weight_kind="precision")],
    ],
)
def test_wrong_candidates_are_named(candidates):
    with pytest.raises(ValueError, match=r"candidate|is common to all"):
        fit(AutoMTLRegressor(candidates=candidates), DATA)
