"""Standard normal variate."""

import numpy as np

from skhyper._core import Array, Block, Bools, Floats, PixelTransformer, Stage, check_number, kernel

FLAT = "{count} pixels are flat, so they cannot be scaled; they are set to 0."


@kernel
def _standardize(pixels: Floats, good: Floats, ddof: int, eps: float, out: Floats) -> int:
    n_bands = good.shape[1]
    n_flat = 0
    for pixel in range(len(pixels)):
        first = np.float64(good[pixel, 0])  # sums about a value of the spectrum do not cancel
        total = squares = 0.0
        for band in range(n_bands):
            distance = good[pixel, band] - first
            total += distance
            squares += distance * distance
        mean = first + total / n_bands
        spread = np.sqrt(np.abs(squares - total * total / n_bands) / max(n_bands - ddof, 1))
        flat = spread <= eps * np.abs(mean)
        n_flat += flat
        factor = 0.0 if flat else 1 / spread
        for band in range(pixels.shape[1]):
            out[pixel, band] = (pixels[pixel, band] - mean) * factor
    return n_flat


def good_values(block: Block, good: Bools) -> Floats:
    """Return the bands of a block that set its pixels' scale."""
    if good.all():
        return block.values
    values = np.ascontiguousarray(block.values.compress(good, axis=1))
    values.flags.writeable = False
    return values


class _Standardize(Stage):
    def __init__(self, good: Bools, ddof: int) -> None:
        self.n_outputs = len(good)
        self.good = good
        self.ddof = ddof

    def __call__(self, block: Block, out: Array) -> None:
        eps = 2 * float(np.finfo(out.dtype).eps)
        good = good_values(block, self.good)
        block.repaired(FLAT, _standardize(block.values, good, self.ddof, eps, out))


class SNV(PixelTransformer):
    """Standard normal variate [1]_: give each spectrum mean 0 and standard deviation 1.

    A flat spectrum becomes 0, and is counted in one warning. Bands that are flagged bad do not
    enter the mean or the deviation.

    Parameters
    ----------
    ddof : {0, 1}, default=0
        The standard deviation divides by ``n_bands - ddof``; MATLAB's and R's have 1.

    References
    ----------
    .. [1] R. J. Barnes, M. S. Dhanoa and S. J. Lister, Applied Spectroscopy 43(5), 772-777, 1989.

    Examples
    --------
    >>> from skhyper import SNV
    >>> SNV().fit_transform([[1.0, 3.0], [10.0, 50.0]]).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
    """

    def __init__(self, *, ddof: int = 0) -> None:
        self.ddof = ddof

    def _check_params(self) -> None:
        check_number("ddof", self.ddof, 0, 1, integer=True)

    def stage(self, method: str) -> Stage | None:
        return _Standardize(self._bands_in.good, int(self.ddof)) if method == "transform" else None
