"""Opening data: any input becomes a `TableSource`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from logitkit.data.cells.series import is_dask, library_of
from logitkit.data.cells.vocabulary import Vocabulary
from logitkit.data.frames import open_frame
from logitkit.data.options import ReadOptions
from logitkit.data.source import TableSource

__all__ = ["ReadOptions", "TableSource", "open_table"]

_DEFAULTS = ReadOptions()


def open_table(
    data: Any, options: ReadOptions = _DEFAULTS, fitted: Mapping[str, Vocabulary] | None = None
) -> TableSource:
    """Open a pandas, polars or Arrow table, a dict of columns, a LazyFrame, a path or glob, or "-".

    For rows that a model is to score, `fitted` has the columns that it knows.
    """
    source = _opened(data, options, scored=fitted is not None)
    if fitted:
        source.conventions = replace(source.conventions, fitted=fitted)
    return source


def _opened(data: Any, options: ReadOptions, scored: bool) -> TableSource:
    # Files and LazyFrames need polars, which a pandas user should not wait for.
    if isinstance(data, str | os.PathLike):
        from logitkit.data.files.paths import open_path

        return open_path(os.fsdecode(data), options, scored)
    if library_of(data) == "polars" and hasattr(data, "collect"):
        from logitkit.data.lazy import LazySource

        return LazySource(data, options)
    if is_dask(data) and hasattr(data, "columns"):
        from logitkit.data.frames import DaskFrameSource

        return DaskFrameSource(data, options)
    return open_frame(data, options)
