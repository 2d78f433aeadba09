"""Fill an archive, from a whole array or from the blocks of a stream."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import Floats, Spectra, single_threaded_blas, warn
from ...decomposition import OTFPTransformer
from ._codebook import FIRST_EXACT, Codebook, Encoded, is_fill
from ._coordinates import Coordinates
from ._model_encoder import ModelEncoder
from ._noise_encoder import NoiseEncoder
from ._store import Store

_RUN_VALUES, _DASK_VALUES = 2**22, 2**25  # how many are encoded, and computed, at once


def _slabs(X: xr.DataArray, dim: object) -> Iterator[xr.DataArray]:
    """Cut a Dask array into slabs along `dim`, between its chunks where they are small."""
    if X.chunks is None:
        yield X
        return
    start, most = 0, max(1, _DASK_VALUES * X.sizes[dim] // X.size)
    edges = np.cumsum(X.variable.chunksizes[dim])
    while start < X.sizes[dim]:
        within = edges[(edges > start) & (edges <= start + most)]
        stop = int(within[-1]) if len(within) else start + most
        yield X.isel({dim: slice(start, stop)})
        start = stop


class Writer:
    """Appends pixels to a store in parts, each of which has one codebook."""

    def __init__(self, store: Store, first: xr.DataArray, model: OTFPTransformer | None) -> None:
        spectra = Spectra.of(first)
        self.store, self.coordinates, self.dtype = store, Coordinates(first), spectra.dtype
        good = spectra.bands.good
        self.encoder = (
            NoiseEncoder(good, spectra.n_pixels, whole=first.dtype.kind != "f")
            if model is None
            else ModelEncoder(model, good)
        )
        self.codebook: Codebook | None = None
        self.n_parts = self.n_pixels = self.n_exact = self.n_incomplete = 0
        self.has_warned = False

    def check(self, X: xr.DataArray) -> None:
        """Refuse a block that does not continue the first one."""
        self.coordinates.check(X)
        if Spectra.of(X).dtype.itemsize > self.dtype.itemsize:
            raise ValueError(
                f"A block holds {X.dtype} values, which the {self.dtype} of the first block cannot "
                "keep; give all blocks one type."
            )

    def write(self, X: xr.DataArray) -> None:
        """Store X after what is there, and make it part of the archive."""
        shape = self.coordinates.shape
        for slab in _slabs(X, self.coordinates.dims[0]):
            self._write_runs(Spectra.of(slab if slab.chunks is None else slab.compute()))
        self.coordinates.write(X, self.store)
        self.store.commit((self.n_pixels // math.prod(shape[1:-1]), *shape[1:]), self.n_parts)
        if not self.has_warned and self.n_incomplete > max(self.n_pixels // 4, 100):
            self.has_warned = True
            warn(
                f"{self.n_incomplete} of {self.n_pixels} pixels miss some of their bands, and are "
                "stored without compression. Drop such bands with BandSelector first."
            )

    def _write_runs(self, spectra: Spectra) -> None:
        spectra = replace(spectra, border_bands=None)  # a border is stored as it is
        length = 2 ** int(np.clip(np.log2(_RUN_VALUES / spectra.n_bands), 6, 14))
        for start in range(0, spectra.n_pixels, length):
            self._append(*self._encode(spectra.read(start, start + length)))

    def _encode(self, pixels: Floats) -> tuple[Codebook, Encoded]:
        with single_threaded_blas():  # or its idle threads spin beside the pool's and Zarr's
            return self.encoder.encode(pixels.astype(self.dtype, copy=False))

    def _append(self, codebook: Codebook, encoded: Encoded) -> None:
        codes, exact = encoded.codes, encoded.exact
        if not self.n_parts:
            self.store.begin(self.coordinates.description)
        if codebook is not self.codebook:
            self.store.append(f"basis-{self.n_parts}", codebook.basis, len(codes))
            self.store.append("starts", np.array([self.n_pixels], np.int64), 1024)
            self.store.arrays.pop(f"basis-{self.n_parts}")
            self.store.arrays.pop(f"codes-{self.n_parts - 1}", None)
            self.codebook = codebook
            self.n_parts += 1
        if len(exact):
            slots = np.arange(self.n_exact, self.n_exact + len(exact)) + FIRST_EXACT
            codes[0, codes[0] == FIRST_EXACT] = slots
            if slots[-1] >= 2**32:
                raise ValueError("An archive holds at most 4.29e9 exact pixels; start another.")
            self.store.append("exact", exact, max(1, 2**15 // exact.shape[1]))
        self.store.append(f"codes-{self.n_parts - 1}", codes, _chunk_length(*codes.shape), axis=1)
        self.n_pixels += codes.shape[1]
        self.n_exact += len(exact)
        incomplete = exact[~np.isfinite(exact).all(axis=1)]
        self.n_incomplete += int(np.count_nonzero(~is_fill(incomplete, self.encoder.good)))


def _chunk_length(n_rows: int, n_pixels: int) -> int:
    """Return a length that fits runs of `n_pixels`, since a run rewrites an unfinished chunk."""
    least, most = min(4096, 2**17 // n_rows), min(2**14, 2**20 // n_rows)
    if n_pixels < least:
        return n_pixels * math.ceil(least / n_pixels)
    return math.ceil(n_pixels / 2.0 ** max(0, math.ceil(math.log2(n_pixels / most))))
