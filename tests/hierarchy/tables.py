"""A table with two crossed factors, and targets of every family."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch

from groupmtl import HierarchicalClassifier, HierarchicalRegressor

FAMILIES = ["gaussian", "student", "poisson", "negative_binomial", "logistic"]
PRIORS = ["learned", "classical"]


def crossed(family="gaussian", n_rows=300, n_sites=15, n_raters=8, seed=0, exposure=1.0):
    """The margin is 0.5 + 0.5 x + 0.4 (arm is "b") + the site's level + the rater's. The noise has sd 0.5."""
    rng = np.random.RandomState(seed)
    site, rater = rng.permutation(np.arange(n_rows) % n_sites), rng.randint(n_raters, size=n_rows)
    X = pd.DataFrame({"x": rng.randn(n_rows), "arm": rng.choice(list("abc"), n_rows)})
    sites, raters = 0.7 * rng.randn(n_sites), 0.7 * rng.randn(n_raters)
    margin = (0.5 + 0.5 * X.x + 0.4 * (X.arm == "b")).to_numpy() + sites[site] + raters[rater]
    draw = {
        "gaussian": lambda: margin + 0.5 * rng.randn(n_rows),
        "student": lambda: margin + 0.5 * rng.standard_t(5, n_rows),
        "poisson": lambda: rng.poisson(exposure * np.exp(margin)),
        "negative_binomial": lambda: rng.poisson(exposure * np.exp(margin) * rng.gamma(3, 1 / 3, n_rows)),
        "logistic": lambda: 1 * (rng.rand(n_rows) < expit(margin)),
    }
    return Bunch(
        X=X.assign(site=site, rater=rater), y=draw[family](), margin=margin, sites=sites, raters=raters
    )


def model_of(family="gaussian", prior="learned", **options):
    options = {"task_column": "site", "factors": ["rater"], "varying": [], "prior": prior} | options
    if family == "logistic":
        return HierarchicalClassifier(**options)
    return HierarchicalRegressor(family=family, **options)


def margins(model, X):
    if isinstance(model, HierarchicalClassifier):
        return model.decision_function(X)
    return model.predict(X) if model.family in ("gaussian", "student") else np.log(model.predict(X))


def effect(model, feature):
    table = model.population_table()
    (at,) = np.flatnonzero(table["feature"] == feature)
    return Bunch(**{key: values[at] for key, values in table.items()})


def sd(model, factor):
    """Of the factor's first effect."""
    table = model.variance_table()
    return table["sd"][table["factor"] == factor][0]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
