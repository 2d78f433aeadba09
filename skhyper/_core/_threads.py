"""The one thread pool, on which all block loops run."""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from skhyper._config import get_config

T = TypeVar("T")
R = TypeVar("R")

SECONDS_BEFORE_PROGRESS = 2.0

_controller = functools.cache(ThreadpoolController)
_n_cores = functools.cache(joblib.cpu_count)


@functools.cache
def _libraries(user_api: str) -> list[Any]:
    return list(_controller().select(user_api=user_api).lib_controllers)


def _set_threads(user_api: str, counts: Sequence[int]) -> None:
    for library, count in zip(_libraries(user_api), counts, strict=False):
        library.set_num_threads(count)


def _threads_of(user_api: str) -> list[int]:
    return [library.num_threads for library in _libraries(user_api)]


class _State:
    """Everything that a forked child must start afresh."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="skhyper")
        self.local = threading.local()
        self.blas_threads: list[int] = []  # the user's setting, while BLAS is held at one thread


_state = _State()


def _after_fork() -> None:
    global _state
    if _state.blas_threads:
        _set_threads("blas", _state.blas_threads)
    _state = _State()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def n_threads() -> int:
    """Return how many threads a loop may use, under `set_config` and the limits of BLAS."""
    if getattr(_state.local, "serial", False):
        return 1
    limits = [*(_state.blas_threads or _threads_of("blas")), *_threads_of("openmp")]
    return max(1, min(int(_n_cores()), get_config()["n_threads"] or sys.maxsize, *limits))


def _works_alone() -> bool:
    """Tell whether this is the main thread, and the others are services or idle pool workers."""
    main, *others = sorted(threading.enumerate(), key=lambda t: t is not threading.main_thread())
    if threading.current_thread() is not main:
        return False
    # Only the names are kept. This very frame would form a cycle, and hold its callers' arrays.
    doing = {ident: frame.f_code.co_name for ident, frame in sys._current_frames().items()}
    return all(
        thread.daemon
        or thread.name.startswith(("skhyper", "ExecutorManagerThread"))
        or doing.get(thread.ident or 0) == "_worker"
        for thread in others
    )


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread, whose workers would otherwise spin on the cores of the pool.

    The limit is the whole process's. Another thread could save it as its own setting and put it
    back later, so it is set only while no other thread is at work.
    """
    state = _state
    if state.blas_threads or not _works_alone():
        yield
        return
    state.blas_threads = _threads_of("blas")
    try:
        _set_threads("blas", [1] * len(state.blas_threads))
        yield
    finally:
        _set_threads("blas", state.blas_threads)
        state.blas_threads = []


@contextlib.contextmanager
def serial() -> Iterator[None]:
    """Keep the loops that this thread starts on this thread, OpenMP's included."""
    local = _state.local
    before, openmp_threads = getattr(local, "serial", False), _threads_of("openmp")
    local.serial = True
    _set_threads("openmp", [1] * len(openmp_threads))  # a setting of this thread alone
    try:
        yield
    finally:
        local.serial = before
        _set_threads("openmp", openmp_threads)


class _Progress:
    """A bar that appears once the work proves long, on a terminal or in a notebook."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.bar: Any = None
        self.due = time.monotonic() + SECONDS_BEFORE_PROGRESS
        is_inner_loop = getattr(_state.local, "serial", False)
        if is_inner_loop or not get_config()["progress"]:
            self.due = np.inf

    def show(self, done: int) -> None:
        if self.bar is not None:
            self.bar.update(done - self.bar.n)
        elif time.monotonic() >= self.due:
            self.due = np.inf
            if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
                from tqdm import tqdm

                self.bar = tqdm(total=self.total, initial=done, desc="skhyper", leave=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def run_parallel(
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    collect: Callable[[R], object] | None = None,
    threads: bool = True,
) -> list[R]:
    """Call `function` on every item, on the pool and on the calling thread.

    Parameters
    ----------
    function : callable
        Should release the GIL for most of its time. Loops that it starts run on its own thread.
    items : sequence
    collect : callable, optional
        Gets each result in the order of `items`, one at a time; the results are then not kept.
    threads : bool, default=True
        False keeps all calls on this thread, for code that may not be thread-safe.

    Returns
    -------
    list
        The results in the order of `items`, whatever the number of threads.
    """
    results: list[R] = []
    take = collect or results.append
    if len(items) == 1:
        take(function(items[0]))
        return results

    lock = threading.Lock()
    waiting: dict[int, R] = {}
    n_started = n_taken = 0
    n_workers = min(len(items), n_threads()) if threads else 1
    progress = _Progress(len(items))

    def work(progress: _Progress | None = None) -> None:
        nonlocal n_started, n_taken
        try:
            with serial() if threads else contextlib.nullcontext():
                while True:
                    with lock:
                        index, n_started = n_started, n_started + 1
                    if index >= len(items):
                        return
                    result = function(items[index])
                    with lock:
                        waiting[index] = result
                        while n_taken in waiting:
                            take(waiting.pop(n_taken))
                            n_taken += 1
                    if progress is not None:
                        progress.show(n_taken)
        finally:
            with lock:
                n_started = len(items)  # an error or Ctrl-C stops the other threads too

    with single_threaded_blas() if threads else contextlib.nullcontext():
        helpers = []
        with contextlib.suppress(RuntimeError):  # the main thread has ended, and the pool with it
            for _ in range(n_workers - 1):
                helpers.append(_state.pool.submit(work))
        try:
            work(progress)
        finally:
            progress.close()
            errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return results
