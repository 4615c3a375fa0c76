"""The rows of each cluster in order of time, and the checks on them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from logitkit.data.options import setting
from logitkit.data.table import Categories, Label, Ranking, Table, sorted_levels
from logitkit.fitting.options import FitOptions
from logitkit.formula.terms import as_categories
from logitkit.inference.variance.totals import distinct
from logitkit.matrices.source import Block
from logitkit.responses.likelihood import Outcome
from logitkit.responses.ordinal import is_only_alphabetical
from logitkit.runtime.errors import InputError, listed

MOST_UNSTRUCTURED = 50  # Visits. They have 1,225 correlations, and each cluster costs the cube of its size.
EVEN = 1e-6  # Steps between times that differ by less than this share are equal but for rounding.
_ORDERED = (Ranking.STATED, Ranking.IMPLIED)
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+(?![.\d]))?")  # A hyphen after a word or a number is no sign.
_YEAR_FIRST = re.compile(r"\d{4}[-/Q][-/:.+ \dTZQW]+")  # Such as 2024-03, 2024Q1 or a timestamp.


@dataclass(frozen=True, eq=False)
class Visits:
    """Rows sorted by cluster and then by time. Each array has an entry for each."""

    rows: np.ndarray  # Their positions in the source.
    clusters: np.ndarray
    times: np.ndarray  # Positions among the `Timetable.labels`, or 0 if there are none.
    copies: np.ndarray  # The observations that a row stands for within its cluster.
    weights: np.ndarray  # The sampling weight of its cluster.

    def take(self, chosen: np.ndarray | slice) -> Visits:
        return Visits(*(each[chosen] for each in (self.rows, self.clusters, self.times, self.copies, self.weights)))

    @cached_property
    def starts(self) -> np.ndarray:
        """Of each cluster, and the end of the last."""
        return np.flatnonzero(np.diff(self.clusters, prepend=-1, append=-1))

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each cluster's observations."""
        return np.add.reduceat(self.copies, self.starts[:-1])

    @cached_property
    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct steps in time from the visit before, and which is each visit's. A cluster's first has 0."""
        steps = np.diff(self.times, prepend=0)
        steps[self.starts[:-1]] = 0
        return distinct(steps)

    def parts(self, n_rows: int) -> list[Visits]:
        """Runs of whole clusters, with about so many rows in each."""
        firsts = self.starts[:-1]
        cuts = [*firsts[np.diff(firsts // n_rows, prepend=-1) > 0], len(self.rows)]
        return [self.take(slice(*ends)) for ends in pairwise(cuts)]


class Timetable(NamedTuple):
    """Which cluster each row is in, and when. It outlasts a refit's change of weights."""

    structure: str  # The option `correlation`.
    sampled: bool  # The weights are of whole clusters. Otherwise they repeat rows.
    planned: Visits  # Those that had weight in the fit.
    labels: tuple[Label, ...]  # The times, in order.
    notes: tuple[str, ...] = ()

    def visits(self, outcome: Outcome, informative: np.ndarray | bool = True) -> Visits:
        """The informative rows that have weight in this outcome."""
        weights = outcome.weights()
        found = self.planned.take(((weights > 0) & informative)[self.planned.rows])
        weights = weights[found.rows]
        if not self.sampled:
            return replace(found, copies=weights)
        copies = outcome.trials[found.rows] if outcome.trials.size else found.copies
        return replace(found, copies=copies, weights=weights / copies)


def timetable_of(options: FitOptions, table: Table, block: Block) -> Timetable:
    """For the rows used. It refuses those that cannot have the working correlation."""
    assert options.correlation is not None
    assert block.clusters is not None
    rows = np.flatnonzero(block.outcome.weights())
    times, labels = np.zeros(len(rows), np.intp), tuple[Label, ...]()
    if options.time is not None:
        times, labels = _ranked(options, as_categories(table.columns[options.time]).take(rows))
    clusters = block.clusters[rows].astype(np.intp)
    order = np.argsort(clusters * max(len(labels), 1) + times, kind="stable")
    planned = Visits(rows[order], clusters[order], times[order], *np.ones((2, len(rows))))
    timetable = Timetable(options.correlation, options.weight_kind == "sampling", planned, labels)
    visits = timetable.visits(block.outcome)
    _check_times(options, table, visits, labels)
    _check_weights(options, table, visits)
    if options.correlation == "ar1":
        return timetable._replace(notes=_notes_on_steps(options, visits, labels))
    return timetable


def _notes_on_steps(options: FitOptions, visits: Visits, labels: tuple[Label, ...]) -> tuple[str, ...]:
    """Where a step of AR(1) is not what it may seem."""
    gaps, gap_of = visits.gaps
    steps = gaps[gap_of]
    if (usual := np.median(steps[steps > 0])) >= 2:
        fact = (
            f"A cluster's visits are usually {usual:,.0f} such steps apart. For the correlation of one visit with the "
            "next, number the visits within each cluster."
        )
    elif _are_numbers(labels) and not _are_even(np.array(labels, float)):
        fact = "They are not evenly spaced. To count times that nobody has, make them levels of a category."
    else:
        return ()
    return (
        f'The AR(1) correlation counts each value of "{options.time}" as one step from the last. {fact} '
        "The estimates and their errors are valid either way.",
    )


def _ranked(options: FitOptions, column: Categories) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's position among the times, and those times. For AR(1), a declared time counts even without rows."""
    is_lagged, levels = options.correlation == "ar1", column.levels
    is_kept = (np.bincount(column.codes, minlength=len(levels)) > 0) | (is_lagged and column.declared_order)
    kept = np.flatnonzero(is_kept)
    labels = [levels[code] for code in kept.tolist()]
    if (keys := _sort_keys(column, labels)) is not None:
        kept = kept[sorted(range(len(kept)), key=keys.__getitem__)]
    elif is_lagged and column.ranking in _ORDERED:
        raise InputError(
            f'The times in "{options.time}" are in the order of the alphabet, which may not be their own: '
            f"{listed(list(map(str, labels)))}. Number the visits."
        )
    elif is_lagged:
        raise InputError(
            f'The time column "{options.time}" holds text, such as "{labels[0]}", which does not say which visit came '
            "first. Give numbers, dates such as 2024-03-31, or an ordered category."
        )
    ranks = np.zeros(len(levels), np.intp)
    ranks[kept] = np.arange(len(kept))
    return ranks[column.codes], tuple(levels[code] for code in kept.tolist())


def _sort_keys(column: Categories, labels: list[Label]) -> Sequence[Any] | None:
    """They put the labels in order of time. None if nothing tells that order."""
    if _are_numbers(labels):
        return labels
    texts = list(map(str, labels))
    # An order that is only the alphabet's is what Stata's encode and pandas' ordered=True give when none is listed.
    is_arranged = labels != sorted_levels(labels) and texts != sorted(texts, key=str.casefold)
    if is_arranged and column.ranking is not Ranking.LOST:
        return range(len(labels))
    if (numbers := _numbers_in_order(texts)) is not None:
        return numbers
    is_meant = column.ranking in _ORDERED and not is_only_alphabetical(labels)
    return range(len(labels)) if is_meant or len(labels) == 2 else None  # Two times are a step apart either way.


def _numbers_in_order(texts: list[str]) -> list[list[float]] | None:
    """Those in each label, if they tell its time. A baseline is at 0."""
    numbers = {text: list(map(float, _NUMBER.findall(text))) for text in texts if text.casefold() != "baseline"}
    # Such as "week 2" and "week 10", or "1 week" and "2 weeks", which differ in one number.
    is_one_pattern = len({_NUMBER.sub("0", text).removesuffix("s") for text in numbers}) == 1
    is_counted = is_one_pattern and np.count_nonzero(np.ptp(list(numbers.values()), axis=0)) == 1
    if is_counted or all(map(_YEAR_FIRST.fullmatch, texts)):
        return [numbers.get(text, [0.0]) for text in texts]
    return None


def _are_numbers(labels: Sequence[Label]) -> bool:
    return not any(isinstance(label, str) for label in labels)


def _are_even(times: np.ndarray) -> bool:
    steps = np.diff(times)
    return np.allclose(steps, steps[:1], rtol=EVEN, atol=0)


def _check_times(options: FitOptions, table: Table, visits: Visits, labels: tuple[Label, ...]) -> None:
    if visits.sizes.max() <= 1:
        raise InputError(
            f'Each cluster of "{options.cluster}" has a single observation, so there is no correlation to estimate. '
            "Check that it is the column of clusters, and not of rows."
        )
    if options.correlation == "unstructured" and len(labels) > MOST_UNSTRUCTURED:
        raise InputError(
            f'"{options.time}" has {len(labels):,} different values, and an unstructured correlation is for at most '
            f"{MOST_UNSTRUCTURED}. Number the visits, or use {setting('correlation', 'ar1')}."
        )
    repeated = (np.diff(visits.clusters) == 0) & (np.diff(visits.times) == 0)
    if labels and repeated.any():
        at = int(repeated.argmax())
        first, second = visits.rows[at : at + 2].tolist()
        raise InputError(
            f'The time "{options.time}" is {labels[visits.times[at]]} twice in the cluster '
            f"{_cluster_of(options, table, first)}: at {table.place(first)} and {table.place(second)}. "
            "Keep one row for each visit, and check that no two subjects share an id."
        )


def _check_weights(options: FitOptions, table: Table, visits: Visits) -> None:
    differs = (np.diff(visits.clusters) == 0) & ~np.isclose(visits.weights[1:], visits.weights[:-1], EVEN, 0)
    if differs.any():
        row = int(visits.rows[differs.argmax() + 1])
        raise InputError(
            f'"{options.weights}" differs within the cluster {_cluster_of(options, table, row)}, at '
            f"{table.place(row)}. With correlation, a sampling weight belongs to a whole cluster. For weights that "
            "change between visits, leave out correlation: the cluster errors are still valid."
        )
    if options.correlation in ("ar1", "unstructured") and (repeats := visits.copies != 1).any():
        at = int(repeats.argmax())
        raise InputError(
            f"With {setting('correlation', str(options.correlation))} each row is one visit, but the weights or trials "
            f"count {visits.copies[at]:g} at {table.place(int(visits.rows[at]))}. Give each visit its own row, or use "
            f"{setting('correlation', 'exchangeable')}. For weights of whole clusters, use "
            f"{setting('weight_kind', 'sampling')}."
        )


def _cluster_of(options: FitOptions, table: Table, row: int) -> str:
    column = as_categories(table.columns[options.clusters[0]])
    return f'"{column.levels[column.codes[row]]}" of "{options.cluster}"'
