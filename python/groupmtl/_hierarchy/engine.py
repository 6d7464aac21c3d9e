"""One design in the core: rows, their shared columns, and the columns that vary by each factor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from groupmtl._hierarchy.median_polish import median_polish
from groupmtl._hierarchy.rows import Rows
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

NOISE, SHAPE = 0, 1  # the first two parameters, both logarithms
NO_SCALES, NO_CHOICES = np.empty(0), np.empty(0, np.int32)


class Hyperprior(NamedTuple):
    """A Gaussian within bounds, over the parameters before the correlations. Equal bounds hold one."""

    centre: Floats
    precision: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def flat(cls, lower: Floats, upper: Floats) -> "Hyperprior":
        return cls(np.zeros(len(lower)), np.zeros((len(lower), len(lower))), lower, upper)


@dataclass(frozen=True)
class Solved:
    """cpp/mixed/learning.hpp and evidence.hpp define these. The lists go by factor."""

    parameters: Floats
    log_likelihood: float
    gradient: Floats
    information: Floats
    history: list[float]
    converged: bool
    roots: list[Floats]
    directions: list[list[tuple[int, Floats, Floats]]]
    determined: list[Floats]
    determined_squares: list[Floats]
    correlation_information: list[Floats]


class Summaries(NamedTuple):
    """What each task's rows say about its deviation; see cpp/mixed/level_summaries.hpp."""

    information: Floats
    doubt: Floats
    fitted: Floats
    pull: Floats
    squares: Floats


def plan_levels(rows: Rows, widths: Sequence[int], most_flops: float = np.inf) -> core.Levels:
    return core.Levels(list(rows.codes), list(rows.sizes), list(widths), most_flops)


def given_prior(roots: Floats, scales: Floats = NO_SCALES) -> core.LevelPrior:
    """N(0, scale root root'), with one root for all the levels or a stack of one each."""
    whiteners = np.linalg.inv(roots.reshape(-1, *roots.shape[-2:]))
    choices = NO_CHOICES if roots.ndim == 2 else np.arange(len(roots))
    return core.given_prior(whiteners.swapaxes(1, 2) @ whiteners, choices, scales)


class Engine:
    """`treatment` says what becomes of the shared coefficients: "integrated", "maximised" or "held"."""

    def __init__(
        self,
        rows: Rows,
        levels: core.Levels,
        shared: Floats,
        features: list[Floats],
        treatment: str = "integrated",
        *,
        at_mode: bool = False,
        margins: Floats | None = None,
    ) -> None:
        """`margins`, without the offsets, are where the sites start."""
        self.rows, self.treatment, self.n_shared = rows, treatment, shared.shape[1]
        self.relative_noise, self.has_own_tasks = np.ones(rows.sizes[0]), False
        self.is_exact = levels.is_exact()
        self.solved: Solved  # the last solve
        family = rows.family
        sites = "mode" if at_mode else "propagation"
        if family.has_units:
            sites = "gaussian" if family.is_quadratic else "student"
        if rows.are_sites:
            sites, margins = "gaussian", rows.target
        if margins is None:
            margins = (
                median_polish(rows, features)
                if sites == "student"
                else family.rough_margins(rows.target) - rows.offset
            )
        arrays = rows.target, rows.offset, rows.weight, rows.precision, margins
        self.native = core.Evidence(levels, shared, features, *arrays, sites, family.native())

    def learn(
        self,
        priors: list[core.LevelPrior],
        shared_variances: Ints,
        shared_precisions: Floats,
        start: Floats,
        hyperprior: Hyperprior,
        tol: float,
        max_iter: int,
    ) -> Solved:
        shared = shared_variances, shared_precisions, self.treatment
        self.solved = Solved(**self.native.learn(priors, *shared, start, *hyperprior, tol, max_iter))
        return self.solved

    def infer(
        self, priors: list[core.LevelPrior], shared_precisions: Floats, noise: float, tol: float
    ) -> Solved:
        """The posterior under fixed priors, at the family's own shape."""
        family = self.rows.family
        held = np.log([noise, family.shape - family.least_shape or 1.0])
        return self.learn(
            priors, np.full(self.n_shared, -1), shared_precisions, held, Hyperprior.flat(held, held), tol, 0
        )

    def set_tasks(self, relative_noise: Floats, prior_margins: Floats | float = 0.0) -> None:
        """Gives each task its own noise, and each row the margin that its task's prior is centred on."""
        rows, self.relative_noise, self.has_own_tasks = self.rows, relative_noise, True
        self.native.set_rows(rows.offset + prior_margins, rows.precision / relative_noise[rows.codes[0]])

    def task_summaries(self) -> tuple[Summaries, Floats]:
        """With each task's deviance under its present prior."""
        *summaries, deviances = self.native.summaries(0)
        return Summaries(*summaries), deviances
