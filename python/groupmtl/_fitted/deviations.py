"""The posterior of a mixed model, for one problem and in standard units: z = (x - center, 1) * units.

Its errors are written as loadings on independent standard normal sources: the population's, and one for each
level. So a level's deviation is

    means + loadings @ (the population's source) + roots @ (its own) + the same for each level that contains
    it.

That is exact for one factor and for nested ones. The population's source begins with entries on which its
coefficients have no loading, and which carry the doubt that crossed levels share (_hierarchy/crossing.py).
"""

from dataclasses import dataclass

import numpy as np

from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Population:
    """The coefficients that all rows share, with the intercept last."""

    mean: Floats
    root: Floats  # (sources, coefficients): their covariance is root' root
    # More doubt about the mean over all tasks, from the shares of the groups. No prediction has it.
    group_root: Floats
    # Satterthwaite: a combination w of the sources after the crossed levels' has
    # 2 |w|⁴ / sum of (w' slopes[k] w)² degrees of freedom.
    variance_slopes: Floats
    null_space: Floats  # rows that span the combinations which no training row tells anything of
    explained: float  # the variance of the shared part over the training rows

    @property
    def n_crossed(self) -> int:
        """The leading sources, which belong to crossed levels."""
        return len(self.root) - self.variance_slopes.shape[1]


@dataclass(frozen=True)
class Parent:
    """A factor in whose levels another's are nested. The tasks are factor 0."""

    factor: int
    levels: Ints  # that contain each of the other's
    loadings: Floats  # (levels, columns, the parent's columns)


@dataclass(frozen=True)
class Deviations:
    """Of one factor's levels from the population."""

    columns: Ints  # that vary, the intercept first
    means: Floats  # (levels, columns)
    roots: Floats  # (levels, columns, columns)
    loadings: Floats  # (levels, columns, the population's sources)
    parents: tuple[Parent, ...]
    rows: Floats  # each level's number of observations
    prior_root: Floats  # of the covariance of an unseen level
    # Of that covariance, the share over which a prediction averages. Under a log link a wide prior's mean
    # lies in its far tail, so it is held to what the fitted levels show.
    unseen_share: float
    second_moments: Floats  # of the columns, over the training rows

    def errors(self, weights: Floats, shared: Floats | float = 0.0) -> Floats:
        """(levels, combinations): the standard deviations of each row of `weights` times a level's deviation,
        plus a part with the loadings `shared` on the population's source."""
        variances = np.zeros((len(self.means), len(weights)))
        for loadings in (self.roots, *(each.loadings for each in self.parents)):
            variances += np.square(weights @ loadings).sum(axis=2)
        return np.sqrt(variances + np.square(weights @ self.loadings + shared).sum(axis=2))
