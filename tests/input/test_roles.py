"""Factors and the exposure: columns of X that are not features."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import groupmtl
from groupmtl._data import RowData, rows
from groupmtl._families import Gaussian
from groupmtl._input import Roles, read_training

TABLE = pd.DataFrame(
    {
        "pupil": [2, 0, 1, 1, 0, 2],
        "year": [1.0, 2, 3, 4, 5, 6],
        "school": list("bbaaba"),
        "arm": list("xyxyzx"),
        "class": [1, 2, 1, 1, 1, 2],
        "hours": [1, 2, 4, 8, 16, 32.0],
    }
)
Y = np.arange(6.0)


def read(X=TABLE, y=Y, weight=None, **roles):
    return read_training(X, y, weight, None, roles=Roles(**roles), classify=False, name="Model")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_factors_and_the_exposure_are_no_features(frame):
    factors = {"school": ["arm", "year"], ("school", 4): None}
    schema, seen = read(frame(TABLE.to_dict("list")), task_column=0, factors=factors, exposure_column="hours")
    school, combined = schema.factors
    assert (school.name, school.columns, school.varying) == ("school", (2,), (1, 3))
    assert (combined.name, combined.columns, combined.varying) == ("school:class", (2, 4), ())
    assert combined.levels.tolist() == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert_array_equal(seen.factors, [[1, 1, 0, 0, 1, 0], [2, 3, 0, 0, 2, 1]])
    assert seen.n_levels == (2, 4)
    assert_allclose(seen.offset, np.log(2) * np.arange(6))
    assert schema.coef_names.tolist() == ["year", "arm=x", "arm=y", "arm=z"]
    assert_array_equal(schema.sources.column, [1, 3, 3, 3])
    assert schema.sources.kind.tolist() == ["number", "level", "level", "level"]
    assert_array_equal(schema.coefs_of([3]), [1, 2, 3])
    assert_array_equal(seen.features[:, 0], TABLE["year"])
    with pytest.raises(ValueError, match="varying includes a factor's column, 'class'"):
        schema.coef_positions(["class"], "varying")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_columns_by_position_beside_a_two_dimensional_y(form):
    X = TABLE[["class", "year", "hours", "pupil"]].to_numpy()
    y = np.column_stack([Y, np.where(Y > 1, -Y, np.nan)])
    schema, seen = read(form(X), y, factors=[0, -1], exposure_column=2)
    assert [factor.name for factor in schema.factors] == ["x0", "x3"]
    data = RowData.read(seen, 2, Gaussian(), centered=True)
    row = [0, 1, 2, 3, 4, 5, 2, 3, 4, 5]
    assert_array_equal(data.factors, [X[row, 0] - 1, X[row, 3]])
    assert_allclose(np.exp(data.offset), X[row, 2])
    assert_array_equal(data.dense_rows(), X[row, 1:2])


def test_the_task_may_be_part_of_a_combination():
    schema, _ = read(task_column="school", factors=("school", "class"))
    assert [factor.name for factor in schema.factors] == ["school:class"]


def test_unseen_levels_are_numbered_on_and_can_be_appended():
    schema, _ = read(task_column="pupil", factors=["school", ("school", "class")])
    new = TABLE[:3].assign(school=["c", "a", "a"], **{"class": [1, 3, 2]})
    seen = schema.read(new, name="Model")
    assert_array_equal(seen.factors, [[2, 0, 0], [5, 4, 1]])
    assert schema.describe_unseen_levels(seen) == [
        "Level 'c' of the factor 'school'",
        "Level ('a', 3), ('c', 1) of the factor 'school:class'",
    ]
    extended = schema.extended(seen.unseen, seen.unseen_levels)
    again = extended.read(new, name="Model")
    assert_array_equal(again.factors, seen.factors)
    assert (again.n_levels, extended.describe_unseen_levels(again)) == ((3, 6), [])


def test_subsets_carry_factors_and_offsets(monkeypatch):
    monkeypatch.setattr(rows, "_MANY_ROWS", 0)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(3, size=(3000, 2)), 1 + rng.random((3000, 2))])
    for roles in ({"factors": [1]}, {"exposure_column": 2}):
        _, seen = read(X, X[:, 3], rng.integers(3, size=3000), task_column=0, **roles)
        data = RowData.read(seen, 3, Gaussian(), centered=True)
        parts = [*data.folds(3, rng)[0], *data.halves(rng), data.resample(rng), data.take_rows(np.arange(9))]
        for part in [*parts, *RowData.pool(data, parts[0])]:
            source = part.rows % 3000
            assert_array_equal(part.dense_rows(columns=[-1]), X[source, 3:])
            if "factors" in roles:
                assert_array_equal(part.factors, [X[source, 1]])
                assert part.n_levels == (3,)
            else:
                assert_allclose(part.margins(np.zeros((1, 4, 3)))[0], np.log(X[source, 2]), atol=1e-12)


WRONG = [
    ({"factors": ["town"]}, "factors='town' is not a column"),
    ({"factors": {"school": ["age"]}}, r"factors\['school'\]='age' is not a column"),
    ({"exposure_column": "days"}, "exposure_column='days' is not a column"),
    ({"task_column": "pupil", "factors": [0]}, "roles.*'pupil'.*task_column.*a factor"),
    ({"factors": ["school", "school"]}, "roles.*'school'"),
    ({"factors": [("school", "class"), ("class", "school")]}, "roles.*'class'.*'school'"),
    ({"factors": [("school", "school")]}, "columns that differ"),
    ({"factors": [["school", "class"]]}, "as a tuple"),
    ({"factors": ["class"], "exposure_column": "class"}, "roles.*'class'.*exposure_column"),
    ({"task_column": "pupil", "exposure_column": "pupil"}, "roles.*'pupil'.*exposure_column"),
    ({"factors": {"school": ["class"], "class": []}}, "roles.*'class'.*varies"),
    ({"factors": {"school": "hours"}, "exposure_column": "hours"}, "roles.*'hours'.*varies"),
    ({"X": TABLE.assign(year=Y / 4), "factors": ["year"]}, "factor ids.*'year'.*not integers"),
]


@pytest.mark.parametrize(("arguments", "message"), WRONG, ids=[message for _, message in WRONG])
def test_wrong_roles_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(**arguments)


@pytest.mark.parametrize(
    ("column", "value"),
    [("school", None), ("class", np.nan), ("hours", 0), ("hours", -1), ("hours", np.nan), ("hours", np.inf)],
)
def test_a_wrong_value_is_named_with_its_row_in_fit_and_later(column, value):
    roles = Roles(factors=[("school", "class")], exposure_column="hours")
    spoilt = TABLE.assign(**{column: TABLE[column].where(Y != 4, value)})
    arguments = {"roles": roles, "takes_holes": True, "classify": False, "name": "Model"}
    with pytest.raises(ValueError, match=f"'{column}'.*row 4"):
        read_training(spoilt, Y, None, None, **arguments)
    with pytest.raises(ValueError, match=f"'{column}'.*row 4"):
        read_training(TABLE, Y, None, None, **arguments)[0].read(spoilt, name="Model")


def test_a_model_saves_its_roles_and_reports_unseen_levels(tmp_path):
    frame = TABLE.assign(school=pd.to_timedelta(TABLE["class"], "D"), day=pd.Timestamp("2024", tz="UTC"))
    model = groupmtl.IndependentRegressor(lam=1.0, task_column="pupil", unknown_task="error")
    model.factors = {("school", "day"): ["year"], "arm": None}
    model.fit(frame, Y).save(tmp_path / "model")
    loaded = groupmtl.load(tmp_path / "model")
    assert loaded.coef_names_.tolist() == ["year", "class", "hours"]
    assert [(each.columns, each.varying) for each in loaded._schema.factors] == [((2, 6), (1,)), ((3,), ())]
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="Level 'w' of the factor 'arm' was not seen"):
        loaded.predict(frame.assign(arm="w"))
    with pytest.warns(UserWarning, match="Level 'w' of the factor 'arm' was not seen"):
        loaded.set_params(unknown_task="warn").predict(frame.assign(arm="w"))
