"""Multiplying out the operators between factors (Wilkinson and Rogers, 1973), within the limits.

formulaic parses the operators. Its own expansion of them has no bound on time, so this one follows the same
rules and order and counts its work.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from logitkit.errors import InputError
from logitkit.formula.limits import MAX_ORDER, MAX_TERMS, MAX_WORK
from logitkit.formula.tokens import Source

Product = tuple[int, ...]  # A term as the numbers of its factors, in the order written. () is the intercept.
Terms = dict[frozenset[int], Product]


def expand(skeleton: str, operands: Mapping[int, Sequence[int]], source: Source) -> list[Product]:
    """The terms of a right-hand side, those of fewest factors first.

    `skeleton` is the formula with each operand blanked to one letter in its place, and `operands` gives the
    factors that each such place stands for: one, or many for ".".
    """
    from formulaic.errors import FormulaParsingError
    from formulaic.parser import DefaultFormulaParser

    try:
        tree = DefaultFormulaParser().get_ast(skeleton)
    except FormulaParsingError as error:
        # Its message quotes the text after a blank line, with a mark before the mistake.
        position = str(error).partition("\n\n")[2].find("⧛")
        problem = "This operator is misplaced, or lacks a term on one side."
        raise source.error(problem, position if position >= 0 else len(skeleton.rstrip()) - 1) from None
    try:
        terms = _Expander(operands, source).terms(tree)
    except RecursionError:
        raise source.too_deep(min(operands, default=0)) from None
    if sum(2 ** len(term) for term in terms) > MAX_WORK:
        raise _too_many()
    return sorted(terms.values(), key=len)


def _too_many() -> InputError:
    return InputError(
        f"The formula expands to too many terms: the limit is {MAX_TERMS:,}, and fewer where they have many "
        "factors. Use fewer columns or lower interactions."
    )


class _Expander:
    def __init__(self, operands: Mapping[int, Sequence[int]], source: Source) -> None:
        self.operands, self.source, self.work = operands, source, 0

    def terms(self, tree: Any) -> Terms:
        steps = []  # A long sum leans left. Walk down it in a loop, since it may be thousands deep.
        while len(getattr(tree, "args", ())) == 2:
            steps.append((tree.operator.symbol, tree.args[1]))
            tree = tree.args[0]
        if hasattr(tree, "args"):
            terms = self.terms(tree.args[0]) if tree.operator.symbol == "+" else {}
        else:
            terms = self._operand(tree)
        for symbol, right in reversed(steps):
            terms = (
                self._power(terms, right)
                if symbol in ("**", "^")
                else self._join(symbol, terms, self.terms(right))
            )
        return terms

    def _operand(self, token: Any) -> Terms:
        if token.token == "1":
            return {frozenset(): ()}
        if token.source_start not in self.operands:
            raise self.source.error("A number is not a term. Put arithmetic inside I().", token.source_start)
        return self._add({}, ((factor,) for factor in self.operands[token.source_start]))

    def _join(self, symbol: str, left: Terms, right: Terms) -> Terms:
        if symbol == "+":
            return self._add(left, right.values())
        if symbol == "-":
            for key in right:
                left.pop(key, None)
            return left
        if symbol == ":":
            return self._cross(left.values(), right.values())
        if symbol == "*":
            crossed = self._cross(left.values(), right.values())
            return self._add(self._add(left, right.values()), crossed.values())
        outer, inner = (left, right) if symbol == "/" else (right, left)  # a / b is b %in% a.
        common = tuple(factor for term in outer.values() for factor in term)
        return self._add(outer, self._cross([common], inner.values()).values())

    def _power(self, base: Terms, exponent: Any) -> Terms:
        digits = getattr(exponent, "token", "")
        if not digits.isdecimal() or float(digits) < 1:
            position = getattr(exponent, "source_start", None) or len(self.source.text) - 1
            raise self.source.error("The power of a sum of terms must be a whole number from 1 up.", position)
        terms = base
        for _ in range(int(min(float(digits), len(base))) - 1):
            terms = self._cross(terms.values(), base.values())
        return terms

    def _cross(self, left: Iterable[Product], right: Iterable[Product]) -> Terms:
        return self._add({}, (first + second for first in left for second in right))

    def _add(self, terms: Terms, more: Iterable[Product]) -> Terms:
        for term in more:
            key = frozenset(term)
            if key not in terms:
                if len(key) > MAX_ORDER:
                    raise InputError(
                        f"An interaction in the formula has more than {MAX_ORDER} factors, the limit."
                    )
                terms[key] = term if len(term) == len(key) else tuple(dict.fromkeys(term))
            self.work += 1
            if self.work > MAX_WORK or len(terms) > MAX_TERMS:
                raise _too_many()
        return terms
