"""The columns of a pandas, polars or Arrow frame as a matrix: floats in place, categories as codes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from logitkit.data.cells.cells import Cells
from logitkit.data.cells.columns import ColumnReader
from logitkit.data.cells.series import library_of, raw_column
from logitkit.data.options import LITERAL
from logitkit.data.table import Categories, Kind
from logitkit.fitting.inputs.arrays import require_real
from logitkit.fitting.inputs.layout import Coding, Layout
from logitkit.formula.terms import offer
from logitkit.matrices.building import SMALL_DESIGN, from_codes, from_parts, from_scipy
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.parts import Codes
from logitkit.runtime.errors import InputError, InputTypeError

Values: TypeAlias = "np.ndarray | sparse.csc_array | Categories"  # One column.


@dataclass(frozen=True, eq=False)
class Frame:
    data: Any
    library: str

    @classmethod
    def of(cls, X: Any) -> Frame | None:
        library = "" if type(X) is np.ndarray else library_of(X)
        return cls(X, library) if library and len(getattr(X, "shape", ())) == 2 else None

    def names(self) -> tuple[str, ...] | None:
        """None unless they are text, as scikit-learn has it."""
        header = self.data.column_names if self.library == "pyarrow" else self.data.columns
        names = tuple(header.tolist() if self.library == "pandas" else header)
        is_text = {isinstance(name, str) for name in names}
        if len(is_text) == 2:
            raise InputTypeError(
                "Feature names are only supported if all input features have string names, and only some "
                "of X's do. Use X.columns = X.columns.astype(str)."
            )
        return names if True in is_text else None

    def as_one_array(self) -> np.ndarray | None:
        """Numbers all at once, where that costs no copy or a small one. It saves a call for each column."""
        n, p = self.data.shape
        if self.library == "polars":
            plain = n * p <= SMALL_DESIGN and all(dtype.is_float() for dtype in self.data.dtypes)
            return self.data.to_numpy() if plain else None
        if self.library != "pandas":
            return None
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(self.data.dtypes)):
            return None
        if n * p <= SMALL_DESIGN:
            return self.data.to_numpy(np.float64)
        is_view = np.may_share_memory(self.data.iloc[:1].to_numpy(), self.data.iloc[:, 0].to_numpy())
        return self.data.to_numpy() if is_view else None

    def columns(self, layout: Layout, notes: list[str] | None = None) -> list[Values]:
        """At fit, `notes` is a list and the cells decide which columns are categories. Later the layout decides."""
        if self.library == "pandas":
            series = [column for _, column in self.data.items()]
        else:
            series = self.data.get_columns() if self.library == "polars" else self.data.columns
        kinds: list[Kind | None] = [None] * len(series)
        if notes is None:
            kinds, notes = ["categories" if coding else "numbers" for coding in layout.codings or kinds], []
        return [_values(column, layout.name(at), self.library, kinds[at], notes) for at, column in enumerate(series)]


def learn_codings(
    columns: Sequence[Values], penalised: np.ndarray, intercept: bool
) -> tuple[Coding | None, ...] | None:
    """A penalised category has a column for every level. Without an intercept, so has the first unpenalised one."""
    codings: list[Coding | None] = []
    for at, column in enumerate(columns):
        if not isinstance(column, Categories):
            codings.append(None)
            continue
        counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:]
        levels = tuple(level for level, count in zip(column.levels, counts, strict=True) if count or penalised[at])
        codings.append(Coding(levels, bool(penalised[at]) or not intercept))
        intercept = intercept or not penalised[at]
    return tuple(codings) if any(codings) else None


def assemble(columns: Sequence[Values], layout: Layout, n_rows: int, ignore_unknown: bool) -> Matrix:
    parts: list[Any] = [
        _codes(column, coding, layout.name(at), ignore_unknown) if coding else column
        for at, (column, coding) in enumerate(zip(columns, layout.codings or [None] * len(columns), strict=True))
    ]
    if any(map(sparse.issparse, parts)):
        return from_scipy(sparse.hstack([_as_sparse(part, n_rows) for part in parts], "csc", np.float64))
    # Boolean columns must not force a float64 copy of float32 ones.
    dtypes = {part.dtype for part in parts if isinstance(part, np.ndarray)}
    common = np.result_type(np.float32, *dtypes)
    return from_parts([p if isinstance(p, Codes) else p.astype(common, copy=False) for p in parts], n_rows)


def _values(series: Any, name: str, library: str, kind: Kind | None, notes: list[str]) -> Values:
    """Numbers in a NumPy or sparse type are read in place. All else goes through the reader that formulas use."""
    if library == "pandas" and kind != "categories":
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            require_real(dtype, f'Column "{name}"')
            return series.to_numpy()
        if getattr(dtype, "fill_value", None) == 0:
            stored, rows = series.array.sp_values, series.array.sp_index.to_int_index().indices
            return sparse.csc_array((stored, rows, [0, len(rows)]), shape=(len(series), 1))
    elif library == "polars" and kind != "categories" and series.dtype.is_float():
        return series.to_numpy()
    raw = raw_column(name, series, kind)
    if kind and isinstance(raw, Cells) and len(raw.codes) < len(raw.values):
        raw = raw.held()  # A few rows must not pay for thousands of declared levels.
    column = ColumnReader(name, kind, LITERAL).read(raw, "row {}".format, notes)
    if isinstance(column, Categories):
        return column
    is_flag = isinstance(raw, Cells) and all(isinstance(cell, bool) for cell in raw.values)
    return column.values.astype(np.float32) if is_flag else column.values


def _codes(column: Values, coding: Coding, name: str, ignore_unknown: bool) -> Codes:
    assert isinstance(column, Categories)
    missing, unknown = -2, -3
    found = [coding.column_of.get(level, unknown) for level in column.levels]
    codes = np.array([*found, missing], np.int32).take(column.codes)
    if codes.min() < -1:
        if missing in codes:
            raise InputError(
                f'X has a missing value (NaN) in row {np.argmax(codes == missing)}, column "{name}". '
                'Drop that row, or fill it with a level such as "unknown".'
            )
        if not ignore_unknown:
            label = column.levels[column.codes[row := np.argmax(codes == unknown)]]
            raise InputError(
                f'Column "{name}" has "{label}" in row {row}, a level that the fit did not see.'
                f'{offer(label, coding.levels)} With handle_unknown="ignore" it would add nothing to the logit.'
            )
        np.maximum(codes, -1, out=codes)
    return Codes(codes, coding.width)


def _as_sparse(part: Any, n_rows: int) -> sparse.csc_array:
    if isinstance(part, Codes):
        return from_codes([part], n_rows).to_scipy().tocsc()
    return part if sparse.issparse(part) else sparse.csc_array(part[:, None])


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise InputError(f'X has {count} columns named "{name}". Give each column its own name.')
