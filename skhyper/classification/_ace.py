"""The adaptive cosine estimator, a detector of known targets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from scipy.special import betainccinv
from sklearn.utils import Tags

from skhyper._core import (
    Affine,
    Array,
    Block,
    Chain,
    Cube,
    Floats,
    Ints,
    Labels,
    Moments,
    Plan,
    Spectra,
    Stage,
    TooFewPixels,
    kernel,
)

from ._detector import Detector, area_under_roc, target_distances, triangular_whitener


@kernel
def _coherence(values: Floats, n_axes: int, signed: bool, out: Floats) -> None:
    """Score rows that hold `n_axes` coordinates in the target space, then the whitened pixel."""
    split = np.uintp(n_axes)
    for pixel in range(len(values)):
        along = total = values.dtype.type(0)
        for k in range(split):
            along += values[pixel, k] * values[pixel, k]
        for k in range(split, np.uintp(values.shape[1])):
            total += values[pixel, k] * values[pixel, k]
        score = 0.0 if total < 1e-12 else along / total  # the mean itself points nowhere
        score = 1.0 if score > 1 else score  # rounding; min() would lose NaN
        out[pixel] = -score if signed and values[pixel, 0] < 0 else score


class Coherence(Stage):
    """The squared cosine between a whitened pixel and the target space."""

    def __init__(self, n_axes: int, signed: bool) -> None:
        self.n_axes = n_axes
        self.signed = signed

    def __call__(self, block: Block, out: Array) -> None:
        _coherence(block.values, self.n_axes, self.signed, out)


class Decision(Stage):
    """Rank the background first under the threshold, and otherwise the nearest target."""

    def __init__(
        self, coherence: Coherence, threshold: float, nearness: Affine, background: int
    ) -> None:
        self.coherence = coherence
        self.threshold = threshold
        self.nearness = nearness
        self.background = background
        self.n_outputs = nearness.n_outputs

    def __call__(self, block: Block, out: Array) -> None:
        scores = np.empty(len(out), out.dtype)
        self.coherence(block, scores)
        self.nearness.apply(block.values[:, : self.coherence.n_axes], out)
        out[:, self.background] += np.copysign(np.inf, self.threshold - scores)


class ACEDetector(Detector):
    """Score how closely each pixel points toward a target, once the background is whitened.

    Parameters
    ----------
    target : array-like of shape (n_bands,) or (n_targets, n_bands), optional
        The spectrum to find, in the units of X; several span one target space. The background is
        then all of the training data. By default the targets are the class means of `y`.
    background : label, optional
        The class of `y` that is no target; by default the lowest number. Classes that are names
        need it. Unused with `target`.
    signed : bool, default=False
        Whether a pixel that points away from a single target gets a negative score. The classic
        statistic scores it as high as one that points toward it.
    false_alarm_rate : float, default=0.001
        The share of new pixels of a Gaussian background that `predict` flags.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of `predict`: those of `y`, or with `target` 0 and 1.
    target_ : ndarray of shape (n_targets, n_bands)
        The target spectra.
    mean_ : ndarray of shape (n_bands,)
        The mean of the background.
    whitener_ : ndarray of shape (n_bands, rank)
        It turns the background's ``covariance_`` into the identity.
    background_, target_classes_ : label and ndarray of shape (n_targets,)
        The class of the background, and that of each target.
    threshold_ : float
        The score above which `predict` reports a target.

    Notes
    -----
    With ``z`` and ``s`` the pixel and the target less the mean, the score is
    ``(s' C^+ z)^2 / ((s' C^+ s) (z' C^+ z))``.

    Examples
    --------
    >>> import skhyper as sh
    >>> background = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]]
    >>> detector = sh.ACEDetector([5.0, 0.0]).fit(background)
    >>> detector.decision_function([[2.0, 0.0], [1.0, 1.0], [0.0, 3.0]]).round(6).tolist()
    [1.0, 0.5, 0.0]
    """

    _solved = ("background_", "mean_", "target_", "target_classes_", "whitener_", "threshold_")

    def __init__(
        self,
        target: ArrayLike | None = None,
        *,
        background: Any = None,
        signed: bool = False,
        false_alarm_rate: float = 0.001,
    ) -> None:
        self.target = target
        self.background = background
        self.signed = signed
        self.false_alarm_rate = false_alarm_rate

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.target is None
        return tags

    def _uses_labels(self, y: Any) -> bool:
        if self.target is None and y is None:
            raise ValueError(
                "Without target=, ACEDetector requires y to be passed, but the target y is None."
            )
        return self.target is None

    @property
    def _holds_spectra(self) -> bool:  # type: ignore[override]
        return self.target is not None

    def _labels(self, spectra: Spectra, y: Any, listed: Array) -> Labels:
        labels = Labels.for_fit(y, spectra, self, zero=self.background == 0 or 0 in listed.tolist())
        if self.background is None and len(labels.classes) == 1:  # the rest is its background
            return Labels.for_fit(y, spectra, self, zero=True)
        return labels

    def _add(self, spectra: Spectra, y: Any, weights: Floats | None, listed: Array) -> None:
        super()._add(spectra, y, weights, listed)
        if not self.moments_["by_class"]:
            self.classes_ = np.array([0, 1])

    def _roles(self, counts: Floats) -> tuple[int, Ints]:
        """Return the index of the background class, and those of the target classes."""
        seen = np.flatnonzero(counts)
        classes = self.classes_[seen]
        if len(classes) < 2:
            raise TooFewPixels("y has 1 class; ACEDetector needs a background and a target class.")
        if self.background is None and isinstance(classes[0], str):
            raise ValueError(
                f"Say which of the classes {classes.tolist()} is no target, with background=."
            )
        is_target = classes != (classes[0] if self.background is None else self.background)
        if is_target.all():
            raise TooFewPixels(
                f"background={self.background!r} is not among the classes {classes.tolist()}."
            )
        return int(seen[~is_target][0]), seen[is_target]

    def _solve(self, moments: Moments, spectra: Spectra | None) -> None:
        if self.target is None:
            background, columns = self._roles(moments.counts)
            self.mean_, self.target_ = moments.means[background], moments.means[columns]
        else:
            self.mean_ = moments.mean
            self.target_ = Spectra.given("target", self.target, self._bands_in)
            background, columns = 0, np.ones(len(self.target_), np.intp)
        self.background_ = self.classes_.tolist()[background]
        self.target_classes_ = self.classes_[columns]
        freedom = max(max(moments.count, moments.n_pixels) - np.count_nonzero(moments.counts), 1)
        if self.signed and len(self.target_) > 1:
            raise ValueError(f"signed=True needs one target, but there are {len(self.target_)}.")
        self.whitener_ = triangular_whitener(moments, "ACEDetector")
        if self.target is not None:
            self._check_units(self.target_, moments)
        rank, n_axes = self._target_space()[0].shape
        tail = min(self.false_alarm_rate * (2 if self.signed else 1), 1)
        self.threshold_ = 0.0
        if rank > n_axes:  # the scores of Gaussian pixels follow a beta distribution
            known = float(betainccinv(n_axes / 2, (rank - n_axes) / 2, tail))
            # The error of an estimated covariance raises their odds by about this factor.
            factor = (freedom + 1) / max(freedom - rank + 1, 1)
            self.threshold_ = factor * known / (1 + (factor - 1) * known)

    def _target_space(self) -> tuple[Floats, Floats]:
        """Return orthonormal axes of the whitened targets, and those targets at unit length."""
        targets = ((self.target_ - self.mean_) @ self.whitener_).T
        lengths = target_distances(targets)
        axes = orth(targets / lengths)
        axes[:, 0] *= np.copysign(1, axes[:, 0] @ targets[:, 0])
        return axes, targets / lengths

    def stage(self, method: str) -> Stage | None:
        axes, targets = self._target_space()
        whiten = Affine.centered(self.mean_, np.hstack([self.whitener_ @ axes, self.whitener_]))
        coherence = Coherence(axes.shape[1], bool(self.signed))
        if method != "predict":
            return Chain([whiten, coherence]) if method == "decision_function" else None
        background = self.classes_.tolist().index(self.background_)
        columns = np.searchsorted(self.classes_, self.target_classes_)
        directions = np.zeros((axes.shape[1], len(self.classes_)))
        directions[:, columns] = axes.T @ targets
        seen = np.isin(np.arange(len(self.classes_)), [background, *columns])
        nearness = Affine(directions, np.where(seen, 0, -np.inf))
        return Chain([whiten, Decision(coherence, self.threshold_, nearness, background)])

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if method == "predict":
            plan.add_labels(stage, self.classes_, named=self.target is None)
        else:
            plan.add(stage)

    def decision_function(self, X: Cube) -> Cube:
        """Return the ACE score: 1 in the target's direction, and 0 at right angles to it.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            NaN for a missing pixel.
        """
        return self._apply(X, "decision_function")

    def predict(self, X: Cube) -> Cube:
        """Return 1 where the score exceeds ``threshold_`` and 0 elsewhere, or the classes of `y`.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (...)
            A missing pixel gets a value that is no class, as in `predict_map`.
        """
        return self._apply(X, "predict")

    def score(self, X: Cube, y: Any) -> float:
        """Return the area under the ROC curve of the scores; a missing pixel ranks lowest.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        y : array-like of shape (...)
            The true classes; with `target`, 0 for the background. Masked and unlabeled ones are
            left out, as in `fit`.

        Returns
        -------
        float
            1 where every target outranks the background, and 0.5 by chance.
        """
        return area_under_roc(self, X, y, self.background_)
