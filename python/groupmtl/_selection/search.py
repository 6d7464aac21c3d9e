"""The search over strengths and switches.

One strength runs along a path, each fit starting from the last. The other choices are axes. Sequences that
the user gave are crossed in full; from the best of those, each "auto" axis is climbed while the score
improves. A full grid over six choices would take thousands of fits where this takes dozens.

A frugal search, which is AutoMTL's for its own candidates, walks each path from a likely step in place of
covering it, and so never pays for its weakest strengths. It also uses only as many folds as it needs.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from groupmtl._data import Dataset, Fold, PartitionedData, RowData
from groupmtl._selection.validation import Score, Validation
from groupmtl._solvers.fit import Fit
from groupmtl._support.parameters import Params
from groupmtl._support.progress import ProgressBar
from groupmtl._support.threads import check_cancelled, run_jobs
from groupmtl._support.typing import Floats

# A move must gain this share of the score, so that rounding decides nothing.
_WORTHWHILE = 1e-4
# Passes over the axes. The second lets each answer the others' moves, and more would cost as much again.
_SWEEPS = 2
_FRUGAL_WORTHWHILE = 1e-3


@dataclass(frozen=True)
class Ladder:
    """The values that one choice may take. Those of the path are in the order they are fitted."""

    values: Any
    start: int = 0
    exhaustive: bool = False
    is_rugged: bool = False  # the score may have several peaks along it
    # On a path, the steps from this one on are tried only while the score goes on improving.
    costly_from: int | None = None


class Searchable(Protocol):
    def _start(self, train: Dataset, params: Params) -> Fit: ...

    def _advance(self, fit: Fit, params: Params, final: bool) -> Fit: ...

    def _coefficients(self, fit: Fit) -> Floats: ...


class Ladders(Protocol):
    def __call__(self, name: str, earlier: Params, /) -> Ladder:
        """The ladder's values may depend on the choices before it, but its length may not."""


def _fit_path(model: Searchable, train: Dataset, path: list[Params]) -> Iterator[Floats]:
    fit = model._start(train, path[0])
    for params in path:
        check_cancelled()
        fit = model._advance(fit, params, final=False)
        yield model._coefficients(fit)


def score_path(model: Searchable, fold: Fold, path: list[Params], score: Score) -> list[float]:
    fits, test = _fit_path(model, fold.train, path), fold.test
    if isinstance(test, PartitionedData):  # its score is `negative_loss`, and one pass serves the whole path
        return list(-test.losses_of_each(list(fits)).sum(axis=1) / test.task_rows.sum())
    return [score(test, coefficients) for coefficients in fits]


Position = tuple[int, ...]


class Search:
    """`names` are the choices in the order they are resolved; the last is the path."""

    def __init__(
        self,
        model: Searchable,
        names: list[str],
        ladders: Ladders,
        validation: Validation,
        n_jobs: int | None,
        progress: ProgressBar,
    ) -> None:
        self._model, self._names, self._ladders = model, names, ladders
        self._validation, self._n_jobs, self._progress = validation, n_jobs, progress
        self._tried: dict[Position, tuple[Params, Floats]] = {}
        self._worthwhile = _FRUGAL_WORTHWHILE if validation.is_frugal else _WORTHWHILE

    def run(self) -> Params:
        params: Params = {}
        ladders = []
        for name in self._names:
            ladders.append(self._ladders(name, params))
            params[name] = ladders[-1].values[ladders[-1].start]
        if not self._validation.folds:
            return params
        axes = ladders[:-1]
        grid = itertools.product(
            *(range(len(axis.values)) if axis.exhaustive else [axis.start] for axis in axes)
        )
        best = max((self._follow_path(outer) for outer in grid), key=self._mean)
        for _ in range(_SWEEPS):
            before = best
            for index, axis in enumerate(axes):
                if not axis.exhaustive:
                    best = self._climb(best, index, axis)
            if best == before:
                break
        best = max(self._tried, key=self._mean)
        if not np.isfinite(self._mean(best)):
            raise ValueError("scoring gave no candidate a finite score. Try fewer folds or another scoring.")
        return self._tried[best][0]

    def best_on_path(self, earlier: Params) -> Any:
        """The best value of the path strength, the other choices being as in `earlier`."""
        outer = tuple(
            list(self._ladders(name, earlier).values).index(earlier[name]) for name in self._names[:-1]
        )
        if not self._validation.folds:
            path = self._resolve(outer)[1]
            return path.values[path.start]
        return self._tried[self._follow_path(outer)][0][self._names[-1]]

    def trials(self) -> dict[str, np.ndarray]:
        if not self._tried:
            return {}
        tried = list(self._tried.values())
        columns = {name: np.array([params[name] for params, _ in tried]) for name in self._names}
        return {**columns, "scores": np.array([scores for _, scores in tried])}

    def _mean(self, position: Position) -> float:
        mean = float(self._tried[position][1].mean())
        return -np.inf if np.isnan(mean) else mean

    def _climb(self, best: Position, index: int, axis: Ladder) -> Position:
        # A switch changes what the strengths mean, so the best step of the path says nothing there.
        is_switch = isinstance(axis.values[0], bool) and not self._validation.is_frugal
        for direction in (1, -1):
            origin = best
            while 0 <= best[index] + direction < len(axis.values):
                outer = (*best[:index], best[index] + direction, *best[index + 1 : -1])
                rival = self._follow_path(outer, None if is_switch else best[-1])
                if not self._mean(rival) - self._mean(best) > self._worthwhile * abs(self._mean(rival)):
                    break
                best = rival
            if best != origin:
                break
        return best

    def _resolve(self, outer: Position) -> tuple[Params, Ladder]:
        params: Params = {}
        for name, index in zip(self._names, outer, strict=False):
            params[name] = self._ladders(name, params).values[index]
        return params, self._ladders(self._names[-1], params)

    def _follow_path(self, outer: Position, near: int | None = None) -> Position:
        """Tries every second step, or those around `near`, and then the best one's neighbours until it has
        been compared with both."""
        params, path = self._resolve(outer)
        length = len(path.values)
        steps: Iterable[int] = (
            range(0, path.costly_from or length, 2) if near is None else range(near - 1, near + 2)
        )
        walks = self._validation.is_frugal and not path.is_rugged
        if path.exhaustive:
            steps = range(length)
        elif walks and near is None:
            steps = range(path.start - 2, path.start + 3, 2)
        while True:
            fresh = [step for step in steps if 0 <= step < length and (*outer, step) not in self._tried]
            if fresh:
                self._evaluate(
                    outer, fresh, [{**params, self._names[-1]: path.values[step]} for step in fresh]
                )
            best = max((position for position in self._tried if position[:-1] == outer), key=self._mean)
            steps = [step for step in (best[-1] - 1, best[-1] + 1) if 0 <= step < length]
            if all((*outer, step) in self._tried for step in steps):
                return best
            known = [position[-1] for position in self._tried if position[:-1] == outer]
            if walks and best[-1] in (min(known), max(known)):
                stride = best[-1] + (2 if best[-1] == max(known) else -2)
                steps = [stride] if 0 <= stride < length else steps

    def _evaluate(self, outer: Position, steps: list[int], path: list[Params]) -> None:
        calls = [(self._model, fold, path, self._validation.score) for fold in self._folds()]
        scores = np.array(run_jobs(score_path, calls, self._n_jobs))
        for step, params, column in zip(steps, path, scores.T, strict=True):
            self._tried[(*outer, step)] = params, column
        self._progress.update(scores.size)
        self._validation.on_fits(scores.size)

    def _folds(self) -> list[Fold]:
        folds, enough = self._validation.folds, self._validation.enough_rows
        return folds[: 1 + np.searchsorted(np.cumsum([_n_rows(test) for _, test in folds]), enough)]


def _n_rows(test: Dataset) -> float:
    """The cells of one row of a two-dimensional y may say little more than one of them."""
    if not isinstance(test, RowData):
        return float(test.task_rows.sum())
    return len(test.rows) / (test.n_tasks if test.wide else 1)
