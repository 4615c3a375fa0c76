"""Running a function that was written for NumPy on SQL expressions or ONNX tensors, so that it is written once."""

from __future__ import annotations

from typing import Any, Generic, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from logitkit.families.link import V


class Recorder(Protocol[V]):
    def constant(self, values: np.ndarray) -> V:
        """One number, or a vector that is the same for every row."""

    def apply(self, function: str, *operands: V) -> V:
        """The NumPy function of this name. A vector of one value is repeated to match a longer one."""

    def total(self, values: V) -> V:
        """The sum of each row's vector, as a vector of one value."""


class Traced(NDArrayOperatorsMixin, Generic[V]):
    """Stands for an array with a row for each row."""

    def __init__(self, recorder: Recorder[V], value: V) -> None:
        self._recorder, self.value = recorder, value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Traced[V]:
        recorder = self._recorder
        operands = [x.value if isinstance(x, Traced) else recorder.constant(np.asarray(x, float)) for x in inputs]
        return Traced(recorder, recorder.apply(ufunc.__name__, *operands))

    def sum(self, axis: int, keepdims: bool) -> Traced[V]:
        assert (axis, keepdims) == (1, True)
        return Traced(self._recorder, self._recorder.total(self.value))
