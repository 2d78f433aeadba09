"""The one table of units for the band axis."""

import functools
import re

import numpy as np

from ._types import Floats

WAVENUMBERS = "1/cm"
# The spellings of each length, and its nanometers. U+FFFD is a micro sign from Latin-1.
_LENGTHS = {
    r"nm|nanomet(er|re)s?": 1.0,
    r"[uµμ\ufffd]m|microns?|micromet(er|re)s?": 1e3,
    r"mm|millimet(er|re)s?": 1e6,
    r"cm|centimet(er|re)s?": 1e7,
    r"m|met(er|re)s?": 1e9,
    r"å|angstroms?": 0.1,
}
_WAVENUMBER = r"wavenumbers?|1/cm|cm(\^|\*\*|\.)?[-.]1|cm⁻¹"
_UNSTATED = r"|unknown|<?unspecified>?|none|n/a"


@functools.lru_cache(maxsize=256)
def parse_unit(spelling: str) -> tuple[str | None, float]:
    """Return "nm", "1/cm", None for no unit or else the spelling, and the factor that converts."""
    word = re.sub(r"""[\s'"()\[\]_]""", "", spelling.lower())
    if re.fullmatch(_UNSTATED, word):
        return None, 1.0
    if re.fullmatch(_WAVENUMBER, word):
        return WAVENUMBERS, 1.0
    factor = next((nm for pattern, nm in _LENGTHS.items() if re.fullmatch(pattern, word)), None)
    return (spelling.strip(), 1.0) if factor is None else ("nm", factor)


def are_positions(numbers: Floats) -> bool:
    """Tell whether numbers without a unit count the bands, also where some have been dropped."""
    if numbers.min() < 0 or (numbers % 1).any():
        return False
    return bool(np.sort(numbers)[:2].max() < 100)  # one low number may be a placeholder


def conversion(centers: Floats, spelling: object) -> tuple[str, float]:
    """Return the unit of some band centers once converted, and the factor that converts them.

    Without a unit they are nanometers, or micrometers where they all lie under 100.
    """
    unit, factor = parse_unit(str(spelling or ""))
    if unit is not None:
        return unit, factor
    in_micrometers = centers.max() < 100 and centers.min() >= 0.1 and not are_positions(centers)
    return "nm", 1e3 if in_micrometers else 1.0


def converted(values: Floats, factor: float) -> Floats:
    """Multiply and round to 15 digits, so that 0.454 um is 454 nm and not 454.00000000000006."""
    return values if factor == 1 else np.array([float(f"{v * factor:.15g}") for v in values])
