"""Spectra that stand for an object: Random Reflectance, its mean and means of resampled pixels.

Random numbers come from SplitMix64, whose n-th output is a plain function of a key and n. Each
object has a key, so that its spectra depend on no other object and on no number of threads.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_random_state

from ._kernel import kernel
from ._memory import allocate
from ._threads import run_parallel, single_threaded_blas
from ._types import Floats, Ints

if TYPE_CHECKING:
    from ._objects import Objects

_TASK_VALUES = 2**20
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def random_keys(random_state: Any, n_keys: int) -> Ints:
    """Return the keys of `n_keys` independent streams."""
    if isinstance(random_state, np.random.Generator):
        return random_state.integers(2**64, size=n_keys, dtype=np.uint64)
    keys: Ints = check_random_state(random_state).randint(2**64, size=n_keys, dtype=np.uint64)
    return keys


def batches(costs: Ints, budget: int) -> list[slice]:
    """Split objects into runs that cost about `budget` each."""
    if not len(costs):
        return []
    cuts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // budget)) + 1
    return [slice(*pair) for pair in pairwise([0, *cuts.tolist(), len(costs)])]


def _in_parallel(work: Callable[[slice], None], objects: "Objects", counts: Ints | int) -> None:
    run_parallel(work, batches((objects.sizes + counts) * objects.pixels.shape[1], _TASK_VALUES))


@kernel
def _fill_with_bits(key: np.uint64, turn: int, out: Ints) -> None:
    """Write the `turn`-th run of ``len(out)`` numbers of the stream `key`."""
    start = key + np.uint64(turn * len(out)) * _GAMMA
    for index in range(len(out)):
        z = start + np.uint64(index) * _GAMMA
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[index] = z ^ (z >> np.uint64(31))


@kernel
def _draw_bands(
    pixels: Floats, members: Ints, bounds: Ints, keys: Ints, rows: Ints, out: Floats
) -> None:
    n_bands = pixels.shape[1]
    width = np.uint64(np.uint32(n_bands))  # 32-bit factors multiply faster
    bits = np.empty((n_bands + 1) // 2, np.uint64)
    fractions = bits.view(np.uint32)
    places = np.empty(n_bands, np.uint64)
    for index in range(len(keys)):
        if rows[index] == rows[index + 1]:
            continue
        # Copying the object brings it into cache far faster than random reads would.
        own = members[bounds[index] : bounds[index + 1]]
        copy = np.empty((len(own), n_bands), pixels.dtype)
        for member in range(len(own)):
            source, target = pixels[own[member]], copy[member]
            for band in range(n_bands):
                target[band] = source[band]
        values = copy.ravel()
        size = np.uint64(np.uint32(len(own)))
        for row in range(rows[index], rows[index + 1]):
            _fill_with_bits(keys[index], row - rows[index], bits)
            for band in range(n_bands):
                picked = (np.uint64(fractions[band]) * size) >> _HALF
                places[band] = picked * width + np.uint64(band)
            spectrum = out[row]
            for band in range(n_bands):
                spectrum[band] = values[places[band]]


def random_reflectance(
    objects: "Objects", counts: Ints, keys: Ints, out: Floats | None = None
) -> Floats:
    """Return `counts` spectra for each object, every band from a pixel drawn anew."""
    rows = np.append(0, np.cumsum(counts))
    pixels = objects.pixels
    drawn = allocate((rows[-1], pixels.shape[1]), pixels.dtype) if out is None else out

    def work(span: slice) -> None:
        ends = slice(span.start, span.stop + 1)
        _draw_bands(pixels, objects.members, objects.bounds[ends], keys[span], rows[ends], drawn)

    _in_parallel(work, objects, counts)
    return drawn


@kernel
def _average(pixels: Floats, members: Ints, bounds: Ints, out: Floats) -> None:
    for index in range(len(out)):
        total = np.zeros(pixels.shape[1])
        for member in range(bounds[index], bounds[index + 1]):
            spectrum = pixels[members[member]]
            for band in range(len(total)):
                total[band] += spectrum[band]
        for band in range(len(total)):
            out[index, band] = total[band] / (bounds[index + 1] - bounds[index])


def means(objects: "Objects") -> Floats:
    """Return the mean spectrum of each object."""
    pixels = objects.pixels
    out = allocate((len(objects), pixels.shape[1]), pixels.dtype)

    def work(span: slice) -> None:
        _average(pixels, objects.members, objects.bounds[span.start : span.stop + 1], out[span])

    _in_parallel(work, objects, 0)
    return out


@kernel
def _count_picks(key: np.uint64, first: int, out: Floats) -> None:
    """Count in each row of `out` how often each pixel comes up in a resample."""
    size = out.shape[1]
    bits = np.empty((size + 1) // 2, np.uint64)
    fractions = bits.view(np.uint32)
    for row in range(len(out)):
        _fill_with_bits(key, first + row, bits)
        for pick in range(size):
            out[row, (np.uint64(fractions[pick]) * np.uint64(size)) >> _HALF] += 1


def bootstrap_means(objects: "Objects", count: int, keys: Ints) -> Floats:
    """Return for each object `count` means, each of as many pixels as it has, drawn anew."""
    n_bands = objects.pixels.shape[1]
    out = allocate((len(objects), count, n_bands), objects.pixels.dtype)

    def work(span: slice) -> None:
        for index in range(span.start, span.stop):
            own = objects.members[objects.bounds[index] : objects.bounds[index + 1]]
            shares = objects.pixels[own] / np.float64(len(own))
            step = max(_TASK_VALUES // len(own), 16)
            for first in range(0, count, step):
                picks = np.zeros((min(step, count - first), len(own)))
                _count_picks(keys[index], first, picks)
                out[index, first : first + step] = picks @ shares

    with single_threaded_blas():
        _in_parallel(work, objects, count)
    return out.reshape(-1, n_bands)
