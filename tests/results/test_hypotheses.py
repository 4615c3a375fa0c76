import pickle

import numpy as np
import pytest

import logitkit as lk


def wald(model, names):
    coef = model.coef[names]
    return coef @ np.linalg.solve(model.covariance.loc[names, names], coef)


@pytest.mark.parametrize(("target", "logits"), [("y", 1), ("k", 2)])
def test_a_term_is_tested_without_the_interactions_that_hold_it(people, target, logits):
    def deviance(terms):
        return lk.fit(f"{target} ~ {terms}", people).deviance

    tests = lk.fit(f"{target} ~ age * g + dose", people).term_tests()
    assert tests.statistic["g"] == pytest.approx(deviance("age + dose") - deviance("age + g + dose"), 1e-8)
    assert tests.statistic["dose"] == pytest.approx(deviance("age * g") - deviance("age * g + dose"), 1e-8)
    assert list(tests.df) == [logits * df for df in (1, 2, 1, 2)]
    assert set(tests.test) == {"likelihood ratio"}


def test_the_only_term_without_an_intercept_is_tested_against_even_odds(people):
    model = lk.fit("y ~ 0 + age", people)
    assert model.term_tests().statistic["age"] == pytest.approx(600 * np.log(2) - model.deviance)


def test_degrees_of_freedom_count_what_a_term_adds_to_the_others(people):
    data = people.assign(b=(people.g == "b") * 1.0)
    with pytest.warns(lk.AliasWarning):
        tests = lk.fit("y ~ b + g", data).term_tests()
    assert list(tests.df) == [0, 1]
    assert np.isnan(tests.p_value["b"])
    assert tests.statistic["g"] == pytest.approx(lk.fit("y ~ b", data).deviance - lk.fit("y ~ g", data).deviance)


def test_a_sandwich_gives_wald_tests_that_need_no_rows(people):
    model = lk.fit("y ~ age * g", people, cov="HC1")
    tests = pickle.loads(pickle.dumps(model)).term_tests()
    both = ["age:g[T.b]", "age:g[T.c]"]
    assert set(tests.test) == {"Wald"}
    assert tests.statistic["age:g"] == pytest.approx(wald(model, both))
    assert tests.statistic["age"] == pytest.approx(wald(model, ["age", *both]) - wald(model, both))


def test_fewer_clusters_than_coefficients_give_no_test(people):
    tests = lk.fit("y ~ ns(age, df=4) + dose", people, cluster="g").term_tests()
    assert list(tests.p_value.isna()) == [True, False]


def test_separation_withholds_a_wald_test_but_not_a_likelihood_ratio(people):
    with pytest.warns(lk.SeparationWarning):
        plain, robust = (lk.fit("y ~ age + rare", people, cov=cov) for cov in ("model", "HC0"))
    limit = lk.fit("y ~ age + rare", people[people.rare != "z"]).deviance
    assert plain.term_tests().statistic["rare"] == pytest.approx(lk.fit("y ~ age", people).deviance - limit)
    assert list(robust.term_tests().p_value.isna()) == [False, True]
    assert plain.contrast("rare[T.z] = rare[T.v]").drop("df").isna().all()
    assert plain.contrast("age").p_value == pytest.approx(plain.p_value["age"])


def test_a_contrast_is_arithmetic_on_names_with_brackets_and_colons(people):
    model = lk.fit("y ~ age * g + I(age - dose * 2)", people)
    weights = np.array([0, 0.5, 0, 0, -1, 2, -2])
    found = model.contrast("age/2 + 2*(age:g[T.b] - age:g[T.c]) = I(age - dose * 2) + 1e-1", 0.9)
    error = np.sqrt(weights @ model.covariance @ weights)
    assert found["estimate"] == pytest.approx(weights @ model.coef - 0.1)
    assert found["upper"] - found["estimate"] == pytest.approx(1.6448536 * error)
    assert found["statistic"] == pytest.approx((found["estimate"] / error) ** 2)


@pytest.mark.parametrize("text", ["g[T.b] = 0, g[T.c] = 0", "g[T.b] = g[T.c] = 0", "g[T.b]; g[T.c]; g[T.b] == g[T.c]"])
def test_several_equations_are_tested_together(people, text):
    model = lk.fit("y ~ age + g", people)
    found = model.contrast(text)
    assert (found["statistic"], found["df"]) == (pytest.approx(wald(model, ["g[T.b]", "g[T.c]"])), 2)


def test_a_contrast_between_classes_is_a_change_of_baseline(people):
    found = lk.fit("k ~ age", people).contrast("r:age = q:age")
    assert found["p_value"] == pytest.approx(lk.fit("k ~ age", people, baseline="q").p_value.loc["age", "r"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ages = 0", 'no coefficient "ages". Did you mean "age"'),
        ("g = 0", 'no coefficient "g"'),
        ("age * age", "not linear"),
        ("age / 0", "not linear"),
        ("1 = 1", "not linear"),
        ("age =", "not linear"),
        ("", "not linear"),
        ("age = 0, age = 1", "contradict"),
    ],
)
def test_a_bad_contrast_is_explained(people, text, message):
    with pytest.raises(lk.InputError, match=message):
        lk.fit("y ~ age + g", people).contrast(text)


@pytest.mark.parametrize(("target", "df"), [("y", 4), ("k", 8)])
def test_nested_models_are_compared_by_their_deviances_in_either_order(people, target, df):
    small, large = (lk.fit(f"{target} ~ {terms}", people) for terms in ("age", "ns(age, df=3) + g"))
    found = lk.compare(large, small)
    assert (found["statistic"], found["df"]) == (pytest.approx(small.deviance - large.deviance), df)
    assert found.equals(lk.compare(small, large))


@pytest.mark.parametrize(
    ("smaller", "hypothesis"),
    [
        ("age", "dose = g[T.b] = g[T.c] = 0"),
        ("I(age + dose) + g", "age = dose"),
        ("0 + age + dose", "Intercept = g[T.b] = g[T.c] = 0"),
    ],
)
def test_under_a_sandwich_models_are_compared_by_wald(people, smaller, hypothesis):
    small, large = (lk.fit(f"y ~ {terms}", people, cov="HC1") for terms in (smaller, "age + dose + g"))
    found, expected = lk.compare(small, large), large.contrast(hypothesis)
    assert (found["statistic"], found["df"], found["test"]) == (pytest.approx(expected.statistic), expected.df, "Wald")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ age + gap", {}, "different rows"),
        ("k ~ age + g", {}, "targets"),
        ("y ~ age + g", {"event": 0}, "events"),
        ("y ~ age + g", {"weights": "w"}, "weights"),
        ("y ~ age + g", {"offset": "o"}, "offsets"),
        ("y ~ age + g", {"cov": "HC0"}, "errors"),
        ("y ~ log(age) + g", {}, "not nested"),
        ("y ~ scale(age)", {}, "the same model"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(people, formula, options, message):
    data = people.assign(gap=people.dose.where(people.dose < 5))
    with pytest.raises(lk.InputError, match=message):
        lk.compare(lk.fit("y ~ age", data), lk.fit(formula, data, **options))
