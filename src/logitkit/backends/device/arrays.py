"""Arrays that live elsewhere, such as on a GPU, reached through the array API standard."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from logitkit.errors import InputError, import_extra
from logitkit.inputs.location import is_on_device
from logitkit.tables.series import is_dask

_ELEMENTWISE = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.absolute: "abs"}
_ELEMENTWISE |= {np.negative: "negative", np.greater: "greater", np.less: "less"}
_REDUCTIONS: dict[Any, tuple[str, float]] = {
    np.add: ("sum", 0.0),
    np.maximum: ("max", -np.inf),
    np.minimum: ("min", np.inf),
}


def to_host(array: Any) -> np.ndarray:
    """Every value that leaves a device comes through here."""
    compat = import_extra("array_api_compat", "gpu")
    if compat.is_torch_array(array) or compat.is_cupy_array(array):
        return np.array(np.asarray(compat.to_device(_detached(array), "cpu")))
    return np.array(np.from_dlpack(array, device="cpu"))


def on_host(values: Any) -> Any:
    return values.compute() if is_dask(values) else to_host(values) if is_on_device(values) else values


def _detached(array: Any) -> Any:
    """PyTorch would otherwise record every pass for its gradients."""
    return array.detach() if hasattr(array, "detach") else array


@dataclass(frozen=True)
class Device:
    xp: Any  # The library's functions.
    place: Any

    @classmethod
    def of(cls, array: Any) -> Device:
        compat = import_extra("array_api_compat", "gpu")
        device = cls(compat.array_namespace(array), compat.device(array))
        try:
            exact = device.xp.asarray(0.0, dtype=device.xp.float64, device=device.place).dtype == device.xp.float64
        except (TypeError, ValueError):
            exact = False
        if not exact:
            raise InputError(f"An exact fit needs float64, which the device {device.place} lacks. Move X off it.")
        return device

    def put(self, values: Any, dtype: Any = None) -> Any:
        """As an array on this device, of float64 unless told. One that is so already is not copied."""
        values = values.array if isinstance(values, Resident) else values
        values = _detached(values) if is_on_device(values) else np.array(values, order="C")
        return self.xp.astype(self.xp.asarray(values, device=self.place), dtype or self.xp.float64, copy=False)


class Resident(NDArrayOperatorsMixin):
    """Values for each row, along the last axis, which the engine can handle as it would a NumPy array.

    The arithmetic of a fit and of its standard errors stays on the device, and a sum over rows comes back as
    NumPy. Anything else brings the values to the host: that is the search for aliases and separation.
    """

    def __init__(self, device: Device, array: Any) -> None:
        self.device, self.array = device, array
        self.shape = tuple(array.shape)
        self.size, self.ndim = prod(self.shape), len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if index is None or isinstance(index, int | slice):
            if isinstance(index, slice):  # The standard lets no slice run past the end.
                index = slice(*index.indices(len(self)))
            found = self.array[index, ...]
            return Resident(self.device, found) if found.ndim else to_host(found)[()]
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(to_host(self.array), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __matmul__(self, other: Any) -> Any:
        return (self * other).sum() if self.ndim == np.ndim(other) == 1 else np.asarray(self) @ other

    def sum(self, axis: int | None = None, **options: Any) -> Any:
        return np.add.reduce(self, axis, **options)

    def any(self) -> bool:
        return bool(self.device.xp.any(self.array != 0))

    def min(self, axis: int | None = None, **options: Any) -> Any:
        return np.minimum.reduce(self, axis, **options)

    def max(self, axis: int | None = None, **options: Any) -> Any:
        return np.maximum.reduce(self, axis, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        device = self.device
        if method == "reduce" and ufunc in _REDUCTIONS:
            return self._reduce(ufunc, *inputs, **options)
        if any(isinstance(out, Resident) for out in options.get("out", ())):
            del options["out"]  # `a += b` then binds a new array, which is safe in any library.
        if method == "__call__" and ufunc in _ELEMENTWISE and not options:
            return Resident(device, getattr(device.xp, _ELEMENTWISE[ufunc])(*map(device.put, inputs)))
        on_host = (np.asarray(value) if isinstance(value, Resident) else value for value in inputs)
        return getattr(ufunc, method)(*on_host, **options)

    def _reduce(self, ufunc: np.ufunc, values: Any, axis: int | None = 0, **options: Any) -> Any:
        device, (name, neutral) = self.device, _REDUCTIONS[ufunc]
        xp, array, where = device.xp, device.put(values), options.get("where", True)
        if where is not True:
            array = xp.where(device.put(where, xp.bool), array, device.put(neutral))
        found = getattr(xp, name)(array, axis=axis, keepdims=options.get("keepdims", False))
        if axis is not None and axis % array.ndim < array.ndim - 1:
            return Resident(device, found)
        return ufunc(to_host(found), options.get("initial", neutral))
