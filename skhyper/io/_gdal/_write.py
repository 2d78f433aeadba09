"""Write an image or a label map as a GeoTIFF."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._config import get_config
from skhyper._core import Cube, require

from .._atomic import replacing, writable_path
from .._content import Content, content_of
from .._envi._header_text import band_entries
from .._envi._pair import header_of_foreign
from ._array import end_of_block, open_dataset
from ._legend import sidecar, write_category_names, write_legend

_STRIP_BYTES = 2**25
_TILE_BYTES = 2**22


def _tile(content: Content) -> tuple[int, int]:
    """Return 256 by 256, or less where a tile or a row of them would take too much memory."""
    (n_rows, n_cols, n_bands), size = content.shape, content.dtype.itemsize
    height = min(max(_STRIP_BYTES // (n_cols * n_bands * size * 16), 1), 16, -(-n_rows // 16))
    width = min(max(_TILE_BYTES // (height * n_bands * size * 256), 1), 16, -(-n_cols // 16))
    return 16 * height, 16 * width


def _text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "{" + ", ".join(map(str, np.ravel(np.asarray(value, object)))) + "}"
    return str(value)


def _describe(file: Any, content: Content) -> None:
    """Write the tags; those of the bands are the ones that GDAL makes of an ENVI header."""
    given = {key: value for key, value in content.attrs.items() if value is not None}
    # GDAL ends the name of a tag at the first of these two signs.
    tags = {re.sub("[=:]", "_", str(key)): _text(value) for key, value in given.items()}
    file.update_tags(**{key: tags[key] for key in tags if key not in ("bidx", "ns")})
    entries, bands = band_entries(content.bands), content.bands
    unit, names = entries.get("wavelength units"), entries.get("band names")
    for band in range(bands.n):
        keys = [key for key in ("wavelength", "fwhm", "bbl") if entries.get(key) is not None]
        own = {key: f"{entries[key][band]:.15g}" for key in keys}
        file.update_tags(band + 1, **own, **({"wavelength_units": unit} if unit else {}))
        if names is not None:
            file.set_band_description(band + 1, str(names[band]))
        elif unit == "Nanometers":
            file.set_band_description(band + 1, f"{own['wavelength']} Nanometers")
        if unit == "Nanometers":
            lengths = {"CENTRAL_WAVELENGTH_UM": "wavelength", "FWHM_UM": "fwhm"}
            um = {tag: f"{float(own[k]) / 1e3:.12g}" for tag, k in lengths.items() if k in own}
            file.update_tags(band + 1, ns="IMAGERY", **um)
    if (packing := content.packing) and packing.scales:
        file.scales = (packing.gains / packing.divisor).tolist()
        file.offsets = (packing.offsets / packing.divisor).tolist()
    if content.classes:
        write_legend(file, content.classes)


def _write_tiles(file: Any, content: Content, data: Any, first: int) -> None:
    height = file.block_shapes[0][0]
    for top in range(0, data.shape[0], height):
        lines = content.lines(data[top : top + height]).transpose(2, 0, 1)
        window = (first + top, first + top + lines.shape[1]), (0, lines.shape[2])
        file.write(np.require(lines, file.dtypes[0], "C"), window=window)


def _check_whole(draft: Path, path: Path) -> None:
    """Raise if a tile is absent: GDAL only logs an error that it meets as it closes a file."""
    size = draft.stat().st_size
    with open_dataset(draft, driver="GTiff") as file:
        if not all(0 < end_of_block(file, 1, *tile) <= size for tile, _ in file.block_windows(1)):
            raise OSError(f"{path} could not be written whole; the disk may be full.")


def write_geotiff(path: str | os.PathLike[str], X: Cube, *, kind: str = "auto") -> None:
    """Write an image, scores or a class map as a tiled, compressed GeoTIFF.

    Parameters
    ----------
    path : str or path-like
        An earlier file there is replaced only once the new one is whole.
    X : array-like of shape (rows, cols, bands) or (rows, cols)
        In memory, in a file or backed by Dask; it is written in strips. The place, no-data value,
        wavelengths or band names, and attributes of a DataArray go into the file.
    kind : {"auto", "image", "classes"}, default="auto"
        What a map holds, as in `write_envi`.

    See Also
    --------
    open_cube : The way back.

    Notes
    -----
    A class map gets a color table, and its names go also into ``<path>.aux.xml``, where QGIS looks
    for them. Text classes are numbered from 1, and a negative fill becomes 255 or 65535. This needs
    the ``geo`` extra.

    Examples
    --------
    >>> import tempfile
    >>> import skhyper as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sh.write_geotiff(f"{folder}/map.tif", [["oak", "ash"], ["", "oak"]])
    ...     trees = sh.open_cube(f"{folder}/map.tif").load()
    >>> trees.values.tolist(), trees.class_names
    ([[2, 1], [0, 2]], ['Unclassified', 'ash', 'oak'])
    """
    rasterio, path = require("rasterio", "geo"), writable_path(path, "write_geotiff")
    if path.suffix.lower() not in (".tif", ".tiff", ".gtif", ".gtiff", ".btf"):
        raise ValueError(f"{path.name} is no name for a GeoTIFF; end it with .tif.")
    content = content_of(X, kind, unsigned=True)
    if content.spectra_names:
        raise ValueError("X is a table, and a GeoTIFF holds an image; see to_map and write_envi.")
    (n_rows, n_cols, n_bands), (height, width), place = content.shape, _tile(content), content.place
    profile: dict[str, Any] = {
        **{"width": n_cols, "height": n_rows, "count": n_bands, "dtype": content.dtype.name},
        **{"tiled": True, "blockysize": height, "blockxsize": width, "bigtiff": "if_safer"},
        **{"compress": "deflate", "zlevel": 1, "nodata": content.no_data},
        "num_threads": get_config()["n_threads"] or "all_cpus",
        "alpha": "unspecified",  # or the fourth of four 8-bit bands would hide pixels
    }
    if not content.classes:
        whole = 2 if content.dtype.itemsize < 8 else 1  # libtiff up to 4.3 has none for 64 bits
        profile["predictor"] = 3 if content.dtype.kind == "f" else whole
    if place:
        profile |= {"transform": rasterio.Affine(*place.transform), "crs": place.crs}
    # GDAL and open_cube would apply what these say of the earlier file to the new one.
    stale = [path.with_name(path.name + ending) for ending in (".ovr", ".msk")]
    stale += [path.with_suffix(".tfw"), *filter(None, [header_of_foreign(path)])]
    with replacing(path, [sidecar(path), *stale]) as drafts:
        with open_dataset(drafts[path], "w", "GTiff", **profile) as file:
            _describe(file, content)
            content.each_slab(partial(_write_tiles, file, content), height)
        _check_whole(drafts[path], path)
        if sidecar(drafts[path]).exists():  # with a coordinate system that TIFF cannot hold
            sidecar(drafts[path]).replace(drafts[sidecar(path)])
        if content.classes and content.classes.names:
            write_category_names(drafts[sidecar(path)], content.classes.names)
