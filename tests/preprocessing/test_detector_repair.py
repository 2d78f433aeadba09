import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file
from sklearn.pipeline import make_pipeline

import skhyper as sh


def belt(seed=0):
    """Return a dark belt with bright squares in random places, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.kron(rng.integers(0, 3, (40, 9)), np.ones((6, 8), int))
    labels = np.array([np.roll(line, row // 6) for row, line in enumerate(labels)])[:, :64]
    spectra = np.array([np.full(24, 0.04), np.linspace(0.4, 0.7, 24), np.linspace(0.6, 0.5, 24)])
    return spectra[labels] + rng.normal(0, 0.002, (*labels.shape, 24)), labels


def through_camera(scan):
    scan = scan.copy()
    scan[:, 10, 5] += 0.3
    scan[:, 40, 0] = 0
    scan[:, 50, 9] = np.nan
    scan[:, [0, 20, 21]] = np.nan
    scan[:, 55] = 0.001
    scan[:, 30] *= 0.92
    scan[:, 45, 12] *= 1.015
    return scan


@pytest.fixture(scope="module")
def repair():
    return sh.DetectorRepair().fit(through_camera(belt()[0]))


def test_faults_are_found_and_repaired_in_another_scan(repair):
    assert np.argwhere(repair.faulty_elements_).tolist() == [[10, 5], [40, 0], [50, 9]]
    assert np.flatnonzero(repair.dead_columns_).tolist() == [0, 20, 21, 55]
    assert repair.stripes_[45, 12] == pytest.approx(0.015, abs=0.004)
    truth = belt(1)[0]
    out, live = repair.transform(through_camera(truth)), ~repair.dead_columns_
    assert_allclose(out[:, live], truth[:, live], atol=0.025)
    assert_allclose(out[:, 30], truth[:, 30], atol=0.003)
    assert_allclose(out[:, 20], (2 * out[:, 19] + out[:, 22]) / 3)
    assert_array_equal(out[:, 0], out[:, 1])


def test_a_sound_camera_is_left_alone_even_where_objects_keep_their_lanes():
    scan = belt()[0]
    scan[:, 24:29] += 0.5
    fitted = sh.DetectorRepair().fit(scan)
    assert not fitted.faulty_elements_.any()
    assert not fitted.dead_columns_.any()
    assert_allclose(fitted.transform(scan), scan, atol=0.003)


def test_an_offset_on_the_empty_belt_is_no_gain_on_bright_objects():
    empty = np.random.default_rng(0).normal(0.04, 0.001, (100, 30, 12))
    empty[:, 7] += 0.004
    bright = np.full((1, 30, 12), 0.6)
    bright[:, 7] += 0.004
    assert_allclose(sh.DetectorRepair().fit(empty).transform(bright), 0.6, atol=0.001)


@pytest.mark.parametrize("with_dead_columns", [True, False])
def test_lines_blocks_files_and_tables_agree(repair, with_dead_columns, tmp_path):
    values, labels = belt(1)
    if not with_dead_columns:
        values[:, 10, 5] += 0.3
        repair = sh.DetectorRepair().fit(values)
    scan = sh.as_spectra(through_camera(values) if with_dead_columns else values)
    whole, compiled = repair.transform(scan), sh.compile_pipeline(repair)
    assert_array_equal(compiled.transform(scan.values[7:8]), whole[7:8])
    assert_array_equal(compiled.transform(scan[7]), whole[7])
    assert_array_equal(repair.transform(scan.chunk(row=50, col=20)), whole)
    sh.write_envi(tmp_path / "scan.hdr", scan)
    assert_array_equal(repair.transform(sh.read_envi(tmp_path / "scan.hdr")), whole)
    X, _ = sh.labeled_pixels(scan, labels * np.isfinite(scan.values).all(axis=2))
    assert_array_equal(repair.transform(X), whole.values[X.row, X.col])


def test_it_learns_inside_a_pipeline_from_the_images_of_a_table():
    counts, labels = belt()
    counts = 100 + 3000 * counts
    counts[:, 10, 5], counts[:, 20] = 3900, 100
    model = make_pipeline(sh.ReflectanceCalibrator(3100, 100), sh.DetectorRepair(), sh.CLDA())
    sound = labels * (np.arange(64) != 20)
    model.fit(*sh.labeled_pixels(counts, sound))
    assert np.argwhere(model[1].faulty_elements_).tolist() == [[10, 5]]
    found, inside = (
        sh.predict_map(model, counts),
        (labels[:, 19:22] == labels[:, 20:21]).all(axis=1),
    )
    assert_array_equal(found[sound > 0], labels[sound > 0])
    inside &= labels[:, 20] > 0
    assert_array_equal(found[inside, 20], labels[inside, 20])
    X, _ = sh.labeled_pixels(counts, labels)
    assert_array_equal(model.predict(X), found[labels > 0])


def test_bad_bands_and_wide_margins_stay_as_they_are():
    scan = belt()[0]
    scan[:, 10, 5] += 0.3
    scan[..., 6], scan[:, :8] = 1e6, np.nan
    scan = sh.as_spectra(scan).assign_coords(good_band=("band", np.arange(24) != 6))
    out = sh.DetectorRepair().fit_transform(scan).values
    assert np.isnan(out[:, :8]).all()
    assert (out[:, 8:, 6] == 1e6).all()
    assert_allclose(out[:, 10, 5], belt()[0][:, 10, 5], atol=0.012)


def test_faults_put_into_a_specim_scan_are_repaired(data_dir):
    capture, white, dark = (
        netcdf_file(data_dir / "specim-fx10" / f"{name}.nc", mmap=False).variables[name].data
        for name in ("capture", "white", "black")
    )
    calibrator, broken = sh.ReflectanceCalibrator(white, dark).fit(capture), capture.copy()
    broken[:, 300, 100] += 400
    broken[:, 600] = dark[:, 600]
    with pytest.warns(sh.SkhyperWarning, match="In 2 lines, stripes cannot be told"):
        repair = sh.DetectorRepair().fit(calibrator.transform(broken))
    assert repair.faulty_elements_[300, 100]
    assert repair.faulty_elements_.sum() < 46  # one in 10,000
    assert np.flatnonzero(repair.dead_columns_).tolist() == [600]  # and not the crack at 807
    out, truth = repair.transform(calibrator.transform(broken)), calibrator.transform(capture)
    assert_allclose(out[..., 50:300], truth[..., 50:300], atol=0.04)


def test_bad_input_is_named(repair):
    scan = belt()[0]
    with pytest.raises(ValueError, match="64 columns, and X has 60"):
        repair.transform(scan[:, :60])
    with pytest.raises(ValueError, match=r"\(1, cols, bands\)"):
        repair.transform(scan[0])
    with pytest.raises(ValueError, match="no valid pixels"):
        sh.DetectorRepair().fit(scan * np.nan)
