"""Color science, and the stages that end every mapping."""

from typing import Literal

import numpy as np

from skhyper._core import Affine, Array, Block, Floats, Spectra, Stage

# IEC 61966-2-1
XYZ_TO_RGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_XYZ_TO_LINEAR = Affine((XYZ_TO_RGB * np.linalg.solve(XYZ_TO_RGB, np.ones(3))).T)  # white is 1
_LAB_TO_ROOTS = Affine([[1 / 116] * 3, [1 / 500, 0, 0], [0, 0, -1 / 200]], 16 / 116)

# Height, center, and inverse widths below and above it (Wyman, Sloan and Shirley, 2013, table 1).
_LOBES = (
    (
        (0.362, 442.0, 0.0624, 0.0374),
        (1.056, 599.8, 0.0264, 0.0323),
        (-0.065, 501.1, 0.0490, 0.0382),
    ),
    ((0.821, 568.8, 0.0213, 0.0247), (0.286, 530.9, 0.0613, 0.0322)),
    ((1.217, 437.0, 0.0845, 0.0278), (0.681, 459.0, 0.0385, 0.0725)),
)


def matching_functions(wavelengths: Floats) -> Floats:
    """Return the CIE 1931 2-degree observer at `wavelengths` in nm, as ``(n, 3)`` XYZ."""
    out = np.zeros((len(wavelengths), 3))
    for channel, lobes in enumerate(_LOBES):
        for height, center, below, above in lobes:
            distance = (wavelengths - center) * np.where(wavelengths < center, below, above)
            out[:, channel] += height * np.exp(-(distance**2) / 2)
    return out


def is_8_bit(picture: Spectra) -> bool:
    """Tell whether the values are read as levels from 0 to 255."""
    packing = picture.packing
    scaled = packing is not None and (packing.gains != packing.divisor).any()
    return bool(picture.data.dtype == np.uint8 and not scaled)


def as_colors(picture: Spectra) -> Floats | None:
    """Return a table of colors from 0 to 1; None unless X has three bands of those, or of uint8."""
    if picture.n_bands != 3:
        return None
    colors = picture.read() / 255 if is_8_bit(picture) else picture.read()
    return None if (np.abs(colors - 0.5) > 0.5 + 0.5 / 255).any() else colors


class Encode(Stage):
    """Turn three coordinates into sRGB, clipped to [0, 1]; NaN stays NaN.

    scikit-image's `lab2rgb` and `xyz2rgb` give the same, but slow a whole transform by a third.
    """

    n_outputs = 3

    def __init__(self, source: Literal["srgb", "linear", "lab"] = "srgb") -> None:
        self.source = source

    def __call__(self, block: Block, out: Array) -> None:
        values = block.values
        if self.source == "lab":
            roots = _LAB_TO_ROOTS.apply(values)
            xyz = np.where(roots > 6 / 29, roots * roots * roots, (roots - 4 / 29) * (108 / 841))
            values = _XYZ_TO_LINEAR.apply(xyz)
        np.clip(values, 0, 1, out=out)
        if self.source != "srgb":
            np.minimum(
                12.92 * out, 1.055 * np.maximum(out, 0.0031308) ** (1 / 2.4) - 0.055, out=out
            )
