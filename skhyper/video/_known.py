"""Split spectra into EMSC coefficients and residuals, and put them together again."""

from dataclasses import dataclass

import numpy as np

from skhyper._core import Affine, Array, Block, Floats, Stage
from skhyper.preprocessing import EMSC


@dataclass(frozen=True)
class KnownVariation:
    """A fitted EMSC, with its terms' names and the matrix that gives their coefficients."""

    emsc: EMSC
    names: list[str]
    inverse: Floats

    @property
    def n_constituents(self) -> int:
        """The number of terms after the gain that are constituents."""
        return sum(name.startswith("constituent") for name in self.names)

    def divisor(self, maps: Floats) -> Floats:
        """Return the gain, which is the first of `maps`, or 1 where it is too low to divide by."""
        return np.where(maps[..., :1] < self.emsc.min_gain, 1, maps[..., :1])

    def scale(self, maps: Floats) -> Floats:
        """Return what the residuals are divided by."""
        return (
            self.divisor(maps) if self.emsc.output != "residuals" else np.ones_like(maps[..., :1])
        )

    def concentrations(self, maps: Floats) -> Floats:
        """Return the coefficients of the constituents over the gain."""
        return maps[..., 1 : 1 + self.n_constituents] / self.divisor(maps)

    def projection(self, axes: Floats) -> Affine:
        """Return the map to the coefficients and the unscaled residual along `axes` (columns)."""
        return Affine(np.hstack([self.inverse, axes - self.inverse @ (self.emsc.design_ @ axes)]))

    def amounts(self, maps: Floats, corrected: bool) -> Floats:
        """Turn coefficients and scores into the factors of the EMSC terms and the basis."""
        n, scale = len(self.names), self.scale(maps)
        amounts = np.concatenate([maps[..., :n], scale, scale * maps[..., n:]], axis=-1)
        if corrected:  # eq. 10
            amounts[..., 1 + self.n_constituents : n] = 0
            amounts /= self.divisor(maps)
        return amounts


class Residuals(Stage):
    """What EMSC leaves of each spectrum; 0 in the bands that are not `good`."""

    def __init__(self, known: KnownVariation, good: Array) -> None:
        self.known, self.n_outputs = known, len(good)
        self.solve, self.terms = Affine(known.inverse), known.emsc.design_ * good

    def __call__(self, block: Block, out: Array) -> None:
        coefficients = self.solve.apply(block.values)
        np.matmul(coefficients, self.terms.astype(out.dtype), out=out)
        np.subtract(block.values, out, out=out)
        out *= 1 / self.known.scale(coefficients)


class Rebuild(Stage):
    """Turn coefficients and scores into spectra; `basis` is the mean residual and its patterns."""

    def __init__(self, known: KnownVariation, basis: Floats, corrected: bool = False) -> None:
        self.known, self.corrected = known, corrected
        self.spectra = np.vstack([known.emsc.design_, basis])
        self.n_outputs = basis.shape[1]

    def __call__(self, block: Block, out: Array) -> None:
        amounts = self.known.amounts(block.values, self.corrected)
        np.matmul(amounts, self.spectra.astype(out.dtype), out=out)
