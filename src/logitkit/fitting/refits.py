"""Folds as weights. A row that is left out has a weight of zero, so X is never copied."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.matrices.source import Block, Source

SEED = 0


@dataclass(frozen=True, eq=False)
class Counted:
    """Selects rows by multiplying each one's weight by its count."""

    counts: np.ndarray  # How often each row is taken.

    def __call__(self, block: Block) -> Block:
        outcome = block.outcome
        weight = outcome.weights() * self.counts[block.start : block.start + len(outcome.y)]
        return block._replace(outcome=outcome._replace(weight=weight))


class Fold(NamedTuple):
    """Positions of rows, or a boolean for each."""

    train: np.ndarray
    test: np.ndarray


def only(source: Source, rows: np.ndarray) -> Source:
    return source.map(Counted(rows if rows.dtype == bool else np.bincount(rows, minlength=source.shape[0])))


def stratified_folds(source: Source, most: int) -> list[Fold]:
    """Assign the clusters, or else the rows, to folds round-robin: sorted by outcome, with ties in random order."""

    def on_block(block: Block) -> tuple[list[np.ndarray], list[np.ndarray] | None]:
        # Rows without weight form their own stratum, so that they unbalance no class.
        outcome = np.where(block.outcome.weights() > 0, block.outcome.y, -1).astype(np.float32)
        return [outcome], None if block.clusters is None else [block.clusters]

    outcomes, clusters = source.sum(on_block)
    outcome, unit = np.concatenate(outcomes), np.concatenate(clusters) if clusters else slice(None)
    if isinstance(unit, np.ndarray):
        unit = np.unique(unit, return_inverse=True)[1]
        outcome = np.bincount(unit, outcome) / np.bincount(unit)
    shuffled = np.random.default_rng(SEED).permutation(len(outcome))
    count, fold_of = min(most, len(outcome)), np.empty(len(outcome), np.int8)
    fold_of[shuffled[outcome[shuffled].argsort(kind="stable")]] = np.arange(len(outcome)) % count
    return [Fold(fold_of[unit] != k, fold_of[unit] == k) for k in range(count)]
