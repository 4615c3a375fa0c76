"""`from_pandas` sorts a shuffled table, and y, the weights and the offset must stay with their rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import rows

TABLE = rows()[["x", "z", "y", "w", "shift"]].assign(y=lambda t: 1 * (t.y == "yes")).sample(frac=1, random_state=0)
X = TABLE[["x", "z"]]


def spread(values, **options):
    return dd.from_pandas(values, npartitions=2, **options)


def test_pandas_values_follow_the_rows_that_dask_sorted():
    given = TABLE.y, TABLE.w, TABLE["shift"]
    found, wanted = lk.LogisticRegression().fit(spread(X), *given), lk.LogisticRegression().fit(X, *given)
    np.testing.assert_allclose(found.coef_, wanted.coef_, rtol=1e-6)
    assert wanted.score(spread(X), *given) == pytest.approx(wanted.score(X, *given))
    logits = pd.Series(wanted.decision_function(X, TABLE["shift"]), X.index)
    np.testing.assert_allclose(wanted.decision_function(spread(X), TABLE["shift"]).compute(), logits.sort_index())


@pytest.mark.parametrize(
    "given",
    [
        lambda: (X, spread(TABLE.y)),
        lambda: (spread(X), spread(TABLE.y)),
        lambda: (spread(X), spread(TABLE.y, sort=False)),
        lambda: (spread(X, sort=False), TABLE.y),
        lambda: (spread(X, sort=False), TABLE.y.to_numpy()),
        lambda: (spread(X).to_dask_array(lengths=True), spread(TABLE.y)),
        lambda: (da.from_array(X.to_numpy(), chunks=120), TABLE.y),
        lambda: (spread(X.set_axis([*range(120)] * 2), sort=False), TABLE.y.reset_index(drop=True)),
    ],
)
def test_rows_that_can_be_paired_are(given):
    found, wanted = lk.LogisticRegression().fit(*given()), lk.LogisticRegression().fit(X, TABLE.y)
    np.testing.assert_allclose(found.coef_, wanted.coef_, rtol=1e-6)


@pytest.mark.parametrize(
    "given",
    [
        lambda: (spread(X), TABLE.y.to_numpy()),
        lambda: (spread(X), da.from_array(TABLE.y.to_numpy())),
        lambda: (spread(X).persist(), TABLE.y),
        lambda: (spread(X).to_dask_array(lengths=True), TABLE.y),
        lambda: (spread(X.set_axis(X.index // 2)), TABLE.y.set_axis(X.index // 2)),
        lambda: (X.to_numpy(), spread(TABLE.y)),
    ],
)
def test_rows_that_may_be_out_of_step_are_refused(given):
    with pytest.raises(lk.InputError, match=r"X and y cannot be paired.*sort=False"):
        lk.LogisticRegression().fit(*given())
