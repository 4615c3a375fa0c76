"""`logitkit scan`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from logitkit.cli import options
from logitkit.cli.console import check_outputs, tell
from logitkit.cli.options import Command, examples, fit_flags, flag, flags, split_list
from logitkit.fitting.options import MODEL
from logitkit.runtime.errors import InputError, counted, import_extra
from logitkit.runtime.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

OF_THE_MODEL = ("--event", "--reference", "--weights", "--trials", "--offset", "--subset", "--missing")
PICTURES = ("png", "svg", "pdf")
DOTS_PER_INCH = 150


@click.command(
    cls=Command,
    epilog=examples(
        'logitkit scan proteins.csv "relapse ~ age + sex" --columns "prot_*"',
        'logitkit scan people.csv "case ~ age + sex + pc1 + pc2" --columns genotypes.bed -o scan.csv',
        'logitkit scan people.csv "case ~ age" --columns genes.parquet --id patient --qq qq.png',
    ),
)
@click.argument("data")
@click.argument("formula")
@flags(
    "The columns",
    flag("--columns", "PATTERN|FILE", 'Such as "snp*", a list, or a .bed, .parquet, .npy, .npz or text file.',
         required=True, multiple=True),
    flag("--id", "COLUMN", "Matches the rows of DATA with that file's. IID or id by default."),
    flag("--no-id", None, "Pair the rows by position instead."),
    flag("--missing-code", "NUMBER", "Stands for a missing value in the columns, such as -1.", type=float),
)  # fmt: skip
@flags(
    MODEL,
    *(declared for declared in fit_flags(MODEL) if declared[0] in OF_THE_MODEL),
    flag("--weight-kind", ("frequency",), "Says that the weights are counts, however large."),
    flag("--method", ("mle", "firth"), "For all columns. By default Firth's is for those where Wald's test fails."),
    flag("--scheduler", "ADDRESS", "Fit the blocks of columns on the Dask cluster at this address."),
)
@flags(
    "Results",
    flag("-o --output", "FILE", "A .csv, .tsv, .gz or .parquet file, instead of standard output."),
    flag("--manhattan", "FILE", "Draw the p-values in order, as .png, .svg or .pdf."),
    flag("--qq", "FILE", "Draw them against those that chance would give."),
)
@options.reading
def scan(data: str, formula: str, columns: tuple[str, ...], output: str | None, **given: Any) -> None:
    """Add each of many columns, alone, to one model.

    FORMULA has the target and the covariates. It writes CSV with a row for each column: its log odds ratio, standard
    error, p-value and q-value, and whether they are by maximum likelihood or by Firth's method.
    """
    output = None if output == "-" else output
    if given.pop("no_id"):
        if given["id"] is not None:
            raise InputError("Give either --id or --no-id, and not both.")
        given["id"] = False
    pictures = {name: path for name in ("manhattan", "qq") if (path := given.pop(name)) is not None}
    check_outputs({"--output": output} | {f"--{name}": path for name, path in pictures.items()}, [data, *columns])
    for name, path in pictures.items():
        if Path(path).suffix[1:].lower() not in PICTURES:
            raise InputError(f'--{name} cannot write "{path}". Name a .png, .svg or .pdf file.')
        import_extra("matplotlib", "plot")

    import polars as pl

    from logitkit.cli.scores import writer_for
    from logitkit.scans import scanning

    write = writer_for(output)
    names = columns if len(columns) > 1 or Path(columns[0]).exists() else split_list(columns[0])
    table = scanning.scan(formula, data, names[0] if len(names) == 1 else list(names), **given)
    for name, path in pictures.items():  # Files come first, so that `| head` cannot lose them.
        _draw(table, name, path)
    write([pl.from_pandas(table.reset_index())])
    by_firth, event = (table["method"] == "firth").sum(), table.attrs["event"]
    tell(f'Scanned {counted(len(table), "column")}, {by_firth:,} by Firth\'s method. The event is "{event}".')


def _draw(table: pd.DataFrame, name: str, path: str) -> None:
    from matplotlib.figure import Figure

    from logitkit.report.plots import scans

    figure = Figure(scans.SIZES[name], layout="constrained")
    getattr(scans, name)(table, ax=figure.subplots())
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=DOTS_PER_INCH)
