"""Arrays that live elsewhere, such as on a GPU, reached through the array API standard."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from logitkit.data.cells.cells import is_dask
from logitkit.fitting.inputs.arrays import is_on_device
from logitkit.matrices.memory import GOLDEN
from logitkit.runtime.errors import InputError, import_extra, warn

TICKS = 2**40  # What each row of shares adds up to. Whole numbers, as a GPU's running sum of floats can vary.
WIDEST_FUSED = 2048  # Columns or classes. A kernel holds a whole row of them in its registers.
# Triton cannot turn floats of 8 bits into float64, and before sm_89 it cannot read the commonest of them at all.
FUSED_TYPES = ("torch.float16", "torch.bfloat16", "torch.float32", "torch.float64")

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
        values = np.asarray(compat.to_device(_widened(_detached(array)), "cpu"))
        return values.copy() if str(array.device) == "cpu" else values
    return np.array(np.from_dlpack(array, device="cpu"))


def on_host(values: Any) -> Any:
    return values.compute() if is_dask(values) else to_host(values) if is_on_device(values) else values


def _widened(array: Any) -> Any:
    """NumPy lacks PyTorch's bfloat16 and its floats of 8 bits. float32 holds them exactly."""
    return array.float() if str(array.dtype).startswith(("torch.bfloat16", "torch.float8")) else array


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
            exact = device.xp.zeros((), dtype=device.xp.float64, device=device.place).dtype == device.xp.float64
        except (TypeError, ValueError):
            exact = False
        if not exact:
            raise InputError(f"An exact fit needs float64, which the device {device.place} lacks. Move X off it.")
        return device

    def put(self, values: Any, dtype: Any = None) -> Any:
        """As an array on this device, of float64 unless told. One that is so already is not copied."""
        xp, dtype = self.xp, dtype or self.xp.float64
        if isinstance(values, Resident):
            array = values.array
        elif isinstance(values, int | float):
            return xp.full((), values, dtype=dtype, device=self.place)
        elif is_on_device(values):  # Without `copy=None`, array-api-compat 1.11 would copy the arrays of CuPy.
            array = xp.asarray(_detached(values), device=self.place, copy=None)
        elif self.is_torch:  # Its plain copy would wait for all the work that is queued.
            array = xp.from_numpy(np.array(values, order="C")).to(self.place, non_blocking=True)
        else:
            array = xp.asarray(np.array(values, order="C"), device=self.place)
        return self.cast(array, dtype)

    def cast(self, array: Any, dtype: Any = None) -> Any:
        """`put` for an array that was made here."""
        dtype = dtype or self.xp.float64
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def fetch(self, *arrays: Any) -> list[np.ndarray]:
        """Each as NumPy's float64, for one wait."""
        flat = to_host(self.xp.concat([self.xp.reshape(self.cast(array), (-1,)) for array in arrays]))
        ends = accumulate(prod(array.shape) for array in arrays)
        return [flat[end - prod(own.shape) : end].reshape(own.shape) for own, end in zip(arrays, ends, strict=True)]

    def inverse_root(self, matrices: Any) -> Any:
        """For each positive definite matrix, the W for which WᵀW is its inverse."""
        xp = self.xp
        if not self.is_torch:
            return xp.linalg.inv(xp.linalg.cholesky(matrices))
        # The standard has no triangular solve, and PyTorch's general inverse takes ten times as long.
        identity = xp.eye(matrices.shape[-1], dtype=matrices.dtype, device=self.place)
        return xp.linalg.solve_triangular(xp.linalg.cholesky_ex(matrices).L, identity, upper=False)

    def fused(self, array: Any, width: int) -> Any:
        """The module of Triton kernels, if they can take this array with rows of this width, and otherwise None."""
        if str(array.dtype) not in FUSED_TYPES or not 0 < width <= WIDEST_FUSED:
            return None
        runs = array.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
        return _working_kernels(self, array.dtype) if runs else None

    @cached_property
    def is_torch(self) -> bool:
        return "torch" in self.xp.__name__


@cache
def _working_kernels(device: Device, dtype: Any) -> Any:
    """Triton comes with PyTorch's CUDA builds, but needs a C compiler and a GPU that it supports for this type."""
    if find_spec("triton") is None:
        return None
    try:
        from logitkit.backends.device import fused

        one = device.put(np.ones(1))
        fused.sweep(device.put(one[None, :], dtype), one, device.put(np.ones(2)), one, one, None)
    except Exception as error:  # It has no one class of error for a missing tool.
        warn(f"Triton cannot run here, so each pass takes longer. The answer is the same. It said: {error}")
        return None
    return fused


@dataclass(frozen=True)
class Unfetched:
    """A block's share of a sum. It stays on the device until all blocks are added, so that a pass waits only once."""

    array: Any

    def __add__(self, other: Unfetched) -> Unfetched:
        return Unfetched(self.array + other.array)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return to_host(self.array)


class _Transposed(NamedTuple):
    """Rows along the first axis. Its one use is on the right of `@`, which sums over them."""

    array: Any


class Resident(NDArrayOperatorsMixin):
    """Values for each row, along the last axis, with as much of NumPy's interface as a fit and its errors need.

    Results for each row stay on the device, and a sum over rows comes back as NumPy. Any other operation raises
    an error, so that nothing is copied unless `to_host` is called.
    """

    def __init__(self, device: Device, array: Any) -> None:
        self.device, self.array = device, array
        self.shape = tuple(array.shape)
        self.size, self.ndim = prod(self.shape), len(self.shape)

    def to_host(self) -> np.ndarray:
        return to_host(self.array)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Resident:
        if isinstance(index, slice):  # The standard lets no slice run past the end.
            index = slice(*index.indices(len(self)))
        elif not (index is None or (type(index) is int and self.ndim > 1)):
            _refuse(f"Indexing by {type(index).__name__}")
        return Resident(self.device, self.array[index, ...])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        _refuse("Conversion to a NumPy array")

    def __iter__(self) -> NoReturn:  # Python would otherwise iterate by `__getitem__`,
        _refuse("Iteration")

    def __bool__(self) -> NoReturn:  # and take the length for the truth value.
        _refuse("A truth value")

    def __iadd__(self, other: Any) -> Any:
        """It binds a new array, which is safe in any library."""
        return self + other

    @property
    def T(self) -> _Transposed:
        return _Transposed(self.array.T)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, _Transposed):
            return to_host(self.array @ other.array)
        return (self * other).sum() if self.ndim == np.ndim(other) == 1 else _refuse("This matrix product")

    def sum(self, axis: int | None = None, **options: Any) -> Any:
        return np.add.reduce(self, axis, **options)

    def any(self) -> bool:
        return bool(to_host(self.device.xp.any(self.array != 0)))

    def min(self, axis: int | None = None, **options: Any) -> Any:
        return np.minimum.reduce(self, axis, **options)

    def max(self, axis: int | None = None, **options: Any) -> Any:
        return np.maximum.reduce(self, axis, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        device = self.device
        if method == "reduce" and ufunc in _REDUCTIONS and options.keys() <= {"axis", "keepdims", "where", "initial"}:
            return self._reduce(ufunc, *inputs, **options)
        if method == "__call__" and ufunc in _ELEMENTWISE and not options:
            return Resident(device, getattr(device.xp, _ELEMENTWISE[ufunc])(*map(device.put, inputs)))
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _refuse(f"numpy.{name} with {', '.join(options)}" if options else f"numpy.{name}")

    def _reduce(self, ufunc: np.ufunc, values: Any, axis: int | None = 0, **options: Any) -> Any:
        device, (name, neutral) = self.device, _REDUCTIONS[ufunc]
        xp, array, where = device.xp, device.put(values), options.get("where", True)
        if where is not True:
            array = xp.where(device.put(where, xp.bool), array, device.put(neutral))
        found = getattr(xp, name)(array, axis=axis, keepdims=options.get("keepdims", False))
        if axis is not None and axis % array.ndim < array.ndim - 1:
            return _refuse("An initial value for each row") if "initial" in options else Resident(device, found)
        return ufunc(to_host(found), options.get("initial", neutral))


def draw_rows(device: Device, shares: Any, size: int) -> Any:
    """For each row of shares (m, n), `size` positions with chances in proportion: one from each equal stretch."""
    xp, (m, n) = device.xp, shares.shape
    totals = xp.sum(shares, axis=1, keepdims=True)
    ticks = device.cast(shares * (TICKS / xp.where(totals > 0, totals, device.put(1.0))), xp.int64)
    running = xp.cumulative_sum(xp.reshape(ticks, (-1,)))
    own = xp.sum(ticks, axis=1, keepdims=True)
    before, steps = running[n - 1 :: n][:, None] - own, xp.arange(size, dtype=xp.float64, device=device.place)
    marks = before + device.cast((steps + steps * GOLDEN % 1) / size * device.cast(own), xp.int64)
    return xp.reshape(xp.searchsorted(running, xp.reshape(marks, (-1,)), side="right") % n, (m, size))


def _refuse(operation: str) -> NoReturn:
    raise TypeError(
        f"{operation} is not implemented for per-row values on a device. "
        "Implement it in Resident, or ask for NumPy values with Block.for_host."
    )
