"""A fit's record as the object in a model file, and back. docs/model-file.md describes each key.

Keys are spelt out one by one, so that renaming a field in the code cannot change the format. The options' keys are
their public names.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from logitkit.data.options import MissingRange, ReadOptions
from logitkit.data.table import Label, Spellings
from logitkit.deploy.stored.design_schema import (
    read_design,
    read_nonzero,
    read_wide_design,
    write_design,
    write_nonzero,
    write_wide_design,
)
from logitkit.deploy.stored.estimate_schema import (
    read_directions,
    read_groups,
    read_small_sample,
    write_directions,
    write_group,
    write_small_sample,
)
from logitkit.deploy.stored.strict_json import Field, read_triangle, spell, spell_array, spell_label, triangle
from logitkit.fitting.family import Family, family_of
from logitkit.fitting.options import OPTIONS, FitOptions, Option, ReplicateMethod
from logitkit.fitting.record import CovarianceRoot, Diagnosis, Estimate, FitRecord, Pooling
from logitkit.formula.design import INTERCEPT, Design, WideDesign
from logitkit.responses.response import MANY_CLASSES, Classes, Response

_COVARIANCES = ("model", "HC0", "HC1", "HC3")
_FIRST_OPTIONS = (
    *("event", "baseline", "reference", "weights", "weight_kind", "trials", "offset", "method", "cov", "cluster"),
    *("alpha", "l1_ratio", "standardize", "missing"),
)
_SIGNS = ("+", "-", "±")


def write_record(record: FitRecord) -> dict[str, Any]:
    classes, design, estimate = record.classes, record.design, record.estimate
    return {
        "formula": record.formula,
        "target": record.target,
        "classes": {
            "labels": list(map(spell_label, classes.labels)),
            "baseline": spell_label(classes.labels[classes.baseline]),
            "totals": classes.totals,
        },
        "diagnosis": _write_diagnosis(estimate.diagnosis),
        "coefficients": _write_coefficients(record),
        "ancillary": [list(pair) for pair in zip(record.response.ancillary, estimate.ancillary, strict=True)],
        "design": write_wide_design(design) if isinstance(design, WideDesign) else write_design(design),
        "groups": list(map(write_group, record.groups, estimate.effects)),
        "options": {option.name: _write_option(option, value) for option, value in record.options.items()},
        "labels": dict(record.labels),
        "reading": _write_reading(record),
        "unseen": record.unseen,
        "fit": {
            "rows_used": record.n_used,
            "rows_dropped": record.n_dropped,
            "rows_unvarying": record.n_unvarying,
            "rows_outside": record.n_outside,
            "missing": dict(record.missing),
            "groups": dict(record.n_groups),
            "n_effects": estimate.n_effects,
            "alpha": estimate.alpha,
            "iterations": estimate.iterations,
            "log_likelihood": spell(estimate.log_likelihood),
            "deviance": spell(estimate.deviance),
            "null_deviance": spell(estimate.null_deviance),
            "aic": spell(estimate.aic),
            "bic": spell(estimate.bic),
        },
        "inference": _write_inference(estimate),
        "means": None if estimate.means is None else estimate.means[_with_means(design, estimate.coef)],
    }


def read_record(document: Field, version: int) -> FitRecord:
    classes = _read_classes(document["classes"])
    design = (read_wide_design if document["design"].get("width") else read_design)(document["design"])
    options = _read_options(document["options"])
    family = family_of(options, len(classes.labels), _has_random(document.get("groups")))
    response = family.response(classes)
    grouped = bool(family.effects.needs)
    coef = _read_coefficients(document["coefficients"], design, family, response)
    ancillary = _read_ancillary(document["ancillary"], response) if response.ancillary else ()
    size = coef.size + len(ancillary) * (len(classes.labels) <= MANY_CLASSES)
    fit, inference, formula = document["fit"], document["inference"], document["formula"]
    if formula and "~" not in formula.text():
        formula.refuse('a formula such as "y ~ x"')
    covariance, kind, firth = inference["covariance"], inference["covariance_kind"], inference["firth"]
    root, (groups, effects) = inference.get("covariance_root"), read_groups(document.get("groups"), family)
    if grouped and (not family.exists or ("group" in family.supports) != bool(options.group)):
        document["options"].refuse("those of a model with groups: two classes, and a group only if it is conditional")
    flat = inference.get("flat")
    estimate = Estimate(
        coef=coef,
        covariance=read_triangle(covariance, size) if covariance else None,
        covariance_root=_read_root(root, coef, size, design.intercept) if covariance and root else None,
        covariance_kind=kind.choice((*_COVARIANCES, "cluster", "CR2", "sampling", "survey", "replicates", "pooled"))
        if kind or covariance
        else None,
        why_no_inference=inference["why_none"].optional_text() if covariance else inference["why_none"].text(),
        alpha=fit["alpha"].number(),
        log_likelihood=fit["log_likelihood"].number(finite=False),
        deviance=fit["deviance"].number(finite=False),
        null_deviance=fit["null_deviance"].number(finite=False),
        aic=fit["aic"].number(finite=False),
        bic=fit["bic"].number(finite=False),
        iterations=fit["iterations"].count(),
        diagnosis=_read_diagnosis(document["diagnosis"], design, response),
        firth_p_value=_shaped(firth["p_value"], coef) if firth else None,
        firth_limits=np.array([_shaped(firth[side], coef) for side in ("lower", "upper")]) if firth else None,
        ancillary=ancillary,
        flat=read_directions(flat, coef.size + len(ancillary), size) if covariance and flat else None,
        df=df.number() if (df := inference.get("df")) else np.inf,
        small_sample=read_small_sample(few, size) if covariance and (few := inference.get("small_sample")) else None,
        effects=effects,
        n_effects=fit["n_effects"].count() if grouped else 0,
        means=_read_means(document.get("means"), coef, design),
        pooling=_read_pooling(inference["pooled"], size) if kind.value == "pooled" and covariance else None,
    )
    record = FitRecord(
        formula=formula.optional_text(),
        target=document["target"].text(),
        design=design,
        options=options,
        classes=classes,
        estimate=estimate,
        n_used=fit["rows_used"].count(),
        n_dropped=fit["rows_dropped"].count(),
        missing={name: count.count() for name, count in fit["missing"].entries()},
        reading=_read_reading(document["reading"], version),
        groups=groups,
        unseen=unseen.choice(("error", "ignore")) if (unseen := document.get("unseen")) else "error",
        n_outside=fit["rows_outside"].count() if options.subset is not None else 0,
        labels={name: text.text() for name, text in labels.entries()} if (labels := document.get("labels")) else {},
        n_groups={name: count.count() for name, count in fit["groups"].entries()} if grouped else {},
        n_unvarying=fit["rows_unvarying"].count() if grouped else 0,
    )
    if version == 1 or not (spellings := document["reading"]["spellings"]).entries():
        return record
    return replace(record, spellings=_read_spellings(spellings, record.levels | {record.target: classes.labels}))


def _write_reading(record: FitRecord) -> dict[str, Any]:
    codes = record.reading.na_values
    return {
        "na_values": [code for code in codes if isinstance(code, str)],
        "na_values_by_column": [list(code) for code in codes if not isinstance(code, str | MissingRange)],
        "missing_ranges": [[code.name, *map(spell, code[1:])] for code in codes if isinstance(code, MissingRange)],
        "amounts": list(record.reading.amounts),
        "exact_labels": record.reading.exact_labels,
        "spellings": {
            name: {
                "decimal": found.decimal,
                **({} if found.day_first is None else {"day_first": found.day_first}),
                **({} if found.iso_dates else {"iso_dates": False}),
                **({"numerals": True} if found.numerals else {}),
                "cells": [[cell, spell_label(label)] for cell, label in found.cells.items()],
            }
            for name, found in record.spellings.items()
        },
    }


def _read_reading(field: Field, version: int) -> ReadOptions:
    pairs = [pair.items(2, 2) for pair in field["na_values_by_column"].items()] if version > 1 else []
    ranges = [each.items(3, 3) for each in field["missing_ranges"].items()] if field.get("missing_ranges") else []
    amounts = field["amounts"].texts() if field.get("amounts") else ()
    codes: Any = (
        *(code.text() for code in field["na_values"].items()),
        *((name.text(), code.text()) for name, code in pairs),
        *(MissingRange(name.text(), low.number(False), high.number(False)) for name, low, high in ranges),
    )
    exact = field["exact_labels"].flag() if field["exact_labels"] else None
    return ReadOptions(amounts=amounts, na_values=codes, exact_labels=exact)


def _read_spellings(field: Field, levels: Mapping[str, Sequence[Label]]) -> dict[str, Spellings]:
    found = {}
    for name, entry in field.entries():
        pairs, known = (pair.items(2, 2) for pair in entry["cells"].items()), set(levels.get(name, ()))
        cells = {cell.text(): label.label_among(known) if label else None for cell, label in pairs}
        decimal = entry["decimal"].choice((".", ",")) if entry["decimal"] else None
        flags = {key: entry[key].flag() for key in ("day_first", "iso_dates", "numerals") if entry.get(key)}
        found[name] = Spellings(cells, decimal, **flags)
    return found


def _read_classes(field: Field) -> Classes:
    labels = field["labels"].labels(fewest=2)
    totals = field["totals"].numbers(len(labels))
    if min(totals) < 0 or max(totals) == 0:
        field["totals"].refuse("weights that are not negative and not all zero")
    return Classes(labels, labels.index(field["baseline"].label_among(labels)), tuple(totals))


def _write_coefficients(record: FitRecord) -> Any:
    if isinstance(record.design, WideDesign):
        return write_nonzero(record.estimate.coef)
    return [[name, *row] for name, row in zip(record.terms, record.estimate.coef.T.tolist(), strict=True)]


def _with_means(design: Design, coef: np.ndarray) -> np.ndarray:
    """The columns whose means are stored."""
    return np.logical_or(coef[:, int(design.intercept) :].any(axis=0), not isinstance(design, WideDesign))


def _read_means(field: Field, coef: np.ndarray, design: Design) -> np.ndarray | None:
    if not field:
        return None
    means, stored = np.zeros(design.width), _with_means(design, coef)
    means[stored] = field.numbers(int(stored.sum()))
    return means


def _has_random(groups: Field) -> bool:
    return bool(groups) and any(group["random"].items() for group in groups.items())


def _read_coefficients(field: Field, design: Design, family: Family, response: Response) -> np.ndarray:
    # Counted before they are named: a few damaged terms can multiply out to billions of columns.
    count = design.intercept + design.width
    if isinstance(design, WideDesign):
        return read_nonzero(field, len(response.logits), count)
    if count == 0 and family.has_intercept:
        field.refuse("those of a design with at least one column")
    rows, width = field.items(count, count), 1 + len(response.logits)
    terms, values = (INTERCEPT,) * design.intercept + design.names, []
    for term, row in zip(terms, rows, strict=True):
        name, *numbers = row.items(width, width)
        name.choice((term,), f'"{term}", as the design has it')
        values.append([number.number() for number in numbers])
    return np.reshape(values, (count, width - 1)).T.copy()


def _read_ancillary(field: Field, response: Response) -> tuple[float, ...]:
    values = []
    for wanted, row in zip(
        response.ancillary, field.items(len(response.ancillary), len(response.ancillary)), strict=True
    ):
        name, value = row.items(2, 2)
        name.choice((wanted,), f'"{wanted}", as the classes have it')
        values.append(value.number())
    try:
        response.link(np.array(values))
    except ValueError as rule:
        field.refuse(str(rule))
    return tuple(values)


def _write_inference(estimate: Estimate) -> dict[str, Any]:
    covariance, firth = None, None
    if estimate.covariance is not None:
        covariance = triangle(estimate.covariance)
    if estimate.firth_p_value is not None and estimate.firth_limits is not None:
        arrays = estimate.firth_p_value, *estimate.firth_limits
        firth = dict(zip(("p_value", "lower", "upper"), (spell_array(a.ravel()) for a in arrays), strict=True))
    pooled = estimate.pooling and {
        "count": estimate.pooling.count,
        "complete_df": spell(estimate.pooling.complete_df),
        "between": triangle(estimate.pooling.between),
    }
    return {
        "pooled": pooled,
        "covariance_kind": estimate.covariance_kind,
        "df": estimate.df if estimate.df < np.inf else None,
        "small_sample": estimate.small_sample and write_small_sample(estimate.small_sample),
        "why_none": estimate.why_no_inference,
        "firth": firth,
        "covariance": covariance,
        "flat": write_directions(estimate.flat) if estimate.flat else None,
        "covariance_root": _write_root(estimate.covariance_root) if estimate.covariance_root else None,
    }


def _read_pooling(field: Field, size: int) -> Pooling:
    if (count := field["count"].count()) < 2:
        field["count"].refuse("at least 2")
    return Pooling(count, field["complete_df"].number(finite=False), read_triangle(field["between"], size))


def _write_root(root: CovarianceRoot) -> dict[str, Any]:
    return {"columns": root.columns.tolist(), "centre": root.centre.tolist(), "factor": root.factor.T.tolist()}


def _read_root(field: Field, coef: np.ndarray, size: int, intercept: bool) -> CovarianceRoot:
    k, width = coef.shape
    columns = np.array([column.count(below=width) for column in field["columns"].items()], np.intp)
    if (np.diff(columns) <= 0).any():
        field["columns"].refuse("in rising order, without repeats")
    centre = np.array(field["centre"].numbers(len(columns)))
    if centre.any() and size == coef.size and not (intercept and columns[0] == 0 and centre[0] == 0):
        field["centre"].refuse("all 0, unless the first of the columns is the intercept and its own centre is 0")
    factor = [column.numbers(size) for column in field["factor"].items(most=k * len(columns) + size - coef.size)]
    return CovarianceRoot(columns, centre, np.reshape(factor, (len(factor), size)).T.copy())


def _shaped(field: Field, coef: np.ndarray) -> np.ndarray:
    return np.reshape(field.numbers(coef.size, finite=False), coef.shape)


def _write_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    # Pairs, because the key of an object can only be text, and a class need not be.
    separated = {
        term: signs if isinstance(signs, str) else [[spell_label(c), sign] for c, sign in signs.items()]
        for term, signs in diagnosis.separated.items()
    }
    return {
        "converged": diagnosis.converged,
        "separated": separated,
        "aliased": diagnosis.aliased,
        "at_bound": list(diagnosis.at_bound),
        "notes": diagnosis.notes,
        "gap": spell(diagnosis.gap),
        "cautions": list(diagnosis.cautions),
    }


def _read_diagnosis(field: Field, design: Design, response: Response) -> Diagnosis:
    logits, held = response.logits, field.get("at_bound")

    def read_signs(signs: Field) -> str | dict[Label, str]:
        if len(logits) == 1:
            return signs.choice(_SIGNS)
        pairs = (pair.items(2, 2) for pair in signs.items())
        return {label.label_among(logits): sign.choice(_SIGNS) for label, sign in pairs}

    names_any = any(field.get(key).value for key in ("separated", "aliased", "at_bound"))  # Naming all is slow.
    known = {*[INTERCEPT] * design.intercept, *design.names, *response.ancillary} if names_any else set()
    separated = {term: read_signs(signs) for term, signs in field["separated"].entries()}
    if not known.issuperset(separated):
        field["separated"].refuse("keyed by the names of coefficients")
    return Diagnosis(
        converged=field["converged"].flag(),
        separated=separated,
        aliased=[term.choice(known, "the name of a coefficient") for term in field["aliased"].items()],
        at_bound=[term.choice(known, "the name of a coefficient") for term in held.items()] if held else [],
        notes=[note.text() for note in field["notes"].items()],
        gap=gap.number(finite=False) if (gap := field.get("gap")) else np.nan,
        cautions=tuple(note.text() for note in cautions.items()) if (cautions := field.get("cautions")) else (),
    )


def _write_option(option: Option, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(spell_label, value))
    if value is not None and option.kind == "labels by column":
        return {name: spell_label(label) for name, label in value.items()}
    return dict(value) if value is not None and option.kind == "limits" else spell_label(value)


def _read_option(option: Option, field: Field) -> Any:
    if not field and option.default is None:
        return None
    match option.kind:
        case "choice":
            return (
                None
                if option.name == "family" and field.value in ("mixed", "absorbed")
                else field.choice(option.choices)
            )
        case "columns" | "column or columns" if option.kind == "columns" or isinstance(field.value, list):
            return tuple(name.text() for name in field.items(1))
        case "column" | "column or columns" | "condition":
            return field.text()
        case "scale" if isinstance(field.value, list):
            return tuple(field.numbers())
        case "scale" if isinstance(field.value, str):
            return field.choice(get_args(ReplicateMethod))
        case "count":
            return field.count()
        case "label":
            return field.label()
        case "labels":
            return tuple(label.label() for label in field.items())
        case "labels by column":
            return {name: label.label() for name, label in field.entries()}
        case "limits":
            return {name: tuple(s.number() if s else None for s in pair.items(2, 2)) for name, pair in field.entries()}
        case "switch":
            return field.flag()
    return "cv" if option.kind == "strength" and field.value == "cv" else field.number()


def _read_options(field: Field) -> FitOptions:
    """A file that is older than an option lacks it."""
    known = (option for option in OPTIONS if option.name in _FIRST_OPTIONS or field.get(option.name))
    stored = {option.name: _read_option(option, field[option.name]) for option in known}
    stored.setdefault("bias_correction", False)  # Fits were not corrected before there was the option.
    return FitOptions(**stored)
