"""Painted annotation images: indexed, gray or in color."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array, Labels, Legend

from ._classes import Classes, LabelMap
from ._colors import CLEAR, color_codes, from_colors, from_lossy, gray_edges
from ._grid import Grid
from ._raster import from_numbers

_GRAY = 0x010101
_VOID = 0xE0E0C0  # index 255 of the palette of PASCAL VOC and LabelMe, which means "ignore"
_DARK = 64  # nobody paints in grays below this, so they are class numbers


@contextlib.contextmanager
def open_picture(file: Any) -> Iterator[Any]:
    """Open an image with Pillow, which finds a fault only as it reads the pixels."""
    from PIL import Image

    try:
        with Image.open(file) as picture:
            yield picture
    except PermissionError:
        raise
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"it is truncated, or no image that Pillow reads ({error}).") from None


def _from_gray(gray: Array, codes: Array, classes: Classes) -> LabelMap:
    """Return 8-bit values as classes; `codes` are the colors of the pixels."""
    known = codes != CLEAR
    edges = gray_edges(gray)
    if edges is None:
        return from_lossy(codes, classes)
    if any(isinstance(key, str | tuple) for key in classes.names or ()):
        return from_colors(codes, classes, indices={k * _GRAY: k for k in range(256)})
    n_mixed = 0 if classes.names else int(np.count_nonzero(edges))
    labels = Labels(gray, known & ~edges if n_mixed else known, Legend(), zero_is_open=True)
    return replace(from_numbers(labels, classes), n_mixed=n_mixed)


def _from_picture(picture: Any, classes: Classes, is_lossy: bool) -> LabelMap:
    if picture.mode in ("1", "F") or picture.mode.startswith("I"):
        values = np.asarray(picture) != 0 if picture.mode == "1" else np.asarray(picture)
        labels = Labels.of(values, background="declared")
        return from_numbers(replace(labels, zero_is_open=True), classes)
    rgba = np.asarray(picture.convert("RGBA"))
    codes, indices = color_codes(rgba), None
    if is_lossy:
        return from_lossy(codes, classes)
    shown = codes != CLEAR
    blank = 0 if shown.all() else CLEAR
    if picture.mode in ("L", "LA"):
        return _from_gray(rgba[..., 0], codes, classes)
    if picture.mode == "P":
        index, palette = np.asarray(picture), np.full(256, CLEAR)
        palette[index[shown]] = codes[shown]
        used = np.flatnonzero(palette != CLEAR).tolist()
        indices = {int(palette[k]): k for k in used}
        if len(indices) < len(used) or all(code == k * _GRAY for code, k in indices.items()):
            return _from_gray(
                index, np.where(shown, index.astype(np.uint32) * _GRAY, CLEAR), classes
            )
        if palette[255] == _VOID:
            codes[index == 255] = CLEAR
    red = rgba[..., 0]
    if (red == rgba[..., 1]).all() and (red == rgba[..., 2]).all():
        if 0 < red.max(where=red < 255, initial=0) < _DARK:
            return _from_gray(red, codes, classes)
    return from_colors(codes, classes, blank=blank, indices=indices)


def read_picture(path: Path, grids: list[Grid], classes: Classes) -> list[LabelMap]:
    """Return the map of each image, all of which have the size of the picture."""
    from PIL import ImageOps

    with open_picture(path) as file:
        if sorted(file.size) != sorted(grids[0].shape):  # before its pixels are read
            grids[0].check_size(file.height, file.width)
        picture, is_lossy = ImageOps.exif_transpose(file), file.format in ("JPEG", "MPO")
    for grid in grids:
        grid.check_size(picture.height, picture.width)
    return [_from_picture(picture, classes, is_lossy) for _ in grids]
