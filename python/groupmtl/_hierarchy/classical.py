"""lme4's model: flat population effects, one unstructured covariance for each factor, and one noise."""

import warnings

import numpy as np

from groupmtl._fitted import TaskPrior
from groupmtl._hierarchy.columns import Columns
from groupmtl._hierarchy.engine import NO_SCALES, NOISE, Engine, Hyperprior, plan_levels
from groupmtl._hierarchy.memory import check_memory
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import Likelihood, SolveLimits, Structure, fitted_family, variance_slopes
from groupmtl._support.native import core
from groupmtl._support.typing import Ints

# The likelihood is exact while a step takes about two seconds: up to some 3,500 levels in the smaller of two
# crossed factors.
_MOST_FLOPS = 5e10
# A variance is held above this share of the noise over the rows, where it costs half as much log likelihood.
_LEAST_SHARE = 1e-4
# Of a standardised effect, on a link's scale. Five informative rows already give less.
_ENDLESS_ERROR = 3.0


def learn_classically(
    rows: Rows, columns: Columns, shared: Ints, varying: list[Ints], limits: SolveLimits
) -> tuple[Structure, Engine]:
    """`varying` has each factor's slopes."""
    basis, likelihood = columns.flat_basis(shared), Likelihood(rows)
    by_factor = [np.append(columns.intercept, columns.without_first_levels(slopes)) for slopes in varying]
    widths = [len(each) for each in by_factor]
    check_memory(len(rows.target), rows.sizes, widths, len(basis.precisions))
    treatment = "integrated" if rows.family.is_quadratic else "maximised"
    features = [rows.features[:, each] for each in by_factor]
    engine = Engine(
        rows, plan_levels(rows, widths, _MOST_FLOPS), rows.features @ basis.transform, features, treatment
    )
    fixed = basis.ties.of_column, basis.precisions

    # The log variances of a diagonal prior cross orders of magnitude in a few steps.
    least = np.log(_LEAST_SHARE * likelihood.unit / rows.weight.sum())
    is_idle = np.concatenate([~z.any(axis=0) | rows.cannot_vary(at) for at, z in enumerate(features)])
    guesses = [[likelihood.between / len(widths), *[0.2 * likelihood.unit / q] * (q - 1)] for q in widths]
    ends = 2 + np.cumsum([0, *widths])
    priors = [
        core.scaled_prior(np.arange(end - q, end), -1, 0.0, NO_SCALES)
        for end, q in zip(ends[1:], widths, strict=True)
    ]
    lower = np.append(likelihood.lower, np.full(len(is_idle), least))
    bounds = Hyperprior.flat(lower, np.append(likelihood.upper, np.where(is_idle, least, 20.0)))
    start = np.append(likelihood.start, np.log(np.concatenate(guesses)))
    rough = engine.learn(priors, *fixed, start, bounds, 1.0, limits.max_iter).parameters

    # In the entries of a Cholesky factor, a variance of zero is an ordinary optimum.
    noise = np.exp(rough[NOISE]) / np.average(rows.precision, weights=rows.weight)
    least = np.sqrt(_LEAST_SHARE * min(noise, 1.0) / rows.weight.sum())
    priors, entries = [], [np.array([rough[:2], likelihood.lower, likelihood.upper])]
    for first, q in zip(ends, widths, strict=False):
        priors.append(core.cholesky_prior(q, sum(each.shape[1] for each in entries)))
        column, row = np.triu_indices(q)
        held = (is_idle[first - 2 + row] | is_idle[first - 2 + column]) * np.ones(len(row), dtype=bool)
        floor = np.where(row == column, least, np.where(held, 0.0, -np.inf))
        entries.append(
            np.array([(row == column) * np.exp(rough[first + row] / 2), floor, np.where(held, floor, np.inf)])
        )
    start, lower, upper = np.hstack(entries)
    # lme4 converges far past what a prediction could show, and its figures are compared digit by digit.
    solved = limits.note(
        engine.learn(priors, *fixed, start, Hyperprior.flat(lower, upper), limits.tol / 10, limits.max_iter)
    )

    if not rows.family.has_units and np.abs(engine.native.shared()[1]).max(initial=0.0) > _ENDLESS_ERROR:
        warnings.warn(
            "Some columns part the classes, or the zero counts from the others, so their effects have no "
            "finite maximum likelihood estimate. prior='learned' keeps them finite.",
            stacklevel=6,
        )
    is_free = (lower < solved.parameters) & (solved.parameters < upper)
    curvature = (
        solved.information * is_free * is_free[:, None] if solved.information.size else np.zeros((2, 2))
    )
    noise = float(np.exp(solved.parameters[NOISE]))
    structure = Structure(
        family=fitted_family(rows.family, solved),
        basis=basis,
        treatment=treatment,
        columns=by_factor,
        roots=solved.roots,
        vanishing=[np.diag(np.diag(root) * (np.diag(root) < 2 * least)) for root in solved.roots],
        noise=noise,
        noise_freedom=2 * float(curvature[NOISE, NOISE]),
        task_prior=TaskPrior.plain(solved.roots[0], noise if rows.learns_task_noise else 1.0),
        variance_slopes=variance_slopes(engine, solved, curvature, basis.precisions, NO_SCALES),
        evidence_correction=columns.log_volume(shared) if treatment == "integrated" else 0.0,
        history=np.array(solved.history),
        standardize=True,
        most_flops=_MOST_FLOPS,
    )
    return structure, engine
