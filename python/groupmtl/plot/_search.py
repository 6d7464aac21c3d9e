"""How a fit went."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from groupmtl.plot._drawing import (
    BLUE,
    RED,
    name_ticks,
    new_axes,
)


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """How far `objective_history_` lay above its lowest value, on a logarithmic scale."""
    history = model.objective_history_
    excess = history - history.min()
    ax = new_axes(ax, (6.4, 4.4))
    if np.count_nonzero(excess) > 1:
        ax.semilogy(np.where(excess > 0, excess, np.nan), color=BLUE, marker="." if len(excess) < 100 else "")
        ax.set_ylabel("objective above its lowest value")
    else:  # a direct solve, which leaves no decades to show
        ax.plot(history, color=BLUE, marker=".")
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

    ax = new_axes(ax, (6.4, 4.4))
    numeric = values.dtype.kind in "fiu"
    x = values if numeric else np.unique(values, return_inverse=True)[1]
    if not alike.all():
        ax.plot(x[~alike], score[~alike], ".", color="0.65", label="other candidates")
    label = "others as in the best" if searched else None
    if numeric:
        ax.fill_between(x[line], score[line] - error, score[line] + error, color=BLUE, alpha=0.15, lw=0)
        ax.plot(x[line], score[line], ".-", color=BLUE, label=label)
    else:
        ax.errorbar(x[line], score[line], error, fmt="o", color=BLUE, label=label)
    ax.plot(x[best], score[best], "*", color=RED, markersize=13, label="best")
    if not numeric:
        name_ticks(ax.xaxis, np.unique(values), parameter)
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
