"""Count, mean and scatter of spectra, in a form that merges exactly."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ._blocks import reduce_blocks
from ._covariance import Covariance
from ._kernel import is_finite_row, kernel, read_only
from ._scatter import scatter_about
from ._spectra import Spectra
from ._stages import Block
from ._types import Array, Floats, Ints


@kernel
def _add_up(
    pixels: Floats, targets: Floats, codes: Ints, weights: Floats, counts: Floats, sums: Floats
) -> None:
    """Add each pixel to its class, and mark those that are missing or weigh nothing in `codes`."""
    n_bands = pixels.shape[1]
    for pixel in range(len(pixels)):
        code, weight = codes[pixel], weights[pixel] if len(weights) else 1.0
        has_values = code >= 0 and is_finite_row(pixels, pixel) and is_finite_row(targets, pixel)
        if has_values and weight > 0:
            counts[code] += weight
            for band in range(n_bands):
                sums[code, band] += weight * pixels[pixel, band]
            for k in range(targets.shape[1]):
                sums[code, n_bands + k] += weight * targets[pixel, k]
        else:
            codes[pixel] = -1


@dataclass(frozen=True)
class _PerPixel:
    """The codes, weights and targets of some pixels; slicing it slices them all."""

    columns: tuple[Array | None, ...]

    def __getitem__(self, span: slice) -> "_PerPixel":
        return _PerPixel(tuple(None if one is None else one[span] for one in self.columns))


@dataclass(frozen=True, eq=False)
class Moments:
    """The count, means and scatter of valid pixels, by class. Make them with `of`, in one pass.

    Without labels all pixels form one class. Continuous targets count as further bands, after the
    spectrum's own. Everything is float64.

    Attributes
    ----------
    counts : ndarray of shape (n_classes,)
        The number of pixels in each class, or the sum of their weights.
    means : ndarray of shape (n_classes, n_bands)
        0 for a class with no pixel.
    n_pixels : int
        The number of valid pixels of positive weight.
    eps : float
        The relative rounding error of the pixels.
    """

    counts: Floats
    means: Floats
    scatter: Covariance | None  # about the class means; None if it was not asked for
    n_pixels: int
    eps: float

    @classmethod
    def of(
        cls,
        spectra: Spectra,
        codes: Ints | None = None,
        n_classes: int = 1,
        *,
        weights: Floats | None = None,
        targets: Floats | None = None,
        scatter: bool = True,
    ) -> "Moments":
        """Return the moments of a whole input, on all threads or through Dask.

        Parameters
        ----------
        spectra : Spectra
            The pixels.
        codes : ndarray of int of shape (n_pixels,), optional
            The class of each, from 0; -1 leaves a pixel out.
        n_classes : int, default=1
            The number of classes.
        weights : ndarray of shape (n_pixels,), optional
            How many times each pixel counts.
        targets : ndarray of shape (n_pixels, n_targets), optional
            Continuous values; NaN leaves a pixel out.
        scatter : bool, default=True
            False gives only counts and means, many times faster.
        """
        of_block = partial(cls.of_block, n_classes=n_classes, scatter=scatter)
        return reduce_blocks(spectra, of_block, cls.merge, y=cls.per_pixel(codes, weights, targets))

    @staticmethod
    def per_pixel(
        codes: Ints | None = None, weights: Floats | None = None, targets: Floats | None = None
    ) -> Any:
        """Return the `y` for a `reduce_blocks` that calls `of_block`."""
        return _PerPixel((codes, weights, targets))

    @classmethod
    def of_block(cls, block: Block, n_classes: int = 1, *, scatter: bool = True) -> "Moments":
        """Return the moments of a block of `reduce_blocks`, whose `y` is from `per_pixel`."""
        codes, weights, targets = (None,) * 3 if block.y is None else block.y.columns
        options = {"weights": weights, "targets": targets, "eps": block.spectra.eps}
        return cls.of_table(block.values, codes, n_classes, scatter=scatter, **options)

    @classmethod
    def of_table(
        cls,
        pixels: Floats,
        codes: Ints | None = None,
        n_classes: int = 1,
        *,
        weights: Any = None,
        targets: Any = None,
        scatter: bool = True,
        eps: Any = None,
    ) -> "Moments":
        """Return the moments of one table of floats, on this thread."""
        table, n_pixels = read_only(pixels), len(pixels)
        marks = np.zeros(n_pixels, np.intp) if codes is None else codes.astype(np.intp)
        weights = np.array(() if weights is None else weights, np.float64)
        targets = np.array(np.empty((n_pixels, 0)) if targets is None else targets, "f8", order="C")
        lengths = {len(marks), len(targets), len(weights) or n_pixels}
        if lengths != {n_pixels} or marks.max(initial=0) >= n_classes:  # the kernels do not check
            raise ValueError(
                f"Give one code, weight and target for each of the {n_pixels} pixels, and codes "
                f"below n_classes={n_classes}."
            )
        n_bands, eps = table.shape[1] + targets.shape[1], eps or float(np.finfo(table.dtype).eps)
        counts, means = np.zeros(n_classes), np.zeros((n_classes, n_bands))
        _add_up(table, targets, marks, weights, counts, means)
        means /= np.where(counts > 0, counts, 1)[:, None]
        kept, within = marks >= 0, None
        n_kept = int(np.count_nonzero(kept))
        if scatter and Covariance.suits_rows(n_kept, n_bands):
            rows = np.hstack([table[kept], targets[kept]]) - means[marks[kept]]
            within = Covariance(rows * np.sqrt(weights[kept, None]) if len(weights) else rows, True)
        elif scatter:
            Covariance.check_size(n_bands)
            within = Covariance(scatter_about(table, targets, marks, weights, means))
        return cls(counts, means, within, n_kept, eps)

    def merge(self, *others: "Moments") -> "Moments":
        """Return the moments of all these sets of pixels (by Chan's pairwise update)."""
        counts, means, between = self.counts, self.means, [self.means[:0]]
        for other in others:
            share = other.counts / np.where(counts + other.counts > 0, counts + other.counts, 1)
            shift, spread = other.means - means, np.sqrt(counts * share)
            between.append((shift * spread[:, None])[spread > 0])
            counts, means = counts + other.counts, means + shift * share[:, None]
        scatter, parts = self.scatter, (self, *others)
        if scatter is not None:
            scatter = scatter.plus(np.vstack(between), *(o.scatter for o in others if o.scatter))
        n_pixels = sum(part.n_pixels for part in parts)
        return Moments(counts, means, scatter, n_pixels, max(part.eps for part in parts))

    def regrouped(self, positions: Ints, n_classes: int) -> "Moments":
        """Return the same moments with class ``k`` at ``positions[k]`` of `n_classes`."""
        counts, means = np.zeros(n_classes), np.zeros((n_classes, self.means.shape[1]))
        n_given = len(positions)
        counts[positions], means[positions] = self.counts[:n_given], self.means[:n_given]
        return replace(self, counts=counts, means=means)

    @property
    def count(self) -> float:
        """The number of valid pixels, or the sum of their weights."""
        return float(self.counts.sum())

    @property
    def mean(self) -> Floats:
        """The mean of all valid pixels."""
        mean: Floats = (self.counts / (self.count or 1)) @ self.means
        return mean

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of all valid pixels."""
        return self.total().matrix

    def _divided(self, scatter: Covariance, n_means: int) -> Covariance:
        # Weights that sum to little, such as shares, are no counts of pixels.
        lost = n_means if self.count >= self.n_pixels else n_means * self.count / self.n_pixels
        freedom = self.count - lost if self.count > lost else 1
        mean = self.mean
        return replace(scatter.scaled(1 / freedom), eps=self.eps, level=float(mean @ mean))

    def total(self) -> Covariance:
        """Return the covariance of all valid pixels, over ``count - 1``."""
        assert self.scatter is not None
        between = (self.means - self.mean) * np.sqrt(self.counts)[:, None]
        return self._divided(self.scatter.plus(between) if len(between) > 1 else self.scatter, 1)

    def within(self, *, unbiased: bool = True) -> Covariance:
        """Return the covariance about the class means, over ``count - n_classes`` or ``count``."""
        assert self.scatter is not None
        return self._divided(self.scatter, int(np.count_nonzero(self.counts)) * unbiased)

    def standardizer(self) -> Floats:
        """Return 1 over each band's standard deviation; 0 where it varies by rounding alone."""
        spread = np.sqrt(self.total().diagonal)
        return np.asarray(1 / np.where(spread > 16 * self.eps * np.abs(self.mean), spread, np.inf))

    def state(self) -> dict[str, Any]:
        """Return plain data for a fitted attribute; `from_state` makes these moments again."""
        return vars(self) | {"scatter": self.scatter and self.scatter.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Moments":
        """Return the moments that gave this `state`."""
        scatter = state["scatter"] and Covariance(**state["scatter"])
        return cls(state["counts"], state["means"], scatter, state["n_pixels"], state["eps"])
