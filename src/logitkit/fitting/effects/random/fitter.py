"""The mixed model's maximum. The fit without random effects gives its start, its aliases and any separation: a
direction of the coefficients that harms no row raises the marginal likelihood too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import comb, nan
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from logitkit.fitting.effects.logistic_terms import terms_of
from logitkit.fitting.effects.random.few_groups import few_groups
from logitkit.fitting.effects.random.linearisation import Correlated, WorkingModel
from logitkit.fitting.effects.random.marginal import Marginal, MarginalLikelihood
from logitkit.fitting.effects.random.one_column import OneColumnLikelihood, suits_one_column
from logitkit.fitting.effects.random.profiles import Profiles
from logitkit.fitting.effects.random.search import LARGEST_ERROR, MOST_NODES, Search, SearchResult
from logitkit.fitting.fitter import Fitter, FitterSetup, GroupEffects, Parameters, ThetaAxes, theta_axes
from logitkit.fitting.maximum import Maximum
from logitkit.inference.profiles import Profile
from logitkit.inference.rank import NEGLIGIBLE, in_basis
from logitkit.inference.separation import most_moved
from logitkit.inference.variance.information import LinearInformation
from logitkit.matrices.memory import whole_block
from logitkit.matrices.source import Membership, bordered_sums
from logitkit.responses.response import Response
from logitkit.runtime.errors import Caution, InputError, listed
from logitkit.solvers.columns import Columns
from logitkit.solvers.solution import REFIT, Stopping

MOST_COEFFICIENTS = 1000  # The Hessian takes two passes for each.
ALL_OR_NONE = 10.0  # With such a deviation in log odds, two groups in three have a probability past 99%.


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedInformation(LinearInformation):
    # A root of the joint covariance: of the flat parameters, and then of each group's covariance matrix, row by row.
    moves: np.ndarray


def fitter_for(setup: FitterSetup) -> Fitter:
    return MixedFitter(setup.response, setup.plain, setup.groups, setup.quadrature)


class _Fit(NamedTuple):
    search: Search
    found: SearchResult
    random: RandomColumns
    axes: ThetaAxes


@dataclass(frozen=True, eq=False)
class MixedFitter:
    response: Response
    plain: Fitter
    groups: Sequence[Membership]
    points: int | None

    def maximise(self, columns: Columns, stopping: Stopping, start: np.ndarray | None) -> tuple[Parameters, Maximum]:
        if (width := columns.source.shape[1] + len(self.response.ancillary)) > MOST_COEFFICIENTS:
            raise InputError(
                f"A mixed model takes at most {MOST_COEFFICIENTS:,} coefficients and thresholds, and this one has "
                f"{width:,}. Give a category of many levels a random effect, or merge levels or classes."
            )
        parameters, plain, fit = self._fit(columns, stopping)
        plain = replace(plain, gap=nan, n_effects=sum(map(count_covariances, self.groups)))
        if fit is None:
            return parameters._replace(effects=tuple(map(_without_variance, self.groups))), plain
        search, found, random, axes = fit
        if found.error > LARGEST_ERROR:
            raise InputError(
                "The random effects all but decide the outcome, and are too large for the likelihood to be computed. "
                'Use fewer random terms, or family="conditional"; for the population\'s odds ratios, use cluster.'
            )
        working = WorkingModel(search.likelihood, found.point, search.moving)
        small_sample = few_groups(working, random.blocks, axes.to_flat(np.eye(len(axes.moving))))
        effects = random.described(found.point, search.likelihood)
        if information := _information(fit) if found.converged else None:
            joint = information.moves
            small_sample = replace(small_sample, of_variances=joint[len(small_sample.axes) :] @ joint.T)
        maximum = replace(
            plain,
            theta=found.point.coef,
            loss=found.point.value - (prior.at(found.point.coef)[0] if (prior := search.likelihood.prior) else 0),
            converged=found.converged,
            iterations=found.iterations,
            information=information,
            small_sample=small_sample if found.converged else None,
            notes=(*plain.notes, *self._notes(found, effects)),
        )
        return axes.parameters(found.point.coef)._replace(effects=effects), maximum

    def without_aliases(self, columns: Columns) -> Columns:
        return self.plain.without_aliases(columns)

    def loss(self, columns: Columns, parameters: Parameters) -> float:
        likelihood, random, axes = self._posed(columns)
        points = tuple(count for own in parameters.effects for count in own.points)
        found = likelihood.at(axes.from_flat(parameters.flat), random.whitened_root(parameters.effects), points)
        return nan if found is None else found.value

    def least_loss(self, columns: Columns, start: Parameters | None = None) -> float:
        if start is not None:
            return self.loss(columns, start)
        _, plain, fit = self._fit(columns, REFIT)
        if fit is None:
            return plain.loss if plain.converged else nan
        return fit.found.point.value if fit.found.converged and fit.found.error <= LARGEST_ERROR else nan

    def information(self, columns: Columns, parameters: Parameters) -> MixedInformation:
        return _information(self._refit(columns))

    def variance_profiles(self, columns: Columns, restricted: bool) -> Profiles:
        search, found, random, _ = self._refit(columns)
        return Profiles(search, found, random.axes, restricted)

    def profile(self, columns: Columns, parameters: Parameters) -> tuple[Profile, np.ndarray]:
        raise NotImplementedError  # The family refuses it first.

    def _fit(self, columns: Columns, stopping: Stopping) -> tuple[Parameters, Maximum, _Fit | None]:
        """The plain fit, and then the mixed one, unless the groups have nothing to explain."""
        likelihood, random, axes = self._posed(self.without_aliases(columns))
        parameters, plain = self.plain.maximise(columns, stopping, None)
        if plain.information is None or (plain.separation and plain.separation.complete):
            return parameters, plain, None
        self._check_points(likelihood)
        moving = axes.moving.copy()
        if plain.separation is not None:
            assert plain.separation.flat is not None  # It has them whenever there is information.
            sizes = bordered_sums(likelihood.block.X, likelihood.block.outcome.weights()[None], True)[0]
            moving[axes.moving] = ~most_moved(axes.from_flat(plain.separation.flat.T)[moving].T, sizes[moving])
        search = Search(likelihood, moving, random.blocks, self.points)
        start = axes.from_flat(parameters.flat)
        if plain.prior is not None:
            from logitkit.fitting.effects.random.priors import join_prior  # It brings SciPy's slow optimisers.

            start, plain = join_prior(search, plain, axes, start)
        return parameters, plain, _Fit(search, search.run(start), random, axes)

    def _posed(self, columns: Columns) -> tuple[MarginalLikelihood, RandomColumns, ThetaAxes]:
        turned, axes = in_basis(columns)
        terms = terms_of(self.response, whole_block(turned.source), self.groups)
        random = RandomColumns(terms.groups, terms.block.outcome.weights())
        likelihood = (OneColumnLikelihood if suits_one_column(terms) else MarginalLikelihood)(terms, random.Z)
        return likelihood, random, theta_axes(columns, axes, len(self.response.ancillary))

    def _refit(self, columns: Columns) -> _Fit:
        fit = self._fit(columns, REFIT)[2]
        assert fit is not None  # Only a fit with standard errors is asked for more.
        return fit

    def _notes(self, found: SearchResult, effects: Sequence[GroupEffects]) -> Iterator[str]:
        for group, own in zip(self.groups, effects, strict=True):
            yield from _boundaries(group, own)
        if np.linalg.norm(found.point.root, 2) > ALL_OR_NONE:
            yield Caution(
                "The random effects are so large that they all but decide the outcome, so the coefficients, which "
                "compare rows with equal effects, are far larger than the population's. For those, use margins."
            )

    def _check_points(self, likelihood: MarginalLikelihood) -> None:
        if self.points in (None, 1):
            return
        widest = max(len(nest.columns) for nest in likelihood.nests)
        if self.points**widest > MOST_NODES:
            most = max(count for count in range(self.points) if count**widest <= MOST_NODES)
            raise InputError(
                f"{widest} random terms are integrated together, so quadrature={self.points} would visit each row "
                f"{self.points**widest:,} times. Use at most quadrature={most}, or leave it out."
            )


def _without_variance(group: Membership) -> GroupEffects:
    zeros = np.zeros((group.n_levels, len(group.terms)))
    return GroupEffects(zeros, np.zeros(2 * [len(group.terms)]), zeros, (1,) * len(group.terms))


def _boundaries(group: Membership, effects: GroupEffects) -> Iterator[str]:
    for own in group.blocks:
        root, terms = effects.root[own, own], listed(group.terms[own])
        if not root.any():
            yield (
                f'The fit is singular: the variance of {terms} in "{group.name}" is 0, on its boundary. The groups '
                "differ no more than by chance, and the estimates are those of the model without that effect."
            )
        elif np.linalg.matrix_rank(root / np.linalg.norm(root, axis=1, keepdims=True).clip(1e-300), 1e-9) < len(root):
            yield (
                f'The fit is singular: the effects of {terms} in "{group.name}" are perfectly correlated, or one is a '
                "combination of the others. Use fewer random terms, or uncorrelated ones, written with ||."
            )


def _information(fit: _Fit) -> MixedInformation:
    search, found, random, axes = fit
    chart = found.chart
    of_coef, of_root = np.split(found.covariance_root, [chart.coef_axes.shape[1]])
    root_moves = random.axes @ np.tensordot(of_root.T, chart.root_axes, 1)
    halves = root_moves @ (random.axes @ found.point.root).T
    whole = halves + halves.transpose(0, 2, 1)
    of_groups = (whole[:, own, own].reshape(len(whole), (own.stop - own.start) ** 2) for own in random.of_group)
    return MixedInformation(
        of_coef @ of_coef.T,
        len(chart.inner),
        None,
        axes.centred @ chart.coef_axes,
        search.moving[len(search.moving) - len(axes.centred) :],
        axes.centre,
        axes.n_thresholds,
        moves=np.hstack([axes.to_flat(chart.coef_axes @ of_coef).T, *of_groups]).T,
    )


class RandomColumns:
    """Whitened: within each block they are uncorrelated and have a mean square of 1.

    The model is the same, since a block's covariance is free. But a slope on a year or an income needs no rescaling.
    """

    def __init__(self, groups: Sequence[Membership], weights: np.ndarray) -> None:
        ends, scale = np.cumsum([0, *(len(group.terms) for group in groups)]), np.sqrt(weights / weights.sum())
        self.of_group = [slice(*pair) for pair in pairwise(ends)]
        self.blocks, triangles = [], []
        for g, (group, first) in enumerate(zip(groups, ends, strict=False)):
            for own in group.blocks:
                self.blocks.append(Correlated(slice(first + own.start, first + own.stop), g))
                triangles.append(_triangle(group, own, scale))
        self._triangle = block_diag(*triangles)
        # Takes whitened effects to those of the columns as given.
        self.axes = solve_triangular(self._triangle, np.eye(ends[-1]))
        self.Z = self.axes.T @ np.concatenate([group.values for group in groups])

    def whitened_root(self, effects: Sequence[GroupEffects]) -> np.ndarray:
        return self._triangle @ block_diag(*(each.root for each in effects))

    def described(self, point: Marginal, likelihood: MarginalLikelihood) -> tuple[GroupEffects, ...]:
        """Each group's modes, the root of their covariance, and each mode's deviation given the parameters."""
        sparsity, inverse = likelihood.sparsity, likelihood.factor(point).selected_inverse()
        given, found = self.axes @ point.root, []
        for g, columns in enumerate(self.of_group):
            root = given[columns, columns] + 0.0  # Adding 0 turns −0 into 0.
            modes = point.u[sparsity.of_group[g]].reshape(-1, len(root)) @ root.T + 0.0
            spreads = np.sqrt(np.einsum("ta,lab,tb->lt", root, sparsity.level_blocks(g, inverse), root))
            found.append(GroupEffects(modes, root, spreads, point.points[columns]))
        return tuple(found)


def count_covariances(group: Membership) -> int:
    """The variances and correlations that are estimated."""
    return sum(comb(own.stop - own.start + 1, 2) for own in group.blocks)


def _triangle(group: Membership, own: slice, scale: np.ndarray) -> np.ndarray:
    triangle = np.zeros(2 * [own.stop - own.start])
    found = np.linalg.qr((group.values[own] * scale).T, mode="r")
    triangle[: len(found)] = found
    if (aliased := np.abs(triangle.diagonal()) <= NEGLIGIBLE * np.linalg.norm(triangle, axis=0)).any():
        raise InputError(
            f'The random term {group.terms[own][aliased.argmax()]} of "{group.name}" is 0 in every row, or repeats the '
            "terms before it, so it has no variance of its own. Leave it out."
        )
    return triangle
