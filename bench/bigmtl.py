"""BiGMTL's figures, as docs/bigmtl.md reports them."""

import argparse
import time
import timeit
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import groupmtl
from bigmtl_numpy import unrolled_hypergradient
from groupmtl import BiGMTLRegressor, GroupTraceNormRegressor
from groupmtl._data import RowData
from groupmtl._data.problem import Setting
from groupmtl._families import Gaussian
from groupmtl._input import read_training
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads
from groupmtl.datasets import make_bigmtl_regression
from real_data import LEAGUE, LEAGUE_SEEDS, league_loss, league_split

PAPER = {"fit_intercept": False, "share_mean": False, "standardize": False}
OUTER_STEPS = INNER_STEPS = 500
# The generator's arguments, beside the poster's own problem.
VARIANTS = {
    "poster": {},
    "10 + 10 rows, as X and X_val": {"n_train": 10, "n_val": 10},
    "14 rows, noise 0.25": {"n_train": 14, "noise_variance": 0.25},
    "60 features, 40 rows": {"n_features": 60, "n_train": 40},
    "groups of 40, 15 and 5": {"group_sizes": (40, 15, 5)},
    "5 groups of 20, 12 rows": {"group_sizes": (20,) * 5, "ranks": (2,) * 5, "n_train": 12},
    "one group of rank 3": {"group_sizes": (30,), "ranks": (3,)},
}


def fit(model, data):
    held_out = {name: data[name] for name in ("X_val", "y_val", "task_val") if len(data.get("y_val", ()))}
    return model.fit(data.X, data.y, task=data.task, **held_out)


def best_time(work, repeats):
    return min(timeit.repeat(work, number=1, repeat=repeats))


def accuracy(name, variant, **params):
    rows = []
    for seed in range(10):
        data = make_bigmtl_regression(random_state=seed, **variant)
        models = [
            BiGMTLRegressor(max_groups=6, **PAPER, **params, random_state=seed),
            GroupTraceNormRegressor(known_groups=data.groups, **PAPER, random_state=seed),
            GroupTraceNormRegressor(**PAPER, random_state=seed),
        ]
        errors = [
            np.square(fit(model, data).predict(data.X_test, task=data.task_test) - data.y_test).mean()
            for model in models
        ]
        labels = models[0].task_groups()
        rows.append([adjusted_rand_score(data.groups, labels), labels.max() == data.groups.max(), *errors])
    rand, counted, ours, oracle, single = np.mean(rows, axis=0)
    print(
        f"{name:30} Rand index {rand:.3f}, right number on {10 * counted:.0f} of 10 seeds; MSE {ours:.3f}, "
        f"true groups {oracle:.3f} (ratio {ours / oracle:.3f}), one trace norm {single:.3f}",
        flush=True,
    )


def synthetic(_):
    for name, variant in VARIANTS.items():
        accuracy(name, variant)


def unrolled(_):
    accuracy("poster, unrolled", {}, hypergradient="unrolled")


def speed(_):
    data, lam, eps = make_bigmtl_regression(random_state=0), 2.0, 1e-3
    theta = np.random.default_rng(0).dirichlet(np.ones(6), size=30)
    halves, problems = [], []
    for half in np.split(np.arange(600).reshape(30, 20), 2, axis=1):
        halves += [data.X[half], data.y[half]]
        X, y, task = (data[name][half.ravel()] for name in ("X", "y", "task"))
        observed = read_training(X, y, None, task, classify=False, name="bench")[1]
        problems.append(RowData.read(observed, 30, Gaussian(), False).problems(Setting(**PAPER))[0].native)

    def in_numpy():
        return unrolled_hypergradient(*halves, theta, lam, eps, INNER_STEPS)

    def in_cpp():
        return core.unrolled_hypergradient(*problems, theta, lam, eps, INNER_STEPS, [])

    np.testing.assert_allclose(in_cpp()[1], in_numpy()[1], atol=1e-4 * np.abs(in_numpy()[1]).max())
    baseline = best_time(in_numpy, 7)
    print(f"one hypergradient in NumPy: {baseline:.3f} s, so {OUTER_STEPS * baseline:.0f} s for a fit")
    for threads in (1, 2):
        with kernel_threads(threads):
            one = best_time(in_cpp, 7)
            model = BiGMTLRegressor(lam=lam, max_groups=6, **PAPER, random_state=0)
            whole = best_time(lambda model=model: fit(model, data), 5)
        print(
            f"{threads} thread(s): one unrolled hypergradient {one:.3f} s ({baseline / one:.2f}x), "
            f"a whole fit {whole:.3f} s ({OUTER_STEPS * baseline / whole:.0f}x)"
        )


def growth(_):
    for size in (100, 1_000, 10_000):
        data = make_bigmtl_regression(group_sizes=(size,) * 3, n_test=0, random_state=0)
        model = BiGMTLRegressor(lam=0.6 * np.sqrt(size), **PAPER, random_state=0)
        seconds = best_time(lambda model=model, data=data: fit(model, data), 1)
        rand = adjusted_rand_score(data.groups, model.task_groups())
        print(f"{3 * size:6,} tasks: {seconds:.1f} s, Rand index {rand:.3f}", flush=True)


def real(options):
    if options.data is None:
        raise SystemExit("The real data need --data.")
    for case in options.cases:
        for name in ("GroupTraceNorm", "BiGMTL"):
            losses, sizes, start = [], [], time.perf_counter()
            for seed in LEAGUE_SEEDS:
                data = league_split(case, options.data, seed)
                kind = getattr(groupmtl, name + ("Classifier" if data.classify else "Regressor"))
                model = fit(kind(random_state=seed), data)
                if data.classify:
                    prediction = model.predict_proba(data.X_test, task=data.task_test)[:, 1]
                else:
                    prediction = model.predict(data.X_test, task=data.task_test)
                losses.append(league_loss(data, prediction))
                sizes.append("+".join(map(str, np.bincount(model.task_groups()))))
            seconds = (time.perf_counter() - start) / len(losses)
            print(f"{case:11} {name:15} loss {np.mean(losses):.4f}, {seconds:.1f} s, groups of", *sizes)
            whole = fit(kind(random_state=0), LEAGUE[case][0](options.data)).task_groups()
            print(f"{'':27} groups on all rows: {''.join(map(str, whole))}", flush=True)


def main():
    parts = {part.__name__: part for part in (synthetic, unrolled, speed, growth, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="the folder of data files, for `real`")
    parser.add_argument("--cases", nargs="+", default=["parkinsons", "landmine"], help="for `real`")
    options = parser.parse_args()
    parts[options.part](options)


if __name__ == "__main__":
    main()
