"""The joint lasso against CVXPY and scikit-learn, in every layout of the data, and what it selects."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import MultiTaskElasticNet, MultiTaskLassoCV
from sklearn.metrics import adjusted_rand_score

from groupmtl import JointLassoClassifier, JointLassoRegressor
from groupmtl._solvers.lasso import LassoPath
from groupmtl.datasets import make_bigmtl_regression
from models.family_cases import table
from oracles import minimum

pytestmark = pytest.mark.filterwarnings("error")

GROUPS = np.array([0, 1, 0, 0, 1])
MIXED = {"lam": 6.0, "l1_ratio": 0.8, "own_ratio": 0.3, "known_groups": GROUPS}


def regressor(**params):
    return JointLassoRegressor(**{"standardize": False, "scale_targets": False, **params})


def many_targets(rows, features, targets, used, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X, coef = rng.standard_normal((rows, features)), np.zeros((targets, features))
    coef[:, :used] = rng.standard_normal((targets, used))
    return X, X @ coef.T + noise * rng.standard_normal((rows, targets)), coef


def penalty(W, lam, l1_ratio=1.0, own_ratio=0.0, known_groups=0 * GROUPS, weights=None):
    """W is tasks × features."""
    total = lam * (1 - l1_ratio) / 2 * cp.sum_squares(W)
    for group in np.unique(known_groups):
        part = W[np.flatnonzero(known_groups == group)]
        joint, own = np.sqrt(part.shape[0]) * cp.norm(part, 2, axis=0), cp.sum(cp.abs(part), axis=0)
        sizes = ((1 - own_ratio) * joint + own_ratio * own) / np.sqrt(W.shape[0])
        total += lam * l1_ratio * (cp.sum(sizes) if weights is None else weights[group] @ sizes)
    return total


def losses(family, margins, y):
    if family == "poisson":
        return cp.exp(margins) - y - cp.multiply(y, margins - np.log(np.maximum(y, 1)))
    return cp.logistic(margins) - cp.multiply(y, margins) if family == "logistic" else (margins - y) ** 2 / 2


@pytest.mark.parametrize("strengths", [{"lam": 7.0}, MIXED, {"lam": 7.0, "own_ratio": 1.0}], ids=range(3))
@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
@pytest.mark.parametrize(
    ("layout", "features"),
    [("wide", 7), ("wide", 70), ("holes", 7), ("holes", 70), ("long", 70), ("sparse", 9)],
)
def test_the_gap_bounds_the_distance_to_cvxpy(layout, features, family, strengths):
    X, Y, _ = many_targets(24, features, 5, 3)
    rng = np.random.default_rng(1)
    X = (X + 0.5) * (rng.random(X.shape) < 0.7)
    Y = {"gaussian": Y, "logistic": 1.0 * (Y > 0), "poisson": np.round(np.exp(Y / 3))}[family]
    Y[rng.random(Y.shape) < 0.2 * (layout != "wide")] = np.nan
    weight, (row, task) = rng.uniform(0.5, 2, len(X)), np.nonzero(~np.isnan(Y))
    model = JointLassoClassifier(standardize=False) if family == "logistic" else regressor(family=family)
    model.set_params(**strengths)
    if layout == "long":
        model.fit(X[row], Y[row, task], weight[row], task=task)
    else:
        model.fit(sparse.csr_array(X) if layout == "sparse" else X, Y, weight)

    W, intercepts = cp.Variable((5, features)), cp.Variable(5)
    margins = (X @ W.T)[row, task] + intercepts[task]
    objective = weight[row] @ losses(family, margins, Y[row, task]) + penalty(W, **strengths)
    best = minimum(objective)
    assert model.duality_gap_ <= 1e-7
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    W.value, intercepts.value = model.coef_, model.intercept_
    assert model.selected_.any()
    assert objective.value == pytest.approx(model.objective_, rel=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("params", [{"lam": 2.0}, MIXED, {"lam": 2.0, "share_mean": True}], ids=range(3))
def test_an_early_stop_reports_a_true_gap(family, params):
    X, Y, _ = many_targets(30, 8 if "share_mean" in params else 40, 5, 3)
    X, Y = X + 2 * X[:, :1], np.round(np.exp(Y / 2))
    rough, exact = (regressor(family=family, tol=tol, **params).fit(X, Y) for tol in (0.05, 1e-10))
    assert 1e-9 < 1 - exact.objective_ / rough.objective_ <= rough.duality_gap_ <= 0.05


@pytest.mark.parametrize("strengths", [{"lam": 9.0}, MIXED], ids=range(2))
def test_a_shared_mean_is_spared_by_the_penalty(strengths):
    X, Y, _ = many_targets(30, 6, 5, 2)
    Y += X.sum(axis=1, keepdims=True)
    model = regressor(share_mean=True, **strengths).fit(X, Y)
    W, mean, intercepts = cp.Variable((5, 6)), cp.Variable((1, 6)), cp.Variable((1, 5))
    loss = cp.sum_squares(X @ (W + np.ones((5, 1)) @ mean).T + np.ones((30, 1)) @ intercepts - Y) / 2
    best = minimum(
        loss + penalty(W, **strengths) + 0.05 * cp.sum_squares(cp.multiply(X.std(axis=0)[None], mean))
    )
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert_allclose(model.coef_, W.value + mean.value, atol=1e-3)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize(("rows", "features", "targets"), [(40, 300, 13), (300, 150, 90), (30, 90, 2)])
def test_it_is_scikit_learns_multi_task_elastic_net(rows, features, targets, l1_ratio):
    X, Y, _ = many_targets(rows, features, targets, 5)
    model = regressor(lam=0.2, l1_ratio=l1_ratio, loss_reduction="mean", tol=1e-12).fit(X + 3, Y)
    peer = MultiTaskElasticNet(0.2, l1_ratio=l1_ratio, tol=1e-12, max_iter=10**5).fit(X + 3, Y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-5)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-4)
    assert_array_equal(model.selected_, peer.coef_ != 0)


def test_relaxing_solves_the_reweighted_problem():
    X, Y, _ = many_targets(30, 12, 5, 3)
    first, model = (regressor(relax=relax, **MIXED).fit(X, Y) for relax in (0.0, 2.0))
    lengths = np.array([np.linalg.norm(first.coef_[group == GROUPS], axis=0) for group in (0, 1)])
    sizes = lengths * 30 * X.var(axis=0) / (6 * 0.8 * np.sqrt([[3 / 5], [2 / 5]]))
    W = cp.Variable((5, 12))
    loss = cp.sum_squares((X - X.mean(axis=0)) @ W.T - (Y - Y.mean(axis=0))) / 2
    assert model.objective_ == pytest.approx(minimum(loss + penalty(W, **MIXED, weights=1 / (1 + 2 * sizes))))


@pytest.mark.parametrize("family", ["negative_binomial", "student"])
def test_families_with_a_shape_select_the_true_features(family):
    coef = np.pad(np.array([[0.5, -0.6], [0.7, 0.4], [-0.5, 0.6]]), ((0, 0), (0, 20)))
    data = table(family, rows=80, coef=coef)
    exposure = None if family == "student" else "years"
    model = JointLassoRegressor(family=family, task_column="task", exposure_column=exposure, cv=3)
    model.set_params(random_state=0).fit(data.frame, data.y)
    assert model.selected_[:, :2].all()
    assert_allclose(model.coef_, coef, atol=0.25)
    assert hasattr(model, "duality_gap_") == (family != "student")


@pytest.mark.parametrize("family", ["negative_binomial", "student"])
def test_families_with_a_shape_end_at_a_stationary_point(family):
    """The likelihood's gradient has one length on the selected features, against their slopes."""
    X, Y, _ = many_targets(60, 30, 4, 3)
    Y = Y**3 / 10 if family == "student" else np.round(np.exp(Y / 2))
    model = regressor(family=family, lam=15.0).fit(X, Y)
    shape, means = model._model.family, model.predict(X)
    doubt = shape.freedom * shape.scale**2 + (Y - means) ** 2 if family == "student" else shape.theta + means
    pulls, used = ((Y - means) / doubt).T @ X, model.selected_.any(axis=0)
    lengths, slopes = np.linalg.norm(pulls, axis=0), model.coef_[:, used]
    assert 3 <= used.sum() < 30
    assert_allclose(pulls[:, used] / lengths.max(), slopes / np.linalg.norm(slopes, axis=0), atol=1e-4)


def test_a_search_finds_ten_features_of_a_thousand():
    X, Y, _ = many_targets(300, 1000, 10, 10, noise=2.0)
    model = JointLassoRegressor(random_state=0).fit(X[:100], Y[:100])
    used = model.selected_.any(axis=0)
    assert used[:10].all()
    assert used.sum() <= 30
    peer = MultiTaskLassoCV(eps=0.1, cv=3, tol=1e-2).fit(X[:100], Y[:100])
    assert model.score(X[100:], Y[100:]) > peer.score(X[100:], Y[100:])


@pytest.mark.parametrize("loss_reduction", ["sum", "mean"])
def test_a_fold_gets_the_strength_that_holds_its_own_noise(loss_reduction):
    X, Y, _ = many_targets(40, 30, 4, 3)
    split, common = [(np.arange(10), np.arange(10, 40))], {"loss_reduction": loss_reduction, "tol": 1e-3}
    found = regressor(cv=split, l1_ratio=1, own_ratio=0, relax=0, **common).fit(X, Y)
    lam = found.best_params_["lam"] * (0.5 if loss_reduction == "sum" else 2)
    errors = regressor(lam=lam, **common).fit(X[:10], Y[:10]).predict(X[10:]) - Y[10:]
    assert found.cv_results_["mean_test_score"].max() == pytest.approx(-np.square(errors).mean(), rel=0.01)


def test_groups_select_their_own_features_and_can_be_found_first():
    rng = np.random.default_rng(0)
    X, groups, coef = rng.standard_normal((80, 60)), np.arange(16) % 2, np.zeros((16, 60))
    coef[groups == 0, :3], coef[groups == 1, 3:6] = 1 + rng.random((2, 8, 3))
    Y = X @ coef.T + rng.standard_normal((80, 16))
    found = JointLassoRegressor(lam=20.0).fit(X, Y).task_groups()
    assert adjusted_rand_score(found, groups) == 1
    model = JointLassoRegressor(lam=80.0, known_groups=found).fit(X, Y)
    assert_array_equal(model.selected_, coef != 0)
    assert_array_equal(model.task_groups(), found)


def test_with_nothing_selected_it_predicts_the_means():
    X, Y, _ = many_targets(30, 8, 3, 2)
    Y[:9, 0] = np.nan
    model = JointLassoRegressor(lam=1e9).fit(X, Y)
    assert not model.selected_.any()
    assert_allclose(model.predict(X[:1])[0], np.nanmean(Y, axis=0))
    assert "No feature is selected" in model.summary()


@pytest.mark.parametrize("lam", ["auto", 3.0])
def test_a_constant_target_a_single_row_and_duplicated_features(lam):
    X, Y, _ = many_targets(40, 6, 4, 2, noise=0.1)
    X, Y[:, 2], Y[1:, 3] = np.column_stack([X, X[:, :2]]), 0.1, np.nan
    model = JointLassoRegressor(lam=lam, random_state=0).fit(X, Y)
    assert not model.selected_[2:].any()
    assert_allclose(model.predict(X), np.where(np.isnan(Y), Y[0, 3], Y), atol=0.5)


def test_new_tasks_get_only_selected_features():
    X, Y, _ = many_targets(60, 80, 7, 3, noise=0.3)
    task = np.repeat(np.arange(7), 60)
    model = JointLassoRegressor(lam=40.0).fit(np.tile(X, (6, 1)), Y.T[:6].ravel(), task=task[:360])
    model.add_tasks(X[:15], Y[:15, 6], task=task[-15:])
    assert_array_equal(np.flatnonzero(model.selected_[6]), [0, 1, 2])
    assert model.score(X, Y[:, 6], task=task[-60:]) > 0.8


def test_no_penalty_is_least_squares():
    X, Y, _ = many_targets(30, 4, 3, 2)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(30)]), Y, rcond=None)[0]
    assert_allclose(JointLassoRegressor(lam=0).fit(X, Y).coef_, expected[:-1].T, atol=1e-8)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_order_and_units_of_the_features_do_not_matter(seed):
    X, Y, _ = many_targets(25, 15, 5, 3, seed=seed)
    rng = np.random.default_rng(seed)
    order, units = rng.permutation(15), 10 ** rng.uniform(-4, 4, 15)
    model, other = (JointLassoRegressor(relax=1.0, tol=1e-12, **MIXED) for _ in range(2))
    other.fit(((X + 5) * units)[:, order], Y)
    assert_allclose(other.coef_ * units[order], model.fit(X, Y).coef_[:, order], atol=1e-4)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans())
def test_the_order_of_rows_and_tasks_and_the_layout_do_not_matter(seed, is_sparse):
    X, Y, _ = many_targets(25, 15, 5, 3, seed=seed)
    rng = np.random.default_rng(seed)
    Y[rng.random(Y.shape) < 0.2] = np.nan
    row, task = rng.permutation(np.argwhere(~np.isnan(Y))).T
    ids, params = rng.permutation(5), MIXED | {"relax": 2.0, "standardize": True, "tol": 1e-12}
    long = regressor(**params | {"known_groups": dict(zip(ids, GROUPS, strict=True))})
    long.fit(sparse.csr_array(X[row]) if is_sparse else X[row], Y[row, task], task=ids[task])
    assert_allclose(long.coef_[ids], regressor(**params).fit(X, Y).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio is a share"),
        ({"own_ratio": [0.5, 2]}, "own_ratio is a share"),
        ({"relax": -1}, "relax must be"),
        ({"known_groups": np.full((3, 2), 0.5)}, "wholly in one group"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        JointLassoRegressor(**params).fit(*many_targets(20, 4, 3, 2)[:2])


def test_a_search_does_not_spend_max_iter_on_fits_that_interpolate(monkeypatch):
    """Each fold has fewer rows a task than features, so a relaxed fit at a weak lam leaves no residual."""
    data, sweeps, solve = make_bigmtl_regression(random_state=2), [], LassoPath.solve

    def counted(*args):
        solution = solve(*args)
        sweeps.append(solution.n_iter)
        return solution

    monkeypatch.setattr(LassoPath, "solve", counted)
    model = JointLassoRegressor(random_state=2).fit(data.X, data.y, task=data.task)
    assert max(sweeps) < model.max_iter / 10
