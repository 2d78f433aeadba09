import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skhyper as sh


@pytest.fixture(scope="module")
def tray():
    (image,), (labels,) = sh.datasets.make_leaves(1, n_bands=63, random_state=0)
    return image, labels


@pytest.mark.parametrize("keep", ["above", "below"])
def test_it_equals_a_threshold_in_numpy(pines, keep):
    cube = pines[0]
    bright = cube.values.mean(axis=2, keepdims=True) > 2650.001
    expected = np.where(bright == (keep == "above"), cube, np.nan)
    masker = sh.PixelMasker("brightness", 2650.001, keep=keep).fit(cube)
    assert 0.2 < bright.mean() < 0.8
    for image in (cube, cube.values, cube.chunk(row=50)):
        assert_array_equal(masker.transform(image), expected)


@pytest.mark.parametrize("last", [sh.CLDA(), sh.Pixelwise(SVC()), sh.RejectUnknown(sh.CLDA())])
def test_the_background_is_not_learned_and_gets_the_fill(tray, last):
    image, labels = tray
    kept = sh.ObjectSegmenter("ndvi", 0.5, erosion=0).fit_predict(image) > 0
    y = np.where(labels > 0, labels, 1)
    model = make_pipeline(sh.PixelMasker("ndvi", 0.5), sh.SavGol(), last)
    found = sh.predict_map(model.fit(*sh.labeled_pixels(image, y)), image)
    assert_array_equal(found > 0, kept)
    by_hand = model[1:].fit(*sh.labeled_pixels(image, y * kept.values))
    assert (found == sh.predict_map(by_hand, image, mask=kept)).mean() > 0.995


def test_only_the_bands_of_the_index_decide():
    X = sh.as_spectra([[1, np.nan], [np.nan, 1], [0, 1]], wavelengths=[500, 600])
    masker = sh.PixelMasker(500, 0.5).fit(X)
    assert_array_equal(masker.transform(X), [[1, np.nan], [np.nan] * 2, [np.nan] * 2])
    assert masker.transform(X.assign_coords(good_band=("band", [True, False])))[0, 0] == 1
    with pytest.raises(ValueError, match="flags as bad"):
        masker.transform(X.assign_coords(good_band=("band", [False, True])))


def test_a_threshold_that_keeps_nothing_is_reported(tray):
    with pytest.warns(sh.SkhyperWarning, match="keeps none.*must lie above 500"):
        sh.PixelMasker("brightness", 500).fit(tray[0])
    with pytest.raises(ValueError, match="threshold='otsu'"):
        sh.PixelMasker("brightness", "otsu").fit(tray[0])
