"""Eighteen everyday tables, with several factors, counts, holes and time. docs/league.md describes them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error


@dataclass(frozen=True)
class Table:
    """The two frames hold `y` and the columns that the other fields name."""

    train: pd.DataFrame
    test: pd.DataFrame
    family: str  # gaussian, binary or count
    task: str
    factors: list[str]
    numbers: list[str]
    labels: list[str]
    time: str | None
    exposure: str | None

    def loss(self, prediction: np.ndarray) -> float:
        """On the test rows: the RMSE, the log loss, or the root of the mean Poisson deviance."""
        if self.family == "count":
            return float(np.sqrt(mean_poisson_deviance(self.test["y"], prediction)))
        metric = log_loss if self.family == "binary" else root_mean_squared_error
        return float(metric(self.test["y"], prediction))


def table_roles(folder: Path) -> dict[str, dict]:
    return json.loads((folder / "tables" / "tables.json").read_text())


def read_table(folder: Path, name: str) -> Table:
    roles = {key: value for key, value in table_roles(folder)[name].items() if key in Table.__annotations__}
    rows = pd.read_csv(
        folder / "tables" / f"{name}.csv.gz",
        dtype=dict.fromkeys(roles["labels"], "category"),
        keep_default_na=False,  # "NA" is Namibia
        na_values=[""],
    )
    test = rows.pop("test").astype(bool)
    return Table(rows[~test], rows[test], **roles)
