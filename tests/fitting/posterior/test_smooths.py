"""Smooths against mgcv, against known truths, and on awkward columns."""

import json
import pickle
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import quiet
from tests.deploy.test_onnx_graph import TYPES
from tests.deploy.test_sql import assert_agrees

MGCV = json.loads(Path(__file__).with_name("smooths.json").read_text())
TERMS = "s(x) + s(z, k=6) + g"
MODELS = {
    "binary": (f"y ~ {TERMS}", {}),
    "by": ("y ~ s(x) + s(z, by=g)", {}),
    "ordinal": (f"grade ~ {TERMS}", {"family": "ordinal"}),
    "mixed": (f"y ~ {TERMS} + (1 | site)", {}),
    "ordinal mixed": (f"grade ~ {TERMS} + (1 | site)", {"family": "ordinal"}),
}
NEW = pd.DataFrame({"x": [-0.5, 0.1, 0.4, 0.7, 0.95], "z": [0.5, 0.9, 0.1, 0.5, 1.5], "g": list("abbab"), "site": -1})


@cache
def rows():
    """As smooths.R makes them, with Lehmer's generator."""
    n, modulus = 900, 2**31 - 1
    states = list(accumulate(range(5 * n), lambda state, _: 48271 * state % modulus, initial=1))[1:]
    x, z, for_g, noise, for_sites = np.reshape(states, (5, n)) / modulus
    g, site = np.where(for_g < 0.5, "a", "b"), np.arange(1, n + 1) % 30
    latent = 1.5 * np.sin(6 * x) + 8 * (z - 0.5) ** 2 * (g == "b") + logit(for_sites[site]) / 2 + logit(noise)
    outcomes = {"y": 1 * (latent > 0.5), "grade": np.digitize(latent, [-1, 0.5, 2])}
    return pd.DataFrame({"x": x, "z": z, "g": g, "site": site, **outcomes})


@cache
def fitted(name):
    formula, options = MODELS[name]
    return lk.fit(formula, rows(), **options)


def drawn(x, truth, seed=0):
    return pd.DataFrame({"x": x, "y": 1 * (np.random.default_rng(seed).random(len(x)) < expit(truth))})


def logits(model, data):
    return quiet(model.contributions, data, effects="typical").sum(axis=1).to_numpy()


@pytest.mark.parametrize("name", MGCV)
def test_the_fit_is_that_of_mgcv(name):
    """Its criterion also follows the weights as the smoothness moves, so the two agree only closely."""
    model, wanted = fitted(name), MGCV[name]
    edf = [curve["edf"] for curve in model.summary().to_dict()["curves"].values()]
    assert_allclose(edf, wanted["edf"], rtol=0.04)
    found = logits(model, NEW) - (model.thresholds.iloc[0] + 1 if name == "ordinal" else 0)
    assert (np.abs(found - wanted["logit"]) < 0.2 * np.array(wanted["error"])).all()
    if name in ("binary", "mixed"):
        assert_allclose(model.term_tests().statistic[:2], wanted["statistic"], rtol=0.05)
    if name in ("binary", "by"):
        limits = logit(quiet(model.proba_interval, NEW))
        assert_allclose((limits.upper - limits.lower) / 2 / 1.959964, wanted["error"], rtol=0.03)


def test_the_smoothness_maximises_the_marginal_likelihood_of_the_working_model():
    record, data = fitted("binary")._record, rows()
    parts = record.design.encode(fitted("binary")._training.table).parts
    X = np.column_stack([np.ones(len(data)), *parts[:-1], data.g == "b"])
    coef, strengths = record.estimate.coef[0], record.estimate.strengths
    p = expit(X @ coef)
    covariance = np.linalg.inv(X.T * (p * (1 - p)) @ X + np.diag(strengths))
    assert_allclose(X.T @ (data.y - p), strengths * coef, atol=1e-7)
    assert_allclose(fitted("binary").covariance, covariance, rtol=1e-6, atol=1e-9)
    for strength in np.unique(strengths)[1:]:  # Fellner and Schall's update leaves it where it is.
        own = strengths == strength
        assert np.sum(1 - strength * covariance.diagonal()[own]) == pytest.approx(
            strength * coef[own] @ coef[own], 1e-3
        )


def test_bands_cover_across_the_curve_and_the_test_keeps_its_level():
    rng, grid, covered, p_values = np.random.default_rng(0), np.linspace(0.02, 0.98, 25), [], []
    for _ in range(120):
        x, z = rng.random((2, 400))
        model = lk.fit("y ~ s(x) + s(z)", drawn(x, 1.5 * np.sin(6 * x), rng).assign(z=z))
        limits, truth = model.proba_interval({"x": grid, "z": 0 * grid + 0.5}), expit(1.5 * np.sin(6 * grid))
        covered.append(np.mean((limits.lower < truth) & (truth < limits.upper)))
        p_values.append(model.term_tests().p_value)
    of_x, of_z = np.transpose(p_values)
    assert 0.93 < np.mean(covered) < 0.98
    assert 0.01 < np.mean(of_z < 0.05) < 0.1
    assert of_x.max() < 0.001


def test_a_straight_truth_usually_gives_the_straight_line():
    straight = rejected = 0
    for seed in range(20):
        x = np.random.default_rng(100 + seed).normal(size=500)
        smooth = lk.fit("y ~ s(x)", data := drawn(x, x, seed))
        rejected += lk.compare(line := lk.fit("y ~ x", data), smooth).p_value < 0.05
        assert np.mean(np.abs(smooth.predict_proba(data) - line.predict_proba(data))) < 0.05
        if smooth.edf["s(x)"] < 1.001:
            straight += 1
            assert_allclose(smooth.predict_proba(data), line.predict_proba(data), atol=1e-4)
            assert smooth.aic == pytest.approx(line.aic, abs=1e-2)
    assert straight >= 11
    assert rejected <= 1


def test_beyond_the_data_the_curve_goes_on_straight():
    for end, side in (rows().x.min(), -1), (rows().x.max(), 1):
        x = end + side * np.array([-1e-4, 0, 1, 2, 30])
        slopes = np.diff(logits(fitted("binary"), NEW.assign(x=x, z=0.5, g="a"))) / np.diff(x)
        assert_allclose(slopes, slopes[0], rtol=1e-5)


def awkward_columns():
    rng, n = np.random.default_rng(1), 6000
    normal, few = rng.normal(size=n), rng.integers(0, 5, n)
    rare, tied = rng.random(n) < 0.005, np.where(rng.random(n) < 0.9, 0, 3 * rng.random(n))
    bent = np.sin(1.5 * normal)
    return {
        "two values": (few // 3, few // 3 - 0.5),
        "three values": (few // 2, 1.0 * (few // 2 == 1)),
        "two values and a code": (np.where(rare, 1e9, few // 3), np.where(rare, 0, few // 3 - 0.5)),
        "five values and a code": (np.where(rare, 999, few), np.where(rare, 0, np.cos(few))),
        "values that differ by rounding": (few * 0.1 + (normal > 0) * 1e-16, np.cos(few)),
        "nine in ten tied": (tied, np.sin(2 * tied)),
        "one outlier": (np.append(1e9, normal[1:]), np.append(-1, normal[1:])),
        "outliers on both sides": (np.where(rare, 1e6 * rng.normal(size=n), normal), np.where(rare, 0, bent)),
        "skewed": (np.exp(normal), np.minimum(np.exp(normal), 3) - 1.5),
        "timestamps": (1.7e18 + 1e13 * normal, bent),
        "tiny": (1e-20 * normal, bent),
    }


@pytest.mark.parametrize("name", awkward_columns())
def test_an_awkward_column_needs_no_advice(name):
    x, truth = awkward_columns()[name]
    model = lk.fit("y ~ s(x)", data := drawn(x, truth))
    assert model.diagnosis.converged
    assert np.mean(np.abs(model.predict_proba(data)[1] - expit(truth))) < 0.02


@pytest.mark.parametrize("name", ["binary", "ordinal"])
def test_counts_repeated_rows_and_a_stream_give_one_fit(name, tmp_path):
    """The repeated rows are many enough to be tallied and stored by their pieces. The counted ones are written out."""
    (formula, options), counts = MODELS[name], np.arange(len(rows())) % 25 + 1
    repeated = rows().loc[rows().index.repeat(counts)]
    repeated.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    wanted = lk.fit(formula, rows().assign(n=counts), weights="n", weight_kind="frequency", **options)
    streamed = lk.fit(formula, tmp_path / "rows.parquet", memory_limit="100KB", **options)
    assert streamed._training.table is None
    for model in lk.fit(formula, repeated, **options), streamed:
        assert_allclose(model.coef, wanted.coef, rtol=1e-4, atol=1e-6)
        assert_allclose(model.std_err, wanted.std_err, rtol=1e-4)


def test_by_gives_each_level_its_own_curve_and_height():
    both = lk.fit("y ~ s(x, by=g)", rows())
    assert list(both.edf.index) == ["g", "s(x, by=g)"]
    for level, own in rows().groupby("g"):
        assert_allclose(both.predict_proba(own), lk.fit("y ~ s(x)", own).predict_proba(own), atol=0.005)
        assert f"s(x, by=g)[{level}], edf" in str(both)


def test_beside_a_common_curve_those_by_level_or_by_number_are_differences():
    data = rows().assign(b=1 * (rows().g == "b"))
    wanted = lk.fit("y ~ s(z) * g", data).predict_proba(data)
    for terms in "s(z) + s(z, by=g)", "s(z, by=b)", "s(z) + s(z, by=C(b))":
        assert_allclose(lk.fit(f"y ~ {terms}", data).predict_proba(data), wanted, atol=1e-5)


def test_a_number_with_a_curve_of_its_own_does_not_join_again():
    model = lk.fit("y ~ s(x) + s(z, by=x)", rows())
    assert (list(model.edf.index), model.diagnosis.aliased) == (["s(x)", "s(z)", "s(z, by=x)"], [])


@pytest.mark.parametrize("name", ["binary", "ordinal", "mixed"])
def test_other_terms_are_found_aliased_or_separated_as_without_a_smooth(name):
    (formula, options), top = MODELS[name], (rows().grade == 3) & (rows().site < 9)
    model = quiet(lk.fit, f"{formula} + top + twice", rows().assign(top=1 * top, twice=2 * rows().x), **options)
    diagnosis = model.diagnosis
    assert (diagnosis.converged, diagnosis.aliased, diagnosis.separated) == (True, ["twice"], {"top": "+"})
    without = lk.fit(formula, rows()[~top], **options)
    assert model.coef["g[T.b]"] == pytest.approx(without.coef["g[T.b]"], abs=0.01)
    assert model.std_err["g[T.b]"] == pytest.approx(without.std_err["g[T.b]"], 0.01)


def test_complete_separation_is_reported_and_a_prior_cures_it():
    data = rows().assign(y=rows().x > 0.5)
    with pytest.warns(lk.SeparationWarning, match="prior=2.5"):
        assert "s(x)[linear]" in str(lk.fit("y ~ s(x)", data))
    assert quiet(lk.fit, "y ~ s(x)", data, prior=2.5).diagnosis.converged


def test_a_curve_that_separates_the_classes_has_no_errors():
    with pytest.warns(lk.DataWarning, match="curve separates"):
        model = lk.fit("y ~ s(x)", data := rows().assign(y=abs(rows().x - 0.5) < 0.2))
    assert (model.predict(data) == data.y).all()
    assert "no standard errors" in " ".join(str(model).split())


def test_a_note_says_when_a_curve_needs_more_knots():
    x = np.random.default_rng(1).random(5000)
    few, enough = (lk.fit(f"y ~ s(x, k={k})", drawn(x, 2 * np.sin(12 * x))).diagnosis.notes for k in (6, 25))
    assert ("Try a larger k" in few[0], enough) == (True, [])


def test_a_constant_column_is_aliased():
    with pytest.warns(lk.AliasWarning):
        assert lk.fit("y ~ s(x) + s(c)", rows().assign(c=3)).edf["s(c)"] == 0


@pytest.mark.parametrize("name", MODELS)
def test_questions_are_answered_or_refused(name):
    model = fitted(name)
    assert np.isfinite(model.odds_ratio_curve("x", 0.5, [0.2, 0.8])).all(axis=None)
    assert np.isfinite(model.marginal_effects()).all(axis=None)
    assert np.isfinite([*model.vif(), *model.term_tests().p_value, *model.goodness_of_fit(), model.aic]).all()
    assert model.odds_ratios(crude=True).p_value["s(x)[linear]"] > 0
    means = [quiet(model.predict_proba, rows().assign(x=x, site=-1)).mean().iloc[-1] for x in (0.2, 0.8)]
    assert_allclose(model.margins("x", {"x": [0.2, 0.8]}).estimate.iloc[-2:], means, rtol=1e-6)
    for question in model.influence, model.proportional_odds, lambda: model.conf_int(method="profile"):
        with pytest.raises(lk.InputError, match=r"\. [A-Z]"):
            question()


@pytest.mark.parametrize("name", ["binary", "ordinal", "mixed"])
def test_compare_tests_a_term_as_term_tests_does(name):
    (formula, options), tests = MODELS[name], fitted(name).term_tests()
    for term in "s(z, k=6)", "g":
        found = lk.compare(fitted(name), lk.fit(formula.replace(f" + {term}", ""), rows(), **options))
        assert found.tolist() == pytest.approx(tests.loc[term].tolist())
    assert lk.compare(lk.fit(formula.replace("s(x)", "x"), rows(), **options), fitted(name)).p_value < 1e-4


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ("s(x)", "s(x) + (1 | site)", "same random effects"),
        ("s(x) + g", "s(x, by=g)", r"s\(x\) in both"),
        ("s(x, k=5)", "s(x)", "not nested"),
    ],
)
def test_compare_refuses_what_it_cannot_test(first, second, said):
    with pytest.raises(lk.InputError, match=said):
        lk.compare(*(lk.fit(f"y ~ {terms}", rows()) for terms in (first, second)))


def test_pooled_fits_keep_their_mean_edf_and_the_test_of_equal_ones():
    rng, formula = np.random.default_rng(0), MODELS["binary"][0]
    tables = [rows().assign(g=rows().g.where(rng.random(900) < 0.7, rng.permutation(rows().g))) for _ in range(3)]
    models = [lk.fit(formula, table) for table in tables]
    assert_allclose(lk.pool(models).edf, np.mean([model.edf for model in models], axis=0))
    same, alone = lk.pool([fitted("binary")] * 2).term_tests(), fitted("binary").term_tests()
    assert_allclose(same[["statistic", "df"]], alone[["statistic", "df"]])
    with pytest.raises(lk.InputError, match=r"ns\(\) in place of s\(\)"):
        lk.pool([fitted("binary"), lk.fit(formula, rows().assign(x=rows().x ** 2))])


@pytest.mark.parametrize("name", ["by", "ordinal mixed"])
def test_files_and_exports_agree(name, tmp_path, dialect, query):
    (model := fitted(name)).save(tmp_path / "model.json")
    for opened in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert opened.summary().to_json() == model.summary().to_json()
    assert_agrees(model, NEW, query(NEW, model.to_sql(dialect)))
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    (found,) = session.run(None, {i.name: NEW[i.name].to_numpy(TYPES[i.type]) for i in session.get_inputs()})
    assert_allclose(found, quiet(model.predict_proba, NEW), rtol=0, atol=1e-12)


def test_the_command_fits_judges_and_reports(tmp_path):
    rows().to_csv(tmp_path / "rows.csv", index=False)
    arguments = "fit", str(tmp_path / "rows.csv"), MODELS["by"][0], "--cv", "3", "--report", str(tmp_path / "page.html")
    printed = quiet(CliRunner().invoke, commands, [*arguments, "--format", "json"], catch_exceptions=False).stdout
    assert json.loads(printed)["edf"] == pytest.approx(fitted("by").edf.to_dict())
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(part in page for part in ("Odds ratio by x", "Predicted probability by z", "s(z, by=g)[b], edf"))


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ s(x)", {"alpha": 1}, "prior=2.5"),
        ("y ~ s(x)", {"method": "firth"}, "firth"),
        ("y ~ s(x)", {"cluster": "site", "correlation": "exchangeable"}, "Keep cluster alone"),
        ("y ~ s(x)", {"absorb": ["site"]}, "absorb"),
        ("y ~ s(x)", {"prior": {"s(x)": (0, 1)}}, "the data chooses"),
        ("grade ~ s(x)", {}, "without an order"),
        ("grade ~ s(x) + g", {"family": "ordinal", "nominal": ["g"]}, "nominal"),
        ("y ~ s(x, z)", {}, "one column"),
        ("y ~ s(x):s(z)", {}, "cannot be crossed"),
        ("y ~ s(g)", {}, "holds categories"),
        ("y ~ s(x, k=101)", {}, "3 to 100"),
        ("y ~ s(x, by=x)", {}, "by takes"),
        ("y ~ (s(x) | site)", {}, "cannot be a random term"),
        ("y ~ s(x, k=100, by=C(site))", {}, "2,940 penalised columns"),
        ("y ~ " + " + ".join(f"s(x + {shift})" for shift in range(101)), {}, "more than 100 smooths"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_smooth_cannot_do_is_refused(formula, options, said):
    with pytest.raises(lk.InputError, match=said):
        lk.fit(formula, rows(), **options)
