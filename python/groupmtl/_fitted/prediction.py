"""Margins and variances of a fitted model: sums over its terms, whatever they are."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from groupmtl._fitted.model import Model
from groupmtl._fitted.term import BLOCK_SIZE, Cells
from groupmtl._input import Observations, Schema
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Fitted:
    """Everything that `fit` learns. It is assigned last and whole, so a fit that fails or is interrupted
    leaves the earlier model as it was.

    Results have the shape of the cells, or (n_rows, n_problems) where there are several problems. Margins
    and variances are in the model's units, and all that is said of y is in the user's.
    """

    schema: Schema
    model: Model

    def margins(self, observed: Observations) -> Floats:
        """The link of the mean of y, that mean being averaged over what any unseen level could be."""
        cells, family, terms = self._cells(observed), self.model.family, self.model.terms
        margins = self._summed(cells)
        if not family.has_units:  # under the identity link, averaging changes nothing
            parts = [each for term in terms if (each := term.unseen_variances(cells)) is not None]
            if parts:
                variances = np.broadcast_to(sum(parts), margins.shape)
                unseen = variances != 0
                margins[unseen] = family.averaged(margins[unseen], variances[unseen])
        return _for_users(margins, "A prediction")

    def means(self, observed: Observations) -> Floats:
        with np.errstate(over="ignore"):
            return self._of_y(self.model.family.mean(self.margins(observed)), observed, "A prediction")

    def variances(self, observed: Observations, *, with_noise: bool = True) -> Floats:
        """Of the margin and, `with_noise`, of a new observation about it under the identity link."""
        doubt, noise = self._doubt_and_noise(self._cells(observed))
        return _for_users(doubt + with_noise * noise, "An interval")

    def deviations(self, observed: Observations) -> Floats:
        """The standard deviation of a new observation."""
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = self.model.family.deviations(*self._moments(observed))
            return self._of_y(deviations, observed, "An interval", are_spreads=True)

    def bounds(self, observed: Observations, level: float) -> Floats:
        """Of a new observation, on a further axis of length 2."""
        return self._of_y(self.model.family.bounds(*self._moments(observed), level), observed, "An interval")

    def mean_bounds(self, observed: Observations, level: float) -> Floats:
        """Of the mean of y, on a further axis of length 2."""
        family, (centres, doubt, _) = self.model.family, self._moments(observed)
        if family.n_problems > 1:
            # The classes' probabilities are scaled to a sum of 1, and each one's interval moves with it.
            margins = self.margins(observed)
            centres = centres + _scaled_log_odds(margins) - margins
        cells = self._cells(observed)
        hidden = sum(term.doubt_in_noise(cells) for term in self.model.terms)
        doubt = doubt + _for_users(np.broadcast_to(hidden, (family.n_problems, *cells.shape)), "An interval")
        reach = special.ndtri((1 - level) / 2) * np.sqrt(doubt)
        with np.errstate(over="ignore"):
            bounds = family.mean(np.stack([centres + reach, centres - reach], axis=-1))
            return self._of_y(bounds, observed, "An interval")

    def _cells(self, observed: Observations) -> Cells:
        return Cells(observed, self.schema, self.model.terms)

    def _of_y(self, values: Floats, observed: Observations, what: str, are_spreads: bool = False) -> Floats:
        """In the user's units. The values have the cells' shape, and perhaps a further axis."""
        if (units := self.schema.target_units) is not None:
            task = self._cells(observed).task
            origins, scales = units.of_tasks(task.reshape(task.shape + (1,) * (values.ndim - task.ndim)))
            values = values * scales + (0.0 if are_spreads else origins)
        return _finite(values, what)

    def _moments(self, observed: Observations) -> tuple[Floats, Floats, Floats]:
        """The margin's mean and variance, and the noise. An unseen level is in the variance alone."""
        cells = self._cells(observed)
        doubt, noise = (_for_users(each, "An interval") for each in self._doubt_and_noise(cells))
        first, *others = (term.centres(cells) for term in self.model.terms)
        return _for_users(sum(others, start=first), "A prediction"), doubt, noise

    def _summed(self, cells: Cells) -> Floats:
        first, *others = self.model.terms
        return sum((term.margins(cells) for term in others), start=first.margins(cells))

    def _doubt_and_noise(self, cells: Cells) -> tuple[Floats, Floats]:
        doubt, noise = np.zeros((self.model.family.n_problems, *cells.shape)), self.model.noise
        step = 1 + BLOCK_SIZE // sum(term.numbers_per_row(cells) for term in self.model.terms)
        for start in range(0, cells.shape[0], step):
            window = slice(start, start + step)
            doubt[:, window] = self._doubt(replace(cells, window=window))
        for term in self.model.terms:
            doubt *= term.inflation(cells)
        if noise is None:
            return doubt, np.zeros_like(doubt)
        inflation = noise.inflation[cells.task]
        return doubt * inflation, np.broadcast_to(noise.variances[cells.task] * inflation, doubt.shape)

    def _doubt(self, cells: Cells) -> Floats | float:
        own: Floats | float = 0.0
        loadings: dict[str, Floats] = {}
        for term in self.model.terms:
            if (doubt := term.doubt(cells)) is not None:
                own = own + doubt.own
                loadings |= {name: loadings.get(name, 0) + each for name, each in doubt.loadings.items()}
        return sum((np.square(each).sum(axis=-1) for each in loadings.values()), start=own)


def _scaled_log_odds(margins: Floats) -> Floats:
    """Each class's probability over the others' sum, which a subtraction from the total would round off."""
    logs, none = special.log_expit(margins), np.full((len(margins), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([none, logs[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([none, logs[:, :0:-1]]), axis=1)[:, ::-1]
    return logs - np.logaddexp(before, after)


def _finite(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError(f"{what} overflowed: X holds values far larger than those seen in fit.")
    return values


def _for_users(values: Floats, what: str) -> Floats:
    return _finite(values[0] if len(values) == 1 else np.ascontiguousarray(values.T), what)
