from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitkit.data.table import Categories
from logitkit.formula.design import CategoryVariable, NumberVariable
from logitkit.formula.parsing import parse
from logitkit.formula.scan import measure
from logitkit.runtime.errors import InputError
from tests.formula.designs import design_of, learn, learnt_matrix, matrix_of, mixed_columns, table_of

COLUMNS = mixed_columns()
TABLE = table_of(**COLUMNS)
TERMS = "a * scale(x) + C(k) + poly(z, 4) + ns(x, 4) + bs(center(z), 5) + poly(k, 2) + C(z > 1)"


def rows(chosen):
    """A table of these rows that knows only its own levels."""
    return table_of(**{name: values[chosen] for name, values in COLUMNS.items()})


def assert_same_design(got, expected):
    assert got.names == expected.names
    np.testing.assert_allclose(matrix_of(got, TABLE), matrix_of(expected, TABLE), rtol=1e-10, atol=1e-11)
    assert got.variables["a"] == expected.variables["a"]
    assert astuple(got.variables["x"])[:4] == pytest.approx(astuple(expected.variables["x"])[:4], rel=1e-14)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 60), max_size=12))
def test_any_split_into_tables_gives_the_same_design(cuts):
    pieces = np.split(np.argsort(COLUMNS["a"])[::-1], sorted(cuts))
    assert_same_design(design_of(TERMS, *map(rows, pieces)), design_of(TERMS, TABLE))


def test_frequency_weights_give_the_design_of_repeated_rows():
    counts = np.random.default_rng(3).integers(0, 4, 60)
    weighted = design_of(TERMS, table_of(**COLUMNS, w=counts), weights="w")
    assert_same_design(weighted, design_of(TERMS, rows(np.repeat(np.arange(60), counts))))


def test_equal_small_weights_change_no_knot_or_scale():
    weighted = learnt_matrix("scale(x) + ns(x, 4)", table_of(**COLUMNS, w=np.full(60, 1e-3)), weights="w")
    np.testing.assert_allclose(weighted, learnt_matrix("scale(x) + ns(x, 4)", TABLE), atol=1e-12)


@pytest.mark.parametrize(
    ("terms", "n_scans"),
    [("a * scale(log(x)) + C(k) + ns(x, 3) + poly(z, 2)", 1), ("ns(scale(x), 3)", 2), ("ns(scale(center(x)^2))", 3)],
)
def test_only_nesting_costs_another_scan(terms, n_scans):
    scans = []
    learn(parse(f"b ~ {terms}", TABLE.columns), lambda work: scans.append(work) or work(TABLE))
    assert len(scans) == n_scans


def test_knots_are_exact_for_one_table_and_close_in_rank_for_many():
    x = np.sort(np.random.default_rng(4).lognormal(size=300_000))

    def knots(pieces):
        return design_of("ns(x, 4)", *(table_of(x=piece) for piece in pieces)).factors[0].nodes[0].breaks

    quartiles = np.linspace(0, 1, 5)
    np.testing.assert_allclose(knots([x]), np.quantile(x, quartiles), rtol=1e-14)
    merged = knots(np.array_split(x, 20))
    assert (merged[0], merged[-1]) == (x[0], x[-1])
    np.testing.assert_allclose(np.searchsorted(x, merged) / len(x), quartiles, atol=1e-4)


def test_a_large_mean_does_not_disturb_the_merged_spread():
    design = design_of("scale(x)", table_of(x=[1e15 - 2]), table_of(x=[1e15, 1e15 + 2]))
    assert matrix_of(design, table_of(x=[1e15 + 4])).item() == 2


def test_variables_describe_the_training_rows():
    declared = Categories(np.array([3, 0, 3, 2]), ("low", "unused", "mid", "high"), declared_order=True)
    design = design_of("x + g + C(k)", table_of(x=[1, 2, 3, 10], g=declared, k=[10, 2.0, 0.5, 2]))
    assert design.variables == {
        "x": NumberVariable(1, 10, 4),
        "g": CategoryVariable(("low", "mid", "high"), "low", (1, 1, 2)),
        "k": CategoryVariable((0.5, 2, 10), 0.5, (1, 2, 1)),
    }
    assert design.names[-2:] == ("C(k)[T.2]", "C(k)[T.10]")
    assert (list(design.variables), list(design.levels)) == (["x", "g", "k"], ["g", "k"])


def test_reference_comes_from_the_option_or_the_formula():
    design = design_of("a + C(k) + C(c, reference='g')", TABLE, reference={"a": "q", "k": "10"})
    assert design.names[:4] == ("a[T.p]", "a[T.r]", "C(k)[T.1]", "C(k)[T.2]")
    assert [variable.reference for variable in design.variables.values()] == ["q", 10, "g"]


@pytest.mark.parametrize(
    ("terms", "reference", "message"),
    [
        ("a", {"a": "s"}, 'no level "s" in the rows used. The levels are "p", "q", "r"'),
        ("a", {"A": "p"}, 'Did you mean "a"'),
        ("k", {"k": 2}, r"inside C\(\)"),
        ("a", "p", "must map columns to levels"),
        ("C(a, Treatment('s'))", None, 'no level "s"'),
        ("C(a, Treatment('q'))", {"a": "r"}, "two different reference levels"),
        ("C(a, levels=['q', 'p'])", None, 'lack "r"'),
        ("log(a)", None, '"a" holds categories'),
        ("I(a + 1)", None, '"a" holds categories'),
        ("poly(a, 2)", None, '"a" holds categories'),
        ("I(a == 's')", None, 'no level "s"'),
        ("I(x == 'p')", None, "numeric column"),
        ("scale(log(z))", None, r"scale\(log\(z\)\) is undefined at row \d+, where z is -"),
        ("unit(x, x)", None, "both be named"),
    ],
)
def test_requests_that_the_data_cannot_meet(terms, reference, message):
    with pytest.raises(InputError, match=message):
        design_of(terms, TABLE, reference=reference)


@pytest.mark.parametrize("terms", ["x", "C(x)"])
def test_infinity_is_refused_with_its_row(terms):
    with pytest.raises(InputError, match="x is infinite at row 2"):
        design_of(terms, table_of(x=[1, -np.inf, 3]))


def test_no_rows_and_a_column_that_changes_type_are_refused():
    with pytest.raises(InputError, match="no rows"):
        design_of("x", TABLE.take(slice(0)))
    with pytest.raises(InputError, match="numbers in one part"):
        design_of("x", table_of(x=[1]), table_of(x=["a"]))


def test_too_many_levels_or_columns_are_refused():
    with pytest.raises(InputError, match="more than 50,000 levels"):
        design_of("C(x)", table_of(x=np.arange(50_001)))
    with pytest.raises(InputError, match="limit is 100,000"):
        design_of("C(x):C(z)", table_of(x=np.arange(5000), z=np.arange(5000)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("chosen", [range(7), [5, 1, 2, 6, 2], [3]])
def test_extents_of_views_in_any_layout(order, chosen):
    rng = np.random.default_rng(5)
    array, weights = np.asarray(rng.uniform(1, 2, (30_011, 7)), order=order), rng.random(30_011)
    extents = measure([array[:, j] for j in chosen], weights)
    np.testing.assert_array_equal(extents.low, array.min(axis=0)[chosen])
    np.testing.assert_array_equal(extents.high, array.max(axis=0)[chosen])
    np.testing.assert_allclose(extents.total, (weights @ array)[chosen], rtol=1e-13)
