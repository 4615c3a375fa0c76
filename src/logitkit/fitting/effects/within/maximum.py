"""The maximum of a likelihood that sees only the variation within groups: the absorbed, or the conditional.

Both have a finite maximum on the same data, so they share their aliases and their test of separation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from logitkit.fitting.effects.within.separation import Split, split_rows
from logitkit.fitting.effects.within.transformation import Within
from logitkit.fitting.fitter import Parameters
from logitkit.fitting.maximum import Maximum
from logitkit.inference.profiles import Profile, likelihood_profile
from logitkit.inference.separation import Separation
from logitkit.inference.variance.information import ClusterSums, LinearInformation
from logitkit.matrices.source import Membership, Source
from logitkit.runtime.errors import Caution, InputError, counted
from logitkit.solvers.columns import Columns, Penalty
from logitkit.solvers.smooth.flat import Descent, Optimum, Smooth, polish
from logitkit.solvers.solution import MOST_UNKNOWNS, REFIT, Stopping

MOST_VALUES = 2**30  # Rows times columns, which are written out once their means are gone: 8.6 GB.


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
        return LinearInformation(
            covariance, n_parameters, influences, within.axes, free, find_cluster_sums=cluster_sums
        )


@dataclass(frozen=True, eq=False)
class WithinFitter(ABC):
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
            more += () if separation else tuple(_separated_effects(split))
        parameters, n_effects, notes = self.described(whole, theta)
        reached = fit is None or (fit.optimum.reached and fit.optimum.hessian.solved)
        information = None
        if fit and reached and not columns.penalty.is_active:
            information = self.informed(fit, n_effects)
        loss = fit.optimum.loss if fit and not split else self.posed(whole).evaluate(theta).loss
        gap = fit.optimum.gap if fit and reached and not split else loss
        maximum = Maximum(
            theta, loss, reached, gap, fit.iterations if fit else 0, whole.aliases, separation, information
        )
        return parameters, replace(maximum, n_effects=n_effects, notes=(*more, *notes), null_loss=self.null_loss(whole))

    def without_aliases(self, columns: Columns) -> Columns:
        return self._within(columns).columns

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
        return likelihood_profile(loss, theta, self.minimised(within).null_theta(), axes), within.axes

    def _within(self, columns: Columns) -> Within:
        n, width = columns.source.shape
        if width > MOST_UNKNOWNS or n * width > MOST_VALUES:
            raise InputError(
                f"With groups a model takes at most {MOST_UNKNOWNS:,} coefficients, and {MOST_VALUES:,} rows times "
                f"coefficients. This one has {width:,} coefficients and {n:,} rows. "
                "Give a category of many levels to absorb."
            )
        return Within.of(columns, self.groups)

    def _fit(self, within: Within, stopping: Stopping) -> tuple[Fit | None, Split | None]:
        loss, columns = self.minimised(within), within.columns
        near = loss.approach()
        if (optimum := polish(loss, near.point.theta, stopping)).reached:
            return Fit(within, optimum, near.iterations), None
        tested = within
        if columns.penalty.is_active:  # Only the effects can diverge.
            none = replace(columns, penalty=Penalty.none(len(columns.free) - 1), free=np.arange(len(columns.free)) == 0)
            tested = Within.of(none, self.groups, within.order)
        if (split := split_rows(tested)) is None:
            return Fit(within, polish(loss, optimum.theta, stopping, known_finite=True), near.iterations), None
        if split.rest is None:
            return None, split
        rest = split.rest if tested is within else Within.of(columns, self.groups, split.rest.order)
        loss = self.minimised(rest)
        again = loss.approach()
        optimum = polish(loss, again.point.theta, stopping, known_finite=True)
        return Fit(rest, optimum, near.iterations + again.iterations), split

    def _limit(self, whole: Within, fit: Fit | None, split: Split) -> tuple[np.ndarray, Separation | None]:
        """A theta far enough out to stand for the limit, and the separation if any coefficient is part of it."""
        finite = np.zeros(whole.width + whole.factors.n_levels)
        if fit is not None:
            finite = whole.from_given(*fit.within.to_given(fit.optimum.theta))
        lifted = [w._replace(theta=whole.from_given(*split.whole.to_given(w.theta))) for w in split.witnesses]
        far = replace(split, whole=whole, witnesses=lifted).far_out(finite)
        theta = far[: len(self.posed(whole).null_theta())]
        if whole.columns.penalty.is_active:
            return theta, None
        signs, certain = split.signs(far - finite)
        flat = None if split.rest is None else split.rest.aliases.null[:, 1:]
        found = Separation(signs, len(whole.order), split.n_separated, fit is None, certain, theta, flat)
        return theta, found if (signs != "").any() else None


def _separated_effects(split: Split) -> Iterator[str]:
    yield Caution(
        f"The absorbed effects together predict the outcome perfectly in {counted(split.n_separated, 'row')}, so "
        "some of them have no finite estimate. The coefficients and their errors rest on the other rows, and are sound."
    )
