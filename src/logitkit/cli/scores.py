"""The work behind `logitkit predict`: one batch of rows at a time, with neither Numba nor pandas."""

from __future__ import annotations

import gzip
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from logitkit.cli.console import opened
from logitkit.data.source import TableSource
from logitkit.data.table import Column, Label, Numbers, Table
from logitkit.deploy import scoring
from logitkit.deploy.group_effects import new_groups
from logitkit.deploy.scoring import Cautions, by_column, from_logits
from logitkit.fitting.labels_record import LabelsRecord
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.report.formats import FORMULA_START, PLAIN_NUMBER, csv_text
from logitkit.runtime.blocks import add, progress
from logitkit.runtime.errors import InputError, counted, warn

PREDICTION, NEW = "prediction", "new_"
BATCH_PROBABILITIES = 2**24  # Rows times classes at a time: 128 MB.
Frames = Iterable[pl.DataFrame]

# CSV under one of these names would fail in whatever opened it.
_NOT_WRITTEN = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".zip", ".zst", ".bz2", ".xz"}
_GZIP_LEVEL = 3  # Digits hardly compress, so more effort buys little.


def scored_frames(
    record: FitRecord,
    source: TableSource,
    kept: Sequence[str],
    threshold: float | None,
    unseen: Unseen,
    labels_only: bool,
) -> Iterator[pl.DataFrame]:
    """The kept columns, the predicted label, and each class's probability with the event's last.

    Each of many labels has a prediction and a probability.
    """
    classes = record.classes
    names = {} if labels_only else {position: f"p_{classes.labels[position]}" for position in classes.event_last}
    choices = (
        [f"{PREDICTION}_{label}" for label in classes.labels] if isinstance(record, LabelsRecord) else [PREDICTION]
    )
    results = {*choices, *names.values(), *(NEW + group.name for group in record.groups if group.random)}
    if clash := next(filter(results.__contains__, kept), None):
        raise InputError(f'The column "{clash}" has the name of a result. Rename it, or do not keep it.')
    copies, cautions = _Copies(source, kept), Cautions.only([])
    n_rows = n_unscored = 0
    for table in progress(_batches(record, source, max(len(names), len(choices))), "Scoring batches"):
        logits = scoring.logits(record, table, unseen)
        if isinstance(record, LabelsRecord):
            values: Sequence[Label] = 0, 1
            chosen = scoring.label_choices(record, from_logits(record, logits), threshold).T
        else:
            values, chosen = classes.labels, scoring.predicted(record, logits, threshold, table)[None]
        probabilities = from_logits(record, logits) if names else np.empty(0)
        cautions = add(cautions, Cautions.of(record, table))
        n_rows, n_unscored = n_rows + table.n_rows, n_unscored + int(np.count_nonzero(chosen[0] < 0))
        scores = (pl.Series(name, probabilities[:, at], nan_to_null=True) for at, name in names.items())
        new = (pl.Series(NEW + name, rows) for name, rows in new_groups(record, table).items())
        predictions = (_labels(name, values, own) for name, own in zip(choices, chosen, strict=True))
        yield pl.DataFrame([*copies.take(table.n_rows), *predictions, *scores, *new])
    for sentence in cautions.sentences():
        warn(sentence)
    if n_unscored:
        incomplete = (
            f"missing values ({by_column(cautions.missing)})"
            if cautions.missing
            else "missing values" * bool(record.design.twins)
        )
        dropped = "dropped levels" if record.options.absorb and cautions.clauses else ""
        causes = " or ".join(filter(None, [incomplete, "unseen levels" if unseen == "nan" else "", dropped]))
        warn(f"No prediction for {n_unscored:,} of {counted(n_rows, 'row')}, because of {causes}.")


def _batches(record: FitRecord, source: TableSource, n_probabilities: int) -> Iterator[Table]:
    needed = scoring.columns_needed(record)
    if record.options.group is not None:  # Sets stay whole.
        yield source.read(*needed)
        return
    most_rows = max(BATCH_PROBABILITIES // max(n_probabilities, 1), 1)
    for table in source.batches(*needed):
        yield from table.slices(most_rows)


class _Copies:
    """Columns as they are spelled in the data. They have their own pass, as the model may read them too."""

    def __init__(self, source: TableSource, names: Sequence[str]) -> None:
        self._batches = source.batches(names, dict.fromkeys(names, "text"))
        self._waiting = pl.DataFrame(schema=dict.fromkeys(names, pl.String))

    def take(self, n_rows: int) -> list[pl.Series]:
        while self._waiting.width and self._waiting.height < n_rows:
            batch = pl.DataFrame([_copy(*named) for named in next(self._batches).columns.items()])
            self._waiting = pl.concat([self._waiting, batch], how="vertical_relaxed") if len(self._waiting) else batch
        taken, self._waiting = self._waiting[:n_rows], self._waiting[n_rows:]
        return taken.get_columns()


def _copy(name: str, column: Column) -> pl.Series:
    if isinstance(column, Numbers):
        return pl.Series(name, column.values, nan_to_null=True)
    return _labels(name, column.levels, column.codes)


def _labels(name: str, levels: Sequence[Label], codes: np.ndarray) -> pl.Series:
    """Of the levels' own type if they have one, and null where the code is -1."""
    types = set(map(type, levels))
    values = list(levels) if len(types) == 1 else list(map(str, levels))
    known = pl.Series(name, [*values, None], dtype=None if values else pl.String)
    return known.gather(codes)


def writer_for(path: str | None) -> Callable[[Frames], None]:
    """It writes scored rows as they come, in the format that the file's name asks for."""
    name = Path((path or "").lower())
    zipped = name.suffix == ".gz"
    suffix = Path(name.stem).suffix if zipped else name.suffix
    parquet = suffix in (".parquet", ".pq")
    if suffix in _NOT_WRITTEN or (parquet and zipped):
        raise InputError(f'--output cannot write "{path}". Name a .csv, .tsv, .csv.gz or .parquet file.')
    if parquet:
        return partial(_write_parquet, path)
    return partial(_write_text, path, "\t" if suffix == ".tsv" else ",", zipped)


def _write_text(path: str | None, separator: str, zipped: bool, frames: Frames) -> None:
    with ExitStack() as stack:
        file: io.BufferedIOBase = stack.enter_context(opened(path))  # type: ignore[assignment]
        if zipped:
            file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file))
        for position, frame in enumerate(frames):
            text = io.BytesIO()  # polars would hide a closed pipe inside an error of its own.
            _without_formulas(frame).write_csv(text, include_header=position == 0, separator=separator)
            file.write(text.getbuffer())


def _write_parquet(path: str | None, frames: Frames) -> None:
    from pyarrow import parquet

    with opened(path) as file, ExitStack() as stack:
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema, compression="zstd"))
            writer.write_table(table.cast(writer.schema))


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """What `csv_text` does to a cell, for whole columns."""

    def guarded(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or not (risky := column.str.contains(FORMULA_START)).any():
            return column
        return ("'" + column).zip_with(risky & ~column.str.contains(PLAIN_NUMBER), column)

    return pl.DataFrame({csv_text(column.name): guarded(column) for column in frame})
