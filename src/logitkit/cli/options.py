"""Flags that several commands share, and their layout in the help."""

from __future__ import annotations

import csv
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from logitkit.fitting.options import OPTIONS, Option

F = TypeVar("F", bound=Callable[..., Any])

FORMATS = ("text", "json", "csv", "markdown", "latex")
UNSEEN = ("error", "reference", "ignore", "nan")
_NAMES_WIDTH = 24
LONGEST_CHOICES = 17  # Characters. Longer ones would push the flag's help onto a line of its own.


class Flag(click.Option):
    """An option that the help lists under a heading."""

    def __init__(self, *args: Any, section: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.section = section

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        """Padded so that all sections line up, and without click's notation for ranges."""
        names, _ = super().get_help_record(ctx) or ("", "")
        return names.ljust(_NAMES_WIDTH), self.help or ""


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(line)
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)
        for heading, lines in sections.items():
            with formatter.section(heading):
                formatter.write_dl(lines, _NAMES_WIDTH)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write_text(self.epilog or "")


def examples(*lines: str) -> str:
    return "\n".join(["\b", *lines])  # The mark keeps click from wrapping them.


def flags(section: str, *declared: tuple[str, dict[str, Any]]) -> Callable[[F], F]:
    """One decorator for the flags under a heading."""

    def decorate(function: F) -> F:
        for names, settings in reversed(declared):
            function = click.option(*names.split(), cls=Flag, section=section, **settings)(function)
        return function

    return decorate


def flag(names: str, takes: str | tuple[str, ...] | None, help: str, **settings: Any) -> tuple[str, dict[str, Any]]:
    """`takes` is the value's name in the help, or the values allowed, or None for a switch."""
    if isinstance(takes, tuple):
        settings = {"type": click.Choice(takes), "metavar": "|".join(takes)} | settings
    elif takes:
        settings["metavar"] = takes
    else:
        settings["is_flag"] = True
    return names, settings | {"help": help}


def typed(*names: str) -> list[str]:
    """The flags, among those of these names, that the user gave."""
    context, default = click.get_current_context(), click.core.ParameterSource.DEFAULT
    return ["--" + name.replace("_", "-") for name in names if context.get_parameter_source(name) != default]


def pop_reading(given: dict[str, Any]) -> dict[str, Any]:
    """Take the values of the `reading` flags out of a command's own."""
    return {name: given.pop(name) for name in _READING}


def _spellings(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    codes = []
    for text in given:
        if found := re.fullmatch(r"(-?\d+),(\d+)", text):
            raise click.BadParameter(
                f"{text} could be one number or two. Write {found[1]}.{found[2]}, or repeat the flag."
            )
        cells = next(csv.reader([" ".join(text.splitlines())]))
        column = re.match(r"\w[^=<>,]*=", text)  # In age=998,999 both codes are the column's own.
        codes += [column[0] + cell if column and "=" not in cell else cell for cell in cells]
    return tuple(codes)


def _costs(_context: click.Context, _flag: click.Parameter, given: str | None) -> tuple[float, float] | None:
    if given is None:
        return None
    try:
        false_positive, false_negative = map(float, re.split("[,:]", given))
    except ValueError:
        raise click.BadParameter(
            f'give the cost of a false positive and of a false negative, such as 1,5, not "{given}".'
        ) from None
    return false_positive, false_negative


class Share(click.FloatRange):
    """A number from 0 to 1. click's own range lets NaN through."""

    def __init__(self, ends: bool) -> None:
        super().__init__(0, 1, min_open=not ends, max_open=not ends)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        share = super().convert(value, param, ctx)
        return self.fail("it must be a number from 0 to 1.", param, ctx) if math.isnan(share) else share


_READING = (
    *("encoding", "separator", "decimal", "header_row", "footer_rows", "fill", "multiline", "sheet"),
    *("amounts", "na_values", "exact_labels"),
)

reading = flags(
    "Reading DATA",
    flag("--encoding", "NAME", "Such as cp1252. UTF-8 by default, or a statistical file's own."),
    flag("--separator", "CHARACTER", 'Between cells, or "tab". Found from the file by default.'),
    flag("--decimal", "MARK", "A point or a comma. Found from the numbers by default."),
    flag("--header-row", "LINE", "Where the column names are, counting from 1.", type=int),
    flag("--footer-rows", "N", "How many rows at the end are not data. With 0, none is taken for a total.", type=int),
    flag("--fill", None, "A row with too few cells lacks its last ones."),
    flag("--multiline/--no-multiline", None, "Whether a quoted cell goes on over lines that look like rows.",
         default=None),
    flag("--sheet", "SHEET", "Of a workbook or a SAS transport file, by name or by position from 1."),
    flag("--amounts", "COLUMN", "Its codes or digits are all amounts. Repeat for more.", multiple=True),
    flag("--na-values", "LIST", "More spellings of missing: -999,refused or, in one column, age=99.", multiple=True,
         callback=_spellings),
    flag("--exact-labels/--no-exact-labels", None, "Keep all spellings apart, or merge even mW and MW.", default=None),
)  # fmt: skip

THRESHOLD = flag(
    "--threshold", "P", "Predict the event from this probability up; 0.5 by default.", type=Share(True), default=0.5
)
COSTS = flag(
    "--costs", "FP,FN", "Find the threshold with the least cost of false positives and negatives.", callback=_costs
)
UNSEEN_LEVELS = flag(
    "--unseen", UNSEEN, "For a new level: error (the default), reference, ignore or nan.", metavar="ACTION"
)
EFFECTS = flag("--effects", ("average", "typical"), "A new group's risk; the average by default.", default="average")
FORMAT = flag(
    "--format style", FORMATS, "text (the default), json, csv, markdown or latex.", default="text", metavar="FORMAT"
)


def fit_flags(section: str) -> list[tuple[str, dict[str, Any]]]:
    """One for each option of `logitkit.fit`, made from the option's own declaration."""
    return [_flag(option) for option in OPTIONS if option.section == section]


def _flag(option: Option) -> tuple[str, dict[str, Any]]:
    name, help, default = "--" + option.name.replace("_", "-"), option.help, option.default
    match option.kind:
        case "choice":
            words = "|".join(option.choices)
            return flag(
                name, option.choices, help, default=default, metavar=words if len(words) <= LONGEST_CHOICES else "KIND"
            )
        case "labels":
            return flag(name, "LIST", help, multiple=True, callback=_labels)
        case "columns" | "column or columns":
            return flag(name, "COLUMN", help, multiple=True)
        case "terms":
            return flag(name, "TERM", help, multiple=True)
        case "count":
            return flag(name, "NUMBER", help, type=int, default=default)
        case "labels by column":
            return flag(name, "COLUMN=LEVEL", help, multiple=True, callback=by_column)
        case "limits":
            return flag(name, "TERM=LOW:HIGH", help, multiple=True, callback=_limits)
        case "prior":
            return flag(name, "SD|FILE|TERM=M:SD", help, multiple=True, callback=_prior)
        case "strength":
            return flag(name, "NUMBER|cv", help, default=str(default), callback=_strength)
        case "scale":
            return flag(name, "KIND|LIST", help, callback=_scale)
        case "share" | "positive":
            return flag(name, "NUMBER", help, type=float, default=default)
        case "switch":
            return flag(f"{name}/--no-{name[2:]}", None, help, default=default)
    return flag(name, option.kind.upper(), help)


def _labels(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """One list with commas, or the flag repeated with one whole label each time."""
    if len(given) != 1:
        return list(given) or None
    return split_list(given[0])


def split_list(text: str) -> list[str]:
    return [label.strip() for label in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]


def by_column(_context: click.Context, own: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f'write {own.metavar}, with = between them, not "{text}".')
    return dict(text.split("=", 1) for text in given) or None


def _limits(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> dict[str, Any] | None:
    limits = {}
    for text in given:
        name, _, pair = text.rpartition("=")
        try:
            low, high = (float(side) if side.strip() else None for side in pair.split(":"))
        except ValueError:
            raise click.BadParameter(f'write such as income=:0, age=0: or rate=-1:1, not "{text}".') from None
        limits[name] = low, high
    return limits or None


def _prior(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> Any:
    """A number, the path of a model file, or a mean and an sd by name."""
    if len(given) == 1:
        with suppress(ValueError):
            return float(given[0])
        if "=" not in given[0] or os.path.exists(given[0]):
            return given[0]
    priors = {}
    for text in given:
        name, _, pair = text.rpartition("=")
        try:
            mean, sd = map(float, re.split("[:,]", pair))
        except ValueError:
            raise click.BadParameter(f'write a term, its mean and its sd, such as dose=0:0.5, not "{text}".') from None
        priors[name] = mean, sd
    return priors or None


def _strength(_context: click.Context, _flag: click.Parameter, given: str) -> float | str:
    try:
        return given if given == "cv" else float(given)
    except ValueError:
        raise click.BadParameter(f'give a number or cv, not "{given}".') from None


def _scale(_context: click.Context, _flag: click.Parameter, given: str | None) -> str | float | list[float] | None:
    try:
        numbers = [float(text) for text in split_list(given or "")]
    except ValueError:
        return given  # The name of a method, which the fit checks.
    return numbers[0] if len(numbers) == 1 else numbers or None
