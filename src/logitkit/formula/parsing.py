"""From a formula's text to its target and terms, checked against the table's column names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from logitkit.data.table import Categories, Column, Table
from logitkit.formula.algebra import COLUMN, DOT, FUNCTION, Monomial, Symbol, expand
from logitkit.formula.calculator import Calculator, resolve_levels
from logitkit.formula.design import Design
from logitkit.formula.nodes import MAX_CURVES, MAX_ORDER, Apply, Constant, Input, Is, Node, dates, inputs, rewrite, walk
from logitkit.formula.recipes import AsCategory, Recipe, Smoothed, read_recipe
from logitkit.formula.syntax import BRACKETS, KEYWORDS, FormulaText, Token, quote
from logitkit.runtime.errors import InputError

TERM_OPERATORS = ("+", "-", "*", "/", ":", "**", "^", "%in%", "(", ")")
Pieces = list[list[Token]]

BARS = ("|", "||")
EXAMPLE = "Write a random effect in brackets and add it to the terms, as in y ~ x + (1 + x | group)."


@dataclass(frozen=True)
class Formula:
    """A parsed formula. It has seen column names, and no data."""

    text: str
    outcome: Recipe
    intercept: bool
    factors: tuple[Recipe, ...]
    terms: tuple[tuple[int, ...], ...]  # Positions in `factors`.
    columns: tuple[str, ...]  # Every table column needed, the target's first.
    categorical: tuple[str, ...]  # Those used only directly inside C(), or as groups.
    from_dot: frozenset[str] = frozenset()  # The columns that are terms only because a dot took them in.
    random: tuple[RandomTerms, ...] = ()
    subset: Recipe | None = None  # The condition on the rows, whose columns need not be among `columns`.
    optional: frozenset[str] = frozenset()  # The columns that a row may lack and still be fitted.
    fills_means: bool = False  # Whether a number's mean stands in for its gaps, where otherwise 0 does.
    earlier: Design | None = None  # Of the model that is the prior. Its levels, means and knots are kept.

    @property
    def target(self) -> str:
        """A column's name, or an expression such as "I(delay > 15)"."""
        return self.outcome.name

    @property
    def smooths(self) -> list[Recipe]:
        return [recipe for recipe in self.factors if isinstance(recipe.expansion, Smoothed)]

    @property
    def amounts(self) -> set[str]:
        """The columns that are only computed with, and never stand as they are or are compared with text."""
        recipes = self._recipes
        bare = (r.arguments[0] for r in recipes if isinstance(r.expansion, AsCategory) or Input(r.name) in r.arguments)
        nodes = list(walk(*self.roots))
        labels = {node.name for node in bare if isinstance(node, Input)} | {n.name for n in nodes if isinstance(n, Is)}
        return {node.name for node in nodes if isinstance(node, Input)} - labels

    @property
    def dates(self) -> set[str]:
        """The columns inside days(). They can have no other use."""

        def without_days(node: Node) -> Node | None:
            return Constant(0) if isinstance(node, Apply) and node.operation == "days" else None

        found = dates(*self.roots)
        if found and (both := found.intersection(inputs(*(rewrite(root, without_days) for root in self.roots)))):
            raise InputError(
                f'"{min(both)}" holds dates, so it can stand only inside days(). After a dot, take it out again: '
                f'"~ . - {quote(min(both))}".'
            )
        return found

    @property
    def _recipes(self) -> list[Recipe]:
        return [self.outcome, *self.factors, *(recipe for bar in self.random for recipe in bar.formula.factors)]

    @property
    def roots(self) -> list[Node]:
        return [node for recipe in (*self._recipes, *filter(None, [self.subset])) for node in recipe.arguments]

    def response(self, table: Table) -> Column:
        """The target in each row, missing where its inputs are. A comparison gives False and True."""
        return response(self.outcome, table)


@dataclass(frozen=True)
class RandomTerms:
    """Terms whose coefficients differ at random between the groups."""

    formula: Formula
    group: tuple[str, ...]  # The columns whose combinations are the groups.
    independent: bool


def response(outcome: Recipe, table: Table) -> Column:
    (node,) = outcome.arguments
    if isinstance(node, Input):
        return table.columns[node.name]
    columns = {name: table.columns[name] for name in inputs(node)}
    valid = ~np.any([column.missing() for column in columns.values()], axis=0)
    levels = {name: column.levels for name, column in columns.items() if isinstance(column, Categories)}
    return Calculator(table).column(resolve_levels(node, levels), outcome.name, valid)


def parse(text: str, names: Iterable[str], reserved: Iterable[str] = ()) -> Formula:
    """Read "target ~ terms". `names` are the table's columns, and "." leaves out those in `reserved`."""
    if not isinstance(text, str):
        raise InputError(f'The formula must be text such as "y ~ a + b", not {type(text).__name__}.')
    source = FormulaText(text, dict.fromkeys(names))
    pieces = list(_pieces(source.tokens()))
    tilde = next((i for i, piece in enumerate(pieces) if piece[0].text == "~"), None)
    if not tilde or tilde == len(pieces) - 1:
        position = 0 if not tilde else pieces[tilde][0].start
        raise source.error('Write the target, then "~", then the terms: "y ~ a + b".', position)
    outcome = _outcome(pieces[:tilde], source)
    pieces, bars = split_bars(pieces[tilde + 1 :], source)
    groups = [_groups(bar, source) for bar in bars]
    grouping = [name for of_bar in groups for group in of_bar for name in group]
    used = {*inputs(*outcome.arguments), *reserved, *grouping}
    unused = [name for name in source.names if name not in used]
    fixed, *parts = (_formula(outcome, side, source, unused) for side in (pieces, *(bar.terms for bar in bars)))
    if varying := [recipe.name for part in parts for recipe in part.smooths]:
        raise InputError(f"{varying[0]} cannot be a random term. For a curve in each group, write s(x, by=group).")
    if fixed.target in grouping:
        raise InputError(f'"{fixed.target}" is the target, so it cannot also be a group.')
    columns = tuple(dict.fromkeys([*(name for part in (fixed, *parts) for name in part.columns), *grouping]))
    computed = {name for part in (fixed, *parts) for name in set(part.columns) - set(part.categorical)}
    categorical = tuple(name for name in columns if name not in computed)
    random = tuple(
        RandomTerms(replace(part, categorical=categorical), group, bar.independent)
        for bar, part, of_bar in zip(bars, parts, groups, strict=True)
        for group in of_bar
    )
    return replace(fixed, columns=columns, categorical=categorical, random=random)


def _formula(outcome: Recipe, pieces: list[list[Token]], source: FormulaText, unused: Sequence[str]) -> Formula:
    recipes, products, from_dot = _right_side(pieces, source, unused)
    if not products:
        raise InputError("The formula leaves no terms, not even the intercept. Add a term.")
    recipes, products = _with_partners(recipes, products)

    positions = {old: new for new, old in enumerate(dict.fromkeys(i for term in products for i in term))}
    factors = tuple(recipes[old] for old in positions)
    columns: dict[str, bool] = {}  # Whether every use so far is directly inside C().
    for recipe in (outcome, *factors):
        direct = isinstance(recipe.expansion, AsCategory) and isinstance(recipe.arguments[0], Input)
        for name in inputs(*recipe.arguments):
            if recipe is not outcome and Input(name) in outcome.arguments:
                raise InputError(f'The target "{name}" is also among the terms. Take it out of the right side.')
            columns[name] = direct and columns.get(name, True)
    return Formula(
        text=source.text,
        outcome=outcome,
        intercept=() in products,
        factors=factors,
        terms=tuple(tuple(positions[old] for old in term) for term in products if term),
        columns=tuple(columns),
        categorical=tuple(name for name, direct in columns.items() if direct),
        from_dot=from_dot,
    )


def _with_partners(recipes: list[Recipe], products: list[Monomial]) -> tuple[list[Recipe], list[Monomial]]:
    """s(x, by=g) becomes g + g:s(x). Its curves have a mean of 0, so they need g to set their heights."""
    smooths = {at: recipe.expansion for at, recipe in enumerate(recipes) if isinstance(recipe.expansion, Smoothed)}
    if not smooths:
        return recipes, products
    numbers, terms = {recipe: at for at, recipe in enumerate(recipes)}, dict[frozenset[int], Monomial]()
    curved = [recipes[at].arguments for at in smooths if (at,) in products]  # Each such curve holds its straight line.
    for term in products:
        own = [at for at in term if at in smooths]
        if own[1:]:
            raise InputError(
                f"{recipes[own[0]].name} cannot be crossed with {recipes[own[1]].name}. Add them, or cross splines of "
                "a fixed size, as in ns(a, df=3) * ns(b, df=3)."
            )
        if own and (by := smooths[own[0]].by):
            term = tuple(dict.fromkeys([numbers.setdefault(by, len(numbers)), *term]))
            heights = tuple(at for at in term if at not in own)
            if heights[1:] or by.expansion or by.arguments not in curved:
                terms.setdefault(frozenset(heights), heights)
        terms.setdefault(frozenset(term), term)
    if sum(not smooths.keys().isdisjoint(term) for term in terms) > MAX_CURVES:
        raise InputError(f"The formula has more than {MAX_CURVES} smooths, the limit. Use fewer, or ns() for some.")
    if max(map(len, terms)) > MAX_ORDER:
        raise InputError(f"An interaction in the formula has more than {MAX_ORDER} factors, the limit.")
    return list(numbers), sorted(terms.values(), key=len)


def _groups(bar: Bar, source: FormulaText) -> list[tuple[str, ...]]:
    """The columns of each grouping factor: a/b is a, and then a:b."""
    recipes, products, _ = _right_side(bar.groups, source, ())
    plain = (isinstance(r.arguments[0], Input) and r.expansion in (None, AsCategory()) for r in recipes)
    if not all(plain) or not any(products):
        raise source.error("A group must be a column, or columns joined by : or /.", bar.groups[0][0].start)
    return [tuple(inputs(*(recipes[factor].arguments[0] for factor in term))) for term in products if term]


def as_written(recipe: Recipe) -> str:
    """A factor or target as a formula would have it."""
    return quote(recipe.name) if recipe.arguments == (Input(recipe.name),) else recipe.name


def mentions(text: str) -> set[str]:
    """The words that may name columns: all but those of functions and their keywords."""
    tokens = FormulaText(text, ()).tokens() if isinstance(text, str) else []
    following = [token.text for token in tokens[1:]]
    return {
        token.name
        for token, after in zip_longest(tokens, following)
        if token.kind == "quoted" or (token.kind == "word" and after not in ("(", "=") and token.text not in KEYWORDS)
    }


def parse_target(text: str, names: Iterable[str]) -> Recipe:
    """The left side alone of a formula that is known to parse, for `response`."""
    source = FormulaText(text, dict.fromkeys(names))
    return _outcome([next(_pieces(source.tokens()))], source)


def _pieces(tokens: list[Token]) -> Iterator[list[Token]]:
    """The tokens one by one, except that a function call or a pair of braces stays together."""
    start = 0
    while start < len(tokens):
        stop = start + 1
        called = tokens[start].kind == "word" and stop < len(tokens) and tokens[stop].text == "("
        if called or tokens[start].text == "{":
            stop, depth = stop + called, 1
            while depth:
                depth += (tokens[stop].text in BRACKETS) - (tokens[stop].text in BRACKETS.values())
                stop += 1
        yield tokens[start:stop]
        start = stop


def _recipe(piece: list[Token], source: FormulaText) -> Recipe:
    first = piece[0]
    if len(piece) == 1:
        return Recipe(first.name, (Input(source.column(first.name, first.start)),))
    if len(piece) == 2:
        raise source.error("These braces are empty.", first.start)
    return read_recipe(piece[1:-1] if first.text == "{" else piece, source)


def _outcome(pieces: list[list[Token]], source: FormulaText) -> Recipe:
    if len(pieces) > 1:
        problem = "The target must be one column, or one expression such as I(delay > 15)."
        raise source.error(problem, pieces[1][0].start)
    if pieces[0][0].text == "cbind":
        raise source.error("Make the successes the target, and give the totals as the trials option.", 0)
    outcome = _recipe(pieces[0], source)
    if outcome.learns or outcome.expansion not in (None, AsCategory()):
        problem = "The target cannot use this function. To choose a class, use the event or baseline option."
        raise source.error(problem, pieces[0][0].start)
    return outcome


def _right_side(
    pieces: list[list[Token]], source: FormulaText, unused: Sequence[str]
) -> tuple[list[Recipe], list[Monomial], frozenset[str]]:
    """The distinct factors, the terms as positions among them, and the columns that only a dot stands for."""
    numbers: dict[Recipe, int] = {}
    items: list[Symbol] = []
    dot: list[int] = []
    after_term = False
    for piece in pieces:
        first = piece[0]
        is_operator = first.kind in ("symbol", "string") and len(piece) == 1
        if is_operator and first.text not in TERM_OPERATORS:
            raise source.error(f"{first.text} cannot stand between terms. Put expressions inside I().", first.start)
        if after_term and (not is_operator or first.text == "("):
            raise source.error('An operator such as "+" is missing before this.', first.start)
        after_term = not is_operator or first.text == ")"
        if is_operator or first.kind == "number":
            items.append(Symbol(first.text, first.start))
        elif first.text == "." and len(piece) == 1:
            dot = dot or [numbers.setdefault(Recipe(name, (Input(name),)), len(numbers)) for name in unused]
            items.append(Symbol(DOT, first.start, dot))
        else:
            factor = numbers.setdefault(_recipe(piece, source), len(numbers))
            items.append(Symbol(COLUMN if len(piece) == 1 else FUNCTION, first.start, [factor]))
    if not after_term:
        raise source.error("A term is missing after this.", pieces[-1][0].start)
    recipes, named = list(numbers), {item.factors[0] for item in items if item.factors and item.text != DOT}
    from_dot = frozenset(recipes[factor].name for factor in dot if factor not in named)
    return recipes, expand(items, list(map(as_written, recipes)), source), from_dot


# Finding the random effects in a formula, as lme4 writes them: (terms | group), or (terms || group).


class Bar(NamedTuple):
    terms: Pieces
    groups: Pieces
    independent: bool


def split_bars(pieces: Pieces, source: FormulaText) -> tuple[Pieces, list[Bar]]:
    """A right-hand side without its random effects, and those."""
    texts, fixed, bars = [piece[0].text for piece in pieces], Pieces(), []
    opened, middle, depth, done = 0, None, 0, 0
    for at, text in enumerate(texts):
        opened = at if text == "(" and not depth else opened
        depth += (text == "(") - (text == ")")
        if text in BARS:
            if depth != 1 or middle is not None or (opened and texts[opened - 1] != "+"):
                raise source.error(f"This {text} is misplaced. {EXAMPLE}", pieces[at][0].start)
            middle = at
        elif middle is not None and not depth:
            if middle in (opened + 1, at - 1) or texts[at + 1 : at + 2] not in ([], ["+"], ["-"]):
                raise source.error(f"This random effect is incomplete or misplaced. {EXAMPLE}", pieces[opened][0].start)
            bars.append(Bar(pieces[opened + 1 : middle], pieces[middle + 1 : at], texts[middle] == "||"))
            fixed += pieces[done : max(opened - 1, 0)]
            middle, done = None, at + 1
    return fixed + pieces[done:] or [[Token("number", "1", pieces[0][0].start)]], bars
