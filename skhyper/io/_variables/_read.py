"""Find the cube among the variables of a file, with its bands and its place."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from skhyper._core import Array, Bands, Packing, Place, containers

from .._cube import as_cube, band_coords, name_bands, naming
from .._lazy import Chunks
from ._formats import Variable, Variables, of_classic_netcdf, of_hdf5, of_matlab, of_npy, plain

_NEON_CUBES = ("Reflectance_Data", "Radiance_Data")
_NAME_LISTS = ("band", "bands", "band_name", "band_names", "mask_bands", "observation_bands")
_LISTED = 20

Lister = Callable[[Path], tuple[Variables, dict[str, Any]]]


def lister_of(path: Path) -> Lister | None:
    """Return the function that lists the variables of a file, by its first bytes; None if none."""
    with path.open("rb") as file:
        start = file.read(2056)
    if any(
        start[at:].startswith(b"\x89HDF\r\n\x1a\n") for at in (0, 512, 1024, 2048)
    ) or start.startswith(b"MATLAB 7.3"):
        return partial(of_hdf5, matlab=start.startswith(b"MATLAB"))
    if start.startswith((b"CDF\x01", b"CDF\x02")):
        return of_classic_netcdf
    if start.startswith(b"MATLAB") or path.suffix.lower() == ".mat":
        return of_matlab
    return of_npy if start.startswith(b"\x93NUMPY") else None


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _n_long(variable: Variable) -> int:
    return sum(length > 1 for length in variable.shape)


def _choose(variables: Variables, wanted: str | None) -> str:
    usable = {
        name: one
        for name, one in variables.items()
        if one.dtype.kind in "biuf" and len(one.shape) > 1 and _n_long(one) <= 3 and all(one.shape)
    }
    if wanted is not None:
        found = [name for name in usable if name == wanted.strip("/")]
        found = found or [name for name in usable if _base(name) == wanted]
        fault = f"variable={wanted!r} names {'several' if found else 'no'} numeric images"
    else:
        found = [name for name, one in usable.items() if len(one.shape) > 2]
        found = [name for name in found if _base(name) in _NEON_CUBES] or found
        found = [name for name in found if _n_long(usable[name]) == 3] or found
        planes = [name for name, one in usable.items() if _n_long(one) == 2]
        found = found or (planes if len(planes) == 1 else [])
        fault = f"it holds {'several cubes' if found else 'no cube of rows, columns and bands'}"
    if len(found) != 1:
        if deep := [name for name, one in variables.items() if _n_long(one) > 3 and not found]:
            fault += (
                f"; {deep[0]!r} has the shape {variables[deep[0]].shape}, so open it with xarray "
                "or h5py and pick one image"
            )
        images = found or [name for name, one in usable.items() if _n_long(one)]
        listed = [f"{name!r} {variables[name].shape}" for name in images]
        if not listed:
            raise ValueError(f"{fault}. Arrays in MATLAB's structures and cells are not read.")
        more = f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
        raise ValueError(f"{fault}. Pass as variable= one of: {', '.join(listed[:_LISTED])}{more}.")
    return found[0]


def _nearest(variables: Variables, name: str) -> Variables:
    """Return the variables by their last name; of namesakes, the nearest to `name` in the tree."""
    groups = [name[: end + 1] for end, letter in enumerate(name) if letter == "/"]

    def closeness(other: str) -> tuple[int, int]:
        return sum(other.startswith(group) for group in groups), -other.count("/")

    return {_base(other): variables[other] for other in sorted(variables, key=closeness)}


def _vector(variable: Variable) -> tuple[Array, dict[str, Any]]:
    """Return the values and attributes of a coordinate, which may be packed like a cube."""
    values, attrs = np.ravel(variable.load()), variable.attrs
    if not {"scale_factor", "add_offset"}.isdisjoint(attrs):
        decoded = xr.decode_cf(xr.Dataset({"v": ("n", values, attrs)}), decode_times=False).v
        return decoded.values, decoded.attrs
    return values, attrs


def _along(others: Variables, dim: str | None, length: int) -> dict[str, Any]:
    """Return the values and attributes of the vectors that may lie along an axis."""
    return {
        name: _vector(one)
        for name, one in others.items()
        if one.shape and max(one.shape) == np.prod(one.shape) == length
        if dim is None or dim in one.dims or not any(one.dims)
        if length > 1 or dim is not None
    }


def _at(bands: dict[int, Bands], wavelengths: Any) -> dict[int, Bands]:
    """Give the user's wavelengths to the axes that they fit, where the file names none."""
    if any("wavelength" in one.coords for one in bands.values()):
        raise ValueError("it has wavelengths of its own; leave out wavelengths=.")
    lengths = tuple(one.n for one in bands.values())
    if len(wavelengths) not in lengths:
        raise ValueError(f"{len(wavelengths)} wavelengths fit no axis of the shape {lengths}.")
    return {
        k: one.with_wavelengths(wavelengths) if one.n == len(wavelengths) else one
        for k, one in bands.items()
    }


def _order(cube: Variable, dims: list[Any], bands: dict[int, Bands]) -> list[int | None]:
    """Return the axes of the rows, columns and bands; None for one that a map or table lacks."""
    axes = list(bands)
    coords = [k for k in axes if "wavelength" in bands[k].coords]
    names = [dims[k] for k in axes]
    sketch = xr.DataArray(np.broadcast_to(0, [cube.shape[k] for k in axes]), dims=names)
    named = containers.band_dims(sketch)
    if not named and len(coords) > 1 and coords[-1] != axes[-1]:
        raise ValueError(
            f"its wavelengths fit two axes of the shape {cube.shape}; load the array yourself, "
            "and pass it to as_spectra with the bands last."
        )
    band = named[0] if named else dims[coords[-1]] if coords else None
    if band is not None:
        sketch = sketch.rename({band: "band"}) if "band" not in names else sketch
    if len(axes) == 2:
        own = [k for k in axes if dims[k] != band]
        grid = Place.dims_of(sketch) or names
        return [own[0], None, dims.index(band)] if band else [*map(dims.index, grid), None]
    try:
        *grid, last = containers.ordered_dims(sketch)
    except ValueError:
        raise ValueError(f"none of the dimensions {tuple(names)} holds bands.") from None
    return [*map(dims.index, grid), dims.index(band or last)]


def _place(cube: Variable, others: Variables, grid: list[tuple[Any, int]]) -> Place | None:
    if "Map_Info" in others:  # NEON's
        info = plain(np.asarray(others["Map_Info"].load()))
        place = Place.of_map_info(info)
        if place and not place.crs and "EPSG Code" in others:
            return Place.of_map_info(info, f"EPSG:{plain(np.asarray(others['EPSG Code'].load()))}")
        return place
    coords: dict[str, Any] = {
        dim: (dim, *_vector(others[dim]))
        for dim, length in grid
        if dim in others and others[dim].shape == (length,)
    }
    units = [str(attrs.get("units")).lower() for *_, attrs in coords.values()]
    mapping = str(cube.attrs.get("grid_mapping", "spatial_ref")).partition(":")[0]
    if mapping in others:
        coords["spatial_ref"] = (), 0, others[mapping].attrs
    sketch = xr.DataArray(np.broadcast_to(0, [n for _, n in grid]), coords, [d for d, _ in grid])
    place = Place.of(sketch)
    in_km = all(unit.startswith(("km", "kilomet")) for unit in units)
    if place and place.crs and units and in_km and "kilomet" not in place.crs.lower():
        return Place.at(np.multiply(place.transform, 1000), place.crs)
    return place


def _spectral(bands: Bands, group: dict[str, Any], units: str | None) -> dict[str, Any]:
    """Return the coordinates of the bands; NEON gives its bad ones as windows in its `group`."""
    centers, attrs = bands.coords.get("wavelength", (None, {}))
    centers = None if centers is None else np.asarray(centers, np.float64)
    good = bands.good if "good_band" in bands.coords else None
    for key, window in group.items():
        if key.startswith("Band_Window") and centers is not None and np.size(window) == 2:
            outside = (centers < window[0]) | (centers > window[1])
            good = outside if good is None else good & outside
    stated = attrs.get("units", attrs.get("Units"))
    fwhm, own = bands.coords.get("fwhm", (None, {}))
    length, factor = Bands.unit(str(own.get("units", "")))
    differs = length == "nm" and factor != Bands.unit(str(stated or ""))[1]
    coords = band_coords(centers, stated, units, fwhm, good)
    if differs and "wavelength" in coords and coords["wavelength"][2]["units"] == "nm":
        coords["fwhm"] = "band", np.asarray(fwhm, float) * factor, {"units": "nm"}
    for name in _NAME_LISTS:
        if name in bands.coords and bands.coords[name][0].dtype.kind in "OSU":
            name_bands(coords, [str(plain(one)) for one in bands.coords[name][0]])
    return coords


def open_variable(
    path: Path,
    lister: Lister,
    variable: str | None,
    units: str | None,
    chunks: Chunks,
    wavelengths: Any = None,
) -> xr.DataArray:
    """Return the cube of a file, or its `variable`; two axes give a map, or with bands a table."""
    with naming(path):
        variables, groups = lister(path)
        name = _choose(variables, variable)
        cube, others = variables[name], _nearest(variables, name)
        given = cube.dims or (None,) * len(cube.shape)
        dims = [
            dim if given.count(dim) == 1 and dim else f"axis_{k}" for k, dim in enumerate(given)
        ]
        axes = list(range(len(dims)))
        while len(axes) > 3:
            axes.remove(next(k for k in axes if cube.shape[k] == 1))
        group = groups.get(name.rpartition("/")[0], {})
        declared = groups.get("", {}) | group | cube.attrs
        bands = {
            k: Bands.of_coords(
                cube.shape[k], _along(others, given[k], cube.shape[k]), declared, dims[k]
            )
            for k in axes
        }
        if wavelengths is not None:
            bands = _at(bands, wavelengths if np.ndim(wavelengths) == 1 else np.ravel(wavelengths))
        rows, cols, band = order = _order(cube, dims, bands)
        values, coords, place = cube.lazy(order), {}, None
        hidden = ("coordinates", "grid_mapping", "valid_range", "valid_min", "valid_max")
        attrs = {key: value for key, value in cube.attrs.items() if key not in hidden}
        if band is not None:
            coords = _spectral(bands[band], group, units)
        if rows is None or cols is None:
            values.omitted = 1
        else:
            place = _place(cube, others, [(dims[k], cube.shape[k]) for k in (rows, cols)])
        if band is None and cube.dtype.kind != "f":  # labels, unless they declare a scale
            packing = Packing.of(attrs, Bands(1), cube.dtype)
            values.omitted = None if packing and packing.scales else 2
        if "glt_x" in others and cols is not None and not place:  # lets orthorectify place a crop
            coords["line"] = "row", np.arange(values.sizes[0])
            coords["sample"] = "col", np.arange(values.sizes[1])
        opened = as_cube(values, coords, attrs, place, chunks)
        if band is None and place is None and _n_long(cube) == 1:  # such as a lab's values
            vector = opened.squeeze(drop=True)
            return vector.rename({vector.dims[0]: "pixel"})
        return opened
