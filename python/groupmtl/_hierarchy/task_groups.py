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
from groupmtl._fitted import TaskPrior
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
_COSTLY = 1e7  # tasks × columns³, from which fitting the groups takes seconds
_LEAST_INFORMATION = 0.5  # of a mean task about an axis, over the prior's. With less, it has no place there
_SETTLED = 0.03  # a share of the tasks whose moving would hardly change the groups' priors
_TASKS_PER_COLUMN = 10  # from which a covariance ends the same wherever it starts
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

    def applied_to(self, prior: TaskPrior) -> TaskPrior:
        return replace(prior, shares=self.shares, centres=self.centres, roots=self.roots)


@dataclass(frozen=True)
class _Quadratics:
    """Task t's log likelihood of its deviation u is `linear[t] @ u - u @ information[t] @ u / 2`."""

    information: Floats
    linear: Floats

    def take(self, tasks: Ints) -> "_Quadratics":
        return _Quadratics(self.information[tasks], self.linear[tasks])

    @property
    def are_costly(self) -> bool:
        return self.information.size * self.linear.shape[1] > _COSTLY

    def within(self, main: Floats, rest: Floats) -> "_Quadratics":
        """Of a, where u = main a + rest b, and the standard normal b is integrated out."""
        across = main.T @ self.information @ rest
        inner = np.eye(rest.shape[1]) + rest.T @ self.information @ rest
        regression = np.linalg.solve(inner, across.swapaxes(1, 2))
        return _Quadratics(
            main.T @ self.information @ main - across @ regression,
            self.linear @ main - np.einsum("tr,trm->tm", self.linear @ rest, regression),
        )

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
    """None unless it is worthwhile, or not far from that."""
    information, _, fitted, pull, _ = tasks.summaries
    quadratics = _Quadratics(information, pull + (information @ fitted[..., None])[..., 0])
    root, own_coefficients = whole.solved.roots[0], float(whole.solved.determined[0].sum()) / len(fitted)
    axes, sizes, _ = np.linalg.svd(root)
    axes = axes * sizes
    is_main = np.einsum("ij,ij->j", axes, information.mean(axis=0) @ axes) > _LEAST_INFORMATION
    if not (quadratics.are_costly and whole.is_correlated and 1 < is_main.sum() < 0.75 * len(root)):
        return _search(quadratics, tasks.counts, root, own_coefficients, limits, whole)

    # Groups lie within the span of the whole, so the costly search can stay there.
    main, rest = axes[:, is_main], axes[:, ~is_main]
    found = _search(
        quadratics.within(main, rest), tasks.counts, np.eye(main.shape[1]), own_coefficients, limits
    )
    if found is None:
        return None
    roots = np.array([triangular_root(np.hstack([main @ each, rest])) for each in found.roots])
    return replace(found, centres=found.centres @ main.T, roots=roots)


def _search(
    quadratics: _Quadratics,
    counts: Floats,
    root: Floats,
    own_coefficients: float,
    limits: SolveLimits,
    whole: Variances | None = None,
) -> Grouping | None:
    """`root` is that of one prior for all the tasks, and `whole` its fit."""
    labels = _propose(quadratics, counts, root, own_coefficients)
    if labels is None:
        return None

    # The comparison is made where neither side is given the correlations of the whole for nothing.
    rows, (axes, sizes, _) = quadratics.as_rows(), np.linalg.svd(root)
    turned, plain = axes * sizes, np.diag(np.linalg.norm(root, axis=1))
    like = whole if whole and whole.is_correlated and quadratics.are_costly else None
    unsplit = _fit_groups(rows, np.zeros_like(labels), plain, turned, limits, like)[0]
    best, found = unsplit + WORTHWHILE - _HOPELESS, None
    for _ in range(_REASSIGNMENTS):
        evidence, groups = _fit_groups(rows, labels, plain, turned, limits)
        if len(groups) < 2 or -np.inf < evidence < max(best, unsplit + WORTHWHILE) - _HOPELESS:
            break
        if evidence > best:
            best, found = evidence, (groups, labels)
        moved = quadratics.likeliest(groups)
        if np.mean(moved != labels) <= _SETTLED * (best > unsplit + WORTHWHILE):
            break
        labels = moved
    if found is None:
        return None
    groups = found[0]
    are_small = np.bincount(found[1]).max() < _TASKS_PER_COLUMN * len(root)
    if best > unsplit + WORTHWHILE and are_small and whole and whole.is_correlated:
        evidence, rivals = _fit_groups(rows, found[1], turned, turned, limits)
        best, groups = (evidence, rivals) if evidence > best else (best, groups)
    shares, centres, roots = map(np.array, zip(*map(astuple, groups), strict=True))
    return Grouping(shares, centres, roots, quadratics.likeliest(groups), best - unsplit)


def _fit_groups(
    rows: Rows, labels: Ints, basis: Floats, axes: Floats, limits: SolveLimits, like: Variances | None = None
) -> tuple[float, list[Group]]:
    """The joint log evidence of the labels and the rows, with each group's prior.

    A group's covariance starts out diagonal in `basis`, and the centres scatter along `axes`, as the tasks of
    the whole do. Groups too small for a prior of their own are dissolved by the next assignment; until then
    the evidence is minus infinity. `like` is an earlier fit of the same tasks, to start the correlations.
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
        uncorrelated = variances.log_evidence()
        if like:
            variances.adopt_correlations(like)
        else:
            variances.fit_correlations(0)
        centre, doubt = engine.native.shared()
        both = np.hstack([basis @ variances.solved.roots[0], axes @ doubt.T])
        share = sizes[label] / sizes[sizes >= SMALLEST_GROUP].sum()
        groups.append(Group(share, axes @ centre, triangular_root(both)))
        evidence += max(variances.log_evidence(), uncorrelated) + sizes[label] * np.log(share)
    return (evidence if (sizes[sizes > 0] >= SMALLEST_GROUP).all() else -np.inf), groups


def _propose(everyone: _Quadratics, counts: Floats, root: Floats, own_coefficients: float) -> Ints | None:
    """A partition that promises a gain. `own_coefficients` is how many, in effect, a task's rows
    determine."""
    order = np.random.default_rng(0).permutation(len(counts))
    size = min(_SCREENED_TASKS, 2 * len(order) // 3) if everyone.are_costly else _SCREENED_TASKS
    sample, others = np.sort(order[:size]), order[size : 2 * size]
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
    if len(others) >= size / 3:
        # Without groups, a few steps of EM flatter their own tasks by up to twice what they wrong others.
        own, other = (each.gains(screened[best][1], root) for each in (tasks, everyone.take(others)))
        if own.mean() / 2 + other.mean() <= np.hypot(sem(own) / 2, sem(other)):
            return None
    labels = cloud.groups()  # slower, and better at the number of groups where they are clean
    gain, groups = screen(labels)
    if gain <= 0:
        labels, groups = partitions[best], screened[best][1]
    return labels if len(sample) == len(counts) else everyone.likeliest(groups)
