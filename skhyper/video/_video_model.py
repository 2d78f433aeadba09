"""The whole chain for a hyperspectral video: motion, known variation, unknown variation."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, clone

from skhyper._core import (
    Bands,
    Cube,
    Floats,
    Spectra,
    allocate,
    containers,
    fitting,
    imaging,
    map_pixels,
    valid_pixels,
    warn,
)
from skhyper.decomposition import OTFPTransformer
from skhyper.preprocessing import EMSC

from . import _trends
from ._features import mean_spectrum
from ._frames import appended, check_frames, each_frame, lazy_frames, warn_of_frames
from ._idle import IDLEMotionCompensator
from ._known import Rebuild, Residuals
from ._labeled import coords_of, labeled
from ._results import VideoResults, residual_model
from ._tracker import Motion, is_blank


def _step(name: str, given: Any, default: Any) -> Any:
    if given is not None and not isinstance(given, type(default)):
        other = "'passthrough' or None" if name == "motion" else "None"
        raise ValueError(f"{name}={given!r} is invalid; give an {type(default).__name__}, {other}.")
    return default if given is None else clone(given)


class VideoModel(TransformerMixin, VideoResults, auto_wrap_output_keys=None):
    """Model a video by its motion, its known variation and its unknown variation, after [1]_.

    Each frame is morphed onto the reference, fitted pixel by pixel with EMSC, and what that leaves
    goes to OTFP. X is a video (n_frames, rows, cols, n_bands) or one frame of absorbance, or of any
    values on which constituents add up. It is read frame by frame, and may be memory-mapped.

    Parameters
    ----------
    motion : IDLEMotionCompensator or "passthrough", optional
        By default ``IDLEMotionCompensator()``. ``"passthrough"`` leaves the frames as they are,
        and takes the last one that is not blank as the reference.
    known : EMSC, optional
        By default ``EMSC()``. Its reference defaults to the mean spectrum of the reference frame.
        Residuals are divided by the gain, unless its ``output`` is ``"residuals"``.
    unknown : OTFPTransformer, optional
        By default ``OTFPTransformer(0.8, max_components=10)``: residuals are largely noise, and
        each component costs one number for every pixel of the video.

    Attributes
    ----------
    motion_, known_, unknown_ : estimators
        The fitted steps; `motion_` is None for ``"passthrough"``.
    n_frames_seen_ : int
        The number of frames fitted so far.
    coefficients_ : DataArray of shape (n_frames, rows, cols, n_terms)
        Maps of the EMSC coefficients: ``gain``, ``constituent0``, ..., ``baseline0``, ...
    concentrations_ : DataArray of shape (n_frames, rows, cols, n_constituents)
        Each constituent's coefficient over the gain, its change from the reference spectrum:
        ``concentration0``, ...
    scores_ : DataArray of shape (n_frames, rows, cols, n_components)
        Maps of the OTFP scores: ``otfp0``, ...
    trends_ : DataArray of shape (n_frames, n_terms + n_constituents + n_components)
        The means of those maps over the pixels that every frame shows, as in
        ``trends_.sel(band="concentration0")``. A frame with under half the usual number of pixels
        has no say in that area. One that shows none of it is averaged over what it does show.
    loadings_ : DataArray of shape (n_terms + n_components, n_bands)
        The spectrum that each coefficient and score multiplies, along the dimension ``term``.
    maps_, bases_, sums_, coords_
        What those results are made from: the EMSC terms and the matrix that gives their
        coefficients; each frame's coefficients and scores; the mean residual and the patterns that
        those scores refer to; the sums behind `trends_`; and the coordinates of the video.

    Notes
    -----
    A morphed spectrum is ``x = c M + b (mean + t P) + noise``, with the EMSC coefficients ``c``,
    of which ``b`` is the gain, and the OTFP scores ``t``. Lost and missing pixels enter no model
    and are NaN in all maps.

    References
    ----------
    .. [1] R. Vitale et al., "Hyperspectral video analysis by motion and intensity preprocessing
       and subspace autoencoding", Frontiers in Chemistry 10, 818974, 2022.

    Examples
    --------
    >>> from skhyper import EMSC, VideoModel
    >>> from skhyper.datasets import make_video
    >>> wood = make_video(4, random_state=0)
    >>> model = VideoModel(known=EMSC(constituents=wood.water)).fit(wood.video)
    >>> model.trends_.sel(band="concentration0").to_index().is_monotonic_decreasing
    True
    """

    motion_: IDLEMotionCompensator | None

    def __init__(
        self,
        motion: IDLEMotionCompensator | str | None = None,
        known: EMSC | None = None,
        unknown: OTFPTransformer | None = None,
    ) -> None:
        self.motion = motion
        self.known = known
        self.unknown = unknown

    def _begin(self, spectra: Spectra) -> None:
        known = _step("known", self.known, EMSC())
        self.unknown_ = _step("unknown", self.unknown, OTFPTransformer(0.8, max_components=10))
        if self.motion == "passthrough":
            frames = (spectra.frame(~k) for k in range(spectra.n_frames))
            self.motion_ = None
            reference = next((frame for frame in frames if not is_blank(frame)), spectra.frame(-1))
        else:
            self.motion_ = _step("motion", self.motion, IDLEMotionCompensator())
            reference = self.motion_.fit(spectra.source).reference_
        reference = imaging.zero_bad_bands(reference, spectra.bands.good)
        if not valid_pixels(reference).any():
            raise (
                Spectra.of(reference)
                .using(spectra.bands.good)
                .with_bands(spectra.bands)
                .no_valid_pixels()
            )
        if known.reference is None:
            known.reference = mean_spectrum(reference)
        image = labeled(reference, containers.DIMS[3], band=spectra.bands.coords)
        self.known_ = known.fit(image)

    def _summarize(self, spectra: Spectra, motion_of: Callable[[int, Floats], Motion]) -> Floats:
        """Return the coefficients and scores of frames, on the grid of the reference."""
        known, (basis, axes) = self._known, residual_model(self.unknown_)
        projection, n_terms = known.projection(axes), len(known.names)
        maps = allocate(
            (spectra.n_frames, *spectra.shape[-2:], projection.n_outputs), spectra.dtype
        )

        def summarize(k: int, frame: Floats) -> str:
            own = map_pixels(Spectra.of(frame), projection)
            motion = motion_of(k, frame) if self.motion_ else None
            # Morphing is linear too, so it can wait until only a few values a pixel are left.
            maps[k] = motion.morph(own) if motion else own
            maps[k, ..., n_terms:] /= known.scale(maps[k])
            maps[k, ..., n_terms:] -= (basis[0] @ axes).astype(maps.dtype)
            return motion.problem if motion else ""

        warn_of_frames(each_frame(spectra, summarize))
        if count := np.count_nonzero(maps[..., 0] < self.known_.min_gain):
            warn(
                f"{count} pixels have a gain under min_gain={self.known_.min_gain} and are not "
                "divided by it; mask the background if they belong to it.",
            )
        return maps

    def _add(self, X: Cube) -> Self:
        before = dict(vars(self))
        n_seen = before.get("n_frames_seen_", 0)
        spectra = self._open(X, needs="image") if n_seen else self._start(X, needs="image")
        if not n_seen:
            self._begin(spectra)
        else:  # on copies, so that a refused frame changes nothing
            check_frames(spectra, self.maps_.shape[1:])
            self.motion_, self.unknown_ = copy.copy(self.motion_), copy.copy(self.unknown_)
            if self.motion_:
                vars(self.motion_).update(vars(before["motion_"]))  # a copy leaves out its caches
                self.motion_.partial_fit(X)
        idle: Any = self.motion_
        good = self._bands_in.good
        residuals = Residuals(self._known, good)
        for k in range(spectra.n_frames):
            frame = spectra.frame(k)
            frame = idle._fitted_motion(n_seen + k).morph(frame) if idle else frame
            self.unknown_.partial_fit(map_pixels(Spectra.of(frame), residuals))
        # A second pass, since the loadings have changed under the earlier frames.
        maps = self._summarize(spectra, lambda k, frame: idle._fitted_motion(n_seen + k))
        bases = np.tile(residual_model(self.unknown_)[0], (len(maps), 1, 1))
        self.maps_ = appended(before.get("maps_"), maps)
        self.bases_ = appended(before.get("bases_"), bases)
        self.sums_ = self._sums_after(before.get("sums_"))
        self.coords_ = coords_of(spectra, before.get("coords_"))
        self.n_frames_seen_ = len(self.maps_)
        return self

    def _sums_after(self, earlier: _trends.Sums | None) -> _trends.Sums:
        return _trends.updated(earlier, self.maps_, self._trend_columns)

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Fit all three steps to the frames of X, and keep their maps."""
        return self._add(X)

    @fitting
    def partial_fit(self, X: Cube, y: Any = None) -> Self:
        """Add frames as they are recorded; the first call sets the reference.

        Earlier frames are not read again. Their scores are turned onto the current loadings, and
        hold nothing of a pattern that the model learned after them.
        """
        return self._add(X)

    def transform(self, X: Cube) -> Cube:
        """Return coefficients and scores (..., rows, cols, n_terms + n_components) of any frames.

        They lie on the grid of the reference, in the container of X; lazy if X is backed by Dask.
        """
        names = Bands.named(self.get_feature_names_out())
        spectra = self._open(X, needs="image")
        check_frames(spectra, self.maps_.shape[1:])
        if spectra.is_dask:
            fitted = copy.copy(self)  # a refit before the result is computed must not change it
            return spectra.wrap(
                lazy_frames(spectra, lambda k, x: fitted.transform(x), names.n), names
            )
        idle: Any = self.motion_
        return spectra.wrap(self._summarize(spectra, lambda k, x: idle._motion(x)), names)

    def fit_transform(self, X: Cube, y: Any = None, **fit_params: Any) -> Cube:
        """Do `fit`, and return the maps that it has made as `transform` would."""
        maps = self.fit(X, y, **fit_params).maps_.copy()
        return Spectra.of(X).wrap(maps, Bands.named(self.get_feature_names_out()))

    def inverse_transform(self, X: Cube) -> Cube:
        """Rebuild morphed frames from the output of `transform`, with the bands seen in `fit`."""
        maps, n = Spectra.of(X), len(self.get_feature_names_out())
        if maps.n_bands != n:
            raise ValueError(
                f"X has {maps.n_bands} values a pixel and the model has {n} coefficients and "
                "scores; pass the output of transform, made after the last partial_fit."
            )
        values = map_pixels(maps, Rebuild(self._known, residual_model(self.unknown_)[0]))
        return maps.wrap(values, self._bands_in)
