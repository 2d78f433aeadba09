"""The scan of a capture folder as lazy reflectance."""

from collections import Counter
from pathlib import Path

import numpy as np
import xarray as xr

from skhyper._core import Array, Block, Packing, Spectra, containers, warn
from skhyper.preprocessing import ReflectanceCalibrator

from .._lazy import Chunks, FileArray, Index, lazy_dataarray, picked
from ._capture import Capture


class _Reflectance(FileArray):
    """Calibrates whole lines as they are read."""

    strip_values = 2**20
    has_warned = False

    def __init__(self, capture: Capture) -> None:
        self.raw = capture.raw
        calibrator = ReflectanceCalibrator(capture.white, capture.dark).fit(self.raw)
        dtype = Packing.dtype_for(self.raw.dtype)
        super().__init__(Path(self.raw.encoding["source"]), self.raw.shape, dtype)
        self.stage = calibrator.stage("transform")

    def read(self, rows: Index, cols: Index, bands: Index) -> Array:
        assert self.stage is not None
        lines, repairs = np.arange(self.sizes[0])[rows], Counter[str]()
        height = self.strip_values // (self.sizes[1] * self.sizes[2]) + 1
        parts = []
        for first in range(0, len(lines), height):
            counts = Spectra.of(containers.borrow(self.raw.variable[lines[first : first + height]]))
            out = np.empty((counts.n_pixels, counts.n_bands), self.dtype)
            self.stage(Block(counts, 0, counts.n_pixels, repairs=repairs), out)
            part = picked(out.reshape(-1, *self.sizes[1:]), slice(None), cols, bands)
            parts.append(part if part.size == out.size else part.copy())
        if repairs and not self.has_warned:  # a count of all would take a pass over the file
            self.has_warned = True
            warn(f"At least {repairs.total()} values of {self.path} are saturated, and missing.")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def lazy_reflectance(capture: Capture, chunks: Chunks) -> xr.DataArray:
    """Return what `ReflectanceCalibrator` makes of a capture, without reading the scan."""
    raw = capture.raw
    attrs = containers.attrs_after(raw, same_values=False, same_bands=True)
    cube = lazy_dataarray(_Reflectance(capture), raw.dims, raw.coords, attrs, chunks)
    cube.encoding = {"source": raw.encoding["source"], "_FillValue": np.nan}
    return cube
