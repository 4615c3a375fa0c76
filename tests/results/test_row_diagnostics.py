import pickle

import numpy as np
import pandas as pd
import pytest

import logitkit as lk

NEED_ROWS = {
    "profile": lambda model: model.conf_int(method="profile"),
    "term_tests": lambda model: model.term_tests(),
    "marginal_effects": lambda model: model.marginal_effects(),
    "influence": lambda model: model.influence(),
    "crude": lambda model: model.odds_ratios(crude=True),
    "compare": lambda model: lk.compare(model, model),
}
NEED_ERRORS = NEED_ROWS | {
    "wald": lambda model: model.conf_int(),
    "contrast": lambda model: model.contrast("age"),
    "vif": lambda model: model.vif(),
    "band": lambda model: model.proba_interval({"age": [1.0]}),
}


@pytest.mark.parametrize(("target", "coefficients"), [("y", 4), ("k", 8)])
def test_leverages_add_to_the_coefficients_and_residuals_to_the_deviance(people, target, coefficients):
    people.loc[1003, "age"] = np.nan
    model = lk.fit(f"{target} ~ age + g", people, weights="w")
    found, used = model.influence(), people.dropna()
    own = model.predict_proba(used).to_numpy()[used[target].to_numpy()[:, None] == model.classes]
    assert found.index.equals(used.index)
    assert found.leverage.sum() == pytest.approx(coefficients)
    assert (found.deviance_residual**2).sum() == pytest.approx(model.deviance)
    np.testing.assert_allclose(found.pearson_residual**2, used.w * (1 - own) / own)


def test_residuals_of_grouped_trials_have_the_sign_of_the_surprise():
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5], "k": [0, 4, 3, 9, 10], "n": 10})
    model = lk.fit("k ~ x", data, trials="n")
    p, found = model.predict_proba(data)[1], model.influence()
    np.testing.assert_allclose(found.pearson_residual, (data.k - 10 * p) / np.sqrt(10 * p * (1 - p)))
    assert (found.deviance_residual * found.pearson_residual > 0).all()
    assert (found.deviance_residual**2).sum() == pytest.approx(model.deviance)


def test_cooks_distance_for_many_classes_is_close_to_leaving_the_row_out(people):
    model = lk.fit("k ~ age", people)
    moved = (model.coef - lk.fit("k ~ age", people[1:]).coef).to_numpy().T.ravel()
    expected = moved @ np.linalg.solve(model.covariance, moved) / 4
    assert model.influence().cooks_distance.iloc[0] == pytest.approx(expected, 0.02)


def test_separated_rows_and_terms_are_withheld_and_the_rest_stand(people):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ age + dose + rare", people)
    kept = people.rare != "z"
    without = lk.fit("y ~ age + dose + rare", people[kept])
    assert model.influence().leverage[~kept].isna().all()
    np.testing.assert_allclose(model.influence().leverage[kept], without.influence().leverage, 1e-6)
    np.testing.assert_allclose(model.vif(), [*without.vif()[:2], np.nan], 1e-6)


def test_leverages_keep_their_digits_when_the_reference_level_is_separated(people):
    with pytest.warns(lk.SeparationWarning):
        model = lk.fit("y ~ age + rare", people, reference={"rare": "z"})
    kept = people[people.rare != "z"]
    X = np.column_stack([kept.age, kept.rare == "u", kept.rare == "v"])
    orthonormal = np.linalg.qr(X * np.sqrt(model.predict_proba(kept).prod(axis=1).to_numpy())[:, None])[0]
    np.testing.assert_allclose(model.influence().leverage[kept.index], np.sum(orthonormal**2, axis=1), 1e-8)


def test_inflation_is_that_of_the_weighted_columns_under_any_errors(people):
    model = lk.fit("y ~ age + log(age)", people, cov="HC0")
    p = model.predict_proba(people)[1]
    moments = np.cov([people.age, np.log(people.age)], aweights=p * (1 - p))
    np.testing.assert_allclose(model.vif(), 1 / (1 - moments[0, 1] ** 2 / moments.diagonal().prod()), 1e-7)


@pytest.mark.parametrize("question", NEED_ERRORS)
def test_a_penalised_fit_refuses_inference(people, question):
    with pytest.raises(lk.InputError, match="penal"):
        NEED_ERRORS[question](lk.fit("y ~ age", people, alpha=1.0))


@pytest.mark.parametrize("question", NEED_ROWS)
def test_a_model_without_rows_says_what_it_lacks(people, question):
    with pytest.raises(lk.InputError, match="training rows"):
        NEED_ROWS[question](pickle.loads(pickle.dumps(lk.fit("y ~ age", people))))


@pytest.mark.parametrize("question", NEED_ROWS)
def test_data_changed_since_the_fit_is_refused(question):
    rng = np.random.default_rng(0)
    data = {"age": rng.normal(size=70_000)}
    model = lk.fit("y ~ age", data | {"y": rng.logistic(size=70_000) < data["age"]})
    data["age"][5] += 0.01
    with pytest.raises(lk.InputError, match="changed since the fit"):
        NEED_ROWS[question](model)
