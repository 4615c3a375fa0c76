"""Shares as the outcome. Their errors are held against R in `answers/`."""

import numpy as np
import pytest

import logitkit as lk
from tests.fitting.test_contract import rows


def test_the_estimate_is_that_of_counts_with_equal_trials():
    model = lk.fit("I(100 * share / 100) ~ x + k", rows(), family="fractional")
    counts = lk.fit("wins ~ x + k", rows().assign(wins=(5 * rows().share).round(), games=5), trials="games")
    np.testing.assert_allclose(model.coef, counts.coef, 1e-8)
    assert model.deviance == pytest.approx(counts.deviance / 5)
    assert np.isnan(model.aic)


def test_df_applies_to_the_default_sandwich():
    assert lk.fit("share ~ x", rows(), family="fractional", df=10).df == 10


def test_a_streamed_file_gives_the_same_fit(tmp_path):
    (many := rows().loc[rows().index.repeat(40)]).to_csv(tmp_path / "rows.csv")
    streamed = lk.fit("share ~ x + k", tmp_path / "rows.csv", family="fractional", memory_limit="1MB")
    np.testing.assert_allclose(streamed.conf_int(), lk.fit("share ~ x + k", many, family="fractional").conf_int(), 1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("grade ~ x", {"family": "fractional"}, r'"grade" has [23] at row \d+. A share lies between 0 and 1'),
        ("C(y) ~ x", {"family": "fractional"}, "must be a share, but .* holds labels"),
        ("I(0 * share) ~ x", {"family": "fractional"}, "every share is 0"),
        ("share ~ x", {}, 'For shares, give family="fractional"'),
    ],
)
def test_a_mistake_is_named(formula, options, message):
    with pytest.raises(lk.InputError, match=message):
        lk.fit(formula, rows(), **options)
