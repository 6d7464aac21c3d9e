"""A table with everything that a partition can hold, and its Dask form."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from common.cases import CLASSES, fixed

FEATURES = ["a", "b", "colour", "id"]


def table(n_rows=600, n_tasks=5, seed=0):
    """Tasks are scattered over the rows. One level and one task occur only at the end."""
    rng = np.random.default_rng(seed)
    task = np.append(rng.integers(1, n_tasks, size=n_rows - 30), np.zeros(30, dtype=int))
    colour = np.append(rng.choice(["red", "green"], n_rows - 50), rng.choice(["red", "blue"], 50))
    a, b = rng.standard_normal(n_rows), rng.integers(0, 9, n_rows)
    y = 50 + (1 + 0.3 * task) * a - 0.2 * b + (colour == "red") + 0.3 * rng.standard_normal(n_rows)
    ids = [f"t{each}" for each in task]
    return pd.DataFrame(
        {"a": a + 100, "b": b, "colour": colour, "id": ids, "y": y, "w": rng.integers(0, 4, n_rows)}
    )


def lazy(frame, npartitions=5):
    return dd.from_pandas(frame, npartitions=npartitions)


KINDS = ["binary", "classes", "poisson", "negative_binomial"]


def outcomes(n_rows=600, n_tasks=5, seed=0):
    """`table`, with an exposure and a column for each of KINDS. One class occurs only at the end."""
    frame, rng = table(n_rows, n_tasks, seed), np.random.default_rng(seed + 1)
    margin, exposure = (frame["y"] - 49.7) / 2, rng.uniform(0.5, 3, n_rows)
    noisy = margin + rng.logistic(size=n_rows)
    return frame.assign(
        exposure=exposure,
        binary=np.where(noisy > 0, "yes", "no"),
        classes=np.where((frame.index >= n_rows - 100) & (noisy < -1), 3, np.where(noisy > 0, 8, 5)),
        poisson=rng.poisson(exposure * np.exp(margin)),
        negative_binomial=rng.poisson(exposure * np.exp(margin) * rng.gamma(3, 1 / 3, n_rows)),
    )


def model_for(name, kind, **params):
    """At fixed strengths, unless `params` say otherwise."""
    if kind in KINDS[:2]:
        return fixed(CLASSES[name + "Classifier"], task_column="id", **params)
    return fixed(
        CLASSES[name + "Regressor"], task_column="id", family=kind, exposure_column="exposure", **params
    )


def features(kind):
    return FEATURES + ["exposure"] * (kind in KINDS[2:])


def fitted(name, kind, frame, held=None, **params):
    columns = features(kind)
    extra = (
        {} if held is None else {"X_val": held[columns], "y_val": held[kind], "sample_weight_val": held["w"]}
    )
    return model_for(name, kind, **params).fit(frame[columns], frame[kind], frame["w"], **extra)
