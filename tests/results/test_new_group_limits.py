"""The limits of a new group's risk allow for the effects' variances having been estimated."""

import numpy as np
import pandas as pd
import pytest

import logitkit as lk

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def clinics():
    """A rare outcome in few large groups, where the variance is much of the risk's error."""
    rng = np.random.default_rng(0)
    group, treated, x = np.arange(3000) % 20, rng.integers(2, size=3000), rng.normal(size=3000)
    effects = rng.normal(size=(2, 20))[:, group]
    latent = treated - 3 + x / 2 + 1.5 * effects[0] + effects[1] * treated + rng.logistic(size=3000)
    columns = {"g": group, "h": rng.integers(15, size=3000), "treated": treated, "year": 2000 + x}
    return pd.DataFrame(columns | {"y": latent > 0, "k": np.digitize(latent, [-2, 0])})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treated + year + (1 | g)", {}),
        ("y ~ treated + year + I(year ** 2) + (1 + treated | g)", {"quadrature": 1}),
        ("y ~ treated + year + (1 | g) + (1 | h)", {}),
        ("k ~ treated + year + (1 | g)", {"family": "ordinal"}),
    ],
)
def test_they_are_those_of_the_margin_at_the_same_values(formula, options, tmp_path):
    model, new = (
        lk.fit(formula, clinics(), **options),
        {"treated": [0, 1], "year": [2001] * 2, "g": [99] * 2, "h": [99] * 2},
    )
    wanted = model.margins("treated", at={"year": 2001})[["lower", "upper"]].to_numpy().reshape(-1, 2, 2)
    model.save(tmp_path / "model.json")
    for each in model, lk.load(tmp_path / "model.json"):
        np.testing.assert_allclose(each.proba_interval(new), np.hstack(list(wanted)), rtol=1e-4)
