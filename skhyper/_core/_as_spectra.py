"""Label a plain array."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ._align import align
from ._bands import Bands
from ._place import Place
from ._types import Cube
from .containers import DIMS, attrs_of, check_frame, is_dataarray, ordered_dims, unpack

if TYPE_CHECKING:
    import xarray as xr


def as_spectra(
    array: Cube, *, wavelengths: ArrayLike | None = None, objects: ArrayLike | None = None
) -> "xr.DataArray":
    """Label a table, image or video, so that wavelengths and objects travel with it.

    Parameters
    ----------
    array : array-like of shape (..., n_bands)
        ``(pixels, bands)``, ``(rows, cols, bands)`` or ``(frames, rows, cols, bands)``. An array
        is not copied unless it is masked; masked values become NaN. A DataFrame's numeric column
        labels are its wavelengths, and a DataArray keeps its coordinates and its place.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, or in micrometers if all lie under 100. For other units pass a
        DataArray with a ``units`` attribute, such as ``"1/cm"``.
    objects : array-like, optional
        The object (leaf, seed, sample) of each pixel, with the shape of `array` less its bands.
        In an image, 0 is the background.

    Returns
    -------
    xarray.DataArray
        With the coordinates ``wavelength`` and ``object``, where they are known.

    Examples
    --------
    >>> import skhyper as sh
    >>> X = sh.as_spectra([[0.1, 0.5], [0.2, 0.6]], wavelengths=[670, 800], objects=[1, 2])
    >>> X.dims, X.wavelength.values.tolist()
    (('pixel', 'band'), [670.0, 800.0])
    """
    import xarray as xr

    data, bands = unpack(array)
    if data.ndim not in DIMS:
        raise ValueError(
            f"array has {data.ndim} dimensions; expected a table (2), an image (3) or a video (4)."
        )
    check_frame(array)
    dims = DIMS[data.ndim]
    if is_dataarray(array):
        old = ordered_dims(array)
        out: xr.DataArray = array.transpose(*old)
        if old != dims:
            out = out.swap_dims({a: b for a, b in zip(old, dims, strict=True) if a != b})
            if Place.is_claimed(array) and (place := Place.of(array)):
                out = place.attach(out)
    else:
        out = xr.DataArray(data, dims=dims).rename(None)
    if wavelengths is not None:
        bands = bands.with_wavelengths(wavelengths)
    if bands.wavelengths is not None:
        converted = Bands.at(bands.wavelengths, units=bands.units, fwhm=bands.fwhm).coords
        out = out.assign_coords({name: ("band", *coord) for name, coord in converted.items()})
    if "good_band" in bands.coords:
        out = out.assign_coords(good_band=("band", bands.good))
    if objects is not None:
        one_for_all = out.ndim == 4 and np.ndim(objects) == 2
        grid = out[0] if one_for_all else out
        given = array if is_dataarray(array) and not one_for_all else grid
        ids = align(objects, given, grid.shape[:-1], "objects", per_frame=False)
        out = out.assign_coords(
            object=(grid.dims[:-1], ids.reshape(grid.shape[:-1]), attrs_of(objects))
        )
    return out
