"""Model files beside skops, and the command beside a script that does the same."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import skops.io
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import skhyper as sh
from benchmarks.harness import Case

SCRIPT = """
import sys, skhyper as sh
model, scan, out = sys.argv[1:]
sh.write_envi(out, sh.predict_map(sh.load_model(model), sh.open_cube(scan)))
"""


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def cases():
    cube, labels = sh.datasets.load_indian_pines()
    X, y = sh.labeled_pixels(cube, labels)
    models = {
        "SavGol, EMSC, NAPCA, CLDA": make_pipeline(sh.SavGol(), sh.EMSC(), sh.NAPCA(20), sh.CLDA()),
        "forest of 100 trees": RandomForestClassifier(random_state=0),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path, plain, scan = folder / "model.skh", folder / "model.skops", folder / "scan.hdr"
        sh.write_envi(scan, sh.as_spectra(np.tile(cube, (3, 3, 1)), wavelengths=cube.wavelength))
        for title, model in models.items():
            sh.save_model(path, model.fit(X[::3], y[::3]), like=X)
            skops.io.dump(model, plain)
            types = skops.io.get_untrusted_types(file=plain)
            # The peers neither verify the model nor hash the file, so these rows have no target.
            yield Case(
                "save_model",
                title,
                lambda: sh.save_model(path, model, like=X),
                {"skops, unchecked": lambda: skops.io.dump(model, plain)},
            )
            yield Case(
                "load_model",
                title,
                lambda: sh.load_model(path),
                {"skops, unchecked": lambda: skops.io.load(plain, trusted=types)},
            )
            line = "-m", "skhyper", "predict", path, scan, "--out", folder / "maps", "--overwrite"
            yield Case(
                "skhyper predict",
                f"{title}; BIL file 435x435x200",
                lambda: python(*line),
                {"a script on the API": lambda: python("-c", SCRIPT, path, scan, folder / "a.hdr")},
            )
