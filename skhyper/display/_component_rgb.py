"""Colors from the leading components of a projector."""

from bisect import bisect
from typing import Any, Literal

import numpy as np
from skimage.color import rgb2lab
from sklearn.base import clone
from sklearn.utils import Tags, get_tags

from skhyper._core import (
    Affine,
    Chain,
    Covariance,
    Floats,
    Labels,
    Legend,
    Moments,
    Pick,
    PixelClassifier,
    PixelTransformer,
    Plan,
    Spectra,
    SpectralEstimator,
    Stage,
    check_choice,
    map_pixels,
)
from skhyper.pipeline import CompiledPipeline

from ._classes import PerClass, colors_of, given_legend, sample_classes
from ._color import Encode
from ._mapping import RGBMapping, fit_limits, sample_pixels, stretch

# The directions of components 1, 2 and 3 in (L*, a*, b*). The first follows the long diagonal of
# the sRGB gamut, from dark blue to light yellow, where there is far more room than along L*.
_LAB_AXES = np.array(
    [[0.5, -0.1504, 0.8529], [0.6124, -0.6350, -0.4710], [-0.6124, -0.7578, 0.2254]]
)
_LAB_CENTER = np.array([52.0, 8.0, 5.0])
_GAMUT_ERROR = 0.1  # how far clipping may move colors (RMS), as a share of their spread


def without_outliers(pixels: Floats) -> Floats:
    """Drop the few hot or glinting pixels, each of which would become a component of its own."""
    shifted = pixels - np.median(pixels[:: len(pixels) // 64 + 1], axis=0)
    squares = np.einsum("ij,ij->i", shifted, shifted)
    limit = 16 * np.percentile(squares, 99.8)
    return pixels[squares <= limit] if 0 < limit < squares.max() else pixels


def brightness_signs(scores: Floats, pixels: Floats) -> Floats:
    """Return -1 for the scores that fall as spectra get brighter, and 1 for the others."""
    brightness = pixels.mean(axis=1, dtype=np.float64)
    brightness -= brightness.mean()
    if brightness.std() <= 1e-5 * np.abs(pixels[0]).max():  # as after SNV
        return np.ones(scores.shape[1])
    return np.where(brightness @ (scores - scores.mean(axis=0)) < 0, -1.0, 1.0)


def lab_placement(scores: Floats) -> Affine:
    """Return the rigid map into CIELAB with the largest scale that the sRGB gamut can hold."""
    low, high = fit_limits(scores, "channel")
    middle, widest = (low + high) / 2, (high - low).max()
    if not widest > 0:
        return Affine(np.zeros((3, 3)), [_LAB_CENTER[0], 0, 0])
    # Far outliers are clipped at any scale, and must not shrink everything else.
    unit = np.clip((scores[Spectra.spread(len(scores), 1024)] - middle) / widest, -1, 1)
    unit = unit @ _LAB_AXES
    tolerance = _GAMUT_ERROR**2 * unit.var(axis=0).sum()

    def too_large(span: int) -> bool:
        lab = unit * span + _LAB_CENTER
        shown = rgb2lab(map_pixels(Spectra.of(lab), Encode("lab")))
        return bool(((shown - lab) ** 2).sum(axis=1).mean() > tolerance * span**2)

    fits = 40 + 2 * bisect(range(42, 168, 2), False, key=too_large)
    return Affine.centered(middle, _LAB_AXES * fits / widest, _LAB_CENTER)


def placement(scores: Floats, pixels: Floats, space: str) -> Affine:
    """Return the map from the scores of `pixels` to the coordinates of `space`."""
    pick = np.eye(scores.shape[1], 3)
    pick *= brightness_signs(scores @ pick, pixels)
    leading = scores @ pick
    if space == "lab":
        place = lab_placement(leading)
    else:
        limits = fit_limits(leading, "channel")
        if space == "rgb-joint":
            limits = limits.mean(axis=0) + np.ptp(limits, axis=0).max() * np.c_[[-0.5, 0.5]]
        place = stretch(limits)
    return Affine(pick @ place.matrix, place.offset)


class ComponentRGB(RGBMapping):
    """Show the first three components of a projector, so that colors differ as spectra do.

    Parameters
    ----------
    projector : transformer, optional
        `NAPCA`, `INAPCA`, `CLDA`, scikit-learn's ``LinearDiscriminantAnalysis`` or any other
        transformer; a clone of it is fitted. By default PCA of the bands that are not flagged bad.
    space : {"lab", "rgb", "rgb-joint"}, default="lab"
        ``"lab"`` turns the components into CIELAB with one scale, and so keeps distances.
        ``"rgb"`` is the classic display, in which they are red, green and blue, each stretched from
        its 2nd to its 98th percentile: more contrast, and weak components exaggerated.
        ``"rgb-joint"`` stretches all three as much as the widest.
    class_colors : list, dict or DataArray, optional
        As in `plot_map`; only for `CLDA`.

    Attributes
    ----------
    projector_ : transformer or None
        The fitted projector.
    mean_, components_ : ndarray of shape (n_bands,) and (3, n_bands)
        The center and axes of the default PCA, 0 past the rank of X; only without a projector.
    placement_, offset_ : ndarray of shape (n_scores, 3) and (3,)
        A pixel lies at ``scores @ placement_ + offset_`` in CIELAB or sRGB.

    Notes
    -----
    The default PCA and the color scale come from 4096 pixels spread over X; the PCA leaves out
    those that lie four times farther from the median than 99.8% of them do. A projector of skhyper
    is fitted on all of X; another on that sample, or with `y` on up to 65536 labeled pixels.
    `CLDA` has one output for each class, so it mixes the class colors: by class probability in
    CIELAB, or by its outputs in RGB, which is noisy where classes are alike.

    In CIELAB the first component runs from dark blue to light yellow, and the scale is the largest
    at which clipping to the sRGB gamut moves colors by a tenth of their spread.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.display import ComponentRGB, display_quality
    >>> rng = np.random.default_rng(0)
    >>> image = rng.random((20, 20, 3)) @ rng.random((3, 50))
    >>> rgb = ComponentRGB().fit_transform(image)
    >>> rgb.shape, display_quality(image, rgb)["distance_correlation"] > 0.98
    ((20, 20, 3), True)
    """

    _vouches_for_parts = True

    def __init__(
        self,
        projector: Any = None,
        *,
        space: Literal["lab", "rgb", "rgb-joint"] = "lab",
        class_colors: PerClass = None,
    ) -> None:
        self.projector = projector
        self.space = space
        self.class_colors = class_colors

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        if self.projector is not None:
            tags.target_tags.required = get_tags(self.projector).target_tags.required
        return tags

    def _check_params(self) -> None:
        check_choice("space", self.space, ("lab", "rgb", "rgb-joint"))
        given = self.projector
        whole = isinstance(given, SpectralEstimator) and (
            given._is_spatial or not isinstance(given, PixelTransformer)
        )
        if given is not None and (whole or not hasattr(given, "transform")):
            raise TypeError(
                f"projector={given!r} is no transformer of single pixels; give one such as "
                "NAPCA(), and apply spatial steps to X first."
            )

    def learn(self, spectra: Spectra, y: Any) -> None:
        pixels = sample_pixels(spectra)
        self.projector_: Any = None
        if self.projector is None:
            pixels = without_outliers(pixels)
            moments = Moments.of_table(pixels)
            axes = Covariance.fix_signs(moments.total().spectrum(leading=3)[1].T)
            self.mean_, self.components_ = moments.mean, np.pad(axes, [(0, 3 - len(axes)), (0, 0)])
            scores = Affine.centered(self.mean_, self.components_.T).apply(pixels)
        else:
            self.projector_ = self._fitted_projector(spectra, pixels, y)
            self._project(plan := Plan(Spectra.of(spectra.bands.label(pixels))))
            scores = plan.at(np.arange(len(pixels)))
        if isinstance(self.projector_, PixelClassifier):
            given = given_legend(None, self.class_colors)
            palette = colors_of(self.projector_.classes_, Legend.of(self.legend_), given)
            place = Affine(rgb2lab(palette) if self.space == "lab" else palette)
        else:
            place = placement(scores, pixels, self.space)
        self.placement_, self.offset_ = place.matrix, place.offset

    def _fitted_projector(self, spectra: Spectra, pixels: Floats, y: Any) -> Any:
        projector = clone(self.projector)
        if isinstance(projector, PixelTransformer):
            return projector.fit(spectra.source, y)
        if y is not None:
            pixels, codes, classes = sample_classes(spectra, Labels.for_fit(y, spectra, self))
            y = classes[codes]
        table = pixels.copy()  # a stock transformer may work in place
        return projector.fit(
            spectra.bands.label(table) if hasattr(projector, "steps") else table, y
        )

    def _project(self, plan: Plan) -> None:
        """Add the projector to a plan; bad bands reach it as 0, as they did in `fit`."""
        if not (used := self.used_bands_).all():
            back = Affine.spreading(np.flatnonzero(used), len(used))
            plan.add(Chain([Pick(used), back]), plan.bands)
        mixes = isinstance(self.projector_, PixelClassifier) and self.space == "lab"
        method = "predict_proba" if mixes else "transform"
        if not CompiledPipeline(self.projector_)._extend(plan, method, vouched=True):
            raise ValueError("projector holds a step that needs more than one pixel at a time.")

    def _colors(self) -> list[Stage]:
        encode = Encode("lab" if self.space == "lab" else "srgb")
        return [Affine(self.placement_, self.offset_), encode]

    def stage(self, method: str) -> Stage | None:
        if method != "transform" or self.projector_ is not None:
            return None
        return Chain([Affine.centered(self.mean_, self.components_.T), *self._colors()])

    def _extend(self, plan: Plan, method: str) -> bool:
        if method != "transform" or self.projector_ is None:
            return super()._extend(plan, method)
        self._check_bands(plan.bands, None if plan.stages else plan.spectra.source)
        self._project(plan)
        plan.add(Chain(self._colors()), self.output_bands(plan.bands))
        return True
