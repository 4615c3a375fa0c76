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
        lambda: (spread(X).persist(), TABLE.y),
        lambda: (spread(X).persist(), spread(TABLE.y, sort=False)),
        lambda: (spread(X).sort_values("z"), spread(TABLE.y)),
        lambda: (dd.from_pandas(X, npartitions=12).shuffle("z"), TABLE.y),
        lambda: (spread(X).sample(frac=1.0, random_state=0), spread(TABLE.y)),
        lambda: ((shuffled := spread(TABLE).shuffle("z"))[["x", "z"]], shuffled.y),
        lambda: (spread(X, sort=False).to_dask_array(lengths=True), da.from_array(TABLE.y.to_numpy())),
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
        lambda: (spread(X).persist(), TABLE.y.to_numpy()),
        lambda: (spread(X).to_dask_array(lengths=True), TABLE.y.to_numpy()),
        lambda: (spread(X, sort=False).sort_values("z"), TABLE.y.to_numpy()),
        lambda: (spread(X.assign(key=X.z).sort_index()).set_index("key"), TABLE.y.sort_index()),
        lambda: (X.to_numpy(), spread(TABLE.y).persist()),
        lambda: (spread(X).to_dask_array(lengths=True), TABLE.y),
        lambda: (spread(X.set_axis(X.index // 2)), TABLE.y.set_axis(X.index // 2)),
        lambda: (X.to_numpy(), spread(TABLE.y)),
    ],
)
def test_rows_that_may_be_out_of_step_are_refused(given):
    with pytest.raises(lk.InputError, match=r"X and y cannot be paired.*sort=False"):
        lk.LogisticRegression().fit(*given())


@pytest.mark.parametrize("estimator", [lk.GaussianClassifier, lk.GradientDescentClassifier])
def test_an_estimator_that_cannot_pair_rows_takes_no_dask_y(estimator):
    with pytest.raises(lk.InputError, match="y is a Dask collection"):
        estimator().fit(X, spread(TABLE.y))


@pytest.mark.parametrize("step", ["shuffle", "sort_values", "set_index"])
def test_a_step_whose_order_varies_between_runs_is_run_once(step):
    table = getattr(dd.from_pandas(TABLE.assign(key=TABLE.index % 7), npartitions=12), step)("key")
    fit = lk.LogisticRegression().fit(X, TABLE.y, offset=TABLE["shift"])
    found = fit.score(table[["x", "z"]], table.y, table.w, table["shift"])
    assert found == pytest.approx(fit.score(X, TABLE.y, TABLE.w, TABLE["shift"]))
    logits = fit.decision_function(table[["x", "z"]], table["shift"]).compute()
    np.testing.assert_allclose(np.sort(logits), np.sort(fit.decision_function(X, TABLE["shift"])))
