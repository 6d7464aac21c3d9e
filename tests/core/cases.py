"""Small problems of any shape, and the arguments that the core takes for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from hypothesis import strategies as st
from scipy import sparse, special, stats

from core.designs import Design
from groupmtl._support.native import core

ROUGH = 0.3  # a mixed model's tolerance, in standard errors

# Each family, and SciPy's distribution of its targets given their margins.
FAMILIES = {
    "gaussian": (core.gaussian(), lambda m: stats.norm(m)),
    "logistic": (core.logistic(), lambda m: stats.bernoulli(special.expit(m))),
    "poisson": (core.poisson(), lambda m: stats.poisson(np.exp(m))),
    "negative_binomial": (core.negative_binomial(1.7), lambda m: stats.nbinom(1.7, 1.7 / (1.7 + np.exp(m)))),
    "student": (core.student(3.5, 0.8), lambda m: stats.t(3.5, m, 0.8)),
}


@dataclass
class Case:
    task_sizes: list[int]  # some may be zero
    d: int
    layout: str
    family_name: str
    weighted: bool
    seed: int

    def __post_init__(self):
        self.family_name = "gaussian" if self.layout == "gram" else self.family_name
        self.family, self.distribution = FAMILIES[self.family_name]
        rng = self.rng = np.random.default_rng(self.seed)
        self.T, self.n = len(self.task_sizes), sum(self.task_sizes)
        self.X = self.normal(self.n + 2, self.d) * (rng.random((self.n + 2, self.d)) < 0.7)
        self.order = rng.integers(len(self.X), size=self.n)
        self.starts = np.cumsum([0, *self.task_sizes])
        self.task = np.repeat(np.arange(self.T), self.task_sizes)
        self.y = 1.0 * self.distribution(np.zeros(self.n)).rvs(self.n, random_state=rng)
        self.weights = self.positive(self.n) if self.weighted else None
        self.offsets = self.normal(self.n) if self.seed % 2 and self.layout != "gram" else None

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def positive(self, *shape):
        return self.rng.uniform(0.5, 2, shape)

    def size(self):
        return int(self.rng.integers(1, 4))

    @cached_property
    def grams(self):
        z = np.column_stack([self.X[self.order], np.ones(self.n), self.y])
        weights = np.equal.outer(np.arange(self.T), self.task) * (self.weights if self.weighted else 1.0)
        return (weights[:, None] * z.T) @ z

    def observations(self):
        return self.order, self.starts, self.y, self.weights

    def parts(self):
        """X as the blocks of a table, with strides of both signs."""
        first = np.ascontiguousarray(self.X[::-1, :1])[::-1]
        return [(first, 0), (np.asfortranarray(self.X[:, 1:]), 0)][: 1 + (self.d > 1)]

    def term_call(self):
        if self.layout == "gram":
            return core.gram_term, self.grams
        if self.layout == "dense":
            return (
                core.dense_term,
                self.X,
                *self.observations(),
                self.family,
                self.offsets,
                self.X.astype("f4"),
            )
        X = sparse.csr_array(self.X)
        return (
            core.sparse_term,
            X.data,
            X.indices,
            X.indptr,
            self.d,
            *self.observations(),
            self.family,
            self.offsets,
        )

    def term(self):
        function, *arguments = self.term_call()
        return function(*arguments)

    def space(self):
        p, T = self.d + 1, self.T
        shared = 1.0 * (self.rng.random(p) < 0.5)
        return self.normal(self.d), self.positive(p), shared, self.positive(p), *self.positive(2, T)

    def problem(self):
        return core.Problem(self.term(), *self.space())

    def point(self):
        return np.pad(self.normal(self.T, self.d + 1), ((0, 1), (0, 0)))

    def theta(self):
        theta = self.positive(self.T, 3) * (self.rng.random((self.T, 3)) < [1, 0.5, 0.2])
        return theta / theta.sum(axis=1, keepdims=True)

    def W(self):
        rank = self.size() - 1
        return (
            self.normal(self.d, rank) @ self.normal(rank, self.T) if rank < 2 else self.normal(self.d, self.T)
        )

    def layer(self):
        side = self.d if self.seed % 3 else 0  # an empty L is the naive model
        return 0.2 * self.normal(self.T, self.T), 0.2 * self.normal(side, side)

    def factored(self):
        """The point, the inner layers' factors, and the strengths."""
        ranks = [(self.size() - 1, self.size() - 1) for _ in range(self.size())]
        factors = [[*0.3 * self.normal(2, self.T, z), *0.3 * self.normal(2, self.d, k)] for z, k in ranks]
        return self.point(), factors, *self.positive(2, len(factors) + 1), 0.1

    def alternation_arguments(self, n_layers):
        layers = [self.layer() for _ in range(n_layers)]
        return self.problem(), self.point(), layers, *self.positive(2, n_layers), 0.1

    def alternation(self, n_layers=2):
        return core.Alternation(*self.alternation_arguments(n_layers))

    def hidden(self):
        return self.seed % 3 == 1

    def design(self, form="scaled"):
        """Up to three factors, with levels that have no rows, and as many shared columns as features."""
        n, n_factors = max(self.n, 1), 1 + self.seed % 3
        sizes = [self.T, 3, 12][:n_factors]
        codes = [np.resize(self.task, n), *(self.rng.integers(size, size=n) for size in sizes[1:])]
        sites = {"gaussian": "gaussian", "student": "student"}.get(self.family_name)
        design = Design(
            codes,
            sizes,
            [1 + (self.d + k + 2) % 3 for k in range(n_factors)],
            self.d,
            self.seed,
            form,
            ("integrated", "maximised", "held")[self.seed // 3 % 3],
            sites or ("mode" if self.seed % 5 == 0 else "propagation"),
            self.family,
            0.0 if self.layout == "sparse" else np.inf,
        )
        design.y, design.shared_precisions = np.resize(self.y, n), self.positive(self.d)
        return design

    def evidence(self):
        return self.design().solve(tol=ROUGH)[0]

    def metric(self):
        shapes = [np.diag(self.positive(self.d)) for _ in range(self.size() - 1)]
        return self.positive(self.T), shapes, self.positive(len(shapes), self.T)

    def preconditioner(self):
        preconditioner, metric = core.TaskPreconditioner(self.problem(), 10.0), self.metric()
        preconditioner.prepare(self.point(), lambda shaped: metric)
        return preconditioner

    def squared(self):
        return Case(self.task_sizes, self.d, self.layout, "gaussian", self.weighted, self.seed)

    def laid_out(self, layout):
        return Case(self.task_sizes, self.d, layout, self.family_name, self.weighted, self.seed)


# Sizes on both sides of the kernels' vector widths and batches.
cases = st.builds(
    Case,
    task_sizes=st.lists(st.sampled_from([0, 1, 2, 3, 5, 9, 33, 131]), min_size=1, max_size=6),
    d=st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 17]),
    layout=st.sampled_from(["dense", "sparse", "gram"]),
    family_name=st.sampled_from(list(FAMILIES)),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
