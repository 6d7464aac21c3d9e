"""Each task's own Gaussian prior, which stands in for the mixture over groups and scales.

Its covariance C is the mean of the groups', weighed by the task's rows. Its centre c makes the posterior mean
that of the mixture. A posterior mean is the prior's centre plus its covariance times the residuals' pull,
which is linear in that mean. So with the groups' pulls r, c is the mean of centre + (covariance - C) r.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from groupmtl._fitted import TaskPrior
from groupmtl._hierarchy.task_scales import TaskLikelihoods
from groupmtl._support.numerics import lower_roots
from groupmtl._support.typing import Floats

_SURE = 1 - 1e-6  # a membership beside which the other groups have no say


@dataclass(frozen=True)
class OwnPriors:
    memberships: Floats
    centres: Floats
    roots: Floats
    scale: Floats
    noise: Floats
    expected_noise: Floats
    log_evidence: Floats

    @classmethod
    def of(cls, prior: TaskPrior, views: list[tuple[TaskLikelihoods, Floats, Floats]]) -> Self:
        """`views` has the tasks' likelihoods for each group, and its centre and root in their terms."""
        weighed = [tasks.weigh(centre, root, prior.scales) for tasks, centre, root in views]
        joint = np.log(prior.shares) + np.column_stack([each.log_evidence for each in weighed])
        memberships = softmax(joint, axis=1)
        scales, noises, expected = (
            np.column_stack([getattr(each, name) for each in weighed])
            for name in ("scale", "noise", "expected_noise")
        )
        centres = memberships @ prior.centres
        if len(weighed) == 1:
            roots = np.sqrt(scales)[..., None] * prior.roots
        else:
            covariances = np.tensordot(memberships * scales, prior.roots @ prior.roots.swapaxes(1, 2), 1)
            roots, torn = lower_roots(covariances), np.flatnonzero(memberships.max(axis=1) < _SURE)
            for at, (tasks, centre, root) in enumerate(views):
                steps = tasks.take(torn).steps(centre, root, scales[torn, at], noises[torn, at])
                pulls = steps @ np.linalg.inv(prior.roots[at]) / scales[torn, at, None]
                change = steps @ prior.roots[at].T - np.einsum("tij,tj->ti", covariances[torn], pulls)
                centres[torn] += memberships[torn, at, None] * change
        scale, noise, expected = ((memberships * each).sum(axis=1) for each in (scales, noises, expected))
        return cls(memberships, centres, roots, scale, noise, expected, logsumexp(joint, axis=1))
