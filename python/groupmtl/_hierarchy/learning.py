"""Builds the prior piece by piece, from one variance for each factor to groups of tasks, as the evidence
allows."""

from dataclasses import dataclass, replace

import numpy as np

from groupmtl._fitted import ScalePrior, TaskPrior
from groupmtl._hierarchy.columns import Columns, SharedBasis, Ties
from groupmtl._hierarchy.engine import NOISE, Engine, plan_levels
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import Likelihood, SolveLimits, Structure, fitted_family, variance_slopes
from groupmtl._hierarchy.task_groups import SMALLEST_GROUP, find_groups
from groupmtl._hierarchy.task_scales import TaskLikelihoods, learn_scales
from groupmtl._hierarchy.variances import WORTHWHILE, Variances
from groupmtl._support.typing import Ints

# With one factor, the prior is learned from a sample that has this many tasks and rows. Its variances are
# then known to a few percent, and more would hardly change a prediction. The posterior uses all the rows.
SAMPLE_TASKS, _SAMPLE_ROWS = 2000, 20_000
# Some tens of steps are taken. Belief propagation is as good for two crossed factors, and takes over from
# about 800 levels in the smaller one. With more factors, some are usually nested, where it is not.
_MOST_FLOPS_OF_TWO, _MOST_FLOPS = 5e8, 5e9
# At their anchors, a factor's intercepts and its slopes together each explain an eighth of the variance.
_EXPECTED_SHARE = np.exp(-2.0)
# Slopes stay unless the evidence is against them. A small variance costs about this much where there is none.
_BENEFIT_OF_DOUBT = 0.5
# One slope is dropped if it adds no likelihood and a task's rows resolve less than this share of it.
_NEGLIGIBLE = 0.05
# Sites are fitted to one prior. They speak for others only where a task's rows pin its margins down.
_ROWS_FOR_SITES = 15
_FEWEST_TASKS = 3  # of which one can be told to be unusual
_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Choices:
    shared: Ints  # the slopes that have a population effect
    varying: list[Ints]  # by factor, the slopes that may vary
    prunes: bool  # whether the evidence decides which of the tasks' do
    standardize: bool | None  # None is left to the evidence too


@dataclass
class _Candidate:
    variances: Variances
    basis: SharedBasis
    columns: list[Ints]
    standardize: bool


def learn(
    rows: Rows, columns: Columns, choices: Choices, limits: SolveLimits
) -> tuple[Structure, Engine | None]:
    """With the engine, if that has all the rows."""
    sample = _sample(rows)
    learner = _Learner(sample, columns, choices, limits)
    best = learner.choose_columns()
    task_prior = _refine(best.variances, limits)
    variances = best.variances
    structure = Structure(
        family=fitted_family(rows.family, variances.solved),
        basis=replace(best.basis, precisions=variances.shared_precisions),
        treatment="integrated",
        columns=best.columns,
        roots=variances.solved.roots,
        vanishing=[0 * root for root in variances.solved.roots],
        noise=variances.noise,
        noise_freedom=2 * float(variances.curvature[NOISE, NOISE]),
        task_prior=task_prior[0],
        variance_slopes=task_prior[1],
        evidence_correction=variances.evidence_correction(),
        history=np.array(variances.history),
        standardize=best.standardize,
        most_flops=learner.most_flops,
    )
    return structure, variances.engine if sample is rows else None


def _sample(rows: Rows) -> Rows:
    n_tasks = rows.sizes[0]
    size = max(SAMPLE_TASKS, int(n_tasks * _SAMPLE_ROWS / rows.weight.sum()))
    if len(rows.sizes) > 1 or size >= n_tasks:
        return rows
    return rows.of_some_tasks(np.sort(np.random.default_rng(0).permutation(n_tasks)[:size]))


class _Learner:
    def __init__(self, rows: Rows, columns: Columns, choices: Choices, limits: SolveLimits) -> None:
        self._rows, self._columns, self._choices, self._limits = rows, columns, choices, limits
        self._likelihood = Likelihood(rows)
        self.most_flops = _MOST_FLOPS_OF_TWO if len(rows.sizes) == 2 else _MOST_FLOPS
        self._levels = plan_levels(rows, [1 + len(each) for each in choices.varying], self.most_flops)
        self._bases: dict[bool, SharedBasis] = {}

    def choose_columns(self) -> _Candidate:
        slopes, standardize = self._choices.varying[0], self._choices.standardize is not False
        plain = self._fit(slopes[:0] if self._choices.prunes else slopes, standardize, None)
        best = self._fit(slopes, standardize, plain) if self._choices.prunes and len(slopes) else plain
        if self._choices.standardize is None and self._columns.sizes_differ():
            rival = self._fit(slopes, False, plain, best.variances.log_evidence())
            best = (
                rival if rival.variances.log_evidence() > best.variances.log_evidence() + WORTHWHILE else best
            )
        if best is plain or not self._choices.prunes:
            return best
        if best.standardize == plain.standardize and (
            best.variances.log_evidence() < plain.variances.log_evidence() - _BENEFIT_OF_DOUBT
        ):
            return plain
        gains, shares = (each[1:] for each in best.variances.gains(0))
        kept = (gains > 0) | (shares > _NEGLIGIBLE)
        return best if kept.all() else self._fit(slopes[kept], best.standardize, best)

    def _fit(
        self, slopes: Ints, standardize: bool, earlier: _Candidate | None, to_beat: float = -np.inf
    ) -> _Candidate:
        rows, columns, likelihood = self._rows, self._columns, self._likelihood
        if standardize not in self._bases:
            self._bases[standardize] = columns.learned_basis(
                self._choices.shared, standardize, likelihood.unit
            )
        basis, varying = self._bases[standardize], [slopes, *self._choices.varying[1:]]
        by_factor = [np.append(columns.intercept, each) for each in varying]
        margins = None if earlier is None else earlier.variances.engine.native.margins()
        features = [rows.features[:, each] for each in by_factor]
        engine = Engine(rows, self._levels, rows.features @ basis.transform, features, margins=margins)
        factors = [self._ties(each, standardize) for each in varying]
        variances = Variances(engine, likelihood, basis.ties, basis.precisions, factors, self._limits)
        for at, size in zip(variances.of_column, rows.sizes, strict=True):
            variances.values[at[0]] = np.log(likelihood.between / len(factors))
            if size == 1:  # one level's deviation cannot be told from the population's effect
                variances.hold(
                    at if len(self._choices.shared) else at[:1], np.log(_NO_VARIANCE * likelihood.unit)
                )
        if earlier is not None and earlier.standardize == standardize:
            variances.start_from(earlier.variances)
        variances.fit()
        if variances.log_evidence() > to_beat:
            variances.fit_deviations()
        return _Candidate(variances, basis, by_factor, standardize)

    def _ties(self, slopes: Ints, standardize: bool) -> Ties:
        """With the intercept first, as a kind of its own."""
        ties = self._columns.ties(slopes, standardize, _EXPECTED_SHARE * self._likelihood.unit)
        return Ties(
            np.append(0, 1 + ties.of_column),
            np.append(self._columns.intercept, ties.labels),
            np.append(1, ties.kinds),
            np.append(np.log(_EXPECTED_SHARE), ties.anchors),
        )


def _refine(variances: Variances, limits: SolveLimits) -> tuple[TaskPrior, np.ndarray]:
    """From separate variances on to tasks' own scales, to correlations and to groups. Also gives the slopes
    of the population's covariance."""
    engine, rows = variances.engine, variances.engine.rows
    n_tasks, q = np.count_nonzero(rows.counts), len(variances.of_column[0])
    together, relative_noise = np.zeros(rows.sizes[0], dtype=int), np.ones(rows.sizes[0])
    can_differ = n_tasks >= _FEWEST_TASKS and (
        rows.family.has_units or rows.counts.sum() >= _ROWS_FOR_SITES * n_tasks
    )
    can_differ &= not (rows.learns_noise and variances.noise < 1e-8 * np.exp(Likelihood(rows).start[NOISE]))

    def as_one_group() -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.zeros(q), variances.solved.roots[0])]

    scales = ScalePrior.common(1.0)
    if can_differ:
        tasks = TaskLikelihoods.of(engine, variances.noise)
        scales = learn_scales(tasks, as_one_group(), together, variances.noise)
    if not scales.is_common:
        own = tasks.weigh(*as_one_group()[0], scales)
        relative_noise, variances.task_scales = own.noise / tasks.noise, own.scale
        engine.set_tasks(relative_noise)
    variances.fit_deviations(limits.tol)
    for factor in range(len(rows.sizes)):
        variances.fit_correlations(factor)
    slopes = variance_slopes(
        engine, variances.solved, variances.curvature, variances.shared_precisions, variances.task_scales
    )

    prior = TaskPrior.plain(variances.solved.roots[0], variances.noise if rows.learns_task_noise else 1.0)
    # Where a task's rows determine less than one direction, its group cannot be told from its level.
    can_group = q > 1 and n_tasks >= 2 * SMALLEST_GROUP and variances.solved.determined[0].sum() > n_tasks
    if not (can_differ and (can_group or variances.is_correlated or not scales.is_common)):
        return prior, slopes
    tasks = TaskLikelihoods.of(engine, variances.noise * relative_noise)
    found = find_groups(tasks, variances, limits) if can_group else None
    labels = together
    if found is not None:
        groups, labels = found
        shares, centres, roots = (
            np.array([getattr(each, name) for each in groups]) for name in ("share", "centre", "root")
        )
        prior = replace(prior, shares=shares, centres=centres, roots=roots)
    if found is not None or variances.is_correlated or not scales.is_common:
        # Scales that were plugged in bias the common level, and correlations and groups explain outliers
        # away.
        priors = list(zip(prior.centres, prior.roots, strict=True))
        prior = replace(prior, scales=learn_scales(tasks, priors, labels, variances.noise))
    return prior, slopes
