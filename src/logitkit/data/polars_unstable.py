"""Every call that polars' documentation marks as unstable, and that may therefore change in a minor release."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl


def collect_in_batches(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The query's rows in order, in batches whose size polars chooses."""
    return frame.collect_batches()


def factorize_text(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's position among the distinct strings, null for a null, and those strings."""
    categories = pl.Categories.random()  # Not the global categories, so that the codes count from 0.
    labelled = texts.cast(pl.Categorical(categories))  # polars forgets the strings once no column uses them.
    return labelled.to_physical(), categories.to_series()
