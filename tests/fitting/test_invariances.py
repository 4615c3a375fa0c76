"""What must leave an unpenalised fit's predictions as they are."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import logitkit as lk

FORMULA = "y ~ a + b + g"
quick = settings(max_examples=25)


@st.composite
def tables(draw):
    """Every class occurs at the corners of every group, so that no draw is separated."""
    rng, classes = np.random.default_rng(draw(st.integers(0, 2**16))), draw(st.sampled_from([2, 3]))
    n = draw(st.sampled_from([40, 300, 9000]))
    a, b = rng.standard_normal((2, n))
    y = np.argmax(np.outer(a - b / 2, range(classes)) + rng.gumbel(size=(n, classes)), axis=1)
    drawn = pd.DataFrame({"a": a, "b": b, "g": rng.choice(list("pqrstuvw"), n), "y": y})
    corners = pd.MultiIndex.from_product([[-1, 1], [-1, 1], list("pqrstuvw"), range(classes)], names=list(drawn))
    return pd.concat([drawn, corners.to_frame()], ignore_index=True)


def predicted(table, rows=None, **options):
    return lk.fit(FORMULA, table, **options).predict_proba(table if rows is None else rows)


@quick
@given(tables(), st.integers(-12, 12), st.sampled_from([-1, 1]))
def test_rescaling_a_column(table, power, sign):
    rescaled = table.assign(a=table.a * sign * 10.0**power)
    np.testing.assert_allclose(predicted(rescaled), predicted(table), atol=1e-9)


@quick
@given(tables(), st.integers(-(2**20), 2**20))
def test_shifting_a_column(table, shift):
    shifted = table.assign(a=table.a + shift)
    np.testing.assert_allclose(predicted(shifted), predicted(table), atol=1e-8)


@quick
@given(tables(), st.integers(0, 100))
def test_shuffling_the_rows(table, seed):
    shuffled = table.sample(frac=1, random_state=seed)
    np.testing.assert_allclose(predicted(shuffled, table), predicted(table), atol=1e-9)


@quick
@given(tables(), st.integers(1, 7), st.sampled_from(["model", "HC0", "HC1", "HC3"]))
def test_a_weight_of_two_is_a_repeated_row(table, every, cov):
    twice = table.index % every == 0
    weighted = lk.fit(FORMULA, table.assign(w=1 + twice), weights="w", cov=cov)
    repeated = lk.fit(FORMULA, pd.concat([table, table[twice]]), cov=cov)
    np.testing.assert_allclose(weighted.predict_proba(table), repeated.predict_proba(table), atol=1e-9)
    np.testing.assert_allclose(weighted.std_err, repeated.std_err, rtol=1e-7)
    np.testing.assert_allclose(weighted.bic, repeated.bic, rtol=1e-12)


@quick
@given(tables(), st.sampled_from([0, 0.5]))
def test_a_penalised_fit_to_a_column_of_timestamps(table, l1_ratio):
    near = table.assign(a=np.rint(100 * table.a))
    far, options = near.assign(a=near.a + 2.0**40), {"alpha": 2, "l1_ratio": l1_ratio}
    np.testing.assert_allclose(
        lk.fit(FORMULA, far, **options).coef[1:], lk.fit(FORMULA, near, **options).coef[1:], 1e-7
    )
