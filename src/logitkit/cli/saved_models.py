"""The commands on a saved model: `logitkit predict`, `evaluate` and `export`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs, opened
from logitkit.cli.options import Command, examples, flag, flags
from logitkit.deploy.sql import dialects

if TYPE_CHECKING:
    from logitkit.formula.encoding import Unseen

DIALECTS = tuple(dialects.DIALECTS)
ONLY_FOR = {"sql": ("dialect", "logit", "table"), "onnx": ("matrix",)}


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


# `logitkit evaluate`.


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

    from logitkit.api import load
    from logitkit.cli.printing import frame_writer, print_evaluation, print_levels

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


# `logitkit export`.


@click.command(
    cls=Command,
    epilog=examples(
        "logitkit export model.json --to sql --dialect postgresql --table customers",
        "logitkit export model.json --to onnx -o model.onnx",
    ),
)
@click.argument("model")
@flags(
    "Results",
    flag("--to", ("sql", "onnx"), "One SELECT, or a graph with an input for each column.", required=True),
    flag("-o --output", "FILE", "Write here instead of to standard output."),
    flag("--unseen", options.UNSEEN[1:], "For a new level: nan (the default), reference or ignore.", metavar="ACTION"),
    options.EFFECTS,
)
@flags(
    "SQL",
    flag("--dialect", DIALECTS, f"{', '.join(DIALECTS)}; the first by default.", metavar="NAME", default=DIALECTS[0]),
    flag("--logit", None, "Give the logit in place of the probabilities."),
    flag("--table", "NAME", "The table to score; data by default.", default="data"),
)
@flags(
    "ONNX",
    flag("--matrix/--no-matrix", None, "One input of rows by columns; the default above 1,000 columns.", default=None),
)
def export(model: str, to: str, output: str | None, **given: Any) -> None:
    """Write a saved model as SQL or ONNX, to score rows anywhere."""
    other = "sql" if to == "onnx" else "onnx"
    if misplaced := options.typed(*ONLY_FOR[other]):
        raise click.UsageError(f"{misplaced[0]} is for --to {other}.")
    output = None if output == "-" else output
    if to == "onnx" and output is None and sys.stdout.isatty():
        raise click.UsageError("An ONNX graph is not text. Name a file for it with -o.")
    check_outputs({"--output": output}, [model])

    from logitkit.api import load

    loaded, scoring = load(model), {name: given[name] for name in ("unseen", "effects")}
    if to == "onnx":
        content = loaded.to_onnx(matrix=given["matrix"], **scoring).SerializeToString()
    else:
        query = loaded.to_sql(
            given["dialect"], given["table"], output="logit" if given["logit"] else "probability", **scoring
        )
        content = (query.rstrip("\n") + "\n").encode()
    with opened(output) as file:
        file.write(content)
