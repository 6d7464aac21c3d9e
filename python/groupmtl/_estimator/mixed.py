"""What an estimator offers when it is a hierarchical model, or has one among its members."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._estimator import tables
from groupmtl._estimator.base import Estimator
from groupmtl._fitted import Fitted, MixedTasks


@dataclass(kw_only=True, repr=False, eq=False)
class MixedEstimator(Estimator):
    """An estimator with further factors, and with effects that have standard errors.

    Parameters
    ----------
    factors : list, mapping or None
        Further columns of ids, nested or crossed, each with a variance of its own. A list gives them
        intercepts. A mapping also gives each the columns whose effect varies by it, as in `{"school":
        ["year"]}`. A tuple of columns is their combination, for ids that restart within a parent.
    """

    factors: Any = None

    _usual_missing = "indicate"
    _learns_theta = True

    def _hierarchical(self, purpose: str) -> Fitted:
        """The hierarchical model, for the method or attribute of that name."""
        fitted = self._require_fitted()
        if not isinstance(fitted.model.task_term, MixedTasks):
            raise tables.Unavailable(
                f"{purpose} needs more than a file in format 1 holds, and this model was loaded from one. "
                "Fit it again."
            )
        return fitted

    def population_table(self, level: float = 0.95) -> dict[str, np.ndarray]:
        """The population's effects, in your units; `pandas.DataFrame` takes the table as it is.

        The keys are "class" where there are more than two, "feature" (first of all "(intercept)"), "coef",
        "se", and the bounds "lower" and "upper" of an interval at `level`, with Satterthwaite's degrees of
        freedom. A categorical column is given as differences from its first level. An effect that the data
        cannot identify is NaN, with a warning.
        """
        return tables.population_table(self._hierarchical("population_table()"), level)

    def variance_table(self) -> dict[str, np.ndarray]:
        """How much each effect varies between the levels of each factor, in your units and at your origin.

        The keys are "class" where there are more than two, "factor", "feature", "sd", "correlation" with that
        factor's intercept, and "share" of the variance that factors and noise add over the training rows. The
        last row, where the family has a noise, is the factor "(noise)".
        """
        return tables.variance_table(self._hierarchical("variance_table()"))

    @property
    def log_evidence_(self) -> float:
        """float: The log marginal likelihood of the training rows, by which fits on the same rows can be
        compared. Under `prior="classical"` it is lme4's `logLik`."""
        return tables.mixed_tasks(self._hierarchical("log_evidence_")).log_evidence
