"""Liang and Zeger's (1986) estimating equations at a point, and their information for a sandwich.

With S the rows' binomial standard deviations, R a cluster's working correlation and r its Pearson residuals, the
equations say that Xᵀ·S·R⁻¹·r sums to 0 over the clusters. Their information is the sum of Xᵀ·S·R⁻¹·S·X.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitkit.fitting.effects.correlated.structures import Residuals, Structure
from logitkit.fitting.effects.correlated.visits import Visits
from logitkit.fitting.softmax.information import SoftmaxInformation
from logitkit.inference.rank import inverse_factor
from logitkit.inference.variance.information import TILE, ClusterSums, Scores
from logitkit.inference.variance.totals import Members, sums_of_rows
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import Block, Matrix, Source, bordered_sums, logits
from logitkit.runtime.blocks import FEWEST_ROWS, WRITTEN_VALUES, tiles
from logitkit.runtime.threads import in_order, shared_sum
from logitkit.solvers.curvature.cholesky import Cholesky

LARGEST_LOGIT = 300.0  # Squared residuals stay finite, and a row further out is certain to every digit.


class State(NamedTuple):
    """All that follows from one theta. Arrays over rows follow the visits."""

    theta: np.ndarray
    logits: np.ndarray
    spreads: np.ndarray  # The diagonal of S.
    structure: Structure
    residuals: np.ndarray  # S·R⁻¹·r, weighted, in the source's order. A row's score is this times its columns.
    score: np.ndarray


@dataclass(frozen=True, eq=False)
class Equations:
    """They use the working coordinates of the fit that takes rows as independent, which leave out any aliases and
    hold any separating directions still.
    """

    independent: SoftmaxInformation
    visits: Visits

    def at(self, theta: np.ndarray, start: Structure) -> State:
        """The correlation is estimated anew, from the residuals at theta."""
        source, visits = self.independent.source, self.visits
        z = np.concatenate(source.sum(lambda block: [logits(block.X, theta, block.outcome)[0]]))[visits.rows]
        root_odds, y = np.exp(z.clip(-LARGEST_LOGIT, LARGEST_LOGIT) / 2), self._y
        of_event = 1 / root_odds  # Pearson's residual. Without the event it is minus the root of the odds.
        pearson, squares = y * of_event - (1 - y) * root_odds, y * of_event**2 + (1 - y) * root_odds**2
        counts = visits.weights * visits.copies
        scale = counts @ squares / counts.sum()
        structure = start.estimated(visits, Residuals(pearson / np.sqrt(scale), squares / scale))
        spreads, residuals = 1 / (root_odds + of_event), np.zeros(source.shape[0])
        residuals[visits.rows] = visits.weights * spreads * structure.solve(visits, pearson[:, None])[:, 0]
        sums = source.sum(lambda block: bordered_sums(block.X, residuals[None, block.span]))
        return State(theta, z, spreads, structure, residuals, self._working(sums)[0])

    def shifts(self, step: np.ndarray) -> np.ndarray:
        """How a step in the working coordinates moves the visits' logits."""
        move = self.independent.to_theta(step)
        by_block = self.independent.source.sum(lambda block: [block.X.times(move[:, 1:])[0]])
        return np.concatenate(by_block)[self.visits.rows] + move[0, 0]

    def columns(self, X: Matrix) -> np.ndarray:
        """These rows of [1, X] in the working coordinates."""
        values = np.empty((X.shape[0], 1 + X.shape[1]))
        values[:, 0], values[:, 1:] = 1.0, X.to_array()
        return self._working(values)

    def factors(self, state: State, part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X for some whole clusters, and the two factors of their information: S·X weighted, and R⁻¹·S·X."""
        visits = part.visits
        columns = self.columns(whole_block(self.independent.source).X.rows(visits.rows))
        scaled = columns * state.spreads[part.span, None]
        solved = state.structure.solve(visits, scaled)
        scaled *= visits.weights[:, None]
        return columns, scaled, solved

    @cached_property
    def parts(self) -> list[Part]:
        """So that only a few clusters' columns are written out at a time."""
        parts = self.visits.parts(max(WRITTEN_VALUES // (1 + self.independent.source.shape[1]), FEWEST_ROWS))
        ends = np.cumsum([len(part.rows) for part in parts]).tolist()
        return [Part(part, slice(end - len(part.rows), end)) for part, end in zip(parts, ends, strict=True)]

    @cached_property
    def _y(self) -> np.ndarray:
        return whole_block(self.independent.source).outcome.y[self.visits.rows]

    def _working(self, rows: np.ndarray) -> np.ndarray:
        basis, kept = self.independent.objective.basis, self.independent.kept[0]
        rows = rows if basis is None else rows @ basis
        return rows if kept.all() else np.ascontiguousarray(rows[:, kept])


class Part(NamedTuple):
    visits: Visits
    span: slice  # Among all the visits.


class CorrelatedInformation(Scores):
    """An `Information`. A row's score means something only in its cluster's sum."""

    def __init__(self, equations: Equations, state: State) -> None:
        def of_part(part: Part) -> np.ndarray:
            _, scaled, solved = equations.factors(state, part)
            return scaled.T @ solved

        self._equations, self.state = equations, state
        matrix, independent = shared_sum(of_part, equations.parts), equations.independent
        self.factor = Cholesky((matrix + matrix.T) / 2)
        self.reported, self.reported_root = independent.reported, independent.reported_root
        self.diagonal, self.n_parameters = independent.diagonal, independent.n_parameters

    @property
    def source(self) -> Source:
        return self._equations.independent.source

    @cached_property
    def whiten(self) -> np.ndarray:
        """It takes a score to coordinates in which the information is I."""
        return inverse_factor(self.factor)

    @cached_property
    def inverse(self) -> np.ndarray:
        return self.whiten.T @ self.whiten

    def scores(self, left_out: bool = False) -> Scores:
        return self

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        residuals = self.state.residuals[block.span]
        for rows in tiles(block.X.shape[0], 1 + block.X.shape[1], TILE):
            yield rows, -residuals[rows, None] * self._equations.columns(block.X.rows(rows))

    def sandwich(self, meat: np.ndarray) -> np.ndarray:
        return self.inverse @ meat @ self.inverse

    def cluster_sums(self, most_coordinates: int) -> ClusterSums | None:
        if len(self.inverse) > most_coordinates:
            return None

        def of_part(part: Part) -> ClusterSums:
            columns, scaled, solved = self._equations.factors(self.state, part)
            scores = -self.state.residuals[part.visits.rows, None] * columns
            return sums_of_rows(scaled, solved, scores, Members(part.visits.clusters, part.visits.copies))

        return ClusterSums(*map(np.concatenate, zip(*in_order(of_part, self._equations.parts), strict=True)))
