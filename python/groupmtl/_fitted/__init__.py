"""What a fit learns, as immutable values. A model's margin is a sum of terms, one file each."""

from groupmtl._fitted.damping import Damping
from groupmtl._fitted.deviations import Deviations, Parent, Population
from groupmtl._fitted.drift import Drift, Paths, paths_agree
from groupmtl._fitted.exposure import Exposure, known_terms
from groupmtl._fitted.mixed_terms import FactorEffects, MixedTasks, sources_agree
from groupmtl._fitted.model import Model, Noise
from groupmtl._fitted.prediction import Fitted
from groupmtl._fitted.processes import Process, SharedDrift
from groupmtl._fitted.scattered_tasks import ScatteredTasks
from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.task_posterior import TaskPosterior
from groupmtl._fitted.task_prior import ScalePrior, TaskPrior
from groupmtl._fitted.term import Cells, Doubt, Term
from groupmtl._fitted.trees import Trees

__all__ = [
    "Cells",
    "Damping",
    "Deviations",
    "Doubt",
    "Drift",
    "Exposure",
    "FactorEffects",
    "Fitted",
    "MixedTasks",
    "Model",
    "Noise",
    "Parent",
    "Paths",
    "Population",
    "Process",
    "ScalePrior",
    "ScatteredTasks",
    "SharedDrift",
    "TaskCoefficients",
    "TaskPosterior",
    "TaskPrior",
    "Term",
    "Trees",
    "known_terms",
    "paths_agree",
    "sources_agree",
]
