"""Open an ENVI file as a lazy DataArray."""

import os
from dataclasses import replace
from pathlib import Path

import xarray as xr

from skhyper._core import warn

from .._cube import as_cube, check_units, naming
from .._lazy import Chunks
from .._mapped import MappedArray
from ._header import AXES, Layout, parse_layout, read_fields
from ._map_info import pixel_numbers, place_in
from ._metadata import described
from ._pair import find_pair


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
    chunks: Chunks = None,
) -> xr.DataArray:
    """Open an ENVI image, label map or spectral library without reading its pixels.

    Parameters
    ----------
    path : str or path-like
        The header or the binary; the other is found beside it.
    mask_and_scale : bool, default=True
        Give measured values: NaN for the ``data ignore value``, gains and offsets applied, and
        divided by the ``reflectance scale factor``. Label maps are never changed.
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
        where the header has them, and ``row`` and ``col`` hold the map coordinates of its ``map
        info``. Other keys become attributes in snake case.

    See Also
    --------
    write_envi : The way back.
    read_capture : A scan together with its white and dark references.

    Notes
    -----
    Values are read each time that they are asked for, and are then independent of the file.
    Headers may have up to 32 MiB.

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
    check_units(units)
    header, binary = find_pair(Path(path).expanduser())
    with naming(header):
        fields = read_fields(header)
        layout = parse_layout(fields)
    _check_size(binary, layout)  # before anything of the claimed size is allocated
    lines, samples, bands = layout.shape
    kind = fields.get("file type", "").lower() if bands == 1 else ""
    sizes, omitted = {"row": lines, "col": samples, "band": bands}, None
    if "spectral library" in kind:
        sizes, omitted = {"pixel": lines, "band": samples}, 1
        layout = replace(layout, shape=(lines, 1, samples), interleave="bip")
    elif "classification" in kind:
        sizes, omitted = {"row": lines, "col": samples}, 2
    values = MappedArray(binary, layout.shape, layout.dtype, AXES[layout.interleave], layout.offset)
    values.omitted = omitted
    with naming(header):
        coords, attrs = described(fields, sizes, units)
        if not (place := place_in(attrs, binary)) and "row" in sizes:
            coords |= pixel_numbers(attrs, layout.shape)
        cube = as_cube(values, coords, attrs, place, chunks, measured=mask_and_scale)
    cube.encoding["interleave"] = layout.interleave
    return cube
