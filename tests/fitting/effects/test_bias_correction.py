"""Absorbed fits are free of the incidental-parameter bias: exactly for short groups, and to first order for long."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitkit as lk
from tests.deploy.models import quiet
from tests.fitting.effects.grouped import fit, panel

SURVEY = {"weights": "w", "weight_kind": "sampling", "cluster": "g"}


def two_way(people, periods, seed=0, slope=1.0):
    """`x` goes with both kinds of effect, and `z` does nothing."""
    rng = np.random.default_rng(seed)
    g, t = np.divmod(np.arange(people * periods), periods)
    effects = rng.normal(size=people)[g] + rng.normal(size=periods)[t] / 2
    x, z = rng.normal(size=len(g)) + effects / 2, rng.normal(size=len(g))
    y = rng.binomial(1, expit(slope * x + effects - 0.5))
    return pd.DataFrame({"g": g, "t": t, "x": x, "z": z, "y": y, "w": rng.uniform(1, 4, len(g))})


def assert_same(a, b, terms=("x", "z")):
    terms = list(terms)
    np.testing.assert_allclose([a.coef[terms], a.std_err[terms]], [b.coef[terms], b.std_err[terms]], 1e-6)


def is_exact(model):
    (note,) = (note for note in model.diagnosis.notes if "incidental-parameter" in note)
    return "Weidner" not in note


# Short groups


def test_pairs_have_the_ratio_of_their_discordant_counts():
    y = [1, 0] * 30 + [0, 1] * 10 + [1, 1] * 7
    model = lk.fit("y ~ x", {"y": y, "x": [1, 0] * 47, "g": np.arange(94) // 2}, absorb="g")
    assert (model.coef["x"], model.std_err["x"]) == pytest.approx((np.log(3), np.sqrt(1 / 30 + 1 / 10)))


@pytest.mark.parametrize("later", [[], ["h"], ["k", "h"], ["w", "h"]], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"offset": "shift"}, {"cluster": "block"}, {"cluster": "block", "cov": "CR1"}, SURVEY],
    ids=["model", "offset", "CR2", "CR1", "survey"],
)
def test_they_are_the_conditional_fit_with_the_later_factors_as_terms(later, options):
    rows = panel(80, 5).assign(block=lambda rows: rows.g % 20)
    model = fit("absorbed", "x + z", rows, absorb=["g", *later], **options)
    terms = "x + z" + "".join(f" + C({name})" for name in later if name != "w")  # `g` is nested in `w`.
    assert is_exact(model)
    assert_same(model, fit("conditional", terms, rows, **options))


def test_tests_and_profiles_are_those_of_the_conditional_likelihood():
    rows = panel(80, 5)
    model, right = fit("absorbed", "x + k", rows, absorb=["g", "h"]), fit("conditional", "x + k + C(h)", rows)
    wanted = right.term_tests().statistic
    np.testing.assert_allclose(model.term_tests().statistic, wanted[:2], 1e-7)
    assert lk.compare(model, fit("absorbed", "x", rows, absorb=["g", "h"])).statistic == pytest.approx(wanted["k"])
    np.testing.assert_allclose(model.conf_int(method="profile"), right.conf_int(method="profile")[:3], 1e-6)
    np.testing.assert_allclose(np.diff(model.absorbed_effects("h"))[0], right.coef["C(h)[T.1]"], 1e-6)


def test_a_ridge_is_on_the_conditional_likelihood():
    model, right = (fit(kind, "x + z", alpha=5) for kind in ("absorbed", "conditional"))
    np.testing.assert_allclose(model.coef, right.coef, 1e-6)


def test_three_factors_that_repeat_each_other_are_two():
    rows = panel(200, 5).assign(cell=lambda rows: rows.w * 10 + rows.h)
    assert_same(*(fit("absorbed", "x + z", rows, absorb=absorb) for absorb in (["g", "h", "cell"], ["g", "cell"])))


def test_a_sampling_weight_of_a_whole_group_multiplies_its_trials():
    rows, options = panel(40, 2), SURVEY
    people = rows.loc[rows.index.repeat(4)].assign(y=lambda each: 1 * (each.groupby(level=0).cumcount() < each.wins))
    model = fit("absorbed", "x + z", rows, "wins", trials="games", **options)
    assert is_exact(model)
    assert_same(model, fit("conditional", "x + z", people, **options))


def test_counts_that_are_constant_in_each_group_get_a_caution():
    with pytest.warns(lk.DataWarning, match='repeats its row inside its group of "g"'):
        lk.fit("y ~ x", panel(), absorb="g", weights="w")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4000, 2), {"cov": "HC1"}),
        ((4000, 2), {"cluster": "lot"}),
        ((4000, 2), {"cluster": ["g", "lot"]}),
        ((4000, 2), {"weights": "one", "weight_kind": "sampling", "strata": "t"}),
        ((3, 300), {"cov": "HC0"}),
    ],
)
def test_the_sandwich_of_independent_rows_is_near_the_models_error(shape, options):
    """Neither are pairs cut into halves of half the variance, nor are three long groups taken for three clusters."""
    rows = two_way(*shape).assign(one=1, lot=lambda rows: np.random.default_rng(0).integers(0, 450, len(rows)))
    own, robust = (lk.fit("y ~ x + z", rows, absorb="g", **more) for more in ({}, options))
    assert is_exact(robust)
    np.testing.assert_allclose(robust.std_err, own.std_err, 0.1)


def test_a_second_factor_of_many_levels_beside_short_groups_loses_its_own_bias():
    slopes = []
    for seed in range(30):
        rows = two_way(700, 3, seed).assign(region=np.random.default_rng(seed + 100).integers(0, 70, 2100))
        by_terms = fit("conditional", "x + C(t) + C(region)", rows, bias_correction=False)
        slopes.append([fit("absorbed", "x", rows, absorb=["g", "t", "region"]).coef["x"], by_terms.coef["x"]])
    corrected, conditional = np.mean(slopes, axis=0)
    assert corrected == pytest.approx(1, abs=0.06)  # Its own error is 0.02.
    assert conditional > 1.1


@pytest.mark.parametrize("absorb", [["g"], ["g", "h"]])
@pytest.mark.parametrize("seed", [69, 88])
def test_a_profile_is_followed_to_where_all_curvature_vanishes(absorb, seed):
    rng = np.random.default_rng(seed)
    rows = panel(rng.integers(3, 25), rng.integers(2, 9), seed)
    rows = rows.assign(x=np.rint(rows.x), flag=1 * (rows.z > 1.6))
    limits = quiet(fit("absorbed", "x + z + flag", rows, absorb=absorb).conf_int, method="profile")
    assert 0 < limits.lower["x"] < limits.upper["x"]


# Long groups


def by_dummies(rows, weights):
    """The correction as its paper has it, with the indicators written out. The error is the model's own."""
    X, y = rows[["x", "z"]].to_numpy(), rows.y.to_numpy()
    factors = [pd.get_dummies(rows[name]).to_numpy(float) for name in "gt"]
    D = np.hstack(factors)[:, :-1]

    def best(columns, offset):
        theta = np.zeros(columns.shape[1])
        for _ in range(12):
            p = expit(offset + columns @ theta)
            theta += np.linalg.solve(columns.T * (weights * p * (1 - p)) @ columns, (weights * (y - p)) @ columns)
        w = weights * p * (1 - p)
        centred = X - D @ np.linalg.solve(D.T * w @ D, D.T * w @ X)
        return theta, p, w, centred, np.linalg.inv(centred.T * w @ centred)

    theta, p, w, centred, inverse = best(np.hstack([X, D]), 0)
    by_factor = [
        (own.T @ (weights * w) / (own.T @ w) ** 2) @ (own.T * (w * (1 - 2 * p)) @ centred)
        for own in (*factors, np.ones((len(y), 1)))
    ]
    coef = theta[:2] + inverse @ (by_factor[0] + by_factor[1] - by_factor[2]) / 2
    return coef, np.sqrt(best(D, X @ coef)[-1].diagonal())


def test_two_large_factors_get_the_analytic_correction():
    rows = two_way(70, 45)
    model = lk.fit("y ~ x + z", rows, absorb=["g", "t"])
    used = rows[model.rows_used]
    assert not is_exact(model)
    np.testing.assert_allclose([model.coef, model.std_err], by_dummies(used, np.ones(len(used))), 1e-6)


def test_sampling_weights_are_no_counts_in_the_correction():
    rows = two_way(70, 45).assign(w=lambda rows: 1000 * rows.w)
    model = lk.fit("y ~ x + z", rows, absorb=["g", "t"], weights="w", weight_kind="sampling")
    used = rows[model.rows_used]
    np.testing.assert_allclose(model.coef, by_dummies(used, used.w.to_numpy())[0], 1e-6)


def test_a_factor_in_which_another_is_nested_adds_no_correction():
    rows = two_way(70, 45).assign(couple=lambda rows: rows.g // 2)
    assert_same(*(lk.fit("y ~ x + z", rows, absorb=["g", "t", *more]) for more in ([], ["couple"])))


def test_the_bias_does_not_add_up_in_large_clusters():
    rows = two_way(3000, 30).assign(region=lambda rows: rows.g % 20)
    own, robust = (lk.fit("y ~ x", rows, absorb="g", cluster=name) for name in (None, "region"))
    assert not is_exact(robust)
    assert robust.std_err["x"] == pytest.approx(own.std_err["x"], rel=0.3)


def test_a_slope_too_steep_for_the_correction_is_conditioned_on_after_all():
    rows = two_way(1500, 30, slope=8.0)
    model = fit("absorbed", "x + z", rows)
    assert is_exact(model)
    assert_same(model, right := fit("conditional", "x + z", rows))
    assert model.term_tests().statistic["z"] == pytest.approx(right.term_tests().statistic["z"], rel=0.1, abs=0.1)


def test_analytic_tests_and_profiles_are_near_the_exact_ones():
    rows = two_way(100, 100, slope=0.1)
    model, right = fit("absorbed", "x + z", rows), fit("conditional", "x + z", rows)
    plain = fit("absorbed", "x + z", rows, bias_correction=False)
    assert not is_exact(model)
    for result in lambda each: each.coef, lambda each: each.term_tests().statistic:
        assert (abs(result(model) - result(right)) < abs(result(plain) - result(right)) / 10).all()
    limits = model.conf_int(method="profile")
    np.testing.assert_allclose(limits.mean(axis=1), model.coef, atol=1e-4)
    np.testing.assert_allclose(limits, right.conf_int(method="profile"), atol=1e-3)


# Both


@pytest.fixture(params=[(300, 4), (25, 20), (70, 45)], ids=["short", "middling", "long"])
def shape(request):
    return request.param


def test_trials_and_counts_are_their_rows_written_out(shape):
    rows = two_way(*shape).assign(games=lambda rows: 1 + (rows.z > 1), copies=lambda rows: 1 + (rows.w > 3.5))
    rows["wins"] = rows.y + (rows.games == 2) * (rows.w > 2)
    people = rows.loc[rows.index.repeat(rows.games)]
    people = people.assign(y=1 * (people.groupby(level=0).cumcount() < people.wins)).reset_index()
    model = lk.fit("wins ~ x + z", rows, absorb=["g", "t"], trials="games", weights="copies")
    assert_same(model, lk.fit("y ~ x + z", people.loc[people.index.repeat(people.copies)], absorb=["g", "t"]))


def test_the_effects_give_each_group_its_events_and_the_likelihood_is_theirs(shape):
    rows = two_way(*shape)
    model = lk.fit("y ~ x + z", rows, absorb=["g", "t"])
    rows = rows[model.rows_used]
    p = model.predict_proba(rows)[1]
    assert (rows.y - p).groupby(rows.g).sum().abs().max() < 1e-8
    assert model.log_likelihood == pytest.approx(np.log(np.where(rows.y, p, 1 - p)).sum(), rel=1e-10)


def test_a_separated_flag_leaves_the_rest_corrected(shape):
    rows = two_way(*shape).assign(flag=lambda rows: 1.0 * ((rows.y == 1) & (rows.z > 1.8)))
    model = fit("absorbed", "x + z + flag", rows, absorb=["g", "t"])
    assert model.diagnosis.separated == {"flag": "+"}
    assert_same(model, fit("absorbed", "x + z", rows[rows.flag == 0], absorb=["g", "t"]))
    lower, upper = model.conf_int(method="profile").loc["flag"]
    assert 0 < lower < upper == np.inf


def test_a_crude_ratio_is_corrected_too(shape):
    rows = two_way(*shape)
    both, alone = (lk.fit(f"y ~ {terms}", rows, absorb=["g", "t"]) for terms in ("x + z", "x"))
    assert both.odds_ratios(crude=True).crude_odds_ratio["x"] == pytest.approx(np.exp(alone.coef["x"]), rel=1e-7)


def test_the_slope_is_found_on_average(shape):
    fits = [lk.fit("y ~ x", two_way(*shape, seed), absorb=["g", "t"]) for seed in range(30)]
    slopes, errors = np.transpose([(model.coef["x"], model.std_err["x"]) for model in fits])
    assert slopes.mean() == pytest.approx(1, abs=errors.mean() / 2)  # Without the correction it is 1.49, 1.14 and 1.05.
    assert np.mean(np.abs(slopes - 1) < 1.96 * errors) >= 0.85


def test_a_corrected_fit_is_not_compared_with_a_plain_one():
    with pytest.raises(lk.InputError, match="different corrections of bias"):
        lk.compare(fit("absorbed", "x + z"), fit("absorbed", "x", bias_correction=False))


@pytest.mark.parametrize("options", [{"absorb": ["g", "other"]}, {"weights": "w", "weight_kind": "sampling"}])
def test_short_groups_that_cannot_be_conditioned_on_are_refused(options):
    rows = two_way(3000, 3).assign(other=np.random.default_rng(1).integers(0, 1500, 9000))
    with pytest.raises(lk.InputError, match=r'too few observations.*family="conditional".*group="g"'):
        fit("absorbed", "x", rows, **options)
    assert quiet(lk.fit, "y ~ x", rows, **{"absorb": "g", **options}, bias_correction=False).coef["x"] > 1.3
