"""Trees from LightGBM and scikit-learn, read into a `Forest`.

A learner fits *pulls* and *weights*, tables of rows by outputs: the slopes and the curvatures of a log
likelihood in the margins. A leaf's value is then Newton's step. Where there are several outputs, they share
each tree's splits, and every leaf has a value for each.
"""

import re
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from groupmtl._fitted.trees import N_CODES, Forest
from groupmtl._support.threads import check_cancelled
from groupmtl._support.typing import Floats, Ints

_RATE = 0.1
_RIDGE = 1.0  # on a leaf's value: one row, or under a curved link a prior of unit variance
_LEAST_ROWS = 5  # of a boosted leaf, and of a level that is split on
_MANY_INPUTS = 50  # beyond which a tree looks at a smaller share of them, in fewer bins
_MOST_OUTPUTS = 20  # a random tree is grown for so many random mixtures of further ones
_MOST_VALUES = 20_000  # in the leaves of one random tree


def import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except ImportError as error:
        raise ImportError(
            "nonlinear='trees' needs LightGBM. Install it with `pip install 'groupmtl[trees]'` or "
            "`pip install lightgbm`, or set nonlinear='curves', which needs nothing more."
        ) from error
    return lightgbm


@dataclass(frozen=True)
class Sample:
    """The rows that one fold's trees are grown on."""

    inputs: Floats
    n_numbers: int  # the further inputs are codes
    longest_step: float  # of a leaf, beyond which a curved link's quadratic is not trusted
    seed: int


class Booster:
    """LightGBM on one thread. It then starts no OpenMP pool, which a forked child would wait for for ever,
    and its sums have one order."""

    def __init__(self, sample: Sample) -> None:
        n_rows, n_inputs = sample.inputs.shape
        self._sample, self._rng = sample, np.random.default_rng(sample.seed)
        params = {
            "objective": "none",
            "learning_rate": _RATE,
            "lambda_l2": _RIDGE,
            "max_delta_step": sample.longest_step if np.isfinite(sample.longest_step) else 0,
            "min_data_in_leaf": _LEAST_ROWS,
            "min_data_per_group": _LEAST_ROWS,
            "min_data_in_bin": 1,
            "feature_fraction": 0.3 if n_inputs > _MANY_INPUTS else 0.7,
            "max_bin": 63 if n_inputs > _MANY_INPUTS else 255,
            "feature_pre_filter": False,
            "use_missing": False,
            "force_col_wise": True,
            "deterministic": True,
            "num_threads": 1,
            "seed": sample.seed,
            "verbose": -1,
        }
        lightgbm, codes = import_lightgbm(), list(range(sample.n_numbers, n_inputs))
        rows = lightgbm.Dataset(sample.inputs, np.zeros(n_rows), categorical_feature=codes, params=params)
        # LightGBM refuses rows in which it finds nothing to split on.
        can_split = any(rows.construct().feature_num_bin(at) > 1 for at in range(n_inputs))
        self._booster = lightgbm.Booster(params, rows) if can_split else None

    def grow(self, pulls: Floats, weights: Floats, n_rounds: int, n_leaves: int) -> list[Forest]:
        """Further trees, which stop early if no split is left."""
        if self._booster is None:
            return []
        # LightGBM keeps a level of messages for each thread, and this call may be in a new one.
        self._booster.reset_parameter({"num_leaves": n_leaves, "verbose": -1})
        if pulls.shape[1] > 1:
            return self._grow_shared(pulls.copy(), weights, n_rounds)
        first, curvatures = self._booster.current_iteration(), weights[:, 0]
        at_zero: list[Floats] = []

        def objective(margins: Floats, _: Any) -> tuple[Floats, Floats]:
            if not at_zero:
                at_zero.append(pulls[:, 0] + curvatures * margins)
            return curvatures * margins - at_zero[0], curvatures

        for _ in range(n_rounds):
            check_cancelled()
            self._booster.update(fobj=objective)
        return self._trees_from(first)

    def _grow_shared(self, pulls: Floats, weights: Floats, n_rounds: int) -> list[Forest]:
        """Each tree is grown for one mixture of the outputs: a random one, turned toward the largest errors
        by a step of the power method."""
        assert self._booster is not None
        trees, roots = [], np.sqrt(np.maximum(weights, np.finfo(float).tiny))
        for _ in range(n_rounds):
            check_cancelled()
            errors, first = pulls / roots, self._booster.current_iteration()
            mixed = errors @ (errors.T @ (errors @ self._rng.standard_normal(pulls.shape[1])))
            slopes = -mixed / (np.abs(mixed).max() or 1.0)
            self._booster.update(fobj=lambda *_, slopes=slopes: (slopes, np.ones(len(slopes))))
            for tree in self._trees_from(first):
                leaves = _leaves(tree, self._sample.inputs)
                values = _RATE * _steps(leaves, len(tree.values), pulls, weights, _RIDGE, self._sample)
                pulls -= weights * values[leaves]
                trees.append(replace(tree, values=values))
        return trees

    def _trees_from(self, first: int) -> list[Forest]:
        """As one forest, or none."""
        assert self._booster is not None
        count = self._booster.current_iteration() - first
        text = self._booster.model_to_string(num_iteration=count, start_iteration=first) if count else ""
        # Where the first round finds no split, LightGBM keeps a tree of one leaf, whose value is zero.
        trees = [
            each
            for each in text.split("end of trees")[0].split("\nTree=")[1:]
            if "\nnum_leaves=1\n" not in each
        ]
        return [_from_lightgbm("".join(trees))] if trees else []


def _from_lightgbm(text: str) -> Forest:
    """Trees in its text format. Each numbers its own splits, leaves and sets as a Forest does."""

    def read(name: str, kind: type = np.int32) -> np.ndarray:
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype=kind)

    n_leaves = read("num_leaves")
    first_leaves, tree = np.cumsum(n_leaves) - n_leaves, np.repeat(np.arange(len(n_leaves)), n_leaves - 1)
    roots, children = (
        first_leaves - np.arange(len(n_leaves)),
        np.array([read("left_child"), read("right_child")]),
    )
    children += np.where(children < 0, -first_leaves[tree], roots[tree])
    counts = np.append(read("internal_count"), read("leaf_count")[::-1])[children]
    # A set is some 32-bit words. Their boundaries start from 0 in each tree.
    is_set, n_words = read("decision_type") % 2 == 1, np.diff(read("cat_boundaries"))
    words = np.zeros((is_set.sum(), N_CODES // 32), dtype="<u4")
    words[np.arange(N_CODES // 32) < n_words[n_words > 0, None]] = read("cat_threshold", np.uint32)
    return Forest(
        roots=roots,
        columns=read("split_feature"),
        thresholds=read("threshold", float),
        sets=np.where(is_set, np.cumsum(is_set) - 1, -1),
        children=children.T,
        left_shares=counts[0] / np.maximum(counts.sum(axis=0), 1),
        set_bits=words.view(np.uint8),
        values=read("leaf_value", float)[:, None],
    )


@config_context(skip_parameter_validation=True)
def random_trees(sample: Sample, pulls: Floats, weights: Floats, n_trees: int) -> list[Forest]:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel), each an answer by itself. They are
    scikit-learn's: LightGBM draws a threshold from a column's whole range, so its random trees soon stop."""
    rng, (n_rows, n_outputs) = np.random.RandomState(sample.seed), pulls.shape
    # scikit-learn splits single-precision numbers.
    low, span = sample.inputs.min(axis=0), np.ptp(sample.inputs, axis=0)
    unit = np.asfortranarray((sample.inputs - low) / np.where(span > 0, span, 1), dtype=np.float32)
    row_weights, trees = np.maximum(weights.mean(axis=1), np.finfo(float).tiny), []
    for _ in range(n_trees):
        check_cancelled()
        targets = pulls / row_weights[:, None]
        if n_outputs > _MOST_OUTPUTS:
            targets = targets @ rng.standard_normal((n_outputs, _MOST_OUTPUTS))
        learner = ExtraTreeRegressor(
            max_features=1 / 3 if unit.shape[1] > _MANY_INPUTS else 0.6,
            min_samples_leaf=1 + n_rows * n_outputs // _MOST_VALUES,
            random_state=rng,
        )
        tree = _from_scikit_learn(learner.fit(unit, targets, row_weights, check_input=False).tree_, low, span)
        values = _steps(_leaves(tree, sample.inputs), len(tree.values), pulls, weights, 1e-9, sample)
        trees.append(replace(tree, values=values))
    return trees


def _from_scikit_learn(tree: Any, low: Floats, span: Floats) -> Forest:
    """Its splits alone."""
    is_split = tree.children_left >= 0
    numbers = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split)).astype(np.int32)
    left, columns = tree.children_left[is_split], tree.feature[is_split].astype(np.int32)
    return Forest(
        roots=numbers[:1],
        columns=columns,
        thresholds=low[columns] + span[columns] * tree.threshold[is_split],
        sets=np.full(len(columns), -1, np.int32),
        children=numbers[np.column_stack([left, tree.children_right[is_split]])],
        left_shares=tree.n_node_samples[left] / tree.n_node_samples[is_split],
        set_bits=np.empty((0, N_CODES // 8), np.uint8),
        values=np.empty((len(columns) + 1, 0)),
    )


def _leaves(tree: Forest, inputs: Floats) -> Ints:
    return (
        replace(tree, values=np.arange(len(tree.values), dtype=float)[:, None])
        .sums(inputs)[:, 0]
        .astype(np.intp)
    )


def _steps(
    leaves: Ints, n_leaves: int, pulls: Floats, weights: Floats, ridge: float, sample: Sample
) -> Floats:
    members = sparse.csc_array(
        (np.ones(len(leaves)), leaves, np.arange(len(leaves) + 1)), (n_leaves, len(leaves))
    )
    return np.clip(members @ pulls / (members @ weights + ridge), -sample.longest_step, sample.longest_step)
