"""The maximum of a likelihood that sees only the variation within groups: the absorbed, or the conditional.

Both have a finite maximum on the same data, so they share their aliases and their test of separation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from logitkit.fitting.effects.logistic_terms import terms_of
from logitkit.fitting.effects.within.separation import Split, split_rows
from logitkit.fitting.effects.within.thresholds import with_thresholds
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum, maximise
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.rank import Aliases
from logitkit.inference.separation import Separation, negated
from logitkit.inference.variance.information import ClusterSums, LinearInformation
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import Membership, Source
from logitkit.responses.response import Response
from logitkit.runtime.errors import Caution, InputError, counted
from logitkit.solvers.columns import Columns, Penalty
from logitkit.solvers.smooth.flat import Descent, Optimum, Smooth
from logitkit.solvers.solution import MOST_UNKNOWNS, REFIT, Stopping

MOST_VALUES = 2**30  # Rows times columns, which are written out once their means are gone: 8.6 GB.
MOST_CLASSES = 200  # Each threshold is written out as one more column.


class WithinLoss(Smooth, Protocol):
    """Its Hessian says whether it was `solved`."""

    def null_theta(self) -> np.ndarray: ...

    def approach(self) -> Descent: ...


class Fit(NamedTuple):
    within: Within  # The rows that are not separated.
    optimum: Optimum
    iterations: int
    notes: tuple[str, ...] = ()

    def information(
        self,
        n_parameters: int,
        influences: Callable[[], Source],
        cluster_sums: Callable[[int], ClusterSums | None],
    ) -> LinearInformation:
        within, own = self.within, slice(self.within.width)
        covariance, free = self.optimum.hessian.covariance[own, own], within.columns.free[1:]
        axes, count = as_flat(within, within.axes), within.terms.n_thresholds
        return LinearInformation(
            covariance, n_parameters, influences, axes, free, n_thresholds=count, find_cluster_sums=cluster_sums
        )


def as_flat(within: Within, coef: np.ndarray) -> np.ndarray:
    """From the coefficients of the terms' columns to the flat parameters, or back. Several may be given as columns."""
    slopes, intercepts = np.split(coef, [len(coef) - within.terms.n_thresholds])
    return np.concatenate([slopes, 0.0 - intercepts])  # The first threshold is 0, and not −0.


@dataclass(frozen=True, eq=False)
class _Attempt:
    """As `maximise` takes it."""

    pose: Callable[[Within], WithinLoss]
    within: Within
    loss: WithinLoss
    theta: np.ndarray
    iterations: int

    @classmethod
    def on(cls, pose: Callable[[Within], WithinLoss], within: Within, earlier_iterations: int = 0) -> _Attempt:
        near = (loss := pose(within)).approach()
        return cls(pose, within, loss, near.point.theta, earlier_iterations + near.iterations)

    def without_aliases(self, stalled: Optimum) -> _Attempt:
        """The within transformation has already removed them."""
        return self

    def without_separation(self, theta: np.ndarray) -> _Attempt | None:
        """On the rows that are not separated. None if there are none."""
        if self.split is None:
            return replace(self, theta=theta)
        if (rest := self.split.rest) is None:
            return None
        if (columns := self.within.columns).penalty.is_active:
            aliased = self.split.whole.columns.free & ~rest.columns.free
            rest = Within.of(replace(columns, free=columns.free & ~aliased), rest.terms, rest.order)
        return _Attempt.on(self.pose, rest, self.iterations)

    @cached_property
    def split(self) -> Split | None:
        within, columns = self.within, self.within.columns
        if not columns.penalty.is_active:
            return split_rows(within)
        # Only the effects and any thresholds can diverge.
        width, free = len(columns.free) - 1, columns.free.copy()
        free[1 : 1 + width - within.terms.n_thresholds] = False
        return split_rows(Within.of(Columns(columns.source, Penalty.none(width), free), within.terms, within.order))


@dataclass(frozen=True, eq=False)
class WithinFitter(ABC):
    response: Response
    groups: Sequence[Membership]  # The first is the one that the rows are sorted by.

    @abstractmethod
    def posed(self, within: Within) -> WithinLoss:
        """The loss whose theta and value are reported."""

    @abstractmethod
    def theta(self, within: Within, parameters: Parameters) -> np.ndarray: ...

    @abstractmethod
    def described(self, within: Within, theta: np.ndarray) -> tuple[Parameters, int, tuple[str, ...]]:
        """With the number of effects that were estimated, and any notes on them."""

    def null_loss(self, within: Within) -> float | None:
        """As `Maximum.null_loss`."""
        return None

    def minimised(self, within: Within) -> WithinLoss:
        """The loss that the search is run on."""
        return self.posed(within)

    def concluded(self, fit: Fit) -> Fit:
        """From the end of that search to the estimate, as a theta of the `posed` loss."""
        return fit

    def profiled(self, within: Within, theta: np.ndarray) -> tuple[Smooth, np.ndarray]:
        """A loss whose minimum is the estimate, and that minimum. Its theta begins with the coefficients."""
        return self.posed(within), theta

    @abstractmethod
    def informed(self, fit: Fit, n_effects: int) -> LinearInformation:
        """Over the working columns, at the estimate."""

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        whole = self._within(columns)
        fit, split = self._fit(whole, stopping)
        fit = fit and self.concluded(fit)
        theta, separation, more = fit.optimum.theta if fit else np.empty(0), None, fit.notes if fit else ()
        if split is not None:
            theta, separation = self._limit(whole, fit, split)
            more += () if separation else tuple(_separated_effects(_count_rows(whole, split.separated)))
        parameters, n_effects, notes = self.described(whole, theta)
        reached = fit is None or (fit.optimum.reached and fit.optimum.hessian.solved)
        information = None
        if fit and reached and not columns.penalty.is_active:
            information = self.informed(fit, n_effects)
        loss = fit.optimum.loss if fit and not split else self.posed(whole).evaluate(theta).loss
        gap = fit.optimum.gap if fit and reached and not split else loss
        iterations = fit.iterations if fit else 0
        maximum = Maximum(theta, loss, reached, gap, iterations, _own_aliases(whole), separation, information)
        n_effects -= bool(parameters.ancillary.size)  # The first threshold is held at 0, and is counted in one's place.
        return parameters, replace(maximum, n_effects=n_effects, notes=(*more, *notes), null_loss=self.null_loss(whole))

    def without_aliases(self, columns: Columns) -> Columns:
        return replace(columns, free=self._within(columns).columns.free[: len(columns.free)], basis=None)

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        within = self._within(columns)
        return self.posed(within).evaluate(self.theta(within, parameters)).loss

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        fit, _ = self._fit(self._within(columns), REFIT)
        return 0.0 if fit is None else fit.optimum.loss if fit.optimum.reached else nan

    def information(self, columns: Columns, parameters: Parameters) -> LinearInformation:
        fit, _ = self._fit(self._within(columns), REFIT)
        assert fit is not None  # Complete separation leaves no inference to ask for.
        return self.informed(self.concluded(fit), 0)

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        within = self._within(columns)
        loss, theta = self.profiled(within, self.theta(within, parameters))
        axes = sparse.eye_array(within.width, len(theta), format="csr")
        of_slopes = within.axes[: columns.source.shape[1]]
        return likelihood_profile(loss, theta, self.minimised(within).null_theta(), axes), of_slopes

    def _within(self, columns: Columns) -> Within:
        if len(self.response.classes.labels) > MOST_CLASSES:
            raise InputError(
                f"With absorb an outcome has at most {MOST_CLASSES} classes, and this one has "
                f"{len(self.response.classes.labels):,}. Round it or group it into bands. If the groups are long, "
                "they can also be a term of the formula."
            )
        terms = terms_of(self.response, whole_block(columns.source), self.groups)
        n, width = terms.block.X.shape
        if width > MOST_UNKNOWNS or n * width > MOST_VALUES:
            raise InputError(
                f"With groups a model takes at most {MOST_UNKNOWNS:,} coefficients, and {MOST_VALUES:,} rows times "
                f"coefficients. This one has {width:,} coefficients and {n:,} rows"
                f"{', counting thresholds, and twice each row that lies between two' * bool(terms.n_thresholds)}. "
                "Give a category of many levels to absorb."
            )
        return Within.of(with_thresholds(columns, terms), terms)

    def _fit(self, within: Within, stopping: Stopping) -> tuple[Fit | None, Split | None]:
        """There is no fit if every row is separated."""
        last, optimum = maximise(first := _Attempt.on(self.minimised, within), stopping)
        split = None if last is first and optimum.reached else first.split
        return None if split and split.rest is None else Fit(last.within, optimum, last.iterations), split

    def _limit(self, whole: Within, fit: Fit | None, split: Split) -> tuple[np.ndarray, Separation | None]:
        """A theta far enough out to stand for the limit, and the separation if any parameter is part of it."""
        finite = np.zeros(whole.width + whole.factors.n_levels)
        if fit is not None:
            finite = whole.from_given(*fit.within.to_given(fit.optimum.theta))
        lifted = [w._replace(theta=whole.from_given(*split.whole.to_given(w.theta))) for w in split.witnesses]
        far = replace(split, whole=whole, witnesses=lifted).far_out(finite)
        theta = far[: len(self.posed(whole).null_theta())]
        signs, certain = split.signs(whole.to_given(far - finite)[0])
        if not (signs != "").any():
            return theta, None
        of_thresholds = signs[len(signs) - whole.terms.n_thresholds :]
        of_thresholds[:] = negated(of_thresholds)
        flat = None if split.rest is None else as_flat(whole, split.rest.aliases.null[:, 1:].T).T
        n_rows, n_separated = _count_rows(whole, slice(None)), _count_rows(whole, split.separated)
        return theta, Separation(signs, n_rows, n_separated, fit is None, certain, theta, flat)


def _own_aliases(within: Within) -> Aliases:
    """Among the design's columns. The effects make up for their centres, so no threshold moves with them."""
    columns, null = within.aliases.columns, within.aliases.null.copy()
    null[:, 0] = null[:, 1:] @ within.columns.source.centre
    return Aliases(columns, null[:, : null.shape[1] - within.terms.n_thresholds])


def _count_rows(within: Within, places: np.ndarray | slice) -> int:
    """Of the table."""
    return int(np.count_nonzero(np.bincount(within.table_rows[places])))


def _separated_effects(n_rows: int) -> Iterator[str]:
    yield Caution(
        f"The absorbed effects together predict the outcome perfectly in {counted(n_rows, 'row')}, so some of "
        "them have no finite estimate. The coefficients and their errors rest on the other rows, and are sound."
    )
