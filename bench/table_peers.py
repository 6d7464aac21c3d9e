"""lme4 on the everyday tables, with glmmTMB's negative binomial for counts."""

import numpy as np
import pandas as pd

from measuring import Figures
from peers import mixed_model
from table_data import Table

_FAMILIES = {"gaussian": "gaussian", "binary": "binomial", "count": "nbinom2"}
_MOST_SLOPES = 3  # lme4's search for variances slows quickly with their number


def _features(table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """Standardised numbers, with medians and flags for holes, and an indicator for each level of a label."""
    columns = {}
    for name in table.numbers:
        median = table.train[name].median()
        known = table.train[name].fillna(median)
        columns[name] = (rows[name].fillna(median) - known.mean()) / (known.std() or 1)
        columns[f"{name} is missing"] = rows[name].isna()
    labels = [pd.get_dummies(rows[name], prefix=name, dummy_na=True) for name in table.labels]
    return pd.concat([pd.DataFrame(columns), *labels], axis=1).astype(float)


def _independent(features: pd.DataFrame) -> list[str]:
    """The columns that the intercept and the earlier ones do not span, to the tolerance of R's `qr`."""
    basis, names = np.full((len(features), 1), len(features) ** -0.5), []
    for name in features:
        column = features[name].to_numpy()
        rest = column - basis @ (basis.T @ column)
        if np.linalg.norm(rest) > 1e-7 * np.linalg.norm(column):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            names.append(name)
    return names


def lme4_on_table(table: Table, slopes: bool) -> Figures:
    """An intercept for each id column. `slopes` adds independent slopes by task, for the first numbers that
    vary within tasks."""
    rows, n_train = pd.concat([table.train, table.test]), len(table.train)
    features = _features(table, rows)
    columns = {f"x{j}": features[name] for j, name in enumerate(_independent(features[:n_train]))}
    ids = {f"id{j}": pd.factorize(rows[name])[0] for j, name in enumerate([table.task, *table.factors])}
    varies = table.train.groupby(table.task)[table.numbers].nunique().max() > 1
    varying = list(varies.index[varies])[:_MOST_SLOPES] if slopes else []
    by_task = {f"slope{j}": features[name] for j, name in enumerate(varying)}
    random = [f"(1 | {name})" for name in ids] + [f"(0 + {name} | id0)" for name in by_task]
    log_exposure = np.log(rows[table.exposure]) if table.exposure else np.zeros(len(rows))
    columns |= {"y": rows["y"], "log_exposure": log_exposure, **ids, **by_task}
    train, test = (
        {name: np.asarray(values)[part] for name, values in columns.items()}
        for part in (slice(n_train), slice(n_train, None))
    )
    predictions, seconds = mixed_model(train, test, " + ".join(random), _FAMILIES[table.family])
    return Figures(table.loss(predictions), seconds)
