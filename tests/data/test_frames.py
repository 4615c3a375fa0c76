import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from logitkit.data.cells.vocabulary import level_key
from logitkit.data.reading import open_table
from logitkit.runtime.errors import InputError

MAKERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "objects": lambda data: pd.DataFrame(data, dtype=object),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "arrow-backed": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
}
every_library = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def column(data, kind=None):
    return open_table(data).read(["a"], {"a": kind} if kind else None).columns["a"]


@every_library
@pytest.mark.parametrize("values", [[1, None, 3], [1.0, None, 3.0], [Decimal(1), None, Decimal(3)]])
def test_numbers_are_floats_with_nan_for_missing(make, values):
    np.testing.assert_array_equal(column(make({"a": values})).values, [1, np.nan, 3])


@every_library
@pytest.mark.parametrize(
    ("values", "kind", "levels"),
    [
        (["b", None, "NA"], None, ("NA", "b")),
        ([True, None, False], None, (False, True)),
        ([10.0, None, 2.0], "categories", (2, 10)),
        (["10", None, "02"], "categories", ("02", "10")),
    ],
)
def test_labels_are_sorted_codes(make, values, kind, levels):
    result = column(make({"a": values}), kind)
    assert (repr(result.levels), result.codes.tolist()) == (repr(levels), [1, -1, 0])


@every_library
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([date(2024, 1, 1), date(2024, 1, 2)], "row 0, which is a date"),
        (["2024-01-01", "2024-01-02"], "row 0, which is a date"),
        (["1.5", "2.5", "oops", "4"], '"oops" in row 2'),
        ([[1], [2]], "neither"),
    ],
)
def test_an_odd_column_is_refused_only_when_used(make, values, message):
    source = open_table(make({"a": values, "b": list(range(len(values)))}))
    assert source.read(["b"]).n_rows == len(values)
    with pytest.raises(InputError, match=message):
        source.read(["a"])


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["high", "low"], categories=["low", "high"]),
        pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"])),
        pa.DictionaryArray.from_arrays([1, 0], ["low", "high"]),
    ],
)
def test_a_categorical_type_keeps_its_order(values):
    result = column({"a": values})
    assert (result.levels, result.codes.tolist(), result.declared_order) == (("low", "high"), [1, 0], True)


@pytest.mark.parametrize("order", "CF")
def test_float_columns_are_not_copied(order):
    array = np.ones((50, 3), order=order)
    table = open_table(pd.DataFrame(array, copy=False)).read(["1"])
    assert np.shares_memory(table.columns["1"].values, array)


def test_labels_that_differ_by_case_are_merged():
    table = open_table({"a": ["Male", "male ", "Male", "Female", "male."]}).read(["a"])
    assert table.columns["a"].levels == ("Female", "Male")
    assert table.spellings["a"].cells == {"male ": "Male", "male.": "Male"}


def test_large_ids_stay_distinct():
    assert column({"a": np.array([2**60 + 1, 2**60])}, "categories").levels == (2**60, 2**60 + 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"A": [1]}, 'Did you mean "A"'),
        ({"a": [1, 2], "b": [1]}, '"b" has 1 rows'),
        ({"a": 3}, "must be a list"),
        (np.ones((2, 2)), "must be a pandas"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "each called"),
    ],
)
def test_bad_tables_are_explained(data, message):
    with pytest.raises(InputError, match=message):
        column(data)


def test_level_keys_ignore_spelling_only():
    assert len({level_key(label) for label in ["Yes ", "y", True, 1, "1.0", "TRUE"]}) == 1
    assert len({level_key(label) for label in ["F", "no", "2", "02", 2.5]}) == 5


@pytest.mark.parametrize(
    ("data", "unused"), [("__import__('pandas').DataFrame({'a': ['x']})", "polars"), ("'a.csv'", "pandas")]
)
def test_only_the_library_in_use_is_imported(tmp_path, data, unused):
    (tmp_path / "a.csv").write_text("a,b\nx,1\n")
    code = f"from logitkit.data.reading import *; open_table({data}).read(['a'])"
    code += f"; import sys; print({unused!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "False"


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("spread", ["lowest", "highest", "both"])
def test_whole_ids_keep_their_values_at_the_ends_of_their_type(make, dtype, spread):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ids = {"lowest": [low + 5, low, low + 2], "highest": [high, high - 5, high - 2], "both": [high, low, 7]}[spread]
    found = column(make({"a": np.array(ids * 30, dtype)}), "categories")
    assert found.levels == tuple(sorted(ids))
    assert [found.levels[code] for code in found.codes] == ids * 30
