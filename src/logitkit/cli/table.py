"""`logitkit table`."""

from __future__ import annotations

from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.options import Command, Share, by_column, examples, fit_flags, flag, flags
from logitkit.cli.outputs import check_outputs
from logitkit.fitting.options import ESTIMATION, MODEL, OPTIONS

# Each table's method of `Model`, and the flags that it takes. Those with a mark are required.
TABLES = {
    "describe": ("describe", "labels digits"),
    "odds-ratios": ("odds_ratios", "level crude per by labels digits interval"),
    "curve": ("odds_ratio_curve", "column! against! at level"),
    "margins": ("margins", "column! at by among level"),
    "effects": ("marginal_effects", "scale by among level"),
    "interaction": ("interaction", "column! second! among level"),
    "tests": ("term_tests", ""),
    "groups": ("", "column!"),
    "random": ("random_conf_int", "level"),
    "goodness": ("goodness_of_fit", ""),
    "validate": ("validate", "bootstrap seed"),
}
_FLAGS = {"labels": "label", "second": "with"}  # Those that differ from their arguments' names.


@click.command(
    cls=Command,
    epilog=examples(
        'logitkit table describe study.dta "died ~ age + sex + smoker" -o table1.docx',
        'logitkit table odds-ratios study.dta "died ~ age + sex * smoker" --per age=10 --by sex',
        'logitkit table curve study.dta "died ~ ns(bmi, df=4)" --column bmi --against 22 --at bmi=18,30,35',
        'logitkit table effects study.dta "died ~ age + smoker" --scale ratio --format csv',
        'logitkit table interaction study.dta "died ~ age + sex * smoker" --column sex --with smoker',
        "logitkit table odds-ratios pooled.json --label bmi=BMI",
    ),
)
@click.argument("kind", type=click.Choice(list(TABLES)), metavar="KIND")
@click.argument("data")
@click.argument("formula", required=False)
@flags(
    "The table",
    flag("--column", "COLUMN", "For curve, margins, interaction and groups."),
    flag("--with second", "COLUMN", "The interaction's other column."),
    flag("--against", "VALUE", "The curve's reference value."),
    flag("--at", "COLUMN=LIST", "Values for curve and margins. Repeat for more.", multiple=True, callback=by_column),
    flag("--by", "COLUMN", "Give odds ratios, margins or effects within its levels."),
    flag("--among", "CONDITION", "Average margins, effects or an interaction over these rows."),
    flag("--per", "COLUMN=STEP", "Give its odds ratio for this step. Repeatable.", multiple=True, callback=by_column),
    flag("--scale", ("difference", "ratio"), "Of effects: risk differences, or risk ratios."),
    flag("--crude", None, "Add each term's unadjusted odds ratio.", default=None),
    flag("--interval", ("wald", "profile"), "The kind of interval for odds ratios."),
    flag("--level", "SHARE", "Of intervals; 0.95 by default.", type=Share(False)),
    flag("--label labels", "NAME=TEXT", "The reader's name for a column or row.", multiple=True, callback=by_column),
    flag("--digits", "NUMBER", "Decimals to show.", type=int),
    flag("--bootstrap", "NUMBER", "Resamples for validate; 200 by default.", type=int),
    flag("--seed", "NUMBER", "For those resamples; 0 by default.", type=int),
    flag("-o --output", "FILE", "A .docx, .html, .md, .tex, .csv, .json or .txt file."),
    options.FORMAT,
)  # fmt: skip
@flags(MODEL, *fit_flags(MODEL))
@flags(ESTIMATION, *fit_flags(ESTIMATION))
@options.reading
def table(kind: str, data: str, formula: str | None, output: str | None, style: str, **given: Any) -> None:
    """Fit a model, and print one table for a paper.

    KIND is describe, odds-ratios, curve, margins (adjusted risks), effects (marginal effects), interaction,
    tests (of terms), groups (absorbed or random effects), random (limits for their sds), goodness or validate.
    Without a FORMULA, DATA is a saved model.
    """
    fitting = {option.name: given.pop(option.name) for option in OPTIONS} | options.pop_reading(given)
    asked, (method, takes) = {name: value for name, value in given.items() if value is not None}, TABLES[kind]
    for name in asked.keys() - takes.replace("!", "").split():
        raise click.UsageError(f"--{_FLAGS.get(name, name)} does not apply to {kind}.")
    for name in {word[:-1] for word in takes.split() if word.endswith("!")} - asked.keys():
        raise click.UsageError(f"{kind} needs --{_FLAGS.get(name, name)}.")
    if formula is None and (idle := options.typed(*fitting)):
        raise click.UsageError(f"{idle[0]} needs a FORMULA. Without one, DATA is a saved model.")
    check_outputs({"--output": output}, [data])

    from logitkit.cli.tabulating import deliverer, tabulate
    from logitkit.model import fit, load

    deliver = deliverer(output, style)
    model = load(data) if formula is None else fit(formula, data, **fitting)
    deliver(tabulate(model, method, asked))
