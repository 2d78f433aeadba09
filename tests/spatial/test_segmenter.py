import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from scipy import ndimage
from scipy.io import loadmat
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import ObjectSegmenter

SQUARE = np.ones((3, 3))


@pytest.fixture(scope="module")
def leaves():
    trays, labels = sh.datasets.make_leaves(2, random_state=0)
    cores = [ndimage.binary_erosion(label.values > 0, SQUARE) for label in labels]
    return trays, [ndimage.label(core, SQUARE)[0] for core in cores]


def test_the_defaults_find_each_leaf_less_its_rim(leaves):
    trays, truth = leaves
    objects = make_pipeline(sh.SavGol(), ObjectSegmenter()).fit_predict(trays[0])
    assert objects.dims == ("row", "col")
    assert objects.max() == 12
    assert_array_equal(objects, truth[0])


@pytest.mark.parametrize(
    ("index", "keep"), [("ndvi", "above"), (800, "above"), (670, "below"), ((670, 750), "below")]
)
def test_otsus_threshold_holds_for_the_next_tray(leaves, index, keep):
    trays, truth = leaves
    model = ObjectSegmenter(index, "otsu", keep=keep).fit(trays[0])
    objects = model.predict(trays[1])
    assert objects.max() == 12
    assert ((objects > 0) == (truth[1] > 0)).mean() > 0.995


def test_otsu_is_not_misled_by_wild_ratios(leaves):
    trays, truth = leaves
    tray = trays[0].copy()
    tray[0, ::9, 55] = 1e-6  # 670 nm
    tray[-1, ::9, 55] = -1e-6
    tray[0, 1] = 0
    assert_array_equal(ObjectSegmenter("ndvi", "otsu").fit_predict(tray), truth[0])
    assert ObjectSegmenter("sr", "otsu").fit_predict(tray).max() == 12


def test_otsu_finds_the_salami(data_dir):
    folder = data_dir / "salami-drying"
    image = loadmat(folder / "multispectral_day01.mat")["immulti"]
    nominal = 400 + 10 * np.arange(19)  # the file has no wavelengths
    model = ObjectSegmenter((500, 420), "otsu", min_size=100, wavelengths=nominal)
    objects = model.fit_predict(image)
    salami = imread(folder / "annotation_day01.png")[..., :3].any(axis=2)
    assert objects.max() == 1
    assert ((objects > 0) == salami).mean() > 0.97


@given(st.integers(0, 1000), st.sampled_from([0, 1, 3, 5]), st.integers(1, 6))
def test_it_equals_scipy(seed, side, min_size):
    image = ndimage.uniform_filter(np.random.default_rng(seed).random((20, 23)), 4)
    image[:8, :8] = 1
    mask = ndimage.binary_erosion(image > 0.5, np.ones((max(side, 1),) * 2), border_value=1)
    regions = ndimage.label(mask, SQUARE)[0]
    mask &= np.bincount(regions.ravel())[regions] >= min_size
    model = ObjectSegmenter("brightness", 0.5, erosion=side, min_size=min_size)
    assert_array_equal(model.fit_predict(image[..., None]), ndimage.label(mask, SQUARE)[0])


def test_dead_pixels_and_columns_change_no_other_pixel(leaves):
    trays, _ = leaves
    tray = trays[0].copy()
    tray[36, 36] = tray[35, 35, 3] = np.nan  # the index does not read band 3
    expected = ObjectSegmenter().fit_predict(trays[0])
    expected[36, 36] = 0
    assert_array_equal(ObjectSegmenter().fit_predict(tray), expected)
    tray[:, 12] = np.nan
    assert ObjectSegmenter().fit_predict(tray).max() == 12


def test_a_masked_background_joins_nothing(leaves):
    trays, truth = leaves
    tray = trays[0].where(xr.DataArray(truth[0] > 0, dims=("row", "col")))
    assert_array_equal(ObjectSegmenter(erosion=0).fit_predict(tray), truth[0])


def test_numbers_run_on_through_a_lazy_video(leaves):
    trays, truth = leaves
    video = xr.concat([trays[0], trays[0] * 0 + 0.1, trays[1]], "frame").chunk(frame=1)
    objects = ObjectSegmenter().fit_predict(video)
    assert_array_equal(objects, [truth[0], truth[0] * 0, truth[1] + 12 * (truth[1] > 0)])


def test_an_empty_tray():
    (tray,), _ = sh.datasets.make_leaves(1, n_leaves=0, random_state=0)
    with pytest.warns(UserWarning, match=r"no object. The index 'carter5' runs from 0\.\d+ to 1\."):
        assert not ObjectSegmenter().fit_predict(tray).any()
    for image in (tray, tray * 0 + 1):
        with pytest.warns(UserWarning, match="does not fall into two groups"):
            ObjectSegmenter("ndvi", "otsu").fit(image)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"index": "green"}, "name='green'.*'brightness'"),
        ({"index": "ndwi"}, "within 10 nm of 1240 nm"),
        ({"index": 1200}, "within 10 nm of 1200 nm"),
        ({"threshold": "li"}, "threshold='li'"),
        ({"threshold": np.nan}, "threshold=nan"),
        ({"keep": "both"}, "keep='both'"),
        ({"erosion": 2}, "odd"),
        ({"min_size": 0}, "min_size=0"),
    ],
)
def test_bad_parameters(leaves, parameters, message):
    with pytest.raises(ValueError, match=message):
        ObjectSegmenter(**parameters).fit(leaves[0][0])


def test_a_table_is_refused():
    with pytest.raises(ValueError, match="needs an image"):
        ObjectSegmenter().fit_predict(np.ones((4, 3)))
