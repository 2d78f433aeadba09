import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="session")
def inputs():
    """Each kind of input by name, as ``(X, y)``: those that the pickles of 0.1.0 were fitted on."""
    with zipfile.ZipFile(DATA / "pickles-0.1.0.zip") as archive:
        values, labels = np.load(archive.open("inputs.npz")).values()
    return runpy.run_path(DATA / "make_pickles.py")["inputs"](values, labels)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skh"
