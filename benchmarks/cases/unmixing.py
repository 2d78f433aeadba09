"""Unmixing, absorption features, the matched filter, scene statistics and indices.

hylite and pysptools are peers where they can be imported.
"""

import contextlib
import functools
import tempfile
import types
from pathlib import Path

import numpy as np
import scipy.linalg
import spectral
from scipy import ndimage
from scipy.optimize import nnls

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.scenes import label, scene

SMALL = (145, 145, 200)


def pysptools_nfindr():
    """Return pysptools' N-FINDR, with a determinant in place of one that SciPy has removed."""
    with contextlib.suppress(ImportError):
        from pysptools.eea.nfindr import NFINDR

        if not hasattr(scipy.linalg, "_flinalg"):
            scipy.linalg._flinalg = types.SimpleNamespace(sdet_c=lambda m: (np.linalg.det(m), 0))
        return NFINDR
    return None


def nnls_loop(pixels, endmembers):
    matrix = np.ascontiguousarray(endmembers.T)
    return np.array([nnls(matrix, pixel)[0] for pixel in pixels])


def nnls_loop_after_qr(pixels, endmembers):
    axes, triangle = np.linalg.qr(endmembers.T)
    return nnls_loop(pixels @ axes, triangle.T)


def unmixing_cases():
    image = scene(SMALL)[0]
    pixels, nfindr = image.reshape(-1, 200), pysptools_nfindr()
    for count, speedup in [(4, 50), (12, 15)]:
        finder = sh.Unmixer(n_endmembers=count)
        yield Case(
            f"Unmixer(n_endmembers={count}) fit",
            label("image", image),
            lambda: finder.fit(image),
            {"pysptools N-FINDR": lambda: nfindr(pixels, count)} if nfindr else {},
            speedup=10 if nfindr else None,
        )
        endmembers = finder.fit(image).endmembers_
        for constraint in ("full", "nonnegative"):
            model = sh.Unmixer(endmembers, constraint=constraint).fit(image)
            for peer, target in [(nnls_loop, speedup), (nnls_loop_after_qr, 2)]:
                yield Case(
                    f"Unmixer({count} spectra, {constraint!r}) transform",
                    label("image", image),
                    lambda: model.transform(image),
                    {peer.__name__.replace("_", " "): lambda: peer(pixels, endmembers)},
                    speedup=target,
                )


def continuum_cases():
    image, _, nm = scene(SMALL)
    image = image / np.float32(10_000)
    removal = sh.ContinuumRemoval(wavelengths=nm).fit(image)
    feature = sh.AbsorptionFeature((2100, 2400), fill=0, wavelengths=nm).fit(image)
    hulls, minima = {"SPy": lambda: spectral.remove_continuum(image, nm)}, {}
    with contextlib.suppress(ImportError):
        import hylite
        from hylite.analyse import minimum_wavelength
        from hylite.correct import get_hull_corrected

        theirs = hylite.HyImage(image, wav=nm)
        hulls = {"hylite": lambda: get_hull_corrected(image, vb=False)}
        for method in ("gaussian", "quad", "poly"):
            minima[f"hylite {method}"] = functools.partial(
                minimum_wavelength, theirs, 2100.0, 2400.0, method=method, vb=False
            )
    size = label("image", image)
    yield Case(
        "ContinuumRemoval transform", size, lambda: removal.transform(image), hulls, speedup=3
    )
    # hylite's default is a Gaussian; its other methods finer than a band are quick and coarse.
    default = {name: minima.pop(name) for name in list(minima)[:1]}
    for peers, speedup in [(default, 10), (minima, 2)]:
        name, target = "AbsorptionFeature transform", speedup if peers else None
        yield Case(name, size, lambda: feature.transform(image), peers, speedup=target)


def scene_cases():
    image = scene()[0]
    target, size = image[20, 50], label("image", image)
    yield Case(
        "MatchedFilter fit, decision_function",
        size,
        lambda: sh.MatchedFilter(target).fit(image).decision_function(image),
        {"SPy": lambda: spectral.matched_filter(image, target)},
        speedup=2,
    )
    yield Case(
        "SceneNormalizer fit_transform",
        size,
        lambda: sh.SceneNormalizer().fit_transform(image),
        {"NumPy": lambda: (image - image.mean(axis=(0, 1))) / image.std(axis=(0, 1))},
        image,
        2,
    )
    line = sh.EmpiricalLine().fit([image[0, 0] / 4, image[0, 0]], [0.1, 0.5])
    offset, gain = line.offset_.astype("f4"), line.gain_.astype("f4")
    yield Case(
        "EmpiricalLine transform",
        size,
        lambda: line.transform(image),
        {"NumPy": lambda: (image - offset) / gain},
        image,
    )


def index_cases():
    """NumPy reads the same bands, with the same weights."""
    (tray,), _ = sh.datasets.make_leaves(1, n_leaves=36, leaf_size=96, random_state=0)
    counts = np.tile((tray.values[..., 50:90].clip(1e-3) * 1e4).astype("u2"), (3, 3, 1))
    tray = sh.as_spectra(counts, wavelengths=tray.wavelength[50:90])
    index, half, square = sh.SpectralIndex("ndvi").fit(tray), np.float32(0.5), np.ones((3, 3))

    def ndvi(cube):
        red, near = cube[..., 5].astype("f4"), half * cube[..., 37] + half * cube[..., 38]
        return (near - red) / (near + red)

    def segment(cube):
        edge = np.float32(0.75) * cube[..., 11] + np.float32(0.25) * cube[..., 12]
        return ndimage.label(ndimage.binary_erosion(edge / cube[..., 5] > 1.4, square), square)

    with tempfile.TemporaryDirectory() as folder:
        for interleave, axes in {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}.items():
            stored, back = np.ascontiguousarray(counts.transpose(axes)), np.argsort(axes)
            path = Path(folder, f"{interleave}.img")
            sh.write_envi(path, tray, interleave=interleave)
            inputs = {
                "image": (tray.copy(data=stored.transpose(back)), lambda: stored),
                "file": (sh.read_envi(path), lambda: np.memmap(path, "u2", "r", 0, stored.shape)),
            }
            for kind, (X, array) in inputs.items():
                for name, ours, peer in [
                    ("SpectralIndex('ndvi') transform", index.transform, ndvi),
                    ("ObjectSegmenter() fit_predict", sh.ObjectSegmenter().fit_predict, segment),
                ]:
                    yield Case(
                        name,
                        label(f"{interleave} {kind}", counts),
                        lambda: ours(X),
                        {"NumPy": lambda: peer(array().transpose(back))},
                        speedup=1.5,
                    )


def cases():
    for group in (unmixing_cases, continuum_cases, scene_cases, index_cases):
        yield from group()
