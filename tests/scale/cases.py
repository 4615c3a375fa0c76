"""One awkward table, and the fits that every way of reading it must reproduce."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit

N = 6000
# The first partition has one class, two are empty, one has one row, and only the last has the level "late".
EDGES = [0, 0, 1500, 1501, 2600, 2600, 5900, N]
TERMS = "x + far + group + flag"
FITS = {
    "plain": (f"y ~ {TERMS}", {}),
    "learnt": ("y ~ scale(x) * group + poly(center(far), 2) + bs(count, df=4) + gappy", {}),
    "no-intercept": ("y ~ 0 + x + wide", {"alpha": 1.0, "standardize": False}),
    "wide": ("y ~ x + wide + group", {"reference": {"group": "b"}, "event": "no"}),
    "classes": ("kind ~ x + far + flag", {"baseline": "mid", "cov": "HC1"}),
    "repeats": (f"y ~ {TERMS}", {"weights": "count", "cov": "HC3"}),
    "survey": (f"y ~ {TERMS}", {"weights": "share", "weight_kind": "sampling", "cluster": "site"}),
    "few": ("kind ~ x + far", {"baseline": "mid", "weights": "count", "cluster": "wide"}),
    "two-way": ("y ~ x + flag", {"cluster": ["site", "wide"]}),
    "trials": ("hits ~ x + group", {"trials": "count", "offset": "share"}),
    "ridge": (f"kind ~ {TERMS}", {"alpha": 30.0, "baseline": "high"}),
    "ordinal": (f"kind ~ {TERMS}", {"family": "ordinal", "order": ["low", "mid", "high"], "cluster": "site"}),
    "measurement": ("I(x // 0.004) ~ far + hits", {"family": "ordinal", "offset": "share", "cov": "HC1"}),
    "lasso": ("y ~ x + far + wide", {"alpha": 40.0, "l1_ratio": 1.0}),
}


def awkward_table():
    """Its first third has one class, a level comes only at the end, and a column drifts far from 0."""
    rng = np.random.default_rng(0)
    x, count = rng.standard_normal(N), rng.integers(0, 9, N)
    frame = pd.DataFrame(
        {
            "x": x,
            "far": 1e6 + np.linspace(0, 5, N) + 3 * rng.standard_normal(N),
            "gappy": np.where(rng.random(N) < 0.1, np.nan, rng.standard_normal(N)),
            "group": rng.choice(["a", "b", "c"], N, p=[0.1, 0.8, 0.1]),
            "wide": np.char.add("w", rng.integers(0, 40, N).astype(str)),
            "flag": rng.random(N) < 0.3,
            "count": count,
            "hits": rng.binomial(count, expit(x)),
            "share": rng.uniform(0.2, 2, N),
            "site": np.char.add("s", rng.integers(0, 90, N).astype(str)),
            "y": np.where((rng.random(N) < expit(x)) & (np.arange(N) >= N // 3), "yes", "no"),
            "kind": np.array(["high", "low", "mid"])[(np.outer(x, [1, -1, 0]) + rng.gumbel(size=(N, 3))).argmax(1)],
        }
    )
    frame.loc[N - 60 :, "group"] = "late"
    return frame


def partitioned_frame(frame):
    return dd.from_map(lambda rows: frame[rows], list(map(slice, EDGES, EDGES[1:])), meta=frame[:0])


def assert_same_fit(found, expected):
    assert list(found.coef.index) == list(expected.coef.index)
    assert (found.classes, found.event) == (expected.classes, expected.event)
    assert (found.n_used, found.n_dropped) == (expected.n_used, expected.n_dropped)
    assert found.diagnosis.converged
    np.testing.assert_allclose(found.coef, expected.coef, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(found._record.estimate.ancillary, expected._record.estimate.ancillary, 1e-7, 1e-7)
    np.testing.assert_allclose(found.std_err, expected.std_err, rtol=1e-7)
    np.testing.assert_allclose(found.df, expected.df, rtol=1e-6)
    np.testing.assert_allclose(
        [found.deviance, found.null_deviance], [expected.deviance, expected.null_deviance], rtol=1e-9
    )
