"""The hierarchical model from a data set to a `Model`, and from a `Model` and more rows to another."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from groupmtl._data import Dataset, PartitionedData, RowData
from groupmtl._data.problem import Setting, Solution
from groupmtl._families import Student
from groupmtl._fitted import Damping, Drift, FactorEffects, MixedTasks, Model, Noise, Term, known_terms
from groupmtl._hierarchy.classical import learn_classically
from groupmtl._hierarchy.columns import MANY, Columns, text_levels
from groupmtl._hierarchy.coordinates import Coordinates
from groupmtl._hierarchy.drift.fitting import Drifting
from groupmtl._hierarchy.drift.pilot import Pilot
from groupmtl._hierarchy.drift.series import Series
from groupmtl._hierarchy.drift.updating import absorb_in_time
from groupmtl._hierarchy.engine import Engine
from groupmtl._hierarchy.free_intercepts import with_free_intercepts
from groupmtl._hierarchy.learning import Choices, learn
from groupmtl._hierarchy.posterior import Posterior, explain, explain_roughly
from groupmtl._hierarchy.propagation import Propagation
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import SolveLimits, Structure
from groupmtl._hierarchy.updating import absorb, gap_change, row_variances
from groupmtl._input import Schema, listing
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Options:
    """The estimator's parameters. None stands for "auto"."""

    fit_intercept: bool
    share_mean: bool
    standardize: bool | None
    varying: Ints | None
    is_classical: bool
    weight_kind: str


@dataclass(frozen=True)
class Hierarchy:
    """What has been learned from one data set. The lists go by problem."""

    options: Options
    coordinates: Coordinates
    structures: list[Structure]
    posteriors: list[Posterior]
    limits: SolveLimits
    drifts: list[Drifting]  # empty without a time column
    widening: float = 1.0  # of the doubt of forecasts

    @classmethod
    def learn(cls, data: Dataset, schema: Schema, options: Options, limits: SolveLimits) -> Self:
        if not options.fit_intercept and (idle := [each.name for each in schema.factors if not each.varying]):
            warnings.warn(
                f"The factor {listing(idle)} has no effect, as fit_intercept=False also takes away its "
                "intercepts. Give it columns that vary, or fit intercepts.",
                stacklevel=5,
            )
        coordinates = Coordinates.of(
            data, options.fit_intercept, options.weight_kind, text_levels(schema) >= MANY
        )
        passes = []
        if isinstance(data, PartitionedData):
            passes = [Propagation.begin(data, coordinates, at) for at in range(data.family.n_problems)]
        problems = [each.rows for each in passes] or coordinates.rows(data)
        columns = Columns(problems[0], schema, coordinates.space.multiplier, coordinates.target_scale)
        slopes, null_space = columns.slopes, columns.null_space()
        by_task = options.varying
        if by_task is None:
            # A column that is constant within tasks would only repeat their intercepts.
            can_vary = columns.varies_within_tasks & (np.count_nonzero(data.task_rows) > 1)
            by_task = np.flatnonzero(can_vary | (not options.share_mean))
        varying = [by_task, *(schema.coefs_of(factor.varying) for factor in schema.factors)]
        tasks_slopes, *others = (np.intersect1d(slopes, each) for each in varying)
        choices = Choices(
            shared=slopes if options.share_mean else slopes[:0],
            varying=[np.append(tasks_slopes, columns.varying_curves), *others],
            prunes=options.varying is None and options.share_mean,
            standardize=options.standardize,
        )

        def learner(rows: Rows, columns: Columns, choices: Choices) -> tuple[Structure, Engine | None]:
            if options.is_classical:
                return learn_classically(rows, columns, choices.shared, choices.varying, limits)
            structure, engine = learn(rows, columns, choices, limits)
            if schema.target_units is not None and options.fit_intercept:
                return with_free_intercepts(structure), None
            return structure, engine

        structures, posteriors, drifts = [], [], []
        for at, rows in enumerate(problems):
            if passes:
                from_sites = partial(learner, columns=columns, choices=choices)
                structure, posterior = passes[at].learn(from_sites, null_space, limits, options.is_classical)
            else:
                structure, engine = learner(rows, columns, choices)
                posterior = explain(rows, structure, null_space, limits.tol, engine)
            choices = replace(choices, standardize=structure.standardize)  # the first class decides for all
            if (feature := schema.time_feature) is not None:
                pilot = Pilot.learn(
                    _series(rows, data), structure, posterior, feature, options.is_classical, limits.tol
                )
                drift, posterior = Drifting.learn(pilot, structure, learner, columns, choices, limits.tol)
                structure = drift.structure
                drifts.append(drift)
            structures.append(structure)
            posteriors.append(posterior)
        return cls(options, coordinates, structures, posteriors, limits, drifts)

    def on_part(self, data: Dataset, tol: float) -> Self:
        """The posterior from some of the rows, at the variances that were learned from all: one solve."""
        if isinstance(data, PartitionedData):
            pairs = enumerate(zip(self.structures, self.posteriors, strict=True))
            found = [Propagation.on_part(data, self.coordinates, at, *pair, tol) for at, pair in pairs]
            return replace(self, posteriors=found)
        posteriors = [
            self.drifts[at].on_part(_series(rows, data), whole, tol)
            if self.drifts
            else explain_roughly(rows, self.structures[at], whole.population.null_space, tol)
            for at, (rows, whole) in enumerate(zip(self.coordinates.rows(data), self.posteriors, strict=True))
        ]
        return replace(self, posteriors=posteriors)

    def model(self, data: Dataset, schema: Schema) -> Model:
        coordinates, options, first = self.coordinates, self.options, self.structures[0]
        family, noise_doubt = first.family, 1.0
        if isinstance(family, Student):
            family = replace(family, scale=coordinates.target_scale * float(np.sqrt(first.noise)))
        if first.noise_freedom:  # an estimated noise widens an interval about as Student's t does
            noise_doubt += 2 / (first.noise_freedom + 0.5)
        solutions = []
        for structure, posterior in zip(self.structures, self.posteriors, strict=True):
            point = coordinates.target_scale * _coefficients(posterior)
            point[:-1] -= point[-1]
            state = {"target_scale": np.array(coordinates.target_scale), "noise_doubt": np.array(noise_doubt)}
            state["is_classical"] = np.array(options.is_classical)
            state["is_shrunk"] = structure.basis.is_shrunk[: data.n_features]
            if options.varying is None and not options.is_classical and posterior.gains is not None:
                state["slope_gains"] = posterior.gains[: data.n_features]
            state |= {"theta": posterior.memberships} if posterior.memberships.shape[1] > 1 else {}
            solutions.append(Solution.of((point, structure.history, self.limits.converged), **state))
        # In the user's units, each observation but one for each flat coefficient has a density of its own.
        n_flat = np.count_nonzero(first.basis.precisions == 0) * (first.treatment == "integrated")
        n_scaled = self.posteriors[0].factors[0].rows.sum() - n_flat
        log_evidence = sum(each.log_evidence for each in self.posteriors) - n_scaled * np.log(
            coordinates.target_scale
        )
        model = Model(
            family=family,
            terms=known_terms(schema),
            params={"share_mean": options.share_mean, "standardize": first.standardize},
            setting=Setting(options.fit_intercept, first.standardize, options.share_mean),
            space=coordinates.space,
            solutions=solutions,
            task_rows=data.task_rows,
            spread=data.moments.spread,
        )
        if schema.time_feature is not None:
            damping = Damping.without_rows(
                schema.time_feature, len(self.posteriors[0].factors), self.widening
            )
            model = _with_spans(replace(model, terms=(*model.terms, damping)), data, 0, keeps_old=False)
        return _with_posteriors(model, coordinates, self.posteriors, float(log_evidence))


def with_new_rows(model: Model, data: Dataset, first_task: int, keeps_old: bool) -> Model:
    """The data's task 0 is the model's `first_task`. See `absorb`."""
    term = model.task_term
    assert isinstance(term, MixedTasks)
    coordinates = _coordinates(model)
    problems = _rows(model, data, first_task)
    pairs = zip(_posteriors(model), problems, strict=True)
    posteriors = [
        absorb(old, rows, keeps_old)
        if old.paths is None
        else absorb_in_time(old, _series(rows, data), keeps_old)
        for old, rows in pairs
    ]
    model = _with_spans(model, data, first_task, keeps_old)
    task_rows = np.pad(model.task_rows, (0, first_task + data.n_tasks - len(model.task_rows)))
    task_rows[first_task:] += data.task_rows
    n_rows = problems[0].weight.sum()
    added = sum(each.log_evidence for each in posteriors) - n_rows * np.log(coordinates.target_scale)
    model = replace(model, task_rows=task_rows)
    return _with_posteriors(model, coordinates, posteriors, term.log_evidence + float(added))


def following(old: Model, new: Model, data: Dataset, coefficients: Floats) -> Floats:
    """Another model's `coefficients` for the old tasks and the population, after the rows that `new` has
    taken in. They move as they would if they were the mean of the old posterior."""
    coordinates, gaps = _coordinates(old), coefficients - old.coefficients
    standard = gaps.copy()
    standard[..., -1] += gaps[..., :-1] @ coordinates.space.center
    standard /= np.where(coordinates.units != 0, coordinates.units, np.inf)
    problems = zip(_posteriors(old), _posteriors(new), _rows(old, data, 0), standard, strict=True)
    change = np.array([gap_change(*each) for each in problems]) * coordinates.units
    change[..., -1] -= change[..., :-1] @ coordinates.space.center
    return new.coefficients[:, [*range(len(old.task_rows)), -1]] + gaps + change


def expected_losses(model: Model, test: Dataset) -> Floats:
    """Each task's summed squared error on `test`, as the model foresees it."""
    (rows,), (posterior,), n_tasks = _rows(model, test, 0), _posteriors(model), len(model.task_rows)
    assert model.noise is not None
    variances = _coordinates(model).target_scale ** 2 * row_variances(posterior, rows)
    variances += model.noise.variances[np.minimum(rows.codes[0], n_tasks)] / rows.precision
    return rows.totals(rows.weight * rows.precision * variances)[:n_tasks]


def _series(rows: Rows, data: Dataset) -> Series:
    assert isinstance(data, RowData)
    return Series.of(rows, data.times)


def _with_spans(model: Model, data: Dataset, first_task: int, keeps_old: bool) -> Model:
    """Slopes in time now reach over these rows too."""
    terms = list(model.terms)
    for at, term in enumerate(terms):
        if isinstance(term, Damping):
            assert isinstance(data, RowData)
            codes, sizes = (
                (data.task + first_task, *data.factors),
                (data.n_tasks + first_task, *data.n_levels),
            )
            terms[at] = term.with_rows(codes, sizes, data.times, keeps_old)
    return replace(model, terms=tuple(terms))


def _coordinates(model: Model) -> Coordinates:
    assert isinstance(model.task_term, MixedTasks)
    return Coordinates(
        model.space, float(model.solutions[0].state["target_scale"]), model.task_term.weight_kind
    )


def _rows(model: Model, data: Dataset, first_task: int) -> list[Rows]:
    return [
        replace(
            rows,
            codes=(rows.codes[0] + first_task, *rows.codes[1:]),
            sizes=(rows.sizes[0] + first_task, *rows.sizes[1:]),
            family=model.family,
        )
        for rows in _coordinates(model).rows(data)
    ]


def _on_all_columns(posterior: Posterior, by_task: Floats) -> Floats:
    """With a last row of zeros for the population."""
    full = np.zeros((len(by_task) + 1, len(posterior.population.mean)))
    full[:-1, posterior.factors[0].columns] = by_task
    return full


def _coefficients(posterior: Posterior) -> Floats:
    by_task = posterior.factors[0].means + (0 if posterior.corrections is None else posterior.corrections)
    return posterior.population.mean + _on_all_columns(posterior, by_task)


def _with_posteriors(
    model: Model, coordinates: Coordinates, posteriors: list[Posterior], log_evidence: float
) -> Model:
    center, units, first = coordinates.space.center, coordinates.units, posteriors[0]
    tasks = MixedTasks(
        coefficients=coordinates.to_user_units(np.array([_coefficients(each) for each in posteriors])),
        center=center,
        units=units,
        populations=tuple(each.population for each in posteriors),
        deviations=tuple(each.factors[0] for each in posteriors),
        priors=tuple(each.prior for each in posteriors),
        noises=first.noise,
        expected_noises=first.expected_noise,
        corrections=tuple(each.corrections for each in posteriors if each.corrections is not None),
        weight_kind=coordinates.weight_kind,
        log_evidence=log_evidence,
    )
    factors: list[Term] = [
        FactorEffects(factor, center, units, tuple(each.factors[factor] for each in posteriors))
        for factor in range(1, len(first.factors))
    ]
    if paths := tuple(each.paths for each in posteriors if each.paths is not None):
        factors.append(Drift(coordinates.target_scale, paths))
    others = [term for term in model.terms if not isinstance(term, MixedTasks | FactorEffects | Drift)]
    # The variance of Student's t, where its scale is 1; a known noise is the new row's own affair.
    family = replace(model.family, scale=1.0) if isinstance(model.family, Student) else model.family
    size = float(family.variance(np.zeros(1))[0]) * (coordinates.weight_kind != "inverse_variance")
    variances = (
        size * coordinates.target_scale**2 * model.solutions[0].state["noise_doubt"] * first.expected_noise
    )
    noise = Noise(variances, np.ones(len(variances))) if family.has_units else None
    return replace(model, terms=(tasks, *factors, *others), noise=noise)


def _posteriors(model: Model) -> list[Posterior]:
    tasks, factors = model.task_term, [term for term in model.terms if isinstance(term, FactorEffects)]
    assert isinstance(tasks, MixedTasks)
    drift = next((term for term in model.terms if isinstance(term, Drift)), None)
    return [
        Posterior(
            population=tasks.populations[at],
            factors=[tasks.deviations[at], *(term.deviations[at] for term in factors)],
            prior=tasks.priors[at],
            memberships=np.empty((0, 0)),
            noise=tasks.noises,
            expected_noise=tasks.expected_noises,
            corrections=tasks.corrections[at] if tasks.corrections else None,
            log_evidence=np.nan,
            paths=None if drift is None else drift.paths[at],
        )
        for at in range(len(tasks.populations))
    ]
