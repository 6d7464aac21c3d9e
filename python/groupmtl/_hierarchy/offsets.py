"""A hierarchical model's further factors and drift as an offset, for models that know of tasks alone."""

from dataclasses import replace

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._fitted import Damping, Drift, FactorEffects, Model


def with_offsets(data: Dataset, model: Model, *, for_training: bool) -> Dataset:
    """The same rows without their factors, whose effects under the model count as known.

    In training rows they come off a target that has a unit, which keeps the way to Gram matrices open. Test
    rows keep their targets for a scorer.
    """
    terms = tuple(term for term in model.terms if isinstance(term, FactorEffects | Drift | Damping))
    if not terms:
        return data
    assert isinstance(data, RowData)
    matrix = data.features.matrix
    effects = np.zeros((data.family.n_problems, len(data.rows)))
    for term in terms:
        if isinstance(term, FactorEffects):
            levels = np.zeros(matrix.shape[0], dtype=np.int64)
            levels[data.rows] = data.factors[term.factor - 1]
            effects += term.row_margins(matrix, levels)[:, data.rows]
        elif isinstance(term, Drift):
            effects += term.row_margins(data.task, data.times)
        else:
            effects += term.row_margins(model.terms, (data.task, *data.factors), data.times)
    if for_training and data.family.has_units:
        return replace(data, target=data.target - effects[0], factors=(), n_levels=())
    offset = (effects[0] if len(effects) == 1 else effects) + (0 if data.offset is None else data.offset)
    return replace(data, offset=offset, offset_terms=(*data.offset_terms, *terms), factors=(), n_levels=())
