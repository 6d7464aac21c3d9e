"""A data set and its schema, with the curves that its rows support."""

from dataclasses import replace

import numpy as np

from groupmtl._data import RowData
from groupmtl._hierarchy.fitting import Options
from groupmtl._input import Schema
from groupmtl._nonlinear.pilot import learn_pilots
from groupmtl._nonlinear.screening import find_curves

# Curves are chosen on a sample of this many observations, in which one that explains a ten-thousandth of the
# noise still shows. They are fitted on all.
_SAMPLE = 60_000


def with_curves(
    data: RowData, schema: Schema, options: Options, training: np.ndarray | None = None
) -> tuple[RowData, Schema]:
    """They are chosen on the observations in the mask `training`, or on all."""
    sample = data if training is None else data.reweighted(training)
    if len(sample.rows) > _SAMPLE:
        sample = sample.reweighted(np.random.default_rng(0).permutation(len(sample.rows)) < _SAMPLE)
    may_vary = np.arange(data.n_features) if options.varying is None else options.varying
    curves = find_curves(
        sample,
        schema,
        learn_pilots(sample, schema, options),
        may_vary if data.n_tasks > 1 else may_vary[:0],
        options.fit_intercept,
    )
    if curves is None:
        return data, schema
    return replace(data, features=data.features.with_curves(curves)), replace(schema, curves=curves)
