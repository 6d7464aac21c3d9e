"""The effect of one column that all tasks share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from scipy.special import ndtri

from groupmtl._estimator.lazy import is_lazy
from groupmtl._estimator.report import cell
from groupmtl._fitted import Damping, Drift, Fitted, MixedTasks
from groupmtl._fitted.trees import Trees
from groupmtl._input.curves import feature_values
from groupmtl._input.table import Table
from groupmtl._input.time_column import DATES
from groupmtl._support.parameters import check_level
from groupmtl._support.typing import Floats, Ints
from groupmtl.plot._drawing import AS_TEXT, BLUE, find_class, name_ticks, new_axes

_GRID, _MOST_TICKS = 201, 500
_AHEAD = 0.25  # of the times' span, which is shown as a forecast


def curve(
    model: Any, column: Any, X: Any = None, *, level: float = 0.95, label: Any = None, ax: Axes | None = None
) -> Axes:
    """The shared effect of one column of X, by name or position, with intervals at `level` if the model has
    them. It is on the link's scale, and measured from its mean over the training rows.

    It has the column's slope, its curve, the trees averaged over the other columns, and for the time the
    shared drift and a forecast. Interactions average out. Labels get a point for each level. `X` sets a
    number's range and marks its values; without it a linear model shows two standard deviations about the
    mean. With more than two classes, `label` says which to show.
    """
    check_level(level)
    fitted, (problem, suffix) = model._require_fitted(), find_class(model, label)
    schema, own = fitted.schema, fitted.schema.coef_positions([column], "column")
    if not len(own):
        raise ValueError(f"The column {column!r} had no value in fit, and so has no effect.")
    name, is_number = (
        schema.column_name(schema.sources.column[own[0]]),
        schema.sources.kind[own[0]] == "number",
    )
    values = None
    if is_number:
        own, values = own[:1], None if X is None else _values(model, X, int(own[0]))
        places = _grid(fitted, int(own[0]), values)
    effects, variances = _effects(fitted, problem, own, places[:, None] if is_number else np.eye(len(own)))
    half = None if variances is None else -ndtri((1 - level) / 2) * np.sqrt(variances)

    ax = new_axes(ax, (6.4, 4.4))
    if is_number:
        _draw_line(ax, fitted, int(own[0]), places, effects, half, values)
        ax.set_xlabel(cell(name), **AS_TEXT)
    else:
        ax.errorbar(np.arange(len(own)), effects, half, fmt="o", color=BLUE)
        names = [each.removeprefix(f"{name}=") for each in schema.coef_names[own]]
        name_ticks(ax.xaxis, np.array(names, dtype=object), cell(name))
        ax.set_xlim(-0.5, len(own) - 0.5)
    ax.axhline(0, color="black", linewidth=0.8)
    family = fitted.model.family
    scale = "the log odds" if family.has_labels else "the log of the mean" if family.has_counts else "y"
    scale = scale if schema.target_units is None else "a standardised target"
    ax.set_ylabel(f"effect on {scale}" + f", with {100 * level:g}% intervals" * (half is not None))
    ax.set_title(f"Shared effect of {cell(name)}{suffix}", **AS_TEXT)
    return ax


def _values(model: Any, X: Any, feature: int) -> Floats:
    if is_lazy(X):
        raise ValueError("A plot needs its rows in memory. Pass a sample of the Dask DataFrame, computed.")
    return feature_values(model._schema.read_rows(Table(X), type(model).__name__).features, feature)


def _grid(fitted: Fitted, feature: int, values: Floats | None) -> Floats:
    model = fitted.model
    if values is not None:
        ends = np.array([values.min(), values.max()])
    elif feature == fitted.schema.time_feature:
        first, last = next(term for term in model.terms if isinstance(term, Damping)).spans[0][-1]
        ends = np.array([first, last + _AHEAD * (last - first)])
    elif "range" in model.state:
        ends = model.state["range"][:, feature]
    else:
        ends = _means(fitted)[feature] + np.array([-2, 2]) * model.spread[feature]
    return np.linspace(ends[0], ends[1], _GRID)


def _means(fitted: Fitted) -> Floats:
    """Of the features. Without an intercept a model knows only those with which it fills holes."""
    schema, means = fitted.schema, fitted.model.space.center.copy()
    if schema.means is not None:
        is_number = schema.sources.kind == "number"
        means[is_number] = schema.means[schema.sources.column[is_number]]
    return means


def _effects(fitted: Fitted, problem: int, own: Ints, values: Floats) -> tuple[Floats, Floats | None]:
    """At these values of the `own` features; and their variances, if the model knows them."""
    schema, model, term = fitted.schema, fitted.model, fitted.model.task_term
    means, columns = _means(fitted), own
    gaps = values - means[own]
    if (curves := schema.curves) is not None:
        rows = np.tile(means, (len(values), 1))
        rows[:, own] = values
        alone = np.flatnonzero(np.isin(curves.parents[0], own) & (curves.second < 0))
        columns = np.append(own, schema.n_linear + alone)
        gaps = np.hstack([gaps, curves.values(rows)[:, alone] - means[schema.n_linear + alone]])
    effects, loadings, variances = (
        gaps @ model.coefficients[problem, -1, columns],
        None,
        np.zeros(len(values)),
    )
    if isinstance(term, MixedTasks):
        loadings = gaps * term.units[columns] @ term.populations[problem].root[:, columns].T
    is_time = own[0] == schema.time_feature
    for each in model.terms:
        if isinstance(each, Trees):
            more, spread = _of_trees(each, problem, own, values)
            effects, variances = effects + more, variances + spread
        elif is_time and isinstance(each, Drift) and len((paths := each.paths[problem]).means):
            path = paths.shared.columns(values[:, 0])
            variances += each.unit**2 * paths.shared.rest(path)
            path = each.unit * (path - paths.shared.columns(paths.times).mean(axis=0))
            effects, loadings = effects + path @ paths.means, loadings + path @ paths.root.T
    if is_time:
        damping = next(each for each in model.terms if isinstance(each, Damping))
        unseen = [np.array([len(spans) - 1]) for spans in damping.spans]
        lost = damping.row_margins(model.terms, unseen, values[:, 0])[problem]
        effects, variances = effects + lost, variances + np.square(lost)
    if loadings is None:
        return effects, None
    variances += np.square(loadings).sum(axis=1)
    if is_time:
        variances *= 1 + (damping.widening - 1) * damping.ahead(unseen[0], values[:, 0])
    return effects, variances


def _of_trees(trees: Trees, problem: int, own: Ints, values: Floats) -> tuple[Floats, Floats]:
    """With the jackknife's variance. An input of NaN is averaged over, and the last row has no other."""
    inputs, forests = trees.inputs, trees.forests[problem]
    if not forests:
        return np.zeros(len(values)), np.zeros(len(values))
    table = np.full((len(values) + 1, len(inputs)), np.nan)
    table[:-1, np.flatnonzero(inputs.numbers == own[0])] = values[:, :1]
    for at, listed in enumerate(inputs.labels, len(inputs.numbers)):
        if listed[0] in own:
            table[:-1, at] = values[:, np.searchsorted(own, listed)] @ (1 + np.arange(len(listed)))
    sums = np.array([forest.sums(table).mean(axis=1) for forest in forests])
    sums = sums[:, :-1] - sums[:, -1:]
    return sums.mean(axis=0), sums.var(axis=0) * (len(forests) - 1)


def _draw_line(
    ax: Axes,
    fitted: Fitted,
    feature: int,
    places: Floats,
    effects: Floats,
    half: Floats | None,
    values: Floats | None,
) -> None:
    is_time = feature == fitted.schema.time_feature
    are_dates = is_time and fitted.schema.time_kind == DATES

    def shown(numbers: Any) -> Any:
        return np.round(np.multiply(numbers, 864e8)).astype("datetime64[us]") if are_dates else numbers

    ax.plot(shown(places), effects, color=BLUE)
    if half is not None:
        ax.fill_between(shown(places), effects - half, effects + half, color=BLUE, alpha=0.2, lw=0)
    if values is not None:
        ticks = np.unique(np.quantile(values, np.linspace(0, 1, _MOST_TICKS), method="nearest"))
        style = {"color": "0.2", "alpha": 0.4, "transform": ax.get_xaxis_transform()}
        ax.plot(shown(ticks), np.full(len(ticks), 0.02), "|", **style)  # type: ignore[arg-type]
    for term in fitted.model.terms:
        if is_time and isinstance(term, Damping) and places[-1] > (last := term.spans[0][-1, 1]):
            ax.axvline(shown(last), color="0.4", linestyle=":", label="the last time in the fit")
            ax.legend(fontsize=8)
    if are_dates:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
