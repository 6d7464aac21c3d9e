"""Chooses curves and interactions by the evidence that they would add to the pilot.

Let P be the inverse covariance of the pilot's Gaussian sites z, with all its effects integrated out. Columns
B have the pull s = B'P z and the information G = B'P B. With a prior covariance C they add

    s' (G + C⁻¹)⁻¹ s / 2 - log det(I + G C) / 2

to the log evidence. One solve gives s and G for all the candidates, and taking in a block changes them by a
Schur complement. So a forward selection needs no further pass over the rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from groupmtl._data import RowData
from groupmtl._families import Gaussian
from groupmtl._hierarchy.rows import Rows
from groupmtl._input import Schema
from groupmtl._input.curves import Curves
from groupmtl._nonlinear.pilot import Pilot
from groupmtl._nonlinear.splines import ColumnFunctions, column_functions
from groupmtl._support.threads import check_cancelled
from groupmtl._support.typing import Floats, Ints

# The columns of curves, and those of interactions, that enter the solve. A cheaper score picks them.
_MOST_TRIED = 200
_MOST_FUNCTIONS = 1500  # of all the columns together
_MOST_KEPT = 120
# The prior variances, in an interaction, of a number's value and its first bends.
_IN_PRODUCTS = np.array([1.0, 0.3, 0.1])
_LARGEST_PRODUCT = 48
# A block's spectrum is tried at these powers, from rough to smooth; and at these sizes, times its
# information.
_POWERS, _SIZES = (0.5, 1.0, 2.0), np.geomspace(0.1, 1e9, 47)
# The log evidence that a block must add, beside the price of having been picked from many. Its variance is
# learned, so a curve that came in by chance costs little.
_FOR_CURVE, _FOR_PRODUCT, _FOR_VARYING = 2.0, 1.5, 3.0
_LEAST_RESOLVED = 0.05  # a column is dropped if the rows resolve less than this share of its prior variance
_BENDS_BY_TASK, _MOST_VARYING = 4, 8


class _Block(NamedTuple):
    first: Ints  # as in Curves
    second: Ints
    spectrum: Floats
    price: float


def find_curves(
    data: RowData, schema: Schema, pilots: list[Pilot], may_vary: Ints, has_intercept: bool
) -> Curves | None:
    """`may_vary` are the features whose curves may differ between tasks."""
    weight = pilots[0].rows.weight
    columns = column_functions(data, schema, weight, _MOST_FUNCTIONS // max(data.n_features, 1))
    if not columns:
        return None
    table = np.hstack([*(each.values for each in columns), np.ones((len(weight), 1))])
    starts = np.cumsum([0, *(each.values.shape[1] for each in columns)])
    curved = [
        (start + 1 + np.arange(len(each.spectrum)), each)
        for start, each in zip(starts, columns, strict=False)
        if len(each.spectrum)
    ]
    price = _FOR_CURVE + np.log(max(len(curved), 1)) / 2
    curves = [_Block(at, np.full(len(at), -1), each.spectrum, price) for at, each in curved]
    # The bends of a column that is constant within tasks would only repeat their intercepts.
    within = pilots[0].rows.shares @ np.square(pilots[0].rows.within_tasks(table[:, starts[:-1]]))
    features, changes = np.array([each.splines[0].feature for each in columns]), within > 1e-9
    may_vary = np.intersect1d(may_vary, features[changes])
    # A task's traits may set its trend. With a column that changes as well, a product of the time would carry
    # the accidents of the last rows into every forecast.
    barred = np.outer(features == schema.time_feature, changes)
    may_meet = ~(barred | barred.T)
    bends = [at[:_BENDS_BY_TASK] for at, each in curved if each.splines[0].feature in may_vary]

    variances: dict[tuple[int, int], float] = {}
    varying: set[int] = set()
    for pilot in pilots:
        sites = _Sites.of(pilot)
        products = _likeliest_products(columns, starts, table, sites, may_meet)
        blocks = [*_likeliest(curves, table, sites), *products]
        first, second, own, noise_share = _select(blocks, table, sites)
        for pair, variance in zip(zip(first.tolist(), second.tolist(), strict=True), own, strict=True):
            variances[pair] = max(variances.get(pair, 0.0), pilot.scale**2 * noise_share * variance)
        if bends:
            chosen = table[:, first] * table[:, second]
            for at, variance in _varying(np.concatenate(bends), table, sites, chosen, own, noise_share):
                varying.add(at)
                # The mean of the tasks' bends is at least as uncertain as that.
                variances.setdefault((at, -1), pilot.scale**2 * variance / data.n_tasks)
    for at, each in curved:
        if each.splines[0].feature == schema.time_feature:  # the drift is this curve, and knows its future
            variances = {pair: own for pair, own in variances.items() if pair[1] >= 0 or pair[0] not in at}
    if not variances:
        return None
    return _assembled(
        columns, starts, variances, varying, table, weight, data.n_features * (not has_intercept)
    )


@dataclass(frozen=True)
class _Sites:
    """The pilot's rows as Gaussian ones."""

    pilot: Pilot
    rows: Rows
    precisions: Floats
    residuals: Floats

    @classmethod
    def of(cls, pilot: Pilot) -> "_Sites":
        native = pilot.solve(pilot.engine(pilot.rows)).native
        precisions, targets, _ = native.sites()
        rows = replace(
            pilot.rows,
            target=targets,
            offset=0 * targets,
            precision=precisions * pilot.noise / pilot.rows.weight,
            family=Gaussian(),
        )
        return cls(pilot, rows, precisions, targets - native.margins())

    @property
    def pulls(self) -> Floats:
        return self.precisions * self.residuals


def _score(pulls: Floats, information: Floats, spectrum: Floats) -> float:
    """A cheap sign of a block, in standard errors, as if its columns were orthogonal to all others."""
    excess = np.square(pulls) / np.maximum(information, np.finfo(float).tiny) - 1
    return float(excess @ np.sqrt(spectrum) / np.sqrt(2 * spectrum.sum()))


def _within_limit(blocks: list[_Block], scores: list[float]) -> list[_Block]:
    order = np.argsort(np.negative(scores), kind="stable")
    sizes = np.cumsum([len(blocks[at].first) for at in order])
    return [blocks[at] for at in np.sort(order[sizes <= _MOST_TRIED])]


def _likeliest(curves: list[_Block], table: Floats, sites: _Sites) -> list[_Block]:
    pulls, information = sites.pulls @ table, sites.precisions @ np.square(table)
    return _within_limit(
        curves, [_score(pulls[at], information[at], spectrum) for at, _, spectrum, _ in curves]
    )


def _likeliest_products(
    columns: list[ColumnFunctions], starts: Ints, table: Floats, sites: _Sites, may_meet: np.ndarray
) -> list[_Block]:
    """`may_meet` tells it of each pair of columns."""
    spectra = [
        _IN_PRODUCTS[: each.values.shape[1]] if each.n_straight == 1 else np.ones(each.n_straight)
        for each in columns
    ]
    functions = np.concatenate(
        [start + np.arange(len(each)) for start, each in zip(starts, spectra, strict=False)]
    )
    sizes, spectrum = np.array([len(each) for each in spectra]), np.concatenate(spectra)
    edges, values = np.append(0, np.cumsum(sizes)), table[:, functions]
    pulls = (values.T * sites.pulls) @ values
    information = (np.square(values).T * sites.precisions) @ np.square(values)
    # `_score`, for all the pairs at once.
    excess = np.square(pulls) / np.maximum(information, np.finfo(float).tiny) - 1
    weights = np.sqrt(spectrum / np.repeat(np.add.reduceat(spectrum, edges[:-1]), sizes))
    scores = np.add.reduceat(
        np.add.reduceat(excess * weights * weights[:, None], edges[:-1]), edges[:-1], axis=1
    )
    left, right = np.nonzero(np.triu(np.outer(sizes, sizes) <= _LARGEST_PRODUCT, 1) & may_meet)
    price, blocks = _FOR_PRODUCT + np.log(max(len(left), 1)), []
    best = np.argsort(-scores[left, right], kind="stable")[:_MOST_TRIED]
    for i, j in zip(left[best], right[best], strict=True):
        first, second = (each.ravel() for each in np.mgrid[edges[i] : edges[i + 1], edges[j] : edges[j + 1]])
        blocks.append(_Block(functions[first], functions[second], spectrum[first] * spectrum[second], price))
    return _within_limit(blocks, list(scores[left[best], right[best]]))


def _pulls_and_information(columns: Floats, sites: _Sites) -> tuple[Floats, Floats]:
    """From the posterior of their coefficients, under a prior about as strong as the rows, which keeps the
    digits of both."""
    prior = np.maximum(sites.precisions @ np.square(columns), 1e-12 * sites.precisions.sum())
    means, root = sites.pilot.solve(sites.pilot.engine(sites.rows, columns), prior).native.shared()
    root = root[:, -len(prior) :] * np.sqrt(prior)
    precision = np.linalg.inv(root.T @ root) * np.sqrt(np.outer(prior, prior))
    return precision @ means[-len(prior) :], precision - np.diag(prior)


def _best_prior(pulls: Floats, information: Floats, spectrum: Floats) -> tuple[float, Floats]:
    """The largest gain in log evidence, and the prior variances that give it."""
    best = 0.0, spectrum
    for power in _POWERS if np.ptp(spectrum) else _POWERS[:1]:
        root = spectrum ** (power / 2)
        values, vectors = np.linalg.eigh(information * root * root[:, None])
        if not values[-1] > 0:
            continue
        is_real, sizes = values > 1e-12 * values[-1], _SIZES / values[-1]
        growth = 1 + np.outer(sizes, values[is_real])
        squares = np.square((root * pulls) @ vectors[:, is_real])
        gains = (np.outer(sizes, squares) / growth - np.log(growth)).sum(axis=1) / 2
        if gains.max() > best[0]:
            best = gains.max(), sizes[gains.argmax()] * np.square(root)
    return best


def _select(blocks: list[_Block], table: Floats, sites: _Sites) -> tuple[Ints, Ints, Floats, float]:
    """The chosen columns' functions and prior variances, and the share of the noise that they leave. All the
    pilot's variances are taken to shrink by that share, and the returned ones are relative to it."""
    if not blocks:
        return np.empty(0, int), np.empty(0, int), np.empty(0), 1.0
    first, second = (np.concatenate(each) for each in list(zip(*blocks, strict=True))[:2])
    columns = table[:, first] * table[:, second]
    all_pulls, all_information = _pulls_and_information(columns, sites)
    # What the pilot's columns span leaves only rounding errors.
    is_new = np.diag(all_information) > 1e-9 * (sites.precisions @ np.square(columns))
    places = np.split(np.arange(len(first)), np.cumsum([len(each.first) for each in blocks])[:-1])
    places = [at[is_new[at]] for at in places]
    spectrum = np.concatenate([each.spectrum for each in blocks])
    squares, variances = float(sites.pulls @ sites.rows.target), np.zeros(len(first))

    def given(variances: Floats, at: Ints) -> tuple[Floats, Floats, float]:
        """The pulls and the information of the columns `at`, and the noise's share, once those with a
        variance are in."""
        known = np.flatnonzero(variances)
        root = np.sqrt(variances[known])
        lower = np.linalg.cholesky(
            all_information[np.ix_(known, known)] * root * root[:, None] + np.eye(len(known))
        )
        right = np.column_stack([all_information[np.ix_(known, at)], all_pulls[known]])
        whitened = np.linalg.solve(lower, root[:, None] * right)
        cross, explained = whitened[:, :-1], whitened[:, -1]
        share = 1.0
        if sites.pilot.rows.learns_noise and squares > 0:
            share = max(1 - explained @ explained / squares, 1e-6)
        pulls = (all_pulls[at] - explained @ cross) / np.sqrt(share)
        return pulls, all_information[np.ix_(at, at)] - cross.T @ cross, share

    left, chosen = [k for k, at in enumerate(places) if len(at)], []
    while left and np.count_nonzero(variances) < _MOST_KEPT:
        check_cancelled()
        pulls, information, _ = given(variances, np.arange(len(first)))
        found = {
            k: _best_prior(pulls[places[k]], information[np.ix_(places[k], places[k])], spectrum[places[k]])
            for k in left
        }
        best = max(left, key=lambda k: found[k][0] - blocks[k].price)
        if found[best][0] <= blocks[best].price:
            break
        at, own = places[best], found[best][1]
        variances[at] = own * (own * np.diag(information)[at] > _LEAST_RESOLVED)
        left.remove(best)
        chosen.append(best)
    # An early choice was made under more noise, and may have stood in for a later one.
    for k in chosen:
        at = places[k]
        variances[at] = 0
        pulls, information, _ = given(variances, at)
        gain, own = _best_prior(pulls, information, spectrum[at])
        variances[at] = own * (own * np.diag(information) > _LEAST_RESOLVED) * (gain > blocks[k].price)
    kept = np.flatnonzero(variances)
    return first[kept], second[kept], variances[kept], given(variances, kept[:0])[2]


def _varying(
    bends: Ints, table: Floats, sites: _Sites, chosen: Floats, variances: Floats, noise_share: float
) -> list[tuple[int, float]]:
    """The bends whose coefficients differ between tasks, each with that variance. A task's pull and
    information are those that its own effects in the pilot leave."""
    pilot, rows = sites.pilot, sites.rows
    native = pilot.solve(pilot.engine(rows, chosen), 1 / variances).native
    weighted, z = sites.precisions[:, None] * table[:, bends], rows.features[:, pilot.columns[0]]
    pulls = rows.totals((rows.target - native.margins())[:, None] * weighted) / np.sqrt(noise_share)
    information = rows.totals(weighted * table[:, bends])
    cross = np.stack([rows.totals(column[:, None] * weighted) for column in z.T], axis=1)
    own = np.stack([rows.totals((sites.precisions * column)[:, None] * z) for column in z.T], axis=1)
    own += np.linalg.inv(pilot.roots[0] @ pilot.roots[0].T)
    information = np.maximum(information - (cross * np.linalg.solve(own, cross)).sum(axis=1), 0)
    total = np.maximum(information.sum(axis=0), np.finfo(float).tiny)
    pulls -= information * pulls.sum(axis=0) / total  # what a shared bend would explain
    sizes = (
        _SIZES[:21, None] * np.count_nonzero(rows.counts) / np.maximum(total, 1e-12 * sites.precisions.sum())
    )
    gains = np.array(
        [
            (size * np.square(pulls) / (1 + size * information) - np.log1p(size * information)).sum(0)
            for size in sizes
        ]
    )
    best = gains.max(axis=0) / 2
    return [
        (int(bends[at]), noise_share * sizes[gains[:, at].argmax(), at])
        for at in np.argsort(-best, kind="stable")[:_MOST_VARYING]
        if best[at] > _FOR_VARYING + np.log(len(bends))
    ]


def _assembled(
    columns: list[ColumnFunctions],
    starts: Ints,
    variances: dict[tuple[int, int], float],
    varying: set[int],
    table: Floats,
    weight: Floats,
    n_uncentred: int,
) -> Curves:
    """With only the functions in use. Without an intercept the features are `n_uncentred`, and the curves
    vanish where all of them do."""
    first, second = np.array([*variances]).T
    owners = np.searchsorted(starts, [first, second], side="right")
    block = np.unique(owners[::-1], axis=1, return_inverse=True)[1].ravel()
    order = np.lexsort((second, first, block))
    first, second, used = first[order], second[order], np.setdiff1d(np.append(first, second), [-1])
    splines, start = [], 0
    for spline in (spline for each in columns for spline in each.splines):
        count = spline.coefficients.shape[1]
        if len(own := used[(start <= used) & (used < start + count)] - start):
            splines.append(
                replace(spline, coefficients=spline.coefficients[:, own], slopes=spline.slopes[:, own])
            )
        start += count
    curves = Curves(
        splines=tuple(splines),
        first=np.asarray(np.searchsorted(used, first)),
        second=np.where(second < 0, -1, np.searchsorted(used, second)),
        origin=np.zeros(len(first)),
        block=block[order],
        variances=np.array([*variances.values()])[order],
        varies=np.isin(first, [*varying]) & (second < 0),
    )
    if n_uncentred:
        return replace(curves, origin=curves.values(np.zeros((1, n_uncentred)))[0])
    return replace(curves, origin=np.average(table[:, first] * table[:, second], axis=0, weights=weight))
