import numpy as np
import pandas as pd
import pytest

import logitkit as lk
from tests.deploy.models import CASES, GROUPED, HOSTILE, fitted, new_rows, quiet, rows


def assert_agrees(model, frame, result, unseen="nan"):
    names, cells = result
    order = model.classes if model.event is None else [model.baseline, model.event]
    assert names[: frame.shape[1]] == list(frame)
    got = np.array([row[frame.shape[1] :] for row in cells], float)
    np.testing.assert_allclose(
        got, quiet(model.predict_proba, frame, unseen=unseen).reindex(columns=order), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize("case", CASES | GROUPED)
def test_the_query_agrees_with_predict_proba(case, dialect, query):
    assert_agrees(fitted(case), new_rows(), query(new_rows(), fitted(case).to_sql(dialect)))


@pytest.mark.parametrize("unseen", ["reference", "ignore"])
@pytest.mark.parametrize("case", ["interactions", "no_intercept", "reading", "absorbed"])
def test_an_unseen_level_can_have_a_score(case, unseen, dialect, query):
    model = fitted(case)
    assert_agrees(model, new_rows(), query(new_rows(), model.to_sql(dialect, unseen=unseen)), unseen)


@pytest.mark.parametrize("case", ["gaps", "many_classes", "nested"])
def test_the_logits_are_the_sums_of_the_contributions(case, dialect, query):
    model, frame = fitted(case), new_rows()
    names, cells = query(frame, model.to_sql(dialect, output="logit"))
    parts = quiet(model.contributions, frame, unseen="nan").to_numpy()
    wanted = ["logit"] if model.event is not None else ["logit_1", "logit_30"]
    assert names[frame.shape[1] :] == wanted
    got = np.array([row[frame.shape[1] :] for row in cells], float)
    np.testing.assert_allclose(got, parts.reshape(len(frame), len(wanted), -1).sum(axis=2), rtol=1e-12, atol=1e-12)


def test_a_cell_that_cannot_be_read_is_not_taken_for_a_gap(dialect, query):
    frame = rows(3).assign(income=["NA", "two", "2"], paid=["", "2020-02-03", "3 Feb 2020"])
    _, cells = query(frame, fitted("gaps").to_sql(dialect))
    assert [row[-1] is None for row in cells] == [False, True, True]


def test_only_a_day_that_exists_has_a_score(dialect, query):
    days = [
        f"{year}-{month:02}-{day:02}"
        for year in (1900, 2000, 2023, 2024)
        for month in range(14)
        for day in (0, 1, 28, 29, 30, 31, 32)
    ]
    times = {"2024-02-29 09:30": "2024-02-29", "2024-02-29T09:30:00": "2024-02-29"}
    frame = pd.DataFrame({"seen": [*days, *times, "2023-02-29 09:30", "2024-03-011", "0000-01-01", "abcd-ef-gh"]})
    model = lk.fit('y ~ days(seen, "2020-01-01")', rows())
    since = pd.to_datetime(
        pd.Series([*days, *times.values(), *[None] * 4]), format="%Y-%m-%d", errors="coerce"
    ) - pd.Timestamp("2020")
    _, cells = query(frame, model.to_sql(dialect, output="logit"))
    found = np.array([row[-1] for row in cells], float)
    np.testing.assert_allclose(found, model.coef.iloc[0] + model.coef.iloc[1] * since.dt.days, rtol=1e-12)


def test_text_that_only_ends_like_a_number_gives_null(dialect, query):
    frame = pd.DataFrame({"x": ["1,234", "ab1", "1e999", "1.2.3", "- 1", "1.5", " 15e-1 ", "+1.50"]})
    model = lk.fit("y ~ x", rows())
    found = [row[-1] for row in query(frame, model.to_sql(dialect))[1]]
    assert found == [None] * 5 + [pytest.approx(model.predict_proba({"x": 1.5}).yes[0])] * 3


@pytest.mark.parametrize(
    ("dialect", "width", "unit"),
    [("postgresql", 1700, "columns"), ("sqlite", 2000, "columns"), ("bigquery", 9000, "characters")],
)
def test_a_query_past_its_engines_limit_is_refused(dialect, width, unit):
    model = lk.LogisticRegression().fit(np.random.default_rng(0).normal(size=(4, width)), [0, 1, 0, 1]).model_
    with pytest.raises(lk.InputError, match=f"{unit}, and {dialect} takes at most"):
        model.to_sql(dialect)


def test_names_stay_text_and_apart(dialect, query):
    sql = fitted("hostile").to_sql(dialect, table='x"; --')
    names, _ = query(new_rows(), sql, table='"x""; --"')
    assert sorted(names[-2:]) == [f"p_{HOSTILE}", "p_no_"]


def test_a_table_may_already_have_a_column_named_like_a_probability(dialect, query):
    assert_agrees(fitted("plain"), new_rows(), query(new_rows(), fitted("plain").to_sql(dialect)))
    assert "p_no" in new_rows()


def test_an_undefined_value_gives_null_and_not_an_error(dialect, query):
    frame = rows(4).assign(x=[0.0, -1.0, 1.0, 1.0], k=[1, 1, 0, 1], z=[0.5, 0.5, 0.5, 800.0])
    _, cells = query(frame, fitted("transforms").to_sql(dialect))
    assert [row[-2:] for row in cells] == [(None, None)] * 4


def test_over_a_thousand_terms(dialect, query):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 47))).add_prefix("x").assign(y=[0, 1] * 20)
    model = quiet(lk.fit, "y ~ (.) ** 2", frame, alpha=1.0)
    assert len(model.coef) > 1100
    assert_agrees(model, frame[:3], query(frame[:3], model.to_sql(dialect)))


def test_the_deepest_formula(dialect, query):
    model = quiet(lk.fit, f"y ~ {'log1p(' * 38}x{')' * 38} + poly(z, 15)", rows(), alpha=1.0)
    assert_agrees(model, rows()[:5], query(rows()[:5], model.to_sql(dialect)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dialect": "postgres"}, 'Did you mean "postgresql"'),
        ({"dialect": "sqlite", "unseen": "error"}, "gives NULL"),
        ({"dialect": "sqlite", "output": "odds"}, "output must be"),
        ({"dialect": "spark", "table": "${env:HOME}"}, "for a variable"),
        ({"dialect": "sqlite", "table": ""}, "table must be"),
        ({"dialect": "sqlite", "table": "a\0"}, "NUL"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(lk.InputError, match=message):
        fitted("plain").to_sql(**arguments)
