"""Descents on large dense rows run in single precision, and must end where those in double do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from groupmtl import HTEMTLClassifier, HTEMTLRegressor, IndependentClassifier, IndependentRegressor
from groupmtl._data import features

STRENGTHS = {"lam": 1.0, "gamma": 1.0, "beta": 1.0}
MODELS = {
    "squared": HTEMTLRegressor(**STRENGTHS, tol=1e-12),
    "logistic": HTEMTLClassifier(**STRENGTHS, tol=1e-12),
    "counts": HTEMTLRegressor(**STRENGTHS, family="poisson", tol=1e-12),
    "ridge": IndependentClassifier(lam=1.0),
}


def tasks_for(kind):
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(12), 45)
    X = rng.standard_normal((len(task), 131))
    margins = np.sum(X * (rng.standard_normal((12, 2)) @ rng.standard_normal((2, 131)))[task], axis=1) / 15
    if kind == "counts":
        return X, rng.poisson(np.exp(margins)), task
    noisy = margins + rng.standard_normal(len(task))
    return X, noisy if kind == "squared" else noisy > 0, task


def in_both_precisions(monkeypatch, model, X, y, task):
    narrow, narrowed = features.core.narrow_rows, []
    monkeypatch.setattr(
        features.core, "narrow_rows", lambda rows: narrowed.append(narrow(rows)) or narrowed[-1]
    )
    rough = clone(model).fit(X, y, task=task)
    monkeypatch.setattr(features, "_FEWEST_ROUGH", np.inf)
    exact = clone(model).fit(X, y, task=task)
    assert len(narrowed) == 1
    return rough, exact, narrowed[0] is not None


@pytest.mark.parametrize("kind", MODELS)
def test_the_last_steps_restore_every_digit(monkeypatch, kind):
    rough, exact, narrowed = in_both_precisions(monkeypatch, MODELS[kind], *tasks_for(kind))
    assert narrowed
    assert rough.objective_ == pytest.approx(exact.objective_, rel=1e-10)
    assert_allclose(rough.coef_, exact.coef_, atol=2e-5)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-30, 1), (1e30, 1), (1, 1e-40), (1, 1e60), (1e12, 1e-12)])
def test_units_beyond_single_precision_change_nothing(monkeypatch, x_unit, y_unit):
    X, y, task = tasks_for("squared")
    model = IndependentRegressor(lam=1.0)
    rough, exact, narrowed = in_both_precisions(monkeypatch, model, X * x_unit, y * y_unit, task)
    assert narrowed == (1e-20 < x_unit < 1e20)
    assert_allclose(rough.coef_ * x_unit / y_unit, exact.coef_ * x_unit / y_unit, atol=1e-6)
