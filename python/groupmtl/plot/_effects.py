"""A caterpillar plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from groupmtl._estimator import tables
from groupmtl._estimator.mixed import MixedEstimator
from groupmtl._estimator.report import cell
from groupmtl._support.parameters import check_level
from groupmtl.plot._drawing import AS_TEXT, BLUE, MAX_LABELS, RED, find_class, find_name, name_ticks, new_axes


def effects(
    model: Any,
    factor: Any = None,
    feature: str | None = None,
    *,
    level: float = 0.95,
    label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The deviations in `factor_table(factor)`, sorted, with intervals at `level`. Those that exclude zero
    are red.

    `feature` is one of the effects that vary by the factor; the default is the intercept. With more than two
    classes, `label` says which to show; the default is the first.
    """
    if not isinstance(model, MixedEstimator):
        raise ValueError(
            f"effects needs a Hierarchical or AutoMTL model, and this {type(model).__name__} is none."
        )
    check_level(level)
    fitted, (problem, suffix) = model._hierarchical("effects()"), find_class(model, label)
    name, levels, deviations = list(tables.factors_of(fitted, problem))[tables.find_factor(fitted, factor)]
    features, to_user, _ = tables.varying_effects(fitted, deviations)
    if not len(features):
        raise ValueError(f"No effect varies by {name!r} in this model.")
    at = (
        0
        if feature is None
        else find_name(feature, features, f"Of the effects that vary by {name!r}, feature")
    )
    means, errors = deviations.means @ to_user[at], deviations.errors(to_user[[at]])[:, 0]
    order = np.argsort(means, kind="stable")
    means, half, places = means[order], -ndtri((1 - level) / 2) * errors[order], np.arange(len(order))

    ax = new_axes(ax, (6.4, float(np.clip(1.6 + 0.18 * len(order), 3, 6.4))))
    colours, is_few = np.where(np.abs(means) > half, RED, BLUE), len(order) <= 3 * MAX_LABELS
    # Lines that share a row of pixels are thin and pale, so that their density shows.
    ax.hlines(
        places,
        means - half,
        means + half,
        colours.tolist(),
        lw=1.2 if is_few else 0.4,
        alpha=np.clip(800 / len(order), 0.1, 0.8),
    )
    ax.plot(means, places, "o", color="0.1", markersize=4 if is_few else 1)
    ax.axvline(0, color="black", linewidth=0.8)
    name_ticks(ax.yaxis, levels[order], cell(name))
    ax.set_xlabel(f"deviation from the population, with {100 * level:g}% intervals")
    ax.set_title(f"{cell(features[at])} by {cell(name)}{suffix}", **AS_TEXT)
    return ax
