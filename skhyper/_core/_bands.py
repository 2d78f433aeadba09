"""The owner of the band axis: which dimension it is, its wavelengths, widths and flags."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._columns import axis_of_columns, axis_of_names
from ._types import Array, Bools, Floats
from ._units import WAVENUMBERS, are_positions, conversion, converted, parse_unit

if TYPE_CHECKING:
    import xarray as xr

Coords = dict[str, tuple[Array, dict[str, Any]]]

# The names that the field's products use for each coordinate, in lower case.
NAMES = {
    "wavelength": (
        *("wavelength", "wavelengths", "wavelength_3d", "wl", "wvl", "lambda"),
        *("center_wavelength", "central_wavelength", "wavenumber", "wavenumbers"),
    ),
    "fwhm": ("fwhm", "bandwidth", "bandwidths"),
    "good_band": ("good_band", "good_bands", "good_wavelengths", "bbl"),
}
BAND_DIMS = ("band", "bands", *NAMES["wavelength"], "channel", "channels", "spectral")
_GAP = 5  # a step of more than this many median steps
# Covers float32 storage and headers that print two decimals, and is far below any band width.
SAME_WAVELENGTH = 2e-5


def per_band(value: Any, n_bands: int, coords: Coords) -> Floats | None:
    """Return the entries of an attribute that lists a number for each band of the file.

    The bands may have been selected since; GDAL's band numbers, from 1, then tell which are left.
    """
    try:
        listed = value.strip("{} ").split(",") if isinstance(value, str) else value
        numbers = np.array(listed, np.float64).ravel()
    except (TypeError, ValueError):
        return None
    picked: Array = coords["band"][0] if "band" in coords else np.zeros(1)
    if picked.dtype.kind in "iu" and picked.min() >= 1 and picked.max() <= len(numbers):
        return np.asarray(numbers[picked - 1])
    return numbers if len(numbers) == n_bands else None


def _checked(wavelengths: ArrayLike, n_bands: int) -> Floats:
    values = np.array(wavelengths, dtype=np.float64)
    if values.size != n_bands or max(values.shape, default=1) != n_bands:
        raise ValueError(
            f"There are {values.size} wavelengths (shape {values.shape}) for {n_bands} bands; "
            "give one for each band, and put the bands on the last axis of X."
        )
    if not np.isfinite(values).all():
        raise ValueError("The wavelengths hold NaN or infinity; give a number for each band.")
    return values.ravel()


def _unnamed_axis(coords: Coords, attrs: Mapping[Any, Any], n: int) -> tuple[Array, Any] | None:
    """Return the band centers and unit that the ``band`` coordinate or GDAL's names hold."""
    if "band" in coords and coords["band"][0].dtype.kind in "fiu":
        numbers, unit = coords["band"][0], coords["band"][1].get("units")
        if parse_unit(str(unit or ""))[0] in ("nm", WAVENUMBERS):
            return numbers, unit
        if numbers.dtype.kind == "f" and not are_positions(numbers):
            return numbers, None
    names = attrs.get("long_name")
    found = axis_of_names(names) if isinstance(names, tuple) else None
    centers = per_band(found[0], n, coords) if found else None
    return None if found is None or centers is None else (centers, found[1])


@dataclass(frozen=True, eq=False)
class Bands:
    """The band axis of an input or output.

    Describe an output with `at` (band centers) or `named` (derived features), or pick some of the
    input's with `take`.

    Attributes
    ----------
    n : int
        Number of bands.
    coords : dict
        ``name: (values, attrs)`` for each coordinate on the axis, as xarray holds them.
    names : ndarray or None
        The column labels of a DataFrame, or the names of derived features.
    dim : str or None
        The name of the dimension, where the bands are a DataArray's.
    """

    n: int
    coords: Coords = field(default_factory=dict)
    names: Array | None = None
    dim: Any = None

    @classmethod
    def at(
        cls,
        wavelengths: ArrayLike,
        *,
        units: str | None = None,
        fwhm: ArrayLike | None = None,
        good: ArrayLike | None = None,
    ) -> "Bands":
        """Describe bands by their centers, which are converted to nm if they are lengths.

        Without `units` they are nanometers, or micrometers if all lie under 100.
        """
        centers = _checked(wavelengths, np.size(wavelengths))
        unit, factor = conversion(centers, units or getattr(wavelengths, "attrs", {}).get("units"))
        coords: Coords = {"wavelength": (converted(centers, factor), {"units": unit})}
        if fwhm is not None:
            coords["fwhm"] = (converted(np.asarray(fwhm, np.float64), factor), {"units": unit})
        if good is not None:
            coords["good_band"] = (np.asarray(good) != 0, {})
        return cls(len(centers), coords)

    @classmethod
    def named(cls, names: Iterable[str]) -> "Bands":
        """Describe derived features, such as scores, by their names."""
        labels = np.array(list(names), dtype=object)
        return cls(len(labels), {"band": (labels, {})}, labels)

    @classmethod
    def of_scores(cls, n_scores: int, classes: Array | None) -> "Bands":
        """Describe scores, by their classes where there is one for each."""
        if not isinstance(classes, np.ndarray) or classes.shape != (n_scores,):
            return cls(n_scores)
        return cls(n_scores, {"band": (np.asarray(classes), {})})

    @classmethod
    def of_columns(cls, columns: Array, units: str | None = None) -> "Bands":
        """Describe the columns of a DataFrame; numbers other than positions are wavelengths."""
        numbers, stated = axis_of_columns(columns)
        if numbers is None:
            return cls(len(columns), names=columns)
        attrs = {"units": stated or units} if stated or units else {}
        return cls(len(columns), {"wavelength": (numbers, attrs)}, columns)

    @classmethod
    def of_names(cls, names: Iterable[str]) -> "Bands | None":
        """Describe bands by names such as GDAL's "b1 (450 Nanometers)"; None if any lacks that."""
        found = axis_of_names(names)
        return None if found is None else cls.at(found[0], units=found[1])

    @classmethod
    def of_coords(cls, n: int, coords: Coords, attrs: Mapping[Any, Any], dim: Any) -> "Bands":
        """Describe the bands of a DataArray, whose coordinates may have any of the usual names."""
        coords, given = dict(coords), {str(name).lower(): name for name in coords}
        for name, aliases in NAMES.items():
            alias = next((given[alias] for alias in aliases if alias in given), None)
            if alias is not None:
                implied = {"units": WAVENUMBERS} if "wavenumber" in alias.lower() else {}
                coords[name] = coords[alias][0], implied | coords[alias][1]
            elif listed := [attrs[alias] for alias in aliases if alias in attrs]:
                if (values := per_band(listed[0], n, coords)) is not None:
                    coords[name] = values != 0 if name == "good_band" else values, {}
        if "wavelength" not in coords and (found := _unnamed_axis(coords, attrs, n)):
            coords["wavelength"] = found[0], {"units": found[1]} if found[1] else {}
        if "wavelength" not in coords and isinstance(names := attrs.get("long_name"), tuple):
            if (left := per_band(range(len(names)), n, coords)) is not None:  # rioxarray's names
                coords.setdefault("band_name", (np.array(names, str)[left.astype(np.intp)], {}))
        stated = attrs.get("wavelength_units", attrs.get("wavelength units"))
        if "wavelength" in coords and stated is not None:
            centers, own = coords["wavelength"]
            coords["wavelength"] = centers, {"units": stated} | own
        return cls(n, coords, dim=dim)

    @staticmethod
    def unit(spelling: str) -> tuple[str | None, float]:
        """Return "nm", "1/cm", None for no unit or else `spelling`, and the factor to convert."""
        return parse_unit(spelling)

    def with_wavelengths(self, wavelengths: ArrayLike) -> "Bands":
        """Return these bands at the given centers, whose unit is in their ``attrs`` if any."""
        given = _checked(wavelengths, self.n), dict(getattr(wavelengths, "attrs", {}))
        return replace(self, coords=self.coords | {"wavelength": given})

    def fill_bad(self, table: Floats) -> None:
        """Put 0 where a bad band of a table has no value, so that stock estimators take it."""
        if not self.good.all():
            bad = table[:, ~self.good]
            table[:, ~self.good] = np.where(np.isfinite(bad), bad, 0)

    def flagged(self, good: Bools) -> "Bands":
        """Return these bands with those outside `good` flagged bad as well."""
        if not (self.good & ~good).any():
            return self
        kept = {name: c for name, c in self.coords.items() if name not in NAMES["good_band"]}
        return replace(self, coords=kept | {"good_band": (self.good & good, {})})

    def take(self, index: Array | slice) -> "Bands":
        """Return the bands at `index`, with all their coordinates."""
        coords = {name: (values[index], attrs) for name, (values, attrs) in self.coords.items()}
        names = None if self.names is None else self.names[index]
        return Bands(len(np.arange(self.n)[index]), coords, names, self.dim)

    def label(self, table: Array, **per_pixel: Array | None) -> "xr.DataArray":
        """Return a ``(pixels, bands)`` table with these bands and the given coordinates."""
        import xarray as xr

        coords: dict[str, Any] = {name: ("band", *coord) for name, coord in self.coords.items()}
        coords |= {name: ("pixel", coord) for name, coord in per_pixel.items() if coord is not None}
        return xr.DataArray(table, coords, ("pixel", "band"))

    def state(self) -> dict[str, Any]:
        """Return plain data from which ``Bands(**state)`` makes these bands again."""
        return {"n": self.n, "coords": self.coords, "names": self.names, "dim": self.dim}

    def coord(self, name: str) -> Array | None:
        """Return the values of a coordinate, as they were given."""
        return self.coords[name][0] if name in self.coords else None

    @cached_property
    def good(self) -> Bools:
        """Which bands are not flagged bad."""
        flags = self.coord("good_band")
        return np.ones(self.n, bool) if flags is None else np.nan_to_num(flags) != 0

    @cached_property
    def _converted(self) -> tuple[Floats | None, str, float]:
        if "wavelength" not in self.coords:
            return None, "nm", 1.0
        centers = _checked(self.coords["wavelength"][0], self.n)
        unit, factor = conversion(centers, self.coords["wavelength"][1].get("units"))
        return converted(centers, factor), unit, factor

    @property
    def wavelengths(self) -> Floats | None:
        """The band centers in `units`, or None."""
        return self._converted[0]

    @property
    def units(self) -> str:
        """The units of `wavelengths`: "nm", "1/cm" or whatever else the axis states."""
        return self._converted[1]

    @property
    def fwhm(self) -> Floats | None:
        """The widths of the bands in `units`, or None."""
        if "fwhm" not in self.coords:
            return None
        widths, attrs = self.coords["fwhm"]
        unit, factor = parse_unit(str(attrs.get("units") or ""))
        return converted(np.asarray(widths, np.float64), factor if unit else self._converted[2])

    @property
    def axis(self) -> Floats:
        """The wavelengths, or the band index where there are none."""
        wavelengths = self.wavelengths
        return np.arange(self.n, dtype=np.float64) if wavelengths is None else wavelengths

    @staticmethod
    def breaks(axis: Floats) -> Bools:
        """Tell for each step of `axis` whether it is a gap or goes against the axis' direction."""
        steps = np.diff(axis)
        if not len(steps):
            return np.zeros(0, bool)
        steps = steps if np.median(steps) >= 0 else -steps
        typical = np.median(np.abs(steps))
        gaps = steps > _GAP * typical
        # Where a coarser sensor takes over, its steps are long beside the median but are no gaps.
        padded = np.pad(np.abs(steps), 3, constant_values=typical)
        for step in np.flatnonzero(gaps):
            before, after = sorted(padded[step : step + 3]), sorted(padded[step + 4 : step + 7])
            gaps[step] = steps[step] > _GAP * max(before[1], after[1])
        return np.asarray((steps <= 0) | gaps)

    @staticmethod
    def in_gap(axis: Floats, points: Floats) -> Bools:
        """Tell which points lie in a gap of an ascending `axis`, over half a step from any band."""
        left = np.clip(np.searchsorted(axis, points) - 1, 0, len(axis) - 2)
        distance = np.minimum(points - axis[left], axis[left + 1] - points)
        return np.asarray(Bands.breaks(axis)[left] & (distance > np.median(np.diff(axis)) / 2))

    def nanometers(self, step: str) -> Floats:
        """Return the band centers in nm, or tell the user why `step` cannot have them."""
        wavelengths = self.wavelengths
        if wavelengths is None or (self.units == "nm" and wavelengths.max() < 100):
            has = "none" if wavelengths is None else f"only numbers up to {wavelengths.max():g}"
            raise ValueError(
                f"{step} needs wavelengths and X has {has}; label X with skhyper.as_spectra(X, "
                "wavelengths=...). Stock transformers, samplers and wrappers such as SMOTE, "
                "Bagging and RFECV strip them: put this step ahead of those, or give it "
                "wavelengths=."
            )
        if self.units != "nm":
            kind = "wavenumbers, " if self.units == WAVENUMBERS else ""
            raise ValueError(
                f"{step} needs wavelengths in nanometers, but the axis of X is in {kind}"
                f"{self.units}; convert it to nm."
            )
        return wavelengths

    def _texts(self) -> list[Any]:
        """Return the names of the bands, where they are text."""
        given = self.coord("band"), self.names, self.coord("band_name")
        return next((a.tolist() for a in given if a is not None and isinstance(a[0], str)), [])

    def _reordered(self, other: "Bands") -> str | None:
        """Say which band has a name that stands elsewhere in `other`, if any has."""
        theirs = other._texts()
        for band, (own, name) in enumerate(zip(self._texts(), theirs, strict=False)):
            if own != name and own in theirs:
                return f"band {band} is named {own!r} against {name!r}, so their order differs"
        return None

    def mismatch(self, other: "Bands") -> str | None:
        """Say how the wavelengths differ from those of `other`, or else the order of the names."""
        ours, theirs = self.wavelengths, other.wavelengths
        if ours is None or theirs is None:
            return self._reordered(other)
        if self.n != other.n:
            return f"{self.n} bands against {other.n}"
        # Numbers with no stated unit, such as a DataFrame's, may be in the other's.
        stated = all(bands.coords["wavelength"][1].get("units") for bands in (self, other))
        if stated and self.units != other.units:
            return f"{self.units} against {other.units}"
        differs = np.abs(ours - theirs) > SAME_WAVELENGTH * np.abs(theirs)
        if not differs.any():
            return None
        first = int(differs.argmax())
        return f"band {first} is at {ours[first]:g} against {theirs[first]:g} {other.units}"

    def check_against(self, fitted: "Bands", name: str, needed: Bools | None = None) -> None:
        """Raise unless these are the bands that `name` was fitted on, and the `needed` are good."""
        by_wavelength = "wavelength" in self.coords and "wavelength" in fitted.coords
        if by_wavelength and (mismatch := self.mismatch(fitted)):
            raise ValueError(
                f"The wavelengths of X differ from those that {name} was fitted on ({mismatch}). "
                "Bring X onto the fitted ones with BandResampler(fitted.wavelengths_)."
            )
        if self.n != fitted.n:
            raise ValueError(
                f"X has {self.n} features, but {name} is expecting {fitted.n} features as input. "
                "Bands must be the last axis; BandResampler converts between sensors."
            )
        if needed is not None and "good_band" in self.coords:
            if len(lost := np.flatnonzero(needed & fitted.good & ~self.good)):
                raise ValueError(
                    f"{name} needs {self.describe(lost.tolist())}, which X flags as bad. Fit it "
                    "again on data with those bands flagged too."
                )
        if by_wavelength:
            return
        for ours, theirs in (self.coord("band"), fitted.coord("band")), (self.names, fitted.names):
            if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
                if not np.array_equal(ours.astype(str), theirs.astype(str)):
                    raise ValueError(
                        f"The bands of X are named {ours[:4].tolist()}..., and {name} was fitted "
                        f"on {theirs[:4].tolist()}...; give the same ones in the same order."
                    )
        if reordered := self._reordered(fitted):
            raise ValueError(
                f"The bands of X are not those that {name} was fitted on ({reordered}); give the "
                "same ones in the same order."
            )

    def describe(self, index: Iterable[int], *, at_most: int = 8) -> str:
        """List some bands for a message: ``band 3 (650 nm)`` or ``bands 3 (650 nm), 4 ...``."""
        wavelengths = self.wavelengths
        words = [
            f"{band}" if wavelengths is None else f"{band} ({wavelengths[band]:g} {self.units})"
            for band in index
        ]
        more = f" and {len(words) - at_most} more" if len(words) > at_most else ""
        return f"band{'s' * (len(words) > 1)} {', '.join(words[:at_most])}{more}"
