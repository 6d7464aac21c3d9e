import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from groupmtl import HTEMTLClassifier, HTEMTLRegressor, IndependentClassifier
from groupmtl.datasets import make_bigmtl_regression, make_htemtl_classification
from oracles import PLAIN, expression_cost, finite_differences, fit, loss, low_rank_tasks

STRENGTHS = {"lam": 0.5, "gamma": 0.1, "beta": 0.05, "phi": 3.0}
SOLVERS = [
    ("auto", 1),
    ("auto", 2),
    ("auto", 3),
    ("admm", 1),
    ("proximal", 1),
    ("proximal", 2),
    ("proximal", 3),
]
both_losses = pytest.mark.parametrize("classify", [False, True], ids=["squared", "logistic"])


def make(classify=False, **params):
    return (HTEMTLClassifier if classify else HTEMTLRegressor)(**{**STRENGTHS, **PLAIN, **params})


def papers_objective(model, data):
    """(12), from the layers."""
    layers = model.layers()
    value = loss(data, layers[-1][0], "mean") + model.beta / 2 * np.sum(layers[0][0] ** 2)
    for k, layer in enumerate(layers):
        value += expression_cost(*layer, model.lam, model.gamma) / model.phi**k
    return value


@both_losses
@pytest.mark.parametrize("hidden_tasks", [True, False])
@pytest.mark.parametrize(("solver", "n_layers"), SOLVERS)
def test_solvers_descend_on_the_papers_objective(solver, n_layers, hidden_tasks, classify):
    data = low_rank_tasks(classify)
    model = fit(make(classify, solver=solver, n_layers=n_layers, hidden_tasks=hidden_tasks, tol=1e-4), data)
    history, layers = model.objective_history_, model.layers()
    assert history[-1] < history[0]
    if solver != "auto":  # whose record is the least value so far, and cannot rise: see the next test
        assert (np.diff(history) <= 1e-12 * history[0]).all()
    assert model.objective_ == pytest.approx(papers_objective(model, data), rel=1e-8)
    assert len(layers) == n_layers
    assert_allclose(layers[-1][0], model.coef_.T, atol=1e-10)
    if not hidden_tasks:
        assert not any(L.any() for _, _, L in layers)


@both_losses
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_layers", [1, 2, 3])
def test_the_papers_objective_falls_as_a_fit_is_given_more_steps(n_layers, classify):
    data, values = low_rank_tasks(classify), []
    for max_iter in (1, 2, 3, 4, 6, 9, 14, 21):
        model = fit(make(classify, n_layers=n_layers, max_iter=max_iter), data)
        values.append(papers_objective(model, data))
        assert model.objective_ == pytest.approx(values[-1], rel=1e-8)
    assert (np.diff(values) <= 1e-9 * values[0]).all(), values
    assert values[-1] < values[0]


@both_losses
@pytest.mark.parametrize("solver", ["admm", "proximal"])
@pytest.mark.parametrize("extras", [{}, {"fit_intercept": True, "share_mean": True, "standardize": True}])
def test_the_papers_algorithms_reach_the_closed_form(solver, classify, extras):
    data = low_rank_tasks(classify)
    expected, model = (fit(make(classify, solver=each, **extras), data) for each in ("auto", solver))
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-4)
    assert_allclose(model.coef_, expected.coef_, atol=2e-2)


@both_losses
def test_the_factored_form_is_no_worse_than_algorithm_1(classify):
    data = low_rank_tasks(classify)
    printed = fit(make(classify, n_layers=2, solver="proximal", tol=1e-5), data)
    assert fit(make(classify, n_layers=2), data).objective_ <= 1.001 * printed.objective_


@given(
    st.booleans(),
    st.integers(1, 6),
    st.integers(1, 6),
    st.floats(0.01, 10),
    st.floats(0.01, 10),
    st.integers(0, 99),
)
def test_one_layer_ends_at_a_stationary_point(classify, n_tasks, n_features, lam, gamma, seed):
    data = low_rank_tasks(classify, n_tasks, n_features, seed=seed)
    data.y[:2] = 0, 1
    model = fit(make(classify, lam=lam, gamma=gamma, tol=1e-12), data)
    [(W, Z, L)] = model.layers()

    def in_W(W):
        return loss(data, W, "mean") + expression_cost(W, Z, L, lam, 0) + model.beta / 2 * np.sum(W**2)

    assert_allclose(finite_differences(in_W, W), 0, atol=1e-4)


def test_algorithm_1_leaves_a_one_layer_start_that_expresses_nothing():
    data = low_rank_tasks(True)
    assert not fit(make(True, lam=0.001), data).layers()[0][1].any()
    model = fit(make(True, lam=0.001, n_layers=2, solver="proximal", tol=1e-4), data)
    assert model.objective_ < 0.8 * loss(data, 0 * model.coef_.T, "mean")


def test_hidden_tasks_leave_one_layers_coefficients_as_they_are():
    data = low_rank_tasks()
    full, naive = (fit(make(hidden_tasks=each), data) for each in (True, False))
    assert_array_equal(full.coef_, naive.coef_)
    assert_allclose(2 * full.layers()[0][1], naive.layers()[0][1], atol=1e-12)


@both_losses
@pytest.mark.parametrize("n_layers", [1, 2])
def test_sparse_features_give_the_dense_fit(classify, n_layers):
    data = low_rank_tasks(classify, n_features=90)
    data.X[np.abs(data.X) < 1] = 0
    params = {"n_layers": n_layers, "fit_intercept": True, "standardize": True, "share_mean": True}
    dense = fit(make(classify, **params), data)
    data.X = sparse.csr_array(data.X)
    assert fit(make(classify, **params), data).objective_ == pytest.approx(dense.objective_, rel=1e-4)


@pytest.mark.parametrize(("solver", "n_layers"), [("auto", 1), ("auto", 2), ("admm", 1)])
def test_a_warm_start_continues_from_the_last_fit(solver, n_layers):
    data = low_rank_tasks()
    model = fit(make(solver=solver, n_layers=n_layers, warm_start=True), data)
    steps, objective = model.n_iter_, model.objective_
    assert fit(model, data).n_iter_ < steps
    assert model.objective_ == pytest.approx(objective, rel=1e-4)


@pytest.mark.parametrize(("solver", "n_layers"), [("auto", 1), ("auto", 2), ("admm", 1), ("proximal", 1)])
def test_too_few_iterations_warn(solver, n_layers):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(make(True, solver=solver, n_layers=n_layers, max_iter=1), low_rank_tasks(True))


@pytest.mark.parametrize("n_layers", [1, 2])
def test_sharing_beats_single_task_learning_on_low_rank_tasks(n_layers):
    data = make_htemtl_classification(
        n_train=40, n_test=200, n_features=30, group_sizes=(8, 8), ranks=(2, 2), random_state=0
    )
    held_out = {name: data[name] for name in ("X_val", "y_val", "task_val")}
    shared, alone = (
        1
        - model.fit(data.X, data.y, task=data.task, **held_out).score(
            data.X_test, data.y_test, task=data.task_test
        )
        for model in (HTEMTLClassifier(n_layers=n_layers, **PLAIN), IndependentClassifier(**PLAIN))
    )
    assert shared < 0.85 * alone


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"lam": -1.0}, "lam must be a finite, non-negative"),
        ({"gamma": [1.0, np.nan]}, "Each value of gamma"),
        ({"beta": "big"}, "beta must be a number"),
        ({"phi": 0}, "phi must be a finite, positive"),
        ({"n_layers": 0}, "n_layers must be"),
        ({"solver": "newton"}, "solver must be"),
        ({"solver": "admm", "n_layers": 2}, "serves one layer"),
        ({"loss_reduction": "max"}, "loss_reduction must be"),
    ],
)
def test_bad_parameters_leave_the_fitted_model(params, message):
    data = low_rank_tasks()
    model = fit(make(), data)
    before = model.predict(data.X, task=data.task)
    with pytest.raises(ValueError, match=message):
        fit(model.set_params(**params), data)
    assert_array_equal(model.predict(data.X, task=data.task), before)


def test_only_dense_layers_have_a_size_limit():
    data = low_rank_tasks(n_tasks=2, n_features=10_001)
    with pytest.raises(ValueError, match=r"side 10,001.*solver='auto'"):
        fit(make(solver="admm"), data)
    model = fit(make(), data)
    with pytest.raises(ValueError, match="10,001 × 10,001"):
        model.layers()


@pytest.mark.parametrize("lam", [0.01, 1.0])
def test_a_path_scores_as_fits_from_scratch_do(lam):
    """The path shares one preconditioner, and stops solving once nothing is expressed. These gammas are small
    or large enough to leave one basin."""
    data = make_bigmtl_regression(n_train=40, random_state=0)
    gammas = lam * np.append(np.geomspace(0.01, 0.1, 6), np.geomspace(1e3, 1e4, 4))
    is_held = np.arange(len(data.y)) % 4 == 0
    model = HTEMTLRegressor(lam=lam, beta=0.01, fit_intercept=False, share_mean=False, standardize=False)
    X, y, task = data.X[~is_held], data.y[~is_held], data.task[~is_held]
    held = {"X_val": data.X[is_held], "y_val": data.y[is_held], "task_val": data.task[is_held]}
    scores = model.set_params(gamma=gammas).fit(X, y, task=task, **held).cv_results_["mean_test_score"]
    for gamma, score in zip(gammas, scores, strict=True):
        errors = model.set_params(gamma=gamma).fit(X, y, task=task).predict(data.X, task=data.task) - data.y
        assert -score == pytest.approx(np.square(errors[is_held]).mean(), rel=0.01)
