"""Open a file of any supported format."""

import errno
import os
from collections.abc import Mapping
from pathlib import Path

import xarray as xr
from numpy.typing import ArrayLike

from skhyper._core import check_choice

from ._cube import check_units
from ._envi._capture import read_capture
from ._envi._pair import foreign_file_of, is_envi
from ._envi._read import read_envi
from ._gdal._read import open_gdal
from ._lazy import Chunks
from ._library import read_library
from ._variables._read import lister_of, open_variable

_TEXT = (".csv", ".tsv", ".txt")


def _open_capture(folder: Path, variable: str | None, chunks: Chunks) -> xr.DataArray:
    variable = variable or "reflectance"
    check_choice("variable", variable, ("reflectance", "raw", "white", "dark"))
    if variable == "reflectance":
        from ._envi._reflectance import lazy_reflectance  # which imports scikit-learn

        return lazy_reflectance(read_capture(folder), chunks)
    image: xr.DataArray | None = getattr(read_capture(folder, chunks=chunks), variable)
    if image is None:
        raise ValueError(f"{folder} holds no dark reference.")
    return image


def open_cube(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    chunks: Chunks = None,
    units: str | None = None,
    wavelengths: ArrayLike | None = None,
) -> xr.DataArray:
    """Open an image, a label map or a spectral library, without reading its pixels.

    Parameters
    ----------
    path : str or path-like
        ENVI, GeoTIFF or anything else that GDAL opens, netCDF, HDF5, MATLAB, ``.npy``, a CSV or
        ENVI ASCII plot file, an archive from `compress`, or a camera's capture folder.
    variable : str, optional
        The name of the array, in a file that holds several. Of a capture folder, "raw", "white" or
        "dark" in place of the scan's reflectance.
    chunks : int, "auto" or dict, optional
        Return a Dask-backed array with this many lines in a chunk, or with the given chunk size
        for each dimension.
    units : {"nm", "um", "1/cm"}, optional
        The unit of the file's wavelengths, in place of the one that it states.
    wavelengths : array-like of shape (n_bands,), optional
        The band centers of a netCDF, HDF5, MATLAB or ``.npy`` array whose file names none. They
        also tell which axis holds the bands, and that an array with two axes is a table.

    Returns
    -------
    xarray.DataArray
        As from `read_envi`: measured values with the dimensions (row, col, band), wavelengths in
        nm and the place; or a label map (row, col), or a library (pixel, band).

    See Also
    --------
    write_geotiff, write_envi : The way back.
    orthorectify : Put a result from an EMIT scene on its map grid.

    Notes
    -----
    GDAL's formats need the ``geo`` extra; HDF5, netCDF-4 and MATLAB 7.3 need ``hdf``. Where a file
    names no dimensions, the bands are the axis that its wavelengths fit, or else the last.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import skhyper as sh
    >>> from scipy.io import savemat
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     savemat(f"{folder}/a.mat", {"leaf": np.ones((4, 5, 2)), "wavelengths": [0.67, 0.8]})
    ...     cube = sh.open_cube(f"{folder}/a.mat")
    >>> dict(cube.sizes), cube.wavelength.values.tolist()
    ({'row': 4, 'col': 5, 'band': 2}, [670.0, 800.0])
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; give the path of one file or folder.")
    check_units(units)
    path = Path(path).expanduser()
    path = foreign_file_of(path) or path
    is_archive = (path / "zarr.json").is_file() or (path.is_dir() and path.suffix == ".zarr")
    if path.is_dir() and units is not None:
        raise ValueError(f"units= does not apply to the folder {path}.")
    is_other = not (path.is_dir() or is_envi(path) or path.suffix.lower() in _TEXT)
    if is_other and not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if is_other and (lister := lister_of(path)):
        return open_variable(path, lister, variable, units, chunks, wavelengths)
    if wavelengths is not None:
        raise ValueError(f"wavelengths= does not apply to {path}; give them to as_spectra.")
    if is_other:
        return open_gdal(path, variable, units, chunks)
    if path.is_dir() and not is_archive:
        return _open_capture(path, variable, chunks)
    if variable is not None:
        raise ValueError(f"{path} holds one array; leave out variable={variable!r}.")
    if is_archive:
        from ._archive import open_compressed  # which imports scikit-learn

        return open_compressed(path, chunks=chunks)
    if is_envi(path):
        return read_envi(path, units=units, chunks=chunks)
    library = read_library(path, units)
    if chunks is None:
        return library
    return library.chunk(chunks if isinstance(chunks, Mapping) else {"pixel": chunks})
