"""Features of each pixel and of its surroundings at several sizes, for any classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skhyper._core import (
    Affine,
    Bands,
    Covariance,
    Floats,
    Moments,
    SpatialTransformer,
    Spectra,
    Stage,
    check_number,
    map_pixels,
    valid_pixels,
)
from skhyper.decomposition import NAPCA

from ._domain_transform import N_GUIDES
from ._edge_preserving import sample_crosses, typical_step
from ._feature_groups import GROUPS, PIXELWISE, Groups, Shape, blur, group_reach, group_width

_PATCH_SIDE, _MOST_PATCHES = 32, 64
_SAMPLED_PIXELS = 4096


def sample_patches(image: Spectra, most: int) -> Floats:
    """Return some squares of an image that hold valid pixels, with NaN beyond its edges."""
    n_rows, n_cols = image.shape[-2:]
    lines, cols = np.divmod(image.sample(16 * most)[1], n_cols)
    corners = (lines - lines % n_rows % _PATCH_SIDE) * n_cols + cols - cols % _PATCH_SIDE
    corners = np.unique(corners)
    corners = corners[Spectra.spread(len(corners), most), None, None]
    down, across = np.indices((_PATCH_SIDE, _PATCH_SIDE))
    inside = (corners // n_cols % n_rows + down < n_rows) & (corners % n_cols + across < n_cols)
    pixels = np.where(inside, corners + down * n_cols + across, corners)
    patches = image.take(pixels.ravel()).reshape(*pixels.shape, image.n_bands)
    patches[~inside] = np.nan
    return patches


def principal_axes(pixels: Floats, n_axes: int) -> tuple[Floats, Floats]:
    """Return the matrix and offset that give the principal components of standardized bands."""
    moments = Moments.of_table(pixels)
    factors = moments.standardizer()
    correlations = Covariance(moments.covariance * np.outer(factors, factors), eps=moments.eps)
    vectors = Covariance.fix_signs(correlations.spectrum()[1].T[:n_axes]).T
    matrix = np.pad(factors[:, None] * vectors, ((0, 0), (0, n_axes - vectors.shape[1])))
    return matrix, -moments.mean @ matrix


class MultiscaleFeatures(SpatialTransformer):
    """Describe each pixel by its spectrum and by its surroundings at several sizes.

    Put it in front of a classifier such as ``SVC(C=10)``, with no scaler between them. It learns
    from a sample of the images and uses no labels. Where classes change from pixel to pixel, plain
    spectra do as well or better; `SpectralSpatialClassifier` finds that out by itself.

    The output's bands are named by group, as in ``near0``. All but the first two groups are made
    from `NAPCA` scores, each divided by the root of its standard deviation. Gaussians are
    approximated, in float32.

    ============ ===========================================================================
    spectra      Principal components of the standardized bands.
    shape        The same of the root of each band's share of the spectrum; free of shade.
    near, wide   The scores under Gaussians of 1 and 3 pixels.
    small, large The scores under `EdgePreservingFilter` (5, 2) and (20, 4).
    flat         ``near`` under that filter (20, 2), which then fills a field up to its edge.
    texture      The log of the local variance of 5 scores.
    profile      Openings and closings of 3 scores by squares of 3, 7 and 13 pixels.
    ============ ===========================================================================

    Parameters
    ----------
    n_components : int, default=20
        The most features in a group; fewer where the rank of X is lower.
    scale : float, default=1.0
        A factor on all sizes in pixels. Raise it for finer pixels or larger regions.
    spatial_weight : float, default=0.5
        The share of the output's variance, from 0 to 1, in the groups that look at other pixels.
        Lower it where classes change from pixel to pixel. Trees do not heed it.
    groups : sequence of str, optional
        The groups to give, in this order; by default all.

    Attributes
    ----------
    n_components_ : int
        The number of scores.
    projections_ : dict
        The matrix and offset that give the scores and the first two groups.
    steps_ : dict
        The median distance between neighbors, from which the filters know an edge.
    variances_ : dict
        The total variance of each group before it is weighted.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import MultiscaleFeatures
    >>> image = np.random.default_rng(0).random((30, 30, 8))
    >>> features = MultiscaleFeatures(2, groups=["shape", "flat"]).fit(image)
    >>> features.transform(image).shape, features.get_feature_names_out().tolist()
    ((30, 30, 4), ['shape0', 'shape1', 'flat0', 'flat1'])
    """

    _small_algebra = True
    _shape = Shape

    def __init__(
        self,
        n_components: int = 20,
        *,
        scale: float = 1.0,
        spatial_weight: float = 0.5,
        groups: Sequence[str] | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.spatial_weight = spatial_weight
        self.groups = groups

    @property
    def _names(self) -> list[str]:
        return list(GROUPS if self.groups is None else self.groups)

    @property
    def reach(self) -> int:
        """How many pixels away a value can still change the output."""
        return max(group_reach(name, self.scale) for name in self._names)

    def _check_params(self) -> None:
        check_number("n_components", self.n_components, 1, integer=True)
        check_number("scale", self.scale, 0.2, 100)
        check_number("spatial_weight", self.spatial_weight, 0, 1)
        names = self._names if self.groups is None or np.ndim(self.groups) == 1 else []
        if not 0 < len(names) == len(set(names) & set(GROUPS)):
            raise ValueError(
                f"groups={self.groups!r} is invalid; list some of {', '.join(GROUPS)}, each once."
            )

    def _patches(self, spectra: Spectra) -> Floats:
        n_images, images = self._images(spectra)
        chosen = Spectra.spread(n_images, _MOST_PATCHES)
        most = _MOST_PATCHES // len(chosen)
        parts = [sample_patches(one, most) for k, one in enumerate(images) if k in chosen]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def learn(self, spectra: Spectra, y: Any) -> None:
        patches = self._patches(spectra)
        if not valid_pixels(patches).any():
            raise spectra.no_valid_pixels()
        pixels = (sample := Spectra.of(patches)).sample(4 * _SAMPLED_PIXELS)[0]
        if not np.ptp(pixels, axis=0).any():
            raise ValueError("All pixels of X have the same spectrum, so it has no features.")
        napca = NAPCA().fit(patches)
        size = self.n_components_ = min(self.n_components, napca.n_components_)
        # Halfway to equal variances: faint components count, but for less than strong ones.
        axes = napca.components_[:size].T / napca.eigenvalues_[:size] ** 0.25
        self.projections_ = {
            "scores": (axes, -napca.mean_ @ axes),
            "spectra": principal_axes(pixels, size),
            "shape": principal_axes(map_pixels(Spectra.of(pixels), Shape(len(axes))), size),
        }
        guides = map_pixels(sample, Affine.centered(napca.mean_, axes[:, :N_GUIDES]))
        images = {"scores": guides, "near": np.array([blur(one, self.scale) for one in guides])}
        self.steps_ = {
            name: typical_step(sample_crosses(Spectra.of(image), _SAMPLED_PIXELS))
            for name, image in images.items()
        }
        groups = self._groups(GROUPS)
        some = groups.read(Spectra.of(patches[Spectra.spread(len(patches), _MOST_PATCHES // 4)]))
        features = np.concatenate([groups.compute(one) for one in some])
        variances = features[valid_pixels(features)].var(axis=0, dtype=np.float64)
        self.variances_ = {name: float(variances[at].sum()) for name, at in groups.columns.items()}

    def _groups(self, names: Sequence[str], factors: Floats | None = None) -> Groups:
        """Return the stage for some groups; unweighted unless there are `factors`."""
        return Groups(names, self.projections_, self.steps_, float(self.scale), factors)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        names = self._names
        spatial = np.array([name not in PIXELWISE for name in names])
        shares = np.where(spatial, self.spatial_weight, 1 - self.spatial_weight)
        shares = shares if spatial.any() and not spatial.all() else np.ones(len(names))
        shares = shares / np.where(spatial, spatial.sum(), (~spatial).sum())
        variances = [self.variances_[name] or np.inf for name in names]
        widths = [group_width(name, self.n_components_) for name in names]
        return self._groups(names, np.repeat(np.sqrt(shares / variances), widths))

    def output_bands(self, bands: Bands) -> Bands:
        size = self.n_components_
        return Bands.named(
            f"{name}{k}" for name in self._names for k in range(group_width(name, size))
        )

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"n_components": range(5, 41), "scale": (0.5, 3, "log"), "spatial_weight": (0, 1)}
