"""Categories with too few rows for each level: identifiers, and small sets whose coefficients bias the others."""

from __future__ import annotations

from collections.abc import Iterator

from logitkit.errors import Caution, InputError
from logitkit.fitting.options import FitOptions
from logitkit.formula.design import Design
from logitkit.formula.parsing import Formula
from logitkit.formula.terms import CategoricalFactor
from logitkit.formula.tokens import quote
from logitkit.tables.options import setting
from logitkit.wording import counted

MANY_LEVELS = 20
FEWEST_IDENTIFIED = 5  # In a shorter table, a level for each row may be chance.
# With T observations for each level, the other coefficients are about 1/T too large. That is over a tenth for small
# sets. For middling ones it matters only where there are so many that the standard errors are as small.
SMALL_SET, MIDDLING_SET, VERY_MANY_LEVELS = 8, 25, 100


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
        if unguarded and len(design.terms) > 1 and count >= MANY_LEVELS and observations < fewest * count:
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
