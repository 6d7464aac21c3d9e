"""Dask DataFrames against the same rows in memory. These run on Dask's scheduler for one thread."""

import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from numpy.testing import assert_allclose, assert_array_equal

from common.cases import CLASSES, MAIN, assert_same_fit, fixed, over, searching
from distributed_fits.frames import FEATURES, lazy, table
from groupmtl import HierarchicalRegressor, IndependentClassifier, IndependentRegressor, load
from groupmtl._data.totals import Totals
from groupmtl._distributed import read_training, reduction
from groupmtl._families import Gaussian
from groupmtl._input.raw import RawData
from groupmtl.datasets import make_bigmtl_regression
from groupmtl.model_selection import TaskKFold

FRAME = table()


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def ridge(**params):
    return IndependentRegressor(**{"lam": 0.1, "task_column": "id", "random_state": 0, **params})


def fit(model, frame):
    return model.fit(frame[FEATURES], frame["y"], frame["w"])


@over(CLASSES, "Regressor")
def test_every_regressor_fits(cls):
    model, expected = (fit(fixed(cls, task_column="id"), frame) for frame in (lazy(FRAME), FRAME))
    assert_array_equal(model.tasks_, expected.tasks_)
    assert_array_equal(model.coef_names_, expected.coef_names_)
    if cls._name in ("AutoMTL", "BiGMTL"):  # They split rows at random, whatever their strengths.
        X, y = FRAME[FEATURES], FRAME["y"]
        assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=0.01)
    elif cls in MAIN.values():
        assert_same_fit(model, expected)
    else:  # The comparison methods alternate, which magnifies rounding up to their tolerance.
        assert_allclose(model.predict(FRAME[FEATURES]), expected.predict(FRAME[FEATURES]), atol=5e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_partitions_may_be_empty_weightless_or_sorted_by_task(fit_intercept):
    frame = FRAME.sort_values("id", ignore_index=True).astype({"colour": "category"})
    frame.loc[240:359, "w"] = 0
    frame = pd.concat([frame, FRAME.assign(w=1).astype({"colour": "category"})[:40]], ignore_index=True)
    parts = [frame[:0], *(frame[at : at + 120] for at in range(0, len(frame), 120))]
    source = dd.from_map(lambda at: parts[at], range(len(parts)), meta=frame[:0])
    model, expected = (fit(ridge(fit_intercept=fit_intercept), each) for each in (source, frame))
    assert_same_fit(model, expected, atol=1e-7)
    assert len(model.predict(source[FEATURES]).compute()) == len(frame)


def test_a_far_origin_and_a_constant_target_lose_no_digits():
    far = fit(ridge(), lazy(FRAME.assign(a=FRAME["a"] + 1e8, y=FRAME["y"] + 1e8)))
    assert_allclose(far.coef_, fit(ridge(), FRAME).coef_, atol=1e-6)
    constant = fit(ridge(), lazy(FRAME.assign(y=0.1)))
    assert not constant.coef_.any()
    assert_array_equal(constant.intercept_, 0.1)


@pytest.mark.parametrize("name", ["HTEMTLRegressor", "GroupTraceNormRegressor"])
def test_tasks_with_fewer_rows_than_features(name):
    data = make_bigmtl_regression(n_train=6, random_state=0)
    frame = pd.DataFrame(data.X).add_prefix("x").assign(id=data.task, y=data.y)
    model, expected = (
        fixed(CLASSES[name], task_column="id").fit(each.drop(columns="y"), each["y"])
        for each in (lazy(frame), frame)
    )
    assert_same_fit(model, expected)


def test_tasks_beside_x_or_none_at_all():
    frame, columns = lazy(FRAME), ["a", "b"]
    model = ridge(task_column=None).fit(frame[columns], frame["y"], task=frame["id"])
    assert_same_fit(model, ridge(task_column=None).fit(FRAME[columns], FRAME["y"], task=FRAME["id"]))
    for lazy_task, task in ((frame["id"], FRAME["id"]), ("t2", "t2")):
        predicted = model.predict(frame[columns], task=lazy_task).compute()
        assert_allclose(predicted, model.predict(FRAME[columns], task=task))
    single, expected = (ridge(task_column=None).fit(each[columns], each["y"]) for each in (frame, FRAME))
    assert_same_fit(single, expected)


def test_a_two_dimensional_y():
    wide = FRAME.assign(z=FRAME["y"].where(FRAME["b"] > 3), u=-FRAME["y"])
    wide.loc[:119, ["z", "u"]] = np.nan
    frame = lazy(wide)
    model, expected = (
        ridge(task_column=None).fit(each[["a", "colour"]], each[["z", "u"]], each["w"])
        for each in (frame, wide)
    )
    assert_same_fit(model, expected)
    predicted = model.predict(frame[["a", "colour"]]).compute()
    assert list(predicted.columns) == list(model.tasks_) == ["z", "u"]
    assert_allclose(predicted, expected.predict(wide[["a", "colour"]]))


def test_partitions_of_parquet_files_stay_matched(tmp_path):
    """Left alone, Dask would merge more files into a partition of y than into one of X."""
    lazy(FRAME, 8).to_parquet(tmp_path)
    assert_same_fit(fit(ridge(), dd.read_parquet(tmp_path)), fit(ridge(), FRAME))


def test_folds_split_every_task_evenly_and_repeatably():
    frame = lazy(FRAME)
    given = RawData(frame[FEATURES], frame["y"], None, None)
    first, again, other = (read_training(ridge(random_state=seed), given, None)[1] for seed in (0, 0, 1))
    assert_array_equal(first.blocks, again.blocks)
    assert not np.array_equal(first.blocks, other.blocks)
    held = np.array([fold.test.task_rows for fold in first.folds(5, None)])
    assert_array_equal(held.sum(axis=0), FRAME.groupby("id").size())
    assert np.ptp(held, axis=0).max() <= frame.npartitions


def test_a_search_finds_what_it_finds_in_memory():
    model, expected = (
        fit(ridge(lam=[1e-3, 1.0, 1e3], standardize=False), each) for each in (lazy(FRAME), FRAME)
    )
    assert model.best_params_ == expected.best_params_
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=0.15)


@pytest.mark.parametrize(
    ("train_as", "validate_as"), [(lazy, lazy), (lazy, pd.DataFrame), (pd.DataFrame, lazy)]
)
def test_a_validation_set_scores_as_in_memory(train_as, validate_as):
    def search(train, held):
        model = searching(CLASSES["GroupTraceNormRegressor"], task_column="id", lam=[0.1, 10.0])
        model.set_params(share_mean=True, standardize=True, intercept_penalty=1.0)
        with pytest.warns(UserWarning, match="'t5' was not seen in fit"):
            return model.fit(
                train[FEATURES],
                train["y"],
                X_val=held[FEATURES],
                y_val=held["y"],
                sample_weight_val=held["w"],
            )

    held = table(200, n_tasks=6, seed=1)
    model, expected = search(train_as(FRAME), validate_as(held)), search(FRAME, held)
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-6)


@pytest.mark.parametrize(
    ("train_as", "validate_as"), [(lazy, lazy), (lazy, pd.DataFrame), (pd.DataFrame, lazy)]
)
@pytest.mark.parametrize("name", ["BiGMTLRegressor", "AutoMTLRegressor"])
def test_with_a_validation_set_no_split_is_random(name, train_as, validate_as):
    data = make_bigmtl_regression(n_val=10, n_features=6, group_sizes=(6, 6), ranks=(1, 1), random_state=0)
    train = pd.DataFrame(data.X + 5).add_prefix("x").assign(id=data.task, y=data.y)
    held = pd.DataFrame(data.X_val + 5).add_prefix("x").assign(id=data.task_val, y=data.y_val)

    def fitted(train, held):
        return fixed(CLASSES[name], task_column="id").fit(
            train.drop(columns="y"), train["y"], X_val=held.drop(columns="y"), y_val=held["y"]
        )

    assert_same_fit(fitted(train_as(train), validate_as(held)), fitted(train, held))


def test_predict_is_lazy_and_keeps_its_model():
    computed = []
    frame = dd.from_map(lambda at: computed.append(at) or FRAME[at::2], [0, 1], meta=FRAME[:0])
    model = fit(ridge(), FRAME)
    expected, first = model.predict(FRAME[FEATURES]), model.predict(frame[FEATURES])
    second = fit(model, FRAME.assign(y=-FRAME["y"])).predict(frame[FEATURES])
    assert isinstance(first, dd.Series)
    assert not computed
    both = frame.assign(first=first, second=second).compute().sort_index()
    assert_allclose(both["first"], expected)
    assert_allclose(both["second"], -expected)


@pytest.mark.parametrize("targets", ["y", ["y", "w"]])
def test_intervals_are_lazy(targets):
    columns, task_column = (FEATURES, "id") if targets == "y" else (["a", "b"], None)
    model = HierarchicalRegressor(task_column=task_column).fit(FRAME[columns], FRAME[targets])
    rows, frame = FRAME[columns], lazy(FRAME)[columns]
    bounds = model.predict_interval(frame, level=0.5).compute()
    assert_allclose(bounds, model.predict_interval(rows, level=0.5).reshape(len(rows), -1))
    assert list(bounds.columns.get_level_values(-1))[:2] == ["lower", "upper"]
    assert_allclose(
        dask.compute(*model.predict(frame, return_std=True)), model.predict(rows, return_std=True)
    )


def test_score_and_saving(tmp_path):
    frame = lazy(FRAME)
    fit(ridge(), frame).save(tmp_path / "model")
    model = load(tmp_path / "model")
    lazy_score, score = (model.score(each[FEATURES], each["y"], each["w"]) for each in (frame, FRAME))
    assert lazy_score == pytest.approx(score, abs=1e-12)


@pytest.mark.parametrize("labels", [["no", "yes"], [3, 5, 8]])
def test_a_classifier_fitted_in_memory_predicts_lazily(labels):
    y = np.array(labels)[pd.qcut(FRAME["y"], len(labels), labels=False)]
    model = IndependentClassifier(lam=0.1, task_column="id").fit(FRAME[FEATURES], y)
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert_array_equal(method(lazy(FRAME)[FEATURES]).compute(), method(FRAME[FEATURES]))
    assert list(model.predict_proba(lazy(FRAME)[FEATURES]).columns) == labels


def spoil(column, value):
    return FRAME.assign(**{column: FRAME[column].where(FRAME.index != 250, value)})


WRONG = {
    "NaN .* in column 'a'": spoil("a", np.nan),
    "infinity in column 'a'": spoil("a", np.inf),
    "NaN .* in column 'colour'": spoil("colour", None),
    "NaN .* in y": spoil("y", np.nan),
    "task id is missing in column 'id'": spoil("id", None),
    "Negative values in sample_weight": spoil("w", -1),
    "ids in column 'id' of X are not integers": FRAME.assign(id=FRAME["a"]),
    "numbers stored as text in column 'b'": FRAME.astype({"b": str}),
    "600 values in 600 rows": FRAME.assign(colour=[f"row {row}" for row in FRAME.index]),
    "No usable target for task 't3'": FRAME.assign(w=FRAME["w"] * (FRAME["id"] != "t3")),
    "0 sample": FRAME[:0],
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_data_gets_the_errors_that_it_gets_in_memory(message):
    for frame in (WRONG[message], lazy(WRONG[message])):
        with pytest.raises(ValueError, match=message):
            fit(ridge(), frame)


def test_an_error_names_its_partition():
    with pytest.raises(ValueError, match=r"In partition 2: Found NaN .* at row 10\."):
        fit(ridge(), lazy(spoil("a", np.nan)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_objects", [False, True])
def test_holes_are_filled_from_all_partitions(as_objects):
    """One partition has nothing but holes in two columns, and b has its only hole in a row of weight zero."""
    row = np.arange(len(FRAME))
    frame = FRAME.assign(
        a=FRAME["a"].where((row >= 120) & (row % 7 > 0)),
        b=FRAME["b"].where(row != FRAME["w"].argmin()),
        colour=FRAME["colour"].where(row >= 130).astype(object),
    )
    with dask.config.set({"dataframe.convert-string": not as_objects}):
        parts = lazy(frame)
    model, expected = (fit(ridge(missing="indicate"), each) for each in (parts, frame))
    assert model.coef_names_.tolist()[:3] == ["a", "a is missing", "b"]
    assert_array_equal(model.coef_names_, expected.coef_names_)
    assert_same_fit(model, expected)
    assert_allclose(model.predict(parts[FEATURES]).compute(), expected.predict(frame[FEATURES]))


def test_no_feature_but_the_task():
    model, expected = (ridge().fit(frame[["id"]], frame["y"]) for frame in (lazy(FRAME), FRAME))
    assert_same_fit(model, expected)


def test_a_float32_column_that_is_constant_up_to_rounding():
    frame = FRAME.assign(b=np.float32(1) + np.finfo(np.float32).eps * (FRAME["b"] % 2).astype(np.float32))
    assert not fit(ridge(), lazy(frame)).coef_[:, 1].any()


@pytest.mark.parametrize(("parameter", "value"), [("factors", ["colour"]), ("time_column", "a")])
def test_other_roles_are_refused_by_name(parameter, value):
    model, frame = ridge(), lazy(FRAME)
    setattr(model, parameter, value)
    with pytest.raises(ValueError, match=f"{parameter} cannot be fitted on a Dask"):
        read_training(model, RawData(frame[FEATURES], frame["y"], None, None), None)


def test_text_is_judged_over_all_partitions():
    """Each level is alone in its partition, but recurs in the others."""
    frame = FRAME[:200].assign(colour=[f"c{row % 40}" for row in range(200)])
    assert_same_fit(fit(ridge(), lazy(frame)), fit(ridge(), frame))


def test_mistakes_in_the_call_cost_no_pass():
    frame = dd.from_map(lambda at: pytest.fail("A partition was computed."), [0, 1], meta=FRAME[:0])
    X, y = frame[FEATURES], frame["y"]
    with pytest.raises(ValueError, match="'school' is not a column of X"):
        fit(ridge(task_column="school"), frame)
    with pytest.raises(ValueError, match="named twice"):
        ridge().fit(X, y, task=frame["id"])
    with pytest.raises(TypeError, match="y must be a Dask Series"):
        ridge().fit(X, FRAME["y"])
    with pytest.raises(ValueError, match="X has 2 partitions and y has 5"):
        ridge().fit(X, lazy(FRAME)["y"])
    with pytest.raises(ValueError, match="cv must be a number"):
        fit(ridge(cv=TaskKFold()), frame)
    with pytest.raises(ValueError, match="Leave scoring=None"):
        fit(ridge(scoring="r2"), frame)
    with pytest.raises(ValueError, match="yet now missing:\n- b"):
        fit(ridge(), FRAME).predict(X.drop(columns="b"))


def test_sums_too_large_for_the_client(monkeypatch):
    with pytest.raises(ValueError, match=r"100,000 tasks and 200 features would take 32\.6 GB"):
        reduction.count_blocks(100_000, 200, 5, Gaussian())
    monkeypatch.setattr(reduction, "_LARGEST", 4000)
    assert_same_fit(fit(ridge(), lazy(FRAME)), fit(ridge(), FRAME))
    with pytest.raises(ValueError, match=r"Splitting these rows 5 ways .* fixed strengths"):
        fit(ridge(lam="auto"), lazy(FRAME))


def test_dask_sees_the_size_of_the_sums():
    """Otherwise they pile up on a worker until it is killed."""
    sums = reduction._Sums(Totals(np.arange(100), np.zeros((100, 1000))), np.empty(0))
    for box in (pd.Series([sums], dtype=object), [sums]):
        assert sizeof(box) >= sums.grams.values.nbytes


def test_dask_is_not_imported_until_it_is_used():
    script = (
        "import sys, groupmtl; X = [[0.0], [1.0], [3.0]]; "
        "groupmtl.IndependentRegressor().fit(X, [0, 1, 2]).predict(X); "
        "assert not {'dask', 'distributed', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
