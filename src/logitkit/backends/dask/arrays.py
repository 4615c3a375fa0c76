"""Fitting and predicting on a Dask array, or a Dask frame of numbers, whose chunks stay on their workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from logitkit.backends.dask.parts import DaskParts, dask
from logitkit.data.cells.cells import is_dask
from logitkit.fitting.inputs.arrays import (
    as_array,
    as_floats,
    per_row,
    require_length,
    require_table_shape,
    require_width,
)
from logitkit.fitting.inputs.features import (
    Features,
    Target,
    bad_value,
    not_finite,
    numeric_features,
    require_offset_allowed,
    with_class_weights,
)
from logitkit.fitting.inputs.labels import class_totals, read_labels, read_weights, require_given, weigh_classes
from logitkit.matrices.building import from_array
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.partitioned import Drawn, PartitionedSource, draw_by_class, sampling_rate
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.runtime.errors import InputError, import_extra

da = import_extra("dask.array", "dask")


class Chunk(NamedTuple):
    """Checked rows. Their y indexes the chunk's own classes."""

    block: Block
    classes: np.ndarray
    totals: np.ndarray


class ChunkScan(NamedTuple):
    totals: list[tuple[np.ndarray, np.ndarray]]  # Each chunk's classes, and their weights.
    drawn: Drawn  # Each sample holds X, labels, weights and offsets.


def read_distributed(
    data: Any, class_weight: Any, centred: bool, family: str | None
) -> tuple[Features, Target, PartitionedSource]:
    """`data` holds X, y, the weights and the offset. The features and outcome returned are a sample's."""
    require_given(data[1])
    data = _read_once(data)
    X, names = _rows(data[0])
    n, p = X.shape
    arrays = [X, *(_like_rows(v, name, X) for v, name in zip(data[1:], ("y", "sample_weight", "offset"), strict=True))]
    columns = [[None] * X.numblocks[0] if a is None else a.to_delayed().ravel() for a in arrays]
    starts, bundle = np.cumsum([0, *X.chunks[0]]).tolist(), dask.delayed(_together, pure=False)
    kept = np.flatnonzero(X.chunks[0])
    spread = DaskParts.on_current_cluster([bundle(starts[k], *(c[k] for c in columns)) for k in kept])
    chunks = spread.map(partial(_checked, names, family))
    scanned = chunks.sum(partial(_scan, sampling_rate(n, p)))

    classes, totals = _classes(scanned.totals)
    require_offset_allowed(data[3], len(classes), family)
    totals, factors = weigh_classes(classes, totals, class_weight)

    values, labels, weight, offset = map(np.concatenate, zip(*scanned.drawn.samples, strict=True))
    outcome = _outcome(Outcome(ABSENT, weight, offset), classes.searchsorted(labels), factors)
    sample, encode = Block(from_array(values), outcome), partial(_blocks, classes, factors)
    source = PartitionedSource.of(chunks, encode, scanned.drawn, MemorySource.of(sample, centred), p)
    return numeric_features(sample.X, names), Target(outcome, classes, totals), source


def predict_lazily(predict: Callable[[Any, Any], np.ndarray], X: Any, offset: Any, width: int) -> Any:
    """A Dask array of what `predict(rows, offsets)` gives for each chunk."""
    names = list(X.columns) if hasattr(X, "columns") else None
    X, _ = _rows(X)
    require_width(X.shape[1], width)
    work = partial(_predict_chunk, predict, names)
    like = work(np.zeros((1, width)), None if offset is None else np.zeros(1))[:0]
    offset, axes = _like_rows(offset, "offset", X), "ikl"[: like.ndim]
    arguments = X, "ij", offset, None if offset is None else "i"
    new_axes = dict(zip(axes[1:], like.shape[1:], strict=True))
    return da.blockwise(
        partial(_unless_empty, work, like), axes, *arguments, new_axes=new_axes, concatenate=True, meta=like
    )


def _predict_chunk(predict: Callable[[Any, Any], np.ndarray], names: Any, X: Any, offset: Any) -> np.ndarray:
    if names is not None:
        import pandas as pd

        X = pd.DataFrame(X, columns=names, copy=False)
    return predict(X, offset)


def _unless_empty(work: Callable[[Any, Any], np.ndarray], like: np.ndarray, X: Any, offset: Any) -> np.ndarray:
    return work(X, offset) if len(X) else like


def _read_once(given: Sequence[Any]) -> list[Any]:
    """Counting the rows of a partition computes it, so collections of unknown length are persisted, together."""
    unknown = [is_dask(v) and (hasattr(v, "to_dask_array") or np.isnan(v.shape).any()) for v in given]
    kept = iter(dask.persist(*compress(given, unknown)))
    return [next(kept) if persisted else values for values, persisted in zip(given, unknown, strict=True)]


def _rows(X: Any) -> tuple[Any, tuple[str, ...] | None]:
    """As an array whose chunks hold whole rows, and its columns' names if they are text."""
    names = None
    if hasattr(X, "columns"):
        for name, dtype in X.dtypes.items():
            if dtype.kind not in "biuf":
                raise InputError(
                    f'Column "{name}" of the Dask frame holds {dtype}, and an estimator takes only numbers from '
                    "one. For categories, use logitkit.fit with a formula."
                )
        names = tuple(X.columns) if all(isinstance(name, str) for name in X.columns) else None
        X = X.astype(np.float64)
    X = _with_lengths(X)
    require_table_shape(X.shape)
    if not isinstance(X._meta, np.ndarray):
        raise InputError("The chunks of a Dask array must be NumPy arrays: not sparse, and not on a GPU.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1}), names


def _like_rows(values: Any, name: str, X: Any) -> Any:
    """A value for each row, as a Dask array in the same chunks as X."""
    if values is None:
        return None
    values = _with_lengths(values) if is_dask(values) else as_array(values, name)
    if not values.ndim and name != "y":
        return da.full(X.shape[0], values.item(), chunks=X.chunks[:1])
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"{name} must have one value for each row, but has the shape {values.shape}.")
    require_length(len(values), name, X.shape[0])
    return values.rechunk(X.chunks[:1]) if is_dask(values) else da.from_array(values, X.chunks[:1], name=False)


def _with_lengths(values: Any) -> Any:
    if hasattr(values, "to_dask_array"):
        plain = values.ndim > 1 or isinstance(values.dtype, np.dtype)
        return (values if plain else values.astype(object)).to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def _together(*values: Any) -> tuple[Any, ...]:
    return values


def _checked(names: tuple[str, ...] | None, family: str | None, _: int, given: tuple[Any, ...]) -> Chunk:
    start, values, y, weight, offset = given
    with _in_chunk(start):
        X, n = from_array(as_floats(as_array(values, "X"), "X")), len(values)
        if not_finite(X, np.ones(X.shape[1], bool)).any():
            raise bad_value(numeric_features(X, names))
        labels = read_labels(np.asarray(y), n, family=family)
        weight = read_weights(weight, n, all_rows=False)
        outcome = Outcome(labels.codes, weight, ABSENT if offset is None else per_row(offset, "offset", n))
    return Chunk(Block(X, outcome, start), labels.classes, class_totals(labels, weight))


@contextmanager
def _in_chunk(start: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not start:
            raise
        raise type(error)(f"Counting from row {start}, where a chunk begins: {error}") from None


def _scan(rate: float, chunk: Chunk) -> ChunkScan:
    block, classes, totals = chunk

    def take(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        X, outcome, *_ = block.take(rows)
        return np.ascontiguousarray(X.to_array()), classes[outcome.y.astype(np.intp)], outcome.weight, outcome.offset

    drawn = draw_by_class(take, block.outcome.y, block.outcome.weights(), rate, block.start)
    return ChunkScan([(classes, totals)], drawn)


def _classes(found: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    labels, totals = map(np.concatenate, zip(*found, strict=True))
    classes, positions = np.unique(labels, return_inverse=True)
    return classes, np.bincount(positions, totals)


def _outcome(outcome: Outcome, codes: np.ndarray, factors: np.ndarray | None) -> Outcome:
    return with_class_weights(outcome._replace(y=codes.astype(np.float64, copy=False)), factors)


def _blocks(classes: np.ndarray, factors: np.ndarray | None, _: int, chunk: Chunk) -> list[Block]:
    X, outcome = chunk.block[:2]
    codes = classes.searchsorted(chunk.classes).take(outcome.y.astype(np.intp))
    return [Block(X, _outcome(outcome, codes, factors))]
