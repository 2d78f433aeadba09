"""Fill an archive, from a fitted model or from a stream whose model is still changing."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import Spectra
from ...decomposition import OTFPTransformer
from ._codebook import FIRST_EXACT, Codebook, Encoded
from ._coordinates import Coordinates
from ._store import Store

_VALUES_AT_ONCE = 2**24
_MIN_MODELED_PIXELS = 32


def _in_memory(spectra: Spectra) -> Iterator[Spectra]:
    """Compute a Dask array in slabs along its first axis, each chunk once where it is small."""
    if not spectra.is_dask:
        yield spectra
        return
    data, start = spectra.data, 0
    most = max(1, 2 * _VALUES_AT_ONCE // math.prod(data.shape[1:]))
    edges = np.cumsum(data.chunks[0])
    while start < len(data):
        within = edges[(edges > start) & (edges <= start + most)]
        stop = int(within[-1]) if len(within) else start + most
        yield replace(Spectra.of(data[start:stop].compute()), no_data=spectra.no_data)
        start = stop


class Writer:
    """Appends pixels to a store in parts, each of which has one codebook."""

    def __init__(self, store: Store, model: OTFPTransformer, first: xr.DataArray) -> None:
        self.store, self.model, self.coordinates = store, model, Coordinates(first)
        self.dtype = Spectra.of(first).dtype
        self.codebook = Codebook.verbatim(self.coordinates.shape[-1], self.dtype)
        self.n_parts = self.n_pixels = self.n_exact = self.n_incomplete = 0
        self.seen_at_start = self.part_outliers = 0
        self.error = self.allowed = 0.0
        self.has_warned = False

    def _plan(self) -> Codebook:
        model = self.model._model_
        self.allowed = max(self.allowed, model.level * (model.count - 1))
        return Codebook.of(model, self.model.max_components or len(model.axes), self.dtype)

    def _append(self, codebook: Codebook, encoded: Encoded) -> None:
        if not self.n_parts:
            self.store.begin(self.coordinates.description)
        if not self.n_parts or codebook is not self.codebook:
            self.store.append(f"basis-{self.n_parts}", codebook.basis, codebook.rank + 1)
            self.store.append("starts", np.array([self.n_pixels], np.int64), 1024)
            self.store.arrays.pop(f"basis-{self.n_parts}")
            self.store.arrays.pop(f"codes-{self.n_parts - 1}", None)
            self.codebook, self.part_outliers = codebook, 0
            self.n_parts += 1
        codes, exact = encoded.codes, encoded.exact
        if len(exact):
            slots = np.arange(self.n_exact, self.n_exact + len(exact)) + FIRST_EXACT
            codes[0, codes[0] == FIRST_EXACT] = slots
            if slots[-1] >= 2**32:
                raise ValueError("An archive holds at most 4.29e9 exact pixels; start another.")
            self.store.append("exact", exact, max(1, 2**15 // exact.shape[1]))
        # Each block rewrites the last chunk, so small blocks get small chunks.
        chunk = min(codebook.chunk, max(codes.shape[1], 4096))
        self.store.append(f"codes-{self.n_parts - 1}", codes, chunk, axis=1)
        self.n_pixels += codes.shape[1]
        self.n_exact += len(exact)
        self.n_incomplete += len(exact) - encoded.n_outliers
        self.part_outliers += encoded.n_outliers
        self.error += encoded.error

    def _commit(self, X: xr.DataArray) -> None:
        self.coordinates.write(X, self.store)
        rest = self.coordinates.shape[1:]
        self.store.commit((self.n_pixels // math.prod(rest[:-1]), *rest), self.n_parts)
        if not self.has_warned and self.n_incomplete > max(self.n_pixels // 4, 100):
            self.has_warned = True
            warnings.warn(
                f"{self.n_incomplete} of {self.n_pixels} pixels miss some of their bands, and are "
                "stored without compression. Drop such bands with BandSelector first.",
                UserWarning,
                stacklevel=4,
            )

    def write_whole(self, X: xr.DataArray) -> None:
        """Fit to all of X and store it under one model, in two passes."""
        self.model.fit(X)
        codebook = self._plan()
        size = codebook.chunk * max(
            1, _VALUES_AT_ONCE // (codebook.chunk * self.coordinates.shape[-1])
        )
        for spectra in _in_memory(Spectra.of(X)):
            for start in range(0, spectra.n_pixels, size):
                stop = min(start + size, spectra.n_pixels)
                self._append(codebook, codebook.encode(spectra, start, stop))
        self._commit(X)

    def write_block(self, X: xr.DataArray) -> None:
        """Learn from the next block of a stream and store it. Earlier blocks are not touched."""
        self.coordinates.check(X)
        X = X.compute()
        spectra = Spectra.of(X)
        if spectra.dtype.itemsize > self.dtype.itemsize:
            raise ValueError(
                f"A block holds {X.dtype} values, which the {self.dtype} of the first block cannot "
                "keep; give all blocks one type."
            )
        self.model.partial_fit(X)
        self._append(*self._encode(spectra))
        self._commit(X)

    def _encode(self, spectra: Spectra) -> tuple[Codebook, Encoded]:
        """Encode a block so that the error of the stream so far stays within what is allowed."""
        old = self.codebook, self.codebook.encode(spectra, 0, spectra.n_pixels)
        n_seen = self.model.n_samples_seen_
        if n_seen < _MIN_MODELED_PIXELS:
            return old
        # A codebook costs as much as `rank` exact pixels, so it is renewed only when that pays.
        is_stale = n_seen > 2 * self.seen_at_start or self.part_outliers + old[1].n_outliers > 8 * (
            self.codebook.rank + 1
        )
        if not is_stale and self.error + old[1].error <= self.allowed:
            return old
        codebook = self._plan()
        room = self.allowed - self.error
        if not is_stale and old[1].error <= room:
            return old
        most = min(self.model.max_components or spectra.n_bands, len(codebook.model.axes))
        encoded = codebook.encode(spectra, 0, spectra.n_pixels)
        while encoded.error > room and codebook.rank < most:
            codebook = replace(codebook, rank=min(most, codebook.rank + 1 + codebook.rank // 8))
            encoded = codebook.encode(spectra, 0, spectra.n_pixels)
        if not is_stale and encoded.error > max(room, 0.9 * old[1].error):
            return old  # max_components puts the target out of reach
        self.seen_at_start = n_seen
        return codebook, encoded
