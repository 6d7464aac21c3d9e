"""The C++ core.

A point is (tasks + 1, features + 1); see `_problem`. W, Z, L, theta and the factors are in the papers'
orientation.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from groupmtl._support.typing import Floats, Ints

# The point reached, the objective at the start and after each step, and whether it converged.
_Solved: TypeAlias = tuple[Floats, Floats, bool]
# The same, the relative duality gap or its estimate, and the number of steps.
_Certified: TypeAlias = tuple[_Solved, float, int]
# The point that holds W_1, and (A, B, C, D) for each inner layer.
_Factored: TypeAlias = tuple[Floats, list[list[Floats]]]
# Blocks of columns, each with 0, or a column of codes with its number of levels.
_Parts: TypeAlias = Sequence[tuple[np.ndarray, int]]

def set_cancellation_check(check: Callable[[], None], /) -> None: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
def thread_limit() -> int: ...
def set_thread_limit(threads: int, /) -> None: ...
def release_threads() -> None: ...

class Family:
    """Minus the log density of a row is its loss plus its normaliser."""

    def losses(self, margins: Floats, targets: Floats, /) -> Floats: ...
    def normalisers(self, targets: Floats, /) -> Floats: ...
    def shape(self) -> float: ...
    def with_shape(self, shape: float, /) -> Family: ...

def gaussian() -> Family: ...
def logistic() -> Family: ...
def poisson() -> Family: ...
def negative_binomial(theta: float, /) -> Family: ...
def student(freedom: float, scale: float, /) -> Family: ...

class Term:
    def losses(self, coef: Floats, /) -> Floats: ...
    def margins(self, coef: Floats, /) -> Floats: ...
    def moments(self) -> tuple[Floats, Floats]: ...

def narrow_rows(features: Floats, /) -> np.ndarray | None: ...
def dense_term(
    features: np.ndarray,
    order: Ints,
    starts: Ints,
    targets: Floats,
    weights: Floats | None,
    family: Family,
    offsets: Floats | None,
    rough: np.ndarray | None,
    /,
) -> Term: ...
def sparse_term(
    values: Floats,
    columns: Ints,
    row_starts: Ints,
    n_features: int,
    order: Ints,
    starts: Ints,
    targets: Floats,
    weights: Floats | None,
    family: Family,
    offsets: Floats | None,
    /,
) -> Term: ...
def gram_term(grams: Floats, /) -> Term: ...
def gather_rows(features: _Parts, origin: Floats, order: Ints, /) -> Floats: ...
def reduce_to_grams(
    features: _Parts, origin: Floats, order: Ints, starts: Ints, targets: Floats, weights: Floats | None, /
) -> Floats: ...
def sort_by_key(keys: Ints, cells: int, /) -> tuple[Ints, Ints]: ...
def sum_of_squares(values: np.ndarray, /) -> float: ...
def code_whole_numbers(column: np.ndarray, /) -> tuple[Ints, Ints] | None: ...
def fitted_coefficients(
    point: Floats, task_rows: Floats, center: Floats, multiplier: Floats, baseline: float, /
) -> Floats: ...

class Problem:
    def __init__(
        self,
        term: Term,
        center: Floats,
        multiplier: Floats,
        shared: Floats,
        shared_ridge: Floats,
        task_weight: Floats,
        offset_ridge: Floats,
        /,
    ) -> None: ...
    def evaluate(self, point: Floats, /) -> tuple[float, Floats, Floats]: ...
    def hessian_product(self, point: Floats, direction: Floats, /) -> Floats: ...
    def hessian_diagonals(self, point: Floats, /) -> Floats: ...
    def task_hessians(self, point: Floats, /) -> Floats: ...

class SparsePath:
    def __init__(self, problem: Problem, start: Floats, /) -> None: ...
    def copy(self) -> SparsePath: ...
    def curvatures(self) -> Floats: ...
    def solve(
        self,
        groups: Ints,
        joint: float,
        own: float,
        ridge: float,
        weights: Floats,
        tol: float,
        max_iter: int,
        /,
    ) -> _Certified: ...

def solve_ridge(
    problem: Problem, start: Floats, strength: float, tol: float, max_iter: int, /
) -> _Solved: ...

class SelfExpressionPath:
    def __init__(self, problem: Problem, lam: float, beta: float, /) -> None: ...
    def solve(self, start: Floats, gamma: float, tol: float, max_iter: int, /) -> _Solved: ...

def solve_self_expression(
    problem: Problem, start: Floats, lam: float, gamma: float, beta: float, tol: float, max_iter: int, /
) -> _Solved: ...
def solve_trace_norm(
    problem: Problem,
    start: Floats,
    theta: Floats,
    lam: float,
    eps: float,
    tol: float,
    max_iter: int,
    certify: bool,
    /,
) -> _Certified: ...
def solve_squared_trace_norm(
    problem: Problem, start: Floats, lam: float, tol: float, max_iter: int, /
) -> _Certified: ...
def solve_low_rank(
    problem: Problem, start: Floats, n_vanishing: int, ridge: float, tol: float, max_iter: int, /
) -> _Certified: ...
def solve_fusion(
    problem: Problem, start: Floats, lam: float, ridge: float, tol: float, max_iter: int, /
) -> _Certified: ...
def start_factored(
    problem: Problem,
    start: Floats,
    lams: Floats,
    gammas: Floats,
    beta: float,
    hidden_tasks: bool,
    tol: float,
    max_iter: int,
    /,
) -> tuple[Floats, _Factored, _Factored | None]: ...
def solve_factored(
    problem: Problem,
    start: Floats,
    factors: Sequence[Sequence[Floats]],
    lams: Floats,
    gammas: Floats,
    beta: float,
    tol: float,
    max_iter: int,
    /,
) -> tuple[_Solved, _Factored]: ...
def factored_gradient(
    problem: Problem,
    point: Floats,
    factors: Sequence[Sequence[Floats]],
    lams: Floats,
    gammas: Floats,
    beta: float,
    /,
) -> tuple[float, _Factored]: ...

class Alternation:
    def __init__(
        self,
        problem: Problem,
        start: Floats,
        layers: Sequence[tuple[Floats, Floats]],
        lams: Floats,
        gammas: Floats,
        beta: float,
        /,
    ) -> None: ...
    def objective(self) -> float: ...
    def update_coefficients(self, tol: float, max_iter: int, /) -> None: ...
    def update_by_admm(self, tol: float, /) -> None: ...
    def update_proximally(self, layer: int, hidden: bool, tol: float, max_iter: int, /) -> None: ...
    def layer_gradient(self, layer: int, hidden: bool, /) -> Floats: ...
    def point_gradient(self) -> Floats: ...
    def points(self) -> tuple[Floats, Floats]: ...
    def layers(self) -> list[tuple[Floats, Floats]]: ...

def svd(A: Floats, /) -> tuple[Floats, Floats, Floats]: ...
def symmetric_eigen(A: Floats, cut: float, /) -> tuple[Floats, Floats]: ...
def product(
    out: Floats, A: Floats, transposes_A: bool, B: Floats, transposes_B: bool, adds: bool, /
) -> Floats:
    """2AB, added to `out` or in its place."""

def add_lower_outer(out: Floats, A: Floats, transposes: bool, /) -> Floats: ...
def apply_inverse(lower: Floats, v: Floats, single: bool, /) -> Floats: ...
def exp_and_log(x: Floats, /) -> tuple[Floats, Floats]: ...
def invert_cholesky(A: Floats, /) -> Floats: ...
def svt(A: Floats, tau: float, /) -> Floats: ...
def hte_forward(W: Floats, Z: Floats, L: Floats, /) -> Floats: ...
def hte_backward(W: Floats, Z: Floats, L: Floats, grad: Floats, /) -> list[Floats]: ...
def expressed_directions(W: Floats, lam: float, gamma: float, /) -> tuple[Floats, Floats, Floats, Floats]: ...
def self_expression_admm(
    W: Floats, lam: float, gamma: float, tol: float, sweeps: int, /
) -> tuple[Floats, Floats]: ...

# The hierarchical model's engine; cpp/mixed has the definitions. Stacks go by level, and lists by factor.
class Levels:
    def __init__(
        self, codes: list[Ints], sizes: list[int], widths: list[int], most_flops: float, /
    ) -> None: ...
    def is_exact(self) -> bool: ...

class LevelPrior: ...

def scaled_prior(variances: Ints, first_correlation: int, spread: float, scales: Floats, /) -> LevelPrior: ...
def cholesky_prior(width: int, first: int, /) -> LevelPrior: ...
def given_prior(precisions: Floats, choices: Ints, scales: Floats, /) -> LevelPrior: ...

class Evidence:
    def __init__(
        self,
        levels: Levels,
        shared: Floats,
        features: list[Floats],
        targets: Floats,
        offsets: Floats,
        weights: Floats,
        precisions: Floats,
        margins: Floats,
        sites: str,
        family: Family,
        /,
    ) -> None: ...
    def set_rows(self, offsets: Floats, precisions: Floats, /) -> None: ...
    def learn(
        self,
        priors: list[LevelPrior],
        shared_variances: Ints,
        shared_precisions: Floats,
        treatment: str,
        start: Floats,
        centre: Floats,
        precision: Floats,
        lower: Floats,
        upper: Floats,
        tol: float,
        max_iter: int,
        /,
    ) -> dict[str, Any]: ...
    def finish(self) -> None: ...
    # The shared coefficients, and the root of their covariance.
    def shared(self) -> tuple[Floats, Floats]: ...
    # The deviations, their covariances given the shared coefficients, and their loadings.
    def levels(self, factor: int, /) -> tuple[Floats, Floats, Floats]: ...
    # Two factors, their levels that occur together, and those levels' covariances with the second's as rows.
    def pairs(self) -> list[tuple[int, int, Ints, Ints, Floats]]: ...
    # The covariance of all deviations given the shared coefficients, times a matrix with a row for each.
    def solve(self, combinations: Floats, /) -> Floats: ...
    def margins(self) -> Floats: ...
    def variances(self) -> Floats: ...
    # Precisions, targets and constants.
    def sites(self) -> tuple[Floats, Floats, Floats]: ...
    # The arguments of level_profiles, and the levels' deviances.
    def summaries(self, factor: int, /) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]: ...

def matched_sites(
    family: Family, targets: Floats, weights: Floats, margins: Floats, variances: Floats, /
) -> tuple[Floats, Floats, Floats, float, float]: ...
def level_profiles(
    information: Floats,
    doubt: Floats,
    fitted: Floats,
    pull: Floats,
    squares: Floats,
    centre: Floats,
    root: Floats,
    whitener: Floats,
    ratios: Floats,
    units: Floats,
    /,
) -> tuple[Floats, Floats]: ...
def project_on_simplex(rows: Floats, /) -> Floats: ...
def descend_memberships(
    theta: Floats, hypergradient: Callable[[Floats], Floats], steps: int, fresh: bool, /
) -> Floats: ...
def spectral_ball_prox(V: Floats, radius: float, /) -> Floats: ...
def implicit_hypergradient(
    train: Problem,
    validation: Problem,
    theta: Floats,
    lam: float,
    eps: float,
    mu: float,
    start: Floats,
    tol: float,
    /,
) -> tuple[float, Floats, Floats]: ...

class RoughHalves:
    def __init__(
        self, whole: Problem, rows: Floats, starts: Ints, start: Floats, lam: float, eps: float, mu: float, /
    ) -> None: ...
    def resolves(self, groups: int, /) -> bool: ...
    def hypergradient(self, theta: Floats, held: np.ndarray, tol: float, /) -> Floats: ...

def unrolled_hypergradient(
    train: Problem,
    validation: Problem,
    theta: Floats,
    lam: float,
    eps: float,
    steps: int,
    dual: Sequence[Floats],
    /,
) -> tuple[float, Floats, Floats, list[Floats]]: ...
def minimize(
    x: Floats,
    evaluate: Callable[[Floats], tuple[float, Floats]],
    prepare: Callable[[Floats], bool],
    precondition: Callable[[Floats], Floats],
    tol: float,
    max_iter: int,
    /,
) -> tuple[Floats, list[float], bool]: ...

class TaskPreconditioner:
    def __init__(self, problem: Problem, penalty_cost: float, /) -> None: ...
    def prepare(
        self, point: Floats, metric: Callable[[bool], tuple[Floats, list[Floats], Floats]], /
    ) -> bool: ...
    def solve(self, gradient: Floats, /) -> Floats: ...

def forest_sums(
    inputs: Floats,
    roots: Ints,
    columns: Ints,
    thresholds: Floats,
    sets: Ints,
    children: Ints,
    left_shares: Floats,
    set_bits: np.ndarray,
    values: Floats,
    /,
) -> Floats: ...
def weighted_roots(by_task: Floats, weights: Floats, eps: float, /) -> tuple[Floats, Floats]: ...
def express_nonnegatively(gram: Floats, cost: Floats, start: Floats, /) -> Floats: ...
def project_on_transport(V: Floats, shifts: Floats, /) -> tuple[Floats, Floats]: ...

class Panel:
    def __init__(self, process: Floats, starts: Ints, times: Floats, precisions: Floats, /) -> None: ...
    def whiten(self, values: Floats, /) -> tuple[Floats, float]: ...
    def likelihoods(self, own: Floats, others: Floats, /) -> tuple[Floats, Floats]: ...
    def smooth(self, values: Floats, is_wanted: np.ndarray, /) -> tuple[Floats, Floats]: ...
