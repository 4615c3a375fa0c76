"""One column of NumPy, pandas, polars or Arrow, as numbers or as cells, without a needless copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from logitkit.data.cells.cells import Cells, Raw, covering_order
from logitkit.data.table import Kind, Numbers, Ranking
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    import polars as pl

_BOOLEANS = (False, True)
_OBJECTS_SAMPLED = 1000


def library_of(data: object) -> str:
    """Which table library an object comes from, found without importing any."""
    libraries = (cls.__module__.partition(".")[0] for cls in type(data).__mro__)
    return next((name for name in libraries if name in ("pandas", "polars", "pyarrow")), "")


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_column(data: object) -> bool:
    sized = isinstance(data, Sized) and not isinstance(data, str | bytes | set | frozenset | Mapping)
    return sized and getattr(data, "ndim", 1) == 1


def raw_column(name: str, data: Any, kind: Kind | None) -> Raw:
    """Numbers where the column's type is numeric and numbers will do, otherwise its cells."""
    if isinstance(data, Cells):
        return data
    convert = {"pandas": _from_pandas, "polars": _from_polars, "pyarrow": _from_arrow}
    try:
        return convert.get(library_of(data), _from_sequence)(data, kind in (None, "numbers"))
    except (TypeError, NotImplementedError, OverflowError) as error:
        raise InputError(
            f'Column "{name}" holds values that are neither numbers nor labels ({error}). Convert it first.'
        ) from error


def raw_cells(name: str, data: Any) -> Cells:
    return cast(Cells, raw_column(name, data, "categories"))


def polars_cells(series: pl.Series) -> Cells:
    import polars as pl

    from logitkit.data.polars_unstable import factorize_text

    if series.dtype == pl.String:
        codes, values = factorize_text(series)
    else:
        values = series.unique(maintain_order=True).drop_nulls()
        codes = series.replace_strict(values, pl.int_range(len(values), eager=True), default=None)
    return Cells(codes.cast(pl.Int32).fill_null(-1).to_numpy(), values.to_list())


def _from_sequence(data: Any, as_numbers: bool) -> Raw:
    if isinstance(data, np.ma.MaskedArray):
        data = data.tolist()
    if not isinstance(data, np.ndarray) or data.dtype.kind == "O":
        types = set(map(type, data))
        if as_numbers and types <= {int, float, np.float64, np.int64, type(None)}:
            return Numbers(np.array(list(data), dtype=np.float64))
        return Cells.of(data)
    if data.dtype.kind == "b":
        return Cells(data.view(np.int8), _BOOLEANS)
    if data.dtype.kind in "fiu" and as_numbers:
        return Numbers(data.astype(np.float64, copy=False))
    if data.dtype.kind in "UST":
        return Cells.of((data.astype(str) if data.dtype.kind == "S" else data).tolist())
    values, codes = np.unique(data, return_inverse=True)
    return Cells(codes, list(values) if data.dtype.kind in "Mm" else values.tolist())


def _from_pandas(data: Any, as_numbers: bool) -> Raw:
    import pandas as pd

    series = data if isinstance(data, pd.Series) else pd.Series(data)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        ranking = Ranking.of(dtype.ordered)
        return Cells(series.array.codes, dtype.categories.tolist(), True, declared_order=True, ranking=ranking)
    if dtype.kind == "b":
        truths = series.to_numpy(bool, na_value=False).view(np.int8)
        return Cells(np.where(series.isna(), -1, truths), _BOOLEANS)
    if as_numbers and dtype.kind in "fiu":
        if isinstance(dtype, np.dtype):
            return Numbers(series.to_numpy().astype(np.float64, copy=False))
        return Numbers(series.to_numpy(np.float64, na_value=np.nan))
    if (isinstance(dtype, np.dtype) and dtype.kind == "O") or getattr(dtype, "storage", "") == "python":
        return _from_objects(np.asarray(series), as_numbers)
    codes, values = series.factorize()
    return Cells(codes, values.tolist())


def _from_objects(objects: np.ndarray, as_numbers: bool) -> Raw:
    """Where equal labels are one object, as after `read_csv`, their addresses are quicker to hash."""
    import pandas as pd

    rows: np.ndarray | slice = slice(None)
    if 2 * len(set(map(id, objects[:_OBJECTS_SAMPLED]))) < min(len(objects), _OBJECTS_SAMPLED):
        rows, addresses = pd.factorize(np.frombuffer(objects.tobytes(), np.intp))
        distinct = np.empty(len(addresses), np.intp)
        distinct[rows] = np.arange(len(objects))
        objects = objects[distinct]
    series = pd.Series(objects, dtype=object, copy=False)
    numeric = as_numbers and not any(isinstance(cell, str) for cell in objects[:1])
    if numeric and pd.api.types.infer_dtype(series) in ("floating", "integer", "mixed-integer-float"):
        return Numbers(series.to_numpy(np.float64, na_value=np.nan)[rows])
    codes, values = series.factorize()
    return Cells(codes[rows], values.tolist())


def _from_polars(series: pl.Series, as_numbers: bool) -> Raw:
    import polars as pl

    dtype = series.dtype
    if as_numbers and (dtype.is_numeric() or dtype == pl.Null):
        return Numbers(series.cast(pl.Float64).to_numpy())
    if dtype == pl.Boolean:
        return Cells(series.cast(pl.Int8).fill_null(-1).to_numpy(), _BOOLEANS)
    if isinstance(dtype, pl.Enum):
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Cells(codes, dtype.categories.to_list(), categorical=True, declared_order=True, ranking=Ranking.IMPLIED)
    if dtype in (pl.Categorical, pl.Null):
        return replace(polars_cells(series.cast(pl.String)), categorical=True)
    if dtype.is_nested() or dtype == pl.Object:
        return Cells.of(series.to_list())
    return polars_cells(series)


def _from_arrow(data: Any, as_numbers: bool) -> Raw:
    if hasattr(data.type, "index_type"):  # A dictionary, whose order polars would forget.
        return _from_dictionaries(data.chunks if hasattr(data, "chunks") else [data], data.type.ordered)
    import polars as pl

    return _from_polars(pl.Series(data), as_numbers)


def _from_dictionaries(chunks: Sequence[Any], ordered: bool) -> Cells:
    """Arrow's own merge appends each chunk's new labels, which would make up an order."""
    pieces = [Cells(c.indices.cast("int32").fill_null(-1).to_numpy(), c.dictionary.to_pylist()) for c in chunks]
    order = covering_order([list(piece.values) for piece in pieces])
    cells = Cells.joined(pieces or [Cells.of([])], order)
    ranking = Ranking.LOST if ordered and not order else Ranking.of(ordered)
    return replace(cells, categorical=True, declared_order=True, ranking=ranking)
