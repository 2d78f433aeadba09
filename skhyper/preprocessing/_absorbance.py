"""From reflectance to apparent absorbance."""

from typing import Any

import numpy as np

from skhyper._core import Array, Block, Bools, Floats, PixelTransformer, Stage, check_number, kernel


@kernel
def _reciprocal(values: Floats, floor: Any, out: Floats) -> int:
    one, missing = values.dtype.type(1), values.dtype.type(np.nan)
    n_low = 0
    for index in range(len(values)):
        value = values[index]
        value = value if value - value == 0 else missing
        n_low += value < floor
        out[index] = one / (floor if value < floor else value)
    return n_low


class _Log(Stage):
    bandwise = True

    def __init__(self, good: Bools, floor: float) -> None:
        self.n_outputs, self.bad = len(good), np.flatnonzero(~good)
        self.floor = floor

    def __call__(self, block: Block, out: Array) -> None:
        n_low = _reciprocal(block.values.ravel(), out.dtype.type(self.floor), out.ravel())
        if n_low and len(self.bad):
            bad = block.values[:, self.bad]
            n_low -= int(np.count_nonzero((bad < out.dtype.type(self.floor)) & np.isfinite(bad)))
        block.repaired(f"{{count}} values were under floor={self.floor} and raised to it.", n_low)
        np.log10(out, out=out)


class Absorbance(PixelTransformer):
    """Convert reflectance or transmittance R to absorbance, ``log10(1 / R)``.

    It works band by band, so NaN stays in its band.

    Parameters
    ----------
    floor : float, default=1e-4
        Lower values, such as negative ones from noise, are raised to it and counted in one warning.

    Examples
    --------
    >>> from skhyper import Absorbance
    >>> Absorbance().fit_transform([[1.0, 0.1, 0.01]]).tolist()
    [[0.0, 1.0, 2.0]]
    """

    _bandwise = True

    def __init__(self, *, floor: float = 1e-4) -> None:
        self.floor = floor

    def _check_params(self) -> None:
        check_number("floor", self.floor, 1e-30)

    def stage(self, method: str) -> Stage | None:
        return _Log(self._bands_in.good, self.floor) if method == "transform" else None
