"""Choose the few bands that best tell classes apart, or predict a value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtr
from sklearn.utils import Tags

from skhyper._core import (
    Array,
    Bands,
    Covariance,
    Floats,
    Ints,
    Labels,
    Moments,
    Pick,
    PixelRegressor,
    PixelTransformer,
    Spectra,
    Stage,
    check_choice,
    check_number,
)

from ._band_resampler import bands_read_by, resampling_matrix, resampling_stage

_RIDGE = 1e-6  # of each band's variance, so that rounding alone never makes a band look new
_MOST_ROUNDS = 10
_MOST_CLASSES = 256

Loss = Callable[[Floats], Floats]


def _expected_error(squared: Floats, counts: Floats) -> Floats:
    """Return the error of LDA for each column of squared distances between the pairs of classes."""
    first, second = np.triu_indices(len(counts), 1)
    distances = np.sqrt(np.maximum(squared, 1e-12))
    shifts = np.log(counts[first] / counts[second])[:, None] / distances
    wins = np.ones((len(counts), len(counts), squared.shape[1]))
    wins[first, second], wins[second, first] = (ndtr(distances / 2 + s) for s in (shifts, -shifts))
    errors = counts / counts.sum() @ (1 - wins.prod(axis=1))
    # Where no error is left to expect, the closest pair still decides.
    return np.asarray(errors + 1e-9 / (1 + distances.min(axis=0)))


def _unexplained(explained: Floats) -> Floats:
    return np.asarray(1 - explained.mean(axis=0))


class _Search:
    """Choose among filters, by a `loss` of the squared Mahalanobis lengths of some `vectors`."""

    def __init__(self, covariance: Covariance, filters: Any, vectors: Floats, loss: Loss) -> None:
        self.covariance, self.filters, self.loss = covariance, sparse.csc_array(filters), loss
        self.vectors = vectors @ self.filters
        if self.filters.nnz == filters.shape[1]:  # single bands
            variances = covariance.diagonal @ self.filters
        else:
            variances = self.filters.multiply(covariance.times(self.filters.toarray())).sum(axis=0)
        # A band that is constant within each class may still differ between them.
        self.ridges = _RIDGE * np.where(variances > 0, variances, (self.vectors**2).max(axis=0))
        self.variances = variances + self.ridges

    def losses(self, chosen: list[int]) -> Floats:
        """Return the loss of the chosen filters together with each other one."""
        columns = self.filters.T @ self.covariance.times(self.filters[:, chosen].toarray())
        root = np.linalg.cholesky(columns[chosen] + np.diag(self.ridges[chosen]))
        shared, known = (np.linalg.solve(root, one.T) for one in (columns, self.vectors[:, chosen]))
        rest = np.maximum(self.variances - (shared**2).sum(axis=0), self.ridges)
        gains = (self.vectors - known.T @ shared) ** 2 / np.where(rest > 0, rest, np.inf)
        return np.where(rest > 0, self.loss((known**2).sum(axis=0)[:, None] + gains), np.inf)

    def best(self, count: int, centers: Floats, apart: float) -> list[int]:
        """Add the best filter in turn, and then exchange one at a time while that helps."""

        def best_beside(others: list[int]) -> int:
            free = (np.abs(centers[:, None] - centers[others]) > apart).all(axis=1)
            losses = np.where(free, self.losses(others), np.inf)
            if np.isinf(losses).all():
                raise ValueError(
                    f"n_bands={count} is too many: after {len(others)}, every band of X is "
                    "constant or within half of fwhm of a chosen one."
                )
            return int(losses.argmin())

        chosen: list[int] = []
        while len(chosen) < count:
            chosen.append(best_beside(chosen))
        for _ in range(_MOST_ROUNDS):
            before = set(chosen)
            for _ in range(count):
                chosen = [*chosen[1:], best_beside(chosen[1:])]
            if set(chosen) == before:
                break
        return sorted(chosen)


class BestBands(PixelTransformer):
    """Choose the few bands that best tell classes apart or predict a value, as for a filter camera.

    It reads X once, for its means and covariance. From those it adds the band that most lowers a
    linear model's error, and then exchanges bands while that helps. Score the choice with
    `evaluate`, as a step of the model, so that the test pixels have no part in it.

    Parameters
    ----------
    n_bands : int
        How many to choose. Bands that are flagged bad are passed over.
    fwhm : float, optional
        Choose among Gaussian filters of this full width at half maximum, one on each band, and give
        what they would measure. Their centers are more than half a width apart.
    target : {"auto", "classes", "values"}, default="auto"
        What ``y`` holds. By default text and whole numbers are classes.
    wavelengths : array-like of shape (n_features,), optional
        Band centers in nm, for an X that carries none.

    Attributes
    ----------
    centers_ : ndarray of shape (n_bands,)
        The chosen wavelengths, in the order of X; positions if X has none.
    support_ : ndarray of bool of shape (n_features,)
        True for the chosen bands.
    matrix_ : sparse array of shape (n_features, n_bands)
        What spectra are multiplied by.

    Notes
    -----
    For classes the error is that which LDA would make on Gaussian classes, from the Mahalanobis
    distance of each pair. So close pairs decide, and not those that are already far apart. For
    values it is the share of their variance that least squares leaves.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> X = np.random.default_rng(0).random((100, 5))
    >>> X = sh.as_spectra(X, wavelengths=[500, 600, 700, 800, 900])
    >>> sh.BestBands(2).fit(X, X[:, 1] - X[:, 4]).centers_.tolist()
    [600.0, 900.0]
    """

    _small_algebra = _same_values = True
    _measurements: Any = PixelRegressor._measurements

    def __init__(
        self,
        n_bands: int,
        *,
        fwhm: float | None = None,
        target: str = "auto",
        wavelengths: ArrayLike | None = None,
    ) -> None:
        self.n_bands = n_bands
        self.fwhm = fwhm
        self.target = target
        self.wavelengths = wavelengths

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_params(self) -> None:
        check_number("n_bands", self.n_bands, 1, integer=True)
        check_choice("target", self.target, ("auto", "classes", "values"))
        if self.fwhm is not None:
            check_number("fwhm", self.fwhm, 0, above=True)

    def _has_classes(self, spectra: Spectra, y: Any) -> bool:
        if self.target != "auto" or y is None:
            return self.target != "values"
        shape = np.asarray(y).shape
        if shape[:-1] == spectra.shape and shape[-1] > 1:
            return False
        return Labels.of(y, spectra, background=None).are_classes

    def _of_classes(self, spectra: Spectra, y: Any, filters: Any) -> _Search:
        labels = Labels.for_fit(y, spectra, self)
        if len(labels.classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(labels.classes)} classes, and at most {_MOST_CLASSES} are compared; "
                "if it holds measurements, pass target='values'."
            )
        moments = Moments.of(spectra, labels.codes, max(len(labels.classes), 1))
        if len(labels.classes) and not moments.n_pixels:
            raise spectra.no_valid_pixels()
        counts, means = (one[moments.counts > 0] for one in (moments.counts, moments.means))
        if not 2 <= len(counts) < moments.n_pixels:
            raise ValueError(
                f"BestBands needs two classes or more and more pixels than classes, but has "
                f"{len(counts)} class(es) and n_samples={moments.n_pixels}. If y holds "
                "measurements, pass target='values'."
            )
        Labels.warn_of_lost(labels.classes[moments.counts == 0])
        first, second = np.triu_indices(len(counts), 1)
        loss = partial(_expected_error, counts=counts)
        return _Search(moments.within(), filters, means[first] - means[second], loss)

    def _of_values(self, spectra: Spectra, y: Any, filters: Any) -> _Search:
        targets = self._measurements(spectra, y)
        moments, n_targets = Moments.of(spectra, targets=targets), targets.shape[1]
        if not moments.n_pixels and not spectra.has_valid_pixel():
            raise spectra.no_valid_pixels()
        covariance = moments.total()  # the targets count as its last bands
        spread = np.sqrt(covariance.diagonal[-n_targets:])
        if not (spread > 0).all():
            raise ValueError(
                f"y does not vary among its n_samples={moments.n_pixels} valid pixels."
            )
        vectors = covariance.times(np.eye(spectra.n_bands + n_targets, n_targets, -spectra.n_bands))
        filters = sparse.vstack([filters, sparse.csr_array((n_targets, filters.shape[1]))])
        return _Search(covariance, filters, (vectors / spread).T, _unexplained)

    def learn(self, spectra: Spectra, y: Any) -> None:
        bands, good = spectra.bands, np.flatnonzero(spectra.bands.good)
        if self.n_bands > len(good):
            raise ValueError(
                f"n_bands={self.n_bands} exceeds the {len(good)} good bands of X (n_features="
                f"{bands.n}); choose at most {len(good)}."
            )
        filters = sparse.eye_array(bands.n, format="csc")[:, good]
        centers: Any = good
        if self.fwhm is not None:
            centers = bands.nanometers("BestBands with fwhm")[good]
            filters = filters @ resampling_matrix(centers, centers, np.full(len(good), self.fwhm))
        search = self._of_classes if self._has_classes(spectra, y) else self._of_values
        chosen = search(spectra, y, filters).best(self.n_bands, centers, (self.fwhm or 0) / 2)
        self.support_ = np.isin(np.arange(bands.n), good[chosen])
        self.centers_, self.matrix_ = (
            bands.axis[self.support_],
            sparse.csr_array(filters[:, chosen]),
        )
        self.used_bands_, self.fwhm_ = bands_read_by(self.matrix_), self.fwhm

    def stage(self, method: str) -> Stage | None:
        if method != "transform":
            return None
        return Pick(self.support_) if self.fwhm_ is None else resampling_stage(self.matrix_)

    def output_bands(self, bands: Bands) -> Bands:
        if self.fwhm_ is None:
            return bands.take(self.support_)
        return Bands.at(self.centers_, units="nm", fwhm=np.full(len(self.centers_), self.fwhm_))

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"n_bands": range(n_outputs, max(self.n_bands, n_outputs) + 1)}

    def get_support(self, indices: bool = False) -> Array:
        """Return which bands are chosen, as flags or else as `indices`."""
        self._check_fitted()
        chosen: Ints = np.flatnonzero(self.support_)
        return chosen if indices else self.support_.copy()
