"""The restricted likelihood of all tasks under one prior, and the posterior that goes with it.

Task t has coefficients mean + [b_t; 0] with b_t ~ N(0, scale_t F Fᵀ): the varying ones come first. The mean
has a Gaussian prior of its own and is integrated out, which is what makes the likelihood restricted.
cpp/solvers/marginal_likelihood.hpp defines moments, forms and whitened coordinates.
"""

from dataclasses import dataclass

import numpy as np

from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Belief:
    """N(centre, spread spreadᵀ)."""

    centre: Floats
    spread: Floats


@dataclass(frozen=True)
class Prior:
    factor: Floats
    mean: Belief
    noise: Floats  # per task
    scale: Floats  # per task
    inherited: Floats  # more spread of the mean, settled by other tasks: it is carried along, not updated


@dataclass(frozen=True)
class Scores:
    """Gradients of the log likelihood, each with its Fisher information."""

    covariance: Floats  # in the whitened covariance
    covariance_information: Floats  # of each off-diagonal entry; four times that of each log variance
    noise: float  # in the log of a factor common to all tasks
    noise_information: float
    mean: Floats  # in the log variance of each column of the mean's prior spread
    mean_information: Floats
    own_coefficients: float  # how many, in effect, the average task's own rows determine


class Marginal:
    """`membership` weighs each task's say in the mean. With zeros, the mean stays as the prior has it."""

    def __init__(
        self, moments: Floats, counts: Floats, prior: Prior, membership: Floats | None = None
    ) -> None:
        self._prior, self._q = prior, len(prior.factor)
        weights = np.ones(len(counts)) if membership is None else membership
        self._forms, log_determinants = core.marginal_forms(moments, prior.factor, prior.noise, prior.scale)
        self._total = np.einsum("t,tij->ij", weights, self._forms)
        self._n_rows = float(weights @ counts)

        # mean = centre + basis z with z ~ N(0, I), in whitened coordinates.
        whitened = np.column_stack([prior.mean.centre, prior.mean.spread, prior.inherited])
        whitened[: self._q] = np.linalg.solve(prior.factor, whitened[: self._q])
        rank = prior.mean.spread.shape[1]
        centre, basis, self._inherited = whitened[:, 0], whitened[:, 1 : rank + 1], whitened[:, rank + 1 :]
        gram, pull = self._total[:-1, :-1], self._total[:-1, -1]
        self._root, log_determinant = _inverse_root(np.eye(rank) + basis.T @ gram @ basis)
        self._z = self._root @ (self._root.T @ (basis.T @ (pull - gram @ centre)))
        self._centre, self._spread = centre + basis @ self._z, basis @ self._root

        residual = np.append(-self._centre, 1.0)
        self._quadratic = float(residual @ self._total @ residual)
        self._volume = float(weights @ (log_determinants + counts * np.log(prior.noise)))
        self.log_evidence = -0.5 * float(self._quadratic + self._volume + self._z @ self._z + log_determinant)

    def expected_log_likelihood(self) -> float:
        """Of the tasks given the mean, averaged over what is known of the mean."""
        spread = np.hstack([self._spread, self._inherited])
        return -0.5 * float(
            self._quadratic + self._volume + (spread * (self._total[:-1, :-1] @ spread)).sum()
        )

    def scores(self) -> Scores:
        """Needs full membership."""
        score, information, trace, squares = core.marginal_scores(
            self._forms, self._prior.scale, self._centre, self._spread, self._q
        )
        determined = 1 - np.square(self._root).sum(axis=1)
        # Multiplying noise and covariance by one factor multiplies each V_t by it. That derivative is
        # plain, and the noise's is what the covariance's leaves of it.
        together = self._quadratic + determined.sum() - self._n_rows
        return Scores(
            covariance=score / 2,
            covariance_information=information,
            noise=float(together - np.trace(score)) / 2,
            noise_information=max(float(self._n_rows - determined.sum() - 2 * trace + squares), 0.0) / 2,
            mean=(np.square(self._z) - determined) / 2,
            mean_information=np.square(determined) / 2,
            own_coefficients=trace / len(self._forms),
        )

    def mean(self) -> Belief:
        """The posterior of the mean."""
        both = np.column_stack([self._centre, self._spread, self._inherited])
        both[: self._q] = self._prior.factor @ both[: self._q]
        return Belief(both[:, 0], both[:, 1:])

    def posterior(self, with_covariances: bool) -> tuple[Floats, Floats]:
        """Each task's posterior mean and covariance; the second is empty unless asked for."""
        spread = np.hstack([self._spread, self._inherited])
        return core.task_posteriors(
            self._forms, self._prior.factor, self._prior.scale, self._centre, spread, with_covariances
        )


def _inverse_root(precision: Floats) -> tuple[Floats, float]:
    """R with R Rᵀ the inverse of a matrix that is at least I, and the matrix's log determinant.

    With nearly no noise, rounding can break that bound and a Cholesky factorisation with it. Eigenvalues
    can be clipped instead, and scaling to a unit diagonal first keeps the small ones accurate.
    """
    diagonal = np.maximum(np.diag(precision), 1.0)
    units = diagonal**-0.5
    values, vectors = np.linalg.eigh(precision * units * units[:, None])
    values = np.maximum(values, 1 / diagonal.max(initial=1.0))
    return units[:, None] * vectors / np.sqrt(values), float(np.log(values).sum() + np.log(diagonal).sum())
