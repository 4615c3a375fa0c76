"""The objective, its optimality conditions and its optimum in plain NumPy, for coefficients as users get them."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

import logitkit as lk


@dataclass(frozen=True)
class Case:
    X: object
    y: np.ndarray
    alpha: float = 1.0
    l1_ratio: float = 0.0
    weight: np.ndarray | None = None

    def fit(self, X=None, **settings):
        estimator = lk.LogisticRegression(alpha=self.alpha, l1_ratio=self.l1_ratio, **settings)
        return estimator.fit(self.X if X is None else X, self.y, self.weight)

    def judge(self, estimator):
        return Judged(self, np.column_stack([estimator.intercept_, estimator.coef_]))


def log_softmax(z):
    """SciPy's loses the digits of a probability near 1."""
    ranked = np.sort(z, axis=1)
    top, rest = ranked[:, -1:], ranked[:, :-1]
    return z - top - np.log1p(np.exp(rest - top).sum(axis=1, keepdims=True))


class Judged:
    def __init__(self, case, theta):
        self.case, self.theta, (k, width), n = case, theta, theta.shape, len(case.y)
        stack = sparse.hstack if sparse.issparse(case.X) else np.hstack
        self.A, self.weight = stack([np.ones((n, 1)), case.X]), np.ones(n) if case.weight is None else case.weight
        strength = np.append(0, np.full(width - 1, case.alpha))
        self.l1, self.l2 = strength * case.l1_ratio, strength * (1 - case.l1_ratio)
        z = self.A @ theta.T
        log_p = log_softmax(z if k > 1 else np.column_stack([0 * z, z]))
        own = case.y[:, None] == np.arange(log_p.shape[1])
        self.p = np.exp(log_p)[:, -k:]
        self.value = -self.weight @ log_p[own] + np.sum(self.l1 * abs(theta) + self.l2 * theta**2 / 2)
        residual = np.where(own, np.expm1(log_p), np.exp(log_p))[:, -k:] * self.weight[:, None]
        self.variance = (-np.exp(log_p) * np.expm1(log_p))[:, -k:] * self.weight[:, None]
        gradient = (self.A.T @ residual).T + self.l2 * theta
        self.slope = gradient + np.where(theta == 0, -np.clip(gradient, -self.l1, self.l1), self.l1 * np.sign(theta))

    def steepest(self):
        """The largest slope, as the standard errors that a coefficient would move if it moved alone."""
        squares = self.A.power(2) if sparse.issparse(self.A) else self.A**2
        return np.max(abs(self.slope) / np.sqrt((squares.T @ self.variance).T + self.l2 + 1e-300))

    def hessian(self):
        A, k = self.A.toarray() if sparse.issparse(self.A) else self.A, len(self.theta)
        blocks = [[None] * k for _ in range(k)]
        for a, b in combinations_with_replacement(range(k), 2):
            weight = self.variance[:, a] if a == b else -self.weight * self.p[:, a] * self.p[:, b]
            blocks[a][b] = blocks[b][a] = A.T * weight @ A
        return np.block(blocks) + np.diag(np.tile(self.l2, k))

    def optimum(self):
        """Newton's method from here, on the coefficients that are not 0. With the standard errors at its end."""
        at, moving = self, ((self.theta != 0) | (self.l1 == 0)).ravel()
        for _ in range(4):
            hessian = at.hessian()[np.ix_(moving, moving)]
            scale = np.sqrt(hessian.diagonal() + 1e-300)
            inverse = np.linalg.pinv(hessian / np.outer(scale, scale), 1e-13, hermitian=True) / np.outer(scale, scale)
            theta, errors = at.theta.flatten(), np.full(len(moving), np.inf)
            theta[moving] -= inverse @ at.slope.ravel()[moving]
            errors[moving] = np.sqrt(inverse.diagonal())
            at = Judged(self.case, theta.reshape(self.theta.shape))
        return at, errors.reshape(self.theta.shape)


def assert_promises_kept(case, estimator):
    """All that `converged=True` says, and that the gap is a bound."""
    assert estimator.diagnosis_.converged
    found = case.judge(estimator)
    best, errors = found.optimum()
    assert found.steepest() < 1e-3
    assert found.value - best.value <= 1e-10 * found.value
    assert found.value - best.value <= estimator.diagnosis_.gap + 1e-13 * found.value
    assert abs(found.p - best.p)[found.weight > 0].max() < 1e-4
    assert (abs(found.theta - best.theta) <= 0.01 * errors).all()
