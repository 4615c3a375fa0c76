"""Fitting again on one encoded design: for folds, the bootstrap, replicate weights and crude ratios.

A row that is left out has a weight of 0, so X is never copied. Whatever a fit takes from its rows, such as the scales
of a penalty, follows the new weights.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitkit.fitting.bounds import known_names
from logitkit.fitting.problem import Problem
from logitkit.formula.terms import CategoricalFactor, Term
from logitkit.inference.variance.information import Refittable
from logitkit.matrices.source import Block, Source
from logitkit.solvers.curvature.cholesky import Cholesky

FOLD_SEED = 0
LAST_STEP = 1e-7  # As a share of the way. It is still taken, so the error that is left is smaller again.
MOST_PASSES = 100
LONGEST_STEP = 3  # Times the first. A secant across a flat stretch would throw a replicate far past its estimate.
LEAST_CURVATURE = 1e-5  # As a share of the whole sample's. A replicate with less is on its way to infinity.


class Change(NamedTuple):
    """How a refit differs from the fit."""

    counts: np.ndarray | None = None  # What multiplies each row's weight.
    terms: Sequence[Term] | None = None  # Those that stay, in the design's order.
    start: np.ndarray | None = None  # As `Problem.start`.


def changed(problem: Problem, change: Change) -> Problem:
    """The problem of a refit. Counting the classes again takes a pass, so it is done only if the loss needs it."""
    problem = replace(problem, start=change.start)
    if change.counts is not None:
        problem = replace(problem, source=problem.source.map(_Counted(change.counts)))
        if count := len(problem.response.ancillary):
            totals = problem.source.sum(
                lambda block: np.bincount(block.outcome.y.astype(np.intp), block.outcome.weights(), count + 1)
            )
            problem = replace(problem, classes=replace(problem.classes, totals=tuple(totals.tolist())))
    return problem if change.terms is None else _with_terms(problem, change.terms)


@dataclass(frozen=True, eq=False)
class _Counted:
    counts: np.ndarray

    def __call__(self, block: Block) -> Block:
        return _weighted(block, block.outcome.weights() * self.counts[block.span])


def _weighted(block: Block, weights: np.ndarray) -> Block:
    return block._replace(outcome=block.outcome._replace(weight=weights))


def _with_terms(problem: Problem, terms: Sequence[Term]) -> Problem:
    """It has an intercept, unless the levels of one of these terms stand in for it."""
    kept, columns = [], list[int]()
    for term in terms:
        kept.append(replace(term, start=len(columns)))
        columns.extend(range(term.columns.start, term.columns.stop))
    intercept = not any(
        all(isinstance(coded.factor, CategoricalFactor) and not coded.reduced for coded in block)
        for term in terms
        for block in term.blocks
    )
    design = replace(problem.describe(), intercept=intercept and problem.family.has_intercept, terms=tuple(kept))
    options = problem.options
    if isinstance(options.prior, Mapping):
        options = replace(options, prior={name: options.prior[name] for name in known_names(options.prior, design)})
    return replace(
        problem,
        source=problem.source.columns(np.array(columns)),
        intercept=intercept,
        describe=lambda: design,
        options=options,
        bounds=None,
        has_smooths=any(term.has_smooth for term in terms),
    )


class Fold(NamedTuple):
    """Positions of rows, or a boolean for each."""

    train: np.ndarray
    test: np.ndarray


def only(problem: Problem, rows: np.ndarray, start: np.ndarray | None = None) -> Problem:
    """On one side of a `Fold`."""
    counts = rows if rows.dtype == bool else np.bincount(rows, minlength=problem.source.shape[0])
    return changed(problem, Change(counts, start=start))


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
    shuffled = np.random.default_rng(FOLD_SEED).permutation(len(outcome))
    count, fold_of = min(most, len(outcome)), np.empty(len(outcome), np.int8)
    fold_of[shuffled[outcome[shuffled].argsort(kind="stable")]] = np.arange(len(outcome)) % count
    return [Fold(fold_of[unit] != k, fold_of[unit] == k) for k in range(count)]


def in_lockstep(equations: Refittable, weights: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """Refits to a survey's replicate weights: each one's move from the estimate, and the number that diverge.

    The solvers cannot take these weights, as some may be negative. But the whole sample's information is nearly each
    replicate's own, so L-BFGS needs few steps from it. All replicates advance in the same pass, and a block of rows is
    read from memory once for them all. One stops when its step is a negligible part of the way that it has come.
    """
    root = Cholesky(equations.inverse).root

    def gradients(replicates: np.ndarray, moves: np.ndarray) -> np.ndarray:
        functions = [equations.gradient_at(move) for move in moves @ root.T]

        def on_block(block: Block) -> np.ndarray:
            blocks = (_weighted(block, weights[at][block.span]) for at in replicates)
            return np.array([function(each) for function, each in zip(functions, blocks, strict=True) if function])

        return equations.source.sum(on_block) @ root

    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # A replicate that diverges is counted.
        moves, n_diverged = _minima(gradients, len(weights), len(root))
    return moves @ root.T, n_diverged


def _minima(gradients: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int, size: int) -> tuple[np.ndarray, int]:
    """Of `count` losses whose Hessians are near I and whose minima are near 0. One without gets its first step."""
    active, moves, finite = np.arange(count), np.zeros((count, size)), np.zeros(count, bool)
    slopes = gradients(active, moves)
    first = steps = -slopes
    lengths, history = np.linalg.norm(first, axis=1), list[tuple[np.ndarray, np.ndarray]]()
    way = np.maximum(lengths, lengths.mean())  # A replicate may be the whole sample itself.
    for _ in range(MOST_PASSES):
        moves[active] += steps
        arrived = np.linalg.norm(steps, axis=1) <= LAST_STEP * way[active]
        finite[active[arrived]] = True
        if arrived.all():
            break
        later = slopes.copy()
        later[~arrived] = gradients(active[~arrived], moves[active[~arrived]])
        history.append((steps, later - slopes))
        going = _dots(*history[-1])[:, 0] > LEAST_CURVATURE * _dots(steps, steps)[:, 0]
        active, slopes, history = active[going], later[going], [(s[going], y[going]) for s, y in history]
        steps = -_inverse_times(history, slopes)
        steps /= np.maximum(np.linalg.norm(steps, axis=1) / (LONGEST_STEP * way[active]), 1)[:, None]
    return np.where(finite[:, None], moves, first), int(np.count_nonzero(~finite))


def _inverse_times(history: list[tuple[np.ndarray, np.ndarray]], slopes: np.ndarray) -> np.ndarray:
    """The two loops of L-BFGS, for a row of each replicate. `history` has the steps and the changes of slope."""
    found, shares = slopes.copy(), []
    for step, change in reversed(history):
        shares.append(_dots(step, found) / _dots(step, change))
        found -= shares[-1] * change
    for (step, change), share in zip(history, reversed(shares), strict=True):
        found += (share - _dots(change, found) / _dots(step, change)) * step
    return found


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.sum(left * right, axis=1, keepdims=True)
