"""How often the 95% interval of `population_table` holds the true effect, and how wide it is, beside lme4's.

    python bench/coverage.py [DESIGN...] [--sets 1000] [--methods learned classical lme4]

lme4 is told which effects vary, and so is the classical prior. The learned prior is at its defaults, and has
to find that out. lme4 needs `apt-get install r-cran-lmertest`, and its intervals are cached. With 1,000 data
sets a coverage has a standard error of 0.7 points.
"""

import argparse
import hashlib
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

from groupmtl import HierarchicalClassifier, HierarchicalRegressor

EFFECT = 0.6  # of x, in every design
METHODS = ("learned", "classical", "lme4")
COVERS, WIDER = (0.93, 0.97), 1.1  # the targets
Generator = np.random.Generator


@dataclass(frozen=True)
class Design:
    """`draw` gives the columns y, x and task, any further ids and covariates, and perhaps weight."""

    draw: Callable[[Generator], pd.DataFrame]
    formula: str
    family: str = "gaussian"  # R's name
    params: dict[str, Any] = field(default_factory=dict)
    varying: tuple[str, ...] = ()

    def rows(self, seed: int) -> pd.DataFrame:
        return self.draw(np.random.default_rng(seed))


def _clusters(rng: Generator, n: int, fewest: int, most: int, sd: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Half the clusters are treated. Also gives the margins."""
    task = np.repeat(np.arange(n), rng.integers(fewest, most + 1, n))
    return pd.DataFrame({"task": task, "x": task % 2.0}), EFFECT * (task % 2) + rng.normal(0, sd, n)[task]


def cluster_trial(rng: Generator, n: int) -> pd.DataFrame:
    """Five idle covariates, of which one describes the cluster."""
    rows, margins = _clusters(rng, n, 5, 15, 0.5)
    idle = {f"z{j}": rng.normal(size=len(rows)) for j in range(4)} | {"z4": rng.normal(size=n)[rows.task]}
    return rows.assign(**idle, y=rng.normal(margins))


def random_slopes(rng: Generator) -> pd.DataFrame:
    task = np.repeat(np.arange(20), 10)
    x, (level, slope) = rng.normal(1, 1, len(task)), rng.normal(size=(2, 20))[:, task]
    y = rng.normal(level + (EFFECT + 0.15 * level + 0.4 * slope) * x)
    return pd.DataFrame({"task": task, "x": x, "y": y})


def within(rng: Generator) -> pd.DataFrame:
    """Rows are treated at random, and the effect is the same in every task. That of z0 is not."""
    task = np.repeat(np.arange(20), 12)
    x, (z0, z1, z2) = rng.integers(2, size=len(task)) * 1.0, rng.normal(size=(3, len(task)))
    level, slope = rng.normal(size=(2, 20))[:, task]
    y = rng.normal(EFFECT * x + level + (1 + 0.5 * slope) * z0)
    return pd.DataFrame({"task": task, "x": x, "z0": z0, "z1": z1, "z2": z2, "y": y})


def crossed(rng: Generator) -> pd.DataFrame:
    """20 subjects each meet about half of 16 items, and the treatment is the item's."""
    task, item = np.nonzero(rng.random((20, 16)) < 0.5)
    y = rng.normal(EFFECT * (item % 2) + rng.normal(0, 0.7, 20)[task] + rng.normal(0, 0.5, 16)[item])
    return pd.DataFrame({"task": task, "item": item, "x": item % 2.0, "y": y})


def binary(rng: Generator) -> pd.DataFrame:
    rows, margins = _clusters(rng, 30, 5, 15, 0.8)
    return rows.assign(y=rng.binomial(1, expit(margins - 0.5)))


def counts(rng: Generator) -> pd.DataFrame:
    rows, margins = _clusters(rng, 30, 3, 7, 0.5)
    return rows.assign(y=rng.poisson(np.exp(margins + 0.5)))


def weighted_means(rng: Generator) -> pd.DataFrame:
    """Each row is the mean of `weight` values, and x varies within tasks."""
    task = np.repeat(np.arange(20), 5)
    x, weight = rng.normal(size=len(task)), rng.integers(5, 500, len(task))
    y = rng.normal(EFFECT * x + rng.normal(0, 0.5, 20)[task], 5 / np.sqrt(weight))
    return pd.DataFrame({"task": task, "x": x, "weight": weight, "y": y})


_PLAIN, _TRIAL = "y ~ x + (1 | task)", "y ~ x + z0 + z1 + z2 + z3 + z4 + (1 | task)"
DESIGNS = {
    **{f"trial_{n}": Design(partial(cluster_trial, n=n), _TRIAL) for n in (10, 20, 100)},
    "slopes": Design(random_slopes, "y ~ x + (1 + x | task)", varying=("x",)),
    "within": Design(within, "y ~ x + z0 + z1 + z2 + (1 + z0 | task)", varying=("z0",)),
    "crossed": Design(crossed, _PLAIN + " + (1 | item)", params={"factors": ["item"]}),
    "binary": Design(binary, _PLAIN, "binomial"),
    "counts": Design(counts, _PLAIN, "poisson", {"family": "poisson"}),
    "means": Design(weighted_means, _PLAIN, params={"weight_kind": "precision"}),
}


def our_bounds(design: Design, prior: str, seed: int) -> tuple[float, float]:
    rows = design.rows(seed)
    y, weight = rows.pop("y"), rows.pop("weight") if "weight" in rows else None
    model = HierarchicalClassifier if design.family == "binomial" else HierarchicalRegressor
    varying = list(design.varying) if prior == "classical" else "auto"
    estimator = model(task_column="task", prior=prior, varying=varying, **design.params)
    with warnings.catch_warnings(action="ignore"):
        table = estimator.fit(rows, y, weight).population_table()
    at = list(table["feature"]).index("x")
    return table["lower"][at], table["upper"][at]


def lme4_bounds(name: str, n_sets: int, cache: Path) -> np.ndarray:
    """One R process fits all the sets that the cache lacks. A changed design or script gets a new file."""
    design, script = DESIGNS[name], Path(__file__).with_suffix(".R")
    key = design.formula + design.family + design.rows(0).round(8).to_csv() + script.read_text()
    path = cache / f"coverage-{name}-{hashlib.sha256(key.encode()).hexdigest()[:10]}.txt"
    bounds = np.loadtxt(path, ndmin=2) if path.exists() else np.empty((0, 2))
    if len(bounds) < n_sets:
        rows = pd.concat(design.rows(seed).assign(set=seed) for seed in range(len(bounds), n_sets))
        with tempfile.TemporaryDirectory() as folder:
            given, found = Path(folder, "rows.csv"), Path(folder, "bounds.txt")
            rows.assign(weight=rows.get("weight", 1)).to_csv(given, index=False)
            subprocess.run(["Rscript", script, design.formula, design.family, given, found], check=True)
            bounds = np.vstack([bounds, np.loadtxt(found, ndmin=2)])
        cache.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, bounds)
    return bounds[:n_sets]


def figures(bounds: np.ndarray) -> tuple[float, float]:
    """The coverage, for which a failed fit is a miss, and the mean width."""
    lower, upper = bounds.T
    return float(np.mean((lower <= EFFECT) & (upper >= EFFECT))), float(np.nanmean(upper - lower))


def misses(found: dict[str, tuple[float, float]]) -> list[str]:
    covering = {method for method, (coverage, _) in found.items() if COVERS[0] <= coverage <= COVERS[1]}
    ours = [method for method in found if method != "lme4"]
    return [f"{method} coverage" for method in ours if method not in covering] + [
        f"{method} width"
        for method in ours
        if {method, "lme4"} <= covering and found[method][1] > WIDER * found["lme4"][1]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "designs", nargs="*", metavar="DESIGN", help=f"of {', '.join(DESIGNS)}; by default all"
    )
    parser.add_argument("--sets", type=int, default=1000, help="data sets for each design")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cache", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--jobs", type=int, default=1, help="processes for our fits")
    given = parser.parse_args()
    if unknown := set(given.designs) - set(DESIGNS):
        parser.error(f"no design {', '.join(sorted(unknown))}; there are {', '.join(DESIGNS)}")

    print(f"Coverage (mean width) of 95% intervals, over {given.sets:,} data sets\n")
    print("| Design |", " | ".join(given.methods), "| Missed targets |")
    print("| --- " * (len(given.methods) + 2) + "|")
    for name in given.designs or DESIGNS:
        found = {}
        for method in given.methods:
            if method == "lme4":
                bounds = lme4_bounds(name, given.sets, given.cache)
            else:
                fits = (delayed(our_bounds)(DESIGNS[name], method, seed) for seed in range(given.sets))
                bounds = np.array(Parallel(given.jobs)(fits))
            found[method] = figures(bounds)
        cells = (f"{coverage:.1%} ({width:.3f})" for coverage, width in found.values())
        print(f"| {name} |", " | ".join(cells), f"| {', '.join(misses(found))} |", flush=True)


if __name__ == "__main__":
    main()
