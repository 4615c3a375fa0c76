"""`logitkit table`: one table for a paper, from a fit or a saved model."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs
from logitkit.cli.options import Command, Share, by_column, examples, fit_flags, flag, flags, split_list
from logitkit.fitting.options import ESTIMATION, MODEL, OPTIONS
from logitkit.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from logitkit.model import Model

# Each table's method, and the flags that it takes. Those with a mark are required.
TABLES = {
    "describe": ("describe", "labels digits"),
    "odds-ratios": ("odds_ratios", "level crude per by labels digits interval"),
    "curve": ("odds_ratio_curve", "column! against! at level"),
    "margins": ("margins", "column! at by among level covariance"),
    "effects": ("marginal_effects", "scale by among level covariance"),
    "interaction": ("interaction", "column! second! among level covariance"),
    "tests": ("term_tests", ""),
    "compare": ("compare", "second!"),
    "groups": ("groups", "column!"),
    "random": ("random_conf_int", "level"),
    "goodness": ("goodness_of_fit", ""),
    "validate": ("validate", "bootstrap seed"),
}
_FLAGS = {"labels": "label", "second": "with"}  # Those that differ from their arguments' names.
_ARGUMENTS = {"against": "reference", "interval": "method"}  # In the command, those two are options of the fit.


@click.command(
    cls=Command,
    epilog=examples(
        'logitkit table describe study.dta "died ~ age + sex + smoker" -o table1.docx',
        'logitkit table odds-ratios study.dta "died ~ age + sex * smoker" --per age=10 --by sex',
        'logitkit table curve study.dta "died ~ ns(bmi, df=4)" --column bmi --against 22 --at bmi=18,30,35',
        'logitkit table effects study.dta "died ~ age + smoker" --scale ratio --format csv',
        'logitkit table interaction study.dta "died ~ age + sex * smoker" --column sex --with smoker',
        'logitkit table compare "imputed-*.csv" "died ~ age + sex" --with "died ~ age" --imputed',
        "logitkit table odds-ratios pooled.json --label bmi=BMI",
    ),
)
@click.argument("kind", type=click.Choice(list(TABLES)), metavar="KIND")
@click.argument("data")
@click.argument("formula", required=False)
@flags(
    "The table",
    flag("--column", "COLUMN", "For curve, margins, interaction and groups."),
    flag("--with second", "TEXT", "The interaction's other column, or the formula to compare."),
    flag("--against", "VALUE", "The curve's reference value."),
    flag("--at", "COLUMN=LIST", "Values for curve and margins. Repeat for more.", multiple=True, callback=by_column),
    flag("--by", "COLUMN", "Give odds ratios, margins or effects within its levels."),
    flag("--among", "CONDITION", "Average margins, effects or an interaction over these rows."),
    flag("--per", "COLUMN=STEP", "Give its odds ratio for this step. Repeatable.", multiple=True, callback=by_column),
    flag("--scale", ("difference", "ratio"), "Of effects: risk differences, or risk ratios."),
    flag("--crude", None, "Add each term's unadjusted odds ratio.", default=None),
    flag("--covariance", None, "Of margins, effects or an interaction, in their place.", default=None),
    flag("--interval", ("wald", "profile"), "The kind of interval for odds ratios."),
    flag("--level", "SHARE", "Of intervals; 0.95 by default.", type=Share(False)),
    flag("--label labels", "NAME=TEXT", "The reader's name for a column or row.", multiple=True, callback=by_column),
    flag("--digits", "NUMBER", "Decimals to show.", type=int),
    flag("--bootstrap", "NUMBER", "Resamples for validate; 200 by default.", type=int),
    flag("--seed", "NUMBER", "For those resamples; 0 by default.", type=int),
    flag("--imputed", None, "DATA is a pattern of imputed tables. Fit each, and pool them."),
    flag("-o --output", "FILE", "A .docx, .html, .md, .tex, .csv, .json or .txt file."),
    options.FORMAT,
)  # fmt: skip
@flags(MODEL, *fit_flags(MODEL))
@flags(ESTIMATION, *fit_flags(ESTIMATION))
@options.reading
def table(kind: str, data: str, formula: str | None, output: str | None, style: str, **given: Any) -> None:
    """Fit a model, and print one table for a paper.

    KIND is describe, odds-ratios, curve, margins (adjusted risks), effects (marginal effects), interaction,
    tests (of terms), compare (with a nested model), groups (absorbed or random effects), random (limits for their
    sds), goodness or validate. Without a FORMULA, DATA is a saved model.
    """
    fitting = {option.name: given.pop(option.name) for option in OPTIONS} | options.pop_reading(given)
    imputed, (method, takes) = given.pop("imputed"), TABLES[kind]
    asked = {name: value for name, value in given.items() if value is not None}
    for name in asked.keys() - takes.replace("!", "").split():
        raise click.UsageError(f"--{_FLAGS.get(name, name)} does not apply to {kind}.")
    for name in {word[:-1] for word in takes.split() if word.endswith("!")} - asked.keys():
        raise click.UsageError(f"{kind} needs --{_FLAGS.get(name, name)}.")
    if formula is None and (idle := options.typed(*fitting, "imputed") + ["compare"] * (kind == "compare")):
        raise click.UsageError(f"{idle[0]} needs a FORMULA. Without one, DATA is a saved model.")
    if kind == "compare" and data == "-":
        raise click.UsageError("compare reads DATA twice, so it needs a file.")
    check_outputs({"--output": output}, [data])

    from logitkit.api import fit, load, pool
    from logitkit.cli.printing import frame_writer

    def fitted(formula: str) -> Model:
        if not imputed:
            return fit(formula, data, **fitting)
        if len(files := sorted(glob.glob(os.path.expanduser(data), recursive=True))) < 2:
            raise InputError(f'--imputed needs a pattern of two or more files, and "{data}" matches {len(files)}.')
        return pool(fit(formula, file, **fitting) for file in files)

    write = frame_writer(output, style)
    write(_tabulate(load(data) if formula is None else fitted(formula), method, asked, fitted))


def _tabulate(model: Model, method: str, asked: dict[str, Any], fitted: Callable[[str], Model]) -> pd.DataFrame:
    from logitkit.api import compare

    def value(column: str, text: str) -> Any:
        return text if column in model._record.levels else _number(column, text)

    if method == "compare":
        return compare(model, fitted(asked["second"])).rename_axis("figure").to_frame("value")
    if method == "groups":
        column, absorbed = asked["column"], "absorb" in model._record.family.supports
        return model.absorbed_effects(column).to_frame() if absorbed else model.random_effects(column)
    if method == "interaction":
        asked["a"], asked["b"] = asked.pop("column"), asked.pop("second")
    if "at" in asked:
        asked["at"] = {name: [value(name, text) for text in split_list(texts)] for name, texts in asked["at"].items()}
    if "per" in asked:
        asked["per"] = {name: _number(name, step) for name, step in asked["per"].items()}
    if "against" in asked:
        asked["against"] = value(asked["column"], asked["against"])
    covariance = asked.pop("covariance", False)
    found = getattr(model, method)(**{_ARGUMENTS.get(name, name): given for name, given in asked.items()})
    if covariance:
        return found.covariance
    return found.rename_axis("figure").to_frame("value") if found.ndim == 1 else found


def _number(column: str, text: str) -> float:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise InputError(f'"{column}" takes a number, not "{text}".') from None
