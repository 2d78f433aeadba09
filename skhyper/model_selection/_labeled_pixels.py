"""From images and label maps to the table and target that scikit-learn takes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skhyper._core import (
    Array,
    Bands,
    Bools,
    Cube,
    Labels,
    Legend,
    Origin,
    Spectra,
    allocate,
    check_number,
    containers,
    warn,
)

from ._regions import regions
from ._to_map import grid_of
from ._units import number

if TYPE_CHECKING:
    import xarray as xr

_LABEL_FILES = (
    *(".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg", ".json", ".geojson", ".xml"),
    *(".gpkg", ".shp", ".kml", ".fgb", ".hdr", ".img", ".dat", ".npy", ".mat", ".nc", ".h5"),
    *(".kmz", ".gml", ".gdb", ".zip", ".vrt", ".jp2", ".webp", ".pgm", ".hdf5"),
)


def open_images(images: list[Cube], caller: str) -> tuple[list[Spectra], Bands]:
    """Return the images, and their bands with the flags of all of them."""
    opened = [Spectra.of(image) for image in images]
    labeled = next((one for one in opened if "wavelength" in one.bands.coords), opened[0])
    bands = labeled.bands
    for index, spectra in enumerate(opened):
        if spectra.is_table:
            raise ValueError(
                f"{caller} needs an image (rows, cols, bands), a video or a list of them, but "
                f"got a table of shape {(*spectra.shape, spectra.n_bands)}."
            )
        mismatch = spectra.bands.mismatch(bands)
        if mismatch or spectra.n_bands != bands.n:
            raise ValueError(
                f"The bands of image {index} differ from those of image {opened.index(labeled)} "
                f"({mismatch or f'{spectra.n_bands} bands against {bands.n}'}); bring them onto "
                "the same wavelengths with BandResampler."
            )
        bands = bands.flagged(spectra.bands.good)
    return opened, bands


def one_each(values: Any, n_images: int, name: str) -> list[Any]:
    """Return an argument that gives something for each image as a list; None stands for all."""
    if values is None:
        return [None] * n_images
    if np.isscalar(values) or isinstance(values, Mapping) or len(values) != n_images:
        raise ValueError(f"There are {n_images} images, so {name} must be a list of {n_images}.")
    return list(values)


def _is_file(labels: Any) -> bool:
    """Tell whether `labels` names a file; any other text is a class."""
    is_name = isinstance(labels, str) and labels.lower().endswith(_LABEL_FILES)
    return is_name or isinstance(labels, os.PathLike)


def _opened(labels: Any, images: list[Cube]) -> list[Any]:
    """Return the labels of each image. Files are read together, so one may miss some images."""
    n_images = len(images)
    given = [labels] * n_images if _is_file(labels) else one_each(labels, n_images, "labels")
    if files := [k for k, one in enumerate(given) if _is_file(one)]:
        from skhyper.io import read_labels

        maps = read_labels([given[k] for k in files], like=[images[k] for k in files])
        for k, one in zip(files, maps, strict=True):
            given[k] = one
    return given


def _by_object(labels: Any, ids: Array | None) -> Labels:
    """Return each pixel's label from a mapping or Series of those of the objects."""
    import pandas as pd

    if ids is None:
        raise ValueError("labels is a mapping from objects to labels; pass objects= too.")
    given = labels if isinstance(labels, pd.Series) else pd.Series(dict(labels))
    if not given.index.is_unique:
        repeated = given.index[given.index.duplicated()][:5].tolist()
        raise ValueError(f"labels lists the objects {repeated} more than once.")
    own, found = Labels.of(given.to_numpy(), background=None), given.index.get_indexer(ids)
    if absent := given.index[own.known].difference(pd.unique(ids)).tolist():
        warn(f"labels lists {len(absent)} objects that the image lacks, such as {absent[:5]}.")
    values = own.values
    values = np.where(own.known, values, "").astype(str) if values.dtype == object else values
    return Labels(values[found], own.known[found] & (found >= 0), Legend())


def _read(labels: Any, spectra: Spectra, ids: Array | None, background: Any) -> Labels:
    if isinstance(labels, Mapping) or type(labels).__name__ == "Series":
        return _by_object(labels, ids)
    if ids is not None and hasattr(labels, "columns") and labels.shape != spectra.shape:
        raise ValueError(
            "labels is a table; pick its column of values and index that by object, as in "
            "table.set_index('id')['protein']."
        )
    if np.ndim(labels) == 0:
        labels, background = np.full(spectra.n_pixels, np.asarray(labels)), None
    return Labels.of(labels, spectra, background=background, name="labels", per_frame=True)


def _by_name(maps: list[Labels]) -> tuple[list[Labels], Legend]:
    """Renumber maps with different legends, so that each name has one label."""
    named = [one for one in maps if one.legend.names and one.values.dtype.kind in "fiu"]
    if not named:
        return maps, next((one.legend for one in maps if one.legend != Legend()), Legend())
    legend, joined = named[0].legend, []
    for one in maps:
        if any(one is other for other in named[1:]):
            legend, moved = legend.joined(one.legend)
            table = np.array([*(moved[label] for label in one.classes.tolist()), 0])
            if not np.array_equal(table[:-1], one.classes):
                one = Labels(table[one.codes], one.known, legend)
        joined.append(one)
    if len(named) < len(maps) and any(a is not b for a, b in zip(maps, joined, strict=True)):
        raise ValueError(
            "The label maps number their classes differently, and some have no class names; give "
            "every map its attrs['class_names']."
        )
    return joined, legend


def _drawn(maps: list[Labels], known: list[Bools], most: int | None) -> list[Any]:
    """Return for each image which of its `known` pixels are kept."""
    if most is None:
        return [slice(None)] * len(maps)
    check_number("max_pixels", most, 1, integer=True)
    y = [one.values[where] for one, where in zip(maps, known, strict=True)]
    starts = np.cumsum([0, *map(len, y)])
    if not starts[-1]:
        return [slice(None)] * len(maps)
    if all(one.are_classes for one in maps):
        codes = number(np.concatenate([one for one in y if len(one)]))
    else:
        codes = np.zeros(starts[-1], np.int8)
    kept = Labels.even_sample(codes, most)
    parts = np.split(kept, np.searchsorted(kept, starts[1:-1]))
    return [part - start for part, start in zip(parts, starts, strict=False)]


def _columns(
    images: list[Spectra],
    maps: list[Labels],
    objects: list[Any],
    scenes: list[int],
    most: int | None,
) -> list[dict[str, Any]]:
    """Return for each image the flat positions, labels and coordinates of its labeled pixels.

    Regions are found among all of them, and the rest is computed only for the `most` that are kept.
    """
    if len({ids is None for ids in objects}) > 1:
        raise ValueError(
            "Some images have objects and others have none; give them for all or none."
        )
    if len({one.values.dtype.kind in "OSU" for one in maps if one.known.any()}) > 1:
        raise ValueError("Some images have text for labels and others numbers; use one kind.")
    parts, n_regions, highest = [], 0, np.zeros(len(images), np.int64)
    np.maximum.at(highest, scenes, [0 if ids is None else ids.max() for ids in objects])
    known = [
        one.known if ids is None else one.known & (ids > 0)
        for one, ids in zip(maps, objects, strict=True)
    ]
    for index, kept in enumerate(_drawn(maps, known, most)):
        spectra, labels, ids = images[index], maps[index], objects[index]
        pixels = np.flatnonzero(known[index])
        comparable = labels.values if labels.values.dtype.kind in "fiub" else labels.codes
        found = regions(pixels, spectra.shape[-2:], comparable[pixels])
        pixels = pixels[kept]
        frames, rows, cols = np.unravel_index(pixels, (spectra.n_frames, *spectra.shape[-2:]))
        part = {"pixel": pixels, "y": labels.values[pixels], "row": rows, "col": cols}
        part |= {"image": np.full(len(pixels), index), "region": found[kept] + n_regions}
        n_regions += int(found.max(initial=-1)) + 1
        if any(len(one.shape) == 3 for one in images):
            part["frame"] = frames
        if ids is not None:
            part["object"] = ids[pixels].astype(np.int64) + highest[: scenes[index]].sum()
        if len(set(scenes)) < len(images):
            part["scene"] = np.full(len(pixels), scenes[index])
        parts.append(part)
    return parts


def labeled_pixels(
    image: Cube,
    labels: Any,
    *,
    background: Any = "auto",
    objects: Any = None,
    max_pixels: int | None = None,
) -> tuple["xr.DataArray", Array]:
    """Return the labeled pixels of one or more images as a table and its target.

    Each pixel keeps its position, and the table remembers its images. So `SpatialBlockKFold` needs
    no further argument, and spatial steps work inside a pipeline. Of a file, only the lines that
    hold a labeled pixel are read.

    Parameters
    ----------
    image : array-like of shape (rows, cols, n_bands), or a list of them
        The images may differ in size. A video counts as one image, since its frames show one scene.
    labels : array-like of shape (rows, cols), path, scalar or mapping, or a list of them
        Classes, or values to regress on; a path is read by `read_labels`. Masked values, NaN, empty
        text and declared no-data are unlabeled. A single number or string labels the whole image,
        and a mapping or Series gives each object's label. Maps with different class names are
        joined by name. One path may serve all images, and miss some of them.
    background : scalar, None or "auto", default="auto"
        One more label that means "unlabeled". By default it is 0 in a map of whole numbers, unless
        the map's legend makes that a class, and none in measurements and boolean maps.
    objects : array-like of shape (rows, cols), or a list of them, optional
        The object of each pixel; by default the ``object`` coordinate of the image or of the
        labels. Pixels of object 0 are left out. Each image's numbers are raised by the highest
        number so far, so that objects of different images stay apart. Images that are labeled by
        the same shapes on a map form one ``scene``, in which a shape has one number.
    max_pixels : int, optional
        Read at most so many pixels, the same at every call. They are drawn from the classes in
        turn, so that rare ones stay whole; those that prove missing are dropped without a warning.

    Returns
    -------
    X : DataArray of shape (n_pixels, n_bands)
        The measured spectra in row-major order, without missing pixels. Its coordinates are those
        of the bands; ``row``, ``col`` and ``image``; ``region``, a connected area of one label;
        and, where known, ``frame``, ``object`` and ``scene``.
    y : ndarray of shape (n_pixels,)
        The label of each pixel.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import labeled_pixels
    >>> X, y = labeled_pixels(np.ones((2, 2, 5)), [[0, 3], [7, 0]])
    >>> X.shape, y.tolist(), X.row.values.tolist(), X.col.values.tolist()
    ((2, 5), [3, 7], [0, 1], [1, 0])
    """
    if labels is None:
        raise ValueError("labels is None; give a map with the label of each pixel.")
    if not (isinstance(image, list | tuple) and image and np.ndim(image[0]) > 2):
        image, labels, objects = [image], [labels], [objects]
    images, bands = open_images(list(image), "labeled_pixels")
    given = _opened(labels, list(image))
    ids, scenes, sources = list[Any](), list[int](), dict[Any, int]()
    for spectra, one, own in zip(
        images, given, one_each(objects, len(images), "objects"), strict=True
    ):
        drawn = one.coords.get("object") if containers.is_dataarray(one) else None
        if own is None and containers.pixel_coord(spectra.source, "object") is None:
            own = drawn
        if own is not None and np.ndim(own) == 0:
            own = np.full(spectra.n_pixels, own)
        source = containers.attrs_of(own).get("source") if own is drawn else None
        scenes.append(sources.setdefault(source or len(ids), len(sources)))
        ids.append(Labels.objects(own, spectra))
    maps = [_read(*one, background) for one in zip(given, images, ids, strict=True)]
    is_auto = isinstance(background, str) and background == "auto"
    if is_auto and len({one.are_classes for one in maps}) > 1:  # whole numbers by chance
        maps = [_read(*one, None) for one in zip(given, images, ids, strict=True)]
    maps, legend = _by_name(maps)
    parts = _columns(images, maps, ids, scenes, max_pixels)
    filled = [part for part in parts if len(part["y"])]
    if not filled:
        where = " inside an object" if ids[0] is not None else ""
        remedy = "" if background is None else " If 0 is a class or a value, pass background=None."
        raise ValueError(f"No pixel{where} has a label.{remedy}")
    columns = {name: np.concatenate([part[name] for part in filled]) for name in parts[0]}

    dtype = np.result_type(*{spectra.dtype for spectra in images})
    values, start = allocate((len(columns.pop("pixel")), bands.n), dtype), 0
    for spectra, part in zip(images, parts, strict=True):
        span = slice(start, start := start + len(part["pixel"]))
        replace(spectra, dtype=dtype).take(part["pixel"], values[span])
    table = Spectra.of(values).with_bands(bands).using(bands.good)
    y, valid = columns.pop("y"), table.valid()
    region_labels = np.empty(columns["region"].max() + 1, y.dtype)
    region_labels[columns["region"]] = y
    if not valid.any():
        raise table.no_valid_pixels()
    if not valid.all():
        lost = np.setdiff1d(y[~valid], y[valid]) if all(one.are_classes for one in maps) else y[:0]
        Labels.warn_of_lost(lost)
        if not len(lost) and max_pixels is None and any(np.ndim(one) for one in given):
            count = np.count_nonzero(~valid)
            warn(f"{count} labeled pixels are missing in the image, and are left out.")
        values, y = values[valid], y[valid]
        columns = {name: column[valid] for name, column in columns.items()}

    bands.fill_bad(values)
    X = bands.label(values, **columns)
    sizes = [{spectra.shape[axis] for spectra in images} for axis in (-2, -1)]
    X.attrs["image_shape"] = tuple(size.pop() if len(size) == 1 else -1 for size in sizes)
    held = tuple(replace(spectra, source=None, _coords={}) for spectra in images)
    grids = tuple(grid_of(one) for one in image)
    return Origin(held, legend=legend, labels=region_labels, grids=grids).attach(X), y
