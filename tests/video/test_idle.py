import copy
import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter, map_coordinates
from sklearn.exceptions import NotFittedError

from skhyper import EMSC, IDLEMotionCompensator
from skhyper.datasets import make_video

METHODS = pytest.mark.parametrize("method", ["spectral", "horn-schunck"])


@pytest.fixture(scope="module")
def wood():
    return make_video(5, (40, 56), 16, random_state=0)


@pytest.fixture(scope="module")
def idle(wood):
    return IDLEMotionCompensator().fit(wood.video)


def texture(shape, sigma=2.5, seed=0):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (sigma, sigma, 0))
    return values / values.std()


@METHODS
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (3, 2)])
def test_a_stretch_is_found_and_undone(method, gain, offset):
    image = texture((96, 96, 1))
    rows, cols = np.indices((96, 96)) + 0.0
    frame = map_coordinates(image[..., 0], [rows, 47.5 + (cols - 47.5) / 1.08])[..., None]
    idle = IDLEMotionCompensator(method=method).fit(image)
    error = idle.flow(gain * frame + offset) - np.dstack([0 * rows, 0.08 * (cols - 47.5)])
    assert np.linalg.norm(error, axis=-1)[8:-8, 8:-8].mean() < 0.05
    morphed = idle.transform(frame)
    assert np.sqrt(np.nanmean((morphed - image) ** 2)) < 0.03
    assert 0.08 < np.isnan(morphed).mean() < 0.11


@given(st.integers(-5, 5), st.integers(-5, 5), st.integers(-15, 15))
def test_a_shift_is_found_in_any_units(down, right, exponent):
    scene = (texture((58, 58, 4), 1.5) + 20).astype(np.float32) * np.float32(10.0**exponent)
    frame = scene[5 - down : 53 - down, 5 - right : 53 - right]
    flow = IDLEMotionCompensator().fit(scene[5:53, 5:53]).flow(frame)
    assert_allclose(np.median(flow, axis=(0, 1)), [down, right], atol=0.02)


@METHODS
@pytest.mark.parametrize("reference", [0, 2, -1])
def test_the_reference_stays_as_it_is(wood, method, reference):
    idle = IDLEMotionCompensator(reference, method=method)
    assert_array_equal(idle.fit_transform(wood.video)[reference], wood.video[reference])
    assert not idle.flow_[reference].any()
    assert not idle.lost_[reference].any()
    assert not idle.intensity_change(wood.video[reference]).any()


def test_morphing_equals_map_coordinates(wood, idle):
    positions = np.moveaxis(idle.flow_[0], -1, 0) + np.indices((40, 56))
    expected = map_coordinates(wood.video.values[0, ..., 7], positions, order=1, cval=np.nan)
    assert_allclose(idle.transform(wood.video)[0, ..., 7], expected, rtol=1e-5)
    assert_array_equal(idle.lost_[0], np.isnan(expected))
    assert_allclose(
        idle.intensity_change(wood.video)[0, ..., 7], expected - wood.video[-1, ..., 7], atol=1e-5
    )


def test_the_papers_frame_mean_emsc_changes_no_flow(wood):
    video = wood.video.values.astype(float)
    means = video.mean(axis=(1, 2))
    emsc = EMSC(means[-1], constituents=wood.water, output="coefficients").fit(means)
    c = emsc.transform(means)[:, None, None]
    corrected = (video - c[..., 1:] @ emsc.design_[1:]) / c[..., :1]
    idle = IDLEMotionCompensator(method="horn-schunck", gray_bands=[1, 3, 4])
    assert_allclose(idle.fit(corrected).flow_, idle.fit(video).flow_, atol=1e-3)


def test_gray_bands_are_the_steadiest_or_the_nearest(wood):
    idle = IDLEMotionCompensator(method="horn-schunck").fit(wood.video)
    steadiest = wood.video.mean(("row", "col")).std("frame").values.argsort()[:3]
    assert idle.gray_bands_.tolist() == sorted(steadiest)
    idle.set_params(gray_bands=[1024, 1195, 1309]).fit(wood.video)
    assert idle.gray_bands_.tolist() == [1, 3, 4]


def test_frames_one_at_a_time_equal_the_whole_video(wood, idle):
    stream = IDLEMotionCompensator(wood.video[-1])
    for frame in wood.video.assign_coords(time=("frame", np.arange(5) * 0.5)):
        stream.partial_fit(frame)
    assert_array_equal(stream.flow_, idle.flow_)
    assert_array_equal(pickle.loads(pickle.dumps(stream)).flow(wood.video[1]), idle.flow_[1])
    assert stream.motion_model().time.values.tolist() == [0, 0.5, 1, 1.5, 2]


def test_labels_types_and_laziness_survive(wood, idle):
    video = wood.video.assign_coords(frame=list("abcde")).transpose("band", ...)
    morphed = idle.transform(video)
    assert morphed.dims == video.dims
    assert morphed.coords.identical(video.coords)
    assert morphed.dtype == np.float32
    assert idle.flow(video).band.values.tolist() == ["d_row", "d_col"]
    assert idle.transform(wood.video.values[0].astype(float)).dtype == np.float64
    counts = (wood.video.values * 20000).astype(">u2")
    assert_allclose(IDLEMotionCompensator().fit(counts).flow_, idle.flow_, atol=0.02)
    lazy = video.chunk(frame=2, row=25)
    for result in (idle.transform(lazy), IDLEMotionCompensator().fit_transform(lazy)):
        assert result.chunks is not None
        assert_array_equal(result, morphed)
    assert_array_equal(idle.flow(wood.video[0].chunk()), idle.flow_[0])


@pytest.mark.parametrize("part", ["both", "row", "col", "intensity"])
def test_bilinear_models_equal_the_svd(wood, idle, part):
    if part == "intensity":
        model, values = idle.intensity_model(), idle.intensity_change(wood.video).values.mean(-1)
    else:
        model = idle.motion_model(direction=part)
        values = idle.flow_[..., {"both": slice(None), "row": 0, "col": 1}[part]]
    kept = ~idle.lost_.any(axis=0)
    u, s, vt = np.linalg.svd(values[:, kept].reshape(5, -1).astype(float), full_matrices=False)
    rebuilt = model.scores.values @ model.loadings.values[:, kept].reshape(2, -1)
    assert_allclose(rebuilt, u[:, :2] * s[:2] @ vt[:2], atol=1e-4)
    assert_allclose(model.explained_variance_ratio, s[:2] ** 2 / (s**2).sum(), atol=1e-5)
    assert_allclose(model.scores[-1], 0, atol=1e-4)
    assert np.isnan(model.loadings.values[:, ~kept]).all()


@METHODS
def test_missing_pixels_stay_local(wood, method):
    video = wood.video.values.copy()
    video[0, 10:16, 20:26, 3], video[1, :, 30, 0], video[-1, 25:28, 8:11, 5] = (
        np.nan,
        np.inf,
        np.nan,
    )
    idle = IDLEMotionCompensator(method=method, gray_bands=[1, 2, 4])
    clean, lost = idle.fit(wood.video.values).flow_, idle.lost_
    morphed = idle.fit_transform(video)
    assert np.abs(idle.flow_ - clean)[~lost].mean() < 0.02
    assert_array_equal(np.isnan(morphed).all(axis=-1), ~np.isfinite(morphed).all(axis=-1))
    assert 36 <= (idle.lost_ & ~lost)[0].sum() <= 70
    video[0, 10:16, 20:26, 4] = 1e6
    assert_array_equal(idle.fit_transform(np.ma.masked_invalid(video)), morphed)
    assert np.isfinite(idle.intensity_model().scores).all()


def test_a_video_of_dead_and_copied_bands_is_followed(wood):
    video = wood.video.values.copy()
    video[..., 2], video[..., 5] = 0, video[..., 4]
    assert np.abs(IDLEMotionCompensator().fit(video).flow_ - wood.flow).mean() < 0.05


@METHODS
@pytest.mark.parametrize("value", [0, np.nan])
def test_a_blank_frame_is_missing_and_harms_no_other(wood, method, value):
    video = wood.video.values.copy()
    video[2] = value
    idle = IDLEMotionCompensator(method=method)
    with pytest.warns(UserWarning, match=r"1 of 5 frames \(2\) are blank"):
        morphed = idle.fit_transform(video)
    assert np.isnan(morphed[2]).all()
    assert np.isnan(idle.motion_model().scores).any("component").values.tolist() == [0, 0, 1, 0, 0]
    assert np.abs(idle.flow_ - wood.flow)[[0, 1, 3]].mean() < 0.3
    with pytest.raises(ValueError, match=r"reference frame (is blank|cannot be used)"):
        idle.set_params(reference=2).fit(video)


def test_a_frame_of_noise_is_missing_and_reported(wood, idle):
    noise = np.random.default_rng(0).normal(size=wood.video.shape[1:])
    with pytest.warns(UserWarning, match="too little texture"):
        assert np.isnan(idle.flow(noise)).all()
    with pytest.warns(UserWarning, match="too little texture"):
        assert np.isnan(idle.transform(noise)).all()


@METHODS
def test_a_video_of_one_frame_does_not_move(wood, method):
    idle = IDLEMotionCompensator(method=method, holons="auto")
    assert_array_equal(idle.fit_transform(wood.video[:1]), wood.video[:1])
    assert not idle.motion_model(1).scores.any()
    with pytest.raises(ValueError, match="exceeds the 1 frames"):
        idle.motion_model()


def test_a_refused_frame_changes_nothing(wood):
    idle = IDLEMotionCompensator().fit(wood.video[-2:])
    before = pickle.dumps(idle)
    for call in (idle.partial_fit, idle.transform, idle.flow):
        with pytest.raises(ValueError, match=r"shape \(39, 56\) and the reference has \(40, 56\)"):
            call(wood.video[0, 1:])
    with pytest.raises(ValueError, match="needs an image"):
        idle.fit(wood.video.values[0, 0])
    assert pickle.dumps(idle) == before
    with pytest.raises(NotFittedError):
        IDLEMotionCompensator().motion_model()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"reference": 5}, "reference=5 is invalid"),
        ({"reference": "last"}, "reference='last' is invalid"),
        ({"reference": np.ones((9, 9, 16))}, "the reference has"),
        ({"method": "dis"}, "method='dis' is invalid"),
        ({"holons": "many"}, "holons is 'many'"),
        ({"holons": np.zeros((4, 4), int)}, r"of the shape \(40, 56\)"),
        ({"holons": np.arange(2240).reshape(40, 56)}, "at most 2000"),
        ({"method": "horn-schunck", "gray_bands": [3]}, "wavelengths from 930 to 2200"),
    ],
)
def test_bad_parameters_are_named(wood, params, message):
    with pytest.raises(ValueError, match=message):
        IDLEMotionCompensator(**params).fit(wood.video)


@pytest.mark.parametrize("method", ["transform", "flow", "intensity_change", "fit_transform"])
def test_a_declared_no_data_value_is_missing_under_dask(wood, method):
    counts = (10_000 * wood.video).astype(np.uint16).assign_attrs(_FillValue=0)
    counts[1, 5:9, 5:9] = 0
    clean = counts.astype(np.float32).where(counts != 0).drop_attrs()
    run = getattr(IDLEMotionCompensator().fit(clean), method)
    assert_array_equal(run(counts.chunk(frame=2)), run(clean))


def test_holons_are_laid_on_the_frames_by_name(wood):
    video = wood.video[:, :, :40]
    holons = xr.DataArray(np.zeros((40, 40), int), dims=("row", "col"))
    holons[5:15, 20:35] = 1
    turned = video.transpose("band", "col", "frame", "row")
    for X, given_holons in ((video, holons.T), (turned, holons), (turned, holons.values.T)):
        assert_array_equal(IDLEMotionCompensator(holons=given_holons).fit(X).holons_, holons)
    with pytest.raises(ValueError, match="no NaN or mask"):
        IDLEMotionCompensator(holons=np.ma.masked_equal(holons.values, 0)).fit(video)


def test_the_reference_may_be_an_index_that_xarray_found(wood):
    wettest = wood.video.mean(("row", "col", "band")).argmax("frame")
    assert_array_equal(IDLEMotionCompensator(wettest).fit(wood.video).reference_, wood.video[0])


@METHODS
@pytest.mark.parametrize("holons", [None, "auto"])
def test_a_band_that_is_flagged_bad_affects_no_other(wood, method, holons):
    video = wood.video.assign_coords(good_band=("band", np.arange(16) % 7 != 1)).copy()
    video[..., 1], video[..., 8] = np.nan, 100 * np.random.default_rng(0).random((40, 56))
    good = video.good_band.values
    idle, clean = (IDLEMotionCompensator(method=method, holons=holons) for _ in range(2))
    morphed = idle.fit_transform(video)
    assert_allclose(morphed[..., good], clean.fit_transform(video[..., good]), rtol=1e-6)
    assert_array_equal(idle.flow_, clean.flow_)
    assert_array_equal(idle.flow(video.chunk(frame=2)), clean.flow_)
    assert idle.intensity_model().identical(clean.intensity_model())
    assert_array_equal(morphed[..., 8].isnull(), idle.lost_)


def test_a_band_in_use_that_a_later_frame_flags_is_refused(wood, idle):
    with pytest.raises(ValueError, match=r"band 2 .* flags as bad"):
        idle.transform(wood.video.assign_coords(good_band=("band", np.arange(16) != 2)))


@METHODS
def test_plain_data_rebuild_the_model(wood, method, rebuilt):
    video = wood.video.assign_coords(time=("frame", np.arange(5) * 0.5))
    idle = IDLEMotionCompensator(method=method, holons=np.indices((40, 56))[1] // 28).fit(video)
    twin = rebuilt(idle)
    assert twin.transform(video).identical(idle.transform(video))
    assert (
        twin.partial_fit(video[0])
        .motion_model()
        .identical(idle.partial_fit(video[0]).motion_model())
    )
    assert b"Tracker" not in pickle.dumps(idle)


def test_copies_of_a_stream_go_their_own_ways(wood, idle):
    stream = IDLEMotionCompensator(wood.video[-1])
    for frame in wood.video[:4]:
        twin = copy.copy(stream.partial_fit(frame))
        stream, twin = copy.copy(stream), twin.partial_fit(wood.video[0])
        assert_array_equal(copy.copy(stream).partial_fit(wood.video[1]).flow_[-1], idle.flow_[1])
        assert_array_equal(twin.flow_[-1], idle.flow_[0])
