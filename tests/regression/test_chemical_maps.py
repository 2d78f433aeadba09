import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import skhyper as sh

WAVELENGTHS = np.linspace(1000, 1700, 50)
PURE = np.exp(-(((WAVELENGTHS - [[1200], [1450], [1600], [1100]]) / 70) ** 2))


def tray(seed):
    """Return an image of 20 objects, their ids, and the content of each pixel and object."""
    rng = np.random.default_rng(seed)
    ids = np.kron(np.arange(1, 21).reshape(4, 5), np.pad(np.ones((9, 9), int), 1))
    amounts = rng.uniform(0.3, 0.7, (21, 3))[ids] + rng.normal(0, 0.03, (*ids.shape, 3))
    values = np.where(ids[..., None] > 0, 0.2 + amounts @ PURE[:3], 0.1)
    values += rng.normal(0, 0.004, values.shape)
    lab = pd.Series(amounts[..., 0].ravel()).groupby(ids.ravel()).mean().drop(0)
    return sh.as_spectra(values, wavelengths=WAVELENGTHS), ids, amounts[..., 0], lab


def test_one_value_for_each_object_gives_a_map_of_a_new_tray_without_foreign_matter():
    images, ids, _, labs = (list(one) for one in zip(*map(tray, range(3)), strict=True))
    means = sh.object_spectra(images, ids)
    model = make_pipeline(sh.SavGol(5), sh.PLS()).fit(means, pd.concat(labs))
    assert sh.evaluate(model, means, pd.concat(labs)).r2 > 0.99
    pixels, _ = sh.labeled_pixels(images, labs, objects=ids)
    mapper = sh.RejectUnknown(FrozenEstimator(model)).fit(pixels)

    image, objects, truth, _ = tray(3)
    image.values[objects == 7] += 0.1 * PURE[3]
    found, known = sh.predict_map(mapper, image).values, (objects > 0) & (objects != 7)
    assert np.isnan(found[~known]).all()
    assert np.isnan(found[known]).mean() < 0.03
    assert np.sqrt(np.nanmean((found - truth)[known] ** 2)) < 0.01  # the objects' means give 0.03


def test_a_whole_lab_table_is_refused_with_a_remedy_that_works():
    image, ids, _, lab = tray(0)
    table = pd.DataFrame({"id": lab.index, "protein": lab.to_numpy()})[::-1]
    with pytest.raises(ValueError, match=r"set_index\('id'\)\['protein'\]"):
        sh.labeled_pixels(image, table, objects=ids)
    X, y = sh.labeled_pixels(image, table.set_index("id")["protein"], objects=ids)
    assert np.array_equal(y, lab.loc[X.object.values])
