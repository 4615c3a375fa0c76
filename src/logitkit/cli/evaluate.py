"""`logitkit evaluate`."""

from __future__ import annotations

from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs
from logitkit.cli.options import Command, examples, flag, flags


@click.command(
    cls=Command,
    epilog=examples(
        "logitkit evaluate model.json test.csv",
        "logitkit evaluate model.json test.csv --costs 1,5 --format json",
        "logitkit evaluate model.json later.csv --by quarter --report watch.html",
    ),
)
@click.argument("model")
@click.argument("data")
@flags(
    "Judging",
    flag("--by", "COLUMN", "Give the figures for each level, with PSI against the first."),
    flag("--decision-curve", None, "Give the net benefit at each threshold instead.", default=False),
    options.THRESHOLD,
    options.COSTS,
    options.UNSEEN_LEVELS,
    options.EFFECTS,
)
@flags("Results", flag("--report", "FILE", "Write a self-contained HTML page."), options.FORMAT)
@options.reading
def evaluate(
    model: str, data: str, style: str, by: str | None, report: str | None, decision_curve: bool, **given: Any
) -> None:
    """Judge a saved model on rows whose outcome is known.

    It gives accuracy, confusion counts, AUC, KS, log loss, the Brier score and calibration over the complete
    rows of DATA.
    """
    check_outputs({"--report": report}, [model, data])
    if decision_curve and (idle := options.typed("by", "report", "threshold", "costs")):
        raise click.UsageError(f"{idle[0]} does not apply to --decision-curve.")

    from logitkit.cli.printing import frame_writer, print_evaluation, print_levels
    from logitkit.model import load

    if report:  # Imported before the work, which a missing extra would waste.
        from logitkit.report.page import require_extra, write_report

        require_extra()
    loaded = load(model)
    if decision_curve:
        del given["threshold"], given["costs"]
        frame_writer(None, style)(loaded.decision_curve(data, **given))
        return
    if by is not None and report and data == "-":
        raise click.UsageError("--by with --report reads DATA twice, so it needs a file.")
    by_level = None if by is None else loaded.evaluate(data, by=by, **given)
    evaluation = loaded.evaluate(data, **given) if report or by is None else None
    if report:
        write_report(loaded._record, None, report, evaluation, by_level, for_command=True)
    if by_level is not None:
        print_levels(by_level, style)
    elif evaluation is not None:
        print_evaluation(evaluation, style)
