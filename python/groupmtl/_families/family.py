"""What a model may ask of its target's distribution. A *margin* is g(E y), for the family's link g."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Family(ABC):
    """An immutable value. A subclass's fields are its shape parameters, and are saved under their names."""

    name: ClassVar[str]
    # The loss is a square, so rows reduce to Gram matrices and the Hessian is the same everywhere.
    is_quadratic: ClassVar[bool] = False
    # The link is the identity, so the target has a unit and an origin, and may be centred.
    has_units: ClassVar[bool] = False
    # Targets are the numbers of classes, each of which every fold should have.
    has_labels: ClassVar[bool] = False
    # The link is the logarithm, so the mean can be proportional to an exposure.
    has_counts: ClassVar[bool] = False
    # The loss is convex in the margin, so a duality gap bounds a fit's error.
    is_convex: ClassVar[bool] = True
    # The default score is minus this many times the mean loss. 2 gives the deviance.
    score_factor: ClassVar[float] = 2.0
    # scikit-learn's name for that score, if it has one.
    scorer_name: ClassVar[str | None] = None
    # The shape stays above this.
    least_shape: ClassVar[float] = 0.0

    @abstractmethod
    def native(self) -> core.Family:
        """The core's loss and curvature."""

    @abstractmethod
    def mean(self, margins: Floats) -> Floats:
        """E y: the inverse of the link."""

    @abstractmethod
    def variance(self, margins: Floats) -> Floats:
        """Var y, at a dispersion of 1."""

    @abstractmethod
    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        """The margins whose means are E mean(m), for a normal m about `margins` with these variances."""

    def derivatives(self, margins: Floats, target: Floats) -> tuple[Floats, Floats]:
        """The loss's first and second. These are a canonical link's."""
        return self.mean(margins) - target, self.variance(margins)

    @property
    def shape(self) -> float:
        """The parameter that sets the weight of the tails, or 0 if there is none."""
        return 0.0

    def with_shape(self, value: float) -> "Family":
        return self

    @property
    def is_valid(self) -> bool:
        """Whether its fields are in their ranges. `load` asks."""
        return True

    def describe(self) -> str:
        """For a summary. It is empty for the family that an estimator has by default."""
        return ""

    def fitted_to(self, target: Floats, margins: Floats, weight: Floats | None) -> "Family":
        """With the shape parameters under which these targets are likeliest at these margins."""
        return self

    def steadied(self) -> "Family":
        """The family of the penalised fit from whose residuals this one's shape is learned."""
        return self

    def widened(self, reach: float) -> "Family":
        """With a loss that still pulls at this distance from the target."""
        return self

    @property
    def loss_scale(self) -> float:
        """A penalised fit multiplies the loss by this, so that a strength means the same at any shape."""
        return 1.0

    def bounds(self, margins: Floats, doubt: Floats, noise: Floats, level: float) -> Floats:
        """Lower and upper bounds, on a new last axis, that hold a new observation with probability `level`.

        Its margin is normal about `margins`, with the variance `doubt`. `noise` is its variance about its
        mean, and is read only where the mean does not fix that. The three have one shape.
        """
        half = -special.ndtri((1 - level) / 2) * self.deviations(margins, doubt, noise)
        return np.stack([margins - half, margins + half], axis=-1)

    def deviations(self, margins: Floats, doubt: Floats, noise: Floats) -> Floats:
        """The standard deviation of that observation."""
        return np.sqrt(doubt + noise)

    def centre(self, target: Floats, weight: Floats | None, offset: Floats | None) -> float:
        """A constant margin, less the offset, that suits all the targets. Fits measure intercepts from it."""
        return 0.0

    def rough_margins(self, target: Floats) -> Floats:
        """The link of each target, moved in from the edges so that it is finite: a place to start from."""
        return target

    def check_targets(self, target: Floats, rows: Ints) -> None:
        """Raises a ValueError for finite targets that the family cannot give. They are on these rows of y."""
        return

    def dispersion(self, mean_deviance: float) -> float:
        """The scale of the noise, where that is not fixed by the mean."""
        return 1.0

    def edges(self, target: Floats) -> Floats | None:
        """-1 where a target's best margin is minus infinity, 1 where it is plus infinity, and otherwise 0.
        None stands for zeros."""
        return None

    def problem_targets(self, target: Floats) -> list[Floats]:
        """The targets of each problem that is solved."""
        return [target]

    @property
    def n_problems(self) -> int:
        return 1
