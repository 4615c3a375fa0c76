"""Reading a formula's text: tokens, and the expressions inside brackets."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from logitkit.data.cells.dates import plain_day
from logitkit.formula.nodes import MAX_LENGTH, MAX_NESTING, Apply, Constant, Input, Is, Node, apply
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
# As in R, ^ is a power, and & and | bind less tightly than a comparison.
SPELLINGS = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in"}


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


# From the text inside a function's brackets to a tree. Python's `ast` reads it; nothing runs it.


SPELLINGS |= {"TRUE": "True", "FALSE": "False"}
ARITHMETIC: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
TESTS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
OPERATORS = ARITHMETIC | TESTS | {ast.FloorDiv: "//", ast.And: "and", ast.Or: "or"}
ELEMENTWISE = ("log", "log1p", "exp", "sqrt", "abs", "floor")
LOG_BASES = {"log2": 2, "log10": 10}
WHOLE_FACTORS = ("C", "cut", "poly", "bs", "ns", "s", "unit")
FUNCTIONS = ("I", *ELEMENTWISE, *LOG_BASES, "center", "scale", "clip", "days", *WHOLE_FACTORS)
INSTEAD = {
    "offset": "Give the column as the offset option.",
    **dict.fromkeys(("factor", "as.factor"), "Write C() for it."),
    **dict.fromkeys(("te", "ti", "t2"), "For a surface, cross two splines: ns(a, df=3) * ns(b, df=3)."),
    **dict.fromkeys(("missing", "is.na"), 'With missing="level", a column that has gaps gets such a term.'),
}


class Expression:
    """The syntax tree of one factor, and the means to turn its parts into nodes."""

    def __init__(self, tokens: Sequence[Token], source: FormulaText) -> None:
        self.source, self.start = source, tokens[0].start
        self._token_at: dict[int, Token] = {}  # By offset in the code that Python sees.
        self._names: dict[int, Token] = {}  # By the id of an `ast.Name`.
        self.root = self._parse(tokens)

    def _parse(self, tokens: Sequence[Token]) -> ast.expr:
        # Python sees only ASCII stand-ins for names and strings, so that any name is as good as another.
        pieces, offset = [], 0
        for token in tokens:
            piece = SPELLINGS.get(token.text, token.text)
            if token.kind == "string":
                piece = "''"
            elif token.kind == "quoted" or (token.kind == "word" and token.text not in KEYWORDS):
                piece = "_"
            elif token.text in ("#", "\\", "\0"):
                raise self.source.error(f"{token.text!r} has no meaning here.", token.start)
            self._token_at[offset] = token
            pieces.append(piece)
            offset += len(piece) + 1
        try:
            root = ast.parse(" ".join(pieces), mode="eval").body
        except SyntaxError as error:
            place = self._token_at.get((error.offset or 0) - 1, tokens[-1]).start
            raise self.source.error("This is not a valid expression.", place) from None
        for node in ast.walk(root):
            if isinstance(node, ast.Name):
                token = self._names[id(node)] = self._token_at[node.col_offset]
                node.id = token.text
            elif isinstance(node, ast.keyword) and node.arg:
                node.arg = self._token_at[node.col_offset].name
            elif isinstance(node, ast.Constant) and node.value == "":
                node.value = re.sub(r"""\\(["'\\])""", r"\1", self._token_at[node.col_offset].text[1:-1])
        return root

    def printed(self, node: ast.expr) -> str:
        """The text in a standard form, which names the factor. Call it last: it alters the tree."""
        return ast.unparse(_Bitwise().visit(node))

    def error(self, problem: str, node: ast.expr | ast.keyword) -> InputError:
        token = self._token_at.get(node.col_offset)
        return self.source.error(problem, token.start if token else self.start)

    def function(self, node: ast.expr) -> str | None:
        """The name of the function that the node calls, if it is a call."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return re.sub(r"^(np|numpy|math)\.", "", node.func.id)
        return None

    def arguments(self, call: ast.Call, *parameters: str) -> dict[str, ast.expr]:
        """The call's arguments by name. The first parameter is required."""
        usage = f"{self.function(call)}() takes: {', '.join(parameters)}."
        if len(call.args) > len(parameters):
            raise self.error(f"There are too many arguments. {usage}", call.args[len(parameters)])
        given = dict(zip(parameters, call.args, strict=False))
        for keyword in call.keywords:
            if keyword.arg not in parameters or keyword.arg in given:
                raise self.error(f"This argument is unknown or given twice. {usage}", keyword)
            given[keyword.arg] = keyword.value
        if parameters[0] not in given:
            raise self.error(f"An argument is missing. {usage}", call)
        return {k: v for k, v in given.items() if k == parameters[0] or getattr(v, "value", 0) is not None}

    def label(self, node: ast.expr) -> Any:
        """A string, number, True or False that is written out."""
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return -self.label(node.operand)
            case ast.Constant(str() as text):
                return text
            case ast.Constant(int() | float() as value) if abs(value) < 1e308:
                return value
        raise self.error("Expected a number, or text in quotes.", node)

    def number(self, node: ast.expr) -> float:
        if isinstance(value := self.label(node), str):
            raise self.error("Expected a number. Text can only be compared with a column.", node)
        return float(value)

    def limit(self, node: ast.expr) -> float:
        """A number, or inf with either sign."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -self.limit(node.operand)
        is_infinite = isinstance(node, ast.Name) and node.id.rpartition(".")[2].lower() == "inf"
        return math.inf if is_infinite else self.number(node)

    def whole(self, node: ast.expr, low: int, high: int) -> int:
        if not (value := self.number(node)).is_integer() or not low <= value <= high:
            raise self.error(f"Expected a whole number from {low} to {high}.", node)
        return int(value)

    def items(self, node: ast.expr) -> list[ast.expr]:
        """The items of [a, b], (a, b) or R's c(a, b). Anything else is a single item."""
        if isinstance(node, ast.Call) and self.function(node) == "c" and not node.keywords:
            return node.args
        return node.elts if isinstance(node, ast.List | ast.Tuple) else [node]

    def node(self, part: ast.expr, depth: int = 0) -> Node:
        """The tree for a part that gives one number a row. What is not listed here is refused."""
        if depth > MAX_NESTING:
            raise self.source.too_deep(self.start)
        depth += 1
        match part:
            case ast.Name():
                token = self._names[id(part)]
                return Input(self.source.column(token.name, token.start))
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return Constant(self.number(part))
            case ast.UnaryOp(operator, operand):
                inner = self.node(operand, depth)
                if isinstance(operator, ast.Not | ast.Invert):
                    return apply("not", inner)
                return apply("*", -1, inner) if isinstance(operator, ast.USub) else inner
            case ast.BinOp(_, operator) if type(operator) in OPERATORS:
                return self._arithmetic(part, depth)
            case ast.BoolOp(operator, values):
                return Apply(OPERATORS[type(operator)], tuple(self.node(value, depth) for value in values))
            case ast.Compare(left, operators, others):
                if not all(isinstance(middle, ast.Name) for middle in others[:-1]):
                    raise self.error("Join these comparisons with &.", part)
                steps = zip(operators, pairwise([left, *others]), strict=True)
                return _joined("and", [self._comparison(test, *pair, depth) for test, pair in steps])
            case ast.Call(ast.Name()):
                return self._call(part, depth)
        raise self.error("A formula allows only columns, numbers, arithmetic, comparisons and its functions.", part)

    def _arithmetic(self, part: ast.BinOp, depth: int) -> Node:
        symbol, operands = OPERATORS[type(part.op)], [part.right]
        # A long sum becomes one flat node, and so does not count as deep.
        while symbol in ("+", "-", "*") and isinstance(part.left, ast.BinOp):
            if type(part.left.op) is not type(part.op):
                break
            part = part.left
            operands.append(part.right)
        nodes = [self.node(operand, depth) for operand in (part.left, *reversed(operands))]
        return apply("floor", apply("/", *nodes)) if symbol == "//" else apply(symbol, *nodes)

    def _comparison(self, test: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Node:
        if isinstance(test, ast.Eq | ast.NotEq) and isinstance(left, ast.Constant):
            left, right = right, left
        is_text = isinstance(right, ast.Constant) and isinstance(right.value, str)
        if type(test) in OPERATORS and not is_text:
            return apply(OPERATORS[type(test)], self.node(left, depth), self.node(right, depth))
        column, labels = self.node(left, depth), [self.label(item) for item in self.items(right)]
        if not (isinstance(column, Input) and labels and isinstance(test, ast.Eq | ast.NotEq | ast.In | ast.NotIn)):
            raise self.error('Compare a column with levels like this: g == "a", or g in ["a", "b"].', left)
        found = _joined("or", [Is(column.name, x) if isinstance(x, str) else apply("==", column, x) for x in labels])
        return found if isinstance(test, ast.Eq | ast.In) else apply("not", found)

    def _call(self, call: ast.Call, depth: int) -> Node:
        name = self.function(call) or ""
        if name == "Q":  # How patsy quotes a name.
            return Input(self.source.column(str(self.label(self.arguments(call, "name")["name"])), self.start))
        if name in WHOLE_FACTORS:
            raise self.error(f"{name}() makes several columns, so it cannot stand inside an expression.", call)
        if name in INSTEAD:
            raise self.error(f"There is no function {name}(). {INSTEAD[name]}", call)
        if name not in FUNCTIONS:
            offered = suggestion(name, FUNCTIONS) or f" The functions are {', '.join(FUNCTIONS)}."
            raise self.error(f"There is no function {name}().{offered}", call)
        if name == "clip":
            return self._clip(call, depth)
        if name == "days":
            return self._days(call, depth)
        given = self.arguments(call, "x", *(["ddof"] if name == "scale" else []))
        x = self.node(given["x"], depth)
        if name == "scale":
            return apply(name, x, self.whole(given["ddof"], 0, 1) if "ddof" in given else 1)
        if name in LOG_BASES:
            return apply("/", apply("log", x), math.log(LOG_BASES[name]))
        return x if name == "I" else apply(name, x)

    def _clip(self, call: ast.Call, depth: int) -> Node:
        given = self.arguments(call, "x", "lo", "hi")
        x = apply("finite", self.node(given["x"], depth))
        low = self.limit(given["lo"]) if "lo" in given else -math.inf
        high = self.limit(given["hi"]) if "hi" in given else math.inf
        if low >= high or (low, high) == (-math.inf, math.inf):
            raise self.error("Give a lower limit, a higher one, or both: clip(x, 0, 100) or clip(x, None, 100).", call)
        x = apply("max", x, low) if low > -math.inf else x
        return apply("min", x, high) if high < math.inf else x

    def _days(self, call: ast.Call, depth: int) -> Node:
        given, ends = self.arguments(call, "a", "b"), list[Node]()
        for part in given["a"], given.get("b", call):
            if isinstance(part, ast.Name):
                ends.append(self.node(part, depth))
            elif isinstance(part, ast.Constant) and (day := plain_day(str(part.value))) is not None:
                ends.append(Constant(float(day)))
            else:
                raise self.error('days() takes two dates, each a column or such as "2024-03-31".', part)
        return apply("days", *ends)


def _joined(operation: str, tests: list[Node]) -> Node:
    return apply(operation, *tests) if len(tests) > 1 else tests[0]


class _Bitwise(ast.NodeTransformer):
    """Prints `and` and `or` as & and |, with the brackets that Python would need."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        result, *others = map(self.visit, node.values)
        for other in others:
            result = ast.BinOp(result, operator, other)
        return result
