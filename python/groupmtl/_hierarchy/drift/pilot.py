"""The rounds in which the drift's variances, the sites and the cutting factors' effects come to agree.

They solve a plain model by generalised least squares. It has the shared prior and the varying columns that
the engine found without drift, and that fit's effects for the factors that hold whole tasks.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from groupmtl._families import Family
from groupmtl._fitted import Deviations, SharedDrift
from groupmtl._hierarchy.drift.processes import Clock, OwnDrift, learn_shared
from groupmtl._hierarchy.drift.search import ROUGH
from groupmtl._hierarchy.drift.series import Series, effects, kept_factors, mean_margins
from groupmtl._hierarchy.drift.working import Moments, Working
from groupmtl._hierarchy.posterior import Posterior
from groupmtl._hierarchy.structure import Likelihood, Structure
from groupmtl._hierarchy.updating import through
from groupmtl._support.typing import Floats

# Gaussian rows only need the two drifts to part the variance. Sites and cutting effects settle more slowly.
_ROUNDS_OF_VARIANCES, _ROUNDS = 2, 5
_FEWEST_TASKS = 3  # whose shared drift can be told from their own
# A knot is a column of every row: this bounds the rows times the squared knots. Where each time cannot have
# one, a knot needs some rows.
_MOST_KNOTS, _FEWEST_KNOTS, _MOST_WORK, _ROWS_PER_KNOT = 160, 12, 1e9, 30
# A factor whose levels keep less of the variance of the times stands for periods, which the drift also does.
_PERIOD_SHARE = 0.1
_RIDGE = 1e-10  # of a column's own square, which keeps redundant columns apart


def choose_knots(times: Floats, n_tasks: int) -> Floats:
    """Every distinct time, or else some that are closest at the end, from where forecasts start."""
    distinct = np.unique(times)
    most = int(np.clip(np.sqrt(_MOST_WORK / len(times)), _FEWEST_KNOTS, _MOST_KNOTS))
    if n_tasks < _FEWEST_TASKS or len(distinct) < 2:
        return distinct[:0]
    if len(distinct) <= min(most, len(times) / 2):
        return distinct
    count = int(np.clip(len(times) / _ROWS_PER_KNOT, _FEWEST_KNOTS, most))
    places = (len(distinct) - 1) * (1 - np.linspace(0, 1, count) ** 1.5)
    return distinct[np.unique(np.round(places).astype(int))]


@dataclass(frozen=True)
class Pilot:
    """What the rounds have learned, and the rows as they leave them."""

    own: OwnDrift
    shared: SharedDrift
    kept: list[int]  # the wide model's factors
    working: Working

    @classmethod
    def learn(
        cls,
        series: Series,
        structure: Structure,
        plain: Posterior,
        feature: int,
        has_one_noise: bool,
        tol: float,
    ) -> Self:
        """`plain` is the posterior of these rows without drift, and `feature` the time's."""
        rows, tasks, kept = series.rows, plain.factors[0], kept_factors(plain)
        rounds = _Rounds(series, structure, plain, kept)
        working = rounds.start(structure.family, structure.noise)
        own = OwnDrift(
            clock := Clock.of(series),
            unit=float(np.median(plain.noise)),
            precision=float(np.average(rows.precision, weights=rows.weight)),
            root=tasks.prior_root,
            kinds=np.where(tasks.columns == feature, 1, 2 * (np.arange(len(tasks.columns)) > 0)),
            learns_noise=rows.learns_noise,
            learns_task_noise=rows.learns_task_noise and not has_one_noise,
            point=np.append(clock.starts[0], OwnDrift.START),
        )
        knots = choose_knots(series.times, int(np.count_nonzero(rows.counts)))
        if len(knots):
            clock = Clock(float(np.ptp(knots)), float(np.median(np.diff(knots))))
        shared, point = (
            SharedDrift(clock.process(clock.starts[0], own.unit / own.precision), knots),
            clock.starts[0],
        )
        trend, bounds = rows.features[:, [feature, -1]], Likelihood(rows)
        # Other modes are looked for in the second round, once each drift is about clear of the other.
        n_rounds = _ROUNDS if rounds.has_sites else _ROUNDS_OF_VARIANCES
        for done, near in enumerate([ROUGH] * (n_rounds // 2) + [tol] * (n_rounds - n_rounds // 2)):
            system = rounds.system(working, own, shared)
            if len(knots):
                # The tasks' own changes say what size to expect of the shared one.
                change = own.process.variance - float(own.process.covariances(np.array(clock.span)))
                unit = own.noise * (1 / own.precision + change)
                starts = [point, *clock.starts[1:]] if done == 1 else [point]
                point = learn_shared(clock, knots, system.likelihood_of_knots(), unit, starts, near)
                shared = SharedDrift(clock.process(point, unit), knots)
            working = rounds.solved(system, working, own, shared, bounds)
            own = own if rows.family.is_quadratic else own.at_noise(working.noise)
            own = own.learned(rounds.residuals(working), rounds.own_columns, trend, near, explores=done == 1)
            working = replace(working, noise=own.noise)
        return cls(own, shared, kept, rounds.settled(working, own, shared, 2))

    def on_part(self, series: Series, structure: Structure, plain: Posterior) -> Self:
        """Other rows under the same variances."""
        rounds = _Rounds(series, structure, plain, self.kept, self.working.cutting)
        working = rounds.start(self.working.family, self.working.noise)
        return replace(self, working=rounds.settled(working, self.own, self.shared, _ROUNDS - 1))


@dataclass(frozen=True)
class _System:
    """The normal equations of the shared coefficients and of the path's values at the knots, with the tasks'
    deviations and paths integrated out."""

    series: Series
    noises: Floats
    n_knots: int
    values: Floats  # the shared columns, the knots' weights and the target
    gram: Floats  # of those, with the shared prior
    # Each task's standard deviations have the mean `gains @ (-shared, -path, 1)`, and these covariances.
    gains: Floats
    covariances: Floats

    def likelihood_of_knots(self) -> Floats:
        """As rows of unit noise, with the shared coefficients integrated out too."""
        gram, p = self.gram, len(self.gram) - self.n_knots - 1
        rest = gram[p:, p:] - gram[p:, :p] @ np.linalg.solve(gram[:p, :p], gram[:p, p:])
        values, vectors = np.linalg.eigh(rest[:-1, :-1])
        kept = values > 100 * _RIDGE * np.diag(gram)[p:-1].max()
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        return np.column_stack([(vectors * roots).T, rest[-1, :-1] @ vectors / roots])


class _Rounds:
    def __init__(
        self,
        series: Series,
        structure: Structure,
        plain: Posterior,
        kept: list[int],
        learned: dict[int, Deviations] | None = None,
    ) -> None:
        """`learned` has the cutting factors' priors, if not those of `plain`."""
        rows = series.rows
        self._series, self._basis, self._plain = series, structure.basis, plain
        self._priors = {
            at: _at_prior(each, (learned or {}).get(at, each).prior_root)
            for at, each in enumerate(plain.factors)
            if at not in kept
        }
        self._periods = tuple(at for at in self._priors if _stands_for_periods(series, at))
        self._rescaled = self._periods if learned is None else ()
        self._parents = sum((effects(rows, at, plain.factors[at]) for at in kept[1:]), start=np.zeros(1))
        self._shared_part = rows.features @ plain.population.mean
        self.own_columns = rows.features[:, plain.factors[0].columns]
        self.has_sites = bool(self._priors) or not rows.family.is_quadratic

    def start(self, family: Family, noise: float) -> Working:
        """Periods would keep all the drift that they have taken, so they start without effects."""
        rows, plain = self._series.rows, self._plain
        cutting = {
            at: each if at in self._periods else plain.factors[at] for at, each in self._priors.items()
        }
        margins = mean_margins(plain, rows) - sum(effects(rows, *each) for each in cutting.items())
        return Working.start(self._series, family, noise, cutting, margins)

    def residuals(self, working: Working) -> Series:
        series = working.gaussian()
        return series.changed(target=series.rows.target - self._parents - self._shared_part)

    def system(self, working: Working, own: OwnDrift, shared: SharedDrift) -> _System:
        series, noises = working.gaussian(), own.noises(self.residuals(working), self.own_columns)
        rows, panel, basis = series.rows, series.panel(own.process), self._basis
        weights = shared.columns(series.times) @ np.linalg.inv(shared.root)
        values = np.column_stack([rows.features @ basis.transform, weights, rows.target - self._parents])
        roots = np.sqrt(rows.weight * rows.precision)[:, None]
        z, x = (roots * panel.whiten(each)[0] for each in (self.own_columns @ own.relative_root, values))
        grams, products = (np.stack([rows.totals(c[:, None] * each) for c in z.T], axis=1) for each in (z, x))
        covariances = np.asarray(np.linalg.inv(grams + np.eye(z.shape[1])), float)
        gains, units = covariances @ products, noises**-0.5
        # The residuals' products and the prior's lose no digits, as a difference of Gram matrices would.
        x -= through(z, gains, rows.codes[0])
        x *= units[rows.codes[0], None]
        held = (gains * units[:, None, None]).reshape(-1, x.shape[1])
        gram = x.T @ x + held.T @ held
        prior = np.pad(basis.precisions, (0, len(shared.knots) + 1))
        gram += np.diag(prior + _RIDGE * np.diag(gram))
        return _System(series, noises, len(shared.knots), values, gram, gains, covariances)

    def solved(
        self, system: _System, working: Working, own: OwnDrift, shared: SharedDrift, bounds: Likelihood | None
    ) -> Working:
        """With better sites and cutting effects. The shared part is kept for `residuals`."""
        p, task = len(system.gram) - system.n_knots - 1, system.series.rows.codes[0]
        transform = linalg.block_diag(np.eye(p), shared.root)
        precision = transform.T @ system.gram[:-1, :-1] @ transform + np.diag(np.arange(len(transform)) >= p)
        root = transform @ np.linalg.inv(np.linalg.cholesky(precision)).T
        coefficients = root @ (root.T @ system.gram[:-1, -1])
        self._shared_part = system.values[:, :-1] @ coefficients
        if not self.has_sites:
            return working
        # Each column acts on a margin with what the task's path and deviations do not take up of it.
        panel, everywhere = system.series.panel(own.process), np.ones(len(task), dtype=bool)
        z = self.own_columns @ own.relative_root
        smoothed, variances = panel.smooth(z, everywhere)
        z -= smoothed
        x = system.values - panel.smooth(system.values, everywhere)[0] - through(z, system.gains, task)
        means = system.series.rows.target - x @ np.append(-coefficients, 1.0)
        if not working.family.is_quadratic:
            variances += np.einsum("nq,nq->n", z, through(z, system.covariances, task))
            variances = system.noises[task] * variances + np.square(x[:, :-1] @ root).sum(axis=1)
            working = working.with_sites(Moments(means, variances), bounds)
        return working.with_effects(means, system.noises, self._priors, self._rescaled)

    def settled(self, working: Working, own: OwnDrift, shared: SharedDrift, count: int) -> Working:
        for _ in range(count * self.has_sites):
            working = self.solved(self.system(working, own, shared), working, own, shared, None)
        return working


def _at_prior(deviations: Deviations, root: Floats) -> Deviations:
    means = np.zeros_like(deviations.means)
    roots = np.broadcast_to(root, deviations.roots.shape)
    return replace(deviations, means=means, roots=roots, rows=means[:, 0], prior_root=root)


def _stands_for_periods(series: Series, factor: int) -> bool:
    rows, times = series.rows, series.times - series.times[0]

    def spread(at: int) -> float:
        means = rows.totals(rows.weight * times, at) / np.maximum(rows.totals(rows.weight, at), 1e-300)
        return float(rows.weight @ np.square(times - means[rows.codes[at]]))

    return spread(factor) < _PERIOD_SHARE * spread(0)
