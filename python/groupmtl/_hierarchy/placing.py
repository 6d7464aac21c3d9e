"""New tasks under a mixture of priors, which their rows do not change."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from groupmtl._fitted import ScalePrior
from groupmtl._hierarchy.engine import Engine, given_prior, plan_levels
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.task_scales import OwnScales, TaskLikelihoods
from groupmtl._support.typing import Floats

# Tasks that are added together share a solve. This tolerance keeps each the same as if it had come alone.
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Component:
    """A task's coefficients on the rows' features are centre + root @ N(0, scale I) + spread @ N(0, I). The
    last is doubt that other tasks have settled, and that one task's rows leave as it is."""

    share: float
    centre: Floats
    root: Floats
    spread: Floats
    scales: ScalePrior


@dataclass(frozen=True)
class Placed:
    means: Floats
    covariances: Floats
    expected_noise: Floats


def _engine(rows: Rows, component: Component, *, at_mode: bool = False) -> Engine:
    rows = replace(rows, offset=rows.offset + rows.features @ component.centre)
    own = rows.features @ component.root
    levels = plan_levels(rows, [own.shape[1]])
    return Engine(rows, levels, rows.features @ component.spread, [own], "held", at_mode=at_mode)


def view(rows: Rows, component: Component, noise: float) -> tuple[TaskLikelihoods, Floats, Floats]:
    """The tasks' likelihoods in the component's standard coordinates, with its centre and root in those.
    `noise` is the one to use where tasks have none of their own."""
    engine, identity = _engine(rows, component), np.eye(component.root.shape[1])
    noise = float(np.median(component.scales.noises)) if rows.learns_task_noise else noise
    engine.infer([given_prior(identity)], np.ones(engine.n_shared), noise, TOLERANCE)
    return TaskLikelihoods.of(engine), np.zeros(len(identity)), identity


def _weigh(rows: Rows, component: Component, noise: float) -> OwnScales:
    tasks, centre, root = view(rows, component, noise)
    return tasks.weigh(centre, root, component.scales)


def place(rows: Rows, mixtures: list[tuple[float, list[Component]]], noise: float = 1.0) -> Placed:
    """The posterior, averaged over mixtures with the given weights. Within each, the rows weigh the
    components.

    Under a curved link a component gives its mode: a linear model cannot widen its odds for doubt, and the
    mode comes closer to that than the mean.
    """
    n_tasks, width = rows.sizes[0], rows.features.shape[1]
    total, expected = np.zeros((2, n_tasks))
    means, covariances = np.zeros((n_tasks, width)), np.zeros((n_tasks, width, width))
    for weight, components in mixtures:
        weighed = [_weigh(rows, each, noise) for each in components]
        scores = [
            np.log(each.share) + own.log_evidence for each, own in zip(components, weighed, strict=True)
        ]
        for each, own, shares in zip(components, weighed, weight * softmax(scores, axis=0), strict=True):
            engine = _engine(rows, each, at_mode=True)
            engine.set_tasks(own.noise)
            prior = given_prior(np.eye(each.root.shape[1]), own.scale)
            engine.infer(
                [prior], np.ones(engine.n_shared), 1.0 if rows.learns_task_noise else noise, TOLERANCE
            )
            steps, conditional, loadings = engine.native.levels(0)
            spread = each.spread - each.root @ loadings
            covariance = each.root @ conditional @ each.root.T + spread @ spread.swapaxes(1, 2)

            # The running mean and covariance of a mixture.
            total += shares
            new = (shares / np.where(total > 0, total, 1.0))[:, None]
            gaps = each.centre + steps @ each.root.T - means
            covariances += new[..., None] * (
                covariance - covariances + ((1 - new) * gaps)[..., None] * gaps[:, None]
            )
            means += new * gaps
            expected += new[:, 0] * (own.expected_noise - expected)
    return Placed(means, covariances, expected)
