"""What to tell the user about new rows, once, however many tables they came in."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from logitkit.data.table import Table
from logitkit.deploy.group_effects import group_cautions
from logitkit.fitting.record import FitRecord
from logitkit.runtime.errors import warn
from logitkit.runtime.wording import counted

_COLUMNS_SHOWN = 12


class Cautions(NamedTuple):
    """They add up over tables with `runtime.sums.add`."""

    notes: list[str]  # The reader's.
    far_out: Counter[str]  # Values far outside the training range, by column.
    missing: Counter[str]
    clauses: Counter[str]  # The rows that each holds for.

    @staticmethod
    def of(record: FitRecord, table: Table) -> Cautions:
        needed = (name for name in table.columns if name not in record.design.optional)
        missing = Counter({name: int(table.columns[name].missing().sum()) for name in needed})
        far_out = Counter(record.design.count_far_outside(table))
        clauses = group_cautions(record, table)
        if record.options.missing == "level":
            for name in filter(missing.get, record.design.variables):
                clauses[f'there is no prediction, because "{name}" is missing, as it was in no fitted row'] = missing[
                    name
                ]
            for (first, second), rows in record.design.lone_gaps(table).items():
                cause = f'only one of "{first}" and "{second}" is missing, as in no fitted row'
                clauses += Counter({f"there is no prediction, because {cause}": int(rows.sum())})
        return Cautions(list(table.notes), far_out, +missing, clauses)

    @staticmethod
    def only(notes: list[str]) -> Cautions:
        return Cautions(notes, Counter(), Counter(), Counter())

    def sentences(self) -> list[str]:
        said = list(dict.fromkeys(self.notes))
        if total := self.far_out.total():
            said.append(
                f"Far outside the training range: {total:,} value{'s' * (total > 1)} "
                f"({by_column(self.far_out)}). Check the units; predictions there are extrapolations."
            )
        return said + [f"In {counted(count, 'row')} {clause}." for clause, count in self.clauses.items()]


def warn_about(record: FitRecord, table: Table) -> None:
    for sentence in Cautions.of(record, table).sentences():
        warn(sentence)


def by_column(counts: Counter[str]) -> str:
    """Such as "age 12, income 3"."""
    shown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_COLUMNS_SHOWN))
    return shown + (f" and {len(counts) - _COLUMNS_SHOWN:,} more" if len(counts) > _COLUMNS_SHOWN else "")
