"""Sending an X that is on a Dask cluster or a device to the code for it, which is imported only then."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.errors import InputError
from logitkit.fitting.problem import Problem
from logitkit.runtime.devices import is_on_device, to_host
from logitkit.tables.series import is_dask

if TYPE_CHECKING:
    from logitkit.estimators.inputs import Features, Target
    from logitkit.sources.source import Source

DLPACK_CPU = 1


def is_elsewhere(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_dask(X) or is_on_device(X))


def read_elsewhere(
    data: Any, class_weight: Any, centred: bool
) -> tuple[Features, Target, Source, Callable[..., Problem]]:
    """With what makes the problem that suits the source."""
    if is_dask(data.X):
        from logitkit.estimators.distributed import read_distributed

        return *read_distributed(data, class_weight, centred), Problem
    from logitkit.estimators.device import DeviceProblem, read_on_device

    return *read_on_device(data, class_weight, centred), DeviceProblem


def require_here(X: Any) -> None:
    """Rather than gather a cluster's rows, or copy a GPU's, without being asked."""
    if is_elsewhere(X) and (is_dask(X) or X.__dlpack_device__()[0] != DLPACK_CPU):
        where = "a Dask collection" if is_dask(X) else "on a device"
        raise InputError(
            f"X is {where}, and only LogisticRegression is fitted where the rows are. "
            "Use that, or give this a NumPy array."
        )


def on_host(values: Any) -> Any:
    return values.compute() if is_dask(values) else to_host(values) if is_on_device(values) else values


def anywhere(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a linear classifier's methods of prediction: the answer is made, and left, where X is."""

    @wraps(method)
    def predict(self: Any, X: Any, offset: Any = None) -> Any:
        if not is_elsewhere(X):
            return method(self, X, offset)
        self._require_fitted()
        if getattr(getattr(self, "_layout", None), "codings", None):
            raise InputError("The fit had categorical columns, so X must be a pandas or polars frame.")
        if is_dask(X):
            from logitkit.estimators.distributed import predict_lazily

            return predict_lazily(getattr(self, method.__name__), X, offset, self.coef_.shape[-1])
        from logitkit.estimators.device import predict_on_device

        return predict_on_device(self, method.__name__, X, offset)

    return predict
