"""Multi-task data: the papers' synthetic problems, tasks made from classes, and per-task arrays stacked.

The generators return a `Bunch` in long form, ordered by task: `X`, `y` and `task` for training, and the
same three with the suffixes `_val` and `_test`. Binary labels are 0 and 1.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import Bunch, check_random_state, check_scalar, check_X_y

from groupmtl._input.columns import as_frame, typed
from groupmtl._support.typing import Floats

__all__ = ["make_bigmtl_regression", "make_htemtl_classification", "one_vs_one_tasks", "stack_tasks"]

_SUFFIXES = ("", "_val", "_test")


def make_htemtl_classification(
    *,
    n_train: int = 200,
    n_val: int = 100,
    n_test: int = 100,
    n_features: int = 150,
    group_sizes: Sequence[int] = (4, 5, 5, 6),
    ranks: Sequence[int] = (3, 4, 4, 5),
    noise_variance: float = 0.01,
    random_state: Any = None,
) -> Bunch:
    """Binary tasks in orthogonal subspaces; at the defaults, section 6.2 of the HTEMTL paper.

    Group g has `group_sizes[g]` tasks in a subspace of dimension `ranks[g]`, with coordinates uniform on
    [-0.5, 0.5]. Features are standard normal, and a label is the sign of the linear response plus Gaussian
    noise. Row counts are per task. The result also has the true `coef` (tasks by features) and `groups`.
    """
    rng = check_random_state(random_state)
    truth = _planted(n_features, group_sizes, ranks, lambda shape: rng.uniform(-0.5, 0.5, shape), rng)
    data = _sampled(truth, _row_counts(n_train, n_val, n_test), noise_variance, rng)
    data.update({f"y{suffix}": (data[f"y{suffix}"] > 0).astype(np.int64) for suffix in _SUFFIXES})
    return data


def make_bigmtl_regression(
    *,
    n_train: int = 20,
    n_val: int = 0,
    n_test: int = 100,
    n_features: int = 20,
    group_sizes: Sequence[int] = (10, 10, 10),
    ranks: Sequence[int] = (2, 3, 2),
    noise_variance: float = 0.1,
    random_state: Any = None,
) -> Bunch:
    """Regression tasks in orthogonal subspaces; at the defaults, the BiGMTL poster's problem.

    As `make_htemtl_classification`, with standard normal coordinates and the noisy response as the target.
    The poster's 20 rows a task serve for training and validation together.
    """
    rng = check_random_state(random_state)
    truth = _planted(n_features, group_sizes, ranks, rng.standard_normal, rng)
    return _sampled(truth, _row_counts(n_train, n_val, n_test), noise_variance, rng)


def one_vs_one_tasks(
    X: Any, y: Any, *, n_train: int = 10, n_val: int = 0, n_test: int = 50, random_state: Any = None
) -> Bunch:
    """One binary task for each pair of classes, with the given numbers of rows from each of the two.

    Tasks share what they learn, so no row that trains one task validates or tests another, and validation
    and test rows are apart too. Tasks get different training rows as far as a class has enough.
    `pairs[t]` holds the classes that task t labels 0 and 1.
    """
    X, y = check_X_y(X, y, accept_sparse="csr")
    counts = _row_counts(n_train, n_val, n_test)
    rng = check_random_state(random_state)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("One-versus-one tasks need at least two classes in y.")
    pools = []
    for code, label in enumerate(classes.tolist()):
        rows = rng.permutation(np.flatnonzero(codes == code))
        if len(rows) < sum(counts):
            raise ValueError(
                f"Class {label!r} has {len(rows)} rows, but n_train + n_val + n_test is {sum(counts)}."
            )
        training = min(n_train * (len(classes) - 1), len(rows) - n_val - n_test)
        validating = (len(rows) - training) * n_val // max(n_val + n_test, 1)
        # Each task takes the next rows of a pool, which starts over when it is used up.
        pools.append([itertools.cycle(pool) for pool in np.split(rows, [training, training + validating])])
    pairs = list(itertools.combinations(range(len(classes)), 2))
    data = Bunch(pairs=classes[np.array(pairs)])
    for part, (suffix, count) in enumerate(zip(_SUFFIXES, counts, strict=True)):
        drawn = [row for pair in pairs for code in pair for row in itertools.islice(pools[code][part], count)]
        data[f"X{suffix}"] = X[np.array(drawn, dtype=np.intp)]
        data[f"y{suffix}"] = np.tile(np.repeat([0, 1], count), len(pairs))
        data[f"task{suffix}"] = np.repeat(np.arange(len(pairs)), 2 * count)
    return data


def stack_tasks(X: Any, y: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """Turn one matrix and one target vector per task, as MALSAR and RMTL keep them, into `(X, y, task)`.

    `X` and `y` are lists or MATLAB cell arrays, whose tasks are numbered from 0, or mappings from task id.
    The matrices may be arrays, SciPy sparse matrices or data frames, and come back as the same kind.
    """
    blocks, targets = _by_task(X), _by_task(y)
    if not blocks or blocks.keys() != targets.keys():
        raise ValueError(
            f"X and y must hold the same tasks, one or more: X has {len(blocks)}, y has {len(targets)}, "
            f"and {len(blocks.keys() & targets.keys())} are in both."
        )
    first = next(iter(blocks.values()))
    for key, block in blocks.items():
        shape, target_shape = np.shape(block), np.shape(targets[key])
        if len(shape) != 2 or shape[1:] != np.shape(first)[1:]:
            raise ValueError(
                f"Each task's X must be rows by the same features, but task {key!r} has shape {shape} "
                f"and the first has {np.shape(first)}."
            )
        if list(getattr(block, "columns", ())) != list(getattr(first, "columns", ())):
            raise ValueError(f"Task {key!r} has other columns than the first task, or in another order.")
        if target_shape not in ((shape[0],), (shape[0], 1), (1, shape[0])):
            raise ValueError(f"Task {key!r} has {shape[0]} rows in X, but its y has shape {target_shape}.")
    columns = [np.ravel(targets[key]) for key in blocks]
    task = np.repeat(typed(list(blocks)), [len(column) for column in columns])
    return _stacked(list(blocks.values())), np.concatenate(columns), task


def _by_task(parts: Any) -> dict[Any, Any]:
    if isinstance(parts, Mapping):
        return dict(parts)
    if isinstance(parts, np.ndarray) and parts.dtype == object and parts.ndim == 2 and 1 in parts.shape:
        parts = parts.ravel()  # a cell array from scipy.io.loadmat
    return dict(enumerate(parts))


def _stacked(blocks: list[Any]) -> Any:
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    if as_frame(blocks[0]) is not None:
        return nw.maybe_reset_index(nw.concat([nw.from_native(block) for block in blocks])).to_native()
    return np.concatenate(blocks)


def _row_counts(n_train: int, n_val: int, n_test: int) -> tuple[int, int, int]:
    for name, count, least in (("n_train", n_train, 1), ("n_val", n_val, 0), ("n_test", n_test, 0)):
        check_scalar(count, name, (int, np.integer), min_val=least)
    return n_train, n_val, n_test


def _planted(
    n_features: int,
    group_sizes: Sequence[int],
    ranks: Sequence[int],
    coordinates: Callable[[tuple[int, int]], Floats],
    rng: np.random.RandomState,
) -> Bunch:
    if len(group_sizes) != len(ranks) or min(*group_sizes, *ranks, 1) < 1 or not 0 < sum(ranks) <= n_features:
        raise ValueError(
            "group_sizes and ranks must hold one positive number per group, and the ranks may sum to at most "
            f"n_features; got {group_sizes}, {ranks} and {n_features}."
        )
    basis = np.linalg.qr(rng.standard_normal((n_features, sum(ranks))))[0].T
    subspaces = np.split(basis, np.cumsum(ranks)[:-1])
    coef = [coordinates((size, len(span))) @ span for size, span in zip(group_sizes, subspaces, strict=True)]
    return Bunch(coef=np.concatenate(coef), groups=np.repeat(np.arange(len(ranks)), group_sizes))


def _sampled(truth: Bunch, counts: Sequence[int], noise_variance: float, rng: np.random.RandomState) -> Bunch:
    check_scalar(noise_variance, "noise_variance", (int, float), min_val=0)
    n_tasks, n_features = truth.coef.shape
    data = Bunch(**truth)
    for suffix, count in zip(_SUFFIXES, counts, strict=True):
        X = rng.standard_normal((n_tasks, count, n_features))
        noise = np.sqrt(noise_variance) * rng.standard_normal((n_tasks, count))
        data[f"X{suffix}"] = X.reshape(-1, n_features)
        data[f"y{suffix}"] = (np.einsum("tnd,td->tn", X, truth.coef) + noise).ravel()
        data[f"task{suffix}"] = np.repeat(np.arange(n_tasks), count)
    return data
