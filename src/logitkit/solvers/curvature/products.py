"""Solving with a Hessian that is known only by its products: conjugate gradients, and what they ask of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.linalg.blas import get_blas_funcs

from logitkit.matrices.source import Block
from logitkit.responses.likelihood import Likelihood, Outcome
from logitkit.solvers.objective import Objective, Point

DAMPING = 4  # The damping is this times the objective's relative decrease in the last step,
MOST_DAMPING = 0.15  # up to this.


class LinearSystem(Protocol):
    """A positive semi-definite matrix, on vectors whose type and layout the implementation chooses."""

    def dot(self, a: np.ndarray, b: np.ndarray) -> float: ...

    def plus_multiple(self, vector: np.ndarray, factor: float, other: np.ndarray) -> np.ndarray:
        """vector + factor·other. It may overwrite the vector."""

    def times(self, vector: np.ndarray) -> np.ndarray: ...

    def precondition(self, vector: np.ndarray) -> np.ndarray: ...


class HessianProducts(LinearSystem, Protocol):
    """With an objective's Hessian, which changes from step to step."""

    cost: float  # Of one product, in passes.
    order: Literal["C", "F"]  # The memory order of theta that makes a pass fastest.

    def of_block(self, objective: Objective, drift: float, block: Block, z: np.ndarray) -> list[Any]:
        """The curvature of some rows at their logits, after a step that gained the share `drift` of the objective."""

    def use(self, objective: Objective, point: Point, drift: float, products: int) -> None:
        """Use the curvature at this point from now on, whose `extra` holds what `of_block` gave.

        `products` is the number that the last step took.
        """

    def pack(self, values: np.ndarray, factor: float) -> np.ndarray:
        """factor·values, from theta's shape to the implementation's layout. `unpack` goes back."""

    def unpack(self, vector: np.ndarray, factor: float) -> np.ndarray: ...


@runtime_checkable
class OffersProducts(Protocol):
    """A source that has Hessian products of its own."""

    def hessian_products(self, objective: Objective) -> list[Callable[[], HessianProducts]]: ...


class Solved(NamedTuple):
    solution: np.ndarray
    products: int
    converged: bool


def conjugate_gradients(
    system: LinearSystem, residual: np.ndarray, direction: np.ndarray, share: float, most_products: int
) -> Solved:
    """From 0, until this `share` of the squared residual is left (Nocedal and Wright 2006, algorithm 5.3).

    `residual` is the right-hand side, and `direction` is that preconditioned. Both may be overwritten.
    """
    solution, first = 0 * residual, system.dot(residual, direction)
    size, products = first, 0
    while size > share * first and products < most_products:
        bent, products = system.times(direction), products + 1
        if not (bend := system.dot(direction, bent)) > 0:
            break
        solution = system.plus_multiple(solution, size / bend, direction)
        residual = system.plus_multiple(residual, -size / bend, bent)
        fresh = system.precondition(residual)
        size, previous = system.dot(residual, fresh), size
        direction = system.plus_multiple(fresh, size / previous, direction)
    return Solved(solution, products, size <= share * first)


class HostVectors:
    """The arithmetic of a `LinearSystem` whose vectors are contiguous NumPy arrays."""

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(a, b))

    def plus_multiple(self, vector: np.ndarray, factor: float, other: np.ndarray) -> np.ndarray:
        get_blas_funcs("axpy", dtype=vector.dtype)(other.ravel(), vector.ravel(), a=factor)
        return vector


class Staleness:
    """When a preconditioner is worth making again: after some relative `decrease`, once it has been paid for."""

    def __init__(self, decrease: float, products: int, far_behind: float = np.inf) -> None:
        """So many `products` pay for it, and so do fewer if their number times the decrease is `far_behind`."""
        self._limits, self._drift, self._products = (decrease, products, far_behind), np.inf, products

    def is_due(self, drift: float, products: int) -> bool:
        """After a step with this relative decrease and so many products. If so, the counts start again."""
        decrease, paid_for, far_behind = self._limits
        self._drift, self._products = self._drift + drift, self._products + products
        if due := self._drift > decrease and (self._products >= paid_for or self._products * self._drift >= far_behind):
            self._drift, self._products = 0.0, 0
        return due


def damping(drift: float) -> float:
    return float(min(DAMPING * drift, MOST_DAMPING))


def damped_masses(likelihood: Likelihood, z: np.ndarray, outcome: Outcome, drift: float) -> np.ndarray:
    """Classes by rows: w·p, with each row's own class raised while the objective still falls fast.

    A row of a rare class has a steep loss and little curvature, so Newton's step would overshoot for it.
    """
    masses, own = likelihood.masses(z, outcome), (np.rint(outcome.y).astype(np.intp), np.arange(len(outcome.y)))
    masses[own] += damping(drift) * (outcome.weights() - masses[own])
    return masses
