"""Noise-adjusted principal components, also known as the minimum noise fraction."""

from typing import Any, ClassVar

import numpy as np

from skhyper._core import (
    Affine,
    Bands,
    Covariance,
    Cube,
    Floats,
    Ints,
    Moments,
    MomentsEstimator,
    PixelTransformer,
    Spectra,
    Stage,
    TooFewPixels,
    check_choice,
    check_number,
    warn,
)

from ._noise import (
    differences_around,
    join,
    moments_and_differences,
    regression_noise,
    spatial_noise,
)

# With fewer pairs, chance alone makes some directions look several times quieter than they are.
_TABLE_PAIRS_PER_RANK = 4
_USUAL_COMPONENTS = 20


def noise_adjusted(values: Floats, vectors: Floats, noise: Any) -> tuple[Floats, Floats]:
    """Solve ``C w = lambda N w`` in the subspace of C, from its spectrum; N is never inverted.

    N is a `Covariance` or the variance of each band. Returns lambda, descending, and the columns w
    with ``W' N W = I``.
    """
    whitener = vectors / np.sqrt(values)
    product = noise.times(whitener) if isinstance(noise, Covariance) else noise[:, None] * whitener
    fractions, rotation = np.linalg.eigh(whitener.T @ product)
    # The floor is relative where the noise is in other units than the data, as the identity is.
    fractions = np.maximum(fractions, 1e-12 * min(1.0, fractions[-1]) or 1e-12)
    return 1 / fractions, whitener @ rotation / np.sqrt(fractions)


def _given_noise(noise: Any, n_bands: int) -> Floats:
    matrix = np.array(noise, dtype=np.float64)
    if matrix.shape == (n_bands,):
        matrix = np.diag(matrix)
    if matrix.shape != (n_bands, n_bands):
        raise ValueError(
            f"noise has the shape {matrix.shape}; give {n_bands} variances or a covariance of "
            f"shape ({n_bands}, {n_bands})."
        )
    scale = np.abs(matrix).max()
    if not (
        0 < scale < np.inf
        and np.abs(matrix - matrix.T).max() <= 1e-5 * scale
        and np.linalg.eigvalsh(matrix)[0] >= -1e-5 * scale
    ):
        raise ValueError("noise must be finite, symmetric, not all 0, with no negative variance.")
    return matrix


class NAPCA(MomentsEstimator, PixelTransformer):
    """Noise-adjusted PCA, or Green's MNF: components in the order of signal to noise.

    Parameters
    ----------
    n_components : int, optional
        Components to keep; by default as many as the rank of X.
    noise : {"auto", "spatial", "regression"} or array-like, default="auto"
        "spatial" takes the noise from differences between neighboring pixels, which a table gives
        through its ``row`` and ``col``, or, if it has fewer pixels than bands, through the images
        that it remembers. "regression" takes what the other bands cannot predict of each band,
        which is too little after spectral smoothing. "auto" is spatial where there are enough
        neighbors. An array gives the covariance, or the variance of each band.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_bands)
        The filters; scores are ``(x - mean_) @ components_.T`` and have noise of variance 1.
    patterns_ : ndarray of shape (n_components, n_bands)
        The spectrum that each score stands for; x is about ``mean_ + scores @ patterns_``.
    eigenvalues_ : ndarray of shape (n_components,)
        The variance of each score: its signal-to-noise ratio plus 1.
    mean_ : ndarray of shape (n_bands,)
        The mean spectrum.
    noise_variances_ : ndarray of shape (n_bands,)
        The variance of the noise; ``noise_covariance_`` gives the full matrix.
    noise_method_ : {"spatial", "regression", "given", "identity"}
        Where it came from. With the identity, this is PCA.
    n_components_, rank_, n_samples_seen_ : int
        The number of components, the rank of X, and the number of valid pixels.

    Notes
    -----
    ``C w = lambda N w`` is solved within the subspace of the data, so singular input, as from
    EMSC, SNV or derivatives, needs no care. Of a large image, every few lines give the noise.

    Examples
    --------
    The first band is a quiet ramp, the second loud noise:

    >>> import numpy as np
    >>> from skhyper import NAPCA
    >>> noise = np.random.default_rng(0).normal(size=(40, 40, 2)) * [0.01, 10]
    >>> image = noise + np.linspace(0, 1, 40)[:, None] * [1, 0]
    >>> int(np.abs(NAPCA(1).fit(image).components_).argmax())
    0
    """

    _solved: ClassVar[tuple[str, ...]] = (
        *("rank_", "mean_", "noise_method_", "noise_variances_", "eigenvalues_"),
        *("n_components_", "components_", "patterns_"),
    )

    def __init__(self, n_components: int | None = None, *, noise: Any = "auto") -> None:
        self.n_components = n_components
        self.noise = noise

    def _check_params(self) -> None:
        if self.n_components is not None:
            check_number("n_components", self.n_components, 1, integer=True)
        if isinstance(self.noise, str) or self.noise is None:
            check_choice("noise", self.noise, ("auto", "spatial", "regression"))

    def _measure(
        self, spectra: Spectra, codes: Ints | None, n_classes: int, weights: Floats | None
    ) -> Moments:
        if self.n_components is not None and self.n_components > spectra.n_bands:
            raise ValueError(
                f"n_components={self.n_components} exceeds the {spectra.n_bands} bands of X "
                f"(n_features={spectra.n_bands}); choose at most {spectra.n_bands}."
            )
        if not isinstance(self.noise, str) or self.noise == "regression":
            return super()._measure(spectra, codes, n_classes, weights)
        moments, differences = moments_and_differences(spectra, codes, n_classes, weights)
        if spectra.is_table and moments.n_pixels <= spectra.n_bands + 1:  # too few to show noise
            differences = differences_around(spectra) or differences
        differences = join(self._differences, differences)
        self.differences_ = differences and differences.state()
        return moments

    @property
    def _differences(self) -> Moments | None:
        state = vars(self).get("differences_")
        return Moments.from_state(state) if state else None

    @property
    def noise_covariance_(self) -> Floats:
        """The covariance of the noise, of shape ``(n_bands, n_bands)``."""
        if self.noise_method_ == "given":
            return _given_noise(self.noise, self.n_features_in_)
        differences = self._differences if self.noise_method_ == "spatial" else None
        return spatial_noise(differences).matrix if differences else np.diag(self.noise_variances_)

    def _noise(self, moments: Moments, values: Floats, vectors: Floats) -> tuple[str, Any]:
        n_bands, rank = vectors.shape
        if not isinstance(self.noise, str):
            return "given", Covariance(_given_noise(self.noise, n_bands))
        if self.noise != "regression":
            differences = self._differences
            n_pairs = differences.n_pixels if differences else 0
            wary = self.noise == "auto" and self.ndim_in_ == 2
            if differences and n_pairs > rank * (_TABLE_PAIRS_PER_RANK if wary else 1):
                return "spatial", spatial_noise(differences)
            if self.noise == "spatial":
                raise TooFewPixels(
                    f"noise='spatial' needs more than {rank} pairs of neighboring pixels and X has "
                    f"{n_pairs}. Pass an image or a table from labeled_pixels, or use noise='auto'."
                )
        variances = regression_noise(count := max(moments.count, moments.n_pixels), values, vectors)
        if variances is not None:
            return "regression", variances
        few = count <= rank + 1
        cause = f"{moments.n_pixels} pixels are too few" if few else "the bands are uncorrelated"
        warn(
            f"The noise cannot be estimated, because {cause}; it is taken as equal in all bands, "
            "which gives PCA. Fit on the image, or pass noise=.",
        )
        return "identity", np.ones(n_bands)

    def _adjust(
        self, moments: Moments, ratios: Floats, filters: Floats, spectra: Spectra | None
    ) -> tuple[Floats, Floats]:
        """Let a subclass replace the full solution."""
        return ratios, filters

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        covariance = moments.total()
        values, vectors = covariance.spectrum(to_invert=True)
        self.rank_ = len(values)
        if self.rank_ < (self.n_components or 1):
            raise TooFewPixels(
                f"n_components={self.n_components} exceeds the rank of X, {self.rank_} "
                f"(n_samples={moments.n_pixels} valid pixels). Choose fewer, or give more pixels; "
                "constant or repeated bands, EMSC, SNV and derivatives all lower the rank."
            )
        self.mean_ = moments.mean
        self.noise_method_, noise = self._noise(moments, values, vectors)
        self.noise_variances_ = noise.diagonal.copy() if isinstance(noise, Covariance) else noise
        ratios, filters = self._adjust(moments, *noise_adjusted(values, vectors, noise), spectra)
        self.eigenvalues_ = ratios[: self.n_components]
        self.n_components_ = len(self.eigenvalues_)
        self.components_ = Covariance.fix_signs(filters[:, : self.n_components].T)
        self.patterns_ = (covariance.times(self.components_.T) / self.eigenvalues_).T

    def stage(self, method: str) -> Stage | None:
        return Affine.centered(self.mean_, self.components_.T) if method == "transform" else None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        most = self.n_components or max(_USUAL_COMPONENTS, n_outputs)
        return {"n_components": range(min(max(n_outputs, 2), most), most + 1)}

    def output_bands(self, bands: Bands) -> Bands:
        prefix = type(self).__name__.lower()
        return Bands.named(f"{prefix}{k}" for k in range(self.n_components_))

    def inverse_transform(self, X: Cube) -> Cube:
        """Rebuild spectra from scores; with few components this removes noise.

        Parameters
        ----------
        X : array-like of shape (..., n_components)
            Scores, as from `transform`.

        Returns
        -------
        array-like of shape (..., n_bands)
            In the container of X, with the wavelengths seen in `fit`.
        """
        self._check_fitted()
        return self._rebuild(X, Affine(self.patterns_, self.mean_), self.n_components_)
