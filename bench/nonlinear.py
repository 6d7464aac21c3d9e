"""Curves and trees beside their peers: python bench/nonlinear.py --data FOLDER [--models ...] [SET ...]

A set is one of the everyday tables, the small sets of the league or the sets with many targets, and "tables",
"small" and "targets" name all of a kind. A cell is AutoMTL's test loss, and its processor seconds on one
thread. CatBoost's defaults run beside it on the tables, for their time. The best peers' losses are recorded
below; docs/nonlinear.md gives their settings.
"""

from pathlib import Path

import numpy as np

from groupmtl import AutoMTLRegressor
from league import fitted, held_out_loss
from measuring import Figures, print_figures, print_ratios, print_row, processor_seconds, read_options
from r_data import textbook
from real_data import LEAGUE_SEEDS, split
from table_data import Table, read_table
from tables import ours
from target_data import measure, read_targets

MODELS = {"linear": None, "curves": "curves", "trees": "trees"}
# The loss of the best peer, and then that of lme4 with splines.
TABLES = {
    "egsingle": (0.69744, 0.72525),
    "star": (32.577, 32.577),
    "insteval": (1.2017, 1.2017),
    "males": (0.38027, 0.38027),
    "airfare": (0.095608, 0.095608),
    "txhousing": (0.19001, 0.25203),
    "sacramento": (0.30492, 0.30492),
    "hotel": (0.13324, 0.19178),
    "remifentanil": (0.2124, 0.27997),
    "oats": (13.543, 13.544),
    "immunisation": (0.62471, 0.63256),
    "muscatine": (0.43044, 0.43068),
    "taxi": (0.26306, 0.26826),
    "climbers": (0.29325, 0.29676),
    "ticks": (1.8962, 1.9419),
    "doctor": (2.2298, 2.2307),
    "patents": (2.7792, 2.7792),
    "motorcycles": (0.29843, 0.29843),
}
SMALL = {
    "sleepstudy": 33.2219,
    "cake": 5.0968,
    "Orthodont": 1.5169,
    "Oxboys": 0.9632,
    "BodyWeight": 5.4188,
    "Milk": 0.2717,
    "Dialyzer": 4.1305,
    "Soybean": 0.2164,
    "Machines": 3.5314,
    "MathAchieve": 6.0763,
    "ChickWeight": 16.3302,
    "airquality": 17.4479,
    "nlschools": 6.6331,
    "Sitka": 0.2377,
    "epil": 0.6499,
    "Boston": 3.4698,
    "Cars93": 5.6271,
    "bacteria": 0.4668,
    "birthwt": 0.6038,
}
TARGETS = {
    "andro": 0.3976,
    "atp1d": 0.4171,
    "gdsc": 0.8566,
    "jura": 0.6118,
    "mice": 0.9932,
    "oes97": 0.4758,
    "wq": 0.9046,
}
KINDS = {"tables": {name: best for name, (best, _) in TABLES.items()}, "small": SMALL, "targets": TARGETS}


def catboost(table: Table) -> Figures:
    import catboost

    categories = [table.task, *table.factors, *table.labels]
    X, X_test = (
        rows[table.numbers].join(rows[categories].astype(object).map(str))
        for rows in (table.train, table.test)
    )
    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False, "cat_features": categories}
    if table.family == "binary":
        model = catboost.CatBoostClassifier(**options)
        seconds = processor_seconds(lambda: model.fit(X, table.train["y"]))
        return Figures(table.loss(model.predict_proba(X_test)[:, 1]), seconds)
    model = catboost.CatBoostRegressor(
        loss_function="Poisson" if table.family == "count" else "RMSE", **options
    )
    known, new = (rows[table.exposure] if table.exposure else None for rows in (table.train, table.test))
    rates = table.train["y"] / (1 if known is None else known)
    seconds = processor_seconds(lambda: model.fit(X, rates, sample_weight=known))
    return Figures(table.loss(model.predict(X_test) * (1 if new is None else new)), seconds)


def on_small(name: str, nonlinear: str | None) -> Figures:
    """Means over the league's splits."""
    splits, models = [split(textbook(name), 0.5, seed) for seed in LEAGUE_SEEDS], []
    seconds = processor_seconds(
        lambda: models.extend(fitted("AutoMTL", each, nonlinear=nonlinear) for each in splits)
    )
    return Figures(float(np.mean([*map(held_out_loss, models, splits)])), seconds / len(splits))


def figures(folder: Path, name: str, model: str) -> Figures:
    if name in SMALL:
        return on_small(name, MODELS[model])
    if name in TARGETS:
        return measure(AutoMTLRegressor(nonlinear=MODELS[model], random_state=0), read_targets(folder, name))
    table = read_table(folder, name)
    if model == "CatBoost":
        return catboost(table)
    return ours("AutoMTL", table, nonlinear=MODELS[model])


def main() -> None:
    options = read_options(__doc__, [*MODELS, "CatBoost"])
    for kind, best in KINDS.items():
        names = [
            name for name in best if {name, kind} & {*(options.names or KINDS)} and name not in options.skip
        ]
        models = [model for model in options.models if model in MODELS or kind == "tables"]
        if not names:
            continue
        print_row(kind, *models)
        rows = {}
        for name in names:
            rows[name] = {model: figures(options.data, name, model) for model in models}
            print_figures(name, rows[name])
        for model in (each for each in models if each in MODELS):
            losses = {name: row[model].loss for name, row in rows.items()}
            print_ratios(f"{model} over the best peer", {name: losses[name] / best[name] for name in names})
            if kind == "tables":
                print_ratios(
                    f"{model} over lme4 with splines",
                    {name: losses[name] / TABLES[name][1] for name in names},
                )
            if "CatBoost" in models:
                times = {name: row[model].seconds / row["CatBoost"].seconds for name, row in rows.items()}
                print_ratios(f"The time of {model} over CatBoost's", times)


if __name__ == "__main__":
    main()
