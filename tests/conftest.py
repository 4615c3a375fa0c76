"""What tests of every layer share: seeded property tests, no stray figures, and one design in each kind of storage."""

import gc
import os
import sys

# After each product, OpenBLAS's idle threads would spin on the cores that the other test processes need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import sparse

pytest_plugins = ["tests.databases"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"  # No test opens a window.

STORAGES = ["rows", "rows32", "rows-apart", "columns", "columns32", "frame", "little", "csr", "csr64", "codes", "mixed"]
# The files in each of these folders use the same kernels, which two processes would both compile.
KEPT_TOGETHER = ["scans", "teaching"]
OBJECTS_PER_COLLECTION = 20_000  # Python looks for garbage after every 700 or 2,000, when most are still in use.


def pytest_configure():
    gc.set_threshold(OBJECTS_PER_COLLECTION)


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    """Under `--dist=loadgroup` one process runs a whole file, so that its tests share their fits."""
    if not hasattr(config, "workerinput"):
        return
    # From Z to A the short files come last, so the processes end together.
    items.sort(key=lambda item: item.path, reverse=True)
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(folder if folder in KEPT_TOGETHER else f"{folder}/{item.path.stem}"))


def pytest_collection_finish():
    """The libraries and the collected tests last to the end, so searching them for garbage is time lost."""
    gc.collect()
    gc.freeze()


def _store(kind, n, rng):
    """A matrix of that kind with 13 columns, and the same values as a float64 array."""
    from logitkit.matrices import building
    from logitkit.matrices.building import from_codes
    from logitkit.matrices.column_major import ColumnMajor
    from logitkit.matrices.dense import SmallDense
    from logitkit.matrices.mixed import Mixed
    from logitkit.matrices.parts import Codes, to_array

    if kind in ("codes", "mixed"):
        parts = [Codes(rng.integers(-1, 8, n), 8), Codes(rng.integers(-1, 2, n), 2)]
        if kind == "codes":
            parts.append(Codes(rng.integers(-1, 3, n), 3))
            return from_codes(parts, n), to_array(parts, n)
        parts[1] = Codes(parts[1].codes, 2, rng.standard_normal(n))
        columns = list(rng.standard_normal((3, n)) + 2)
        is_dense = np.isin(np.arange(13), [0, 9, 10])
        ordered = [columns[0], parts[0], columns[1], columns[2], parts[1]]
        return Mixed(ColumnMajor.of_columns(columns, n), from_codes(parts, n), is_dense), to_array(ordered, n)

    values = rng.standard_normal((n, 13)) * np.geomspace(0.3, 3, 13) + rng.standard_normal((n, 1))
    if kind.startswith("csr"):
        values *= rng.random(values.shape) < 0.4
        rows = sparse.csr_array(values)
        if kind == "csr64":
            rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
        return building.from_scipy(rows), values
    values = (values + 3).astype(np.float32 if kind.endswith("32") else np.float64)
    if kind == "little":
        return SmallDense(values), values
    if kind == "frame":
        return ColumnMajor.of_columns([column.copy() for column in values.T], n), values
    if kind == "rows-apart":
        return building.from_array(np.pad(values, ((0, 0), (0, 2)), constant_values=np.nan)[::-1, :13]), values[::-1]
    ordered = np.asfortranarray(values) if kind.startswith("columns") else values
    return building.from_array(ordered), values.astype(float)


@pytest.fixture(autouse=True)
def _close_figures():
    """pyplot keeps a figure until it is closed, and the next test would find it there."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def one_blas_thread():
    """For much linear algebra outside fits, where BLAS's threads would wait for each other on busy cores.

    Unlike `threadpool_limits`, it leaves each fit its own threads. It does not suit a test that sets their number.
    """
    from logitkit.runtime.threads import blas_limit

    with blas_limit.held():
        yield


@pytest.fixture(params=STORAGES)
def stored(request):
    """`stored(n)` gives (matrix, array) with n rows, once for each kind of storage."""
    return lambda n: _store(request.param, n, np.random.default_rng(n))
