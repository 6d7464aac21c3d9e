"""Margins and variances of a fitted model: sums over its terms, whatever they are."""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._fitted.model import Model
from groupmtl._fitted.term import BLOCK_SIZE, Cells
from groupmtl._input import Observations, Schema
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns. It is assigned last and whole, so a fit that fails or is interrupted
    leaves the earlier model as it was.

    Results have the shape of the cells, or (n_rows, n_problems) where there are several problems.
    """

    schema: Schema
    model: Model

    def margins(self, observed: Observations) -> Floats:
        """The link of the mean of y, that mean being averaged over what any unseen level could be."""
        cells, family, terms = Cells(observed, self.schema), self.model.family, self.model.terms
        margins = sum((term.margins(cells) for term in terms[1:]), start=terms[0].margins(cells))
        if not family.has_units:  # under the identity link, averaging changes nothing
            parts = [each for term in terms if (each := term.unseen_variances(cells)) is not None]
            if parts:
                variances = np.broadcast_to(sum(parts), margins.shape)
                unseen = variances != 0
                margins[unseen] = family.averaged(margins[unseen], variances[unseen])
        return _for_users(margins, "A prediction")

    def means(self, observed: Observations) -> Floats:
        return self.model.family.mean(self.margins(observed))

    def variances(self, observed: Observations, *, with_noise: bool = True) -> Floats:
        """Of the margin and, `with_noise`, of a new observation about it."""
        cells, noise = Cells(observed, self.schema), self.model.noise
        variances = np.zeros((self.model.family.n_problems, *cells.shape))
        step = 1 + BLOCK_SIZE // sum(term.numbers_per_row(cells) for term in self.model.terms)
        for start in range(0, cells.shape[0], step):
            window = slice(start, start + step)
            variances[:, window] = self._doubt(replace(cells, window=window))
        if noise is not None:
            variances = (variances + with_noise * noise.variances[cells.task]) * noise.inflation[cells.task]
        return _for_users(variances, "An interval")

    def _doubt(self, cells: Cells) -> Floats | float:
        own: Floats | float = 0.0
        loadings: dict[str, Floats] = {}
        for term in self.model.terms:
            if (doubt := term.doubt(cells)) is not None:
                own = own + doubt.own
                loadings |= {name: loadings.get(name, 0) + each for name, each in doubt.loadings.items()}
        return sum((np.square(each).sum(axis=-1) for each in loadings.values()), start=own)


def _for_users(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"{what} overflowed: X holds values far larger than those seen in fit.")
    return values[0] if len(values) == 1 else np.ascontiguousarray(values.T)
