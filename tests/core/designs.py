"""A small mixed model for the core, with the same model in dense algebra."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, expm
from sklearn.utils import Bunch

from groupmtl._support.native import core


@dataclass
class Design:
    """The parameters are the log noise, the log shape, the log variance of the first shared coefficient, the
    factors' log variances or Cholesky entries, and their correlations. The last shared coefficient is
    flat."""

    codes: list[np.ndarray]
    sizes: list[int]
    widths: list[int]
    n_shared: int = 3
    seed: int = 0
    form: str = "scaled"  # or "cholesky"
    treatment: str = "integrated"
    sites: str = "gaussian"
    family: core.Family | None = None
    most_flops: float = np.inf

    def __post_init__(self):
        rng, n = np.random.default_rng(self.seed), len(self.codes[0])
        self.X = rng.standard_normal((n, self.n_shared))
        self.features = [np.column_stack([np.ones(n), rng.normal(0, 0.7, (n, q - 1))]) for q in self.widths]
        self.y = rng.standard_normal(n) + rng.standard_normal(self.sizes[0])[self.codes[0]]
        self.offsets, self.margins = 0.3 * rng.standard_normal(n), np.zeros(n)
        self.weights, self.precisions = rng.uniform(0.5, 2, (2, n))
        self.shared_variances = np.where(np.arange(self.n_shared) == 0, 2, -1)
        self.shared_precisions = 0.5 * (np.arange(self.n_shared) < self.n_shared - 1)
        is_scaled = self.form == "scaled"
        self.scales = [rng.uniform(0.5, 2, size) if is_scaled else np.ones(size) for size in self.sizes]
        counts = [q if is_scaled else q * (q + 1) // 2 for q in self.widths]
        self.firsts = 3 + np.cumsum([0, *counts])
        self.correlations = self.firsts[-1] + np.cumsum([0, *(q * (q - 1) // 2 for q in self.widths)])
        self.n_variances = self.firsts[-1]
        self.parameters = rng.uniform(-0.7, 0.7, self.correlations[-1] if is_scaled else self.n_variances)
        if not is_scaled:
            self.parameters[3:] = rng.uniform(0.3, 1.0, self.n_variances - 3)

    def levels_arguments(self):
        return self.codes, self.sizes, self.widths, self.most_flops

    def evidence_arguments(self):
        rows = self.y, self.offsets, self.weights, self.precisions, self.margins
        return core.Levels(*self.levels_arguments()), self.X, self.features, *rows, self.sites, self.family

    def prior_arguments(self, k):
        q, first = self.widths[k], int(self.firsts[k])
        if self.form == "cholesky":
            return q, first
        return first + np.arange(q), int(self.correlations[k]), 1.0, self.scales[k]

    def priors(self):
        make = core.scaled_prior if self.form == "scaled" else core.cholesky_prior
        return [make(*self.prior_arguments(k)) for k in range(len(self.sizes))]

    def learn_arguments(self, parameters=None, priors=None, max_iter=0, tol=1e-9):
        size = self.n_variances
        shared = self.shared_variances, self.shared_precisions, self.treatment
        hyperprior = np.zeros(size), np.zeros((size, size)), np.full(size, -8.0), np.full(size, 4.0)
        parameters = self.parameters if parameters is None else parameters
        return priors or self.priors(), *shared, parameters, *hyperprior, tol, max_iter

    def solve(self, *arguments, **options):
        """The core's model, and what it reports."""
        evidence = core.Evidence(*self.evidence_arguments())
        return evidence, Bunch(**evidence.learn(*self.learn_arguments(*arguments, **options)))

    def covariance(self, parameters, k):
        q, own = self.widths[k], parameters[self.firsts[k] : self.firsts[k + 1]]
        upper = np.zeros((q, q))
        if self.form == "cholesky":
            upper[np.triu_indices(q)] = own
            return upper.T @ upper
        upper[np.triu_indices(q, 1)] = parameters[self.correlations[k] : self.correlations[k + 1]]
        shape = expm(upper + upper.T)
        units = np.sqrt(np.exp(own) / np.diag(shape))
        return shape * units * units[:, None]

    def at(self, k, level):
        """Where a level's deviation lies among all the coefficients, after the shared ones."""
        first = self.n_shared + np.dot(self.sizes[:k], self.widths[:k]).astype(int) + level * self.widths[k]
        return slice(first, first + self.widths[k])

    def matrix(self):
        parts = zip(self.codes, self.sizes, self.features, strict=True)
        blocks = [
            (np.eye(size)[codes][:, :, None] * z[:, None]).reshape(len(z), -1) for codes, size, z in parts
        ]
        return np.hstack([self.X, *blocks])

    def prior_precision(self, parameters):
        shared = np.where(self.shared_variances < 0, self.shared_precisions, np.exp(-parameters[2]))
        by_factor = [
            np.kron(np.diag(1 / scales), np.linalg.inv(self.covariance(parameters, k)))
            for k, scales in enumerate(self.scales)
        ]
        return block_diag(np.diag(shared), *by_factor)

    def dense(self, parameters=None):
        """The posterior of all coefficients and the log likelihood, for Gaussian rows."""
        parameters = self.parameters if parameters is None else parameters
        A, prior, p = self.matrix(), self.prior_precision(parameters), self.n_shared
        precisions, target = self.precisions / np.exp(parameters[0]), self.y - self.offsets
        whole = prior + (A.T * self.weights * precisions) @ A
        mean = np.linalg.solve(whole, A.T @ (self.weights * precisions * target))
        rows = self.weights @ (np.log(precisions / (2 * np.pi)) - precisions * (target - A @ mean) ** 2)
        integrated = slice(p if self.treatment == "maximised" else 0, None)
        proper = prior + np.diag(2 * np.pi * (np.diag(prior) == 0))
        volume = np.linalg.slogdet(
            np.linalg.solve(proper[integrated, integrated], whole[integrated, integrated])
        )
        log_likelihood = (rows - mean @ prior @ mean - volume[1]) / 2
        return Bunch(mean=mean, covariance=np.linalg.inv(whole), log_likelihood=log_likelihood)
