"""The one-bit transform of an image, tile by tile, with the bits of 64 lines in one integer."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from skhyper._core import Array, Bools, Floats, Ints, Spectra, is_finite_row, kernel, run_parallel

_TILE_ROWS = 63  # the 64th bit is the first line of the next tile, for the transitions into it
_TILE_COLS = 128
_KEPT_BITS = 2**31  # 256 MB


@kernel
def _threshold(tile: Floats, rows: Ints, cols: Ints, size: int, valid: Bools, words: Array) -> None:
    """Set bit ``row`` of ``words[col, band]`` where a value exceeds the mean of its window.

    `rows` and `cols` index the tile and are padded by half a window at each end. `valid` is filled
    for each pair of them.
    """
    n_bands, half = tile.shape[2], size // 2
    column_sums, column_counts = np.zeros((len(cols), n_bands)), np.zeros(len(cols))
    sums, peaks = np.zeros(n_bands), np.zeros(n_bands)
    for lead in range(len(rows)):
        line = tile[rows[lead]]
        for slot in range(len(cols)):
            col = cols[slot]
            valid[lead, slot] = is_finite_row(line, col)
            if valid[lead, slot]:
                column_counts[slot] += 1
                for band in range(n_bands):
                    value = np.float64(line[col, band])
                    column_sums[slot, band] += value
                    peaks[band] = max(peaks[band], abs(value))
            if lead >= size and valid[lead - size, slot]:
                row = rows[lead - size]
                column_counts[slot] -= 1
                for band in range(n_bands):
                    column_sums[slot, band] -= tile[row, col, band]
        if lead < size - 1:
            continue
        row = rows[lead - half]
        bit = np.uint64(1) << np.uint64(lead - size + 1)
        count = 0.0
        for band in range(n_bands):
            sums[band] = 0
        for slot in range(len(cols)):
            count += column_counts[slot]
            for band in range(n_bands):
                sums[band] += column_sums[slot, band]
            first = slot - size + 1
            if first < 0:
                continue
            if valid[lead - half, slot - half]:
                col = cols[slot - half]
                for band in range(n_bands):
                    # Without the margin, rounding in the sums would set bits in flat areas.
                    above = (tile[row, col, band] - 1e-12 * peaks[band]) * count > sums[band]
                    words[first, band] |= bit if above else np.uint64(0)
            count -= column_counts[first]
            for band in range(n_bands):
                sums[band] -= column_sums[first, band]


def _measure_tile(
    like: Spectra, radius: int, tile: Any, rows: Ints, cols: Ints, keep: bool
) -> tuple[Ints, Array | None]:
    """Return the transitions of each band in one tile, and its words if they are to be kept."""
    values = replace(like, data=np.asanyarray(tile), shape=tile.shape[:2]).frame()
    valid = np.empty((len(rows), len(cols)), bool)
    words = np.zeros((len(cols) - 2 * radius, values.shape[2]), np.uint64)
    _threshold(values, rows, cols, 2 * radius + 1, valid, words)

    bits = np.uint64(1) << np.arange(len(rows) - 2 * radius, dtype=np.uint64)
    seen = (bits @ valid[radius:-radius, radius:-radius])[:, None]
    own = np.uint64(2**_TILE_ROWS - 1)
    across = (words[:-1] ^ words[1:]) & (seen[:-1] & seen[1:] & own)
    words, seen = words[:_TILE_COLS], seen[:_TILE_COLS]
    down = (words ^ (words >> 1)) & (seen & (seen >> 1))
    transitions = sum(
        np.bitwise_count(pairs).sum(axis=0, dtype=np.int64) for pairs in (across, down)
    )
    return np.asarray(transitions), words & own if keep else None


def _spans(length: int, step: int, radius: int) -> list[tuple[slice, Ints]]:
    """Return for each tile along an axis the slice to read, and its padded indices in that."""
    padded = np.pad(np.arange(length), radius, mode="symmetric")
    windows = [padded[first : first + step + 1 + 2 * radius] for first in range(0, length, step)]
    return [(slice(window.min(), window.max() + 1), window - window.min()) for window in windows]


def one_bit_transform(spectra: Spectra, radius: int) -> tuple[Ints, list[Array]]:
    """Return the number of transitions in each band, and the bits as ``(n, n_bands)`` words.

    Of an input with more than 2**31 values, the words cover evenly spaced tiles.
    """
    n_rows, n_cols = spectra.shape[-2:]
    data = spectra.data
    if data.ndim == 2:
        data = data.reshape(*spectra.shape, spectra.n_bands)
    frames = np.ndindex(spectra.shape[:-2])
    widths = _spans(n_cols, _TILE_COLS, radius)
    tiles = list(product(frames, _spans(n_rows, _TILE_ROWS, radius), widths))
    every = -(-spectra.n_pixels * spectra.n_bands // _KEPT_BITS)
    tasks = [
        (data[(*frame, lines, columns)], rows, cols, number % every == 0)
        for number, (frame, (lines, rows), (columns, cols)) in enumerate(tiles)
    ]
    measure = partial(_measure_tile, replace(spectra, data=None, source=None), radius)
    if spectra.is_dask:
        import dask

        results = dask.compute(*(dask.delayed(measure)(*task) for task in tasks))
    else:
        results = run_parallel(lambda task: measure(*task), tasks)
    transitions = np.sum([counts for counts, _ in results], axis=0)
    return transitions, [words for _, words in results if words is not None]


def hamming_distances(planes: list[Array], bands: Ints) -> Ints:
    """Return the number of bits in which each two of `bands` differ."""
    words = np.concatenate([part[:, bands] for part in planes]).T.copy()
    distances = np.zeros((len(bands), len(bands)), np.int64)
    for first in range(len(bands) - 1):
        differing = np.bitwise_count(words[first] ^ words[first + 1 :])
        distances[first, first + 1 :] = differing.sum(axis=1)
    return distances + distances.T
