"""What the command says of a file, and the rows that it writes for a map."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import skhyper as sh
from skhyper._core import Bands, Legend, Place, Spectra


def _band_facts(bands: Bands) -> Iterator[tuple[str, Any]]:
    if (centers := bands.wavelengths) is None:
        yield "bands", f"{bands.n}, without wavelengths"
    else:
        yield "bands", f"{bands.n}, from {centers.min():g} to {centers.max():g} {bands.units}"
    if not bands.good.all():
        yield "bad", bands.describe(np.flatnonzero(~bands.good).tolist())


def _class_facts(names: dict[Any, str]) -> Iterator[tuple[str, Any]]:
    if names:
        yield "classes", ", ".join(f"{label} {name}" for label, name in names.items())


def facts_of_model(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield what the header of a model file says; the model is not built."""
    from skhyper.io._model import _container

    header = _container.unpack(_container.read(path), path)[0]
    yield "model", header["model"]
    if "n_bands" in header:
        centers, good = header["wavelengths"], np.ones(header["n_bands"], bool)
        good[header["bad_bands"]] = False
        bands = Bands.at(centers, units=header["units"]) if centers else Bands(len(good))
        yield from _band_facts(bands.flagged(good))
    yield from _class_facts(header["class_names"])
    yield "saved with", ", ".join(" ".join(pair) for pair in header["versions"].items())


def facts_of_cube(cube: Any) -> Iterator[tuple[str, Any]]:
    """Yield the size, bands, place and classes of an opened file; no pixel is read."""
    yield "size", ", ".join(f"{name} {length}" for name, length in cube.sizes.items())
    yield "values", cube.dtype.name
    if "band" in cube.dims:
        yield from _band_facts(Spectra.of(cube).bands)
    if "row" in cube.dims and (place := Place.of(cube)):
        width, _, left, _, height, top = place.transform
        yield "place", f"corner at {left:.10g}, {top:.10g}; pixels of {width:g} x {abs(height):g}"
        if place.crs:
            yield "system", str(place.crs).split('"')[1] if '"' in str(place.crs) else place.crs
    yield from _class_facts(Legend.of(cube).names)


def _shares(result: Any, classes: Any) -> dict[str, Any]:
    """Return the number of classified pixels, and the share of each class among them."""
    legend = Legend.of(result)
    counts = pd.Series(result.values.ravel()).value_counts().drop(legend.fill, errors="ignore")
    labels = {*counts.index, *np.ravel(classes).tolist(), legend.unknown} - {None}
    row: dict[str, Any] = {"n_pixels": int(counts.sum())}
    for label in sorted(labels, key=lambda label: (label == legend.unknown, label)):
        name = f"share_{legend.name_of(label)}"
        row[name] = row.get(name, 0) + counts.get(label, 0) / (row["n_pixels"] or np.nan)
    return row


def _measurements(result: Any, title: str = "mean") -> pd.DataFrame:
    """Return a column for each value of the pixels."""
    if "band" not in result.dims:
        return pd.DataFrame({title: result.values.ravel()})
    names = [f"{title}_{name}" for name in result["band"].values]
    return pd.DataFrame(result.values.reshape(-1, len(names)), columns=names)


def numbered(result: Any) -> Any:
    """Return a map of text as numbers with their names, as ENVI and GeoTIFF files hold it."""
    from skhyper.io._class_map import class_map

    if result.dtype.kind not in "OSUT":
        return result
    stored = class_map(result)
    colors = ["#" + bytes(color).hex() for color in stored.colors]
    legend = Legend.of(stored.attrs | {"class_names": stored.names, "class_colors": colors})
    return result.copy(data=stored.values).assign_attrs(legend.attrs())


def rows_of_spectra(result: Any) -> pd.DataFrame:
    """Return a row for each spectrum of a library, with its result and the name of its class."""
    legend, values = Legend.of(result), _measurements(result, "result")
    if legend.names:
        names = values["result"].map(legend.name_of)
        values["result_name"] = names.where(values["result"] != legend.fill)
    first = result.isel(band=0, drop=True, missing_dims="ignore")
    rows: pd.DataFrame = first.to_dataframe("result").reset_index()
    return rows.drop(columns="result").join(values)


def rows_of(model: Any, cube: Any, result: Any, objects: Any, pixel_size: Any) -> pd.DataFrame:
    """Return a row for each object, or else one for the scan, with class shares or mean values."""
    are_classes = "fill" in result.attrs
    if objects is not None:
        classes = result if are_classes and result is not objects else None
        rows = sh.measure_objects(cube, objects, classes=classes, pixel_size=pixel_size)
        if not are_classes:
            rows = rows.join(_measurements(result).groupby(objects.values.ravel()).mean())
        return rows.reset_index()
    if are_classes:
        return pd.DataFrame([_shares(result, getattr(model, "classes_", []))])
    values = _measurements(result).dropna().astype(float)
    return pd.DataFrame([{"n_pixels": len(values), **values.mean()}])


def joined(rows: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all scans as one table; a class that a scan lacks has the share 0."""
    table = pd.concat(rows, names=["scan", None]).reset_index(level=0)
    shares = [name for name in table if name.startswith("share_")]
    counted = table[shares].notna().any(axis=1).to_numpy()
    table.loc[counted, shares] = table.loc[counted, shares].fillna(0)
    return table
