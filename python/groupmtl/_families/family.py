"""What a model may ask of its target's distribution. A *margin* is g(E y), for the family's link g."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Family(ABC):
    """An immutable value. A subclass's fields are its shape parameters, and are saved under their names."""

    name: ClassVar[str]
    # The loss is a square, so rows reduce to Gram matrices and the Hessian is the same everywhere.
    is_quadratic: ClassVar[bool] = False
    # The link is the identity, so the target has a unit and an origin, and may be centred.
    has_units: ClassVar[bool] = False
    # Targets are the numbers of classes, by which folds are stratified.
    has_labels: ClassVar[bool] = False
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

    @property
    def shape(self) -> float:
        """The parameter that sets the weight of the tails, or 0 if there is none."""
        return 0.0

    def with_shape(self, value: float) -> "Family":
        return self

    def rough_margins(self, target: Floats) -> Floats:
        """The link of each target, moved in from the edges so that it is finite: a place to start from."""
        return target

    def check_targets(self, target: Floats) -> None:
        """Raises a ValueError for finite targets that the family cannot give."""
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
