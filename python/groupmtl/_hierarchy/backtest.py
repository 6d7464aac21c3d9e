"""How much too sure of its forecasts a model with drift is, judged by its own past.

Growth speeds up and trends break, which no stationary process foresees. So the model is learned again without
each task's last quarter, and the doubt of forecasts is multiplied by what would have made that model's errors
as large as it foresaw. The factor is never below 1, as a calm past promises nothing.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from groupmtl._data import RowData
from groupmtl._data.folds import forward_steps
from groupmtl._fitted import Damping, Exposure, Fitted, Model
from groupmtl._hierarchy.fitting import Hierarchy, Options
from groupmtl._hierarchy.structure import SolveLimits
from groupmtl._input import Schema
from groupmtl._support.typing import Floats

_TOLERANCE, _MOST_STEPS = 0.3, 100
_FEWEST_ROWS = 10  # from which a variance is known to within about a half
_MOST_TASKS, _ENOUGH_ROWS = 500, 20_000  # larger data are sampled
# An error counts up to this many standard deviations, and then has this mean square if it is normal.
_CLIP, _CLIPPED_SQUARE = 3.0, 0.995
_LARGEST = 9.0  # of the factor's logarithm
_PRIOR_SD = 1.0  # of that logarithm


def widening(data: RowData, schema: Schema, options: Options) -> float:
    """Labels say too little of a margin's error, and get 1."""
    if data.family.has_labels:
        return 1.0
    size = max(_MOST_TASKS, int(data.n_tasks * _ENOUGH_ROWS / len(data.rows)))
    data = data.reweighted((np.random.default_rng(0).permutation(data.n_tasks) < size)[data.task])
    schema = replace(schema, tasks=schema.tasks[data.task_rows > 0])
    data = replace(data, starts=np.unique(data.starts))
    is_later = forward_steps(data.task * (not data.wide), data.times, 2) == 1
    train, test = data.reweighted(~is_later), data.reweighted(is_later)
    counts = test.weight if options.weight_kind == "frequency" else None
    counts = np.ones(len(test.rows)) if counts is None else counts
    if counts.sum() < _FEWEST_ROWS or not np.ptp(train.times):
        return 1.0
    model = Hierarchy.learn(train, schema, options, SolveLimits(_TOLERANCE, _MOST_STEPS)).model(train, schema)
    errors, doubt, noise = _errors(model, schema, test, options.weight_kind)
    ahead = next(term for term in model.terms if isinstance(term, Damping)).ahead(test.task, test.times)

    def standardised(log_factor: float) -> tuple[Floats, Floats]:
        """The errors, and the share of each one's variance that the factor moves."""
        variances = np.maximum(noise + doubt * (1 + np.expm1(log_factor) * ahead), np.finfo(float).tiny)
        deviations = np.sqrt(variances)
        clipped = np.clip(errors, -_CLIP * deviations, _CLIP * deviations)
        return clipped / deviations, np.exp(log_factor) * ahead * doubt / variances

    def slope(log_factor: float) -> float:
        """Of the errors' log likelihood."""
        z, shares = standardised(log_factor)
        return float(counts @ (shares * (np.square(z) - _CLIPPED_SQUARE)))

    if slope(0.0) <= 0:
        return 1.0
    found = _LARGEST if slope(_LARGEST) > 0 else brentq(slope, 0.0, _LARGEST)
    # What all errors have in common is one draw, and the rest one for each task. A mean of n squares has a
    # logarithm of variance 2 / n, and only the doubt's share of it tells of the factor.
    z, shares = standardised(found)
    mean, square, share = np.average([z, np.square(z), shares], axis=1, weights=counts)
    common = mean**2 / square
    error = 2 * (common**2 + (1 - common) ** 2 / len(np.unique(test.task)))
    return float(np.exp(found * share**2 / (share**2 + error / _PRIOR_SD**2)))


def _errors(model: Model, schema: Schema, test: RowData, weight_kind: str) -> tuple[Floats, Floats, Floats]:
    """The errors of y, and the parts of their variances that are doubt and noise."""
    terms, family = tuple(term for term in model.terms if not isinstance(term, Exposure)), model.family
    fitted, observed = Fitted(schema, replace(model, terms=terms)), test.observed()
    margins = fitted.margins(observed) + (0.0 if test.offset is None else test.offset)
    doubt, means = fitted.variances(observed, with_noise=False), family.mean(margins)
    errors = test.target + test.target_origin - means
    if family.has_counts:
        return errors, np.square(means) * doubt, family.variance(margins)
    assert model.noise is not None
    noise = np.ones(len(doubt)) if weight_kind == "inverse_variance" else model.noise.variances[test.task]
    return errors, doubt, noise if weight_kind == "frequency" or test.weight is None else noise / test.weight
