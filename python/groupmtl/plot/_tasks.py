"""All tasks side by side."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from groupmtl._estimator.report import INTERCEPT, rank_features, table_names
from groupmtl._groups.geometry import principal_axes
from groupmtl._support.typing import Ints
from groupmtl.plot._drawing import (
    AS_TEXT,
    BLUE,
    MAX_LABELS,
    RED,
    colour_limit,
    find_class,
    name_ticks,
    new_axes,
)

_MANY_TASKS = 100  # more cannot be found by name, and in the order of their ids they look like noise
_MANY_FEATURES = 400  # more are thinner than a pixel, and the few that matter might not be drawn at all
_MOST_RANKED = 25  # as many as can all be named


def task_affinity(model: Any, *, n_groups: int | None = None, ax: Axes | None = None) -> Axes:
    """`model.task_affinity()`, with the tasks ordered by `task_groups(n_groups)` and each group outlined."""
    affinity = model.task_affinity()
    order, edges = _by_group(model, n_groups)
    ax, limit = new_axes(ax, (6.8, 5.8)), colour_limit(affinity)
    image = ax.imshow(affinity[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=limit)
    for start, size in zip(edges, np.diff(edges), strict=False) if len(edges) > 2 else ():
        ax.add_patch(Rectangle((start, start), size, size, fill=False, edgecolor="darkorange", linewidth=1.5))
    name_ticks(ax.xaxis, model.tasks_[order], "task")
    name_ticks(ax.yaxis, model.tasks_[order], "task")
    ax.figure.colorbar(image, ax=ax, label="affinity", extend="max" if limit < affinity.max() else "neither")
    ax.set_title(f"Task affinity: {len(edges) - 1} group(s)")
    return ax


def coefficients(
    model: Any, *, n_groups: int | None = None, label: Any = None, scaled: bool = True, ax: Axes | None = None
) -> Axes:
    """A heat map of `coef_` and, on a scale of its own, `intercept_`, with the tasks ordered by
    `task_groups(n_groups)`. Over 100 tasks are also sorted within their groups.

    Selected features come first, the largest foremost, and at most 25 are shown. A model that does not select
    shows all its features, or the 25 largest of over 400.

    `scaled` multiplies each coefficient by its feature's standard deviation, and under `scale_targets`
    divides it by its target's, so that unlike units can be compared; such targets' intercepts cannot be, and
    are left out. With more than two classes, `label` says which to show; the default is the first.
    """
    problem, suffix = find_class(model, label)
    order, edges = _by_group(model, n_groups)
    shown, n_selected, title = _features_to_show(model, problem)
    both, n_slopes = model._schema.in_user_units(model._model.coefficients)[problem, order], len(shown)
    slopes, intercepts, meaning = both[:, shown], both[:, -1:], "coefficient"
    is_standard = scaled and model._schema.target_units is not None
    if scaled:
        slopes = model._model.coefficients[problem, order][:, shown] * model._model.spread[shown]
        meaning += " × the feature's standard deviation" + " ÷ the target's" * is_standard
    if len(order) > _MANY_TASKS:
        by_size = _along_first_axis(slopes, intercepts, edges)
        order, slopes, intercepts = order[by_size], slopes[by_size], intercepts[by_size]
    # An intercept's column stays wide enough to be seen beside many slopes.
    width = max(n_slopes / 25, 1) * ((model._model.setting.fit_intercept and not is_standard) or not n_slopes)
    ax = new_axes(ax, (8.0, 5.8))
    bars = []
    if n_slopes:
        bars.append((*_heat(ax, slopes, 0.0, "RdBu_r", 0, n_slopes), meaning))
    if width:
        bars.append((*_heat(ax, intercepts, np.median(intercepts), "PuOr_r", n_slopes, width), "intercept"))
        ax.axvline(n_slopes - 0.5, color="black", linewidth=0.8)
    for image, extend, name in reversed(bars):  # the last one made lies next to the axes
        ax.figure.colorbar(image, ax=ax, label=name, extend=extend, aspect=30, pad=0.02)
    if 0 < n_selected < n_slopes:
        ax.axvline(n_selected - 0.5, color="black", linewidth=0.8, linestyle="--")
    ax.set_xlim(-0.5, n_slopes + width - 0.5)
    for edge in edges[1:-1]:
        ax.axhline(edge, color="black", linewidth=0.8)
    last = (n_slopes + (width - 1) / 2, INTERCEPT) if width else None
    name_ticks(ax.xaxis, table_names(model.coef_names_)[shown], title, last)
    name_ticks(ax.yaxis, model.tasks_[order], "task")
    ax.set_title("Coefficients by task" + suffix, **AS_TEXT)
    return ax


def _features_to_show(model: Any, problem: int) -> tuple[Ints, int, str]:
    """Their positions, the number of the selected ones, and a title for their axis."""
    order, n_selected, n_used = rank_features(model, problem)
    if n_selected is None:
        if len(order) <= _MANY_FEATURES:
            return np.arange(len(order)), 0, "feature"
        return order[:_MOST_RANKED], 0, f"the {_MOST_RANKED} largest of {len(order):,} features"
    shown = order if len(order) <= _MOST_RANKED else order[: min(n_used, _MOST_RANKED)]
    title = f"{n_selected:,} of {len(order):,} features are selected"
    return shown, n_selected, title + f"; the {len(shown)} largest are shown" * (len(shown) < n_selected)


def _along_first_axis(slopes: np.ndarray, intercepts: np.ndarray, edges: np.ndarray) -> Ints:
    """An order within each group that puts like tasks together: by the first principal component of the
    slopes, or by the intercept where those do not vary."""
    gaps = slopes - slopes.mean(axis=0)
    is_rounding = np.abs(gaps).max(initial=0.0) <= 1e-9 * np.abs(slopes).max(initial=0.0)
    scores = intercepts[:, 0] if is_rounding else gaps @ principal_axes(gaps)[1][:, 0]
    return np.lexsort((scores, np.searchsorted(edges, np.arange(len(scores)))))


def _heat(
    ax: Axes, values: np.ndarray, centre: Any, colours: str, left: float, width: float
) -> tuple[Any, str]:
    """The image, and the ends at which its colour bar is cut short."""
    gaps = np.abs(values - centre)
    limit = colour_limit(gaps)
    extent = left - 0.5, left + width - 0.5, len(values) - 0.5, -0.5
    image = ax.imshow(
        values,
        colours,
        vmin=centre - limit,
        vmax=centre + limit,
        aspect="auto",
        interpolation="nearest",
        extent=extent,
    )
    return image, "both" if limit < gaps.max() else "neither"


def sharing_gain(model: Any, *, ax: Axes | None = None) -> Axes:
    """An AutoMTL model's `sharing_gain_`, from the task that sharing helped most downwards."""
    if not hasattr(model, "sharing_gain_"):
        raise ValueError(
            f"sharing_gain needs a fitted AutoMTL model, and this {type(model).__name__} is none."
        )
    gain = model.sharing_gain_
    order = np.argsort(-gain, kind="stable")[: np.count_nonzero(~np.isnan(gain))]  # NaN sorts last
    gain = gain[order]
    ax = new_axes(ax, (7.2, 4.4))
    if len(gain) <= MAX_LABELS:
        ax.bar(np.arange(len(gain)), gain, color=np.where(gain >= 0, BLUE, RED))
    else:  # bars thinner than a pixel would flicker
        edges = np.arange(len(gain) + 1) - 0.5
        ax.stairs(np.maximum(gain, 0), edges, fill=True, color=BLUE)
        ax.stairs(np.minimum(gain, 0), edges, fill=True, color=RED)
    ax.axhline(0, color="black", linewidth=0.8)
    name_ticks(ax.xaxis, model.tasks_[order], "task")
    ax.set_ylabel("gain over fitting alone")
    helped = f"Sharing helped {np.count_nonzero(gain > 0):,} of {len(gain):,} validated tasks"
    ax.set_title(helped if gain.any() or not gain.size else "The blend is no different from fitting alone")
    return ax


def _by_group(model: Any, n_groups: int | None) -> tuple[Ints, np.ndarray]:
    """The tasks in order of their group, and where in the image the groups begin and end."""
    groups = model.task_groups(n_groups)
    sizes = np.unique(groups, return_counts=True)[1]
    return np.argsort(groups, kind="stable"), np.append(0, np.cumsum(sizes)) - 0.5
