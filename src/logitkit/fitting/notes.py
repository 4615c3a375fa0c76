"""Sentences on what a reader should know of a fit's data, whatever the solver found."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from logitkit.fitting.wording import counted, listed
from logitkit.formula.design import CategoryVariable, Design, NumberVariable
from logitkit.formula.nodes import Input
from logitkit.formula.terms import NumericFactor
from logitkit.formula.tokens import quote
from logitkit.tables.table import Numbers, Table

LARGEST_CODE = 12  # Codes run from 1, whereas counts run from 0, and seldom go past the months.
ROWS_PER_CODE = 5  # With fewer, the values are more likely to be doses or ranks.
FIRST_ROWS = 32  # Enough to rule out most measurements without reading them.
FEWEST_IDENTIFIERS = 20
_NAMES_A_CODE = re.compile(r"(?:^|[\W_])(?i:id|code|zip|zipcode|postcode)$|[a-z](?:ID|Id|Code)$")


def count_measurements(table: Table) -> Counter[str]:
    """1 for each numeric column whose values in these rows cannot be codes."""

    def could_be_codes(name: str, values: np.ndarray) -> bool:
        small = values.min() >= 1 and values.max() <= LARGEST_CODE
        return bool(small or _NAMES_A_CODE.search(name)) and np.array_equal(values, np.rint(values))

    return Counter(
        name
        for name, column in table.columns.items()
        if isinstance(column, Numbers)
        and not (could_be_codes(name, column.values[:FIRST_ROWS]) and could_be_codes(name, column.values))
    )


def dropped_rows(n_dropped: int, n_used: int, by_column: Counter[str]) -> Iterator[str]:
    if by_column:
        columns = [f'{count:,} in "{name}"' for name, count in sorted(by_column.items(), key=_most_first)]
        yield (
            f"{n_dropped:,} of {counted(n_dropped + n_used, 'row')} {'was' if n_dropped == 1 else 'were'} dropped "
            f"for missing values: {listed(columns)}. The fit describes the complete rows only."
        )


def fractional_weights(count: int, name: str | None) -> Iterator[str]:
    if count:
        yield (
            f'The weights in "{name}" are taken as repeat counts, but are fractions in {counted(count, "row")}. '
            'If they are survey weights, use weight_kind="sampling", or the standard errors will be wrong.'
        )


def likely_codes(design: Design, measurements: Mapping[str, int], n_observations: float) -> Iterator[str]:
    """Of the numeric columns that enter as they are."""
    sources = [factor.nodes[0] for factor in design.factors if isinstance(factor, NumericFactor)]
    for name in dict.fromkeys(node.name for node in sources if isinstance(node, Input)):
        variable = design.variables[name]
        if name in measurements or not isinstance(variable, NumberVariable):
            continue
        low, high = variable.min or 0, variable.max or 0
        repeated = low == 1 and n_observations >= ROWS_PER_CODE * high
        if high - low >= 2 and (repeated or _NAMES_A_CODE.search(name)):
            yield (
                f'"{name}" holds whole numbers from {low:.0f} to {high:.0f} and was fitted as an amount. '
                f"If they are codes for groups, write C({quote(name)})."
            )


def likely_identifiers(design: Design, n_rows: int) -> Iterator[str]:
    for name, variable in design.variables.items():
        count = len(variable.levels) if isinstance(variable, CategoryVariable) else 0
        if count >= FEWEST_IDENTIFIERS and count > n_rows / 2:
            yield (
                f'"{name}" has {count:,} levels in {n_rows:,} rows, so it looks like an identifier, which says '
                f'nothing about new rows. Leave it out, as in "~ . - {quote(name)}".'
            )


def _most_first(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]
