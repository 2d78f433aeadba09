"""The quality of each RGB mapping, as quoted in docs/display.md.

Run ``python -m benchmarks.quality.display``; it takes a few seconds.
"""

import warnings

import numpy as np
from skimage.color import rgb2lab
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import skhyper as sh
from benchmarks.report import write_table
from skhyper.display import (
    ComponentRGB,
    FixedEnvelopes,
    NeuralRGB,
    OneBitBandSelector,
    TrueColor,
    display_quality,
)

MAPPINGS = [
    TrueColor(),
    FixedEnvelopes(),
    FixedEnvelopes("cmf"),
    OneBitBandSelector(),
    ComponentRGB(),
    ComponentRGB(space="rgb"),
    ComponentRGB(space="rgb-joint"),
    ComponentRGB(sh.NAPCA()),
    ComponentRGB(sh.INAPCA()),
    ComponentRGB(LinearDiscriminantAnalysis()),
    ComponentRGB(sh.CLDA()),
    ComponentRGB(sh.CLDA(), space="rgb"),
    NeuralRGB(random_state=0),
    NeuralRGB("probabilistic", random_state=0),
]


def indian_pines():
    cube, labels = sh.datasets.load_indian_pines()
    yield ["Mapping", "Correlation", "Separability", "Of classes", "Entropy"]
    cells = "{distance_correlation:.2f} {separability:.0f} {class_separability:.0f} {entropy:.1f}"
    for mapping in MAPPINGS:
        quality = display_quality(cube, mapping.fit_transform(cube, labels), labels)
        yield [f"`{mapping}`", *cells.format(**quality).split()]


def color_checker():
    with warnings.catch_warnings(action="ignore"):
        import colour

        patches = list(colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values())
        xyz = [colour.sd_to_XYZ(sd, illuminant=colour.SDS_ILLUMINANTS["D65"]) for sd in patches]
    expected = rgb2lab(np.clip(colour.XYZ_to_sRGB(np.divide(xyz, 100)), 0, 1))
    for step in (5, 10, 20):
        wavelengths = np.arange(380, 781, step)
        rgb = TrueColor(wavelengths=wavelengths).fit_transform([sd[wavelengths] for sd in patches])
        errors = np.linalg.norm(rgb2lab(rgb) - expected, axis=1)
        print(f"ColorChecker at {step} nm: mean {errors.mean():.2f}, largest {errors.max():.2f}")


if __name__ == "__main__":
    write_table("display.csv", indian_pines())
    color_checker()
