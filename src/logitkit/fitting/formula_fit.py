"""A formula's fit to rows in memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from logitkit.data.cells.labels import merge_notes
from logitkit.data.table import Categories, Label, Ranking, Spellings, Table
from logitkit.fitting import notes
from logitkit.fitting.effects.correlated.visits import timetable_of
from logitkit.fitting.effects.groups import Groups, count_sets, fixed_groups, random_groups
from logitkit.fitting.estimation import solve
from logitkit.fitting.fitter import NeedsClustersError
from logitkit.fitting.notes import identifier_cautions
from logitkit.fitting.options import FitOptions
from logitkit.fitting.posterior.building import carried
from logitkit.fitting.posterior.knots import curve_notes
from logitkit.fitting.preparation import Census, Dropped, Preparation
from logitkit.fitting.problem import Problem, Training, column_means
from logitkit.fitting.record import Estimate, FitRecord, with_notes
from logitkit.fitting.sampling_frame import sampling_of
from logitkit.formula.builder import checked_levels, learn
from logitkit.formula.design import Design, NumberVariable
from logitkit.formula.groups import GroupFactor
from logitkit.formula.parsing import Formula
from logitkit.matrices.memory import MemorySource
from logitkit.runtime.errors import Caution, DataWarning, InputError, warn
from logitkit.runtime.threads import thread_pool
from logitkit.solvers.objective import NotFiniteError


def fit_table(formula: Formula, table: Table, options: FitOptions) -> tuple[FitRecord, Training]:
    """The formula and options have been through `checks.checked`, and the table has the columns they use."""
    try:
        return _fit_table(formula, table, options)
    except NeedsClustersError as needed:
        return _fit_table(formula, table, replace(options, cluster=needed.column, cov=None))


def _fit_table(formula: Formula, table: Table, options: FitOptions) -> tuple[FitRecord, Training]:
    preparation = Preparation(formula, options)
    if formula.subset is not None:
        levels = {name: column.levels for name, column in table.columns.items() if isinstance(column, Categories)}
        checked_levels(formula.subset.arguments[0], levels, "subset")
    with thread_pool():
        used, rows_used, dropped = preparation.complete(preparation.measured(table))
        census = preparation.census(used)
        classes, groups = preparation.classes(census, dropped), Groups()
        assert census is not None
        preparation = preparation.settled(census)
        options = preparation.options
        # Groups of one outcome are dropped. If that loses a class, more groups may then have one outcome.
        while preparation.family(classes).effects.within:
            learnt, kept = fixed_groups(options, used, preparation.outcome(used, classes), len(classes.labels))
            groups, labels = groups if groups.members else learnt, classes.labels
            if not kept.all():
                rows_used[rows_used], rows = kept, np.flatnonzero(kept)
                used, groups = used.take(rows), groups.take(rows)
                dropped = dropped._replace(n_unvarying=dropped.n_unvarying + len(kept) - len(rows))
                census = preparation.census(used)
                classes = preparation.classes(census, dropped)
            if classes.labels == labels:
                break
            dropped = dropped._replace(notes=[*dropped.notes, *_lost_classes(labels, classes.labels)])
        assert census is not None
        design = learn(formula, used, options.weights, options.reference)
        block = preparation.block(used, design, classes)
        sampling = sampling_of(options, table, used, rows_used, block.outcome)
        block = block._replace(clusters=sampling.clusters)
        if formula.random:
            groups = random_groups(formula, options, used, design, block.outcome)
        problem = preparation.problem(MemorySource.of(block, design.intercept), design, classes, census)
        problem = replace(problem, groups=groups.members, sampling=sampling.variance)
        if options.group is not None:
            problem = replace(problem, n_observations=count_sets(groups.members[0], block, options, used))
        if options.correlation is not None:
            problem = replace(problem, timetable=timetable_of(options, used, block))
        found = estimate(problem)
        record = record_of(
            preparation, problem, found, census, dropped, table.spellings, groups.factors, groups.counts(block.outcome)
        )
    return record, Training(problem, used, rows_used, formula, before_dropping=table if dropped.n_unvarying else None)


def _lost_classes(before: Sequence[Label], after: Sequence[Label]) -> Iterator[str]:
    for label in before:
        if label not in after:
            yield Caution(
                f'Class "{label}" occurs only in groups that have no other, which were dropped. So the model has no '
                "such class."
            )


def estimate(problem: Problem) -> Estimate:
    """It warns of whatever cannot be trusted."""
    try:
        found, alarms = solve(problem)
    except NotFiniteError:
        raise _overflow(problem.describe()) from None
    for message, category in alarms:
        warn(message, category)
    known = None if problem.trial_sums else problem.describe().plain_means  # They spare a pass.
    return replace(found, means=column_means(problem.source) if known is None else known)


def _overflow(design: Design) -> InputError:
    """Every value was finite when it was read, so a sum that is not has overflowed."""
    sizes = {
        name: max(abs(variable.min or 0), abs(variable.max or 0))
        for name, variable in design.variables.items()
        if isinstance(variable, NumberVariable)
    }
    largest = max(sizes, key=sizes.__getitem__, default=None)
    hint = f' The largest column is "{largest}", which reaches {sizes[largest]:.3g}.' if largest else ""
    return InputError(f"The terms, weights or offsets are too large to compute with. Use larger units.{hint}")


# The record of a formula's fit, with its notes on the rows and columns.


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
    design = problem.describe()
    said = *_notes(preparation, problem, census, dropped), *curve_notes(preparation.formula, design, estimate)
    diagnosis = with_notes(estimate.diagnosis, said)
    for caution in diagnosis.cautions:
        warn(caution, DataWarning)
    options = preparation.options
    if isinstance(earlier := options.prior, FitRecord):
        options, spellings = replace(options, prior=carried(earlier)), {**spellings, **earlier.spellings}
    record = FitRecord(
        preparation.formula.text,
        preparation.formula.target,
        design,
        options,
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
    design, classes = problem.describe(), problem.classes
    options, target = preparation.options, preparation.formula.target
    yield from dropped.notes
    yield from notes.dropped_rows(dropped.n_rows, census.n_rows + dropped.n_unvarying, dropped.by_column)
    yield from notes.filled_gaps(design, preparation.formula.fills_means)
    if isinstance(earlier := options.prior, FitRecord):
        yield from notes.new_columns(design, earlier.design, carried(earlier).sd)
    yield from notes.undecided_rows(dropped.n_undecided)
    yield from notes.unvarying_rows(
        dropped.n_unvarying, census.n_rows, [group.name for group in problem.groups], bool(options.weights), classes
    )
    yield from notes.likely_codes(design, census.measurements, problem.observations)
    if preparation.formula.earlier is None:
        yield from identifier_cautions(design, census.n_rows, sum(classes.totals) / problem.mean_weight)
    if census.labels is not None and preparation.formula.earlier is None:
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
