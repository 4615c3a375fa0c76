"""The maximum of partial proportional odds, and its information."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import nan

import numpy as np
from scipy.special import expit

from logitkit.fitting.fitter import Parameters, ThetaAxes
from logitkit.fitting.maximum import Maximum, maximise
from logitkit.fitting.ordinal.loss import SIGNS, OrdinalLoss
from logitkit.fitting.ordinal.partial_loss import (
    PartialHessian,
    PartialLoss,
    PartialRows,
    Sides,
    gradient_on,
)
from logitkit.inference.estimability import without_rounding
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.rank import Aliases, in_basis, reveal, without_aliases
from logitkit.inference.separation import Separation, find_separation, most_moved
from logitkit.inference.variance.information import TILE, ClusterSums, LinearInformation, Scores
from logitkit.inference.variance.totals import Members, Totals, by_cluster, cluster_sums
from logitkit.matrices.source import Block, Source
from logitkit.responses.cumulative import ByThreshold
from logitkit.responses.response import ARRAYS, gap_curvatures
from logitkit.runtime.blocks import tiles
from logitkit.runtime.errors import Caution, InputError, counted, listed
from logitkit.solvers.columns import Columns
from logitkit.solvers.smooth.flat import Optimum, approach
from logitkit.solvers.solution import MOST_UNKNOWNS, REFIT, Stopping

CROSSED_FOR_GOOD = 20.0  # Curves that lie so far the wrong way round, in log odds, are on their way to infinity.


@dataclass(frozen=True, eq=False)
class PartialFitter:
    totals: np.ndarray  # Each class's weight.
    nominal: np.ndarray  # Which columns have a coefficient for each threshold, as the intercept's has.
    names: Sequence[str]  # Of those columns.

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        count, penalised = len(self.totals) - 1, columns.penalty.is_active
        if (size := count * len(self.nominal)) > MOST_UNKNOWNS:
            raise InputError(
                f"With nominal, thresholds times columns may be at most {MOST_UNKNOWNS:,}, and here they are {size:,}. "
                "Merge classes or levels."
            )
        first = _Attempt.on(self, columns, Aliases.none(len(columns.free)))
        last, (theta, least, hessian, reached, gap) = maximise(first, stopping, known_finite=penalised)
        n_crossed, depths = last.loss.source.sum(partial(_crossings, last.loss.sides, theta))
        if (separation := last.separation) and max(depths) > CROSSED_FOR_GOOD:
            raise self.unbounded((separation.signs[:-count] != "").reshape(count, -1).any(axis=0))
        has_errors = reached and not penalised and not (separation and separation.complete)
        maximum = Maximum(
            theta,
            least,
            reached,
            least if separation else gap,
            last.iterations,
            last.aliases,
            separation,
            PartialInformation.at(last.loss, last.axes, theta, hessian) if has_errors else None,
            n_repeated=(count - 1) * int(np.count_nonzero(last.columns.free & ~self.nominal)),
            notes=tuple(_crossing_caution(n_crossed)),
        )
        return last.axes.parameters(theta), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return self.clear(columns)[0]

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        """The coefficients need not be shared."""
        theta = columns.from_original(np.column_stack([-parameters.ancillary, parameters.coef]))
        sides = Sides.of(np.arange(theta.size).reshape(theta.shape), np.ones(theta.size, bool))
        return PartialLoss(columns.source, sides, np.zeros(theta.size)).evaluate(theta.ravel()).loss

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        if start is not None:
            return self.loss(columns, start)
        optimum = maximise(_Attempt.on(self, columns, Aliases.none(len(columns.free))), REFIT)[1]
        return optimum.loss if optimum.reached else nan

    def information(self, columns: Columns, parameters: Parameters) -> LinearInformation:
        loss, axes = self.posed(columns)
        theta = axes.from_flat(parameters.flat)
        return PartialInformation.at(loss, axes, theta, loss.curvature(loss.with_hessian(theta)))

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        loss, axes = self.posed(columns)
        theta = axes.from_flat(parameters.flat)
        profile = likelihood_profile(loss, theta, self.null_theta(columns), np.eye(len(theta)))
        return profile, axes.centred[: parameters.coef.size]

    def clear(self, columns: Columns) -> tuple[Columns, Aliases]:
        """As `without_aliases`. A basis must not mix a shared column into a nominal one."""
        sound, aliases = without_aliases(columns)
        for column, null in zip(aliases.columns, aliases.null, strict=True):
            if self.nominal[column] and (shared := np.flatnonzero(null * ~self.nominal)).size:
                repeated = listed([self.names[j] for j in shared.tolist()])
                raise InputError(
                    f"{self.names[column]} is nominal, and repeats {repeated}, which is not. "
                    "Leave one of them out, or name both in nominal."
                )
        if sound.basis is None:
            return sound, aliases
        alone = without_aliases(replace(columns, free=sound.free & self.nominal))[0]
        basis = sound.basis.copy()
        basis[:, self.nominal[sound.free]] = np.eye(len(basis))[:, alone.free] if alone.basis is None else alone.basis
        return replace(sound, basis=basis), aliases

    def posed(self, columns: Columns) -> tuple[PartialLoss, ThetaAxes]:
        """Theta holds the first threshold's entries, and then each later one's nominal entries."""
        (turned, axes), count, width = in_basis(columns), len(self.totals) - 1, len(self.nominal)
        distinct = np.vstack([np.ones(width, bool), np.tile(self.nominal, (count - 1, 1))])
        places = np.where(distinct, distinct.cumsum().reshape(count, width) - 1, np.arange(width))
        by_logit, of_entries = axes @ np.eye(distinct.sum())[places], np.nonzero(distinct)[1]
        centred = np.vstack([*by_logit[:, 1:], -by_logit[:, 0]])
        estimated = np.append((distinct & columns.free)[:, 1:], np.ones(count, bool))
        moving = columns.free[of_entries] | (of_entries == 0)
        # Each threshold's slope bears an equal part of the ridge, so equal slopes cost what a shared one does.
        ridge = (columns.penalty.l2 / np.where(self.nominal, count, 1))[of_entries]
        loss = PartialLoss(turned.source, Sides.of(places, moving), ridge)
        return loss, ThetaAxes(centred, estimated, moving, columns.source.centre, count, count)

    def null_theta(self, columns: Columns) -> np.ndarray:
        count, n_nominal = len(self.totals) - 1, int(self.nominal.sum())
        theta = np.zeros(len(self.nominal) + (count - 1) * n_nominal)
        intercepts = np.append(0, len(self.nominal) + n_nominal * np.arange(count - 1))
        theta[intercepts] = OrdinalLoss.of(columns, self.totals).null_theta()[-count:]
        return theta

    def unbounded(self, involved: np.ndarray) -> InputError:
        """`involved` is a mask of the columns, without the intercept's."""
        names = [self.names[1 + j] for j in np.flatnonzero(involved & self.nominal[1:]).tolist()]
        return InputError(
            f"There is no slope for each threshold of {listed(names or ['the nominal terms'])}: some class never "
            "occurs at one of its levels, or at one end of its range, so the thresholds around it are not determined. "
            "Merge rare classes or levels, or leave the term out of nominal."
        )


@dataclass(frozen=True, eq=False)
class _Attempt:
    fitter: PartialFitter
    columns: Columns
    loss: PartialLoss
    axes: ThetaAxes
    theta: np.ndarray
    iterations: int
    aliases: Aliases
    separation: Separation | None = None

    @classmethod
    def on(cls, fitter: PartialFitter, columns: Columns, aliases: Aliases) -> _Attempt:
        loss, axes = fitter.posed(columns)
        near = approach(loss, fitter.null_theta(columns))
        return cls(fitter, columns, loss, axes, near.point.theta, near.iterations, aliases)

    def without_aliases(self, stalled: Optimum) -> _Attempt:
        columns, aliases = self.fitter.clear(self.columns)
        return _Attempt.on(self.fitter, columns, aliases) if len(aliases.columns) or columns.basis is not None else self

    def without_separation(self, theta: np.ndarray) -> _Attempt:
        loss, sides, axes = self.loss, self.loss.sides, self.axes
        rank, null = reveal(loss.source, sides, sides.present), self.fitter.null_theta(self.columns)
        if len(rank.null):  # Some rows have neither of the classes beside a threshold.
            raise self.fitter.unbounded(sides.to_theta(rank.null).any(axis=0)[sides.places[:, 1:]].any(axis=0))

        def refit(rows: Source) -> np.ndarray:
            return approach(replace(loss, source=rows), null).point.theta[sides.moving]

        if (found := find_separation(loss.source, sides, theta[sides.moving], refit)) is None:
            return replace(self, theta=theta)
        assert found.flat is not None
        moving, far, flat = sides.moving.copy(), sides.to_theta(found.theta), sides.to_theta(found.flat)
        moving[sides.moving] = ~most_moved(found.flat, loss.with_hessian(null).extra.diagonal()[sides.moving])
        signs, certain = self._signs(found, far, flat)
        found = replace(found, signs=signs, signs_certain=certain, theta=far, flat=axes.to_flat(flat.T).T)
        return replace(self, loss=replace(loss, sides=replace(sides, moving=moving)), theta=far, separation=found)

    def _signs(self, found: Separation, far: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, bool]:
        """Laid out as the flat parameters. Each threshold has its own columns, so its sign is read off the way out."""
        to_flat, count = self.axes.to_flat(np.eye(len(far))), self.axes.n_thresholds
        moves = without_rounding(to_flat @ flat.T, np.abs(to_flat) @ np.abs(flat.T)).any(axis=1)
        signs = np.where(moves, np.where(to_flat @ far > 0, "+", "-"), "")
        if self.columns.basis is None:
            signs[:-count] = self.loss.sides.to_theta(found.signs)[self.loss.sides.places[:, 1:]].ravel()
        is_sure = len(flat) == 1 or (self.columns.basis is None and not moves[-count:].any())
        return signs, found.signs_certain and is_sure


def _crossings(sides: Sides, theta: np.ndarray, block: Block) -> tuple[int, list[float]]:
    """The rows in which two thresholds' curves have crossed, and how far at most."""
    depths = np.diff(sides.logits(block.X, theta), axis=0).max(axis=0, initial=0)[block.outcome.weights() > 0]
    return int(np.count_nonzero(depths > 0)), [depths.max(initial=0)]


def _crossing_caution(n_rows: int) -> Iterator[str]:
    if n_rows:
        yield Caution(
            f"The curves of two thresholds cross in {counted(n_rows, 'row')}, where the class between them gets a "
            "probability of 0. Leave a term out of nominal, or fit a multinomial model."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialInformation(LinearInformation):
    """Its working coordinates are the entries of theta that move."""

    loss: PartialLoss
    row_scores: _Influences

    @classmethod
    def at(cls, loss: PartialLoss, axes: ThetaAxes, theta: np.ndarray, hessian: PartialHessian) -> PartialInformation:
        places, moving = loss.sides.places, loss.sides.moving
        influences = _Influences(loss.sides, theta, hessian.inverse[:, moving])
        return cls(
            influences.bread[moving],
            int(moving.sum()),
            None,
            axes.centred[:, moving],
            axes.estimated & moving[np.append(places[:, 1:], places[:, 0])],
            axes.centre,
            axes.n_thresholds,
            axes.n_logits,
            find_cluster_sums=partial(_cluster_sums, loss.source, influences),
            loss=loss,
            row_scores=influences,
        )

    @property
    def source(self) -> Source:
        return self.loss.source

    def scores(self, left_out: bool = False) -> Scores:
        return self.row_scores

    def gradient_at(self, move: np.ndarray) -> Callable[[Block], np.ndarray]:
        sides = self.loss.sides
        return partial(gradient_on, sides, self.row_scores.theta + sides.to_theta(move))


@dataclass(frozen=True, eq=False)
class _Influences(Scores):
    """Scores already multiplied by H⁻¹."""

    sides: Sides
    theta: np.ndarray
    bread: np.ndarray  # Entries of theta by working coordinates.

    def by_row(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        with np.errstate(over="ignore"):
            slopes = PartialRows.at(self.sides, self.theta, block).slopes * SIGNS
        by_threshold, bread = self.sides.by_threshold(block, slopes), self.bread[self.sides.places]
        for rows in tiles(block.X.shape[0], bread[:, :, 0].size, TILE):
            columns = np.insert(block.X.rows(rows).to_array(), 0, 1.0, axis=1)
            scores = (by_threshold[:, rows].T[:, :, None] * columns[:, None]).reshape(len(columns), -1)
            yield rows, scores @ bread.reshape(scores.shape[1], -1)


def _cluster_sums(source: Source, influences: _Influences, most_coordinates: int) -> ClusterSums | None:
    if len(influences.theta) > most_coordinates:
        return None
    found = cluster_sums(source, partial(_by_cluster, influences))
    # As for proportional odds, the expected information gives only the leverages.
    return found._replace(scores=found.scores @ found.information.sum(axis=0))


def _by_cluster(influences: _Influences, block: Block) -> tuple[Totals, Totals]:
    """Each cluster's sum of the influences, and its expected information."""
    sides, weights = influences.sides, block.outcome.weights()
    logits = sides.logits(block.X, influences.theta) + block.outcome.shift
    masses = ByThreshold(np.zeros(len(logits))).probabilities(logits, ARRAYS) * weights
    of_thresholds = expit(logits) * expit(-logits) * (masses[:-1] + masses[1:])
    of_gaps, members = gap_curvatures(masses[1:-1], -np.diff(logits, axis=0)), Members(block.clusters, weights)
    grams = members.products(block.X, None, weights[None], [*of_thresholds, *of_gaps])[1]
    information = sides.assembled(grams[:, : len(logits)], grams[:, len(logits) :])
    return by_cluster(influences, block), Totals(members.clusters, information[:, sides.moving][:, :, sides.moving])
