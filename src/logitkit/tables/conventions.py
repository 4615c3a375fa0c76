"""What is known about an input as a whole, and bears on what its cells mean."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from logitkit.tables.options import ReadOptions
from logitkit.tables.vocabulary import Vocabulary


@dataclass(frozen=True)
class Conventions:
    options: ReadOptions = field(default_factory=ReadOptions)
    untyped: bool = False  # Every cell is text, as in a CSV file. A frame's types are trusted.
    file_mark: str | None = None  # The decimal mark that the file's cells prove.
    doubt_points: bool = False  # The separator is a semicolon, usual where 1.234 means over a thousand.
    quotes: Callable[[str], bool] | None = None  # Whether a file of text has a cell in quotes. It reads the file.
    fitted: Mapping[str, Vocabulary] = field(default_factory=dict)  # For new rows, the model's columns.
    # The estimators' policy, which is scikit-learn's: text is taken as it stands, and a number is what `float` takes.
    literal: bool = False
    computed: Set[str] = frozenset()  # The columns that a formula only computes with, which are no codes.

    def __getstate__(self) -> dict[str, Any]:
        """Labels are found before any work goes to a cluster, so a worker has no use for the files."""
        return vars(self) | {"quotes": None}


LITERAL = Conventions(ReadOptions(exact_labels=True), literal=True)
