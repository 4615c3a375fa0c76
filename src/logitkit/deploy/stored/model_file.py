"""Writing and reading the model file. Reading needs NumPy alone, and runs nothing from the file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from logitkit.deploy.spellings import without_spare_labels
from logitkit.deploy.stored.forms import COUNT
from logitkit.deploy.stored.migration import upgraded_document
from logitkit.deploy.stored.record_schema import read_record, write_record
from logitkit.deploy.stored.strict_json import Field, SchemaError, json_types, lay_out
from logitkit.fitting.record import FitRecord
from logitkit.runtime.errors import InputError
from logitkit.runtime.files import atomic_write

FORMAT = "logitkit-model"
VERSION = 3  # Raise it only when a reader of this version would score a new file wrongly.
MAX_BYTES = 500_000_000  # Room for the covariance of 6,000 coefficients, or a million columns without one.

_LIMIT = f"a model file may have at most {MAX_BYTES // 10**6} MB"


def as_document(record: FitRecord) -> dict[str, Any]:
    """Dicts, lists, text, numbers and, for the covariance's rows, arrays."""
    return json_types({"format": FORMAT, "version": VERSION, **write_record(without_spare_labels(record))})


def write_model(record: FitRecord, path: str | os.PathLike[str]) -> None:
    document = as_document(record)
    with atomic_write(path) as file:
        size = 1
        for piece in lay_out(document):
            size += file.write(piece.encode(errors="backslashreplace"))  # A lone surrogate's JSON escape.
            if size > MAX_BYTES:
                raise InputError(f'Cannot write "{path}": {_LIMIT}. Fit fewer columns or classes.')
        file.write(b"\n")


def read_model(path: str | os.PathLike[str]) -> FitRecord:
    document = _parse(Path(path).expanduser())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'"{path}" is JSON, but not a logitkit model. Give a file that Model.save wrote.')
    return from_document(document, f'The model file "{path}"')


def from_document(document: dict[str, Any], called: str) -> FitRecord:
    try:
        if (version := COUNT.where(bool, "at least 1").read(Field(document)["version"])) > VERSION:
            raise InputError(
                f"{called} has format version {version}, which is newer than the version {VERSION} "
                "that this logitkit reads. Upgrade logitkit."
            )
        return read_record(Field(document if version == VERSION else upgraded_document(document)))
    except SchemaError as error:
        raise InputError(f"{called} is damaged: {error}. Save the model again.") from None


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            data = b"" if too_large else file.read(-1 if path.is_file() else MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f'Could not read the model file "{path}": {error.strerror}.') from None
    if too_large or len(data) > MAX_BYTES:
        raise InputError(f'"{path}" is too large: {_LIMIT}. Give a file that Model.save wrote.')
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'"{path}" is damaged or is not a logitkit model: it is not valid JSON ({error}). '
            "Give a file that Model.save wrote."
        ) from None
