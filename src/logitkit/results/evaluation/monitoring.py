"""Judging a model within each level of a column, such as the quarter, to see whether it still holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from logitkit.data.cells.dates import in_time_order
from logitkit.data.source import TableSource
from logitkit.data.table import Categories, Column, Label, Ranking, sorted_levels
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.results.evaluation.metrics import checked_costs, conclude, judge_for, tally_of
from logitkit.results.evaluation.scores import ClassScores, expit
from logitkit.results.evaluation.tally import Judge, Tally
from logitkit.results.reference_grid import check_by, subgroups
from logitkit.runtime.blocks import add
from logitkit.runtime.errors import InputError, abridged, counted, warn

BINS = 10  # Of the population stability index.
LEAST_SHARE = 1e-4  # It stands for an empty bin's, whose logarithm is infinite.
FIGURES = ("auc", "ks", "average_precision", "accuracy", "log_loss", "brier")
OF_THE_EVENT = ("sensitivity", "specificity", "precision", "calibration_slope", "calibration_intercept")


def evaluate_by(
    record: FitRecord, source: TableSource, by: str, threshold: float, costs: Sequence[float] | None, unseen: Unseen
) -> pd.DataFrame:
    checked, judge = checked_costs(record, costs), judge_for(record, source, threshold, unseen)
    check_by(by, source.names_as_written([str(by)]))
    labels = source.read([by], {by: "categories"})  # All at once, so that every batch has the same levels.
    levels = subgroups(labels, by, np.ones(labels.n_rows))
    levels = [levels[at] for at in _period_order(labels.columns[by], levels, by)]
    if not levels:
        raise InputError(f'There are no rows to evaluate: none has a value of "{by}".')
    sums: list[Any] = [None] * len(levels)
    start = 0
    for table in source.batches(*judge.columns()):
        for at, (_, rows) in enumerate(levels):
            if len(own := rows[slice(*rows.searchsorted([start, start + table.n_rows]))]):
                part = table.take(own - start)
                sums[at] = add(sums[at], (tally_of(judge, [part]), judge.scores(part)))
        start += table.n_rows

    for sentence in reduce(add, (tally.cautions for tally, _ in sums)).sentences():
        warn(sentence)
    if n_without := int(labels.columns[by].missing().sum()):
        warn(f'{counted(n_without, "row")} without a value of "{by}" {"was" if n_without == 1 else "were"} left out.')
    found = [_figures(judge, tally, scores, sums[0][1], checked) for tally, scores in sums]
    return pd.DataFrame(found, pd.Index([label for label, _ in levels], name=by))


def _period_order(column: Column, levels: Sequence[tuple[Label, np.ndarray]], by: str) -> Sequence[int]:
    """A declared order stands, unless it is only that of the alphabet. The first level is the baseline of the PSI."""
    labels = [label for label, _ in levels]
    if not isinstance(column, Categories) or (column.declared_order and labels != sorted_levels(labels)):
        return range(len(labels))
    if (order := in_time_order(labels, [rows for _, rows in levels])) is not None:
        return order
    if column.ranking is Ranking.STATED:
        return range(len(labels))
    shown = abridged([f'"{label}"' for label in labels])
    raise InputError(
        f'The periods in "{by}" do not show their order in time: {shown}. Write each with its whole year first, as in '
        "2024-03-31, 2024-03 or 2024Q1, or give the column an ordered categorical type."
    )


def stability_index(first: ClassScores, later: ClassScores) -> float:
    """Σ (a − b)·ln(a/b) over the shares of each in the deciles of the first, which are closed on the right.

    A score that over a tenth of the first share has a bin to itself, or it would swallow the lower ones.
    """
    if not (len(first.logits) and len(later.logits)):
        return math.nan
    below = first.weights[0].cumsum()
    ranks = below[-1] * np.arange(1, BINS) / BINS * (1 - 1e-12)  # A rank that is reached exactly must not be passed.
    tied = np.flatnonzero(first.weights[0] > below[-1] / BINS * (1 + 1e-12))
    edges = np.unique(first.logits[np.append(below.searchsorted(ranks), tied[tied > 0] - 1)])
    totals = (np.bincount(edges.searchsorted(own.logits), own.weights[0], len(edges) + 1) for own in (first, later))
    a, b = (np.maximum(own / own.sum(), LEAST_SHARE) for own in totals)
    return float((a - b) @ np.log(a / b))


def _figures(
    judge: Judge,
    tally: Tally,
    scores: Sequence[ClassScores],
    first: Sequence[ClassScores],
    costs: tuple[float, float] | None,
) -> dict[str, float]:
    """A level whose outcomes are not yet known still has its scores."""
    classes, total = judge.record.classes, tally.confusion.sum()
    found: dict[str, float] = {"n_used": tally.n_used, "n_dropped": tally.n_dropped}
    names = [*FIGURES]
    if classes.event is not None:
        (weights,), names = scores[0].weights, [*names, *OF_THE_EVENT, *["best_threshold", "best_cost"] * bool(costs)]
        found["event_rate"] = tally.confusion[1 - classes.baseline].sum() / total if total else math.nan
        found["mean_predicted"] = np.average(expit(scores[0].logits), weights=weights) if len(weights) else math.nan
    found["psi"] = float(np.mean(list(map(stability_index, first, scores))))
    evaluation = conclude(judge, tally, costs) if total else None
    return found | {name: getattr(evaluation, name, math.nan) for name in names}
