"""The `groups` list of the model file: each factor's levels, and their absorbed or random effects."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from logitkit.export.design_schema import read_design, write_design
from logitkit.export.strict_json import Field, spell_array, spell_label
from logitkit.families.family import Family, GroupEffects
from logitkit.formula.groups import MAX_KEYS, GroupFactor, Varying, shape_of
from logitkit.formula.limits import MAX_ORDER, MAX_RANDOM_COLUMNS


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
