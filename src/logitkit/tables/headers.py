"""Finding columns, and the parts of a file, by name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from logitkit.errors import InputError, suggestion

_NAMES_SHOWN = 12


def positions(wanted: Sequence[str], header: Sequence[str | None]) -> dict[str, int]:
    """Where each wanted name stands in the header, which holds None for a column that cannot be used."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(header):
        if name is not None:
            found.setdefault(name, []).append(position)
    for name in wanted:
        if name not in found:
            shown = ", ".join(list(found)[:_NAMES_SHOWN]) + (", …" if len(found) > _NAMES_SHOWN else "")
            hint = suggestion(str(name), found) or f" The columns are: {shown or 'none'}."
            raise InputError(f'There is no column "{name}".{hint}')
        if len(found[name]) > 1:
            where = " and ".join(str(position + 1) for position in found[name])
            raise InputError(f'Columns {where} are each called "{name}". Give them different names.')
    return {name: found[name][0] for name in wanted}


def in_other_case(wanted: Iterable[str], header: Sequence[str | None]) -> dict[str, str]:
    """The header's spelling of each wanted name that it has once, and only in other letter case."""
    wanted, spelt = set(wanted), {}
    for name in wanted.difference(header):
        alike = [other for other in header if other and other.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            spelt[name] = alike[0]
    return spelt


def distinct_names(header: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in header if name is not None))


def chosen_part(names: Sequence[str], wanted: str | int, word: str, label: str) -> str:
    """A sheet of a workbook, or a data set of a library, by its name or its position from 1."""
    if str(wanted) in names:
        return str(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    hint = suggestion(str(wanted), names) or f" Its {word}s are: {', '.join(names)}."
    raise InputError(f'There is no {word} "{wanted}" in {label}.{hint}')
