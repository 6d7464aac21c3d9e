import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from groupmtl import GroupTraceNormClassifier, GroupTraceNormRegressor, load
from oracles import PLAIN, convex_loss, fit, loss, low_rank_tasks, minimum, nuclear_norm

THETAS = {
    "one": np.ones((5, 1)),
    "hard": np.eye(2)[[0, 0, 1, 1, 1]],
    "soft": np.random.default_rng(0).dirichlet(np.ones(3), 5),
}
INTERCEPTS = {
    "none": {},
    "shrunk": {"fit_intercept": True, "intercept_penalty": 2.0},
    "free": {"fit_intercept": True, "intercept_penalty": 0.0},
}
both_losses = pytest.mark.parametrize("classify", [False, True], ids=["squared", "logistic"])


def make(classify=False, **params):
    return (GroupTraceNormClassifier if classify else GroupTraceNormRegressor)(
        **{"lam": 2.0, **PLAIN, **params}
    )


def convex_minimum(model, data):
    W, X = cp.Variable((data.n_features, data.n_tasks)), data.X
    value = model.eps / 2 * cp.sum_squares(W)
    value += model.lam * sum(cp.normNuc(W @ np.diag(column)) for column in model.known_groups.T)
    margins = 0
    if model.fit_intercept:
        offsets, X = cp.Variable(data.n_tasks), X - np.average(X, axis=0, weights=data.weight)
        margins = offsets[data.task] + cp.Variable()
        value += model.intercept_penalty / 2 * cp.sum_squares(offsets)
    margins += cp.sum(cp.multiply(X, W.T[data.task]), axis=1)
    return minimum(value + convex_loss(data, margins, "sum"))


@both_losses
@pytest.mark.parametrize("theta", THETAS.values(), ids=THETAS)
@pytest.mark.parametrize("intercepts", INTERCEPTS.values(), ids=INTERCEPTS)
def test_the_gap_bounds_the_distance_to_cvxpy(classify, theta, intercepts):
    data = low_rank_tasks(classify, rows=(12, 20))
    model = fit(make(classify, known_groups=theta, **intercepts), data)
    best = convex_minimum(model, data)
    assert model.objective_ == pytest.approx(best, rel=2e-6)
    assert model.duality_gap_ <= model.tol

    for tol in (1e-1, 1e-2, 1e-4):
        fit(model.set_params(tol=tol), data)
        assert -1e-7 <= 1 - best / model.objective_ <= model.duality_gap_ + 1e-7
        assert model.duality_gap_ <= tol
    with pytest.warns(ConvergenceWarning):
        fit(model.set_params(tol=1e-9, max_iter=3), data)
    assert 1 - best / model.objective_ <= model.duality_gap_ + 1e-7


@both_losses
def test_more_features_than_rows(classify):
    data = low_rank_tasks(classify, n_tasks=3, n_features=16, rows=(4, 8))
    model = fit(make(classify, lam=0.5, known_groups=np.ones((3, 1))), data)
    assert model.objective_ == pytest.approx(convex_minimum(model, data), rel=2e-6)


@given(
    st.booleans(),
    st.integers(1, 12),
    st.integers(1, 80),
    st.integers(1, 4),
    st.floats(-3, 2),
    st.integers(0, 99),
)
def test_the_objective_is_that_of_the_coefficients(classify, n_tasks, n_features, n_groups, log_lam, seed):
    data = low_rank_tasks(classify, n_tasks, n_features, (2, 20), seed)
    data.y[:2] = 0, 1
    theta = np.random.default_rng(seed).dirichlet(np.ones(n_groups), n_tasks)
    theta = theta if seed % 2 else np.eye(n_groups)[theta.argmax(axis=1)]
    model = fit(make(classify, lam=10**log_lam, known_groups=theta), data)
    W = model.coef_.T
    penalty = model.eps / 2 * np.sum(W**2) + model.lam * sum(nuclear_norm(W * column) for column in theta.T)
    assert model.objective_ == pytest.approx(loss(data, W, "sum") + penalty, rel=1e-8)
    assert model.duality_gap_ <= model.tol


def test_a_strong_penalty_gives_exactly_low_rank():
    data = low_rank_tasks(rows=(30, 40))
    assert np.linalg.matrix_rank(fit(make(lam=25.0), data).coef_, tol=1e-10) == 2
    assert not fit(make(lam=1e4), data).coef_.any()


def test_every_form_of_known_groups_gives_one_model(tmp_path):
    data = low_rank_tasks()
    data.task = np.array(list("edcba"))[data.task]
    expected = fit(make(known_groups=THETAS["hard"]), data)
    labels, by_id = list("xxyyy"), dict(zip("cdeab", [7, 7, 7, 3, 3], strict=True))
    for groups in (labels, pd.Series(labels), by_id, pd.Series(by_id)):
        fit(make(known_groups=groups), data).save(tmp_path / "model")
        assert_allclose(fit(load(tmp_path / "model"), data).coef_, expected.coef_, atol=1e-9)
    with pytest.raises(ValueError, match="index of known_groups"):
        fit(make(known_groups=pd.DataFrame(THETAS["hard"], index=list("edcba"))), data)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"known_groups": np.full((5, 2), 0.7)}, "simplex"),
        ({"known_groups": np.tile([1.5, -0.5], (5, 1))}, "simplex"),
        ({"known_groups": np.full((5, 2), np.nan)}, "simplex"),
        ({"known_groups": [0, 1]}, "each of the 5 tasks"),
        ({"known_groups": [0, 1, None, 0, 1]}, "missing group for task 2"),
        ({"known_groups": dict.fromkeys(range(4), "a")}, "no group for task 4"),
        ({"eps": 0}, "eps must be a finite, positive"),
    ],
)
def test_bad_parameters_name_their_cause(params, message):
    with pytest.raises(ValueError, match=message):
        fit(make(**params), low_rank_tasks())


@pytest.mark.parametrize("theta", ["one", "hard"])
@pytest.mark.parametrize("intercepts", INTERCEPTS.values(), ids=INTERCEPTS)
def test_the_squared_loss_takes_few_sweeps(theta, intercepts):
    model = fit(make(known_groups=THETAS[theta], **intercepts), low_rank_tasks(rows=(12, 20)))
    assert model.duality_gap_ <= model.tol
    assert model.n_iter_ <= 20


@pytest.mark.parametrize("flaw", ["units", "collinear"])
def test_the_rounds_finish_what_the_sweeps_cannot(flaw):
    data = low_rank_tasks(rows=(12, 20))
    if flaw == "units":
        data.X = data.X * np.geomspace(1e-2, 1e2, data.n_features)
    else:
        data.X = 0.01 * data.X + 10 * data.X[:, :1]
    model = fit(make(lam=0.05, known_groups=THETAS["hard"]), data)
    assert model.duality_gap_ <= model.tol
    assert model.objective_ == pytest.approx(convex_minimum(model, data), rel=2e-6)
