"""The distributions of a target, one file each. No other layer asks which one it has."""

from groupmtl._families.family import Family
from groupmtl._families.gaussian import Gaussian
from groupmtl._families.logistic import Logistic
from groupmtl._families.negative_binomial import NegativeBinomial
from groupmtl._families.poisson import Poisson
from groupmtl._families.student import Student

__all__ = ["FAMILIES", "Family", "Gaussian", "Logistic", "NegativeBinomial", "Poisson", "Student"]

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Gaussian, Logistic, Poisson, NegativeBinomial, Student)
}
