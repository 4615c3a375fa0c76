"""The outcomes that a model tells apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from logitkit.runtime.pickling import stored_as
from logitkit.tables.table import Label

MANY_CLASSES = 1000  # With more, no result is given class by class, except the probabilities.


@stored_as("classes")
@dataclass(frozen=True)
class Classes:
    labels: tuple[Label, ...]  # In their sorted or declared order; (0, 1) with trials.
    baseline: int  # The position of the class that others are compared with: with two, the one that is not the event.
    totals: tuple[float, ...]  # Each one's rows or trials, weighted.

    @property
    def compared(self) -> tuple[Label, ...]:
        """All but the baseline."""
        return self.labels[: self.baseline] + self.labels[self.baseline + 1 :]

    @property
    def event(self) -> Label | None:
        return self.compared[0] if len(self.labels) == 2 else None

    @property
    def reported(self) -> Sequence[int]:
        """The positions of those whose probabilities are reported: the event's, or else all."""
        return range(len(self.labels)) if self.event is None else [1 - self.baseline]

    @property
    def event_last(self) -> Sequence[int]:
        """All their positions, in the order of a scored table's columns."""
        return range(len(self.labels)) if self.event is None else [self.baseline, 1 - self.baseline]
