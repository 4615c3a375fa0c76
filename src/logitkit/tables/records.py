"""Rows that come one dict at a time, as a service receives them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from logitkit.errors import InputError, suggestion
from logitkit.tables.series import is_column


def as_table(data: Any, optional: Collection[str]) -> Any:
    """One dict of plain values, or a list of them, as a dict of columns. Anything else is left as it is.

    A key that only some have is missing in the others. If it is `optional`, a slip would get a score, so it is refused.
    """
    if isinstance(data, Mapping) and not any(map(is_column, data.values())):
        data = [data]
    if not isinstance(data, list | tuple) or not data or not all(isinstance(row, Mapping) for row in data):
        return data
    names = dict.fromkeys(name for row in data for name in row)
    for name in sorted(names.keys() & optional):
        if (at := next((at for at, row in enumerate(data) if name not in row), None)) is not None:
            hint = suggestion(name, [str(key) for key in data[at] if key not in optional])
            raise InputError(f'Row {at} has no key "{name}". If that value is missing, give it as None.{hint}')
    return {name: [row.get(name) for row in data] for name in names}
