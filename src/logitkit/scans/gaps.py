"""Missing values in a block of columns. Integers have no NaN, so genotypes mark their gaps with a code."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitkit.runtime.errors import InputError

BED_READER_CODE = -127
# Each of these could also be a number.
LOW_CODES = (-1, -9, -99, -128, -999, -9999)
HIGH_CODES = (9, 99, 255, 999)
MOST_ALLELES = 2
MOST_GAPS = 0.1  # Studies drop a variant that misses a larger share of its values.


def with_gaps_marked(values: np.ndarray, code: float | None, names: pd.Index) -> np.ndarray:
    """A block as `fit_each` takes it. `code` stands for a missing value, and is looked for if it is None."""
    gaps = None if code is None else values == float(code)  # In the values' own precision.
    values = np.ascontiguousarray(values, np.int8 if values.dtype in (np.int8, bool) else float)
    negative, is_small = values < 0, values.dtype == np.int8
    if gaps is None:
        _refuse_high_code(values, names)
        if not negative.any():
            return values
        gaps = values == BED_READER_CODE
        if not (is_small and values.max() <= MOST_ALLELES and np.array_equal(gaps, negative)):
            gaps &= _coded(values, names)[:, None]
    is_marked = np.array_equal(gaps, negative) if is_small else not gaps.any()
    return values if is_marked else np.where(gaps, np.nan, values)


def _coded(values: np.ndarray, names: pd.Index) -> np.ndarray:
    """Which columns have one code beside values from 0 to 2. Any code but bed-reader's is refused."""
    lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    if lowest.min() == -2 and highest.max() <= MOST_ALLELES:  # A scale from −2 to 2, as copy numbers have.
        return np.zeros(len(values), bool)
    coded = np.isin(lowest, (BED_READER_CODE, *LOW_CODES)) & (highest <= MOST_ALLELES)
    some = values[coded]
    coded[coded] = ~((some < 0) & (some != lowest[coded, None])).any(axis=1)
    around_zero = coded & (lowest == -1) & (highest <= 1)
    if _are_scores(values[around_zero]):
        coded &= ~around_zero
    if (doubtful := coded & (lowest != BED_READER_CODE)).any():
        raise _in_doubt(names[doubtful][0], int(lowest[doubtful][0]))
    return coded


def _are_scores(values: np.ndarray) -> bool:
    """Whether columns from −1 to 1 are unlike counts with gaps, which would be mostly 0 and seldom −1."""
    below, zeros, above = (np.count_nonzero(values == value) for value in (-1, 0, 1))
    present = np.count_nonzero(~np.isnan(values))
    return bool(below + zeros + above == present and (below >= MOST_GAPS * present or above > zeros))


def _refuse_high_code(values: np.ndarray, names: pd.Index) -> None:
    """Counts that reach 9 in some row of a block also have 3 to 8 in others."""
    if (highest := np.fmax.reduce(values, axis=None)) in HIGH_CODES:
        is_code = values == highest
        if (values == 1).any() and not (~is_code & ((values < 0) | (values > MOST_ALLELES))).any():
            raise _in_doubt(names[is_code.any(axis=1)][0], int(highest))


def _in_doubt(name: object, code: int) -> InputError:
    return InputError(
        f'Column "{name}" has {code} beside values from 0 to 2, so {code} could be a code for a missing value. '
        f"If it is, use missing_code={code} (--missing-code {code}). "
        "If it is a number, use missing_code=np.nan (--missing-code nan)."
    )
