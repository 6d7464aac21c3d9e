"""What to add to each task's coefficients, so that its linear model gives about the mean of y over the
posterior, and not the mean of y at the posterior's centre.

Doubt flattens a probability's slopes. A new row is less certain than a fitted one, so where the rows' sites
are known, each row's own is left out for that. The intercept then makes the task's mean over its own rows
right.
"""

import numpy as np

from groupmtl._families import Family
from groupmtl._hierarchy.engine import Engine
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.typing import Floats

_MOST_LEVERAGE = 0.99  # a row that alone fixes its margin would leave an endless variance


def left_out(
    margins: Floats, variances: Floats, precisions: Floats, gaps: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Each margin and its variance without one observation's site, whose target lies `gaps` above it."""
    leverages = np.minimum(variances * precisions / np.maximum(weight, 1.0), _MOST_LEVERAGE)
    return margins - leverages / (1 - leverages) * gaps, variances / (1 - leverages)


def flattenings(family: Family, margins: Floats, variances: Floats) -> Floats:
    """The share that doubt adds to a slope, at each row."""
    return family.averaged(margins + 0.5, variances) - family.averaged(margins - 0.5, variances) - 1


def shortfalls(family: Family, margins: Floats, averaged: Floats) -> tuple[Floats, Floats]:
    """What each margin lacks, and how much the mean of y gains by it."""
    middle = (margins + averaged) / 2
    return averaged - margins, np.abs(family.mean(middle + 0.5) - family.mean(middle - 0.5))


def calibrate(
    rows: Rows,
    features: Floats,
    coefficients: Floats,
    margins: Floats,
    variances: Floats,
    engine: Engine | None = None,
) -> Floats:
    """For each task's `coefficients` on `features`, the intercept first. The `engine` has the rows' sites."""
    family, task = rows.family, rows.codes[0]

    def average(values: Floats, weights: Floats) -> Floats:
        return rows.totals(weights * values) / np.maximum(rows.totals(weights), 1e-300)

    corrections, averaged = np.zeros_like(coefficients), family.averaged(margins, variances)
    if family.has_labels and features.shape[1] > 1:
        doubt = margins, variances
        if engine is not None:
            precisions, targets, _ = engine.native.sites()
            doubt = left_out(*doubt, precisions, targets - engine.native.margins(), rows.weight)
        corrections[:, 1:] = average(flattenings(family, *doubt), rows.weight)[:, None] * coefficients[:, 1:]
        margins = margins + np.einsum("ij,ij->i", features, corrections[task])
    gaps, steepness = shortfalls(family, margins, averaged)
    corrections[:, 0] = average(gaps, rows.weight * steepness) * features[:, 0].any()
    return corrections
