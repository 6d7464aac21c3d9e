"""Pictures of a fitted model. Each function draws on `ax`, or on a new figure, and returns the axes.

Matplotlib is an extra: `pip install "groupmtl[plot]"`.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from groupmtl._estimator.report import label_text
from groupmtl._support.typing import Ints

__all__ = ["coefficients", "convergence", "search_results", "sharing_gain", "task_affinity"]

_MAX_LABELS = 30
_MAX_LABEL_LENGTH = 24
# Users' names are never read as mathematics.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_BLUE, _RED = "#2166ac", "#b2182b"


def task_affinity(model: Any, *, n_groups: int | None = None, ax: Axes | None = None) -> Axes:
    """`model.task_affinity()`, with the tasks ordered by `task_groups(n_groups)` and each group outlined."""
    affinity = model.task_affinity()
    order, edges = _by_group(model, n_groups)
    ax, limit = _axes(ax, (6.8, 5.8)), _colour_limit(affinity)
    image = ax.imshow(affinity[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=limit)
    for start, size in zip(edges, np.diff(edges), strict=False) if len(edges) > 2 else ():
        ax.add_patch(Rectangle((start, start), size, size, fill=False, edgecolor="darkorange", linewidth=1.5))
    _name_ticks(ax.xaxis, model.tasks_[order], "task")
    _name_ticks(ax.yaxis, model.tasks_[order], "task")
    ax.figure.colorbar(image, ax=ax, label="affinity", extend="max" if limit < affinity.max() else "neither")
    ax.set_title(f"Task affinity: {len(edges) - 1} group(s)")
    return ax


def coefficients(
    model: Any, *, n_groups: int | None = None, label: Any = None, scaled: bool = True, ax: Axes | None = None
) -> Axes:
    """A heat map of `coef_`, with the tasks ordered by `task_groups(n_groups)`.

    `scaled` multiplies each coefficient by its feature's standard deviation, so that features in different
    units can be compared. With more than two classes, `label` says which to show; the default is the first.
    """
    coef, title = model.coef_, "Coefficients by task"
    if coef.ndim == 3:
        classes = model.classes_.tolist()
        label = classes[0] if label is None else label
        if label not in classes:
            raise ValueError(f"label={label!r} is not one of the classes, {classes}.")
        coef, title = coef[:, classes.index(label)], f"{title}: class {label}"
    if scaled:
        coef = coef * model._model.spread
    order, edges = _by_group(model, n_groups)
    ax = _axes(ax, (7.2, 5.8))
    largest, limit = np.abs(coef).max(), _colour_limit(np.abs(coef))
    image = ax.imshow(
        coef[order], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    for edge in edges[1:-1]:
        ax.axhline(edge, color="black", linewidth=0.8)
    _name_ticks(ax.xaxis, model.coef_names_, "feature")
    _name_ticks(ax.yaxis, model.tasks_[order], "task")
    meaning = "coefficient × the feature's standard deviation" if scaled else "coefficient"
    ax.figure.colorbar(image, ax=ax, label=meaning, extend="both" if limit < largest else "neither")
    ax.set_title(title, **_AS_TEXT)
    return ax


def sharing_gain(model: Any, *, ax: Axes | None = None) -> Axes:
    """An AutoMTL model's `sharing_gain_`, from the task that sharing helped most downwards."""
    if not hasattr(model, "sharing_gain_"):
        raise ValueError(
            f"sharing_gain needs a fitted AutoMTL model, and this {type(model).__name__} is none."
        )
    gain = model.sharing_gain_
    order = np.argsort(-gain, kind="stable")[: np.count_nonzero(~np.isnan(gain))]  # NaN sorts last
    gain = gain[order]
    ax = _axes(ax, (7.2, 4.4))
    if len(gain) <= _MAX_LABELS:
        ax.bar(np.arange(len(gain)), gain, color=np.where(gain >= 0, _BLUE, _RED))
    else:  # bars thinner than a pixel would flicker
        edges = np.arange(len(gain) + 1) - 0.5
        ax.stairs(np.maximum(gain, 0), edges, fill=True, color=_BLUE)
        ax.stairs(np.minimum(gain, 0), edges, fill=True, color=_RED)
    ax.axhline(0, color="black", linewidth=0.8)
    _name_ticks(ax.xaxis, model.tasks_[order], "task")
    ax.set_ylabel("gain over fitting alone")
    helped = f"Sharing helped {np.count_nonzero(gain > 0):,} of {len(gain):,} validated tasks"
    ax.set_title(helped if gain.any() or not gain.size else "The blend is no different from fitting alone")
    return ax


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """How far `objective_history_` lay above its lowest value, on a logarithmic scale."""
    history = model.objective_history_
    excess = history - history.min()
    ax = _axes(ax, (6.4, 4.4))
    if np.count_nonzero(excess) > 1:
        ax.semilogy(
            np.where(excess > 0, excess, np.nan), color=_BLUE, marker="." if len(excess) < 100 else ""
        )
        ax.set_ylabel("objective above its lowest value")
    else:  # a direct solve, which leaves no decades to show
        ax.plot(history, color=_BLUE, marker=".")
        ax.set_ylabel("objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel("step")
    ax.set_title(f"Convergence: final objective {model.objective_:.6g}")
    return ax


def search_results(model: Any, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The validation score of each candidate in `cv_results_` against one parameter.

    The default is the parameter that took the most values. A line joins the candidates that agree with the
    best one in everything else, and its band is the standard error over folds. Names get error bars instead.
    """
    results = model.cv_results_
    searched = {key.removeprefix("param_"): results[key] for key in results if key.startswith("param_")}
    if not searched:
        raise ValueError(f"This {type(model).__name__} searched nothing, so cv_results_ is empty.")
    if parameter is None:
        parameter = max(searched, key=lambda name: len(set(searched[name])))
    if parameter not in searched:
        raise ValueError(f"The search has no parameter {parameter!r}; it has {sorted(searched)}.")
    values, score = searched.pop(parameter), results["mean_test_score"]
    best = int(np.nanargmax(score))
    alike = np.all([column == column[best] for column in searched.values()] or [np.ones(len(score))], axis=0)
    line = np.flatnonzero(alike)[np.argsort(values[alike])]
    n_folds = sum(key.startswith("split") for key in results)
    error = results["std_test_score"][line] / np.sqrt(max(n_folds - 1, 1))

    ax = _axes(ax, (6.4, 4.4))
    numeric = values.dtype.kind in "fiu"
    x = values if numeric else np.unique(values, return_inverse=True)[1]
    if not alike.all():
        ax.plot(x[~alike], score[~alike], ".", color="0.65", label="other candidates")
    label = "others as in the best" if searched else None
    if numeric:
        ax.fill_between(x[line], score[line] - error, score[line] + error, color=_BLUE, alpha=0.15, lw=0)
        ax.plot(x[line], score[line], ".-", color=_BLUE, label=label)
    else:
        ax.errorbar(x[line], score[line], error, fmt="o", color=_BLUE, label=label)
    ax.plot(x[best], score[best], "*", color=_RED, markersize=13, label="best")
    if not numeric:
        _name_ticks(ax.xaxis, np.unique(values), parameter)
    elif (values > 0).all():
        ax.set_xscale("log")
    elif values.any():
        ax.set_xscale("symlog", linthresh=values[values > 0].min())
    ax.set(
        xlabel=parameter,
        ylabel="validation score (higher is better)",
        title=f"Search: {len(score)} candidates",
    )
    ax.legend()
    return ax


def _axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def _colour_limit(sizes: np.ndarray) -> float:
    """Just under the largest size: a few extreme tasks would otherwise leave all the others pale."""
    return float(np.quantile(sizes, 0.99, method="higher") or sizes.max() or 1.0)


def _by_group(model: Any, n_groups: int | None) -> tuple[Ints, np.ndarray]:
    """The tasks in order of their group, and where in the image the groups begin and end."""
    groups = model.task_groups(n_groups)
    sizes = np.unique(groups, return_counts=True)[1]
    return np.argsort(groups, kind="stable"), np.append(0, np.cumsum(sizes)) - 0.5


def _name_ticks(axis: Axis, names: np.ndarray, title: str) -> None:
    """Names at evenly spaced positions, as many as stay legible in the room that the axis has."""
    horizontal = axis is axis.axes.xaxis
    box = axis.axes.get_window_extent()
    inches = (box.width if horizontal else box.height) / axis.axes.figure.dpi
    step = -(-len(names) // int(np.clip(7 * inches, 2, _MAX_LABELS)))
    half = _MAX_LABEL_LENGTH // 2
    labels = [
        text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"
        for text in label_text(names[::step])
    ]
    crowded = horizontal and len(labels) * (max(map(len, labels), default=0) + 1) > 10 * inches
    axis.set_ticks(np.arange(0, len(names), step), labels, fontsize=8, rotation=90 * crowded, **_AS_TEXT)
    axis.set_label_text(title if step == 1 else f"{title} (one in {step} is named)")
