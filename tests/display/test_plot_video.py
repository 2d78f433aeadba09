import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from skhyper.datasets import make_video
from skhyper.display import FixedEnvelopes, plot_video


@pytest.fixture(scope="module")
def video():
    return make_video(8, (12, 16), 10, random_state=0).video


def drawn(X, *mapping, **options):
    ax = plot_video(X, *mapping, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


def test_frames_share_their_colors(video):
    picture = drawn(video, frames=[0, -1, 0]).images[0].get_array()[-12:]
    assert_array_equal(picture[:, :16], picture[:, -16:])
    assert np.abs(picture[:, :16, :3].mean() - picture[:, 17:33, :3].mean()) > 30
    assert not picture[:, 16, 3].any()


def test_a_fitted_mapping_is_used_as_it_is(video):
    mapping = FixedEnvelopes().fit(video)
    rgb = mapping.transform(video)
    for X in ((video.chunk(), mapping), (rgb,), ((255 * rgb).round().astype(np.uint8),)):
        picture = drawn(*X, frames=[2]).images[0].get_array()
        assert_allclose(picture[-12:, :, :3], 255 * rgb[2], atol=0.6)


def test_maps_get_a_color_bar_and_titles_stay_text(video):
    maps = video.isel(band=3).rename("Water").assign_coords(frame=[f"${k}^$" for k in range(8)])
    ax = drawn(maps)
    assert ax.images[0].colorbar.ax.get_ylabel() == "Water"
    assert ax.texts[-1].get_text() == "Frame $7^$"
    assert len(drawn(maps.values).texts) == 6


def test_maps_take_a_mapping(video):
    picture = drawn(video.values[..., 3], FixedEnvelopes(), frames=[0]).images[0].get_array()
    assert np.ptp(picture[-12:, :, :3], axis=2).max() == 0 < np.ptp(picture[-12:, :, 0])


def test_bad_input_is_named(video):
    with pytest.raises(ValueError, match="plot_image for one frame"):
        drawn(video[0])
    with pytest.raises(ValueError, match=r"frames=\[8\] is invalid"):
        drawn(video, frames=[8])


def test_times_need_no_index_and_lose_their_rounding_error(video):
    timed = video.assign_coords(frame=0.1 * np.arange(8)).drop_indexes("frame")
    assert drawn(timed, frames=[3]).texts[0].get_text() == "Frame 0.3"
