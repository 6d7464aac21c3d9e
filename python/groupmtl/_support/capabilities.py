"""Which model takes which data, up to what size.

The size errors, the common tests and AutoMTL's choice of candidates all read this table.
"""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Capability:
    module: str = "groupmtl"  # where <name>Regressor and <name>Classifier are exported
    sparse: bool = False
    # Limits on features, on tasks, and on tasks × features², the size of one dense matrix per task.
    max_features: float = float("inf")
    max_tasks: float = float("inf")
    max_block_values: float = float("inf")

    def objection(self, n_tasks: int, n_features: int, sparse: bool) -> str | None:
        """Why the model cannot take such data, if it cannot."""
        if n_features > self.max_features:
            size = 8e-9 * n_features**2
            return (
                f"takes at most {self.max_features:,.0f} features, and X has {n_features:,}: "
                f"one dense matrix over them needs {size:.3g} GB"
            )
        if n_tasks > self.max_tasks:
            return f"takes at most {self.max_tasks:,.0f} tasks, and there are {n_tasks:,}"
        if (values := n_tasks * n_features**2) > self.max_block_values:
            return (
                f"keeps a matrix of side {n_features:,} for each of {n_tasks:,} tasks: "
                f"{8e-9 * values:.3g} GB, above its limit of {8e-9 * self.max_block_values:.3g} GB"
            )
        if sparse and not self.sparse:
            return "does not support sparse input; X.toarray() makes it dense"
        return None


_baseline = partial(Capability, "groupmtl.baselines", sparse=True)

CAPABILITIES = {
    "Independent": Capability(sparse=True),
    "HTEMTL": Capability(sparse=True),
    "GroupTraceNorm": Capability(sparse=True),
    "JointLasso": Capability(sparse=True),
    "Hierarchical": Capability(sparse=True, max_features=1000, max_block_values=2.5e8),
    "AutoMTL": Capability(sparse=True),
    "BiGMTL": Capability(sparse=True),
    "GOMTL": _baseline(max_features=1000, max_block_values=1e8),
    "GBDSP": _baseline(max_features=1000, max_tasks=2000, max_block_values=1e8),
    "AMTL": _baseline(max_tasks=1000),
    "GAMTL": _baseline(max_tasks=200),
    "KMSV": _baseline(max_features=2000),
    "MTFL": _baseline(max_features=2000),
    "RMTL": _baseline(max_features=2000),
    "Whom": _baseline(max_features=2000, max_tasks=2000),
    "MeTaG": _baseline(max_features=1000, max_tasks=500),
}


def check_capability(model: str, n_tasks: int, n_features: int, sparse: bool) -> None:
    if objection := CAPABILITIES[model].objection(n_tasks, n_features, sparse):
        raise ValueError(f"{model} {objection}. HTEMTL, GroupTraceNorm and Independent have no such limit.")
