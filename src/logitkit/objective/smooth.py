"""What Newton's method, the certificate and profiles ask of any family's objective."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from logitkit.objective.objective import Point
from logitkit.sources.source import Source


class FactoredHessian(Protocol):
    """The exact Hessian at one point, factored."""

    @property
    def ill_conditioned(self) -> bool:
        """Whether its inverse has lost too many digits to be trusted."""

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's."""


class Smooth(Protocol):
    """A convex loss that is never negative, with any ridge, over a flat vector. Outside its domain it is infinite."""

    @property
    def source(self) -> Source: ...

    def evaluate(self, theta: np.ndarray) -> Point:
        """One pass."""

    def with_hessian(self, theta: np.ndarray) -> Point:
        """One pass. The point's `extra` is what the next three methods need."""

    def curvature(self, point: Point) -> FactoredHessian: ...

    def inverse(self, point: Point) -> Any:
        """Of the Hessian: a matrix, or anything else that multiplies by `@`. It is 0 for what may not move."""

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        """How far the step moves any row's logits. It must bound the relative change of that row's curvature."""
