"""One view of every input: a run of pixels whose measured values are read in blocks."""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ._align import align
from ._bands import Bands
from ._decode import borders, even_pixels
from ._gather import convert, gather, writable
from ._kernel import kernel, read_only, valid_pixels
from ._memory import allocate
from ._place import Place
from ._threads import run_parallel
from ._types import Array, Bools, Cube, Floats, Ints
from ._values import Packing, border_bands, working_dtype
from .containers import as_row, attrs_of, check_frame, column_of, is_dask, pack, pixel_coord, unpack

BLOCK_VALUES = 2**19  # two megabytes of float32, which stay in cache from one stage to the next
LAZY_BLOCK_VALUES = 2**20  # each read of a lazy array has xarray's overhead
_RUNS, _RUN_LENGTH = 256, 4096


@kernel
def clear_bands(values: Floats, bands: Ints) -> None:
    """Set some bands of a table to 0."""
    for pixel in range(len(values)):
        for band in bands:
            values[pixel, band] = 0


@dataclass(frozen=True, eq=False)
class Spectra:
    """A table, image or video, seen as pixels in row-major order. Make one with `of`.

    Whatever the container, type and layout, it gives contiguous tables of measured values, with
    NaN for what is missing. Files and Dask arrays are read only as far as asked.

    Attributes
    ----------
    shape : tuple of int
        ``(pixels,)``, ``(rows, cols)`` or ``(frames, rows, cols)``.
    bands : Bands
        The band axis.
    dtype : numpy.dtype
        float32 or float64: the type of what is read, and of the output.
    source : object
        The input as the user gave it.
    data : ndarray, lazy xarray.Variable or Dask array
        The stored numbers, bands last. Prefer `read`, `frame`, `take` and `sample`.
    """

    data: Any
    shape: tuple[int, ...]
    bands: Bands
    dtype: np.dtype[Any]
    source: Cube = None
    packing: Packing | None = None
    border_bands: Ints | None = None  # by which an image's border fill is told
    cleared: Ints | None = None  # bands that are read as 0
    picked: Ints | None = None  # of a `subset`, the flat positions in the image
    offset: int = 0  # the position of `data` in `shape`, where it holds only some of the lines
    _coords: dict[str, Array | None] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Cube) -> "Spectra":
        """Check X and look at it as pixels. Nothing is copied or read."""
        data, bands = unpack(X)
        if data.ndim > 4:
            raise ValueError(
                f"X has the shape {data.shape}; expected (pixels, bands), (rows, cols, bands) or "
                "(frames, rows, cols, bands)."
            )
        if data.dtype.kind not in "fiub":
            raise ValueError(f"X holds {data.dtype} values; expected real numbers.")
        if 0 in data.shape:
            what = "feature" if bands.n == 0 else "sample"
            raise ValueError(
                f"Found array with 0 {what}(s) (shape={data.shape}) while a minimum of 1 is "
                "required."
            )
        shape = tuple(data.shape[:-1])
        if any(math.isnan(length) for length in shape):
            raise ValueError("X has chunks of unknown size; call compute_chunk_sizes() on it.")
        if data.ndim == 1:
            data = np.asarray(data)[None]
        elif isinstance(data, np.ndarray) and data.flags.c_contiguous:
            data = data.reshape(-1, bands.n)
        encoding = X.encoding if bands.dim else None
        packing = Packing.of(attrs_of(X), bands, data.dtype, encoding=encoding)
        if not Packing.KEYS.isdisjoint(bands.coords):  # applied here, and never carried on
            coords = {name: one for name, one in bands.coords.items() if name not in Packing.KEYS}
            bands = replace(bands, coords=coords)
        border = border_bands(bands.good) if len(shape) > 1 else None
        return cls(data, shape, bands, working_dtype(data.dtype), X, packing, border)

    @classmethod
    def given(cls, name: str, value: Any, bands: Bands) -> Floats:
        """Return a parameter that holds spectra on `bands` as float64 ``(n_spectra, n_bands)``.

        Bands that are flagged bad may be missing in it, and are then 0.
        """
        if isinstance(value, list | tuple) and any(
            hasattr(one, "axes") or hasattr(one, "coords") for one in value
        ):
            if all(np.ndim(one) for one in value):
                return np.vstack([cls.given(name, one, bands) for one in value])
        value = as_row(value)
        if hasattr(value, "coords") or hasattr(value, "columns"):
            spectra = cls.of(value)
            if mismatch := spectra.bands.mismatch(bands):
                raise ValueError(
                    f"The wavelengths of {name} differ from those of X ({mismatch}); bring it onto "
                    "them with BandResampler."
                )
            check_frame(value)
            if spectra.n_bands == bands.n and (lost := bands.good & ~spectra.bands.good).any():
                raise ValueError(
                    f"{name} flags {bands.describe(np.flatnonzero(lost).tolist())} as bad, and X "
                    "does not. Flag such bands in X too, or drop them from both with BandSelector."
                )
            value = spectra.read()
        table = np.atleast_2d(np.ma.filled(np.ma.array(value, np.float64, copy=True), np.nan))
        if table.shape == (bands.n, 1):
            table = table.T
        if table.ndim != 2 or table.shape[1] != bands.n:
            raise ValueError(
                f"{name} has the shape {np.shape(value)} and X has {bands.n} bands; give one "
                f"spectrum in each row, as (n_spectra, {bands.n})."
            )
        if not np.isfinite(table[:, bands.good]).all():
            raise ValueError(f"{name} holds NaN or infinity; give a number for each band.")
        return np.where(np.isfinite(table), table, 0)

    @property
    def n_pixels(self) -> int:
        """The number of pixels, missing ones included."""
        return math.prod(self.shape)

    @property
    def n_held(self) -> int:
        """The number of pixels in `data`, which for a chunk of a Dask array are not all."""
        return math.prod(self.data.shape[:-1])

    @property
    def n_bands(self) -> int:
        """The number of bands."""
        return self.bands.n

    @property
    def is_table(self) -> bool:
        """Whether the pixels lie in no grid."""
        return len(self.shape) < 2

    @property
    def is_dask(self) -> bool:
        """Whether the values are a Dask array."""
        return is_dask(self.data)

    @property
    def n_frames(self) -> int:
        """The number of frames; an image has one."""
        return self.shape[0] if len(self.shape) == 3 else 1

    @property
    def attrs(self) -> dict[Any, Any]:
        """The attributes of a DataArray; empty for other input."""
        return attrs_of(self.source)

    @cached_property
    def eps(self) -> float:
        """The relative rounding error of the values as they are read."""
        exact = self.data.dtype.kind != "f" and self.packing is None
        return float(np.finfo(np.float64 if exact else self.dtype).eps)

    def using(self, bands: Bools) -> "Spectra":
        """Return the same pixels with 0 outside these bands, where nothing is then missing."""
        return self if bands.all() else replace(self, cleared=np.flatnonzero(~bands))

    def _measured(self, values: Floats) -> Floats:
        """Turn stored numbers into measured values; in place, if they may be changed."""
        if self.packing is not None:
            self.packing.apply(values := writable(values))
        if self.border_bands is not None and len(found := borders(values, self.border_bands)):
            (values := writable(values))[found] = np.nan
        if self.cleared is not None:
            clear_bands(values := writable(values), self.cleared)
        return values

    def read(self, start: int = 0, stop: int | None = None, bands: Ints | None = None) -> Floats:
        """Return a run of pixels as a read-only, contiguous table of `dtype`.

        With `bands`, the table has only those, and the others are not read where that can be.
        """
        stop = self.n_pixels if stop is None else min(stop, self.n_pixels)
        values = gather(self.data, start - self.offset, stop - self.offset, self.dtype, bands)
        if bands is None:
            return read_only(self._measured(values))
        columns, marks = np.arange(len(bands)), self.packing.no_pixel if self.packing else ()
        doubtful = [even_pixels(values, columns, mark, mark) for mark in marks]
        if self.packing is not None:
            doubtful += [] if self.packing.border is None else [borders(values, columns)]
            self.packing.take(bands).apply(values := writable(values))
        doubtful += [] if self.border_bands is None else [borders(values, columns)]
        if any(map(len, doubtful)):  # only all their bands tell whether these pixels are missing
            rows = np.concatenate(doubtful)
            (values := writable(values))[rows] = self.take(start + rows)[:, bands]
        return read_only(values)

    def frame(self, index: int = 0) -> Floats:
        """Return one frame of a video, or the image, as read-only ``(rows, cols, n_bands)``."""
        n_rows, n_cols = self.shape[-2:]
        start = range(self.n_frames)[index] * n_rows * n_cols
        return self.read(start, start + n_rows * n_cols).reshape(n_rows, n_cols, self.n_bands)

    def take(self, pixels: Ints, out: Floats | None = None) -> Floats:
        """Return a copy of the pixels at flat positions. Of a file, only their lines are read."""
        out = allocate((len(pixels), self.n_bands), self.dtype) if out is None else out
        if not len(pixels):
            return out
        data, held = self.data, pixels - self.offset
        if self.is_dask:
            table = data.rechunk({-1: -1}).reshape(-1, self.n_bands, merge_chunks=False)
            data, held = table[held].compute(), np.arange(len(pixels))
        size = LAZY_BLOCK_VALUES // self.n_bands + 1
        if isinstance(data, np.ndarray):
            flat = data.ndim == 2 and data.flags.c_contiguous

            def copy(start: int) -> None:
                wanted, part = held[start : start + size], out[start : start + size]
                if flat and type(data) is np.ndarray and data.dtype == part.dtype:
                    np.take(data, wanted, axis=0, out=part, mode="clip")
                else:
                    index = None if flat else np.unravel_index(wanted, data.shape[:-1])
                    convert(data.take(wanted, axis=0) if flat else data[index], part)
                self._measured(part)

            run_parallel(copy, range(0, len(pixels), size))
            return out
        order = np.argsort(pixels, kind="stable")
        ascending = pixels[order]
        line = size if self.is_table else self.shape[-1]
        lines = ascending // line
        apart = (np.diff(lines) > 1) | (np.diff(lines // -(-size // line)) > 0)

        def fetch(span: tuple[int, int]) -> None:
            wanted = ascending[span[0] : span[1]]
            values = self.read(int(wanted[0]), int(wanted[-1]) + 1)
            out[order[span[0] : span[1]]] = values[wanted - wanted[0]]

        run_parallel(fetch, list(pairwise([0, *(np.flatnonzero(apart) + 1), len(pixels)])))
        return out

    @staticmethod
    def spread(n_pixels: int, size: int) -> Ints:
        """Return about `size` ascending positions from all over an image, the same at every call.

        They lie within 256 runs of 4096 pixels, so that a huge file is not read whole. They are
        jittered, since a fixed stride can fall on a few columns.
        """
        if n_pixels <= size:
            return np.arange(n_pixels)
        rng, n_runs = np.random.default_rng(0), min(_RUNS, size)
        each = size // n_runs
        edges = np.arange(n_runs + 1) * n_pixels // n_runs
        lengths = np.minimum(np.diff(edges), max(_RUN_LENGTH, each))
        starts = edges[:-1] + rng.integers(np.diff(edges) - lengths + 1)
        cells = starts[:, None] + np.arange(each + 1) * lengths[:, None] // each
        return np.ravel(rng.integers(cells[:, :-1], cells[:, 1:]))

    def sample(self, size: int, among: Ints | None = None) -> tuple[Floats, Ints]:
        """Return up to `size` valid pixels from all over X or from `among`, and their positions."""
        n_pixels = self.n_pixels if among is None else len(among)
        positions = self.spread(n_pixels, size)
        positions = positions if among is None else among[positions]
        pixels = self.take(positions)
        valid = valid_pixels(pixels)
        if valid.sum() < size // 8 and len(pixels) < n_pixels:  # most are missing
            everywhere = self.valid()
            among = np.flatnonzero(everywhere) if among is None else among[everywhere[among]]
            positions = among[self.spread(len(among), size)]
            return self.take(positions), positions
        return (pixels, positions) if valid.all() else (pixels[valid], positions[valid])

    def valid(self) -> Bools:
        """Tell for each pixel, flat, whether it has all its values."""
        from ._blocks import reduce_blocks

        parts = reduce_blocks(self, lambda block: [valid_pixels(block.values)], list.__add__)
        return np.concatenate(parts)

    def has_valid_pixel(self) -> bool:
        """Tell whether any pixel has all its values; the search ends at the first."""
        if np.isfinite(self.read(self.offset, self.offset + 1)).all():
            return True
        return any(valid_pixels(self.read(*span)).any() for span in self.ranges())

    def dead_bands(self) -> str | None:
        """Name the bands that are missing everywhere while others are not, in a message."""
        from ._blocks import reduce_blocks

        alive: Any = reduce_blocks(self, lambda b: np.isfinite(b.values).any(0), operator.or_)
        if alive.all() or not np.delete(alive, [] if self.cleared is None else self.cleared).any():
            return None
        return (
            "X has no valid pixels, because every pixel is missing (NaN, infinite or masked) in "
            f"{self.bands.describe(np.flatnonzero(~alive).tolist())}. Drop such bands with "
            "BandSelector() first."
        )

    def no_valid_pixels(self) -> ValueError:
        """Return the error for an input whose pixels are all missing."""
        return ValueError(
            self.dead_bands()
            or "X has no valid pixels: each has NaN, infinity or a mask in at least one band, or "
            "is a border fill (one value of 0 or less in every band)."
        )

    def ranges(
        self, *, min_pixels: int = 1, width: int = 0, span: tuple[int, int] | None = None
    ) -> list[tuple[int, int]]:
        """Split the pixels, or a `span` of them, into blocks of `width` that fit in cache."""
        first, end = span or (self.offset, self.offset + self.n_held)
        values = BLOCK_VALUES if isinstance(self.data, np.ndarray) else LAZY_BLOCK_VALUES
        size = max(values // max(width or self.n_bands, 16), min_pixels)
        size = -(-(end - first) // -(-(end - first) // size))  # even blocks keep the threads even
        line = self.data.shape[-2] if self.data.ndim > 2 else 1
        if line <= 2 * size:
            size = -(-size // line) * line
        return [(start, min(start + size, end)) for start in range(first, end, size)]

    def coord(self, name: str) -> Array | None:
        """Return a coordinate such as ``object``, flat with one value a pixel, or None."""
        if name not in self._coords:
            flat = column_of(self.source, name) if len(self.shape) == 1 else None
            if flat is None and (coord := pixel_coord(self.source, name)) is not None:
                flat = self.align(coord, name)
            self._coords[name] = flat
        return self._coords[name]

    def position(self, name: str, pixels: Ints) -> Array | None:
        """Return the ``"row"``, ``"col"`` or ``"frame"`` of some pixels; None if unknown."""
        if self.is_table:
            coord = self.coord(name)
            return None if coord is None else coord[pixels - self.offset]
        n_rows, n_cols = self.shape[-2:]
        if name == "frame":
            return pixels // (n_rows * n_cols) if len(self.shape) == 3 else None
        return pixels % n_cols if name == "col" else pixels // n_cols % n_rows

    def subset(self, pixels: Ints, values: Floats | None = None) -> "Spectra":
        """Return some pixels, or `values` in their place, as a table that knows their positions."""
        values = self.take(pixels) if values is None else values
        coords = {name: self.position(name, pixels) for name in ("row", "col")}
        bands = self.bands if values.shape[1] == self.n_bands else Bands(values.shape[1])
        return Spectra(values, (len(pixels),), bands, values.dtype, picked=pixels, _coords=coords)

    def align(self, values: Any, name: str, *, per_frame: bool = False) -> Array:
        """Return `values`, given flat or in the shape of the pixels, flat; a mask is kept.

        With `per_frame`, one image's worth of values may stand for every frame of a video.
        """
        return align(values, self.source, self.shape, name, per_frame)

    def with_coord(self, name: str, values: Array) -> "Spectra":
        """Return the same pixels with one more coordinate, given flat."""
        return replace(self, _coords={**self._coords, name: values})

    def with_bands(self, bands: Bands) -> "Spectra":
        """Return the same pixels under another description of their bands."""
        return replace(self, bands=bands)

    def wrap(self, values: Any, bands: Bands | None = None, *, same_values: bool = False) -> Cube:
        """Return `values` with the leading shape, container and labels of the input.

        Parameters
        ----------
        values : ndarray or Dask array
            One value or one vector for each pixel, flat or in the shape of the pixels.
        bands : Bands, optional
            What the vectors hold; by default the input's own bands.
        same_values : bool, default=False
            Whether attributes such as ``units`` still hold.
        """
        if values.shape not in (self.shape, (self.n_pixels,)):
            values = values.reshape(*self.shape, values.shape[-1])
        elif bands is None:
            values = values.reshape(self.shape)
        else:  # an image of one column can be taken for flat vectors
            values = values.reshape(*self.shape, bands.n)
        if bands is self.bands:
            bands = None
        return Place.refresh(pack(self.source, values, bands, same_values=same_values))
