import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import ks_2samp

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import fitted, rows


@pytest.fixture
def later():
    frame = rows(900, seed=2).assign(quarter=np.resize(["2024Q2", "2024Q1", "2024Q3"], 900))
    return frame.assign(x=frame.x + 0.6 * (frame.quarter == "2024Q3"))


def test_the_figures_of_each_level(later):
    model = fitted("plain")
    found, p = model.evaluate(later, by="quarter"), model.predict_proba(later)["yes"]
    assert list(found.index) == ["2024Q1", "2024Q2", "2024Q3"]
    edges = np.quantile(p[later.quarter == "2024Q1"], np.arange(1, 10) / 10, method="inverted_cdf")
    shares = pd.crosstab(pd.cut(p, [0, *edges, 1]), later.quarter, normalize="columns").clip(1e-4)
    for level, own in later.groupby("quarter"):
        first, scores = shares["2024Q1"], p[own.index]
        assert found.psi[level] == pytest.approx(((shares[level] - first) * np.log(shares[level] / first)).sum())
        assert found.ks[level] == pytest.approx(ks_2samp(scores[own.y == "yes"], scores[own.y == "no"]).statistic)
        assert found.auc[level] == model.evaluate(own).auc
        assert found.loc[level, ["event_rate", "mean_predicted"]].tolist() == pytest.approx(
            [(own.y == "yes").mean(), scores.mean()]
        )


def test_months_in_words_are_in_the_order_of_time(later):
    months = later.assign(month=np.resize(["Feb-2024", "Jan-2024", "Dec-2023"], 900))
    assert list(fitted("plain").evaluate(months, by="month").index) == ["Dec-2023", "Jan-2024", "Feb-2024"]


def test_a_level_without_outcomes_still_has_its_stability(later):
    whole = fitted("plain").evaluate(later, by="quarter")
    found = fitted("plain").evaluate(later.assign(y=later.y.where(later.quarter != "2024Q3")), by="quarter")
    assert (found.psi.tolist(), found.n_used.tolist()) == (whole.psi.tolist(), [300, 300, 0])
    assert np.isnan(found.ks["2024Q3"])


def test_weights_repeat_rows_and_a_row_without_a_level_is_counted(later):
    model = lk.fit("c ~ x + g", rows(), weights="w")
    repeated = later.loc[later.index.repeat(later.w)].assign(w=1)
    np.testing.assert_allclose(*(model.evaluate(data, by="g")[["ks", "psi", "brier"]] for data in (later, repeated)))
    with pytest.warns(UserWarning, match='rows without a value of "region"'):
        assert list(model.evaluate(later, by="region").index) == ["n", "s"]
    with pytest.raises(lk.InputError, match='Did you mean "quarter"'):
        model.evaluate(later, by="quartr")


def test_the_command_and_the_report(later, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted("plain").save("model.json")
    later.replace({"2024Q3": "<b>"}).to_csv("later.csv", index=False)

    def run(*more):
        return CliRunner().invoke(commands, ["evaluate", "model.json", "later.csv", "--by", "quarter", *more]).stdout

    psi = fitted("plain").evaluate(later, by="quarter").psi["2024Q3"]
    assert json.loads(run("--format", "json"))["levels"]["<b>"]["psi"] == pytest.approx(psi)
    assert run("--format", "csv").startswith("quarter,n_used,")
    assert f"{psi:.3f}" in run("--report", "page.html")
    fitted("plain").report("own.html", "later.csv", by="quarter")
    for name in "page.html", "own.html":
        page = (tmp_path / name).read_text("utf-8")
        assert (f"{psi:.3f}" in page, "&lt;b&gt;" in page, "<b>" in page) == (True, True, False)


@pytest.mark.parametrize("event", [0, 1])
def test_a_shift_shows_whichever_end_of_the_scores_is_tied(event):
    first = pd.DataFrame({"flag": [1] * 6 + [0] * 94, "y": [1, 1, 0] * 2 + [0, 1] * 47, "when": 1})
    later = first.assign(flag=[1, 1, 0, 0] * 25, when=2)
    found = lk.fit("y ~ flag", first, event=event).evaluate(pd.concat([first, later]), by="when")
    assert found["psi"][2] == pytest.approx(0.44 * np.log(0.5 / 0.06) + 0.44 * np.log(0.94 / 0.5), rel=1e-12)


def order_of(periods, dtype=None):
    when = pd.Series(np.repeat(periods[::-1], 5), dtype=dtype)
    table = pd.DataFrame({"x": [0, 0, 1, 1, 1] * len(periods), "y": [0, 1, 0, 1, 1] * len(periods), "when": when})
    return lk.fit("y ~ x", table).evaluate(table, by="when").index.tolist()


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize(
    "periods",
    [
        ["Q3 2020", "Q4 2020", "Q1 2021"],
        ["Q4 19", "Q1 20", "Q2 20", "unknown"],
        ["4Q99", "1Q00", "2Q00"],
        ["FY23 H2", "FY24 H1"],
        ["Jan", "February", "Apr"],
        ["2020-9", "2020-10", "2021-1"],
        ["11/2020", "1/2021"],
        ["11/23", "12/23", "01/24"],
        ["Jan-23", "Jul-23", "Dec-23", "Jan-24"],
        ["Jan 5", "Jan 12", "Feb 2"],
        ["week 8", "week 9", "week 10", "week 52"],
        ["W52 2023", "W1 2024"],
        ["Spring 2023", "Fall 2023", "Spring 2024"],
        ["Monday", "Tuesday", "Friday"],
        ["30/11/2023", "15/12/2023", "02/01/2024"],
        ["12/31/99", "1/15/00"],
        ["31-Dec-23", "01-Jan-24"],
        ["13/01/2024 9:00 am", "13/01/2024 10:00 am", "13/01/2024 1:00 pm"],
        ["5-9", "10-14", "15-19"],
    ],
    ids=lambda periods: periods[0],
)
def test_periods_come_in_the_order_of_time(periods, dtype):
    assert order_of(periods, dtype) == periods


@pytest.mark.parametrize(
    "periods",
    [
        ["Nov", "Dec", "Jan"],
        ["Q4", "Q1"],
        ["W51", "W52", "W01"],
        ["01/05/2024", "02/03/2024", "03/01/2024"],
        ["01/02/24", "02/01/24"],
        ["Jan 30", "Jan 31", "Feb 01"],
        ["Winter 2023", "Summer 2023"],
        ["Okt 2023", "Nov 2023", "Jan 2024"],
    ],
    ids=lambda periods: periods[0],
)
def test_periods_whose_order_is_in_doubt_are_refused_until_it_is_declared(periods):
    with pytest.raises(lk.InputError, match=r'periods in "when" do not show their order.*ordered categorical'):
        order_of(periods)
    assert order_of(periods, pd.CategoricalDtype(periods, ordered=True)) == periods


def test_a_whole_year_whose_rows_begin_in_the_middle_is_refused():
    assert order_of(["Q1", "Q2", "Q3", "Q4"]) == order_of(["Q4", "Q3", "Q2", "Q1"]) == ["Q1", "Q2", "Q3", "Q4"]
    with pytest.raises(lk.InputError, match="do not show their order"):
        order_of(["Q2", "Q1", "Q4", "Q3"])  # Its rows run from Q3 to Q2.
