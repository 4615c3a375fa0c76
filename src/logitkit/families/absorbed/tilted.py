"""The loss to profile where a bias was removed by a step from the minimum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from logitkit.objective.objective import Point
from logitkit.objective.smooth import FactoredHessian, Smooth
from logitkit.sources.source import Source


@dataclass(frozen=True, eq=False)
class TiltedLoss:
    """With the bias of the score taken as constant, so that the minimum is the corrected estimate."""

    loss: Smooth
    estimate: np.ndarray
    tilt: np.ndarray

    @classmethod
    def at(cls, loss: Smooth, estimate: np.ndarray) -> TiltedLoss:
        return cls(loss, estimate, loss.evaluate(estimate).gradient)

    @property
    def source(self) -> Source:
        return self.loss.source

    def evaluate(self, theta: np.ndarray) -> Point:
        return self._tilted(self.loss.evaluate(theta))

    def with_hessian(self, theta: np.ndarray) -> Point:
        return self._tilted(self.loss.with_hessian(theta))

    def curvature(self, point: Point) -> FactoredHessian:
        return self.loss.curvature(point)

    def inverse(self, point: Point) -> Any:
        return self.loss.inverse(point)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        return self.loss.largest_move(point, step)

    def _tilted(self, point: Point) -> Point:
        value = point.value - self.tilt @ (point.theta - self.estimate)
        return point._replace(value=value, gradient=point.gradient - self.tilt)
