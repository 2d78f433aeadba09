"""The pixels of a file that GDAL reads."""

import contextlib
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array, Packing, require

from .._lazy import Index
from .._tiled import TiledArray

# An uncompressed TIFF is then read past GDAL's block cache, which grows to a twentieth of memory.
_UNCACHED = {"GTIFF_VIRTUAL_MEM_IO": "YES", "GTIFF_DIRECT_IO": "YES"}
_BYTES_PER_HANDLE = 2**27  # its mapped pages stay resident until it closes
_SMALLEST_KEPT_OPEN = 2**23
_filters = threading.Lock()


def open_dataset(name: Any, *args: Any, quiet: bool = True, **options: Any) -> Any:
    """Call ``rasterio.open``; if `quiet`, without its warning that an image has no place."""
    rasterio = require("rasterio", "geo")
    if not quiet:
        return rasterio.open(name, *args, **options)
    category = rasterio.errors.NotGeoreferencedWarning
    with _filters, warnings.catch_warnings(action="ignore", category=category):
        return rasterio.open(name, *args, **options)


def end_of_block(file: Any, band: int, row: int, col: int) -> int:
    """Return the byte at which a block of a TIFF ends; 0 if the file does not hold it."""
    keys = (f"BLOCK_{what}_{col}_{row}" for what in ("OFFSET", "SIZE"))
    return sum(int(file.get_tag_item(key, "TIFF", band) or 0) for key in keys)


def differ_in_no_data(file: Any) -> bool:
    """Tell whether the bands of a dataset declare different no-data values."""
    return len(set(map(str, file.nodatavals))) > 1  # as text, since NaN differs from itself


def check_pages(path: Path) -> None:
    """Refuse a TIFF whose chain of pages breaks off; GDAL would list those before the break."""
    with path.open("rb") as file:
        order: Any = "little" if file.read(2) == b"II" else "big"

        def number(at: int, size: int) -> int:
            file.seek(at)
            if len(data := file.read(size)) < size:
                raise ValueError("it is truncated: its last pages are absent.")
            return int.from_bytes(data, order)

        # The bytes of a page's count of tags, of a tag and of a link, in BigTIFF and in TIFF.
        count, tag, link = (8, 20, 8) if number(2, 2) == 43 else (2, 12, 4)
        page, seen = number(link, link), {0}
        while page not in seen:
            seen.add(page)
            page = number(page + count + tag * number(page, count), link)


class PagesArray(TiledArray):
    """The pages of a TIFF as bands, as microscopes and ImageJ save a cube."""

    axes = (2, 0, 1)

    def __init__(self, path: Path, file: Any) -> None:
        # rasterio lists them in the order 1, 10, 11, 2.
        self.pages = sorted(file.subdatasets, key=lambda name: int(name.split(":")[1]))
        super().__init__(path, (*file.shape, len(self.pages)), np.dtype(file.dtypes[0]))
        # Many lines at a time, since each read opens every page.
        self.block = max(2**24 // (file.width * len(self.pages)), 1), file.width

    def decode(self, rows: slice, cols: slice, bands: Index, out: Array) -> None:
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        for k, band in enumerate(np.arange(self.sizes[2])[bands]):
            with open_dataset(self.pages[band]) as page:
                out[..., k] = page.read(1, window=window)


class GdalArray(TiledArray):
    """The first `n_bands` bands of a dataset, with NaN where a mask or alpha band hides them.

    Where each band has its own no-data value, as in a stack of files, GDAL makes masks of those.
    """

    def __init__(self, path: Path, file: Any, n_bands: int, *, masked: bool) -> None:
        types = {name.replace("complex_int16", "complex64") for name in file.dtypes}
        stored, self.is_mixed = np.result_type(*types), len(types) > 1
        stored = Packing.dtype_for(stored) if masked else stored
        super().__init__(path, (*file.shape, n_bands), stored)
        self.name = str(self.path) if file.name == str(path) else file.name
        self.driver, self.masked = file.driver, masked
        self.alpha = file.count if n_bands < file.count else None
        self.is_unplaced = file.transform.is_identity
        self.by_band = file.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") != "PIXEL"
        self.axes = (2, 0, 1) if self.by_band else (0, 1, 2)
        if file.driver != "GTiff" or file.compression or masked:
            self.block = file.block_shapes[0]
        if file.driver == "GTiff":
            last = np.subtract(file.shape, 1) // file.block_shapes[0]
            end = max(end_of_block(file, band, *last) for band in (1, file.count))
            if end > self.version[0]:
                raise ValueError(f"it is truncated: {end} bytes expected, {self.version[0]} found.")

    def decode(self, rows: slice, cols: slice, bands: Index, out: Array) -> None:
        import rasterio

        handles = self.workspace().handles
        try:
            file, served = handles.pop()
        except IndexError:
            with rasterio.Env(**({} if self.block else _UNCACHED)):
                file = open_dataset(self.name, quiet=self.is_unplaced, driver=self.driver)
            served = 0
        with contextlib.ExitStack() as stack:
            stack.callback(file.close)  # which empties GDAL's cache of it
            window = (rows.start, rows.stop), (cols.start, cols.stop)
            numbers = (np.arange(self.sizes[2])[bands] + 1).tolist()
            if self.is_mixed:  # rasterio reads bands of one type at a time
                for k, number in enumerate(numbers):
                    out[..., k] = file.read(number, window=window)
            else:
                file.read(numbers, window=window, out=out.transpose(2, 0, 1))
            if self.masked and differ_in_no_data(file):
                out[file.read_masks(numbers, window=window).transpose(1, 2, 0) == 0] = np.nan
            elif self.masked:
                read = file.read if self.alpha else file.read_masks
                out[read(self.alpha or 1, window=window) == 0] = np.nan
            served += out.nbytes
            is_worth = self.block is None and self.version[0] >= _SMALLEST_KEPT_OPEN
            if is_worth and served < _BYTES_PER_HANDLE:
                stack.pop_all()
                handles.append((file, served))
