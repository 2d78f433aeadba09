"""Count and measure each object once, while a belt's lines arrive in blocks."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skhyper._core import Ints, check_number

from ._connected import number_objects
from ._measure import Classes, connected, regrown, spacing_of, table_of
from ._segmenter import check_erosion

if TYPE_CHECKING:
    import pandas as pd


class ObjectCounter:
    """Count and measure the objects on a belt, from class maps that arrive in blocks of lines.

    An object is a connected area of pixels that have a class, so the model should start with a
    `PixelMasker`. Each is reported once, after its last line, as `measure_objects` would find it in
    the whole scan. Only the lines of unfinished objects are held.

    Parameters
    ----------
    erosion, min_size : int, default=3 and 1
        As in `ObjectSegmenter`: the erosion parts objects that touch and removes specks, and the
        classes are counted inside it. Sizes are those before it.
    pixel_size : float or pair of float, optional
        As in `measure_objects`.
    max_lines : int, default=2000
        What is still unfinished after so many lines, such as a rail, is cut there and reported with
        ``at_edge``.

    Attributes
    ----------
    count : int
        The number of objects reported so far.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> belt = np.pad(np.full((4, 5), 2), 2)
    >>> counter = sh.ObjectCounter()
    >>> len(counter.update(belt[:4])), counter.update(belt[4:])[["area", "label"]].values.tolist()
    (0, [[20.0, 2]])
    """

    def __init__(
        self, *, erosion: int = 3, min_size: int = 1, pixel_size: Any = None, max_lines: int = 2000
    ) -> None:
        check_erosion(erosion, min_size)
        check_number("max_lines", max_lines, 1, integer=True)
        self.erosion, self.min_size, self.max_lines = erosion, min_size, max_lines
        self.count, self._spacing = 0, spacing_of(pixel_size)
        self._held: Classes | None = None
        self._first = 0  # the number of the first line that is held

    def _add(self, new: Classes) -> Classes:
        """Return the held lines followed by new ones, with the classes of both."""
        held = self._held
        if held is None:
            return new
        if held.codes.shape[1] != new.codes.shape[1]:
            raise ValueError(
                f"The lines so far had {held.codes.shape[1]} columns, and these have "
                f"{new.codes.shape[1]}; give each block as (lines, cols)."
            )
        labels = np.unique(np.array([*held.labels.tolist(), *new.labels.tolist()]))
        codes = [
            np.append(np.searchsorted(labels, one.labels.astype(labels.dtype)), -1)[one.codes]
            for one in (held, new)
        ]
        return Classes(np.vstack(codes), labels, new.legend)

    def _report(self, lines: Classes, regions: Ints) -> "pd.DataFrame":
        cores, options = np.empty_like(regions), (int(self.erosion) // 2, int(self.min_size))
        count = number_objects((regions > 0).astype(np.float32), 0.5, 1, *options, 0, cores)
        ids = self.count + 1 + np.arange(count)
        table = table_of(cores, regrown(cores, regions), ids, lines, self._spacing, self._first)
        self.count += count
        return table

    def update(self, classes: Any) -> "pd.DataFrame":
        """Add the next lines, and return the objects that have ended.

        Parameters
        ----------
        classes : array-like of shape (lines, cols) or (cols,)
            A class map, best from `predict_map`, which declares the background, the classes' names
            and the unknown. A NumPy array has no names, and its background is 0, False or "".

        Returns
        -------
        pandas.DataFrame
            As from `measure_objects`, numbered on from the last call. ``row`` counts from the first
            line of all.
        """
        if np.ndim(classes) not in (1, 2) or not np.size(classes):
            raise ValueError(f"classes has the shape {np.shape(classes)}; give (lines, cols).")
        new = Classes.of(classes, None, "auto")
        if new.labels.dtype == bool:
            new = replace(new, codes=np.asarray(classes) - 1, labels=np.array([True]))
        elif new.labels.dtype.kind in "fi" and new.legend.fill is None and (new.labels < 0).any():
            raise ValueError(
                "classes holds negative values and does not say which is the background. Give the "
                "maps of predict_map(model, as_spectra(lines)), which declare it, or number the "
                "classes from 1."
            )
        lines = self._add(replace(new, codes=np.atleast_2d(new.codes)))
        regions = connected((lines.codes >= 0).astype(np.float32), 0.5, 1)
        goes_on = np.zeros(regions.max() + 1, bool)
        goes_on[regions[-1]] = True
        goes_on[regions[: -self.max_lines]] = goes_on[0] = False
        unfinished = goes_on[regions]
        table = self._report(lines, np.where(unfinished, 0, regions))
        # Hold the line above the unfinished objects too: no erosion starts from an image's edge.
        start = max(int(np.append(unfinished.any(axis=1), True).argmax()) - 1, 0)
        self._held = replace(lines, codes=np.where(unfinished, lines.codes, -1)[start:])
        self._first += start
        return table

    def finish(self) -> "pd.DataFrame":
        """Return the objects that the last line cuts, when the belt stops."""
        if (lines := self._held) is None:
            nothing = np.zeros((1, 1), np.int32)
            return table_of(nothing, nothing, np.arange(0), None, self._spacing)
        table = self._report(lines, connected((lines.codes >= 0).astype(np.float32), 0.5, 1))
        self._held, self._first = None, self._first + len(lines.codes)
        return table
