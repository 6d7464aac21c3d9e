"""Tables of counts and of wild targets, from known coefficients."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from groupmtl import BiGMTLRegressor, GroupTraceNormRegressor, HTEMTLRegressor, IndependentRegressor

COUNTS = ["poisson", "negative_binomial"]
FAMILIES = [*COUNTS, "student"]
STRENGTHS = {
    IndependentRegressor: {"lam": 0.2},
    GroupTraceNormRegressor: {"lam": 3.0},
    BiGMTLRegressor: {"lam": 3.0},
    HTEMTLRegressor: {"lam": 0.5, "gamma": 0.1, "beta": 0.1},
}


def table(family, n_tasks=4, rows=25, n_features=3, seed=0, coef=None):
    """`frame` has the features, then "task" and, for counts, "years"."""
    rng = np.random.default_rng(seed)
    coef = rng.normal(0, 0.4, (n_tasks, n_features)) if coef is None else coef
    task = rng.permutation(np.repeat(np.arange(len(coef)), rows))
    X, years = rng.normal(size=(len(task), coef.shape[1])), rng.uniform(0.2, 5, len(task))
    margins = (X * coef[task]).sum(axis=1) + rng.normal(1, 0.3, len(coef))[task]
    frame = pd.DataFrame(X).add_prefix("x").assign(task=task)
    if family in COUNTS:
        rates = rng.gamma(3, 1 / 3, len(task)) if family == "negative_binomial" else 1.0
        y, frame["years"] = rng.poisson(years * rates * np.exp(margins)).astype(float), years
    else:
        y = margins + 0.4 * (
            rng.standard_t(3, len(task)) if family == "student" else rng.normal(size=len(task))
        )
    return Bunch(frame=frame, X=X, y=y, task=task, years=years, coef=coef)


def searching(cls, family, **params):
    roles = {"task_column": "task", "exposure_column": "years" if family in COUNTS else None}
    return cls(**{"family": family, "random_state": 0, **roles, **params})


def fixed(cls, family, **params):
    return searching(cls, family, **{**STRENGTHS[cls], **params})
