"""Builds the prior piece by piece, from one variance for all slopes to groups, as the evidence allows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from groupmtl._hierarchy.covariance import MEANS, NOISE, SLOPES, WORTHWHILE, Covariance, Effort, Frame
from groupmtl._hierarchy.marginal import Belief
from groupmtl._hierarchy.mixture import Group, Stage, memberships
from groupmtl._hierarchy.proposals import SMALLEST_GROUP, propose_groups
from groupmtl._hierarchy.task_scales import ScalePrior, learn_scales
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._support.typing import Floats, Ints

# The prior is learned from at most this many tasks. Its variances are then known to a few percent, and more
# tasks would hardly change a prediction. The mean and the posteriors use them all.
SAMPLE = 2000
_HOPELESS = 10.0  # more log evidence than moving a few tasks between groups can gain
_HOTTEST = 20.0  # so that with many rows the evidence prevails
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Learned:
    stages: list[Stage]  # the richest first
    frame: int  # which of the frames offered was taken
    history: Floats  # of the negative log posterior of the hyperparameters, before any split into groups
    noise_freedom: float


def learn(
    tasks: Tasks, frames: list[Frame], narrower: Frame | None, seek_groups: bool, effort: Effort
) -> Learned:
    """The first frame is preferred; another must win by a worthwhile margin. In `narrower`, fewer
    coefficients vary."""
    if len(tasks.counts) > SAMPLE:
        tasks = tasks.subset(np.sort(np.random.default_rng(0).permutation(len(tasks.counts))[:SAMPLE]))
    chosen, covariance = 0, _start(tasks, frames[0], effort)
    to_beat = covariance.log_evidence() + WORTHWHILE if len(frames) > 1 else np.inf
    covariance.fit_deviations()
    plainer = [_as_it_stands(covariance)]
    best = plainer[0][0]
    for at, frame in enumerate(frames[1:], 1):
        # A rival must win both with one variance for all slopes and with one for each.
        rival = _start(tasks, frame, effort)
        if rival.log_evidence() > to_beat:
            rival.fit_deviations()
            if (evidence := rival.log_evidence()) > best + WORTHWHILE:
                chosen, covariance, best = at, rival, evidence
    if narrower is not None:
        narrow = _start(tasks, narrower, effort)
        narrow.fit_deviations()
        plainer.append(_as_it_stands(narrow))
    evidence, whole = _refine(covariance)
    gain, groups = _split(covariance, whole, effort) if seek_groups else (0.0, [whole])
    return Learned(
        stages=_weighed([(evidence + gain, groups), *plainer], tasks.counts.sum()),
        frame=chosen,
        history=np.array(covariance.history),
        noise_freedom=covariance.noise_freedom,
    )


def _as_it_stands(covariance: Covariance) -> tuple[float, list[Group]]:
    prior, scales = covariance.prior(), ScalePrior.common(covariance.noise)
    mean = covariance.tasks.marginal(prior).mean()
    return covariance.log_evidence(), [Group(1.0, prior.factor, scales, mean, prior.mean, prior.inherited)]


def _weighed(stages: list[tuple[float, list[Group]]], n_rows: float) -> list[Stage]:
    """No linear model of real data is true, and between wrong models a difference in log evidence has a
    standard error that grows as the root of the rows (Vuong). So the evidence is tempered by that much, and
    a plainer stage keeps a say unless it is clearly beaten. The richest always stays, for its groups."""
    temperature = np.clip(np.sqrt(n_rows) / 2, 1.0, _HOTTEST)
    weights = softmax(np.array([evidence for evidence, _ in stages]) / temperature)
    # Subtracting the threshold keeps the fit continuous in the data.
    weights = np.maximum(weights - _NEGLIGIBLE, 0.0)
    pairs = zip(weights / weights.sum(), stages, strict=True)
    return [Stage(weight, groups) for at, (weight, (_, groups)) in enumerate(pairs) if weight or not at]


def _start(tasks: Tasks, frame: Frame, effort: Effort) -> Covariance:
    covariance = Covariance(replace(tasks), frame, effort)
    covariance.fit()
    return covariance


def _refine(covariance: Covariance) -> tuple[float, Group]:
    """From separate variances on to tasks' own scales, and to correlations. Also gives the log evidence."""
    tasks = covariance.tasks
    prior = covariance.prior()
    mean = tasks.marginal(prior).mean()
    scales = learn_scales(tasks, prior.factor, mean, covariance.noise, covariance.frame.least_noise)
    if len(scales.ratios) > 1:
        own = scales.weigh(tasks, prior.factor, mean)
        covariance.task_noise, covariance.task_scale = own.noise / covariance.noise, own.scale
    covariance.fit_deviations(covariance.effort.tol)
    covariance.fit_correlations()
    # Scales that were plugged in bias the common level, and correlations can explain outliers away.
    prior = covariance.prior()
    marginal = tasks.marginal(prior)
    mean = marginal.mean()
    if len(scales.ratios) > 1 or covariance.correlated:
        scales = learn_scales(tasks, prior.factor, mean, covariance.noise, covariance.frame.least_noise)
    else:
        scales = ScalePrior.common(covariance.noise)
    # Plugged-in scales flatter the evidence. Swap them for their integral over the scale prior.
    integral = scales.weigh(tasks, prior.factor, mean).log_evidence.sum()
    evidence = covariance.log_evidence() + integral - marginal.expected_log_likelihood()
    return evidence, Group(1.0, prior.factor, scales, mean, prior.mean, prior.inherited)


def _split(covariance: Covariance, whole: Group, effort: Effort) -> tuple[float, list[Group]]:
    """Groups proposed by clustering the posterior means, if their own priors gain evidence; and the gain."""
    tasks = covariance.tasks
    labels = propose_groups(tasks, covariance.prior())
    if labels is None:
        return 0.0, [whole]
    # The comparison is made where neither side is given the correlations of the whole for nothing.
    plain, turned = _frames_within(whole, covariance)
    unsplit = _fit_groups(tasks, np.zeros_like(labels), plain, effort)[0]
    best, groups = unsplit + WORTHWHILE, [whole]
    for _ in range(3):
        evidence, candidates = _fit_groups(tasks, labels, plain, effort)
        if len(candidates) < 2 or -np.inf < evidence < best - _HOPELESS:
            break
        if evidence > best:
            best, groups, kept = evidence, candidates, labels
        moved = memberships(candidates, [group.weigh(replace(tasks)) for group in candidates]).argmax(axis=1)
        if np.array_equal(moved, labels):
            break
        labels = moved
    if len(groups) > 1 and covariance.correlated:
        evidence, candidates = _fit_groups(tasks, kept, turned, effort)
        if evidence > best:
            best, groups = evidence, candidates
    return (best - unsplit if len(groups) > 1 else 0.0), groups


def _fit_groups(tasks: Tasks, labels: Ints, frame: Frame, effort: Effort) -> tuple[float, list[Group]]:
    """The joint log evidence of the labels and the targets, with each group's prior.

    Groups too small for a prior of their own are dissolved by the next assignment; until then the evidence
    is minus infinity.
    """
    evidence, groups = 0.0, []
    sizes = np.bincount(labels)
    for label in np.flatnonzero(sizes >= SMALLEST_GROUP):
        covariance = _start(tasks.subset(np.flatnonzero(labels == label)), frame, effort)
        covariance.fit_deviations()
        own, group = _refine(covariance)
        groups.append(replace(group, share=sizes[label] / sizes[sizes >= SMALLEST_GROUP].sum()))
        evidence += own + sizes[label] * np.log(groups[-1].share)
    return (evidence if (sizes[sizes > 0] >= SMALLEST_GROUP).all() else -np.inf), groups


def _frames_within(whole: Group, covariance: Covariance) -> tuple[Frame, Frame]:
    """Where a group's prior is learned: from the variances of the whole, and from its principal axes.

    Group means scatter as the whole's tasks do. Effects that do not vary keep the whole's estimate, and
    hand its uncertainty down.
    """
    axes, sizes, _ = np.linalg.svd(whole.factor)
    q, p = len(sizes), len(whole.mean.centre)
    turned = Frame(
        basis=axes * sizes,
        mean=Belief(whole.mean.centre, np.vstack([axes * sizes, np.zeros((p - q, q))])),
        inherited=whole.mean.spread @ np.linalg.qr(whole.mean.spread[q:].T)[0],
        kinds=np.repeat([NOISE, SLOPES, MEANS], [1, q, q]),
        anchors=np.append(np.log(covariance.noise), np.full(2 * q, -1.0)),
        least_noise=covariance.frame.least_noise,
    )
    return replace(turned, basis=np.diag(np.linalg.norm(whole.factor, axis=1))), turned
