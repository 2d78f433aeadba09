"""LabelMe's JSON files."""

import base64
import io
import math
from typing import Any

import numpy as np

from ._classes import Classes, LabelMap, number_text
from ._grid import Grid
from ._picture import open_picture
from ._shapes import Sketch, draw, pairs

# LabelMe's own export clears what lies under shapes of these names.
_NO_CLASS = ("_background_", "__ignore__")
_CIRCLE = np.exp(2j * np.pi * np.arange(360) / 360).view(np.float64).reshape(-1, 2)


def _add(sketch: Sketch, shape: dict[str, Any], owner: int) -> None:
    kind, points = (shape.get("shape_type") or "polygon").lower(), pairs(shape["points"])
    if kind == "rectangle" and len(points) == 2:
        sketch.polygon([points[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]], owner)
    elif kind in ("polygon", "rectangle", "oriented_rectangle"):
        sketch.polygon([points], owner)
    elif kind == "circle":
        sketch.polygon([points[0] + math.dist(points[0], points[1]) * _CIRCLE], owner)
    elif kind in ("line", "linestrip"):
        sketch.lines(points, len(points), owner)
    elif kind in ("point", "points"):
        sketch.lines(points, 1, owner)
    elif kind == "mask":
        with open_picture(io.BytesIO(base64.b64decode(shape["mask"]))) as picture:
            pixels = np.argwhere(np.asarray(picture))[:, 1::-1]
        sketch.lines(np.trunc(points[0]) + pixels + 0.5, 1, owner)
    else:
        raise ValueError(f"it has a shape of the type {kind!r}, which LabelMe does not define.")


def read_labelme(document: dict[str, Any], grids: list[Grid], classes: Classes) -> list[LabelMap]:
    """Return the map of each image. Shapes of one label and group are one object."""
    sketch, owners = Sketch(), dict[tuple[str, Any], int]()
    for index, shape in enumerate(document["shapes"]):
        group = shape.get("group_id")
        key = (
            "" if shape["label"] is None else str(shape["label"]),
            (index,) if group is None else group,
        )
        _add(sketch, shape, owners.setdefault(key, len(owners)))
    names = [name for name, _ in owners]
    erasers = [k for k, name in enumerate(names) if name in _NO_CLASS]
    asked = classes.names or ()
    names = ["" if name in _NO_CLASS and name not in asked else name for name in names]
    table, legend = number_text(names, classes)
    for grid in grids:
        if document.get("imageHeight") is None:  # the oldest files do not say
            grid.check_whole()
        else:
            grid.check_size(int(document["imageHeight"]), int(document["imageWidth"]))
    shapes = sketch.shapes()
    return [
        draw(shapes, table, legend, grid, stacked=classes.stacked, erasers=erasers)
        for grid in grids
    ]
