"""Write an image, a label map or a spectral library as an ENVI pair."""

import itertools
import math
import numbers
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array, Bands, Cube, Packing, check_choice, containers, run_parallel

from ._compose import Entries, attribute_entries, band_entries, for_bands, header_text
from ._header import AXES, MAX_HEADER_BYTES, Layout
from ._label_map import classification
from ._metadata import PER_BAND_KEYS
from ._pair import replacing
from ._placement import placed

_IMAGE, _LABELS, _LIBRARY = "ENVI Standard", "ENVI Classification", "ENVI Spectral Library"
_WIDENED = {"bool": "uint8", "int8": "int16", "float16": "float32"}
_BAND_COORDS = (
    *("band", "band_center", "band_name", "fwhm", "good_band", "wavelength"),
    *(key.replace(" ", "_") for key in PER_BAND_KEYS),
)
_STRIP_BYTES = 2**22
_TILE_BYTES = 2**17
_DASK_BATCH_BYTES = 2**28


@dataclass(frozen=True)
class _Content:
    """What a file will hold."""

    file_type: str
    data: Any  # (lines, samples, bands), or (lines, samples) for one band; may be lazy
    entries: Entries


def _is_band(X: Cube) -> bool:
    """Tell whether a map holds measurements, such as ``cube[..., 5]``, as opposed to labels."""
    if X.dtype.kind not in "iu" or not containers.is_dataarray(X):
        return X.dtype.kind in "fc"
    if "class_names" in X.attrs or "fill" in X.attrs:
        return False
    return (
        "wavelength" in X.coords or "reflectance_scale_factor" in X.attrs or "n_bands" in X.encoding
    )


def _map(X: Cube, entries: Entries) -> _Content:
    if not _is_band(X):
        entries.pop("default bands", None)
        labels, entries = classification(np.asanyarray(X.compute() if containers.is_dask(X) else X), entries)
        return _Content(_LABELS if "classes" in entries else _IMAGE, labels, entries)
    if containers.is_dataarray(X):
        scalars = (X.coords[name] for name in _BAND_COORDS if name in X.coords)
        coords = {one.name: (one.values[None], one.attrs) for one in scalars if not one.ndim}
        entries |= band_entries(Bands(1, coords))
        X = X.data if X.chunks else X.variable
    return _Content(_IMAGE, X, for_bands(entries, 1))


def _is_map(X: Cube) -> bool:
    """Tell whether X has one value for each pixel of an image, as opposed to being a table."""
    if containers.is_dataarray(X):
        spectral = "wavelength" in X.coords and X.coords["wavelength"].ndim > 0
        return X.ndim == 2 and not spectral and {"band", "wavelength"}.isdisjoint(X.dims)
    return not containers.is_dataframe(X) and X.ndim == 2


def _content(X: Cube) -> _Content:
    """Sort X into image, label map or library, and gather its metadata."""
    if not (hasattr(X, "shape") or containers.is_dataframe(X)):
        X = np.asarray(X)
    if len(X.shape) not in (2, 3) or 0 in X.shape:
        raise ValueError(
            f"X has the shape {X.shape}; ENVI holds an image (rows, cols, bands), a map (rows, "
            "cols) or a library (spectra, bands), none of them empty. Write a video frame by frame."
        )
    entries: Entries = {}
    if containers.is_dataarray(X):
        for down, across in [("row", "col"), ("y", "x")]:
            if {down, across} <= set(X.dims) and X.dims.index(across) < X.dims.index(down):
                X = X.transpose(down, across, ...)
        entries = attribute_entries(dict(getattr(X, 'attrs', {})))
        if "data_ignore_value" in X.encoding and X.dtype.kind == "f":
            entries.setdefault("data ignore value", math.nan)
        if X.ndim == 3 or _is_map(X):
            entries = placed(entries, X, (X.dims if X.ndim == 2 else containers.ordered_dims(X))[:2])
        else:
            entries.pop("map info", None)
    if _is_map(X):
        return _map(X, entries)
    if not containers.is_dataframe(X) and X.dtype.kind == "c":
        raise ValueError(f"X holds {X.dtype} values; write real numbers, such as abs(X).")
    data, bands = containers.unpack(X)
    entries = for_bands(entries, bands.n) | band_entries(bands)
    if data.ndim == 3:
        return _Content(_IMAGE, data, entries)
    names = getattr(X, "index", None) if containers.is_dataframe(X) else None
    if containers.is_dataarray(X):
        labels = (name for name in ("name", containers.ordered_dims(X)[0]) if name in X.coords)
        names = next((X.coords[name].values for name in labels), None)
    names = range(data.shape[0]) if names is None else np.atleast_1d(names)
    entries.setdefault("spectra names", [str(name) for name in names])
    return _Content(_LIBRARY, data, entries)


def _stored_dtype(data: Any) -> np.dtype[Any]:
    dtype = np.dtype(_WIDENED.get(data.dtype.name, data.dtype))
    if np.ma.is_masked(data) or (containers.is_dask(data) and np.ma.isMaskedArray(data._meta)):
        dtype = Packing.dtype_for(dtype)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise ValueError(f"X holds {dtype} values; ENVI needs real numbers of up to 64 bits.")
    return dtype.newbyteorder("<")


def _check_scale(data: Any, entries: Entries) -> None:
    """Refuse floats that have been divided by the scale factor that they still carry."""
    scale = entries.get("reflectance scale factor")
    if data.dtype.kind != "f" or not (isinstance(scale, numbers.Real) and float(scale) >= 100):
        return
    if not (isinstance(data, np.ndarray) or containers.is_dask(data)):  # as it stands in its file
        return
    tops = np.cumsum([0, *data.chunks[0]]) if containers.is_dask(data) else range(len(data) + 1)
    highest = 0.0
    for top, bottom in itertools.pairwise(tops):  # stored counts end this at the first line
        highest = np.fmax.reduce(np.asarray(data[top:bottom]), axis=None, initial=highest)
        if highest > min(float(scale) / 100, 10):
            return
    if highest > 0:
        raise ValueError(
            f"X has reflectance_scale_factor={scale}, but its values end at {highest:.3g} and "
            "would be divided a second time on reading. Delete that attribute, or open the file "
            "with mask_and_scale=True in place of dividing."
        )


def _in_file_order(strip: Array, layout: Layout) -> Array:
    """Return lines of (lines, samples, bands) in the axis order and type of the file."""
    if np.ma.is_masked(strip):
        strip = np.ma.filled(strip.astype(layout.dtype), np.nan)
    strip = np.asarray(strip).reshape(-1, *layout.shape[1:])
    axes = AXES[layout.interleave]
    stored = strip.transpose(axes)
    if stored.dtype == layout.dtype and stored.flags.c_contiguous:
        return stored
    out = np.empty(stored.shape, layout.dtype)
    target = out.transpose(np.argsort(axes))
    # In tiles that stay in cache: a transposition reads each cache line many times.
    pixels = max(_TILE_BYTES // (strip.shape[2] * strip.itemsize), 64)
    height = max(pixels // strip.shape[1], 1)
    for row in range(0, strip.shape[0], height):
        for col in range(0, strip.shape[1], pixels):
            tile = np.s_[row : row + height, col : col + pixels]
            target[tile] = strip[tile]
    return out


def _write_lines(binary: Path, layout: Layout, data: Any, first: int = 0) -> None:
    """Write `data`, which starts at line `first` of the image, strip by strip."""
    n_lines, n_samples, n_bands = layout.shape
    n_planes = n_bands if layout.interleave == "bsq" else 1
    line_bytes = n_samples * n_bands * layout.dtype.itemsize
    # Each band of a BSQ strip is a write of its own, so those strips are taller.
    height = max(_STRIP_BYTES * (4 if n_planes > 16 else 1) // line_bytes, 1)

    def write(top: int) -> None:
        stored = _in_file_order(np.asanyarray(data[top : top + height]), layout)
        # Not through a memory map, where a full disk is a crash instead of an error.
        with binary.open("rb+") as file:
            for index, plane in enumerate(stored.reshape(n_planes, -1)):
                file.seek((index * n_lines + first + top) * line_bytes // n_planes)
                file.write(plane.view(np.uint8).data)

    run_parallel(write, range(0, data.shape[0], height))


def _write_chunks(binary: Path, layout: Layout, data: Any) -> None:
    """Compute a Dask array a few chunks at a time, and write them from this process."""
    import dask

    if max(data.numblocks[1:]) > 1:
        data = data.rechunk({0: "auto"} | dict.fromkeys(range(1, data.ndim), -1))
    tops = np.cumsum([0, *data.chunks[0]]).tolist()
    chunks = data.to_delayed().ravel()
    n_at_once = max(_DASK_BATCH_BYTES * data.npartitions // data.nbytes, 2)

    def write(first: int) -> None:
        computed = dask.compute(*chunks[first : first + n_at_once])
        for chunk, top in zip(computed, tops[first:], strict=False):
            _write_lines(binary, layout, chunk, top)

    run_parallel(write, range(0, len(chunks), n_at_once), threads=False)


def write_envi(path: str | os.PathLike[str], X: Cube, *, interleave: str = "bil") -> None:
    """Write an image, a label map or a spectral library as an ENVI header and binary.

    Parameters
    ----------
    path : str or path-like
        The header or the binary. Given ``scan.hdr``, a new binary is ``scan.img`` (``scan.sli``
        for a library), and one that exists keeps its name.
    X : array-like
        An image ``(rows, cols, bands)``, a map ``(rows, cols)`` or a table ``(spectra, bands)``,
        in memory, from `read_envi` or backed by Dask. A plain 2-D array is a map; a table is a
        DataFrame or comes from `as_spectra`. The coordinates on the bands and the attributes of a
        DataArray go into the header, ``class_names`` and ``class_colors`` among them.
    interleave : {"bil", "bip", "bsq"}, default="bil"
        Order of the values in the binary: by line, by pixel or by band.

    See Also
    --------
    read_envi : The way back.

    Notes
    -----
    Images are written in strips, so they need not fit in memory. An earlier pair at `path` is
    replaced only once the new one is whole, and X may be read from that very pair.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import skhyper as sh
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "leaf.hdr")
    >>> sh.write_envi(path, sh.as_spectra([[[0.1, 0.6]]], wavelengths=[670, 800]))
    >>> leaf = sh.read_envi(path)
    >>> leaf.values.tolist(), leaf.wavelength.values.tolist()
    ([[[0.1, 0.6]]], [670.0, 800.0])
    >>> folder.cleanup()
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; call write_envi(path, X).")
    interleave = str(interleave).lower()
    check_choice("interleave", interleave, tuple(AXES))
    content = _content(X)
    data = content.data
    if any(math.isnan(length) for length in data.shape):
        raise ValueError("X has chunks of unknown size; call compute_chunk_sizes() on it.")
    lines, samples, bands = (*data.shape, 1)[:3]
    layout = Layout((lines, samples, bands), _stored_dtype(data), interleave)
    _check_scale(data, content.entries)
    text = header_text(layout, content.file_type, content.entries).encode(errors="replace")
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The header would have {len(text)} bytes, over the limit of {MAX_HEADER_BYTES}; "
            "remove the largest attributes of X, or write a long table in parts."
        )
    suffix = ".sli" if content.file_type == _LIBRARY else ".img"
    with replacing(Path(path).expanduser(), suffix, layout.file_size) as (header, binary):
        header.write_bytes(text)
        (_write_chunks if containers.is_dask(data) else _write_lines)(binary, layout, data)
