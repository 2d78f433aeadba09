"""Write an image, a label map or a spectral library as an ENVI pair."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array, Cube, check_choice, run_parallel

from .._atomic import replacing, writable_path
from .._content import Content, content_of
from .._mapped import keep_open
from ._header import AXES, MAX_HEADER_BYTES, Layout
from ._header_text import entries_of, header_text
from ._map_info import place_entries
from ._pair import names_to_write

_STRIP_BYTES = 2**22
_TILE_BYTES = 2**17


def _in_file_order(strip: Array, layout: Layout) -> Array:
    """Return lines of (lines, samples, bands) in the axis order and type of the file."""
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


def _write_lines(binary: Path, layout: Layout, content: Content, data: Any, first: int) -> None:
    """Write `data`, which starts at line `first` of the image, strip by strip."""
    n_lines, n_samples, n_bands = layout.shape
    n_planes = n_bands if layout.interleave == "bsq" else 1
    line_bytes = n_samples * n_bands * layout.dtype.itemsize
    # Each band of a BSQ strip is a write of its own, so those strips are taller.
    height = max(_STRIP_BYTES * (4 if n_planes > 16 else 1) // line_bytes, 1)

    def write(top: int) -> None:
        stored = _in_file_order(content.lines(data[top : top + height]), layout)
        # Not through a memory map, where a full disk is a crash instead of an error.
        with binary.open("rb+") as file:
            for index, plane in enumerate(stored.reshape(n_planes, -1)):
                file.seek((index * n_lines + first + top) * line_bytes // n_planes)
                file.write(plane.view(np.uint8).data)

    run_parallel(write, range(0, data.shape[0], height))


def write_envi(
    path: str | os.PathLike[str], X: Cube, *, interleave: str = "bil", kind: str = "auto"
) -> None:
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
    kind : {"auto", "image", "classes"}, default="auto"
        What a map holds. By default text, booleans, integers and whole numbers with a legend are
        classes; other floats, scaled integers and one band of a cube are an image.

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
    path, interleave = writable_path(path, "write_envi"), str(interleave).lower()
    check_choice("interleave", interleave, tuple(AXES))
    content = content_of(X, kind)
    layout = Layout(content.shape, content.dtype, interleave)
    file_type = "Spectral Library" if content.spectra_names else "Standard"
    file_type = "ENVI " + ("Classification" if content.classes else file_type)
    entries = entries_of(content) | place_entries(X, content.place)
    text = header_text(layout, file_type, entries).encode(errors="replace")
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The header would have {len(text)} bytes, over the limit of {MAX_HEADER_BYTES}; "
            "remove the largest attributes of X, or write a long table in parts."
        )
    header, binary = names_to_write(path, ".sli" if content.spectra_names else ".img")
    # GDAL would apply the earlier no-data value, scale and overviews in these to the new values.
    stale = [binary.with_name(binary.name + ending) for ending in (".aux.xml", ".ovr")]
    with replacing(binary, [header, *stale], anchor=header, size=layout.file_size) as drafts:
        drafts[header].write_bytes(text)
        content.each_slab(partial(_write_lines, drafts[binary], layout, content))
        keep_open(binary)
