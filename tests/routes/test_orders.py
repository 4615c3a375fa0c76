"""The order of a target's classes is the one that somebody chose, or the fit is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pyarrow import parquet

import logitkit as lk

X = np.linspace(-2, 2, 90)
RANKS = np.digitize(X + np.random.default_rng(0).logistic(size=90), [-1, 1])


def graded(labels, categories=None):
    return pd.DataFrame({"x": X, "y": pd.Categorical(np.take(labels, RANKS), categories, ordered=True)})


@pytest.fixture(scope="module")
def slope():
    return pytest.approx(lk.fit("y ~ x", {"x": X, "y": RANKS}, family="ordinal").coef["x"])


@pytest.mark.parametrize(
    "labels", [["low", "medium", "high"], ["L", "M", "H"], ["Bronze", "Silver", "Gold"], ["1", "2", "10"]]
)
def test_an_order_that_is_only_the_alphabets_is_refused(labels, slope):
    rows = graded(labels)
    for data in rows, pl.DataFrame({"x": X, "y": pl.Series(rows.y.tolist(), dtype=pl.Enum(sorted(labels)))}):
        with pytest.raises(lk.InputError, match=r"order of the alphabet.*--order"):
            lk.fit("y ~ x", data, family="ordinal")
        with pytest.raises(lk.InputError, match="order of the alphabet"):
            lk.OrdinalLogisticRegression().fit(X[:, None], data["y"])
    assert lk.fit("y ~ x", rows, family="ordinal", order=labels).coef["x"] == slope
    assert lk.fit("y ~ x", graded(labels, labels), family="ordinal").coef["x"] == slope


@pytest.mark.parametrize(
    "labels",
    [
        ["mild", "moderate", "severe"],
        ["Stage I", "Stage II", "Stage III"],
        ["A", "B", "C"],
        ["1 none", "2 some", "3 much"],
        ["0", "1-2", "3+"],
    ],
)
def test_an_alphabetical_order_that_the_labels_bear_out_stands(labels, slope):
    rows = graded(labels)
    assert lk.fit("y ~ x", rows, family="ordinal").coef["x"] == slope
    assert lk.OrdinalLogisticRegression(alpha=0).fit(rows[["x"]], rows.y).coef_[0, 0] == slope


@pytest.mark.parametrize("options", [{}, {"memory_limit": 1}])
def test_an_order_that_parquet_lost_is_refused(options, slope, tmp_path):
    graded(labels := [30, 20, 10], labels).to_parquet(file := tmp_path / "rows.parquet")
    with pytest.raises(lk.InputError, match=r"had an order, which the files.*--order"):
        lk.fit("y ~ x", file, family="ordinal", **options)
    with pytest.warns(lk.DataWarning, match="keep no order"):
        assert lk.fit("y ~ x", file, family="ordinal", order=labels, **options).coef["x"] == slope


def test_an_order_that_an_arrow_table_lost_in_parquet_is_refused(slope, tmp_path):
    graded(labels := [30, 20, 10], labels).to_parquet(file := tmp_path / "rows.parquet")
    with pytest.raises(lk.InputError, match=r"had an order.*--order"):
        lk.fit("y ~ x", parquet.read_table(file), family="ordinal")
    assert lk.fit("y ~ x", parquet.read_table(file), family="ordinal", order=labels).coef["x"] == slope


def test_an_order_that_partitions_disagree_on_is_refused():
    halves = [graded([30, 20, 10], order)[half::2] for half, order in enumerate([[30, 20, 10], [10, 20, 30]])]
    with pytest.raises(lk.InputError, match="had an order"):
        lk.fit(
            "y ~ x",
            dd.from_map(lambda half: halves[half], [0, 1], meta=halves[0], enforce_metadata=False),
            family="ordinal",
        )


@pytest.mark.filterwarnings("ignore:The files keep no order")
def test_a_lost_order_does_not_choose_the_event(tmp_path):
    graded(["well", "ill", "ill"], ["well", "ill"]).to_parquet(tmp_path, partition_cols=["y"])
    with pytest.raises(lk.InputError, match=r"had an order.*--event"):
        lk.fit("y ~ x", tmp_path)
    assert lk.fit("y ~ x", tmp_path, event="ill").coef["x"] > 0
