"""The images that a table was taken from, by which a spatial step can work on the table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._blocks import fill
from ._legend import Legend
from ._memory import allocate
from ._selection import Borders, Pick, folded
from ._spectra import Spectra
from ._stages import Chain, Stage, warn_of_repairs
from ._summaries import summarized
from ._types import Array, Bools, Cube, Floats, Ints
from ._windows import Spatial, around, at_hand, bind, output_for, window_of
from .containers import ordered_dims

_KEY = "skhyper_origin"
_REMEDY = (
    "Give the model the table from labeled_pixels, or some of its rows, and put stock "
    "transformers, FeatureUnion, samplers, set_output and wrappers such as Bagging after the "
    "spatial step. Pixelwise lets a stock transformer stand before it."
)


def _agree(ours: Floats, theirs: Floats, spread: Floats, good: Bools) -> bool:
    """Tell whether two tables are equal but for the rounding that folding changes."""
    if np.array_equal(ours, theirs):
        return True
    with np.errstate(invalid="ignore"):
        close = np.abs(ours - theirs) <= 0.01 * spread + 1e-3 * np.abs(theirs) + 1e-5 * spread.max()
    return bool((close | ~(np.isfinite(ours) | np.isfinite(theirs)))[:, good].all())


@dataclass(frozen=True, eq=False)
class Origin:
    """What a table remembers in its ``encoding``, which survives picking rows but not arithmetic.

    Attributes
    ----------
    images : tuple of Spectra
        Those of a file hold its path and no values.
    stages : tuple of Stage
        What has been done to the table since it was taken from them.
    legend : Legend
        That of the label maps.
    labels : ndarray or None
        The label of each region, which tells whether the legend still describes a given ``y``.
    grids : tuple
        The coordinates and attributes of each image that is a DataArray, for `to_map`.
    n_bands : int or None
        The table's bands when it got this origin.
    lost_bands : bool
        Whether some have been picked from it since, which `stages` know nothing of.
    """

    images: tuple[Spectra, ...]
    stages: tuple[Stage, ...] = ()
    legend: Legend = Legend()  # noqa: RUF009
    labels: Array | None = None
    grids: tuple[dict[str, Any] | None, ...] = ()
    n_bands: int | None = None
    lost_bands: bool = False

    def __deepcopy__(self, memo: Any) -> "Origin":
        return self  # xarray copies the encoding with the table

    @staticmethod
    def of(table: Cube) -> "Origin | None":
        """Return what a table remembers, if anything."""
        origin: Origin | None = getattr(table, "encoding", {}).get(_KEY)
        if origin is not None and table.sizes.get("band", origin.n_bands) != origin.n_bands:
            return replace(origin, lost_bands=True)
        return origin

    @classmethod
    def needed(cls, table: Spectra, step: str) -> "Origin":
        """Return what a table remembers, or explain why a spatial step cannot work on it."""
        origin = cls.of(table.source)
        if origin is None or not origin.images:
            raise ValueError(
                f"{step} needs an image, or a table that remembers its images, but X is a table of "
                f"shape {(*table.shape, table.n_bands)} that does not. {_REMEDY}"
            )
        return origin

    def attach(self, table: Cube, stages: Sequence[Stage] = ()) -> Cube:
        """Make a DataArray remember this origin, after some more stages; return it."""
        added = [stage for stage in stages if not isinstance(stage, Borders)]
        table.encoding[_KEY] = replace(
            self, stages=(*self.stages, *added), n_bands=table.sizes.get("band")
        )
        return table

    def legend_for(self, table: Spectra, y: Any) -> Legend:
        """Return the legend, unless `y` has been renumbered since `labeled_pixels` gave it."""
        regions = table.coord("region") if self.legend.names or self.legend.colors else None
        if self.labels is None or regions is None or regions.dtype.kind not in "iu":
            return Legend()
        same = np.array_equal(self.labels.take(regions, mode="clip"), np.asarray(y))
        return self.legend if same else Legend()

    def _places(self, table: Spectra) -> Iterator[tuple[Spectra, Ints, Ints]]:
        """Yield each image that holds rows of the table, those rows, and their flat positions."""
        if self.lost_bands:
            raise ValueError(
                "Bands were picked from X after labeled_pixels, so its rows differ from those of "
                "its images. Pick them from the images, or with a BandSelector in the model."
            )
        zeros = np.zeros(table.n_pixels, np.intp)
        numbers, frames, rows, cols = (
            zeros if (coord := table.coord(name)) is None else coord
            for name in ("image", "frame", "row", "col")
        )
        try:
            if any(coord.dtype.kind not in "iu" for coord in (numbers, frames, rows, cols)):
                raise IndexError
            order = np.argsort(numbers, kind="stable")
            for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                image = self.images[numbers[own[0]]]
                shape = image.n_frames, *image.shape[-2:]
                yield image, own, np.ravel_multi_index((frames[own], rows[own], cols[own]), shape)
        except (IndexError, ValueError):
            raise ValueError(f"Some rows of X lie in none of its images. {_REMEDY}") from None

    def windows(self, table: Spectra, reach: int | None) -> tuple[int, Iterator[Spectra]]:
        """Return the number of strips within `reach` of a table's rows, and each as a lazy image.

        They show the images after the steps that the table has been through.
        """
        probe = Spatial()
        probe.reach, probe.n_outputs = reach, table.n_bands
        found = []
        for image, _, pixels in self._places(table):
            stages = summarized(image, self.stages, pixels)
            strips = around(image, Chain([*stages, probe]), pixels)
            found += [(image, stages, lines) for _, lines in strips]

        def opened() -> Iterator[Spectra]:
            for image, stages, lines in found:
                image = at_hand(image, lines)
                window = window_of(image, bind(image, stages, lines, Counter()), lines)
                yield replace(window, bands=table.bands, cleared=table.cleared)

        return len(found), opened()

    def check(self, table: Spectra) -> None:
        """Refuse a table whose rows are not its images' own, as far as some of them show."""
        some = table.spread(table.n_pixels, 64)
        rows = table.source.isel({ordered_dims(table.source)[0]: some})
        self.rows(Spectra.of(rows), Pick(np.ones(table.n_bands, bool)))

    def rows(self, table: Spectra, stage: Stage) -> Array:
        """Return a spatial stage's output for a table's rows, which must be the images' own."""
        stages, n_before = Chain([*self.stages, stage]).stages, len(self.stages)
        out = allocate((table.n_pixels, *stage.pixel_shape), stage.output_dtype(table.dtype))
        with np.errstate(invalid="ignore"):
            some = table.take(table.spread(table.n_pixels, 256))
            spread = np.nan_to_num(np.fmax.reduce(np.abs(some - some[:1])), posinf=0)
        repairs: Counter[str] = Counter()
        for image, own, pixels in self._places(table):
            chain = Chain(summarized(image, stages, pixels))
            for which, lines in around(image, chain, pixels):
                held, given = at_hand(image, lines), table.take(own[which])
                bound = bind(held, chain.stages, lines, Counter())
                again = output_for(held.subset(pixels[which]), bound[:n_before])
                if again.shape != given.shape or not _agree(again, given, spread, table.bands.good):
                    raise ValueError(
                        "The rows of X differ from those of its images, so one or the other has "
                        f"been edited since labeled_pixels. {_REMEDY}"
                    )
                part = np.empty((len(which), *out.shape[1:]), out.dtype)
                repairs += fill(
                    held.subset(pixels[which], given), folded(bound[n_before:]), part, 0
                )
                out[own[which]] = part
                del held, bound  # or two strips would be in memory at once
        warn_of_repairs(repairs)
        return out
