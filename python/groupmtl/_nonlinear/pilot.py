"""A first mixed model of the rows. Its variances stay fixed, so any further solve of it is cheap."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import randomized_svd

from groupmtl._data import RowData
from groupmtl._data.features import Features, as_compressed, is_compressed
from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.fitting import Hierarchy, Options
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import SolveLimits
from groupmtl._input import Schema
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

_TOLERANCE, _MOST_STEPS = 0.3, 100  # in standard errors; the final fit learns every variance again
# With more features than this, the pilot has their leading principal components. Under a two-dimensional y
# every slope varies, which costs the cube of their number.
_MOST_FEATURES, _MOST_VARYING = 300, 40
_VAGUE = 0.01  # the precision of an intercept, in standard units


@dataclass(frozen=True)
class Pilot:
    """Of one problem, in standard units. Its rows are the data set's observations, in their order."""

    rows: Rows
    shared: Floats  # the shared columns, whose coefficients are independent a priori
    precisions: Floats  # of those
    columns: list[Ints]  # that vary, by factor
    roots: list[Floats]
    noise: float
    own_noise: Floats  # each row's task's, over that; it is in the rows' precisions
    most_flops: float
    scale: float  # from a standard margin to the user's

    @cached_property
    def _levels(self) -> core.Levels:
        return plan_levels(self.rows, [len(each) for each in self.columns], self.most_flops)

    def bare(self) -> "Pilot":
        """With its intercepts alone, and one noise."""
        ones = self.rows.features[:, -1:]
        return replace(
            self,
            rows=replace(self.rows, precision=self.rows.precision * self.own_noise),
            shared=ones,
            precisions=np.array([_VAGUE]),
            columns=[each[:1] for each in self.columns],
            roots=[np.linalg.norm(each[:1], axis=1, keepdims=True) for each in self.roots],
            own_noise=np.ones(len(ones)),
        )

    def engine(self, rows: Rows, further: Floats | None = None) -> Engine:
        """For these rows, which have the pilot's levels, with `further` shared columns."""
        shared = self.shared if further is None else np.hstack([self.shared, further])
        return Engine(rows, self._levels, shared, [rows.features[:, each] for each in self.columns])

    def solve(self, engine: Engine, further: Floats | tuple[()] = ()) -> Engine:
        """`further` are the prior precisions of the further columns."""
        priors = [given_prior(root) for root in self.roots]
        engine.infer(priors, np.append(self.precisions, further), self.noise, _TOLERANCE)
        return engine


def learn_pilots(
    data: RowData, schema: Schema, options: Options, training: np.ndarray | None = None
) -> list[Pilot]:
    """One for each problem. Its variances come from the observations in the mask `training`, or from all."""
    schema = replace(schema, time_column=None)  # a drift would hide the curves of seasons
    options = replace(options, is_classical=False, share_mean=True, standardize=True)
    if data.n_features > (most := _MOST_VARYING if schema.wide else _MOST_FEATURES):
        data = _in_components(data, most)
        factors = tuple(replace(each, columns=(), varying=()) for each in schema.factors)
        schema = Schema(
            schema.tasks, schema.classes, data.n_features, None, schema.wide, None, factors=factors
        )
        options = replace(options, varying=None, standardize=False)
    learned = data if training is None else data.reweighted(training)
    hierarchy = Hierarchy.learn(learned, schema, options, SolveLimits(_TOLERANCE, _MOST_STEPS))
    coordinates, pilots = hierarchy.coordinates, []
    for rows, structure, posterior in zip(
        coordinates.every_row(data), hierarchy.structures, hierarchy.posteriors, strict=True
    ):
        own_noise = posterior.noise[rows.codes[0]] / structure.noise
        pilots.append(
            Pilot(
                rows=replace(rows, family=structure.family, precision=rows.precision / own_noise),
                shared=rows.features @ structure.basis.transform,
                precisions=structure.basis.precisions,
                columns=structure.columns,
                roots=[each.prior_root for each in posterior.factors],
                noise=structure.noise,
                own_noise=own_noise,
                most_flops=structure.most_flops,
                scale=coordinates.target_scale,
            )
        )
    return pilots


def _in_components(data: RowData, count: int) -> RowData:
    """The leading principal components of the standardised features. Compressed ones are not centred."""
    matrix, (mean, spread) = data.features.matrix, data.moments
    scales = 1 / np.where(spread > 0, spread, np.inf)
    if is_compressed(matrix):
        matrix = as_compressed(matrix).multiply(scales).tocsr()
    else:
        matrix = (np.asarray(matrix) - mean) * scales
    left, values, _ = randomized_svd(matrix, count, n_iter=2, random_state=0)
    scores = (left * values)[:, values >= 1e-6 * values[0]]
    width = scores.shape[1]
    return replace(data, features=Features(scores, np.zeros(width), np.zeros(width)))
