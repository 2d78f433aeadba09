import io
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import skhyper as sh
from skhyper._core import _threads, run_parallel
from skhyper._core._threads import n_threads


def thread_of(item):
    time.sleep(0.002)
    return threading.get_ident()


def test_results_come_in_order():
    assert run_parallel(lambda k: time.sleep(k % 3 / 1000) or k, range(40)) == list(range(40))


def test_an_error_reaches_the_caller_and_blas_gets_its_threads_back():
    before = threadpool_info()
    with pytest.raises(ZeroDivisionError):
        run_parallel(lambda k: 1 / (k - 7), range(40))
    assert threadpool_info() == before


def test_the_pool_obeys_threadpoolctl_and_nested_loops_stay_on_their_thread():
    with threadpool_limits(1):
        assert set(run_parallel(thread_of, range(20))) == {threading.get_ident()}
    nested = run_parallel(lambda _: set(run_parallel(thread_of, range(5))), range(4))
    assert [len(threads) for threads in nested] == [1] * 4


def test_the_pool_obeys_omp_num_threads():
    code = "from skhyper._core._threads import n_threads; print(n_threads())"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"1"


def transform_in_child(model, X):
    return model.transform(X), len(set(run_parallel(thread_of, range(50))))


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")  # Python 3.12, of threads
def test_the_pool_survives_fork():
    X = np.random.default_rng(0).random((200, 100, 40))
    model = sh.NAPCA(3).fit(X)
    expected = model.transform(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result, n_used = pool.apply_async(transform_in_child, (model, X)).get(60)
    assert_array_equal(result, expected)
    assert n_used >= min(n_threads(), 2)


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_progress_on_a_terminal_alone(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    run_parallel(thread_of, range(10))
    assert not stream.getvalue()
    monkeypatch.setattr(_threads, "SECONDS_BEFORE_PROGRESS", 0)
    run_parallel(thread_of, range(10))
    assert ("/10" in stream.getvalue()) == terminal


def test_loops_from_several_threads_leave_the_thread_counts_as_they_were():
    before = n_threads(), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: run_parallel(thread_of, range(3)), range(60)))
    for _ in range(60):
        run_parallel(thread_of, range(3))
    assert (n_threads(), threadpool_info()) == before
