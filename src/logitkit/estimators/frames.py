"""The columns of a pandas, polars or Arrow frame as a matrix: floats where they lie, categories as codes."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias

import numpy as np
from scipy import sparse

from logitkit.errors import InputError, InputTypeError
from logitkit.estimators.arrays import require_real
from logitkit.estimators.layout import Coding, Layout
from logitkit.formula.levels import offer
from logitkit.matrices.building import SMALL_DESIGN, from_parts, from_scipy
from logitkit.matrices.categorical import from_codes
from logitkit.matrices.matrix import Matrix
from logitkit.matrices.parts import Codes
from logitkit.tables import spellings
from logitkit.tables.cells import Cells, as_label, is_absent
from logitkit.tables.columns import FEW_NUMBERS, STRAY_SHARE
from logitkit.tables.series import library_of, raw_column
from logitkit.tables.table import Numbers

Values: TypeAlias = "np.ndarray | sparse.csc_array | Cells"  # One column: numbers, or cells of any kind.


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

    def columns(self, layout: Layout) -> list[Values]:
        if self.library == "pandas":
            series = [column for _, column in self.data.items()]
        else:
            series = self.data.get_columns() if self.library == "polars" else self.data.columns
        return [_values(column, layout.name(at), self.library) for at, column in enumerate(series)]


def learn_codings(
    columns: Sequence[Values], layout: Layout, penalised: np.ndarray, intercept: bool
) -> tuple[Coding | None, ...] | None:
    """A penalised category has a column for every level. So has one that stands in for the intercept."""
    codings: list[Coding | None] = []
    for at, column in enumerate(columns):
        if not isinstance(column, Cells) or not _holds_labels(column, layout.name(at)):
            codings.append(None)
            continue
        levels = [
            as_label(value)
            for value, count in zip(column.values, column.counts, strict=True)
            if not is_absent(value) and (count or penalised[at])
        ]
        if not column.declared_order:
            levels.sort(key=lambda level: (isinstance(level, str), level))
        codings.append(Coding(tuple(levels), bool(penalised[at]) or not intercept))
        intercept = intercept or not penalised[at]
    return tuple(codings) if any(codings) else None


def assemble(columns: Sequence[Values], layout: Layout, n_rows: int, ignore_unknown: bool) -> Matrix:
    parts = [
        _codes(column, coding, layout.name(at), ignore_unknown) if coding else _numbers(column, layout.name(at))
        for at, (column, coding) in enumerate(zip(columns, layout.codings or [None] * len(columns), strict=True))
    ]
    if any(map(sparse.issparse, parts)):
        return from_scipy(sparse.hstack([_as_sparse(part, n_rows) for part in parts], "csc", np.float64))
    # Flags beside float32 columns must not make a float64 copy of those.
    dtypes = {part.dtype for part in parts if isinstance(part, np.ndarray)}
    common = np.result_type(np.float32, *dtypes)
    return from_parts([p if isinstance(p, Codes) else p.astype(common, copy=False) for p in parts], n_rows)


def _values(series: Any, name: str, library: str) -> Values:
    if library == "pandas":
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            require_real(dtype, f'Column "{name}"')
            return series.to_numpy()
        if getattr(dtype, "fill_value", None) == 0:
            stored, rows = series.array.sp_values, series.array.sp_index.to_int_index().indices
            return sparse.csc_array((stored, rows, [0, len(rows)]), shape=(len(series), 1))
    elif library == "polars" and series.dtype.is_float():
        return series.to_numpy()
    raw = raw_column(name, series, None)
    return raw.values if isinstance(raw, Numbers) else raw


def _holds_labels(cells: Cells, name: str) -> bool:
    """Numbers written as text are numbers, as in scikit-learn, unless a leading zero marks them as codes."""
    if cells.categorical:
        return True
    present = {at: cell for at, cell in enumerate(cells.values) if not is_absent(cell)}
    words = [at for at, cell in present.items() if isinstance(cell, str) and _number(cell) is None]
    if not words:
        return any(isinstance(cell, str) and spellings.is_code(cell) for cell in present.values())
    if others := [at for at, cell in present.items() if not isinstance(cell, str | numbers.Real)]:
        _refuse(cells, others, name, "which is neither a number nor a label. Convert it first.")
    if all(spellings.is_date(present[at]) for at in words):
        _refuse(cells, words, name, f"which is a date. Turn it into a number. {_FOR_CATEGORIES}")
    few_words = sum(cells.counts[at] for at in words) <= STRAY_SHARE * len(cells.codes)
    return len(present) - len(words) <= (0 if few_words else max(len(words), FEW_NUMBERS))


_FOR_CATEGORIES = "For categories, give the column a categorical type before the fit."


def _number(cell: Any) -> float | None:
    if is_absent(cell):
        return np.nan
    try:
        return float(cell) if isinstance(cell, str | numbers.Real | Decimal | np.bool_) else None
    except ValueError:
        return None


def _numbers(column: Values, name: str) -> Any:
    if not isinstance(column, Cells):
        return column
    values = [_number(cell) for cell in column.values]
    if words := [at for at, value in enumerate(values) if value is None and column.counts[at]]:
        _refuse(column, words, name, f"where a number should be. Correct the cell. {_FOR_CATEGORIES}")
    is_flag = all(isinstance(cell, bool) for cell in column.values)
    return column.spread(values, np.nan, np.float32 if is_flag else np.float64)


def _codes(column: Values, coding: Coding, name: str, ignore_unknown: bool) -> Codes:
    if not isinstance(column, Cells):
        dense = column if isinstance(column, np.ndarray) else column.toarray().ravel()
        values, codes = np.unique(dense, return_inverse=True)
        column = Cells(codes, values.tolist())
    elif len(column.codes) < len(column.values):  # A few rows must not pay for thousands of declared levels.
        column = Cells.of(column.values[code] if code >= 0 else None for code in column.codes)
    missing, unknown = -2, -3
    found = [missing if is_absent(c) else coding.column_of.get(as_label(c), unknown) for c in column.values]
    codes = column.spread(found, missing, np.int32)
    if codes.min() < -1:
        if missing in codes:
            raise InputError(
                f'X has a missing value (NaN) in row {np.argmax(codes == missing)}, column "{name}". '
                'Drop that row, or fill it with a level such as "unknown".'
            )
        if not ignore_unknown:
            at = column.codes[np.argmax(codes == unknown)]
            advice = 'With handle_unknown="ignore" it would add nothing to the logit.'
            nearest = offer(as_label(column.values[at]), coding.levels)
            _refuse(column, [at], name, f"a level that the fit did not see.{nearest} {advice}")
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


def _refuse(cells: Cells, among: list[int], name: str, problem: str) -> NoReturn:
    cell, where = cells.first(among, "row {}".format)
    raise InputError(f'Column "{name}" has "{cell}" in {where}, {problem}')
