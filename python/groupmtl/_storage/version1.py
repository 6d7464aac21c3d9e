"""Rewrites the records of format version 1, which release 0.1.0 wrote, as those of version 2.

Version 1 had no family and no terms. A model had `coefficients`, a hierarchical model kept its covariances
and noise in its solution's state, and AutoMTL worked its intervals out from its members at each call. This
file uses no model's code, so that it means the same whatever becomes of the models.
"""

from typing import Any

import numpy as np

from groupmtl._storage.shapes import Stored
from groupmtl._support.typing import Floats

Fields = dict[str, Any]


def upgrade(fitted: Stored) -> None:
    classes = fitted.fields["schema"].fields["classes"]
    family = Stored.of("gaussian") if classes is None else Stored.of("logistic", n_classes=len(classes))
    _upgrade_model(fitted.fields["model"].fields, family)


def _upgrade_model(model: Fields, family: Stored) -> None:
    term, noise = Stored.of("task_coefficients"), None
    if "columns" in model["solutions"][0].fields["state"]:
        term, noise = _posterior(model)
    elif model["members"]:
        for member in model["members"]:
            _upgrade_model(member.fields, family)
        term, noise = _blend(model)
    term = Stored(term.name, term.fields | {"coefficients": model.pop("coefficients")})
    model.update(family=family, terms=(term,), noise=noise, feature_sd=model.pop("spread"))


def _posterior(model: Fields) -> tuple[Stored, Stored | None]:
    states, space = [each.fields["state"] for each in model["solutions"]], model["space"].fields
    columns, scale = states[0]["columns"], float(states[0]["target_scale"])
    fields = {"center": space["center"], "columns": columns, "units": scale * space["multiplier"][columns]}
    noise = None
    if "noise" in states[0]:
        covariances, variances = states[0].pop("covariances")[None], scale**2 * states[0].pop("noise")
        fields |= {"covariances": covariances[:, :-1], "unseen_covariance": covariances[:, -1]}
        noise = Stored.of("noise", variances=variances, inflation=np.ones(len(variances)))
    else:
        means, covariances = map(np.array, zip(*map(_unseen_task, states), strict=True))
        population = np.array([each.fields["point"][-1, columns] for each in model["solutions"]])
        fields |= {"unseen_covariance": covariances, "unseen_shift": means - population}
    return Stored("task_posterior", fields), noise


def _unseen_task(state: Fields) -> tuple[Floats, Floats]:
    """The mean and covariance of its coefficients, under a classifier's stages and groups."""
    groups = [key.removesuffix("share") for key in state if key.endswith(".share")]
    shares = np.array([state["weights"][int(key.split(".")[0])] * state[key + "share"] for key in groups])
    shares, centres = shares / shares.sum(), np.array([state[key + "centre"] for key in groups])
    gaps = centres - shares @ centres
    covariance = (gaps.T * shares) @ gaps
    for share, key in zip(shares, groups, strict=True):
        spread, factor = state[key + "spread"], state[key + "factor"]
        covariance += share * spread @ spread.T
        covariance[: len(factor), : len(factor)] += share * factor @ factor.T
    return shares @ centres, covariance


def _blend(model: Fields) -> tuple[Stored, Stored | None]:
    state, rows = model["state"], model["task_rows"]
    term, noise, n_fitted = Stored.of("task_coefficients"), None, len(state["sharing_gain"])
    if "Hierarchical" in state["name"]:
        member = model["members"][list(state["name"]).index("Hierarchical")].fields
        term, noise = member["terms"][0], member["noise"]
        if noise is not None:
            inflation = np.maximum(state["variance_ratio"], np.arange(len(rows) + 1) >= n_fitted)
            noise = Stored.of("noise", variances=noise.fields["variances"], inflation=inflation)
    elif "variances" in state:
        old, unseen = state["variances"][:-1], state["variances"][-1]
        share = np.minimum(rows[n_fitted:] / rows[:n_fitted].mean(), 1.0)
        variances = np.concatenate([old, unseen + share * (old.mean() - unseen), [unseen]])
        noise = Stored.of("noise", variances=variances, inflation=np.ones(len(variances)))
    return term, noise
