"""Open an ENVI file as a lazy DataArray."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from xarray.core import indexing

from ._binary import BinaryArray, Decoding
from ._header import Fields, HeaderError, Layout, naming, parse_layout, read_fields
from ._metadata import check_units, labels
from ._pair import find_pair


def _dimensions(fields: Fields, layout: Layout) -> dict[str, int]:
    """Return the names and sizes of the dimensions, which depend on the kind of file."""
    lines, samples, bands = layout.shape
    kind = fields.get("file type", "").lower()
    if bands == 1 and "spectral library" in kind:
        return {"pixel": lines, "band": samples}
    if bands == 1 and "classification" in kind:
        return {"row": lines, "col": samples}
    return {"row": lines, "col": samples, "band": bands}


def _as_stored(value: float, dtype: np.dtype[Any]) -> np.generic | None:
    """Return the no-data value in the type of the file, or None if no stored value can equal it."""
    if math.isnan(value):
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (limits.min <= value <= limits.max and value == int(value)):
            return None
    with np.errstate(over="ignore"):
        stored: np.generic = dtype.type(value)
    return stored


def _decoding(scaling: dict[str, float], dtype: np.dtype[Any]) -> Decoding | None:
    scale = scaling.get("reflectance_scale_factor", 1)
    if not 0 < scale < math.inf:
        raise HeaderError(
            f"'reflectance scale factor' is {scale}; make it positive or pass mask_and_scale=False."
        )
    ignore = _as_stored(scaling.get("data_ignore_value", math.nan), dtype)
    return None if scale == 1 and ignore is None else Decoding(scale, ignore)


def _check_size(binary: Path, layout: Layout) -> None:
    found = binary.stat().st_size
    if found == layout.file_size:
        return
    lines, samples, bands = layout.shape
    sizes = (
        f"{layout.file_size} bytes expected ({lines} lines, {samples} samples and {bands} bands of "
        f"{layout.dtype.name} after an offset of {layout.offset}), {found} found"
    )
    if found < layout.file_size:
        raise ValueError(f"{binary} is truncated, or its header is wrong: {sizes}.")
    warn(
        f"{binary} is longer than its header says: {sizes}. The rest is not read; "
        "check the sizes, data type and header offset.",
    )


def read_envi(
    path: str | os.PathLike[str],
    *,
    mask_and_scale: bool = True,
    units: str | None = None,
    chunks: int | Literal["auto"] | Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Open an ENVI image, label map or spectral library without reading its pixels.

    Parameters
    ----------
    path : str or path-like
        The header or the binary; the other is found beside it.
    mask_and_scale : bool, default=True
        Turn the ``data ignore value`` into NaN and divide by the ``reflectance scale factor``.
        Both then move from ``attrs`` to ``encoding``. Label maps are never changed.
    units : {"nm", "um", "1/cm"}, default=None
        Unit of the header's wavelengths, in place of the one that it states. Where neither names
        one, they are taken as nanometers, or as micrometers if all are below 100, and the
        coordinate has the attribute ``assumed``.
    chunks : int, "auto" or dict, default=None
        Return a Dask-backed array with this many lines in a chunk, or with the given chunk size
        for each dimension.

    Returns
    -------
    xarray.DataArray
        An image with dimensions (row, col, band), a label map (row, col) or a library
        (pixel, band). The coordinates ``wavelength``, ``fwhm`` and ``good_band`` lie on ``band``
        where the header has them. Other keys become attributes in snake case.

    See Also
    --------
    write_envi : The way back.
    read_capture : A scan together with its white and dark references.

    Notes
    -----
    Values are read each time that they are asked for and are never cached. Where they need no
    conversion, a large result is memory-mapped; changing it never changes the file. Headers may
    have up to 32 MiB.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> from skhyper.io import read_envi
    >>> folder = tempfile.TemporaryDirectory()
    >>> header = pathlib.Path(folder.name, "scan.hdr")
    >>> _ = header.write_text('''ENVI
    ... samples = 2
    ... lines = 1
    ... bands = 3
    ... data type = 1
    ... interleave = bil
    ... wavelength = {0.45, 0.55, 0.65}''')
    >>> np.arange(6, dtype="uint8").tofile(header.with_suffix(".raw"))
    >>> cube = read_envi(header)
    >>> cube.values.tolist(), cube.wavelength.values.tolist()
    ([[[0, 2, 4], [1, 3, 5]]], [450.0, 550.0, 650.0])
    >>> folder.cleanup()
    """
    if units is not None:
        check_units(units)
    header, binary = find_pair(Path(path).expanduser())
    with naming(header):
        fields = read_fields(header)
        layout = parse_layout(fields)
        sizes = _dimensions(fields, layout)
        _check_size(binary, layout)  # before anything of the claimed size is allocated
        coords, attrs = labels(fields, sizes, units)
        scaling = {}
        if mask_and_scale and "band" in sizes:
            keys = ("data_ignore_value", "reflectance_scale_factor")
            scaling = {key: attrs.pop(key) for key in keys if key in attrs}
        decoding = _decoding(scaling, layout.dtype)

    binary = binary.resolve()
    values = BinaryArray(binary, layout, decoding, flat=len(sizes) == 2)
    lazy: Any = indexing.LazilyIndexedArray(values)
    variable = xr.Variable(tuple(sizes), indexing.CopyOnWriteArray(lazy))
    result = xr.DataArray(variable, coords=coords, attrs=attrs)
    result.encoding = {"source": str(binary), "interleave": layout.interleave, **scaling}
    if "band" in sizes:  # tells write_envi that cube[..., 5] is no label map
        result.encoding["n_bands"] = sizes["band"]
    if chunks is None:
        return result
    from skhyper._core import require  # keep

    require("dask.array", "scale")
    if not isinstance(chunks, Mapping):
        chunks = {next(iter(sizes)): chunks}
    if not set(chunks) <= set(sizes):
        raise ValueError(f"chunks={chunks!r} is invalid; the dimensions are {tuple(sizes)}.")
    # Only the values: each coordinate would otherwise cost a task whenever it is looked at.
    chunked = xr.DataArray(result.variable.chunk(dict.fromkeys(sizes, -1) | dict(chunks)), coords)
    chunked.encoding = result.encoding
    return chunked
