"""Sentences on what a reader should know of a fit's data, whatever the solver found.

One that can change a conclusion is a `Caution`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.options import setting
from logitkit.data.table import Label, Numbers, Table
from logitkit.fitting.options import FitOptions
from logitkit.formula.design import Design, NumberVariable
from logitkit.formula.parsing import Formula
from logitkit.formula.syntax import quote
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, NumericFactor
from logitkit.responses.ordinal import SCALES
from logitkit.responses.response import Classes
from logitkit.runtime.errors import Caution, InputError, counted, listed

LARGEST_CODE = 12  # Codes seldom go past the months.
ROWS_PER_CODE = 5  # With fewer, the values are more likely to be doses or ranks.
COUNT_MEAN = 0.35  # Of its largest value. Counts thin out from 0 upwards, and so have a mean below this.
FIRST_ROWS = 32  # Enough to rule out most measurements without reading them.

_NAMES_AN_ID = re.compile(r"(?:^|[\W_])(?i:id|code|zip|zipcode|postcode|rownames)$|[a-z](?:ID|Id|Code)$")
_NAMES_GROUPS = re.compile(
    r"(?:^|[\W_])(?:race|ethnic|ethnicity|region|site|cent(?:re|er)|group|type|category|arm|marital|occupation"
    r"|religion|state|county|country|district|brand|colou?r)$",
    re.IGNORECASE,
)
MANY_LEVELS = 20
FEWEST_IDENTIFIED = 5  # In a shorter table, a level for each row may be chance.
# With T observations for each level, the other coefficients are about 1/T too large. That is over a tenth for small
# sets. For middling ones it matters only where there are so many that the standard errors are as small.
SMALL_SET, MIDDLING_SET, VERY_MANY_LEVELS = 8, 25, 100


def count_measurements(table: Table) -> Counter[str]:
    """1 for each numeric column whose values in these rows cannot be codes."""

    def could_be_codes(name: str, values: np.ndarray) -> bool:
        small = not (np.fmin.reduce(values) < 0 or np.fmax.reduce(values) > LARGEST_CODE)
        return bool(small or _NAMES_AN_ID.search(name)) and not (values > np.floor(values)).any()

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


def filled_gaps(design: Design, with_means: bool) -> Iterator[str]:
    if names := [f'"{name}"' for name in design.variables if name in design.optional]:
        fill = "the mean" if with_means else "0"
        yield f"Missing values in {listed(names)} were fitted as a level, or as {fill} beside an indicator."
    for name in (name for name in design.levels if name in design.optional and MISSING_LEVEL in design.levels[name]):
        yield Caution(
            f'"{name}" has both gaps and the label "{MISSING_LEVEL}", which were fitted as one level. '
            "Rename the label to keep them apart."
        )


def new_columns(design: Design, earlier: Design, sd: float) -> Iterator[str]:
    known = set(earlier.names)
    if new := [name for name in design.names if name not in known]:
        yield f"New since the earlier model, with a normal prior of sd {sd:g}: {listed(new)}."


def undecided_rows(count: int) -> Iterator[str]:
    if count:
        yield f"In {counted(count, 'row')} a missing value leaves the subset's condition open. They are outside it."


def unvarying_rows(
    n_dropped: int, n_used: int, groups: Sequence[str], weighted: bool, classes: Classes
) -> Iterator[str]:
    if n_dropped:
        names = " or ".join(f'"{name}"' for name in groups)
        what = "never varies" if classes.event is not None else "is always the lowest or always the highest class"
        yield (
            f"{n_dropped:,} of {counted(n_dropped + n_used, 'complete row')} {'was' if n_dropped == 1 else 'were'} "
            f"dropped, in the groups of {names} whose outcome {what}{' or that have no weight' * weighted}. "
            "Those say nothing about the coefficients."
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


def unused_labels(target: str, classes: Classes, order: Sequence[Label]) -> Iterator[str]:
    finder = LevelFinder(classes.labels)
    if unused := [f'"{label}"' for label in order if finder.find(label) is None]:
        yield f'No row used has {listed(unused)} in "{target}", so the model has no such class, though order lists it.'


def ordered_classes(target: str, classes: Classes, ranked: bool, meant: bool) -> Iterator[str]:
    """`meant` says that the user has asked for classes as such."""
    if classes.event is not None or meant:
        return
    words = {re.sub(r"(?:very|strongly|somewhat)[\W_]", "", str(label).casefold()) for label in classes.labels}
    on_a_scale = any(words <= set(scale.split()) for scale in SCALES)
    if ranked or on_a_scale or not any(isinstance(label, str) for label in classes.labels):
        yield (Caution if ranked or on_a_scale else str)(
            f'The {len(classes.labels)} classes of "{target}" {"have" if ranked else "may have"} an order, but were '
            "fitted as unordered, each with odds ratios of its own against the baseline. That spends more "
            f"coefficients than {setting('family', 'ordinal')}, and does not test a trend. If it is meant, name the "
            "baseline."
        )


def _most_first(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]


# Categories with too few rows for each level: identifiers, and small sets whose coefficients bias the others.


def check_levels(design: Design, formula: Formula, options: FitOptions, n_rows: int, observations: float) -> None:
    """Refuse an identifier that nobody asked for, and sets so small that the fit would be biased."""
    unguarded = options.bias_correction and options.method == "mle" and options.alpha == 0
    for factor in _categories(design):
        name, count = factor.name, len(factor.levels)
        if name in formula.from_dot and (_identifies_rows(factor, n_rows, observations) or _holds_addresses(factor)):
            raise InputError(
                f'The dot takes in "{name}", which looks like an identifier: it has {count:,} different values in '
                f"{n_rows:,} rows. The model would store each beside a coefficient of its own. Leave it out with "
                f'"~ . - {quote(name)}", or keep it with "~ . + {quote(name)}".'
            )
        fewest = MIDDLING_SET if count >= VERY_MANY_LEVELS else SMALL_SET
        shrunk = name in options.prior if isinstance(options.prior, Mapping) else options.prior is not None
        if (
            unguarded
            and not shrunk
            and len(design.terms) > 1
            and count >= MANY_LEVELS
            and observations < fewest * count
        ):
            raise InputError(
                f'"{name}" has {count:,} levels for {counted(observations, "observation")}. With a coefficient for '
                "each small set, the other odds ratios would come out too far from 1: for matched pairs, as their "
                f"square. Take it out of the formula, and give it as the group of {setting('family', 'conditional')} "
                "or to absorb. For prediction use a penalty, and for the biased fit bias_correction=False "
                "(--no-bias-correction)."
            )


def identifier_cautions(design: Design, n_rows: int, observations: float) -> Iterator[str]:
    for factor in _categories(design):
        if len(factor.levels) >= MANY_LEVELS and _identifies_rows(factor, n_rows, observations):
            yield Caution(
                f"{factor.name} has {len(factor.levels):,} levels in {n_rows:,} rows, so it looks like an identifier, "
                "which says nothing about new rows. The model stores every level."
            )


def _categories(design: Design) -> Iterator[CategoricalFactor]:
    return (factor for factor in design.factors if isinstance(factor, CategoricalFactor))


def _identifies_rows(factor: CategoricalFactor, n_rows: int, observations: float) -> bool:
    """A row that counts many observations is a group, and may well have a name of its own."""
    count = len(factor.levels)
    enough = count >= MANY_LEVELS or count == n_rows >= FEWEST_IDENTIFIED
    return enough and max(n_rows, observations) < 2 * count


def _holds_addresses(factor: CategoricalFactor) -> bool:
    """E-mail addresses identify people, however many rows each has."""
    return sum("@" in str(level) for level in factor.levels) >= max(FEWEST_IDENTIFIED, len(factor.levels) / 2)
