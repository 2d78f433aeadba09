"""What a benchmark case is, and how one is timed.

Each module in ``benchmarks/cases`` has a generator ``cases()`` that yields `Case` objects. A case
is measured before the generator goes on, so its callables may close over loop variables and
temporary files.
"""

import importlib
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from joblib.externals.loky import get_reusable_executor

SECONDS_PER_CALLABLE = 0.4


@dataclass
class Case:
    name: str  # the public name first: "SavGol(11, 2) transform"
    input: str  # interface, shape and type: "image 436x436x200 float32"
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]] = field(default_factory=dict)
    copy_of: Callable[[], np.ndarray] | np.ndarray | None = None  # the array of the plain copy
    speedup: float | None = None  # target: at least this many times faster than the fastest peer
    copies: float | None = None  # target: at most this many times the time of the copy
    large: bool = False  # runs only with --large; build its data lazily (functools.cache)


def best_time(call):
    """Return the best of several runs; a call of seconds runs twice, and one of over 15 once."""
    time.sleep(0.05)  # BLAS workers spin for a moment after the previous callable
    times = []
    while len(times) < 200:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if sum(times) > (15, 2, SECONDS_PER_CALLABLE)[min(len(times), 3) - 1]:
            break
    return min(times)


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure(case):
    """Return the figures of one case, as a dictionary that JSON can hold."""
    row = {"name": case.name, "input": case.input}
    row |= {"speedup_target": case.speedup, "copies_target": case.copies}
    with warnings.catch_warnings(action="ignore"):
        case.ours()  # compiles the kernels and builds lazy inputs
        row["seconds"] = best_time(case.ours)
        row["megabytes"] = peak_megabytes(case.ours)
        peers = {name: best_time(call) for name, call in case.peers.items()}
    if peers:
        row["peer"] = min(peers, key=peers.get)
        row["speedup"] = peers[row["peer"]] / row["seconds"]
    if case.copy_of is not None:
        array = case.copy_of() if callable(case.copy_of) else case.copy_of
        row["copies"] = row["seconds"] / best_time(array.copy)
    return row


def misses_target(row):
    too_slow = row["speedup_target"] and row["speedup"] < row["speedup_target"]
    return bool(too_slow or (row["copies_target"] and row["copies"] > row["copies_target"]))


def describe(row):
    text = f"{row['name']:<44} {row['input']:<36} {row['seconds'] * 1e3:10.2f} ms"
    text += f" {row['megabytes']:8.1f} MB"
    if "copies" in row:
        text += f"  {row['copies']:.2f} copies"
    if "peer" in row:
        text += f"  {row['speedup']:.1f}x {row['peer']}"
    return text + ("  MISSES ITS TARGET" if misses_target(row) else "")


def measure_topic(topic, text, large):
    """Measure and print the cases of a module whose name and input contain `text`."""
    rows = []
    warnings.simplefilter("ignore")
    for case in importlib.import_module(f"benchmarks.cases.{topic}").cases():
        if text in f"{case.name} {case.input}" and (large or not case.large):
            rows.append(measure(case))
            print(describe(rows[-1]), flush=True)
    get_reusable_executor().shutdown()  # joblib's idle workers would keep this process alive
    return rows
