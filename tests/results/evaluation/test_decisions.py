import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitkit as lk
from logitkit.cli.saved_models import evaluate

# The risks are 0.1 in 60 people and 0.6 in 40.
CELLS = pd.DataFrame({"x": [0, 1], "events": [6, 24], "n": [60, 40]})
COUNTS = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [54, 6, 16, 24]})
PEOPLE = COUNTS.loc[COUNTS.index.repeat(COUNTS.n), ["x", "y"]]


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ x", PEOPLE, {}),
        ("y ~ x", COUNTS, {"weights": "n"}),
        ("y ~ x", COUNTS.assign(n=COUNTS.n / 7), {"weights": "n", "weight_kind": "sampling"}),
        ("events ~ x", CELLS, {"trials": "n"}),
    ],
)
def test_net_benefit_has_its_closed_form(formula, data, options):
    found = lk.fit(formula, data, **options).decision_curve(data, [0, 0.05, 0.2, 0.75])
    np.testing.assert_allclose(found.net_benefit, [0.3, 0.3 - 0.7 / 19, 0.24 - 0.16 / 4, 0], atol=1e-12)
    np.testing.assert_allclose(found.treat_all, [0.3, 0.3 - 0.7 / 19, 0.3 - 0.7 / 4, 0.3 - 0.7 * 3])
    assert not found.treat_none.any()


def test_the_event_is_the_models():
    found = lk.fit("y ~ x", PEOPLE, event=0).decision_curve(PEOPLE, [0.5])
    assert found.net_benefit[0.5] == pytest.approx(0.54 - 0.06)


@pytest.mark.parametrize("thresholds", [[], [1], [-0.1], [np.nan], "low", [[0.1]]])
def test_thresholds_must_be_risks(thresholds):
    with pytest.raises(lk.InputError, match="thresholds must be risks"):
        lk.fit("y ~ x", PEOPLE).decision_curve(PEOPLE, thresholds)


def test_three_classes_are_refused():
    rows = PEOPLE.assign(y=np.arange(100) % 3)
    with pytest.raises(lk.InputError, match="needs two classes"):
        lk.fit("C(y) ~ x", rows).decision_curve(rows)


def test_the_command_prints_it(tmp_path):
    lk.fit("y ~ x", PEOPLE).save(tmp_path / "model.json")
    PEOPLE.to_csv(tmp_path / "rows.csv", index=False)
    files = [str(tmp_path / name) for name in ("model.json", "rows.csv")]
    found = json.loads(CliRunner().invoke(evaluate, [*files, "--decision-curve", "--format", "json"]).stdout)
    assert (len(found), found[19]["net_benefit"]) == (99, pytest.approx(0.2))
