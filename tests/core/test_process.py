"""The process belongs to the user."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from numba.core import caching
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

import skhyper as sh
from skhyper._core import _memory, kernel, run_parallel


def python(code, cwd=None, **variables):
    options = {"cwd": cwd, "env": os.environ | variables, "text": True}
    return subprocess.check_output([sys.executable, "-B", "-c", code], **options)


def test_the_compile_cache_survives_damage_and_notices_a_changed_helper(tmp_path):
    package = Path(sh.__file__).parent
    shutil.copytree(package, tmp_path / "skhyper", ignore=shutil.ignore_patterns("__pycache__"))
    code = (
        "import skhyper._core as core, numpy; print(core.Affine([[2.0]]).apply(numpy.ones((1, 1))))"
    )

    def run():
        return python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")).strip()

    assert run() == "[[2.]]"
    for file in (tmp_path / "cache").rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert run() == "[[2.]]"
    helper = tmp_path / "skhyper" / "_core" / "_kernel.py"
    helper.write_text(helper.read_text().replace("return not missing", "return missing"))
    assert run() == "[[nan]]"


def test_a_full_disk_does_not_stop_a_kernel(monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "save", full)
    assert kernel(lambda x: x + 1)(1) == 2


def test_a_thread_may_outlive_the_main_thread():
    code = """
import threading, time, numpy as np, skhyper as sh
X = np.random.rand(300, 300, 20); step = sh.SNV().fit(X); step.transform(X)
threading.Thread(target=lambda: (time.sleep(0.3), print(step.transform(X).shape))).start()
"""
    assert python(code).strip() == "(300, 300, 20)"


@pytest.mark.parametrize("ours_is_main", [True, False])
def test_blas_is_not_touched_while_another_thread_could_see_it(ours_is_main):
    def counts():
        return [one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"]

    before, working, seen = counts(), threading.Event(), threading.Event()

    def ours():
        run_parallel(lambda _: working.set() or seen.wait(10), range(2))

    def theirs():
        working.wait(10)
        with threadpool_limits(1, "blas"):
            seen.set()
            done.wait(10)

    done = threading.Event()
    jobs = [lambda: (ours(), done.set()), theirs][:: 1 if ours_is_main else -1]
    (other := threading.Thread(target=jobs[1])).start()
    jobs[0]()
    other.join()
    assert counts() == before


def test_set_config_limits_the_threads():
    sh.set_config(n_threads=1)
    try:
        assert set(run_parallel(lambda _: threading.get_ident(), range(50))) == {
            threading.get_ident()
        }
    finally:
        sh.set_config(n_threads=None)
    with pytest.raises(ValueError, match="n_threads=0"):
        sh.set_config(n_threads=0)
    assert sh.get_config() == {"n_threads": None, "progress": True}


def test_warnings_point_at_the_users_line_also_through_scikit_learn():
    X, y = -np.random.default_rng(0).random((20, 3)), np.arange(20) % 2
    with warnings.catch_warnings(record=True, action="always") as seen:
        cross_val_score(make_pipeline(sh.Absorbance(), sh.CLDA()), X, y, cv=2)
    assert {(one.filename, one.category) for one in seen} == {(__file__, sh.SkhyperWarning)}


@pytest.mark.parametrize(
    "files",
    [
        {
            "memory.max": "1000000000",
            "memory.current": "900000000",
            "memory.stat": "inactive_file 200000000",
        },
        {
            "memory/memory.limit_in_bytes": "500000000",
            "memory/memory.usage_in_bytes": "200000000",
            "memory/memory.stat": "cache 0",
        },
    ],
)
def test_the_memory_check_knows_a_containers_limit(files, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    X = np.broadcast_to(np.arange(1.0, 11), (5 * 10**6, 10))
    with pytest.raises(MemoryError, match=r"needs 0.4 GB and only 0.3 GB"):
        sh.SNV().fit_transform(X)


def test_scratch_memory_is_reused_only_once_it_is_let_go():
    shape, dtype = (300, 100), np.dtype("f4")
    view = _memory.scratch(shape, dtype)[5:].T
    address = view.base.ctypes.data
    assert not np.shares_memory(view, _memory.scratch(shape, dtype))
    del view
    assert _memory.scratch(shape, dtype).ctypes.data == address


def test_a_loop_leaves_no_cycle_that_holds_its_input():
    image = np.random.default_rng(0).random((200, 200, 50))
    sh.SNV().fit_transform(image)  # compiling makes cycles of its own
    image = image.copy()
    watch = weakref.ref(image)
    gc.disable()
    try:
        with threadpool_limits(1):  # a worker would let go a moment after the call
            sh.SNV().fit_transform(image)
        del image
        assert watch() is None
    finally:
        gc.enable()
