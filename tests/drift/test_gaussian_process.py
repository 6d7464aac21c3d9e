"""The model with drift against dense linear algebra, at the variances that it has learned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from drift.panels import model_of, walks
from groupmtl._fitted import Damping, Drift, Process


def kernel(process, a, b):
    lags = np.abs(np.subtract.outer(a, b))
    smooth = (1 + lags / process.smooth_range) * np.exp(-lags / process.smooth_range)
    return process.rough * np.exp(-lags / process.rough_range) + process.smooth * smooth


def test_the_filter_is_the_dense_process():
    rng, process = np.random.RandomState(0), Process(0.7, 2.0, 1.3, 1.5)
    times, precisions, values = np.sort(rng.randint(0, 30, 20)) / 3, rng.rand(20) + 0.1, rng.randn(20, 3)
    panel, prior = process.panel(np.array([0, 0, 20]), times, precisions), kernel(process, times, times)
    covariance = prior + np.diag(1 / precisions)

    whitened, log_determinant = panel.whiten(values)
    assert_allclose((whitened.T * precisions) @ whitened, values.T @ np.linalg.solve(covariance, values))
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance * precisions)[1])

    means, variances = panel.smooth(values, np.ones(20, bool))
    assert_allclose(means, prior @ np.linalg.solve(covariance, values))
    assert_allclose(variances, np.diag(prior - prior @ np.linalg.solve(covariance, prior)))

    own = rng.randn(20, 2)
    (_, log_determinant), (_, products) = panel.likelihoods(own, values)
    assert log_determinant == pytest.approx(np.linalg.slogdet((covariance + own @ own.T) * precisions)[1])
    assert_allclose(products, values.T @ np.linalg.solve(covariance + own @ own.T, values))


class Kriging:
    """With flat effects of 1, t and x, and the variances of a classical fit with `varying=["x"]`."""

    def __init__(self, model):
        (drift,) = (term for term in model._model.terms if isinstance(term, Drift))
        table = pd.DataFrame(model.variance_table()).set_index(["factor", "feature"])
        self.paths, self.unit, self.noise = drift.paths[0], drift.unit, table.sd.iloc[-1] ** 2
        (first, second), correlation = table.sd["site"], table.correlation["site"]["x"]
        self.sites = np.array([[1, correlation], [correlation, 1]]) * np.outer(
            (first, second), (first, second)
        )
        self.regions = table.sd["region"].iloc[0] ** 2

    def covariance(self, a, b):
        site, region = (np.equal.outer(a[name].values, b[name].values) for name in ("site", "region"))
        own = np.c_[np.ones(len(a)), a.x] @ self.sites @ np.c_[np.ones(len(b)), b.x].T
        own += self.noise * kernel(self.paths.own, a.t.values, b.t.values)
        shared = self.unit**2 * kernel(self.paths.shared.process, a.t.values, b.t.values)
        return site * own + region * self.regions + shared

    def solve(self, X, y, new, weight=1.0):
        """The posterior means and variances at `new`, and the restricted log likelihood."""
        fixed, new_fixed = (np.c_[np.ones(len(each)), each.t, each.x] for each in (X, new))
        covariance = self.covariance(X, X) + self.noise * np.eye(len(X)) / weight
        bordered = np.block([[covariance, fixed], [fixed.T, np.zeros((3, 3))]])
        cross = np.vstack([self.covariance(X, new), new_fixed.T])
        solved = linalg.solve(bordered, np.column_stack([cross, np.append(y, np.zeros(3))]))
        variances = np.diag(self.covariance(new, new)) - (cross * solved[:, :-1]).sum(axis=0)
        deviance = np.linalg.slogdet(bordered)[1] + y @ solved[:-3, -1] + (len(y) - 3) * np.log(2 * np.pi)
        return y @ solved[:-3, :-1], variances, -deviance / 2


def assert_is_kriging(model, kriging, X, y, weight=1.0):
    """Between the times, past them, and for an unseen site and region. The damping is taken out."""
    site, t = (
        each.ravel() for each in np.meshgrid([0, 3, 7, 11, 99], [-2.0, 0.0, 4.0, 6.5, 15.0, 16.0, 25.0])
    )
    new = pd.DataFrame(
        {"site": site, "region": np.where(site < 99, site % 4, 9), "t": t, "x": np.cos(t + site)}
    )
    fitted, observed = model._read(new, None)
    (damping,) = (term for term in fitted.model.terms if isinstance(term, Damping))
    damped = damping.margins(fitted._cells(observed))[0]
    means, variances, evidence = kriging.solve(X, y, new, weight)
    assert_allclose(model.predict(new) - damped, means, atol=2e-4)
    doubt = fitted.variances(observed, with_noise=False) / damping.inflation(fitted._cells(observed))
    assert_allclose(doubt - damped**2, variances, rtol=2e-3)
    return evidence


def classical(**options):
    return model_of(prior="classical", varying=["x"], factors=["region"], **options)


def test_a_fit_with_gaps_repeated_times_and_precisions():
    data = walks(repeats=2, present=0.6)
    X, weight = data.with_region, np.exp(np.sin(data.margin))
    model = classical(weight_kind="precision").fit(X, data.y, weight)
    evidence = assert_is_kriging(model, Kriging(model), X, data.y, weight)
    assert model.log_evidence_ == pytest.approx(evidence, abs=0.01)


def test_updates_with_later_rows_earlier_rows_and_new_tasks():
    data = walks(repeats=2, present=0.6, seed=1)
    X, y = data.with_region, data.y
    batch = np.select([X.t >= 13, X.t >= 10, (X.x > 1) | (X.site == 11) | (X.t == 4)], [2, 1, 3], 0)
    model = classical().fit(X[batch == 0], y[batch == 0])
    kriging = Kriging(model)
    for number in (1, 2, 3):
        model.update(X[batch == number], y[batch == number])
    assert model.log_evidence_ == pytest.approx(assert_is_kriging(model, kriging, X, y), abs=0.01)
