"""What pandas and polars record in an Arrow schema, beyond the columns' types."""

from __future__ import annotations

from typing import Any


def index_columns(schema: Any) -> tuple[str, ...]:
    """The columns in which pandas stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in stored if isinstance(name, str))


def pandas_categoricals(schema: Any) -> dict[str, bool]:
    """The columns that were categorical in pandas, and whether each was ordered."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return {
        column["field_name"]: bool((column["metadata"] or {}).get("ordered"))
        for column in columns
        if column.get("pandas_type") == "categorical" and "field_name" in column
    }


def is_unordered_in_polars(field: Any) -> bool:
    """polars lists a Categorical's labels as they first appear, which is no order that anyone chose."""
    return any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
