"""Builds the learned prior: chooses the slopes that vary by task, has it refined, and weighs the stages."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from groupmtl._fitted import TaskPrior
from groupmtl._hierarchy.columns import Columns, SharedBasis, Ties
from groupmtl._hierarchy.engine import NOISE, Engine, plan_levels
from groupmtl._hierarchy.memory import check_memory
from groupmtl._hierarchy.refining import refine
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.shared_rows import Condensed, DistinctRows, tasks_per_witness
from groupmtl._hierarchy.structure import Likelihood, SolveLimits, Structure, fitted_family
from groupmtl._hierarchy.variances import WORTHWHILE, Variances
from groupmtl._support.typing import Floats, Ints

# With one factor, the prior is learned from a sample that has this many tasks and rows. Its variances are
# then known to a few percent, and more would hardly change a prediction. The posterior uses all the rows.
SAMPLE_TASKS, _SAMPLE_ROWS = 2000, 20_000
# Some tens of steps are taken. Belief propagation is as good for two crossed factors, and takes over from
# about 800 levels in the smaller one. With more factors, some are usually nested, where it is not.
_MOST_FLOPS_OF_TWO, _MOST_FLOPS = 5e8, 5e9
# At their anchors, a factor's intercepts and its slopes together each explain an eighth of the variance.
_EXPECTED_SHARE = np.exp(-2.0)
# Slopes stay unless the evidence is against them. A small variance costs about this much where there is none.
_BENEFIT_OF_DOUBT = 1.0
# One slope is dropped if it adds no likelihood and a task's rows resolve less than this share of it.
_NEGLIGIBLE = 0.05
_NO_VARIANCE = 1e-10
# Up to this many tasks × slopes³ a step takes some milliseconds, and every slope is tried. Beyond it a slope
# needs this score.
_CHEAP_BLOCKS, _SIGN = 2e6, 1.0
# With further factors nothing is sampled, and past this many rows a step is slow however small its blocks.
_CHEAP_ROWS = 200_000
_HOTTEST = 20.0  # so that with many rows the evidence prevails
_LEAST_WEIGHT = 0.01  # for which a solve is not worth its time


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
    narrower: "_Candidate | None"  # the same without slopes by task, if that was tried
    condensed: tuple[Condensed, Condensed] | None  # the shared and the tasks' columns, if they stood in


def learn(
    rows: Rows, columns: Columns, choices: Choices, limits: SolveLimits
) -> tuple[Structure, Engine | None]:
    """With the engine, if that has all the rows."""
    learner = _Learner(rows, columns, choices, limits)
    best = learner.choose_columns()
    engine, stages = best.variances.engine, [best, *filter(None, [best.narrower])]
    evidence, rivals = (
        [each.variances.log_evidence() for each in stages],
        [learner.structure(each) for each in stages],
    )
    prior, gain, slopes, near_miss = refine(best.variances, limits, learner.dependence(best))
    richest = learner.structure(best)
    if best.condensed:
        richest = replace(richest, task_prior=replace(richest.task_prior, scales=prior.scales))
    else:
        richest = replace(richest, task_prior=prior, variance_slopes=slopes)
        if near_miss:
            evidence.append(evidence[0] + gain + near_miss[1])
            rivals.append(replace(richest, task_prior=near_miss[0]))
    weights = _tempered([evidence[0] + gain, *evidence], engine.rows.weight.sum())[1:]
    weights[0] *= gain > 0  # otherwise it is the richest itself
    richest = replace(richest, rivals=tuple(pair for pair in zip(weights, rivals, strict=True) if pair[0]))
    return richest, engine if engine.rows is rows and not best.condensed else None


def _tempered(evidence: list[float], n_rows: float) -> Floats:
    """The weights of some priors in the average of their posteriors.

    No linear model of real data is true, and between wrong models a difference in log evidence has a standard
    error that grows as the root of the rows (Vuong). So the evidence is tempered by that much, and a plainer
    prior keeps a say unless it is clearly beaten.
    """
    weights = softmax(np.array(evidence) / np.clip(np.sqrt(n_rows) / 2, 1.0, _HOTTEST))
    # Subtracted, so that the fit is continuous in the data.
    weights = np.maximum(weights - _LEAST_WEIGHT, 0.0)
    return weights / weights.sum()


def _sample(rows: Rows) -> Rows:
    n_tasks = rows.sizes[0]
    size = max(SAMPLE_TASKS, int(n_tasks * _SAMPLE_ROWS / rows.weight.sum()))
    if len(rows.sizes) > 1 or size >= n_tasks:
        return rows
    return rows.of_some_tasks(np.sort(np.random.default_rng(0).permutation(n_tasks)[:size]))


class _Learner:
    def __init__(self, rows: Rows, columns: Columns, choices: Choices, limits: SolveLimits) -> None:
        self._n_rows, self._sizes, rows = len(rows.target), rows.sizes, _sample(rows)
        self._rows, self._columns, self._choices, self._limits = rows, columns, choices, limits
        self._likelihood = Likelihood(rows)
        self._most_flops = _MOST_FLOPS_OF_TWO if len(rows.sizes) == 2 else _MOST_FLOPS
        self._levels = plan_levels(rows, [1 + len(each) for each in choices.varying], self._most_flops)
        self._distinct = DistinctRows.of(rows)
        n_variances = columns.count_variances(np.union1d(choices.varying[0], choices.shared))
        # The slopes then share one variance: any more freedom would be spent on the noise.
        self._is_wide = self._distinct.are_few_for(n_variances)

    def dependence(self, candidate: _Candidate) -> float:
        """See `tasks_per_witness`. It is infinite where there are no rows to spare."""
        if self._is_wide:
            return np.inf
        native = candidate.variances.engine.native
        precisions, targets, _ = native.sites()
        return tasks_per_witness(self._rows, self._distinct, precisions * (targets - native.margins()))

    def structure(self, candidate: _Candidate) -> Structure:
        """As it stands, with one prior for all the tasks."""
        variances, rows = candidate.variances, self._rows
        roots, n_shared = variances.solved.roots, len(candidate.basis.precisions)
        precisions = variances.shared_precisions
        if candidate.condensed:
            shared, own = candidate.condensed
            precisions = precisions[shared.sources] / np.square(shared.sizes)
            roots = [np.diag(np.diag(roots[0])[own.sources] * own.sizes), *roots[1:]]
        return Structure(
            family=fitted_family(rows.family, variances.solved),
            basis=replace(candidate.basis, precisions=precisions),
            treatment="integrated",
            columns=candidate.columns,
            roots=roots,
            vanishing=[0 * root for root in roots],
            noise=variances.noise,
            noise_freedom=2 * max(float(variances.curvature[NOISE, NOISE]), 0.0),
            task_prior=TaskPrior.plain(roots[0], variances.noise if rows.learns_task_noise else 1.0),
            variance_slopes=np.empty((0, n_shared, n_shared)),
            evidence_correction=variances.evidence_correction(),
            history=np.array(variances.history),
            standardize=candidate.standardize,
            most_flops=self._most_flops,
        )

    def choose_columns(self) -> _Candidate:
        if self._choices.standardize is not None:
            return self._choose_columns(self._choices.standardize)
        best = self._choose_columns(True)
        if not self._columns.sizes_differ():
            return best
        if self._is_wide:
            return self._better(best, self._choose_columns(False))
        per_unit = [self._ties(each[1:], False) for each in best.columns]
        if best.variances.gain_from(self._basis(False).ties, per_unit) < WORTHWHILE:
            return best
        return self._better(best, self._choose_columns(False))

    @staticmethod
    def _better(best: _Candidate, rival: _Candidate) -> _Candidate:
        return rival if rival.variances.log_evidence() > best.variances.log_evidence() + WORTHWHILE else best

    def _choose_columns(self, standardize: bool) -> _Candidate:
        slopes = self._choices.varying[0]
        if not (self._choices.prunes and len(slopes)):
            return self._fit(slopes, standardize, None)
        plain = self._fit(slopes[:0], standardize, None)
        slopes = slopes if self._is_wide else self._screen(slopes, plain.variances)
        if not len(slopes):
            return plain
        wide = self._fit(slopes, standardize, plain)
        if wide.variances.log_evidence() < plain.variances.log_evidence() - _BENEFIT_OF_DOUBT:
            return plain
        if self._is_wide:
            return wide
        gains, shares = (each[1:] for each in wide.variances.gains(0))
        kept = (gains > 0) | (shares > _NEGLIGIBLE)
        return wide if kept.all() else self._fit(slopes[kept], standardize, wide)

    def _screen(self, slopes: Ints, plain: Variances) -> Ints:
        """Where blocks of all the slopes would be costly, those that pass a score test.

        Task t's residuals pull on a slope with g, whose variance is i if the slope does not vary. The score
        is the sum of g² - i, in units of its spread between tasks, which allows for tasks that differ in
        noise.
        """
        rows, native = self._rows, plain.engine.native
        is_long = len(rows.target) > _CHEAP_ROWS and rows.sizes[0] > SAMPLE_TASKS
        if rows.sizes[0] * len(slopes) ** 3 <= _CHEAP_BLOCKS and not is_long:
            return slopes
        precisions, targets, _ = native.sites()
        x, ones = rows.features[:, slopes], rows.features[:, -1]
        weighted = precisions[:, None] * x
        pulls = rows.totals((targets - native.margins())[:, None] * weighted)
        absorbed = rows.totals(precisions * ones**2) + plain.solved.roots[0][0, 0] ** -2
        information = (
            rows.totals(weighted * x) - np.square(rows.totals(weighted * ones[:, None])) / absorbed[:, None]
        )
        # The population's slope and the other factors take their shares of the residuals.
        spare = rows.weight.sum() - plain.solved.determined[0].sum()
        information *= 1 - information / np.maximum(information.sum(axis=0), 1e-300)
        information *= max(1 - sum(each.sum() for each in plain.solved.determined[1:]) / spare, 0.0)
        excess = self._columns.summed_by_variance(slopes, np.square(pulls) - information)
        scores = excess.sum(axis=0) / np.maximum(np.linalg.norm(excess, axis=0), 1e-300)
        # Many weak signs together are a strong one, as far as they agree. Chance gives them a variance of 1.
        pooled = scores + (scores.mean() - scores) / max(scores.var(), 1.0)
        return slopes[np.maximum(scores, pooled) > _SIGN]

    def _basis(self, standardize: bool) -> SharedBasis:
        most_rows = len(self._distinct.first) if self._is_wide else np.inf
        return self._columns.learned_basis(
            self._choices.shared, standardize, self._likelihood.unit, most_rows
        )

    def _fit(self, slopes: Ints, standardize: bool, earlier: _Candidate | None) -> _Candidate:
        rows, likelihood, varying = self._rows, self._likelihood, [slopes, *self._choices.varying[1:]]
        basis = self._basis(standardize) if earlier is None else earlier.basis
        by_factor = [np.append(self._columns.intercept, each) for each in varying]
        widths, at_once = list(map(len, by_factor)), rows.sizes[0] / self._sizes[0]
        check_memory(
            self._n_rows,
            self._sizes,
            widths,
            len(basis.precisions),
            at_once if rows.family.is_quadratic else 1,
        )
        margins = None if earlier is None else earlier.variances.engine.native.margins()
        features = [rows.features[:, each] for each in by_factor]
        factors = [self._ties(each, standardize) for each in varying]
        shared, ties, precisions = rows.features @ basis.transform, basis.ties, basis.precisions
        condensed = None
        if self._is_wide:
            condensed = (
                Condensed.of(shared, ties, 0, self._distinct),
                Condensed.of(features[0], factors[0], 0, self._distinct),
            )
            (shared, ties), (features[0], factors[0]) = (each[:2] for each in condensed)
            precisions = condensed[0].of_columns(precisions)
        engine = Engine(rows, self._levels, shared, features, margins=margins)
        if basis.is_redundant:
            likelihood = Likelihood(rows, True)
        variances = Variances(engine, likelihood, ties, precisions, factors, self._limits)
        for factor, at in enumerate(variances.of_column):
            variances.values[at[0]] = np.log(likelihood.between / len(factors))
            if rows.cannot_vary(factor):
                variances.hold(
                    at if len(self._choices.shared) else at[:1], np.log(_NO_VARIANCE * likelihood.unit)
                )
        if earlier is not None:
            variances.start_from(earlier.variances)
        variances.fit()
        variances.fit_deviations()
        narrower = earlier and (earlier.narrower or earlier)
        return _Candidate(variances, basis, by_factor, standardize, narrower, condensed)

    def _ties(self, slopes: Ints, standardize: bool) -> Ties:
        """With the intercept first, as a kind of its own."""
        ties = self._columns.ties(slopes, standardize, _EXPECTED_SHARE * self._likelihood.unit)
        return Ties(
            np.append(0, 1 + ties.of_column),
            np.append(self._columns.intercept, ties.labels),
            np.append(1, ties.kinds),
            np.append(np.log(_EXPECTED_SHARE), ties.anchors),
        )
