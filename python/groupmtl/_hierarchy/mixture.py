"""The posterior of every task under a mixture of group priors. Most data have one group."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from groupmtl._hierarchy.marginal import Belief, Prior
from groupmtl._hierarchy.task_scales import OwnScales, ScalePrior
from groupmtl._hierarchy.tasks import Tasks
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Group:
    share: float  # of the tasks
    factor: Floats
    scales: ScalePrior
    mean: Belief  # given the group's tasks
    mean_prior: Belief
    inherited: Floats

    def prior(self, noise: Floats, scale: Floats) -> Prior:
        return Prior(self.factor, self.mean_prior, noise, scale, self.inherited)

    @classmethod
    def settled(cls, share: float, factor: Floats, scales: ScalePrior, mean: Belief) -> "Group":
        """A group as a new task meets it: the task's rows do not move the mean."""
        return cls(share, factor, scales, mean, Belief(mean.centre, mean.spread[:, :0]), mean.spread)

    def arrays(self) -> dict[str, Floats]:
        """What new tasks need, in a form that can be saved."""
        named = {"share": self.share, "factor": self.factor, **vars(self.scales), **vars(self.mean)}
        return {name: np.asarray(value) for name, value in named.items()}

    @classmethod
    def from_arrays(cls, saved: dict[str, Floats]) -> "Group":
        scales = ScalePrior(saved["ratios"], saved["log_weights"], saved["noises"], float(saved["freedom"]))
        return cls.settled(
            float(saved["share"]), saved["factor"], scales, Belief(saved["centre"], saved["spread"])
        )

    def weigh(self, tasks: Tasks) -> OwnScales:
        """The evidence that each task belongs here, and its noise and scale if it does."""
        if tasks.known_noise:
            ones = np.ones(len(tasks.counts))
            tasks.settle(self.settled(self.share, self.factor, self.scales, self.mean).prior(ones, ones))
        return self.scales.weigh(tasks, self.factor, self.mean)


@dataclass(frozen=True)
class Stage:
    """One complete prior. A model averages the posteriors under a few, from the richest to the plainest."""

    weight: float
    groups: list[Group]


@dataclass(frozen=True)
class Posterior:
    """Coefficients, their covariances and the noise. A classifier's are modes, with no covariances."""

    means: Floats
    covariances: Floats
    noise: Floats


class _Mixture:
    """The mean and covariance of a mixture, gathered part by part so that only one is held at a time."""

    posterior: Posterior

    def __init__(self) -> None:
        self._total: Floats | None = None

    def add(self, part: Posterior, share: Floats) -> None:
        """Takes the arrays of `part` over."""
        if self._total is None:
            self.posterior, self._total = part, share
            return
        self._total = self._total + share
        new = share / np.where(self._total > 0, self._total, 1.0)
        old, gap = self.posterior, part.means - self.posterior.means
        if old.covariances.size:
            for row in range(gap.shape[1]):
                between = ((1 - new) * gap[:, row])[:, None] * gap
                old.covariances[:, row] += new[:, None] * (
                    part.covariances[:, row] - old.covariances[:, row] + between
                )
        noise = old.noise + new * (part.noise - old.noise)
        self.posterior = Posterior(old.means + new[:, None] * gap, old.covariances, noise)


@dataclass(frozen=True)
class Explanation:
    tasks: Posterior
    population: Posterior  # of one task that has no rows
    memberships: Floats  # (tasks, groups), in the first stage
    stages: list[Stage]  # with their groups' means updated


def clipped_mean(variances: Floats, weights: Floats) -> float:
    """A weighted mean that one wild task cannot carry off: each counts at most thrice the ninth decile."""
    cap = 3 * np.quantile(variances[weights >= 0.01 * weights.max()], 0.9, method="lower")
    return float(np.average(np.minimum(variances, cap), weights=weights))


def memberships(groups: list[Group], weighed: list[OwnScales]) -> Floats:
    scores = [np.log(group.share) + own.log_evidence for group, own in zip(groups, weighed, strict=True)]
    return softmax(np.column_stack(scores), axis=1)


def explain(tasks: Tasks, stages: list[Stage]) -> Explanation:
    fitted, population, all_shares, updated = _Mixture(), _Mixture(), [], []
    for stage in stages:
        views = [replace(tasks) for _ in stage.groups]  # each expands a logistic loss at its own posterior
        weighed = [group.weigh(view) for group, view in zip(stage.groups, views, strict=True)]
        all_shares.append(memberships(stage.groups, weighed))
        updated.append(Stage(stage.weight, []))
        for group, own, share in zip(stage.groups, weighed, all_shares[-1].T, strict=True):
            group, members, unseen = _explain_by(group, views.pop(0), own, share)
            fitted.add(members, stage.weight * share)
            population.add(unseen, np.array([stage.weight * group.share]))
            updated[-1].groups.append(group)
            del members
    return Explanation(fitted.posterior, population.posterior, all_shares[0], updated)


def _explain_by(
    group: Group, tasks: Tasks, own: OwnScales, share: Floats
) -> tuple[Group, Posterior, Posterior]:
    """The group with its mean updated, and the posteriors of the tasks and of an unseen one, as members."""
    prior = group.prior(own.noise, own.scale)
    tasks.settle(prior, share)
    marginal = tasks.marginal(prior, share)
    group = replace(group, mean=marginal.mean())
    if tasks.known_noise:
        # A linear model cannot widen its odds for doubt. The mode comes closer to that than the mean.
        tasks.settle(prior, share, mode=True)
        marginal = tasks.marginal(prior, share)
    members = Posterior(*marginal.posterior(not tasks.known_noise), own.expected_noise)

    # The tasks at hand stand for the unseen ones: the far tails of the scale prior are a guess.
    weights, q = (share + 1e-12) / (share + 1e-12).sum(), len(group.factor)
    covariance = group.mean.spread @ group.mean.spread.T
    covariance[:q, :q] += clipped_mean(own.scale, weights) * group.factor @ group.factor.T
    noise = np.array([clipped_mean(own.expected_noise, weights)])
    return group, members, Posterior(marginal.mean().centre[None], covariance[None], noise)
