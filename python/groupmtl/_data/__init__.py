"""Training data in whichever layout, and its folds and resamples."""

from groupmtl._data.blocks import BlockData
from groupmtl._data.dataset import Dataset, Fold
from groupmtl._data.partitioned import PartitionedData
from groupmtl._data.rows import RowData

__all__ = ["BlockData", "Dataset", "Fold", "PartitionedData", "RowData"]
