import dask.array as da
import numpy as np
import pytest

import logitkit as lk
from logitkit.backends.dask.arrays import read_distributed
from logitkit.matrices import partitioned
from logitkit.matrices.partitioned import MOST_FOR_CLASSES, draw_by_class


def draw(classes, rate):
    drawn = draw_by_class(classes.take, classes, np.ones(len(classes)), rate, seed=0)
    return drawn.samples[0], drawn.chances[0]


def test_a_rare_class_is_kept_whole_at_any_rate():
    labels, chances = draw(np.repeat([0, 1], [50_000, 5]), rate=1e-6)
    assert chances[labels == 1].tolist() == [1] * 5


@pytest.mark.parametrize("n_classes", [2, 100, 5000, 50_000])
@pytest.mark.parametrize("rate", [1e-4, 0.02])
def test_a_sample_does_not_grow_with_the_number_of_classes(n_classes, rate):
    labels, chances = draw(np.arange(100_000) % n_classes, rate)
    assert len(labels) < 1.2 * max(100_000 * rate, MOST_FOR_CLASSES)
    assert len(labels) / chances.mean() == pytest.approx(100_000, rel=3 / np.sqrt(len(labels)))


def test_a_fit_does_not_need_every_class_in_its_sample(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 2))
    y = (X @ rng.standard_normal((2, 12)) / 2 + rng.gumbel(size=(6000, 12))).argmax(axis=1)
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 8)
    monkeypatch.setattr(partitioned, "MOST_FOR_CLASSES", 2)
    chunked = da.from_array(X, (1500, 2))
    sample = read_distributed((chunked, y, None, None), None, centred=True, family=None)[2].drawn
    assert len(np.unique(sample.whole.outcome.y)) < 12
    found = lk.LogisticRegression(alpha=0, tol=1e-9).fit(chunked, y)
    np.testing.assert_allclose(found.coef_, lk.LogisticRegression(alpha=0, tol=1e-9).fit(X, y).coef_, atol=1e-7)
