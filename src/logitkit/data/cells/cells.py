"""A column before its type is known, from NumPy, pandas, polars or Arrow: numbers, or each distinct cell once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.options import Conventions
from logitkit.data.table import Kind, Label, Numbers, Ranking
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    import polars as pl

Place = Callable[[int], str]  # From a row's position to "line 14".
_LONGEST_QUOTE = 60
_BOOLEANS = (False, True)
_OBJECTS_SAMPLED = 1000
_WIDEST_RANGE = 4  # Of whole numbers, per row. Up to here, marking those that occur is quicker than hashing them.


@dataclass(frozen=True)
class Cells:
    """A dictionary-encoded column. Work on its distinct values is cheap, however many rows there are."""

    codes: np.ndarray  # Signed integers that index `values`, -1 where there is no cell.
    values: Sequence[Any]
    categorical: bool = False  # The input's own type says that these are labels.
    declared_order: bool = False
    ranking: Ranking = Ranking.NONE

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Cells:
        seen: dict[Any, int] = {None: -1}
        codes = np.array([seen.setdefault(cell, len(seen) - 1) for cell in cells], dtype=np.int32)
        return cls(codes, list(seen)[1:])

    @classmethod
    def joined(cls, pieces: Sequence[Cells], first: Sequence[Any] = ()) -> Cells:
        """The values begin with `first`, and the others follow as they appear."""
        seen = {cell: at for at, cell in enumerate(first)}
        codes = [
            piece.spread([seen.setdefault(cell, len(seen)) for cell in piece.values], -1, np.int32) for piece in pieces
        ]
        return cls(np.concatenate(codes), list(seen))

    @cached_property
    def counts(self) -> list[int]:
        """How many rows hold each value."""
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.values) + 1)[1:].tolist()

    def take(self, rows: np.ndarray | slice) -> Cells:
        """With only the values that these rows hold, unless a type declares them."""
        some = replace(self, codes=self.codes[rows])
        return some if self.declared_order else some.held()

    def held(self) -> Cells:
        """Without the values that no row holds."""
        held, codes = np.unique(np.append(self.codes, -1), return_inverse=True)
        return replace(self, codes=(codes[:-1] - 1).astype(np.int32), values=[self.values[at] for at in held[1:]])

    def spread(self, by_value: Sequence[Any], absent: float, dtype: Any) -> np.ndarray:
        """One entry for each row, from one for each value."""
        return np.array([*by_value, absent], dtype=dtype).take(self.codes)

    def first(self, among: Iterable[int], place: Place) -> tuple[str, str]:
        """The earliest cell that is one of some values, cut to fit a message, and where it is."""
        row = int(np.isin(self.codes, list(among)).argmax())
        text = str(self.values[self.codes[row]]).strip()
        return text[:_LONGEST_QUOTE] + ("…" if len(text) > _LONGEST_QUOTE else ""), place(row)


Raw = Numbers | Cells  # A column as a source gives it.


def is_absent(cell: Any) -> bool:
    """None, NaN, or the NA and NaT of pandas, told without importing it."""
    if isinstance(cell, (float, np.floating, Decimal, np.datetime64, np.timedelta64)):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def as_label(cell: Any) -> Label:
    if isinstance(cell, np.number | np.bool_ | np.str_):
        cell = cell.item()
    if isinstance(cell, float):
        return spellings.as_level(cell)
    return cell if isinstance(cell, str | int) else str(cell)


def covering_order(lists: Sequence[list[Any]]) -> list[Any]:
    """Of the categories that the pieces of a column list, the list that holds all the others. Empty if none does."""
    longest = max(lists, key=len, default=[])
    return longest if set(longest).issuperset(label for one in lists for label in one) else []


@dataclass(frozen=True)
class TextColumn:
    """A column while it is being read: its cells, their text, and the notes made about them."""

    name: str
    cells: Cells
    texts: Mapping[int, str]  # For each value that is not missing, by its position in `cells.values`.
    conventions: Conventions
    place: Place
    notes: list[str]

    def among_numbers(self) -> TextColumn:
        """Without the texts that mean missing in a column of numbers, though elsewhere they could be labels."""
        if self.conventions.literal:
            return self
        return replace(self, texts={at: t for at, t in self.texts.items() if not spellings.is_missing_number(t)})

    def written(self) -> dict[int, str]:
        """The texts of the cells that are text themselves."""
        return {at: text for at, text in self.texts.items() if isinstance(self.cells.values[at], str)}

    def all_booleans(self) -> bool:
        return bool(self.texts) and all(isinstance(self.cells.values[at], bool | np.bool_) for at in self.texts)

    def n_rows(self, among: Iterable[int]) -> int:
        return sum(self.cells.counts[at] for at in among)

    @property
    def for_categories(self) -> str:
        """Advice, to follow "For categories, "."""
        return "give the column a categorical type" if self.conventions.literal else f"write C({self.name})"

    @property
    def for_either(self) -> str:
        """Advice for numbers that could be amounts or codes."""
        option = f'use amounts=["{self.name}"] (--amounts {self.name})'
        amounts = "convert the column to numbers" if self.conventions.literal else option
        return f"For amounts, {amounts}. For categories, {self.for_categories}."

    def first(self, among: Iterable[int]) -> tuple[str, str]:
        return self.cells.first(among, self.place)

    def refuse(self, among: Iterable[int], problem: str) -> NoReturn:
        cell, where = self.first(among)
        raise InputError(f'Column "{self.name}" has "{cell}" in {where}, {problem}')


# One column of NumPy, pandas, polars or Arrow, as numbers or as cells, without a needless copy.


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
    return Cells(_as_codes(codes.cast(pl.Int32)), values.to_list())


def _as_codes(numbers: pl.Series) -> np.ndarray:
    """Filling takes polars a tenth of a millisecond, even with nothing to fill."""
    return (numbers.fill_null(-1) if numbers.has_nulls() else numbers).to_numpy()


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
    if ids := _from_close_integers(data):
        return ids
    values, codes = np.unique(data, return_inverse=True)
    return Cells(codes, list(values) if data.dtype.kind in "Mm" else values.tolist())


def _from_close_integers(data: np.ndarray) -> Cells | None:
    """Such as most ids and years. None for any other array."""
    if not (len(data) and np.can_cast(data.dtype, np.intp)):
        return None
    low, high = int(data.min()), int(data.max())
    if high - low > _WIDEST_RANGE * len(data):
        return None
    shifted, occurs = np.subtract(data, low, dtype=np.intp), np.zeros(high - low + 1, bool)
    occurs[shifted] = True
    codes = occurs.cumsum(dtype=np.int32) - 1
    return Cells(codes.take(shifted), (np.flatnonzero(occurs) + low).tolist())


def _from_pandas(data: Any, as_numbers: bool) -> Raw:
    import pandas as pd

    series = data if isinstance(data, pd.Series) else pd.Series(data)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        ranking = Ranking.of(dtype.ordered)
        return Cells(series.array.codes, dtype.categories.tolist(), True, declared_order=True, ranking=ranking)
    if isinstance(dtype, np.dtype) and (dtype.kind == "b" or (as_numbers and dtype.kind in "fiu")):
        return _from_sequence(series.to_numpy(), as_numbers)
    if dtype.kind == "b":
        truths = series.to_numpy(bool, na_value=False).view(np.int8)
        return Cells(np.where(series.isna(), -1, truths), _BOOLEANS)
    if as_numbers and dtype.kind in "fiu":
        return Numbers(series.to_numpy(np.float64, na_value=np.nan))
    if isinstance(dtype, np.dtype) and dtype.kind in "iu" and (ids := _from_close_integers(series.to_numpy())):
        return ids
    if (isinstance(dtype, np.dtype) and dtype.kind == "O") or getattr(dtype, "storage", "") == "python":
        return _from_objects(np.asarray(series), as_numbers)
    codes, values = series.factorize()
    return Cells(codes, values.tolist())


def _from_objects(objects: np.ndarray, as_numbers: bool) -> Raw:
    """Where equal labels are one object, as after `read_csv`, their addresses are quicker to hash."""
    import pandas as pd

    rows: np.ndarray | slice = slice(None)
    sample = _addresses(objects[:_OBJECTS_SAMPLED])
    if 2 * len(pd.unique(sample)) < len(sample):
        rows, addresses = pd.factorize(_addresses(objects))
        distinct = np.empty(len(addresses), np.intp)
        distinct[rows] = np.arange(len(objects))
        objects = objects[distinct]
    numeric = as_numbers and not any(isinstance(cell, str) for cell in objects[:1])
    if numeric and pd.api.types.infer_dtype(objects) in ("floating", "integer", "mixed-integer-float"):
        return Numbers(pd.Series(objects, dtype=object, copy=False).to_numpy(np.float64, na_value=np.nan)[rows])
    codes, values = pd.factorize(objects)
    return Cells(codes[rows], values.tolist())


def _addresses(objects: np.ndarray) -> np.ndarray:
    return np.frombuffer(objects.tobytes(), np.intp)


def _from_polars(series: pl.Series, as_numbers: bool) -> Raw:
    import polars as pl

    dtype = series.dtype
    if as_numbers and (dtype.is_numeric() or dtype == pl.Null):
        return Numbers(series.cast(pl.Float64).to_numpy())
    if dtype == pl.Boolean:
        return Cells(_as_codes(series.cast(pl.Int8)), _BOOLEANS)
    is_whole = dtype in (pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8)
    if is_whole and not series.has_nulls() and (ids := _from_close_integers(series.to_numpy())):
        return ids
    if isinstance(dtype, pl.Enum):
        codes = _as_codes(series.to_physical().cast(pl.Int32))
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
