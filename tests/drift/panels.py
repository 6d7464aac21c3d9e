"""Tasks in time whose levels wander, with targets of every family."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import Bunch

from groupmtl import HierarchicalClassifier, HierarchicalRegressor


def walks(family="gaussian", n_tasks=12, n_times=16, repeats=1, step=0.3, shared=0.2, present=1.0, seed=0):
    """The margin is 1 + 0.5 x + the region's level + the site's + a shared random walk + the site's own. The
    noise has sd 0.3, and `present` is the share of rows that are kept."""
    rng = np.random.RandomState(seed)
    site, t, _ = (each.ravel() for each in np.mgrid[:n_tasks, :n_times, :repeats])
    x, region = rng.randn(len(t)), site % 4
    paths = np.cumsum(step * rng.randn(n_tasks, n_times) + shared * rng.randn(n_times), axis=1)
    margin = 1 + 0.5 * x + 0.5 * rng.randn(4)[region] + 0.5 * rng.randn(n_tasks)[site] + paths[site, t]
    draw = {
        "gaussian": lambda: margin + 0.3 * rng.randn(len(t)),
        "student": lambda: margin + 0.3 * rng.standard_t(3, len(t)),
        "poisson": lambda: rng.poisson(np.exp(margin)),
        "negative_binomial": lambda: rng.poisson(np.exp(margin) * rng.gamma(5, 1 / 5, len(t))),
        "logistic": lambda: 1 * (rng.rand(len(t)) < expit(margin)),
    }
    y, kept = draw[family](), rng.permutation(len(t))[: int(present * len(t))]
    X = pd.DataFrame({"site": site, "region": region, "t": t.astype(float), "x": x}).iloc[kept]
    return Bunch(X=X.drop(columns="region"), with_region=X, y=y[kept], margin=margin[kept], t=t[kept])


def model_of(family="gaussian", **options):
    options = {"task_column": "site", "time_column": "t", "unknown_task": "ignore"} | options
    if family == "logistic":
        return HierarchicalClassifier(**options)
    return HierarchicalRegressor(family=family, **options)
