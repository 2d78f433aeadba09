"""Estimate the covariance of the noise, from neighboring pixels or from the other bands."""

from functools import partial

import numpy as np

from skhyper._core import (
    Block,
    Covariance,
    Floats,
    Ints,
    Moments,
    Origin,
    Spectra,
    reduce_blocks,
    run_parallel,
)

_PAIRS_AT_ONCE = 1024
_MOST_TABLE_PAIRS = 2**16
_LINES_AROUND = 4


def _line_step(spectra: Spectra) -> int:
    """Every this many lines give enough pairs; odd, so as not to lock onto interlacing."""
    return min(spectra.n_pixels // max(2**14, 40 * spectra.n_bands), 15) | 1


def _image_differences(block: Block, step: int) -> Moments | None:
    spectra = block.spectra
    n_rows, n_cols = spectra.shape[-2:]
    pixels = np.arange(block.start, block.stop)
    pixels = pixels[pixels // n_cols % step == 0]
    beside = pixels[pixels % n_cols < n_cols - 1]
    above = pixels[pixels // n_cols % n_rows < n_rows - 1]
    first = np.concatenate([beside, above]) - block.start
    second = np.concatenate([beside + 1, above + n_cols]) - block.start
    if not len(first):
        return None
    values = block.values
    if second.max() >= len(values):
        values = np.vstack([values, spectra.read(block.stop, block.start + second.max() + 1)])
    return Moments.of_table(values[first] - values[second])


def _table_pairs(spectra: Spectra, step: int) -> Ints:
    """Return the ``(2, n)`` positions of the rows of a table that are neighbors in an image."""
    row, col = spectra.coord("row"), spectra.coord("col")
    if row is None or col is None or row.dtype.kind not in "fiu" or col.dtype.kind not in "fiu":
        return np.empty((2, 0), np.intp)
    placed = np.flatnonzero(np.isfinite(row) & np.isfinite(col))  # synthetic pixels have no place
    if not len(placed):
        return np.empty((2, 0), np.intp)
    rows, cols = row[placed].astype(np.int64), col[placed].astype(np.int64)
    width = np.ptp(cols) + 2
    keys = (rows - rows.min()) * width + cols - cols.min()
    for apart in (spectra.coord("frame"), spectra.coord("image")):
        if apart is not None:
            keys += np.unique(apart[placed], return_inverse=True)[1] * (keys.max() + width + 1)
    keys, once = np.unique(keys, return_index=True)
    chosen = np.flatnonzero(rows[once] % step == 0)
    first = np.repeat(chosen, 2)
    wanted = keys[first] + np.tile([1, width], len(chosen))
    second = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    pairs: Ints = placed[once][np.array([first, second])[:, keys[second] == wanted]]
    return pairs[:, :: -(-pairs.shape[1] // _MOST_TABLE_PAIRS) | 1]


def _table_differences(spectra: Spectra, step: int) -> Moments | None:
    pairs = _table_pairs(spectra, step)
    if not pairs.size:
        return None
    if not isinstance(spectra.data, np.ndarray):
        needed, inverse = np.unique(pairs, return_inverse=True)
        spectra, pairs = Spectra.of(spectra.take(needed)), inverse.reshape(pairs.shape)
    total: Moments | None = None

    def measure(start: int) -> Moments:
        first, second = pairs[:, start : start + _PAIRS_AT_ONCE]
        with np.errstate(invalid="ignore"):
            return Moments.of_table(spectra.take(first) - spectra.take(second))

    def collect(part: Moments) -> None:
        nonlocal total
        total = join(total, part)

    run_parallel(measure, range(0, pairs.shape[1], _PAIRS_AT_ONCE), collect=collect)
    return total


def join(one: Moments | None, other: Moments | None) -> Moments | None:
    """Merge moments that may be absent."""
    return one.merge(other) if one and other else one or other


def _measure_block(block: Block, n_classes: int, step: int) -> tuple[Moments, Moments | None]:
    return Moments.of_block(block, n_classes), _image_differences(block, step)


def _merge_both(
    one: tuple[Moments, Moments | None], other: tuple[Moments, Moments | None]
) -> tuple[Moments, Moments | None]:
    return one[0].merge(other[0]), join(one[1], other[1])


def moments_and_differences(
    spectra: Spectra, codes: Ints | None, n_classes: int, weights: Floats | None, step: int = 0
) -> tuple[Moments, Moments | None]:
    """Return the moments of the pixels and those of the differences between valid neighbors."""
    step = step or _line_step(spectra)
    if spectra.is_table:
        moments = Moments.of(spectra, codes, n_classes, weights=weights)
        differences = _table_differences(spectra, step)
    else:
        measure = partial(_measure_block, n_classes=n_classes, step=step)
        y = Moments.per_pixel(codes, weights)
        moments, differences = reduce_blocks(spectra, measure, _merge_both, y=y, next_line=True)
    if step == 1 or (differences and differences.count >= 20 * spectra.n_bands):
        return moments, differences
    # Most pixels are masked or scattered, so the subset of lines held too few pairs.
    if spectra.is_table:
        return moments, _table_differences(spectra, 1)
    return moments_and_differences(spectra, codes, n_classes, weights, 1)


def differences_around(table: Spectra) -> Moments | None:
    """Return the differences between neighbors in the lines around a table's pixels.

    None if the table does not remember its images, or is no longer theirs.
    """
    origin = Origin.of(table.source)
    if origin is None or not origin.images:
        return None
    try:
        origin.check(Spectra.of(table.source))
    except ValueError:
        return None
    total = None
    for lines in origin.windows(table, _LINES_AROUND)[1]:
        total = join(total, moments_and_differences(lines, None, 1, None)[1])
    return total


def spatial_noise(differences: Moments) -> Covariance:
    """Return half the mean outer product of the differences."""
    assert differences.scatter is not None
    count = differences.count
    return differences.scatter.plus(differences.means * np.sqrt(count)).scaled(0.5 / count)


def regression_noise(count: float, values: Floats, vectors: Floats) -> Floats | None:
    """Return each band's residual variance on the other bands, or None where that means nothing.

    `values` and `vectors` are the spectrum of the covariance of `count` pixels.
    """
    rank = len(values)
    residual, variance = Covariance.unexplained(values, vectors), vectors**2 @ values
    varies = residual > 0
    if count <= rank + 1 or np.all(residual[varies] > 0.99 * variance[varies]):
        return None
    return np.asarray(residual * (count - 1) / (count - rank))
