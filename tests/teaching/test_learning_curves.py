import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier

from logitkit import GaussianClassifier, InputError, learning_curves

y = np.arange(3000) % 2
X = np.random.default_rng(0).normal(size=(3000, 2)) + y[:, None]


def test_both_errors_fall_towards_the_bayes_error():
    table = learning_curves(X, y, sizes=[4, 400], n_repeats=10).table
    for kind in ("generative", "discriminative"):
        assert table[kind][400] == pytest.approx(stats.norm.cdf(-np.sqrt(2) / 2), abs=0.02)
        assert table[kind][4] > table[f"{kind}_upper"][400]


def test_the_verdict_is_a_paired_t_interval():
    curves = learning_curves(X, y, discriminative=DummyClassifier(), sizes=[20], n_repeats=8, level=0.9)
    expected = stats.ttest_rel(*(errors[0] for errors in curves.errors.values())).confidence_interval(0.9)
    row = curves.table.loc[20]
    assert (row.difference_lower, row.difference_upper) == pytest.approx(expected)
    assert row.better == "generative"


def test_equal_models_see_equal_samples_and_neither_wins():
    same = GaussianClassifier()
    curves = learning_curves(pd.DataFrame(X), y, generative=same, discriminative=same, n_repeats=2)
    assert not curves.table.difference.any()
    assert set(curves.table.better) == {"unclear"}


def test_no_model_is_tested_on_its_training_rows():
    noise = np.random.default_rng(1).permutation(y)[:200]
    curves = learning_curves(X[:200], noise, discriminative=KNeighborsClassifier(1), sizes=[180], n_repeats=10)
    assert curves.errors["discriminative"].mean() > 0.35


def test_a_rare_class_is_in_every_sample():
    labels = np.where(np.arange(3000) < 3, "rare", "common")
    assert np.isfinite(learning_curves(X, labels, sizes=[4], n_repeats=5).table.difference).all()


@pytest.mark.parametrize(
    "options", [{"sizes": [3]}, {"sizes": [3000]}, {"sizes": [4.5]}, {"n_repeats": 1}, {"level": 95}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        learning_curves(X, y, **options)
