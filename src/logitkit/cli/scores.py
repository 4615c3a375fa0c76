"""The work behind `logitkit predict`: one batch of rows at a time, with neither Numba nor pandas."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from logitkit.errors import InputError, warn
from logitkit.fitting import scoring
from logitkit.fitting.record import FitRecord
from logitkit.formula.encoding import Unseen
from logitkit.report.facts import listed
from logitkit.report.figures import plural
from logitkit.runtime.progress import progress
from logitkit.tables.source import TableSource
from logitkit.tables.table import Column, Label, Numbers, Table

PREDICTION = "prediction"


def scored_frames(
    record: FitRecord, source: TableSource, kept: Sequence[str], threshold: float, unseen: Unseen
) -> Iterator[pl.DataFrame]:
    """The kept columns, the predicted label, and each class's probability with the event's last."""
    classes = record.classes
    order = range(len(classes.labels)) if classes.event is None else [classes.baseline, 1 - classes.baseline]
    names = {position: f"p_{classes.labels[position]}" for position in order}
    if clash := next((name for name in kept if name == PREDICTION or name in names.values()), None):
        raise InputError(f'The column "{clash}" has the name of a result. Rename it, or do not keep it.')
    copies, tally = _Copies(source, kept), _Tally()
    for table in progress(source.batches(*scoring.columns_needed(record)), "Scoring batches"):
        probabilities = scoring.probabilities(record, table, unseen)
        chosen = scoring.choices(record, probabilities, threshold)
        tally.add(record, table, chosen < 0)
        scores = (pl.Series(name, probabilities[:, at], nan_to_null=True) for at, name in names.items())
        yield pl.DataFrame([*copies.take(table.n_rows), _labels(PREDICTION, classes.labels, chosen), *scores])
    tally.report()


class _Copies:
    """Columns as they are spelled in the data. They have their own pass, as the model may read them too."""

    def __init__(self, source: TableSource, names: Sequence[str]) -> None:
        self._batches = source.batches(names, dict.fromkeys(names, "text"))
        self._waiting = pl.DataFrame(schema=dict.fromkeys(names, pl.String))

    def take(self, n_rows: int) -> list[pl.Series]:
        while self._waiting.width and self._waiting.height < n_rows:
            batch = pl.DataFrame([_copy(*named) for named in next(self._batches).columns.items()])
            self._waiting = (
                pl.concat([self._waiting, batch], how="vertical_relaxed") if len(self._waiting) else batch
            )
        taken, self._waiting = self._waiting[:n_rows], self._waiting[n_rows:]
        return taken.get_columns()


@dataclass
class _Tally:
    """What is worth one warning at the end, however many batches there were."""

    n_rows: int = 0
    n_unscored: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    far_out: Counter[str] = field(default_factory=Counter)

    def add(self, record: FitRecord, table: Table, unscored: np.ndarray) -> None:
        for note in table.notes:
            warn(note)
        self.n_rows += table.n_rows
        self.n_unscored += int(unscored.sum())
        self.missing.update({name: int(column.missing().sum()) for name, column in table.columns.items()})
        self.far_out.update(record.design.count_far_outside(table))

    def report(self) -> None:
        if self.n_unscored:
            cause = f"missing values ({_by_column(self.missing)})" if +self.missing else "unseen levels"
            warn(
                f"No prediction for {self.n_unscored:,} of {plural(self.n_rows, 'row')}, because of {cause}."
            )
        if self.far_out:
            warn(
                f"Far outside the training range: {plural(self.far_out.total(), 'value')} "
                f"({_by_column(self.far_out)}). Check the units; predictions there are extrapolations."
            )


def _by_column(counts: Counter[str]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.most_common() if count])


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
