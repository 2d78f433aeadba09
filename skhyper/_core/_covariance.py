"""A covariance matrix, the one rule for its rank, and the whitening that follows from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._types import Floats

MOST_DENSE_BANDS = 16_384  # 2 GB for one matrix
_EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance or scatter matrix of spectra.

    That of few spectra with many bands is held as ``array.T @ array`` and never formed.

    Attributes
    ----------
    array : ndarray of shape (n_bands, n_bands) or (n_rows, n_bands)
    factored : bool
        Whether `array` holds those rows.
    eps : float
        The relative rounding error of the spectra.
    level : float
        The squared length of their mean, since rounding is relative to their size.
    """

    array: Floats
    factored: bool = False
    eps: float = _EPS
    level: float = 0.0

    @staticmethod
    def suits_rows(n_rows: int, n_bands: int) -> bool:
        """Tell whether so few rows are cheaper to keep than their matrix."""
        return n_bands >= 128 and 2 * n_rows <= n_bands

    @staticmethod
    def check_size(n_bands: int) -> None:
        """Refuse to form a matrix that would not fit."""
        if n_bands > MOST_DENSE_BANDS:
            raise ValueError(
                f"X has {n_bands} bands, and a covariance matrix is limited to {MOST_DENSE_BANDS}. "
                "Put the bands on the last axis, or reduce them with BandResampler or "
                "OTFPTransformer."
            )

    @property
    def matrix(self) -> Floats:
        """The full matrix."""
        if not self.factored:
            return self.array
        self.check_size(self.array.shape[1])
        return self.array.T @ self.array

    @property
    def diagonal(self) -> Floats:
        """The variance of each band."""
        if self.factored:
            return np.asarray(np.einsum("ij,ij->j", self.array, self.array))
        return np.diagonal(self.array)

    def times(self, columns: Floats) -> Floats:
        """Return the product of the matrix with some columns."""
        return self.array.T @ (self.array @ columns) if self.factored else self.array @ columns

    def scaled(self, factor: float) -> "Covariance":
        """Return the matrix times a factor."""
        return replace(self, array=self.array * (np.sqrt(factor) if self.factored else factor))

    def plus(self, rows: Floats, *others: "Covariance") -> "Covariance":
        """Return the sum with ``rows.T @ rows``, and with other matrices."""
        parts = [self, *others]
        rows = np.vstack([*(part.array for part in parts if part.factored), rows])
        dense = [part.array for part in parts if not part.factored]
        if not dense and self.suits_rows(*rows.shape):
            return replace(self, array=rows)
        self.check_size(rows.shape[1])
        total = np.dot(rows.T, rows)
        for matrix in dense:
            total += matrix
        return replace(self, array=total, factored=False)

    def spectrum(self, *, to_invert: bool = False, leading: int = 0) -> tuple[Floats, Floats]:
        """Return the eigenvalues that stand above rounding, descending, and their vectors.

        The vectors are columns, and exactly 0 in a constant band. Their number is the rank of the
        data, which EMSC, SNV and derivatives all lower. With `leading`, only so many are computed.

        Residuals in float32 keep the rounding of their far larger input. It shows as a cliff near
        the end of the spectrum, which inverting would magnify, so `to_invert` cuts there.
        """
        n_bands, varies = self.array.shape[1], self.diagonal > 0
        if not varies.any():
            return np.empty(0), np.empty((n_bands, 0))
        if self.factored:
            square: Floats = self.array @ self.array.T
        else:
            square = self.array if varies.all() else self.array[np.ix_(varies, varies)]
        if 0 < leading < len(square):
            from scipy.linalg import eigh

            values, vectors = eigh(square, subset_by_index=[len(square) - leading, len(square) - 1])
        else:
            values, vectors = np.linalg.eigh(square)
        values, vectors, single = values[::-1], vectors[:, ::-1], self.eps > 1e-10
        # The first term covers pixels that were larger when they were rounded, such as residuals.
        rounding = (4 * self.eps) ** 2 * (self.level + square.trace())
        rank = int(
            np.count_nonzero(values > max((1e-9 if single else 1e-10) * values[0], rounding))
        )
        if to_invert and single and rank:
            cliff = values[1:rank] < np.minimum(1e-6 * values[0], values[: rank - 1] / 100)
            cliff[: rank // 2] = False
            rank = int(cliff.argmax()) + 1 if cliff.any() else rank
        values, vectors = values[:rank], vectors[:, :rank]
        if self.factored:
            return values, self.array.T @ (vectors / np.sqrt(values))
        full = np.zeros((n_bands, rank))
        full[varies] = vectors
        return values, full

    def whitener(self) -> Floats:
        """Return W of shape ``(n_bands, rank)`` with ``W' C W = I``, strongest direction first."""
        values, vectors = self.spectrum(to_invert=True)
        return vectors / np.sqrt(values)

    @staticmethod
    def unexplained(values: Floats, vectors: Floats) -> Floats:
        """Return the variance of each band that the others do not predict, from a `spectrum`."""
        squares = vectors**2
        leverage, precision = squares.sum(axis=1), squares @ (1 / values)
        out = np.zeros(len(vectors))
        np.divide(leverage, precision, out=out, where=leverage > 1e-10)
        return out

    def state(self) -> dict[str, Any]:
        """Return plain data from which ``Covariance(**state)`` makes this matrix again."""
        return dict(vars(self))

    @staticmethod
    def fix_signs(components: Floats) -> Floats:
        """Return the rows of `components`, each with its entry of largest magnitude positive."""
        largest = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1)
        return components * np.where(largest < 0, -1.0, 1.0)
