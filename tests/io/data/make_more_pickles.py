"""Write pickles-0.1.0-options.zip, as make_pickles.py does, for options that it leaves out.

Run it with skhyper 0.1.0. A model whose name ends in ``-midstream`` has seen the first 12 lines of
its input, and its outputs are those after ``partial_fit`` on the rest.
"""

import pickle
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
from make_pickles import METHODS, inputs
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skhyper as sh


def models(values, white):
    """Yield the name and the unfitted model of each fixture."""
    a, b = values[0, 0], values[20, 20]
    yield "white-from-a-file", sh.ReflectanceCalibrator(white, white_reflectance=0.5)
    yield "EMSC-terms", sh.EMSC(constituents=a - b, interferents=b**2, output="coefficients")
    yield "splices", sh.SpliceCorrector([610, 810], anchor=1, width=80)
    yield "brightness", sh.ObjectSegmenter("brightness", threshold="otsu")
    yield "ACE-signed", sh.ACEDetector(a, signed=True)
    for step in (sh.SavGol(5), sh.SNV(), sh.MinMaxNormalizer()):
        yield f"{type(step).__name__}-then-NAPCA", make_pipeline(step, sh.NAPCA(2))
    for name, projector in {
        "scaler": StandardScaler(),
        "EMSC": make_pipeline(sh.SavGol(5), sh.EMSC(), PCA(4)),
        "square": make_pipeline(PCA(3), StandardScaler()),
    }.items():
        yield f"ComponentRGB-{name}", sh.ComponentRGB(projector)
    for model in (sh.NAPCA(3), sh.CLDA(), sh.OTFPTransformer(max_components=2), sh.ACEDetector()):
        yield f"{type(model).__name__}-midstream", model


def main():
    assert sh.__version__ == "0.1.0"
    with zipfile.ZipFile(Path(__file__).with_name("pickles-0.1.0.zip")) as first:
        values, labels = np.load(first.open("inputs.npz")).values()
    data = inputs(values, labels)
    X, y = data["flagged"]
    with (
        zipfile.ZipFile(Path(__file__).with_name("pickles-0.1.0-options.zip"), "w", 8) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        sh.write_envi(f"{folder}/white.hdr", 2 + data["image"][0][:3])
        for name, model in models(values, sh.read_envi(f"{folder}/white.hdr")):
            streams = name.endswith("-midstream")
            model.partial_fit(X[:12], y[:12]) if streams else model.fit(X, y)
            archive.writestr(f"{name}.pickle", pickle.dumps(model))
            model = model.partial_fit(X[12:], y[12:]) if streams else model
            methods = [method for method in METHODS if hasattr(model, method)]
            outputs = {method: np.ravel(getattr(model, method)(X))[::37] for method in methods}
            with archive.open(f"{name}.npz", "w") as file:
                np.savez(file, input="flagged", **outputs)

        folds, cv = {}, sh.SpatialBlockKFold(3, block_size=6, buffer=1)
        for count in (2, 3):  # 0.1.0 held out images from three on
            table = sh.labeled_pixels([data["image"][0]] * count, [labels] * count)
            folds[str(count)] = np.concatenate([np.concatenate(one) for one in cv.split(*table)])
        search = GridSearchCV(LinearDiscriminantAnalysis(), {"tol": [1e-4]}, cv=cv)
        archive.writestr("folds.pkl", pickle.dumps(search))
        with archive.open("folds.npz", "w") as file:
            np.savez(file, **{count: one.astype(np.int16) for count, one in folds.items()})


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
