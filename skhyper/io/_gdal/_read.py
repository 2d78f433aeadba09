"""Open a file through GDAL, with the wavelengths from wherever its writer put them."""

import re
from pathlib import Path
from typing import Any

import xarray as xr

from skhyper._core import Bands, Packing, Place, require

from .._cube import as_cube, name_bands, naming
from .._envi._header import LAYOUT_KEYS, Fields, items, normal_key, read_fields, unbraced
from .._envi._map_info import place_in
from .._envi._metadata import SCALING_KEYS, SPECTRAL_KEYS, described, spectral_coords, typed_value
from .._envi._pair import header_of_foreign
from .._lazy import Chunks
from ._array import GdalArray, PagesArray, check_pages, differ_in_no_data, open_dataset
from ._legend import read_legend

_ALIASES = {
    "central wavelength um": "wavelength",
    "fwhm um": "fwhm",
    "wavelength unit": "wavelength units",
    **dict.fromkeys(("wavelengths", "center wavelength", "central wavelength"), "wavelength"),
}
# Tags that other fields stand for, or that a converter has carried over from another file.
_NOT_KEPT = re.compile(
    r"band_\d+|band_names|netcdf_.*|area_or_point|class_.*|fill|unknown|.*fillvalue"
)


def _fields(tags: dict[str, str]) -> Fields:
    keys = map(normal_key, tags)
    return {_ALIASES.get(key, key): value for key, value in zip(keys, tags.values(), strict=True)}


def _of_bands(file: Any, n_bands: int, domain: str | None) -> Fields:
    """Return the tags that every band has in a domain, as the lists of an ENVI header."""
    tags = [_fields(file.tags(band + 1, ns=domain)) for band in range(n_bands)]
    shared = _fields(file.tags(ns=domain)).get("wavelength units", "")
    for own in tags:
        own.setdefault("wavelength units", "um" if domain == "IMAGERY" else shared)
        if with_unit := re.fullmatch(r"([\d.]+) *([^\d.]+)", own.get("wavelength", "")):
            own["wavelength"], own["wavelength units"] = with_unit.groups()
        own["fwhm"] = own.get("fwhm", "").removesuffix(own["wavelength units"])
    units, stated = [Bands.unit(own["wavelength units"]) for own in tags], ""
    if len(set(units)) == 1:
        stated = tags[0]["wavelength units"]
    elif all(unit == "nm" for unit, _ in units):  # several lengths, as in a stack of files
        stated = "nm"
        for own, (_, factor) in zip(tags, units, strict=True):
            own |= {
                k: f"{float(own[k]) * factor:.15g}" for k in ("wavelength", "fwhm") if own.get(k)
            }
    if any("bbl" in own for own in tags):
        tags = [{"bbl": "1"} | own for own in tags]
    keys = [key for key in ("wavelength", "fwhm", "bbl") if all(own.get(key) for own in tags)]
    fields = {key: ", ".join(own[key] for own in tags) for key in keys}
    return fields | {"wavelength units": stated}


def _band_coords(file: Any, n_bands: int, header: Fields, units: str | None) -> dict[str, Any]:
    names = [name or "" for name in file.descriptions[:n_bands]]
    whole = [_fields(file.tags(ns=domain)) for domain in ("ENVI", None)]
    sources = [
        *(_of_bands(file, n_bands, domain) for domain in (None, "ENVI")),
        # A list that a converter copied fits no more once bands are dropped.
        *(
            {k: v for k, v in tags.items() if k == "wavelength units" or len(items(v)) == n_bands}
            for tags in whole
        ),
        header,
        _of_bands(file, n_bands, "IMAGERY"),  # late, since GDAL rounds these to whole nm
        {"band names": ", ".join(name.replace(",", " ") for name in names)},
    ]
    coords: dict[str, Any] = {}
    for fields in sources:
        if "wavelength" in coords and {"fwhm", "bbl"}.isdisjoint(fields):
            continue
        is_imagery = fields is sources[-2]
        coords = spectral_coords(fields, n_bands, None if is_imagery else units) | coords
    if len(listed := items(header.get("band names", ""))) == n_bands and not all(names):
        names = listed
    are_numbers = all(re.fullmatch(r"[\d.e+]+ \S+", name) for name in names)  # as in "450 nm"
    if all(names) and not (are_numbers and Bands.of_names(names)):
        name_bands(coords, names)
    return coords


def _attributes(file: Any, header: Fields, n_bands: int) -> dict[str, Any]:
    """Return the tags as attributes; GDAL's own scale and no-data value go before any other."""
    fields = {k: v for k, v in header.items() if k not in (*LAYOUT_KEYS, "classes")}
    fields |= _fields(file.tags())
    attrs = {key.replace(" ", "_"): typed_value(key, text) for key, text in fields.items() if text}
    stale = Packing.KEYS | Place.KEYS | {key.replace(" ", "_") for key in (*SPECTRAL_KEYS, "")}
    attrs = {k: v for k, v in attrs.items() if k not in stale and not _NOT_KEPT.fullmatch(k)}
    envi = fields | _fields(file.tags(ns="ENVI")) | header
    scaling = (*SCALING_KEYS, "data gain values", "data offset values")
    declared = described({key: envi[key] for key in scaling if key in envi}, {}, None)[1]
    no_data = declared.pop("data_ignore_value", None)
    scales, offsets = file.scales[:n_bands], file.offsets[:n_bands]
    if set(scales) != {1} or any(offsets):
        declared = {"scales": scales, "offsets": offsets}
    no_data = no_data if file.nodata is None else file.nodata
    if no_data is not None and no_data == no_data and not differ_in_no_data(file):
        declared["_FillValue"] = no_data
    if len(set(file.units[:n_bands])) == 1 and file.units[0]:
        attrs["units"] = file.units[0]
    return attrs | declared


def _n_pages(path: Path, file: Any) -> int:
    """Return how many pages of a TIFF are bands; smaller ones after the first are previews."""
    if file.driver != "GTiff" or file.name.startswith("GTIFF_DIR"):
        return 1
    if file.count == 1:
        check_pages(path)
    pages = []
    for name in file.subdatasets:
        with open_dataset(name) as page:
            pages.append((page.shape, page.dtypes))
    if all(shape < file.shape for shape, _ in pages[1:]):
        return 1
    if file.count > 1 or len(set(pages)) > 1:
        raise ValueError(
            f"its {len(pages)} pages are not the bands of one image; pass the number of one, as "
            "in variable='1'."
        )
    return len(pages)


def _dataset(path: Path, variable: str | None) -> Any:
    """Open a file, or the one of its subdatasets that `variable` names."""
    try:
        file = open_dataset(str(path))
    except OSError as error:
        raise ValueError(
            f"it is truncated, or in no format that skhyper or GDAL knows ({error}). An ENVI "
            "binary needs its .hdr file beside it."
        ) from None
    if file.count and variable is None:
        return file
    with file:
        part = 1 if file.driver == "GTiff" else -1  # as in GTIFF_DIR:2:a.tif and NETCDF:a.nc:name
        names = {name.split(":")[part].strip('"/'): name for name in file.subdatasets}
    if variable not in names and (variable is not None or len(names) != 1):
        raise ValueError(f"variable={variable!r} names none of its subdatasets, {list(names)}.")
    return open_dataset(names[variable or next(iter(names))])


def _place(file: Any, header: Fields) -> Place | None:
    place = Place.at(file.transform[:6], file.crs.to_wkt() if file.crs else None)
    return place or place_in(described(header, {}, None)[1])


def open_gdal(path: Path, variable: str | None, units: str | None, chunks: Chunks) -> xr.DataArray:
    """Return an image, or a label map if the file declares classes."""
    enums, path = require("rasterio.enums", "geo"), path.resolve()
    with naming(path), _dataset(path, variable) as file:
        beside = header_of_foreign(path)
        header = read_fields(beside) if beside else {}
        n_pages = _n_pages(path, file)
        if unbraced(header.get("bands", "")) != str(file.count * n_pages):
            header = {}
        place = _place(file, header)
        if n_pages > 1:
            coords = described(header, {"band": n_pages}, units)[0]
            attrs = _attributes(file, header, 1)
            return as_cube(PagesArray(path, file), coords, attrs, place, chunks)
        legend = read_legend(path, file, header) if file.count == 1 else None
        # GDAL takes the fourth of four 8-bit bands for alpha unless it is told otherwise.
        alpha = file.count > 1 and file.colorinterp[-1] == enums.ColorInterp.alpha
        is_spectral = alpha and "wavelength" in _band_coords(file, file.count, header, units)
        n_bands = file.count - (alpha and not is_spectral)
        has_mask = file.mask_flag_enums[0] == [enums.MaskFlags.per_dataset]
        masked = has_mask or n_bands < file.count or differ_in_no_data(file)
        values = GdalArray(path, file, n_bands, masked=masked)
        attrs, coords = _attributes(file, header, n_bands), {}
        if legend is None:
            coords = _band_coords(file, n_bands, header, units)
        else:
            values.omitted, attrs = 2, attrs | legend
        return as_cube(values, coords, attrs, place, chunks)
