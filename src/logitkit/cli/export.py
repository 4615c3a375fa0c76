"""`logitkit export`."""

from __future__ import annotations

import sys
from typing import Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs, opened
from logitkit.cli.options import Command, examples, flag, flags
from logitkit.deploy.sql import dialects

DIALECTS = tuple(dialects.DIALECTS)
ONLY_FOR = {"sql": ("dialect", "logit", "table"), "onnx": ("matrix",)}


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

    from logitkit.model import load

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
