import io
import pickle

import numpy as np
import pandas as pd
import pytest

import logitkit as lk


@pytest.fixture
def births():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": rng.normal(30, 5, 200), "race": rng.integers(1, 4, 200), "site": rng.integers(0, 40, 200)}
    )
    frame["low"] = rng.logistic(size=200) < (frame.age - 30) / 5 + (frame.race == 2)
    frame.loc[:9, "age"] = np.nan
    return frame


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"method": "firth"}])
def test_crude_ratios_come_from_the_same_rows_and_options(births, options):
    model = lk.fit("low ~ age + C(race)", births, **options)
    table, name = model.odds_ratios(crude=True), "C(race)[T.2]"
    for prefix, fit in [("", model), ("crude_", lk.fit("low ~ C(race)", births.dropna(), **options))]:
        expected = [np.exp(fit.coef[name]), *np.exp(fit.conf_int().loc[name]), fit.p_value[name]]
        found = table.loc[name, [prefix + column for column in ("odds_ratio", "lower", "upper", "p_value")]]
        np.testing.assert_allclose(found, expected, 1e-7)


def test_each_level_has_a_row_with_its_events_and_total(births):
    table = lk.fit("low ~ age + C(race)", births, reference={"race": 2}).odds_ratios()
    counts = births.dropna().groupby("race").low.agg(["sum", "size"]).loc[[2, 1, 3]]
    assert list(table.index) == ["age", "C(race)[2]", "C(race)[T.1]", "C(race)[T.3]"]
    np.testing.assert_array_equal(table[["events", "total"]][1:], counts)
    assert table.loc["C(race)[2]", "odds_ratio"] == 1


def test_a_survey_shows_the_counts_of_its_sample(births):
    rows = births.dropna().assign(w=lambda rows: 100.5 + rows.age)
    model = lk.fit("low ~ C(race)", rows, weights="w", weight_kind="sampling")
    np.testing.assert_array_equal(
        model.odds_ratios()[["events", "total"]], rows.groupby("race").low.agg(["sum", "size"])
    )
    assert "Counts are unweighted" in str(model.odds_ratios())
    assert " weighted)" in str(model)


@pytest.mark.parametrize(("event", "printed"), [(1, "0 0 to 0.120"), (0, "∞ 8.36 to ∞")])
def test_a_separated_level_prints_its_one_profile_limit(event, printed):
    """With 10 events in 20 against none in 20, the deviance has risen by 3.84 at a ratio of 0.120."""
    data = {"arm": ["a", "a", "b"], "y": [0, 1, 0], "n": [10, 10, 20]}
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ arm", data, weights="n", event=event)
    assert printed in " ".join(str(model.odds_ratios(method="profile")).split())


def test_a_two_by_two_table_prints_as_a_paper_would():
    data = {"arm": ["drug", "placebo"], "cured": [30, 10], "n": [50, 40]}
    lines = str(lk.fit("cured ~ arm", data, trials="n", reference={"arm": "placebo"}).odds_ratios()).splitlines()
    # 4.5·exp(±1.96·√(1/30 + 1/20 + 1/10 + 1/30))
    assert [" ".join(line.split()) for line in lines[3:6]] == [
        "arm",
        "placebo 10/40 reference",
        "drug 30/50 4.50 1.81 to 11.2 0.001",
    ]


def test_separated_and_aliased_terms_print_without_estimates(births):
    data = births.assign(low=births.low & (births.race != 3), months=12 * births.age)
    with pytest.warns((lk.SeparationWarning, lk.AliasWarning)):
        model = lk.fit("low ~ age + months + C(race)", data)
    table = model.odds_ratios(crude=True)
    words = {line.split()[0]: line.split() for line in str(table).splitlines()}
    assert words["3"][2:5] == words["3"][6:9] == ["0", "0", "to"]  # Each with its one limit, and no p-value.
    assert len(words["3"]) == 10
    assert words["months"][-1] == "aliased"
    assert table.loc["C(race)[T.3]", "odds_ratio"] == 0
    assert table.loc["months", ["lower", "upper", "p_value"]].isna().all()
    assert np.isnan(table.loc["C(race)[T.3]", "p_value"])


def test_many_classes_have_a_section_each(births):
    model = lk.fit("race ~ age + low", births)
    table = model.odds_ratios(crude=True)
    assert table.loc[(3, "age"), "odds_ratio"] == pytest.approx(np.exp(model.coef.loc["age", 3]))
    assert table.loc[(3, "low[T.True]"), "events"] == (births.dropna().query("low").race == 3).sum()
    assert "3 against 1" in str(table)


def test_it_is_a_frame_whose_selections_and_edits_show_their_own_numbers(births):
    table = lk.fit("low ~ age + C(race)", births).odds_ratios()
    assert type(table[["lower"]]) is type(table.round(2)) is type(table.to_frame()) is pd.DataFrame
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
    read = pd.read_csv(io.StringIO(table.to_csv()), index_col="term")
    np.testing.assert_allclose(read, table, 1e-14)
    table["mine"] = 1.5
    assert "mine" in str(table)


def test_labels_stay_text_in_every_format(births, tmp_path):
    table = lk.fit("low ~ g", births.assign(g=births.race.map({1: "<b>", 2: "a|b", 3: "x_1%"}))).odds_ratios()
    assert "&lt;b&gt;" in table._repr_html_()
    assert r"a\|b" in table.to_markdown()
    table.to_latex(tmp_path / "table.tex")
    assert r"x\_1\%" in (tmp_path / "table.tex").read_text()


def test_a_loaded_model_has_no_counts_and_a_penalised_one_no_intervals(births):
    loaded = pickle.loads(pickle.dumps(lk.fit("low ~ C(race)", births)))
    assert list(loaded.odds_ratios()) == ["odds_ratio", "lower", "upper", "p_value"]
    table = lk.fit("low ~ C(race)", births, alpha=1.0).odds_ratios()
    assert table[["lower", "upper", "p_value"]].isna().all(axis=None)
    assert "interval" not in str(table).splitlines()[1]
