"""The records of format version 2. The names in quotes and the keywords here are the format; the classes'
own names are not. A new field needs a default in its class, so that earlier files still open."""

import dataclasses
from typing import Any

from groupmtl._data.problem import ModelSpace, Setting, Solution
from groupmtl._families import FAMILIES, Family
from groupmtl._fitted import (
    Exposure,
    Fitted,
    Model,
    Noise,
    TaskCoefficients,
    Term,
    paths_agree,
    sources_agree,
)
from groupmtl._input import Factor, Schema
from groupmtl._input.curves import Curves
from groupmtl._input.units import TargetUnits
from groupmtl._storage.record import RECORDS, Record, record
from groupmtl._storage.shapes import (
    Place,
    array,
    flag,
    integer,
    named_arrays,
    number,
    optional,
    plain,
    sequence,
    text,
)
from groupmtl._storage.states import MODEL_STATE, SOLUTION_STATE, TRIALS
from groupmtl._storage.term_records import TERM_RECORDS


def read_fitted(stored: Any) -> Fitted:
    return record(Fitted)(stored, Place("fitted"))


_POSITIONS = sequence(integer, kind=tuple)

_SCHEMA = Record(
    Schema,
    {
        "tasks": array("tasks", None),
        "classes": optional(array("classes", None)),
        "n_features_in": integer,
        "feature_names_in": optional(array("columns", None)),
        "wide": flag,
        "task_column": optional(integer),
        "levels": plain(dict),
        "means": optional(array("columns", finite=True)),
        "flagged": _POSITIONS,
        "factors": sequence(record(Factor), kind=tuple),
        "exposure_column": optional(integer),
        "time_column": optional(integer),
        "time_kind": optional(text),
        "target_units": optional(record(TargetUnits)),
        "curves": optional(record(Curves)),
    },
    {
        "has names that do not match its columns": lambda s: (
            s.feature_names_in is None or len(s.feature_names_in) == s.n_features_in
        ),
        "has positions that do not match its columns": lambda s: all(
            at is None or 0 <= at < s.n_features_in
            for at in [s.task_column, s.exposure_column, s.time_column, *s.levels, *s.flagged]
            + [at for factor in s.factors for at in factor.columns + factor.varying]
        ),
        "has means that do not match its columns": lambda s: (
            not s.flagged if s.means is None else len(s.means) == s.n_features_in
        ),
        "has levels that are not lists": lambda s: all(each.ndim == 1 for each in s.levels.values()),
        "has curves of features that it lacks": lambda s: (
            s.curves is None
            or all(
                0 <= each.feature < dataclasses.replace(s, curves=None).n_linear for each in s.curves.splines
            )
        ),
    },
)

_MODEL = Record(
    Model,
    {
        "family": record(Family),
        "terms": sequence(record(Term), kind=tuple),
        "noise": optional(record(Noise)),
        "params": plain(dict),
        "setting": record(Setting),
        "space": record(ModelSpace),
        "solutions": sequence(record(Solution), "problems"),
        "task_rows": array("tasks"),
        "feature_sd": array("features"),
        "trials": named_arrays(TRIALS),
        "residual_variance": number,
        "members": sequence(record(Model), "members"),
        "state": named_arrays(MODEL_STATE),
    },
    {
        "does not begin with the tasks' coefficients": lambda m: isinstance(m.terms[0], TaskCoefficients),
        "has coefficients that do not match its family": lambda m: len(m.coefficients) == m.family.n_problems,
        "has terms whose sources of doubt do not match": lambda m: (
            sources_agree(m.terms) and paths_agree(m.terms)
        ),
        "has more solved tasks than tasks": lambda m: len(m.solutions[0].point) <= m.coefficients.shape[1],
        "has members that do not match it": lambda m: all(
            len(each.solutions) == len(m.solutions)
            and each.solutions[0].point.shape == m.solutions[0].point.shape
            and len(each.task_rows) in (len(m.task_rows), len(m.solutions[0].point) - 1)
            for each in m.members
        ),
    },
    attributes={"feature_sd": "spread"},
)

RECORDS |= {
    "fitted": Record(
        Fitted,
        {"schema": record(Schema), "model": record(Model)},
        {
            "has terms that do not match its tasks and features": lambda f: all(
                term.fits(f.schema) for term in f.model.terms
            ),
            "has no single term for its exposure": lambda f: (
                f.schema.exposure_column is None or f.model.terms.count(Exposure()) == 1
            ),
            "has units for targets that have none": lambda f: (
                f.schema.target_units is None or (f.schema.wide and f.model.family.has_units)
            ),
            "has several problems for a two-dimensional y": lambda f: (
                not f.schema.wide or len(f.model.solutions) == 1
            ),
        },
    ),
    "schema": _SCHEMA,
    "target_units": Record(
        TargetUnits,
        {"origins": array("tasks", finite=True), "scales": array("tasks", finite=True)},
        {"has a negative scale": lambda u: (u.scales >= 0).all()},
    ),
    "factor": Record(
        Factor, {"name": text, "columns": _POSITIONS, "varying": _POSITIONS, "levels": array("levels", None)}
    ),
    "model": _MODEL,
    "noise": Record(Noise, {"variances": array("tasks+1"), "inflation": array("tasks+1")}),
    "setting": Record(
        Setting,
        {
            "fit_intercept": flag,
            "standardize": flag,
            "share_mean": flag,
            "loss_reduction": text,
            "intercept_penalty": number,
        },
    ),
    "space": Record(
        ModelSpace, {"center": array("features"), "multiplier": array("features+1"), "baseline": number}
    ),
    "solution": Record(
        Solution,
        {
            "point": array("fitted+1, features+1"),
            "history": array("steps"),
            "converged": flag,
            "n_iter": integer,
            "state": named_arrays(SOLUTION_STATE),
        },
        {
            "has factors that do not match its features": lambda s: all(
                len(each) in (0, s.point.shape[1] - 1) for key, each in s.state.items() if key[0] in "CDL"
            ),
            "has weights that do not match its stages": lambda s: (
                {key.split(".")[0] for key in s.state if "." in key}
                == set(map(str, range(len(s.state.get("weights", ())))))
            ),
        },
    ),
    **TERM_RECORDS,
    **{
        name: Record(
            family,
            {each.name: number for each in dataclasses.fields(family)},
            {"has a shape out of its range": lambda f: f.is_valid},
        )
        for name, family in FAMILIES.items()
    },
}
