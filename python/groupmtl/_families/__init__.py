"""The distributions of a target, one file each. No other layer asks which one it has."""

from groupmtl._families.family import Family
from groupmtl._families.gaussian import Gaussian
from groupmtl._families.logistic import Logistic

__all__ = ["FAMILIES", "Family", "Gaussian", "Logistic"]

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Gaussian, Logistic)}
