"""Ids are the same in every container, are found quickly, and are not merged for looking alike."""

import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from groupmtl import GroupTraceNormRegressor
from groupmtl._input import Ids, Roles, read_training

CODES = np.array([1, 0, 2, 2, 0, 1])
X, Y = np.arange(6.0)[:, None], np.arange(6.0)


def read(X=X, y=Y, task=None, classify=False, **roles):
    return read_training(X, y, None, task, roles=Roles(**roles), classify=classify, name="Model")


# Across a change to summer time.
DAYS = pd.Series(pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")[CODES])
UTC = DAYS.dt.tz_convert(None)
INSTANTS = {
    "series": DAYS,
    "list": list(DAYS),
    "index": pd.DatetimeIndex(DAYS),
    "objects": DAYS.astype(object),
    "category": DAYS.astype("category"),
    "another zone": DAYS.dt.tz_convert("Asia/Tokyo"),
    "mixed zones": [each.tz_convert(["UTC", "Asia/Tokyo"][at % 2]) for at, each in enumerate(DAYS)],
    "python": [each.to_pydatetime() for each in DAYS],
    "seconds": UTC.to_numpy().astype("M8[s]"),
    "nanoseconds": UTC.to_numpy().astype("M8[ns]"),
    "numpy scalars": np.array(
        [np.datetime64(each, ["h", "ns"][at % 2]) for at, each in enumerate(UTC)], object
    ),
    "polars": pl.Series([each.to_pydatetime() for each in DAYS]).dt.cast_time_unit("ms"),
}
SPANS = pd.Series(pd.to_timedelta(CODES, "D"))
DURATIONS = {
    "series": SPANS,
    "list": list(SPANS),
    "category": SPANS.astype("category"),
    "python": [datetime.timedelta(days=int(each)) for each in CODES],
    "days": CODES.astype("m8[D]"),
    "nanoseconds": SPANS.to_numpy().astype("m8[ns]"),
    "polars": pl.Series([datetime.timedelta(days=int(each)) for each in CODES]),
}


@pytest.mark.parametrize("forms", [INSTANTS, DURATIONS], ids=["instants", "durations"])
@pytest.mark.parametrize("paired", [False, True])
def test_a_time_is_one_id_in_any_zone_unit_or_container(forms, paired):
    if paired:
        forms = {name: [("a", each) for each in form] for name, form in forms.items()}
    for name, fitted in forms.items():
        schema, seen = read(task=fitted)
        assert_array_equal(seen.task, CODES, name)
        assert paired or np.array_equal(schema.tasks, read(task=forms["series"])[0].tasks)
        for other, given in forms.items():
            assert_array_equal(schema.read(X, task=given, name="Model").task, CODES, f"{name}, {other}")


def test_levels_that_are_times_are_found_from_any_zone():
    schema, seen = read(pd.DataFrame({"day": INSTANTS["category"]}))
    again = schema.read(pd.DataFrame({"day": INSTANTS["another zone"]}), name="Model")
    assert_array_equal(again.features, np.eye(3)[CODES])
    assert_array_equal(seen.features, again.features)


def test_times_a_nanosecond_apart_are_two_ids():
    times = np.datetime64("2024-01-01", "ns") + CODES
    for form in (times, list(pd.Series(times)), times - times.min()):
        schema, _ = read(task=form)
        assert len(set(schema.tasks)) == 3
        assert_array_equal(schema.read(X, task=form, name="Model").task, CODES)


def test_a_date_is_its_midnight_and_a_duration_is_no_number():
    day = datetime.date(2024, 1, 1)
    assert len(read(task=[day, datetime.datetime(2024, 1, 1), np.datetime64(day)] * 2)[0].tasks) == 1
    assert_array_equal(Ids(np.arange(3)).locate(np.arange(3).astype("m8[ns]")), [-1, -1, -1])


def test_ids_that_were_saved_with_their_zone_are_still_found():
    saved = Ids(np.array(sorted({each.to_pydatetime() for each in DAYS}), dtype=object))
    assert_array_equal(saved.locate(UTC.to_numpy()), CODES)


class Counted(str):
    """Text that counts how often it is looked at."""

    looks = 0

    def __hash__(self):
        Counted.looks += 1
        return super().__hash__()


def test_the_index_is_built_once_and_is_not_pickled():
    ids = [Counted(f"id{at}") for at in range(1000)]
    schema, _ = read(np.ones((1000, 1)), np.ones(1000), task=ids)
    size = len(pickle.dumps(schema))
    schema.read(X[:1], task="id5", name="Model")
    before = Counted.looks
    found = schema.read(X[:1], task="id7", name="Model").task
    assert Counted.looks == before
    assert schema.tasks[found[0]] == "id7"
    assert len(pickle.dumps(schema)) < 1.1 * size


ALIKE = {
    "type": ([3, "3"], "'3' and 3"),
    "float": ([3.0, "3"], "'3' and 3.0"),
    "bytes": (["a", b"a"], "'a' and b'a'"),
    "case": (["Bar", "bar"], "'Bar' and 'bar'"),
    "spaces": (["bar", "bar\u00a0"], r"'bar' and 'bar\\xa0'"),
    "accent": (["Caf\u00e9", "Cafe\u0301"], r"Cafe\\u0301.*Caf\\xe9"),
}


@pytest.mark.parametrize("kind", ALIKE)
@pytest.mark.parametrize("role", ["task", "factor", "level", "class"])
def test_values_that_look_alike_stay_apart_with_a_warning(role, kind):
    pair, shown = ALIKE[kind]
    values = np.array([*pair, "other"], dtype=object)[CODES]
    frame = pd.DataFrame({"c": pd.Series(values, dtype=object).astype("category")})
    kept = {
        "task": lambda: read(task=values)[0].tasks,
        "factor": lambda: read(frame, factors=["c"])[0].factors[0].levels,
        "level": lambda: read(frame)[0].coef_names,
        "class": lambda: read(y=values, classify=True)[0].classes,
    }
    with pytest.warns(UserWarning, match=f"kept apart: .*{shown}"):
        assert len(kept[role]()) == 3


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (CODES, "2"),
        (list("abcabc"), " B"),
        (UTC.dt.floor("D"), "2024-03-30"),
        ([("a", 1)] * 6, [("A", "1")] * 6),
    ],
)
def test_a_new_id_that_looks_like_a_known_one_is_pointed_out(fitted, given):
    schema, _ = read(task=fitted)
    with pytest.warns(UserWarning, match="task ids differ only by"):
        assert len(schema.read(X, task=given, name="Model").unseen) == 1


def test_ids_that_differ_get_no_warning():
    with warnings.catch_warnings(action="error"):
        schema, _ = read(task=["a b", "ab", "é", "e", 1, "01"])
        schema.read(X, task="new", name="Model")


def test_known_groups_finds_its_tasks_from_any_zone():
    groups = dict(zip(INSTANTS["another zone"], CODES > 0, strict=True))
    model = GroupTraceNormRegressor(lam=1.0, known_groups=groups).fit(X, Y, task=INSTANTS["python"])
    assert_array_equal(model.task_groups(), [0, 1, 1])


def test_a_summary_gives_durations_in_days():
    assert "2 days, 0:00:00" in GroupTraceNormRegressor(lam=1.0).fit(X, Y, task=SPANS).summary()
