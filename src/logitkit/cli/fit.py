"""`logitkit fit` and `logitkit pool`."""

from __future__ import annotations

import sys
from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs
from logitkit.cli.options import Command, Share, examples, fit_flags, flag, flags
from logitkit.fitting.options import ESTIMATION, MODEL


@click.command(
    cls=Command,
    epilog=examples(
        'logitkit fit penguins.csv "sex ~ species + bill_length_mm + body_mass_g"',
        "logitkit fit trial.xlsx --target cured --event yes --reference arm=placebo",
        'logitkit fit survey.csv "health ~ age + sex" --family ordinal --order poor,fair,good',
        'logitkit fit loans.csv "default ~ . - id" --cv 5 --save model.json --report report.html',
        'logitkit fit "logs/*.parquet" --target clicked --memory-limit 1GB --format json',
    ),
)
@click.argument("data")
@click.argument("formula", required=False)
@flags(
    "The model",
    flag("--target", "COLUMN", 'Stands for the formula "COLUMN ~ .".'),
    *fit_flags(MODEL),
)  # fmt: skip
@flags(
    "Estimation",
    *fit_flags(ESTIMATION),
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

    DATA is a CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file, a pattern in quotes, or - for standard input.
    FORMULA is such as "low ~ age + C(race) + smoke"; a dot stands for all other columns.
    """
    if (formula is None) == (target is None):
        raise click.UsageError('Give either a FORMULA, such as "y ~ a + b", or --target COLUMN.')
    _check_judging()
    save, report = given.pop("save"), given.pop("report")
    check_outputs({"--save": save, "--report": report}, [data])

    from logitkit.api import fit as fit_model
    from logitkit.cli.printing import print_fit
    from logitkit.formula.syntax import quote

    if report:  # Imported before the work, which a missing extra would waste.
        from logitkit.report.page import require_extra, write_report

        require_extra()
    holdout, cv, *judging = (given.pop(name) for name in ("holdout", "cv", "seed", "threshold", "costs"))
    if holdout or cv:
        given["memory_limit"] = sys.maxsize  # The refits need all rows at hand.
    model, evaluation = fit_model(f"{quote(target)} ~ ." if target is not None else formula or "", data, **given), None
    if holdout or cv:
        from logitkit.results.evaluation import resampling

        judge = resampling.holdout if holdout else resampling.cross_validate
        evaluation = judge(model._record, model._rows("--cv"), holdout or cv, *judging)
    # Files come first, so that `| head` cannot lose them.
    if report:
        write_report(model._record, model._training, report, evaluation, for_command=True)
    if save:
        model.save(save)
    print_fit(model, evaluation, style)


def _check_judging() -> None:
    judging = options.typed("holdout", "cv")
    if len(judging) > 1:
        raise click.UsageError("Give --holdout or --cv, not both.")
    if not judging and (idle := options.typed("threshold", "costs")):
        raise click.UsageError(f"{idle[0]} needs --holdout or --cv. For other rows, use logitkit evaluate.")
    if judging and (clash := options.typed("memory_limit", "scheduler")):
        raise click.UsageError(
            f"{judging[0]} holds all rows in memory, so it cannot be used with {clash[0]}. "
            "Save the model, and use logitkit evaluate on another file."
        )


@click.command(cls=Command, epilog=examples("logitkit pool imputed-*.json --save pooled.json"))
@click.argument("models", nargs=-1, required=True)
@flags("Results", flag("--save", "FILE", "Write the pooled model, for table, predict and export."), options.FORMAT)
def pool(models: tuple[str, ...], save: str | None, style: str) -> None:
    """Pool the saved fits to imputed tables, by Rubin's rules."""
    check_outputs({"--save": save}, models)

    from logitkit import api
    from logitkit.cli.printing import print_fit

    pooled = api.pool(map(api.load, models))
    if save:
        pooled.save(save)
    print_fit(pooled, None, style)
