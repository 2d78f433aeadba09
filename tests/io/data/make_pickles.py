"""Write pickles-0.1.0.zip. Run it with skhyper 0.1.0, whose models later versions must open.

The zip holds ``inputs.npz`` and, for each model, ``NAME.pickle`` or ``NAME.joblib`` beside
``NAME.npz``, which has the name of its input and the output of each of its methods.
"""

import io
import pickle
import warnings
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy import ndimage
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

import skhyper as sh

WAVELENGTHS = np.linspace(400, 1000, 25)
METHODS = ("transform", "predict", "predict_proba", "decision_function", "score_samples")


def inputs(values, labels):
    """Return each kind of input, by name, as ``(X, y)``."""
    image = sh.as_spectra(values, wavelengths=WAVELENGTHS)
    objects = 1 + np.indices(labels.shape)[1] // 3
    frames = np.array([np.roll(values, shift, axis=1) for shift in (2, 1, 0)])
    return {
        "image": (image, labels),
        "array": (values, labels),
        "flagged": (image.assign_coords(good_band=("band", np.arange(25) != 8)), labels),
        "table": sh.labeled_pixels(image, labels),
        "frame": (pd.DataFrame(values[0], columns=[f"{w:g}" for w in WAVELENGTHS]), labels[0]),
        "objects": sh.labeled_pixels(image, labels, objects=objects),
        "pair": ((image[..., :16], image[..., 12:]), None),
        "video": (sh.as_spectra(frames, wavelengths=WAVELENGTHS), None),
    }


def models(values):
    """Yield the name, the unfitted model and the kind of input of each fixture."""
    points = ([[0, 0], [0, 9], [9, 0]],) * 2
    lda = LinearDiscriminantAnalysis()
    alone = {
        "image": [
            sh.ReflectanceCalibrator(2 + values[:3], 0.01),
            sh.Absorbance(),
            sh.SavGol(7, 2, 1),
            sh.EMSC(),
            sh.MSC(),
            sh.SNV(),
            sh.MinMaxNormalizer(),
            sh.BandSelector((450, 900)),
            sh.BandResampler([450, 555, 900], fwhm=40),
            sh.SpectralIndex(tolerance=15),
            sh.SpliceCorrector(710),
            sh.CointegrationResidualizer(),
            sh.Pixelwise(PCA(2)),
            sh.NAPCA(3),
            sh.INAPCA(2),
            sh.CLDA(),
            sh.OTFPTransformer(max_components=2),
            sh.ACEDetector(),
            sh.RXDetector(),
            sh.SpectralAngleClassifier(),
            sh.TrueColor(),
            sh.FixedEnvelopes(),
            sh.ComponentRGB(),
            sh.NeuralRGB(random_state=0),
            sh.EdgePreservingFilter(),
            sh.ObjectSegmenter((550, 400), threshold="otsu"),
            sh.OneBitBandSelector(alpha=1.0),
        ],
        "pair": [sh.AffineRegistration(points), sh.SensorFusion(points)],
        "video": [sh.IDLEMotionCompensator(), sh.VideoModel()],
        "objects": [sh.ObjectClassifier(lda), sh.RandomReflectanceSampler(n_per_object=5)],
    }
    for kind, estimators in alone.items():
        for estimator in estimators:
            name = type(estimator).__name__
            yield name, estimator, kind
            if hasattr(estimator, "fit_resample"):
                steps = make_sampling_pipeline(sh.SNV(), estimator, lda)
            elif kind == "pair" or name == "OneBitBandSelector":
                steps = make_pipeline(estimator, sh.SavGol(3, 1))
            else:
                steps = make_pipeline(sh.SavGol(5), estimator)
            yield f"{name}-pipeline", steps, kind
    job = make_pipeline(sh.SavGol(5), sh.EMSC(), sh.NAPCA(3), sh.CLDA())
    for kind in ("array", "flagged", "table", "frame"):
        yield f"job-{kind}", job, kind
    yield "SNV-flagged", sh.SNV(), "flagged"
    yield "EMSC-coefficients", sh.EMSC(values[0, 0], output="coefficients"), "image"
    yield "ACEDetector-target", sh.ACEDetector(values[0, 0]), "image"
    yield "ComponentRGB-CLDA", sh.ComponentRGB(sh.CLDA()), "image"
    yield "Pixelwise-Normalizer", sh.Pixelwise(Normalizer()), "flagged"
    yield "ObjectClassifier-mean", sh.ObjectClassifier(lda, representation="mean"), "objects"
    svm = make_pipeline(sh.NAPCA(3), StandardScaler(), SVC())
    cv = sh.SpatialBlockKFold(2, block_size=6, buffer=0)
    yield "search", GridSearchCV(svm, {"svc__C": [1, 10]}, cv=cv), "table"


def main():
    assert sh.__version__ == "0.1.0"
    rng = np.random.default_rng(0)
    labels = np.where(np.indices((24, 27))[1] < 9, 2, 1)
    bumps = np.exp(-(((WAVELENGTHS - [[550], [800], [650], [950]]) / 80) ** 2))
    amounts = ndimage.gaussian_filter(rng.random((24, 27, 4)), 1, axes=(0, 1))
    amounts[..., 0] += labels
    values = (0.1 + 0.2 * amounts @ bumps + rng.normal(0, 0.002, (24, 27, 25))).round(4)
    data = inputs(values, labels)
    fitted = [(name, clone(model).fit(*data[kind]), kind) for name, model, kind in models(values)]
    for streamed in (sh.NAPCA(3), sh.CLDA(), sh.OTFPTransformer(max_components=2)):
        streamed.partial_fit(*data["image"])
        fitted.append((f"{type(streamed).__name__}-streamed", streamed, "image"))
    by_name = {name: model for name, model, _ in fitted}
    compiled = sh.compile_pipeline(by_name["search"])
    compiled.predict(data["table"][0])
    fitted += [("compiled", compiled, "table"), ("job-joblib", by_name["job-table"], "table")]

    with zipfile.ZipFile(Path(__file__).with_name("pickles-0.1.0.zip"), "w", 8) as archive:
        with archive.open("inputs.npz", "w") as file:
            np.savez(file, values=values, labels=labels)
        for name, model, kind in fitted:
            if name.endswith("joblib"):
                joblib.dump(model, stored := io.BytesIO(), compress=3)
                archive.writestr(f"{name}.joblib", stored.getvalue())
            else:
                archive.writestr(f"{name}.pickle", pickle.dumps(model))
            X = data[kind][0]
            outputs = {  # every 37th value keeps the file small
                method: np.ravel(getattr(model, method)(X))[::37]
                for method in METHODS
                if hasattr(model, method)
            }
            with archive.open(f"{name}.npz", "w") as file:
                np.savez(file, input=kind, **outputs)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
