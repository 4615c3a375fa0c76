"""What every response must do with every kind of effects, through public calls alone."""

import json
import pickle
from functools import cache
from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit

import logitkit as lk
from logitkit.cli.main import commands
from tests.deploy.models import quiet
from tests.deploy.test_onnx_graph import TYPES
from tests.deploy.test_sql import assert_agrees

RESPONSES = {
    "binary": ("y", {}),
    "multinomial": ("grade", {}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "partial": ("grade", {"family": "ordinal", "nominal": ["flag"]}),
    "fractional": ("share", {"family": "fractional"}),
}
EFFECTS = {
    "plain": ("", {}),
    "absorbed": ("", {"absorb": ["g"]}),
    "mixed": (" + (1 | g)", {}),
    "conditional": ("", {"family": "conditional", "group": "g"}),
    "correlated": ("", {"cluster": "g", "correlation": "exchangeable"}),
}
TERMS = "x + flag + k"

CALLS = {
    "conf_int": lambda model: model.conf_int(),
    "profile": lambda model: model.conf_int(method="profile"),
    "odds_ratios": lambda model: model.odds_ratios(crude=True).filter(like="odds_ratio"),
    "curve": lambda model: model.odds_ratio_curve("x", 0, [1]),
    "term_tests": lambda model: model.term_tests().p_value,
    "vif": lambda model: model.vif(),
    "goodness_of_fit": lambda model: model.goodness_of_fit(),
    "contributions": lambda model: model.contributions(rows()),
    "margins": lambda model: model.margins("k"),
    "marginal_effects": lambda model: model.marginal_effects(),
    "interaction": lambda model: model.interaction("flag", "other"),
    "proba_interval": lambda model: model.proba_interval(rows().assign(g=-1)),
    "evaluate": lambda model: model.evaluate(rows()).auc,
    "validate": lambda model: model.validate(bootstrap=3),
    "influence": lambda model: model.influence(),
    "proportional_odds": lambda model: model.proportional_odds(),
    "thresholds": lambda model: model.thresholds,
    "random_conf_int": lambda model: model.random_conf_int(),
    "absorbed_effects": lambda model: model.absorbed_effects("g"),
}
OF_ORDER, OF_GROUPS = {"thresholds", "proportional_odds"}, {"random_conf_int", "absorbed_effects"}
LACKS = {
    "binary": OF_ORDER,
    "multinomial": OF_ORDER,
    "ordinal": {"influence"},
    "partial": {"influence", "proportional_odds", "validate"},
    "fractional": OF_ORDER | {"evaluate", "validate", "profile"},
    "plain": OF_GROUPS,
    "absorbed": {"random_conf_int", "proba_interval", "validate", "influence", "proportional_odds"},
    "mixed": {"absorbed_effects", "profile", "validate", "influence", "proportional_odds"},
    "correlated": OF_GROUPS | {"profile", "goodness_of_fit", "validate", "influence"},
    "conditional": set(CALLS)
    - {"conf_int", "profile", "odds_ratios", "curve", "term_tests", "vif", "goodness_of_fit", "contributions"},
}
MODELS = [
    *product(RESPONSES, ["plain"]),
    *product(["binary", "ordinal", "fractional"], ["absorbed"]),
    *product(["binary", "ordinal"], ["mixed"]),
    ("binary", "conditional"),
    ("binary", "correlated"),
]
WITH_RISKS = [kind for kind in MODELS if kind[1] != "conditional"]


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids="-".join)


@cache
def rows():
    rng, n = np.random.default_rng(0), 600
    g, x, (flag, other) = rng.permutation(np.arange(n) % 15), rng.normal(size=n), rng.integers(0, 2, (2, n))
    k = rng.choice(["a", "b", "c"], n)
    logit = x + flag / 2 + (k == "b") / 2 + 0.7 * rng.normal(size=15)[g]
    latent = logit + rng.logistic(size=n)
    outcomes = {
        "y": 1 * (latent > 0),
        "grade": np.digitize(latent, [-1, 0.5, 2]),
        "share": rng.binomial(5, expit(logit)) / 5,
    }
    return pd.DataFrame({"x": x, "flag": flag, "other": other, "k": k, "g": g, **outcomes})


def asked(kind, terms=TERMS):
    (target, of_response), (bars, of_effects) = RESPONSES[kind[0]], EFFECTS[kind[1]]
    return f"{target} ~ {terms}{bars}", of_effects | of_response


def fit(kind, terms=TERMS, data=None, **more):
    formula, options = asked(kind, terms)
    return quiet(lk.fit, formula, rows() if data is None else data, **options | more)


fitted = cache(fit)


def new_rows():
    """With a new group, a new level, a gap and values far out."""
    return pd.DataFrame(
        {"x": [0.5, 1, -1, np.nan, 900, -900], "flag": [0.0, 1] * 3, "k": list("abzacb"), "g": [1, 99, 2, 3, 4, 99]}
    )


@each(sorted(set(product(RESPONSES, EFFECTS)) - set(MODELS)))
def test_any_other_model_is_refused_with_a_way_on(kind):
    with pytest.raises(lk.InputError, match=r"(cannot be used with|takes two|group needs).*\. [A-Z]"):
        fit(kind)


@each(MODELS)
@pytest.mark.parametrize("call", CALLS)
def test_a_question_is_answered_or_refused_by_what_a_part_lacks(kind, call):
    model = fitted(kind, f"{TERMS} + other")
    if call in LACKS[kind[0]] | LACKS[kind[1]]:
        with pytest.raises(lk.InputError, match=r"\. [A-Z]"):
            CALLS[call](model)
    else:
        assert np.isfinite(np.asarray(quiet(CALLS[call], model), float)).all()


@each(MODELS)
def test_the_fit_is_sound_and_near_the_truth(kind):
    model = fitted(kind)
    assert (model.diagnosis.converged, model.diagnosis.separated, model.diagnosis.aliased) == (True, {}, [])
    np.testing.assert_allclose(quiet(model.predict_proba, rows()).sum(axis=1), 1)
    if kind[0] != "multinomial":
        assert abs(model.coef["x"] - 1) < 3 * model.std_err["x"]


@each(MODELS)
def test_units_references_and_an_alias_change_no_answer(kind):
    model = fitted(kind)
    moved = rows().assign(x=1e3 * rows().x + 1e7, twice=2 * rows().x)
    other = fit(kind, "k + flag + x + twice", moved, reference={"k": "c"})
    assert other.diagnosis.aliased == ["twice"]
    np.testing.assert_allclose(quiet(other.predict_proba, moved), quiet(model.predict_proba, rows()), atol=1e-6)
    np.testing.assert_allclose(other.term_tests().p_value["k"], model.term_tests().p_value["k"], 1e-4)


@each([kind for kind in MODELS if kind[0] != "multinomial"])
def test_an_offset_takes_its_share_of_a_slope(kind):
    shifted = fit(kind, data=rows().assign(half=rows().x / 2), offset="half")
    assert shifted.coef["x"] + 0.5 == pytest.approx(fitted(kind).coef["x"], abs=1e-5)
    if kind[1] != "correlated":
        assert shifted.deviance == pytest.approx(fitted(kind).deviance, abs=1e-5)


@each(MODELS)
def test_a_flag_that_marks_only_the_highest_outcome_is_separated(kind):
    outcome = rows()[RESPONSES[kind[0]][0]]
    model = fit(kind, f"{TERMS} + top", rows().assign(top=1 * ((outcome == outcome.max()) & (rows().other == 1))))
    assert list(model.diagnosis.separated) == ["top"]
    assert np.isfinite(model.std_err.loc["x"]).all()


@each(MODELS)
def test_compare_is_the_test_of_the_term_that_it_adds(kind):
    found, wanted = lk.compare(fitted(kind), fit(kind, "x + flag")), fitted(kind).term_tests().loc["k"]
    assert (found.statistic, found.df) == (pytest.approx(wanted.statistic, abs=0.02), wanted.df)


@each(WITH_RISKS)
def test_margins_are_mean_predictions(kind):
    """A mixed model's are those of new groups. Absorbed effects' come from the plain maximum."""
    model = fit(kind, bias_correction=False)
    scored = rows().assign(g=-1) if kind[1] == "mixed" else rows()
    means = np.array([quiet(model.predict_proba, scored.assign(k=level)).mean() for level in "abc"]).T
    np.testing.assert_allclose(model.margins("k").estimate, means[1] if len(means) == 2 else means.ravel(), 1e-8)


@each(MODELS)
def test_a_saved_or_pickled_model_is_the_same(kind, tmp_path):
    (model := fitted(kind)).save(tmp_path / "model.json")
    for opened in lk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert opened.summary().to_json() == model.summary().to_json()
        pd.testing.assert_frame_equal(*(quiet(m.predict_proba, new_rows(), unseen="nan") for m in (opened, model)))


@each(WITH_RISKS)
def test_sql_agrees(kind, dialect, query):
    assert_agrees(fitted(kind), new_rows(), query(new_rows(), fitted(kind).to_sql(dialect)))


@each(WITH_RISKS)
def test_onnx_agrees(kind):
    session = onnxruntime.InferenceSession(fitted(kind).to_onnx().SerializeToString())
    (found,) = session.run(None, {i.name: new_rows()[i.name].to_numpy(TYPES[i.type]) for i in session.get_inputs()})
    np.testing.assert_allclose(found, quiet(fitted(kind).predict_proba, new_rows(), unseen="nan"), rtol=0, atol=1e-12)


@each(MODELS)
def test_the_command_fits_reports_and_scores_alike(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows().to_csv("rows.csv", index=False)
    (formula, options), model = asked(kind), fitted(kind)
    flags = [word for name, value in options.items() for word in (f"--{name}", *np.atleast_1d(value))]

    def run(*arguments):
        return quiet(CliRunner().invoke, commands, arguments, catch_exceptions=False).stdout

    printed = run("fit", "rows.csv", formula, *flags, "--format", "json", "--save", "m.json", "--report", "m.html")
    np.testing.assert_allclose(type(model.coef)(json.loads(printed)["coef"]), model.coef)
    page = (tmp_path / "m.html").read_text("utf-8")
    assert all(part in page for part in (str(model).splitlines()[0], 'id="odds-ratios"', "k[T.b]"))
    run("predict", "m.json", "rows.csv", "--output", "scores.csv")
    np.testing.assert_allclose(
        pd.read_csv("scores.csv").filter(like="p_"), quiet(model.predict_proba, rows()), atol=1e-9
    )
