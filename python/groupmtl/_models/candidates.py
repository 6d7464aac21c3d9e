"""Which models AutoMTL tries, and on data of which size. A candidate is one entry of CANDIDATES.

Sizes decide and the clock does not, so a fit is the same on every machine.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from groupmtl._data import Dataset, PartitionedData, RowData
from groupmtl._data.spectra import same_rows, shares_many_features
from groupmtl._hierarchy.learning import SAMPLE_TASKS
from groupmtl._support.capabilities import CAPABILITIES
from groupmtl._support.parameters import Params

TOO_LARGE = "the data are too large for it"
_FEWEST_TO_SELECT, _MANY_FEATURES = 8, 200


@dataclass(frozen=True)
class Sizes:
    """Costs are the multiply-adds of one step."""

    n_tasks: int
    n_features: int
    n_shared_curves: int  # the features of curves and interactions that vary by no task
    task_rows: float  # of a mean task
    has_outcomes: bool  # the tasks are outcomes in their own units
    is_sparse: bool
    needs_rows: bool  # the family has no Gram matrices
    is_in_row_space: bool  # many features, and the same rows for every task
    one_pass: float
    spectral: float  # a pass and a decomposition of the coefficients
    hierarchical: float
    decompositions: (
        float  # of every distinct set of rows, for a Gaussian two-dimensional y; otherwise infinite
    )

    @classmethod
    def of(cls, data: Dataset, has_outcomes: bool = False, n_shared_curves: int = 0) -> "Sizes":
        n_tasks, side, n_problems = data.n_tasks, data.n_features + 1, data.family.n_problems
        needs_rows, is_sparse = not data.family.is_quadratic, False
        n_rows = decompositions = float("inf")
        row_cost: float = side
        if isinstance(data, RowData):
            n_rows, is_sparse, matrix = len(data.rows), data.features.is_sparse, data.features.matrix
            if is_sparse:
                row_cost = matrix.nnz / matrix.shape[0] + 1
            elif data.wide and not needs_rows:
                decompositions = len(same_rows(data)) * len(matrix) * side * min(len(matrix), side)
        elif isinstance(data, PartitionedData):
            n_rows = data.n_rows
        one_pass = n_rows * row_cost if needs_rows else min(n_rows * row_cost, n_tasks * side**2)
        task_rows = (n_rows if isinstance(data, RowData) else float(data.task_rows.sum())) / n_tasks
        spectral, is_in_row_space = one_pass + n_tasks * side * min(n_tasks, side), shares_many_features(data)
        if is_in_row_space:  # a fit of some tens of steps then makes one pass, to turn back to the features
            spectral = one_pass / 30 + n_tasks * min(side, task_rows) * min(n_tasks, side, task_rows)
        # The prior is learned from a sample of the tasks, in some tens of steps. The rest take a few steps.
        share = min(1, SAMPLE_TASKS / n_tasks + 0.05)
        own = side - n_shared_curves
        # Rows that lie elsewhere reach the hierarchical model as a few sums.
        n_site_rows = n_rows if needs_rows and isinstance(data, RowData) else 0
        return cls(
            n_tasks,
            data.n_features,
            n_shared_curves,
            task_rows,
            has_outcomes,
            is_sparse,
            needs_rows,
            is_in_row_space,
            one_pass=n_problems * one_pass,
            spectral=n_problems * spectral,
            hierarchical=n_problems * share * own**2 * (n_tasks * own + n_site_rows),
            decompositions=decompositions,
        )

    def objection(self, model: str) -> str | None:
        n_features = self.n_features - self.n_shared_curves * (model == "Hierarchical")
        return CAPABILITIES[model].objection(self.n_tasks, n_features, self.is_sparse)


@dataclass(frozen=True)
class Candidate:
    model: str
    # The multiply-adds of a typical search, for the progress bar and the warning about a long fit.
    work: Callable[[Sizes], float]
    # Why it is not tried, or None where it is. An empty reason is not worth telling.
    obstacle: Callable[[Sizes], str | None] = lambda sizes: None
    params: Params = field(default_factory=dict)
    plain: Params = field(default_factory=dict)  # these give a form that is cheap to tune, and is tried first
    needs_rows: bool = False  # Gram matrices do not serve it
    races: bool = True  # whether the first folds may drop it
    # Its edge over the hierarchical model lies in slopes that differ by task.
    needs_slopes: bool = False
    # It gains from a low rank alone. Without one it is a costly copy of Independent, so it must beat that.
    is_spectral: bool = False
    follows: str | None = None  # the candidate that it refines, and whose tuned switches it takes
    # Given the data and that one's choices, the reason why it would be the same model, if there is one.
    repeats: Callable[[Any, Dataset, Params], str | None] = lambda estimator, data, tuned: None


def _unless(**faults: bool) -> str | None:
    reasons = {"is_large": TOO_LARGE, "is_few": "there are too few tasks", "is_foreign": ""}
    return next((reasons[name] for name, holds in faults.items() if holds), None)


def _hierarchical_obstacle(sizes: Sizes) -> str | None:
    # Where one decomposition serves all the others, it would take nearly all the time.
    most = 1e7 if sizes.is_in_row_space else 1.5e8 if sizes.needs_rows else 4e8
    return _unless(is_large=sizes.hierarchical > most or bool(sizes.objection("Hierarchical")))


def _hierarchical_work(sizes: Sizes) -> float:
    """Of many slopes, few vary or they share their variances, and it takes far fewer steps."""
    return 1000 * sizes.hierarchical * min(1, 40 / (sizes.n_features + 1)) ** 2


def _lasso_work(sizes: Sizes) -> float:
    return 5000 * sizes.one_pass * min(1, _MANY_FEATURES / (sizes.n_features + 1))


def _lasso_obstacle(sizes: Sizes) -> str | None:
    """Its sweeps cover the selected features alone, so among very many it is the cheapest candidate."""
    has_rows_to_spare = sizes.task_rows > 2 * sizes.n_features and not sizes.has_outcomes
    if sizes.n_features < _FEWEST_TO_SELECT or (has_rows_to_spare and not _hierarchical_obstacle(sizes)):
        return "there are too few features to choose among"
    return _unless(is_large=sizes.one_pass > 1e7 and sizes.n_features < _MANY_FEATURES)


def _unless_grouped(estimator: Any, data: Dataset, tuned: Params) -> str | None:
    if estimator._proposal(data, tuned).shape[1] == 1:
        return "the tasks show no groups, and without them it is GroupTraceNorm"
    return None


# In the order of their turns. Independent is always tried, and with several tasks so is some model that
# shares.
CANDIDATES = {
    "Hierarchical": Candidate("Hierarchical", _hierarchical_work, _hierarchical_obstacle, races=False),
    "Independent": Candidate("Independent", lambda sizes: 2000 * sizes.one_pass, races=False),
    "Independent per task": Candidate(
        "Independent",
        lambda sizes: 10 * sizes.decompositions,
        lambda sizes: _unless(
            is_foreign=sizes.decompositions == float("inf"), is_large=sizes.decompositions > 2e9
        ),
        {"lam": "per_task"},
        needs_rows=True,
        needs_slopes=True,
    ),
    "GroupTraceNorm": Candidate(
        "GroupTraceNorm",
        lambda sizes: 10_000 * sizes.spectral,
        lambda sizes: _unless(is_few=sizes.n_tasks < 2, is_large=sizes.spectral > 5e6),
        is_spectral=True,
        needs_slopes=True,
    ),
    "JointLasso": Candidate(
        "JointLasso",
        _lasso_work,
        _lasso_obstacle,
        needs_slopes=True,
        plain={"l1_ratio": 1.0, "own_ratio": 0.0, "relax": 0.0},
    ),
    "BiGMTL": Candidate(
        "BiGMTL",
        lambda sizes: 20_000 * sizes.spectral,
        lambda sizes: _unless(is_few=sizes.n_tasks < 4, is_large=sizes.spectral > 5e6),
        needs_slopes=True,
        follows="GroupTraceNorm",
        is_spectral=True,
        repeats=_unless_grouped,
    ),
    "HTEMTL": Candidate(
        "HTEMTL",
        lambda sizes: 10_000 * sizes.spectral,
        lambda sizes: _unless(
            is_few=sizes.n_tasks < 2, is_large=sizes.spectral > 1e7 and not _hierarchical_obstacle(sizes)
        ),
        {
            "loss_reduction": "sum"
        },  # every row counts alike in the validation loss, so here it does in the fit
        needs_slopes=True,
        follows="GroupTraceNorm",
        is_spectral=True,
    ),
}


def complexity(model: str) -> int:
    """About how many choices it tunes on the folds."""
    return {"Hierarchical": 0, "Independent": 2, "JointLasso": 4, "GroupTraceNorm": 4, "BiGMTL": 5}.get(
        model, 6
    )


def obstacles(sizes: Sizes) -> dict[str, str | None]:
    return {label: each.obstacle(sizes) for label, each in CANDIDATES.items()}
