"""Without its correction, the right answer is the plain fit with a column for every level."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import logitkit as lk
from logitkit.fitting.effects.within import factors, projection
from tests.deploy.models import quiet
from tests.fitting.effects.grouped import fit, panel


def both(terms, absorb, rows=None, target="y", **options):
    rows = panel() if rows is None else rows
    model = fit("absorbed", terms, rows, target, absorb=absorb, bias_correction=False, **options)
    dummies = " + ".join(f"C({name})" for name in absorb)
    return model, quiet(
        lk.fit, f"{target} ~ {dummies} + {terms}", rows[model.rows_used], bias_correction=False, **options
    )


@pytest.mark.parametrize("absorb", [["g"], ["h", "g"], ["g", "k", "h"], ["w", "g"], ["games"]], ids="-".join)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster": "h", "cov": "CR1"},
        {"cluster": "h"},
        {"cluster": "g"},
        {"cov": "HC1", "weights": "w"},
        {"target": "wins", "trials": "games", "offset": "shift"},
    ],
    ids=["model", "CR1", "CR2 by h", "CR2 by g", "robust", "trials"],
)
def test_it_is_the_fit_with_dummies(absorb, options):
    model, plain = both("x * z", absorb, **options)
    terms, rows = model.coef.index, panel()[model.rows_used]
    np.testing.assert_allclose([model.coef, model.std_err], [plain.coef[terms], plain.std_err[terms]], 1e-6)
    for name in "log_likelihood", "aic", "bic", "null_deviance":
        assert getattr(model, name) == pytest.approx(getattr(plain, name), rel=1e-10)
    np.testing.assert_allclose(model.predict_proba(rows), plain.predict_proba(rows), 1e-6)
    np.testing.assert_allclose(model.conf_int(), plain.conf_int().loc[terms], 1e-5)
    weights = panel()[options.get("weights", options.get("trials", "games"))]
    share = weights[model.rows_used].sum() / weights.sum()  # In the other rows nothing has an effect.
    wanted = share * plain.marginal_effects().estimate[["x", "z"]]
    np.testing.assert_allclose(model.marginal_effects().estimate, wanted, 1e-5, 1e-9)


@pytest.mark.parametrize("width", [7, 8, 9, 17])
@pytest.mark.parametrize("n_later", [5, projection.FEW_LEVELS + 1])
def test_columns_are_taken_in_lanes_and_rows_in_spans_with_either_way_of_solving(width, n_later, monkeypatch):
    rng = np.random.default_rng(width)
    rows = pd.DataFrame(rng.normal(size=(1500, width))).add_prefix("x")
    rows = rows.assign(g=rng.integers(40, size=1500), h=rng.integers(n_later, size=1500))
    rows["y"] = 1 * (rows.x0 + rows.g / 40 - rows.h / n_later > rng.logistic(size=1500))
    monkeypatch.setattr(factors, "SPAN_ROWS", 200)
    model, plain = both(" + ".join(rows.columns[:width]), ["g", "h"], rows, cluster="h", cov="CR1")
    terms = model.coef.index
    np.testing.assert_allclose([model.coef, model.std_err], [plain.coef[terms], plain.std_err[terms]], 1e-6)


def test_risks_profiles_and_inflation_are_those_of_the_fit_with_dummies():
    model, plain = both("x + k", ["g", "h"])
    events = plain.margins("k").estimate * model.n_used + panel().y[~model.rows_used].sum()
    np.testing.assert_allclose(model.margins("k").estimate, events / len(panel()), 1e-6)
    profiles = (each.conf_int(method="profile").loc[model.coef.index] for each in (model, plain))
    np.testing.assert_allclose(*profiles, 1e-6)
    np.testing.assert_allclose(np.diff(model.absorbed_effects("h"))[0], plain.coef["C(h)[T.1]"], 1e-6)
    assert model.absorbed_effects("h").mean() == pytest.approx(0, abs=1e-12)


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), groups=st.integers(3, 9), size=st.integers(3, 6))
def test_small_tables_are_separated_and_aliased_as_with_dummies(seed, groups, size):
    rows = panel(groups, size, seed).assign(x=lambda rows: np.rint(rows.x), h=lambda rows: rows.h % 3)
    try:
        model, plain = both("x + z", ["g", "h"], rows)
    except lk.InputError as error:
        assume("no rows to fit" not in str(error) and "only one class" not in str(error))
        raise
    assert model.diagnosis.aliased == [term for term in plain.diagnosis.aliased if term in ("x", "z")]
    assert model.diagnosis.separated == {
        term: sign for term, sign in plain.diagnosis.separated.items() if term in ("x", "z")
    }
    assert model.diagnosis.converged or model.diagnosis.separated
    assert model.deviance == pytest.approx(plain.deviance, abs=1e-6)
    np.testing.assert_allclose(model.std_err, plain.std_err[["x", "z"]], 1e-5)


def test_levels_are_dropped_until_none_has_one_outcome():
    """Without `h` = 9, the group 40 has only events; without that, so has `h` = 8 none."""
    chain = pd.DataFrame({"g": [40, 40, 0], "h": [9, 8, 8], "y": [0, 1, 0], "x": 0.0})
    model = fit("absorbed", "x", pd.concat([chain, panel(size=20)], ignore_index=True), absorb=["g", "h"])
    assert list(model.rows_used[:3]) == [False] * 3
    assert list(model.absorbed_effects("h").index) == [0, 1, 2, 3, 4]
    with pytest.warns(UserWarning, match="had only one outcome and was dropped"):
        assert model.predict_proba(chain).isna().all(axis=None)


def test_short_groups_without_the_correction_get_a_caution():
    with pytest.warns(lk.DataWarning, match="incidental-parameter bias. Leave out bias_correction=False"):
        lk.fit("y ~ x", panel(), absorb="g", bias_correction=False)
    assert not lk.fit("y ~ x", panel(size=40), absorb="g", bias_correction=False).diagnosis.cautions


def test_a_new_level_is_an_error_or_has_the_mean_effect():
    model, new = fit("absorbed", "x"), {"x": [0.0], "g": [99]}
    with pytest.raises(lk.InputError, match='"g" has the level "99" at row 0, which has no absorbed effect'):
        model.predict_proba(new)
    found = model.predict_proba(new, unseen="reference")
    assert np.log(found[1] / found[0])[0] == pytest.approx(model.absorbed_effects("g").mean())


def test_more_levels_than_a_term_may_have():
    rows = panel(60_000, 4)
    model = fit("absorbed", "x", rows, bias_correction=False)
    residuals = rows.y - quiet(model.predict_proba, rows)[1]
    assert len(model.absorbed_effects("g")) > 40_000
    assert residuals.groupby(rows.g).sum().abs().max() < 1e-8
    assert (residuals * rows.x).sum() == pytest.approx(0, abs=1e-6)
    with pytest.raises(lk.InputError, match="an export holds at most 50,000"):
        model.to_sql("sqlite")


@pytest.mark.parametrize("weights", [None, "w"])
def test_with_weights_the_words_on_dropped_groups_include_those_without_any(weights):
    rows = pd.DataFrame({"g": np.repeat([1, 2, 3, 4], 4), "x": [0, 0, 1, 1] * 4, "y": [0, 1, 0, 1] * 3 + [1] * 4})
    model = quiet(lk.fit, "y ~ x", rows.assign(w=1 * (rows.g != 3)), absorb="g", weights=weights)
    (note,) = (note for note in model.diagnosis.notes if "never varies" in note)
    assert note.startswith("8 of 16" if weights else "4 of 16")
    assert ("never varies or that have no weight." in note) == bool(weights)


def test_a_column_that_is_separated_in_the_first_of_several_rounds_is_named():
    rng = np.random.default_rng(88)
    rows = panel(rng.integers(3, 25), rng.integers(2, 9), 88)
    model, plain = both("x + z + flag", ["g", "h"], rows.assign(x=np.rint(rows.x), flag=1 * (rows.z > 1.6)))
    assert model.diagnosis.separated == {term: plain.diagnosis.separated[term] for term in ("x", "flag")}
