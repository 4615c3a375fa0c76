"""Multiplying out the operators between factors (Wilkinson and Rogers, 1973), in formulaic's order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from logitkit.formula.nodes import MAX_ORDER, MAX_TERMS, MAX_WORK
from logitkit.formula.syntax import FormulaText
from logitkit.runtime.errors import InputError

Monomial = tuple[int, ...]  # A term as the numbers of its factors, in the order written. () is the intercept.
TermSet = dict[frozenset[int], Monomial]

DOT, COLUMN, FUNCTION = ".", "column", "call"  # The texts of operands.


class Symbol(NamedTuple):
    """An operator or number, or else the factors that an operand stands for: one, or many for "."."""

    text: str
    start: int
    factors: Sequence[int] | None = None


def expand(items: Sequence[Symbol], names: Sequence[str], source: FormulaText) -> list[Monomial]:
    """The terms of a right-hand side, those of fewest factors first. `names` are the factors as written."""
    terms = _Expander(items, names, source).sum({frozenset(): ()})
    if sum(2 ** len(term) for term in terms) > MAX_WORK:
        raise _too_many()
    return sorted(terms.values(), key=len)


def _too_many() -> InputError:
    return InputError(
        f"The formula expands to too many terms: the limit is {MAX_TERMS:,}, and fewer where they have many "
        "factors. Use fewer columns or lower interactions."
    )


class _Expander:
    """Recursive descent, one method for each level of precedence. It counts its work against the limits."""

    def __init__(self, items: Sequence[Symbol], names: Sequence[str], source: FormulaText) -> None:
        self.ahead, self.names, self.source, self.work = list(reversed(items)), names, source, 0
        # A dot leaves out the columns that options use, and it does no harm to take one of those out again.
        has_dot = any(item.text == DOT for item in items)
        self.removable = {(), *(tuple(item.factors or ()) for item in items if has_dot and item.text == COLUMN)}

    def _take(self, *texts: str) -> Symbol | None:
        return self.ahead.pop() if self.ahead and self.ahead[-1].text in texts else None

    def sum(self, terms: TermSet) -> TermSet:
        added: TermSet = {}
        while True:
            remove, start = False, self.ahead[-1].start
            while sign := self._take("+", "-"):
                remove ^= sign.text == "-"
            if self._take("0"):  # It means -1.
                remove = not remove
                right: TermSet = {frozenset(): ()}
            else:
                right = self._product()
            if remove:
                self._remove(terms, right, added, start)
            else:
                added = right
                self._add(terms, right.values())
            if not self.ahead or self._take(")"):
                return terms
            if self.ahead[-1].text not in ("+", "-"):
                raise self.source.error("This operator is misplaced.", self.ahead[-1].start)

    def _remove(self, terms: TermSet, unwanted: TermSet, before: TermSet, start: int) -> None:
        """Taking out what is not there was probably meant as arithmetic."""
        for key, term in unwanted.items():
            if key not in terms and term not in self.removable:
                absent = self._as_product(term)
                left = f"{self._as_product(*before.values())} " if len(before) == 1 and any(before) else ""
                problem = "Between terms, a minus takes a term out, and this one is not there."
                raise self.source.error(f"{problem} For arithmetic, write I({left}-{' ' * bool(left)}{absent}).", start)
            terms.pop(key, None)

    def _as_product(self, term: Monomial) -> str:
        return " * ".join(self.names[factor] for factor in term)

    def _product(self) -> TermSet:
        terms = self._interaction()
        while operator := self._take("*", "/", "%in%"):
            right = self._interaction()
            if operator.text == "*":
                self._refuse_power(terms, right, "2", operator.start)
                crossed = self._cross(terms.values(), right.values())
                self._add(terms, right.values())
            else:
                terms, inner = (terms, right) if operator.text == "/" else (right, terms)
                common = tuple(factor for term in terms.values() for factor in term)
                crossed = self._cross([tuple(dict.fromkeys(common))], inner.values())
            self._add(terms, crossed.values())
        return terms

    def _interaction(self) -> TermSet:
        terms = self._power()
        while operator := self._take(":"):
            right = self._power()
            self._refuse_power(terms, right, "2", operator.start)
            terms = self._cross(terms.values(), right.values())
        return terms

    def _power(self) -> TermSet:
        terms = base = self._operand()
        if self._take("**", "^"):
            digits, start, _ = self.ahead.pop()
            if not digits.isdecimal() or float(digits) < 1:
                raise self.source.error("The power of terms must be a whole number from 1 up.", start)
            if float(digits) > 1:
                self._refuse_power(base, base, digits, start)
            for _step in range(int(min(float(digits), len(base))) - 1):
                terms = self._cross(terms.values(), base.values())
        return terms

    def _operand(self) -> TermSet:
        text, start, factors = self.ahead.pop()
        if factors is not None:
            return self._add({}, ((factor,) for factor in factors))
        if text == "(":
            return self.sum({})
        if text == "1":
            return {frozenset(): ()}
        if text[-1].isdigit() or text[0].isdigit():
            raise self.source.error("A number is not a term. Put arithmetic inside I().", start)
        raise self.source.error("A term is missing before this.", start)

    def _refuse_power(self, left: TermSet, right: TermSet, power: str, start: int) -> None:
        """Between terms, x^2 and x*x would be x."""
        if len(left) == 1 and left.keys() == right.keys() and len(term := next(iter(left.values()))) == 1:
            name = self.names[term[0]]
            problem = f"Between terms, {name} crossed with itself is just {name}."
            raise self.source.error(f"{problem} For a power, write I({name}^{power}).", start)

    def _cross(self, left: Iterable[Monomial], right: Iterable[Monomial]) -> TermSet:
        return self._add({}, (first + second for first in left for second in right))

    def _add(self, terms: TermSet, more: Iterable[Monomial]) -> TermSet:
        for term in more:
            key = frozenset(term)
            if key not in terms:
                if len(key) > MAX_ORDER:
                    raise InputError(f"An interaction in the formula has more than {MAX_ORDER} factors, the limit.")
                terms[key] = term if len(term) == len(key) else tuple(dict.fromkeys(term))
            self.work += 1
            if self.work > MAX_WORK or len(terms) > MAX_TERMS:
                raise _too_many()
        return terms
