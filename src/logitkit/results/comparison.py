"""A test of one model against a larger one on the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from logitkit.fitting.family import Family, family_of
from logitkit.fitting.problem import Fits, Training, column_spreads
from logitkit.fitting.record import POSTERIOR, FitRecord
from logitkit.inference.estimates import PENALISED_RATIO, RATIO, Test
from logitkit.inference.rank import IN_SPAN, Span
from logitkit.inference.variance.small_sample import FewGroups
from logitkit.matrices.source import Block, Membership
from logitkit.results.degrees import aliased, has_likelihood, is_firth, is_posterior
from logitkit.results.estimands import Estimands
from logitkit.results.smooths import smooth_test
from logitkit.results.training_rows import Fitted, fitted, in_memory
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import thread_pool

SAME_COLUMN = 1e-12  # How nearly two columns' products with one random vector agree, relative, if they are equal.
ON_BOUNDARY = "likelihood ratio on the boundary"
NO_GAIN = 1e-8  # A statistic below this is rounding: the added variance was estimated as 0.


class _Side(NamedTuple):
    fit: Fitted
    rows: Block
    random: list[Membership]  # Its factors with random effects.

    @classmethod
    def of(cls, record: FitRecord, training: Training) -> _Side:
        if record.options.prior is not None:
            raise InputError(
                "compare is not available for a model with a prior. Use term_tests, or evaluate on other rows."
            )
        if held := record.estimate.diagnosis.at_bound:
            raise InputError(f'compare needs every coefficient inside its bounds, and "{held[0]}" is not. Use aic.')
        fit = fitted(record, training, "compare")
        random = [group for group in training.problem.groups if group.terms]
        return cls(fit, in_memory(training, "compare")[1].whole, random)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.fit.record.distinct & ~aliased(self.fit.record)))

    @property
    def n_parameters(self) -> int:
        return self.rank + (self.fit.record.estimate.n_effects if self.random else 0)

    @property
    def unshared(self) -> _Side:
        """With only the columns whose coefficients differ between logits."""
        columns, distinct = self.fit.columns, self.fit.record.distinct
        free = columns.free & np.append(True, distinct[-1, self.fit.record.design.intercept :] & (len(distinct) > 1))
        return self._replace(fit=replace(self.fit, columns=replace(columns, free=free, basis=None)))

    def values(self, theta: np.ndarray) -> np.ndarray:
        """One logit for each row, without the offset."""
        return theta[0] + self.rows.X.times(theta[None, 1:])[0]

    def fingerprints(self, noise: np.ndarray) -> dict[str, tuple[int, float]]:
        """For each free column by name, its position in theta and its product with the noise."""
        columns, terms = self.fit.columns, self.fit.record.terms
        products = self.rows.X.transposed_times(noise[None])[0] + columns.source.centre * noise.sum()
        products, first = np.append(noise.sum(), products), len(columns.free) - len(terms)
        return {name: (j, products[j]) for j, name in enumerate(terms, first) if columns.free[j]}


def compare_nested(a: tuple[FitRecord, Training], b: tuple[FitRecord, Training]) -> pd.Series:
    """In either order. Nested means by the columns' values, so that `x` lies within `ns(x, df=4)`."""
    with thread_pool():
        small, large, span = _nested(a, b)
        record, df = large.fit.record, large.n_parameters - small.n_parameters
        if is_posterior(small.fit.record) or not has_likelihood(record):
            test = _wald(record, small, large, span)
        elif is_firth(record):
            held = large.fit.columns.to_original(np.eye(len(span.gram))) @ _restrictions(small, large, span)
            test = Test.of(large.fit.penalised_statistic(large.fit.columns, held), df, PENALISED_RATIO)
        else:
            losses = [side.fit.least_loss(side.fit.columns) for side in (small, large)]
            test = Test.of(2 * (losses[0] - losses[1]), df, RATIO)
            if df > large.rank - small.rank:
                test = for_added_effects(test, small.random, large.random)
            elif large.random:
                tested = _restrictions(small, large, span)[-len(record.terms) :].T
                test = for_few_groups(test, record, tested, tested[:0])
    return pd.Series(test._asdict())


def compare_pooled(a: tuple[FitRecord, Fits], b: tuple[FitRecord, Fits]) -> pd.Series:
    """D₁ for what the larger adds. Each pooled record comes with its fits to the imputed tables."""
    if not (a[0].estimate.pooling and b[0].estimate.pooling) or len(a[1]) != len(b[1]):
        raise InputError("compare needs both models pooled over the same imputed tables. Fit and pool each of them.")
    with thread_pool():
        for pair in zip(a[1], b[1], strict=True):  # They must be nested in every table, and the last one says how.
            small, large, span = _nested(*pair)
        if large.n_parameters - small.n_parameters > large.rank - small.rank:
            raise InputError(
                "Pooled models can be compared only in their coefficients. Give both the same random effects."
            )
        record = a[0] if large.fit.record is a[1][-1][0] else b[0]
        return pd.Series(_wald(record, small, large, span)._asdict())


def _nested(a: tuple[FitRecord, Training], b: tuple[FitRecord, Training]) -> tuple[_Side, _Side, Span]:
    """The smaller, the larger, and the span of its columns."""
    sides = [_Side.of(*a), _Side.of(*b)]
    _require_alike(sides[0], sides[1], a[1].rows_used, b[1].rows_used)
    small, large = sorted(sides, key=lambda side: side.n_parameters)
    span = Span(large.fit.columns)
    _require_nested(small, large, span)
    _require_smooths_testable(small, large)
    return small, large, span


def _require_alike(a: _Side, b: _Side, a_used: Any, b_used: Any) -> None:
    first, second = a.fit.record, b.fit.record
    if _likelihood(first) != _likelihood(second):
        raise InputError("The models have different targets or families. Fit both with the same data and options.")
    if first.n_used != second.n_used or (np.shape(a_used) == np.shape(b_used) and np.any(a_used != b_used)):
        raise InputError(
            f"The models were fitted to different rows ({first.n_used:,} and {second.n_used:,} of them). "
            "Drop the rows that miss a value in either model, then fit both again."
        )
    ours, theirs = a.rows.outcome, b.rows.outcome
    same = {
        "targets, events or rows": first.classes.labels == second.classes.labels and np.array_equal(ours.y, theirs.y),
        "groups": _fixed_groups(a) == _fixed_groups(b),
        "quadratures": first.options.quadrature == second.options.quadrature or not (a.random and b.random),
        "weights or trials": np.array_equal(ours.weights(), theirs.weights()),
        "offsets": np.array_equal(ours.offset, theirs.offset),
        "working correlations": first.options.correlation == second.options.correlation,
        "methods": first.options.method == second.options.method,
        "corrections of bias": _correction(first) == _correction(second),
        "kinds of errors": _errors(first) == _errors(second),
        "clusters": np.array_equal(a.rows.clusters, b.rows.clusters),  # type: ignore[arg-type]
    }
    for what, alike in same.items():
        if not alike:
            raise InputError(f"The models have different {what}. Fit both with the same data and options.")


def _likelihood(record: FitRecord) -> Family:
    """Random effects and nominal terms add only parameters: held at 0, they leave the plain model's likelihood."""
    return family_of(replace(record.options, nominal=None), len(record.classes.labels), random=False)


def _fixed_groups(side: _Side) -> set[bytes]:
    return {partition(group) for group in side.fit.problem.groups if not group.terms}


def _correction(record: FitRecord) -> Sequence[str] | None:
    """What decides a corrected likelihood. Of two factors with equally many levels, the first is conditioned on."""
    return record.options.absorb if record.options.bias_correction else None


def _errors(record: FitRecord) -> tuple[Any, ...]:
    """Only the larger model's errors enter the test, so its size may take it from CR2 to CR1."""
    kind, options = record.estimate.covariance_kind, record.options
    kind = {"CR2": "cluster", POSTERIOR: "model"}.get(kind or "", kind)
    return kind, options.df, options.fpc, options.replicates, options.replicate_scale


def _require_nested(small: _Side, large: _Side, span: Span) -> None:
    formulas = f'"{small.fit.record.formula}" and "{large.fit.record.formula}"'
    nested = _lies_in(small, span) and effects_within(small.random, large.random)
    if nested and small.fit.record.response.shares_slopes:
        nested = _lies_in(small.unshared, Span(large.unshared.fit.columns))
    if not nested:
        raise InputError(f"{formulas} are not nested: neither holds the other. Compare their aic or bic instead.")
    if small.n_parameters == large.n_parameters:
        raise InputError(f"{formulas} are the same model, so there is nothing to test.")


def _require_smooths_testable(small: _Side, large: _Side) -> None:
    """Beside a smooth the test is Wald's, in the larger model."""
    fewer, more = small.fit.record, large.fit.record
    adds_effects = large.n_parameters - small.n_parameters > large.rank - small.rank
    if adds_effects and (is_posterior(fewer) or is_posterior(more)):
        raise InputError(
            "Models with smooths can be compared only in their terms. Give both the same random effects, or compare "
            "their aic."
        )
    # Two curves that each have their own smoothness differ by their biases, and the test would reject too often.
    split = [term.name for term in fewer.design.terms if term.has_smooth and not set(term.names) <= set(more.terms)]
    if split and is_posterior(more):
        raise InputError(
            f"compare needs {split[0]} in both models. To test whether a curve differs between groups, write the "
            "larger model with s(x) * g."
        )


def _lies_in(side: _Side, span: Span) -> bool:
    """A random blend of a model's columns lies in a span only if they all do."""
    columns = side.fit.columns
    blend = np.random.default_rng(0).uniform(1, 2, len(columns.free)) * columns.free
    return span.fit(side.values(blend / np.append(1.0, column_spreads(columns.source)))) is not None


def _restrictions(small: _Side, large: _Side, span: Span) -> np.ndarray:
    """Combinations of the larger's theta, for its columns as given, that the smaller holds at 0."""
    noise = np.random.default_rng(0).random(small.rows.X.shape[0])
    theirs, columns = large.fingerprints(noise), large.fit.columns
    unshared, others = columns.free.copy(), []
    unshared[0] &= large.fit.record.design.intercept  # What stands in for one is in both models.
    for name, (j, product) in small.fingerprints(noise).items():
        if name in theirs and np.isclose(product, theirs[name][1], SAME_COLUMN, 0):
            unshared[theirs[name][0]] = False
        else:
            theta = span.fit(small.values(np.eye(1, len(small.fit.columns.free), j)[0]))
            others.append(columns.to_original(np.full((1, len(unshared)), np.nan) if theta is None else theta)[0])
    return span.restrictions(np.flatnonzero(unshared), np.reshape(others, (-1, len(unshared))))


def _wald(record: FitRecord, small: _Side, large: _Side, span: Span) -> Test:
    (k, width), held = record.estimate.coef.shape, _restrictions(small, large, span)
    weights = np.kron(np.eye(k), held[-width:].T)
    if record.response.shares_slopes:
        # The first logit's restrictions, and then those on how the others differ from it.
        differing = _restrictions(small.unshared, large.unshared, Span(large.unshared.fit.columns))[-width:].T
        weights = np.vstack([weights[: held.shape[1]], np.kron(np.diff(np.eye(k), axis=0), differing)])
    estimands, shrinkage = Estimands(record), record.estimate.shrinkage
    weights = estimands.with_aliased(weights)
    tests_curve = shrinkage is not None and held[-width:][shrinkage.any(axis=0)].any()
    if tests_curve and estimands.estimable(weights).all():
        return smooth_test(estimands, weights)
    return estimands.test(weights)


def partition(group: Membership) -> bytes:
    """The same for any two factors that divide the rows alike, whatever their names and labels."""
    _, firsts, codes = np.unique(group.codes, return_index=True, return_inverse=True)
    return firsts[codes].tobytes()


def effects_within(small: Sequence[Membership], large: Sequence[Membership]) -> bool:
    """By the columns' values: each set of correlated columns must lie in the span of one, for the same groups."""
    spans = [(partition(group), group.values[own].T) for group in large for own in group.blocks]
    return all(
        any(split == theirs and _in_span(group.values[own].T, columns) for theirs, columns in spans)
        for group, split in zip(small, map(partition, small), strict=True)
        for own in group.blocks
    )


def _in_span(columns: np.ndarray, others: np.ndarray) -> bool:
    own, theirs = (np.linalg.qr(each)[0] for each in (columns, others))
    return bool(np.linalg.norm(own - theirs @ (theirs.T @ own)) <= IN_SPAN)


def for_added_effects(test: Test, small: Sequence[Membership], large: Sequence[Membership]) -> Test:
    """A variance cannot be negative, so the statistic is χ² on df − 1 or on df, half the time each (Stram and Lee
    1994). With several new variances that mixture overstates the p-value (Kodde and Palm 1986).
    """
    if sum(len(group.terms) for group in small) == sum(len(group.terms) for group in large):
        return test  # Only correlations were added.
    fewer = chdtrc(test.df - 1, test.statistic) if test.df > 1 else float(test.statistic < NO_GAIN)
    return test._replace(p_value=float(test.p_value + fewer) / 2, test=ON_BOUNDARY)


def for_few_groups(test: Test, record: FitRecord, tested: np.ndarray, given: np.ndarray) -> Test:
    """A likelihood-ratio test of some coefficients, in the model without the `given` ones.

    Each is given by positions, or by rows of weights. In a linear model of G like groups, with ν of them to spare, the
    statistic is exactly G·log(1 + df·F/ν).
    """
    if not isinstance(few := record.estimate.small_sample, FewGroups):
        return test
    picking = np.eye(record.estimate.coef.size, len(few.axes))  # No threshold is tested.
    tested, given = (picking[each] if each.ndim == 1 else each @ picking for each in (tested, given))
    spare, scale = few.beyond(tested, given)
    if spare == np.inf:
        return test
    with np.errstate(over="ignore"):
        f = np.expm1(test.statistic * scale / spare) * spare / test.df
    return test._replace(p_value=float(fdtrc(test.df, spare, f)))
