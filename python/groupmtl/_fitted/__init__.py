"""What a fit learns, as immutable values."""

from groupmtl._fitted.model import Fitted, FittedAttributes, Model

__all__ = ["Fitted", "FittedAttributes", "Model"]
