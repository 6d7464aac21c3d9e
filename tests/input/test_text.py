"""Text that is not labels, and columns that cannot be features."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest

from groupmtl._input import read_training

NUMBERS = np.tile(np.arange(10, 28), 5)


def read(X):
    return read_training(X, np.ones(len(X)), None, None, classify=False, name="Model")


def column(pattern, numbers):
    return pd.DataFrame({"odd": [pattern.format(each) for each in numbers]})


@pytest.mark.parametrize(
    "pattern",
    [
        *["{} kg", "{}kg", "₹{}", "{},50 EUR", "EUR {},50", "USD {}", "R$ {}", "Rs. {}", "<{}", "({}.5)"],
        *["{}°C", "1.{}k", "{} ft 2 in", "{}円", "02/{}/24", "{} Feb 2024", "Feb {}, 2024", "Feb-{}-2024"],
        *["2024/02/{}", "12:{}", "2024年2月{}日"],
    ],
)
def test_amounts_and_dates_in_any_spelling_are_pointed_out(pattern):
    with pytest.warns(UserWarning, match="'odd'.*amounts or dates"):
        schema, _ = read(column(pattern, NUMBERS))
    assert len(schema.coef_names) == 18
    with warnings.catch_warnings(action="error"):
        read(column(pattern, NUMBERS).astype("category"))


@pytest.mark.parametrize("pattern", ["s{}", "plot_{}", "SKU-10{}", "site {}", "AB{} 2CD", "Room #1{}"])
def test_numbered_names_are_labels(pattern):
    with warnings.catch_warnings(action="error"):
        read(column(pattern, NUMBERS - 9))


@pytest.mark.parametrize("pattern", ["Jan {:02}", "feb{}", "March-{}", "SEP {}"])
def test_days_of_a_month_are_no_numbered_names(pattern):
    with pytest.warns(UserWarning, match="'odd'.*amounts or dates"):
        read(column(pattern, NUMBERS - 9))


def test_amounts_among_mostly_placeholders():
    with pytest.warns(UserWarning, match="'odd'.*amounts or dates"):
        read(pd.concat([column("{}", NUMBERS), column("n/a", range(200))]))


def test_a_few_doses_are_labels():
    with warnings.catch_warnings(action="error"):
        read(column("{} mg", NUMBERS % 4 * 10))


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024", periods=4).date,
        [None, *pd.date_range("2024", periods=3).date],
        pd.period_range("2024", periods=4),
        [datetime.time(hour) for hour in range(4)],
        pd.Series([datetime.timedelta(days) for days in range(4)], dtype=object),
        pd.date_range("2024", periods=4, tz="UTC").astype(object),
    ],
)
def test_a_column_of_time_objects_is_named(values):
    with pytest.raises(ValueError, match="dates or durations in column 'visit'"):
        read(pd.DataFrame({"visit": values}))


def test_numpy_dates_among_objects_are_pointed_out():
    days = pd.Series([np.datetime64("2024-01-01") + day for day in range(4)], dtype=object)
    with pytest.warns(UserWarning, match="dates or durations in column 'visit'"):
        read(pd.DataFrame({"visit": days}))


def test_a_duplicate_column_name_is_named():
    twice = pd.DataFrame(np.ones((3, 3)), columns=["a", "b", "a"])
    with pytest.raises(ValueError, match="duplicate column name: 'a'"):
        read(twice)
    with pytest.raises(ValueError, match="duplicate column name: 'a'"):
        read_training(np.ones((3, 1)), twice, None, None, classify=False, name="Model")
