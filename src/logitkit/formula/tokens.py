"""Cutting a formula into tokens, and wording an error that points at one."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from logitkit.formula.nodes import MAX_LENGTH, MAX_NESTING
from logitkit.runtime.errors import InputError, suggestion

_LETTER = r"(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])"  # Wider than \w, which leaves out the vowel signs of Hindi.
_TOKEN = re.compile(
    rf"""(?P<quoted>`(?:[^`]|``)*+`)
    |(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    |(?P<number>(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?!{_LETTER}))
    |(?P<word>{_LETTER}+)
    |(?P<symbol>\*\*|//|[<>=!]=|&&|\|\||%in%|\S)""",
    re.VERBOSE | re.DOTALL,
)
BRACKETS = {"(": ")", "[": "]", "{": "}"}
# Words that mean something else inside a function's brackets.
KEYWORDS = {"and", "or", "not", "in", "True", "False", "TRUE", "FALSE", "None"}
CONTEXT = 35  # Characters shown on each side of a mistake.


class Token(NamedTuple):
    kind: str  # A group's name in the pattern above.
    text: str
    start: int

    @property
    def name(self) -> str:
        """The column that the token names."""
        return self.text[1:-1].replace("``", "`") if self.kind == "quoted" else self.text


def quote(name: str) -> str:
    """A column's name as it is written in a formula: in backticks if it needs them."""
    if name.isidentifier() and name not in KEYWORDS:
        return name
    return "`" + name.replace("`", "``") + "`"


@dataclass(frozen=True)
class FormulaText:
    """A formula's text and the columns that it may name."""

    text: str
    names: Collection[str]

    def tokens(self) -> list[Token]:
        """The tokens, with quotes and brackets known to be closed."""
        if len(self.text) > MAX_LENGTH:
            raise InputError(
                f"The formula has {len(self.text):,} characters, and the limit is {MAX_LENGTH:,}. "
                'Write "." for all the other columns.'
            )
        tokens = [Token(m.lastgroup or "", m[0], m.start()) for m in _TOKEN.finditer(self.text)]
        opened: list[Token] = []
        for token in tokens:
            if token.text in ("`", '"', "'"):
                raise self.error("This quote is never closed.", token.start)
            if token.text in BRACKETS:
                opened.append(token)
                if len(opened) > MAX_NESTING:
                    raise self.too_deep(token.start)
            elif token.text in (")", "]", "}") and (not opened or BRACKETS[opened.pop().text] != token.text):
                raise self.error("This bracket closes nothing.", token.start)
        if opened:
            raise self.error("This bracket is never closed.", opened[-1].start)
        return tokens

    def column(self, name: str, position: int) -> str:
        if name not in self.names:
            hint = self._quoting_hint(position) or suggestion(name, self.names)
            raise InputError(f'The data has no column "{name}".{hint}{self._excerpt(position)}')
        return name

    def error(self, problem: str, position: int) -> InputError:
        return InputError(
            f"Cannot read the formula at character {position + 1}. "
            f"{problem}{self._quoting_hint(position)}{self._excerpt(position)}"
        )

    def too_deep(self, position: int) -> InputError:
        return self.error(f"It nests more than {MAX_NESTING} deep. Compute this as a column first.", position)

    def _quoting_hint(self, position: int) -> str:
        """Advice if a column that needs backticks is written without them at this place."""
        found = [
            name
            for name in self.names
            if not name.replace(".", "_").isidentifier()
            and self.text.find(name, max(0, position - len(name) + 1), position + len(name)) >= 0
            and name.strip()
        ]
        written = quote(max(found, key=len)) if found else ""
        return "" if written in self.text else f" Write the column's name in backticks: {written}."

    def _excerpt(self, position: int) -> str:
        start, stop = max(0, position - CONTEXT), position + CONTEXT
        before = ("…" if start else "") + self.text[start:position]
        line = before + self.text[position:stop] + ("…" if stop < len(self.text) else "")
        shown = "".join(character if character.isprintable() else " " for character in line)
        return f"\n    {shown}\n    {' ' * len(before)}^"
