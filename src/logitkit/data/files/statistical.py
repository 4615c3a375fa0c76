"""A file of Stata, SPSS or SAS, read through pyreadstat, with its value labels and missing codes."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import Cells, Raw, as_label, raw_column
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.options import Conventions, MissingCode, MissingRange, ReadOptions, setting
from logitkit.data.source import Kinds, Partition, TableSource
from logitkit.data.table import Kind, Ranking, Table, chosen_part, positions
from logitkit.runtime.errors import InputError, import_extra, listed

_READERS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SPSS portable": "read_por",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
_ICONV_NAMES = {"mac-roman": "macintosh", "utf-8-sig": "utf-8"}  # Where they are not Python's.

# The formats of dates that pyreadstat leaves as numbers: a pattern, the day that is 0, and the time that is 1.
_DATE_FORMATS: list[tuple[str, str, Any]] = [
    (r"(WORDDAT[EX]|NLDATE|JULIAN|MONYY|YYMON|YYMM|MMYY|YYQ)[\d.]*", "1960-01-01", np.timedelta64(1, "D")),  # SAS
    (r"(MOYR|QYR|WKYR)[\d.]*", "1582-10-14", np.timedelta64(1, "s")),  # SPSS
    (r"%-?t?d.*", "1960-01-01", np.timedelta64(1, "D")),  # Stata
    (r"%-?t[cC].*", "1960-01-01", np.timedelta64(1, "ms")),
]
# Stata counts months, quarters and so on, which serves as a trend. Inside days(), each stands for its first day.
_PERIOD_FORMATS: list[tuple[str, str, Any]] = [
    (r"%-?tm.*", "1960-01", np.timedelta64(1, "M")),
    (r"%-?tq.*", "1960-01", np.timedelta64(3, "M")),
    (r"%-?th.*", "1960-01", np.timedelta64(6, "M")),
    (r"%-?ty.*", "0000", np.timedelta64(1, "Y")),
]
_RECORD = 80  # Bytes. A transport file is made of records of this length.
_MEMBER = re.compile(rb"HEADER RECORD\*{7}(?:MEMBER|(?P<long_names>MEMBV8))  HEADER RECORD!{7}")
_NAME_START = 2 * _RECORD + 8  # From the start of a member's header.
_WIDTH = re.compile(r"\d*(\.\d*)?$")
# SAS's own formats of numbers and text. Those of dates are told by their values' type.
_BUILT_IN = re.compile(
    r"\$?(|BEST|BESTD|BINARY|CHAR|COMMAX?|D|DOLLARX?|E|EUROX?|F|HEX|NUMX|PERCENTN?|PVALUE|UPCASE|Z"
    r"|(?:DATE|TIME|DDMMYY|MMDDYY|YYMMDD|[BE]8601|IS8601|HHMM|MONYY|TOD|WEEKDAT|WORDDAT|YYMON).*)"
)
ValueLabels = Mapping[Any, str]  # By code.

_LONGEST_SCALE = 10  # Steps of a rating scale, unless it runs up to a round number, such as 20 or 100.
_NO_ANSWER = re.compile(
    r"refus|declin|missing|unknown|skip|illegible|invalid|\bdk\b|\bn/?a\b|\bniu\b|\bk\. ?a\b|\biap\b|inapplicable"
    r"|\b(do(es)? ?n.?t|do(es)? not|can.?t|cannot) (know|say|choose|apply|remember|recall)|prefer not|rather not"
    r"|\bnot (applicable|answered|ascertained|asked|available|given|in universe|known|recorded|reported|stated)"
    r"|\bno (answer|data|information|reply|response)",
    re.IGNORECASE,
)
_NOTHING = re.compile(r"\b(no|none|never|not at all|nothing|zero)\b", re.IGNORECASE)
_CODE_IN_FRONT = re.compile(r"[(\[]?-?\d+ ?[.:)\]=-] ?(?=[^\W\d])")  # As in "1. white" and "[8] unsure".
_USUAL_MISSING_CODE = re.compile(r"-.*|9+[7-9]")
_OPEN_ENDED = re.compile(r"\+|\b(or|and)\b", re.IGNORECASE)


class StatisticalSource(TableSource):
    def __init__(self, file: Path | IO[bytes], label: str, program: str, options: ReadOptions) -> None:
        self._library, self.conventions = import_extra("pyreadstat", "stats"), Conventions(options)
        self._file, self._program, self._called = file, program, f"{label} as a {program} file"
        self._notes: list[str] = []
        if program == "SAS transport":
            self._file = self._member(file.read_bytes() if isinstance(file, Path) else file.read(), label)
        declared = {"user_missing": True} if program == "SPSS" else {}  # The others' codes are not numbers.
        described = self._read(metadataonly=True, **declared)[1]
        self.names, self._formats = tuple(described.column_names), described.original_variable_types
        self.labels = {name: text for name, text in described.column_names_to_labels.items() if text}
        self._value_labels: dict[str, ValueLabels] = described.variable_value_labels
        self._unreadable: dict[str, InputError] = {}  # The columns whose catalogue is broken.
        if program == "SAS" and isinstance(file, Path):
            self._read_catalogue(file)
        self.value_labels = {
            name: {code: text for code, text in labels.items() if not isinstance(code, str)}  # Not Stata's .a to .z.
            for name, labels in self._value_labels.items()
            if described.readstat_variable_types[name] != "string"
        }
        self._value_labels |= self.value_labels
        self.missing_codes = tuple(
            code
            for name, ranges in described.missing_ranges.items()
            if all(isinstance(each["lo"], float | str) for each in ranges)  # Not dates.
            for code in declared_missing(
                name, [(each["lo"], each["hi"]) for each in ranges], self._value_labels.get(name, {})
            )
        )

    def whole(self, names: Sequence[str], kinds: Kinds) -> Partition:
        coded = {codes_of(name): name for name in self.value_labels}
        stored = list(dict.fromkeys(coded.get(name, name) for name in names))
        positions(stored, self.names)
        if error := next(filter(None, map(self._unreadable.get, stored)), None):
            raise error
        frame, notes = self._read(usecols=stored or list(self.names[:1]))[0], list(self._notes)
        raw = {
            name: raw_column(name, self._present(coded[name], frame[coded[name]]), "numbers")
            if name in coded
            else self._column(name, frame[name], kinds.get(name), notes)
            for name in names
        }
        return Partition(raw, Table({}, range(1, len(frame) + 1), notes=tuple(notes)))

    def _member(self, data: bytes, label: str) -> IO[bytes]:
        members, wanted = transport_members(data, label), self.conventions.options.sheet
        if len(members) == 1:
            return io.BytesIO(data)
        name = chosen_part(list(members), 1 if wanted is None else wanted, "data set", label)
        if wanted is None:
            self._notes.append(f'Read the data set "{name}". For another, use {setting("sheet", 2)}.')
        return io.BytesIO(members[name])

    def _read_catalogue(self, path: Path) -> None:
        beside = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
        wanted, catalogue = own_formats(self._formats), next(filter(Path.is_file, beside), None)
        if not wanted or catalogue is None:
            return
        try:
            formats = self._call("read_sas7bcat", catalogue, f'the catalogue "{catalogue}"')[1].value_labels
        except InputError as error:
            advice = "It holds the value labels of a column that is used. To read the codes, move it away."
            self._unreadable = dict.fromkeys(wanted, InputError(f"{error} {advice}"))
            return
        formats = {format_name(name): labels for name, labels in formats.items()}
        self._value_labels = {name: formats[own] for name, own in wanted.items() if own in formats}
        self._notes.append(f'Value labels were read from "{catalogue.name}".')

    def _read(self, **options: Any) -> tuple[Any, Any]:
        return self._call(_READERS[self._program], self._file, self._called, **options)

    def _call(self, reader: str, file: Path | IO[bytes], called: str, **options: Any) -> tuple[Any, Any]:
        if (encoding := self.conventions.options.encoding) and reader != "read_por":  # That has its own alphabet.
            name = codecs.lookup(encoding).name.replace("_", "-").replace("iso8859", "iso-8859")
            options["encoding"] = _ICONV_NAMES.get(name, name)
        if not isinstance(file, Path):
            file.seek(0)
        try:
            return getattr(self._library, reader)(str(file) if isinstance(file, Path) else file, **options)
        except (self._library.ReadstatError, self._library.PyreadstatError, UnicodeError, OverflowError) as error:
            advice = f" Name its encoding, such as {setting('encoding', 'cp1252')}."
            about_text = isinstance(error, UnicodeError) or re.search("encoding|character set", str(error))
            raise InputError(f"Could not read {called}: {error}.{advice if about_text else ''}") from error

    def _column(self, name: str, series: Any, kind: Kind | None, notes: list[str]) -> Raw:
        if series.dtype.kind != "M" and (dates := self._dates(name, series, kind)) is not None:
            return dates
        labels = self._value_labels.get(name)
        if not labels or kind == "dates":
            return raw_column(name, series, kind)
        series = self._present(name, series)
        codes, found = series.factorize(sort=True)
        values = found.tolist()
        is_coded = name in self.value_labels  # By numbers, and not by text.
        partly = is_coded and any(value not in labels for value in values)
        declared = is_coded and name in self.conventions.options.amounts
        if kind == "numbers" or (kind is None and (partly or declared)):
            if partly and not declared:
                check_amounts(name, set(values), labels)
                if kind is None and any(value in labels for value in values):
                    notes.append(f'Only some values of "{name}" have labels, so it was read as numbers.')
            return raw_column(name, series, kind)
        if is_coded and kind != "text" and self._was_fitted_by_code(name, values):
            return raw_column(name, series, kind)
        return _levels(Cells(codes, values), labels)

    def _present(self, name: str, series: Any) -> Any:
        """Without the values that `na_values` lists, by their code or their label."""
        labels, missing = self._value_labels[name], MissingCodes(self.conventions.options, name)
        for number in missing.numbers:
            if number in labels and (other := other_code_labelled(number, labels)) is not None:
                raise InputError(
                    f'na_values lists {as_label(number)}, which in "{name}" is both the code of "{labels[number]}" '
                    f"and the label of code {as_label(other)}. Leave the rows out with subset, which takes codes."
                )
        absent = [code for code, text in labels.items() if text in missing or str(code) in missing]
        series = series.mask(series.isin(absent))
        if name in self.value_labels:
            series = series.astype(float)
            return series.mask(missing.among(series.to_numpy()))
        return series

    def _was_fitted_by_code(self, name: str, values: Sequence[float]) -> bool:
        """A scale that is labelled only at its ends was fitted as numbers, whichever of them these rows hold."""
        vocabulary, labels = self.conventions.fitted.get(name), self.value_labels[name]
        if vocabulary is None or not vocabulary.levels or vocabulary.has_words:
            return False
        return any(value not in labels or vocabulary.finder.find(labels[value]) is None for value in values)

    def _dates(self, name: str, series: Any, kind: Kind | None) -> Cells | None:
        """The dates that these numbers stand for, if the column's format says that they are dates."""
        for pattern, zero, step in _DATE_FORMATS + (_PERIOD_FORMATS if kind == "dates" else []):
            if re.fullmatch(pattern, self._formats[name] or ""):
                codes, counts = series.factorize(sort=True)
                if not all(isinstance(count, int | float) for count in counts.tolist()):
                    return None  # pyreadstat has converted them.
                moments = np.datetime64(zero) + np.floor(counts.to_numpy(float)).astype(np.int64) * step
                return Cells(codes, moments.tolist())
        return None


def _levels(cells: Cells, labels: ValueLabels) -> Cells:
    """In the order of the codes. That ranks them if the codes are numbers and every label is an answer."""
    present = [value for value in cells.values if value != ""]
    numbers: dict[Any, Any] = {
        code: spellings.plain_number(code) if isinstance(code, str) else code for code in present
    }
    numbered = None not in numbers.values()
    names = level_names(sorted(present, key=numbers.__getitem__) if numbered else present, labels)
    ranks = {value: rank for rank, value in enumerate(names)}
    codes = cells.spread([ranks.get(value, -1) for value in cells.values], -1, np.int32)
    ranked = numbered and not any(map(is_no_answer, names.values()))
    ranking = Ranking.IMPLIED if ranked else Ranking.NONE
    return Cells(codes, list(names.values()), categorical=True, declared_order=True, ranking=ranking)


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


# The value labels of a column in a Stata, SPSS or SAS file: the names of its levels, and which codes are amounts.


def codes_of(name: str) -> str:
    """The name under which a source offers a labelled column's codes, beside the column itself."""
    return f"I({name})"


def is_no_answer(label: str) -> bool:
    """Such as "Refused" or "Don't know"."""
    return _NO_ANSWER.search(label) is not None


def level_names(codes: Sequence[Any], labels: ValueLabels) -> dict[Any, str]:
    """A code without a label stands for itself, and two that share one stay apart."""
    texts = {code: labels.get(code, "").strip() or str(as_label(code)) for code in (*codes, *labels)}
    counts = Counter(texts.values())  # Of all that are declared, so that a name does not depend on the rows at hand.
    return {code: f"{texts[code]} ({as_label(code)})" if counts[texts[code]] > 1 else texts[code] for code in codes}


def other_code_labelled(number: float, labels: ValueLabels) -> Any:
    """The code whose label reads as this number, if that is not the number itself. Otherwise None."""
    others = (code for code, text in labels.items() if spellings.plain_number(text.strip()) == number != code)
    return next(others, None)


def declared_missing(name: str, ranges: Sequence[tuple[Any, Any]], labels: ValueLabels) -> Iterator[MissingCode]:
    """What a model keeps of the codes that a file declares missing, with their labels.

    New rows give a level by its label, so nothing is kept that would hide a valid one, such as "0".
    """
    absent = {code for code in labels if any(low <= code <= high for low, high in ranges)}
    valid = {spellings.fold(text) for code, text in labels.items() if code not in absent}
    valid_numbers = [number for text in valid if (number := spellings.plain_number(text)) is not None]
    ends = [end for pair in ranges for end in pair if end not in (-math.inf, math.inf)]
    words = [labels[code] for code in sorted(absent) if spellings.plain_number(labels[code].strip()) is None]
    for code in dict.fromkeys([*ends, *sorted(absent), *words]):
        text = str(as_label(code))
        if spellings.fold(text) not in valid and code not in valid_numbers:
            yield name, text
    for low, high in ranges:
        if low < high and not isinstance(low, str) and not any(low <= number <= high for number in valid_numbers):
            yield MissingRange(name, low, high)


def check_amounts(name: str, values: Collection[float], labels: ValueLabels) -> None:
    """Refuse a column of amounts, with these distinct values, if a labelled code among them may not be an amount."""
    held = {code: labels[code] for code in sorted(labels) if code in values}
    doubtful = [code for code, text in held.items() if is_no_answer(text)]
    if len(held) < len(values) and not _is_rating_scale(values, labels):
        doubtful = [code for code, text in held.items() if code in doubtful or not _states_amount(code, text)]
    if doubtful:
        codes = [str(as_label(code)) for code in doubtful]
        shown = listed([f'{code} "{labels[value]}"' for code, value in zip(codes, doubtful, strict=True)])
        raise InputError(
            f'Column "{name}" is used as amounts, but among them it has the labelled {shown}. '
            f'If that means missing, use na_values={{"{name}": [{", ".join(codes)}]}} '
            f'(--na-values {name}={",".join(codes)}). If it is an amount, use amounts=["{name}"] (--amounts {name}). '
            f"For categories, write C({name})."
        )


def _is_rating_scale(values: Collection[float], labels: ValueLabels) -> bool:
    """Whole numbers with labels at both ends, and perhaps at even steps between them."""
    low, high = min(values), max(values)
    anchors = [code for code in sorted(labels) if not is_no_answer(labels[code])]
    first = max((code for code in anchors if code <= low), default=None)
    last = min((code for code in anchors if code >= high), default=None)
    if first is None or last is None or first == last:
        return False
    if last in (8, 9) and last == high and last - 1 not in values:  # Apart from the rest, these often mean no answer.
        return False
    steps = [later - earlier for earlier, later in pairwise(anchors) if first <= earlier < last]
    is_even = max(steps) - min(steps) <= 1 < min(steps) or len(steps) == 1
    return is_even and (last - first <= _LONGEST_SCALE or (first in (0, 1) and last in range(10, 101, 10)))


def _states_amount(code: float, label: str) -> bool:
    """As 90 "90 or older", 0 "Under 1 year" and 0 "None" do. Some surveys only repeat the code in front of a label."""
    if _USUAL_MISSING_CODE.fullmatch(str(as_label(code))) and not _OPEN_ENDED.search(label):
        return False
    if prefix := _CODE_IN_FRONT.match(label):
        label = label[prefix.end() :]
    numbers = [float(text.replace(",", "")) for text in re.findall(r"\d[\d,]*(?:\.\d+)?", label)]
    return any(abs(number - abs(code)) <= 1 for number in numbers) or (code == 0 and bool(_NOTHING.search(label)))
