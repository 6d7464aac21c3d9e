"""BiGMTL's figures, as docs/bigmtl.md reports them."""

import argparse
import itertools
import time
import timeit
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import groupmtl
from bigmtl_numpy import implicit_descent, unrolled_hypergradient
from groupmtl import BiGMTLRegressor, GroupTraceNormRegressor
from groupmtl._data import RowData
from groupmtl._data.folds import deal_halves
from groupmtl._data.problem import Setting
from groupmtl._families import Gaussian
from groupmtl._input import read_training
from groupmtl._solvers import bilevel
from groupmtl._solvers.fit import Fit
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads
from groupmtl.datasets import make_bigmtl_regression
from real_data import LEAGUE, LEAGUE_SEEDS, league_loss, league_split

PAPER = {"fit_intercept": False, "share_mean": False, "standardize": False}
OUTER_STEPS = INNER_STEPS = 500  # the poster's
FIT_STEPS = 40  # our outer steps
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


def best_time(work, repeats, timer=time.perf_counter):
    return min(timeit.repeat(work, number=1, repeat=repeats, timer=timer))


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


def in_turns(*works, rounds=9):
    """Each one's least processor time on one thread."""
    with threadpool_limits(1), kernel_threads(1):
        return np.min(
            [[best_time(work, 2, time.process_time) for work in works] for _ in range(rounds)], axis=0
        )


def report(name, baseline, ours, remark):
    times = f"NumPy {1e3 * baseline:6.1f} ms, ours {1e3 * ours:6.1f} ms"
    print(f"{name:30} {times}, {baseline / ours:4.1f}×; {remark}", flush=True)


def row_data(X, y, task):
    observed = read_training(X, y, None, task, classify=False, name="bench")[1]
    return RowData.read(observed, task.max() + 1, Gaussian(), False)


def unrolled_speed(data, lam, eps):
    theta = np.random.default_rng(0).dirichlet(np.ones(6), size=30)
    halves, problems = [], []
    for half in np.split(np.arange(600).reshape(30, 20), 2, axis=1):
        halves += [data.X[half], data.y[half]]
        rows = row_data(*(data[name][half.ravel()] for name in ("X", "y", "task")))
        problems.append(rows.problems(Setting(**PAPER))[0].native)

    def in_numpy():
        return unrolled_hypergradient(*halves, theta, lam, eps, INNER_STEPS)

    def in_cpp():
        return core.unrolled_hypergradient(*problems, theta, lam, eps, INNER_STEPS, [])

    expected = in_numpy()[1]
    error = np.abs(in_cpp()[1] - expected).max() / np.abs(expected).max()
    assert error < 1e-4
    baseline, ours = in_turns(in_numpy, in_cpp)
    report("one unrolled hypergradient", baseline, ours, f"the gradients differ by {error:.0e}")
    return baseline


def implicit_speed(data, lam, eps, rounds):
    """The outer steps of a fit, from the start that a fit would take if it proposed the true groups."""
    rows, setting, n_tasks = row_data(data.X, data.y, data.task), Setting(**PAPER), len(data.groups)
    W = fit(GroupTraceNormRegressor(lam=lam, eps=eps, **PAPER), data).coef_
    theta, point = (np.eye(3)[data.groups] + 1 / 3) / 2, np.pad(W, (0, 1))
    whole = Fit.start(rows, setting)
    strengths = lam / np.sqrt(2), eps, 0.04 * np.linalg.norm(W, 2)
    X, y = data.X.reshape(n_tasks, -1, W.shape[1]), data.y.reshape(n_tasks, -1)

    def in_numpy():
        masks = deal_halves(data.task, np.random.RandomState(0))
        return implicit_descent(X, y, masks, theta, W, *strengths, bilevel.INNER_TOL, FIT_STEPS)

    def in_cpp():
        gradient = bilevel.on_fresh_halves(
            bilevel.Implicit(*strengths, [point]), whole, 3, np.random.RandomState(0)
        )
        return core.descend_memberships(theta, gradient, FIT_STEPS, True)

    def upper_objective(found):
        """On other splits, solved exactly."""
        splits = itertools.islice(bilevel.fresh_splits(rows, setting, np.random.RandomState(1)), 10)
        pairs = ([problem.native for problem in split[0]] for split in splits)
        return np.mean(
            [core.implicit_hypergradient(*pair, found, *strengths, point, 1e-9)[0] for pair in pairs]
        )

    remark = f"upper objectives {upper_objective(in_numpy()):.2f} and {upper_objective(in_cpp()):.2f}"
    report(f"{FIT_STEPS} implicit steps, {n_tasks} tasks", *in_turns(in_numpy, in_cpp, rounds=rounds), remark)


def speed(_):
    data, lam, eps = make_bigmtl_regression(random_state=0), 2.0, 1e-3
    posters_fit = OUTER_STEPS * unrolled_speed(data, lam, eps)
    implicit_speed(data, lam, eps, rounds=9)
    implicit_speed(make_bigmtl_regression(group_sizes=(100,) * 3, random_state=0), 6.0, eps, rounds=3)
    model = BiGMTLRegressor(lam=lam, max_groups=6, **PAPER, random_state=0)
    (whole,) = in_turns(lambda: fit(model, data))
    print(f"a whole fit: {1e3 * whole:.0f} ms, and {posters_fit:.0f} s for the poster's in NumPy")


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
