"""What pyreadstat leaves to its caller in SAS's files: the data sets of a transport file, and the catalogue."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from logitkit.errors import InputError

_RECORD = 80  # Bytes. A transport file is made of records of this length.
_MEMBER = re.compile(rb"HEADER RECORD\*{7}(?:MEMBER|(?P<long_names>MEMBV8))  HEADER RECORD!{7}")
_NAME_START = 2 * _RECORD + 8  # From the start of a member's header.
_WIDTH = re.compile(r"\d*(\.\d*)?$")
# SAS's own formats of numbers and text. Those of dates are told by their values' type.
_BUILT_IN = re.compile(
    r"\$?(|BEST|BESTD|BINARY|CHAR|COMMAX?|D|DOLLARX?|E|EUROX?|F|HEX|NUMX|PERCENTN?|PVALUE|UPCASE|Z"
    r"|(?:DATE|TIME|DDMMYY|MMDDYY|YYMMDD|[BE]8601|IS8601|HHMM|MONYY|TOD|WEEKDAT|WORDDAT|YYMON).*)"
)


def transport_members(data: bytes, label: str) -> dict[str, bytes]:
    """Each data set by its name, as a transport file of its own. pyreadstat would read them all as rows of one."""
    if len(data) % _RECORD:
        raise InputError(
            f"Could not read {label} as a SAS transport file: it ends within a record, so it was cut short."
        )
    headers = [found for found in _MEMBER.finditer(data) if found.start() % _RECORD == 0]
    if len(headers) < 2:
        return {"": data}
    library, members = data[: headers[0].start()], dict[str, bytes]()
    for header, end in zip(headers, [*(found.start() for found in headers[1:]), len(data)], strict=True):
        start = header.start() + _NAME_START
        name = data[start : start + (32 if header["long_names"] else 8)].decode("latin-1").strip()
        members.setdefault(name, library + data[header.start() : end])
    return members


def format_name(text: str | None) -> str:
    """Without a width: REGION for REGION12."""
    return _WIDTH.sub("", text or "", count=1).upper()


def own_formats(formats: Mapping[str, str | None]) -> dict[str, str]:
    """By column, the formats that a catalogue would define."""
    names = {column: format_name(text) for column, text in formats.items()}
    return {column: name for column, name in names.items() if not _BUILT_IN.fullmatch(name)}


def catalogue_beside(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))), None)
