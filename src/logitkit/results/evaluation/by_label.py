"""Judging a model of many labels: each label's figures, and their micro and macro means."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.options import ReadOptions
from logitkit.data.table import Table
from logitkit.deploy import scoring
from logitkit.deploy.stored.strict_json import with_nulls
from logitkit.fitting.labels_record import LABELS_SHOWN, LabelsRecord
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.formula.terms import as_categories
from logitkit.results.evaluation.scores import EXACT_SCORES, ClassScores, auc_with_interval, average_precision, expit
from logitkit.results.evaluation.tally import LARGEST_LOGIT
from logitkit.runtime.blocks import add, tiles
from logitkit.runtime.errors import InputError, counted, listed, suggestion

LOGITS_AT_ONCE = 2**21  # Rows times labels: 16 MB.
COUNTS = ["n_used", "events"]


@dataclass(frozen=True, eq=False, repr=False)
class LabelsEvaluation:
    """How well a model of many labels predicts some rows. A figure that the rows do not define is NaN.

    Attributes:
        by_label: A row of figures for each label.
        micro: The figures of all pairs of a row and a label, taken as one sample.
        macro: Each figure's mean over the labels that define it.
    """

    by_label: pd.DataFrame
    micro: pd.Series
    macro: pd.Series
    threshold: float
    notes: list[str]

    def to_frame(self) -> pd.DataFrame:
        """The labels' rows, and then the two means."""
        means = pd.DataFrame([self.micro, self.macro], ["micro mean", "macro mean"])
        counts = {name: self.by_label[name].sum() for name in COUNTS}
        return pd.concat([self.by_label, means.assign(**counts)]).rename_axis("label")

    def to_dict(self) -> dict[str, Any]:
        """Plain values that are valid JSON. NaN becomes None."""
        by_label = {str(label): with_nulls(figures) for label, figures in self.by_label.to_dict("index").items()}
        means = {"micro": with_nulls(self.micro.to_dict()), "macro": with_nulls(self.macro.to_dict())}
        return {"threshold": self.threshold, **means, "by_label": by_label, "notes": self.notes}

    def __repr__(self) -> str:
        opening = f"{counted(len(self.by_label), 'label')}, each predicted from a probability of {self.threshold:g}."
        table = self.to_frame().to_string(max_rows=LABELS_SHOWN, float_format="{:.4f}".format, na_rep="undefined")
        return "\n\n".join([opening, table, *self.notes])


class _Tally(NamedTuple):
    """Of one label or, added up, of several."""

    confusion: np.ndarray  # Actual by predicted.
    loss: float
    squared_error: float

    @classmethod
    def of(cls, logits: np.ndarray, y: np.ndarray, threshold: float) -> _Tally:
        against = np.where(y, -logits, logits)  # The log odds of what did not happen.
        confusion = np.bincount(2 * y + (expit(logits) >= threshold), minlength=4).reshape(2, 2)
        return cls(confusion, float(np.logaddexp(0, against).sum()), float(np.sum(expit(against) ** 2)))

    def figures(self, scores: ClassScores) -> dict[str, float]:
        (true_negatives, false_positives), (false_negatives, true_positives) = self.confusion
        n, events = self.confusion.sum(), self.confusion[1].sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                "n_used": n,
                "events": events,
                "accuracy": (true_positives + true_negatives) / n,
                "sensitivity": true_positives / events,
                "specificity": true_negatives / (n - events),
                "precision": true_positives / (true_positives + false_positives),
                "f1": 2 * true_positives / (2 * true_positives + false_positives + false_negatives),
                "auc": auc_with_interval(scores)[0],
                "average_precision": average_precision(scores) if n else np.nan,
                "log_loss": self.loss / n,
                "brier": self.squared_error / n,
            }


class _Rows(NamedTuple):
    n_rows: int
    logits: Callable[[FitRecord], np.ndarray]  # For a record of some of the labels.
    outcome: Callable[[int], np.ndarray]  # Of the label at a position: 0, 1 or NaN.
    notes: list[str]


def evaluate_labels(
    record: LabelsRecord, data: Any, y: Any, threshold: float, unseen: Unseen, offset: Any, options: ReadOptions
) -> LabelsEvaluation:
    """A few labels are scored at a time, so memory does not follow rows times labels."""
    record = record if offset is None else cast(LabelsRecord, scoring.without_offset_column(record))
    threshold, rows = scoring.checked_threshold(record, threshold), _read(record, data, y, unseen, options)
    shift = 0.0 if offset is None else scoring.offsets(offset, rows.n_rows)
    figures, tallies, pooled = [], [], None
    for run in tiles(len(record.fits), rows.n_rows, LOGITS_AT_ONCE, fewest_rows=1):
        scores = []
        for logits, outcome in _judged(record, rows, shift, run):
            tallies.append(_Tally.of(logits, outcome, threshold))
            scores.append(ClassScores.of(logits, np.array([~outcome, outcome], float), len(logits)))
            figures.append(tallies[-1].figures(scores[-1]))
        joined = np.concatenate([own.logits for own in scores]), np.hstack([own.weights for own in scores])
        pooled = add(pooled, ClassScores.of(*joined, EXACT_SCORES, pooled.bin_width if pooled else 0.0))

    by_label, total = pd.DataFrame(figures, pd.Index(record.classes.labels, name="label")), reduce(add, tallies)
    if pooled is None or not total.confusion.any():
        raise InputError("There are no rows to evaluate: none has both a prediction and an outcome.")
    notes = [*rows.notes, *_notes(by_label, rows.n_rows, pooled)]
    micro = pd.Series(total.figures(pooled), name="micro").drop(COUNTS)
    return LabelsEvaluation(by_label, micro, by_label.drop(columns=COUNTS).mean().rename("macro"), threshold, notes)


def _judged(record: LabelsRecord, rows: _Rows, shift: Any, run: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each label's logits and outcomes, in the rows that have both."""
    few = replace(record, estimate=replace(record.estimate, coef=record.estimate.coef[run]))
    for at, logits in enumerate((rows.logits(few) + shift).clip(-LARGEST_LOGIT, LARGEST_LOGIT), run.start):
        known = ~np.isnan(logits + (outcome := rows.outcome(at)))
        yield logits[known], outcome[known] == 1


def _notes(by_label: pd.DataFrame, n_rows: int, pooled: ClassScores) -> Iterator[str]:
    if (fewest := by_label.n_used.min()) < n_rows:
        yield f"Rows without a prediction or an outcome were left out: up to {n_rows - fewest:,} of {n_rows:,}."
    if constant := [f'"{label}"' for label in by_label.index[by_label.auc.isna()]]:
        yield f"The rows do not have both outcomes of {listed(constant)}. A macro mean leaves out what is undefined."
    if pooled.bin_width:
        yield f"The micro AUC and average precision use logits in bins of {pooled.bin_width:.2g}. The rest are exact."


def _read(record: LabelsRecord, data: Any, y: Any, unseen: Unseen, options: ReadOptions) -> _Rows:
    if scoring.is_array(data):
        if y is None:
            raise InputError("With an array of rows, give their labels as y.")
        count = data.shape[0]
        return _Rows(count, lambda few: scoring.array_logits(few, data), _given(record, y, count), [])

    source, (names, kinds) = scoring.open_rows(record, data, options), scoring.columns_needed(record)
    targets = [fit.target for fit in record.fits] if y is None else []
    present = set(source.names_as_written(targets))
    if absent := [name for name in targets if name not in present]:
        raise InputError(
            f'The data has no column "{absent[0]}". Judging needs a column for each label, or y.'
            + suggestion(absent[0], source.names)
        )
    table = source.read([*names, *targets], kinds | dict.fromkeys(targets, "categories"))
    outcome = _given(record, y, table.n_rows) if y is not None else lambda at: _in_table(table, targets[at])
    notes = scoring.Cautions.of(record, table).sentences()
    return _Rows(table.n_rows, lambda few: scoring.logits(few, table, unseen), outcome, notes)


def _given(record: LabelsRecord, y: Any, n_rows: int) -> Callable[[int], np.ndarray]:
    from logitkit.fitting.inputs.indicators import outcomes_of  # A table alone needs no SciPy.

    return outcomes_of(record.classes.labels, y, n_rows)


def _in_table(table: Table, name: str) -> np.ndarray:
    column, finder = as_categories(table.columns[name]), LevelFinder((0, 1))
    found = [finder.find(level) for level in column.levels]
    if (is_other := np.array([*(own is None for own in found), False])[column.codes]).any():
        row = int(is_other.argmax())
        level = column.levels[column.codes[row]]
        raise InputError(f'The label "{name}" has "{level}" at {table.place(row)}. It must be 0 or 1.')
    return np.array([*found, None], float)[column.codes]  # A missing cell's code is −1.
