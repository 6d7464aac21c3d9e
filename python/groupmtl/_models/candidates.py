"""Which models AutoMTL tries on data of a given size.

Sizes decide and the clock does not, so a fit is the same on every machine.
"""

from groupmtl._data import Dataset, RowData
from groupmtl._hierarchy.learning import SAMPLE_TASKS
from groupmtl._support.capabilities import CAPABILITIES
from groupmtl._support.parameters import Params

# From the fewest choices made on the folds to the most. Others come after these.
_BY_SIMPLICITY = ["Hierarchical", "Independent", "GroupTraceNorm", "BiGMTL", "HTEMTL"]


def simplicity(name: str) -> int:
    return [*_BY_SIMPLICITY, name].index(name)


def _is_sparse(data: Dataset) -> bool:
    return isinstance(data, RowData) and data.features.is_sparse


def objection(name: str, data: Dataset) -> str | None:
    return CAPABILITIES[name].objection(data.n_tasks, data.n_features, _is_sparse(data))


def affordable_candidates(data: Dataset) -> dict[str, Params]:
    """Each with its parameters. The limits are on the multiply-adds of one step, and hold a candidate to
    about a minute. Independent is always tried, and with several tasks so is some model that shares."""
    n_tasks, side, n_problems = data.n_tasks, data.n_features + 1, len(data.terms)
    n_rows = len(data.rows) if isinstance(data, RowData) else float("inf")
    row_cost = (
        data.features.matrix.nnz / data.features.matrix.shape[0] + 1
        if isinstance(data, RowData) and _is_sparse(data)
        else side
    )
    needs_rows = not data.family.is_quadratic
    one_pass = n_rows * row_cost if needs_rows else min(n_rows * row_cost, n_tasks * side**2)
    spectral = n_problems * (one_pass + n_tasks * side * min(n_tasks, side))
    # The prior is learned from a sample of the tasks, in some tens of steps. The rest take a few steps.
    share = min(1, SAMPLE_TASKS / n_tasks + 0.05)
    hierarchical = n_problems * share * side**2 * (n_tasks * side + (n_rows if needs_rows else 0))

    chosen: dict[str, Params] = {}
    if hierarchical <= (1.5e8 if needs_rows else 4e8) and not objection("Hierarchical", data):
        chosen["Hierarchical"] = {}
    chosen["Independent"] = {}
    if n_tasks > 1 and spectral <= 5e6:
        chosen["GroupTraceNorm"] = {}
        if n_tasks >= 4:
            chosen["BiGMTL"] = {}
    if n_tasks > 1 and (spectral <= 1e7 or "Hierarchical" not in chosen):
        # Every row counts alike in the validation loss, so here it does in the fit.
        chosen["HTEMTL"] = {"loss_reduction": "sum"}
    return {name: params for name, params in chosen.items() if not objection(name, data)}
