"""Linear unmixing."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from sklearn.utils import check_random_state

from skhyper._core import (
    Affine,
    Array,
    Bands,
    Block,
    Cube,
    Floats,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
    kernel,
    map_pixels,
    warn,
)

from ._active_set import ActiveSet
from ._best_few import BestFew
from ._endmembers import find_endmembers
from ._library import numbered, on_bands

_SAMPLED_PIXELS = 2**14
_UNUSUAL_PIXELS = 2**10
_CHECKED_PIXELS = 64
_MOST_SPECTRA = 10_000  # their products with each other take 800 MB
_DEPENDENT = 1e-13  # of the longest endmember; closer than this, they differ by rounding


@kernel
def _misfit(pixels: Floats, amounts: Floats, endmembers: Floats, out: Floats) -> None:
    rest = np.empty(pixels.shape[1])
    for pixel in range(len(pixels)):
        for band in range(len(rest)):
            rest[band] = pixels[pixel, band]
        for k in range(len(endmembers)):
            amount = amounts[pixel, k]
            if amount != 0:
                for band in range(len(rest)):
                    rest[band] -= amount * endmembers[k, band]
        total = 0.0
        for band in range(len(rest)):
            total += rest[band] * rest[band]
        out[pixel] = total if total - total == 0 else np.nan


class _LeastSquares:
    def __init__(self, endmembers: Floats) -> None:
        self.inverse = Affine(np.linalg.pinv(endmembers, rcond=0))

    def __call__(self, pixels: Floats, out: Floats) -> None:
        out[:] = self.inverse.apply(pixels.astype(np.float64, copy=False))


class _Abundances(Stage):
    def __init__(self, solve: Callable[[Floats, Floats], None], n_outputs: int, scaled: bool):
        self.solve, self.n_outputs, self.scaled = solve, n_outputs, scaled

    def __call__(self, block: Block, out: Array) -> None:
        self.solve(block.values, out)
        if self.scaled:
            totals = out @ np.ones(out.shape[1], out.dtype)
            out /= totals[:, None]
            message = "{count} pixels hold none of any endmember, so their shares are NaN."
            block.repaired(message, np.count_nonzero(totals == 0))


class _Residual(Stage):
    def __init__(self, solve: Callable[[Floats, Floats], None], endmembers: Floats, n_used: int):
        self.solve, self.endmembers, self.n_used = solve, np.ascontiguousarray(endmembers), n_used

    @property
    def width(self) -> int:
        return len(self.endmembers)

    def __call__(self, block: Block, out: Array) -> None:
        self.solve(block.values, amounts := np.empty((len(out), self.width)))
        _misfit(block.values, amounts, self.endmembers, squares := np.empty(len(out)))
        np.sqrt(squares / self.n_used, out=out)


class Unmixer(PixelTransformer):
    """Find how much of each endmember, the spectrum of a pure material, a pixel holds.

    Parameters
    ----------
    endmembers : array-like of shape (n_endmembers, n_bands), list or dict, optional
        Spectra in the units of X. With wavelengths of their own, as in a library from `read_envi`,
        they are resampled to the centers and widths of X's bands. The output is named by the
        ``name`` coordinate, a DataFrame's index or the keys.
    n_endmembers : int, optional
        How many endmembers to find in the training data, if none are given.
    constraint : {"full", "nonnegative", "scaled"} or None, default="full"
        "full" abundances are never negative and sum to 1. "scaled" ones are the "nonnegative"
        ones over their sum, which shade and slope do not change. None is plain least squares.
    max_endmembers : int, optional
        The most endmembers in one pixel, which are then searched for. A library with more spectra
        than bands needs it.
    random_state : int, RandomState or None, default=0
        Seeds the search for endmembers.
    wavelengths : array-like of shape (n_bands,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    endmembers_ : ndarray of shape (n_endmembers, n_bands)
        In the units of X, and 0 outside ``used_bands_``. Those found come most abundant first.
    endmember_names_ : ndarray of str of shape (n_endmembers,)
        The names of the output's bands.

    Notes
    -----
    The abundances ``a`` minimize ``|x - a E|`` under the constraint, exactly. With `max_endmembers`
    they are exact for the endmembers picked, but the search may miss the best few.

    Examples
    --------
    >>> from skhyper import Unmixer
    >>> model = Unmixer({"leaf": [0.1, 0.6, 0.2], "soil": [0.3, 0.4, 0.5]})
    >>> model.fit_transform([[0.25, 0.45, 0.425]]).round(6).tolist()
    [[0.25, 0.75]]
    >>> model.get_feature_names_out().tolist()
    ['leaf', 'soil']
    """

    _small_algebra = True

    def __init__(
        self,
        endmembers: Any = None,
        *,
        n_endmembers: int | None = None,
        constraint: str | None = "full",
        max_endmembers: int | None = None,
        random_state: Any = 0,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.endmembers = endmembers
        self.n_endmembers = n_endmembers
        self.constraint = constraint
        self.max_endmembers = max_endmembers
        self.random_state = random_state
        self.wavelengths = wavelengths

    @property
    def _holds_spectra(self) -> bool:  # type: ignore[override]
        return self.endmembers is not None

    def _check_params(self) -> None:
        if self.constraint is not None:
            check_choice("constraint", self.constraint, ("full", "nonnegative", "scaled"))
        if self.endmembers is None and self.n_endmembers is None:
            raise ValueError("Give Unmixer the endmembers, or how many to find as n_endmembers=.")
        for name in ("n_endmembers", "max_endmembers"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, integer=True)
        if self.max_endmembers is not None and self.constraint is None:
            raise ValueError("max_endmembers needs a constraint; choose 'nonnegative' or 'full'.")

    def learn(self, spectra: Spectra, y: Any) -> None:
        if self.endmembers is None:
            self.endmembers_ = self._find(spectra)
            names = numbered(len(self.endmembers_))
        else:
            self.endmembers_, self.used_bands_, names = on_bands(self.endmembers, spectra.bands)
            self.bands_in_ = spectra.bands.flagged(self.used_bands_).state()
        count = len(self.endmembers_)
        if self.n_endmembers not in (None, count):
            raise ValueError(
                f"n_endmembers={self.n_endmembers}, but {count} endmembers are given; leave it "
                "out. To limit the number in each pixel, use max_endmembers."
            )
        self.endmember_names_ = np.array(names, object)
        self._solver()  # refuses endmembers that leave the abundances open
        if self.endmembers is not None:
            self._check_units(spectra.using(self.used_bands_))

    def _find(self, spectra: Spectra) -> Floats:
        """Search a sample, joined by the pixels of all X that a first guess explains least."""
        used, count = self.used_bands_, int(cast("int", self.n_endmembers))
        seed = check_random_state(self.random_state).randint(2**31 - 1)

        def search(pixels: Floats) -> Floats:
            table = np.asarray(pixels if used.all() else pixels[:, used], np.float64)
            found = np.zeros((count, len(used)))
            found[:, used] = find_endmembers(table, count, np.random.default_rng(seed))
            return found

        pixels, positions = spectra.sample(_SAMPLED_PIXELS)
        if not len(pixels):
            raise spectra.no_valid_pixels()
        if spectra.n_pixels <= _SAMPLED_PIXELS:
            return search(pixels)
        try:
            found = search(pixels[:: 1 + len(pixels) // _UNUSUAL_PIXELS])
        except ValueError:  # the sample may lack a rare material altogether
            found = pixels.mean(axis=0, keepdims=True, dtype=np.float64)
        stage = _Residual(ActiveSet(found, True), found, 1)
        misfit = np.nan_to_num(np.ravel(np.asarray(map_pixels(spectra, stage))), False, nan=-1)
        # Take the pixels that fit worst overall, and also the worst in each stretch of X, or one
        # rare material could fill all the places.
        parts = np.array_split(misfit, _UNUSUAL_PIXELS)
        starts = np.cumsum([0, *map(len, parts[:-1])])
        unusual = starts + [part.argmax() for part in parts]
        worst = np.flatnonzero(misfit > np.sort(misfit[unusual])[-_UNUSUAL_PIXELS // 16])
        worst = worst[np.argsort(-misfit[worst], kind="stable")[:_UNUSUAL_PIXELS]]
        unusual = np.setdiff1d(np.append(unusual[misfit[unusual] >= 0], worst), positions)
        return search(np.vstack([pixels, spectra.take(unusual)]))

    def _check_independent(self) -> None:
        """Refuse endmembers that leave the abundances open."""
        endmembers, names = self.endmembers_, self.endmember_names_
        first, n_used = int(self.constraint == "full"), int(self.used_bands_.sum())
        if len(endmembers) - first > n_used:
            raise ValueError(
                f"There are more endmembers ({len(endmembers)}) than the bands (n_features="
                f"{n_used}) can tell apart. Use fewer, or let max_endmembers= pick a few for each "
                "pixel."
            )
        edges = endmembers[first:] - first * endmembers[0]
        heights = np.abs(np.diagonal(qr(edges.T, mode="r")[0])) if len(edges) else np.empty(0)
        limit = _DEPENDENT * np.linalg.norm(endmembers, axis=1).max()
        if len(dependent := first + np.flatnonzero(heights <= limit)):
            culprit = dependent[0]
            same = np.linalg.norm(endmembers[:culprit] - endmembers[culprit], axis=1) <= limit
            cause = "is a multiple or a mixture of the others"
            cause = cause if endmembers[culprit].any() else "is 0 in every band"
            cause = f"repeats {names[same.argmax()]!r}" if same.any() else cause
            raise ValueError(
                f"The endmember {names[culprit]!r} {cause}, so under constraint="
                f"{self.constraint!r} the abundances are not unique. Use fewer endmembers, or let "
                "max_endmembers= pick a few for each pixel."
            )

    def _solver(self) -> Callable[[Floats, Floats], None]:
        def build() -> Callable[[Floats, Floats], None]:
            endmembers, sum_to_one = self.endmembers_, self.constraint == "full"
            if self.max_endmembers is not None:
                check_number("The number of endmembers", len(endmembers), 1, _MOST_SPECTRA)
                return BestFew(endmembers, sum_to_one, min(self.max_endmembers, len(endmembers)))
            self._check_independent()
            if self.constraint is None:
                return _LeastSquares(endmembers)
            return ActiveSet(endmembers, sum_to_one)

        return self._cached("solver", build)

    def _check_units(self, spectra: Spectra) -> None:
        """Warn if most pixels are far brighter or darker than any mixture of the endmembers."""
        pixels = spectra.sample(_CHECKED_PIXELS)[0].astype(np.float64)
        if not len(pixels):
            raise spectra.no_valid_pixels()
        if not len(pixels := pixels[pixels.any(axis=1)]):
            return
        self._solver()(pixels, amounts := np.empty((len(pixels), len(self.endmembers_))))
        lengths = np.linalg.norm(pixels, axis=1)
        misfit = np.median(np.linalg.norm(pixels - amounts @ self.endmembers_, axis=1) / lengths)
        ratio = np.median(lengths) / (np.linalg.norm(self.endmembers_, axis=1).mean() or np.nan)
        # Without a sum of 1 other units leave no residual, and scale the abundances instead.
        unscaled = self.constraint in ("nonnegative", None) and not 1 / 30 < ratio < 30
        if misfit > 0.5 or unscaled:
            warn(
                f"The endmembers are in other units than X, or lack its main materials: a typical "
                f"pixel is {ratio:.3g} times as bright as they are, and its residual is "
                f"{misfit:.0%} of it. Bring both to one unit, such as reflectance from 0 to 1."
            )

    def stage(self, method: str) -> Stage | None:
        if method == "residuals":
            return _Residual(self._solver(), self.endmembers_, int(self.used_bands_.sum()))
        if method == "transform":
            return _Abundances(self._solver(), len(self.endmembers_), self.constraint == "scaled")
        return None

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(self.endmember_names_)

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        ranges: dict[str, Any] = {"constraint": ["full", "nonnegative", "scaled"]}
        if self.endmembers is None:
            fewest = max(n_outputs, 2)
            ranges["n_endmembers"] = range(fewest, max(self.n_endmembers or 10, fewest) + 1)
        return ranges

    def inverse_transform(self, X: Cube) -> Cube:
        """Return the spectra that abundances mix to; "scaled" ones give them without their shade.

        Parameters
        ----------
        X : array-like of shape (..., n_endmembers)
            Abundances.

        Returns
        -------
        array-like of shape (..., n_bands)
            On the bands seen in `fit`.
        """
        self._check_fitted()
        return self._rebuild(X, Affine(self.endmembers_), len(self.endmembers_))

    def residuals(self, X: Cube) -> Cube:
        """Return the root mean square, over the bands, of what the endmembers leave unexplained.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            In the units of X; NaN for a missing pixel.
        """
        return self._apply(X, "residuals")
