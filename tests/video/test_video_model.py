import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from skhyper import EMSC, IDLEMotionCompensator, OTFPTransformer, VideoModel
from skhyper.datasets import make_video


@pytest.fixture(scope="module")
def wood():
    return make_video(8, (40, 56), 40, random_state=1)


def new_model(wood, motion=None, **options):
    known = EMSC(constituents=wood.water, **options)
    return VideoModel(motion, known, OTFPTransformer(1.0, max_components=3))


@pytest.fixture(scope="module")
def model(wood):
    return new_model(wood).fit(wood.video.assign_coords(hours=("frame", np.arange(8) / 2)))


def test_the_moisture_trend_follows_the_truth(wood, model):
    trend = model.trends_.sel(band="concentration0")
    assert np.corrcoef(trend, wood.moisture.mean(axis=(1, 2)))[0, 1] > 0.99
    assert trend.hours[-1] == 3.5


def test_maps_are_wrong_without_motion_compensation(wood, model):
    seen = ~model.motion_.lost_[0]

    def correlation(fitted):
        water = fitted.concentrations_.values[..., 0]
        return np.corrcoef(
            (water[0] - water[-1])[seen], (wood.moisture[0] - wood.moisture[-1])[seen]
        )

    assert correlation(model)[0, 1] > 0.97
    assert correlation(new_model(wood, "passthrough").fit(wood.video))[0, 1] < 0.9


def test_the_model_equals_its_steps_in_a_pipeline(wood, model):
    morphed = IDLEMotionCompensator().fit_transform(wood.video)
    emsc = EMSC(wood.video[-1].mean(("row", "col")), constituents=wood.water, output="coefficients")
    assert_allclose(model.coefficients_, emsc.fit_transform(morphed), atol=1e-4)
    rest = make_pipeline(emsc.set_params(output="scaled_residuals"), model.unknown)
    assert_allclose(model.scores_, rest.fit_transform(morphed), atol=1e-3)
    assert model.transform(wood.video).band.values.tolist() == model.loadings_.term.values.tolist()


@pytest.mark.parametrize("output", ["corrected", "residuals"])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 40)])
def test_reconstruction_leaves_only_noise(wood, output, weights):
    model = new_model(wood, output=output).set_params(unknown__weights=weights)
    maps = model.fit_transform(wood.video)
    morphed = model.motion_.transform(wood.video[2])
    rebuilt = model.reconstruct(2)
    assert_array_equal(np.isnan(rebuilt), np.isnan(morphed))
    assert (rebuilt - morphed).std() < 0.01 * wood.video[-1].mean()
    assert_allclose(model.inverse_transform(maps)[2], rebuilt, atol=1e-5)
    assert_array_equal(rebuilt.wavelength, wood.video.wavelength)
    emsc = EMSC(model.known_.reference_, constituents=wood.water)
    assert (model.reconstruct(2, corrected=True) - emsc.fit_transform(morphed)).std() < 0.006


def test_frame_means_their_pca_and_archetypes(model):
    seen = ~model.motion_.lost_.any(axis=0)
    means = [model.reconstruct(k, corrected=True).values[seen].mean(0, float) for k in range(8)]
    assert_allclose(model.frame_means(), means, atol=1e-5)
    pca, found = PCA(2).fit(means), model.frame_pca()
    assert_allclose(found.scores, pca.transform(means), atol=1e-4)
    assert_allclose(found.explained_variance_ratio, pca.explained_variance_ratio_, atol=1e-5)
    corners = model.archetypes().values
    assert {0, 7} <= set(corners)
    assert (Delaunay(found.scores[corners]).find_simplex(found.scores, tol=1e-9) >= 0).all()


def test_frames_one_at_a_time_give_the_same_model(wood, model):
    stream = new_model(wood, IDLEMotionCompensator(wood.video[-1]))
    for frame in wood.video:
        stream.partial_fit(frame)
    assert_array_equal(stream.coefficients_, model.coefficients_)
    assert_allclose(stream.loadings_, model.loadings_, atol=1e-6)
    assert_allclose(stream.trends_, model.trends_, atol=0.01)
    assert_allclose(stream.reconstruct(1), model.reconstruct(1), atol=0.02)


def test_a_dask_video_gives_the_same_and_stays_lazy(wood, model):
    lazy = wood.video[-3:].chunk(frame=2)
    maps = model.transform(lazy)
    assert maps.chunks is not None
    assert_allclose(maps[..., 5:], model.scores_[-3:], atol=1e-5)
    assert_array_equal(new_model(wood).fit(lazy).coefficients_, model.coefficients_[-3:])


def test_a_memory_mapped_video_is_never_held_whole(tmp_path):
    frames = make_video(2, (40, 56), 300, shrinkage=0.02, random_state=0).video.values
    np.save(tmp_path / "video.npy", np.tile(frames, (20, 1, 1, 1)))
    video = np.load(tmp_path / "video.npy", mmap_mode="r")
    VideoModel().fit(video[:2])
    with threadpool_limits(1):
        tracemalloc.start()
        VideoModel().fit(video)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < video.nbytes / 3


def test_a_blank_frame_is_a_gap_in_the_trends(wood, model):
    video = wood.video.copy()
    video[3] = 0
    with pytest.warns(UserWarning, match=r"\(3\) are blank"):
        gapped = new_model(wood).fit(video)
    assert np.isnan(gapped.trends_[3]).all()
    assert np.isnan(gapped.reconstruct(3)).all()
    others = np.arange(8) != 3
    assert_allclose(gapped.trends_[others, :6], model.trends_[others, :6], atol=0.005)
    assert 3 not in gapped.archetypes()


def test_dark_pixels_are_counted_in_one_warning(wood):
    video = wood.video.values[:3].copy()
    video[:, 0, :2] = 1e-4
    with pytest.warns(UserWarning, match="6 pixels have a gain under") as caught:
        model = new_model(wood, "passthrough").fit(video)
    assert len(caught) == 1
    assert np.isfinite(model.trends_).all()


def test_a_video_of_one_frame(wood):
    model = VideoModel().fit(wood.video[:1])
    assert_allclose(model.trends_.sel(band="gain"), 1, atol=1e-5)
    assert not model.frame_pca().scores.any()
    assert model.archetypes().values.tolist() == [0]
    with pytest.raises(ValueError, match="frame=1 is invalid"):
        model.reconstruct(1)


@pytest.mark.parametrize("motion", [None, "passthrough"])
def test_a_refused_frame_changes_nothing(wood, motion):
    model = new_model(wood, motion).fit(wood.video[-2:])
    twin = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="the reference has"):
        model.partial_fit(wood.video[0, 1:])
    dark = wood.video[0].copy()
    dark[20, 20:23] = dark[20:23, 20] = dark[21, 21] = 1e-4
    with pytest.raises(UserWarning, match="gain under"):  # fails after two steps have learned
        model.partial_fit(dark)
    assert model.partial_fit(wood.video[1]).trends_.identical(
        twin.partial_fit(wood.video[1]).trends_
    )


@pytest.mark.parametrize("name", ["motion", "known", "unknown"])
def test_a_step_of_another_kind_is_refused(wood, name):
    with pytest.raises(ValueError, match=rf"{name}=PCA\(\) is invalid"):
        VideoModel(**{name: PCA()}).fit(wood.video)


def test_results_keep_the_grid_and_the_units_of_time(wood):
    video = wood.video[:3].rename(frame="time", row="y", col="x")
    video = video.assign_coords(
        time=("time", [0, 5, 20], {"units": "min"}),
        y=-np.arange(40.0),
        x=3 * np.arange(56.0),
        crs=7,
    ).assign_attrs(map_info="UTM", units="absorbance")
    model = new_model(wood).fit(video.transpose("band", "x", "time", "y"))
    for maps in (model.concentrations_, model.scores_, model.reconstruct(1)):
        assert maps.attrs == {"map_info": "UTM"}
        assert maps.time.attrs == {"units": "min"}
    for maps in (model.coefficients_, model.reconstruct(1), model.motion_.motion_model().loadings):
        assert (maps.y.dims, maps.x.dims, maps.crs) == (("row",), ("col",), 7)
        assert_array_equal(maps.x, video.x)
    assert model.reconstruct(1).time == 5


def test_a_declared_no_data_value_is_missing_under_dask(wood):
    clean = wood.video[:3].copy()
    clean[1, 5:9, 5:9] = np.nan
    model = new_model(wood).fit(clean)
    filled = clean.fillna(-9999).assign_attrs(data_ignore_value=-9999)
    assert_array_equal(model.transform(filled.chunk(frame=1)), model.transform(clean))


def test_passthrough_looks_past_a_lost_last_frame(wood):
    video = wood.video[:3].copy()
    video[-1] = np.nan
    trends = new_model(wood, "passthrough").fit(video).trends_
    assert_allclose(trends[:2], new_model(wood, "passthrough").fit(video[:2]).trends_, atol=1e-6)
    assert trends[2].isnull().all()


def test_a_broken_frame_does_not_change_the_trend_of_the_others(wood):
    video = wood.video[:4].copy()
    whole = new_model(wood, "passthrough").fit(video).trends_.sel(band="concentration0")
    video[1, 2:] = np.nan
    broken = new_model(wood, "passthrough").fit(video).trends_.sel(band="concentration0")
    assert_allclose(broken[[0, 2, 3]], whole[[0, 2, 3]], atol=1e-6)
    assert abs(broken[1] - whole[1]) < 0.1


def test_trends_are_the_means_of_the_maps_after_every_frame(wood):
    rng = np.random.default_rng(0)
    model = VideoModel("passthrough", EMSC(constituents=wood.water), OTFPTransformer(0.9))
    # The first frame ceases to count, and the fourth shows nothing of the common area.
    for k, rows in enumerate(
        [slice(0, 12), slice(0, 36), slice(0, 36), slice(37, 40), slice(5, 40)]
    ):
        frame = np.full_like(wood.video.values[k], np.nan)
        frame[rows] = wood.video.values[k, rows]
        frame[rng.random((40, 56)) < 0.02] = np.nan
        model.partial_fit(frame)
        maps = np.concatenate([model.coefficients_, model.concentrations_, model.scores_], axis=-1)
        valid = ~np.isnan(maps[..., 0])
        counts = valid.sum(axis=(1, 2))
        common = valid[counts >= np.median(counts) / 2].all(axis=0)
        areas = [own & common if (own & common).any() else own for own in valid]
        expected = [
            part[area].mean(axis=0, dtype=float) for part, area in zip(maps, areas, strict=True)
        ]
        assert_allclose(model.trends_, expected, atol=1e-6)


@pytest.mark.usefixtures("one_thread")
def test_a_late_frame_and_its_trends_take_no_more_memory_than_an_early_one(wood):
    model, peaks = new_model(wood), []
    for k in range(60):
        frame = wood.video.values[k % 3].copy()
        frame[5 + k // 2, 20 + k % 2] = np.nan  # the common area shrinks with every frame
        tracemalloc.start()
        assert len(model.partial_fit(frame).trends_) == k + 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.median(peaks[-10:]) < 1.1 * np.median(peaks[5:15])


@pytest.mark.parametrize("motion", [None, "passthrough"])
def test_a_band_that_is_flagged_bad_affects_no_map(wood, motion):
    video = wood.video[:3].assign_coords(good_band=("band", np.arange(40) != 9))
    clean, spoiled = (new_model(wood, motion).fit(x) for x in (video, video.where(video.good_band)))
    assert np.isfinite(spoiled.trends_).all()
    assert_array_equal(spoiled.maps_, clean.maps_)
    assert_array_equal(spoiled.transform(video), clean.maps_)


@pytest.mark.parametrize("motion", [None, "passthrough"])
def test_plain_data_rebuild_the_model(wood, motion, rebuilt):
    model = new_model(wood, motion).fit(wood.video[:3])
    twin = rebuilt(model)
    assert twin.transform(wood.video[4]).identical(model.transform(wood.video[4]))
    for fitted in (model, twin):
        fitted.partial_fit(wood.video[3])
    assert twin.trends_.identical(model.trends_)
    assert twin.reconstruct(1).identical(model.reconstruct(1))
