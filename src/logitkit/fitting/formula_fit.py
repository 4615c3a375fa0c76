"""A formula's fit to rows in memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from logitkit.errors import InputError, warn
from logitkit.families.registry import family_of
from logitkit.fitting.estimation import solve
from logitkit.fitting.grouping import Groups, count_sets, fixed_groups, random_groups
from logitkit.fitting.options import FitOptions
from logitkit.fitting.preparing import Preparation
from logitkit.fitting.problem import Problem, Training, column_means
from logitkit.fitting.record import Estimate, FitRecord
from logitkit.fitting.recording import record_of
from logitkit.fitting.sampling_frame import sampling_of
from logitkit.formula.design import Design, NumberVariable
from logitkit.formula.learning import checked_levels, learn
from logitkit.formula.parsing import Formula
from logitkit.objective.objective import NotFiniteError
from logitkit.runtime.threads import thread_pool
from logitkit.sources.memory import MemorySource
from logitkit.tables.table import Categories, Table


def fit_table(formula: Formula, table: Table, options: FitOptions) -> tuple[FitRecord, Training]:
    """The formula and options have been through `checking.checked`, and the table has the columns they use."""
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
        if family_of(options.family, classes).within:
            groups, kept = fixed_groups(options, used, preparation.outcome(used, classes))
            if not kept.all():
                rows_used[rows_used], rows = kept, np.flatnonzero(kept)
                used, groups = used.take(rows), groups.take(rows)
                dropped = dropped._replace(n_unvarying=len(kept) - len(rows))
                census = preparation.census(used)
                classes = preparation.classes(census, dropped)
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
        found = estimate(problem)
        record = record_of(
            preparation, problem, found, census, dropped, table.spellings, groups.factors, groups.counts(block.outcome)
        )
    return record, Training(problem, used, rows_used, formula, before_dropping=table if dropped.n_unvarying else None)


def estimate(problem: Problem) -> Estimate:
    """It warns of whatever cannot be trusted."""
    try:
        found, alarms = solve(problem)
    except NotFiniteError:
        raise _overflow(problem.describe()) from None
    for message, category in alarms:
        warn(message, category)
    known = None if problem.grouping else problem.describe().plain_means  # They spare a pass.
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
