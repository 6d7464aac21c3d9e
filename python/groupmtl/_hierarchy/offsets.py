"""A hierarchical model's further factors as an offset, for models that know of tasks alone."""

from dataclasses import replace

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._fitted import FactorEffects, Model


def with_offsets(data: Dataset, model: Model, *, for_training: bool) -> Dataset:
    """The same rows without their factors, whose effects under the model count as known.

    In training rows they come off a target that has a unit, which keeps the way to Gram matrices open. Test
    rows keep their targets for a scorer.
    """
    terms = tuple(term for term in model.terms if isinstance(term, FactorEffects))
    if not terms:
        return data
    assert isinstance(data, RowData)
    matrix = data.features.matrix
    effects = np.zeros((data.family.n_problems, len(data.rows)))
    for term, codes in zip(terms, data.factors, strict=True):
        levels = np.zeros(matrix.shape[0], dtype=codes.dtype)
        levels[data.rows] = codes
        effects += term.row_margins(matrix, levels)[:, data.rows]
    if for_training and data.family.has_units:
        return replace(data, target=data.target - effects[0], factors=(), n_levels=())
    offset = (effects[0] if len(effects) == 1 else effects) + (0 if data.offset is None else data.offset)
    return replace(data, offset=offset, offset_terms=terms, factors=(), n_levels=())
