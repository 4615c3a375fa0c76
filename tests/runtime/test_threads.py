import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import permutations
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import logitkit as lk
from logitkit.runtime import threads
from logitkit.runtime.threads import in_order, thread_pool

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
        with thread_pool():
            seen = list(in_order(work, range(4 * count)))
        assert set(blas_threads()) <= {count}
    assert len({thread for thread, _ in seen}) == count
    assert {n for _, blas in seen for n in blas} <= {1}


def test_fits_from_several_threads_agree_and_leave_blas_as_it_was():
    alone, before = fitted_bits(), blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fitted_bits(), range(8))) == {alone}
    assert blas_threads() == before


@contextmanager
def fit_in_progress():
    """A thread that is inside a fit, and stays alive after it. It gives a way to run there, and one to end the fit."""
    with ThreadPoolExecutor(1) as thread:
        scope = ExitStack()

        def run(function):
            return thread.submit(function).result()

        run(lambda: scope.enter_context(thread_pool()))
        try:
            yield SimpleNamespace(run=run, end=lambda: run(scope.close))
        finally:
            run(scope.close)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("limit", [None, 3])
def test_overlapping_fits_hold_blas_to_one_thread_until_the_last_ends(order, limit):
    with threadpool_limits(limit) if limit else nullcontext(), ExitStack() as stack:
        before, fits = blas_threads(), [stack.enter_context(fit_in_progress()) for _ in order]
        for position in order:
            assert set(fits[position].run(blas_threads)) <= {1}
            fits[position].end()
        assert blas_threads() == before


def test_a_thread_that_has_fitted_does_not_keep_others_from_setting_limits():
    with fit_in_progress() as fit:
        fit.end()
        with threadpool_limits(3):
            assert set(blas_threads()) <= {3}


def test_a_limit_that_ends_during_a_fit_is_not_brought_back():
    before = blas_threads()
    with threadpool_limits(4), ExitStack() as stack:
        with threadpool_limits(3):
            fit = stack.enter_context(fit_in_progress())
        fit.end()
        assert set(blas_threads()) <= {4}
    assert blas_threads() == before


def test_a_count_that_each_thread_has_for_itself_is_limited_and_restored_in_each(monkeypatch):
    own = threading.local()

    def get():
        return getattr(own, "count", 0) or 3

    def set_local(count):
        before, own.count = getattr(own, "count", 0), count
        return before

    functions = SimpleNamespace(MKL_Get_Max_Threads=get, MKL_Set_Num_Threads_Local=set_local)
    mkl = SimpleNamespace(
        user_api="blas", internal_api="mkl", dynlib=functions, get_num_threads=get, set_num_threads=None
    )
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: SimpleNamespace(lib_controllers=[mkl]))
    monkeypatch.setattr(threads, "blas_limit", threads._BlasLimit())
    with fit_in_progress() as first:
        with thread_pool():
            assert set(in_order(lambda _: get(), iter(range(9)))) == {get()} == {first.run(get)} == {1}
        assert (own.count, first.run(get)) == (0, 1)


@pytest.mark.parametrize(
    ("cores", "allowed", "size"),
    [(16, [16, 16], 4), (96, [64, 64], 4), (16, [8, 16], 4), (16, [], 4), (16, [2, 16], 2), (16, [6, 6], 6)],
)
def test_the_pool_keeps_to_a_cpu_quota_unless_the_user_chose_its_size(cores, allowed, size, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    assert threads._pool_size(allowed) == size


def test_a_small_fit_does_not_look_for_the_quota(monkeypatch):
    monkeypatch.setattr(threads, "_pool_size", pytest.fail)
    lk.fit("y ~ x", {"x": X[:1000, 0], "y": Y[:1000] == 1})


def counts_around_a_fit():
    before = blas_threads()
    with thread_pool():
        (inside,) = in_order(lambda _: blas_threads(), iter([0]))
    return before, inside, blas_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("fit", [thread_pool, fit_in_progress], ids=["on this thread", "on another"])
def test_a_process_forked_during_a_fit_starts_afresh(fit):
    if any(library.get("threading_layer") not in (None, "pthreads") for library in threadpool_info()):
        pytest.skip("OpenMP does not survive a fork")
    with threadpool_limits(3):
        outside = blas_threads()
        with fit(), multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(counts_around_a_fit).get(timeout=60) == (outside, [1] * len(outside), outside)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_fits():
    in_parent = fitted_bits()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fitted_bits).get(timeout=60) == in_parent


def test_ctrl_c_drops_the_blocks_not_yet_started_and_ends_the_threads(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    started, before = [], (threading.active_count(), blas_threads())

    def work(block):
        started.append(block)
        if block == 9:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), threadpool_limits(2), thread_pool():
        list(in_order(work, range(1000)))
    assert len(started) < 30
    assert (threading.active_count(), blas_threads()) == before


def test_kernels_compile_where_no_cache_can_be_written():
    code = (
        "import numba.core.caching as c; c.CacheImpl._locator_classes = []\n"
        "import numpy as np; from logitkit.responses import binary, likelihood\n"
        "print(binary.Binary().curvature(np.zeros((1, 1)), likelihood.Outcome(np.ones(1))).trace()[0])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "0.25\n"


@pytest.mark.parametrize("items", [list, iter])
def test_every_thread_has_the_callers_errstate(items):
    both = threading.Barrier(2, timeout=30)

    def state(_):
        both.wait()
        return np.geterr()["over"]

    with threadpool_limits(2), thread_pool(), np.errstate(over="ignore"):
        if not threads._current.get().start():
            pytest.skip("needs two threads")
        assert list(in_order(state, items(range(2)))) == ["ignore"] * 2
