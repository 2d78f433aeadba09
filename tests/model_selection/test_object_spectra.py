import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import skhyper as sh


def test_means_equal_scipys_for_arrays_files_and_dask(pines, tmp_path):
    cube = pines[0]
    objects = 3 * ndimage.label(pines[1].values > 0)[0]
    ids = np.unique(objects)[1:]
    expected = [ndimage.mean(band, objects, ids) for band in cube.values.transpose(2, 0, 1)]
    sh.write_envi(tmp_path / "cube.hdr", cube)
    for image in (cube, sh.read_envi(tmp_path / "cube.hdr"), cube.chunk(row=40)):
        means = sh.object_spectra(image, objects)
        assert_allclose(means, np.transpose(expected), rtol=1e-6)
        assert_array_equal(means.object, ids)
        assert_array_equal(means.n_pixels, np.bincount(objects.ravel())[ids])
        assert_allclose(means.wavelength, cube.wavelength)


def test_images_keep_their_own_ids_and_an_empty_one_adds_no_row():
    images = [np.full((1, width, 2), float(width)) for width in (3, 2, 4)]
    means = sh.object_spectra(images, [[[2, 0, 1]], [[0, 0]], [[1, 1, 1, 0]]])
    assert means.values[:, 0].tolist() == [3, 3, 4]
    assert (means.image.values.tolist(), means.object.values.tolist()) == ([0, 0, 2], [1, 2, 1])


def test_missing_pixels_are_left_out_and_a_bad_band_costs_none():
    values = [[[1, np.nan], [3, np.nan], [np.nan, 1], [np.nan, 1]]]
    image = sh.as_spectra(values).assign_coords(good_band=("band", [True, False]))
    means = sh.object_spectra(image, [[1, 1, 1, 2]])
    assert_array_equal(means, [[2, 0], [np.nan, np.nan]])
    assert means.n_pixels.values.tolist() == [2, 0]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="pass objects="):
        sh.object_spectra(np.ones((2, 2, 3)))
    with pytest.raises(ValueError, match="object_spectra needs an image"):
        sh.object_spectra(np.ones((2, 3)), [1, 2])
    with pytest.raises(ValueError, match="no valid pixels"):
        sh.object_spectra(np.full((1, 2, 3), np.nan), [[1, 2]])


def test_a_fitted_segmenter_serves_as_the_objects():
    trays = sh.datasets.make_leaves(2, n_bands=63, random_state=0)[0]
    segmenter = sh.ObjectSegmenter().fit(trays[0])
    expected = sh.object_spectra(trays, [segmenter.predict(tray) for tray in trays])
    assert sh.object_spectra(trays, segmenter).identical(expected)
    assert_array_equal(sh.object_spectra(trays[0], segmenter), expected[:12])
