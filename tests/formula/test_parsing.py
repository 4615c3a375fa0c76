import contextlib
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitkit.formula.parsing import parse, parse_target, quote, response
from logitkit.runtime.errors import InputError
from tests.formula.designs import design_of, learn, learnt_matrix, matrix_of, mixed_columns, table_of

NAMES = ["y", "age", "dose", "arm", "w", "body mass", "rate (%)", "2019"]


def test_dot_leaves_out_the_target_and_reserved_columns():
    formula = parse("I(y > dose) ~ . - `2019` - `rate (%)`", NAMES, reserved=["w"])
    assert (formula.target, formula.intercept) == ("I(y > dose)", True)
    assert formula.columns == ("y", "dose", "age", "arm", "body mass")


def test_categorical_lists_columns_used_only_directly_inside_c():
    assert parse("y ~ C(arm) * C(age) + log(age) + C(dose > 1)", NAMES).categorical == ("arm",)


def test_a_comparison_as_target_is_missing_where_its_input_is():
    table = table_of(delay=[20, np.nan, 3], state=["late", "ok", None])
    for text, codes in [("I(delay > 15) ~ 1", [1, -1, 0]), ("I(state == 'ok') ~ 1", [0, 1, -1])]:
        alone = response(parse_target(text, table.columns), table)
        for column in (parse(text, table.columns).response(table), alone):
            assert (column.codes.tolist(), column.levels) == (codes, (False, True))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", [1, 4, 9]),
        ("I(x^2 + 1)", [2, 5, 10]),
        ("I(-x^(1 + 1))", [-1, -4, -9]),
        ("I(x > 1 & x < 3)", [0, 1, 0]),
        ("I(x == 1 | g == 'c')", [1, 0, 1]),
        ("I(1 < x <= 3)", [0, 1, 1]),
        ("I(g in ['a', 'c'])", [1, 0, 1]),
        ('I(g %in% c("b)"))', [0, 1, 0]),
        ("I('a' != g)", [0, 1, 1]),
        ("I(x not in (1, 2))", [0, 0, 1]),
        ("I(flag * x)", [1, 0, 3]),
        ("I(!flag)", [0, 1, 0]),
        ("I(flag == TRUE)", [1, 0, 1]),
        ("I((x > 1) + (x > 2))", [0, 1, 2]),
        ("I(" + " + ".join(["x"] * 100) + ")", [100, 200, 300]),
    ],
)
def test_expressions_mean_what_r_and_python_users_intend(term, expected):
    table = table_of(x=[1, 2, 3], g=["a", "b)", "c"], flag=[True, False, True])
    assert learnt_matrix(term, table)[:, 0].tolist() == expected


def test_names_that_need_no_backticks():
    table = table_of(**{name: [0.0, 1.0] for name in ["Sepal.Length", "class", "आयु", "ﬁt", "log"]})
    design = design_of("exp(Sepal.Length) + exp(class) + exp(आयु) + exp(ﬁt) + log", table)
    assert list(design.variables) == list(table.columns)
    assert design.names == ("exp(Sepal.Length)", "exp(class)", "exp(आयु)", "exp(ﬁt)", "log")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.text() | st.text("`'\"\\ ~.(1a") | st.sampled_from(["in", "True", "None", "."]))
def test_quote_writes_any_name(name):
    formula = parse(f"{quote(name)} ~ other", [name, "other"])
    assert formula.target == name
    formula = parse(f"target ~ {quote(name)} + log({quote(name)})", [name, "target"])
    assert formula.columns == ("target", name)
    assert [factor.name for factor in formula.factors] == [name, f"log({quote(name)})"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ agee", 'no column "agee". Did you mean "age"?'),
        ("y ~ log(Dose)", 'Did you mean "dose"?'),
        ("y ~ age + body mass", "in backticks: `body mass`"),
        ("y ~ log(body mass)", "in backticks: `body mass`"),
        ("body mass ~ age", "in backticks: `body mass`"),
        ("y ~ rate (%)", "in backticks: `rate (%)`"),
        ("y ~ 2019", "in backticks: `2019`"),
        ("y ~ age + * dose", "character 11. A term is missing before"),
        ("y ~ age dose", "\n    y ~ age dose\n            ^"),
        ("y ~ age +", "A term is missing"),
        ("y ~ log(age", "character 8. This bracket is never closed"),
        ("y ~ age)", "closes nothing"),
        ("y ~ `age", "quote is never closed"),
        ("y ~ I(age +* 2)", "character 12"),
        ("age + dose", 'then "~"'),
        ("", 'then "~"'),
        ("y + age ~ dose", "one column"),
        ("y ~ age + y", "also among the terms"),
        ("y ~ age + 1 | arm", "Write a random effect in brackets"),
        ("y ~ age > 3", "inside I()"),
        ("y ~ 2 * age", "A number is not a term"),
        ("y ~ (age + dose)**age", "whole number"),
        ("y ~ (age + dose)**0", "character"),
        ("y ~ sqr(age)", 'Did you mean "sqrt"?'),
        ("y ~ offset(age)", "offset option"),
        ("cbind(y, w) ~ age", "trials option"),
        ("scale(y) ~ age", "target cannot use"),
        ("y ~ log(poly(age, 2))", "cannot stand inside"),
        ("y ~ C(arm, Sum)", "one reference"),
        ("y ~ ns(age, dof=3)", "takes: x, df, knots"),
        ("y ~ bs(age, df=2)", "from 3 to"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ I(age[0])", "allows only"),
        ("y ~ I(age).real", "operator"),
        ("y ~ print('hello')", "no function print"),
        ("y ~ I((lambda: 1)())", "Cannot read"),
        (None, "must be text"),
    ],
)
def test_mistakes_are_named_and_placed(text, message):
    with pytest.raises(InputError) as caught:
        parse(text, NAMES)
    assert message in str(caught.value)


LETTERS = list(string.ascii_lowercase)
WIDE = [f"x{i}" for i in range(20_000)]
PAST_LIMITS = {
    "power": (f"({'+'.join(LETTERS)})**20", "too many terms"),
    "pairs": ("(.)**2", "too many terms"),
    "order": ("*".join(LETTERS), "more than 8 factors"),
    "length": ("a+" * 100_000 + "a", "limit is 200,000"),
    "brackets": ("(" * 500 + "a" + ")" * 500, "nests more than"),
    "signs": ("I(" + "-" * 50_000 + "a)", "nests more than"),
    "powers": ("I(" + "a**" * 100 + "a)", "nests more than"),
    "products": (f"poly({', '.join(LETTERS)}, degree=9)", "more than 5,000 columns"),
    "knots": ("ns(a, 1e9)", "from 1 to 101"),
}


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_a_formula_past_a_limit_is_refused(limit):
    terms, message = PAST_LIMITS[limit]
    with pytest.raises(InputError, match=message):
        parse(f"target ~ {terms}", ["target", *LETTERS, *WIDE])


def test_wide_formulas_and_high_powers_of_short_sums_are_within_the_limits():
    assert len(parse("y ~ .", ["y", *WIDE]).terms) == 20_000
    assert len(parse("y ~ " + " + ".join(WIDE[:5000]), ["y", *WIDE]).terms) == 5000
    assert len(parse("y ~ (a + b + c)**999999999", LETTERS).terms) == 7


WORDS = [*"xzkab()()[]{}+-*/:^,,=<>&|!~.01`'\"\\#%; ", "**", "==", " in ", "2", "1e999", "0.5", "'p'", "None", "²"]
WORDS += ["I(", "C(", "log(", "poly(", "ns(", "bs(", "unit(", "scale(", "Q(", "df=", "knots=", "levels=", "raw="]
ARGUMENTS = st.recursive(
    st.sampled_from(["x", "z", "k", "a", "0", "2", "-1", "'p'", "''", "True", "None", "[]", "[1, 2]"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "/", "^", "==", "<", "&", "in"]), inner),
        st.builds(
            "{}{})".format,
            st.sampled_from([word for word in WORDS if word[1:].endswith("(")]),
            st.lists(
                st.builds(str.__add__, st.sampled_from(["", "", "", "df=", "knots=", "x="]), inner), max_size=3
            ).map(", ".join),
        ),
    ),
    max_leaves=5,
)
TABLE = table_of(y=np.arange(60), **mixed_columns())


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=10).map("".join) | ARGUMENTS | st.text(), st.booleans())
def test_any_text_gives_a_finite_design_or_an_input_error(text, as_target):
    with contextlib.suppress(InputError):
        formula = parse(f"{text} ~ c" if as_target else f"y ~ {text}", TABLE.columns)
        assert len(formula.response(TABLE).missing()) == 60
        assert np.isfinite(matrix_of(learn(formula, lambda work: work(TABLE)), TABLE)).all()
