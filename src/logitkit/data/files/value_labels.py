"""The value labels of a column in a Stata, SPSS or SAS file: the names of its levels, and which codes are amounts."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from logitkit.data.cells import spellings
from logitkit.data.cells.cells import as_label
from logitkit.data.options import MissingCode, MissingRange
from logitkit.runtime.errors import InputError
from logitkit.runtime.wording import listed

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
