"""Partitions of the tasks that may deserve a prior for each group.

Fitting those priors costs as much as everything before it, and most data have no groups. So partitions are
screened first, by a few steps of plain EM.
"""

import numpy as np

from groupmtl._groups.geometry import k_means
from groupmtl._groups.partition import TaskCloud
from groupmtl._hierarchy.marginal import Belief, Prior
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._support.typing import Ints

SMALLEST_GROUP = 4
_EM_STEPS = 4


def propose_groups(tasks: Tasks, prior: Prior) -> Ints | None:
    q, n_tasks = len(prior.factor), len(tasks.counts)
    if q == 0 or n_tasks < 2 * SMALLEST_GROUP:
        return None
    marginal = tasks.marginal(prior)
    means, covariances = marginal.posterior(with_covariances=True)
    # EM overfits by about the square of the number of directions that each task determines.
    optimism = marginal.scores().own_coefficients ** 2

    def promise(labels: Ints) -> float:
        sizes = np.bincount(labels)
        if len(sizes) < 2 or sizes.min() < SMALLEST_GROUP:
            return -np.inf
        gain = (
            sizes @ np.log(sizes / n_tasks) - marginal.expected_log_likelihood() - optimism * (len(sizes) - 1)
        )
        for label, size in enumerate(sizes):
            members = np.flatnonzero(labels == label)
            own, (centres, spreads) = tasks.subset(members), (means[members], covariances[members])
            for step in range(_EM_STEPS):
                mean = Belief(centres.mean(axis=0), np.zeros((means.shape[1], 0)))
                gaps = (centres - mean.centre)[:, :q]
                values, axes = np.linalg.eigh(gaps.T @ gaps + spreads[:, :q, :q].sum(axis=0))
                factor = axes * np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-30) / size)
                fitted = own.marginal(Prior(factor, mean, prior.noise[members], np.ones(size), mean.spread))
                if step + 1 < _EM_STEPS:
                    centres, spreads = fitted.posterior(with_covariances=True)
            gain += fitted.log_evidence
        return float(gain)

    cloud = TaskCloud(means[:, :q], tasks.counts)
    partitions = [cloud.subspace_groups(), *k_means(means[:, :q], range(2, 7, 2))]
    promises = [promise(labels) for labels in partitions]
    if max(promises) <= 0:
        return None
    counted = cloud.groups()  # slower, and better at the number of groups where they are clean
    return counted if promise(counted) > 0 else partitions[int(np.argmax(promises))]
