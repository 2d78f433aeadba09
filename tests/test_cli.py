"""The command, run as an operator runs it."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import rasterio
import scipy.io
import spectral
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA

import skhyper as sh
from skhyper._cli import command

WAVELENGTHS = np.linspace(400, 1000, 12)
NAMES = ["Unclassified", "=1+1", "-Käse"]


def scene(seed=0):
    """Return eight squares of two materials on a dark belt, and their labels."""
    labels = np.zeros((20, 40), np.uint8)
    for k in range(8):
        labels[2 + k // 4 * 10 :, 2 + k % 4 * 10 :][:6, :6] = 1 + (k % 4 == 0)
    spectra = np.array([np.full(12, 0.05), np.linspace(0.3, 0.8, 12), np.linspace(0.8, 0.4, 12)])
    values = spectra[labels] + np.random.default_rng(seed).normal(0, 0.01, (20, 40, 12))
    cube = sh.as_spectra(values.astype(np.float32), wavelengths=WAVELENGTHS)
    return cube, cube.isel(band=0, drop=True).copy(data=labels).assign_attrs(class_names=NAMES)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """A folder with two scans, a stock model and a segmenter."""
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    sh.write_envi("scans/a.hdr", scene(1)[0])
    sh.write_geotiff("scans/b.tif", scene(2)[0])
    X, y = sh.labeled_pixels(*scene())
    sh.save_model("model.skh", model := LDA().fit(X, y), like=X)
    sh.save_model("belt.skh", sh.ObjectSegmenter("brightness", threshold=0.2).fit(scene()[0]))
    return model


def run(line, status=0):
    result = CliRunner().invoke(command, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "Traceback" not in result.output
    return result


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_python_m_writes_each_map_in_its_scans_format(model):
    line = [sys.executable, "-m", "skhyper", "predict", "model.skh", "scans/*", "--out", "maps"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, "", 2)
    envi = spectral.open_image("maps/a.hdr")
    assert_array_equal(envi.read_band(0), sh.predict_map(model, scene(1)[0]))
    assert envi.metadata["class names"][1] == "=1+1"
    with pytest.warns(UserWarning, match="no geotransform"), rasterio.open("maps/b.tif") as tiff:
        assert_array_equal(tiff.read(1), sh.predict_map(model, scene(2)[0]))


def test_help_imports_nothing_heavy():
    code = "import sys, skhyper._cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_other_formats(model):
    cube = scene(3)[0]
    np.save("c.npy", cube.values)
    scipy.io.savemat("d.mat", {"cube": cube.values})
    cube.to_netcdf("e.nc")
    sh.write_envi("f.v2.hdr", cube)
    Path("f.v2.img").rename("f.v2")
    pd.DataFrame(cube.values[3], columns=WAVELENGTHS).to_csv("g.csv", index=False)
    run("predict model.skh c.npy d.mat e.nc f.v2.hdr g.csv --out maps")
    expected = sh.predict_map(model, cube)
    for name in ("c.npy", "d.mat", "e.nc", "f.v2.hdr"):
        assert_array_equal(sh.open_cube(f"maps/{name}"), expected)
    assert_array_equal(pd.read_csv("maps/g.csv")["result"], expected[3])


def test_bad_scans_are_named_and_the_others_go_on():
    cube = scene()[0]
    sh.write_envi("shifted.hdr", cube.assign_coords(wavelength=cube.wavelength + 20))
    sh.write_envi("cut.hdr", cube)
    Path("cut.img").write_bytes(b"123")
    line = "predict model.skh shifted.hdr cut.hdr none*.tif scans/a.hdr --out maps --table"
    errors = run(line, 1).stderr.splitlines()
    assert [error.split()[1] for error in errors] == ["shifted.hdr:", "cut.hdr:", "none*.tif:"]
    assert "wavelengths" in errors[0]
    assert sorted(path.name for path in Path("maps").iterdir()) == ["a.hdr", "a.img", "table.csv"]


def test_nothing_is_overwritten_unasked():
    run("predict model.skh scans/* --out maps --table")
    run("preview scans/a.hdr")
    sh.write_envi("labels.hdr", scene()[1])
    before = contents()
    for line in [
        "predict model.skh scans/* --out maps",
        "predict model.skh scans/* --out other --table maps/table.csv",
        "preview scans/a.hdr",
        "train scans/a.hdr --labels labels.hdr --out model.skh",
    ]:
        assert "--overwrite" in run(line, 1).stderr
    assert contents() == before
    run("predict model.skh scans/* --out maps --table --overwrite")


def test_an_input_is_never_overwritten():
    sh.write_envi("labels.hdr", scene()[1])
    before = contents()
    for line in [
        "predict model.skh scans/a.img --out scans/../scans",
        "predict model.skh scans/b.tif --out scans",
        "preview scans/b.tif --out scans/b.tif",
        "train scans/a.hdr --labels labels.hdr --out labels.img",
    ]:
        assert "one of the inputs" in run(f"{line} --overwrite", 1).stderr
    assert contents() == before


def test_the_second_scan_of_one_name_is_refused(model):
    Path("more").mkdir()
    sh.write_envi("more/A.hdr", scene()[0][::-1])
    result = run("predict model.skh scans/a.hdr more/A.hdr --out maps --overwrite", 1)
    assert "same name" in result.stderr
    assert_array_equal(sh.open_cube("maps/a.hdr"), sh.predict_map(model, scene(1)[0]))


def test_class_shares_and_names_that_stay_text(model):
    shutil.copy("scans/b.tif", "@b.tif")
    run("predict model.skh @b.tif --out maps --table shares.csv")
    (row,) = csv.DictReader(Path("shares.csv").read_text("utf-8-sig").splitlines())
    assert (row["scan"], row["n_pixels"]) == ("'@b.tif", "800")
    assert float(row["share_-Käse"]) == (sh.predict_map(model, scene(2)[0]) == 2).mean()


def test_a_row_for_each_object():
    run("predict model.skh scans/* --out maps --table --objects belt.skh --pixel-size 2 1")
    table = pd.read_csv("maps/table.csv")
    assert table["name"].tolist() == ["'-Käse", "'=1+1", "'=1+1", "'=1+1"] * 4
    assert table["area"].tolist() == [72] * 16
    assert table["scan"].nunique() == 2
    run("predict belt.skh scans/a.hdr --out objects --table")
    assert pd.read_csv("objects/table.csv")["area"].tolist() == [36] * 8
    assert "no ObjectSegmenter" in run("predict belt.skh a --out o --objects model.skh", 1).stderr


def test_measurements_give_means_and_stay_numbers():
    X, y = sh.labeled_pixels(*scene())
    sh.save_model("pls.skh", sh.PLS(2).fit(X, -1.5 * y))
    run("predict pls.skh scans/a.hdr --out maps --table --objects belt.skh")
    assert_allclose(pd.read_csv("maps/table.csv")["mean"], [-3, -1.5, -1.5, -1.5] * 2, atol=0.05)
    run("predict model.skh scans/a.hdr --out proba --table --method predict_proba")
    assert_allclose(pd.read_csv("proba/table.csv")[["mean_1", "mean_2"]].sum(axis=1), 1)


def test_a_refused_model_ends_the_run(model):
    joblib.dump(model, "model.pkl")
    assert "is a pickle" in run("predict model.pkl scans/a.hdr --out maps", 1).stderr
    Path("cut.skh").write_bytes(Path("model.skh").read_bytes()[:999])
    for line in ("predict cut.skh scans/a.hdr --out maps", "info cut.skh"):
        assert "cut short" in run(line, 1).stderr
    assert not Path("maps").exists()
    run("predict model.pkl scans/a.hdr --out maps --allow-pickle")


@pytest.mark.parametrize("options", ["", "--model linear --reject 0.01"])
def test_train_pairs_labels_by_name_and_prints_the_report(options):
    labels = scene()[1]
    sh.write_envi("scans/a-b.hdr", scene(3)[0][:, ::-1])
    sh.write_envi("a_labels.hdr", labels)
    sh.write_envi("a-b_labels.hdr", labels[:, ::-1])
    result = run(f"train scans/a.hdr scans/a-b.hdr --labels *_labels.hdr --out new.skh {options}")
    assert "whole images" in result.stdout
    assert "=1+1" in result.stdout
    found = sh.predict_map(sh.load_model("new.skh"), scene(4)[0])
    assert (found == labels).values[labels.values > 0].mean() > 0.9
    assert ("unknown" in found.attrs) == bool(options)
    unclear = "train scans/a.hdr scans/b.tif --labels a_labels.hdr --out other.skh"
    assert "unclear which" in run(unclear, 1).stderr


def test_labels_go_to_the_cubes_that_they_are_numbered_like():
    for number, seed in (("10", 1), ("2", 2)):
        cube, labels = scene(seed)
        sh.write_envi(f"day{number}_scan.hdr", cube)
        sh.write_envi(f"mask{number}.hdr", labels)
    said = run("train day*.hdr --labels mask*.hdr --out new.skh --model linear").stderr
    assert "day2_scan.hdr is labeled by mask2.hdr" in said
    assert "day10_scan.hdr is labeled by mask10.hdr" in said
    expanded = "train day*.hdr --labels mask10.hdr mask2.hdr --out other.skh"
    assert "in quotes" in run(expanded, 1).stderr


def test_train_on_measurements():
    labels = scene()[1]
    sh.write_envi("fat.hdr", labels.where(labels > 0).drop_attrs() * 1.5)
    assert "rmse" in run("train scans/a.hdr --labels fat.hdr --out new.skh").stdout
    assert isinstance(sh.load_model("new.skh"), sh.PLS)


def test_info_and_preview():
    sh.write_envi("labels.hdr", scene()[1])
    lines = run("info scans/a.hdr labels.hdr model.skh").stdout
    assert lines.count("12, from 400 to 1000 nm") == lines.count("1 =1+1, 2 -Käse") == 2
    assert "row 20, col 40, band 12" in lines
    for name in ("scans/a.hdr", "labels.hdr"):
        run(f"preview {name} --out new/picture.png --overwrite")
        assert np.ptp(matplotlib.image.imread("new/picture.png")[..., :3], axis=2).mean() > 0.03


def test_real_tiles_from_labels_to_placed_maps(data_dir):
    for kind in ("images", "labels"):
        shutil.copytree(data_dir / "enmap-potsdam" / kind, kind)
    run("train images/*_96_*.tif --labels labels/*_96_*.tif --out new.skh --model linear")
    run("predict new.skh images/*_128_0.tif --out maps")
    (name,) = (path.name for path in Path("maps").glob("*.tif"))
    with rasterio.open(f"maps/{name}") as ours, rasterio.open(f"images/{name}") as scan:
        assert (ours.crs, ours.transform) == (scan.crs, scan.transform)
        expected = sh.predict_map(sh.load_model("new.skh"), sh.open_cube(f"images/{name}"))
        assert_array_equal(ours.read(1), expected)


def test_a_scan_after_the_table_option_is_not_replaced():
    for name in ("g.csv", "h.csv"):
        pd.DataFrame(scene()[0].values[3], columns=WAVELENGTHS).to_csv(name, index=False)
    before = contents()
    refused = run("predict model.skh --out maps --overwrite --table g.csv h.csv", 2)
    assert "no table of this command" in refused.stderr
    assert contents() == before
    for name in ("g.csv", "h.csv"):
        run(f"predict model.skh {name} --out maps --overwrite --table shares.csv")
    assert pd.read_csv("shares.csv")["scan"].tolist() == ["h.csv"]


def test_a_library_gets_one_row_for_each_spectrum_with_its_class_name():
    sh.save_model("new.skh", sh.RejectUnknown(sh.CLDA()).fit(*sh.labeled_pixels(*scene())))
    spectra = scene()[0].values[3, [12, 2, 0, 0]]
    spectra[3] = np.nan
    pd.DataFrame(spectra, pd.Index(list("abcd"), name="name"), WAVELENGTHS).to_csv("g.csv")
    run("predict new.skh g.csv --out maps")
    found = pd.read_csv("maps/g.csv", index_col="name")["result_name"].fillna("")
    assert found.to_dict() == {"a": "'=1+1", "b": "'-Käse", "c": "Unknown", "d": ""}
    run("predict new.skh g.csv --out proba --method predict_proba")
    found = pd.read_csv("proba/g.csv", index_col="name")[["result_1", "result_2"]]
    assert_allclose(found.loc[["a", "b"]], np.eye(2), atol=1e-6)


def test_maps_of_text_classes_open_again_with_their_names():
    X, y = sh.labeled_pixels(*scene())
    model = sh.RejectUnknown(sh.CLDA()).fit(X, np.array(["", "nut", "shell"])[y])
    sh.save_model("text.skh", model)
    cube = scene(1)[0]
    scipy.io.savemat("d.mat", {"cube": cube.values})
    cube.to_netcdf("e.nc")
    run("predict text.skh scans/a.hdr d.mat e.nc --out maps")
    expected = np.char.replace(model.predict(cube).values.astype(str), "unknown", "Unknown")
    for found in map(sh.open_cube, ("maps/a.hdr", "maps/e.nc")):
        assert_array_equal(np.array(found.class_names)[found], expected)
        assert found.class_colors[found.unknown] == "#ff00ff"
    stored = scipy.io.loadmat("maps/d.mat", squeeze_me=True)
    assert_array_equal(stored["class_names"][stored["map"]], expected)


def test_mistaken_options_are_named_once():
    assert "names the folder" in run("predict model.skh scans/a.hdr --out belt.skh", 1).stderr
    line = "predict model.skh scans/a.hdr --out maps --table --pixel-size 1 2"
    assert "add --objects" in run(line, 1).stderr
    sh.write_envi("labels.hdr", scene()[1].clip(0, 1))
    line = "train scans/a.hdr --labels labels.hdr --out new.skh --model linear"
    assert run(line, 1).stderr.count("two classes or more") == 1
    assert "--reject" in run(f"{line} --reject 0.7", 2).stderr
