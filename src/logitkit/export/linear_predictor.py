"""A model's logits as a sum of products, which is the form that SQL and ONNX both want."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from logitkit.fitting.record import FitRecord
from logitkit.formula.nodes import Input, Node
from logitkit.formula.terms import Block, CategoricalFactor
from logitkit.tables.missing import MissingCodes
from logitkit.tables.spellings import as_level, in_single
from logitkit.tables.table import Label


class Summand(NamedTuple):
    """The product of some numbers and a coefficient, which is looked up by the levels of some categories."""

    numbers: tuple[Node, ...]
    categories: tuple[CategoricalFactor, ...]
    coefficients: np.ndarray  # Logits by combinations of levels, the last category varying fastest.


def are_doubles(levels: Sequence[Label]) -> bool:
    """Whether a category is looked up by number, and not by text."""
    return all(not isinstance(level, str | bool) and abs(level) < 1e308 and float(level) == level for level in levels)


def by_number(levels: Sequence[Label]) -> dict[float, int]:
    """The position of each level that is a number, as a float64 or a float32 column holds it."""
    numbers = {float(level): position for position, level in enumerate(levels)}
    singles = {twin: position for number, position in numbers.items() for twin in (in_single(number), as_level(number))}
    return {float(twin): position for twin, position in singles.items()} | numbers


def missing_texts(record: FitRecord, name: str) -> list[str]:
    """The cells of text that are missing in a categorical column."""
    codes = MissingCodes(record.reading, name)
    numbers = [text for number in codes.numbers for text in (str(number), str(as_level(number)))]
    fitted = [text for text, label in record.vocabularies[name].texts().items() if label is None]
    return list(dict.fromkeys([*fitted, *codes.texts, *numbers]))


def summands(record: FitRecord) -> Iterator[Summand]:
    """In the order in which `scoring.logits` adds them, so that rounding agrees."""
    design, coef = record.design, record.estimate.coef
    start = int(design.intercept)
    if design.intercept:
        yield Summand((), (), coef[:, :1])
    elif not coef.size:
        yield Summand((), (), np.zeros((len(coef), 1)))
    for term in design.terms:
        for block in term.blocks:
            widths = [coded.width for coded in block]
            stop = start + int(np.prod(widths))
            if stop > start:
                yield from _of_block(block, coef[:, start:stop].reshape(len(coef), *widths, order="F"))
            start = stop
    if record.options.offset is not None:
        yield Summand((Input(record.options.offset),), (), np.ones((len(coef), 1)))


def _of_block(block: Block, coef: np.ndarray) -> Iterator[Summand]:
    """`coef` has an axis for the classes, and then one for each factor."""
    categories, choices = [], []
    for axis, coded in enumerate(block, start=1):
        factor = coded.factor
        if isinstance(factor, CategoricalFactor):
            if coded.reduced:
                coef = np.insert(coef, factor.levels.index(factor.reference), 0.0, axis=axis)
            categories.append(factor)
        options: list = [(slice(None), None)] if factor in categories else list(enumerate(factor.nodes))
        choices.append(options)
    for chosen in product(*choices):
        columns, nodes = zip(*chosen, strict=True)
        yield Summand(tuple(filter(None, nodes)), tuple(categories), coef[:, *columns].reshape(len(coef), -1))
