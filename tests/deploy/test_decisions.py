"""Which class `predict` gives, where that takes more than a threshold."""

import io
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.main import commands
from logitkit.deploy import scoring
from logitkit.responses.cumulative import Cumulative
from tests.deploy.models import quiet

SETS = pd.DataFrame({"set": list("abababccdd"), "x": [0.1, 0.3, 0.2, 0.1, 0.0, 0.2, 1, 1, np.nan, -3]})


@cache
def conditional(event):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 3))
    chosen = np.arange(3) == (x + rng.gumbel(size=x.shape)).argmax(axis=1)[:, None]
    rows = {"set": np.arange(300) // 3, "x": x.ravel(), "y": np.where(chosen.ravel(), event, "m")}
    return lk.fit("y ~ x", rows, family="conditional", group="set", event=event)


def printed(model, rows, folder, *flags):
    model.save(folder / "model.json")
    rows.to_csv(folder / "rows.csv", index=False)
    result = CliRunner().invoke(commands, ["predict", str(folder / "model.json"), str(folder / "rows.csv"), *flags])
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.mark.parametrize("event", ["a", "z"])
def test_a_conditional_model_picks_one_row_in_each_set(event, tmp_path):
    wanted = ["m", event, event, "m", "m", "m", event, "m", "none", event]
    assert quiet(conditional(event).predict, SETS).fillna("none").tolist() == wanted
    assert printed(conditional(event), SETS, tmp_path).prediction.fillna("none").tolist() == wanted


def test_a_threshold_judges_each_row_of_a_set_on_its_own(tmp_path):
    assert set(conditional("a").predict(SETS[:6], 0.5)) == {"m"}
    assert set(printed(conditional("a"), SETS[:6], tmp_path, "--threshold", "0.5").prediction) == {"m"}


@pytest.mark.parametrize("n_rows", [0, 1, 2, 63, 64, 500])
@pytest.mark.parametrize("n_classes", [3, 17, 400])
def test_the_likeliest_ordinal_class_has_the_largest_difference_of_cumulative_shares(n_classes, n_rows):
    rng = np.random.default_rng(n_rows)
    thresholds, logits = np.sort(rng.normal(0, 4, n_classes - 1)), rng.normal(0, 5, (1, n_rows)).round(1)
    shares = np.diff(1 / (1 + np.exp(logits.T - thresholds)), prepend=0, append=1)
    np.testing.assert_array_equal(Cumulative(thresholds).likeliest(logits), shares.argmax(axis=1))


def test_many_ordinal_classes_are_predicted_without_a_table_of_rows_by_classes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=3000)})
    rows["y"] = rows.x + rng.logistic(size=3000)
    model, estimator = lk.fit("y ~ x", rows, family="ordinal"), lk.OrdinalLogisticRegression().fit(rows[["x"]], rows.y)
    wanted = model.predict_proba(rows[:400]).idxmax(axis=1)
    tracemalloc.start()
    found, _, _ = model.predict(rows), estimator.predict(rows[["x"]]), estimator.model_.predict(rows[["x"]].to_numpy())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # The table would take 72 MB.
    np.testing.assert_array_equal(found[:400], wanted)
    labels = printed(model, rows[:400], tmp_path, "--labels-only")
    assert list(labels) == ["prediction"]
    np.testing.assert_allclose(labels.prediction, wanted)
    monkeypatch.setattr(scoring, "MOST_PROBABILITIES", 10**6)
    with pytest.raises(lk.InputError, match="Give fewer rows at once, or use predict"):
        model.predict_proba(rows)
