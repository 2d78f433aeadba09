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
    Packing,
    PixelTransformer,
    Rescale,
    Spectra,
    Stage,
    check_choice,
    check_number,
    containers,
    kernel,
    warn,
)

from ._references import Reference, image_grid, reference_for

_SIGMAS = 3  # of the noise, by which white must lie above dark
_SAMPLED_VALUES = 2**17
_SATURATED = "{count} values of X are saturated, and are now missing; see saturation=."


@kernel
def _reaches(values: Floats, level: Any) -> bool:
    found = False
    for index in range(len(values)):
        found |= values[index] >= level
    return found


@kernel
def _drop_saturated(
    pixels: Floats, level: Any, is_known: bool, rows: Ints, live: Bools, out: Floats
) -> int:
    """Unless the `level` is known, a pixel's highest count must be 2**n - 1, and at least that."""
    count = 0
    for pixel in range(len(pixels)):
        if not _reaches(pixels[pixel], level):
            continue
        own, top = live[rows[pixel] if len(live) > 1 else 0], level
        if not is_known:
            for band in range(pixels.shape[1]):
                if own[band] and pixels[pixel, band] > top:
                    top = pixels[pixel, band]
            if top > 65535 or top != int(top) or int(top) & (int(top) + 1):
                continue
        for band in range(pixels.shape[1]):
            if own[band] and pixels[pixel, band] >= top:
                out[pixel, band] = np.nan
                count += 1
    return count


@kernel
def fill_dead(rows: Ints, starts: Ints, neighbors: Ints, out: Floats) -> None:
    """Interpolate the dead bands of each pixel in place, as `live_neighbors` lists them."""
    for pixel in range(len(out)):
        for entry in range(starts[rows[pixel]], starts[rows[pixel] + 1]):
            band, left, right = neighbors[entry, 0], neighbors[entry, 1], neighbors[entry, 2]
            share = (band - left) / max(right - left, 1)
            out[pixel, band] = out[pixel, left] + share * (out[pixel, right] - out[pixel, left])


def live_neighbors(dead: Bools, live: Bools) -> tuple[Ints, Ints]:
    """List ``(band, live band below, live band above)`` for the dead elements of each row."""
    n_bands = dead.shape[1]
    counts = np.where(live.any(axis=1), dead.sum(axis=1), 0)
    some, usable = dead[counts > 0], live[counts > 0]
    bands = np.arange(n_bands, dtype=np.int32)
    left = np.maximum.accumulate(np.where(usable, bands, -1), axis=1)[some]
    right = np.minimum.accumulate(np.where(usable, bands, n_bands)[:, ::-1], axis=1)[:, ::-1][some]
    left, right = np.where(left < 0, right, left), np.where(right == n_bands, left, right)
    return np.append(0, np.cumsum(counts)), np.column_stack([np.nonzero(some)[1], left, right])


class _Calibrate(Rescale):
    """Rescale each pixel by the references at its place on the detector."""

    def __init__(
        self, dark: Floats, span: Floats, dead: Bools, good: Bools, level: float, is_known: bool
    ) -> None:
        *self.grid, n_bands = span.shape
        super().__init__(dark.reshape(-1, n_bands), span.reshape(-1, n_bands))
        dead = dead.reshape(-1, n_bands)
        self.any_dead, self.live = bool(dead.any()), good & ~dead
        self.level, self.is_known = level, is_known
        if self.any_dead:
            self.starts, self.neighbors = live_neighbors(dead, self.live)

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
        if self.fill(block, out, self.level) and self.level < np.inf:
            values, level = block.values, block.dtype.type(self.level)
            found = _drop_saturated(values, level, self.is_known, self.rows(block), self.live, out)
            block.repaired(_SATURATED, found)
        if self.any_dead:
            rows = self.rows(block)
            fill_dead(rows if len(self.spans) > 1 else 0 * rows, self.starts, self.neighbors, out)

    def absorb(self, after: Affine) -> list[Stage] | None:
        return None if self.any_dead or self.level < np.inf else super().absorb(after)


def _peak(spectra: Spectra) -> float:
    """Return the highest count in three runs of lines of X; a Dask array is not computed for it."""
    if spectra.is_dask or spectra.packing is not None:
        return -np.inf
    data, good, highest = spectra.data, spectra.bands.good, 0.0
    third = -(-len(data) // 3)
    length = min(third, _SAMPLED_VALUES * len(data) // (spectra.n_held * spectra.n_bands) + 1)
    for first in range((third - length) // 2, len(data), third):
        lines = np.ma.filled(containers.borrow(data[first : first + length]), 0)
        own = np.fmax.reduce(lines if good.all() else lines[..., good], axis=None, initial=0)
        highest = max(highest, float(own) if np.isfinite(own) else 0.0)
    return highest


def _least_span(white: Reference, dark: Reference, span: Floats) -> Floats:
    """Return for each band the difference of white and dark that noise alone could make."""
    if dark.has_repeats:
        return _SIGMAS * dark.noise()
    if dark.counts.n_pixels == 1 and not white.has_repeats:
        return np.zeros(1)
    # These estimates hold the detector's pattern or the panel's texture too, so they are capped.
    noise = (dark if dark.counts.n_pixels > 1 else white).noise()
    return np.minimum(_SIGMAS * noise, 0.02 * float(np.where(span > 0, span, 0).mean()))


def _report(dead: Bools, saturated: Bools, bands: Bands) -> None:
    dead, saturated = dead & bands.good, saturated & bands.good
    if dead[..., bands.good].all():
        raise ValueError(
            "white is saturated throughout; record it with a shorter exposure, or pass "
            "saturation=None if these are its true counts."
            if 2 * saturated.sum() > dead.sum()
            else "white is nowhere above dark and its noise; were the two references swapped?"
        )
    if not dead.any():
        return
    where = bands.describe(np.flatnonzero(dead.any(axis=(0, 1))).tolist())
    causes = {
        "white is not above dark and its noise": np.count_nonzero(dead & ~saturated),
        "white is saturated": np.count_nonzero(saturated),
    }
    why = "; ".join(f"in {count} {cause}" for cause, count in causes.items() if count)
    n_blind = np.count_nonzero(dead[..., bands.good].all(axis=2))
    warn(
        f"{np.count_nonzero(dead)} detector elements are dead ({why}), in {where}. Their values "
        "are filled from the neighboring bands; dead_elements_ marks them."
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
        over its lines, as a push-broom camera needs; so it does with those of `read_capture`.
        "column" always averages over lines, and "band" over all pixels.
    saturation : float, "auto" or None, default="auto"
        The count from which a value is saturated: in X it is then missing, and in white it makes a
        dead element. "auto" takes the header's ``ceiling`` or ``bit depth``. Without those, a
        pixel's highest count is saturated if it is 2**n - 1, such as 4095, and `fit` saw no higher
        one. None takes all counts as true.

    Attributes
    ----------
    per_ : {"pixel", "column", "band"}
        How finely the references are applied.
    white_, dark_ : ndarray of shape (rows or 1, cols or 1, n_bands)
        The references after averaging.
    white_reflectance_ : ndarray of shape (n_bands,)
        The reflectance of the standard.
    dead_elements_ : ndarray of bool of shape (rows or 1, cols or 1, n_bands)
        True where white is saturated, or not above dark by three times the noise. The output there
        is interpolated between the nearest live bands of the same pixel.
    good_bands_ : ndarray of bool of shape (n_bands,)
        False where X or a reference flags a band as bad. The output flags those bands.
    saturation_ : float
        The lowest count that can be saturated; infinity for none.
    saturation_is_known_ : bool
        Whether that is the camera's level, as given, declared or shown by the white reference.

    Examples
    --------
    >>> from skhyper import ReflectanceCalibrator
    >>> ReflectanceCalibrator(white=1100, dark=100).fit_transform([[90, 600, 1300]]).tolist()
    [[-0.01, 0.5, 1.2]]
    """

    _bandwise = True
    _learns = False
    # What a model that 0.1.0 pickled lacks.
    saturation: Any = None

    def __init__(
        self,
        white: Any,
        dark: Any = None,
        *,
        white_reflectance: Any = 1.0,
        per: str = "auto",
        saturation: Any = "auto",
    ) -> None:
        self.white = white
        self.dark = dark
        self.white_reflectance = white_reflectance
        self.per = per
        self.saturation = saturation

    def _check_params(self) -> None:
        check_choice("per", self.per, ("auto", "pixel", "column", "band"))
        if self.saturation is not None and not (
            isinstance(self.saturation, str) and self.saturation == "auto"
        ):
            check_number("saturation", self.saturation, 0, above=True)

    def _ceiling(self, white: Reference, spectra: Spectra, peak: float) -> tuple[float, bool]:
        """Return the lowest count that can be saturated, and whether it is known to be."""
        if self.saturation != "auto":
            return np.inf if self.saturation is None else float(self.saturation), True
        if spectra.packing is not None and spectra.packing.scales:  # no longer counts
            return np.inf, True
        counts, attrs = white.counts, white.counts.attrs | spectra.attrs
        highest = max(attrs.get("recorded_peak", peak), _peak(spectra))
        if declared := Packing.ceiling_of(attrs, highest):
            return declared, True
        level = next((float(top) for top in Packing.FULL_SCALES if top >= highest), np.inf)
        if spectra.data.dtype.kind in "iu":
            level = min(level, float(np.iinfo(spectra.data.dtype).max))
        if peak != level or "recorded_peak" in attrs:
            return level, False
        values = counts.read()
        is_number = counts.n_pixels == 1 and (values == peak).all()  # as in white=255
        return level, not is_number and Packing.is_clipped(values, peak)

    def learn(self, spectra: Spectra, y: Any) -> None:
        standard = self.white_reflectance
        if np.ndim(standard) == 0:
            standard = np.full(spectra.n_bands, standard)
        standard = Spectra.given("white_reflectance", standard, spectra.bands)
        if len(standard) > 1 or standard.min() <= 0:
            raise ValueError("white_reflectance must be a positive number, or one for each band.")
        white = reference_for("white", self.white, spectra, self.per)
        dark = reference_for("dark", 0.0 if self.dark is None else self.dark, spectra, self.per)
        (self.white_, saturated, peak), self.dark_ = white.average(), dark.average()[0]
        self.saturation_, self.saturation_is_known_ = self._ceiling(white, spectra, peak)
        # read_capture marks the saturated counts of a white that it has rescaled as infinite.
        recorded = white.counts.attrs.get("recorded_peak")
        if self.saturation_is_known_ and recorded is None and peak >= self.saturation_:
            self.white_, saturated, _ = white.average(self.saturation_)
        elif (
            self.saturation not in ("auto", None)
            and (recorded or 0) >= self.saturation_
            and "ceiling" not in white.counts.attrs
        ):
            raise ValueError(
                "white was saturated before read_capture rescaled it; pass saturation= to "
                "read_capture instead."
            )
        with np.errstate(invalid="ignore"):
            span = self.white_ - self.dark_
        self.per_ = "pixel" if len(span) > 1 else "column" if span.shape[1] > 1 else "band"
        self.dead_elements_ = saturated | ~(span > _least_span(white, dark, span))
        self.good_bands_ = white.counts.bands.good & dark.counts.bands.good
        bands = self.output_bands(spectra.bands)
        _report(self.dead_elements_, np.broadcast_to(saturated, span.shape), bands)
        self.white_reflectance_ = standard[0]
        cast("Stage", self._stage("transform")).check(spectra)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        with np.errstate(invalid="ignore"):
            span = (self.white_ - self.dark_) / self.white_reflectance_
        span[self.dead_elements_] = np.nan
        level = getattr(self, "saturation_", np.inf), getattr(self, "saturation_is_known_", True)
        dark = np.broadcast_to(self.dark_, span.shape)
        good = self.output_bands(self._bands_in).good
        return _Calibrate(dark, span, self.dead_elements_, good, *level)

    def output_bands(self, bands: Bands) -> Bands:
        return bands.flagged(getattr(self, "good_bands_", bands.good))
