"""The XML files of ENVI's region of interest tool."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from skhyper._core import Floats

from ._classes import Classes, LabelMap, as_color, number_text
from ._grid import Grid
from ._shapes import Sketch, draw, pairs


def _paths(element: Element) -> list[Floats]:
    return [pairs((one.text or "").split()) for one in element.iter("coordinates")]


def _check_reference(reference: str, grid: Grid) -> None:
    """Refuse a list of pixels that was made on another grid."""
    grid.check_whole()
    if size := re.search(r"dims=(\d+),(\d+)", reference):
        grid.check_size(int(size[2]), int(size[1]))
    if grid.place and (tie := re.search(r"tiePoint=(\S+)", reference)):
        pixel, point = pairs(tie[1].split(","))
        # One pixel is allowed, since ENVI counts them from 0 here and from 1 there.
        if np.abs(np.linalg.solve(grid.place.matrix, [*point, 1])[:2] - pixel).max() > 1.01:
            raise ValueError("it lists the pixels of an image that lies elsewhere than like.")


def _areas(pixels: Floats, grid: Grid) -> Iterator[Floats]:
    """Yield the connected areas of some pixels, each of which is an object."""
    from scipy import ndimage

    if ((pixels < 0) | (pixels >= grid.shape[::-1])).any():
        raise ValueError(f"it lists pixels outside the image, whose shape is {grid.shape}.")
    first = pixels.min(axis=0).astype(int)
    index = pixels.astype(int) - first
    mask = np.zeros(index.max(axis=0) + 1, bool)
    mask[*index.T] = True
    for own in ndimage.value_indices(
        ndimage.label(mask, np.ones((3, 3)))[0], ignore_value=0
    ).values():
        yield np.column_stack(own) + first + 0.5


def _read(root: Element, grid: Grid, classes: Classes) -> LabelMap:
    sketches: dict[str | None, Sketch] = {None: Sketch()}
    names, colors = list[str](), {}
    for region in root.iter("region"):
        name = region.attrib["name"].strip()
        if color := region.get("color"):
            colors[name] = as_color(tuple(int(part) for part in color.split(",")))
        for definition in region:
            if definition.tag == "pixeldef":
                _check_reference(definition.findtext("spatialref") or "", grid)
                for pixels in filter(len, _paths(definition)):
                    for area in _areas(pixels, grid):
                        sketches[None].lines(area, 1, len(names))
                        names.append(name)
                continue
            if definition.tag != "geometrydef":
                raise ValueError(
                    f"its region {name!r} has a <{definition.tag}>, which holds no shapes; have "
                    "ENVI turn it into pixels, or save it as a classification image."
                )
            text = (definition.findtext("coordsysstr") or "").strip()
            crs = None if text.lower() in ("", "none") else text
            if crs is None:
                grid.check_whole()
            sketch = sketches.setdefault(crs, Sketch(crs))
            for shape in definition:
                if shape.tag == "polygon":
                    sketch.polygon(_paths(shape), len(names))
                    names.append(name)
                elif shape.tag in ("point", "multipoint", "linestring", "polyline"):
                    for path in _paths(shape):
                        for own in path[:, None] if shape.tag.endswith("point") else [path]:
                            sketch.lines(own, len(own), len(names))
                            names.append(name)
                elif shape.tag != "coordsysstr":
                    raise ValueError(f"its region {name!r} has an unknown shape, <{shape.tag}>.")
    table, legend = number_text(names, classes, colors)
    shapes = [one for own in sketches.values() for one in own.shapes()]
    return draw(shapes, table, legend, grid, stacked=classes.stacked)


def read_envi_roi(path: Path, grids: list[Grid], classes: Classes) -> list[LabelMap]:
    """Return the map of each image. A region is a class, and each of its shapes an object."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is truncated, or no valid XML ({error}).") from None
    if root.tag.lower() != "regionsofinterest":
        raise ValueError(f"it holds <{root.tag}>, and not ENVI's <RegionsOfInterest>.")
    for element in root.iter():
        element.tag = element.tag.lower()
        element.attrib = {key.lower(): value for key, value in element.attrib.items()}
    return [_read(root, grid, classes) for grid in grids]
