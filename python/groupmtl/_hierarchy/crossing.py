"""The doubt that the levels of crossed factors share.

Adding c to every level of one factor, and taking c from every level of another, changes no margin. Such
directions are the largest part of the levels' doubt, and they cancel in every prediction. Levels that counted
as independent would have them twice. So they become sources of their own, beside the population's.

With C the deviations' covariance, combinations A'u explain C A (A' C A)⁻¹ A' C of it. If A picks every level
outside one chain of nested factors, only that chain's doubt is left, and `Deviations` holds it exactly. Where
those levels are too many, A has the leading principal components of their correlations.
"""

import numpy as np

from groupmtl._hierarchy.engine import Engine
from groupmtl._support.typing import Floats, Ints

# A source costs a solve, a number for each deviation (32 MB in all), and a column in every later update.
_MOST_SOURCES, _FEWEST_SOURCES, _MOST_NUMBERS = 128, 4, 4e6
_POWER_STEPS = 2
# Eigenvalues of the correlations. Independent levels have ones, and below the second there is only rounding.
_SHARED, _ROUNDING = 1.5, 1e-13


def crossed_loadings(
    engine: Engine,
    parents: list[dict[int, Ints]],
    covariances: list[Floats],
    is_fresh: list[np.ndarray],
    n_used: int,
) -> list[Floats]:
    """By factor, (levels, columns, sources). The sources are made of the levels that `is_fresh` marks, and
    `n_used` such sources exist already."""
    shapes = [each.shape[:2] for each in covariances]
    sizes = [count * width for count, width in shapes]
    chain = _largest_chain(parents, sizes)
    chosen = np.concatenate(
        [np.repeat(is_fresh[at] & (at not in chain), q) for at, (_, q) in enumerate(shapes)]
    )
    most = int(np.clip(_MOST_NUMBERS / len(chosen), _FEWEST_SOURCES, _MOST_SOURCES)) - n_used
    loadings = np.empty((len(chosen), 0))
    # The variances of belief propagation leave out the long cycles, and with them these directions.
    if chosen.any() and most > 0 and engine.is_exact:
        variances = np.concatenate([np.einsum("lqq->lq", each).ravel() for each in covariances])
        loadings = _principal_loadings(engine, chosen, variances[chosen, None] ** -0.5, most)
    parts = np.split(loadings, np.cumsum(sizes)[:-1])
    return [part.reshape(*shape, loadings.shape[1]) for part, shape in zip(parts, shapes, strict=True)]


def _largest_chain(parents: list[dict[int, Ints]], sizes: list[int]) -> list[int]:
    chain: list[int] = []
    for factor in sorted(range(len(sizes)), key=lambda each: -sizes[each]):
        if all(other in parents[factor] or factor in parents[other] for other in chain):
            chain.append(factor)
    return chain


def _principal_loadings(engine: Engine, chosen: np.ndarray, units: Floats, most: int) -> Floats:
    def covariances_with(basis: Floats) -> Floats:
        combinations = np.zeros((len(chosen), basis.shape[1]))
        combinations[chosen] = units * basis
        return engine.native.solve(combinations)

    is_whole = len(units) <= most
    basis = np.eye(len(units)) if is_whole else np.random.default_rng(0).normal(size=(len(units), most))
    for _ in range(0 if is_whole else _POWER_STEPS):
        basis = np.linalg.qr(units * covariances_with(basis)[chosen])[0]
    covariances = covariances_with(basis)
    values, vectors = np.linalg.eigh((units * basis).T @ covariances[chosen])
    kept = values > (_ROUNDING * values[-1] if is_whole else _SHARED)
    return covariances @ (vectors[:, kept] / np.sqrt(values[kept]))
