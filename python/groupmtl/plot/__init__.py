"""Pictures of a fitted model. Each function draws on `ax`, or on a new figure, and returns the axes.

Matplotlib is an extra: `pip install "groupmtl[plot]"`.
"""

from groupmtl.plot._curve import curve
from groupmtl.plot._effects import effects
from groupmtl.plot._rows import residuals, task_fits
from groupmtl.plot._search import convergence, search_results
from groupmtl.plot._tasks import coefficients, sharing_gain, task_affinity

__all__ = [
    "coefficients",
    "convergence",
    "curve",
    "effects",
    "residuals",
    "search_results",
    "sharing_gain",
    "task_affinity",
    "task_fits",
]
