"""A table's columns in SQL, as numbers and as positions among levels, read by the spellings that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from logitkit.export.dialects import Dialect
from logitkit.export.linear_predictor import are_doubles, by_number, missing_texts
from logitkit.fitting.record import FitRecord
from logitkit.tables import spellings
from logitkit.tables.missing import MissingCodes
from logitkit.tables.table import Label, Spellings
from logitkit.tables.vocabulary import Vocabulary

ROW = "t"  # The table's alias. SQLite would take a bare name that it does not know for a string.

Positions = Mapping[str, int | None]  # None for a missing value.


def number(dialect: Dialect, record: FitRecord, name: str) -> str:
    """NULL unless the cell holds a finite number, or a date, that is not a code for missing."""
    column = _column(dialect, name)
    if name in record.dates:
        codes, days = list(map(dialect.text, MissingCodes(record.reading, name).texts)), dialect.as_days(column)
        return f"CASE WHEN {dialect.as_text(column)} NOT IN ({', '.join(codes)}) THEN {days} END" if codes else days
    value = dialect.as_number.format(column)
    if name in record.spellings and record.spellings[name].decimal == ",":  # As text, 1.234 was over a thousand.
        has_point = f"{dialect.is_text.format(column)} AND {dialect.as_text(column)} LIKE '%.%'"
        value = f"CASE WHEN NOT ({has_point}) THEN {value} END"
    if tests := _is_missing_code(dialect, value, MissingCodes(record.reading, name)):
        return f"CASE WHEN NOT ({' OR '.join(tests)}) THEN {value} END"
    return value


def _is_missing_code(dialect: Dialect, value: str, codes: MissingCodes) -> list[str]:
    tests = [f"{value} IN ({', '.join(map(dialect.number, codes.numbers))})"] if codes.numbers else []
    return tests + [
        f"{value} BETWEEN {dialect.number(low)} AND {dialect.number(high)}" for _, low, high in codes.ranges
    ]


def lacks(dialect: Dialect, record: FitRecord, name: str) -> str:
    """Whether the cell is missing. One that cannot be read is not, and so its row has no score."""
    column, codes = _column(dialect, name), MissingCodes(record.reading, name)
    text, tests = dialect.as_text(column), [f"{column} IS NULL"]
    vocabulary = record.vocabularies.get(name)
    if vocabulary and vocabulary.levels:
        tests.append(f"{text} IN ({', '.join(map(dialect.text, missing_texts(record, name) or ['']))})")
    if vocabulary and vocabulary.has_words:
        fitted = {str(level).strip().lower() for level in vocabulary.levels}
        words = {"", *(() if vocabulary.exact else (code.lower() for code in codes.texts))} - fitted
    else:
        words = {*spellings.MISSING, *(code.lower() for code in codes.texts)}
        if name not in record.dates:
            tests += _is_missing_code(dialect, dialect.as_number.format(column), codes)
    tests += [f"lower(trim({text})) IN ({', '.join(map(dialect.text, sorted(words)))})"] * bool(words)
    return f"COALESCE({' OR '.join(tests)}, FALSE)"


def position(dialect: Dialect, record: FitRecord, name: str, levels: Sequence[Label], unseen: int | None) -> str:
    """NULL for a missing value. An unseen level has the position `unseen`, or NULL too."""
    column, vocabulary = _column(dialect, name), record.vocabularies.get(name) or Vocabulary(levels, Spellings(), True)
    text, numeric = dialect.as_text(column), are_doubles(levels)
    index: dict[Label | None, int | None] = {None: None} | {level: at for at, level in enumerate(levels)}

    def cases(positions: Positions) -> Iterable[tuple[str, int | None]]:
        return ((dialect.text(cell), at) for cell, at in positions.items())

    rest = "NULL" if unseen is None else f"CASE WHEN {column} IS NOT NULL THEN {unseen} END"
    # Another spelling of a level must not get an unseen one's number, and engines differ in how they write true.
    if unseen is not None or not (numeric or vocabulary.has_words):
        keep_case = vocabulary.exact and vocabulary.has_words
        found = _forgiven(vocabulary, keep_case, index, missing_texts(record, name), numeric)
        rest = case(f"trim({text})" if keep_case else f"lower(trim({text}))", cases(found), rest)
    if numeric:
        codes = [(dialect.number(code), None) for code in MissingCodes(record.reading, name).numbers]
        known = [(dialect.number(value), at) for value, at in by_number(levels).items()]
        rest = case(dialect.as_number.format(column), codes + known, rest)
    fitted = vocabulary.spellings.cells if numeric else vocabulary.texts()
    return case(text, cases({cell: index[label] for cell, label in fitted.items() if label in index}), rest)


def case(key: str, cases: Iterable[tuple[str, int | None]], rest: str) -> str:
    listed = [(value, "NULL" if at is None else at) for value, at in cases]
    if rest == "NULL" and all(at == "NULL" for _, at in listed):  # PostgreSQL would take that for text.
        return rest
    branches = "".join(f" WHEN {value} THEN {at}" for value, at in listed)
    return f"CASE {key}{branches}{'' if rest == 'NULL' else f' ELSE {rest}'} END" if listed else rest


def _column(dialect: Dialect, name: str) -> str:
    return f"{ROW}.{dialect.identifier(name)}"


def _forgiven(
    vocabulary: Vocabulary,
    keep_case: bool,
    index: Mapping[Label | None, int | None],
    missing: Iterable[str],
    numeric: bool,
) -> Positions:
    """Cells without their padding and case. One that could then stand for two levels gets no number."""
    meanings = {} if numeric else vocabulary.texts()
    meanings |= {word: vocabulary.meaning(word) for word in spellings.YES_NO if word not in meanings}
    meanings |= dict.fromkeys([*missing, *(() if vocabulary.has_words else sorted(spellings.MISSING))])
    found: dict[str, int | None] = {}
    for cell, label in meanings.items():
        key = cell.strip(" ") if keep_case else cell.strip(" ").lower()
        if label in index:
            found[key] = index[label] if found.get(key, index[label]) == index[label] else None
    return found
