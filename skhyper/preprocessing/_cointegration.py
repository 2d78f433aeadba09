"""Remove the trend that spectra share, which is where uneven light shows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Cube,
    Floats,
    Moments,
    MomentsEstimator,
    PixelTransformer,
    Spectra,
    Stage,
    TooFewPixels,
    check_choice,
    check_number,
    containers,
    warn,
)

from ._least_squares import RemoveFit, polynomial_terms, precise_enough, solver

if TYPE_CHECKING:
    from ._stationarity import CointegrationReport

TRENDS = ("n", "c", "ct", "ctt")  # the position of each is its number of terms
MIN_RESEMBLANCE = 0.95  # correlation of the common trend with the signatures' mean


class CointegrationResidualizer(MomentsEstimator, PixelTransformer):
    """Keep what is left of each spectrum after its regression on the common trend [1]_.

    A spectrum is read as a series over wavelength. Changes of light add multiples of the trend
    that all spectra share, and smooth baselines; the residual is blind to both.

    Parameters
    ----------
    reference : {"auto", "mean", "class"} or array-like of shape (n_signatures, n_bands), \
default="auto"
        The signatures: the training mean, the class means of `y`, or given spectra. ``"auto"`` is
        ``"mean"`` for Engle-Granger and ``"class"`` for Johansen.
    method : {"engle-granger", "johansen"}, default="engle-granger"
        The common trend is the mean of the signatures, or the combination of them that is
        orthogonal to the cointegrating vectors of a VECM.
    trend : {"n", "c", "ct", "ctt"}, default="ct"
        What else is regressed out: nothing, a constant, a line or a parabola.
    lags : int, default=5
        Lagged differences in the VECM and in the tests of `report`.
    wavelengths : array-like of shape (n_bands,), optional
        The axis of the line or parabola, for an X without labels; by default the band index.

    Attributes
    ----------
    signatures_ : ndarray of shape (n_signatures, n_bands)
        The signatures.
    reference_ : ndarray of shape (n_bands,)
        Their common trend.
    design_, projection_ : ndarray
        The residual is ``x - x @ projection_ @ design_``.
    cointegrating_vectors_ : ndarray of shape (n_signatures - 1, n_signatures)
        With ``method="johansen"``, the stationary combinations of the signatures.

    Notes
    -----
    The output is ``e`` in the least-squares fit ``x = b r + P a + e``, with the common trend ``r``
    and the deterministic terms ``P``. It still scales with the pixel's gain. The paper's eq. 23
    multiplies each band by an entry of the cointegrating vector, which has only one entry for each
    signature; this is the nearest operation that is defined.

    References
    ----------
    .. [1] "Damage Detection in Glass Fibre Composites Using Cointegrated Hyperspectral Images".

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> r = np.array([0.1, 0.5, 0.2, 0.7, 0.3, 0.6])
    >>> residuals = sh.CointegrationResidualizer(r).fit_transform([2 * r + 0.1])
    >>> bool(abs(residuals).max() < 1e-12)
    True
    """

    _solved = (
        *("signatures_", "signature_names_", "reference_", "cointegrating_vectors_"),
        *("design_", "projection_"),
    )
    _needs_scatter = False

    def __init__(
        self,
        reference: str | ArrayLike = "auto",
        *,
        method: str = "engle-granger",
        trend: str = "ct",
        lags: int = 5,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.reference = reference
        self.method = method
        self.trend = trend
        self.lags = lags
        self.wavelengths = wavelengths

    def _check_params(self) -> None:
        check_choice("method", self.method, ("engle-granger", "johansen"))
        check_choice("trend", self.trend, TRENDS)
        check_number("lags", self.lags, 0, integer=True)
        if isinstance(self.reference, str):
            check_choice("reference", self.reference, ("auto", "mean", "class"))

    def _uses_labels(self, y: Any) -> bool:
        by_class = ("class", "auto") if self.method == "johansen" else ("class",)
        return isinstance(self.reference, str) and self.reference in by_class

    def _given(self, name: str, spectra: Cube) -> tuple[Floats, list[str]]:
        signatures = Spectra.given(name, spectra, self._bands_in)
        labels = getattr(spectra, "index", None) if containers.is_dataframe(spectra) else None
        if labels is None:
            labels = [f"signature {k}" for k in range(len(signatures))]
        return signatures, [str(label) for label in labels]

    def _find_signatures(self, moments: Moments) -> tuple[Floats, list[str]]:
        if not isinstance(self.reference, str):
            return self._given("reference", self.reference)
        if not self._uses_labels(None):
            return moments.means, ["mean"]
        seen = moments.counts > 0
        return moments.means[seen], [f"class {label}" for label in self.classes_[seen]]

    def _johansen_trend(self) -> Floats:
        from ._stationarity import check_series, johansen_vectors

        signatures = self.signatures_.astype(np.float64)
        if len(signatures) < 2:
            raise TooFewPixels(
                "method='johansen' needs two or more signatures, but there is 1 class or spectrum; "
                "pass y with several classes, or several spectra as reference."
            )
        check_series(signatures, self.signature_names_, self.lags)
        # The paper's model. A trend inside the relation leaves the vectors poorly determined.
        terms = "n" if self.trend == "n" else "co"
        vectors, weights = johansen_vectors(signatures, lags=self.lags, deterministic=terms)
        self.cointegrating_vectors_ = vectors
        common: Floats = weights @ signatures
        resemblance = abs(np.corrcoef(common, signatures.mean(axis=0))[0, 1])
        if resemblance < MIN_RESEMBLANCE:
            warn(
                f"The common trend is unlike the signatures (correlation {resemblance:.2f}), so "
                "changes of light will pass into the residual; use method='engle-granger'.",
            )
        return common

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        self.signatures_, self.signature_names_ = self._find_signatures(moments)
        if self.method == "johansen":
            self.reference_ = self._johansen_trend()
        else:
            self.reference_ = self.signatures_.mean(axis=0)
        baseline = polynomial_terms(self._bands_in.axis, 2)[: TRENDS.index(self.trend)]
        terms = np.vstack([self.reference_, baseline])
        inverse, rank = solver(terms, self._bands_in.good * 1.0, eps=moments.eps)
        if rank >= self.n_features_in_:
            warn(
                f"The spectra are too short: {rank} terms fit all {self.n_features_in_} bands, so "
                "every residual is zero. Use more bands, or a lower trend.",
            )
        elif rank < len(terms):
            warn(
                f"The reference is constant, or a polynomial that trend={self.trend!r} holds "
                "already, so only the deterministic terms are removed.",
            )
        self.design_, self.projection_ = terms, inverse

    def stage(self, method: str) -> Stage | None:
        fit = self.design_, self.projection_
        return precise_enough(RemoveFit(*fit), *fit) if method == "transform" else None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"trend": list(TRENDS)}

    @property
    def _holds_spectra(self) -> bool:  # type: ignore[override]
        return not isinstance(self.reference, str)

    def report(self, signatures: Cube = None) -> "CointegrationReport":
        """Test the signatures for unit roots and for cointegration.

        The tests only inform: `transform` does the same whatever they say.

        Parameters
        ----------
        signatures : array-like of shape (n_signatures, n_bands), optional
            Up to 12 spectra to test in place of ``signatures_``. A DataFrame's index names them.

        Returns
        -------
        CointegrationReport
            Its DataFrames ``adf`` and ``johansen`` hold the statistics, the 5% critical values and
            the decisions. Printing it shows both.
        """
        from ._stationarity import CointegrationReport, adf_table, johansen_table

        self._check_fitted()
        tested, names = self.signatures_, self.signature_names_
        if signatures is not None:
            tested, names = self._given("signatures", signatures)
        series = tested.astype(np.float64)
        johansen = johansen_table(series, names, self.lags)
        residuals = series - series @ self.projection_ @ self.design_
        adf = adf_table(series, residuals, names, self.lags, self.trend)
        return CointegrationReport(adf, johansen)
