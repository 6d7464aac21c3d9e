"""The papers' building blocks, on NumPy arrays. W is features × tasks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from groupmtl._solvers.htemtl import closed_form_factors
from groupmtl._support.native import core
from groupmtl._support.parameters import check_choice, check_number
from groupmtl._support.threads import kernel_threads
from groupmtl._support.typing import Floats

__all__ = ["hte_backward", "hte_forward", "self_expression", "spectral_ball_prox", "svt"]


def _matrix(name: str, value: Any, shape: tuple[int, ...] | None = None) -> Floats:
    if np.ndim(value) != 2 or 0 in np.shape(value):
        raise ValueError(f"{name} must be a matrix with rows and columns, but has shape {np.shape(value)}.")
    matrix = check_array(value, dtype=np.float64, input_name=name)
    if shape is not None and matrix.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match W, but has shape {matrix.shape}.")
    return matrix


def _layer(W: Any, Z: Any, L: Any) -> tuple[Floats, Floats, Floats]:
    W = _matrix("W", W)
    n_features, n_tasks = W.shape
    return W, _matrix("Z", Z, (n_tasks, n_tasks)), _matrix("L", L, (n_features, n_features))


def _finite(result: Floats) -> Floats:
    if not np.isfinite(result).all():
        raise ValueError("The result overflowed. Rescale the input.")
    return result


@kernel_threads(None)
def hte_forward(W: ArrayLike, Z: ArrayLike, L: ArrayLike) -> Floats:
    """The HTE layer, WZ + LW."""
    return _finite(core.hte_forward(*_layer(W, Z, L)))


@kernel_threads(None)
def hte_backward(W: ArrayLike, Z: ArrayLike, L: ArrayLike, grad: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The gradients for W, Z and L, given the gradient `grad` at the layer's output."""
    layer = _layer(W, Z, L)
    for_W, for_Z, for_L = map(_finite, core.hte_backward(*layer, _matrix("grad", grad, layer[0].shape)))
    return for_W, for_Z, for_L


@kernel_threads(None)
def svt(A: ArrayLike, tau: float) -> Floats:
    """Singular value thresholding: the X that minimises |X - A|² / 2 + tau |X|_*."""
    check_number("tau", tau)
    return _finite(core.svt(_matrix("A", A), tau))


@kernel_threads(None)
def spectral_ball_prox(V: ArrayLike, radius: float) -> Floats:
    """BiGMTL's Bregman prox of the spectral ball: each singular value σ becomes radius σ / √(1 + σ²).

    That is the U of spectral norm at most `radius` that minimises -Σ √(radius² - σ_i(U)²) - <U, V>.
    """
    check_number("radius", radius)
    return _finite(core.spectral_ball_prox(_matrix("V", V), radius))


@kernel_threads(None)
def self_expression(
    W: ArrayLike, lam: float, gamma: float, solver: str = "spectral"
) -> tuple[Floats, Floats]:
    """The (Z, L) that minimise lam/2 |W - WZ - LW|² + gamma (|Z|_* + |L|_*).

    The minimiser is not unique, though WZ + LW is. The closed form, "spectral", splits the work evenly
    between Z and L. The paper's "admm" updates Z first, which leaves little or nothing for L.
    """
    check_number("lam", lam)
    check_number("gamma", gamma)
    check_choice("solver", solver, "spectral", "admm")
    W = _matrix("W", W)
    if solver == "admm":
        Z, L = core.self_expression_admm(W, lam, gamma, 1e-8, 20)
        return _finite(Z), _finite(L)
    A, B, C, D = closed_form_factors(W, lam, gamma, hidden_tasks=True)
    return A @ B.T, C @ D.T
