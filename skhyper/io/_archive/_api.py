"""Compress a table, an image, a video or a stream into an archive, and open one."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from ..._core import Cube, Packing, Place, containers, require
from ...decomposition import OTFPTransformer
from .._lazy import Chunks, lazy_dataarray
from ._coordinates import as_dataarray, read_coords, stacked
from ._lazy_array import ArchiveArray, reading
from ._store import FOLDER, Store, read_record
from ._writer import Writer


def _is_stream(X: Any) -> bool:
    if isinstance(X, list | tuple):  # of blocks, unless it is a nested list of numbers
        return not X or len(getattr(X[0], "shape", ())) >= 2
    return isinstance(X, Iterable) and not hasattr(X, "shape") and not isinstance(X, str | bytes)


def compress(
    X: Cube | Iterable[Cube],
    path: str | os.PathLike[str],
    *,
    model: OTFPTransformer | None = None,
    stack: bool = False,
) -> OTFPTransformer | None:
    """Store spectra as rounded principal component scores, in a Zarr folder.

    By default all components are kept and rounded to steps of the noise, so the error is about 0.3
    of each band's noise. Missing values stay missing, and coordinates and attributes are kept.

    Parameters
    ----------
    X : array-like of shape (..., n_bands), or iterable of them
        A table, image or video, which may be lazy; or a stream of blocks, which may be endless.
        Blocks are joined along their first axis, and each is on disk before the next is asked for.
    path : str or path-like
        The folder to write. An earlier archive there is replaced once the new one is whole; a
        stream refuses to replace one. Nothing else is ever replaced.
    model : OTFPTransformer, optional
        For a smaller archive that loses faint signal: keep only this model's share of the
        variance. A clone of it is fitted.
    stack : bool, default=False
        Join the blocks of a stream along a new first axis: lines into an image, or images into a
        video. A scalar coordinate of the blocks, such as a time, comes to lie on that axis.

    Returns
    -------
    OTFPTransformer or None
        The fitted clone of `model`, if one was given.

    See Also
    --------
    open_compressed : Read the archive.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import skhyper as sh
    >>> rng = np.random.default_rng(0)
    >>> image = rng.random((30, 40, 3)) @ rng.random((3, 50))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sh.compress(image, f"{folder}/scan.zarr")
    ...     window = sh.open_compressed(f"{folder}/scan.zarr")[10:20, :5].values
    >>> window.shape, bool(np.abs(window - image[10:20, :5]).max() < 1e-4)
    ((10, 5, 50), True)
    """
    if not isinstance(model, OTFPTransformer | None):
        raise ValueError(
            f"model={model!r} is invalid; pass an OTFPTransformer, such as OTFPTransformer(0.999), "
            "and apply any other steps to X first."
        )
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X is the path {X}; pass the data first, as read_envi returns them.")
    fitted: OTFPTransformer | None = None if model is None else clone(model)
    is_stream = _is_stream(X)
    with Store(Path(path).absolute(), replace=not is_stream) as store:
        if not is_stream:
            whole = as_dataarray(X)
            if fitted is not None:
                fitted.fit(whole)
            Writer(store, whole, fitted).write(whole)
            return fitted
        writer = None
        for item in X:
            if 0 not in np.shape(item):
                block = stacked(item) if stack else as_dataarray(item)
                writer = writer or Writer(store, block, fitted)
                writer.check(block)
                if fitted is not None:
                    fitted.partial_fit(block := block.compute())
                writer.write(block)
        if writer is None:
            raise ValueError("X yields no blocks; a generator can be read only once.")
    return fitted


def open_compressed(
    path: str | os.PathLike[str],
    *,
    chunks: Chunks = None,
) -> xr.DataArray:
    """Open an archive from `compress` without decoding its pixels.

    An archive that a stream is still writing, or whose stream was interrupted, opens with the
    blocks that are finished.

    Parameters
    ----------
    path : str or path-like
        The archive's folder.
    chunks : int, "auto" or dict, optional
        Return a Dask-backed array with chunks of this length along the first dimension, or with
        the given length for each dimension.

    Returns
    -------
    xarray.DataArray
        Lazy: a frame or window is decoded when its values are used. It is float32 where the data
        were float32 or integers of up to 16 bits, and float64 otherwise.

    See Also
    --------
    compress : Write an archive.
    """
    require("zarr", "scale")
    root = Path(path).absolute()
    record = read_record(root)
    if record.get("folder") is None:
        raise ValueError(f"The write of {root} did not finish any block; compress the data again.")
    with reading(root):
        if not FOLDER.fullmatch(record["folder"]):
            raise ValueError(f"{record['folder']!r} is not the name of a data folder")
        folder = root / record["folder"]
        description = json.loads((folder / "zarr.json").read_bytes())["attributes"]
        sizes = dict(zip(description["dims"], record["shape"], strict=True))
        dims = [description["dims"][axis] for axis in description["order"]]
        values = ArchiveArray(folder, record["shape"], description["order"], record["parts"])
        coords = read_coords(folder, description, sizes)
        attrs = description["attrs"]
        if not Packing.KEYS.isdisjoint([*attrs, *coords]):  # 0.1.0 kept numbers with their scale
            bands = containers.unpack(lazy_dataarray(values, dims, coords, attrs, None))[1]
            values.packing = Packing.of(attrs, bands, values.dtype, as_stored=True)
            attrs, coords = (
                {key: given[key] for key in given if key not in Packing.KEYS}
                for given in (attrs, coords)
            )
    X = lazy_dataarray(values, dims, coords, attrs, chunks, first=next(iter(sizes)))
    X.name, X.encoding = description["name"], {"_FillValue": np.nan}
    if "map_info" in attrs and "spatial_ref" not in coords and (place := Place.of(X)):
        X = place.attach(X.drop_vars(["line", "sample"], errors="ignore"))
    refreshed: xr.DataArray = Place.refresh(X)
    return refreshed
