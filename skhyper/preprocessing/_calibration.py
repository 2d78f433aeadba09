"""From raw counts to reflectance, with white and dark references."""

from typing import Any, cast

import numpy as np

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Bools,
    Floats,
    Ints,
    PixelTransformer,
    Rescale,
    Spectra,
    Stage,
    check_choice,
    kernel,
    warn,
)

from ._references import image_grid, reduced_reference


@kernel
def _fill(rows: Ints, starts: Ints, neighbors: Ints, out: Floats) -> None:
    for pixel in range(len(out)):
        for entry in range(starts[rows[pixel]], starts[rows[pixel] + 1]):
            band, left, right = neighbors[entry, 0], neighbors[entry, 1], neighbors[entry, 2]
            share = (band - left) / max(right - left, 1)
            out[pixel, band] = out[pixel, left] + share * (out[pixel, right] - out[pixel, left])


def _live_neighbors(dead: Bools) -> tuple[Ints, Ints]:
    """List ``(band, live band below, live band above)`` for the dead elements of each row."""
    n_bands = dead.shape[1]
    counts = np.where(dead.all(axis=1), 0, dead.sum(axis=1))
    some = dead[counts > 0]
    bands = np.arange(n_bands, dtype=np.int32)
    left = np.maximum.accumulate(np.where(some, -1, bands), axis=1)[some]
    right = np.minimum.accumulate(np.where(some, n_bands, bands)[:, ::-1], axis=1)[:, ::-1][some]
    left, right = np.where(left < 0, right, left), np.where(right == n_bands, left, right)
    return np.append(0, np.cumsum(counts)), np.column_stack([np.nonzero(some)[1], left, right])


class _Calibrate(Rescale):
    """Rescale each pixel by the references at its place on the detector."""

    def __init__(self, dark: Floats, span: Floats, dead: Bools) -> None:
        *self.grid, n_bands = span.shape
        super().__init__(dark.reshape(-1, n_bands), span.reshape(-1, n_bands))
        self.any_dead = bool(dead.any())
        if self.any_dead:
            self.starts, self.neighbors = _live_neighbors(dead.reshape(-1, n_bands))

    def check(self, spectra: Spectra) -> None:
        for name, size, actual in zip(("row", "col"), self.grid, image_grid(spectra), strict=True):
            if size == 1:
                continue
            if actual not in (None, size):
                raise ValueError(
                    f"X has {actual} {name}s and the references have {size}. Fit again with "
                    "references that match, or with per='column' or per='band'."
                )
            if spectra.is_table and actual is None and spectra.coord(name) is None:
                raise ValueError(
                    f"The references vary by {name}, and X is a table that does not say which "
                    f"{name} each pixel is from. Calibrate the image, take the table from "
                    "labeled_pixels, or use per='band'."
                )
            places = spectra.coord(name) if spectra.is_table else None
            if places is not None and not np.isin(places, np.arange(size)).all():
                raise ValueError(
                    f"Some pixels of X have a {name} that is not among the {size} of the "
                    "references; calibrate before any step that makes or moves pixels."
                )

    def rows(self, block: Block) -> Ints:
        n_rows, n_cols = self.grid
        if n_rows == n_cols == 1 or (n_cols > 1 and not block.spectra.is_table):
            return super().rows(block)  # the references repeat along the pixels
        cols = block.position("col") if n_cols > 1 else 0
        if cols is None:  # one line, with the dimension `col`
            cols = np.arange(block.start, block.stop)
        rows: Any = block.position("row") if n_rows > 1 else 0
        return np.asarray(np.asarray(rows, np.intp) * n_cols + cols, np.intp)

    def __call__(self, block: Block, out: Array) -> None:
        super().__call__(block, out)
        if self.any_dead:
            rows = self.rows(block)
            _fill(rows if len(self.spans) > 1 else 0 * rows, self.starts, self.neighbors, out)

    def absorb(self, after: Affine) -> list[Stage] | None:
        return None if self.any_dead else super().absorb(after)


def _report(dead: Bools, bands: Bands) -> None:
    if dead.all():
        raise ValueError("white is nowhere above dark; were the two references swapped?")
    if not dead.any():
        return
    where = bands.describe(np.flatnonzero(dead.any(axis=(0, 1))).tolist())
    n_blind = np.count_nonzero(dead.all(axis=2))
    warn(
        f"{np.count_nonzero(dead)} detector elements are dead (white is not above dark), in "
        f"{where}. Their values are filled from the neighboring bands; dead_elements_ marks them."
        + f" At {n_blind} places every band is dead, and those pixels are missing."
        * bool(n_blind),
    )


class ReflectanceCalibrator(PixelTransformer):
    """Convert raw counts to reflectance, ``white_reflectance * (x - dark) / (white - dark)``.

    Nothing is clipped, unsigned counts do not wrap, and NaN stays in its band. A table from
    `labeled_pixels` is calibrated through its ``row`` and ``col``, as its image would be.

    Parameters
    ----------
    white : float or array-like
        Counts of the white standard: ``(lines, cols, bands)``, ``(cols, bands)``, ``(bands,)`` or
        one number.
    dark : float or array-like, optional
        Counts with the shutter closed, in any of those shapes; 0 by default.
    white_reflectance : float or array-like of shape (n_bands,), default=1.0
        The known reflectance of the standard.
    per : {"auto", "pixel", "column", "band"}, default="auto"
        "auto" takes a reference of the image's own shape pixel by pixel, and averages any other
        over its lines, as a push-broom camera needs. "column" always averages over lines, and
        "band" over all pixels.

    Attributes
    ----------
    per_ : {"pixel", "column", "band"}
        How finely the references are applied.
    white_, dark_ : ndarray of shape (rows or 1, cols or 1, n_bands)
        The references after averaging.
    white_reflectance_ : ndarray of shape (n_bands,)
        The reflectance of the standard.
    dead_elements_ : ndarray of bool of shape (rows or 1, cols or 1, n_bands)
        True where white is not above dark. The output there is interpolated between the nearest
        live bands of the same pixel.

    Examples
    --------
    >>> from skhyper import ReflectanceCalibrator
    >>> ReflectanceCalibrator(white=1100, dark=100).fit_transform([[90, 600, 1300]]).tolist()
    [[-0.01, 0.5, 1.2]]
    """

    _bandwise = True
    _learns = False

    def __init__(
        self, white: Any, dark: Any = None, *, white_reflectance: Any = 1.0, per: str = "auto"
    ) -> None:
        self.white = white
        self.dark = dark
        self.white_reflectance = white_reflectance
        self.per = per

    def _check_params(self) -> None:
        check_choice("per", self.per, ("auto", "pixel", "column", "band"))

    def learn(self, spectra: Spectra, y: Any) -> None:
        standard = self.white_reflectance
        if np.ndim(standard) == 0:
            standard = np.full(spectra.n_bands, standard)
        standard = Spectra.given("white_reflectance", standard, spectra.bands)
        if len(standard) > 1 or standard.min() <= 0:
            raise ValueError("white_reflectance must be a positive number, or one for each band.")
        self.white_ = reduced_reference("white", self.white, spectra, self.per)
        dark = 0.0 if self.dark is None else self.dark
        self.dark_ = reduced_reference("dark", dark, spectra, self.per)
        with np.errstate(invalid="ignore"):
            span = self.white_ - self.dark_
        self.per_ = "pixel" if len(span) > 1 else "column" if span.shape[1] > 1 else "band"
        self.dead_elements_ = ~((span > 0) & (span < np.inf))
        _report(self.dead_elements_, spectra.bands)
        self.white_reflectance_ = standard[0]
        cast("Stage", self._stage("transform")).check(spectra)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        with np.errstate(invalid="ignore"):
            span = (self.white_ - self.dark_) / self.white_reflectance_
        span[self.dead_elements_] = np.nan
        return _Calibrate(np.broadcast_to(self.dark_, span.shape), span, self.dead_elements_)
