"""Color science, and the stages that end every mapping."""

from typing import Literal

import numpy as np

from skhyper._core import Array, Block, Floats, Spectra, Stage, kernel

# IEC 61966-2-1
XYZ_TO_RGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_RELATIVE_XYZ_TO_RGB = XYZ_TO_RGB * np.linalg.solve(XYZ_TO_RGB, np.ones(3))  # white is (1, 1, 1)

# The observer as a sum of Gaussians (the fit of Wyman, Sloan and Shirley). Each has a channel,
# a height, a center, and inverse widths below and above the center.
_LOBES = (
    *((0, 0.362, 442.0, 0.0624, 0.0374), (0, 1.056, 599.8, 0.0264, 0.0323)),
    *((0, -0.065, 501.1, 0.0490, 0.0382), (1, 0.821, 568.8, 0.0213, 0.0247)),
    *((1, 0.286, 530.9, 0.0613, 0.0322), (2, 1.217, 437.0, 0.0845, 0.0278)),
    (2, 0.681, 459.0, 0.0385, 0.0725),
)


def matching_functions(wavelengths: Floats) -> Floats:
    """Return the CIE 1931 2-degree observer at `wavelengths` in nm, as ``(n, 3)`` XYZ."""
    out = np.zeros((len(wavelengths), 3))
    for channel, height, center, below, above in _LOBES:
        distance = (wavelengths - center) * np.where(wavelengths < center, below, above)
        out[:, channel] += height * np.exp(-(distance**2) / 2)
    return out


@kernel
def _uncubed(root: float) -> float:
    return root * root * root if root > 6 / 29 else (root - 4 / 29) * (108 / 841)


@kernel
def _lab_to_linear(lab: Floats, out: Floats) -> None:
    matrix = _RELATIVE_XYZ_TO_RGB
    for pixel in range(len(lab) // 3):
        root = (lab[3 * pixel] + 16.0) * (1 / 116)
        x = _uncubed(root + lab[3 * pixel + 1] * (1 / 500))
        y = _uncubed(root)
        z = _uncubed(root - lab[3 * pixel + 2] * (1 / 200))
        for channel in range(3):
            row = matrix[channel]
            out[3 * pixel + channel] = row[0] * x + row[1] * y + row[2] * z


@kernel
def _apply_curve(values: Floats) -> None:
    for index in range(len(values)):
        value = np.float64(values[index])
        # The sRGB curve needs value**(5/12) = root**2 * root**(-1/3). A power would take three
        # times as long as these four steps of Newton's method, which reach float64 precision.
        root = np.sqrt(np.sqrt(abs(value)))
        inverse = 2.01 + root * (1.03 * root - 2.02)
        for _ in range(4):
            inverse *= (4 - root * inverse * inverse * inverse) * (1 / 3)
        encoded = 1.055 * root * root * inverse - 0.055 if value > 0.0031308 else 12.92 * value
        values[index] = 0.0 if value < 0 else 1.0 if value >= 1 else encoded


def as_colors(picture: Spectra) -> Floats | None:
    """Return a table of colors from 0 to 1; None unless X has three bands of those, or of uint8."""
    if picture.n_bands != 3:
        return None
    scaled = picture.packing and (picture.packing.gains != picture.packing.divisor).any()
    colors = picture.read() / (255 if picture.data.dtype == np.uint8 and not scaled else 1)
    return None if (np.abs(colors - 0.5) > 0.5 + 0.5 / 255).any() else colors


class Encode(Stage):
    """Turn three coordinates into sRGB, clipped to [0, 1]; NaN stays NaN.

    scikit-image's `lab2rgb` and `xyz2rgb` give the same, but slow a whole transform by a third.
    """

    n_outputs = 3

    def __init__(self, source: Literal["srgb", "linear", "lab"] = "srgb") -> None:
        self.source = source

    def __call__(self, block: Block, out: Array) -> None:
        if self.source == "lab":
            _lab_to_linear(block.values.reshape(-1), out.reshape(-1))
        elif self.source == "linear":
            out[:] = block.values
        else:
            np.clip(block.values, 0, 1, out=out)
        if self.source != "srgb":
            _apply_curve(out.reshape(-1))
