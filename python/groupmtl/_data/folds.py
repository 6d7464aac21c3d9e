"""Folds that split within each task."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import chdtr

from groupmtl._support.typing import Floats, Ints

Rng = np.random.RandomState | np.random.Generator
Assign = Callable[..., Ints]  # `assign_folds` or `assign_blindly`
_CHANCE = 1e-3  # of taking tasks that are merely alike for a design


def stable_order(key: Ints) -> Ints:
    """Stable argsort of non-negative integers. NumPy sorts 16-bit keys by radix, in linear time."""
    return np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")


def order_within(cell: Ints, rng: Rng | None) -> Ints:
    """Positions sorted by cell; within a cell at random, or in their given order without `rng`."""
    if rng is None:
        return stable_order(cell)
    shuffled = rng.permutation(len(cell))
    return shuffled[stable_order(cell[shuffled])]


def cells(task: Ints, strata: Ints | None) -> Ints:
    """One number for each pair of task and stratum, ordered by task."""
    if strata is None:
        return task
    return task.astype(np.int64) * (int(strata.max(initial=0)) + 1) + strata.astype(np.int64)


def assign_folds(task: Ints, n_folds: int, rng: Rng | None, strata: Ints | None = None) -> Ints:
    """The fold in which each observation is held out; -1 for the only observation of a task.

    Observations are ordered by task and stratum, and dealt to the folds like cards. The deal carries on
    from one task to the next, so fold sizes differ by at most one in each stratum of a task, in each task
    and overall, and every training set holds every task. Some folds stay empty when there are fewer
    observations to deal than folds. Without `rng`, a fold takes consecutive rows of each stratum.
    """
    cell = cells(task, strata)
    order = order_within(cell, rng)
    alone = np.bincount(task) == 1
    if alone.any():
        order = order[~alone[task[order]]]
    folds = np.full(len(task), -1, dtype=np.min_scalar_type(-n_folds))
    dealt = np.tile(np.arange(n_folds, dtype=folds.dtype), len(order) // n_folds + 1)[: len(order)]
    if rng is None:
        dealt = dealt[np.lexsort((dealt, cell[order]))]
    folds[order] = dealt
    return folds


def deal_halves(task: Ints, rng: Rng) -> Iterator[np.ndarray]:
    """`assign_folds(task, 2, rng) == 1` again and again, for rows ordered by task. Only the order changes."""
    is_dealt = np.bincount(task)[task] > 1
    by_place = is_dealt & (np.cumsum(is_dealt) % 2 == 0)
    while True:
        held = np.empty_like(by_place)
        held[order_within(task, rng)] = by_place
        yield held


def assign_blindly(task: Ints, n_folds: int, rng: Rng, label: Ints | None) -> Ints:
    """`assign_folds` without regard to the classes, but for those that some fold would lack.

    Were each task stratified, its training rows' share of a class would foretell that of its test rows, and a
    search would learn not to shrink the tasks' intercepts. Where a design fixed the shares, they do foretell.
    """
    if label is not None and _is_balanced_by_design(task, label):
        return assign_folds(task, n_folds, rng, label)
    folds = assign_folds(task, n_folds, rng)
    if label is None:
        return folds
    has = np.zeros((label.max(initial=0) + 1, n_folds + 1), dtype=bool)
    has[label, folds] = True
    is_scarce = (has[:, :-1].sum(axis=1) < n_folds)[label]
    return assign_folds(task, n_folds, rng, (label + 1) * is_scarce) if is_scarce.any() else folds


def _is_balanced_by_design(task: Ints, label: Ints) -> bool:
    """Whether the tasks' shares of the classes are more alike than chance allows, by Pearson's statistic."""
    table = np.bincount(
        cells(task, label), minlength=(int(task.max(initial=0)) + 1) * (int(label.max(initial=0)) + 1)
    )
    table = table.reshape(task.max(initial=0) + 1, -1)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return False
    expected = np.outer(table.sum(axis=1), table.sum(axis=0) / table.sum())
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    return bool(chdtr(freedom, (np.square(table - expected) / expected).sum()) < _CHANCE)


def assign_matches(
    task: Ints, label: Ints, match: Ints, n_folds: int, rng: Rng | None, assign: Assign = assign_folds
) -> Ints:
    """`assign`, where rows with one number in `match` go together. They make a stratum of their own."""
    _, first, place, sizes = np.unique(match, return_index=True, return_inverse=True, return_counts=True)
    return assign(task[first], n_folds, rng, np.where(sizes > 1, label.max() + 1, label[first]))[place]


def forward_steps(task: Ints, times: Floats, n_steps: int) -> Ints:
    """Cuts the later half of each task's distinct times into steps, and gives the earlier half the step -1.
    A task with few times is in the last step. Where no task has two times, all are cut as one."""
    moments, ranks = np.unique(times, return_inverse=True)
    pairs, place = np.unique(cells(task, ranks), return_inverse=True)
    owner: Ints = pairs // len(moments)
    sizes = np.bincount(owner)[owner]
    if sizes.max() == 1 and len(moments) > 1:
        return forward_steps(np.zeros_like(task), times, n_steps)
    from_end, n_later = sizes - 1 - ranks_within(owner), sizes // 2
    return np.where(from_end < n_later, n_steps - 1 - from_end * n_steps // np.maximum(n_later, 1), -1)[place]


def ranks_within(group: Ints, order: Ints | None = None) -> Ints:
    """Each row's place within its group. `order` sorts the rows by group, by default without shuffling."""
    sizes = np.bincount(group)
    ranks = np.empty(len(group), dtype=np.intp)
    places = np.arange(len(group)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    ranks[stable_order(group) if order is None else order] = places
    return ranks


def draw_within(task: Ints, rng: Rng) -> Ints:
    """How often each row is drawn in a bootstrap sample of each task. The rows are ordered by task."""
    sizes = np.bincount(task)
    drawn = (np.cumsum(sizes) - sizes)[task] + (rng.random(len(task)) * sizes[task]).astype(np.int64)
    return np.bincount(drawn, minlength=len(task))
