"""Multiplicative signal correction, plain and extended."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import (
    Affine,
    Bands,
    Cube,
    Floats,
    Moments,
    MomentsEstimator,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
    fitting,
    warn,
)

from ._least_squares import RemoveFit, polynomial_terms, precise_enough, solver

OUTPUTS = ("corrected", "coefficients", "residuals", "scaled_residuals")


def _one_spectrum(name: str, value: ArrayLike, bands: Bands) -> Floats:
    table = Spectra.given(name, value, bands)
    if len(table) != 1:
        raise ValueError(f"{name} holds {len(table)} spectra; give one, of shape ({bands.n},).")
    spectrum: Floats = table[0]
    return spectrum


def _checked_solver(
    terms: Floats, weights: Floats | None, names: list[str | None], eps: float
) -> Floats:
    """Return the solver of `terms`; `names` has the parameter of each one that the user gave."""
    inverse, rank = solver(terms, weights, eps=eps)
    if rank == len(terms):
        return inverse
    n_bands = terms.shape[1] if weights is None else np.count_nonzero(weights)
    own = terms[[name is None for name in names]]
    if n_bands >= len(terms) and solver(own, weights, eps=eps)[1] == len(own):
        given = " and ".join(dict.fromkeys(name for name in names if name))
        raise ValueError(
            f"The model has {len(terms)} terms but only rank {rank}: a spectrum in {given} is a "
            "combination of the other spectra and the baseline. Leave it out, or lower order."
        )
    cause = f"X has only {n_bands} bands" if n_bands < len(terms) else "the mean spectrum is flat"
    warn(
        f"The gain cannot be told from the baseline ({len(terms)} terms of rank {rank}), because "
        f"{cause}; the solution of least norm is used.",
    )
    return inverse


class _ScatterCorrection(MomentsEstimator, PixelTransformer):
    """EMSC, with the parameters that MSC leaves fixed."""

    _solved = ("reference_", "design_", "projection_", "terms_")
    _needs_scatter = False
    reference: Any
    min_gain: float
    order, output = 0, "corrected"
    constituents: Any = None
    interferents: Any = None
    weights: Any = None

    @property
    def _learns(self) -> bool:  # type: ignore[override]
        return self.reference is None

    @property
    def _holds_spectra(self) -> bool:  # type: ignore[override]
        return any(
            one is not None for one in (self.reference, self.constituents, self.interferents)
        )

    def _check_params(self) -> None:
        check_number("order", self.order, 0, 20, integer=True)
        check_choice("output", self.output, OUTPUTS)
        check_number("min_gain", self.min_gain, 0, above=True)

    @fitting
    def fit(self, X: Cube, y: Any = None, sample_weight: Any = None) -> Self:
        """Set up the model; without a reference, from the mean of X. Missing pixels are ignored.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            Training spectra.
        y : None
            Ignored.
        sample_weight : array-like, optional
            How many times each pixel counts in the mean.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.reference is None:
            return super().fit(X, y, sample_weight)
        self._weights(spectra := self._start(X, y), sample_weight)
        self._after_learning(spectra)
        self._design(None, spectra.eps)
        return self

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        self._design(moments.mean, moments.eps)

    def _design(self, mean: Any, eps: float) -> None:
        bands = self._bands_in
        weights = None if self.weights is None else _one_spectrum("weights", self.weights, bands)
        if weights is not None and (weights.min() < 0 or not weights.any()):
            raise ValueError("weights must be >= 0, and above 0 in some bands.")
        if not bands.good.all():
            weights = bands.good * (1.0 if weights is None else weights)
        kept, dropped = (
            np.empty((0, bands.n)) if value is None else Spectra.given(name, value, bands)
            for name, value in [
                ("constituents", self.constituents),
                ("interferents", self.interferents),
            ]
        )
        is_given = self.reference is not None
        self.reference_ = _one_spectrum("reference", self.reference, bands) if is_given else mean
        baseline = polynomial_terms(bands.axis, self.order)
        self.design_ = np.vstack([self.reference_, kept, dropped, baseline])
        given = ["reference" if is_given else None]
        given += ["constituents"] * len(kept) + ["interferents"] * len(dropped)
        self.projection_ = _checked_solver(
            self.design_, weights, given + [None] * len(baseline), eps
        )
        parts = {"constituent": kept, "interferent": dropped, "baseline": baseline}
        self.terms_ = ["gain", *(f"{name}{k}" for name in parts for k in range(len(parts[name])))]

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        terms, inverse = self.design_, self.projection_
        stage: Stage = Affine(inverse)
        if self.output == "residuals":
            stage = RemoveFit(terms, inverse)
        elif self.output != "coefficients":
            stays = ("gain", "constituent") if self.output == "corrected" else ()
            removed = np.flatnonzero([not name.startswith(stays) for name in self.terms_])
            stage = RemoveFit(terms, inverse, removed, self.min_gain)
        return precise_enough(stage, terms, inverse)

    def output_bands(self, bands: Bands) -> Bands:
        return Bands.named(self.terms_) if self.output == "coefficients" else bands


class EMSC(_ScatterCorrection):
    """Extended multiplicative signal correction [1]_: remove scatter and baselines.

    Parameters
    ----------
    reference : array-like of shape (n_bands,), optional
        The spectrum that all are made to resemble, in the units of X; by default the training mean.
    order : int, default=2
        Degree of the polynomial baseline.
    constituents : array-like of shape (n_constituents, n_bands), optional
        Spectra whose amounts are estimated and kept. Give differences from the reference where they
        resemble it, or the gain loses its meaning.
    interferents : array-like of shape (n_interferents, n_bands), optional
        Spectra whose amounts are estimated and removed.
    weights : array-like of shape (n_bands,), optional
        Factors of each band's residual in the fit; a band of weight 0 does not affect it, and
        neither does one that is flagged bad.
    output : {"corrected", "coefficients", "residuals", "scaled_residuals"}, default="corrected"
        ``(x - U g - P a) / b``; ``[b, h, g, a]``; ``e``; or ``e / b``. See Notes.
    min_gain : float, default=0.05
        A pixel whose gain ``b`` is lower is not divided by it, and is counted in one warning.
    wavelengths : array-like of shape (n_bands,), optional
        The axis of the baseline, for an X without labels; by default the band index.

    Attributes
    ----------
    reference_ : ndarray of shape (n_bands,)
        The reference spectrum.
    design_ : ndarray of shape (n_terms, n_bands)
        The reference, constituents, interferents and polynomials, so that
        ``x = coefficients @ design_ + residuals``.
    projection_ : ndarray of shape (n_bands, n_terms)
        The coefficients are ``x @ projection_``.
    terms_ : list of str
        Their names.

    Notes
    -----
    The model is ``x = b r + S h + U g + P a + e``, with reference ``r``, constituents ``S``,
    interferents ``U`` and powers ``P`` of the axis mapped onto [-1, 1]. A constituent's change of
    concentration is ``h / b``.

    References
    ----------
    .. [1] H. Martens and E. Stark, J. Pharm. Biomed. Anal. 9(8), 625-635, 1991.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import EMSC
    >>> r = np.array([0.1, 0.5, 0.2, 0.7, 0.3, 0.6])
    >>> EMSC(r).fit_transform([2 * r + 0.1]).round(6).tolist()
    [[0.1, 0.5, 0.2, 0.7, 0.3, 0.6]]
    """

    def __init__(
        self,
        reference: ArrayLike | None = None,
        *,
        order: int = 2,
        constituents: ArrayLike | None = None,
        interferents: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        output: str = "corrected",
        min_gain: float = 0.05,
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.reference = reference
        self.order = order
        self.constituents = constituents
        self.interferents = interferents
        self.weights = weights
        self.output = output
        self.min_gain = min_gain
        self.wavelengths = wavelengths

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"order": range(5)} if self.output != "coefficients" or n_outputs <= 2 else {}


class MSC(_ScatterCorrection):
    """Multiplicative signal correction: fit ``x = a + b r`` and return ``(x - a) / b``.

    This is `EMSC` with ``order=0``.

    Parameters
    ----------
    reference : array-like of shape (n_bands,), optional
        The spectrum ``r``, in the units of X; by default the training mean.
    min_gain : float, default=0.05
        A pixel whose gain ``b`` is lower is not divided by it, and is counted in one warning.

    Attributes
    ----------
    reference_ : ndarray of shape (n_bands,)
        The reference spectrum.

    Examples
    --------
    >>> from skhyper import MSC
    >>> MSC().fit_transform([[1.0, 2.0, 4.0], [5.0, 8.0, 14.0]]).round(6).tolist()
    [[3.0, 5.0, 9.0], [3.0, 5.0, 9.0]]
    """

    def __init__(self, reference: ArrayLike | None = None, *, min_gain: float = 0.05) -> None:
        self.reference = reference
        self.min_gain = min_gain
