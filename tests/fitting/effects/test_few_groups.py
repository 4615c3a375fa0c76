"""Tests and limits of mixed models with few groups.

With a million trials in each row, the groups' log odds are known. The model is then a linear one of those, whose t, F
and χ² are exact.
"""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.special import expit, logit

import logitkit as lk
from logitkit.cli.main import commands
from tests.fitting.effects.grouped import panel

TRIALS = 1e6


def counted(rows, logits):
    return rows.assign(games=TRIALS, wins=(TRIALS * expit(logits)).round())


def arms(groups=9):
    """Two rows for each group, at t = ±1, and the groups' own intercepts and slopes."""
    rng = np.random.default_rng(0)
    g, t = np.repeat(np.arange(groups), 2), np.tile([-1.0, 1.0], groups)
    intercepts, slopes = rng.normal(size=groups) + np.arange(groups) % 3, 0.4 + rng.normal(size=groups) / 2
    return pd.DataFrame({"g": g, "t": t, "arm": np.array(list("abc"))[g % 3]}), intercepts, slopes


def test_a_column_between_groups_has_the_analysis_of_variance_of_their_log_odds(tmp_path):
    rows, intercepts, _ = arms()
    rows = counted(rows, intercepts[rows.g] + rows.t / 2)
    model, without = (lk.fit(f"wins ~ {terms} + (1 | g)", rows, trials="games") for terms in ("t + arm", "t"))
    by_arm = intercepts.reshape(3, 3).T
    error, difference = np.sqrt(2 / 3 * by_arm.var(axis=1, ddof=1).mean()), by_arm[1].mean() - by_arm[0].mean()
    model.save(tmp_path / "model.json")
    for each in model, lk.load(tmp_path / "model.json"):
        assert each.df["arm[T.b]"] == pytest.approx(6, rel=1e-3)
        assert each.df["t"] > 1e6
        assert each.std_err["arm[T.b]"] == pytest.approx(error * np.sqrt(6 / 9), rel=1e-3)
        np.testing.assert_allclose(
            each.conf_int().loc["arm[T.b]"], stats.t(6, difference, error).interval(0.95), atol=2e-3
        )
        wanted = 2 * stats.t.sf(abs(by_arm[2].mean() - by_arm[1].mean()) / error, 6)
        assert each.contrast("arm[T.c] - arm[T.b] = 0").p_value == pytest.approx(wanted, rel=2e-3)
    wanted = stats.f_oneway(*by_arm).pvalue
    assert model.term_tests().p_value["arm"] == pytest.approx(wanted, rel=2e-3)
    assert lk.compare(model, without).p_value == pytest.approx(wanted, rel=2e-3)


def test_a_slope_that_varies_has_the_t_test_of_the_groups_slopes():
    rows, intercepts, slopes = arms()
    rows = counted(rows, intercepts[rows.g] + slopes[rows.g] * rows.t)
    model, wanted = lk.fit("wins ~ t + (t | g)", rows, trials="games"), stats.ttest_1samp(slopes, 0)
    np.testing.assert_allclose(model.conf_int().loc["t"], wanted.confidence_interval(), atol=1e-3)
    np.testing.assert_allclose([model.p_value["t"], model.term_tests().p_value["t"]], wanted.pvalue, 2e-3)


def test_an_outer_factor_sets_the_degrees_of_freedom_of_its_own_columns():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"a": np.arange(60) // 10, "b": np.arange(60)}).eval("outer = a % 2\ninner = b % 2")
    rows = counted(rows, 2 * rng.normal(size=6)[rows.a] + rng.normal(size=60) / 2)
    model = lk.fit("wins ~ outer + inner + (1 | a/b)", rows, trials="games")
    assert model.df["outer"] == pytest.approx(4, rel=1e-3)
    assert 45 < model.df["inner"] < 53  # Exactly 53. Leaving out what joins two groups errs on the safe side.


def test_the_degrees_of_freedom_do_not_depend_on_the_coding():
    rows = panel(9, 30).assign(arm=lambda rows: np.array(list("abc"))[rows.g % 3])
    first, second = (lk.fit("y ~ x * arm + (x | g)", rows, reference={"arm": level}) for level in "ab")
    assert first.contrast("arm[T.c] - arm[T.b] = 0").p_value == pytest.approx(second.p_value["arm[T.c]"], rel=1e-4)
    np.testing.assert_allclose(first.term_tests().p_value, second.term_tests().p_value, 1e-4)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + (arm | g)", 'cannot tell the variances and correlations of "g" apart'),
        ("x + arm + (1 | arm)", 'account for every difference between the groups of "arm"'),
        ("x + (1 | g) + (1 | twin)", '"g" and "twin" divide the rows into the same groups'),
    ],
)
def test_variances_that_the_data_cannot_determine_are_refused(terms, message):
    with pytest.raises(lk.InputError, match=message):
        lk.fit(f"y ~ {terms}", panel().eval("arm = g % 2\ntwin = g + 100"))


def test_each_arm_can_have_its_own_variance():
    rows, intercepts, _ = arms(12)
    model = lk.fit("wins ~ arm + (0 + arm || g)", counted(rows, intercepts[rows.g]), trials="games")
    np.testing.assert_allclose(model.random_sd, intercepts.reshape(4, 3).std(axis=0), 1e-3)


def test_the_limits_of_a_deviation_are_the_restricted_likelihoods():
    rows, intercepts, _ = arms()
    model = lk.fit("wins ~ arm + (1 | g)", counted(rows, intercepts[rows.g]), trials="games")
    limits = model.random_conf_int(0.9)
    ratios = intercepts.reshape(3, 3).var(axis=0, ddof=1).mean() / limits.loc["sd(Intercept | g)"] ** 2
    np.testing.assert_allclose(6 * (ratios - 1 - np.log(ratios)), stats.chi2.ppf(0.9, 1), 1e-3)
    assert ratios.lower > 1 > ratios.upper
    np.testing.assert_allclose(logit(limits.loc["ICC(g)"]), np.log(limits.iloc[0] ** 2 * 3 / np.pi**2), atol=1e-5)


# From confint(glmer(cbind(wins, games - wins) ~ x + BARS, rows, binomial), parm = "theta_"), in lme4 2.0.6.
LME4 = {
    "(x | g)": [[0.7639410, 1.6732950], [0.4270885, 1.1432904], [-0.2685588, 0.7416825]],
    "(1 | g) + (1 | h)": [[0.7231174, 1.5474654], [0.1809060, 0.8762468]],
}


@pytest.mark.parametrize("bars", LME4)
def test_unrestricted_limits_are_lme4s(bars):
    model = lk.fit(f"wins ~ x + {bars}", panel(16, 25, 1), trials="games", quadrature=1)
    np.testing.assert_allclose(model.random_conf_int(restricted=False)[: len(LME4[bars])], LME4[bars], atol=2e-4)


def test_a_slope_has_the_same_limits_on_a_year_as_on_its_distance_from_2000():
    rows = panel(10, 30)
    near, far = (lk.fit("y ~ t + (t | g)", rows.assign(t=rows.h + first)).random_conf_int() for first in (0, 2000))
    np.testing.assert_allclose(far.loc["sd(t | g)"], near.loc["sd(t | g)"], 1e-3)


def test_the_command_prints_the_limits(tmp_path):
    panel().to_csv(tmp_path / "rows.csv")
    arguments = ["table", "random", str(tmp_path / "rows.csv"), "y ~ x + (1 | g)", "--level", "0.9", "--format", "json"]
    printed = pd.DataFrame(json.loads(CliRunner().invoke(commands, arguments).stdout)).set_index("term")
    np.testing.assert_allclose(printed, lk.fit("y ~ x + (1 | g)", panel()).random_conf_int(0.9), 1e-6)


def test_limits_at_the_boundary_start_at_zero_and_leave_a_correlation_open():
    rows = pd.concat([panel(5, 12).assign(same=copy) for copy in range(6)], ignore_index=True)
    limits = lk.fit("y ~ x + (x | same)", rows).random_conf_int()
    assert list(limits.index) == ["sd(Intercept | same)", "sd(x | same)", "corr(Intercept, x | same)", "ICC(same)"]
    assert list(limits.lower) == [0, 0, -1, 0]
    assert limits.upper.iloc[2] == 1
    assert limits.upper.iloc[:2].between(0.1, 1).all()


def test_random_columns_are_nested_by_their_values_and_not_by_their_names():
    rows = panel(16, 25, 1)
    small, shifted = lk.fit("y ~ x + (0 + x | g)", rows), rows.assign(x=rows.x + 3)
    with pytest.raises(lk.InputError, match="not nested"):
        lk.compare(small, lk.fit("y ~ x + z + (0 + x | g)", shifted))
    tests = [lk.compare(small, lk.fit("y ~ x + (x | g)", each)) for each in (rows, shifted)]
    assert tests[0].p_value == pytest.approx(tests[1].p_value, rel=1e-4)
