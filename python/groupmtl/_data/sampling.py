"""What folds and resamples take whole: an observation, a match of several, or a single trial.

A weighted row is normally one measurement, which on both sides of a fold would validate itself. But 30
successes and 10 failures at one point, given as two rows, are 40 trials. Parted as rows, each is tested by a
model that saw only the other, and a search learns to ignore the data. matching.py tells the cases apart.

What is held out comes as a mask of the observations, or as each one's number of trials.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from groupmtl._data.folds import Assign, Rng, assign_blindly, assign_folds, assign_matches, draw_within
from groupmtl._support.typing import Floats, Ints

# Trials are listed one by one up to this many in all, or up to this many for each observation.
_FEW_TRIALS, _FEW_TRIALS_EACH = 200_000, 20


class Sample(NamedTuple):
    """Observations, ordered by task."""

    task: Ints
    label: Ints | None  # None for regression
    weight: Floats | None
    rows: Ints  # in X
    wide: bool  # they are cells of a two-dimensional y


def deal_rows(sample: Sample, n_folds: int, rng: Rng, within_tasks: bool) -> Ints:
    """Each observation's fold. Rows are dealt in their order in X, so a regression's folds are
    TaskKFold's, and the cells of one row stay together."""
    n_rows = sample.rows.max(initial=-1) + 1
    task, strata = np.full(n_rows, -1, dtype=np.int32), None
    task[sample.rows] = sample.task if within_tasks else 0
    present = task >= 0
    if sample.label is not None and not sample.wide:
        strata = np.zeros(n_rows, dtype=np.int32)
        strata[sample.rows] = sample.label
        strata = strata[present]
    dealt = assign_blindly(task[present], n_folds, rng, strata)
    folds = np.empty(n_rows, dtype=dealt.dtype)
    folds[present] = dealt
    return folds[sample.rows]


@dataclass(frozen=True)
class ByObservation:
    def folds(self, sample: Sample, n_folds: int, rng: Rng) -> list[np.ndarray]:
        """Where no task has anything to spare, whole tasks are held out."""
        folds = deal_rows(sample, n_folds, rng, not sample.wide and np.bincount(sample.task).max() > 1)
        return [folds == fold for fold in range(folds.max() + 1)]

    def half(self, sample: Sample, rng: Rng) -> np.ndarray:
        return assign_folds(sample.task, 2, rng, sample.label) == 1

    def draw(self, sample: Sample, rng: Rng) -> Floats:
        """The weights of a bootstrap sample of each task."""
        times = draw_within(sample.task, rng).astype(np.float64)
        return times if sample.weight is None else times * sample.weight

    def subset(self, kept: Ints) -> Self:
        return self


@dataclass(frozen=True)
class ByMatch:
    match: Ints  # each observation's; the numbers rise with the task

    def _deal(self, sample: Sample, task: Ints, n_folds: int, rng: Rng, assign: Assign) -> Ints:
        assert sample.label is not None
        return assign_matches(task, sample.label, self.match, n_folds, rng, assign)

    def folds(self, sample: Sample, n_folds: int, rng: Rng) -> list[np.ndarray]:
        folds = self._deal(sample, sample.task, n_folds, rng, assign_blindly)
        if folds.max() < 0:
            folds = self._deal(sample, np.zeros_like(sample.task), n_folds, rng, assign_blindly)
        return [folds == fold for fold in range(folds.max() + 1)]

    def half(self, sample: Sample, rng: Rng) -> np.ndarray:
        return self._deal(sample, sample.task, 2, rng, assign_folds) == 1

    def draw(self, sample: Sample, rng: Rng) -> Floats:
        assert sample.weight is not None
        _, first, place = np.unique(self.match, return_index=True, return_inverse=True)
        return draw_within(sample.task[first], rng)[place] * sample.weight

    def subset(self, kept: Ints) -> "ByMatch":
        return ByMatch(self.match[kept])


@dataclass(frozen=True)
class ByTrial:
    """Weights are whole numbers of trials. These are dealt at random: an even share for each fold would
    repeat the training rows' noise exactly."""

    def _deal(self, sample: Sample, order: Ints, n_folds: int, rng: Rng, assign: Assign) -> list[np.ndarray]:
        assert sample.weight is not None
        assert sample.label is not None
        task, counts = sample.task, sample.weight.astype(np.int64)
        if counts.sum() > max(_FEW_TRIALS, _FEW_TRIALS_EACH * len(counts)):
            shares = _generator(rng).multinomial(counts, np.full(n_folds, 1 / n_folds)).T
            # No task gives up all its trials.
            return [share * (np.bincount(task, counts - share) > 0)[task] for share in shares]
        trial = np.repeat(order, counts[order])
        folds = assign(task[trial], n_folds, rng, sample.label[trial])
        return [np.bincount(trial[folds == fold], minlength=len(counts)) for fold in range(n_folds)]

    def folds(self, sample: Sample, n_folds: int, rng: Rng) -> list[np.ndarray]:
        """Dealt in their order in X, so that these are the folds of the same trials given row by row."""
        order = np.argsort(sample.rows, kind="stable")
        return [share for share in self._deal(sample, order, n_folds, rng, assign_blindly) if share.any()]

    def half(self, sample: Sample, rng: Rng) -> np.ndarray:
        return self._deal(sample, np.arange(len(sample.task)), 2, rng, assign_folds)[1]

    def draw(self, sample: Sample, rng: Rng) -> Floats:
        assert sample.weight is not None
        generator, tasks = _generator(rng), np.split(sample.weight, np.flatnonzero(np.diff(sample.task)) + 1)
        drawn = [generator.multinomial(int(counts.sum()), counts / counts.sum()) for counts in tasks]
        return np.concatenate(drawn).astype(np.float64)

    def subset(self, kept: Ints) -> Self:
        return self


Sampling = ByObservation | ByMatch | ByTrial


def _generator(rng: Rng) -> np.random.Generator:
    """RandomState's multinomial takes no array of sizes, nor on Windows one beyond 32 bits."""
    return np.random.default_rng(int.from_bytes(rng.bytes(8)))
