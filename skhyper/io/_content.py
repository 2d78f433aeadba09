"""Sort what a writer is given into an image, a label map or a library, and read it in strips."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skhyper._core import (
    Array,
    Bands,
    Cube,
    Labels,
    Legend,
    Packing,
    Place,
    check_choice,
    containers,
    run_parallel,
    warn,
)

from ._class_map import ClassMap, class_map

_WIDENED = {"bool": "uint8", "int8": "int16", "float16": "float32"}
_LEGEND_KEYS = ("class_names", "class_colors", "fill", "unknown")
_BAND_COORDS = ("band", "band_center", "band_name", "fwhm", "good_band", "wavelength")
_DASK_BATCH_BYTES = 2**28


@dataclass(frozen=True)
class Content:
    """What a file will hold; make one with `content_of`.

    Attributes
    ----------
    data : array-like of shape (rows, cols, bands), (rows, cols) or (spectra, bands)
        It may be lazy.
    packing : Packing or None
        What the file must declare, since `data` are stored numbers.
    attrs : dict
        The attributes that no other field stands for.
    """

    data: Any
    bands: Bands
    attrs: dict[Any, Any]
    packing: Packing | None = None
    place: Place | None = None
    classes: ClassMap | None = None
    spectra_names: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The rows, columns and bands of the file."""
        rows, cols, bands = (*self.data.shape, 1)[:3]
        return rows, cols, bands

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the file: floats if X has a mask, for NaN."""
        data = self.data
        dtype = np.dtype(_WIDENED.get(data.dtype.name, data.dtype))
        if containers.is_dask(data):
            from dask.array.utils import meta_from_array

            masked = np.ma.isMaskedArray(meta_from_array(data))
        else:
            masked = np.ma.is_masked(data)
        return (Packing.dtype_for(dtype) if masked else dtype).newbyteorder("<")

    @property
    def no_data(self) -> float | None:
        """The one value that the file declares as missing."""
        if self.classes:
            return self.classes.no_data
        if self.packing and (marks := self.packing.no_data or self.packing.no_pixel):
            return int(marks[0]) if self.dtype.kind != "f" else marks[0]
        return math.nan if self.dtype.kind == "f" else None

    def lines(self, piece: Any) -> Array:
        """Return some lines of `data` as ``(lines, cols, bands)``, for a moment's use."""
        lines = containers.borrow(piece)
        if np.ma.is_masked(lines):
            lines = np.ma.filled(lines.astype(self.dtype), np.nan)
        for other in self.packing.no_data[1:] if self.packing else ():
            lines = np.where(lines == other, self.no_data, lines)  # type: ignore[arg-type]
        return np.asarray(lines).reshape(-1, *self.shape[1:])

    def each_slab(self, write: Callable[[Any, int], None], unit: int = 1) -> None:
        """Call ``write(lines, first)`` from the top down, with `first` a multiple of `unit`.

        Dask computes a few chunks at a time.
        """
        data = self.data
        if not containers.is_dask(data):
            write(data, 0)
            return
        import dask

        if max(data.numblocks[1:]) > 1:
            data = data.rechunk({0: "auto"} | dict.fromkeys(range(1, data.ndim), -1))
        if unit > 1:
            data = data.rechunk({0: max(data.chunksize[0] // unit, 1) * unit})
        tops, chunks = np.cumsum([0, *data.chunks[0]]).tolist(), data.to_delayed().ravel()
        n_at_once = max(_DASK_BATCH_BYTES * data.npartitions // data.nbytes, 2)

        def batch(first: int) -> None:
            computed = dask.compute(*chunks[first : first + n_at_once])
            for chunk, top in zip(computed, tops[first:], strict=False):
                write(chunk, top)

        run_parallel(batch, range(0, len(chunks), n_at_once), threads=False)


def _holds_classes(X: Cube) -> bool:
    """Tell whether a map declares, by its type or attributes, that it holds labels."""
    if X.dtype.kind not in "iufc":
        return True
    if Legend.of(X) != Legend():
        return X.dtype.kind in "iu" or Labels.of(np.asarray(X), background=None).are_classes
    if X.dtype.kind not in "iu" or not containers.is_dataarray(X):
        return X.dtype.kind in "iu"
    packing = Packing.of(X.attrs, Bands(1), X.dtype)
    is_band = "wavelength" in X.coords or "n_bands" in X.encoding
    return not (is_band or (packing and packing.scales))


def _spectra_names(X: Cube, n_spectra: int) -> list[str]:
    names = getattr(X, "index", None) if containers.is_dataframe(X) else None
    if containers.is_dataarray(X):
        given = (name for name in ("name", containers.ordered_dims(X)[0]) if name in X.coords)
        names = next((X.coords[name].values for name in given), None)
    return [str(name) for name in (range(n_spectra) if names is None else np.atleast_1d(names))]


def _as_map(X: Cube, kind: str) -> Cube | None:
    """Return X as ``(rows, cols)`` if it is a map, or an image of one band that holds labels."""
    labeled = containers.is_dataarray(X)
    if len(X.shape) == 3 and (kind == "classes" or Legend.of(X) != Legend()):
        X = X.transpose(*containers.ordered_dims(X)) if labeled else X
        X = X[..., 0] if X.shape[2] == 1 else X
    if len(X.shape) == 3 or containers.is_dataframe(X) or (labeled and containers.band_dims(X)):
        if kind == "classes":
            raise ValueError(f"kind='classes' needs a map (rows, cols), not the shape {X.shape}.")
        return None
    return X.transpose(*(Place.dims_of(X) or X.dims)) if labeled else X


def _one_band(X: Cube) -> tuple[Any, Bands]:
    """Return the values of a map, and the band that its scalar coordinates describe."""
    if not containers.is_dataarray(X):
        return X, Bands(1)
    scalars = [X[name] for name in (*_BAND_COORDS, *Packing.KEYS) if name in X.coords]
    coords = {one.name: (one.values[None], one.attrs) for one in scalars if not one.ndim}
    return X.data if X.chunks else X.variable, Bands(1, coords)


def content_of(X: Cube, kind: str, *, unsigned: bool = False) -> Content:
    """Gather the values and the description of X; `unsigned` is that of `class_map`."""
    check_choice("kind", kind, ("auto", "image", "classes"))
    X = X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) not in (2, 3) or 0 in X.shape:
        raise ValueError(
            f"X has the shape {X.shape}; a file holds an image (rows, cols, bands), a map (rows, "
            "cols) or a library (spectra, bands), none of them empty. Write a video frame by frame."
        )
    if any(math.isnan(length) for length in X.shape):
        raise ValueError("X has chunks of unknown size; call compute_chunk_sizes() on it.")
    labeled, flat, place = containers.is_dataarray(X), _as_map(X, kind), Place.of(X)
    is_table = len(X.shape) == 2 and flat is None
    attrs = containers.attrs_after(X, same_values=True, same_bands=False) if labeled else {}
    attrs = {key: attrs[key] for key in attrs if key not in (*Place.KEYS, *_LEGEND_KEYS)}
    if labeled and "band_names" in X.attrs and X.ndim == 2:  # of the one band in ENVI's sense
        attrs["band_names"] = X.attrs["band_names"]
    if not (place or is_table) and Place.is_claimed(X):
        warn("The pixels of X lie on no even grid, so the file leaves out its map info.")
    if flat is not None and (kind == "classes" or (kind == "auto" and _holds_classes(flat))):
        classes = class_map(flat.compute() if containers.is_dask(flat) else flat, unsigned=unsigned)
        return Content(classes.values, Bands(1), attrs, None, place, classes)
    if not containers.is_dataframe(X) and (X.dtype.kind == "c" or X.dtype.name == "float128"):
        raise ValueError(f"X holds {X.dtype} values; write real numbers of up to 64 bits.")
    containers.check_frame(X)
    data, bands = containers.unpack(X) if flat is None else _one_band(flat)
    if data.dtype.kind not in "biuf":
        raise ValueError(f"X holds {data.dtype} values; an image needs real numbers.")
    # Floats that are still in their file cannot have been scaled by hand.
    unread = flat is None and not (isinstance(data, np.ndarray) or containers.is_dask(data))
    declared, encoding = containers.attrs_of(X), X.encoding if labeled else None
    packing = Packing.of(declared, bands, data.dtype, as_stored=unread, encoding=encoding)
    names = _spectra_names(X, data.shape[0]) if is_table else []
    return Content(data, bands, attrs, packing, place, None, names)
