"""Spark, BigQuery and Snowflake. sqlglot reads each query as its engine would, and DuckDB runs the translation.

With pyspark installed, which takes too long for CI, Spark's also run on a local Spark.
"""

import numpy as np
import pytest
import sqlglot
from sqlglot import exp

import logitkit as lk
from tests.deploy.models import CASES, GROUPED, fitted, new_rows, quiet, rows
from tests.deploy.test_sql import assert_agrees

WAREHOUSES = ["spark", "bigquery", "snowflake"]
AWKWARD = ["it's", "back\\slash", "two\nlines", "${env:HOME}", '"`', "\\'; --"]


def awkward_model():
    frame = rows()[["x", "y"]].assign(**{"a `b` \\ 'c'": np.resize(AWKWARD, 240)})
    return quiet(lk.fit, "y ~ .", frame.replace({"y": {"yes": "${a}.b"}}), exact_labels=True), frame[:6]


@pytest.mark.parametrize("warehouse", WAREHOUSES)
@pytest.mark.parametrize("case", CASES | GROUPED)
def test_the_translation_agrees_with_predict_proba(case, warehouse, engines):
    (sql,) = sqlglot.transpile(fitted(case).to_sql(warehouse), warehouse, "duckdb", error_level="raise")
    assert_agrees(fitted(case), new_rows(), engines["duckdb"](new_rows(), sql))


@pytest.mark.parametrize("warehouse", ["bigquery", "snowflake"])
def test_text_and_names_are_read_back_as_they_were(warehouse):
    model, frame = awkward_model()
    tree = sqlglot.parse_one(model.to_sql(warehouse), warehouse)
    assert set(AWKWARD) <= {literal.this for literal in tree.find_all(exp.Literal)}
    assert frame.columns[-1] in {column.name for column in tree.find_all(exp.Column)}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
    session = builder.config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("spark"))).getOrCreate()

    def run(frame, query):
        path = tmp_path_factory.mktemp("rows") / "rows.parquet"
        frame.to_parquet(path)
        session.read.parquet(str(path)).createOrReplaceTempView("data")
        result = session.sql(query)
        return result.columns, result.collect()

    yield run
    session.stop()


@pytest.mark.filterwarnings("ignore")
class TestOnSpark:
    @pytest.mark.parametrize("case", CASES | GROUPED)
    def test_the_query_agrees_with_predict_proba(self, case, spark):
        assert_agrees(fitted(case), new_rows(), spark(new_rows(), fitted(case).to_sql("spark")))

    def test_text_stays_text(self, spark):
        model, frame = awkward_model()
        assert_agrees(model, frame, spark(frame, model.to_sql("spark")))

    def test_typed_dates_and_undefined_values(self, spark):
        frame = new_rows().astype({"seen": "datetime64[us]", "opened": "date32[pyarrow]"})
        assert_agrees(fitted("bands"), frame, spark(frame, fitted("bands").to_sql("spark")))
        frame = rows(4).assign(x=[0.0, -1.0, 1.0, 1.0], k=[1, 1, 0, 1], z=[0.5, 0.5, 0.5, 800.0])
        assert [row[-1] for row in spark(frame, fitted("transforms").to_sql("spark"))[1]] == [None] * 4
