"""`read_labels`, which hands each kind of source to its reader."""

import errno
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import xarray as xr

from skhyper._core import Cube, check_choice, containers, warn

from .._cube import naming
from .._envi._pair import is_envi
from .._gdal._legend import sidecar
from .._open_cube import open_cube
from ._classes import Classes, LabelMap, with_one_legend
from ._coco import read_coco
from ._envi_roi import read_envi_roi
from ._grid import Grid
from ._labelme import read_labelme
from ._picture import read_picture
from ._raster import read_raster
from ._vector import read_vector

MAX_TEXT_BYTES = 256 * 10**6
_TEXT = (".json", ".geojson", ".xml", ".kml", ".gml")
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm")
_RASTERS = (
    *(".tif", ".tiff", ".vrt", ".jp2", ".asc", ".img", ".dat", ".raw"),
    *(".npy", ".mat", ".nc", ".h5", ".hdf5"),
)
# Any other ending is tried as a vector file too, unless an ENVI header has its name.
_VECTORS = (".shp", ".kmz", ".fgb", ".zip", ".tab", ".gdb")


def _load_json(path: Path) -> tuple[str, Any]:
    """Return which kind of JSON a file holds, and its content."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is truncated, or no valid JSON in UTF-8 ({error}).") from None
    kinds = {"shapes": "LabelMe", "annotations": "COCO", "features": "vector", "geometry": "vector"}
    for key, kind in kinds.items():
        if isinstance(document, dict) and key in document:
            return kind, path if kind == "vector" else document
    raise ValueError("it is neither LabelMe's JSON, nor COCO's, nor GeoJSON.")


def _has_place(picture: Path) -> bool:
    """Tell whether a world file, or GDAL's .aux.xml, puts a picture on a map."""
    ending, aux = picture.suffix, sidecar(picture)
    worlds = [ending[:2] + ending[-1] + "w", ending + "w", ".wld"]
    if any(picture.with_suffix(one).is_file() for one in (*worlds, *map(str.upper, worlds))):
        return True
    return aux.is_file() and b"<GeoTransform>" in aux.read_bytes()


def _open(source: Any) -> tuple[str, Any]:
    """Return the kind of a source, and what its reader takes."""
    if not isinstance(source, Path):
        return "raster" if containers.is_dataarray(source) else "vector", source
    suffix = source.suffix.lower()
    if suffix in _RASTERS or (suffix not in (*_TEXT, *_PICTURES, *_VECTORS) and is_envi(source)):
        return "raster", open_cube(source)
    if suffix in _PICTURES and _has_place(source):
        return "raster", open_cube(source)
    if not source.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))
    with naming(source):
        if suffix in _TEXT and (size := source.stat().st_size) > MAX_TEXT_BYTES:
            raise ValueError(
                f"it has {size:,} bytes, and a JSON or XML file may have {MAX_TEXT_BYTES:,}; split "
                "it, or save map data as a GeoPackage."
            )
        if suffix == ".json":
            return _load_json(source)
    return "picture" if suffix in _PICTURES else "ROI" if suffix == ".xml" else "vector", source


def _maps(
    kind: str, content: Any, grids: list[Grid], images: list[Any], column: Any, classes: Classes
) -> list[LabelMap]:
    if column is not None and kind != "vector":
        raise ValueError(f"it has no columns, so leave out column={column!r}.")
    if kind != "COCO" and any(image is not None for image in images):
        raise ValueError("it is no COCO file, so leave out image=.")
    if kind == "vector":
        return read_vector(content, grids, column, classes)
    if kind == "raster":
        return read_raster(content, grids, classes)
    if kind == "picture":
        return read_picture(content, grids, classes)
    try:
        if kind == "COCO":
            return read_coco(content, grids, images, classes)
        return (read_envi_roi if kind == "ROI" else read_labelme)(content, grids, classes)
    except KeyError as error:
        raise ValueError(f"it lacks the entry {error}, which a {kind} file has.") from None
    except (AttributeError, IndexError, OverflowError, TypeError) as error:
        raise ValueError(f"it is not laid out as a {kind} file is ({error}).") from error


def _report(name: Any, maps: list[LabelMap]) -> None:
    """Warn of what a source marks and the maps leave unlabeled."""
    if count := sum(one.n_conflicts for one in maps):
        warn(
            f"{count} pixels are claimed by two classes in {name}, and are left unlabeled. If "
            "later shapes are to cover earlier ones, pass overlap='last' to read_labels."
        )
    if count := sum(one.n_too_small for one in maps):
        warn(f"{count} polygons of {name} hold no pixel's center, and so label nothing.")
    if count := sum(one.n_mixed for one in maps):
        warn(
            f"{count} pixels of {name} have a mix of other colors, as on a smoothed edge, and are "
            "left unlabeled. To choose the colors yourself, pass classes= to read_labels."
        )


def _one_each(given: Any, n_images: int, name: str) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [given] * n_images
    if len(given) != n_images:
        raise ValueError(f"{name} lists {len(given)} and like {n_images}; give one for each image.")
    return list(given)


def _checked(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if containers.is_dataarray(source) or (containers.is_pandas(source) and hasattr(source, "crs")):
        return source
    raise TypeError(
        f"source is a {type(source).__name__}; give a path, a GeoDataFrame with a geometry, a "
        "DataArray, or a list with one for each image."
    )


def read_labels(
    source: Any,
    *,
    like: Cube,
    column: Any = None,
    classes: Any = None,
    image: Any = None,
    overlap: str = "unlabeled",
) -> Any:
    """Read labels onto the grid of an image.

    Parameters
    ----------
    source : path-like, GeoDataFrame or DataArray, or a list with one for each image
        A vector file, which is reprojected; a label raster on the same grid; an indexed, gray or
        color image; LabelMe or COCO JSON; or ENVI ROI XML. JSON and XML may have up to 256 MB.
    like : array-like of shape (rows, cols, n_bands), or a list of them
        The image that is labeled. A source that serves several may miss some of them.
    column : str, optional
        The column of a vector source that holds the labels, if it has several. Text and integers
        are classes, and floats are measurements.
    classes : dict or list, optional
        The class name for each color, value or name in the source, as in ``{"#00ff00": "fat"}``,
        or a list of those to keep. All else is unlabeled. Integers keep their numbers; other
        classes are numbered from 1 in this order, whichever of them a source holds.
    image : str or int, or a list of them, optional
        The name or id of the image in a COCO file that lists several. By default it is the one
        that is named like the file of `like`, whatever its ending.
    overlap : {"unlabeled", "last"}, default="unlabeled"
        What becomes of pixels that two classes claim. With "last" a later shape covers an earlier
        one, as a spot that was drawn on top of a leaf should.

    Returns
    -------
    xarray.DataArray of shape (rows, cols), or a list of them
        Class numbers with their ``class_names``, ``class_colors`` and ``fill``, or measurements
        with NaN. In a list, a name has one number. From shapes, the coordinate ``object`` numbers
        them from 1 as the source lists them, and the attribute ``n_conflicts`` counts the pixels
        that are unlabeled because two classes claim them.

    See Also
    --------
    labeled_pixels : The table of the labeled spectra.

    Notes
    -----
    A polygon labels the pixels whose centers it holds, a point its pixel, and a line is one pixel
    wide. Vector files and GDAL's rasters need the ``geo`` extra.

    Examples
    --------
    >>> import json, pathlib, tempfile
    >>> import numpy as np
    >>> import skhyper as sh
    >>> box = {"label": "leaf", "shape_type": "rectangle", "points": [[1, 0], [3, 1]]}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "scan.json")
    ...     _ = path.write_text(json.dumps({"shapes": [box]}))
    ...     labels = sh.read_labels(path, like=np.ones((2, 4, 50)))
    >>> labels.values.tolist(), labels.class_names
    ([[0, 1, 1, 0], [0, 0, 0, 0]], ['', 'leaf'])
    """
    is_list = isinstance(like, list | tuple) and len(like) > 0
    check_choice("overlap", overlap, ("unlabeled", "last"))
    grids = [Grid.of(one) for one in (like if is_list else [like])]
    picked = Classes(classes, stacked=overlap == "last")
    sources = [_checked(one) for one in _one_each(source, len(grids), "source")]
    images, served = _one_each(image, len(grids), "image"), defaultdict[Any, list[int]](list)
    for index, one in enumerate(sources):
        served[one if isinstance(one, Path) else id(one)].append(index)
    maps: dict[int, LabelMap] = {}
    for own in served.values():
        one = sources[own[0]]
        name: Any = one if isinstance(one, Path) else f"the {type(one).__name__}"
        kind, content = _open(one)
        with naming(name):
            own_grids, own_images = ([given[k] for k in own] for given in (grids, images))
            read = _maps(kind, content, own_grids, own_images, column, picked)
            if all(labels.miss for labels in read):
                raise ValueError(f"{read[0].miss}.")
        _report(name, read)
        maps |= zip(own, read, strict=True)
    joined = with_one_legend([maps[k] for k in range(len(grids))])
    if all(labels.is_blank for labels in joined):
        where = name if len(served) == 1 else "any of the sources"
        raise ValueError(f"No pixel has a label in {where}. {picked.unmatched()}".strip())
    if picked.unmatched():
        warn(picked.unmatched())
    results: list[xr.DataArray] = [grid.wrap(one) for grid, one in zip(grids, joined, strict=True)]
    return results if is_list else results[0]
