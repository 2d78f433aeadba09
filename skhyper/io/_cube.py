"""From what a file declares to the DataArray that every reader gives."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Bands, Floats, Legend, Packing, Place

from ._lazy import Chunks, FileArray, lazy_dataarray

_DIMS = {None: ("row", "col", "band"), 1: ("pixel", "band"), 2: ("row", "col")}


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add the path of a file to the faults that are found within the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def check_units(units: object) -> None:
    """Refuse a value of ``units=`` that names neither a length nor wavenumbers."""
    if units is not None and Bands.unit(str(units))[0] not in ("nm", "1/cm"):
        raise ValueError(f"units={units!r} is unknown; choose 'nm', 'um' or '1/cm'.")


def band_coords(
    centers: Floats | None, stated: Any, units: str | None, fwhm: Any = None, good: Any = None
) -> dict[str, Any]:
    """Return the coordinates of the bands; the user's `units` replace the `stated` ones."""
    coords: dict[str, Any] = {} if good is None else {"good_band": ("band", np.asarray(good) != 0)}
    if centers is None:
        return coords if fwhm is None else coords | {"fwhm": ("band", fwhm)}
    unit, factor = Bands.unit(units or str(stated or ""))
    too_long = factor == 1e3 and np.median(centers) > 300
    too_short = unit == "nm" and factor == 1 and 0.2 < centers.min() <= centers.max() < 20
    if units is None and (too_long or (too_short and (centers % 1).any())):
        raise ValueError(
            f"its wavelengths run from {centers.min():g} to {centers.max():g}, which is unlikely "
            f"in the stated {stated!r}; pass units='nm' or units='um' to say which they are."
        )
    for name, (values, attrs) in Bands.at(centers, units=units or stated, fwhm=fwhm).coords.items():
        name = "band_center" if name == "wavelength" and unit not in (None, "nm", "1/cm") else name
        coords[name] = "band", values, attrs | ({} if unit else {"assumed": 1})
    return coords


def name_bands(coords: dict[str, Any], names: list[str]) -> None:
    """Add the names of the bands: as their index, if they are unique and have no wavelengths."""
    is_index = "wavelength" not in coords and len(set(names)) == len(names)
    coords["band" if is_index else "band_name"] = "band", names


def take_packing(
    coords: dict[str, Any], attrs: dict[str, Any], n_bands: int, stored: np.dtype[Any]
) -> Packing | None:
    """Return how a file's numbers become measured values, and delete what declared it."""
    if Packing.KEYS.isdisjoint(attrs) and Packing.KEYS.isdisjoint(coords):
        return None
    per_band: Any = {
        n: (np.asarray(coords[n][1]), {}) for n in {"good_band", *Packing.KEYS} & {*coords}
    }
    packing = Packing.of(attrs, Bands(n_bands, per_band), stored, as_stored=True)
    for key in Packing.KEYS:
        attrs.pop(key, None)
        coords.pop(key, None)
    return packing


def as_cube(
    values: FileArray,
    coords: dict[str, Any],
    attrs: dict[str, Any],
    place: Place | None,
    chunks: Chunks,
    *,
    measured: bool = True,
) -> xr.DataArray:
    """Return an image, a table or a label map; the last keeps its stored numbers."""
    dims, encoding = _DIMS[values.omitted], dict[str, Any](source=str(values.path))
    if "row" in dims:
        encoding["file_shape"] = tuple(values.sizes[:2])  # tells read_labels of a crop
    no_data = Packing.no_data_of(attrs)
    if "band" not in dims:
        attrs |= Legend.of(attrs).attrs()
        with np.errstate(all="ignore"):
            if no_data and np.array(no_data[0]).astype(values.stored) == no_data[0]:
                attrs["_FillValue"] = values.stored.type(no_data[0]).item()
    else:
        encoding["n_bands"] = values.sizes[2]  # tells a writer that cube[..., 5] is no label map
        if measured and values.stored.kind != "c":
            encoding |= {
                k: attrs[k] for k in {"data_ignore_value", "reflectance_scale_factor"} & {*attrs}
            }
            values.packing = take_packing(coords, attrs, values.sizes[2], values.stored)
            if values.dtype.kind == "f":
                encoding["_FillValue"] = np.nan
    if place and "row" in dims:
        coords |= place.coords(values.sizes)
        attrs["grid_mapping"] = "spatial_ref"
    cube = lazy_dataarray(values, dims, coords, attrs, chunks)
    cube.encoding = encoding
    return cube
