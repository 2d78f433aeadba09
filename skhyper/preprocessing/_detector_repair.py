"""Repair hot elements, dead columns and stripes of a push-broom camera."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skhyper._core import (
    Array,
    Block,
    Bools,
    Floats,
    Ints,
    PixelTransformer,
    Plan,
    Spatial,
    SpatialTransformer,
    Spectra,
    Stage,
    check_number,
    kernel,
    warn,
)

from ._calibration import fill_dead, live_neighbors
from ._detector_faults import FEWEST_LINES, find_faults, find_stripes
from ._references import image_grid

_MOST_LINES, _N_RUNS = 512, 8
_BATCH_VALUES = 2**22


@kernel
def _destripe(pixels: Floats, cols: Ints, stripes: Floats, tops: Floats, out: Floats) -> None:
    for pixel in range(len(pixels)):
        col = np.uintp(cols[pixel])
        for band in range(pixels.shape[1]):
            value, top = pixels[pixel, band], tops[col, band]
            value -= stripes[col, band] * (value if value < top else top)
            out[pixel, band] = value if value - value == 0 else out.dtype.type(np.nan)


class _Elements(Stage):
    """Take the stripes out of each pixel, and fill its faulty bands from its others."""

    bandwise = True

    def __init__(self, faulty: Bools, live: Bools, stripes: Floats, tops: Floats) -> None:
        self.n_cols, self.n_outputs = faulty.shape
        self.starts, self.neighbors = live_neighbors(faulty, live)
        self.stripes, self.tops = (np.array(one, np.float32, order="C") for one in (stripes, tops))

    def check(self, spectra: Spectra) -> None:
        n_cols = image_grid(spectra)[1]
        if n_cols is None:
            raise ValueError(
                "DetectorRepair needs the column of each pixel, and X is a table that does not say "
                "it. Give a single line the shape (1, cols, bands)."
            )
        if n_cols != self.n_cols:
            raise ValueError(
                f"DetectorRepair was fitted on lines of {self.n_cols} columns, and X has "
                f"{n_cols if n_cols > 0 else 'several widths'}; crop after the repair."
            )

    def apply(self, pixels: Floats, cols: Any, out: Floats) -> None:
        cols = np.asarray(cols, np.intp) % self.n_cols  # the kernels check no index
        _destripe(pixels, cols, self.stripes, self.tops, out)
        fill_dead(cols, self.starts, self.neighbors, out)

    def __call__(self, block: Block, out: Array) -> None:
        cols = block.position("col")  # None for one line with the dimension `col`
        self.apply(block.values, np.arange(block.start, block.stop) if cols is None else cols, out)


class _Columns(Spatial):
    """Repair the elements, and interpolate dead columns between the nearest live ones."""

    bandwise, reach = True, 0

    def __init__(self, elements: _Elements, dead: Bools) -> None:
        self.elements, self.dead, self.n_outputs = elements, dead, elements.n_outputs
        cols, left, right = live_neighbors(dead[None], ~dead[None])[1].T
        self.offsets, self.shares = np.zeros((2, len(dead)), np.intp), np.zeros((len(dead), 1))
        self.offsets[:, cols] = left - cols, right - cols
        self.shares[cols, 0] = (cols - left) / np.maximum(right - left, 1)

    def check(self, spectra: Spectra) -> None:
        self.elements.check(spectra)

    def bind(self, window: Spectra, first: int) -> Stage:
        self.check(window)
        return _InLines(self, window, first)


class _InLines(Stage):
    """Do the work of `_Columns` within a window, or else on blocks of whole lines."""

    bandwise = True

    def __init__(self, columns: _Columns, window: Spectra | None = None, first: int = 0) -> None:
        self.columns, self.window, self.first = columns, window, first
        self.n_outputs, self.min_pixels = columns.n_outputs, len(columns.dead)

    def check(self, spectra: Spectra) -> None:
        self.columns.check(spectra)
        if spectra.is_dask or spectra.n_pixels != self.min_pixels:
            raise ValueError("DetectorRepair needs a whole line in memory, or an image.")

    def __call__(self, block: Block, out: Array) -> None:
        columns, index = self.columns, block.index(self.first)
        pixels = np.r_[index]
        cols = pixels % len(columns.dead)
        columns.elements.apply(block.values, cols, out)
        if not len(dead := np.flatnonzero(columns.dead[cols])):
            return
        offsets = columns.offsets[:, cols[dead]]
        rows = dead + offsets
        if self.window is None or (
            isinstance(index, slice) and 0 <= rows.min() <= rows.max() < len(out)
        ):
            left, right = out[rows]
        else:  # the neighbors lie in another block
            wanted = (pixels[dead] + offsets).ravel()
            neighbors = self.window.take(wanted)
            columns.elements.apply(neighbors, wanted, neighbors)
            left, right = np.split(neighbors, 2)
        out[dead] = left + columns.shares[cols[dead]] * (right - left)

    def repaired(self, lines: Floats) -> Floats:
        """Return the result for an array ``(lines, cols, bands)``."""
        table = Spectra.of(lines.reshape(-1, lines.shape[-1]))
        return self.output(Block(table, 0, table.n_pixels)).reshape(lines.shape)


def _batches(images: list[Spectra], lines: Ints) -> Iterator[Floats]:
    """Yield some ascending lines, counted on through the images, as ``(lines, cols, bands)``."""
    for image in images:
        n_cols = image.shape[-1]
        n_lines, size = image.n_pixels // n_cols, _BATCH_VALUES // (n_cols * image.n_bands) + 1
        own, lines = lines[lines < n_lines], lines[lines >= n_lines] - n_lines
        for start in range(0, len(own), size):
            pixels = own[start : start + size, None] * n_cols + np.arange(n_cols)
            yield image.take(pixels.ravel()).reshape(*pixels.shape, -1)


class DetectorRepair(SpatialTransformer, auto_wrap_output_keys=None):
    """Repair hot and dead detector elements, dead columns and stripes of push-broom scans.

    In a push-broom camera each column and band is one element of the detector, so its fault runs
    along the whole scan. `fit` finds the faults, and `transform` then needs one line at a time.
    Put it after `ReflectanceCalibrator`, and fit it again when the references change.

    Parameters
    ----------
    threshold : float, default=8.0
        By how many standard deviations of the noise an element's mean must stand out from its
        neighbors, in both directions, to be replaced.
    stripes : bool, default=True
        Whether to correct stripes. That takes 16 lines or more, better hundreds, of a uniform
        target or of moving material: anything narrow that stays in its column is a stripe.

    Attributes
    ----------
    faulty_elements_ : ndarray of bool of shape (cols, n_bands)
        Those that stand out, never change or are mostly missing. They are interpolated between the
        nearest working bands of their pixel.
    dead_columns_ : ndarray of bool of shape (cols,)
        Up to three side by side that are missing, mostly faulty, or under half as bright as their
        neighbors. They are interpolated between those.
    stripes_ : ndarray of shape (cols, n_bands)
        The share of its value by which each element reads too high; 0 where the parts of the scan
        disagree.
    tops_ : ndarray of shape (cols, n_bands)
        The highest value seen. Above it the correction grows no further, so that an offset on a
        dark belt is not taken for a gain on bright objects.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import DetectorRepair
    >>> scan = np.ones((20, 30, 7))
    >>> scan[:, 2, 3], scan[:, 4], scan[:, 7] = 5.0, 0.0, 1.1  # hot, dead and a stripe
    >>> repair = DetectorRepair().fit(scan)
    >>> np.unique(repair.transform(scan[:1]).round(3)).tolist()
    [1.0]
    """

    reach = 0
    _bandwise = _same_values = True

    def __init__(self, *, threshold: float = 8.0, stripes: bool = True) -> None:
        self.threshold = threshold
        self.stripes = stripes

    def _check_params(self) -> None:
        check_number("threshold", self.threshold, 0, above=True)

    def learn(self, spectra: Spectra, y: Any) -> None:
        images, good = list(self._images(spectra)[1]), spectra.bands.good
        if len(widths := {image.shape[-1] for image in images}) > 1:
            raise ValueError(f"The images have {sorted(widths)} columns; give scans of one width.")
        n_lines = sum(image.n_pixels for image in images) // min(widths)
        lines = np.linspace(0, n_lines - 1, min(n_lines, _MOST_LINES)).astype(np.intp)
        found = find_faults((one[..., good] for one in _batches(images, lines)), self.threshold)
        faulty, live = np.zeros((2, min(widths), spectra.n_bands), bool)
        faulty[:, good], self.dead_columns_, live[:, good] = found
        if not live.any():
            raise spectra.no_valid_pixels()
        self.faulty_elements_, self.live_elements_ = faulty, live
        self.stripes_, self.tops_ = np.zeros((2, *faulty.shape), np.float32)
        if self.stripes and n_lines < FEWEST_LINES:
            warn(
                f"In {n_lines} lines, stripes cannot be told from the scene, so they are not "
                f"corrected. Fit on {FEWEST_LINES} lines or more, or pass stripes=False."
            )
        elif self.stripes:
            repair = _InLines(self._columns())
            self.stripes_[:, good], self.tops_[:, good] = find_stripes(
                (repair.repaired(one)[..., good] for one in _batches(images, run))
                for run in np.array_split(lines, _N_RUNS)
            )

    def _columns(self) -> _Columns:
        elements = _Elements(self.faulty_elements_, self.live_elements_, self.stripes_, self.tops_)
        return _Columns(elements, self.dead_columns_)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        columns = self._columns()
        return columns if self.dead_columns_.any() else columns.elements

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        spectra = plan.spectra
        if isinstance(stage, _Columns) and spectra.is_table and "image_shape" not in spectra.attrs:
            stage = _InLines(stage)
        PixelTransformer._add_to(self, plan, method, stage)
