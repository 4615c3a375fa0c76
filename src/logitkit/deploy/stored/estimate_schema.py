"""The objects of a model file that only some fits have: groups, degrees of freedom and flat directions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from logitkit.deploy.stored.design_schema import read_design, write_design
from logitkit.deploy.stored.strict_json import Field, read_triangle, spell_array, spell_label, triangle
from logitkit.fitting.family import Family
from logitkit.fitting.fitter import GroupEffects
from logitkit.formula.groups import MAX_KEYS, GroupFactor, Varying, shape_of
from logitkit.formula.nodes import MAX_ORDER, MAX_RANDOM_COLUMNS
from logitkit.inference.estimability import FlatDirections
from logitkit.inference.variance.small_sample import MOST_WITH_MOMENTS, FewGroups, Moments, Satterthwaite, SmallSample


def write_group(group: GroupFactor, effects: GroupEffects) -> dict[str, Any]:
    several = len(group.columns) > 1
    return {
        "columns": list(group.columns),
        "labels": [list(map(spell_label, labels)) for labels in group.labels],
        "combinations": np.array(np.unravel_index(group.keys, group.shape)).tolist() if several else None,
        "random": [{"independent": each.independent, "design": write_design(each.design)} for each in group.random],
        "effects": spell_array(effects.values.T),
        "root": effects.root.tolist(),
        "spreads": effects.spreads.T.tolist(),
        "points": list(effects.points) or None,
    }


def read_groups(field: Field, family: Family) -> tuple[tuple[GroupFactor, ...], tuple[GroupEffects, ...]]:
    if not family.supports & {"absorb", "random"}:
        return (), ()
    items = field.items(1)
    groups = tuple(_read_factor(item, "random" in family.supports) for item in items)
    return groups, tuple(map(_read_effects, items, groups))


def _read_factor(field: Field, is_random: bool) -> GroupFactor:
    columns = tuple(name.text() for name in field["columns"].items(1, MAX_ORDER if is_random else 1))
    labels = tuple(own.labels(fewest=1) for own in field["labels"].items(len(columns), len(columns)))
    keys = np.arange(len(labels[0]))
    if len(columns) > 1:
        rows = field["combinations"].items(len(columns), len(columns))
        size = len(rows[0].items(1))
        positions = [
            [at.count(len(own)) for at in row.items(size, size)] for row, own in zip(rows, labels, strict=True)
        ]
        if math.prod(shape_of(labels)) > MAX_KEYS:
            field["labels"].refuse(f"of at most {MAX_KEYS:,} combinations")
        if (np.diff(keys := np.ravel_multi_index(positions, shape_of(labels))) <= 0).any():
            field["combinations"].refuse("in rising order, without repeats")
    bars = field["random"].items(int(is_random), MAX_RANDOM_COLUMNS * is_random)
    return GroupFactor(columns, labels, keys, tuple(map(_read_varying, bars)))


def _read_varying(field: Field) -> Varying:
    design = read_design(field["design"])
    if not 0 < design.intercept + (design.terms[-1].columns.stop if design.terms else 0) <= MAX_RANDOM_COLUMNS:
        field["design"].refuse(f"a design of 1 to {MAX_RANDOM_COLUMNS} columns")
    return Varying(design, field["independent"].flag())


def _read_effects(field: Field, group: GroupFactor) -> GroupEffects:
    width, size = len(group.terms), len(group.keys)

    def matrix(key: str, length: int) -> np.ndarray:
        return np.array([row.numbers(length, finite=bool(group.random)) for row in field[key].items(width, width)])

    values = matrix("effects", size).T
    if np.isinf(values).any() or np.isnan(values).all():
        field["effects"].refuse("finite numbers, with NaN for a level that was dropped")
    if not group.random:
        return GroupEffects(values)
    points = tuple(each.count() for each in listed.items(width, width)) if (listed := field.get("points")) else ()
    if 0 in points:
        listed.refuse("counts that are at least 1")
    return GroupEffects(values, matrix("root", width), matrix("spreads", size).T, points)


# A fit's `SmallSample` as an object in a model file, and back.


def write_small_sample(small_sample: SmallSample) -> dict[str, Any]:
    if isinstance(small_sample, FewGroups):
        return {"method": "groups", "axes": list(small_sample.axes.T), "moves": list(map(triangle, small_sample.moves))}
    assert isinstance(small_sample, Satterthwaite)
    moments = small_sample.moments
    return {"method": "satterthwaite", "df": small_sample.df, "moments": moments and _write_moments(moments)}


def read_small_sample(field: Field, size: int) -> SmallSample:
    """For a covariance of this size."""
    if field["method"].choice(("satterthwaite", "groups")) == "groups":
        return _read_few_groups(field, size)
    df = np.array(field["df"].numbers(size, finite=False))
    if (df < 0).any():
        field["df"].refuse("a list of numbers that are not negative")
    return Satterthwaite(df, partial(Moments, *_read_moments(field["moments"], size)) if field["moments"] else None)


def _read_few_groups(field: Field, size: int) -> FewGroups:
    axes = [axis.numbers(size) for axis in field["axes"].items(most=size)]
    moves = [read_triangle(move, len(axes), finite=True) for move in field["moves"].items(1)]
    return FewGroups(np.reshape(axes, (len(axes), size)).T.copy(), np.array(moves))


def _write_moments(moments: Moments) -> dict[str, Any]:
    return {"axes": list(moments.axes.T), "mean": triangle(moments.mean), "covariance": triangle(moments.covariance)}


def _read_moments(field: Field, size: int) -> Moments:
    axes = np.array([axis.numbers(size) for axis in field["axes"].items(1, MOST_WITH_MOMENTS)]).T
    count = axes.shape[1]
    mean = read_triangle(field["mean"], count, finite=True)
    return Moments(axes, mean, read_triangle(field["covariance"], count * (count + 1) // 2, finite=True))


# A fit's `FlatDirections` as an object in a model file, and back. Most of a direction's entries are 0.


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
