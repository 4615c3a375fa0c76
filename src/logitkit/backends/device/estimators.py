"""Fitting and predicting where a CuPy, PyTorch or other array-API array lives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitkit.backends.device.arrays import Device, Resident, on_host, to_host
from logitkit.backends.device.likelihood import DeviceLikelihood, log_probabilities
from logitkit.backends.device.matrix import DeviceMatrix
from logitkit.backends.device.source import BLOCK_VALUES, DeviceBlock, DeviceSource
from logitkit.fitting.inputs.arrays import is_on_device, require_table_shape, require_width
from logitkit.fitting.inputs.features import (
    Features,
    Target,
    bad_value,
    numeric_features,
    read_offset,
    read_target,
    require_offset_allowed,
)
from logitkit.fitting.inputs.labels import PLAUSIBLE_CLASSES, weigh_classes
from logitkit.fitting.problem import Problem
from logitkit.fitting.softmax.fitter import SoftmaxFitter
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class DeviceProblem(Problem):
    source: DeviceSource

    @property
    def plain_fitter(self) -> SoftmaxFitter:
        on_host = super().plain_fitter
        assert isinstance(on_host, SoftmaxFitter)
        return replace(on_host, likelihood=DeviceLikelihood(self.source.device, on_host.likelihood))


def read_on_device(data: Any, class_weight: Any, centred: bool) -> tuple[Features, Target, DeviceSource]:
    """`data` holds X, y, the weights and the offset. Only X need be on the device."""
    X = _matrix(data[0])
    n, p = X.shape
    target = _target_in_place(X.device, n, data.y, data.sample_weight, data.offset, class_weight)
    if target is None:
        y, weight, offset = map(on_host, data[1:])
        target = read_target(y, n, weight, offset, class_weight)
    y, offset = target.outcome.y, target.outcome.offset
    outcome = Outcome(*(_resident(X.device, values) for values in (y, target.outcome.weights(), offset)))
    weighted = data.sample_weight is not None or class_weight is not None
    centre = np.nan_to_num(X.typical_values(), posinf=0, neginf=0) if centred else np.zeros(p)
    source = DeviceSource(
        X.device, DeviceBlock(X.centred(centre) if centred else X, outcome), centre, len(target.classes), weighted
    )
    # The features are read only to name a bad value, which is done on the host.
    return numeric_features(X.for_host()), target, source


def predict_on_device(estimator: Any, method: str, X: Any, offset: Any) -> Any:
    """What a linear classifier's method of this name gives, as an array on X's device."""
    coef, intercept = estimator._dense_coef(), np.asarray(estimator.intercept_)
    matrix, pieces = _matrix(X), []
    device, (n, p) = matrix.device, matrix.shape
    require_width(p, coef.shape[1])
    shift = _in_place(device, offset, n) if len(coef) == 1 else None
    shift = _resident(device, read_offset(on_host(offset), n, len(coef)) if shift is None else shift)
    for rows in tiles(n, len(coef), BLOCK_VALUES, fewest_rows=1):
        with np.errstate(over="ignore", invalid="ignore"):
            logits = matrix.rows(rows).times(coef) + intercept.reshape(-1, 1)
        if not device.xp.all(device.xp.isfinite(logits.array)):
            raise bad_value(numeric_features(matrix.for_host()))
        pieces.append(_finish(method, device, (logits + shift[rows] if shift.size else logits).array))
    found = device.xp.concat(pieces)
    return _labels_at(device, estimator.classes_, found) if method == "predict" else found


def _finish(method: str, device: Device, logits: Any) -> Any:
    """From logits, (n_logits, n), to what the method returns for those n rows."""
    xp, two = device.xp, logits.shape[0] == 1
    if method == "decision_function":
        return logits[0, :] if two else logits.T
    if method == "predict":
        return xp.astype(logits[0, :] > 0, xp.int64) if two else xp.argmax(logits, axis=0)
    logarithms = log_probabilities(device, logits).T
    return logarithms if method == "predict_log_proba" else xp.exp(logarithms)


def _labels_at(device: Device, classes: np.ndarray, positions: Any) -> Any:
    """On the device if they are numbers. No device holds text."""
    if classes.dtype.kind not in "biuf":
        return classes.take(to_host(positions))
    return device.xp.take(device.xp.asarray(classes.copy(), device=device.place), positions)


def _matrix(X: Any) -> DeviceMatrix:
    require_table_shape(tuple(X.shape))
    if "sparse" in str(getattr(X, "layout", "")) or hasattr(X, "nnz"):
        raise InputError("X is sparse, and only dense arrays are fitted on a device. Use a SciPy sparse matrix.")
    device = Device.of(X)
    if device.xp.isdtype(X.dtype, "complex floating"):
        raise InputError("Complex data not supported: X must hold real numbers.")
    return DeviceMatrix(device, device.put(X, X.dtype))


def _target_in_place(
    device: Device, n: int, y: Any, sample_weight: Any, offset: Any, class_weight: Any
) -> Target | None:
    """None for labels on the host, and for anything unusual, which `read_target` then accepts or explains."""
    xp, values = device.xp, _in_place(device, y, n)
    weight = xp.ones(n, dtype=xp.float64, device=device.place) if sample_weight is None else None
    weight = _in_place(device, sample_weight, n) if weight is None else weight
    shift = ABSENT if offset is None else _in_place(device, offset, n)
    if values is None or weight is None or shift is None:
        return None
    whole = xp.all(values == xp.round(values)) & xp.all(weight >= 0)
    is_sound, low, high = device.fetch(whole, xp.min(values), xp.max(values))
    if not is_sound:
        return None
    distinct = device.put(np.array([low, high])) if high == low + 1 else xp.sort(xp.unique_values(values))
    count = distinct.shape[0]
    if count > max(PLAUSIBLE_CLASSES, n / 2):
        return None
    keeps_type = xp.isdtype(y.dtype, ("bool", "integral", xp.float32))
    classes, codes = (
        to_host(xp.astype(distinct, y.dtype) if keeps_type else distinct),
        xp.searchsorted(distinct, values),
    )
    runs = (slice(*rows.indices(n)) for rows in tiles(n, count, BLOCK_VALUES, fewest_rows=1))
    totals = sum(xp.sum(device.cast(distinct[:, None] == values[rows]) * weight[rows], axis=1) for rows in runs)
    totals, factors = weigh_classes(classes, to_host(totals), class_weight)
    require_offset_allowed(offset, count)
    if factors is not None:
        weight = weight * xp.take(device.put(factors), codes)
    return Target(Outcome(*(_resident(device, v) for v in (codes, weight, shift))), classes, totals)


def _in_place(device: Device, values: Any, n: int) -> Any:
    """A finite float64 for each row if they are on this device, and otherwise None."""
    if not is_on_device(values) or tuple(values.shape) != (n,) or Device.of(values) != device:
        return None
    floats = device.put(values)
    return floats if device.xp.all(device.xp.isfinite(floats)) else None


def _resident(device: Device, values: Any) -> Any:
    return Resident(device, device.put(values)) if values.shape[0] else ABSENT
