import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.quality import video as scenes
from skhyper import IDLEMotionCompensator
from skhyper.datasets import make_video


def error(pair, truth):
    return scenes.flow_error(IDLEMotionCompensator().fit(pair).flow_[0], truth)


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_drying_wood_has_half_the_error_of_dis(noise):
    wood = make_video(2, (100, 150), 100, noise=noise, random_state=21)
    pair, truth = wood.video.values, wood.flow[0]
    assert error(pair, truth) < 0.5 * scenes.dis_error(pair, truth)


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_a_deformed_real_cube_has_half_the_error_of_dis(data_dir, noise):
    pair, truth = scenes.deformed_pair(scenes.salami(data_dir), noise, 21)
    assert error(pair, truth) < 0.5 * scenes.dis_error(pair, truth)


def test_real_three_band_motion_beats_dis(data_dir):
    scene = scenes.rubber_whale(data_dir)
    assert error(*scene) < 0.85 * scenes.dis_error(*scene)


@pytest.mark.parametrize("n_bands", [1, 3, 40])
@pytest.mark.parametrize("turned", [False, True])
def test_stripes_stronger_than_the_texture_are_not_followed(n_bands, turned):
    wood = make_video(2, (64, 96), 40, random_state=0)
    stripes = np.random.default_rng(0).normal(0, 0.1, (64, 1, 40) if turned else (96, 40))
    video = (wood.video.values + stripes)[..., :n_bands]
    video[0, :, 40] = np.nan
    assert error(video, wood.flow[0]) < 0.25


@pytest.mark.parametrize("pattern", [(96, 60), (96, 1), (64, 96, 60)])
def test_the_fixed_pattern_of_a_detector_is_not_followed(pattern):
    wood = make_video(2, random_state=0)
    striped = wood.video.values + np.random.default_rng(0).normal(0, 0.02, pattern)
    assert error(striped, wood.flow[0]) < 0.2


def test_spikes_neither_mislead_nor_raise_an_alarm():
    wood = make_video(2, random_state=0)
    video = wood.video.values
    video[0, 5:8, 5:8], video[:, 20, 30] = -9999, 1000
    assert error(video, wood.flow[0]) < 0.2


def test_a_jump_beyond_the_pyramid_is_found():
    image = make_video(1, (90, 90), 12, random_state=0).video.values[0]
    assert error(np.stack([image[:-24, :-24], image[24:, 24:]]), np.full((66, 66, 2), 24.0)) < 0.05


@pytest.mark.parametrize("fill", [1e20, np.finfo(np.float32).min])
def test_an_undeclared_fill_value_does_not_overflow(fill):
    wood = make_video(2, random_state=0)
    video = wood.video.values
    video[0, :6, :10] = fill
    assert error(video, wood.flow[0]) < 0.1


ROWS, COLS = np.indices((64, 96))
AREAS = {
    "border": (ROWS < 6) | (COLS > 85) | (ROWS + COLS < 30),
    "block": (abs(ROWS - 30) < 8) & (abs(COLS - 40) < 10),
    "dots": np.random.default_rng(0).random(ROWS.shape) < 0.02,
}


@pytest.mark.parametrize("method", ["spectral", "horn-schunck"])
@pytest.mark.parametrize("n_bands", [1, 3, 6])
@pytest.mark.parametrize(
    ("area", "fill"),
    [("border", 0), ("border", 0.7), ("block", 65535), ("block", 0), ("dots", -9999)],
)
def test_an_undeclared_fill_is_as_good_as_missing_for_the_flow_only(method, n_bands, area, fill):
    video = make_video(2, shrinkage=0.04, random_state=0).video.values[..., ::10][..., :n_bands]
    filled, missing = (np.where(AREAS[area][..., None], x, video) for x in (fill, np.nan))
    idle = IDLEMotionCompensator(method=method)
    expected = idle.fit(missing).flow_
    morphed = idle.fit_transform(filled)
    assert np.abs(idle.flow_ - expected).mean() < 0.01
    assert_allclose(morphed[1], filled[1])
    assert np.isfinite(morphed[0, AREAS[area]]).mean() > 0.5
