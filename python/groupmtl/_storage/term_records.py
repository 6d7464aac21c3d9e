"""The records of the terms of a fitted model. What records.py says of the format holds here too."""

from typing import Any

from groupmtl._fitted import (
    Damping,
    Deviations,
    Drift,
    Exposure,
    FactorEffects,
    MixedTasks,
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
)
from groupmtl._fitted.trees import Forest, TreeInputs, Trees
from groupmtl._input.curves import Curves, Spline
from groupmtl._storage.record import Record, record
from groupmtl._storage.shapes import (
    Place,
    array,
    integer,
    number,
    optional,
    sequence,
    text,
)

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

TERM_RECORDS = _POSTERIORS | _DRIFT | _TERMS | _NONLINEAR
