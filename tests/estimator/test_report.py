import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from groupmtl import HierarchicalClassifier, HierarchicalRegressor, IndependentRegressor

X = np.random.default_rng(0).standard_normal((60, 3))
Y, TASK = X.sum(axis=1), np.arange(60) % 3
AWKWARD = ["Price\n(EUR)\x1b[2J\u202e", "L" * 3000 + "end", " x\t"]


@pytest.mark.parametrize(
    "model", [IndependentRegressor(lam=1.0), HierarchicalRegressor(), HierarchicalClassifier()]
)
def test_a_summary_escapes_and_shortens_names_ids_and_labels(model):
    names = np.array(AWKWARD, dtype=object)
    y = names[X.argmax(axis=1)] if isinstance(model, HierarchicalClassifier) else Y
    lines = model.fit(pd.DataFrame(X, columns=names), y, task=names[TASK]).summary().split("\n")
    assert all(line.isprintable() and len(line) < 120 for line in lines)
    assert all(any(shown in line for line in lines) for shown in (r"Price\n(EUR)", "L…L", "Lend", r"' x\t'"))
    assert_array_equal(model.coef_table()["feature"][:3], names)


def test_a_column_may_be_called_intercept():
    frame = pd.DataFrame(X, columns=["(intercept)", "(intercept) column", "x"])
    model = IndependentRegressor(lam=1.0).fit(frame, Y, task=TASK)
    table = pd.DataFrame(model.coef_table()).pivot(index="task", columns="feature", values="coef")
    assert_array_equal(table["(intercept)"], model.intercept_)
    assert_array_equal(table["(intercept) column column"], model.coef_[:, 0])
    assert model.summary().count("(intercept)  ") == 1
    assert_array_equal(model.coef_names_, frame.columns)
