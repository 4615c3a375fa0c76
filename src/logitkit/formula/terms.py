"""Learnt factors, and the terms made of them, with the name and meaning of each column."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from logitkit.formula.nodes import Node, Piecewise
from logitkit.tables.table import Label
from logitkit.tables.vocabulary import LevelFinder

MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class NumericFactor:
    """One or more numeric columns."""

    name: str
    nodes: tuple[Node, ...]
    labels: tuple[str, ...] = ()  # What follows the name in brackets, for each column of a basis.
    fill: float = 0.0  # Its value in a row that misses one of its inputs.

    @property
    def is_curve(self) -> bool:
        """A spline or orthogonal polynomial, whose columns mean something only together."""
        return any(isinstance(node, Piecewise) for node in self.nodes)


@dataclass(frozen=True)
class CategoricalFactor:
    """Indicators of the values of `source`, which is a column of the table or, rarely, an expression."""

    name: str
    source: Node
    levels: tuple[Label, ...]
    reference: Label
    bands: tuple[str, ...] = ()  # If the source numbers bands from 0: their labels, which are then the levels.

    def label(self, value: Label) -> Label:
        """The level that a value of the source stands for."""
        return self.bands[int(value)] if self.bands else value

    def value(self, level: Label) -> Label:
        return self.bands.index(str(level)) if self.bands else level

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.source,)

    @cached_property
    def finder(self) -> LevelFinder:
        """It matches exactly: the reader has already merged the spellings that it may."""
        return LevelFinder(self.levels, exact=True)


Factor = NumericFactor | CategoricalFactor


@dataclass(frozen=True)
class Coded:
    """A factor as one block uses it. A reduced category has no column for its reference."""

    factor: Factor
    reduced: bool = False

    @property
    def width(self) -> int:
        factor = self.factor
        return len(factor.nodes) if isinstance(factor, NumericFactor) else len(factor.levels) - self.reduced

    def columns(self) -> list[tuple[str, Label | None]]:
        """The name of each column, and the level that it stands for."""
        factor = self.factor
        if isinstance(factor, NumericFactor):
            return [(f"{factor.name}[{label}]", None) for label in factor.labels] or [(factor.name, None)]
        if not self.reduced:
            return [(f"{factor.name}[{level}]", level) for level in factor.levels]
        return [(f"{factor.name}[T.{level}]", level) for level in factor.levels if level != factor.reference]


Block = tuple[Coded, ...]  # All products of one column from each factor, the first factor varying fastest.


def combinations(choices: list[list]) -> Iterator[tuple]:
    """Every way to take one item from each list, in the order of a block's columns."""
    return (chosen[::-1] for chosen in product(*reversed(choices)))


@dataclass(frozen=True)
class Term:
    """A term of the formula. It has one block, unless it must also stand in for lower terms left out."""

    factors: tuple[Factor, ...]
    blocks: tuple[Block, ...]
    start: int  # Its first column in the design, not counting the intercept.

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @property
    def columns(self) -> slice:
        """Its columns in the design. A category with a single level has none."""
        width = sum(math.prod(coded.width for coded in block) for block in self.blocks)
        return slice(self.start, self.start + width)

    @property
    def names(self) -> list[str]:
        return [":".join(name for name, _ in chosen) for _, chosen in self._columns()]

    @property
    def levels(self) -> list[dict[str, Label]]:
        """For each column, the level that it stands for, by the name of each categorical factor."""
        return [
            {c.factor.name: level for c, (_, level) in zip(block, chosen, strict=True) if level is not None}
            for block, chosen in self._columns()
        ]

    @property
    def has_curve(self) -> bool:
        return any(isinstance(factor, NumericFactor) and factor.is_curve for factor in self.factors)

    @property
    def contrasts(self) -> list[int]:
        """For each column, how many of its factors are contrasts. A category coded with every level is not.

        With none, the coefficient is log odds; with one, a log odds ratio; with more, a difference of those.
        """
        return [sum(c.reduced or isinstance(c.factor, NumericFactor) for c in block) for block, _ in self._columns()]

    def contains(self, other: Term) -> bool:
        """Whether this is an interaction of all the other's factors with more."""
        return {factor.name for factor in self.factors} > {factor.name for factor in other.factors}

    def _columns(self) -> Iterator[tuple[Block, tuple[tuple[str, Label | None], ...]]]:
        for block in self.blocks:
            for chosen in combinations([coded.columns() for coded in block]):
                yield block, chosen
