"""The posterior of a model with drift: the engine's, on the pilot's working rows made independent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from groupmtl._fitted import Paths
from groupmtl._hierarchy.calibration import calibrate
from groupmtl._hierarchy.columns import Columns
from groupmtl._hierarchy.drift.pilot import Pilot
from groupmtl._hierarchy.drift.series import Series, mean_margins, narrowed, paths_of
from groupmtl._hierarchy.drift.working import Moments, Working
from groupmtl._hierarchy.engine import Engine
from groupmtl._hierarchy.learning import Choices
from groupmtl._hierarchy.posterior import Posterior, explain, with_unseen_shares
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import Structure
from groupmtl._hierarchy.updating import row_variances
from groupmtl._support.typing import Floats

# What the engine learns of some rows, given their columns and each factor's slopes that may vary.
Learner = Callable[[Rows, Columns, Choices], tuple[Structure, Engine | None]]


@dataclass(frozen=True)
class Drifting:
    """What has been learned of one problem's drift."""

    pilot: Pilot
    plain: Structure  # without drift
    wide: Structure

    @classmethod
    def learn(
        cls,
        pilot: Pilot,
        plain: Structure,
        learner: Learner,
        columns: Columns,
        choices: Choices,
        tol: float,
    ) -> tuple[Self, Posterior]:
        series, rows, log_jacobian = _independent(pilot)
        choices = replace(choices, varying=[choices.varying[at] for at in pilot.kept])
        wide, engine = learner(rows, columns.widened(len(pilot.shared.knots)), choices)
        found = explain(rows, wide, columns.null_space(), tol, engine)
        return cls(pilot, plain, wide), _finished(found, pilot, series, log_jacobian)

    @property
    def structure(self) -> Structure:
        """The wide one, with the family and the noise of the given rows."""
        working = self.pilot.working
        if working.family.is_quadratic:
            return self.wide
        freedom = self.plain.noise_freedom
        return replace(self.wide, family=working.family, noise=working.noise, noise_freedom=freedom)

    def on_part(self, series: Series, whole: Posterior, tol: float) -> Posterior:
        """The posterior from some of the rows, at the same variances."""
        pilot, null_space = self.pilot, whole.population.null_space
        # Only sites and cutting effects start from a posterior, and that must not know the other rows.
        has_sites = pilot.working.cutting or not self.plain.family.is_quadratic
        start = explain(series.rows, self.plain, null_space, tol) if has_sites else whole
        pilot = pilot.on_part(series, self.plain, start)
        wide, rows, log_jacobian = _independent(pilot)
        return _finished(explain(rows, self.wide, null_space, tol), pilot, wide, log_jacobian)


def _independent(pilot: Pilot) -> tuple[Series, Rows, float]:
    """The wide model's working rows, and what `whitened` gives of them. Sites have a known noise of 1."""
    series = pilot.working.gaussian().wide(pilot.shared, pilot.kept)
    rows, log_jacobian = series.whitened(pilot.own.process)
    if rows.noise_is_given:
        rows = replace(rows, precision=rows.precision / pilot.working.noise)
    return series, rows, log_jacobian


def _finished(wide: Posterior, pilot: Pilot, series: Series, log_jacobian: float) -> Posterior:
    """With what the independent rows do not tell of the given ones."""
    working, kept = pilot.working, pilot.kept
    rows, unit = working.series.rows, working.noise if series.rows.noise_is_given else 1.0
    factors = []
    for factor, each in zip(kept, wide.factors, strict=True):
        z = rows.features[:, each.columns]
        factors.append(
            replace(each, rows=rows.totals(rows.weight, factor), second_moments=(z.T * rows.shares) @ z)
        )
    slopes = wide.population.mean[: rows.features.shape[1] - 1]
    explained = float(rows.shares @ np.square(rows.features[:, :-1] @ slopes))
    wide = replace(
        wide,
        population=replace(wide.population, explained=explained),
        factors=factors,
        noise=unit * wide.noise,
        expected_noise=unit * wide.expected_noise,
        log_evidence=wide.log_evidence + log_jacobian + working.log_ratio(unit * wide.noise),
    )
    paths = paths_of(wide, series, pilot.own.process, pilot.shared)
    posterior = narrowed(wide, kept, working.cutting, paths)
    if rows.family.has_units:
        return posterior
    factors = with_unseen_shares(posterior.factors, rows.family, wide.population.n_crossed)
    return replace(posterior, factors=factors, corrections=corrections(wide, paths, series, working))


def moments(wide: Posterior, paths: Paths, series: Series) -> tuple[Moments, Floats]:
    """Of any wide rows. The second result is the variance that the paths add, were all else known."""
    rows = series.rows
    found = paths.smoothed(rows.codes[0], series.times, with_doubt=True)
    taken = np.hstack([found.features, found.columns, found.features[:, -1:]])
    variances = row_variances(wide, replace(rows, features=rows.features - taken))
    return Moments(mean_margins(wide, rows) + found.means, variances + found.variances), found.variances


def corrections(wide: Posterior, paths: Paths, series: Series, working: Working) -> Floats:
    """See `calibrate`. The drift's term averages over its own variance."""
    (means, variances), own = moments(wide, paths, series)
    rows, tasks = working.series.rows, wide.factors[0]
    margins = rows.offset + means + working.cutting_effects
    slopes = wide.population.mean[tasks.columns] + tasks.means
    return calibrate(rows, rows.features[:, tasks.columns], slopes, margins, np.maximum(variances - own, 0.0))
