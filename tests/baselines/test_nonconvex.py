"""Each objective is written out again here, in the papers' orientation, and judged at the fitted solution."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.metrics import adjusted_rand_score

from groupmtl import IndependentRegressor, baselines
from groupmtl._support.native import core
from groupmtl.datasets import make_bigmtl_regression


def square(A):
    return np.square(A).sum()


def singular(A):
    return np.linalg.svd(A, compute_uv=False)


def gomtl(losses, basis, codes):
    return losses(basis.T @ codes.T).sum() + 0.5 * np.abs(codes).sum() + 0.3 * square(basis)


def gbdsp(losses, basis, codes, plan):
    T, k = plan.shape
    graph = np.block([[np.zeros((T, T)), plan / T], [plan.T / T, np.zeros((k, k))]])
    smallest = np.linalg.eigvalsh(np.diag(graph.sum(axis=0)) - graph)[:2].sum()
    return losses(basis.T @ codes.T).sum() + 0.15 * square(basis) + 0.5 * square(codes - plan) + 2 * smallest


def amtl(losses, W, transfer):
    own = losses(W) + 0.1 * np.square(W).sum(axis=0)
    return (1 + 0.1 * transfer.sum(axis=1)) @ own + 2 * square(W - W @ transfer)


def gamtl(losses, W, transfer):
    lassos = sum((np.hypot(singular(W * c), 0.0025) - 0.0025).sum() for c in transfer.T)
    return losses(W).sum() + 2 * square(W - W @ transfer) + 0.5 * lassos + 0.0005 * square(W)


def kmsv(losses, W):
    return losses(W).sum() + 0.3 * square(W)


def whom(losses, W, theta):
    traces = [np.sqrt(np.linalg.eigvalsh((W * q) @ W.T) + 0.01).sum() for q in theta.T]
    return losses(W).sum() + 0.1 * square(traces)


def truncated(W):
    left, values, right = np.linalg.svd(W, full_matrices=False)
    return (left * values)[:, :-2] @ right[:-2]


def on_simplex(theta):
    return np.abs(theta) / np.abs(theta).sum(axis=1, keepdims=True)


def hollow(C):
    return C - np.diag(C.diagonal())


# The objective, its parameters, and for each unknown the way back to its feasible set. None holds it fixed.
CASES = {
    "GOMTL": (gomtl, {"lam": 0.3, "mu": 0.5, "n_components": 3}, {"basis": np.array, "codes": np.array}),
    "GBDSP": (
        gbdsp,
        {"lam": 0.3, "gamma": 1, "alpha": 2, "n_components": 3, "n_groups": 2},
        {"basis": np.array, "codes": np.array, "plan": None},
    ),
    "AMTL": (
        amtl,
        {"lam": 2, "mu": 0.1, "beta": 0.2},
        {"W": np.array, "transfer": lambda B: hollow(np.maximum(B, 0))},
    ),
    "GAMTL": (gamtl, {"lam": 2, "gamma": 0.5}, {"W": np.array, "transfer": hollow}),
    "KMSV": (kmsv, {"lam": 0.3, "n_small": 2}, {"W": truncated}),
    "Whom": (whom, {"lam": 0.1, "eps": 0.01, "n_groups": 2}, {"W": np.array, "theta": on_simplex}),
}


def state_of(model):
    return model._model.solutions[0].state | {"W": model.coef_.T}


class Case:
    """One method on six small tasks."""

    def __init__(self, name, kind, n_features):
        self.data = make_bigmtl_regression(
            n_features=n_features, group_sizes=[3, 3], ranks=[1, 2], random_state=0
        )
        self.classify = kind == "Classifier"
        self.y = (self.data.y > 0).astype(int) if self.classify else self.data.y
        self.stated, params, self.moves = CASES[name]
        self.model = getattr(baselines, name + kind)(fit_intercept=False, tol=1e-11, **params)

    def solve(self, **params):
        """The unknowns at which the fit ends."""
        self.model.set_params(**params).fit(self.data.X, self.y, task=self.data.task)
        return {key: state_of(self.model)[key] for key in self.moves}

    def losses(self, W):
        margins, y = (self.data.X * W.T[self.data.task]).sum(axis=1), self.y
        each = np.logaddexp(0, (1 - 2 * y) * margins) if self.classify else (margins - y) ** 2 / 2
        return np.bincount(self.data.task, each)

    def objective(self, at):
        return self.stated(self.losses, **at)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_the_stated_objective_falls_as_the_fit_goes_on(name, kind):
    """The solvers record the least value so far, so `objective_history_` cannot rise whatever they do. The
    fit is therefore cut short, and the objective worked out at the point where it stops."""
    case, values = Case(name, kind, 4), []
    case.solve(max_iter=60)
    whole = case.model.objective_history_
    for max_iter in range(1, 41):
        value, history = case.objective(case.solve(max_iter=max_iter)), case.model.objective_history_
        if name == "GBDSP":  # it records a bound, from the spectral embedding of the round's start
            assert value <= history[-1] * (1 + 1e-9)
        else:
            assert value == pytest.approx(history[-1], rel=1e-9)
        # Within a round of multipliers another function falls, so only the ends of rounds are compared.
        if np.array_equal(history, whole[: len(history)]):
            values.append(value)
    if name == "KMSV":
        # The steps within a round lower the envelope, not the objective of the truncated W, so a cut in the
        # middle of a round can beat that round's end. None may be worse than the first, or beat the last.
        assert values[-1] * (1 - 1e-9) <= min(values) <= max(values) <= values[0] * (1 + 1e-9), values
    else:
        assert (np.diff(values) <= 1e-9 * values[0]).all(), values
    assert values[-1] < 0.999 * values[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
@pytest.mark.parametrize("n_features", [4, 8])
def test_ends_at_a_stationary_point_of_the_stated_objective(name, kind, n_features):
    case = Case(name, kind, n_features)
    at = case.solve()
    value = case.objective(at)
    assert case.model.objective_ == pytest.approx(value, rel=1e-7)
    # No step along one entry descends at more than a small slope.
    for key, feasible in case.moves.items():
        for step in 1e-4 * np.vstack([np.eye(at[key].size), -np.eye(at[key].size)]) if feasible else ():
            moved = feasible(at[key] + step.reshape(at[key].shape))
            assert case.objective(at | {key: moved}) > value - 2e-7


@pytest.mark.parametrize("name", CASES)
def test_offsets_and_shared_mean_are_stationary(name):
    data = make_bigmtl_regression(n_features=5, group_sizes=[3, 3], ranks=[1, 2], random_state=1)
    X = data.X - data.X.mean(axis=0)
    y = data.y + X[:, 0] + data.task
    model = getattr(baselines, name + "Regressor")(
        standardize=False, intercept_penalty=2, tol=1e-12, **CASES[name][1]
    )
    model.fit(X, y, task=data.task)
    factors = 1 + 0.1 * state_of(model)["transfer"].sum(axis=1) if name == "AMTL" else np.ones(6)
    residual = (y - model.predict(X, task=data.task)) * factors[data.task]
    point = model._model.solutions[0].point
    np.testing.assert_allclose(np.bincount(data.task, residual), 2 * point[:-1, -1], atol=2e-3)
    np.testing.assert_allclose(residual @ X, 0.1 * X.var(axis=0) * point[-1, :-1], atol=2e-3)


@pytest.fixture(scope="module")
def planted():
    return make_bigmtl_regression(
        n_train=60, n_features=10, group_sizes=[6] * 3, ranks=[2] * 3, random_state=2
    )


def fitted(name, data, **params):
    return getattr(baselines, name + "Regressor")(fit_intercept=False, **params).fit(
        data.X, data.y, task=data.task
    )


@pytest.mark.parametrize(
    ("name", "params", "relation"),
    [
        ("GOMTL", {"lam": 1, "mu": 1, "n_components": 6}, lambda s: s["codes"] @ s["codes"].T),
        ("AMTL", {"lam": 3, "mu": 0.5, "beta": 0.3}, lambda s: s["transfer"]),
        ("GAMTL", {"lam": 3, "gamma": 1}, lambda s: s["transfer"]),
    ],
)
def test_relations_lie_within_the_planted_groups(planted, name, params, relation):
    weights = hollow(np.abs(relation(state_of(fitted(name, planted, **params)))))
    # Chance gives 5/17.
    assert weights[planted.groups[:, None] == planted.groups].sum() > 0.8 * weights.sum()


def test_gbdsp_finds_groups_that_mix_their_own_components(planted):
    # Its plan holds weights that sum to 1, so this is its structure, and a subspace with both signs is not.
    weights = np.random.default_rng(0).dirichlet([1, 1], 18)
    coef = np.einsum("tk,tkj->tj", weights, 2 * np.eye(6, 10).reshape(3, 2, 10)[planted.groups])
    y = planted.y + (planted.X * (coef - planted.coef)[planted.task]).sum(axis=1)
    model = baselines.GBDSPRegressor(
        lam=0.3, gamma=1, alpha=30, n_components=6, n_groups=3, fit_intercept=False
    )
    plan = state_of(model.fit(planted.X, y, task=planted.task))["plan"]
    assert not (plan @ plan.T)[planted.groups[:, None] != planted.groups].any()
    np.testing.assert_allclose(plan.sum(axis=0), 3)


def test_whom_finds_the_planted_partition(planted):
    theta = state_of(fitted("Whom", planted, lam=0.1, eps=1e-3, n_groups=3))["theta"]
    assert adjusted_rand_score(planted.groups, theta.argmax(axis=1)) == 1
    assert theta.max(axis=1).min() > 0.99


def test_kmsv_finds_the_planted_subspace(planted):
    coef = fitted("KMSV", planted, lam=0.1, n_small=4).coef_
    assert np.linalg.matrix_rank(coef, 1e-9) == 6
    assert square(coef - planted.coef) < 0.01 * square(planted.coef)


def test_searches_beat_single_task_learning():
    data = make_bigmtl_regression(n_train=14, n_val=20, random_state=0)

    def error(estimator):
        model = estimator(fit_intercept=False, share_mean=False, standardize=False)
        model.fit(data.X, data.y, task=data.task, X_val=data.X_val, y_val=data.y_val, task_val=data.task_val)
        return np.mean((model.predict(data.X_test, task=data.task_test) - data.y_test) ** 2)

    names = [name for name in baselines.__all__ if name.endswith("Regressor")]
    ratios = np.array([error(getattr(baselines, name)) for name in names]) / error(IndependentRegressor)
    assert ratios.max() < 1.1
    assert np.median(ratios) < 0.8


@pytest.mark.parametrize(
    ("params", "message"),
    [({"n_components": 2.5}, "whole number"), ({"mu": [1, 0]}, "mu.*positive"), ({"mu": -1}, "mu.*positive")],
)
def test_bad_parameters_are_named(planted, params, message):
    with pytest.raises(ValueError, match=message):
        fitted("GOMTL", planted, **params)


@given(st.integers(1, 6), st.integers(2, 9), st.integers(0, 99))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_nonnegative_expression_matches_scipy(n_features, n_tasks, seed):
    rng = np.random.default_rng(seed)
    W = rng.standard_normal((n_features, n_tasks))
    B = core.express_nonnegatively(W.T @ W, np.zeros(n_tasks), rng.standard_normal((n_tasks, n_tasks)))
    assert B.min() >= 0
    assert not B.diagonal().any()
    least = [nnls(np.delete(W, t, axis=1), W[:, t])[1] for t in range(n_tasks)]
    np.testing.assert_allclose(np.linalg.norm(W - W @ B, axis=0), least, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 9), st.sampled_from([0.1, 1, 30]), st.integers(0, 99))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_transport_projection_matches_cvxpy(k, n_tasks, scale, seed):
    V, P = (
        scale * np.random.default_rng(seed).standard_normal((k, n_tasks)),
        cp.Variable((k, n_tasks), nonneg=True),
    )
    sums = [P.sum(axis=0) == 1, P.sum(axis=1) == n_tasks / k]
    cp.Problem(cp.Minimize(cp.sum_squares(P - V)), sums).solve(cp.CLARABEL)
    np.testing.assert_allclose(core.project_on_transport(V, np.zeros(k))[0], P.value, atol=1e-3)
