"""What one table contributes to an evaluation. Tallies add up with `runtime.blocks.add`, in any order."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Kind, Table
from logitkit.deploy import scoring
from logitkit.deploy.scoring import Cautions
from logitkit.fitting.family import require
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.encoding import Unseen
from logitkit.formula.nodes import Input, dates, inputs
from logitkit.formula.parsing import parse_target, response
from logitkit.formula.recipes import Recipe
from logitkit.formula.terms import as_categories, offer
from logitkit.responses.response import ARRAYS
from logitkit.results.evaluation.scores import EXACT_SCORES, ClassScores
from logitkit.runtime.errors import InputError, suggestion

LARGEST_LOGIT = 1e15  # Far past certainty, and safe to square and to divide into bins.


class Tally(NamedTuple):
    n_used: int
    n_dropped: int
    confusion: np.ndarray  # Weight by actual and predicted class.
    loss: float
    least_loss: float  # With trials, that of predicting each row's own share.
    squared_error: float
    scores: tuple[ClassScores, ...]  # The event's or, with three or more classes, each one's.
    cautions: Cautions


class JudgedRows(NamedTuple):
    """Those of a table's rows that have a prediction, an outcome and weight."""

    places: np.ndarray
    logits: np.ndarray
    outcomes: np.ndarray  # How often each class occurs: classes by rows.
    weight: np.ndarray
    n_used: int  # It also counts those without weight.


@dataclass(frozen=True)
class Judge:
    """Turns tables into tallies. It can be pickled, to be sent where the rows are."""

    record: FitRecord
    outcome: Recipe
    weights: str | None
    threshold: float
    unseen: Unseen

    @staticmethod
    def of(record: FitRecord, names: Collection[str], threshold: float, unseen: Unseen) -> Judge:
        """For tables with these columns. The model's weights are used if they are among them."""
        require(record.family, "evaluation")
        outcome = Recipe(record.target, (Input(record.target),))
        if record.target not in names:
            if record.formula is None:
                raise InputError(
                    f'The data has no column "{record.target}". Judging a model needs its target.'
                    + suggestion(record.target, names)
                )
            outcome = parse_target(record.formula, names)
        weights = record.options.weights
        return Judge(record, outcome, weights if weights in names else None, threshold, unseen)

    def columns(self) -> tuple[tuple[str, ...], dict[str, Kind]]:
        """The columns to read, and how to read those whose type is known."""
        names, kinds = scoring.columns_needed(self.record)
        counts = [name for name in (self.weights, self.record.options.trials) if name is not None]
        kinds |= dict.fromkeys(counts, "numbers")
        (target,) = self.outcome.arguments
        kinds |= dict.fromkeys(dates(target), "dates")
        if isinstance(target, Input):
            kinds[target.name] = "numbers" if self.record.options.trials else "categories"
        return tuple(dict.fromkeys([*names, *counts, *inputs(target)])), kinds

    def rows(self, table: Table) -> JudgedRows:
        record = self.record
        needed = (name for name in self.columns()[0] if name not in record.design.optional)
        complete = np.flatnonzero(~np.any([table.columns[name].missing() for name in needed], axis=0))
        used = table if len(complete) == table.n_rows else table.take(complete)
        weight = np.ones(used.n_rows) if self.weights is None else _non_negative(used, self.weights)
        counted = used if weight.all() else used.take(np.flatnonzero(weight))
        outcomes, places, weight = self.outcomes(counted), complete[weight > 0], weight[weight > 0]
        logits = scoring.logits(record, counted, self.unseen).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        scored = ~np.isnan(logits[0])
        n_used, kept = used.n_rows - int(np.count_nonzero(~scored)), scored & outcomes.any(axis=0)
        return JudgedRows(places[kept], logits[:, kept], outcomes[:, kept], weight[kept], n_used)

    def __call__(self, table: Table) -> Tally:
        record, n_classes = self.record, len(self.record.classes.labels)
        _, logits, outcomes, weight, n_used = self.rows(table)
        probabilities = record.scoring_link.probabilities(logits, ARRAYS)
        chosen = scoring.choices(record, probabilities.T, self.threshold)
        against_rest, actual, sizes = class_log_odds(record, logits), outcomes * weight, outcomes.sum(axis=0)
        judged = record.classes.reported
        squared_error, scores = 0.0, []
        for position in judged:
            sides = np.array([sizes - outcomes[position], outcomes[position]]) * weight
            squared_error += sides[0] @ probabilities[position] ** 2 + sides[1] @ (1 - probabilities[position]) ** 2
            if record.options.weight_kind == "sampling":
                sides = np.vstack([sides, sides * weight])
            scores.append(ClassScores.of(against_rest[position], sides, EXACT_SCORES // len(judged)))
        return Tally(
            n_used,
            table.n_rows - n_used,
            np.array([np.bincount(chosen, row, n_classes) for row in actual], float),
            float((actual * np.logaddexp(0, -against_rest)).sum()),
            -float((actual * np.log(np.where(outcomes > 0, outcomes / sizes, 1))).sum()),
            float(squared_error),
            tuple(scores),
            Cautions.of(record, table),
        )

    def scores(self, table: Table) -> tuple[ClassScores, ...]:
        """Of every row that has one, whether or not its outcome is known."""
        record, weight = self.record, np.ones(table.n_rows)
        for name in filter(None, [self.weights, record.options.trials]):
            weight = weight * np.nan_to_num(Calculator(table).numbers(name))
        rows = np.flatnonzero(weight > 0)
        logits = scoring.logits(record, table.take(rows), self.unseen).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
        scored, judged = ~np.isnan(logits[0]), record.classes.reported
        against_rest = class_log_odds(record, logits[:, scored])[judged]
        return tuple(
            ClassScores.of(own, weight[None, rows[scored]], EXACT_SCORES // len(judged)) for own in against_rest
        )

    def outcomes(self, table: Table) -> np.ndarray:
        """How often each class occurs in each complete row: classes by rows."""
        target, labels = self.record.target, self.record.classes.labels
        if (trials := self.record.options.trials) is not None:
            column = response(self.outcome, table)
            successes = _non_negative(Table({target: column}, table.row_numbers, table.row_word), target)
            successes, totals = np.rint(successes), np.rint(_non_negative(table, trials))
            if (successes > totals).any():
                place = table.place(int((successes > totals).argmax()))
                raise InputError(f'"{target}" exceeds the trials in "{trials}" at {place}. Correct that row.')
            return np.array([totals - successes, successes])
        return (self.classes(table) == np.arange(len(labels))[:, None]).astype(float)

    def classes(self, table: Table) -> np.ndarray:
        """The position of each complete row's class, for a model without trials."""
        target, labels = self.record.target, self.record.classes.labels
        column, finder = as_categories(response(self.outcome, table)), LevelFinder(labels)
        found = np.array([-1 if p is None else p for p in map(finder.find, column.levels)], int)[column.codes]
        if (found < 0).any():
            row = int(found.argmin())
            label = column.levels[column.codes[row]]
            raise InputError(
                f'The target "{target}" has the label "{label}" at {table.place(row)}, which the model '
                f"was not fitted on.{offer(label, labels)} Correct such rows or leave them out."
            )
        return found


def _non_negative(table: Table, name: str) -> np.ndarray:
    values = Calculator(table).finite(Input(name), name).astype(float)
    if (values < 0).any():
        row = int((values < 0).argmax())
        raise InputError(f'Column "{name}" has {values[row]:g} at {table.place(row)}. It cannot be negative.')
    return values


def class_log_odds(record: FitRecord, logits: np.ndarray) -> np.ndarray:
    """Of each class against the rest. They are finite even for a class that cannot occur."""
    return np.maximum(record.scoring_link.log_odds(logits), -2 * LARGEST_LOGIT)
