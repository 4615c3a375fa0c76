"""A pandas, polars or Arrow frame as one array, or else as a table whose numbers stay in place."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from logitkit.data.cells.cells import Cells, library_of, raw_column
from logitkit.data.cells.columns import ColumnReader
from logitkit.data.options import LITERAL
from logitkit.data.table import Column, Kind, Numbers, Table
from logitkit.fitting.inputs.arrays import require_real, require_table_shape
from logitkit.formula.design import Design, numbered
from logitkit.matrices.building import SMALL_DESIGN
from logitkit.runtime.errors import InputError, InputTypeError

FEW_SERIES = 50  # Making fewer takes pandas less time than picking out the floats.
CHEAP_COPY = 2**20  # So many floats take 8 MB.


@dataclass(frozen=True, eq=False)
class Frame:
    data: Any
    library: str
    shape: tuple[int, int]
    names: tuple[str, ...] | None  # None unless they are text, as scikit-learn has it.

    @classmethod
    def of(cls, X: Any) -> Frame | None:
        library = "" if type(X) is np.ndarray else library_of(X)
        shape: Any = getattr(X, "shape", ()) if library else ()
        if len(shape) != 2:
            return None
        header = X.column_names if library == "pyarrow" else X.columns
        names = tuple(header.tolist() if library == "pandas" else header)
        is_text = {isinstance(name, str) for name in names}
        if len(is_text) == 2:
            raise InputTypeError(
                "Feature names are only supported if all input features have string names, and only some "
                "of X's do. Use X.columns = X.columns.astype(str)."
            )
        require_table_shape(shape)
        return cls(X, library, shape, names if True in is_text else None)

    def require_distinct_names(self) -> None:
        if self.names and len(set(self.names)) < len(self.names):
            name, count = Counter(self.names).most_common(1)[0]
            raise InputError(f'X has {count} columns named "{name}". Give each column its own name.')

    def as_one_array(self) -> np.ndarray | None:
        """Numbers all at once, where that costs no copy or a small one. It saves a call for each column."""
        n, p = self.shape
        if self.library == "polars":
            plain = n * p <= SMALL_DESIGN and all(dtype.is_float() for dtype in self.data.dtypes)
            return self.data.to_numpy() if plain else None
        if self.library != "pandas":
            return None
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(self.data.dtypes.values)):
            return None
        if n * p <= SMALL_DESIGN:
            return self.data.to_numpy(np.float64)
        is_view = np.may_share_memory(self.data.iloc[:1].to_numpy(), self.data.iloc[:, 0].to_numpy())
        return self.data.to_numpy() if is_view else None

    def as_table(self, design: Design | None = None) -> Table:
        """A fitted design names the columns by position, and says which are categories. Otherwise the cells do."""
        series = self._series()
        kinds: dict[str, Kind | None]
        if design is None:
            kinds = dict.fromkeys(self.names or numbered(len(series)))
        else:
            kinds = {name: "categories" if name in design.levels else "numbers" for name in design.variables}
        notes: list[str] = []
        columns = {
            name: self._column(own, name, kind, notes) for own, (name, kind) in zip(series, kinds.items(), strict=True)
        }
        return Table(columns, range(self.shape[0]), notes=tuple(notes))

    def _series(self) -> list[Any]:
        """The columns. pandas takes longer to make a Series than to copy a short one, so many floats come as arrays."""
        if self.library != "pandas":
            return self.data.get_columns() if self.library == "polars" else self.data.columns
        if self.shape[1] < FEW_SERIES or self.shape[0] * self.shape[1] > CHEAP_COPY:
            return [column for _, column in self.data.items()]
        is_float = (self.data.dtypes == np.float64).to_numpy()
        floats, others = iter(self.data.loc[:, is_float].to_numpy().T), self.data.loc[:, ~is_float].items()
        return [next(floats) if chosen else next(others)[1] for chosen in is_float.tolist()]

    def _column(self, series: Any, name: str, kind: Kind | None, notes: list[str]) -> Column:
        """Numbers in a NumPy or sparse type keep it. All else goes through the reader that formulas use."""
        if self.library == "pandas" and kind != "categories":
            dtype = series.dtype
            if isinstance(dtype, np.dtype) and dtype.kind != "O":
                require_real(dtype, f'Column "{name}"')
                return Numbers(series if type(series) is np.ndarray else series.values)
            if getattr(dtype, "fill_value", None) == 0:
                stored, rows = series.array.sp_values, series.array.sp_index.to_int_index().indices
                return Numbers(sparse.csc_array((stored, rows, [0, len(rows)]), shape=(len(series), 1)))
        elif self.library == "polars" and kind != "categories" and series.dtype.is_float():
            return Numbers(series.to_numpy())
        raw = raw_column(name, series, kind)
        if kind and isinstance(raw, Cells) and len(raw.codes) < len(raw.values):
            raw = raw.held()  # A few rows must not pay for thousands of declared levels.
        column = ColumnReader(name, kind, LITERAL).read(raw, "row {}".format, notes)
        if isinstance(column, Numbers) and isinstance(raw, Cells) and all(type(cell) is bool for cell in raw.values):
            return Numbers(column.values.astype(np.float32))
        return column
