"""What a fit learns, as immutable values. A model's margin is a sum of terms, one file each."""

from groupmtl._fitted.exposure import Exposure, known_terms
from groupmtl._fitted.model import Model, Noise
from groupmtl._fitted.prediction import Fitted
from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.task_posterior import TaskPosterior
from groupmtl._fitted.term import Cells, Doubt, Term

__all__ = [
    "Cells",
    "Doubt",
    "Exposure",
    "Fitted",
    "Model",
    "Noise",
    "TaskCoefficients",
    "TaskPosterior",
    "Term",
    "known_terms",
]
