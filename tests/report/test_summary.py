import csv
import io
import json
import math

import numpy as np
import pytest

import logitkit as lk

# Odds of 30/10 against 10/20: a ratio of 6, whose logarithm has the variance Σ 1/count.
TWO_BY_TWO = {"arm": ["a"] * 30 + ["b"] * 40 + [None], "cured": ["yes"] * 10 + ["no"] * 20 + ["yes"] * 30 + ["no"] * 11}
STD_ERR = math.sqrt(1 / 10 + 1 / 20 + 1 / 30 + 1 / 10)


def line(summary, start):
    return next(line for line in summary.to_text().splitlines() if line.startswith(start)).split()


def test_text_states_the_event_the_rows_and_the_closed_form():
    summary = lk.fit("cured ~ arm", TWO_BY_TWO).summary()
    assert "cured = yes (40), against no (30)" in str(summary)
    assert "70 used, 1 dropped for missing values (arm 1)" in str(summary)
    assert " ".join(line(summary, "arm[")) == "arm[T.b] 1.792 0.5323 3.37 <0.001 6.00 2.11 to 17.0"
    assert max(map(len, str(summary).splitlines())) <= 100
    for text in summary._repr_html_(), summary.to_markdown(), summary.to_latex():
        assert "cured = yes" in text
        assert "2.11 to 17.0" in text


def test_csv_and_json_hold_every_digit():
    summary = lk.fit("cured ~ arm", TWO_BY_TWO).summary()
    _, row = csv.DictReader(io.StringIO(summary.to_csv()))
    values = json.loads(summary.to_json())
    assert float(row["coef"]) == values["coef"]["arm[T.b]"] == pytest.approx(math.log(6), rel=1e-9)
    assert float(row["odds_ratio_upper"]) == pytest.approx(6 * math.exp(1.959963984540054 * STD_ERR), rel=1e-8)
    assert row["event"] == values["event"] == "yes"


@pytest.mark.filterwarnings("ignore::logitkit.SeparationWarning", "ignore::logitkit.AliasWarning")
def test_separated_and_aliased_terms_show_no_number():
    data = {"g": list("aaaabbcc"), "y": [0, 1, 0, 1, 1, 1, 0, 0], "twin": [0, 0, 0, 0, 1, 1, 0, 0]}
    summary = lk.fit("y ~ g + twin", data).summary()
    assert line(summary, "g[T.b]")[1:] == ["+∞", "∞"]
    assert line(summary, "g[T.c]")[1:] == ["−∞", "0"]
    assert line(summary, "twin") == ["twin", "aliased"]
    assert json.loads(summary.to_json())["std_err"]["twin"] is None
    assert "g[T.b],1,inf," in summary.to_csv()


def test_a_penalised_fit_has_no_p_values_and_says_why():
    model = lk.fit("cured ~ arm", TWO_BY_TWO, alpha=1)
    assert line(model.summary(), "Term") == ["Term", "Coefficient", "Odds", "ratio"]
    assert model._record.estimate.why_no_inference in " ".join(str(model).split())


def test_many_classes_stand_against_the_baseline():
    summary = lk.fit("y ~ 1", {"y": list("abbcccc")}, baseline="b").summary()
    assert "a against b" in str(summary)
    assert summary.to_dict()["coef"]["c"]["Intercept"] == pytest.approx(math.log(2))


def test_a_screen_gets_the_first_of_very_many_terms_and_csv_all():
    data = {"g": [f"g{i}" for i in range(300)] * 3, "y": np.random.default_rng(0).integers(0, 2, 900)}
    summary = lk.fit("y ~ g", data, alpha=1).summary()
    assert "Not shown: 100 of 300 coefficients" in str(summary)
    assert len(summary.to_csv().splitlines()) == 301
