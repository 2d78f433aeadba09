"""Smoothing within the regions of an image and not across their edges."""

from typing import Any, Literal

import numpy as np

from skhyper._core import (
    Affine,
    Covariance,
    Floats,
    Moments,
    Spatial,
    SpatialTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
    valid_pixels,
    warn,
)

from ._domain_transform import N_GUIDES, domain_transform_filter, reach

_SAMPLED_PIXELS = 2048


def sample_crosses(spectra: Spectra, size: int) -> Floats:
    """Return some valid pixels with their four neighbors, as (5, n, n_bands); NaN for none."""
    n_rows, n_cols = spectra.shape[-2:]
    centers = spectra.spread(spectra.n_pixels, size)
    for _ in range(2):
        rows, cols = centers // n_cols % n_rows, centers % n_cols
        inside = np.array([cols >= 0, cols > 0, cols < n_cols - 1, rows > 0, rows < n_rows - 1])
        positions = centers + inside * np.array([0, -1, 1, -n_cols, n_cols])[:, None]
        values = spectra.take(positions.ravel()).reshape(5, len(centers), spectra.n_bands)
        valid = inside & valid_pixels(values)
        values[~valid] = np.nan
        if valid[0].sum() >= min(size // 8, len(centers)):
            break
        centers = spectra.sample(size)[1]  # most are missing, so the valid ones are looked for
    return values if valid[0].all() else values[:, valid[0]]


class _Smooth(Spatial):
    def __init__(self, axes: Floats, sigma: float, stretch: float, detail: float) -> None:
        self.options = {"axes": axes, "sigma": sigma, "stretch": stretch, "detail": detail}
        self.n_outputs, self.reach = axes.shape[1], reach(sigma)

    def bind(self, window: Spectra, first: int) -> Stage:
        return self.stored(domain_transform_filter(window.frame(), **self.options), first)  # type: ignore[arg-type]


def _lengths(differences: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...k,...k->...", differences, differences)))


def _median(values: Floats) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0


def typical_step(guide: Floats) -> float:
    """Return the median distance between neighbors, from the guide values of `sample_crosses`.

    A pixel counts only where it differs from its neighbors on both sides. That leaves out padding
    and saturated areas, which have no noise, and the edges of an image that has none at all.
    """
    steps = _lengths(guide[1:] - guide[0]).reshape(2, 2, -1)
    differs = steps > 1e-12 * np.abs(guide[0]).max()
    return _median(steps[differs & differs[:, ::-1]])


def texture(guide: Floats, step: float) -> float:
    """Return 0 where neighbors differ by noise alone, rising to 1 where they differ by structure.

    Noise is as large across two pixels as across one `step`, and structure is larger.
    """
    across_two = _lengths(guide[1::2] - guide[2::2])
    ratio = _median(across_two[across_two > 0]) / step if step else 0.0
    return float(np.interp(ratio, [1.05, 1.2], [0, 1]))


def automatic_range(contrast: float, textured: float) -> float:
    """Return 4 for a scene that stands up to 5 steps above its noise, and less for a clean one.

    A classifier gains little from smoothing a clean scene, and loses its fine structure. So the
    value falls to 1 where the steps are noise, and faster, to 0.5, where they are structure.
    """
    plain = float(np.clip(100 / max(contrast, 1) ** 2, 1, 4))
    return plain + textured * (max(plain**2 / 4, 0.5) - plain)


class EdgePreservingFilter(SpatialTransformer):
    """Average each pixel with the similar ones around it, and stop at edges.

    This is Gastal and Oliveira's domain transform, guided by the image's three leading principal
    components. All bands get the same weights, so the output is a mixture of real spectra.
    Frames of a video are filtered one by one, and a table from `labeled_pixels` within its images.

    Parameters
    ----------
    sigma_space : float, default=20.0
        Standard deviation, in pixels, of the smoothing in a perfectly even region. Noise and
        texture shorten it. No pixel has an effect beyond about 2.7 times this distance.
    sigma_range : float or "auto", default="auto"
        The difference between neighbors that counts as an edge, as a multiple of the median
        difference, and so free of the data's units. Higher values smooth more. ``"auto"`` gives
        from 4 for a noisy scene down to 1 for a clean one, or 0.5 if that has fine structure.
    detail : float, default=0.1
        The share of each pixel's own departure from the smooth image that is kept, from 0 to 1.

    Attributes
    ----------
    components_ : ndarray of shape (3, n_bands)
        The axes of the guide; rows beyond the rank of the data are zero.
    noise_ : float
        The median distance between neighbors in the guide, in the units of X.
    sigma_range_ : float
        The value in use.

    Notes
    -----
    Along a row or column, neighbors whose guides differ by ``d`` are placed
    ``1 + sigma_space * (d / (sigma_range * noise_))**2`` apart, and a box filter runs over those
    places; three such rounds, with halving boxes, alternate between rows and columns. The paper
    has ``d`` to the first power; the square lets noise pass and makes edges harder. A missing pixel
    stays missing and acts as an edge.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import EdgePreservingFilter
    >>> truth = np.zeros((40, 40, 3))
    >>> truth[:, 20:] = 10
    >>> noisy = truth + np.random.default_rng(0).normal(size=truth.shape)
    >>> smooth = EdgePreservingFilter().fit_transform(noisy)
    >>> print(f"{np.std(noisy - truth):.1f} {np.std(smooth - truth):.1f}")
    1.0 0.1
    """

    _small_algebra = True

    def __init__(
        self,
        sigma_space: float = 20.0,
        sigma_range: float | Literal["auto"] = "auto",
        *,
        detail: float = 0.1,
    ) -> None:
        self.sigma_space = sigma_space
        self.sigma_range = sigma_range
        self.detail = detail

    @property
    def reach(self) -> int:
        """How many pixels away a value can still change the output."""
        return reach(self.sigma_space)

    def _check_params(self) -> None:
        check_number("sigma_space", self.sigma_space, 0, 1e6, above=True)
        check_number("detail", self.detail, 0, 1)
        if isinstance(self.sigma_range, str):
            check_choice("sigma_range", self.sigma_range, ["auto"])
        else:
            check_number("sigma_range", self.sigma_range, 1e-6, 1e6)

    def learn(self, spectra: Spectra, y: Any) -> None:
        n_images, images = self._images(spectra)
        size = max(_SAMPLED_PIXELS // n_images, 64)
        parts = [sample_crosses(image, size) for image in images]
        crosses = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        if not crosses.size:
            raise spectra.no_valid_pixels()
        variances, vectors = Moments.of_table(crosses[0], eps=spectra.eps).total().spectrum()
        self.components_ = np.zeros((N_GUIDES, spectra.n_bands))
        self.components_[: len(variances)] = Covariance.fix_signs(vectors.T[:N_GUIDES])
        guide = Affine(self.components_.T).apply(crosses.reshape(-1, spectra.n_bands))
        guide = guide.reshape(5, -1, N_GUIDES)
        self.noise_ = typical_step(guide)
        if not self.noise_ and len(variances):
            warn(
                "X shows no noise from pixel to pixel, so every difference counts as an edge and "
                "nothing is smoothed. If X was enlarged by repeating pixels, filter it first.",
            )
        spread = np.sqrt(variances[:N_GUIDES].sum())
        automatic = automatic_range(
            spread / self.noise_ if self.noise_ else np.inf, texture(guide, self.noise_)
        )
        self.sigma_range_ = automatic if self.sigma_range == "auto" else float(self.sigma_range)

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        edge, sigma = self.sigma_range_ * self.noise_, float(self.sigma_space)
        axes = self.components_ / (edge or 1)
        return _Smooth(axes, sigma, sigma if edge else np.inf, float(self.detail))

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"sigma_space": (2, 50, "log"), "sigma_range": (0.5, 8, "log"), "detail": (0, 0.5)}
