"""COCO's JSON files of instances."""

from collections import defaultdict
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from skhyper._core import Floats

from ._classes import Classes, LabelMap
from ._grid import Grid
from ._shapes import Sketch, draw, pairs


def _run_lengths(text: str) -> list[int]:
    """Decode compressed counts: signed numbers, five bits to a letter, the lowest bits first."""
    counts: list[int] = []
    value = shift = 0
    for letter in text.encode():
        bits = letter - ord("0")
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if not bits & 0x20 or shift > 60:
            value -= (bits & 0x10) << (shift - 4)
            counts.append(value + counts[-2] if len(counts) > 2 else value)
            value = shift = 0
    return counts


def _runs(mask: dict[str, Any], rows: int, cols: int) -> Floats:
    """Return the centers of the first and the last pixel of each run, which go down the columns."""
    counts = mask["counts"]
    counts = _run_lengths(counts) if isinstance(counts, str) else counts
    if list(mask["size"]) != [rows, cols] or sum(counts) != rows * cols or min(counts) < 0:
        raise ValueError(f"a mask's run lengths do not fill {rows} rows and {cols} columns.")
    ends = np.cumsum(counts)
    cuts = np.union1d(ends, np.arange(0, rows * cols, rows))
    inside = np.searchsorted(ends, cuts[:-1], "right") % 2 == 1
    pixels = np.column_stack([cuts[:-1][inside], cuts[1:][inside] - 1]).ravel()
    return pairs(np.column_stack(np.divmod(pixels, rows)) + 0.5)


def _add(sketch: Sketch, annotation: dict[str, Any], owner: int, grid: Grid) -> None:
    outline = annotation.get("segmentation")
    if isinstance(outline, dict):
        sketch.lines(_runs(outline, *grid.shape), 2, owner)
    elif outline:
        for part in outline if isinstance(outline[0], list) else [outline]:
            sketch.polygon([pairs(part)], owner)
    elif (annotation.get("attributes") or {}).get("rotation"):
        raise ValueError("it has a turned box, which COCO does not define; export polygons.")
    else:
        corner, size = pairs(annotation["bbox"])
        sketch.polygon([corner + size * [[0, 0], [1, 0], [1, 1], [0, 1]]], owner)


class _Images:
    """The images that a file lists, by their id, their path, their name and its stem."""

    def __init__(self, listed: list[dict[str, Any]]) -> None:
        self.listed = listed
        self.by_key = defaultdict[Any, list[dict[str, Any]]](list)
        for image in listed:
            path = PureWindowsPath(image.get("file_name", "").casefold())
            for key in {(str(image["id"]),), path.as_posix(), path.name, path.stem}:
                self.by_key[key].append(image)

    def find(self, wanted: Any) -> dict[str, Any]:
        is_name = isinstance(wanted, str)
        found = self.by_key.get(PureWindowsPath(wanted.casefold()).as_posix()) if is_name else None
        found = found or self.by_key.get((str(wanted),), [])
        if len(found) != 1:
            names = [image.get("file_name", image["id"]) for image in (found or self.listed)[:5]]
            fault = f"{len(found) or 'none'} of its {len(self.listed)} images match {wanted!r}"
            fault = fault if wanted != "" else "like has no file name to find its image by"
            raise ValueError(f"{fault}; pass as image= the id or the name of one, such as {names}.")
        return found[0]


def read_coco(
    document: dict[str, Any], grids: list[Grid], images: list[Any], classes: Classes
) -> list[LabelMap]:
    """Return the map of each image. Classes keep their ids, and each annotation is an object."""
    categories = {
        int(one["id"]): str(one["name"] or one["id"]).strip() for one in document["categories"]
    }
    if all(int(one["category_id"]) for one in document["annotations"]):
        categories.pop(0, None)  # exporters list their background under it
    first = {name: label for label, name in reversed(categories.items())}
    labels, names = [first[name] for name in categories.values()], list(categories.values())
    table, legend = classes.number(labels, names, [None] * len(names))
    position = {label: k for k, label in enumerate(categories)}
    listed, by_image = _Images(document["images"]), defaultdict(list)
    for annotation in document["annotations"]:
        by_image[str(annotation["image_id"])].append(annotation)
    maps = []
    for grid, wanted in zip(grids, images, strict=True):
        if wanted is None and len(listed.listed) == len(grids) == 1:
            wanted = listed.listed[0]["id"]
        image = listed.find(grid.name if wanted is None else wanted)
        grid.check_size(int(image["height"]), int(image["width"]))
        sketch, own = Sketch(), by_image[str(image["id"])]
        for owner, annotation in enumerate(own):
            _add(sketch, annotation, owner, grid)
        kinds = [int(annotation["category_id"]) for annotation in own]
        if unlisted := set(kinds) - position.keys():
            raise ValueError(f"it uses the category ids {sorted(unlisted)} without listing them.")
        own_table = table[[*(position[kind] for kind in kinds), -1]]
        maps.append(draw(sketch.shapes(), own_table, legend, grid, stacked=classes.stacked))
    return maps
