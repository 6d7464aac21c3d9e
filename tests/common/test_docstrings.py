"""help() on an estimator explains all that it takes and all that it learns."""

from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from common.cases import CAPABILITIES, every_estimator, reference

# numpydoc's checks of sections, of the parameters against the signature, and of their descriptions.
CHECKS = {
    "GL05",
    "GL06",
    "GL07",
    "GL08",
    "SS01",
    "SS03",
    "PR01",
    "PR02",
    "PR03",
    "PR04",
    "PR07",
    "PR09",
    "PR10",
}


@every_estimator
def test_every_parameter_is_documented(cls):
    errors = validate(f"{CAPABILITIES[cls._name].module}.{cls.__name__}")["errors"]
    assert not [message for code, message in errors if code in CHECKS]


@every_estimator
def test_every_attribute_is_documented(cls):
    entries = NumpyDocString(cls.__doc__)["Attributes"]
    public = {name for name in dir(reference(cls)) if name.endswith("_") and not name.startswith("_")}
    assert {entry.name for entry in entries} >= public > {"coef_"}
    assert not [entry.name for entry in entries if not (entry.type and "".join(entry.desc).endswith("."))]
