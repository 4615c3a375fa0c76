"""The parts that the schemas are built from. Each says once how a value is both written and read."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.deploy.stored.strict_json import Field, spell, spell_label


class Form(NamedTuple):
    read: Callable[[Field], Any]
    write: Callable[[Any], Any] = lambda value: value

    def or_null(self, meaning: float | None = None) -> Form:
        return Form(
            lambda field: self.read(field) if field else meaning,
            lambda value: None if value is None or (meaning is not None and value == meaning) else self.write(value),
        )

    def listed(self, fewest: int = 0, most: float = math.inf, into: Callable[[Any], Any] = tuple) -> Form:
        return Form(
            lambda field: into(list(map(self.read, field.items(fewest, most)))),
            lambda values: list(map(self.write, values)),
        )

    def by_name(self) -> Form:
        return Form(
            lambda field: {name: self.read(item) for name, item in field.entries()},
            lambda values: {name: self.write(value) for name, value in values.items()},
        )

    def where(self, holds: Callable[[Any], Any], wanted: str) -> Form:
        return self._replace(read=lambda field: value if holds(value := self.read(field)) else field.refuse(wanted))

    def transposed(self) -> Form:
        return Form(lambda field: self.read(field).T.copy(), lambda matrix: self.write(matrix.T))


TEXT, FLAG, COUNT, FINITE = map(Form, (Field.text, Field.flag, Field.count, Field.number))
NUMBER = Form(lambda field: field.number(finite=False), spell)
LABEL = Form(Field.label, spell_label)


def choice(allowed: Collection[str], wanted: str | None = None) -> Form:
    return Form(lambda field: field.choice(allowed, wanted))


def _read_weights(field: Field) -> tuple[float, ...]:
    """Counts stay whole numbers."""
    return tuple(field.value) if min(field.numbers(), default=0) >= 0 else field.refuse("weights that are not negative")


WEIGHTS = Form(_read_weights)


def labels(fewest: int) -> Form:
    return LABEL.listed(fewest).where(lambda found: len(set(found)) == len(found), "a list without repeats")


def label_among(known: Collection[Label]) -> Form:
    return LABEL.where(known.__contains__, "one of the labels listed with it")


def row(*forms: Form) -> Form:
    """A list with one value of each form."""
    return Form(
        lambda field: tuple(form.read(x) for form, x in zip(forms, field.items(len(forms), len(forms)), strict=True)),
        lambda values: [form.write(value) for form, value in zip(forms, values, strict=True)],
    )


def pairs(key: Form, value: Form) -> Form:
    """A dict as a list, for keys that an object cannot have."""
    items = row(key, value).listed(into=dict)
    return Form(items.read, lambda mapping: items.write(mapping.items()))


def keyed(build: Callable[..., Any], /, **keys: Form | tuple[str, Form]) -> Form:
    """An object with a key for each attribute. Where their names differ, the attribute's comes before the form."""
    entries = [(key, key, given) if isinstance(given, Form) else (key, *given) for key, given in keys.items()]
    return Form(
        lambda field: build(**{attribute: form.read(field[key]) for key, attribute, form in entries}),
        lambda value: {key: form.write(getattr(value, attribute)) for key, attribute, form in entries},
    )


def variants(key: str, /, **kinds: tuple[type, Form]) -> Form:
    """An object of one of several classes, which this key names."""

    def write(value: Any) -> dict[str, Any]:
        return next({key: name, **form.write(value)} for name, (cls, form) in kinds.items() if isinstance(value, cls))

    return Form(lambda field: kinds[field[key].choice(kinds)][1].read(field), write)


def sized_by(key: str, form: Callable[[int], Form]) -> Form:
    """An object in which the length of one list gives the sizes of the rest."""
    return Form(lambda field: form(len(field[key].items())).read(field), form(0).write)


def positions(below: int) -> Form:
    return Form(lambda field: field.positions(below), np.ndarray.tolist)


def vector(length: int | None = None, finite: bool = True) -> Form:
    return Form(lambda field: np.array(field.numbers(length, finite), float), np.ravel)


def packed_vector(length: int) -> Form:
    """Finite numbers as their bytes. That is half the size of their digits, and ten times as quick."""

    def read(field: Field) -> np.ndarray:
        try:
            values = np.frombuffer(base64.b64decode(field["float64"].text(), validate=True), "<f8")
        except ValueError:
            values = np.empty(0)
        if len(values) != length or not np.isfinite(values).all():
            field.refuse(f"{length} finite numbers in base64")
        return values

    return Form(read, lambda values: {"float64": base64.b64encode(values.astype("<f8").tobytes()).decode()})


def matrix(fewest_rows: int, most_rows: int, length: int, finite: bool = True) -> Form:
    return vector(length, finite).listed(fewest_rows, most_rows, lambda rows: np.reshape(rows, (len(rows), length)))


def triangle(size: int, finite: bool = True) -> Form:
    """The rows of a symmetric matrix, up to its diagonal."""

    def read(field: Field) -> np.ndarray:
        rows = [item.numbers(i + 1, finite) for i, item in enumerate(field.items(size, size))]
        found = np.empty((size, size))
        for i, values in enumerate(rows):
            found[i, : i + 1] = values
            found[:i, i] = found[i, :i]
        return found

    return Form(read, lambda given: [values[: i + 1] for i, values in enumerate(given)])
