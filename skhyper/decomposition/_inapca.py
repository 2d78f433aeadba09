"""Interference- and noise-adjusted principal components."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from skhyper._core import (
    Affine,
    Block,
    Covariance,
    Floats,
    Labels,
    Moments,
    Spectra,
    check_choice,
    check_number,
    reduce_blocks,
    warn,
)

from ._napca import NAPCA, noise_adjusted

# All functions work in NAPCA's coordinates: the noise is I, the covariance diag(ratios), and
# spectra are columns.

_LOADING = 10.0  # noise variances; it keeps the filter from cancelling inexact interferents
_CLEAR_OF_NOISE = 2.0
_MOST_FOUND = 20


def _unit_columns(spectra: Floats) -> Floats:
    norms = np.linalg.norm(spectra, axis=0)
    return np.asarray(spectra[:, norms > 0] / norms[norms > 0])


def annihilate(ratios: Floats, unwanted: Floats) -> tuple[Floats, Floats]:
    """Return the principal components of the complement of `unwanted`."""
    basis = linalg.null_space(_unit_columns(unwanted).T, rcond=1e-10)
    values, vectors = np.linalg.eigh((basis.T * ratios) @ basis)
    return values[::-1], basis @ vectors[:, ::-1]


def suppress(ratios: Floats, unwanted: Floats) -> tuple[Floats, Floats]:
    """Return the components of highest signal to interference plus noise."""
    basis = linalg.orth(_unit_columns(unwanted), rcond=1e-10)  # only their span matters
    loaded = basis / (ratios + _LOADING)[:, None]
    to_abundances = np.linalg.solve(basis.T @ loaded, loaded.T)
    interference = basis @ ((to_abundances * ratios) @ to_abundances.T) @ basis.T
    identity = np.eye(len(ratios))
    return noise_adjusted(ratios, identity, Covariance(identity + interference))


def beside_targets(ratios: Floats, targets: Floats, count: int | None) -> Floats:
    """Return the strongest patterns that `targets` do not explain."""
    values, vectors = annihilate(ratios, targets)
    if count is None:
        count = min(int(np.sum(values > _CLEAR_OF_NOISE)), _MOST_FOUND)
    if count > len(values):
        raise ValueError(
            f"n_interferents={count} exceeds the {len(values)} dimensions that the targets leave."
        )
    return ratios[:, None] * vectors[:, :count] / values[:count]


def _longest(block: Block, to_scores: Affine) -> tuple[float, Floats] | None:
    scores = to_scores.apply(block.values.astype(np.float64))
    lengths = np.nan_to_num(np.einsum("ij,ij->i", scores, scores), nan=-1.0)
    return float(lengths.max()), scores[lengths.argmax()].copy()


def _longer(one: tuple[float, Floats], other: tuple[float, Floats]) -> tuple[float, Floats]:
    return one if one[0] >= other[0] else other


def strongest_pixels(spectra: Spectra, mean: Floats, filters: Floats, count: int) -> Floats:
    """Return the span of the `count` most distinct pixels (ATGP), in one pass for each."""
    found = np.empty((filters.shape[1], 0))
    for _ in range(count):
        to_scores = Affine.centered(mean, filters - filters @ found @ found.T)
        length, scores = reduce_blocks(spectra, partial(_longest, to_scores=to_scores), _longer)
        found = np.column_stack([found, scores / np.sqrt(length)])
    return found


class INAPCA(NAPCA):
    """Chang and Du's interference- and noise-adjusted PCA, which plays down unwanted spectra.

    The interference is `interferents` if given. Otherwise it is whatever varies strongly beside
    the `targets`, or beside the class means of `y`. With none of these it is the span of the
    `n_interferents` most distinct pixels, and without that number too the result is NAPCA's, with
    a warning.

    Parameters
    ----------
    n_components : int, optional
        Components to keep; by default all.
    targets : array-like of shape (n_targets, n_bands), optional
        Spectra of the materials of interest; by default the class means of `y`.
    interferents : array-like of shape (n_interferents, n_bands), optional
        Spectra to suppress. Any part of the targets that resembles them goes too.
    n_interferents : int, optional
        How many to find. Beside targets the default is all that have twice the variance of the
        noise, up to 20.
    method : {"sinr", "annihilation"}, default="sinr"
        "sinr" adds the interference to the noise. "annihilation" projects it out, so that any
        amount of it leaves the scores unchanged, at the cost of one dimension each.
    noise : {"auto", "spatial", "regression"} or array-like, default="auto"
        As in `NAPCA`.

    Attributes
    ----------
    interferents_ : ndarray of shape (n_interferents, n_bands)
        The spectra that are suppressed, given or found.
    components_, patterns_ : ndarray of shape (n_components, n_bands)
        As in `NAPCA`, whose other attributes are here too.

    Examples
    --------
    >>> import numpy as np
    >>> from skhyper import INAPCA
    >>> X = np.random.default_rng(0).normal(size=(500, 3)) * [30, 5, 1]
    >>> model = INAPCA(1, interferents=[1, 0, 0], noise=np.ones(3)).fit(X)
    >>> int(np.abs(model.components_).argmax())
    1
    """

    _solved = ("interferents_",)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        targets: ArrayLike | None = None,
        interferents: ArrayLike | None = None,
        n_interferents: int | None = None,
        method: str = "sinr",
        noise: Any = "auto",
    ) -> None:
        super().__init__(n_components, noise=noise)
        self.targets = targets
        self.interferents = interferents
        self.n_interferents = n_interferents
        self.method = method

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("method", self.method, ("sinr", "annihilation"))
        if self.n_interferents is not None:
            check_number("n_interferents", self.n_interferents, 0, integer=True)

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return super().search_ranges(n_outputs, n_bands) | {"method": ["sinr", "annihilation"]}

    @property
    def _holds_spectra(self) -> bool:  # type: ignore[override]
        return self.targets is not None or self.interferents is not None

    def _uses_labels(self, y: Any) -> bool:
        if y is None or self.targets is not None or self.interferents is not None:
            return False
        if not Labels.of(np.asanyarray(y), background=None).are_classes:
            if self.n_interferents is None:
                raise ValueError(
                    "Unknown label type: y is continuous, so it gives no class means for targets. "
                    "Give INAPCA targets=, interferents= or n_interferents=, or use NAPCA."
                )
            return False
        return True

    def _interference(
        self, moments: Moments, ratios: Floats, filters: Floats, pixels: Spectra | None
    ) -> Floats:
        if self.interferents is not None:
            self.interferents_ = Spectra.given("interferents", self.interferents, self._bands_in)
            return (self.interferents_ @ filters).T
        if self.targets is not None or self.moments_["by_class"]:
            targets = moments.means[moments.counts > 0]
            if self.targets is not None:
                targets = Spectra.given("targets", self.targets, self._bands_in)
            unwanted = beside_targets(ratios, (targets @ filters).T, self.n_interferents)
        elif not self.n_interferents:
            if self.n_interferents is None:
                warn(
                    "INAPCA has no y, targets, interferents or n_interferents, so it equals NAPCA.",
                )
            unwanted = np.empty((len(ratios), 0))
        elif pixels is None:
            raise ValueError(
                "Finding interferents with no targets takes several passes over all pixels; use "
                "fit and not partial_fit, or give y, targets or interferents."
            )
        elif self.n_interferents >= len(ratios):
            raise ValueError(
                f"n_interferents={self.n_interferents} must be less than the rank of X, "
                f"{len(ratios)}."
            )
        else:
            unwanted = strongest_pixels(pixels, self.mean_, filters, self.n_interferents)
        self.interferents_ = unwanted.T @ (moments.total().times(filters) / ratios).T
        return unwanted

    def _adjust(
        self, moments: Moments, ratios: Floats, filters: Floats, spectra: Spectra | None
    ) -> tuple[Floats, Floats]:
        unwanted = self._interference(moments, ratios, filters, spectra)
        if not unwanted.any():
            return ratios, filters
        ratios, rotation = (suppress if self.method == "sinr" else annihilate)(ratios, unwanted)
        if len(ratios) < (self.n_components or 1):
            raise ValueError(
                f"Annihilating {unwanted.shape[1]} interferents leaves {len(ratios)} components, "
                f"too few for n_components={self.n_components}. Ask for fewer of either, or use "
                "method='sinr'."
            )
        return ratios, filters @ rotation
