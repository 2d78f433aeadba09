"""Symmetric parts and periodic patterns: the right pose, or a refusal."""

import contextlib

import numpy as np
import pytest
from scipy import ndimage

from skhyper import AffineRegistration

Y, X = np.indices((320, 320)) / 2 - 79.75
RADIUS, ANGLE = np.hypot(Y, X), np.arctan2(Y, X)
FIELD = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=Y.shape), 6) * 10
PLATE = (abs(Y) < 35) & (abs(X) < 50)
SYMMETRIC = {
    "plate": PLATE,
    "disc": RADIUS < 55,
    "gear": 48 + 6 * np.sign(np.cos(5 * ANGLE)) > RADIUS,
    "corner": (Y > -20) & (X > 0),
    "weave": np.sin(Y / 4) * np.sin(X / 4),
    "mirrored print": FIELD + FIELD[:, ::-1],
}


def views(part, texture, degrees, mirror=1):
    """Return a fine view of a part, a coarse one that is turned, and the map between them."""
    rng = np.random.default_rng(0)
    grain = ndimage.gaussian_filter(rng.normal(size=Y.shape), 5)
    scene = 0.2 + 0.6 * part * (1 + texture * grain / grain.std())
    images, maps = [], []
    for side, angle, sign in ((150, 0.0, 1), (75, np.radians(degrees), mirror)):
        cos, sin, matrix = np.cos(angle), np.sin(angle), np.eye(3)
        matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) * [1, sign] * 270 / side
        matrix[:2, 2] = 160 + rng.uniform(-6, 6, 2) - matrix[:2, :2].sum(axis=1) * side / 2
        blurred = ndimage.gaussian_filter(scene, 150 / side)
        image = ndimage.affine_transform(blurred, matrix, 0, (side, side), order=1, mode="nearest")
        images.append((image + rng.normal(0, 0.002, image.shape))[..., None])
        maps.append(matrix)
    return images, np.linalg.solve(maps[1], maps[0])


def worst_miss(pair, truth):
    corners = np.array([[40, 40, 110, 110], [40, 110, 40, 110], [1, 1, 1, 1]])
    found = AffineRegistration().fit(pair).matrix_
    return np.abs(np.linalg.solve(found, truth) @ corners - corners).max()


@pytest.mark.parametrize("name", SYMMETRIC)
def test_a_symmetric_part_without_texture_is_refused(name):
    with pytest.raises(ValueError, match=r"(several poses|too small, plain).*give points="):
        AffineRegistration().fit(views(SYMMETRIC[name], 0, 180)[0])


@pytest.mark.parametrize(("name", "degrees"), [("plate", 180), ("gear", 72)])
def test_faint_texture_tells_the_pose_of_a_symmetric_part(name, degrees):
    assert worst_miss(*views(SYMMETRIC[name], 0.02, degrees)) < 0.5


@pytest.mark.parametrize("name", SYMMETRIC)
def test_a_nearly_plain_part_gets_the_right_pose_or_none(name):
    with contextlib.suppress(ValueError):
        assert worst_miss(*views(SYMMETRIC[name], 0.01, 130, mirror=-1)) < 2  # a coarse pixel


def test_one_small_hole_tells_the_pose_of_a_plain_plate():
    assert worst_miss(*views(PLATE & (np.hypot(Y - 15, X - 20) > 4), 0, 180, mirror=-1)) < 0.5


def test_points_give_the_pose_of_a_symmetric_part_without_a_warning():
    pair, truth = views(PLATE, 0, 180)
    marks = np.array([[40, 30], [40, 120], [110, 30], [110, 120]])
    picked = marks @ truth[:2, :2].T + truth[:2, 2]
    for refine in (False, True):
        found = AffineRegistration((marks, picked), refine=refine).fit(pair).matrix_
        assert np.abs(marks @ found[:2, :2].T + found[:2, 2] - picked).max() < 0.1


@pytest.mark.parametrize("fill", [0, 65535])
def test_a_border_fill_is_not_matched_in_place_of_the_scene(fill):
    pair, truth = views(1 + FIELD, 0, 184)
    for image in pair:
        width = len(image) // 12
        image[:width] = image[:, :width] = fill
    assert worst_miss(pair, truth) < 0.5
