import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from logitkit.runtime.errors import InputError
from tests.formula.designs import design_of, matrix_of, mixed_columns, table_of

COLUMNS = mixed_columns() | {"my col": np.arange(60) % 7, "年龄": np.arange(60.0) % 5}
TABLE, FRAME = table_of(**COLUMNS), pd.DataFrame(COLUMNS)


def assert_same_as_formulaic(terms):
    expected = formulaic.model_matrix(terms, FRAME)
    design = design_of(terms, TABLE)
    assert ["Intercept"] * design.intercept + list(design.names) == list(expected.columns)
    wanted = expected.to_numpy(float)[:, int(design.intercept) :]
    np.testing.assert_allclose(matrix_of(design, TABLE), wanted, rtol=1e-11, atol=1e-13)
    spec = expected.model_spec
    assert [term.name for term in design.terms] == [str(term) for term in spec.terms if str(term) != "1"]
    for term, (_, _, names) in zip(design.terms, spec.structure[int(design.intercept) :], strict=True):
        assert list(design.names[term.columns]) == list(names)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        ".",
        ". - x + a:z",
        "0 + a + b",
        "a + b - 1",
        "-1 + x",
        "a:b",
        "a:b:c",
        "0 + a:b:c",
        "a + a:b:c + x:b",
        "x:a + a",
        "(a + b + x)**2",
        "(a + b + x + c)^3 - a:b",
        "a / x / b",
        "(a + b) / x",
        "x %in% a",
        "C(k) * x",
        "Q('a') + I(b)",
        "C(k, levels=[10, 1, 2])",
        "C(a, Treatment('q')) + C(b, contr.treatment(base=\"v\"))",
        'C(a, Treatment(reference="r")):b',
        "log(x) * z + I(z**2) + np.log1p(x) + exp( z ) + np.sqrt(x) + abs(z) + log10(x)",
        "I(x>2) + I((x > 1) & (z < 0) | (k == 2)) + I(a == 'q') + I(-x/2 - z - 1) + I(k // 3) + {x+1}",
        "C(x > 2) + I(~(z > 0))",
        "center(x) + scale(z) + scale(x, ddof=0) + scale(log(x)) + I(center(z) ** 2)",
        "poly(x, 3) + poly(z, degree=2, raw=True) + poly(scale(x), 1)",
        "bs(x, df=5) + bs(z, knots=[0], degree=2)",
        "poly(x, 2):a + b:poly(z, 2) + b:poly(x, 2):c:bs(z, df=3):a",
        "`my col` * a + exp(`my col`) + C(`my col`) + 年龄 + exp(`年龄`) + Q('my col')",
    ],
)
def test_names_order_and_values(terms):
    assert_same_as_formulaic(terms)


FACTORS = st.sampled_from(["a", "b", "c", "C(k)", "x", "log(x)", "poly(z, 2)"])
SUMS = st.recursive(
    FACTORS,
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+*:-"), inner),
        st.builds("({}) {} ({})".format, inner, st.sampled_from("+*:"), inner),
        st.builds("{} / ({})".format, FACTORS, inner),
        st.builds("({} + {})**{}".format, inner, inner, st.integers(1, 3)),
    ),
    max_leaves=5,
)


def is_meant_as_arithmetic(terms):
    """We refuse x * x and the removal of an absent term, which formulaic passes over."""
    try:
        design_of(terms, TABLE)
    except InputError as refusal:
        return "Between terms" in str(refusal)
    return False


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.lists(SUMS, min_size=1, max_size=3), st.sampled_from(["", "0 + "]))
def test_any_mix_of_operators(sums, start):
    terms = start + " + ".join(sums)
    assume(len(formulaic.Formula(terms)) and not is_meant_as_arithmetic(terms))
    assert_same_as_formulaic(terms)


def test_nothing_left_is_refused():
    with pytest.raises(InputError, match="no terms"):
        design_of("0 + x - x", TABLE)
