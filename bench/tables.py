"""Our models beside lme4 on the everyday tables: python bench/tables.py --data FOLDER [TABLE ...]

A cell is the test loss, and the fit's processor seconds on one thread. Our models are told only the columns'
roles. The peers' figures are kept in bench/results, so quote ratios of time only from a run with --afresh.
"""

from dataclasses import replace
from typing import Any

import groupmtl
from measuring import Figures, kept, print_figures, print_ratios, print_row, processor_seconds, read_options
from table_data import Table, read_table, table_roles
from table_peers import lme4_on_table

OURS = ("Hierarchical", "AutoMTL")
PEERS = {"intercepts": False, "slopes": True}


def ours(name: str, table: Table, **params: Any) -> Figures:
    roles = {"task_column": table.task}
    if table.factors:
        roles["factors"] = table.factors
    if table.time:
        roles["time_column"] = table.time
    if table.family == "count":
        roles |= {"family": "negative_binomial", "exposure_column": table.exposure}
    classify = table.family == "binary"
    estimator = getattr(groupmtl, name + ("Classifier" if classify else "Regressor"))
    model = estimator(**roles, **params, random_state=0, unknown_task="ignore")
    X, X_test = table.train.drop(columns="y"), table.test.drop(columns="y")
    seconds = processor_seconds(lambda: model.fit(X, table.train["y"]))
    return Figures(
        table.loss(model.predict_proba(X_test)[:, 1] if classify else model.predict(X_test)), seconds
    )


def print_means(results: dict[str, dict[str, Figures]], models: list[str], in_time: set[str]) -> None:
    peers = [name for name in models if name in PEERS]
    for model in (name for name in models if name in OURS):
        if peers:
            print_ratios(
                f"{model}'s loss over the best of lme4's {' and '.join(peers)}, on tables not in time order",
                {
                    name: row[model].loss / min(row[peer].loss for peer in peers)
                    for name, row in results.items()
                    if name not in in_time
                },
            )
        if "slopes" in peers:
            print_ratios(
                f"{model}'s time over that of lme4's slopes",
                {name: row[model].seconds / row["slopes"].seconds for name, row in results.items()},
            )
    if set(OURS) <= set(models):
        print_ratios(
            "AutoMTL's loss over Hierarchical's",
            {name: row["AutoMTL"].loss / row["Hierarchical"].loss for name, row in results.items()},
        )


def main() -> None:
    options = read_options(__doc__, [*PEERS, *OURS], no_drift="give no time_column, as lme4 has none")
    roles, results = table_roles(options.data), {}
    print_row("Table", *(f"lme4 {name}" if name in PEERS else name for name in options.models))
    for name in (name for name in options.names or roles if name not in options.skip):
        table = read_table(options.data, name)
        results[name] = {
            model: kept(lme4_on_table, table, PEERS[model], afresh=options.afresh)
            if model in PEERS
            else ours(model, replace(table, time=None) if options.no_drift else table)
            for model in options.models
        }
        print_figures(name, results[name])
    print_means(results, options.models, {name for name in roles if roles[name]["time"]})


if __name__ == "__main__":
    main()
