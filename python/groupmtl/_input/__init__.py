"""User input to arrays. It is parsed once, here; a model never sees a data frame."""

from groupmtl._input.column_table import ColumnTable
from groupmtl._input.columns import listing
from groupmtl._input.ids import Ids
from groupmtl._input.observations import Observations
from groupmtl._input.roles import Factor, Roles
from groupmtl._input.schema import Schema
from groupmtl._input.training import read_training

__all__ = ["ColumnTable", "Factor", "Ids", "Observations", "Roles", "Schema", "listing", "read_training"]
