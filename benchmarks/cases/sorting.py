"""A sorting line: unknown material, masks, detector repair, object tables and best bands."""

import numpy as np
import pandas as pd
from scipy import ndimage
from skimage.measure import regionprops_table
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.pipeline import make_pipeline

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.scenes import label, references, scene


def unknown_cases():
    counts, labels, _ = scene(dtype="uint16")
    calibrator = sh.ReflectanceCalibrator(*references(counts.shape))
    for n_classes in (2, 17):
        for image, steps in (
            (counts.astype(np.float32), []),
            (counts, [calibrator, sh.SavGol(), sh.EMSC()]),
        ):
            model = sh.RejectUnknown(make_pipeline(*steps, sh.CLDA()))
            model.fit(*sh.labeled_pixels(image[:145], labels[:145] % n_classes + 1))
            ours, alone = sh.compile_pipeline(model), sh.compile_pipeline(model.estimator_)
            for part in (image, image[:1]):
                yield Case(
                    f"RejectUnknown of {len(steps) + 1} steps, {n_classes} classes",
                    label("image", part),
                    lambda: ours.predict(part),
                    {"the model alone": lambda: alone.predict(part)},
                    speedup=1 / 3,
                )


def repair_by_hand(image, repair, gains):
    out = image * gains
    cols, bands = np.nonzero(repair.faulty_elements_)
    out[:, cols, bands] = (out[:, cols, bands - 1] + out[:, cols, bands + 1]) / 2
    dead = np.flatnonzero(repair.dead_columns_)
    out[:, dead] = (out[:, dead - 1] + out[:, dead + 1]) / 2
    return out


def step_cases():
    image = scene()[0]
    masker = sh.PixelMasker("brightness", 2650).fit(image)
    weights = np.full(200, 1 / 200, np.float32)
    yield Case(
        "PixelMasker transform",
        label("image", image),
        lambda: masker.transform(image),
        {"NumPy": lambda: np.where((image @ weights > 2650)[..., None], image, np.nan)},
        copy_of=image,
    )
    broken = image.copy()
    broken[:, 10::20, 30::40] *= 2
    for faults in ("elements", "elements and a column"):
        repair = sh.DetectorRepair().fit(broken)
        compiled, gains = sh.compile_pipeline(repair), 1 - repair.stripes_
        for part in (broken, broken[:1]):
            yield Case(
                f"DetectorRepair transform, {faults}",
                label("image", part),
                lambda: compiled.transform(part),
                {"NumPy": lambda: repair_by_hand(part, repair, gains)},
                copy_of=part,
            )
        broken[:, 77] = 1
    yield Case("DetectorRepair fit", label("image", image), lambda: repair.fit(broken))


def means_by_hand(image, objects):
    inside = objects > 0
    return pd.DataFrame(image[inside]).groupby(objects[inside]).mean()


def object_cases():
    image = scene()[0]
    inside = (
        ndimage.gaussian_filter(np.random.default_rng(0).normal(size=image.shape[:2]), 3) > 0.05
    )
    objects, count = ndimage.label(inside, np.ones((3, 3)))
    size = f"{count} objects, {label('image', image)}"
    yield Case(
        "object_spectra",
        size,
        lambda: sh.object_spectra(image, objects),
        {"pandas": lambda: means_by_hand(image, objects)},
    )
    names = "area", "centroid", "axis_major_length", "axis_minor_length", "orientation"
    yield Case(
        "measure_objects",
        size,
        lambda: sh.measure_objects(image, objects),
        {"regionprops_table": lambda: pd.DataFrame(regionprops_table(objects, properties=names))},
    )
    counter = sh.ObjectCounter()
    yield Case(
        "ObjectCounter update, blocks of 16 lines",
        size,
        lambda: [counter.update(inside[top : top + 16]) for top in range(0, len(inside), 16)],
    )


def band_cases():
    X, y = sh.labeled_pixels(*sh.datasets.load_indian_pines())
    selector = SequentialFeatureSelector(LinearDiscriminantAnalysis(), n_features_to_select=6)
    yield Case(
        "BestBands(6) fit",
        label("table", X),
        lambda: sh.BestBands(6).fit(X, y),
        {"SequentialFeatureSelector": lambda: selector.fit(X.values, y)},
        speedup=200,
        large=True,
    )


def cases():
    yield from unknown_cases()
    yield from step_cases()
    yield from object_cases()
    yield from band_cases()
