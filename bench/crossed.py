"""Two crossed factors: python bench/crossed.py [insteval] [million]

insteval  lme4's 73,421 ratings, y ~ service + (1 | student) + (1 | lecturer), beside lmer and GPBoost
million   simulated rows with 50,000 × 20,000 levels, beside a tenth of each. Linux only

Times are processor seconds on one thread. The peers need `apt-get install r-cran-lme4` and `pip install
gpboost`.
"""

import argparse
import io
import resource
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from groupmtl import HierarchicalRegressor
from measuring import print_row, processor_seconds
from peers import mixed_model

SDS = (0.7, 0.5, 1.0)  # of the simulated tasks, items and noise
_REPEATS = 3  # of a fit that takes about a second, of which the fastest counts


def gpboost_fit(ratings: pd.DataFrame, method: str) -> tuple[np.ndarray, float]:
    """Its predictions and its fit's seconds. It has no REML, and maximises the likelihood."""
    import gpboost

    ids, X = ratings[["s", "d"]].to_numpy(), np.column_stack([np.ones(len(ratings)), ratings["x0"]])
    model = gpboost.GPModel(group_data=ids, matrix_inversion_method=method, num_parallel_threads=1)
    seconds = processor_seconds(lambda: model.fit(ratings["y"].to_numpy(float), X))
    return model.predict(group_data_pred=ids, X_pred=X)["mu"], seconds


def insteval() -> None:
    program = "write.csv(lme4::InstEval[c('y', 'service', 's', 'd')], row.names = FALSE)"
    text = subprocess.run(["Rscript", "-e", program], text=True, check=True, capture_output=True).stdout
    ratings = pd.read_csv(io.StringIO(text)).rename(columns={"service": "x0"})
    X, y, fits = ratings.drop(columns="y"), ratings["y"], {}
    for prior in ("classical", "learned"):
        model = HierarchicalRegressor(task_column="s", factors=["d"], varying=[], prior=prior)
        seconds = min(processor_seconds(lambda model=model: model.fit(X, y)) for _ in range(_REPEATS))
        fits[f"Hierarchical, {prior}"] = model.predict(X), seconds
    columns = {name: column.to_numpy() for name, column in ratings.items()}
    fits["lmer"] = mixed_model(columns, columns, "(1 | s) + (1 | d)", "gaussian")
    for method in ("cholesky", "iterative"):
        fits[f"GPBoost, {method}"] = gpboost_fit(ratings, method)

    print_row("Model", "Seconds", "Over the classical fit's", "Largest gap to lmer's fitted values")
    for name, (fitted, seconds) in fits.items():
        gap = np.abs(fitted - fits["lmer"][0]).max()
        print_row(name, f"{seconds:.3g}", f"{seconds / fits['Hierarchical, classical'][1]:.3g}", f"{gap:.1g}")


def simulated_fit(prior: str, n_rows: int) -> tuple[float, float, np.ndarray]:
    """The seconds, the process's peak in GB, and the deviations that were found."""
    rng, sizes = np.random.default_rng(0), (n_rows // 20, n_rows // 50)
    task, item = (rng.integers(size, size=n_rows) for size in sizes)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3))).add_prefix("x")
    levels = rng.normal(0, SDS[0], sizes[0])[task] + rng.normal(0, SDS[1], sizes[1])[item]
    y, X = rng.normal(X.sum(axis=1) + levels, SDS[2]), X.assign(task=task, item=item)
    model = HierarchicalRegressor(task_column="task", factors=["item"], prior=prior)
    model.set_params(varying=[] if prior == "classical" else "auto")
    seconds = processor_seconds(lambda: model.fit(X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    variances = model.variance_table()
    return seconds, peak, variances["sd"][np.isin(variances["feature"], ["(intercept)", ""])]


def million() -> None:
    print_row("Prior", "Rows", "Seconds", "Over the smaller's", "Peak GB", f"Deviations; the truth is {SDS}")
    for prior in ("classical", "learned"):
        times = []
        for n_rows in (100_000, 1_000_000):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, peak, sds = process.submit(simulated_fit, prior, n_rows).result()
            times.append(seconds)
            figures = (f"{each:.3g}" for each in (seconds, seconds / times[0], peak))
            print_row(prior, f"{n_rows:,}", *figures, ", ".join(f"{sd:.3f}" for sd in sds))


def main() -> None:
    sections = {"insteval": insteval, "million": million}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="by default both")
    chosen = parser.parse_args().sections or list(sections)
    if unknown := set(chosen) - set(sections):
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(sections)}")
    for name in chosen:
        sections[name]()


if __name__ == "__main__":
    main()
