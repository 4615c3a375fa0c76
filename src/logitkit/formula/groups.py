"""A learnt grouping factor: its levels, and the terms whose coefficients differ between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Label, Table
from logitkit.formula.design import INTERCEPT, Design, Encoded
from logitkit.formula.encoding import Unseen
from logitkit.formula.terms import as_categories
from logitkit.matrices.parts import Part
from logitkit.runtime.errors import InputError

MISSING, NEW = -1, -2  # Where a row has no position among the levels.
MAX_KEYS = 2**53  # So that a double holds any of them, in every export.


class Varying(NamedTuple):
    """The terms before one bar."""

    design: Design
    independent: bool

    @property
    def terms(self) -> tuple[str, ...]:
        return self.design.coefficient_names


@dataclass(frozen=True, eq=False)
class GroupFactor:
    """Its levels are the combinations of its columns' labels that occur."""

    columns: tuple[str, ...]
    labels: tuple[tuple[Label, ...], ...]  # Of each column.
    keys: np.ndarray  # Of each level, rising: its labels' positions as one flat index into `shape`.
    random: tuple[Varying, ...] = ()  # None for absorbed effects.

    @classmethod
    def learnt(cls, columns: Sequence[str], table: Table) -> tuple[GroupFactor, np.ndarray]:
        """From complete rows, with each one's level."""
        labels, positions = [], list[np.ndarray]()
        for column in (as_categories(table.columns[name]) for name in columns):
            present = np.bincount(column.codes, minlength=len(column.levels)) > 0
            if present.all():
                labels.append(column.levels)
                positions.append(column.codes)
            else:
                labels.append(tuple(compress(column.levels, present.tolist())))
                positions.append((np.cumsum(present, dtype=np.int32) - 1).take(column.codes))
        keys, codes = np.arange(len(labels[0])), np.asarray(positions[0])
        if len(columns) > 1:
            if math.prod(shape := shape_of(labels)) > MAX_KEYS:
                raise InputError(f'"{":".join(columns)}" has too many combinations. Give its groups a column of ids.')
            keys, codes = np.unique(np.ravel_multi_index(positions, shape), return_inverse=True)
        return cls(tuple(columns), tuple(labels), keys), codes.astype(np.int32, copy=False)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.labels)

    @property
    def levels(self) -> Sequence[Label]:
        """Those of several columns are written "36:185"."""
        if len(self.columns) == 1:
            return self.labels[0]
        positions = zip(self.labels, np.unravel_index(self.keys, self.shape), strict=True)
        return list(map(":".join, zip(*([str(own[at]) for at in ats] for own, ats in positions), strict=True)))

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(term for varying in self.random for term in varying.terms) or (INTERCEPT,)

    @property
    def blocks(self) -> tuple[slice, ...]:
        """The terms whose random effects may be correlated."""
        sizes = (n for each in self.random for n in ([1] * len(each.terms) if each.independent else [len(each.terms)]))
        return tuple(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))

    def codes(self, table: Table) -> np.ndarray:
        """Each row's position among the levels, or else `MISSING` or `NEW`."""
        positions, missing = [], np.zeros(table.n_rows, bool)
        for name, labels, finder in zip(self.columns, self.labels, self._finders, strict=True):
            column = as_categories(table.columns[name])
            found = [len(labels) if at is None else at for at in map(finder.find, column.levels)]
            positions.append(np.array([*found, len(labels)]).take(column.codes))
            missing |= column.missing()
        keys = np.ravel_multi_index(positions, self.shape)
        codes = np.searchsorted(self.keys, keys)
        return np.select([missing, self.keys.take(codes, mode="clip") != keys], [MISSING, NEW], codes)

    def encode(self, table: Table, unseen: Unseen) -> Encoded:
        """The columns of its `terms`."""
        parts: list[Part] = [] if self.random else [np.ones(table.n_rows)]
        valid = np.ones(table.n_rows, bool)
        for design, _ in self.random:
            encoded = design.encode(table, unseen)
            parts += [*[np.ones(table.n_rows)] * design.intercept, *encoded.parts]
            valid &= encoded.valid
        return Encoded(parts, valid)

    @cached_property
    def _finders(self) -> list[LevelFinder]:
        return [LevelFinder(labels, exact=True) for labels in self.labels]


def shape_of(labels: Sequence[Sequence[Label]]) -> tuple[int, ...]:
    """Each column's last position is for a label that it does not have."""
    return tuple(len(own) + 1 for own in labels)
