"""Writing and reading the model file. Reading needs NumPy alone, and runs nothing from the file.

docs/model-file.md describes each key. Every one but `by_label` is always written, and must be there to be read.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from logitkit.data.options import MissingRange, ReadOptions
from logitkit.data.table import Label, Spellings
from logitkit.deploy.spellings import without_spare_labels
from logitkit.deploy.stored import forms
from logitkit.deploy.stored.design_schema import read_design, write_design
from logitkit.deploy.stored.estimate_schema import EstimateSchema
from logitkit.deploy.stored.forms import COUNT, FINITE, FLAG, LABEL, NUMBER, TEXT, Form, choice, keyed, matrix, row
from logitkit.deploy.stored.labels_schema import read_by_label, write_by_label
from logitkit.deploy.stored.migration import upgraded_document
from logitkit.deploy.stored.strict_json import Field, SchemaError, json_types, lay_out
from logitkit.fitting.family import Family, family_of
from logitkit.fitting.fitter import GroupEffects
from logitkit.fitting.labels_record import LabelSet, LabelsRecord
from logitkit.fitting.options import OPTIONS, Carried, FitOptions, Option, OptionKind, ReplicateMethod
from logitkit.fitting.record import FitRecord
from logitkit.formula.groups import MAX_KEYS, GroupFactor, Varying, shape_of
from logitkit.formula.nodes import MAX_ORDER, MAX_RANDOM_COLUMNS
from logitkit.responses.response import Classes
from logitkit.runtime.errors import InputError
from logitkit.runtime.files import atomic_write

FORMAT = "logitkit-model"
VERSION = 3  # Once it is released, any new key needs the next, and a default in `migration`.
MAX_BYTES = 500_000_000  # Room for the covariance of 6,000 coefficients, or a million columns without one.

_LIMIT = f"a model file may have at most {MAX_BYTES // 10**6} MB"

# The keys that stand for a record's attributes, at the top and under "fit".
_RECORD = keyed(
    dict,
    formula=TEXT.where(lambda text: "~" in text, 'a formula such as "y ~ x"').or_null(),
    target=TEXT,
    labels=TEXT.by_name(),
    unseen=choice(("error", "ignore")),
)
_ROWS = keyed(
    dict,
    rows_used=("n_used", COUNT),
    rows_dropped=("n_dropped", COUNT),
    rows_unvarying=("n_unvarying", COUNT),
    rows_outside=("n_outside", COUNT),
    missing=COUNT.by_name(),
    groups=("n_groups", COUNT.by_name()),
)
_LAST_KEYS = "fit", "inference", "means"  # They are long, and least often read by people.


def as_document(record: FitRecord) -> dict[str, Any]:
    """Dicts, lists, text, numbers and, for the covariance's rows, arrays."""
    return json_types({"format": FORMAT, "version": VERSION, **_write_record(without_spare_labels(record))})


def write_model(record: FitRecord, path: str | os.PathLike[str]) -> None:
    document = as_document(record)
    with atomic_write(path) as file:
        size = 1
        for piece in lay_out(document):
            size += file.write(piece.encode(errors="backslashreplace"))  # A lone surrogate's JSON escape.
            if size > MAX_BYTES:
                raise InputError(f'Cannot write "{path}": {_LIMIT}. Fit fewer columns or classes.')
        file.write(b"\n")


def read_model(path: str | os.PathLike[str]) -> FitRecord:
    document = _parse(Path(path).expanduser())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'"{path}" is JSON, but not a logitkit model. Give a file that Model.save wrote.')
    return from_document(document, f'The model file "{path}"')


def from_document(document: dict[str, Any], called: str) -> FitRecord:
    try:
        if (version := COUNT.where(bool, "at least 1").read(Field(document)["version"])) > VERSION:
            raise InputError(
                f"{called} has format version {version}, which is newer than the version {VERSION} "
                "that this logitkit reads. Upgrade logitkit."
            )
        return _read_record(Field(document if version == VERSION else upgraded_document(document)))
    except SchemaError as error:
        raise InputError(f"{called} is damaged: {error}. Save the model again.") from None


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            data = b"" if too_large else file.read(-1 if path.is_file() else MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f'Could not read the model file "{path}": {error.strerror}.') from None
    if too_large or len(data) > MAX_BYTES:
        raise InputError(f'"{path}" is too large: {_LIMIT}. Give a file that Model.save wrote.')
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'"{path}" is damaged or is not a logitkit model: it is not valid JSON ({error}). '
            "Give a file that Model.save wrote."
        ) from None


# A fit's record as the object in a model file, and back.


def _write_record(record: FitRecord) -> dict[str, Any]:
    numbers = EstimateSchema(record.design, record.response, record.groups).write(record.estimate)
    numbers["fit"] = _ROWS.write(record) | numbers["fit"]
    last = {key: numbers.pop(key) for key in _LAST_KEYS}
    return {
        **_RECORD.write(record),
        "classes": _write_classes(record.classes),
        **numbers,
        "design": write_design(record.design),
        "groups": list(map(_write_group, record.groups, record.estimate.effects)),
        "options": _OPTIONS.write(record.options),
        "reading": _write_reading(record),
        **last,
        **({"by_label": write_by_label(record)} if isinstance(record, LabelsRecord) else {}),
    }


def _read_record(document: Field) -> FitRecord:
    classes, design = _read_classes(document["classes"]), read_design(document["design"])
    classes = LabelSet(classes.labels, 0, classes.totals) if "by_label" in document else classes
    options = _OPTIONS.read(document["options"])
    family = family_of(options, len(classes.labels), any(item["random"].items() for item in document["groups"].items()))
    if not family.exists or ("group" in family.supports) != bool(options.group):
        document["options"].refuse("those of a model that can have its groups, with a group only if it is conditional")
    if family.has_intercept and not design.intercept + design.width:
        document["coefficients"].refuse("those of a design with at least one column")
    groups, effects = _read_groups(document["groups"], family)
    estimate = EstimateSchema(design, family.response(classes), groups).read(document)
    record = FitRecord(
        **_RECORD.read(document),
        **_ROWS.read(document["fit"]),
        design=design,
        options=options,
        classes=classes,
        estimate=replace(estimate, effects=effects),
        reading=_read_reading(document["reading"]),
        groups=groups,
    )
    if "by_label" in document:
        record = read_by_label(document["by_label"], record)
    if not (entries := document["reading"]["spellings"].entries()):  # A wide model's columns are slow to list.
        return record
    levels = record.levels | {record.target: classes.labels}
    return replace(record, spellings={name: _spellings(levels, name).read(entry) for name, entry in entries})


def _write_classes(classes: Classes) -> dict[str, Any]:
    labels = LABEL.listed().write(classes.labels)
    return {"labels": labels, "baseline": labels[classes.baseline], "totals": classes.totals}


def _read_classes(field: Field) -> Classes:
    labels = forms.labels(fewest=2).read(field["labels"])
    totals = forms.WEIGHTS.where(lambda found: len(found) == len(labels) and any(found), "one for each, and not all 0")
    baseline = forms.label_among(labels).read(field["baseline"])
    return Classes(labels, labels.index(baseline), totals.read(field["totals"]))


# How new rows are read.


def _write_reading(record: FitRecord) -> dict[str, Any]:
    codes = record.reading.na_values
    return {
        "na_values": [code for code in codes if isinstance(code, str)],
        "na_values_by_column": [code for code in codes if not isinstance(code, str | MissingRange)],
        "missing_ranges": [_RANGE.write(code) for code in codes if isinstance(code, MissingRange)],
        **_READING.write(record.reading),
        "spellings": {name: _spellings({}, name).write(found) for name, found in record.spellings.items()},
    }


def _read_reading(field: Field) -> ReadOptions:
    codes = (
        *field["na_values"].texts(),
        *row(TEXT, TEXT).listed().read(field["na_values_by_column"]),
        *(MissingRange(*_RANGE.read(item)) for item in field["missing_ranges"].items()),
    )
    return ReadOptions(na_values=codes, **_READING.read(field))


def _spellings(levels: Mapping[str, Sequence[Label]], name: str) -> Form:
    cells = forms.pairs(TEXT, forms.label_among(set(levels.get(name, ()))).or_null())
    decimal = choice((".", ",")).or_null()
    return keyed(Spellings, decimal=decimal, day_first=FLAG.or_null(), iso_dates=FLAG, numerals=FLAG, cells=cells)


_RANGE = row(TEXT, NUMBER, NUMBER)
_READING = keyed(dict, amounts=TEXT.listed(), exact_labels=FLAG.or_null())

# The options. Their keys are their public names.


def _either(by_type: Mapping[type, Form], otherwise: Form) -> Form:
    """For values that JSON holds as they are."""
    return Form(lambda field: by_type.get(type(field.value), otherwise).read(field))


_SD = FINITE.where(lambda sd: sd > 0, "above 0")
_NORMALS = row(FINITE, _SD).by_name()
_BY_KIND: dict[OptionKind, Form] = {
    "column": TEXT,
    "column or columns": _either({list: TEXT.listed(1)}, TEXT),
    "columns": Form(TEXT.listed(1).read),
    "condition": TEXT,
    "count": COUNT,
    "label": LABEL,
    "labels": LABEL.listed(),
    "labels by column": LABEL.by_name(),
    "limits": row(FINITE.or_null(), FINITE.or_null()).by_name(),
    "positive": FINITE,
    "prior": forms.variants(
        "kind",
        sd=(float, Form(lambda field: _SD.read(field["sd"]), lambda sd: {"sd": sd})),
        terms=(dict, Form(lambda field: _NORMALS.read(field["terms"]), lambda own: {"terms": _NORMALS.write(own)})),
        model=(Carried, keyed(Carried, rows=("n_rows", COUNT), sd=_SD)),
    ),
    "scale": _either({list: FINITE.listed(), str: choice(get_args(ReplicateMethod))}, FINITE),
    "share": FINITE,
    "strength": _either({str: choice(["cv"])}, FINITE),
    "switch": FLAG,
    "terms": Form(TEXT.listed(1).read),
}


def _option(option: Option) -> Form:
    form = choice(option.choices) if option.kind == "choice" else _BY_KIND[option.kind]
    return form.or_null() if option.default is None else form


_OPTIONS = keyed(FitOptions, **{option.name: _option(option) for option in OPTIONS})

# The factors that have effects.

_VARYING = keyed(
    Varying,
    independent=FLAG,
    design=Form(read_design, write_design).where(
        lambda design: 0 < design.intercept + design.width <= MAX_RANDOM_COLUMNS,
        f"a design of 1 to {MAX_RANDOM_COLUMNS} columns",
    ),
)


def _write_group(group: GroupFactor, effects: GroupEffects) -> dict[str, Any]:
    several = len(group.columns) > 1
    return {
        "columns": group.columns,
        "labels": LABEL.listed().listed().write(group.labels),
        "combinations": np.array(np.unravel_index(group.keys, group.shape)).tolist() if several else None,
        "random": list(map(_VARYING.write, group.random)),
        **_effects(group).write(effects),
    }


def _read_groups(field: Field, family: Family) -> tuple[tuple[GroupFactor, ...], tuple[GroupEffects, ...]]:
    items = field.items(1) if family.supports & {"absorb", "random"} else field.items(0, 0)
    groups = tuple(_read_factor(item, "random" in family.supports) for item in items)
    return groups, tuple(_effects(group).read(item) for group, item in zip(groups, items, strict=True))


def _read_factor(field: Field, is_random: bool) -> GroupFactor:
    columns = TEXT.listed(1, MAX_ORDER if is_random else 1).read(field["columns"])
    labels = forms.labels(fewest=1).listed(len(columns), len(columns)).read(field["labels"])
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
    bars = _VARYING.listed(int(is_random), MAX_RANDOM_COLUMNS * is_random)
    return GroupFactor(columns, labels, keys, bars.read(field["random"]))


def _effects(group: GroupFactor) -> Form:
    width = len(group.terms)
    by_level = matrix(width, width, len(group.keys), finite=bool(group.random)).transposed()
    if not group.random:
        wanted = "finite numbers, with NaN for a level that was dropped"
        values = by_level.where(lambda found: not (np.isinf(found).any() or np.isnan(found).all()), wanted)
        return keyed(GroupEffects, effects=("values", values))
    points = COUNT.where(bool, "at least 1").listed().where(lambda own: len(own) in (0, width), "one for each column")
    root = matrix(width, width, width)
    return keyed(GroupEffects, effects=("values", by_level), root=root, spreads=by_level, points=points)
