"""Both hypergradients in NumPy, batched over tasks and groups: the baselines for bench/bigmtl.py.

X is (tasks, rows, features). The poster's iteration has the shortcuts of the C++: inverse Gram matrices
formed once, one matrix of state, one batched eigendecomposition a step, and decompositions kept for the
reverse pass. The implicit method has the C++'s solvers, warm starts and rules for stopping.
"""

import numpy as np


def unrolled_hypergradient(X, y, X_val, y_val, theta, lam, eps, steps):
    """The validation loss after `steps` steps, and its gradient in theta. X is (tasks, rows, features)."""
    inverse = np.linalg.inv(X.swapaxes(1, 2) @ X + eps * np.eye(X.shape[2]))
    moment = np.einsum("tnd,tn->dt", X, y)
    mix, mu = theta.T[:, None, :], lam / (0.99 * eps)

    def solve(right):
        return (inverse @ right.T[..., None])[..., 0].T

    total, W, tape = np.zeros_like(moment), 0.0, []
    for _ in range(steps + 1):
        total = total + W
        V = total * mix
        squares, Q = np.linalg.eigh(V @ V.swapaxes(1, 2))
        roots = np.sqrt(squares + mu**2)[..., None]
        B = Q.swapaxes(1, 2) @ V
        G = Q @ (B / roots)
        W = solve(moment - lam * (G * mix).sum(axis=0))
        tape.append((total, Q, roots, B, G))

    residual = np.einsum("tnd,dt->tn", X_val, W) - y_val
    adjoint, total_adjoint, gradient = np.einsum("tnd,tn->dt", X_val, residual), 0.0, 0.0
    for total, Q, roots, B, G in reversed(tape):
        pull = -lam * solve(adjoint)
        E = Q.swapaxes(1, 2) @ (pull * mix)
        cross, across = E @ B.swapaxes(1, 2), roots.swapaxes(1, 2)
        change = Q @ (E / roots - (cross + cross.swapaxes(1, 2)) / (roots * across * (roots + across)) @ B)
        gradient = gradient + (G * pull + change * total).sum(axis=1)
        adjoint = total_adjoint = total_adjoint + (change * mix).sum(axis=0)
    return np.square(residual).sum() / 2, gradient.T


def _times(matrices, vectors):
    return (matrices @ vectors[:, :, None])[:, :, 0]


class SmoothedProblem:
    """The lower level with smoothed trace norms, from Gram matrices. W is tasks by features."""

    def __init__(self, X, y, eps):
        across = X.swapaxes(1, 2)
        self.grams, self.moment, self.constant = across @ X, _times(across, y), np.vdot(y, y) / 2
        self.ridged = self.grams + eps * np.eye(X.shape[2])

    def set_penalty(self, theta, lam, mu):
        self.theta, self.lam, self.mu = theta, lam, mu
        self.mix = np.repeat(theta.T[:, :, None], self.grams.shape[1], axis=2)

    def evaluate(self, W):
        V = W * self.mix
        squares, self.Q = np.linalg.eigh(V.swapaxes(1, 2) @ V)
        self.roots = np.sqrt(squares + self.mu**2)[:, None, :]
        self.shapes = (self.Q / self.roots) @ self.Q.swapaxes(1, 2)
        self.V, self.G = V, V @ self.shapes
        slope = _times(self.ridged, W) - self.moment
        norms = self.roots.sum() - self.mu * self.roots.size
        value = np.vdot(W, slope - self.moment) / 2 + self.constant + self.lam * norms
        return value, slope + self.lam * np.einsum("ltd,ltd->td", self.G, self.mix)

    def inverse_blocks(self):
        metrics = (self.lam * self.theta**2) @ self.shapes.reshape(len(self.shapes), -1)
        return np.linalg.inv(self.ridged + metrics.reshape(self.ridged.shape))

    def minimize(self, W, tol):
        """L-BFGS, with the inverse blocks from the start as its initial matrix."""
        value, gradient = self.evaluate(W)
        self.inverse, pairs, decrease = self.inverse_blocks(), [], np.inf
        while True:
            reduced, shares = gradient.copy(), []
            for step, change, curvature in reversed(pairs):
                shares.append(np.vdot(step, reduced) / curvature)
                reduced -= shares[-1] * change
            direction = _times(self.inverse, reduced)
            for step, change, curvature in pairs:
                direction += (shares.pop() - np.vdot(change, direction) / curvature) * step
            slope, length = np.vdot(gradient, direction), 1.0
            if slope <= (2 if decrease <= tol * value else 0.01) * tol * value:
                return W
            while (trial := self.evaluate(moved := W - length * direction))[
                0
            ] > value - 1e-4 * length * slope:
                length /= 2
            step, change = moved - W, trial[1] - gradient
            pairs = [*pairs[-7:], (step, change, np.vdot(step, change))]
            W, decrease, (value, gradient) = moved, value - trial[0], trial

    def hypergradient(self, W, upper_slope, tol):
        """By conjugate gradient on the Hessian at W, which was evaluated last."""
        roots, across = self.roots, self.roots.swapaxes(1, 2)
        divided, B, back = -1 / (roots * across * (roots + across)), self.V @ self.Q, self.Q.swapaxes(1, 2)
        residual = -upper_slope
        direction = _times(self.inverse, residual)
        size = np.vdot(residual, direction)
        adjoint, changes, enough = 0.0, 0.0, tol * size
        while size > enough:
            E = (direction * self.mix) @ self.Q
            cross = E.swapaxes(1, 2) @ B
            change = (E / roots + B @ (divided * (cross + cross.swapaxes(1, 2)))) @ back
            product = _times(self.ridged, direction) + self.lam * np.einsum("ltd,ltd->td", change, self.mix)
            length = size / np.vdot(direction, product)
            adjoint, changes = adjoint + length * direction, changes + length * change
            residual = residual - length * product
            scaled = _times(self.inverse, residual)
            size, before = np.vdot(residual, scaled), size
            direction = scaled + size / before * direction
        return self.lam * (np.einsum("ltd,td->tl", self.G, adjoint) + np.einsum("ltd,td->tl", changes, W))


def _project_on_simplex(rows):
    partial = (np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - partial.max(axis=1, keepdims=True), 0)


def implicit_descent(X, y, masks, theta, W, lam, eps, mu, tol, steps):
    """The mean of the later memberships. Each of `masks` holds out half of every task's rows."""
    n_tasks, _, n_features = X.shape
    direction, power, total = np.zeros_like(theta), np.zeros((n_tasks, 1)), np.zeros_like(theta)
    for step in range(steps):
        if step % 2 == 0:
            held = next(masks).reshape(y.shape)
            halves = [
                SmoothedProblem(X[rows].reshape(n_tasks, -1, n_features), y[rows].reshape(n_tasks, -1), eps)
                for rows in (~held, held)
            ]
        train, validation = halves[step % 2], halves[1 - step % 2]
        train.set_penalty(0.95 * theta + 0.05 / theta.shape[1], lam, mu)
        W = train.minimize(W, tol)
        gradient = train.hypergradient(W, _times(validation.grams, W) - validation.moment, 1e-2)
        gradient -= gradient.mean(axis=1, keepdims=True)
        direction += (gradient - direction) / 2
        power += (np.square(gradient).mean(axis=1, keepdims=True) - power) / min(step + 1, 10)
        theta = _project_on_simplex(theta - 0.1 * direction / np.sqrt(power + 0.01 * power.mean()))
        if step >= steps // 2:
            total += theta
    return total / total.sum(axis=1, keepdims=True)
