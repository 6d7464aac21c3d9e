"""Forecasts of each task's last quarter: python bench/forecasts.py --data FOLDER [PANEL ...]

A cell is the test loss, the share of test rows within the 90% intervals, and the fit's processor seconds on
one thread. Every model but the first is given `time_column`. The last two are AutoMTL with `nonlinear`. A
classifier has no interval for a label.
"""

import io
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import groupmtl
from measuring import print_ratios, print_row, processor_seconds, read_options
from real_data import parkinsons
from table_data import Table, read_table

# Each R data set's package, target, task, time and further columns.
FROM_R = {
    "ChickWeight": ("datasets", "weight", "Chick", "Time", "Diet"),
    "Loblolly": ("datasets", "height", "Seed", "age"),
    "sleepstudy": ("lme4", "Reaction", "Subject", "Days"),
    "Orthodont": ("nlme", "distance", "Subject", "age", "Sex"),
    "Oxboys": ("nlme", "height", "Subject", "age"),
    "BodyWeight": ("nlme", "weight", "Rat", "Time", "Diet"),
    "Milk": ("nlme", "protein", "Cow", "Time", "Diet"),
    "Soybean": ("nlme", "log(weight)", "Plot", "Time", "Variety", "Year"),
    "Ovary": ("nlme", "follicles", "Mare", "Time"),
    "Spruce": ("nlme", "logSize", "Tree", "days", "plot"),
    "Fatigue": ("nlme", "relLength", "Path", "cycles"),
    "Sitka": ("MASS", "size", "tree", "Time", "treat"),
    "epil": ("MASS", "y", "subject", "period", "lbase", "lage", "trt"),
    "pbcseq": ("survival", "log(bili)", "id", "day", "age", "sex", "trt"),
}
COUNTS = {"epil"}
# The everyday tables that have a time. The first two come split by it, and the others are split afresh.
TABLES = {"airfare": "year", "txhousing": "date", "egsingle": "year", "males": "year"}
TABLES |= {"muscatine": "age", "doctor": "year", "patents": "year"}
MODELS = {
    "no time_column": ("Hierarchical", {"time_column": None}),
    "Hierarchical": ("Hierarchical", {}),
    "AutoMTL": ("AutoMTL", {}),
    "curves": ("AutoMTL", {"nonlinear": "curves"}),
    "trees": ("AutoMTL", {"nonlinear": "trees"}),
}


def last_quarters(rows: pd.DataFrame, task: str, time: str) -> dict[str, pd.DataFrame]:
    is_later = rows.groupby(task)[time].rank(method="dense", pct=True) > 0.75
    is_later &= rows.groupby(task)[time].transform("nunique") > 1
    return {"train": rows[~is_later], "test": rows[is_later]}


def read_panel(folder: Path, name: str) -> Table:
    if name in TABLES:
        table = read_table(folder, name)
        rows = pd.concat([table.train, table.test])
        split = {} if table.time else last_quarters(rows, table.task, TABLES[name])
        return replace(table, **split, time=TABLES[name])
    if name in FROM_R:
        package, target, task, time, *others = FROM_R[name]
        labels = ", ".join(f"{c} = if (is.factor({c})) paste0('_', {c}) else {c}" for c in [time, *others])
        program = f"""
            attach({package}::{name}, warn.conflicts = FALSE)
            rows <- data.frame(y = {target}, task = as.integer(factor({task})), {labels})
            write.csv(rows, row.names = FALSE)"""
        done = subprocess.run(["Rscript", "-"], input=program, text=True, check=True, capture_output=True)
        rows = pd.read_csv(io.StringIO(done.stdout))
    else:
        data, time = parkinsons(folder), "test_time"
        rows = pd.DataFrame(data.X, columns=data.feature_names).assign(y=data.y, task=data.task)
    roles = {"task": "task", "factors": [], "numbers": [], "labels": [], "time": time, "exposure": None}
    return Table(
        **last_quarters(rows, "task", time), family="count" if name in COUNTS else "gaussian", **roles
    )


def forecast(table: Table, name: str, options: dict) -> tuple[float, float, float]:
    roles = {"task_column": table.task, "factors": table.factors, "time_column": table.time} | options
    if table.family == "count":
        roles["family"] = "negative_binomial"
    classify = table.family == "binary"
    model = getattr(groupmtl, name + ("Classifier" if classify else "Regressor"))(**roles, random_state=0)
    X, X_test = table.train.drop(columns="y"), table.test.drop(columns="y")
    seconds = processor_seconds(lambda: model.fit(X, table.train["y"]))
    if classify:
        return table.loss(model.predict_proba(X_test)[:, 1]), np.nan, seconds
    return (
        table.loss(model.predict(X_test)),
        table.test["y"].between(*model.predict_interval(X_test).T).mean(),
        seconds,
    )


def main() -> None:
    options, results = read_options(__doc__, MODELS), {}
    print_row("Panel", *options.models)
    for name in options.names or [*TABLES, *FROM_R, "Parkinsons"]:
        if name not in options.skip:
            table = read_panel(options.data, name)
            results[name] = [forecast(table, *MODELS[model]) for model in options.models]
            print_row(name, *(f"{loss:.4g}, {share:.1%} ({time:.2g})" for loss, share, time in results[name]))
    for at, model in enumerate(options.models):
        print_ratios(
            f"{model} over {options.models[0]}", {k: row[at][0] / row[0][0] for k, row in results.items()}
        )
        shares = np.array([row[at][1] for row in results.values() if not np.isnan(row[at][1])])
        n_within = np.count_nonzero(np.abs(shares - 0.9) <= 0.05)
        print(f"  coverage: median {np.median(shares):.1%}; {n_within} of {len(shares)} within 85% to 95%")


if __name__ == "__main__":
    main()
