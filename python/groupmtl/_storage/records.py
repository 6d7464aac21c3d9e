"""The records of format version 2. The names in quotes and the keywords here are the format; the classes'
own names are not. A new field needs a default in its class, so that earlier files still open."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from groupmtl._data.problem import ModelSpace, Setting, Solution
from groupmtl._families import FAMILIES, Family
from groupmtl._fitted import (
    Damping,
    Deviations,
    Drift,
    Exposure,
    FactorEffects,
    Fitted,
    MixedTasks,
    Model,
    Noise,
    Parent,
    Paths,
    Population,
    Process,
    ScalePrior,
    ScatteredTasks,
    SharedDrift,
    TaskCoefficients,
    TaskPosterior,
    TaskPrior,
    Term,
    paths_agree,
    sources_agree,
)
from groupmtl._fitted.trees import Forest, TreeInputs, Trees
from groupmtl._input import Factor, Schema
from groupmtl._input.curves import Curves, Spline
from groupmtl._input.units import TargetUnits
from groupmtl._storage.archive import NewerFile
from groupmtl._storage.shapes import (
    Place,
    Reader,
    Stored,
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


@dataclass(frozen=True)
class Record:
    cls: type
    fields: dict[str, Reader]
    # What must hold between the fields, each under the fault to report.
    rules: dict[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    # The class's name for a field, where that is not the format's.
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)

    def write(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, self.attributes.get(name, name)) for name in self.fields}

    def read(self, stored: dict[str, Any], place: Place) -> Any:
        if unknown := stored.keys() - self.fields.keys():
            raise NewerFile(f"has the field {place.at(min(unknown)).path}, which this release lacks")
        # A model has sizes of its own: add_tasks leaves out the members that have no weight.
        place = Place(place.path, {} if self.cls is Model else place.model_sizes)
        arguments = {
            self.attributes.get(name, name): reader(stored[name], place.at(name))
            for name, reader in self.fields.items()
            if name in stored
        }
        value = self.cls(**arguments)
        for fault, holds in self.rules.items():
            place.require(holds(value), fault)
        return value


def record(kind: type) -> Reader:
    """Reads the record of that class, or of a subclass."""

    def read(value: Any, place: Place) -> Any:
        known = isinstance(value, Stored) and issubclass(RECORDS[value.name].cls, kind)
        place.require(known, "is not the record that belongs there")
        return RECORDS[value.name].read(value.fields, place)

    return read


def read_fitted(stored: Any) -> Fitted:
    return record(Fitted)(stored, Place("fitted"))


_COEFFICIENTS = {"coefficients": array("problems, tasks+1, features+1", finite=True)}

_MIXED = {
    "center": array("features"),
    "units": array("features+1"),
    "deviations": sequence(record(Deviations), "problems", tuple),
}

_POSTERIORS = {
    "population": Record(
        Population,
        {
            "mean": array("features+1", finite=True),
            "root": array("sources, features+1", finite=True),
            "group_root": array("groups, features+1"),
            "variance_slopes": array("errors, shared, shared"),
            "null_space": array("nulls, features+1"),
            "explained": number,
        },
        {"has variance slopes that do not match its sources": lambda p: p.n_crossed >= 0},
    ),
    "parent": Record(
        Parent, {"factor": integer, "levels": array("levels", "i"), "loadings": array("levels, q, r")}
    ),
    "deviations": Record(
        Deviations,
        {
            "columns": array("q", "iu"),
            "means": array("levels, q", finite=True),
            "roots": array("levels, q, q", finite=True),
            "loadings": array("levels, q, sources", finite=True),
            "parents": sequence(record(Parent), kind=tuple),
            "rows": array("levels"),
            "prior_root": array("q, q", finite=True),
            "unseen_share": number,
            "second_moments": array("q, q"),
        },
        {
            "has parents that do not match its levels": lambda d: all(
                each.loadings.shape[:2] == d.means.shape for each in d.parents
            )
        },
    ),
    "scale_prior": Record(
        ScalePrior,
        {"ratios": array("grid"), "log_weights": array("grid"), "noises": array("grid"), "freedom": number},
    ),
    "task_prior": Record(
        TaskPrior,
        {
            "shares": array("groups"),
            "centres": array("groups, q"),
            "roots": array("groups, q, q"),
            "scales": record(ScalePrior),
        },
    ),
}

_DRIFT = {
    "process": Record(
        Process,
        dict.fromkeys(("rough", "rough_range", "smooth", "smooth_range"), number),
        {"has a variance or a range that is not positive": lambda p: p.is_valid},
    ),
    "shared_drift": Record(SharedDrift, {"process": record(Process), "knots": array("knots", finite=True)}),
    "paths": Record(
        Paths,
        {
            "shared": record(SharedDrift),
            "means": array("knots", finite=True),
            "root": array("sources, knots", finite=True),
            "own": record(Process),
            "scales": array("tasks+1", finite=True),
            "starts": array("tasks+1", "i"),
            **dict.fromkeys(("times", "precisions", "residuals"), array("past", finite=True)),
            "features": array("past, features+1", finite=True),
        },
        {"has a past or knots that do not match": lambda p: p.is_valid},
    ),
    "drift": Record(Drift, {"unit": number, "paths": sequence(record(Paths), "problems", tuple)}),
    "damping": Record(
        Damping,
        {
            "feature": integer,
            "spans": sequence(lambda value, place: array(f"n{place.path}+1, ends")(value, place), "n", tuple),
            "lengths": array("n", finite=True),
            "widening": number,
        },
        {"has a widening below 1": lambda d: d.widening >= 1},
    ),
}

_TERMS = {
    "mixed_tasks": Record(
        MixedTasks,
        {
            **_COEFFICIENTS,
            **_MIXED,
            "populations": sequence(record(Population), "problems", tuple),
            "priors": sequence(record(TaskPrior), "problems", tuple),
            "noises": array("tasks+1", finite=True),
            "expected_noises": array("tasks+1", finite=True),
            "corrections": sequence(
                lambda value, place: array(f"tasks, q{place.path}")(value, place), kind=tuple
            ),
            "weight_kind": text,
            "log_evidence": number,
        },
        {
            "has priors or corrections that do not match its columns": lambda t: (
                all(
                    prior.centres.shape[1] == each.means.shape[1]
                    for prior, each in zip(t.priors, t.deviations, strict=True)
                )
                and [each.shape for each in t.corrections]
                in ([], [each.means.shape for each in t.deviations])
            )
        },
    ),
    "factor_effects": Record(FactorEffects, {"factor": integer, **_MIXED}),
    "task_coefficients": Record(TaskCoefficients, _COEFFICIENTS),
    "scattered_tasks": Record(ScatteredTasks, {**_COEFFICIENTS, "n_fitted": integer}),
    "exposure": Record(Exposure, {}),
    "task_posterior": Record(
        TaskPosterior,
        {
            **_COEFFICIENTS,
            "center": array("features"),
            "columns": array("p", "iu"),
            "units": array("p"),
            "unseen_covariance": array("problems, p, p"),
            "unseen_shift": optional(array("problems, p")),
            "covariances": optional(array("problems, tasks, p, p")),
        },
        {
            "has columns that do not match its features": lambda t: (
                set(t.columns) <= {*range(len(t.center) + 1)}
            )
        },
    ),
}


def _own_list(value: Any, place: Place) -> Any:
    return array(f"length{place.path}", "i")(value, place)


_NONLINEAR = {
    "spline": Record(
        Spline,
        {
            "feature": integer,
            "knots": array("knots", finite=True),
            "coefficients": array("splines, functions", finite=True),
            "slopes": array("ends, functions", finite=True),
            "reach": number,
        },
        {"is no spline": lambda s: s.is_valid},
    ),
    "curves": Record(
        Curves,
        {
            "splines": sequence(record(Spline), kind=tuple),
            **{name: array("curves", "i") for name in ("first", "second", "block")},
            **{name: array("curves", finite=True) for name in ("origin", "variances")},
            "varies": array("curves", "b"),
        },
        {"has functions that its splines lack": lambda c: c.is_valid},
    ),
    "forest": Record(
        Forest,
        {
            "roots": array("trees", "i"),
            **{name: array("splits", "i") for name in ("columns", "sets")},
            **{name: array("splits", finite=True) for name in ("thresholds", "left_shares")},
            "children": array("splits, sides", "i"),
            "set_bits": array("sets, bytes", "u"),
            "values": array("leaves, outputs", finite=True),
        },
        {"has splits that make no trees": lambda f: f.is_valid},
    ),
    "tree_inputs": Record(
        TreeInputs,
        {
            "numbers": array("numbers", "i"),
            "labels": sequence(_own_list, kind=tuple),
            **{name: array("ids", "i") for name in ("factors", "n_levels")},
            "levels": sequence(_own_list, "ids", tuple),
        },
    ),
    "trees": Record(
        Trees,
        {
            "inputs": record(TreeInputs),
            "forests": sequence(sequence(record(Forest), kind=tuple), "problems", tuple),
            "level_variances": array("problems, ids", finite=True),
        },
    ),
}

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

RECORDS: dict[str, Record] = {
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
    **_POSTERIORS,
    **_DRIFT,
    **_TERMS,
    **_NONLINEAR,
    **{
        name: Record(
            family,
            {each.name: number for each in dataclasses.fields(family)},
            {"has a shape out of its range": lambda f: f.is_valid},
        )
        for name, family in FAMILIES.items()
    },
}
