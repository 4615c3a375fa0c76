"""JSON as the standard has it: written to be read by people, and read back with every value checked."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import numpy as np

from logitkit.data.table import Label

NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so they are written as text.
_CHARACTERS_SHOWN = 40


def spell(number: float | None) -> float | str | None:
    if number is None:
        return None
    return float(number) if math.isfinite(number) else json.dumps(float(number))


def spell_array(array: np.ndarray) -> list:
    if np.isfinite(array).all():
        return array.astype(float).tolist()
    return list(map(spell if array.ndim == 1 else spell_array, array))


def spell_label(label: Label | None) -> Any:
    """An infinite label goes inside an object, or it would come back as the text "Infinity"."""
    return {"number": spell(label)} if isinstance(label, float) and not math.isfinite(label) else label


def json_types(value: Any) -> Any:
    """With the types that JSON would give back, except that arrays stay arrays."""
    if isinstance(value, dict):
        return {key: json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= {int, float, str} else list(map(json_types, value))
    return value.item() if isinstance(value, np.generic) else value


def with_nulls(value: Any) -> Any:
    """For results that other programs read: dicts, lists and plain values, with None where a number is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return with_nulls(value.tolist())
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


_one_line = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=spell_array).encode


def lay_out(value: Any, indent: str = "") -> Iterator[str]:
    """The text in pieces: a line for each key of an object, and for each list or object inside a list."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}\n{inner}{_one_line(key)}: "
            yield from lay_out(item, inner)
        yield f"\n{indent}}}"
    elif isinstance(value, list) and value and isinstance(value[0], dict | list | np.ndarray):
        for position, item in enumerate(value):
            yield f"{',' if position else '['}\n{inner}{_one_line(item)}"
        yield f"\n{indent}]"
    else:
        yield _one_line(value)


class SchemaError(Exception):
    """A value is not what its place in the document calls for."""


class Field:
    """A value that knows its place in a document, and gives itself up only as the type asked for."""

    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, parent: Field | None = None, key: str | int = "") -> None:
        self.value, self._parent, self._key = value, parent, key

    @property
    def place(self) -> str:
        """Such as "terms[2].factors"."""
        if self._parent is None:
            return ""
        step = f"[{self._key}]" if isinstance(self._key, int) else f".{self._key[:_CHARACTERS_SHOWN]}"
        return (self._parent.place + step).removeprefix(".")

    def refuse(self, wanted: str) -> NoReturn:
        found = "" if isinstance(self.value, dict | list) else f", not {json.dumps(self.value)}"
        raise SchemaError(f"{self.place} should be {wanted}{found[:_CHARACTERS_SHOWN]}")

    def __getitem__(self, key: str) -> Field:
        field = Field(self._typed(dict, "an object").get(key), self, key)
        if key not in self.value:
            raise SchemaError(f"{field.place} is missing")
        return field

    def __contains__(self, key: str) -> bool:
        return key in self._typed(dict, "an object")

    def __bool__(self) -> bool:
        """False for null alone."""
        return self.value is not None

    def entries(self) -> list[tuple[str, Field]]:
        return [(key, Field(item, self, key)) for key, item in self._typed(dict, "an object").items()]

    def items(self, fewest: int = 0, most: float = math.inf) -> list[Field]:
        self._sized(fewest, most)
        return [Field(item, self, position) for position, item in enumerate(self.value)]

    def text(self) -> str:
        return self._typed(str, "text")

    def flag(self) -> bool:
        return self._typed(bool, "true or false")

    def count(self, below: int = 2**63) -> int:
        if not 0 <= self._typed(int, "a whole number") < below:
            self.refuse(f"at least 0 and less than {below}")
        return self.value

    def choice(self, allowed: Collection[str], wanted: str | None = None) -> Any:
        if self.text() not in allowed:
            self.refuse(wanted or "one of " + ", ".join(map(json.dumps, allowed)))
        return self.value

    def number(self, finite: bool = True) -> float:
        value = self.value
        if type(value) is int and abs(value) < 1e308:
            return float(value)
        if not (type(value) is float and math.isfinite(value)) and (finite or value not in NOT_FINITE):
            self.refuse("a finite number" if finite else "a number")
        return float(value)

    def numbers(self, length: int | None = None, finite: bool = True) -> Any:
        if isinstance(self.value, np.ndarray):  # From a pickle.
            return self.value
        if length is not None:
            self._sized(length, length)
        if set(map(type, self._typed(list, "a list"))) <= {float} and math.isfinite(sum(self.value)):
            return self.value  # The usual case, checked at the speed that a covariance matrix needs.
        return [item.number(finite) for item in self.items()]

    def positions(self, below: int) -> np.ndarray:
        values = self._typed(list, "a list")
        if not (set(map(type, values)) == {int} and 0 <= min(values) <= max(values) < below):
            values = [item.count(below) for item in self.items()]
        if (np.diff(values) <= 0).any():
            self.refuse("in rising order, without repeats")
        return np.array(values, np.intp)

    def texts(self) -> tuple[str, ...]:
        plain = set(map(type, self._typed(list, "a list"))) == {str}
        return tuple(self.value if plain else (item.text() for item in self.items()))

    def label(self) -> Label:
        if isinstance(self.value, dict):
            return self["number"].number(finite=False)
        if not isinstance(self.value, Label):
            self.refuse("text, a number, true or false")
        return self.value

    def _typed(self, kind: type, wanted: str) -> Any:
        if type(self.value) is not kind:
            self.refuse(wanted)
        return self.value

    def _sized(self, fewest: int, most: float) -> None:
        if not fewest <= (length := len(self._typed(list, "a list"))) <= most:
            bound = "" if fewest == most else "at least " if length < fewest else "at most "
            self.refuse(f"a list of length {bound}{fewest if length < fewest else most}, not {length}")
