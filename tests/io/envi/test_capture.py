import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import netcdf_file

import skhyper as sh

SPECIM = {"leaf.raw": 600, "WHITEREF_leaf.raw": 1100, "DARKREF_leaf.raw": 100}
HEADWALL = {"raw_0": 600, "whiteReference": 1100, "darkReference": 100}


def record(folder, counts, lines=None):
    folder.mkdir(exist_ok=True)
    for name, count in counts.items():
        sh.write_envi(
            folder / name, np.full((2 if "ref" in name.lower() else 5, 4, 3), count, "u2")
        )
        with open((folder / name).with_suffix(".hdr"), "a") as header:
            header.write((lines or {}).get(name, ""))
    return folder


def reflectance(folder, **options):
    capture = sh.read_capture(folder, **options)
    return sh.ReflectanceCalibrator(capture.white, capture.dark).fit_transform(capture.raw)


def test_specim_folder(tmp_path):
    record(tmp_path / "capture", SPECIM | {"REFLECTANCE_leaf.dat": 1})
    (tmp_path / "capture" / "._WHITEREF_leaf.hdr").write_bytes(b"\0\5")
    for path in (tmp_path, tmp_path / "capture", tmp_path / "capture" / "leaf.raw"):
        assert_allclose(reflectance(path), np.full((5, 4, 3), 0.5))
    assert reflectance(tmp_path, chunks=3).chunks[0] == (3, 2)


def test_headwall_folder_with_processed_images(tmp_path):
    record(tmp_path, HEADWALL | {"raw_0_rd": 1, "gtMap": 1})
    assert_allclose(reflectance(tmp_path), 0.5)


def test_a_reflectance_is_no_reference(tmp_path):
    record(tmp_path, {"raw": 550, "whiteReference": 1100, "dark_reflectance": 1})
    with pytest.warns(UserWarning, match="no dark reference"):
        assert_allclose(reflectance(tmp_path), 0.5)


def test_real_specim_scan(data_dir, tmp_path):
    files = {"capture": "crust.raw", "white": "WHITEREF_crust.raw", "black": "DARKREF_crust.raw"}
    counts = {}
    for name, target in files.items():
        with netcdf_file(data_dir / "specim-fx10" / f"{name}.nc", mmap=False) as file:
            counts[name] = file.variables[name].data
        sh.write_envi(tmp_path / target, counts[name])
    expected = sh.ReflectanceCalibrator(counts["white"], counts["black"], per="column")
    assert_allclose(reflectance(tmp_path), expected.fit_transform(counts["capture"]))


def test_real_headwall_references(data_dir, tmp_path):
    for role in ("white", "dark"):
        for suffix in (".hdr", ".bin"):
            source = data_dir / "envi" / f"headwall_mvx_{role}{suffix}"
            shutil.copy(source, tmp_path / f"{role}Reference{suffix}")
    white, dark = (sh.read_envi(tmp_path / f"{role}Reference.hdr") for role in ("white", "dark"))
    sh.write_envi(tmp_path / "data", dark.copy(data=(white.values + dark.values) / 2))
    with pytest.warns(UserWarning, match="dead"):  # the lamp is dark beyond 800 nm
        assert_allclose(reflectance(tmp_path)[..., :200], 0.5, atol=1e-4)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tint = {}", 0.25),
        (";Exposure (ms) = {}.0", 0.25),
        ("tint1 = 5\nvimg1 = {{1, 1}}\ntint2 = {}\nvimg2 = {{2, 3}}", [0.5, 0.25, 0.25]),
    ],
)
def test_white_is_brought_to_the_exposure_of_the_scan(tmp_path, line, expected):
    record(tmp_path, HEADWALL, {"raw_0": line.format(20), "whiteReference": line.format(10)})
    with pytest.warns(UserWarning, match="2 times as long"):
        assert_allclose(reflectance(tmp_path)[0, 0], expected)


def test_white_has_its_own_dark(tmp_path):
    record(tmp_path, SPECIM | {"WHITEDARKREF_leaf.raw": 600})
    assert_allclose(reflectance(tmp_path), 1)


def save(folder, name, values, **attrs):
    sh.write_envi(folder / f"{name}.raw", sh.as_spectra(np.uint16(values)).assign_attrs(attrs))


def lines(*levels):
    return np.ones((1, 4, 3)) * np.reshape(levels, (-1, 1, 1))


def test_references_with_the_lines_of_the_scan_are_averaged(tmp_path):
    save(tmp_path, "leaf", lines(600, 600))
    save(tmp_path, "WHITEREF_leaf", lines(1000, 1200))
    save(tmp_path, "DARKREF_leaf", lines(90, 110))
    assert_allclose(reflectance(tmp_path), 0.5)
    raw, white, dark = (image[:, 1:] for image in sh.read_capture(tmp_path))
    assert_allclose(sh.ReflectanceCalibrator(white, dark).fit_transform(raw), 0.5)


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize("own_dark", [False, True])
def test_the_dark_lines_at_the_end_of_a_scan(tmp_path, own_dark, chunks):
    save(tmp_path, "leaf", lines(600, 600, 600, 99, 101), autodarkstartline=3)
    white = lines(1150, 1150, 150) if own_dark else lines(1100)
    save(tmp_path, "WHITEREF_leaf", white, autodarkstartline=2)
    assert_allclose(reflectance(tmp_path, chunks=chunks), lines(0.5, 0.5, 0.5))


@pytest.mark.parametrize(("ceiling", "options"), [(4095, {}), (4000, {"saturation": 4000})])
def test_saturation_is_found_before_the_white_is_rescaled(tmp_path, ceiling, options):
    scan, white = lines(3100, 3100), lines(3100, 3100)
    scan[0, 0, 0] = white[:, 1, 1] = ceiling
    save(tmp_path, "leaf", scan, tint=20)
    save(tmp_path, "WHITEREF_leaf", white, tint=10)
    save(tmp_path, "DARKREF_leaf", lines(100))
    with pytest.warns(sh.SkhyperWarning) as caught:
        out = reflectance(tmp_path, **options)
    assert_allclose(out, np.where(scan == ceiling, np.nan, 0.5))
    assert sum("saturated" in str(warning.message) for warning in caught) == 2


def test_each_scan_gets_its_own_references(tmp_path):
    record(tmp_path, SPECIM | {"bark.raw": 600, "WHITEREF_bark.raw": 1200})
    with pytest.raises(ValueError, match=r"2 scans \(bark\.hdr, leaf\.hdr\)"):
        sh.read_capture(tmp_path)
    with pytest.warns(UserWarning, match="no dark reference"):
        assert_allclose(reflectance(tmp_path / "bark.hdr"), 0.5)


def test_incomplete_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="no ENVI scan"):
        sh.read_capture(tmp_path)
    with pytest.raises(FileNotFoundError, match="no white reference"):
        sh.read_capture(record(tmp_path, {"raw": 1}))
    sh.write_envi(tmp_path / "whiteReference", np.ones((1, 2, 3)))
    with pytest.raises(ValueError, match="binning"):
        sh.read_capture(tmp_path)
    with pytest.raises(ValueError, match="several white references"):
        sh.read_capture(record(tmp_path, {"whiteReference_2": 1}))
