import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture
def people():
    """`y` has two classes and `k` three. No one in the `rare` group "z" has the event."""
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n),
            "dose": rng.lognormal(size=n),
            "g": rng.choice(list("abc"), n),
            "w": rng.integers(1, 4, n),
            "o": rng.normal(size=n),
            "site": rng.integers(0, 30, n),
            "rare": rng.choice(list("uvz"), n, p=[0.5, 0.47, 0.03]),
        },
        index=np.arange(n) + 1000,
    )
    z = (frame.age - 45) / 20 + np.log(frame.dose) / 2 + (frame.g == "b")
    frame["y"] = ((rng.random(n) < expit(z)) & (frame.rare != "z")).astype(int)
    frame["k"] = np.array(list("pqr"))[np.digitize(z + 2 * rng.normal(size=n), [-0.5, 1])]
    return frame
