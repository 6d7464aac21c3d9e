"""Hierarchical and AutoMTL beside their peers: python bench/league.py --data FOLDER [PART ...]

The peers' test losses are kept in bench/results, as they are slow to get. "speed" runs its peers afresh.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Memory
from sklearn.metrics import root_mean_squared_error
from sklearn.utils import Bunch

from groupmtl._estimator.registry import estimator_classes
from groupmtl._support.capabilities import CAPABILITIES
from groupmtl.datasets import make_bigmtl_regression, make_htemtl_classification
from measuring import print_row
from peers import PEERS, standardised
from r_data import TEXTBOOK, textbook
from real_data import LEAGUE, LEAGUE_SEEDS, league_loss, league_split, school, split

OURS = ("Hierarchical", "AutoMTL")
SINGLE = ("Independent", "GroupTraceNorm", "HTEMTL", "BiGMTL", "Hierarchical")
_kept = Memory(Path(__file__).with_name("results") / "league", verbose=0)


def fitted(name: str, data: Bunch, rows: Any = slice(None), **params: Any) -> Any:
    model = estimator_classes()[name + ("Classifier" if data.classify else "Regressor")]
    return model(random_state=0, unknown_task="ignore", **params).fit(
        data.X[rows], data.y[rows], task=data.task[rows]
    )


def held_out_loss(model: Any, data: Bunch) -> float:
    if data.classify:
        return league_loss(data, model.predict_proba(data.X_test, task=data.task_test)[:, 1])
    return league_loss(data, model.predict(data.X_test, task=data.task_test))


@_kept.cache
def _peer_loss(peer: str, data: Bunch) -> float:
    return league_loss(data, PEERS[peer](standardised(data))[0])


def _compare(cases: dict[str, list[Bunch]]) -> None:
    print_row("Case", *PEERS, *OURS, "AutoMTL over the best peer")
    rows = []
    for case, splits in cases.items():
        theirs = [np.mean([_peer_loss(peer, data) for data in splits]) for peer in PEERS]
        ours = [np.mean([held_out_loss(fitted(name, data), data) for data in splits]) for name in OURS]
        rows.append(np.array([*theirs, *ours]) / min(theirs))
        print_row(case, *theirs, *ours, rows[-1][-1])
    print_row("Over the best peer: geometric mean", *np.exp(np.log(rows).mean(axis=0)), "")
    print_row("Over the best peer: worst", *np.max(rows, axis=0), "")


def league(folder: Path) -> None:
    """Mean test RMSE, or log loss on Landmine."""
    _compare({case: [league_split(case, folder, seed) for seed in LEAGUE_SEEDS] for case in LEAGUE})


def small(folder: Path) -> None:
    """The same on R's textbook data, with half of each task's rows for training."""
    _compare({name: [split(textbook(name), 0.5, seed) for seed in LEAGUE_SEEDS] for name in TEXTBOOK})


def grouped(folder: Path) -> None:
    """The two papers' synthetic problems: mean test MSE on the poster's, and log loss on HTEMTL's."""
    print_row("Problem", *SINGLE, "AutoMTL", "AutoMTL over the best")
    for label, make, seeds in (
        ("poster", make_bigmtl_regression, 5),
        ("HTEMTL", make_htemtl_classification, 2),
    ):
        splits = [Bunch(**make(random_state=seed), classify=label == "HTEMTL") for seed in range(seeds)]
        power = 1 if label == "HTEMTL" else 2
        losses = [
            np.mean([held_out_loss(fitted(name, data), data) ** power for data in splits])
            for name in (*SINGLE, "AutoMTL")
        ]
        print_row(label, *losses, losses[-1] / min(losses[:-1]))


def rivals(folder: Path) -> None:
    """The papers' comparison methods on the league's three smallest cases: mean test loss of two seeds."""
    cases = ("parkinsons", "sarcos", "landmine")
    print_row("Model", *cases)
    splits = [[league_split(case, folder, seed) for seed in range(2)] for case in cases]
    for name in ("AutoMTL", *(name for name, row in CAPABILITIES.items() if row.module != "groupmtl")):
        print_row(
            name, *(np.mean([held_out_loss(fitted(name, data), data) for data in each]) for each in splits)
        )


def _quarters(data: Bunch) -> Iterator[np.ndarray]:
    """Each quarter of the tasks in turn."""
    yield from np.array_split(np.random.default_rng(0).permutation(np.unique(data.task)), 4)


def intervals(folder: Path) -> None:
    """The share of held-out rows within 90% intervals, and their mean width."""
    print_row("Case", "Model", "Known tasks", "width", "Unseen tasks", "width")
    for case in ("school-75", "computer"):
        data = league_split(case, folder, 0)
        for name in OURS:
            figures = []
            for unseen in _quarters(data):
                model = fitted(name, data, ~np.isin(data.task, unseen))
                low, high = model.predict_interval(data.X_test, task=data.task_test).T
                inside, new = (low <= data.y_test) & (data.y_test <= high), np.isin(data.task_test, unseen)
                figures.append([each[rows].mean() for rows in (~new, new) for each in (inside, high - low)])
            print_row(case, name, *np.mean(figures, axis=0))


def new_tasks(folder: Path) -> None:
    """School. Three quarters of the tasks are fitted whole; the rest are added from 5 rows, and tested on
    their other rows. RMSE, averaged over the quarters."""
    whole = school(folder)
    few = split(whole, 5, 0)
    print_row("Model", "add_tasks", "Population model", "Those rows alone")
    for name in (*SINGLE[1:], "AutoMTL"):
        errors = []
        for unseen in _quarters(whole):
            given, test = np.isin(few.task, unseen), np.isin(few.task_test, unseen)
            model = fitted(name, whole, ~np.isin(whole.task, unseen))
            X, task = few.X_test[test], few.task_test[test]
            population = model.predict(X, task=task)
            model.add_tasks(few.X[given], few.y[given], task=few.task[given])
            alone = fitted("Independent", few, given).predict(X, task=task)
            predictions = model.predict(X, task=task), population, alone
            errors.append([root_mean_squared_error(few.y_test[test], each) for each in predictions])
        print_row(name, *np.mean(errors, axis=0))


def speed(folder: Path) -> None:
    """Seconds to fit School at 75%, seed 0: ours are medians of three fits, the peers' one fit."""
    data = league_split("school-75", folder, 0)
    seconds = {}
    print_row("Model", "Seconds", "Test RMSE")
    for name in OURS:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            model = fitted(name, data)
            times.append(time.perf_counter() - start)
        seconds[name] = statistics.median(times)
        print_row(name, seconds[name], held_out_loss(model, data))
    for peer in ("lme4 slopes", "GPBoost slopes"):
        predictions, took = PEERS[peer](standardised(data))
        print_row(peer, took, league_loss(data, predictions))
        print(", ".join(f"{name} is {took / seconds[name]:.1f} times as fast" for name in OURS))


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__.replace("_", "-"): part
    for part in (league, small, grouped, rivals, intervals, new_tasks, speed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of docs/league.md")
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], default=[], help="all of them by default")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        print(f"\n{name}: {' '.join(str(PARTS[name].__doc__).split())}")
        PARTS[name](options.data)


if __name__ == "__main__":
    main()
