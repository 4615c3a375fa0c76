"""Judging a fitted model on rows whose outcome is known: its figures, and its decision curve."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from logitkit.data.source import BATCH_ROWS, TableSource
from logitkit.data.table import Table, in_other_case
from logitkit.deploy.scoring import by_column
from logitkit.fitting.family import require_few_classes
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.results.evaluation.clustered import ScoredRows, as_independent, design_columns, with_design
from logitkit.results.evaluation.result import ClassFigures, Evaluation
from logitkit.results.evaluation.scores import (
    ClassScores,
    auc_with_interval,
    average_precision,
    calibration_curve,
    calibration_intercept,
    calibration_limits,
    calibration_slope,
    cheapest_threshold,
    expit,
    kolmogorov_smirnov,
    roc_curve,
)
from logitkit.results.evaluation.tally import Judge, Tally
from logitkit.runtime.blocks import add
from logitkit.runtime.errors import InputError, warn

BATCH_CELLS = 2**21  # Rows times classes at a time: 16 MB an array.
SAME_FIT = 1e-6  # Relative. Wide enough for a fit in float32, or for rows that went through a text file.
USUAL_THRESHOLDS = np.arange(1, 100) / 100


def evaluate(
    record: FitRecord,
    source: TableSource,
    *,
    threshold: float = 0.5,
    costs: Sequence[float] | None = None,
    unseen: Unseen = "error",
) -> Evaluation:
    checked, judge = checked_costs(record, costs), judge_for(record, source, threshold, unseen)
    tally = tally_of(judge, source.batches(*judge.columns()))
    found, kinds = conclude(judge, tally, checked), design_columns(record)
    if not kinds or not kinds.keys() <= set(source.names_as_written(kinds)):
        return as_independent(found, record)
    batches = _placed(judge, source.batches(*judge.columns()))
    return with_design(found, tally.scores, record, source.read(list(kinds), kinds), batches)


def judge_for(record: FitRecord, source: TableSource, threshold: float, unseen: Unseen) -> Judge:
    asked = filter(None, [record.target, record.options.weights])
    return Judge.of(record, (*source.names, *in_other_case(asked, source.names)), threshold, unseen)


def evaluate_table(record: FitRecord, table: Table) -> Evaluation:
    """The same for a table that has every column of the fit."""
    judge = Judge.of(record, table.columns, 0.5, "error")
    tally = tally_of(judge, [table])
    found = conclude(judge, tally, None)
    return with_design(found, tally.scores, record, table, _placed(judge, [table]))


def tally_of(judge: Judge, tables: Iterable[Table]) -> Tally:
    return reduce(add, map(judge, _batches(judge, tables)))


def _batches(judge: Judge, tables: Iterable[Table]) -> Iterator[Table]:
    require_few_classes(judge.record.classes, "evaluate")
    rows = min(BATCH_ROWS, BATCH_CELLS // len(judge.record.classes.labels))
    return (part for table in tables for part in table.slices(rows))


def _placed(judge: Judge, tables: Iterable[Table]) -> Iterator[ScoredRows]:
    """With places among the rows of all the tables."""
    start = 0
    for table in _batches(judge, tables):
        yield ScoredRows.of(judge, table, np.arange(start, start + table.n_rows))
        start += table.n_rows


def checked_costs(record: FitRecord, costs: Sequence[float] | None) -> tuple[float, float] | None:
    if costs is None:
        return None
    if record.classes.event is None:
        raise InputError("costs choose a threshold, which needs two classes. Leave them out.")
    try:
        pair = np.asarray(costs, dtype=float)
    except (TypeError, ValueError):
        pair = np.empty(0)
    if pair.shape != (2,) or not (np.isfinite(pair).all() and pair.min() >= 0 and pair.any()):
        raise InputError(
            "costs must be two numbers, of a false positive and of a false negative, such as (1, 5), "
            f"with neither below 0 and not both 0. They cannot be {costs!r}."
        )
    return float(pair[0]), float(pair[1])


def conclude(
    judge: Judge, tally: Tally, costs: tuple[float, float] | None, measured_on: str | None = None
) -> Evaluation:
    """The figures from the sum of all tallies. Without `measured_on`, training rows are recognised."""
    require_weight(tally)
    record, total = judge.record, float(tally.confusion.sum())
    labels, event = record.classes.labels, record.classes.event
    by_class = {
        labels[position]: _class_figures(scores, tally.confusion, position)
        for position, scores in zip(record.classes.reported, tally.scores, strict=True)
    }
    training = measured_on is None and _is_training(record, tally)
    found = Evaluation(
        measured_on=measured_on or ("the training rows" if training else "the rows given"),
        on_training_rows=training,
        classes=labels,
        event=event,
        n_used=tally.n_used,
        n_dropped=tally.n_dropped,
        total_weight=total,
        threshold=None if event is None else float(judge.threshold),
        accuracy=float(tally.confusion.trace()) / total,
        confusion=tally.confusion,
        log_loss=tally.loss / total,
        brier=tally.squared_error / total,
        auc=_mean([figures.auc for figures in by_class.values()]),
        average_precision=_mean([figures.average_precision for figures in by_class.values()]),
        ks=_mean([figures.ks for figures in by_class.values()]),
        by_class=by_class,
        notes=_notes(judge, tally, training),
        weights=judge.weights,
    )
    if event is None:
        return found
    threshold, cost = cheapest_threshold(tally.scores[0], costs) if costs else (None, None)
    return replace(found, **vars(by_class[event]), costs=costs, best_threshold=threshold, best_cost=cost)


def require_weight(tally: Tally) -> None:
    if not tally.confusion.any():
        raise InputError(f"There are no rows to evaluate: {_why_none(tally)}.")


def weightless_notes(judge: Judge) -> Iterator[str]:
    if (name := judge.record.options.weights) is not None and judge.weights is None:
        yield f'The data has no column "{name}" of weights, so each row counts once.'


def _why_none(tally: Tally) -> str:
    if tally.n_used:
        return f"the {tally.n_used:,} complete ones have no weight"
    if missing := tally.cautions.missing:
        return f"all {tally.n_dropped:,} are incomplete (missing: {by_column(missing)})"
    return f"all {tally.n_dropped:,} have unseen levels" if tally.n_dropped else "the data has none"


def _class_figures(scores: ClassScores, confusion: np.ndarray, position: int) -> ClassFigures:
    hits, others = confusion[position, position], np.delete(confusion, position, axis=0).sum(axis=0)
    return ClassFigures(
        _share(hits, confusion[position].sum()),
        1 - _share(others[position], others.sum()),
        _share(hits, confusion[:, position].sum()),
        *auc_with_interval(scores),
        average_precision(scores),
        calibration_slope(scores),
        calibration_intercept(scores),
        calibration_curve(scores),
        roc_curve(scores),
        calibration_limits(scores),
        kolmogorov_smirnov(scores),
    )


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return _share(sum(defined), len(defined))


def _is_training(record: FitRecord, tally: Tally) -> bool:
    """A saved model keeps no rows, but other rows would hardly give the same totals and deviance."""
    deviance = 2 * (tally.loss - tally.least_loss)
    if "random" in record.family.supports:  # Its deviance is over all effects, and the predictions are at their modes.
        deviance = np.nan if tally.cautions.clauses else record.estimate.deviance
    return (
        tally.n_used == record.n_used
        and np.allclose(tally.confusion.sum(axis=1), record.classes.totals, rtol=SAME_FIT, atol=0)
        and math.isclose(deviance, record.estimate.deviance, rel_tol=SAME_FIT, abs_tol=SAME_FIT)
    )


def _notes(judge: Judge, tally: Tally, training: bool) -> list[str]:
    options, labels = judge.record.options, judge.record.classes.labels
    notes = tally.cautions.sentences()
    if training:
        notes.append("The model was fitted to these rows, so expect worse figures on new ones.")
    elif options.subset is not None:
        notes.append(f"The model was fitted to the subset {options.subset}, but all the rows given were judged.")
    notes.extend(weightless_notes(judge))
    if absent := [f'"{label}"' for label, row in zip(labels, tally.confusion, strict=True) if not row.any()]:
        effect = "are undefined" if len(labels) - len(absent) < 2 else "cover only the other classes"
        notes.append(f"No row has the class {' or '.join(absent)}, so AUC and average precision {effect}.")
    if width := max(scores.bin_width for scores in tally.scores):
        notes.append(
            f"There were more than {tally.scores[0].limit:,} distinct scores, so AUC, average precision, "
            f"calibration and the best threshold use logits in bins of {width:.2g}. The rest are exact."
        )
    return notes


# Vickers and Elkin's (2006) decision curve: what acting on a model's risks gains, beside treating all and none.


def decision_curve(
    record: FitRecord, source: TableSource, thresholds: Sequence[float] | None, unseen: Unseen
) -> pd.DataFrame:
    """Net benefit is the true positives per row, less the false ones per row times the threshold's odds."""
    if record.classes.event is None:
        raise InputError(
            f"A decision curve needs two classes, and this model has {len(record.classes.labels):,}. "
            'Fit the event that would be treated, as in "I(stage >= 3) ~ ...".'
        )
    cuts, judge = _checked(thresholds), judge_for(record, source, 0.5, unseen)
    tally = tally_of(judge, source.batches(*judge.columns()))
    require_weight(tally)
    for sentence in *tally.cautions.sentences(), *weightless_notes(judge):
        warn(sentence)
    (scores,) = tally.scores
    shares = scores.weights[:2] / scores.weights[:2].sum()
    from_here_up = np.pad(shares[:, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])
    false, true = from_here_up[:, np.searchsorted(expit(scores.logits), cuts)]
    (others, events), odds = from_here_up[:, 0], cuts / (1 - cuts)
    columns = {"net_benefit": true - odds * false, "treat_all": events - odds * others, "treat_none": 0.0}
    return pd.DataFrame(columns, pd.Index(cuts, name="threshold"))


def _checked(thresholds: Sequence[float] | None) -> np.ndarray:
    try:
        cuts = np.array(USUAL_THRESHOLDS if thresholds is None else thresholds, float, ndmin=1)
    except (TypeError, ValueError):
        cuts = np.empty(0)
    if cuts.ndim > 1 or not cuts.size or not ((cuts >= 0) & (cuts < 1)).all():
        raise InputError(f"thresholds must be risks from 0 to below 1, such as [0.05, 0.1], not {thresholds!r}.")
    return cuts
