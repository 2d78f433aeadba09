"""The owner of stored values: scales, offsets, no-data, border fills and saturation."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ._bands import Bands, per_band
from ._types import Array, Bools, Floats, Ints

# The names of GDAL (through rioxarray), CF, ENVI and NEON; the first that says anything counts.
# ENVI's own have spaces, which Spectral Python keeps.
_GAINS = (
    *("scales", "scale_factor", "data_gain_values", "data gain values"),
    *("data_reflectance_gain_values", "data reflectance gain values"),
)
_OFFSETS = (
    *("offsets", "add_offset", "data_offset_values", "data offset values"),
    *("data_reflectance_offset_values", "data reflectance offset values"),
)
_DIVISORS = ("reflectance_scale_factor", "reflectance scale factor", "Scale_Factor")
_NO_DATA = (
    *("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals"),
    *("data_ignore_value", "data ignore value", "Data_Ignore_Value"),
    *("FillValue", "NoData", "no_data", "nodata_value", "NODATA_value"),
)
_CEILINGS = ("ceiling", "saturation", "saturation_value", "saturation_level")
_BIT_DEPTHS = ("bit_depth", "bitdepth", "bits_per_pixel")
_FEWEST_BORDER_BANDS = 8


def working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 for float32 and for types of 16 bits or fewer, and float64 otherwise."""
    given = np.dtype(dtype)
    small = given.itemsize <= 2 or (given.kind == "f" and given.itemsize == 4)
    return np.dtype(np.float32 if small else np.float64)


def border_bands(good: Bools) -> Ints | None:
    """Return the bands that tell a border fill; None where they are too few for that."""
    bands = np.flatnonzero(good)
    return bands if len(bands) >= _FEWEST_BORDER_BANDS else None


@dataclass(frozen=True, eq=False)
class Packing:
    """How stored numbers become measured values: ``(stored * gains + offsets) / divisor``.

    Attributes
    ----------
    gains, offsets : ndarray of shape (n_bands,)
    divisor : float
    no_data : tuple of float
        Stored values that are missing wherever they stand.
    no_pixel : tuple of float
        No-data values that are possible readings too, such as 0. They mark a pixel only where all
        its good bands hold them.
    good : ndarray of bool of shape (n_bands,)
    border : float or None
        Where the bands differ in their scales or offsets, a border fill is even only as it is
        stored. This is then the highest such value.
    """

    KEYS: ClassVar[frozenset[str]] = frozenset((*_GAINS, *_OFFSETS, *_DIVISORS, *_NO_DATA))

    # The largest counts of the usual converters.
    FULL_SCALES: ClassVar[tuple[int, ...]] = tuple(2**n - 1 for n in (8, *range(10, 17)))

    gains: Floats
    offsets: Floats
    divisor: float
    no_data: tuple[float, ...]
    no_pixel: tuple[float, ...]
    good: Bools
    border: float | None = None

    dtype_for = staticmethod(working_dtype)

    @staticmethod
    def no_data_of(attrs: Mapping[Any, Any]) -> list[float]:
        """Return the no-data values that some attributes declare, other than NaN."""
        values: list[float] = []
        for key in _NO_DATA:
            declared = attrs.get(key)
            if declared is not None:
                try:
                    values += np.array(declared, np.float64).ravel().tolist()
                except ValueError:  # text, which only a map of text labels can hold
                    continue
        return [value for value in dict.fromkeys(values) if not math.isnan(value)]

    @classmethod
    def of(
        cls,
        attrs: Mapping[Any, Any],
        bands: Bands,
        dtype: DTypeLike,
        *,
        as_stored: bool = False,
        encoding: Mapping[Any, Any] | None = None,
    ) -> "Packing | None":
        """Return what the attributes and band coordinates declare; None if that changes nothing.

        Floats that declare a scale are refused, unless a reader has them `as_stored` in the file.
        """
        if cls.KEYS.isdisjoint(attrs) and cls.KEYS.isdisjoint(bands.coords):
            return None
        declared = {name: values for name, (values, _) in bands.coords.items()} | dict(attrs)
        if encoding and not {"scales", "scale_factor"}.isdisjoint(encoding):
            # rioxarray has applied GDAL's scale, and left the header's line that it came from.
            declared |= {"data_gain_values": None, "data_offset_values": None}
        said = []

        def first(keys: tuple[str, ...], neutral: float) -> Floats:
            for key in (key for key in keys if declared.get(key) is not None):
                value, in_attrs = declared[key], key not in bands.coords
                values = per_band(value, bands.n, bands.coords if in_attrs else {})
                values = per_band(value, 1, {}) if values is None else values
                if values is None or not np.isfinite(values).all():
                    raise ValueError(
                        f"{key}={value!r} is invalid; give one number, or one for each of the "
                        f"{bands.n} bands."
                    )
                if (values != neutral).any():
                    said.append(key)
                    return np.zeros(bands.n) + values
            return np.full(bands.n, neutral)

        gains, divisor = first(_GAINS, 1.0), float(first(_DIVISORS, 1.0)[0])
        # ENVI's two pairs lead to radiance and to reflectance, and must not be mixed.
        offsets = first(_OFFSETS[:4] if set(said) & set(_GAINS[:4]) else _OFFSETS, 0.0)
        if divisor <= 0:
            raise ValueError(f"The reflectance scale factor is {divisor:g}; make it positive.")
        if (np.abs(gains * divisor - 1) < 1e-6).all():  # one scale, under two names
            divisor = 1.0
        if said and np.dtype(dtype).kind == "f" and not as_stored:
            raise ValueError(
                f"X holds floats and still declares a scale or offset ({', '.join(said)}), so it "
                "may or may not have been applied. Open the file with open_cube, which applies it, "
                "or apply it yourself and delete it from X."
            )
        largest = float(np.finfo(working_dtype(dtype)).max)
        marks = [value for value in cls.no_data_of(attrs) if abs(value) <= largest * (1 + 1e-5)]
        if np.dtype(dtype).kind in "iu":
            limits = np.iinfo(np.dtype(dtype).name)
            marks = [v for v in marks if limits.min <= v <= limits.max and v.is_integer()]
        if not said and not marks:
            return None
        readings = tuple(value for value in marks if -1 < value < 9999)
        others = tuple(value for value in marks if value not in readings)
        border, told = None, border_bands(bands.good)
        if told is not None and (np.ptp(gains[told]) or np.ptp(offsets[told])):
            border = 0.0 if offsets.any() else -1.0  # with no offset, 0 stays even
        return cls(gains, offsets, divisor, others, readings, bands.good, border)

    @property
    def _even(self) -> list[tuple[float, float]]:
        """The ranges of the stored values that mark a pixel where all its good bands hold one."""
        ranges = [(value, value) for value in self.no_pixel if self.good.any()]
        return ranges if self.border is None else [*ranges, (-math.inf, self.border)]

    @property
    def scales(self) -> bool:
        """Whether any value changes, beyond becoming missing."""
        return bool((self.gains != 1).any() or self.offsets.any() or self.divisor != 1)

    @staticmethod
    def ceiling_of(attrs: Mapping[Any, Any], peak: float) -> float | None:
        """Return the count at which a header says that its camera saturates, if it says so.

        Binning sums counts, so a bit depth that the counts' `peak` exceeds says nothing.
        """
        for key in (*_CEILINGS, *_BIT_DEPTHS):
            value = attrs.get(key)
            if isinstance(value, numbers.Real) and (level := float(value)) > 1:
                if key in _CEILINGS:
                    return level
                if level <= 32 and peak <= 2**level - 1:
                    return float(2**level - 1)
        return None

    @classmethod
    def is_clipped(cls, counts: Array, peak: float) -> bool:
        """Tell whether counts pile up at their `peak`, and that is 2**n - 1."""
        if peak not in cls.FULL_SCALES:
            return False
        return bool(np.count_nonzero(counts == peak) > 2 * np.count_nonzero(counts == peak - 1))

    def take(self, index: Any) -> "Packing":
        """Return the packing of some bands, which alone cannot tell a `no_pixel`."""
        gains, offsets = np.atleast_1d(self.gains[index], self.offsets[index])
        return Packing(gains, offsets, self.divisor, self.no_data, (), np.ones(len(gains), bool))

    def _rules(self, kind: Any) -> list[tuple[Any, ...]]:
        """Return for each no-data value its range, the divisor and NaN, as numbers of a kind."""
        # Headers print a value such as the lowest float32 with six digits.
        slack = [abs(value) * 1e-5 * (abs(value) > 1e9) for value in self.no_data]
        ranges = [(v - s, v + s) for v, s in zip(self.no_data, slack, strict=True)] or [(1, 0)]
        with np.errstate(over="ignore"):
            return [tuple(map(kind, (*ends, self.divisor, np.nan))) for ends in ranges]

    def measure(
        self, read: Callable[[Any], Array], bands: Any, out: Floats, axes: tuple[int, ...]
    ) -> None:
        """Fill ``(rows, cols, bands)``, laid out in the order `axes`, with measured values.

        ``read(bands)`` gives the stored numbers of those pixels, for a slice or positions. Other
        bands are read only where a pixel may be a `no_pixel`.
        """
        from ._decode import unpack_cube

        kind, stored = out.dtype.type, read(bands)
        usable = kind if stored.dtype.name == "float16" else stored.dtype.newbyteorder("=")
        source = np.require(stored, usable, "A").transpose(axes)
        source.flags.writeable = False  # one compiled version serves views and copies
        first, *others = self._rules(kind)
        gains, offsets = self.gains[bands].astype(kind), self.offsets[bands].astype(kind)
        unpack_cube(source, axes.index(2), gains, offsets, first, out.transpose(axes))
        for low, high, *_ in others:
            out[(stored >= low) & (stored <= high)] = np.nan
        for ends in self._even:
            out[self._holding(*ends, stored, bands, read)] = np.nan

    def _holding(
        self, low: float, high: float, stored: Array, bands: Any, read: Any
    ) -> tuple[Ints, ...]:
        """Return the pixels with one such value in every good band, reading as few as will tell."""

        def within(values: Array) -> Bools:
            return np.asarray(values == high if low == high else values <= high)

        def even(table: Array) -> Bools:
            return np.asarray((within(table) & (table == table[:, :1])).all(axis=1))

        good = np.flatnonzero(self.good[bands])
        one = (
            within(stored[..., good[len(good) // 2]])
            if len(good)
            else np.ones(stored.shape[:2], bool)
        )
        pixels = np.unravel_index(np.flatnonzero(one), one.shape)
        if len(pixels[0]):
            still = even(stored[pixels][:, good])
            is_whole = isinstance(bands, slice) and len(good) == self.good.sum()
            if still.any() and not is_whole:
                still = even(read(slice(None))[pixels][:, self.good])
            pixels = pixels[0][still], pixels[1][still]
        return pixels

    def apply(self, table: Floats) -> None:
        """Turn a contiguous table of stored numbers, as floats, into measured ones in place."""
        from ._decode import even_pixels, unpack_table

        kind, good = table.dtype.type, np.flatnonzero(self.good)
        for low, high in self._even:
            table[even_pixels(table, good, float(kind(low)), float(kind(high)))] = np.nan
        first, *others = self._rules(kind)
        for low, high, *_ in others:
            table[(table >= low) & (table <= high)] = np.nan
        unpack_table(table, self.gains.astype(kind), self.offsets.astype(kind), first)
