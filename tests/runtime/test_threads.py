import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import logitkit as lk
from logitkit.runtime.threads import in_order, team

rng = np.random.default_rng(0)
X = rng.standard_normal((120_000, 24))
Y = np.argmax(X[:, :3] + rng.gumbel(size=(len(X), 3)), axis=1)


def fitted_bits(data=X, y=Y == 1, **options):
    model = lk.LogisticRegression(**options).fit(data, y)
    return model.coef_.tobytes() + model.intercept_.tobytes()


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.mark.parametrize(
    "case",
    [{}, {"alpha": 0}, {"l1_ratio": 1, "alpha": 90}, {"y": Y}, {"data": sparse.csr_array(X * (X > 0.5))}],
    ids=["ridge", "plain", "lasso", "classes", "sparse"],
)
def test_any_number_of_threads_gives_the_same_bits(case):
    results = set()
    for count in (1, 2, 5):
        with threadpool_limits(count):
            results.add(fitted_bits(**case))
    assert len(results) == 1


@pytest.mark.parametrize("count", [1, 3])
def test_threadpoolctl_sets_the_number_of_threads(count):
    together = threading.Barrier(count, timeout=30)

    def work(_):
        together.wait()
        return threading.get_ident(), blas_threads()

    with threadpool_limits(count):
        with team():
            seen = list(in_order(work, range(4 * count)))
        assert set(blas_threads()) <= {count}
    assert len({thread for thread, _ in seen}) == count
    assert {n for _, blas in seen for n in blas} <= {1}


def test_fits_from_several_threads_agree_and_leave_blas_as_it_was():
    alone, before = fitted_bits(), blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fitted_bits(), range(8))) == {alone}
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_fits():
    in_parent = fitted_bits()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fitted_bits).get(timeout=60) == in_parent


def test_ctrl_c_drops_the_blocks_not_yet_started_and_ends_the_threads():
    started, before = [], (threading.active_count(), blas_threads())

    def work(block):
        started.append(block)
        if block == 9:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), threadpool_limits(2), team():
        list(in_order(work, range(1000)))
    assert len(started) < 30
    assert (threading.active_count(), blas_threads()) == before


def test_kernels_compile_where_no_cache_can_be_written():
    code = (
        "import numba.core.caching as c; c.CacheImpl._locator_classes = []\n"
        "import numpy as np; from logitkit.likelihoods import binary, likelihood\n"
        "print(binary.Binary().curvature(np.zeros((1, 1)), likelihood.Outcome(np.ones(1))).trace()[0])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "0.25\n"
