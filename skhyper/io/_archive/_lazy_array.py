"""A lazy array that decodes only the pixels of an archive that are asked for."""

import contextlib
import functools
import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from ..._core import Array, Floats, Ints, Packing, allocate, run_parallel
from ._codebook import CODED, FIRST_EXACT, MISSING, Decoder
from ._store import open_array


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever a broken file makes Zarr raise as damage to the archive."""
    try:
        yield
    except (FileNotFoundError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"The archive {path} is damaged, or was replaced after it was opened ({error}). "
            "Open it again, or copy the whole folder again from its source."
        ) from error


class ArchiveArray(BackendArray):
    """The values of an archive; its axis ``i`` is the stored axis ``order[i]``."""

    packing: Packing | None = None

    def __init__(self, folder: Path, stored: list[int], order: list[int], n_parts: int) -> None:
        self.folder, self.stored, self.order, self.n_parts = folder, stored, order, n_parts
        self.shape = tuple(stored[axis] for axis in order)
        # Block loops come back to one chunk many times, from a few threads.
        self._part = functools.lru_cache(4)(self._open_part)
        self._codes = functools.lru_cache(8)(self._read_codes)
        self._exact_chunk = functools.lru_cache(4)(lambda chunk: self._exact.blocks[chunk])
        starts = open_array(folder, "starts")[1:n_parts].tolist() if n_parts > 1 else []
        self.edges = [0, *starts, math.prod(stored[:-1])]
        codes, decoder = self._part(n_parts - 1)
        self.dtype, n_bands = decoder.basis.dtype, decoder.basis.shape[1]
        whole = all(a < b for a, b in pairwise(self.edges)) and len(self.edges) == n_parts + 1
        if not whole or self.edges[-1] - self.edges[-2] > codes.shape[1]:
            raise ValueError(f"it claims the shape {tuple(stored)} and holds fewer pixels")
        if min(stored) < 1 or n_bands != stored[-1]:
            raise ValueError(f"it claims the shape {tuple(stored)} for {n_bands} bands")

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.folder, self.stored, self.order, self.n_parts),
            {"packing": self.packing},
        )

    def __deepcopy__(self, memo: object) -> "ArchiveArray":
        return self

    def _open_part(self, part: int) -> tuple[Any, Decoder]:
        basis = open_array(self.folder, f"basis-{part}")[...]
        codes = open_array(self.folder, f"codes-{part}")
        if np.isnan(basis[0]).any() or len(basis) != codes.shape[0]:
            raise ValueError(f"basis-{part} is incomplete")
        return codes, Decoder(basis)

    def _read_codes(self, part: int, chunk: int) -> Array:
        codes = self._part(part)[0]
        length = codes.chunks[1]
        return np.ascontiguousarray(codes[:, chunk * length : (chunk + 1) * length])

    @functools.cached_property
    def _exact(self) -> Any:
        return open_array(self.folder, "exact")

    def _exact_rows(self, slots: Ints) -> Floats:
        chunks, rows = np.divmod(slots, self._exact.chunks[0])
        picks = [self._exact_chunk(int(at))[rows[chunks == at]] for at in np.unique(chunks)]
        exact = np.concatenate(picks)
        if np.isnan(exact).all(axis=1).any():
            raise ValueError("a chunk of exact pixels is missing")
        return exact

    def _runs(self, pixels: Ints) -> Iterator[tuple[int, int, int, int]]:
        """Split ascending pixels by chunk, as ``(part, chunk, first, last + 1)``."""
        first = 0
        while first < len(pixels):
            part = int(np.searchsorted(self.edges, pixels[first], side="right")) - 1
            length = self._part(part)[0].chunks[1]
            chunk = int(pixels[first] - self.edges[part]) // length
            end = min(self.edges[part] + (chunk + 1) * length, self.edges[part + 1])
            stop = int(np.searchsorted(pixels, end))
            yield part, chunk, first, stop
            first = stop

    def _read(self, pixels: Ints, bands: Any) -> Floats:
        """Return some bands of the pixels at ascending flat positions."""
        out = allocate((len(pixels), len(np.arange(self.stored[-1])[bands])), self.dtype)

        def work(run: tuple[int, int, int, int]) -> None:
            part, chunk, first, stop = run
            array, decoder = self._part(part)
            if not isinstance(bands, slice) or bands != slice(None):
                decoder = Decoder(decoder.basis[:, bands])
            codes, own = self._codes(part, chunk), out[first:stop]
            columns = pixels[first:stop] - (self.edges[part] + chunk * array.chunks[1])
            states = codes[0, columns]
            if states.min() < CODED:
                raise ValueError(f"chunk {chunk} of codes-{part} is missing")
            decoder.decode(codes, columns, own)
            own[states == MISSING] = np.nan
            slots = states[states >= FIRST_EXACT].astype(np.intp) - FIRST_EXACT
            if len(slots):
                own[states >= FIRST_EXACT] = self._exact_rows(slots)[:, bands]
            if self.packing is not None:
                self.packing.take(bands).apply(own)

        if out.size:
            run_parallel(work, list(self._runs(pixels)))
        return out

    def _outer(self, key: tuple[Any, ...]) -> Floats:
        *leading, bands = (key[self.order.index(axis)] for axis in range(len(key)))
        picks = [np.atleast_1d(np.arange(n)[k]) for n, k in zip(self.stored, leading, strict=False)]
        if not isinstance(bands, slice):
            bands = np.atleast_1d(bands)
        elif bands.indices(self.stored[-1]) == (0, self.stored[-1], 1):
            bands = slice(None)
        allocate((*map(len, picks), len(np.arange(self.stored[-1])[bands])), self.dtype)
        pixels = np.ravel_multi_index(np.ix_(*picks), self.stored[:-1]).ravel()
        with reading(self.folder.parent):
            if (np.diff(pixels) >= 0).all():
                values = self._read(pixels, bands)
            else:  # an index that repeats along an outer axis
                unique, inverse = np.unique(pixels, return_inverse=True)
                values = self._read(unique, bands)[inverse]
        values = values.reshape(*map(len, picks), values.shape[-1]).transpose(self.order)
        return values[tuple(slice(None) if isinstance(k, slice) or np.ndim(k) else 0 for k in key)]

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._outer)
