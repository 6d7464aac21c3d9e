"""The solves behind a posterior: first under one prior for all the tasks, then under each task's own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.own_priors import OwnPriors
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.structure import Structure
from groupmtl._hierarchy.task_scales import TaskLikelihoods
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

_UNMOVED = 0.01  # a mean squared change of the population's margins, as a share of the least noise
# An engine holds some ten numbers for each task, varying column and column. Past this many of those triples
# (0.3 GB) it is worth solving each round twice, in parts of the second size.
MOST_IN_ONE, PART_SIZE = 4e6, 4e5


class Inference(ABC):
    """The arrays go by task, and describe its present prior."""

    shared: tuple[Floats, Floats]  # the coefficients in the structure's basis, and their root
    _log_likelihood: float

    def __init__(self, rows: Rows, structure: Structure, tol: float) -> None:
        self.rows, self._structure, self._tol = rows, structure, tol
        n_tasks, shape = rows.sizes[0], structure.task_prior.centres.shape
        self.memberships, self.centres = np.ones((n_tasks, shape[0])), np.zeros((n_tasks, shape[1]))
        self.noise, self.expected_noise = np.full((2, n_tasks), structure.noise)
        self.scale = np.ones(n_tasks)
        self.log_evidence = np.nan

    @abstractmethod
    def engines(self) -> Iterator[tuple[slice, Engine]]:
        """Runs of tasks, each in an engine that stands at the posterior."""

    @abstractmethod
    def _revise(self) -> None:
        """Calls `_own_prior` for all the tasks, and solves under those priors."""

    def settle(self, most_rounds: int) -> None:
        rows, self.log_evidence = self.rows, self._log_likelihood
        for _ in range(most_rounds):
            before, self.log_evidence = self.shared[0], self._log_likelihood
            self._revise()
            moved = rows.features @ (self._structure.basis.transform @ (self.shared[0] - before))
            if rows.shares @ np.square(moved) < _UNMOVED * self.noise.min():
                break

    def prior_margins(self, rows: Rows, at: slice = slice(None)) -> Floats:
        """Each row's margin under the centre of its task's prior. The rows are those of the tasks `at`."""
        varying = rows.features[:, self._structure.columns[0]]
        return np.einsum("ij,ij->i", varying, self.centres[at][rows.codes[0]])

    def _own_prior(self, engine: Engine, at: slice) -> core.LevelPrior:
        prior, tasks = self._structure.task_prior, TaskLikelihoods.of(engine, self.centres[at])
        own = OwnPriors.of(prior, [(tasks, *group) for group in zip(prior.centres, prior.roots, strict=True)])
        # Priors that were fitted to each task flatter the evidence. Swap them for the integral over the
        # mixture.
        self.log_evidence += float((own.log_evidence - tasks.log_evidence).sum())
        del tasks
        self.centres[at], self.memberships[at], self.scale[at] = own.centres, own.memberships, own.scale
        if self.rows.learns_task_noise:
            self.noise[at], self.expected_noise[at] = own.noise, own.expected_noise
        self._set_tasks(engine, at)
        return given_prior(prior.roots[0], own.scale) if len(prior.shares) == 1 else given_prior(own.roots)

    def _set_tasks(self, engine: Engine, at: slice) -> None:
        engine.set_tasks(self.noise[at] / self._structure.noise, self.prior_margins(engine.rows, at))


class InOneEngine(Inference):
    def __init__(
        self, rows: Rows, structure: Structure, tol: float, engine: Engine | None, margins: Floats | None
    ) -> None:
        super().__init__(rows, structure, tol)
        self._priors = [given_prior(root) for root in structure.roots]
        self.engine = engine or Engine(
            rows,
            plan_levels(rows, [len(each) for each in structure.columns], structure.most_flops),
            rows.features @ structure.basis.transform,
            [rows.features[:, each] for each in structure.columns],
            structure.treatment,
            margins=margins,
        )
        self.engine.rows = rows
        if structure.task_prior.is_plain and self.engine.has_own_tasks:
            self.engine.set_tasks(np.ones(rows.sizes[0]))
        if engine is None or structure.task_prior.is_plain:
            self._infer()
        self._read()

    def engines(self) -> Iterator[tuple[slice, Engine]]:
        yield slice(None), self.engine

    def settle(self, most_rounds: int) -> None:
        super().settle(most_rounds)
        self.engine.native.finish()
        self._read()

    def _revise(self) -> None:
        self._priors[0] = self._own_prior(self.engine, slice(None))
        self._infer()
        self._read()

    def _infer(self) -> None:
        self.engine.infer(self._priors, self._structure.basis.precisions, self._structure.noise, self._tol)

    def _read(self) -> None:
        self.shared, self._log_likelihood = self.engine.native.shared(), self.engine.solved.log_likelihood


class InParts(Inference):
    """Many Gaussian tasks and no other factor, with an engine for a few of them at a time.

    Given the shared coefficients the tasks are independent. So one solve finds each part's likelihood of
    those, and their product gives the posterior. Another solve, with that posterior held as the prior, gives
    the part's deviations. Both work in the source xi, where the coefficients are mean + root' xi.
    """

    @staticmethod
    def serves(rows: Rows, structure: Structure) -> bool:
        is_plain = rows.family.is_quadratic and len(rows.sizes) == 1 and structure.treatment == "integrated"
        return is_plain and _size(rows, structure) > MOST_IN_ONE

    def __init__(self, rows: Rows, structure: Structure, tol: float) -> None:
        super().__init__(rows, structure, tol)
        step = 1 + int(len(rows.target) * PART_SIZE / _size(rows, structure))
        edges = [0, *np.unique(rows.codes[0][::step])[1:], rows.sizes[0]]
        self._parts = list(map(slice, edges, edges[1:]))
        self._priors = [given_prior(structure.roots[0])] * len(self._parts)
        width = len(structure.basis.precisions)
        self.shared = np.zeros(width), np.eye(width)
        self._pool([self._likelihood(self._engine(at), self._priors[0]) for at in self._parts])

    def engines(self) -> Iterator[tuple[slice, Engine]]:
        for at, prior in zip(self._parts, self._priors, strict=True):
            engine = self._engine(at)
            self._set_tasks(engine, at)
            self._infer(engine, prior, "held")
            yield at, engine

    def _revise(self) -> None:
        likelihoods = []
        for index, (at, engine) in enumerate(self.engines()):
            self._priors[index] = self._own_prior(engine, at)
            likelihoods.append(self._likelihood(engine, self._priors[index]))
        self._pool(likelihoods)

    def _engine(self, at: slice) -> Engine:
        rows, (mean, root), structure = self.rows.of_run(at), self.shared, self._structure
        rows = replace(rows, offset=rows.offset + rows.features @ (structure.basis.transform @ mean))
        shared, varying = structure.basis.transform @ root.T, structure.columns[0]
        levels = plan_levels(rows, [len(varying)])
        return Engine(rows, levels, rows.features @ shared, [rows.features[:, varying]])

    def _infer(self, engine: Engine, prior: core.LevelPrior, treatment: str) -> None:
        engine.treatment = treatment
        engine.infer([prior], np.ones(engine.n_shared), self._structure.noise, self._tol)

    def _likelihood(self, engine: Engine, prior: core.LevelPrior) -> tuple[Floats, Floats, float]:
        """(m, W, c): a part's log likelihood is c - |W (xi - m)|² / 2 + |xi|² / 2, as that is its posterior
        under a standard normal prior, over that prior."""
        self._infer(engine, prior, "integrated")
        mean, root = engine.native.shared()
        whitener = np.asarray(np.linalg.inv(root), float).T
        return mean, whitener, engine.solved.log_likelihood - np.log(np.diag(root)).sum()

    def _pool(self, likelihoods: list[tuple[Floats, Floats, float]]) -> None:
        (mean, root), precisions = self.shared, self._structure.basis.precisions
        means, whiteners, constants = map(np.array, zip(*likelihoods, strict=True))
        informations = whiteners.swapaxes(1, 2) @ whiteners
        narrowing = core.invert_cholesky(
            (informations - np.eye(len(mean))).sum(axis=0) + (root * precisions) @ root.T
        )
        pull = np.einsum("bij,bj->i", informations, means) - root @ (precisions * mean)
        step = narrowing.T @ (narrowing @ pull)
        self.shared = mean, root = mean + step @ root, narrowing @ root
        misfit = np.square(whiteners @ (step - means)[..., None]).sum() - len(means) * step @ step
        # A flat prior has the density 1, as in cpp/mixed/posterior.cpp.
        densities = np.log(np.where(precisions > 0, precisions, 2 * np.pi)) - precisions * np.square(mean)
        self._log_likelihood = float(
            constants.sum() + np.log(np.diag(root)).sum() + (densities.sum() - misfit) / 2
        )


def _size(rows: Rows, structure: Structure) -> int:
    n_varying = len(structure.columns[0])
    return rows.sizes[0] * n_varying * max(n_varying, len(structure.basis.precisions))
