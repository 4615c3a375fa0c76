from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax
from scipy.stats import chi2, nchypergeom_fisher

import logitkit as lk
from tests.fitting.effects.grouped import fit, panel


def by_enumeration(rows, columns, coef):
    """The log-likelihood, each set's score, and the information, over every way to choose the events."""
    total, scores, information = 0, {}, 0
    for name, own in rows.groupby("g"):
        X = own[columns].to_numpy()
        sums = np.array([X[list(chosen)].sum(axis=0) for chosen in combinations(range(len(X)), own.y.sum())])
        chances = softmax(sums @ coef)
        total += own.y @ X @ coef - logsumexp(sums @ coef)
        scores[name], apart = own.y @ X - chances @ sums, sums - chances @ sums
        information += apart.T * chances @ apart
    return total, pd.DataFrame(scores).T, information


@settings(max_examples=15)
@given(size=st.integers(2, 9), seed=st.integers(0, 1000))
def test_it_is_the_maximum_of_the_likelihood_written_out(size, seed):
    rows = panel(25, size, seed)[7:]
    model = fit("conditional", "x + z", rows)
    assume(not model.diagnosis.separated)
    total, scores, information = by_enumeration(rows, ["x", "z"], model.coef.to_numpy())
    assert model.log_likelihood == pytest.approx(total, rel=1e-11)
    assert model.null_deviance == pytest.approx(-2 * by_enumeration(rows, ["x", "z"], np.zeros(2))[0], rel=1e-11)
    np.testing.assert_allclose(scores.sum(), 0, atol=1e-8)
    np.testing.assert_allclose(model.covariance, np.linalg.inv(information), 1e-6, 1e-9)


def test_a_cluster_sums_the_scores_of_its_sets():
    model = fit("conditional", "x + z", panel().assign(c=lambda rows: rows.g // 3), cluster="c", cov="CR1")
    _, scores, information = by_enumeration(panel(), ["x", "z"], model.coef.to_numpy())
    sums = np.linalg.solve(information, scores.groupby(scores.index // 3).sum().T)
    np.testing.assert_allclose(model.covariance, sums @ sums.T * 10 / 9, 1e-6)


@pytest.mark.parametrize("option", ["cluster", "weights"])
def test_a_cluster_or_weight_that_differs_within_a_set_is_refused(option):
    with pytest.raises(lk.InputError, match=r'"n" differs within the set of "g" at row \d'):
        fit("conditional", "x", panel().assign(n=lambda rows: rows.h + 1), **{option: "n"})


def test_matched_pairs_give_the_ratio_of_discordant_pairs():
    exposed = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [30, 12, 9, 20], axis=0).ravel()
    model = fit("conditional", "x", {"y": [1, 0] * 71, "x": exposed, "g": np.arange(142) // 2})
    assert (model.coef["x"], model.std_err["x"]) == pytest.approx((np.log(30 / 12), np.sqrt(1 / 30 + 1 / 12)))


@pytest.mark.parametrize("cells", [(400, 300, 350, 450), (590, 10, 15, 585), (3, 900, 1, 1100)])
def test_one_large_set_gives_fishers_conditional_odds_ratio(cells):
    a, b, c, _ = cells
    model = fit(
        "conditional",
        "x",
        {"y": np.repeat([1, 0, 1, 0], cells), "x": np.repeat([1, 1, 0, 0], cells), "g": [0] * sum(cells)},
    )
    law = nchypergeom_fisher(sum(cells), a + b, a + c, np.exp(model.coef["x"]))
    support = np.arange(a + c + 1)
    chances = law.pmf(support)
    assert chances @ support == pytest.approx(a, rel=1e-8)
    assert model.std_err["x"] ** -2 == pytest.approx(chances @ (support - a) ** 2, rel=1e-6)


def test_a_profile_limit_is_where_the_deviance_has_risen_by_the_quantile():
    model = fit("conditional", "x")

    def rise(coef):
        return 2 * (model.log_likelihood - by_enumeration(panel(), ["x"], np.array([coef]))[0]) - chi2.isf(0.05, 1)

    assert model.conf_int(method="profile").upper["x"] == pytest.approx(brentq(rise, model.coef["x"], 5), rel=1e-6)


def test_a_ridge_balances_the_score():
    model = fit("conditional", "x + level", alpha=3.0, standardize=False)
    np.testing.assert_allclose(
        by_enumeration(panel(), ["x", "level"], model.coef.to_numpy())[1].sum(), 3 * model.coef, atol=1e-7
    )


def test_sets_without_variation_are_dropped_and_a_column_constant_within_sets_is_named():
    rows = panel(size=3)
    varies = rows.groupby("g").y.transform("nunique") == 2
    with pytest.warns(lk.AliasWarning, match='level is constant within each group of "g"'):
        model = lk.fit("y ~ x + level", rows, family="conditional", group="g")
    np.testing.assert_array_equal(model.rows_used, varies)
    assert model.n_dropped == (~varies).sum() > 0
    assert f"{model.n_dropped} dropped in groups with only one outcome" in str(model)


def test_probabilities_are_within_the_set_and_say_when_that_is_in_doubt():
    model = fit("conditional", "x")
    rows = pd.DataFrame({"g": ["a", "b", "a", "a", "c", "d", "d"], "x": [0, 1, 1, np.nan, 2, 0, 60]})
    with pytest.warns(
        UserWarning,
        match="In 2 rows another row of the set misses a value|supposes one|Far outside|In 2 rows the probability is 1",
    ) as said:
        found = model.predict_proba(rows)
    assert len(said) == 4
    odds = np.exp(model.coef["x"])
    np.testing.assert_allclose(found[1], [1 / (1 + odds), 1, odds / (1 + odds), np.nan, 1, odds**-60, 1], 1e-12)
    assert found[0][6] == pytest.approx(odds**-60, rel=1e-12)


@pytest.mark.parametrize("ask", ["marginal_effects", "to_onnx", "influence"])
def test_what_has_no_meaning_is_refused(ask):
    with pytest.raises(lk.InputError, match="is not available when the model is conditional"):
        getattr(fit("conditional", "x"), ask)()
