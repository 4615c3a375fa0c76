"""Sending an X that is on a Dask cluster or a device to the code for it, which is imported only then."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from logitkit.data.cells.cells import is_dask
from logitkit.fitting.family import Family, require, response_of
from logitkit.fitting.inputs.arrays import is_elsewhere
from logitkit.fitting.problem import Problem
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    from logitkit.fitting.inputs.features import Features, Target
    from logitkit.matrices.source import Source

F = TypeVar("F", bound=Callable[..., Any])


def read_elsewhere(
    data: Any, class_weight: Any, centred: bool, family: str | None
) -> tuple[Features, Target, Source, Callable[..., Problem]]:
    """The checked data, and the class of `Problem` that suits its source."""
    if is_dask(data.X):
        from logitkit.backends.dask.arrays import read_distributed

        return *read_distributed(data, class_weight, centred, family), Problem
    require(Family(response_of(family, 2)), "device")
    from logitkit.backends.device.estimators import DeviceProblem, read_on_device

    return *read_on_device(data, class_weight, centred), DeviceProblem


def paired(X: Any, **given: Any) -> list[Any]:
    """X, and then each of these in the order of its rows. Dask may have sorted the one and not the other."""
    if all(values is None or not (is_dask(X) or is_dask(values)) for values in given.values()):
        return [X, *given.values()]
    from logitkit.backends.dask.pairing import in_step

    return in_step(X, given)


def within_device(work: F) -> F:
    """Does the work on X's device, and says what to do if that runs out of memory.

    PyTorch and CuPy each have an `OutOfMemoryError`, whose advice is about their own allocators.
    """

    @wraps(work)
    def guarded(*arguments: Any, **options: Any) -> Any:
        try:
            with _cupy_device((options.get("X"), *arguments)):
                return work(*arguments, **options)
        except Exception as error:
            if type(error).__name__ != "OutOfMemoryError":
                raise
            raise MemoryError(
                "The device ran out of memory. Beside X, logitkit needs about 2 GB there. Free other arrays, store X "
                "as float32 or float16, or give it as a NumPy array to work on the host."
            ) from error

    return cast(F, guarded)


def _cupy_device(arguments: Iterable[Any]) -> AbstractContextManager:
    """Makes current the device of the first that is CuPy's. CuPy works only there, and ignores `device=` in `zeros`."""
    kind = getattr(sys.modules.get("cupy"), "ndarray", ())
    return next((each.device for each in arguments if isinstance(each, kind)), nullcontext())


def anywhere(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a linear classifier's methods of prediction: the result is computed, and stays, where X is."""

    @wraps(method)
    def predict(self: Any, X: Any, offset: Any = None) -> Any:
        self._require_offset(offset)
        if offset is not None:
            X, offset = paired(X, offset=offset)
        if not is_elsewhere(X):
            return method(self, X, offset)
        self._require_fitted()
        if getattr(getattr(self, "_design", None), "levels", None):
            raise InputError("The fit had categorical columns, so X must be a pandas or polars frame.")
        if is_dask(X):
            from logitkit.backends.dask.arrays import predict_lazily

            return predict_lazily(getattr(self, method.__name__), X, offset, self.coef_.shape[-1])
        require(Family(response_of(self._family, 2)), "device")
        if self._label_type:
            raise InputError("Many labels cannot be predicted on a device. Give X as a NumPy array.")
        from logitkit.backends.device.estimators import predict_on_device

        return within_device(predict_on_device)(self, method.__name__, X, offset)

    return predict
