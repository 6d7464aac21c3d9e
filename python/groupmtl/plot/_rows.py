"""A model against rows of data."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from groupmtl._estimator.lazy import is_lazy
from groupmtl._estimator.report import cell
from groupmtl._fitted import Fitted
from groupmtl._input import Observations, listing
from groupmtl._input.columns import objects
from groupmtl._input.ids import Ids
from groupmtl._support.typing import Floats, Ints
from groupmtl.plot._drawing import AS_TEXT, BLUE, RED, find_class, find_name, new_axes

_FEW_TASKS = 6
_MOST_POINTS = 20_000  # more are counted in cells, since markers would only hide each other
_MOST_BINS = 40
_GRID, _ROWS_PER_LINE = 41, 100  # a line is the mean of this many rows' predictions, at each of these points


def residuals(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    task: Any = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against predictions, with their means in bins, which should lie within two errors of zero.
    On the training rows, shrinkage alone makes those rise a little from left to right.

    A count's residual is divided by its standard deviation. A classifier shows the bins alone, and with more
    than two classes `label` says which. Weights are frequencies, or precisions under such a `weight_kind`.
    """
    fitted, observed = _read(model, X, y, sample_weight, task)
    (problem, suffix), family = find_class(model, label), fitted.model.family
    weight = np.ones(len(observed.task)) if observed.weight is None else observed.weight
    kept = weight > 0
    means, weight = _means(fitted, observed, problem)[kept], weight[kept]
    gaps, meaning = _targets(fitted, observed, problem)[kept] - means, "residual"
    if (units := fitted.schema.target_units) is not None:
        # In their own units the columns would hide each other. A constant has no residual.
        origins, scales = units.of_tasks(observed.task[kept])
        scales = np.where(scales > 0, scales, np.inf)
        means, gaps, meaning = (means - origins) / scales, gaps / scales, "residual of a standardised target"
        weight = weight * scales**2 if model._knows_noise else weight
    if family.has_counts:
        gaps /= np.sqrt(np.maximum(family.variance(fitted.margins(observed)[kept]), np.finfo(float).tiny))
        meaning = "Pearson residual"
    elif getattr(fitted.model.task_term, "weight_kind", "frequency") != "frequency":
        gaps, weight, meaning = gaps * np.sqrt(weight), np.ones(len(weight)), "residual × √weight"

    ax = new_axes(ax, (6.4, 4.4))
    is_log = family.has_counts and 0 < 30 * means.min() < means.max()
    if family.has_labels:
        meaning = "observed share less predicted probability"
    elif len(gaps) > _MOST_POINTS:
        ax.hexbin(
            means,
            gaps,
            gridsize=70,
            bins="log",
            vmin=0.3,
            cmap="Blues",
            xscale="log" if is_log else "linear",
            lw=0,
        )
    else:
        ax.scatter(
            means,
            gaps,
            np.clip(4000 / len(gaps), 4, 18),
            BLUE,
            alpha=np.clip(1000 / len(gaps), 0.15, 0.6),
            lw=0,
        )
    places, centres, errors = _binned(means, gaps, weight, means * (1 - means) if family.has_labels else None)
    ax.errorbar(
        places,
        centres,
        2 * errors,
        fmt="o",
        color=RED,
        markersize=3.5,
        lw=1,
        label="mean of a bin ± 2 errors",
    )
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="prediction", ylabel=meaning, xscale="log" if is_log else "linear")
    ax.set_title("Residuals" + suffix, **AS_TEXT)
    ax.legend(loc="upper left", fontsize=8)
    return ax


def task_fits(
    model: Any,
    X: Any,
    y: Any,
    feature: str | None = None,
    *,
    tasks: Any = None,
    task: Any = None,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A few tasks' rows against one feature, each with its fitted line, and the population's.

    A line is the prediction along `feature`, averaged over the task's rows; the default is the numeric column
    with the largest effect. `tasks` lists the ids to show. By default they are six, from the lowest
    predictions to the highest. `task` is each row's id, as in `fit`. Counts are shown per unit of any
    exposure.
    """
    fitted, observed = _read(model, X, y, None, task)
    schema, (problem, suffix) = fitted.schema, find_class(model, label)
    column, ids = _find_feature(fitted, feature, problem), schema.extended(observed.unseen).tasks
    targets, exposure = (
        _targets(fitted, observed, problem),
        np.exp(observed.offset) if observed.offset is not None else None,
    )
    rows = np.arange(len(targets)) if observed.row is None else observed.row
    per_unit = 1 if exposure is None else 1 / exposure[rows]
    chosen = (
        _spread_tasks(observed.task, _means(fitted, observed, problem) * per_unit)
        if tasks is None
        else _find_tasks(tasks, ids, observed.task)
    )
    targets = targets * per_unit

    ax, lines, shown = new_axes(ax, (7.2, 4.8)), [], []
    for at, code in enumerate(chosen):
        own = np.flatnonzero(observed.task == code)
        points = _thinned(own, _MOST_POINTS // len(chosen))
        values = _dense(observed.features[rows[points]])[:, column]
        ax.scatter(values, targets[points], 14, f"C{at}", alpha=np.clip(40 / len(points), 0.15, 0.7), lw=0)
        line = _line(fitted, observed, rows[own], code, column, values, problem)
        # Where the feature is constant within the task, its line is one point.
        lines += ax.plot(*line, color=f"C{at}", marker="" if np.ptp(values) else "_", markersize=16, mew=2)
        shown.append((rows[own], values))
    every_row, values = map(np.concatenate, zip(*shown, strict=True))
    line = _line(fitted, observed, every_row, len(schema.tasks), column, values, problem)
    lines += ax.plot(*line, "--", color="black", linewidth=1)
    names = [*map(cell, ids[chosen]), "an unseen task"]
    legend = ax.legend(lines, [""] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    for text, name in zip(legend.get_texts(), names, strict=True):  # a legend drops a name like "_a"
        text.set(text=name, **AS_TEXT)
    ax.set_xlabel(cell(schema.coef_names[column]), **AS_TEXT)
    ax.set_ylabel(
        "probability" if schema.classes is not None else "y" if exposure is None else "y per unit of exposure"
    )
    ax.set_title(f"Fits of {len(chosen)} of {len(ids):,} task(s){suffix}", **AS_TEXT)
    return ax


def _read(model: Any, X: Any, y: Any, weight: Any, task: Any) -> tuple[Fitted, Observations]:
    if is_lazy(X):
        raise ValueError("A plot needs its rows in memory. Pass a sample of the Dask DataFrame, computed.")
    if y is None:
        raise ValueError("This plot needs the targets, and y is None.")
    return model._read(X, task, y, weight)


def _means(fitted: Fitted, observed: Observations, problem: int) -> Floats:
    means = fitted.means(observed)
    return means if means.ndim == 1 else means[:, problem] / means.sum(axis=1)


def _targets(fitted: Fitted, observed: Observations, problem: int) -> Floats:
    assert observed.target is not None
    if (classes := fitted.schema.classes) is None:
        return observed.target
    return 1.0 * (observed.target == (problem if len(classes) > 2 else 1))


def _binned(
    places: Floats, gaps: Floats, weight: Floats, variances: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """The bins' places, mean gaps and standard errors. Equal places share a bin: the order of the rows would
    otherwise show as a trend."""
    n_bins = int(np.clip(np.sqrt(len(gaps)) / 2, 1, _MOST_BINS))
    edges = np.quantile(places, np.arange(1, n_bins) / n_bins)
    bins = np.unique(np.searchsorted(edges, places), return_inverse=True)[1]
    sizes = np.bincount(bins, weight)

    def average(values: Floats) -> Floats:
        return np.bincount(bins, weight * values) / sizes

    centres = average(gaps)
    spreads = average(np.square(gaps - centres[bins]) if variances is None else variances)
    return average(places), centres, np.sqrt(spreads / sizes)


def _find_feature(fitted: Fitted, feature: str | None, problem: int) -> int:
    sources, model = fitted.schema.sources, fitted.model
    numbers = np.flatnonzero(sources.kind == "number")
    if not len(numbers):
        raise ValueError("task_fits needs a numeric feature, and this model has none. Try effects.")
    if feature is not None:
        return int(numbers[find_name(feature, sources.name[numbers], "feature")])
    sizes = np.square(model.coefficients[problem, :, :-1] * model.spread).mean(axis=0)
    return int(numbers[sizes[numbers].argmax()])


def _find_tasks(tasks: Any, ids: np.ndarray, codes: Ints) -> Ints:
    wanted = objects(tasks if np.iterable(tasks) and not isinstance(tasks, str) else [tasks])
    present = np.unique(codes)
    found = Ids(ids[present]).locate(wanted) if len(wanted) else wanted
    if not len(found) or (found < 0).any():
        lacking = listing(wanted[found < 0]) or "none"
        raise ValueError(
            f"tasks must list some of those in the rows, {listing(ids[present], 20)}, not {lacking}."
        )
    return present[found]


def _spread_tasks(codes: Ints, means: Floats) -> Ints:
    """Of the tasks with at least the median number of rows, unless there are few."""
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    least = min(np.median(counts[present]), np.sort(counts[present])[-_FEW_TASKS:][0])
    present = present[counts[present] >= least]
    ranked = present[np.argsort(-np.bincount(codes, means)[present] / counts[present], kind="stable")]
    return _thinned(ranked, _FEW_TASKS)


def _thinned(values: Ints, most: int) -> Ints:
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)]


def _dense(rows: Any) -> Floats:
    return np.array(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)


def _line(
    fitted: Fitted, observed: Observations, rows: Ints, task: int, column: int, values: Floats, problem: int
) -> tuple[Floats, Floats]:
    grid, rows = np.linspace(values.min(), values.max(), _GRID), _thinned(rows, _ROWS_PER_LINE)
    features, repeated = np.tile(_dense(observed.features[rows]), (_GRID, 1)), np.tile(rows, _GRID)
    features[:, column] = np.repeat(grid, len(rows))
    if fitted.schema.curves is not None:
        features[:, fitted.schema.n_linear :] = fitted.schema.curves.values(features)
    moved = replace(
        observed,
        features=features,
        row=None if observed.row is None else np.arange(len(repeated)),
        task=np.full(len(repeated), task),
        factors=tuple(codes[repeated] for codes in observed.factors),
        offset=None if observed.offset is None else np.zeros(len(repeated)),
    )
    return grid, _means(fitted, moved, problem).reshape(_GRID, -1).mean(axis=1)
