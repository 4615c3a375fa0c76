"""Sentences on what a reader should know of a fit's data, whatever the solver found.

One that can change a conclusion is a `Caution`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from logitkit.errors import Caution
from logitkit.families.classes import Classes
from logitkit.fitting.options import FitOptions
from logitkit.formula.design import CategoryVariable, Design, NumberVariable
from logitkit.formula.nodes import Input
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, NumericFactor
from logitkit.formula.tokens import quote
from logitkit.tables.options import setting
from logitkit.tables.table import Label, Numbers, Table
from logitkit.tables.vocabulary import LevelFinder
from logitkit.wording import counted, listed

LARGEST_CODE = 12  # Codes seldom go past the months.
ROWS_PER_CODE = 5  # With fewer, the values are more likely to be doses or ranks.
COUNT_MEAN = 0.35  # Of its largest value. Counts thin out from 0 upwards, and so have a mean below this.
FIRST_ROWS = 32  # Enough to rule out most measurements without reading them.
MANY_LEVELS = 20
SMALL_SETS = 8  # With this many observations for each level's coefficient, the others are over a tenth too large.

_NAMES_AN_ID = re.compile(r"(?:^|[\W_])(?i:id|code|zip|zipcode|postcode|rownames)$|[a-z](?:ID|Id|Code)$")
_NAMES_GROUPS = re.compile(
    r"(?:^|[\W_])(?:race|ethnic|ethnicity|region|site|cent(?:re|er)|group|type|category|arm|marital|occupation"
    r"|religion|state|county|country|district|brand|colou?r)$",
    re.IGNORECASE,
)
_NO_EVENT = re.compile(r"controls?|healthy|normal|negative|neg|absent|none|no|(?:no|not|non)[\W_].*", re.IGNORECASE)
_SCALES = (
    "none minimal slight mild some moderate marked severe",
    "lowest low lower medium mid middle moderate high higher highest",
    "bad poor fair average good excellent",
    "never rarely seldom occasionally sometimes often usually always",
    "disagree neutral agree",
    "dissatisfied neutral satisfied",
    "small medium large",
)


def count_measurements(table: Table) -> Counter[str]:
    """1 for each numeric column whose values in these rows cannot be codes."""

    def could_be_codes(name: str, values: np.ndarray) -> bool:
        small = not (np.fmin.reduce(values) < 0 or np.fmax.reduce(values) > LARGEST_CODE)
        return bool(small or _NAMES_AN_ID.search(name)) and np.array_equal(values, np.rint(values), equal_nan=True)

    return Counter(
        name
        for name, column in table.columns.items()
        if isinstance(column, Numbers)
        and not (could_be_codes(name, column.values[:FIRST_ROWS]) and could_be_codes(name, column.values))
    )


def dropped_rows(n_dropped: int, n_used: int, by_column: Counter[str]) -> Iterator[str]:
    if by_column:
        columns = [f'{count:,} in "{name}"' for name, count in sorted(by_column.items(), key=_most_first)]
        yield (Caution if n_dropped > n_used else str)(
            f"{n_dropped:,} of {counted(n_dropped + n_used, 'row')} {'was' if n_dropped == 1 else 'were'} dropped "
            f"for missing values: {listed(columns)}. The fit describes the complete rows only."
        )


def filled_gaps(design: Design, penalised: bool) -> Iterator[str]:
    if names := [f'"{name}"' for name in design.variables if name in design.optional]:
        yield f"Missing values in {listed(names)} were fitted as a level, or as 0 beside an indicator."
    for name in (name for name in design.levels if name in design.optional and MISSING_LEVEL in design.levels[name]):
        yield Caution(
            f'"{name}" has both gaps and the label "{MISSING_LEVEL}", which were fitted as one level. '
            "Rename the label to keep them apart."
        )
    for factor in design.factors if penalised and names else ():
        match design.variables.get(factor.name):
            case NumberVariable(float(low), float(high), _, missing) if missing and max(low, -high) > (high - low) / 4:
                yield (
                    f'"{factor.name}" lies far from the 0 that fills its gaps, so the penalty shrinks its slope more '
                    f"than the others. Write center({quote(factor.name)}), which fills them with the mean."
                )


def undecided_rows(count: int) -> Iterator[str]:
    if count:
        yield f"In {counted(count, 'row')} a missing value leaves the subset's condition open. They are outside it."


def unvarying_rows(n_dropped: int, n_used: int, groups: Sequence[str], weighted: bool) -> Iterator[str]:
    if n_dropped:
        names = " or ".join(f'"{name}"' for name in groups)
        yield (
            f"{n_dropped:,} of {counted(n_dropped + n_used, 'complete row')} {'was' if n_dropped == 1 else 'were'} "
            f"dropped, in the groups of {names} whose outcome never varies{' or that have no weight' * weighted}. "
            "Those say nothing about the coefficients."
        )


def fractional_weights(count: int, name: str | None) -> Iterator[str]:
    if count:
        yield Caution(
            f'The weights in "{name}" are taken as repeat counts, but are fractions in {counted(count, "row")}. '
            'If they are survey weights, use weight_kind="sampling", or the standard errors will be wrong.'
        )


def likely_codes(design: Design, measurements: Mapping[str, int], n_observations: float) -> Iterator[str]:
    """Of the numeric columns that are terms as they stand. A longer scale is often meant as an amount."""
    for factor in design.factors:
        name, variable = factor.name, design.variables.get(factor.name)
        if not isinstance(factor, NumericFactor) or not isinstance(variable, NumberVariable) or name in measurements:
            continue
        low, high, mean = variable.min or 0, variable.max or 0, variable.mean or 0
        repeated = low <= 1 and high <= LARGEST_CODE and n_observations >= ROWS_PER_CODE * high
        count = low == 0 and mean < COUNT_MEAN * high
        named = _NAMES_AN_ID.search(name) or (repeated and _NAMES_GROUPS.search(name))
        three = repeated and high - low == 2
        if high - low >= 2 and (named or three or (repeated and not count)):
            yield (Caution if named or (three and not count) else str)(
                f'"{name}" holds whole numbers from {low:.0f} to {high:.0f} and was fitted as an amount. '
                f"If they are codes for groups, write C({quote(name)}); if it is an amount, I({quote(name)}) says so."
            )


def many_small_levels(design: Design, n_rows: int, n_observations: float | None) -> Iterator[str]:
    """`n_observations` is None for a fit whose penalty guards against their bias."""
    terms = [factor.source for factor in design.factors if isinstance(factor, CategoricalFactor)]
    for name, variable in design.variables.items():
        count = len(variable.levels) if isinstance(variable, CategoryVariable) and Input(name) in terms else 0
        if count < MANY_LEVELS:
            continue
        if count > n_rows / 2 and (n_observations or n_rows) < 2 * count:
            yield Caution(
                f'"{name}" has {count:,} levels in {n_rows:,} rows, so it looks like an identifier, which says '
                f'nothing about new rows. Leave it out, as in "~ . - {quote(name)}".'
            )
        elif n_observations is not None and n_observations < SMALL_SETS * count and len(design.terms) > 1:
            yield Caution(
                f'"{name}" has {count:,} levels for {counted(n_observations, "observation")}. With a coefficient for '
                "each small set, the other odds ratios come out too far from 1: for matched pairs, as their square. "
                f"Matched sets and short panels call for {setting('family', 'conditional')}, with it as the group."
            )


def doubtful_event(target: str, classes: Classes, options: FitOptions) -> Iterator[str]:
    event, other = classes.event, classes.labels[classes.baseline]
    chosen = options.family == "ordinal" or (options.event, options.baseline) != (None, None)
    if not chosen and isinstance(event, str) and _NO_EVENT.fullmatch(event) and not _NO_EVENT.fullmatch(str(other)):
        yield Caution(
            f'The event is {target} = "{event}", because it comes last, so every odds ratio is for "{event}" against '
            f'"{other}". For the reverse, use {setting("event", str(other))}; to keep it, name "{event}" there.'
        )


def unused_labels(target: str, classes: Classes, order: Sequence[Label]) -> Iterator[str]:
    finder = LevelFinder(classes.labels)
    if unused := [f'"{label}"' for label in order if finder.find(label) is None]:
        yield f'No row used has {listed(unused)} in "{target}", so the model has no such class, though order lists it.'


def ordered_classes(target: str, classes: Classes, ranked: bool, meant: bool) -> Iterator[str]:
    """`meant` says that the user has asked for classes as such."""
    if classes.event is not None or meant:
        return
    words = {re.sub(r"(?:very|strongly|somewhat)[\W_]", "", str(label).casefold()) for label in classes.labels}
    on_a_scale = any(words <= set(scale.split()) for scale in _SCALES)
    if ranked or on_a_scale or not any(isinstance(label, str) for label in classes.labels):
        yield (Caution if ranked or on_a_scale else str)(
            f'The {len(classes.labels)} classes of "{target}" {"have" if ranked else "may have"} an order, but were '
            "fitted as unordered, each with odds ratios of its own against the baseline. That spends more "
            f"coefficients than {setting('family', 'ordinal')}, and does not test a trend. If it is meant, name the "
            "baseline."
        )


def _most_first(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]
