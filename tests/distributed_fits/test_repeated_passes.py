"""Labels and counts in a Dask DataFrame, against the same rows in memory, on the scheduler for one thread."""

import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import PoissonRegressor

from common.cases import assert_same_fit
from distributed_fits.frames import FEATURES, KINDS, features, fitted, lazy, model_for, outcomes
from groupmtl import IndependentClassifier, IndependentRegressor, load
from groupmtl._data.errors import Errors
from groupmtl._distributed import passes, read_training
from groupmtl._families import NegativeBinomial
from groupmtl._input.raw import RawData

FRAME = outcomes()
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def both(name, kind, frame=FRAME, **params):
    return [fitted(name, kind, each, **params) for each in (lazy(frame, 2), frame)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("Independent", {}),
        ("GroupTraceNorm", {"tol": 1e-11}),
        ("JointLasso", {"lam": 8.0, "relax": 5.0, "own_ratio": 0.3}),
        ("HTEMTL", {"tol": 1e-12}),
    ],
)
def test_fixed_strengths_give_the_fit_in_memory(name, params, kind):
    model, expected = both(name, kind, FRAME.assign(a=FRAME["a"] - 100), **params)
    assert_same_fit(model, expected, atol=1e-4)
    assert model._model.family.shape == pytest.approx(expected._model.family.shape, rel=1e-5)
    for ours, theirs in zip(model._model.solutions, expected._model.solutions, strict=True):
        assert ours.history[-1] == pytest.approx(theirs.history[-1], rel=1e-5)


@pytest.mark.parametrize(("name", "params"), [("HTEMTL", {"n_layers": 2}), ("MTFL", {}), ("AMTL", {})])
def test_models_that_magnify_rounding_come_close(name, params):
    model, expected = both(name, "binary", **params)
    assert_allclose(*(each.predict_proba(FRAME[FEATURES]) for each in (model, expected)), atol=0.02)


def test_rates_far_apart_need_the_safeguard_and_agree_with_scikit_learn():
    """From the pooled rate, a whole Newton step would take the rare task's margin to 60."""
    frame = FRAME.assign(
        a=FRAME["a"] - 100, exposure=FRAME["exposure"] * np.where(FRAME["id"] == "t0", 1e-3, 1)
    )
    frame["poisson"] *= np.where(frame["id"] == "t0", 100, 1)
    parts = lazy(frame, 2)
    model = IndependentRegressor(
        lam=0.1, standardize=False, task_column="id", family="poisson", exposure_column="exposure"
    )
    model.fit(parts[["a", "b", "id", "exposure"]], parts["poisson"])
    for coef, (_, rows) in zip(model.coef_, frame.groupby("id"), strict=True):
        peer = PoissonRegressor(alpha=0.1 / rows["exposure"].mean(), solver="newton-cholesky", tol=1e-10)
        peer.fit(rows[["a", "b"]], rows["poisson"] / rows["exposure"], rows["exposure"])
        assert_allclose(coef, peer.coef_, atol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "poisson"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_odd_partitions_and_a_task_without_events(kind, fit_intercept):
    frame = FRAME.assign(a=FRAME["a"] - 100).sort_values("id", ignore_index=True)
    frame.loc[frame["id"] == "t0", ["binary", "poisson"]] = ["no", 0]
    frame.loc[240:299, "w"] = 0
    parts = [frame[:0], frame[:30], frame[30:240], frame[240:300], frame[300:]]
    source = dd.from_map(lambda at: parts[at], range(len(parts)), meta=frame[:0])
    model, expected = (
        fitted("Independent", kind, each, fit_intercept=fit_intercept) for each in (source, frame)
    )
    assert_same_fit(model, expected, atol=1e-4)


def test_a_text_column_of_many_levels_and_holes():
    frame = FRAME.assign(
        colour=[f"c{row % 110}" for row in FRAME.index], b=FRAME["b"].where(FRAME.index % 9 > 0)
    )
    frame = frame.drop(columns="a").assign(id=frame["id"] > "t2")
    model, expected = (
        model_for("Independent", "binary", missing="indicate").fit(each[FEATURES[1:]], each["binary"])
        for each in (lazy(frame, 2), frame)
    )
    assert_same_fit(model, expected, atol=1e-4)


def test_a_two_dimensional_y():
    wide = FRAME.assign(
        u=(FRAME["binary"] == "yes") * 1.0, v=(FRAME["poisson"] > 1).where(FRAME["b"] > 2).astype(float)
    )
    wide.loc[:199, ["u", "v"]] = np.nan
    model, expected = (
        IndependentClassifier(lam=0.1).fit(each[["b", "colour"]], each[["u", "v"]], each["w"])
        for each in (lazy(wide, 3), wide)
    )
    assert_array_equal(model.classes_, expected.classes_)
    assert_same_fit(model, expected, atol=1e-4)


def test_folds_are_exact_parts_of_the_rows():
    frame, model = lazy(FRAME, 2), model_for("Independent", "classes")
    data = read_training(model, RawData(frame[FEATURES], frame["classes"], None, frame["w"]), None)[1]
    expected = fitted("Independent", "classes", FRAME)
    coefficients, folds = expected._model.coefficients, data.folds(5, None)
    rows = expected._dataset(
        expected._schema, expected._read(FRAME[FEATURES], None, FRAME["classes"], FRAME["w"])[1]
    )
    losses = rows.task_losses(coefficients)
    assert_allclose(sum(fold.test.task_losses(coefficients) for fold in folds), losses)
    assert_allclose(sum(each.task_losses(coefficients) for each in folds[0]), losses)


@pytest.mark.parametrize("kind", ["binary", "negative_binomial"])
def test_a_search_finds_what_it_finds_in_memory(kind):
    model, expected = both("Independent", kind, lam=[1e-2, 1e3], standardize=True, cv=2)
    assert model.best_params_ == expected.best_params_
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=0.15)


@pytest.mark.parametrize("where", [(lazy, lazy), (lazy, pd.DataFrame), (pd.DataFrame, lazy)])
def test_a_validation_set_scores_as_in_memory(where):
    def search(train, held):
        with pytest.warns(UserWarning, match="'t5' was not seen in fit"):
            return fitted("Independent", "poisson", train, held, lam=[0.01, 1.0], standardize=True)

    held = outcomes(200, n_tasks=6, seed=1)
    model, expected = search(where[0](FRAME), where[1](held)), search(FRAME, held)
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-3)


def test_strengths_for_each_task_are_refused():
    with pytest.raises(ValueError, match="rows in memory"):
        fitted("Independent", "binary", lazy(FRAME, 1), lam="per_task")


def test_accuracy_and_saving(tmp_path):
    frame = lazy(FRAME, 2)
    fitted("Independent", "classes", frame).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_array_equal(model.classes_, [3, 5, 8])
    lazy_score, score = (model.score(each[FEATURES], each["classes"], each["w"]) for each in (frame, FRAME))
    assert lazy_score == pytest.approx(score, abs=1e-12)


WRONG = {
    "only one class.*, 'no'": ("binary", FRAME.assign(binary="no")),
    "only one class among the rows of positive": ("binary", FRAME.assign(w=1 * (FRAME["binary"] == "no"))),
    "Unknown label type: continuous": ("binary", FRAME.assign(binary=FRAME["a"])),
    "NaN .* in y": ("classes", FRAME.assign(classes=FRAME["classes"].where(FRAME.index != 400))),
    "counts that are not negative": ("poisson", FRAME.assign(poisson=FRAME["poisson"] - 1)),
    "exposure must be positive": ("poisson", FRAME.assign(exposure=FRAME["b"])),
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_data_gets_the_errors_that_it_gets_in_memory(message):
    kind, frame = WRONG[message]
    for each in (frame, lazy(frame, 2)):
        with pytest.raises(ValueError, match=message):
            fitted("Independent", kind, each)


def test_a_frame_too_large_to_keep_is_read_again_and_must_not_change(monkeypatch):
    monkeypatch.setattr(passes, "_KEPT_LOCALLY", 0)
    assert_same_fit(*both("Independent", "poisson"), atol=1e-4)
    seeds = itertools.count()
    frame = dd.from_map(lambda _: FRAME.sample(frac=0.9, random_state=next(seeds)), [0], meta=FRAME[:0])
    with pytest.raises(ValueError, match="X changed between two passes"):
        fitted("Independent", "poisson", frame)


def test_dask_sees_the_size_of_the_rows():
    """Otherwise a worker would never spill them to disk."""
    frame, model = lazy(FRAME, 1), model_for("Independent", "poisson")
    data = read_training(model, RawData(frame[features("poisson")], frame["poisson"], None, None), None)[1]
    assert sizeof(data.pieces._parts[0].compute()) > 8 * len(FRAME) * data.n_features


@pytest.mark.parametrize(("mean", "theta"), [(0.3, 0.5), (20, 4), (1e5, 300)])
def test_a_histogram_of_errors_gives_the_shape_of_the_rows(mean, theta):
    rng = np.random.default_rng(0)
    margins = np.log(mean) + rng.standard_normal(50_000) / 2
    counts = rng.poisson(np.exp(margins) * rng.gamma(theta, 1 / theta, len(margins))).astype(float)
    errors = Errors(counts, margins, np.ones(len(counts)))
    cells = errors.histogram()
    found, expected = (NegativeBinomial().fitted_to(*each) for each in (Errors.from_histogram(cells), errors))
    assert found.theta == pytest.approx(expected.theta, rel=1e-4)
    assert len(cells.keys) < len(counts) / 3
