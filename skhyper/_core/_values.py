"""The owner of stored values: scales, offsets, no-data and border fills."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ._bands import Bands, per_band
from ._kernel import kernel, read_only
from ._types import Bools, Floats, Ints

# The names of GDAL (through rioxarray), CF, ENVI and NEON; the first that says anything counts.
_GAINS = ("scales", "scale_factor", "data_gain_values", "data_reflectance_gain_values")
_OFFSETS = ("offsets", "add_offset", "data_offset_values", "data_reflectance_offset_values")
_DIVISORS = ("reflectance_scale_factor", "Scale_Factor")
_NO_DATA = (
    *("_FillValue", "missing_value", "fill_value", "nodata", "nodatavals"),
    *("data_ignore_value", "Data_Ignore_Value"),
)
_FEWEST_BORDER_BANDS = 8


def working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 for float32 and for types of 16 bits or fewer, and float64 otherwise."""
    given = np.dtype(dtype)
    small = given.itemsize <= 2 or (given.kind == "f" and given.itemsize == 4)
    return np.dtype(np.float32 if small else np.float64)


@kernel
def _even_pixels(values: Floats, bands: Ints, low: float, high: float) -> Ints:
    """Return the pixels that hold one value, from `low` to `high`, in all of `bands`."""
    found, count = np.empty(len(values), np.intp), 0
    for pixel in range(len(values)):
        level = values[pixel, bands[0]]
        if low <= level <= high:
            k = 1
            while k < len(bands) and values[pixel, bands[k]] == level:
                k += 1
            found[count] = pixel
            count += k == len(bands)
    return found[:count]


def even_pixels(values: Floats, bands: Ints, low: float, high: float) -> Ints:
    """Return the rows of a table that hold one value, from `low` to `high`, in all of `bands`."""
    return _even_pixels(read_only(values), bands, low, high)


def border_bands(good: Bools) -> Ints | None:
    """Return the bands that tell a border fill; None where they are too few for that."""
    bands = np.flatnonzero(good)
    return bands if len(bands) >= _FEWEST_BORDER_BANDS else None


def borders(values: Floats, bands: Ints) -> Ints:
    """Return the pixels of an image with one and the same value of 0 or less in all `bands`."""
    return even_pixels(values, bands, -math.inf, 0.0)


@kernel
def _unpack(
    values: Floats, low: Any, high: Any, gains: Floats, offsets: Floats, divisor: Any
) -> None:
    missing = values.dtype.type(np.nan)
    for pixel in range(len(values)):
        for band in range(values.shape[1]):
            value = values[pixel, band]
            measured = (value * gains[band] + offsets[band]) / divisor
            values[pixel, band] = missing if (value >= low) & (value <= high) else measured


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
    """

    KEYS: ClassVar[frozenset[str]] = frozenset((*_GAINS, *_OFFSETS, *_DIVISORS, *_NO_DATA))

    gains: Floats
    offsets: Floats
    divisor: float
    no_data: tuple[float, ...]
    no_pixel: tuple[float, ...]
    good: Bools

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
        offsets = first(_OFFSETS[:3] if set(said) & set(_GAINS[:3]) else _OFFSETS, 0.0)
        if divisor <= 0:
            raise ValueError(f"The reflectance scale factor is {divisor:g}; make it positive.")
        if said and np.dtype(dtype).kind == "f" and not as_stored:
            raise ValueError(
                f"X holds floats and still declares a scale or offset ({', '.join(said)}), so it "
                "may or may not have been applied. Open the file with open_cube, which applies it, "
                "or apply it yourself and delete it from X."
            )
        largest = float(np.finfo(working_dtype(dtype)).max)
        marks = [value for value in cls.no_data_of(attrs) if abs(value) <= largest * (1 + 1e-5)]
        if np.dtype(dtype).kind in "iu":
            limits = np.iinfo(np.dtype(dtype))
            marks = [v for v in marks if limits.min <= v <= limits.max and v.is_integer()]
        if not said and not marks:
            return None
        readings = tuple(value for value in marks if -1 < value < 9999)
        others = tuple(value for value in marks if value not in readings)
        return cls(gains, offsets, divisor, others, readings, bands.good)

    def take(self, index: Any) -> "Packing":
        """Return the packing of some bands, which alone cannot tell a `no_pixel`."""
        gains, offsets = np.atleast_1d(self.gains[index], self.offsets[index])
        return Packing(gains, offsets, self.divisor, self.no_data, (), np.ones(len(gains), bool))

    def apply(self, table: Floats) -> None:
        """Turn a contiguous table of stored numbers, as floats, into measured ones in place."""
        kind, good = table.dtype.type, np.flatnonzero(self.good)
        for value in self.no_pixel if len(good) else ():
            table[even_pixels(table, good, float(kind(value)), float(kind(value)))] = np.nan
        with np.errstate(over="ignore"):
            # Headers print a value such as the lowest float32 with six digits.
            slack = [abs(value) * 1e-5 * (abs(value) > 1e9) for value in self.no_data]
            ranges = [(kind(v - s), kind(v + s)) for v, s in zip(self.no_data, slack, strict=True)]
        for low, high in ranges[1:]:
            table[(table >= low) & (table <= high)] = np.nan
        low, high = ranges[0] if ranges else (kind(1), kind(0))
        gains, offsets = self.gains.astype(kind), self.offsets.astype(kind)
        _unpack(table, low, high, gains, offsets, kind(self.divisor))
