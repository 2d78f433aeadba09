import numpy as np
import pytest
import xarray as xr

from skhyper._core import Place


@pytest.fixture
def placed():
    """Return a function that makes an image of 10 m pixels, moved by whole pixels or not."""

    def make(rows=20, cols=30, *, east=0, south=0, values=None, transform=None, crs="EPSG:32633"):
        if values is None:
            values = np.random.default_rng(0).random((rows, cols, 4), np.float32)
        transform = transform or (10, 0, 370_000 + 10 * east, 0, -10, 5_800_000 - 10 * south)
        image = xr.DataArray(values, dims=("row", "col", "band")[: values.ndim])
        return Place.at(transform, crs).attach(image)

    return make


@pytest.fixture
def named():
    """Return a function that gives a map's class names, pixel by pixel; "" where it has none."""

    def names_of(labels):
        names = dict(enumerate(labels.attrs["class_names"]))
        return np.vectorize(lambda label: names.get(label, ""), otypes=[object])(labels.values)

    return names_of
