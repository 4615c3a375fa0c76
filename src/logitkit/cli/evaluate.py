"""`logitkit evaluate`."""

from __future__ import annotations

from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.options import Command, examples, flags


@click.command(
    cls=Command,
    epilog=examples(
        "logitkit evaluate model.json test.csv", "logitkit evaluate model.json test.csv --costs 1,5 --format json"
    ),
)
@click.argument("model")
@click.argument("data")
@flags("Judging", options.THRESHOLD, options.COSTS, options.UNSEEN_LEVELS, options.FORMAT)
@options.reading
def evaluate(model: str, data: str, style: str, **given: Any) -> None:
    """Judge a saved model on rows whose outcome is known.

    It gives accuracy, confusion counts, AUC, log loss, the Brier score and calibration over the complete
    rows of DATA.
    """
    from logitkit.cli.results import print_evaluation
    from logitkit.model import load

    print_evaluation(load(model).evaluate(data, **given), style)
