"""Groups of tasks, each with a centre and a covariance of its own, where they gain evidence.

All work is on the tasks' Gaussian likelihoods of their deviations, with the shared part and the other factors
as fitted. So it is the same for every family, and never returns to the rows. Fitting the groups' priors costs
as much as all that went before, and most data have no groups, so a few steps of EM screen each partition.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import logsumexp
from scipy.stats import sem

from groupmtl._families import Gaussian
from groupmtl._groups.geometry import k_means
from groupmtl._groups.partition import TaskCloud
from groupmtl._hierarchy.columns import Ties
from groupmtl._hierarchy.engine import Engine, plan_levels
from groupmtl._hierarchy.rows import Rows, roots_as_rows
from groupmtl._hierarchy.structure import Likelihood, SolveLimits
from groupmtl._hierarchy.task_scales import TaskLikelihoods
from groupmtl._hierarchy.variances import WORTHWHILE, Variances
from groupmtl._support.numerics import triangular_root
from groupmtl._support.typing import Floats, Ints

SMALLEST_GROUP = 4
_SCREENED_TASKS = 300  # enough to show a group of a twentieth of the tasks
_EM_STEPS = 4
_REASSIGNMENTS = 3
_HOPELESS = 10.0  # more log evidence than moving a few tasks between groups can gain


@dataclass(frozen=True)
class Group:
    share: float
    centre: Floats
    root: Floats  # with the doubt about the centre


@dataclass(frozen=True)
class Grouping:
    shares: Floats
    centres: Floats
    roots: Floats
    labels: Ints  # each task's likeliest group
    gain: float  # in log evidence


@dataclass(frozen=True)
class _Quadratics:
    """Task t's log likelihood of its deviation u is `linear[t] @ u - u @ information[t] @ u / 2`."""

    information: Floats
    linear: Floats

    def take(self, tasks: Ints) -> "_Quadratics":
        return _Quadratics(self.information[tasks], self.linear[tasks])

    def under(self, centre: Floats, root: Floats) -> tuple[Floats, Floats, Floats]:
        """Each task's log evidence and posterior mean, and the sum of the posterior covariances."""
        pulled = self.information @ centre
        whole = np.eye(len(centre)) + root.T @ self.information @ root
        inverse, pull = np.linalg.inv(whole), (self.linear - pulled) @ root
        steps = (inverse @ pull[..., None])[..., 0]
        evidence = (self.linear - pulled / 2) @ centre + (
            (steps * pull).sum(axis=1) - np.linalg.slogdet(whole)[1]
        ) / 2
        return evidence, centre + steps @ root.T, root @ inverse.sum(axis=0) @ root.T

    def as_rows(self) -> Rows:
        """Gaussian rows of unit noise with the same likelihood, up to a constant."""
        roots = roots_as_rows(self.information)
        target = (np.linalg.pinv(roots.swapaxes(1, 2), 1e-7) @ self.linear[..., None]).ravel()
        features, n_tasks = roots.reshape(len(target), -1), len(roots)
        used = np.count_nonzero(features, axis=1) > 0
        used[:: roots.shape[1]] = True
        task = np.repeat(np.arange(n_tasks), roots.shape[1])[used]
        return replace(
            Rows.of_tasks(features[used], target[used], task, n_tasks, Gaussian()), noise_is_given=True
        )

    def joint(self, groups: list[Group]) -> Floats:
        """The log probability of each group together with each task's rows."""
        return np.array([np.log(each.share) + self.under(each.centre, each.root)[0] for each in groups])

    def likeliest(self, groups: list[Group]) -> Ints:
        return self.joint(groups).argmax(axis=0)

    def gains(self, groups: list[Group], root: Floats) -> Floats:
        """Each task's, of the mixture over one prior."""
        return logsumexp(self.joint(groups), axis=0) - self.under(np.zeros(len(root)), root)[0]


def find_groups(tasks: TaskLikelihoods, whole: Variances, limits: SolveLimits) -> Grouping | None:
    """None unless it is worthwhile."""
    information, _, fitted, pull, _ = tasks.summaries
    quadratics = _Quadratics(information, pull + (information @ fitted[..., None])[..., 0])
    root = whole.solved.roots[0]
    labels = _propose(quadratics, tasks.counts, root, float(whole.solved.determined[0].sum()) / len(fitted))
    if labels is None:
        return None

    # The comparison is made where neither side is given the correlations of the whole for nothing.
    rows, (axes, sizes, _) = quadratics.as_rows(), np.linalg.svd(root)
    turned, plain = axes * sizes, np.diag(np.linalg.norm(root, axis=1))
    unsplit = _fit_groups(rows, np.zeros_like(labels), plain, turned, limits)[0]
    best, found = unsplit + WORTHWHILE, None
    for _ in range(_REASSIGNMENTS):
        evidence, groups = _fit_groups(rows, labels, plain, turned, limits)
        if len(groups) < 2 or -np.inf < evidence < best - _HOPELESS:
            break
        if evidence > best:
            best, found = evidence, (groups, labels)
        moved = quadratics.likeliest(groups)
        if np.array_equal(moved, labels):
            break
        labels = moved
    if found is None:
        return None
    groups = found[0]
    if whole.is_correlated:
        evidence, rivals = _fit_groups(rows, found[1], turned, turned, limits)
        best, groups = (evidence, rivals) if evidence > best else (best, groups)
    shares, centres, roots = map(np.array, zip(*map(astuple, groups), strict=True))
    return Grouping(shares, centres, roots, quadratics.likeliest(groups), best - unsplit)


def _fit_groups(
    rows: Rows, labels: Ints, basis: Floats, axes: Floats, limits: SolveLimits
) -> tuple[float, list[Group]]:
    """The joint log evidence of the labels and the rows, with each group's prior.

    A group's covariance starts out diagonal in `basis`, and the centres scatter along `axes`, as the tasks of
    the whole do. Groups too small for a prior of their own are dissolved by the next assignment; until then
    the evidence is minus infinity.
    """
    q, sizes = len(basis), np.bincount(labels)
    ties = Ties(np.arange(q), np.arange(q), np.zeros(q, dtype=int), np.full(q, -1.0))
    evidence, groups = 0.0, []
    for label in np.flatnonzero(sizes >= SMALLEST_GROUP):
        own = rows.of_some_tasks(np.flatnonzero(labels == label))
        engine = Engine(own, plan_levels(own, [q]), own.features @ axes, [own.features @ basis])
        variances = Variances(engine, Likelihood(own), ties, np.zeros(q), [ties], limits)
        variances.fit()
        variances.fit_deviations()
        variances.fit_correlations(0)
        centre, doubt = engine.native.shared()
        both = np.hstack([basis @ variances.solved.roots[0], axes @ doubt.T])
        share = sizes[label] / sizes[sizes >= SMALLEST_GROUP].sum()
        groups.append(Group(share, axes @ centre, triangular_root(both)))
        evidence += variances.log_evidence() + sizes[label] * np.log(share)
    return (evidence if (sizes[sizes > 0] >= SMALLEST_GROUP).all() else -np.inf), groups


def _propose(everyone: _Quadratics, counts: Floats, root: Floats, own_coefficients: float) -> Ints | None:
    """A partition that promises a gain. `own_coefficients` is how many, in effect, a task's rows
    determine."""
    order = np.random.default_rng(0).permutation(len(counts))
    sample, others = np.sort(order[:_SCREENED_TASKS]), order[_SCREENED_TASKS : 2 * _SCREENED_TASKS]
    tasks = everyone.take(sample)
    baseline, means, covariances = tasks.under(np.zeros(len(root)), root)

    def screen(labels: Ints) -> tuple[float, list[Group]]:
        sizes = np.bincount(labels)
        if len(sizes) < 2 or sizes.min() < SMALLEST_GROUP:
            return -np.inf, []
        # EM overfits by about the square of the number of directions that each task determines.
        gain = sizes @ np.log(sizes / len(labels)) - baseline.sum() - own_coefficients**2 * (len(sizes) - 1)
        groups = []
        for label, size in enumerate(sizes):
            members = np.flatnonzero(labels == label)
            own, centres, spread = tasks.take(members), means[members], covariances * (size / len(labels))
            for _ in range(_EM_STEPS):
                centre = centres.mean(axis=0)
                values, axes = np.linalg.eigh((centres - centre).T @ (centres - centre) + spread)
                group = Group(
                    size / len(labels), centre, axes * np.sqrt(np.maximum(values, 1e-12 * values[-1]) / size)
                )
                evidence, centres, spread = own.under(group.centre, group.root)
            groups.append(group)
            gain += evidence.sum()
        return float(gain), groups

    cloud = TaskCloud(means, counts[sample])
    partitions = [cloud.subspace_groups(), *k_means(means, range(2, 7, 2))]
    screened = [screen(labels) for labels in partitions]
    best = int(np.argmax([gain for gain, _ in screened]))
    if screened[best][0] <= 0:
        return None
    if len(others) >= _SCREENED_TASKS / 3:
        # Fitted priors flatter their own tasks by as much as they wrong others, so their sum is fair.
        gains = [each.gains(screened[best][1], root) for each in (tasks, everyone.take(others))]
        if sum(map(np.mean, gains)) <= 2 * np.hypot(*map(sem, gains)):
            return None
    labels = cloud.groups()  # slower, and better at the number of groups where they are clean
    gain, groups = screen(labels)
    if gain <= 0:
        labels, groups = partitions[best], screened[best][1]
    return labels if len(sample) == len(counts) else everyone.likeliest(groups)
