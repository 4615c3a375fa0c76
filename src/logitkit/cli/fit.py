"""`logitkit fit`."""

from __future__ import annotations

from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.options import Command, Share, examples, flag, flags
from logitkit.cli.outputs import check_outputs


def _references(_context: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    for text in given:
        if "=" not in text:
            raise click.BadParameter(f'write a column and its level, such as arm=placebo, not "{text}".')
    return dict(text.split("=", 1) for text in given) or None


def _alpha(_context: click.Context, _flag: click.Parameter, given: str) -> float | str:
    try:
        return given if given == "cv" else float(given)
    except ValueError:
        raise click.BadParameter(f'give a number or cv, not "{given}".') from None


@click.command(
    cls=Command,
    epilog=examples(
        'logitkit fit penguins.csv "sex ~ species + bill_length_mm + body_mass_g"',
        "logitkit fit trial.xlsx --target cured --event yes --reference arm=placebo",
        'logitkit fit loans.csv "default ~ . - id" --cv 5 --save model.json --report report.html',
        'logitkit fit "logs/*.parquet" --target clicked --memory-limit 1GB --format json',
    ),
)
@click.argument("data")
@click.argument("formula", required=False)
@flags(
    "The model",
    flag("--target", "COLUMN", 'Stands for the formula "COLUMN ~ .".'),
    flag("--event", "LABEL", "The label counted as 1. By default the last in sorted order."),
    flag("--baseline", "LABEL", "With three or more labels, the one that the others are compared with."),
    flag("--reference", "COLUMN=LEVEL", "A reference level. Repeat for more.", multiple=True,
         callback=_references),
    flag("--weights", "COLUMN", "Each row's weight."),
    flag("--weight-kind", ("frequency", "sampling"), "frequency (the default) or sampling.",
         default="frequency", metavar="KIND"),
    flag("--trials", "COLUMN", "Each row's trials. The target then counts successes."),
    flag("--offset", "COLUMN", "Added to the logit."),
    flag("--missing", ("drop", "error"), "For a row that misses a value; drop by default.", default="drop"),
)  # fmt: skip
@flags(
    "Estimation",
    flag("--method", ("mle", "firth"), "Firth's stays finite when the classes are separated.", default="mle"),
    flag("--cov", ("model", "HC0", "HC1", "HC3"), "The kind of standard errors."),
    flag("--cluster", "COLUMN", "Cluster ids, for cluster-robust errors."),
    flag("--alpha", "NUMBER|cv", "A penalty's strength, or cv to tune it.", default="0", callback=_alpha),
    flag("--l1-ratio", "NUMBER", "The penalty's mix, from 0 (ridge) to 1 (lasso).", type=float, default=0.0),
    flag("--standardize/--no-standardize", None, "Penalise each column per sd. On by default.", default=True),
    flag("--memory-limit", "SIZE", "Such as 1GB. Files that would take more are streamed."),
    flag("--scheduler", "ADDRESS", "Fit on the Dask cluster at this address."),
)  # fmt: skip
@flags(
    "Judging on unseen rows",
    flag("--holdout", "SHARE", "Judge a second fit on this share of held-out rows.", type=Share(False)),
    flag("--cv", "FOLDS", "Judge by cross-validation.", type=click.IntRange(2)),
    flag("--seed", "NUMBER", "For the random split; 0 by default.", type=click.IntRange(0), default=0),
    options.THRESHOLD,
    options.COSTS,
)  # fmt: skip
@flags(
    "Results",
    flag("--save", "FILE", "Write the model as JSON, for predict, evaluate and export."),
    flag("--report", "FILE", "Write a self-contained HTML page."),
    options.FORMAT,
)
@options.reading
def fit(data: str, formula: str | None, target: str | None, style: str, **given: Any) -> None:
    """Fit a model to a table, and print its summary.

    DATA is a CSV, TSV, Parquet or Excel file, a pattern in quotes, or - for standard input. FORMULA is
    such as "low ~ age + C(race) + smoke"; a dot stands for all other columns.
    """
    if (formula is None) == (target is None):
        raise click.UsageError('Give either a FORMULA, such as "y ~ a + b", or --target COLUMN.')
    _check_judging()
    save, report = given.pop("save"), given.pop("report")
    check_outputs({"--save": save, "--report": report}, [data])

    from logitkit.cli.fitting import Judging, fit_and_judge
    from logitkit.cli.results import print_fit
    from logitkit.formula.tokens import quote

    if report:  # Imported before the work, which a missing extra would waste.
        from logitkit.report.page import require_extra, write_report

        require_extra()
    judging = Judging(**{name: given.pop(name) for name in Judging.__dataclass_fields__})
    reading = options.pop_reading(given)
    formula = f"{quote(target)} ~ ." if target is not None else formula
    model, evaluation = fit_and_judge(formula or "", data, given, reading, judging)
    # Files come first, so that `| head` cannot lose them.
    if report:
        write_report(model._record, model._training, report, evaluation)
    if save:
        model.save(save)
    print_fit(model, evaluation, style)


def _check_judging() -> None:
    context = click.get_current_context()

    def typed(*names: str) -> list[str]:
        default = click.core.ParameterSource.DEFAULT
        return ["--" + name.replace("_", "-") for name in names if context.get_parameter_source(name) != default]

    judging = typed("holdout", "cv")
    if len(judging) > 1:
        raise click.UsageError("Give --holdout or --cv, not both.")
    if not judging and (idle := typed("threshold", "costs")):
        raise click.UsageError(f"{idle[0]} needs --holdout or --cv. For other rows, use logitkit evaluate.")
    if judging and (clash := typed("memory_limit", "scheduler")):
        raise click.UsageError(
            f"{judging[0]} holds all rows in memory, so it cannot be used with {clash[0]}. "
            "Save the model, and use logitkit evaluate on another file."
        )
