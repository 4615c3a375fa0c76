"""An evaluation's intervals where rows are not independent: in clusters, random groups or a survey's design.

To first order the AUC is a sum of the rows' influences (Obuchowski 1997), and so is each share on the calibration
curve. The variance of such a sum is then found as a coefficient's is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from logitkit.data.table import Kind, Table
from logitkit.fitting.options import FitOptions
from logitkit.fitting.record import FitRecord
from logitkit.results.evaluation.result import ClassFigures, Evaluation
from logitkit.results.evaluation.scores import ClassScores, calibration_limits, placements, score_groups
from logitkit.results.evaluation.tally import Judge, class_log_odds
from logitkit.runtime.errors import InputError, listed

if TYPE_CHECKING:
    from logitkit.results.evaluation.half_widths import HalfWidths

MOST_SCORES_HELD = 2**25  # Rows times judged classes, which are all in memory at once: about 5 GB on the way.


class ScoredRows(NamedTuple):
    """Rows lie along the last axis, and the judged classes along the first."""

    places: np.ndarray  # In the table that has the design's columns.
    log_odds: np.ndarray
    events: np.ndarray  # The weight of the class,
    weight: np.ndarray  # and of all classes.
    given: np.ndarray  # The weight without the trials.

    @classmethod
    def of(cls, judge: Judge, table: Table, places: np.ndarray) -> ScoredRows:
        """`places` has one for each row of the table."""
        rows, judged = judge.rows(table), judge.record.classes.reported
        log_odds, counts = class_log_odds(judge.record, rows.logits)[judged], rows.outcomes * rows.weight
        return cls(places[rows.places], log_odds, counts[judged], counts.sum(axis=0), rows.weight)


def design_options(record: FitRecord) -> FitOptions:
    """Random groups count as clusters: the two factors with fewest levels. Absorbed groups are taken as given."""
    random = sorted((group for group in record.groups if group.random), key=lambda group: len(group.keys))
    names = tuple(dict.fromkeys(group.columns[0] for group in random))[:2]
    return replace(record.options, cluster=names) if names else record.options


def design_columns(record: FitRecord) -> dict[str, Kind]:
    """How to read each. There are none if the rows are independent."""
    options = design_options(record)
    labels: dict[str, Kind] = {name: "categories" for name in (*options.clusters, options.strata) if name}
    numbers: dict[str, Kind] = {name: "numbers" for name in (options.fpc, *(options.replicates or ())) if name}
    return labels | numbers


def as_independent(found: Evaluation, record: FitRecord) -> Evaluation:
    """For data that lacks some column of the design, as a later sample of unrelated rows does."""
    if not (names := [f'"{name}"' for name in design_columns(record)]):
        return found
    lacks = f"lacks {'one of ' * (len(names) > 1)}{listed(names)}"
    return replace(found, notes=[*found.notes, f"The data {lacks}, so the intervals are for independent rows."])


def with_design(
    found: Evaluation, scores: Sequence[ClassScores], record: FitRecord, design: Table, batches: Iterable[ScoredRows]
) -> Evaluation:
    """With the intervals of the AUC and of the calibration curve for the design, whose columns that table has."""
    if not (names := list(design_columns(record))):
        return found
    from logitkit.results.evaluation.half_widths import HalfWidths

    try:
        rows = _joined(batches, found.n_used * len(scores))
        half_widths = HalfWidths.of(design_options(record), design, names, rows.places, rows.given)
    except InputError as reason:
        by_class = {label: _without_intervals(figures) for label, figures in found.by_class.items()}
        notes = [*found.notes, f"The AUC and the calibration curve have no intervals. {reason}"]
    else:
        by_class, notes = {}, found.notes
        for at, (label, figures) in enumerate(found.by_class.items()):
            sides = np.array([rows.weight - rows.events[at], rows.events[at]])
            by_class[label] = _with_intervals(figures, scores[at], rows.log_odds[at], sides, half_widths)
    found = replace(found, by_class=by_class, notes=notes)
    return found if found.event is None else replace(found, **vars(by_class[found.event]))


def _joined(batches: Iterable[ScoredRows], n_cells: int) -> ScoredRows:
    """In the order of their places."""
    if n_cells > MOST_SCORES_HELD:
        raise InputError(
            f"With clusters those are for at most {MOST_SCORES_HELD:,} rows times classes. Judge a sample."
        )
    fields = [np.concatenate(parts, axis=-1) for parts in zip(*batches, strict=True)]
    order = np.argsort(fields[0], kind="stable")
    return ScoredRows(*(each[..., order] for each in fields))


def _with_intervals(
    figures: ClassFigures, scores: ClassScores, log_odds: np.ndarray, sides: np.ndarray, half_widths: HalfWidths
) -> ClassFigures:
    """`sides` has each row's weight of the other classes, and of this one."""
    places, curve = scores.places(log_odds), figures.calibration
    groups = np.unique(score_groups(scores), return_inverse=True)[1][places]
    of_group = (groups[:, None] == np.arange(len(curve.weight))) / curve.weight
    weight = sides.sum(axis=0)
    residuals = sides[1] - weight * curve.observed[groups]
    limits = calibration_limits(scores, half_widths(of_group * residuals[:, None], of_group * weight[:, None]))
    if math.isnan(figures.auc):
        return replace(figures, calibration_conf=limits)
    shares = sides / scores.weights[:2].sum(axis=1, keepdims=True)
    influences = np.sum(shares * (placements(scores)[:, places] - figures.auc), axis=0)
    (reach,) = half_widths(influences[:, None], shares.mean(axis=0)[:, None])
    lower, upper = np.clip([figures.auc - reach, figures.auc + reach], 0, 1).tolist()
    return replace(figures, auc_conf=(lower, upper), calibration_conf=limits)


def _without_intervals(figures: ClassFigures) -> ClassFigures:
    limits = np.full((2, len(figures.calibration.weight)), math.nan)
    return replace(figures, auc_conf=(math.nan, math.nan), calibration_conf=limits)
