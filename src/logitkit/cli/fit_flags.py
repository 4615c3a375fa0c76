"""A flag for each option of `logitkit.fit`, made from the option's own declaration."""

from __future__ import annotations

import csv
from typing import Any

import click

from logitkit.cli.options import flag
from logitkit.fitting.options import OPTIONS, Option

LONGEST_CHOICES = 17  # Characters. Longer ones would push the flag's help onto a line of its own.


def fit_flags(section: str) -> list[tuple[str, dict[str, Any]]]:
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
        case "count":
            return flag(name, "NUMBER", help, type=int, default=default)
        case "labels by column":
            return flag(name, "COLUMN=LEVEL", help, multiple=True, callback=by_column)
        case "limits":
            return flag(name, "TERM=LOW:HIGH", help, multiple=True, callback=_limits)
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
