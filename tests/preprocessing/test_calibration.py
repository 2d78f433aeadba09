import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file
from sklearn.pipeline import make_pipeline

import skhyper as sh

RNG = np.random.default_rng(0)
RAW = RNG.integers(200, 900, (5, 4, 3), np.uint16)
WHITE = RNG.uniform(1000, 1200, (5, 4, 3))


def test_unsigned_counts_do_not_wrap_and_nothing_is_clipped():
    raw = np.array([[90, 600, 1300]], np.uint16)
    out = sh.ReflectanceCalibrator(np.uint16([1100] * 3), np.uint16([100] * 3)).fit_transform(raw)
    assert_array_equal(out, np.float32([[-0.01, 0.5, 1.2]]))
    assert raw.tolist() == [[90, 600, 1300]]


@pytest.mark.parametrize(
    ("white", "per", "used", "applied"),
    [
        (WHITE, "auto", WHITE, "pixel"),
        (WHITE, "pixel", WHITE, "pixel"),
        (WHITE, "column", WHITE.mean(axis=0), "column"),
        (WHITE, "band", WHITE.mean(axis=(0, 1)), "band"),
        (WHITE[:3], "auto", WHITE[:3].mean(axis=0), "column"),
        (WHITE[0], "auto", WHITE[0], "column"),
        (WHITE[0, 0], "auto", WHITE[0, 0], "band"),
        (WHITE[:1, :1], "auto", WHITE[0, 0], "band"),
        (1100, "auto", 1100, "band"),
    ],
)
def test_each_reference_shape_on_image_video_table_and_dask(white, per, used, applied):
    step = sh.ReflectanceCalibrator(white, 100, white_reflectance=0.99, per=per)
    expected = 0.99 * (RAW - 100.0) / (used - 100)
    assert_allclose(step.fit_transform(RAW), expected, rtol=1e-6)
    assert step.per_ == applied
    assert_allclose(step.transform(np.array([RAW, RAW]))[1], expected, rtol=1e-6)
    assert_allclose(step.transform(sh.as_spectra(RAW).chunk(row=2, col=3)), expected, rtol=1e-6)
    table = sh.labeled_pixels(RAW, RAW[..., 0] % 3)[0][::-1]
    for pixels in (table, table.chunk(pixel=4)):
        assert_allclose(step.fit_transform(pixels), expected[table.row, table.col], rtol=1e-6)


def test_references_with_other_line_counts_are_averaged():
    white, dark = (
        np.ones((1, 2, 3)) * np.reshape(v, (-1, 1, 1)) for v in ([1000, 1100, 1200], [90, 110])
    )
    out = sh.ReflectanceCalibrator(white, dark).fit_transform(np.full((5, 2, 3), 600))
    assert_array_equal(out, np.full((5, 2, 3), 0.5))


@pytest.mark.parametrize("dead", [100, 90, np.nan])
def test_a_dead_element_is_filled_from_its_neighbors(dead):
    white = np.full((1, 2, 3), 1100.0)
    white[0, 0, 2] = dead
    step = sh.ReflectanceCalibrator(white, np.full((1, 2, 3), 100))
    with pytest.warns(UserWarning, match="^1 detector elements are dead.*band 2") as caught:
        out = step.fit_transform(np.full((2, 2, 3), 600))
    assert len(caught) == 1
    assert_array_equal(out, np.full((2, 2, 3), 0.5))
    assert np.argwhere(step.dead_elements_).tolist() == [[0, 0, 2]]


def test_the_counts_of_dead_elements_are_not_used():
    with pytest.warns(UserWarning, match="^2 detector elements"):
        out = sh.ReflectanceCalibrator([10, 0, 0, 10]).fit_transform([[2, 0, 999, 8]])
    assert_allclose(out, [[0.2, 0.4, 0.6, 0.8]])


@pytest.mark.parametrize(
    ("dtype", "white", "top", "attrs", "options"),
    [
        ("u2", 3000, 4095, {}, {}),
        ("f4", 3000, 16383, {}, {}),
        ("u2", 3000, 65535, {}, {}),
        ("u1", 200, 255, {}, {}),
        ("u2", 3000, 8190, {"ceiling": 8190, "bit_depth": 12}, {}),
        ("u2", 800, 4095, {"bit_depth": 12}, {}),
        ("u2", 3000, 3900, {}, {"saturation": 3900}),
    ],
)
def test_saturated_values_are_missing_and_counted(dtype, white, top, attrs, options):
    scan = sh.as_spectra(np.full((4, 3, 5), white // 2, dtype)).assign_attrs(attrs)
    step = sh.ReflectanceCalibrator(white, **options).fit(scan)  # a scan with none
    scan[1, 2, 1:3] = scan[3, 0, 4] = top
    expected = np.where(scan == top, np.nan, 0.5)
    with pytest.warns(sh.SkhyperWarning, match="^3 values of X are saturated"):
        assert_allclose(step.transform(scan), expected)
    model = sh.compile_pipeline(make_pipeline(step, sh.SavGol(3, 1)).fit(scan[:1]))
    with pytest.warns(sh.SkhyperWarning, match="^3 values of X are saturated"):
        assert np.isnan(model.transform(scan)).any("band").sum() == 2
    assert_allclose(step.set_params(saturation=None).fit_transform(scan), scan / white, rtol=1e-6)


def test_a_count_of_4095_is_no_ceiling_where_others_exceed_it():
    scan = np.full((2, 2, 3), 2000, "u2")
    scan[0, 0, 0], scan[1, 1] = 4095, [4095, 9000, 10]
    assert_allclose(sh.ReflectanceCalibrator(3000).fit_transform(scan), scan / 3000, rtol=1e-6)
    step = sh.ReflectanceCalibrator(3000).fit(scan[:1, 1:])
    assert_allclose(step.transform(scan[1]), scan[1] / 3000, rtol=1e-6)


def test_a_saturated_white_is_dead_and_a_spike_is_left_out():
    white, scan = np.full((20, 2, 4), 3000, "u2"), np.full((3, 2, 4), 1500, "u2")
    white[:, 0, 1] = scan[:, 0, 1] = white[7, 1, 2] = 4095
    with pytest.warns(sh.SkhyperWarning, match="^1 detector.*white is saturated") as caught:
        assert_allclose(sh.ReflectanceCalibrator(white).fit_transform(scan), 0.5)
    assert len(caught) == 1
    with pytest.raises(ValueError, match="saturated throughout"):
        sh.ReflectanceCalibrator(np.full_like(white, 4095)).fit(scan)


@pytest.mark.parametrize("form", ["lines", "one frame", "number"])
def test_a_white_within_the_noise_of_dark_is_dead(form):
    rng = np.random.default_rng(0)
    dark, white = rng.normal(100, 2, (30, 40, 9)), rng.normal(1100, 2, (30, 40, 9))
    white[:, 1, 4] -= 999
    dark = {"lines": dark, "one frame": dark[0], "number": 100}[form]
    step = sh.ReflectanceCalibrator(white, dark)
    with pytest.warns(sh.SkhyperWarning, match="^1 detector.*noise"):
        assert_allclose(step.fit_transform(np.full((6, 40, 9), 600.0)), 0.5, atol=0.01)


def test_a_bad_band_fills_no_dead_element():
    X = sh.as_spectra([[2, 500, 0, 8]]).assign_coords(good_band=("band", [1, 0, 1, 1]))
    with pytest.warns(sh.SkhyperWarning, match="^1 detector"):
        assert sh.ReflectanceCalibrator([10, 10, 0, 10]).fit_transform(X)[0, 2] == pytest.approx(
            0.6
        )


def test_a_specim_scan_calibrates_to_finite_reflectance(data_dir):
    raw, white, dark = (
        netcdf_file(data_dir / f"specim-fx10/{name}.nc", mmap=False).variables[name].data
        for name in ("capture", "white", "black")
    )
    out = sh.ReflectanceCalibrator(white, dark, per="column").fit_transform(raw)
    assert np.isfinite(out).all()
    assert_allclose(out, (raw - dark.mean(axis=0)) / (white - dark).mean(axis=0), atol=1e-6)


def test_references_that_do_not_fit_are_explained():
    for white, options, X, message in [
        (WHITE[:, :3], {}, RAW, "3 columns and X has 4"),
        (WHITE[..., :2], {}, RAW, "2 bands"),
        (WHITE[:2], {"per": "pixel"}, RAW, "5 rows"),
        (WHITE[0], {}, RAW.reshape(-1, 3), "does not say which col"),
        (100, {"dark": 1100}, RAW, "swapped"),
    ]:
        with pytest.raises(ValueError, match=message):
            sh.ReflectanceCalibrator(white, **options).fit(X)
    with pytest.raises(ValueError, match="X has 4 rows"):
        sh.ReflectanceCalibrator(WHITE).fit(RAW).transform(RAW[:4])


def test_a_table_of_crops_of_several_widths_is_refused():
    table = sh.labeled_pixels([RAW, RAW[:, 1:]], [1, 2])[0]
    with pytest.raises(ValueError, match="several widths"):
        sh.ReflectanceCalibrator(WHITE[0]).fit(table)


@pytest.mark.parametrize("name", ["white", "dark"])
def test_a_band_that_a_reference_flags_is_flagged_in_the_result(name):
    scan = sh.as_spectra(np.random.default_rng(0).uniform(200, 900, (3, 4, 5)))
    good = np.arange(5) != 2
    given = {"white": np.full((1, 4, 5), 1000.0), "dark": np.zeros((1, 4, 5))}
    given[name][..., 2] = 7
    given[name] = sh.as_spectra(given[name]).assign_coords(good_band=("band", good))
    model = make_pipeline(sh.ReflectanceCalibrator(**given), sh.SNV()).fit(scan)
    assert_array_equal(model[0].transform(scan).good_band, good)
    assert_allclose(model.transform(scan)[..., good], sh.SNV().fit_transform(scan[..., good]))
