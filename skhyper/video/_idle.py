"""IDLE modeling: split a video into motion and intensity change."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from skhyper._core import (
    Array,
    Bands,
    Bools,
    Cube,
    Floats,
    Ints,
    Spectra,
    SpectralEstimator,
    allocate,
    check_choice,
    check_number,
    containers,
    fitting,
    imaging,
    single_threaded_blas,
    valid_pixels,
)

from ._features import mean_spectrum, nearest_bands, steadiest_bands
from ._frames import appended, check_frames, each_frame, lazy_frames, warn_of_frames
from ._holons import MAX_HOLONS, find_holons, without_specks
from ._labeled import Coords, bilinear, coords_of, labeled, model_dataset, placed
from ._tracker import Motion, Tracker, good_part, intensity, is_blank, without

if TYPE_CHECKING:
    import xarray as xr

DIRECTIONS = ("d_row", "d_col")
MIN_SIDE = 4


def _given_holons(holons: ArrayLike, spectra: Spectra) -> Array:
    """Return the parameter `holons` as a label image on the grid of the frames."""
    given, shape = np.asanyarray(holons), spectra.shape[-2:]
    whole = given.dtype.kind in "iub" or (given.dtype.kind == "f" and (given == given // 1).all())
    if given.size != math.prod(shape) or given.ndim < 2 or not whole or np.ma.is_masked(given):
        found = repr(holons) if given.ndim == 0 else f"{given.dtype} of shape {given.shape}"
        raise ValueError(
            f"holons is {found}; give None, 'auto' or whole numbers of the shape {shape}, with no "
            "NaN or mask."
        )
    if len(spectra.shape) == 3:
        X = spectra.source
        spectra = Spectra.of(
            X.isel({containers.ordered_dims(X)[0]: 0}) if containers.is_dataarray(X) else X[0]
        )
    if (n := len(np.unique(given))) > MAX_HOLONS:
        raise ValueError(f"holons has {n} labels; give at most {MAX_HOLONS}.")
    return np.array(spectra.align(holons, "holons")).reshape(shape)


class IDLEMotionCompensator(
    OneToOneFeatureMixin, TransformerMixin, SpectralEstimator, auto_wrap_output_keys=None
):
    """Estimate the motion in a video and morph every frame back onto a reference, after [1]_.

    Parameters
    ----------
    reference : int or array-like of shape (rows, cols, n_bands), default=-1
        The index of the reference among the frames that are fitted first, or an image.
    holons : array-like of shape (rows, cols) or "auto", optional
        A label image of the objects in the reference that each move on their own; the lowest
        label is the background, and a holon of under 25 pixels moves with its nearest neighbor.
        ``"auto"`` finds them. By default the frame is one holon.
    method : {"spectral", "horn-schunck"}, default="spectral"
        ``"spectral"`` follows several spectral components at once, and discounts those that the
        sample's chemistry changes. ``"horn-schunck"`` follows one gray image, as in [1]_.
    gray_bands : array-like, optional
        The wavelengths that ``"horn-schunck"`` averages, or band indices if X has no wavelengths.
        By default the three bands whose frame means vary least; all, if one frame is fitted.

    Attributes
    ----------
    reference_ : ndarray of shape (rows, cols, n_bands)
        The reference frame.
    holons_ : ndarray of shape (rows, cols)
        The holon of each pixel of the reference.
    n_frames_seen_ : int
        The number of frames fitted so far.
    flow_ : ndarray of shape (n_frames, rows, cols, 2)
        Their `flow`, as float32.
    intensity_, lost_ : ndarray of shape (n_frames, rows, cols)
        The mean of each morphed pixel's good bands; NaN and True where the pixel has left the
        view, is hidden by another holon, is missing or has no flow.
    coords_ : dict
        The coordinates of the fitted frames and of their grid, for the bilinear models.
    gray_bands_ : ndarray of int
        The indices of the bands in the gray image; only for ``"horn-schunck"``.

    Notes
    -----
    X is a video (n_frames, rows, cols, n_bands) or one frame, and is read frame by frame. Results
    keep its container and labels, and are lazy if it is backed by Dask.

    A frame is a displaced local intensity image plus error, ``I = D(L) + E``. With the flow ``F``,
    `transform` gives ``L(o) = I(o + F(o))``, interpolated bilinearly with the same weights in
    every band. That averages noise, so estimate noise (as `NAPCA` does) before morphing.

    A frame or holon that is blank, or matches nothing in the reference, has no flow: it is missing
    throughout, with a warning. Bad bands and undeclared fill values do not affect the flow.

    References
    ----------
    .. [1] R. Vitale et al., "Hyperspectral video analysis by motion and intensity preprocessing
       and subspace autoencoding", Frontiers in Chemistry 10, 818974, 2022.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import IDLEMotionCompensator
    >>> from skhyper.datasets import make_video
    >>> image = make_video(1, random_state=0).video[0].values
    >>> idle = IDLEMotionCompensator().fit(image[2:, 3:])
    >>> np.median(idle.flow(image[:-2, :-3]), axis=(0, 1)).round(1).tolist()
    [2.0, 3.0]
    """

    flow_: Floats
    intensity_: Floats
    coords_: Coords

    def __init__(
        self,
        reference: int | ArrayLike = -1,
        *,
        holons: ArrayLike | str | None = None,
        method: str = "spectral",
        gray_bands: ArrayLike | None = None,
    ) -> None:
        self.reference = reference
        self.holons = holons
        self.method = method
        self.gray_bands = gray_bands

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: state[name] for name in state if name not in ("_tracker_", "_numbers_")}

    @cached_property
    def _tracker_(self) -> Tracker:
        with single_threaded_blas():
            return Tracker(self.reference_, self._bands_in.good, vars(self).get("gray_bands_"))

    @cached_property
    def _numbers_(self) -> Ints:
        """The holons that are followed, numbered from 0."""
        numbers = np.unique(self.holons_, return_inverse=True)[1]
        return without_specks(numbers.reshape(self.holons_.shape))

    def _read_reference(self, spectra: Spectra) -> Floats:
        if np.ndim(self.reference) == 0:
            n = spectra.n_frames
            index = np.asarray(self.reference).item()
            check_number("reference", index, -n, n - 1, integer=True)
            frame = spectra.frame(index)
        else:
            given = self._as_given(super()._open(self.reference, needs="image"))
            if given.n_frames > 1:
                raise ValueError(f"reference has {given.n_frames} frames; give one, or an index.")
            frame = given.frame()
            check_frames(spectra, frame.shape)
        if min(frame.shape[:2]) < MIN_SIDE:
            raise ValueError(
                f"The frames have the shape {frame.shape[:2]}; motion needs at least {MIN_SIDE} "
                "rows and columns."
            )
        if is_blank(part := good_part(frame, spectra.bands.good)):
            if not valid_pixels(part).any():
                bands = spectra.bands.take(spectra.bands.good)
                cause = Spectra.of(part).with_bands(bands).no_valid_pixels()
                raise ValueError(f"The reference frame cannot be used. {cause}")
            raise ValueError(
                "The reference frame is blank, so there is nothing to follow; choose another with "
                "reference=."
            )
        return np.array(frame)

    def _begin(self, spectra: Spectra) -> None:
        check_choice("method", self.method, ("spectral", "horn-schunck"))
        self.reference_, good = self._read_reference(spectra), spectra.bands.good

        def shown(frame: Floats) -> Floats:
            part = good_part(frame, good)
            return without(part, imaging.fill_pixels(part))

        if self.method == "horn-schunck" and self.gray_bands is not None:
            self.gray_bands_ = nearest_bands(self.gray_bands, spectra.bands)
        elif self.method == "horn-schunck":
            means = np.array(each_frame(spectra, lambda k, frame: mean_spectrum(shown(frame))))
            self.gray_bands_ = np.flatnonzero(good)[steadiest_bands(means, shown(self.reference_))]

        if self.holons is None:
            self.holons_ = np.zeros(self.reference_.shape[:2], int)
        elif isinstance(self.holons, str) and self.holons == "auto":
            frames, tracker = np.arange(spectra.n_frames), self._tracker_
            if np.ndim(self.reference) == 0:
                distances = np.abs(frames - frames[np.asarray(self.reference)])
                frames = np.argsort(distances, kind="stable")[1:]
            probes = (shown(spectra.frame(k[-1])) for k in np.array_split(frames, 3) if len(k))
            pairs = [tracker.features(probe) for probe in probes if not is_blank(probe)]
            self.holons_ = find_holons(tracker.solve, shown(self.reference_), pairs)
        else:
            self.holons_ = _given_holons(self.holons, spectra)

    def _motion(self, frame: Floats) -> Motion:
        return self._tracker_(frame, self._numbers_)

    def _fitted_motion(self, k: int) -> Motion:
        return Motion(self.flow_[k], np.isnan(self.intensity_[k]))

    def _add(self, X: Cube) -> Self:
        first = "flow_" not in vars(self)
        spectra = self._as_given(
            self._start(X, needs="image") if first else super()._open(X, needs="image")
        )
        if first:
            self._begin(spectra)
        check_frames(spectra, self.reference_.shape)
        flows = allocate((spectra.n_frames, *self.holons_.shape, 2), np.float32)
        means, good = allocate((*flows.shape[:-1], 1), spectra.dtype), self._tracker_.good

        def track(k: int, frame: Floats) -> str:
            motion = self._motion(frame)
            flows[k] = motion.flow
            motion.morph(intensity(good_part(frame, good))[..., None], means[k])
            return motion.problem

        warn_of_frames(each_frame(spectra, track))
        self.flow_ = appended(vars(self).get("flow_"), flows)
        self.intensity_ = appended(vars(self).get("intensity_"), means[..., 0])
        self.coords_ = coords_of(spectra, vars(self).get("coords_"))
        self.n_frames_seen_ = len(self.flow_)
        return self

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Take the reference, and estimate the motion of every frame of X."""
        return self._add(X)

    @fitting
    def partial_fit(self, X: Cube, y: Any = None) -> Self:
        """Add frames to `flow_` and to the bilinear models; the first call sets the reference."""
        return self._add(X)

    @staticmethod
    def _as_given(spectra: Spectra) -> Spectra:
        return replace(spectra, cleared=None)  # bad bands steer no motion, but are moved too

    def _open(self, X: Cube, needs: Any = "image") -> Spectra:
        spectra = self._as_given(super()._open(X, needs))
        check_frames(spectra, self.reference_.shape)
        return spectra

    def _track(self, spectra: Spectra, output: str, first: int | None = None) -> Any:
        """Return the "flow", "morph" or "change" of new frames, or of fitted ones from `first`."""
        n_outputs, good = 2 if output == "flow" else spectra.n_bands, self._tracker_.good
        if spectra.is_dask:
            fitted = copy.copy(self)  # a refit before the result is computed must not change it
            return lazy_frames(
                spectra,
                lambda k, x: fitted._track(Spectra.of(x), output, None if first is None else k),
                n_outputs,
            )
        out = allocate((spectra.n_frames, *self.holons_.shape, n_outputs), spectra.dtype)

        def work(k: int, frame: Floats) -> str:
            motion = self._motion(frame) if first is None else self._fitted_motion(first + k)
            if output == "flow":
                out[k] = motion.flow
            else:
                motion.morph(frame, out[k], good)
            if output == "change":
                with np.errstate(invalid="ignore"):
                    out[k] -= self.reference_
                out[k, ~valid_pixels(self._tracker_.reference)] = np.nan
            return motion.problem

        warn_of_frames(each_frame(spectra, work))
        return out.reshape(*spectra.shape, -1)

    def transform(self, X: Cube) -> Cube:
        """Morph frames, fitted or new, back onto the reference; lost pixels are NaN."""
        spectra = self._open(X)
        return spectra.wrap(self._track(spectra, "morph"))

    def fit_transform(self, X: Cube, y: Any = None, **fit_params: Any) -> Cube:
        """Do `fit` and `transform`, with one estimate of the motion for both."""
        spectra = self.fit(X, y, **fit_params)._open(X)
        return spectra.wrap(self._track(spectra, "morph", first=0))

    def flow(self, X: Cube) -> Cube:
        """Return the motion (..., rows, cols, 2) from the reference to each frame, in pixels.

        The frame shows at ``(r + d_row, c + d_col)`` what the reference shows at ``(r, c)``. The
        flow of a pixel that is out of view, hidden or missing is extrapolated from its neighbors.
        """
        spectra = self._open(X)
        return spectra.wrap(self._track(spectra, "flow"), Bands.named(DIRECTIONS))

    def intensity_change(self, X: Cube) -> Cube:
        """Return the morphed frames less the reference: the change that is not motion."""
        spectra = self._open(X)
        return spectra.wrap(self._track(spectra, "change"))

    @property
    def lost_(self) -> Bools:
        """The pixels of the reference that each fitted frame does not show."""
        self._check_fitted()
        return np.asarray(np.isnan(self.intensity_))

    def _bilinear(self, values: Floats, n_components: int, dims: tuple[str, ...]) -> "xr.Dataset":
        check_number("n_components", n_components, 1, integer=True)
        lost = self.lost_
        shown = ~lost.all(axis=(1, 2))
        if n_components > shown.sum():
            raise ValueError(
                f"n_components={n_components} exceeds the {shown.sum()} frames that are fitted "
                "and not blank; choose fewer, or fit more frames."
            )
        kept = ~lost[shown].any(axis=0) & valid_pixels(self._tracker_.reference)
        if not kept.any():
            raise ValueError("No pixel is in view in every frame; fit a shorter run of frames.")
        table = values[shown][:, kept]
        scores = np.full((len(values), n_components), np.nan)
        loadings = np.full((n_components, *values.shape[1:]), np.nan)
        scores[shown], found, shares = bilinear(table.reshape(len(table), -1), n_components)
        loadings[:, kept] = found.reshape(n_components, *table.shape[1:])
        maps = placed(labeled(loadings, ("component", *dims)), self.coords_)
        return model_dataset(scores, maps, shares, self.coords_)

    def motion_model(self, n_components: int = 2, *, direction: str = "both") -> "xr.Dataset":
        """Return the bilinear model of the fitted flows, over the pixels that are never lost.

        `direction` is "both", "row" or "col". The Dataset holds ``scores`` (frame, component),
        ``loadings`` (component, row, col, and for both directions band) and
        ``explained_variance_ratio``. Nothing is centered, so the reference has the score 0.
        """
        self._check_fitted()
        check_choice("direction", direction, ("both", "row", "col"))
        if direction == "both":
            model = self._bilinear(self.flow_, n_components, ("row", "col", "band"))
            return model.assign_coords(band=list(DIRECTIONS))
        part = self.flow_[..., DIRECTIONS.index(f"d_{direction}")]
        return self._bilinear(part, n_components, ("row", "col"))

    def intensity_model(self, n_components: int = 2) -> "xr.Dataset":
        """Return the same model as `motion_model` of the change in `intensity_`."""
        self._check_fitted()
        change = self.intensity_ - intensity(self._tracker_.reference)
        return self._bilinear(change, n_components, ("row", "col"))
