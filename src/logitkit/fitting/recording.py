"""The record of a formula's fit, with its notes on the rows and columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from logitkit.errors import DataWarning, warn
from logitkit.fitting import notes
from logitkit.fitting.many_levels import identifier_cautions
from logitkit.fitting.preparing import Census, Dropped, Preparation
from logitkit.fitting.problem import Problem
from logitkit.fitting.record import Estimate, FitRecord, with_notes
from logitkit.formula.groups import GroupFactor
from logitkit.tables.labels import merge_notes
from logitkit.tables.table import Ranking, Spellings


def record_of(
    preparation: Preparation,
    problem: Problem,
    estimate: Estimate,
    census: Census,
    dropped: Dropped,
    spellings: Mapping[str, Spellings],
    groups: tuple[GroupFactor, ...] = (),
    n_groups: Mapping[str, int] | None = None,
) -> FitRecord:
    """It warns of each caution."""
    design, diagnosis = (
        problem.describe(),
        with_notes(estimate.diagnosis, _notes(preparation, problem, census, dropped)),
    )
    for caution in diagnosis.cautions:
        warn(caution, DataWarning)
    record = FitRecord(
        preparation.formula.text,
        preparation.formula.target,
        design,
        preparation.options,
        problem.classes,
        replace(estimate, diagnosis=diagnosis),
        census.n_rows,
        dropped.n_rows + dropped.n_unvarying,
        dict(dropped.by_column),
        groups=groups,
        n_groups=n_groups or {},
        n_unvarying=dropped.n_unvarying,
        n_outside=dropped.n_outside,
    )
    kept = _fitted(spellings, record)
    diagnosis = with_notes(diagnosis, merge_notes(spellings, kept))
    return replace(record, estimate=replace(record.estimate, diagnosis=diagnosis), spellings=kept)


def _notes(preparation: Preparation, problem: Problem, census: Census, dropped: Dropped) -> Iterator[str]:
    design, options, target, classes = (
        problem.describe(),
        preparation.options,
        preparation.formula.target,
        problem.classes,
    )
    yield from dropped.notes
    yield from notes.dropped_rows(dropped.n_rows, census.n_rows + dropped.n_unvarying, dropped.by_column)
    yield from notes.filled_gaps(design, preparation.formula.fills_means)
    yield from notes.undecided_rows(dropped.n_undecided)
    yield from notes.unvarying_rows(
        dropped.n_unvarying, census.n_rows, [group.name for group in problem.groups], bool(options.weights)
    )
    yield from notes.likely_codes(design, census.measurements, problem.observations)
    yield from identifier_cautions(design, census.n_rows, sum(classes.totals) / problem.mean_weight)
    if census.labels is not None:
        meant = (options.family, options.baseline, preparation.formula.outcome.expansion) != (None, None, None)
        yield from notes.unused_labels(target, classes, options.order or ())
        yield from notes.ordered_classes(target, classes, census.labels.rows.ranking is Ranking.STATED, meant)


def _fitted(spellings: Mapping[str, Spellings], record: FitRecord) -> dict[str, Spellings]:
    """Those that scoring needs: not the clusters', nor those of a level whose rows were all dropped."""
    levels = {name: record.levels.get(name, ()) for name in record.inputs} | {record.target: record.classes.labels}
    kept = {}
    for name in filter(levels.__contains__, spellings):
        known = {None, *levels[name]}
        cells = {cell: label for cell, label in spellings[name].cells.items() if label in known}
        kept[name] = replace(spellings[name], cells=cells, merged=False)
    return kept
