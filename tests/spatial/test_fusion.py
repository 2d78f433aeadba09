"""AffineRegistration and SensorFusion, on a real scene that is split between two cameras."""

import os
import pickle
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.io import loadmat
from skimage.transform import estimate_transform
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import skhyper as sh
from skhyper import AffineRegistration, SensorFusion

MARKS = np.array([[35.0, 35], [35, 110], [110, 40], [105, 105]])
IDENTITY = (np.array([[0, 0], [0, 5], [5, 0], [5, 5]]),) * 2


def apply(matrix, points):
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def split(cube, degrees=7.0, shift=(3, -4), *, mirror=1, bands=slice(55, 90)):
    """Return the first 66 bands, a camera of half the resolution with an offset, and the map."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.eye(3)
    matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) * [0.5, 0.5 * mirror]
    matrix[:2, 2] = np.add(35.5, shift) - matrix[:2, :2] @ [72, 72]
    blurred = ndimage.gaussian_filter(cube.values[..., bands].astype(np.float32), (0.6, 0.6, 0))
    planes = [
        ndimage.affine_transform(plane, np.linalg.inv(matrix), output_shape=(72, 72), cval=np.nan)
        for plane in np.moveaxis(blurred, -1, 0)
    ]
    moving = sh.as_spectra(np.stack(planes, axis=-1) + 400, wavelengths=cube.wavelength[bands])
    return cube[..., :66].astype(np.float32), moving, matrix


def worst_miss(found, matrix):
    corners = np.array([[0, 0], [0, 144], [144, 0], [144, 144]])
    return np.linalg.norm(apply(np.linalg.inv(found) @ matrix, corners) - corners, axis=1).max()


@pytest.fixture(scope="module")
def scene(pines):
    return split(pines[0])


def ramps(first, second, offset=1.0):
    """Return two aligned cubes of one straight spectrum; the second reads too high."""
    texture = np.random.default_rng(0).random((6, 7, 1))
    return tuple(
        sh.as_spectra(3 + texture + np.divide(axis, 1000) + level, wavelengths=axis)
        for axis, level in [(first, 0), (second, offset)]
    )


@pytest.mark.parametrize("with_points", [True, False])
@pytest.mark.parametrize(("degrees", "shift"), [(10, (3, -4)), (-10, (-6.5, 2)), (0, (0.3, 5))])
def test_a_split_scene_is_put_together_again(pines, degrees, shift, with_points):
    fixed, moving, matrix = split(pines[0], degrees, shift)
    fusion = SensorFusion((MARKS, apply(matrix, MARKS)) if with_points else None)
    fused = fusion.fit_transform((fixed, moving))
    assert worst_miss(fusion.matrix_, matrix) < 0.25
    assert fusion.error_ < 0.25
    assert (np.diff(fused.wavelength) > 0).all()
    truth = pines[0][..., :90].sortby("wavelength").values.astype(float)
    errors = (fused.values - truth)[fused.notnull().all("band").values]
    below = fused.wavelength.values <= fusion.splice_
    assert len(errors) > 0.7 * 145**2
    assert not errors[:, below].any()
    assert abs(errors[:, ~below][:, 0].mean()) < 4  # of a step of 400
    assert errors[:, ~below][:, 0].std() < 0.01 * truth[..., 61].mean()


@pytest.mark.parametrize(("degrees", "mirror"), [(3, -1), (92, 1), (140, -1)])
def test_mirrored_and_turned_cameras_are_found(pines, degrees, mirror):
    fixed, moving, matrix = split(pines[0], degrees, mirror=mirror, bands=slice(60, 66))
    assert worst_miss(AffineRegistration().fit((fixed, moving)).matrix_, matrix) < 0.25


def test_cubes_without_common_bands_or_wavelengths_are_matched(pines):
    fixed, moving, matrix = split(pines[0], bands=slice(75, 200, 5))
    registration = AffineRegistration().fit((fixed.values, moving.values))
    assert worst_miss(registration.matrix_, matrix) < 0.4


def test_the_coarser_cube_may_be_the_fixed_one(scene):
    fixed, moving, matrix = scene
    found = AffineRegistration().fit((moving, fixed)).matrix_
    assert worst_miss(np.linalg.inv(found), matrix) < 0.25


def test_dead_columns_do_not_stop_the_search(scene):
    fixed, moving, matrix = scene
    fixed = fixed.copy()
    fixed[:, 20::30] = np.nan
    assert worst_miss(AffineRegistration().fit((fixed, moving)).matrix_, matrix) < 0.25


def test_map_and_resampling_equal_scikit_image_and_scipy(scene):
    fixed, moving, matrix = scene
    picked = apply(matrix, MARKS) + np.random.default_rng(0).normal(0, 0.1, (4, 2))
    registration = AffineRegistration((MARKS, picked)).fit((fixed, moving))
    # scikit-image minimizes an algebraic error, which differs at second order.
    assert (
        worst_miss(registration.matrix_, estimate_transform("affine", MARKS, picked).params) < 0.01
    )
    out = registration.transform((fixed, moving))
    expected = ndimage.affine_transform(
        moving.values[..., 3], registration.matrix_, output_shape=(145, 145), order=1
    )
    assert_allclose(out[30:110, 30:110, 3], expected[30:110, 30:110], rtol=1e-5)
    assert_array_equal(out.wavelength, moving.wavelength)
    assert np.isnan(out[0, 0]).all()


def test_the_error_of_three_points_is_measured_and_can_be_refined_away(scene):
    fixed, moving, matrix = scene
    points = (MARKS[:3], apply(matrix, MARKS[:3] + np.array([1.2, -0.9])))
    assert AffineRegistration(points).fit((fixed, moving)).error_ == pytest.approx(1.5, abs=0.1)
    refined = AffineRegistration(points, refine=True).fit((fixed, moving))
    assert worst_miss(refined.matrix_, matrix) < 0.25


def test_points_that_contradict_each_other_are_refused(scene):
    fixed, moving, matrix = scene
    picked = apply(matrix, MARKS)
    for wrong in (picked + np.eye(4, 2) * 9, picked[[0, 1, 3, 2]]):
        with pytest.raises(ValueError, match=r"contradict each other.*not \(x, y\)"):
            AffineRegistration((MARKS, wrong)).fit((fixed, moving))


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("n", [3, 4])
def test_points_win_over_the_images_with_a_warning(scene, n, refine):
    fixed, moving, matrix = scene
    points = (MARKS[:n, ::-1], apply(matrix, MARKS)[:n, ::-1])
    with pytest.warns(UserWarning, match=r"off by .* pixels.*used as it is.*not \(x, y\)"):
        registration = AffineRegistration(points, refine=refine).fit((fixed, moving))
    assert_allclose(apply(registration.matrix_, points[0]), points[1], atol=1e-9)
    assert registration.error_ > 10


def test_symmetric_marks_in_reverse_order_draw_a_warning():
    data = sh.datasets.make_damaged_panel(random_state=0)
    with pytest.warns(UserWarning, match="same order"):
        AffineRegistration((data.points[0], data.points[1][::-1])).fit((data.vnir, data.swir))


def test_points_serve_cubes_that_share_no_detail(scene):
    fixed, _, matrix = scene
    noise = np.random.default_rng(0).random((72, 72, 3))
    found = AffineRegistration((MARKS, apply(matrix, MARKS))).fit((fixed, noise)).matrix_
    assert_allclose(found, matrix, atol=1e-9)
    with pytest.warns(UserWarning, match="outside the images"):
        AffineRegistration((MARKS, MARKS / 2 + 30)).fit((fixed, noise))


def test_two_parts_of_one_outline_are_refused(data_dir):
    first, second = (
        loadmat(data_dir / "salami-drying" / f"multispectral_day{day}.mat")["immulti"]
        for day in ("01", "06")
    )
    with pytest.raises(ValueError, match="fine detail does not"):
        AffineRegistration().fit((first[..., :12], second[::2, ::2, 8:]))


def test_a_weak_match_that_other_poses_equal_is_refused():
    disc = ndimage.gaussian_filter(1.0 * (np.hypot(*np.indices((200, 200)) - 100) < 70), 1)
    textures = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, 200, 200)), (0, 2, 2)
    )
    first, second = (disc * (1 + 0.2 * textures))[..., None]
    with pytest.raises(ValueError, match="unknown pose"):
        AffineRegistration().fit((first, second[::2, ::2]))


def test_a_round_part_is_turned_by_its_texture(data_dir):
    cube = loadmat(data_dir / "salami-drying" / "multispectral_day01.mat")["immulti"]
    turned = ndimage.rotate(cube[::2, ::2, 12:14], 45, reshape=False, order=1, mode="nearest")
    matrix = AffineRegistration().fit((cube[..., :9], turned)).matrix_
    assert np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])) == pytest.approx(45, abs=0.1)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (([[0, 0], [10, 10], [30, 30]], MARKS[:3] / 2), "fixed image are collinear"),
        ((MARKS[:3], [[0, 0], [20, 21], [50, 50]]), "moving image are collinear"),
        ((MARKS, MARKS / 2 + 500), "do not overlap in space"),
        ((MARKS, MARKS / 2 + 80), "do not overlap in space"),
        ((MARKS * 1e7, MARKS / 2), "far outside the fixed image"),
        ((MARKS, MARKS * -1e300), "far outside the moving image"),
        ((MARKS / 145, MARKS / 2), "fixed image lie within one pixel"),
        ((MARKS[:2], MARKS[:2]), "three or more"),
        (MARKS, "give a pair"),
        ((MARKS, MARKS * np.nan), "NaN"),
    ],
)
def test_bad_points_are_refused_before_the_cubes_are_read(scene, points, message):
    def unreadable(block):
        raise AssertionError("A cube was read.")

    lazy = [cube.chunk() for cube in scene[:2]]
    pair = [x.copy(data=x.data.map_blocks(unreadable, meta=np.empty((0, 0, 0)))) for x in lazy]
    with pytest.raises(ValueError, match=message):
        SensorFusion(points).fit(pair)


def test_cubes_of_different_places_are_refused(scene):
    fixed, moving, _ = scene
    with pytest.raises(ValueError, match="do not overlap in space"):
        SensorFusion().fit((fixed[:55], moving[45:]))
    with pytest.raises(ValueError, match="no common detail"):
        AffineRegistration().fit((np.ones((20, 20, 2)), np.ones((10, 10, 2))))


def test_a_weak_match_is_reported(scene):
    fixed, moving, matrix = scene
    noise = np.random.default_rng(0).normal(0, 180, (72, 72, 1))
    with pytest.warns(UserWarning, match="agrees only weakly"):
        found = AffineRegistration().fit((fixed, moving + noise)).matrix_
    assert worst_miss(found, matrix) < 1


def test_bad_pairs(scene):
    fixed, moving, _ = scene
    for X, message in [
        ((fixed, moving.values), "moving cube needs wavelengths"),
        ((fixed.values, moving), "fixed cube needs wavelengths"),
        (fixed, "pair of images"),
        ((fixed, moving.values[0]), "moving one has the shape"),
        ((fixed, fixed[..., 5:20]), "neither extends the other"),
        ((fixed, moving * np.nan), "no valid pixels"),
    ]:
        with pytest.raises(ValueError, match=message):
            SensorFusion().fit(X)
    with pytest.raises(ValueError, match="splice=500"):
        SensorFusion(splice=500).fit((fixed, moving))
    fusion = SensorFusion().fit((fixed, moving))
    with pytest.raises(ValueError, match="Keep the order"):
        fusion.transform((moving, fixed))
    with pytest.raises(ValueError, match="moving cube differ"):
        fusion.transform((fixed, moving[..., 1:]))


@pytest.mark.parametrize(
    ("second", "splice"),
    [(np.r_[893:1300:25], 946.5), (np.r_[1000:1300:10], 1000), (np.r_[1010:1300:10], 1005)],
)
@pytest.mark.parametrize("falling", [False, True])
def test_overlapping_and_abutting_ranges_meet(second, splice, falling):
    pair = ramps(np.r_[800:1001:10], second[::-1] if falling else second)
    for anchor, X in enumerate([pair, pair[::-1]]):
        fusion = SensorFusion(IDENTITY)
        fused = fusion.fit_transform(X)
        assert fusion.splice_ == splice
        assert (np.diff(fused.wavelength) > 0).all()
        assert_allclose(
            fused, pair[0].values[..., :1] + anchor + (fused.wavelength.values - 800) / 1e3
        )


def test_ranges_with_a_gap_are_joined_without_a_shift():
    pair = ramps([800, 810, 820], [1100, 1110])
    fusion = SensorFusion(IDENTITY)
    assert_allclose(fusion.fit_transform(pair), xr.concat(pair, "band"))
    assert not fusion.shifted_


def test_a_chosen_splice_without_a_shift():
    first, second = ramps([800, 900, 1000], [850, 950, 1050])
    fused = SensorFusion(IDENTITY, splice=870, shift=False).fit_transform((first, second))
    assert_allclose(fused, xr.concat([first[..., :1], second[..., 1:]], "band"))


def test_levels_that_suggest_different_units_draw_a_warning():
    first, second = ramps([800, 900, 1000], [850, 950, 1050])
    with pytest.warns(UserWarning, match="different units"):
        assert SensorFusion(IDENTITY).fit((first, second * 10_000)).shifted_
    assert not SensorFusion(IDENTITY, shift=False).fit((first, second * 10_000)).shifted_
    assert SensorFusion(IDENTITY).fit((first / 1000, second / 100)).shifted_  # a dark part


@pytest.mark.parametrize("model", [AffineRegistration(IDENTITY), SensorFusion(IDENTITY)])
@pytest.mark.parametrize("key", ["_FillValue", "data_ignore_value"])
def test_a_declared_no_data_value_is_missing(model, key):
    first, second = ramps([800, 900, 1000], [850, 950, 1050])
    second[4, 4, 0] = second.attrs[key] = -9999
    out = model.fit_transform((first, second))
    assert np.argwhere(out.isnull().all("band").values).tolist() == [[4, 4]]


@pytest.mark.parametrize("cube", [0, 1])
def test_a_band_that_died_after_the_fit_is_named(cube):
    pair = ramps([800, 900, 1000], [850, 950, 1050])
    fusion = SensorFusion(IDENTITY).fit(pair)
    pair[cube][..., 1] = np.nan
    with pytest.warns(UserWarning, match="in band 1"):
        fusion.transform(pair)


def test_a_pixel_missing_in_either_cube_is_missing():
    first, second = ramps([800, 900, 1000], [850, 950, 1050])
    first[1, 2, 2] = second[4, 4, 0] = np.nan
    fused = SensorFusion(IDENTITY).fit_transform((first, second))
    assert np.argwhere(fused.isnull().all("band").values).tolist() == [[1, 2], [4, 4]]
    assert fused.isnull().sum() == 2 * fused.sizes["band"]


def test_band_coordinates_follow_the_bands():
    first, second = ramps([700, 800, 1000], [850, 950, 1050])
    first = first.assign_coords(fwhm=("band", [5.0] * 3), good_band=("band", [False, True, True]))
    microns = ("band", [0.85, 0.95, 1.05], {"units": "um"})
    second = second.assign_coords(wavelength=microns, fwhm=("band", [0.01] * 3))
    fused = SensorFusion(IDENTITY).fit_transform((first, second))
    assert_allclose(fused.wavelength, [700, 800, 950, 1050])
    assert_allclose(fused.fwhm, [5, 5, 10, 10])
    assert fused.good_band.values.tolist() == [False, True, True, True]


@pytest.mark.parametrize("model", [AffineRegistration(), SensorFusion()], ids=str)
@pytest.mark.parametrize("junk", [np.nan, 1e9])
def test_a_band_that_is_flagged_bad_affects_no_other(scene, model, junk):
    pair = [
        cube.assign_coords(good_band=("band", ~np.isin(np.arange(cube.sizes["band"]), bad)))
        for cube, bad in zip(scene, ([3, 60], [5, 6, 20]), strict=False)
    ]
    clean, spoiled = clone(model), clone(model)
    expected = clean.fit_transform(pair)
    out = spoiled.fit_transform([cube.where(cube.good_band, junk) for cube in pair])
    assert_array_equal(spoiled.matrix_, clean.matrix_)
    assert_array_equal(out[..., out.good_band], expected[..., out.good_band])
    assert expected[40:100, 40:100].notnull().all()
    assert not (out[40:100, 40:100, ~out.good_band.values] < 1e8).any()


def test_the_flags_of_a_later_pair_are_followed():
    first, second = ramps([700, 800, 900, 1000], [850, 950, 1050, 1150])
    fusion = SensorFusion(IDENTITY).fit((first, second))
    flagged = second.assign_coords(good_band=second.wavelength < 1100)
    out = fusion.transform((first, flagged.where(flagged.good_band)))
    assert out.good_band.values.tolist() == [True] * 5 + [False]
    assert_array_equal(out[..., :5], fusion.transform((first, second))[..., :5])
    with pytest.raises(ValueError, match=r"flags band 1 \(950 nm\) as bad"):
        fusion.transform((first, second.assign_coords(good_band=second.wavelength != 950)))


def test_a_finer_moving_cube_is_averaged():
    fine = np.random.default_rng(0).random((18, 28, 2))
    points = (IDENTITY[0], IDENTITY[0] * [3, 4] + [1, 1.5])
    out = AffineRegistration(points).fit_transform((np.ones((6, 7, 1)), fine))
    assert_allclose(out, fine.reshape(6, 3, 7, 4, 2).mean(axis=(1, 3)))


@pytest.mark.parametrize("model", [AffineRegistration(), SensorFusion()], ids=str)
def test_plain_data_rebuild_the_model(scene, model, rebuilt):
    model.fit(scene[:2])
    assert rebuilt(model).transform(scene[:2]).identical(model.transform(scene[:2]))


@pytest.mark.parametrize("model", [AffineRegistration(), SensorFusion()], ids=str)
def test_the_promises_of_an_estimator(model):
    data = sh.datasets.make_damaged_panel(random_state=0)
    pair = (data.vnir, data.swir)
    for cube in pair:
        cube.values.flags.writeable = False
    with pytest.raises(NotFittedError):
        model.transform(pair)
    expected = make_pipeline(model).set_output(transform="pandas").fit_transform(pair)
    assert expected.dtype == np.float32
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(pair), expected)
    lazy = clone(model).fit_transform([cube.chunk(row=20, col=50) for cube in pair])
    assert lazy.chunks is not None
    assert_allclose(lazy, expected, rtol=1e-4)
    stored = [cube.astype(">f8").transpose("band", "row", "col") for cube in pair]
    assert_allclose(model.transform(stored).transpose(*expected.dims), expected, atol=0.01)


def test_memory_is_the_output_and_a_few_blocks():
    fixed = sh.as_spectra(np.ones((400, 300, 60), np.float32), wavelengths=np.r_[400:1000:10])
    moving = sh.as_spectra(np.ones((100, 75, 60), np.float32), wavelengths=np.r_[900:1500:10])
    fusion = SensorFusion((MARKS, MARKS / 4))
    fusion.fit_transform((fixed, moving))
    tracemalloc.start()
    fused = fusion.fit_transform((fixed, moving))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * fused.nbytes + 1e6 * os.cpu_count()
