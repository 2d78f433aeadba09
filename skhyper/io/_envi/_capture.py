"""A camera's capture folder: the scan with its white and dark references."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from skhyper._core import Packing, check_number, warn

from .._lazy import Chunks
from ._pair import find_pair
from ._read import read_envi

_REFERENCE = r"_?ref(erence)?(?![a-z])"  # not "dark_reflectance"
_ROLES = {
    "white dark": "white_?dark" + _REFERENCE,
    "white": "white" + _REFERENCE,
    "dark": "dark" + _REFERENCE,
}
_HEADWALL_SCAN = r"raw(_\d+)?|data"
_HEADWALL_EXPOSURE = r"(?im)^;\s*exposure \(ms\)\s*=\s*([0-9]+\.?[0-9]*)"


class Capture(NamedTuple):
    """A scan and its references, as `read_capture` returns them.

    Attributes
    ----------
    raw, white : xarray.DataArray
        The scan and the white reference, with dimensions (row, col, band).
    dark : xarray.DataArray or None
        The dark reference, if there is one.
    """

    raw: xr.DataArray
    white: xr.DataArray
    dark: xr.DataArray | None


def _name(header: Path) -> str:
    return re.sub(r"\.(raw|img|dat|bin|bil)$", "", header.stem.lower())


def _role(header: Path) -> str:
    return next((role for role, word in _ROLES.items() if re.search(word, _name(header))), "scan")


def _subject(reference: Path) -> str:
    """Return the name of the scan that a reference such as WHITEREF_leaf.hdr belongs to."""
    return re.sub(_ROLES[_role(reference)], "", _name(reference)).strip("_- ")


def _headers(folder: Path) -> list[Path]:
    # macOS leaves a hidden "._" twin of each file on foreign disks.
    return sorted(file for file in folder.glob("*.[hH][dD][rR]") if not file.name.startswith("."))


def _find_scan(folder: Path) -> Path:
    inner = [path for path in folder.iterdir() if path.name.lower() == "capture" and path.is_dir()]
    folder = inner[0] if inner else folder
    headers = _headers(folder)
    scans = [header for header in headers if _role(header) == "scan"]
    subjects = {_subject(header) for header in headers if _role(header) != "scan"}
    # Processed images often lie beside the scan.
    scans = [
        scan
        for scan in scans
        if _name(scan) in subjects or re.fullmatch(_HEADWALL_SCAN, _name(scan))
    ] or scans
    if not scans:
        raise FileNotFoundError(f"{folder} holds no ENVI scan; pass the folder of one capture.")
    if len(scans) > 1:
        names = ", ".join(scan.name for scan in scans[:8])
        raise ValueError(f"{folder} holds {len(scans)} scans ({names}); pass the path of one.")
    return scans[0]


def _find_reference(scan: Path, role: str) -> Path | None:
    headers = _headers(scan.parent)
    others = {_name(header) for header in headers if header != scan}
    found = [header for header in headers if _role(header) == role]
    own = [header for header in found if _subject(header) == _name(scan)]
    found = own or [header for header in found if _subject(header) not in others]
    if len(found) > 1:
        raise ValueError(
            f"{scan.parent} holds several {role} references "
            f"({', '.join(header.name for header in found)}); open the right one with read_envi."
        )
    return found[0] if found else None


def _exposure(header: Path, image: xr.DataArray) -> NDArray[np.float64]:
    """Return the exposure time of each band, NaN where the header states none."""
    headwall = re.search(_HEADWALL_EXPOSURE, header.read_text("utf-8", errors="replace"))
    times = np.full(image.sizes["band"], float(headwall[1]) if headwall else np.nan)
    for sensor in ("", "1", "2"):  # a Specim camera may have two, each for a range of bands
        time = image.attrs.get(f"tint{sensor}")
        span = image.attrs.get(f"vimg{sensor}") if sensor else [1, len(times)]
        match time, span:
            case int() | float(), [int(first), int(last)]:
                times[first - 1 : last] = time
    return np.where(times > 0, times, np.nan)


def _lit_and_dark(image: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Split off the last lines, which a Specim camera records with its shutter closed."""
    first = image.attrs.pop("autodarkstartline", None)
    if isinstance(first, int | float) and 0 < first < len(image):
        return image[: int(first)], image[int(first) :]
    return image, None


def _open_reference(header: Path, raw: xr.DataArray) -> xr.DataArray:
    reference = read_envi(header)
    if reference.shape[1:] != raw.shape[1:]:
        raise ValueError(
            f"{header} has (samples, bands) = {reference.shape[1:]} and the scan has "
            f"{raw.shape[1:]}; record the references with the binning and window of the scan."
        )
    return reference


def _level(reference: xr.DataArray | None) -> Any:
    return 0.0 if reference is None else np.nanmean(reference.values, axis=0, dtype=np.float64)


def _rescaled(white: xr.DataArray, own_dark: Any, gain: Any, dark: Any) -> xr.DataArray:
    """Return a white under the scan's settings, with what tells saturation in its counts."""
    counts = white.values
    peak = float(np.nanmax(counts))
    ceiling = Packing.ceiling_of(white.attrs, peak)
    if ceiling is None and Packing.is_clipped(counts, peak):
        ceiling = peak
    values = (counts - _level(own_dark)) * gain + _level(dark)
    values[counts >= (ceiling or np.inf)] = np.inf
    return white.copy(data=values).assign_attrs(recorded_peak=peak)


def read_capture(
    folder: str | os.PathLike[str],
    *,
    chunks: Chunks = None,
    saturation: float | None = None,
) -> Capture:
    """Open the scan and the references of a Specim or Headwall capture.

    Parameters
    ----------
    folder : str or path-like
        Specim's folder with ``capture/NAME``, ``WHITEREF_NAME`` and ``DARKREF_NAME``, or
        Headwall's with ``raw``, ``whiteReference`` and ``darkReference``. Where it holds several
        scans, pass the path of one.
    chunks : int, "auto" or dict, default=None
        Makes the scan a Dask-backed array, as in `read_envi`.
    saturation : float, optional
        The count at which the camera saturates, in place of the header's ``ceiling``.

    Returns
    -------
    Capture
        A named tuple of ``raw``, ``white`` and ``dark``.

    Notes
    -----
    The references have the attribute ``pushbroom``, by which `ReflectanceCalibrator` averages their
    lines. Lines from a header's ``autodarkstartline`` on are cut off and are the dark reference.
    Where the white reference has an exposure time or a dark reference (``WHITEDARKREF``) of its
    own, ``white`` is what the camera would have recorded under the settings of the scan:
    ``dark + (white - white_dark) * t_scan / t_white``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import skhyper as sh
    >>> folder = tempfile.TemporaryDirectory()
    >>> for name, counts in {"leaf": 600, "WHITEREF_leaf": 1100, "DARKREF_leaf": 100}.items():
    ...     sh.write_envi(pathlib.Path(folder.name, name + ".raw"), np.full((1, 1, 2), counts))
    >>> raw, white, dark = sh.read_capture(folder.name)
    >>> sh.ReflectanceCalibrator(white, dark).fit_transform(raw).values.tolist()
    [[[0.5, 0.5]]]
    >>> folder.cleanup()
    """
    path = Path(folder).expanduser()
    path = _find_scan(path) if path.is_dir() else path
    scan, _ = find_pair(path)
    raw, own_dark = _lit_and_dark(read_envi(path, chunks=chunks))
    headers = {role: header for role in _ROLES if (header := _find_reference(scan, role))}
    if "white" not in headers:
        raise FileNotFoundError(
            f"{scan} has no white reference beside it (WHITEREF_* or whiteReference). Open it with "
            "read_envi, and take the white from another file or from a panel in the scene."
        )
    images = {role: _open_reference(header, raw) for role, header in headers.items()}
    white, white_dark = _lit_and_dark(images["white"])
    if saturation is not None:
        check_number("saturation", saturation, 1, above=True)
        raw.attrs["ceiling"] = saturation
    white.attrs |= {key: raw.attrs[key] for key in ["ceiling"] if key in raw.attrs}
    darks = {}
    for role, lines in {"dark": own_dark, "white dark": white_dark}.items():
        if lines is None and role in images:
            lit, lines = _lit_and_dark(images[role])
            lines = lit if lines is None else lines
        darks[role] = lines
    dark, white_dark = darks["dark"], darks["white dark"]
    dark = white_dark if dark is None else dark
    if dark is None:
        warn(f"{scan} has no dark reference beside it; dark is None.")

    gain = np.nan_to_num(_exposure(scan, raw) / _exposure(headers["white"], white), nan=1.0)
    # A camera reports the same setting a little differently from one recording to the next.
    rescaled = not np.allclose(gain, 1, rtol=1e-3)
    if rescaled:
        warn(
            f"The scan was exposed {gain[np.abs(gain - 1).argmax()]:.4g} times as long as "
            f"{headers['white'].name}; the white reference is scaled to match.",
        )
    if rescaled or white_dark is not None:
        own = dark if white_dark is None else white_dark
        white = _rescaled(white, own, gain if rescaled else 1.0, dark)
    for reference in [white] if dark is None else [white, dark]:
        reference.attrs["pushbroom"] = 1
    return Capture(raw, white, dark)
