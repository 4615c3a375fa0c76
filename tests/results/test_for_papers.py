"""Adjusted risks, ratios by step and level, curves, and pooling, each against predictions or a refit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import logitkit as lk
from tests.deploy.models import quiet, rows

RATIOS = ["odds_ratio", "lower", "upper", "p_value"]


def fit(formula, data=None, **options):
    return quiet(lk.fit, formula, rows() if data is None else data, **options)


@pytest.mark.parametrize(("target", "options"), [("y", {"offset": "shift"}), ("c", {}), ("k", {"family": "ordinal"})])
def test_adjusted_risks_and_their_ratios_are_of_mean_predictions(target, options):
    model = fit(f"{target} ~ g * x + z", weights="w", **options)

    def risk(**values):
        found = np.average(model.predict_proba(rows().assign(**values)), axis=0, weights=rows().w)
        return found if model.event is None else found[1:]

    risks = model.margins("x", {"x": [1, 2], "g": ["p", "r"], "z": 0.5}).estimate
    np.testing.assert_allclose(risks.to_numpy().reshape(-1, 4)[:, 2], risk(x=1, g="r", z=0.5), 1e-12)
    ratios = model.marginal_effects(scale="ratio").estimate.to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(ratios[:, 0], risk(g="q") / risk(g="p"), 1e-12)
    np.testing.assert_allclose(ratios[:, 3], (risk(z=rows().z + 1e-5) / risk(z=rows().z - 1e-5)) ** 5e4, 1e-7)


def test_a_flags_risk_ratio_is_of_one_against_zero():
    model = fit("y ~ x + d", rows().assign(d=lambda table: table.flag * 1))
    risks = model.margins("d").estimate
    assert model.marginal_effects(scale="ratio").estimate["d"] == pytest.approx(risks[1] / risks[0])


def test_a_subgroup_with_its_own_coefficients_has_the_effects_of_its_own_fit():
    model, alone = fit("y ~ flag * (x + g)"), fit("y ~ x + g", rows().query("flag"))
    np.testing.assert_allclose(model.marginal_effects(by="flag").xs(True), alone.marginal_effects(), 1e-6)


@pytest.mark.parametrize(
    "terms", ["d * (x + g)", "C(d) * (x + g)", "C(d) / (x + g)", "(x + g) * C(d) - 1", "C(d):g + C(d):x"]
)
def test_ratios_within_a_level_are_those_of_its_own_fit(terms):
    table = rows().assign(d=lambda table: table.flag * 1)
    found = fit(f"y ~ {terms}", table).odds_ratios(by="d", per={"x": -2})
    for level in 0, 1:
        wanted = fit("y ~ x + g", table[table.d == level]).odds_ratios(per={"x": -2})
        np.testing.assert_allclose(found.loc[level].loc[wanted.index, RATIOS], wanted[RATIOS], 1e-6)
    assert "d = 1" in str(found)


def test_a_step_is_a_change_of_units():
    found, wanted = (
        fit("y ~ x * z").odds_ratios(crude=True, per={"x": 10}),
        fit("y ~ I(x / 10) * z").odds_ratios(crude=True),
    )
    np.testing.assert_allclose(found, wanted, 1e-6)
    assert "x, per 10" in str(found)


def test_a_curve_is_the_difference_of_logits_and_has_the_contrasts_limits():
    model = fit("y ~ ns(x, df=3) * flag + z")
    curve = model.odds_ratio_curve("x", 1.5, {"x": [1, 1.5, 2.5], "flag": True})
    logits = logit(model.predict_proba({"x": [1, 1.5, 2.5], "flag": [True] * 3, "z": [0] * 3})["yes"])
    np.testing.assert_allclose(np.log(curve.odds_ratio), logits - logits[1], atol=1e-12)
    assert list(curve.loc[1.5]) == [1, 1, 1]
    with pytest.warns(UserWarning, match='depends on "flag"'):
        assert len(model.odds_ratio_curve("x", 1.5)) == 101
    square = fit("y ~ x + I(x ** 2)")
    wanted = np.exp(square.contrast("x + 3 * I(x ** 2)")[["estimate", "lower", "upper"]])
    np.testing.assert_allclose(square.odds_ratio_curve("x", 1, [2]).loc[2], wanted)


def test_the_plot_draws_the_curve():
    from matplotlib.figure import Figure

    model = fit("y ~ ns(x, df=3)")
    ax = lk.plot.odds_ratio(model, "x", 1.5, labels={"x": "Dose"}, ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.odds_ratio_curve("x", 1.5).odds_ratio)
    assert ax.get_xlabel() == "Dose, against 1.5"


@pytest.mark.parametrize(
    ("method", "options", "said"),
    [
        ("odds_ratios", {"per": {"g": 2}}, "It holds categories"),
        ("odds_ratios", {"per": {"z": 2}}, "see odds_ratio_curve"),
        ("odds_ratios", {"per": {"x": 0}}, "other than 0"),
        ("odds_ratios", {"by": "g"}, 'No term interacts with "g"'),
        ("odds_ratios", {"digits": -1}, "digits counts decimals"),
        ("margins", {"column": "gg"}, 'no column "gg"'),
        ("margins", {"column": "g", "at": {"g": ["s"]}}, 'no level "s"'),
        ("margins", {"column": "x", "at": {"x": ["a"]}}, "holds numbers"),
        ("marginal_effects", {"scale": "odds"}, "scale must be"),
        ("marginal_effects", {"by": "nn"}, 'by names "nn"'),
        ("marginal_effects", {"among": "x > 99"}, "No row of the fit meets"),
        ("margins", {"column": "g", "among": "g == 's'"}, 'no level "s"'),
        ("interaction", {"a": "g", "b": "x"}, '"g" has 3'),
        ("validate", {"bootstrap": 0}, "counts resamples"),
    ],
)
def test_a_mistake_is_named(method, options, said):
    with pytest.raises(lk.InputError, match=said):
        getattr(fit("y ~ x + g + ns(z, df=2)"), method)(**options)


def imputations(formula, **options):
    noise = np.random.default_rng(0).normal(size=(4, 240)) * (np.arange(240) % 3 == 0)
    return [fit(formula, rows().assign(z=rows().z + own), **options) for own in noise]


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ z * g", {}), ("c ~ z + g", {}), ("k ~ z + g", {"family": "ordinal"}), ("y ~ z + g + (1 | n)", {})],
)
def test_a_pooled_model_has_the_usual_tables_and_is_saved(formula, options):
    members = imputations(formula, **options)
    model, each = lk.pool(members), np.array([member.margins("g") for member in members])
    variance = np.mean(each[..., 1] ** 2, axis=0) + 1.25 * each[..., 0].var(axis=0, ddof=1)
    np.testing.assert_allclose(model.margins("g").iloc[:, :2].T, [each[..., 0].mean(axis=0), np.sqrt(variance)])
    opened = pickle.loads(pickle.dumps(model))
    assert str(opened) + str(opened.odds_ratios()) == str(model) + str(model.odds_ratios())
    assert "4 imputations pooled" in str(model)
    assert "FMI" in str(model)
    assert (model.term_tests().test == "Wald F").all()
    assert not hasattr(members[0], "fmi")


def test_equal_fits_pool_to_the_same_errors():
    model = fit("y ~ x + g")
    pooled = lk.pool([model] * 3)
    pd.testing.assert_series_equal(pooled.std_err, model.std_err)
    np.testing.assert_allclose(pooled.df, 236 * 237 / 239)


@pytest.mark.parametrize(
    ("models", "said"),
    [
        (lambda: [fit("y ~ x"), fit("y ~ x + z")], "different terms: only one has z"),
        (lambda: imputations("y ~ ns(z, df=3)"), "its own knots"),
        (lambda: [fit("y ~ x"), fit("y ~ x", event="no")], "different targets or events"),
        (lambda: [fit("y ~ x"), fit("y ~ x", alpha=1)], "Fit 2 cannot be pooled"),
        (lambda: [fit("y ~ rare")] * 2, "no finite estimate"),
        (lambda: [fit("y ~ x")], "two or more"),
        (lambda: fit("y ~ x"), "a list of models"),
    ],
)
def test_fits_that_differ_are_not_pooled(models, said):
    with pytest.raises(lk.InputError, match=said):
        lk.pool(models())
