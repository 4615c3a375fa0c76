"""`logitkit predict`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs
from logitkit.cli.options import Command, examples, flag, flags

if TYPE_CHECKING:
    from logitkit.formula.encoding import Unseen


@click.command(
    cls=Command,
    epilog=examples(
        "logitkit predict model.json new.csv",
        "logitkit predict model.json new.xlsx --keep customer_id -o scores.csv",
        "cat new.csv | logitkit predict model.json - --keep-all --threshold 0.2",
    ),
)
@click.argument("model")
@click.argument("data")
@flags(
    "Results",
    flag("-o --output", "FILE", "A .csv, .tsv, .gz or .parquet file, instead of standard output."),
    flag("--keep --id keep", "COLUMN", "Copy a column, such as an id. Repeat for more.", multiple=True),
    flag("--keep-all", None, "Copy every column of DATA."),
    flag("--labels-only", None, "Leave out the probabilities, as for very many classes."),
    options.THRESHOLD,
    options.UNSEEN_LEVELS,
    options.EFFECTS,
)  # fmt: skip
@options.reading
def predict(model: str, data: str, output: str | None, threshold: float, unseen: Unseen | None, **given: Any) -> None:
    """Score new rows with a saved model.

    It writes CSV with one row for each row of DATA, in order: the predicted label and each class's
    probability. These are empty where an input is missing. DATA can be larger than memory.
    """
    output = None if output == "-" else output
    check_outputs({"--output": output}, [model, data])

    from logitkit.cli.scores import scored_frames, writer_for
    from logitkit.data.options import ReadOptions
    from logitkit.deploy.group_effects import with_effects
    from logitkit.deploy.scoring import open_rows
    from logitkit.deploy.stored.model_file import read_model

    write = writer_for(output)
    record = with_effects(read_model(model), given["effects"])
    source = open_rows(record, data, ReadOptions(**options.pop_reading(given)))
    kept = source.names if given["keep_all"] else tuple(dict.fromkeys(given["keep"]))
    cut = threshold if options.typed("threshold") else None
    write(scored_frames(record, source, kept, cut, unseen or record.unseen, given["labels_only"]))
