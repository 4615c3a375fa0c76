"""A table's columns in SQL, as numbers and as positions among levels, read by the spellings that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from logitkit.data.cells import spellings
from logitkit.data.cells.missing import MissingCodes
from logitkit.data.table import Label
from logitkit.deploy.linear_predictor import are_doubles, by_number
from logitkit.deploy.spellings import DAY_LENGTH, UNTIDY, Known, missing_texts
from logitkit.deploy.sql.dialects import Dialect
from logitkit.fitting.record import FitRecord

ROW = "t"  # The table's alias. SQLite would take a bare name that it does not know for a string.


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
        in_any_case = (code for code in codes.texts if all(form in codes for form in _ordinary_forms(code)))
        words = {"", *map(str.lower, in_any_case)} - fitted
    else:
        words = {*spellings.MISSING, *(code.lower() for code in codes.texts)}
        if name not in record.dates:
            tests += _is_missing_code(dialect, dialect.as_number.format(column), codes)
    tests += [f"lower(trim({text})) IN ({', '.join(map(dialect.text, sorted(words)))})"] * bool(words)
    return f"COALESCE({' OR '.join(tests)}, FALSE)"


def position(dialect: Dialect, record: FitRecord, name: str, levels: Sequence[Label], unseen: int | None) -> str:
    """NULL for a missing value. An unseen level has the position `unseen`, or NULL too."""
    column, known = _column(dialect, name), Known.of(record, name, levels)
    text, index = dialect.as_text(column), {level: at for at, level in enumerate(levels)}
    positions = {cell: index[label] for cell, label in known.levels.items() if label in index}
    codes, vocabulary = MissingCodes(record.reading, name), record.vocabularies.get(name)
    by_value = are_doubles(levels) and (vocabulary is None or vocabulary.by_value)  # Or "250.10" is not 250.1.
    rest = "NULL"
    if unseen is not None:
        tests = _may_be_known(dialect, column, known._replace(numbers=[]) if by_value else known)
        tests += [
            f"COALESCE({test}, FALSE)" for test in _is_missing_code(dialect, dialect.as_number.format(column), codes)
        ]
        rest = f"CASE WHEN NOT ({' OR '.join(tests)}) THEN {unseen} END"
    if are_doubles(levels):
        is_label = dialect.is_text.format(column)
        if by_value:  # Even so, "007" is a code and not 7.
            is_label += f" AND trim({text}) LIKE '0_%' AND {text} NOT LIKE '%.%' AND lower({text}) NOT LIKE '%e%'"
        value = f"CASE WHEN NOT ({is_label}) THEN {dialect.as_number.format(column)} END"
        cases = [(number, None) for number in codes.numbers] + list(by_number(levels).items())
        rest = case(value, ((dialect.number(number), at) for number, at in cases), rest)
    if by_value:  # Plain numbers need no listing then.
        positions = {cell: at for cell, at in positions.items() if spellings.plain_number(cell) != levels[at]}
    bare = {cell: at for cell, at in positions.items() if cell and cell == cell.strip(" ")}  # Spaces alone are a gap.
    exactly = [(dialect.text(cell), at) for cell, at in positions.items() if cell not in bare]
    return case(text, exactly, case(f"trim({text})", [(dialect.text(cell), at) for cell, at in bare.items()], rest))


def _may_be_known(dialect: Dialect, column: str, known: Known) -> list[str]:
    """Tests of a cell that is not among the spellings listed. They give NULL for NULL."""
    text = f"trim({dialect.as_text(column)})"
    tests = [dialect.has_any(text, UNTIDY), f"{text} LIKE '%  %'", f"""{text} LIKE '="%'"""]
    if known.in_any_case:
        tests.append(f"lower({text}) IN ({', '.join(map(dialect.text, known.in_any_case))})")
    if known.days:
        tests.append(f"substr({text}, 1, {DAY_LENGTH}) IN ({', '.join(map(dialect.text, known.days))})")
    if known.numbers:
        numbers = ", ".join(map(dialect.number, known.numbers))
        tests.append(f"COALESCE({dialect.as_number.format(column)} IN ({numbers}), FALSE)")
    return tests


def case(key: str, cases: Iterable[tuple[str, int | None]], rest: str) -> str:
    listed = [(value, "NULL" if at is None else at) for value, at in cases]
    if rest == "NULL" and all(at == "NULL" for _, at in listed):  # PostgreSQL would take that for text.
        return rest
    branches = "".join(f" WHEN {value} THEN {at}" for value, at in listed)
    return f"CASE {key}{branches}{'' if rest == 'NULL' else f' ELSE {rest}'} END" if listed else rest


def _ordinary_forms(word: str) -> tuple[str, ...]:
    return word.lower(), word.upper(), word.title()


def _column(dialect: Dialect, name: str) -> str:
    return f"{ROW}.{dialect.identifier(name)}"
