"""The expression trees that compute a design's numeric columns. Plain data, with all learnt state inside."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from logitkit.data.table import Label

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGICAL = (*COMPARISONS, "and", "or", "not")

# How large a formula and its design may be. Each limit is above real use, and is checked early.
MAX_LENGTH = 200_000  # Characters: room to name some 20,000 columns one by one.
MAX_NESTING = 40  # Brackets or operations inside one another; well within Python's recursion limit.
MAX_TERMS = 50_000  # All pairs of 300 columns.
MAX_ORDER = 8  # Factors in one interaction. Coding it looks at every subset of them.
MAX_WORK = 300_000  # Terms formed while multiplying out, repeats included: a fraction of a second.
MAX_COLUMNS = 100_000
MAX_DEGREE = 15  # Beyond this, powers of a float64 cancel to too few digits.
MAX_KNOTS = 100
MAX_CURVES = 100  # Of all the smooths, with one for each level of a `by`.
MAX_BENDS = 2_000  # Their penalised columns. Choosing their smoothness takes the cube of this.
MAX_PRODUCTS = 5_000  # Columns from one poly() of several columns.
MAX_RANDOM_COLUMNS = 24  # Each pair of them takes memory for every row, and may have a correlation to find.


@dataclass(frozen=True)
class Input:
    """A column of the table."""

    name: str


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Is:
    """1 where a categorical column has this level, otherwise 0."""

    name: str
    level: Label


@dataclass(frozen=True)
class Missing:
    """1 where a column has no value, otherwise 0."""

    name: str


@dataclass(frozen=True)
class Apply:
    """An operation on numbers.

    `+ - * /`, `and` and `or` take two or more arguments, from left to right. `** max min days` and the
    comparisons take two, and `not log log1p exp sqrt abs floor finite` one. True is 1, false is 0, and any other number
    counts as true. `days` subtracts dates. Before learning there are also `center` and `scale`, which become
    arithmetic. `unless`, which is never stored, is its first argument unless its second is true, and then its third.
    """

    operation: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Piecewise:
    """Σₖ coefficients[i][k]·(x − origins[i])ᵏ, where i counts the breaks that are ≤ x."""

    argument: Node
    breaks: tuple[float, ...]
    origins: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]


Node = Input | Constant | Is | Missing | Apply | Piecewise


def apply(operation: str, *arguments: Node | float) -> Apply:
    """An `Apply` whose arguments may be bare numbers."""
    return Apply(operation, tuple(a if isinstance(a, Node) else Constant(float(a)) for a in arguments))


def is_logical(node: Node) -> bool:
    return isinstance(node, Is | Missing) or (isinstance(node, Apply) and node.operation in LOGICAL)


def walk(*roots: Node) -> Iterator[Node]:
    """Every node from left to right, parents first. A subtree that several share comes once."""
    stack, seen = list(reversed(roots)), set()
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            if isinstance(node, Apply):
                stack.extend(reversed(node.arguments))
            elif isinstance(node, Piecewise):
                stack.append(node.argument)


def inputs(*roots: Node) -> list[str]:
    """The table columns that the trees read."""
    return list(dict.fromkeys(node.name for node in walk(*roots) if isinstance(node, Input | Is | Missing)))


def dates(*roots: Node) -> set[str]:
    """Those of them that hold dates."""
    return set(inputs(*(node for node in walk(*roots) if isinstance(node, Apply) and node.operation == "days")))


def rewrite(node: Node, rule: Callable[[Node], Node | None]) -> Node:
    """The tree with each outermost subtree for which `rule` gives a replacement replaced."""
    if (replacement := rule(node)) is not None:
        return replacement
    if isinstance(node, Apply):
        return replace(node, arguments=tuple(rewrite(argument, rule) for argument in node.arguments))
    if isinstance(node, Piecewise):
        return replace(node, argument=rewrite(node.argument, rule))
    return node
