"""What SQL and ONNX are both written from: a model's logits as a sum of products, and traced NumPy functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from logitkit.data.cells.spellings import as_level, in_single
from logitkit.data.table import MAX_LEVELS, Label
from logitkit.deploy.group_effects import effect_if_new
from logitkit.deploy.spellings import without_spare_labels
from logitkit.fitting.family import require
from logitkit.fitting.fitter import GroupEffects
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import Design
from logitkit.formula.encoding import Unseen, filled, filled_source
from logitkit.formula.groups import GroupFactor, Varying
from logitkit.formula.nodes import Input, Missing, Node, apply
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, Product
from logitkit.responses.response import V
from logitkit.runtime.errors import InputError


class Lookup(NamedTuple):
    """A number for each level of a grouping factor."""

    group: GroupFactor
    values: np.ndarray  # NaN for a level that has none.
    if_new: float


class Category(NamedTuple):
    """Where to look in a table of coefficients."""

    source: Node
    values: tuple[Label, ...]  # The source's, for the first positions.
    size: int
    if_unseen: int | None  # None if such a row has no score.
    if_missing: int | None  # If the source is a column that may lack a value.

    @classmethod
    def of(cls, factor: CategoricalFactor, design: Design, unseen: Unseen) -> Category:
        """A level to ignore has a position of its own, after the factor's."""
        source, levels, if_missing = filled_source(factor, design.optional), factor.levels, None
        if isinstance(source, Input) and source.name in design.optional:
            if_missing = levels.index(MISSING_LEVEL)
            levels = levels if MISSING_LEVEL in design.levels.get(source.name, ()) else levels[:-1]
        values, size = tuple(map(factor.value, levels)), len(factor.levels)
        if unseen == "ignore":
            return cls(source, values, size + 1, size, if_missing)
        if_unseen = factor.levels.index(factor.reference) if unseen == "reference" else None
        return cls(source, values, size, if_unseen, if_missing)


class Summand(NamedTuple):
    """The product of some numbers and a coefficient, which is looked up by the levels of some categories."""

    numbers: tuple[Node, ...]
    categories: tuple[Category, ...]
    coefficients: np.ndarray  # Logits by combinations of levels, the last category varying fastest.
    lookup: Lookup | None = None  # One more number to multiply by.


def are_doubles(levels: Sequence[Label]) -> bool:
    """Whether a category is looked up by number, and not by text. From 2⁵³ on, several integers share a double."""
    return all(
        not isinstance(level, str | bool) and abs(level) < (1e308 if isinstance(level, float) else 2**53)
        for level in levels
    )


def by_number(levels: Sequence[Label]) -> dict[float, int]:
    """The position of each level that is a number, as a float64 or a float32 column holds it."""
    numbers = {float(level): position for position, level in enumerate(levels)}
    singles = {twin: position for number, position in numbers.items() for twin in (in_single(number), as_level(number))}
    return {float(twin): position for twin, position in singles.items()} | numbers


def for_export(record: FitRecord, unseen: Unseen | None) -> tuple[FitRecord, Unseen]:
    """An export cannot raise an error, so where the model would, the row gets no score."""
    require(record.family, "export")
    if unseen is None:
        unseen = "nan" if record.unseen == "error" else record.unseen
    if unseen not in ("nan", "reference", "ignore"):
        raise InputError(
            f'In an export, unseen must be "nan", which gives NULL or NaN, "reference" or "ignore", not {unseen!r}.'
        )
    return without_spare_labels(record), unseen


def summands(record: FitRecord, unseen: Unseen = "nan") -> Iterator[Summand]:
    """In the order in which `scoring.logits` adds them, so that rounding agrees."""
    coef = record.estimate.coef
    yield from _of_design(record.design, coef, unseen) if coef.size else [Summand((), (), np.zeros((len(coef), 1)))]
    for pair in record.design.twins:  # 0, or undefined where only one is missing.
        yield Summand((apply("/", 0, apply("==", *map(Missing, pair))),), (), np.ones((len(coef), 1)))
    if record.options.offset is not None:
        yield Summand((Input(record.options.offset),), (), np.ones((len(coef), 1)))
    for group, effects in zip(record.groups, record.estimate.effects, strict=True):
        if len(group.keys) > MAX_LEVELS:
            raise InputError(
                f'"{group.name}" has {len(group.keys):,} levels, and an export holds at most {MAX_LEVELS:,}. '
                "Use predict_proba, or store the effects as a table and join it."
            )
        columns = (summand for varying in group.random for summand in _each_column(varying, unseen))
        for summand, values in zip(
            columns if group.random else [Summand((), (), np.ones((1, 1)))], effects.values.T, strict=True
        ):
            yield summand._replace(lookup=Lookup(group, values, effect_if_new(group, effects, unseen)))


def root_summands(group: GroupFactor, effects: GroupEffects, unseen: Unseen) -> Iterator[Summand]:
    """A row's random columns times the root of their covariance. The squares of these sums add up to its variance."""
    ends = np.cumsum([len(varying.terms) for varying in group.random])
    for varying, rows in zip(group.random, np.split(effects.root, ends[:-1]), strict=True):
        yield from _of_design(varying.design, rows.T, unseen)


def groups_that_vary(record: FitRecord) -> list[tuple[GroupFactor, GroupEffects]]:
    """The factors whose new groups have a variance to average over."""
    pairs = zip(record.groups, record.estimate.effects, strict=True)
    return [(group, effects) for group, effects in pairs if effects.root.any()]


def _each_column(varying: Varying, unseen: Unseen) -> Iterator[Summand]:
    for chosen in np.eye(len(varying.terms)):
        yield next(own for own in _of_design(varying.design, chosen[None], unseen) if own.coefficients.any())


def _of_design(design: Design, coef: np.ndarray, unseen: Unseen) -> Iterator[Summand]:
    start = int(design.intercept)
    if design.intercept:
        yield Summand((), (), coef[:, :1])
    for term in design.terms:
        for block in term.blocks:
            widths = [coded.width for coded in block]
            stop = start + int(np.prod(widths))
            if stop > start:
                by_factor = coef[:, start:stop].reshape(len(coef), *widths, order="F")
                yield from _of_block(design, block, by_factor, unseen)
            start = stop


def _of_block(design: Design, block: Product, coef: np.ndarray, unseen: Unseen) -> Iterator[Summand]:
    """`coef` has an axis for the classes, and then one for each factor."""
    categories, choices = [], list[list]()
    for axis, coded in enumerate(block, start=1):
        factor = coded.factor
        if isinstance(factor, CategoricalFactor):
            if coded.reduced:
                coef = np.insert(coef, factor.levels.index(factor.reference), 0.0, axis=axis)
            if unseen == "ignore":
                coef = np.insert(coef, len(factor.levels), 0.0, axis=axis)
            categories.append(Category.of(factor, design, unseen))
            choices.append([(slice(None), None)])
        else:
            choices.append([(at, filled(node, design.optional, factor.fill)) for at, node in enumerate(factor.nodes)])
    for chosen in product(*choices):
        columns, nodes = zip(*chosen, strict=True)
        yield Summand(tuple(filter(None, nodes)), tuple(categories), coef[:, *columns].reshape(len(coef), -1))


# Running a function that was written for NumPy on SQL expressions or ONNX tensors, so that it is written once.


class Recorder(Protocol[V]):
    def constant(self, values: np.ndarray) -> V:
        """One number, or a vector that is the same for every row."""

    def apply(self, function: str, *operands: V) -> V:
        """The NumPy function of this name. A vector of one value is repeated to match a longer one."""

    def total(self, values: V) -> V:
        """The sum of each row's vector, as a vector of one value."""


class Traced(NDArrayOperatorsMixin, Generic[V]):
    """Stands for an array with a row for each row."""

    def __init__(self, recorder: Recorder[V], value: V) -> None:
        self._recorder, self.value = recorder, value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Traced[V]:
        recorder = self._recorder
        operands = [x.value if isinstance(x, Traced) else recorder.constant(np.asarray(x, float)) for x in inputs]
        return Traced(recorder, recorder.apply(ufunc.__name__, *operands))

    def sum(self, axis: int, keepdims: bool) -> Traced[V]:
        assert (axis, keepdims) == (1, True)
        return Traced(self._recorder, self._recorder.total(self.value))
