"""From a table to a block of rows. Each step takes one table, so the same steps serve data read in parts.

First `Preparation.complete` and `.census`, whose results add up over tables; then `.classes`, `.settled` and
`formula.builder.Learning`; then `.block` for each table, and `.problem` once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy.special import betaln, entr

from logitkit.data.options import setting
from logitkit.data.source import TableSource
from logitkit.data.table import Kind, Numbers, Table
from logitkit.fitting import notes
from logitkit.fitting.bounds import bounds_by_name
from logitkit.fitting.family import Family, family_of
from logitkit.fitting.notes import check_levels
from logitkit.fitting.options import FitOptions
from logitkit.fitting.posterior.checks import check_posterior
from logitkit.fitting.problem import Problem, TrialSums
from logitkit.fitting.record import FitRecord, terms_named
from logitkit.fitting.targets import LabelCounts, choose_classes, class_numbers, count_labels, earlier_classes
from logitkit.formula.calculator import Calculator
from logitkit.formula.conditions import check_codes, truth
from logitkit.formula.design import Design
from logitkit.formula.nodes import Input, Piecewise, inputs
from logitkit.formula.parsing import Formula, as_written
from logitkit.formula.scan import measured
from logitkit.matrices.building import SMALL_DESIGN, from_parts
from logitkit.matrices.source import Block, Matrix, Source
from logitkit.matrices.splines import Cubics, WithSplines
from logitkit.responses.likelihood import ABSENT, Outcome
from logitkit.responses.response import Classes
from logitkit.runtime.errors import InputError, counted, list_suggestion, significant
from logitkit.runtime.threads import in_order

WHOLE = 1e-9  # A count computed as share × total may miss a whole number by this much, relative.
# A table of counts is short, or has small counts. A survey has many rows that each stand for many people.
MOST_ROWS_OF_COUNTS, LARGEST_MEAN_COUNT = 500, 5


class UnclearWeightsError(InputError):
    """The weights may be counts or sampling weights, and the user has not said which."""


class Dropped(NamedTuple):
    """What was left out of some rows, and what the reader said of them."""

    n_rows: int  # Those that miss a value.
    by_column: Counter[str]
    notes: list[str]
    n_unvarying: int = 0  # Those of groups with only one outcome.
    n_outside: int = 0  # Of the subset,
    n_undecided: int = 0  # and among those, the rows for which a missing value leaves its condition open.


class Census(NamedTuple):
    """Sums over complete rows."""

    n_rows: int
    n_weighted: int  # Rows whose weight and trials are above 0.
    repeats: float  # Their total weight, without the trials.
    fractional: int  # Weights that are not whole.
    measurements: Counter[str]  # Numeric columns that cannot be codes.
    labels: LabelCounts | None  # None with trials or shares.
    trial_sums: TrialSums | None  # None without.


@dataclass(frozen=True)
class Preparation:
    formula: Formula
    options: FitOptions

    @property
    def columns(self) -> tuple[str, ...]:
        """Those to read."""
        subset = self.formula.subset
        return tuple(dict.fromkeys([*self._modelled, *inputs(*(subset.arguments if subset else ()))]))

    @property
    def _modelled(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.formula.columns + self.options.columns))

    @property
    def kinds(self) -> dict[str, Kind]:
        """How to read those whose use settles it."""
        options = self.options
        subset = self.formula.subset
        tested = inputs(*subset.arguments) if subset else []  # Such as "year > 1997", which needs numbers.
        kinds: dict[str, Kind] = {name: "categories" for name in self.formula.categorical if name not in tested}
        for name in (*options.clusters, options.time, options.strata, options.group, *(options.absorb or ())):
            if name is not None and name not in (*self.formula.columns, *tested):
                kinds[name] = "categories"
        successes = self.formula.target if not options.has_labels and self.formula.target in self.columns else None
        numeric = (options.weights, options.trials, options.offset, successes, options.fpc, *(options.replicates or ()))
        kinds |= dict.fromkeys(self.formula.dates, "dates")
        return kinds | {name: "numbers" for name in numeric if name is not None}

    def read(self, source: TableSource) -> Table:
        """All at once. A column of labelled codes gives its numbers if the formula only computes with it."""
        if not source.value_labels:
            return source.read(self.columns, self.kinds)
        numbers: dict[str, Kind] = dict.fromkeys(self.formula.amounts & source.value_labels.keys(), "numbers")
        table = source.read(self.columns, numbers | self.kinds)
        check_codes(self.formula, table, source)
        return table

    def measured(self, table: Table) -> Table:
        """For a table whose design is still to be learnt, unless that will need sums over other rows."""
        options = self.options
        drops_groups = options.absorb or options.group is not None
        return table if drops_groups or options.weights is not None or self.formula.subset else measured(table)

    def complete(self, table: Table) -> tuple[Table, np.ndarray, Dropped]:
        """The rows of the subset that miss no value that they need, and a mask of them over the table's."""
        inside, counts, n_undecided = np.ones(table.n_rows, bool), Counter[str](), 0
        if self.formula.subset is not None:
            found = truth(self.formula.subset, table)
            inside, n_undecided = found == 1, int(np.count_nonzero(np.isnan(found)))
            table = replace(table, columns={name: table.columns[name] for name in self._modelled})
        keep, n_inside = inside.copy(), int(np.count_nonzero(inside))
        gapped = in_order(lambda column: column.has_gaps, list(table.columns.values()), table.n_rows)
        for (name, column), has_gaps in zip(table.columns.items(), gapped, strict=True):
            if has_gaps and (missing := column.missing() & inside & self._need(name, table)).any():
                counts[name] = int(np.count_nonzero(missing))
                keep &= ~missing
                if self.options.missing == "error":
                    raise InputError(
                        f'Column "{name}" has no value at {table.place(int(missing.argmax()))}. '
                        'Fill it in, or use missing="drop" to leave out such rows.'
                    )
        used = table.take(np.flatnonzero(keep)) if counts or n_inside < table.n_rows else table
        dropped = Dropped(n_inside - used.n_rows, counts, list(table.notes), 0, table.n_rows - n_inside, n_undecided)
        return used, keep, dropped

    def _need(self, name: str, table: Table) -> np.ndarray | bool:
        """The rows that need this column. Nothing is learnt from a row of weight 0, not even what stands for a gap."""
        if name not in self.formula.optional:
            return True
        return self.options.weights is not None and Calculator(table).numbers(self.options.weights) == 0

    def census(self, table: Table) -> Census | None:
        """Check and count the targets, weights and trials of complete rows."""
        if not table.n_rows:
            return None
        weights = _non_negative(table, self.options.weights, "weight")
        repeats = np.ones(table.n_rows) if weights is None else weights
        labels, trial_sums = None, None
        if self.options.has_labels:
            labels = count_labels(self.formula, table, weights, self.options)
        else:
            events, trials = self._counts(table)
            repeats, share = repeats * (trials > 0), events / np.maximum(trials, 1)
            ways = -np.log1p(trials) - betaln(events + 1, trials - events + 1) if self.options.trials else 0 * trials
            entropy = trials * (entr(share) + entr(1 - share))
            trial_sums = TrialSums(*(float(repeats @ x) for x in (trials - events, events, ways, entropy)))
        n, measurements = table.n_rows, notes.count_measurements(table)
        if weights is None and trial_sums is None:
            return Census(n, n, n, 0, measurements, labels, None)
        weighted, fractional = int(np.count_nonzero(repeats)), int(np.count_nonzero(~_is_whole(repeats)))
        return Census(n, weighted, float(repeats.sum()), fractional, measurements, labels, trial_sums)

    def classes(self, census: Census | None, dropped: Dropped) -> Classes:
        """From the sums over all tables. It refuses data that cannot be fitted."""
        if census is None and not dropped.n_rows:
            raise InputError(
                f'No row meets subset, "{self.options.subset}".' if dropped.n_outside else "The data has no rows."
            )
        if census is None:
            name, count = dropped.by_column.most_common(1)[0]
            raise InputError(
                f'There are no rows to fit: all {dropped.n_rows:,} miss a value, {count:,} of them in "{name}". '
                "Leave that column out, or fill it in."
            )
        if not census.n_weighted:
            names = " or ".join(f'"{name}"' for name in (self.options.weights, self.options.trials) if name)
            raise InputError(f"There are no rows to fit: {names} is 0 in every row.")
        if isinstance(earlier := self.options.prior, FitRecord):
            counts = census.labels.weights.counts if census.labels else dict(enumerate((census.trial_sums or ())[:2]))
            return earlier_classes(earlier, self.formula, counts, self.options)
        if census.labels is not None:
            classes = choose_classes(self.formula, census.labels, self.options)
            check_posterior(self.family(classes), self.formula, self.options)
            return classes
        assert census.trial_sums is not None
        totals = census.trial_sums.failures, census.trial_sums.events
        if not all(totals):
            each = ("trial is a failure", "trial is a success") if self.options.trials else ("share is 0", "share is 1")
            raise InputError(
                f'The target "{self.formula.target}" has only one class: every {each[not totals[0]]}. '
                "A fit needs some of both."
            )
        return Classes((0, 1), 0, totals)

    def settled(self, census: Census) -> Preparation:
        """With a kind for its weights. They are counts if they look like counts, or if no errors depend on it."""
        options = self.options
        if options.weight_kind is not None:
            return self
        mean = census.repeats / census.n_weighted
        like_a_survey = census.n_weighted > MOST_ROWS_OF_COUNTS and mean > LARGEST_MEAN_COUNT
        if options.alpha == 0 and (census.fractional or like_a_survey):
            sign = (
                f"are fractions in {counted(census.fractional, 'row')}"
                if census.fractional
                else f"average {significant(mean, 3)} over {census.n_weighted:,} rows"
            )
            raise UnclearWeightsError(
                f'The weights in "{options.weights}" {sign}, and the standard errors depend on what they mean. '
                f"For survey or inverse-probability weights use {setting('weight_kind', 'sampling')}. "
                f"If each row stands for that many observations, use {setting('weight_kind', 'frequency')}."
            )
        return replace(self, options=replace(options, weight_kind="frequency"))

    def family(self, classes: Classes) -> Family:
        return family_of(self.options, len(classes.labels), bool(self.formula.random))

    def outcome(self, table: Table, classes: Classes) -> Outcome:
        weights, trials = _non_negative(table, self.options.weights, "weight"), ABSENT
        if self.options.has_labels:
            y = class_numbers(self.formula, table, classes)
        elif self.options.trials is None:
            y = self._shares(table)
        else:
            events, trials = self._counts(table)
            y, weights = events / np.maximum(trials, 1), trials if weights is None else trials * weights
        offset = ABSENT if self.options.offset is None else _finite(table, self.options.offset)
        return Outcome(y, ABSENT if weights is None else weights, offset, trials)

    def block(self, table: Table, design: Design, classes: Classes) -> Block:
        """Complete rows as the engine takes them: not yet centred, and without their clusters."""
        outcome = self.outcome(table, classes)
        if not outcome.weight.all():  # Learning has checked the values of the other rows.
            design.encode(table.take(np.flatnonzero(outcome.weight == 0)), "reference")
        return Block(_matrix(design, table), outcome)

    def problem(self, source: Source, design: Design, classes: Classes, census: Census) -> Problem:
        frequency = self.options.weight_kind == "frequency"
        mean_weight = 1.0 if frequency else census.repeats / census.n_weighted
        if self.formula.earlier is None:  # An update may have few rows for the levels that it inherits.
            check_levels(design, self.formula, self.options, census.n_rows, sum(classes.totals) / mean_weight)
        _check_nominal(design, self.options.nominal or ())
        reported = design if self.family(classes).has_intercept else replace(design, intercept=False)
        return Problem(
            source,
            classes,
            design.intercept,
            lambda: reported,
            self.options,
            has_offset=self.options.offset is not None,
            n_observations=census.repeats if frequency else census.n_weighted,
            trial_sums=census.trial_sums,
            mean_weight=mean_weight,
            bounds=bounds_by_name(self.options.bounds, design) if self.options.bounds else None,
            has_smooths=bool(self.formula.smooths),
        )

    def _shares(self, table: Table) -> np.ndarray:
        target, column = self.formula.target, self.formula.response(table)
        if not isinstance(column, Numbers):
            raise InputError(f'With family="fractional" the target must be a share, but "{target}" holds labels.')
        shares, written = np.require(column.values, float, ["C", "A", "W"]), as_written(self.formula.outcome)
        advice = f'A share lies between 0 and 1. For a percentage, write "I({written} / 100) ~ ...".'
        _require(table, shares, (shares >= -WHOLE) & (shares <= 1 + WHOLE), target, advice)
        return shares.clip(0, 1)

    def _counts(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's events and trials. A share is of one trial."""
        if self.options.trials is None:
            return self._shares(table), np.ones(table.n_rows)
        target, column = self.formula.target, self.formula.response(table)
        if not isinstance(column, Numbers):
            raise InputError(f'With trials the target must count successes, but "{target}" holds labels.')
        trials = _non_negative(table, self.options.trials, "number of trials")
        assert trials is not None
        events = column.values.astype(float)
        _require(table, trials, _is_whole(trials), self.options.trials, "Trials must be whole numbers.")
        advice = "With trials the target must count successes; multiply a proportion by the trials first."
        _require(table, events, _is_whole(events), target, advice)
        events, trials = np.rint(events), np.rint(trials)
        advice = f'Successes must lie between 0 and the trials in "{self.options.trials}".'
        _require(table, events, (events >= 0) & (events <= trials), target, advice)
        return events, trials


def _matrix(design: Design, table: Table) -> Matrix:
    """A smooth that is a term by itself is not written out, unless the whole design is small."""
    alone = [term for term in design.terms if term.has_smooth and len(term.factors) == 1]
    alone = [term for term in alone if design.optional.isdisjoint(inputs(*term.factors[0].nodes))]
    alone = alone if table.n_rows * design.width > SMALL_DESIGN else []
    others = replace(design, terms=tuple(term for term in design.terms if term not in alone)) if alone else design
    # A level that the design lacks is only ever in rows of weight 0, where any coding will do.
    rest = from_parts(others.encode(table, "reference", caller_checks=True).parts, table.n_rows)
    if not alone:
        return rest
    calculator, splines = Calculator(table, design.levels), []
    for term in alone:
        first, *_ = nodes = cast(Sequence[Piecewise], term.factors[0].nodes)
        x, cubics = calculator.finite(first.argument, term.name), np.array([node.coefficients for node in nodes])
        splines.append(Cubics(x, np.array(first.breaks), np.array(first.origins), cubics, term.start))
    return WithSplines.of(rest, others.positions(others.terms) - design.intercept, splines)


def _check_nominal(design: Design, names: Sequence[str]) -> None:
    for name in names:
        if not terms_named(design, name):
            advice = list_suggestion(name, [term.name for term in design.terms]) or " Write it there too."
            raise InputError(f'nominal names "{name}", which is no term or column of the formula.{advice}')


def _finite(table: Table, name: str) -> np.ndarray:
    return np.require(Calculator(table).finite(Input(name), name), float, ["C", "A", "W"])


def _non_negative(table: Table, name: str | None, what: str) -> np.ndarray | None:
    if name is None:
        return None
    values = _finite(table, name)
    _require(table, values, values >= 0, name, f"A {what} cannot be negative.")
    return values


def _is_whole(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.abs(values - np.rint(values)) <= WHOLE * np.abs(values)


def _require(table: Table, values: np.ndarray, sound: np.ndarray, name: str | None, rule: str) -> None:
    if not sound.all():
        row = int(sound.argmin())
        raise InputError(f'Column "{name}" has {values[row]:g} at {table.place(row)}. {rule}')
