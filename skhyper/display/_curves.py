"""The band axis of a plot: its positions, its label and where its curves break."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from skhyper._core import Bands, Floats

from ._axes import set_plain_text

_FEW_BANDS = 24


class BandAxis:
    """Draws curves over the bands, broken at gaps and at bands that are flagged bad."""

    def __init__(self, ax: Axes, bands: Bands) -> None:
        self.ax = ax
        self.good = bands.good
        positions = bands.axis
        self.breaks = np.flatnonzero(Bands.breaks(positions)) + 1
        self.positions = np.insert(positions, self.breaks, np.nan)
        if bands.wavelengths is not None:
            name = "Wavenumber" if bands.units == "1/cm" else "Wavelength"
            guessed = ", assumed" if bands.coords["wavelength"][1].get("assumed") else ""
            set_plain_text(ax.xaxis.label, f"{name} ({bands.units}{guessed})")
            return
        ax.set_xlabel("Band")
        names = bands.coord("band") if bands.names is None else bands.names
        if names is not None and names.dtype.kind in "OU" and bands.n <= _FEW_BANDS:
            short = [name if len(name) <= 20 else name[:19] + "…" for name in map(str, names)]
            ax.set_xticks(positions, short, rotation=90, parse_math=False, usetex=False)
        else:
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))

    def _broken(self, values: Floats) -> Floats:
        shown = np.where(self.good & np.isfinite(values), values, np.nan)
        return np.insert(shown, self.breaks, np.nan)

    def line(self, values: Floats, **style: Any) -> Line2D:
        """Draw one curve, with a dot at each band that has no neighbor to be joined to."""
        curve = self._broken(values)
        drawn = np.pad(np.isfinite(curve), 1)
        dots = drawn[1:-1] & ((len(values) <= _FEW_BANDS) | ~(drawn[:-2] | drawn[2:]))
        if dots.any():
            style |= {"marker": ".", "markersize": 4, "markevery": dots}
        return self.ax.plot(self.positions, curve, **style)[0]

    def ribbon(self, low: Floats, high: Floats, **style: Any) -> None:
        """Shade the area between two curves."""
        self.ax.fill_between(
            self.positions, self._broken(low), self._broken(high), linewidth=0, **style
        )
