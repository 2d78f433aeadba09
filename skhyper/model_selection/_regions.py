"""Connected areas of one label, found among the labeled pixels alone."""

import numpy as np

from skhyper._core import Array, Ints, kernel


@kernel
def _root(parents: Ints, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel
def _connect(keys: Ints, labels: Array, offsets: Ints) -> Ints:
    """Return a number for each set of equal labels that `offsets` between ascending keys link."""
    parents = np.arange(len(keys))
    for offset in offsets:
        other = 0
        for pixel in range(len(keys)):
            while keys[other] < keys[pixel] - offset:
                other += 1
            if keys[other] == keys[pixel] - offset and labels[other] == labels[pixel]:
                if parents[other] != parents[pixel]:
                    one, two = _root(parents, pixel), _root(parents, other)
                    parents[max(one, two)] = min(one, two)
    count = 0
    for pixel in range(len(keys)):  # a parent comes before its children
        is_root = parents[pixel] == pixel
        parents[pixel] = count if is_root else parents[parents[pixel]]
        count += is_root
    return parents


def regions(pixels: Ints, shape: tuple[int, ...], labels: Array) -> Ints:
    """Return a number, from 0, for each area of one label, joined by edges, corners or time.

    `pixels` are ascending flat positions in frames of `shape`.
    """
    if not len(pixels):
        return np.empty(0, np.intp)
    n_rows, n_cols = shape
    height, width = n_rows + 1, n_cols + 1  # a margin, so that nothing wraps
    keys = pixels + pixels // n_cols + pixels // (n_rows * n_cols) * width
    offsets = [1, width - 1, width, width + 1, *[width * height] * bool(keys[-1] >= width * height)]
    kind = np.float64 if labels.dtype.kind == "f" else np.int64
    return _connect(keys, labels.astype(kind), np.array(offsets))
