"""With ``model=``: keep the components of an OTFP model, within the error that it allows."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..._core import Bools, Floats, Ints
from ...decomposition import OTFPTransformer
from ._codebook import Codebook, Encoded, shortened

# Shares of the allowed error. The slack lets a codebook last in a stream.
_ROUNDING, _SLACK = 0.05, 0.03
_MIN_PIXELS = 32


class ModelEncoder:
    """Encodes runs of pixels that `model` has seen, and keeps the error of all so far in bounds."""

    def __init__(self, model: OTFPTransformer, good: Bools) -> None:
        self.model, self.good = model, good
        self.random = np.random.default_rng(0)
        self.recent = np.empty((0, len(good)), np.float32)
        self.codebook: Codebook | None = None
        self.n_done = self.seen_at_start = self.part_exact = 0
        self.error = self.allowed = 0.0

    @property
    def weights(self) -> Floats:
        """The model's weight of each band."""
        given = np.asarray(1.0 if self.model.weights is None else self.model.weights, float)
        return np.broadcast_to(given.ravel(), self.good.shape)

    def _level(self) -> float:
        """Return the squared error that the model allows for a pixel."""
        model = self.model
        share, mean = model.explained_variance_ratio_.sum(), (model.mean_ * self.weights)[self.good]
        total = model.explained_variance_.sum() / (share or 1)
        rounding = (16 * float(np.finfo(self.recent.dtype).eps)) ** 2 * (mean @ mean + total)
        return float(max(max(1 - share, 1 - model.explained_variance, 1e-12) * total, rounding))

    def _codebook(self, axes: Floats, gaps: Ints) -> Codebook:
        model, weights, dtype = self.model, self.weights * self.good, self.recent.dtype
        # Rounding adds a twelfth of the squared step for each score.
        step = np.sqrt(12 * _ROUNDING * self._level() / len(axes)) or 1.0
        variances = np.pad(model.explained_variance_, (0, len(axes) - model.n_components_), "edge")
        steps = shortened(step * axes / self.weights, np.sqrt(variances) / step).astype(dtype)
        weighted = steps * weights
        inverse = np.linalg.pinv(weighted @ weighted.T, hermitian=True) @ weighted * weights
        mean = model.mean_.astype(dtype)
        mean[~self.good] = np.ma.masked_invalid(self.recent[:, ~self.good]).mean(axis=0).filled(0)
        limits = (0.0, model.outlier_threshold_)
        return Codebook(mean, steps, inverse.T, gaps, limits, weights=weights, good=self.good)

    def _sample(self, pixels: Floats) -> Floats:
        """Return some of the pixels that are whole in the good bands."""
        some = pixels[self.random.permutation(len(pixels))[:1024]]
        return some[np.isfinite(some[:, self.good]).all(axis=1)]

    def _extended(self, axes: Floats, pixels: Floats, count: int) -> Floats:
        """Add the principal axes of what `axes` leave of some pixels, outliers aside."""
        left = np.where(self.good, (self._sample(pixels) - self.model.mean_) * self.weights, 0)
        left -= left @ axes.T @ axes
        left = left[np.vecdot(left, left) <= self.model.outlier_threshold_]
        if not left.any():
            return axes
        return np.vstack([axes, randomized_svd(left, count, n_iter=2, random_state=0)[2]])

    def encode(self, pixels: Floats) -> tuple[Codebook, Encoded]:
        """Encode the next run."""
        model, n_seen = self.model, self.model.n_samples_seen_
        old = self.codebook = self.codebook or Codebook.verbatim(pixels)
        encoded = old.encode(pixels)
        self.recent = np.concatenate([self._sample(pixels), self.recent])[:1024]
        self.n_done += len(encoded.misfit) + len(encoded.exact)
        if n_seen < _MIN_PIXELS or not len(self.recent):
            return old, encoded
        level, most = self._level(), min(model.max_components or np.inf, self.good.sum())
        share_done = min(self.n_done / n_seen, 1)
        self.allowed = max(self.allowed, level * (n_seen - model.n_outliers_ - 1) * share_done)
        room = self.allowed - self.error if model.n_components_ < most else np.inf
        bad = np.flatnonzero(~self.good)
        gaps = np.union1d(old.gaps, bad[~np.isfinite(pixels[:, bad]).all(axis=0)])
        # A codebook costs as much as one exact pixel a score, so it is renewed only when that pays.
        pays = n_seen > self.seen_at_start and self.part_exact + len(encoded.exact) > 8 * (
            len(old.steps) + 1
        )
        is_stale = pays or n_seen > 2 * self.seen_at_start or len(gaps) > len(old.gaps)
        if is_stale or encoded.misfit.sum() > room:
            axes = model.components_ * self.good
            for table, budget in (
                (self.recent, (1 - _SLACK) * level * len(self.recent)),
                (pixels, room),
            ):
                while True:
                    new = self._codebook(axes, gaps)
                    fresh, count = (
                        new.encode(table),
                        int(min(1 + len(axes) // 16, most - len(axes))),
                    )
                    if count <= 0 or fresh.misfit.sum() <= budget:
                        break
                    axes = self._extended(axes, table, count)
                    if len(axes) == len(new.steps):
                        break
            # Where max_components puts the bound out of reach, a small gain is worth no new basis.
            if is_stale or fresh.misfit.sum() <= max(room, 0.9 * encoded.misfit.sum()):
                self.codebook, encoded = new, fresh
                self.seen_at_start, self.part_exact = n_seen, 0
        self.part_exact += len(encoded.exact)
        self.error += encoded.misfit.sum()
        return self.codebook, encoded
