"""Gaussian rows that stand for those of any family, less the factors that cut across a task's rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from groupmtl._families import Family, Gaussian
from groupmtl._fitted import Deviations
from groupmtl._hierarchy.drift.series import Series, effects
from groupmtl._hierarchy.engine import NO_SCALES, NOISE, Engine, Hyperprior, given_prior, plan_levels
from groupmtl._hierarchy.structure import Likelihood, fitted_family
from groupmtl._support.native import core
from groupmtl._support.numerics import lower_roots
from groupmtl._support.typing import Floats

_TOL, _STEPS = 0.05, 20  # of the solves here, each of which is one step of an outer loop
_MOST_FLOPS = 5e8
# Of a margin's precision, at least this share is taken to come from the other rows. That moves no fixed point
# of the means, and keeps a row whose large count leaves them almost no say from taking a wild step.
_LEAST_SHARE = 0.01
_LEAST_WEIGHT = 0.05  # of a row's, that which its levels' effects leave to the noise
_SCALE_BOUNDS = (-10.0, 1.0)  # of the log factor on a covariance that the drift may have taken over


class Moments(NamedTuple):
    """Of each row's margin under the wide model."""

    means: Floats
    variances: Floats


@dataclass(frozen=True)
class Working:
    """The sites of cpp/mixed/sites.hpp. Row i has the variance noise / precisions[i]."""

    series: Series
    family: Family  # with its shape
    noise: float
    targets: Floats  # less the rows' offsets
    precisions: Floats
    cutting: dict[int, Deviations]  # by factor
    constant: float = 0.0  # the sum of the sites' logarithmic factors
    leverages: Floats | float = 0.0  # of the cutting factors' effects on each row
    evidence: float = 0.0  # the logarithm of those effects' Occam factor

    @classmethod
    def start(
        cls, series: Series, family: Family, noise: float, cutting: dict[int, Deviations], margins: Floats
    ) -> Self:
        """`margins` are a guess, without the cutting factors."""
        rows = series.rows
        working = cls(series, family, noise, rows.target - rows.offset, rows.precision, cutting)
        # So loose a guess lets a count move its margin most of the way to its logarithm.
        return (
            working if family.is_quadratic else working._matched(margins, np.full(len(margins), noise), None)
        )

    @property
    def cutting_effects(self) -> Floats | float:
        return sum((effects(self.series.rows, *each) for each in self.cutting.items()), start=0.0)

    def gaussian(self) -> Series:
        """What the cutting effects fit of the rows moves from their weights to their precisions."""
        rows = self.series.rows
        weight = np.maximum(rows.weight - self.leverages, _LEAST_WEIGHT * rows.weight)
        return self.series.changed(
            target=self.targets - self.cutting_effects,
            offset=np.zeros(len(weight)),
            weight=weight,
            precision=self.precisions * rows.weight / weight,
            family=Gaussian(),
            noise_is_given=not rows.learns_task_noise,
        )

    def log_ratio(self, noises: Floats) -> float:
        """Of the rows' likelihood to that of `gaussian()`, at the tasks' noises."""
        true, ours = (
            float(each.weight @ np.log(each.precision / (2 * np.pi * noises[each.codes[0]]))) / 2
            for each in (self.series.rows, self.gaussian().rows)
        )
        return (true if self.family.is_quadratic else self.constant) - ours + self.evidence

    def with_sites(self, moments: Moments, bounds: Likelihood | None = None) -> Self:
        """One step of expectation propagation. Within `bounds`, the shape and the noise are learned."""
        if self.family.is_quadratic:
            return self
        precisions = self.series.rows.weight * self.precisions / self.noise
        variances = np.minimum(moments.variances, (1 - _LEAST_SHARE) / precisions)
        variances /= 1 - precisions * variances
        gaps = self.targets - self.cutting_effects - moments.means
        return self._matched(moments.means - variances * precisions * gaps, variances, bounds)

    def _matched(self, means: Floats, variances: Floats, bounds: Likelihood | None) -> Self:
        """Given what the other rows say of each margin. To the engine, each row is then a level."""
        rows, count, means = self.series.rows, len(means), means + self.cutting_effects
        alone = replace(
            rows,
            features=np.sqrt(variances)[:, None],
            offset=rows.offset + means,
            codes=(np.arange(count),),
            sizes=(count,),
            family=self.family,
        )
        margins = np.zeros(count) if self.family.has_units else None
        engine = Engine(
            alone, plan_levels(alone, [1]), np.empty((count, 0)), [alone.features], margins=margins
        )
        priors, nothing, family = [given_prior(np.eye(1))], np.empty(0), self.family
        if bounds is None or not family.shape:
            solved = engine.infer(priors, nothing, self.noise, _TOL)
        else:
            start = np.clip(
                np.log([self.noise, family.shape - family.least_shape]), bounds.lower, bounds.upper
            )
            flat = Hyperprior.flat(bounds.lower, bounds.upper)
            solved = engine.learn(priors, np.empty(0, int), nothing, start, flat, _TOL, _STEPS)
            family = fitted_family(family, solved)
        (precisions, targets, constants), noise = (
            engine.native.sites(),
            float(np.exp(solved.parameters[NOISE])),
        )
        return replace(
            self,
            family=family,
            noise=noise,
            targets=targets + means,
            precisions=noise * precisions / rows.weight,
            constant=float(constants.sum()),
        )

    def with_effects(
        self, margins: Floats, noises: Floats, priors: dict[int, Deviations], rescaled: tuple[int, ...] = ()
    ) -> Self:
        """The cutting factors' posterior given the wide model's `margins`, and the tasks' `noises`. The means
        and roots of `priors` are its prior, whose size is learned for the `rescaled` factors."""
        if not priors:
            return self
        rows = self.series.rows
        features = [
            np.einsum("nq,nqr->nr", rows.features[:, each.columns], each.roots[rows.codes[factor]])
            for factor, each in priors.items()
        ]
        theirs = replace(
            rows,
            target=self.targets - margins - sum(effects(rows, *each) for each in priors.items()),
            offset=np.zeros(len(margins)),
            precision=self.precisions / noises[rows.codes[0]],
            codes=tuple(rows.codes[factor] for factor in priors),
            sizes=tuple(rows.sizes[factor] for factor in priors),
            family=Gaussian(),
        )
        widths = [each.shape[1] for each in features]
        engine = Engine(
            theirs, plan_levels(theirs, widths, _MOST_FLOPS), np.empty((len(margins), 0)), features
        )
        scaled = [core.scaled_prior(np.full(q, 2 + at), -1, 0.0, NO_SCALES) for at, q in enumerate(widths)]
        bounds = Hyperprior.flat(*np.outer(_SCALE_BOUNDS, np.isin([-1, -1, *priors], rescaled)))
        solved = engine.learn(scaled, np.empty(0, int), np.empty(0), 0 * bounds.lower, bounds, _TOL, _STEPS)
        cutting, evidence = {}, 0.0
        for at, (factor, prior) in enumerate(priors.items()):
            (steps, covariances, _), scale = engine.native.levels(at), np.exp(solved.parameters[2 + at])
            cutting[factor] = replace(
                prior,
                means=prior.means + (prior.roots @ steps[..., None])[..., 0],
                roots=prior.roots @ lower_roots(covariances),
                prior_root=np.sqrt(scale) * prior.prior_root,
                rows=prior.rows + rows.totals(rows.weight, factor),
            )
            evidence += (np.linalg.slogdet(covariances / scale)[1].sum() - np.square(steps).sum() / scale) / 2
        leverages = rows.weight * theirs.precision * engine.native.variances()
        return replace(self, cutting=cutting, leverages=leverages, evidence=float(evidence))
