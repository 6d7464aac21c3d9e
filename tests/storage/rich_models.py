"""Saved models of many shapes, each beside the answers that the release which wrote it gave.

Run `python -m storage.rich_models` in tests/ before a release. It uses public names alone.
Earlier releases' files stay as they are, and so must the data of the cases.
"""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch

import groupmtl as g

SAVED = Path(__file__).parent / "saved"
N_ADDED = 2  # tasks added before saving, where a case asks for them; as many again are added after loading


def draw(n_tasks, n_rows, labels, noisy=False):
    """Two groups of tasks with opposite slopes, on features of unlike units and origins."""
    rng = np.random.RandomState(0)
    task = np.repeat(np.arange(n_tasks), n_rows)
    X, arm = rng.standard_normal((len(task), 3)), rng.randint(3, size=len(task))
    coef = np.where(np.arange(n_tasks)[:, None] % 2, [2.0, -1.5, 0.0], [-1.0, 0.0, 2.0])
    coef += 0.2 * rng.standard_normal(coef.shape)
    noise = np.where(noisy & (task % 5 == 0), 2.5, 0.4) * rng.standard_normal(len(task))
    y = (X * coef[task]).sum(axis=1) + 0.5 * arm + rng.standard_normal(n_tasks)[task] + noise
    if labels:
        y = np.array(labels)[np.digitize(y, np.quantile(y, np.linspace(0, 1, len(labels) + 1)[1:-1]))]
    frame = pd.DataFrame(X * [1, 10, 0.1] + [0, 50, 0], columns=["dose", "age", "größe"])
    return frame.assign(arm=np.array(["a", "b", "c"], dtype=object)[arm]), y, task


def long(model, ids=lambda t: t, n_tasks=6, n_rows=15, labels=None, added=False, noisy=False, width=None):
    X, y, task = draw(n_tasks + 2 * N_ADDED, n_rows, labels, noisy)
    if width:
        X = sparse.csr_array(np.pad(X.to_numpy()[:, :3].astype(float), ((0, 0), (0, width - 3))))
    elif model.task_column:
        X.insert(1, model.task_column, ids(task))

    def part(chosen):
        named = {} if model.task_column else {"task": ids(task[chosen])}
        return Bunch(X=X[chosen], y=y[chosen], named=named)

    saved, probed = n_tasks + N_ADDED * added, np.arange(len(y)) % n_rows < 2
    later = task >= n_tasks + N_ADDED
    return Bunch(
        model=model,
        training=part(task < n_tasks),
        added=part((task >= n_tasks) & ~later) if added else None,
        later=part(later),
        known=part(probed & (task < saved)),
        unseen=part(probed & later),
    )


def wide(model, labels=None):
    X, _, _ = draw(1, 40, None)
    rng = np.random.RandomState(1)
    y = (X.iloc[:, :3] / [1, 10, 0.1] - [0, 5, 0]) @ rng.standard_normal((3, 7)) + rng.standard_normal(
        (40, 7)
    )
    y = ((y > 0) * 1.0 if labels else y).mask(rng.random_sample(y.shape) < 0.15).add_prefix("y")
    training, later = (Bunch(X=X, y=each, named={}) for each in (y.iloc[:, :5], y.iloc[:, 5:]))
    known = Bunch(X=X[:4], named={})
    return Bunch(model=model, training=training, added=None, later=later, known=known, unseen=None)


def everyday(model, kind="numbers"):
    """Rows of a curved effect in time, with an item that is crossed with the sites, and with holes."""
    case = long(model, text, n_tasks=12, n_rows=40, added=True)
    for part in (case.training, case.added, case.later, case.known, case.unseen):
        row = part.X.index.to_numpy()
        item, week = row * 7 % 9, row % 40
        y = part.y + item / 3 + 3 * np.abs(part.X["dose"]).to_numpy() + 2 * np.sin(week / 6 + row // 40)
        part.X = part.X.assign(
            item=text(item), week=week, hours=1 + row % 4, age=part.X["age"].mask(row % 11 == 0)
        )
        part.y = {"numbers": y, "counts": np.round((1 + row % 4) * np.exp(y / 6)), "labels": y > 4}[kind]
    return case


def text(task):
    return np.array([f"site {each:02}" for each in task], dtype=object)


def days(task):
    return np.datetime64("2024-03-01") + task.astype("timedelta64[D]")


def zoned(task):
    return pd.Series(days(task)).dt.tz_localize("Europe/Paris")


def date_objects(task):
    return days(task).astype(object)


THREE, SEED = ["low", "mid", "top"], {"random_state": 0}
BY_SITE, LAYERS = {"task_column": "site", **SEED}, {"lam": 1.0, "gamma": 0.1, "beta": 0.05, "phi": 2.0}
CROSSED = {"factors": ["item"], **BY_SITE}

CASES = {
    "htemtl-classes": lambda: long(g.HTEMTLClassifier(**LAYERS, **BY_SITE), text, labels=THREE, added=True),
    "htemtl-two-layers": lambda: long(g.HTEMTLRegressor(n_layers=2, **LAYERS), days, added=True),
    "htemtl-proximal": lambda: long(g.HTEMTLRegressor(n_layers=2, solver="proximal", tol=1e-3, **LAYERS)),
    "htemtl-admm": lambda: wide(g.HTEMTLRegressor(solver="admm", hidden_tasks=False, tol=1e-4, **LAYERS)),
    "trace-norm-known-groups": lambda: long(
        g.GroupTraceNormRegressor(known_groups={t: "ab"[t % 2] for t in range(10)}, **BY_SITE), added=True
    ),
    "trace-norm-wide-labels": lambda: wide(g.GroupTraceNormClassifier(lam=[0.3, 1.0], **SEED), labels=True),
    "bigmtl": lambda: long(g.BiGMTLRegressor(lam=1.0, **BY_SITE), date_objects, n_tasks=12, added=True),
    "independent-zoned-ids": lambda: long(g.IndependentRegressor(**SEED), zoned),
    "independent-splitter": lambda: long(
        g.IndependentClassifier(
            lam=[0.01, 0.1],
            cv=g.model_selection.TaskKFold(2, task_column="site", random_state=0),
            scoring=g.metrics.task_scorer("accuracy", task_column="site"),
            **BY_SITE,
        ),
        days,
        labels=[False, True],
    ),
    "hierarchical-groups-noise": lambda: long(
        g.HierarchicalRegressor(**BY_SITE), text, n_tasks=30, n_rows=25, added=True, noisy=True
    ),
    "hierarchical-wide": lambda: wide(g.HierarchicalRegressor(varying=["dose"])),
    "hierarchical-no-intercept": lambda: long(g.HierarchicalRegressor(fit_intercept=False), days),
    "hierarchical-classes": lambda: long(g.HierarchicalClassifier(**BY_SITE), labels=THREE, added=True),
    "hierarchical-wide-labels": lambda: wide(g.HierarchicalClassifier(varying=[]), labels=True),
    "automtl": lambda: long(g.AutoMTLRegressor(cv=3, **BY_SITE), text, n_tasks=10, n_rows=9, added=True),
    "automtl-wide": lambda: wide(g.AutoMTLRegressor(candidates=[g.HTEMTLRegressor(**LAYERS)], **SEED)),
    "automtl-too-wide-for-a-prior": lambda: long(
        g.AutoMTLRegressor(candidates=[g.IndependentRegressor()], cv=2, **SEED), width=1001, added=True
    ),
    "automtl-classes": lambda: long(
        g.AutoMTLClassifier(
            candidates=[g.HierarchicalClassifier(), g.HTEMTLClassifier(**LAYERS)], cv=2, **SEED
        ),
        labels=THREE,
        added=True,
    ),
    "whom": lambda: long(g.baselines.WhomRegressor(lam=0.1, eps=0.01, n_groups=2), added=True),
    "gomtl-classes": lambda: long(g.baselines.GOMTLClassifier(lam=1, mu=1, n_components=2), labels=THREE),
    # From format 2 on.
    "crossed-classical": lambda: everyday(
        g.HierarchicalRegressor(prior="classical", varying=["dose"], **CROSSED)
    ),
    "crossed-labels": lambda: everyday(g.HierarchicalClassifier(**CROSSED), "labels"),
    "crossed-counts": lambda: everyday(
        g.AutoMTLRegressor(family="negative_binomial", exposure_column="hours", cv=2, **CROSSED), "counts"
    ),
    "student": lambda: long(
        g.HierarchicalRegressor(family="student", **BY_SITE), text, n_tasks=12, noisy=True
    ),
    "curves-and-drift": lambda: everyday(
        g.HierarchicalRegressor(nonlinear="curves", time_column="week", **BY_SITE)
    ),
    "trees": lambda: everyday(g.HierarchicalRegressor(nonlinear="trees", **CROSSED)),
    "htemtl-counts": lambda: everyday(
        g.HTEMTLRegressor(family="poisson", exposure_column="hours", missing="indicate", **LAYERS, **BY_SITE),
        "counts",
    ),
    "joint-lasso-wide": lambda: wide(g.JointLassoRegressor(**SEED)),
    "joint-lasso-classes": lambda: long(
        g.JointLassoClassifier(cv=2, **BY_SITE), text, labels=THREE, added=True
    ),
}

ATTRIBUTES = [
    "coef_",
    "intercept_",
    "population_coef_",
    "population_intercept_",
    "coef_se_",
    "objective_history_",
    "n_iter_",
    "sharing_gain_",
    "theta_",
    "duality_gap_",
]


def predictions(model, rows):
    methods = (
        ["decision_function", "predict_proba"] if is_classifier(model) else ["predict", "predict_interval"]
    )
    return {name: getattr(model, name)(rows.X, **rows.named) for name in methods if hasattr(model, name)}


def answers(model, case):
    """What the model says as it stands."""
    found = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    found |= predictions(model, case.known)
    found |= {"groups": model.task_groups(), "two groups": model.task_groups(2)}
    found |= {"affinity": model.task_affinity()[0], "scores": model.cv_results_["mean_test_score"]}
    found |= {"names": model.coef_names_.astype(str), "n_tasks": len(model.tasks_)}
    # A file in format 1 has no tables.
    with suppress(AttributeError, ValueError):
        found["effects"] = np.asarray(model.population_table()["se"])
        found["spreads"] = np.asarray(model.variance_table()["sd"])
    if hasattr(model, "candidates_"):
        found["weights"] = model.candidates_["weight"]
    if hasattr(model, "layers") and not is_classifier(model):
        found["layers"] = np.concatenate([part.ravel() for layer in model.layers() for part in layer])
    return found


def answers_before_and_after_adding(model, case):
    found = answers(model, case)
    if case.unseen:
        model.set_params(unknown_task="ignore")
        found |= {f"unseen {name}": value for name, value in predictions(model, case.unseen).items()}
    model.add_tasks(case.later.X, case.later.y, **case.later.named)
    after = answers(model, case) | predictions(model, case.unseen or case.known)
    changed = ("coef_", "intercept_", "coef_se_", "groups", "n_tasks", *predictions(model, case.known))
    return found | {f"added {name}": after[name] for name in changed if name in after}


def main():
    warnings.simplefilter("ignore")
    folder = SAVED / g.__version__
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in CASES.items():
        case = make()
        model = case.model.fit(case.training.X, case.training.y, **case.training.named)
        if case.added:
            model.add_tasks(case.added.X, case.added.y, **case.added.named)
        model.save(folder / f"{name}.groupmtl")
        np.savez_compressed(folder / f"{name}.npz", **answers_before_and_after_adding(model, case))


if __name__ == "__main__":
    main()
