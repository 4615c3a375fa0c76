"""A fit's `FlatDirections` as an object in a model file, and back. Most of a direction's entries are 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitkit.export.strict_json import Field
from logitkit.inference.estimability import FlatDirections


def write_directions(flat: FlatDirections) -> dict[str, Any]:
    return {
        "aliased": list(map(_write_direction, flat.aliased)),
        "diverging": list(map(_write_direction, flat.diverging)),
        "covariance": list(flat.covariance),
    }


def read_directions(field: Field, n_parameters: int, size: int) -> FlatDirections:
    """For a covariance of this size, which leaves out the ancillary parameters if they are very many."""
    aliased, diverging = (_read_basis(field[key], n_parameters) for key in ("aliased", "diverging"))
    count = int(np.count_nonzero(np.any(diverging, axis=0)[:size]))
    rows = [row.numbers(size, finite=False) for row in field["covariance"].items(count, count)]
    return FlatDirections(aliased, diverging, np.reshape(rows, (count, size)))


def _write_direction(direction: np.ndarray) -> dict[str, Any]:
    positions = np.flatnonzero(direction)
    return {"positions": positions.tolist(), "values": direction[positions].tolist()}


def _read_basis(field: Field, n_parameters: int) -> np.ndarray:
    entries = field.items(most=n_parameters)
    basis = np.zeros((len(entries), n_parameters))
    for direction, entry in zip(basis, entries, strict=True):
        positions = entry["positions"].counts(below=n_parameters)
        if not positions or (np.diff(positions) <= 0).any():
            entry["positions"].refuse("one or more, in rising order and without repeats")
        direction[positions] = entry["values"].numbers(len(positions))
    return basis
