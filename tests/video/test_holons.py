import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

from skhyper import IDLEMotionCompensator
from skhyper.datasets import make_video

CORNERS = np.array([(12, 14), (40, 56)])
SIDE = 22


def scene(steps, *, contrast=6.0, back=1.0, front=1.0, seed=0):
    """Two squares that take `steps` (2, 2) a frame over a still background; frame 0 has labels."""
    rng = np.random.default_rng(seed)

    def texture(*shape):
        values = gaussian_filter(rng.normal(size=(*shape, 5)), (1.2, 1.2, 0))
        return values / values.std()

    video = np.repeat(back * texture(80, 96)[None], 4, axis=0)
    labels = np.zeros((4, 80, 96), int)
    for label, (corner, step) in enumerate(zip(CORNERS, np.array(steps), strict=True), 1):
        square = front * texture(SIDE, SIDE) + contrast * rng.choice([-1, 1], 5)
        for k in range(4):
            top, left = corner + k * step
            video[k, top : top + SIDE, left : left + SIDE] = square
            labels[k, top : top + SIDE, left : left + SIDE] = label
    return video + rng.normal(0, 0.05, video.shape), labels


@pytest.mark.parametrize("method", ["spectral", "horn-schunck"])
@pytest.mark.parametrize(("back", "front"), [(1, 1), (0, 1), (0, 0)])
def test_each_holon_has_its_own_motion(method, back, front):
    steps = [(1, 7), (3, -6)]
    video, labels = scene(steps, back=back, front=front)
    idle = IDLEMotionCompensator(0, holons=10 * labels[0], method=method).fit(video)
    truth = 3 * np.array([(0, 0), *steps])[labels[0]]
    error = np.linalg.norm(idle.flow_[3] - truth, axis=-1)
    for label in range(3):
        assert error[(labels[0] == label) & ~idle.lost_[3]].mean() < 0.3
    assert_array_equal(idle.holons_, 10 * labels[0])


def test_what_a_holon_covers_is_lost():
    video, labels = scene([(5, 5), (-2, -5)])
    idle = IDLEMotionCompensator(0, holons=labels[0])
    morphed = idle.fit_transform(video)
    covered = (labels[0] == 0) & (labels[3] > 0)
    covered[:] |= (labels[0] == 1) & np.roll(labels[3] == 2, (-15, -15), axis=(0, 1))
    assert idle.lost_[3][covered].mean() > 0.98
    assert idle.lost_[3][1:-1, 1:-1][~covered[1:-1, 1:-1]].mean() < 0.04
    assert np.nanmean(np.abs(morphed[3] - video[0])) < 0.1


@pytest.mark.parametrize(
    ("contrast", "steps"), [(6, [(1, 7), (3, -6)]), (0, [(1, 1), (0, -1)]), (6, [(0, 1), (1, 0)])]
)
def test_auto_finds_objects_by_their_spectra_or_their_motion(contrast, steps):
    video, labels = scene(steps, contrast=contrast)
    found = IDLEMotionCompensator(0, holons="auto").fit(video).holons_
    assert found.max() == 2
    numbers = np.array([0, *found[*(CORNERS + SIDE // 2).T]])
    assert np.mean(found == numbers[labels[0]]) > 0.97


def test_auto_leaves_together_what_moves_together():
    video, labels = scene([(0, 0), (2, -2)])
    found = IDLEMotionCompensator(0, holons="auto").fit(video).holons_
    assert np.mean(found == (labels[0] == 2)) > 0.99
    wood = make_video(4, random_state=0)
    idle = IDLEMotionCompensator(holons="auto").fit(wood.video)
    assert not idle.holons_.any()
    assert_allclose(idle.flow_, IDLEMotionCompensator().fit(wood.video).flow_)


def test_a_speck_moves_with_its_surroundings():
    video, labels = scene([(1, 2), (0, 0)])
    labels[0, 22, 24] = 7
    flow = IDLEMotionCompensator(0, holons=labels[0]).fit(video).flow_
    assert_allclose(flow[3, 22, 24], [3, 6], atol=0.1)


def test_a_holon_that_is_gone_is_reported():
    video, labels = scene([(0, 0), (0, 0)])
    video[2, 35:, 50:] = np.nan
    with pytest.warns(UserWarning, match=r"\(2\) share too little texture"):
        idle = IDLEMotionCompensator(0, holons=labels[0]).fit(video)
    assert_array_equal(np.isnan(idle.flow_[2, ..., 0]), labels[0] == 2)
    assert idle.lost_[2][labels[0] == 2].all()


def test_auto_finds_a_plain_object_on_a_plain_table():
    video = np.zeros((2, 60, 70, 4))
    video[1, 20:40, 20:45] = video[0, 23:43, 25:50] = [1, 2, 3, 1]
    idle = IDLEMotionCompensator(holons="auto").fit(video)
    assert_array_equal(idle.holons_, video[1, ..., 0])
    assert_allclose(idle.flow_[0], video[1, ..., :1] * [3, 5], atol=0.3)


def test_plain_objects_on_a_table_of_zeros_are_followed_by_their_outlines():
    video = np.zeros((2, 60, 70, 4))
    video[1, 10:25, 10:30] = video[0, 12:27, 13:33] = [1, 2, 3, 1]
    video[1, 35:50, 35:55] = video[0, 37:52, 38:58] = [3, 1, 1, 2]
    flow = IDLEMotionCompensator().fit(video).flow_[0]
    assert np.abs(flow[video[1, ..., 0] > 0] - [2, 3]).max() < 0.3


def test_auto_finds_objects_inside_a_border_fill():
    video, labels = scene([(1, 7), (3, -6)])
    video[:, :3] = video[:, -3:] = video[:, :, :3] = video[:, :, -3:] = 65535
    found = IDLEMotionCompensator(0, holons="auto").fit(video).holons_
    numbers = np.array([0, *found[*(CORNERS + SIDE // 2).T]])
    assert np.mean(found == numbers[labels[0]]) > 0.97
