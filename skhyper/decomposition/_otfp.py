"""On-the-fly processing: principal components of an endless stream, less its outliers."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Array,
    Bands,
    Cube,
    Floats,
    Ints,
    MomentsEstimator,
    PixelTransformer,
    Spectra,
    Stage,
    TooFewPixels,
    check_number,
)

from ._otfp_stream import Stream
from ._subspace import Rule, Subspace


def _checked_weights(weights: ArrayLike | None, bands: Bands) -> Floats:
    if weights is None:
        return np.ones(bands.n)
    table = Spectra.given("weights", weights, bands)
    if len(table) != 1 or not (table > 0).all():
        raise ValueError(
            f"weights must be one positive number for each of the {bands.n} bands, since the "
            "reconstruction divides by them; drop a band with BandSelector."
        )
    return np.asarray(table[0])


class OTFPTransformer(MomentsEstimator, PixelTransformer):
    """Learn principal components from a stream of spectra and keep its outliers out, after [1]_.

    The model gains components when new patterns appear, and forgets nothing. `partial_fit` takes
    blocks of any size, and the memory does not grow with the stream.

    Parameters
    ----------
    explained_variance : float, default=0.99
        The share of the variance to explain, with as few components as can.
    max_components : int, optional
        The most components to keep. With ``explained_variance=1`` it sets their number.
    weights : array-like of shape (n_bands,), optional
        A positive factor for each band, such as the inverse of its noise. Spectra are multiplied
        by it on the way in and divided on the way out.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_bands)
        Orthonormal loadings of the weighted spectra.
    n_components_ : int
        The number of components at this point of the stream. It can rise and fall.
    mean_ : ndarray of shape (n_bands,)
        The mean spectrum without the outliers, in the units of X.
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each score.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Its share of the variance of the weighted spectra, without the outliers.
    n_samples_seen_ : int
        The number of valid pixels, outliers included.
    n_outliers_ : int
        How many of them were kept out of the model.
    outlier_indices_ : ndarray of int
        Their flat positions in the stream, in which missing pixels count. Of over 512 outliers
        (fewer past 2,000 bands), only the latest may be listed.
    outlier_threshold_ : float
        The `lack_of_fit` above which a pixel does not fit the model.
    n_features_in_ : int
        The number of bands.
    wavelengths_ : ndarray of shape (n_bands,) or None
        The band centers, if X had any.

    See Also
    --------
    skhyper.pipeline.fit_stream : Fit a pipeline that ends in this step, block by block.
    skhyper.io.compress : Store the scores, loadings and outliers of a cube or a stream.

    Notes
    -----
    With weights ``w`` and loadings ``P``, the scores are ``t = P (w (x - mean))`` and the lack of
    fit is ``|w (x - mean) - P' t|^2``. A pixel is set aside if that is over ten times the normal
    value, and taken back if it fits a later model or shares its pattern with about four others.

    Up to 2,000 bands the model is the PCA of the accepted pixels. Past that, no covariance
    matrix is formed: a truncated factor with ten spare components is updated.

    References
    ----------
    .. [1] R. Vitale, A. Zhyrova, J. F. Fortuna, O. E. de Noord, A. Ferrer and H. Martens,
       Chemometrics and Intelligent Laboratory Systems 161, 118-129, 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper.decomposition import OTFPTransformer
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 40))
    >>> X[2500, 7] += 100
    >>> model = OTFPTransformer()
    >>> for block in np.split(X, 30):
    ...     model = model.partial_fit(block)
    >>> model.n_components_, model.outlier_indices_.tolist()
    (3, [2500])
    """

    _solved = (
        *("mean_", "n_components_", "components_", "explained_variance_"),
        *("explained_variance_ratio_", "n_outliers_", "outlier_indices_", "outlier_threshold_"),
    )
    _small_algebra = True  # it solves as it goes

    def __init__(
        self,
        explained_variance: float = 0.99,
        *,
        max_components: int | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        self.explained_variance = explained_variance
        self.max_components = max_components
        self.weights = weights

    def _check_params(self) -> None:
        check_number("explained_variance", self.explained_variance, 0, 1, above=True)
        if self.max_components is not None:
            check_number("max_components", self.max_components, 1, integer=True)

    @property
    def _moments(self) -> Stream:
        return Stream.from_state(self.moments_)

    def _add(self, spectra: Spectra, y: Any, weights: Floats | None, listed: Array) -> None:
        rule = Rule(
            float(self.explained_variance),
            int(self.max_components or spectra.n_bands),
            _checked_weights(self.weights, spectra.bands),
            spectra.eps,
            float(np.finfo(spectra.dtype).eps),
        )
        stream = self._moments if "moments_" in vars(self) else Stream(rule)
        before = stream.rule
        if not np.array_equal(rule.weights, before.weights):
            raise ValueError("weights has changed during the stream; call fit to start again.")
        rule = replace(
            rule,
            eps=max(rule.eps, before.eps),
            working_eps=max(rule.working_eps, before.working_eps),
        )
        stream = replace(stream, rule=rule).add(spectra)
        self.moments_, self.n_samples_seen_ = stream.state() | {"by_class": False}, stream.count

    def fit(self, X: Cube, y: Any = None) -> Self:  # type: ignore[override]
        """Fit to a table, image or video, as to a stream of its pixels.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Training spectra.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(X, y)

    def partial_fit(self, X: Cube, y: Any = None) -> Self:  # type: ignore[override]
        """Add the next block of the stream, of any size.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            More spectra.
        y : None
            Ignored.

        Returns
        -------
        self
            The updated estimator.
        """
        return super().partial_fit(X, y)

    def _solve(self, moments: Any, spectra: Spectra | None) -> None:
        if moments.count < 2:
            raise TooFewPixels(
                "OTFPTransformer has seen 1 sample (valid pixel) and needs at least 2."
            )
        stream = moments.settled()
        model = stream.model
        assert model is not None
        self.mean_: Floats = model.mean
        self.n_components_: int = model.rank
        self.components_: Floats = model.axes[: model.rank]
        self.explained_variance_: Floats = model.variances[: model.rank]
        self.explained_variance_ratio_: Floats = self.explained_variance_ / (model.total or 1.0)
        self.n_outliers_: int = stream.n_outliers
        self.outlier_indices_: Ints = stream.outliers
        self.outlier_threshold_: float = model.limit

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(f"otfp{index}" for index in range(self.n_components_))

    def _subspace(self) -> Subspace:
        weights = _checked_weights(self.weights, self._bands_in)
        variances, rank = self.explained_variance_, self.n_components_
        return Subspace(0, self.mean_, weights, self.components_, variances, 0.0, rank, 0.0)

    def stage(self, method: str) -> Stage | None:
        model = self._subspace()
        return {"transform": model.project, "lack_of_fit": model}.get(method)

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        shares = [0.9, 0.95, 0.99, 0.995, 0.999, 0.9999]
        return {"explained_variance": shares} if n_outputs <= 1 else {}  # it promises no number

    def inverse_transform(self, X: Cube) -> Cube:
        """Rebuild spectra from their scores.

        Parameters
        ----------
        X : array-like of shape (..., n_components)
            Scores of the model as it is now; those from before a `partial_fit` do not match it.

        Returns
        -------
        array-like of shape (..., n_bands)
            In the container of X, with the band coordinates seen in `fit`.
        """
        self._check_fitted()
        inverse = self._cached("inverse", lambda: self._subspace().rebuild)
        return self._rebuild(X, inverse, self.n_components_)

    def lack_of_fit(self, X: Cube) -> Cube:
        """Return the squared length of each pixel's weighted residual, the Q statistic.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            NaN for a missing pixel. Compare it with ``outlier_threshold_``.
        """
        return self._apply(X, "lack_of_fit")
