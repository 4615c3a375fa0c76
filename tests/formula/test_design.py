import pickle
import subprocess
import sys

import numpy as np
import pytest

from logitkit.data.table import Categories
from logitkit.formula.design import PlainColumn, plain_design
from logitkit.matrices.parts import Codes, to_array
from logitkit.runtime.errors import InputError
from tests.formula.designs import design_of, matrix_of, mixed_columns, table_of

COLUMNS = mixed_columns()
TABLE = table_of(**COLUMNS)


def test_categories_stay_codes_and_numbers_are_not_copied():
    x, a, b, both, sloped = design_of("x + a * b + a:x", TABLE).encode(TABLE).parts
    assert x is TABLE.columns["x"].values is sloped.values
    assert all(isinstance(part, Codes) for part in (a, b, both, sloped))


def test_terms_tell_what_they_contain_and_which_level_each_column_is():
    a, x, both, sloped = design_of("a + x + a:b + x:a", TABLE).terms
    assert [both.contains(term) for term in (a, x, both, sloped)] == [True, False, False, False]
    assert (a.levels, x.levels) == ([{"a": "q"}, {"a": "r"}], [{}])
    assert both.levels == [{"a": level, "b": "v"} for level in "pqr"]


def test_a_category_with_one_level_has_no_columns():
    table = table_of(g=["a", "a"], x=[1, 2])
    design = design_of("g * x", table)
    assert (design.names, matrix_of(design, table).tolist()) == (("x",), [[1], [2]])


def test_rows_with_a_missing_input_are_kept_and_marked():
    design = design_of("log(x) * a + ns(x, 2) + C(x > 1)", TABLE)
    table = table_of(x=[1, np.nan, -1, 2], a=["p", "new", None, "r"])
    encoded = design.encode(table)
    assert encoded.valid.tolist() == [True, False, False, True]
    np.testing.assert_array_equal(matrix_of(design, table)[[0, 3]], matrix_of(design, table.take(encoded.valid)))
    assert matrix_of(design, table.take(slice(0))).shape == (0, len(design.names))


def test_an_unseen_level_is_an_error_the_reference_or_not_valid():
    design, table = design_of("0 + a", TABLE, reference={"a": "q"}), table_of(a=["r", "s"])
    with pytest.raises(InputError, match='Column "a" has the level "s" at row 2'):
        design.encode(table)
    assert matrix_of(design, table, unseen="reference").tolist() == [[0, 0, 1], [0, 1, 0]]
    assert design.encode(table, unseen="nan").valid.tolist() == [True, False]
    assert design.encode(table.take(slice(1))).valid.all()
    with pytest.raises(InputError, match="unseen must be"):
        design.encode(table, unseen="drop")


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["1", "2"], [2.0, 1.0]),
        (Categories(np.array([0, 1]), (1, 2)), ["2.0", "1"]),
        ([False, True], ["TRUE", "false"]),
        (["no", "yes"], [1, 0]),
        (["07", "7"], ["7", "07"]),
    ],
)
def test_levels_match_however_they_arrive(trained, given):
    table = table_of(g=trained)
    design = design_of(f"g + I(g == {table.columns['g'].levels[1]!r})", table)
    assert matrix_of(design, table_of(g=given)).tolist() == [[1, 1], [0, 0]]
    assert matrix_of(design, table_of(g=given[1:])).tolist() == [[0, 0]]


def test_a_label_that_could_be_either_of_two_levels_is_unseen():
    with pytest.raises(InputError, match='the level "7"'):
        design_of("g", table_of(g=["007", "07"])).encode(table_of(g=[7]))


@pytest.mark.parametrize(
    ("terms", "x", "message"),
    [
        ("log(x)", 0, r"log\(x\) is infinite at row 2, where x is 0"),
        ("I(sqrt(x) > 1)", -1, "undefined at row 2, where x is -1"),
        ("x", np.inf, "x is infinite at row 2"),
        ("x:I(x + 1)", 1e200, "infinite at row 2"),
        ("ns(x, 2)", np.inf, "at row 2, where x is inf"),
    ],
)
def test_a_value_that_is_not_finite_names_the_term_and_row(terms, x, message):
    with pytest.raises(InputError, match=message):
        design_of(terms, TABLE).encode(table_of(x=[1, x]))


def test_a_caller_that_checks_is_trusted_only_with_columns_passed_through():
    design = design_of("x + exp(z)", TABLE)
    assert design.encode(table_of(x=[np.inf, 1], z=[0, np.nan]), caller_checks=True).valid.tolist() == [True, False]
    with pytest.raises(InputError, match="exp"):
        design.encode(table_of(x=[1], z=[1000]), caller_checks=True)


def test_a_column_that_is_absent_or_no_longer_numeric_is_named():
    design = design_of("x", TABLE)
    with pytest.raises(InputError, match=r'no column "x".*Did you mean "X"'):
        design.encode(table_of(X=[1]))
    with pytest.raises(InputError, match='row 2 has "n/a"'):
        design.encode(table_of(x=[None, "n/a"]))


@pytest.mark.parametrize(
    "terms",
    [
        "x * z * a + b + x:log(x)",
        "log(x) + log1p(x) + exp(-x * z) + sqrt(x) + abs(x - 2) + log2(x)",
        "I(z / x / x) + I(x ** z) + I(z ** 2 - x - x) + I(x * x * x) + I((x > 2) * x) + C(x > 2) + I(x // 1)",
        "scale(x) + center(x ** 2) + poly(x, 3) + poly(x, z, degree=3) + unit(x, z)",
        "ns(log(x), 4):a + b:bs(x, 5) + bs(x, 2, degree=1, upper_bound=2)",
    ],
)
def test_derivative_agrees_with_central_differences(terms):
    design, step = design_of(terms, TABLE), 1e-6
    wider = COLUMNS | {"x": np.linspace(0.21, 4.3, 60)}
    above, below = (matrix_of(design, table_of(**wider | {"x": wider["x"] + h})) for h in (step, -step))
    exact = to_array(design.derivative(table_of(**wider), "x"), 60)
    np.testing.assert_allclose(exact, (above - below) / (2 * step), rtol=1e-7, atol=1e-8)


def test_derivative_at_zero_is_exact_or_refused():
    table = table_of(x=[0, 4], z=[0, 0])
    slopes = to_array(design_of("I(x ** 2) + sqrt(z) + unit(x, z)", table).derivative(table, "x"), 2)
    assert slopes[:, :2].tolist() == [[0, 0], [8, 0]]
    with pytest.raises(InputError, match=r"slope of sqrt\(x\) is infinite at row 1"):
        design_of("sqrt(x)", table).derivative(table, "x")
    with pytest.raises(InputError, match='no numeric column "a"'):
        design_of("a", TABLE).derivative(TABLE, "a")


def test_values_far_outside_the_training_range_are_counted():
    design = design_of("x + z", table_of(x=[0, 10], z=[0, 1]))
    assert design.count_far_outside(table_of(x=[-6, -4, 14, 16, np.nan], z=[0] * 5)) == {"x": 2}


def test_a_plain_design_codes_as_asked():
    design = plain_design(["x", PlainColumn("a", ["q", "p"]), PlainColumn("b", [1.0, 2.0], full=True)])
    table = table_of(x=[5, 1e9], a=["p", "q"], b=[2, 1])
    assert design.names == ("x", "a[T.p]", "b[1]", "b[2]")
    assert matrix_of(design, table).tolist() == [[5, 1, 0, 1], [1e9, 0, 1, 0]]
    assert design.count_far_outside(table) == {}


def test_an_unpickled_design_encodes_with_numpy_alone():
    design = design_of("a * ns(x, 3) + poly(z, 2) + C(k)", TABLE)
    script = (
        "import pickle, sys; design, table = pickle.load(sys.stdin.buffer); design.encode(table); "
        "print(*{'formulaic', 'pandas', 'numba', 'scipy', 'polars'} & set(sys.modules))"
    )
    sent = pickle.dumps((design, TABLE))
    assert not subprocess.run(
        [sys.executable, "-c", script], input=sent, capture_output=True, check=True
    ).stdout.strip()
    assert pickle.loads(sent)[0] == design
