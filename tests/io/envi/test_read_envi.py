import contextlib
import csv
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import psutil
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from spectral.io import envi as spy

import skhyper as sh
from skhyper.io import read_envi

BASE = """ENVI
samples = 2
lines = 2
bands = 3
header offset = 0
data type = 12
interleave = bil
byte order = 0
"""
BYTES = np.arange(12, dtype="<u2").tobytes()
VALUES = [[[0, 2, 4], [1, 3, 5]], [[6, 8, 10], [7, 9, 11]]]


def pair(folder, header=BASE, binary=BYTES, names=("x.hdr", "x.img")):
    (folder / names[0]).write_bytes(header if isinstance(header, bytes) else header.encode())
    (folder / names[1]).write_bytes(binary)
    return folder / names[0]


def saved(folder, cube, metadata=None, **options):
    spy.save_image(str(folder / "x.hdr"), cube, metadata=metadata or {}, force=True, **options)
    return folder / "x.hdr"


def index(data_dir, paired):
    with open(data_dir / "envi_index.csv", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if bool(row["binary"]) == paired]


def assert_wavelengths(X, row):
    if int(row["n_wavelengths"]):
        ends = np.array([float(row["first_wavelength"]), float(row["last_wavelength"])])
        expected = ends * (1000 if ends.max() < 100 else 1)
        np.testing.assert_allclose(X.wavelength.values[[0, -1]], expected)


def test_real_pairs_give_their_sums_and_probes(data_dir):
    rows = index(data_dir, paired=True)
    assert len(rows) == 18
    for row in rows:
        lines, samples, bands = (int(row[key]) for key in ("lines", "samples", "bands"))
        for name in (row["file"], row["binary"]):
            X = read_envi(data_dir / name, mask_and_scale=False)
            cube = X.values.reshape(lines, samples, bands)
            assert X.dtype == cube.dtype == row["dtype"]
            assert np.nansum(cube, dtype=float) == pytest.approx(float(row["sum_float64"]), 1e-12)
            assert cube[lines // 2, samples // 3, bands // 2] == float(row["probe_value"])
            assert_wavelengths(X, row)


def test_real_lone_headers_parse_or_name_their_fault(data_dir, tmp_path):
    rows = index(data_dir, paired=False)
    assert len(rows) == 25
    expected = {
        "worldview3_template": pytest.raises(ValueError, match="16 wavelengths for 8 bands"),
        "cubert_pansharpened": pytest.raises(ValueError, match=r"0 to 998.*pass units="),
    }
    for row in rows:
        header = data_dir / row["file"]
        with pytest.raises(FileNotFoundError, match="is absent"):
            read_envi(header)
        size = int(row["lines"]) * int(row["samples"]) * int(row["bands"])
        with open(tmp_path / header.stem, "wb") as sparse:
            sparse.truncate(size * np.dtype(row["dtype"]).itemsize + int(row["header_offset"]))
        with expected.get(header.stem, contextlib.nullcontext()):
            X = read_envi(shutil.copy(header, tmp_path))
            assert X.size == size
            assert_wavelengths(X, row)
        (tmp_path / header.stem).unlink()


def test_real_library_and_label_map(data_dir):
    library = read_envi(data_dir / "envi/library_vegetation.sli")
    assert library.sizes == {"pixel": 2, "band": 2151}
    assert library["name"].values.tolist() == ["veg_stressed", "veg_vital"]
    labels = read_envi(data_dir / "envi/avirisng_classification.hdr")
    assert (labels.dims, labels.values.dtype) == (("row", "col"), np.uint16)
    assert labels.class_names[:2] == ["No data", "Azurite WS316 s06av95a=a"]
    assert labels.class_colors[:2] == ["#000000", "#ff0000"]


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
@pytest.mark.parametrize("byteorder", [0, 1])
def test_every_type_that_spy_writes(tmp_path, interleave, byteorder):
    for dtype in ["u1", "i2", "i4", "f4", "f8", "c8", "c16", "u2", "u4", "i8", "u8"]:
        cube = np.arange(60).reshape(3, 4, 5).astype(dtype)
        X = read_envi(saved(tmp_path, cube, interleave=interleave, byteorder=byteorder))
        assert X.dims == ("row", "col", "band")
        assert_array_equal(X.values, cube, strict=True)


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
@pytest.mark.parametrize("scale", [1, 4])
def test_indexing_agrees_with_the_loaded_array(tmp_path, interleave, scale):
    cube = np.random.default_rng(0).integers(-4, 9, (60, 70, 80), dtype="int16")
    metadata = {"reflectance scale factor": 4, "data ignore value": -3} if scale > 1 else {}
    X = read_envi(saved(tmp_path, cube, metadata, interleave=interleave))
    loaded = X.copy(data=np.where(cube == -3, np.nan, cube / 4) if metadata else cube)
    points = X[:3, 0, 0].copy(data=[5, 1, 5]).rename(row="point")
    for key in [
        np.s_[:],
        np.s_[5:50],
        np.s_[::-1, 3:, ::2],
        np.s_[1, 2, 3],
        np.s_[4:4],
        np.s_[..., 7],
        np.s_[[3, 1], :, [9, 0, 4]],
        np.s_[points, points],
    ]:
        assert_array_equal(X[key].values, loaded[key].values)
        assert X[key].values.dtype == X.dtype
    assert_array_equal(X.T.values, loaded.values.T)


@pytest.mark.parametrize(
    "header",
    [
        BASE.replace("samples", "SAMPLES").replace("data type", "Data Type"),
        BASE.replace(" = bil", "=BIL").replace("\n", "\r\n"),
        BASE.replace("\n", "\r"),
        "\ufeff\n" + BASE.replace(" = ", "\t=\t"),
        BASE.replace("byte order = 0\n", "").replace("header offset = 0\n", ""),
        BASE.encode() + b"description = {21 \xb0C}",
        BASE + "bands = 3\nwavelength = {}\nmajor frame offsets = {0, 0}",
    ],
)
def test_spellings_of_the_same_header(tmp_path, header):
    assert read_envi(pair(tmp_path, header)).values.tolist() == VALUES


def test_comments_empty_values_and_wrapped_lists(tmp_path):
    extra = "; bands = 99\nsensor type =\ndescription = {gain = 2,\n lamp on}\nserial = 007\n"
    X = read_envi(pair(tmp_path, BASE + extra + "wavelength = { \n450\n,550\n,650\n}"))
    assert X.wavelength.values.tolist() == [450, 550, 650]
    assert X.attrs == {"description": "gain = 2,\nlamp on", "serial": "007"}


@pytest.mark.parametrize(
    ("lines", "assumed"),
    [
        (b"wavelength = {0.45, 0.55, 0.65}\nwavelength units = Micrometers", False),
        (b"wavelength = {0.45, 0.55, 0.65}\nwavelength units = um", False),
        (b"wavelength = {0.45, 0.55, 0.65}\nwavelength units = \xb5m", False),
        (b"wavelength = {450, 550, 650}\nwavelength units = Nanometer", False),
        (b"band names = {450.0 Nanometers, 550.0 Nanometers, 650.0 Nanometers}", False),
        (b"wavelength = {450, 550, 650}", True),
        (b"wavelength =\n{450, 550, 650,\n}", True),
        (b"wavelength = {0.45, 0.55, 0.65}\nwavelength units = Unknown", True),
        (b"wavelength = {450,0, 550,0, 650,0}", True),
    ],
)
def test_wavelengths_become_nanometers(tmp_path, lines, assumed):
    axis = read_envi(pair(tmp_path, BASE.encode() + lines)).wavelength
    assert axis.values.tolist() == [450, 550, 650]
    assert (axis.units, "assumed" in axis.attrs) == ("nm", assumed)


def test_units_argument_overrides_the_header(tmp_path):
    path = pair(tmp_path, BASE + "wavelength = {1.5,2,3}\nfwhm = {1,1,1}\nwavelength units = nm")
    with pytest.raises(ValueError, match="unlikely in the stated 'nm'; pass units="):
        read_envi(path)
    assert read_envi(path, units="um").fwhm.values.tolist() == [1000] * 3
    assert read_envi(path, units="nm").wavelength.values.tolist() == [1.5, 2, 3]
    assert read_envi(path, units="1/cm").wavelength.attrs == {"units": "1/cm"}
    with pytest.raises(ValueError, match="units='furlong'"):
        read_envi(path, units="furlong")


def test_an_axis_that_is_no_length_is_no_wavelength(tmp_path):
    X = read_envi(pair(tmp_path, BASE + "wavelength = {1, 2, 3}\nwavelength units = Index"))
    assert "wavelength" not in X.coords
    assert X.band_center.units == "Index"


def test_per_band_lists_follow_their_bands(tmp_path):
    lists = "bbl = {1.0, 0., 1.000e+00}\ndata gain values = {1, 2, 3}\ndefault bands = {3, 2, 1}"
    X = read_envi(pair(tmp_path, BASE + lists + "\nroi = {1, 2, 3}"), mask_and_scale=False)
    assert X.good_band.values.tolist() == [True, False, True]
    assert X.values.tolist() == VALUES
    assert X[..., X.good_band].data_gain_values.values.tolist() == [1, 3]
    assert X.attrs == {"default_bands": [3, 2, 1], "roi": [1, 2, 3]}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (BASE + "wavelength = {\n450\n,550\n,650\n", "'wavelength' has an unclosed brace"),
        (BASE + "wavelength = {1, 2, 3\nfwhm = {1, 1, 1}", "'wavelength' has an unclosed brace"),
        (BASE.replace("data type = 12\n", ""), "'data type' is absent"),
        (BASE.replace("interleave = bil\n", ""), "'interleave' is absent"),
        (BASE + "wavelength = {450, 550}", "2 wavelengths for 3 bands"),
        (BASE + "wavelength = {450, x, 650}", "'wavelength' must list numbers"),
        (BASE + "bbl = {1, 0}", "2 flags for 3 bands"),
        (BASE + "bands = 4", "'bands' is given twice"),
        (BASE + "reflectance scale factor = 0", "make it positive"),
        (BASE + "reflectance scale factor = 10,000", "plain number"),
        (BASE + "file compression = 1", "gunzip"),
        (BASE + "file type = TIFF", "no flat binary"),
        (BASE + "major frame offsets = {4, 0}", "frame headers"),
        (BASE.replace("byte order = 0", "byte order: 1"), "has no '='"),
        (BASE.replace("= 12", "= 7"), "'data type' is 7"),
        (BASE.replace("lines = 2", "lines = -2"), "'lines' is '-2'"),
        (BASE.replace("lines = 2", "lines = " + "9" * 5000), "'lines' is '999"),
        (BASE.replace("= 2", f"= {10**15}") + "map info = {UTM}", "truncated.*24 found"),
        (np.random.default_rng(0).bytes(64), "not an ENVI header"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_faults_are_named(tmp_path, header, message):
    with pytest.raises(ValueError, match=rf"x\.(hdr|img).*{message}"):
        read_envi(pair(tmp_path, header))


def test_binary_of_the_wrong_size(tmp_path):
    with pytest.raises(ValueError, match=r"x\.img.*24 bytes expected.*20 found"):
        read_envi(pair(tmp_path, binary=BYTES[:20]))
    with pytest.warns(UserWarning, match="24 bytes expected.*48 found"):
        assert read_envi(pair(tmp_path, binary=BYTES * 2)).values.tolist() == VALUES


def test_oversized_header_is_refused(tmp_path):
    os.truncate(pair(tmp_path), 2**25 + 1)
    with pytest.raises(ValueError, match="over the limit"):
        read_envi(tmp_path / "x.hdr")


@pytest.mark.parametrize("offset", [4, 3])
def test_header_offset_and_byte_order(tmp_path, offset):
    header = "ENVI\nsamples=1\nlines=1\nbands=2\ndata type=2\ninterleave=bip\nbyte order=1\n"
    path = pair(tmp_path, f"{header}header offset={offset}", bytes(offset) + b"\x01\x02\xff\xfe")
    assert read_envi(path).values.tolist() == [[[258, -2]]]


@pytest.mark.parametrize(
    "names",
    [("a.hdr", "a.bin"), ("b.bil.hdr", "b.bil"), ("c.v2.hdr", "c.v2"), ("D.HDR", "D.RAW")],
)
def test_either_name_opens_the_pair(tmp_path, names):
    pair(tmp_path, names=names)
    for name in names:
        assert read_envi(str(tmp_path / name)).values.tolist() == VALUES


def test_ambiguous_and_absent_partners(tmp_path):
    pair(tmp_path, names=("d.hdr", "d.raw"))
    pair(tmp_path, names=("d.hdr", "d.img"))
    with pytest.raises(ValueError, match=r"d\.img and d\.raw"):
        read_envi(tmp_path / "d.hdr")
    assert read_envi(tmp_path / "d.raw").values.tolist() == VALUES
    pair(tmp_path, names=("e.hdr", "f.img"))
    with pytest.raises(FileNotFoundError, match=r"data file.*absent; tried e, e\.img"):
        read_envi(tmp_path / "e.hdr")
    with pytest.raises(FileNotFoundError, match=r"header.*absent; tried f\.img\.hdr"):
        read_envi(tmp_path / "f.img")
    with pytest.raises(IsADirectoryError, match="read_capture"):
        read_envi(tmp_path)


def test_no_data_value_is_tested_before_scaling(tmp_path):
    cube = np.array([[[5000, 12000], [-9999, -9999]]], "int16")
    path = saved(tmp_path, cube, {"data ignore value": -9999, "reflectance scale factor": 10000})
    X = read_envi(path)
    assert_array_equal(X.values, np.float32([[[0.5, 1.2], [np.nan] * 2]]), strict=True)
    assert X.attrs == {}
    stored = read_envi(path, mask_and_scale=False)
    assert_array_equal(stored.values, cube, strict=True)
    assert stored.attrs == {"data_ignore_value": -9999, "reflectance_scale_factor": 10000}


@pytest.mark.parametrize(
    ("dtype", "stored", "ignore", "missing"),
    [("f4", -1.23e34, "-1.23000002e+034", True), ("u2", 55537, "-9999", False)],
)
def test_no_data_value_is_compared_in_the_stored_type(tmp_path, dtype, stored, ignore, missing):
    path = saved(tmp_path, np.array([[[stored, 1]]], dtype), {"data ignore value": ignore})
    assert np.isnan(read_envi(path).values).tolist() == [[[missing, False]]]


def test_values_are_neither_read_early_nor_cached_nor_pickled(tmp_path):
    path = saved(tmp_path, np.ones((200, 100, 100), "u2"), {"reflectance scale factor": 2})
    read_envi(path)[:2].load()  # compiles
    tracemalloc.start()
    X = read_envi(path)
    assert X[:2].values.mean() == 0.5
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000
    assert X.values.mean() == 0.5
    assert len(pickle.dumps(X)) < 4000
    assert pickle.loads(pickle.dumps(X[7])).values.mean() == 0.5


def test_open_arrays_hold_no_files(tmp_path):
    path = saved(tmp_path, np.ones((20, 400, 400), "u2"), interleave="bil")
    before = len(psutil.Process().open_files())
    arrays = [read_envi(path) for _ in range(20)]
    pixels = [X[0, 0].values for X in arrays]
    lines = [arrays[0][line : line + 1].values for line in range(20)]
    assert len(psutil.Process().open_files()) <= before + 1
    assert np.sum(pixels) == 20 * 400
    assert np.sum(lines) == 20 * 400 * 400


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
def test_what_has_been_read_is_independent_of_the_file(tmp_path, interleave):
    path = saved(tmp_path, np.full((100, 100, 50), 7, "f4"), interleave=interleave)
    X, chunked = read_envi(path), read_envi(path, chunks=50)
    results = [X.values, X.data, X[10:90].values, X.compute(), X[..., 3].load(), X.T.values]
    results += [chunked.persist(), chunked[:50].values, sh.BandSelector().fit_transform(X)]
    with open(path.with_suffix(".img"), "r+b") as binary:
        binary.write(bytes(X.nbytes))
    assert all((np.asarray(result) == 7).all() for result in results)


def test_gains_and_offsets_are_applied_once_as_gdal_applies_them(tmp_path):
    lists = "data gain values = {1, 2, 0.5}\ndata offset values = {0, -1, 10}\n"
    X = read_envi(pair(tmp_path, BASE + lists + "map info = {UTM, 1, 1, 0, 9, 2, 2, 33, North}"))
    with rasterio.open(tmp_path / "x.img") as peer:
        expected = peer.read().transpose(1, 2, 0) * peer.scales + peer.offsets
    assert_array_equal(X, expected)
    assert_array_equal(X[..., [2, 1]], expected[..., [2, 1]])
    assert_array_equal(sh.BandSelector().fit_transform(X), expected)


@pytest.mark.parametrize(
    ("lines", "factor"),
    [
        ("data gain values = {0.01, 0.01, 0.01}\nreflectance scale factor = 100", 0.01),
        ("data reflectance gain values = {0.5, 0.5, 0.5}", 0.5),
        ("scale factor = 1000", 1),
    ],
)
def test_a_scale_counts_once_and_a_vendors_key_not_at_all(tmp_path, lines, factor):
    X = sh.BandSelector().fit_transform(read_envi(pair(tmp_path, BASE + lines)))
    np.testing.assert_allclose(X, np.multiply(VALUES, factor), rtol=1e-6)


@pytest.mark.parametrize("chunks", [None, {"band": 1}])
@pytest.mark.parametrize("key", [np.s_[:], np.s_[..., 1], np.s_[1:, :, [2, 1]], np.s_[..., 3:]])
def test_a_no_data_value_of_0_marks_only_whole_pixels(tmp_path, key, chunks):
    cube = np.ones((3, 2, 4), "u2")
    cube[1, 0, :3] = cube[2, :, 1] = cube[0, 0, 3] = 0  # the last band is bad
    X = read_envi(
        saved(tmp_path, cube, {"data ignore value": 0, "bbl": [1, 1, 1, 0]}), chunks=chunks
    )
    expected = cube.astype("f4")
    expected[1, 0] = np.nan
    assert_array_equal(X[key].values, expected[key])


def test_a_plain_file_opens_without_the_heavy_libraries(tmp_path):
    path = pair(tmp_path, BASE + "map info = {UTM, 1, 1, 0, 9, 2, 2, 33, North, WGS-84}")
    code = f"import sys, skhyper; skhyper.read_envi({str(path)!r}).load(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numba", "rasterio", "sklearn"}.isdisjoint(loaded)


def test_a_changed_file_is_an_error_and_no_crash(tmp_path):
    X = read_envi(pair(tmp_path))
    os.truncate(tmp_path / "x.img", 4)
    with pytest.raises(OSError, match="has changed since it was opened"):
        X.load()


@pytest.mark.parametrize("key", [np.s_[:], np.s_[..., 1], np.s_[:, 5:]])
def test_large_results_can_be_edited_in_memory(tmp_path, key):
    X = read_envi(saved(tmp_path, np.ones((400, 400, 2), "u2")))
    edited = X[key].load()
    edited *= 3
    assert (edited.max(), X.max()) == (3, 1)


def test_assignment_leaves_the_file_alone(tmp_path):
    X = read_envi(pair(tmp_path))
    X[0] = 99
    assert X.values[0, 0, 0] == 99
    assert (tmp_path / "x.img").read_bytes() == BYTES


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [(1, ((1, 1), (2,), (3,))), ("auto", ((2,), (2,), (3,))), ({"col": 1}, ((2,), (1, 1), (3,)))],
)
def test_chunks_keep_whole_spectra(tmp_path, chunks, expected):
    path = pair(tmp_path, BASE + "wavelength = {450, 550, 650}\ndescription = {a}")
    X = read_envi(path, chunks=chunks)
    assert X.chunks == expected
    assert X.wavelength.chunks is None
    assert X.compute().identical(read_envi(path))
    with pytest.raises(ValueError, match="the dimensions are"):
        read_envi(path, chunks={"y": 1})


KEYS = st.sampled_from(
    [
        "samples",
        "lines",
        "bands",
        "header offset",
        "data type",
        "interleave",
        "byte order",
        "file type",
        "wavelength",
        "wavelength units",
        "fwhm",
        "bbl",
        "band names",
        "spectra names",
        "class names",
        "class lookup",
        "map info",
        "data ignore value",
        "reflectance scale factor",
        "description",
        "band",
        "row",
        "line",
        "name",
        "",
    ]
)
WORDS = st.one_of(
    st.sampled_from(
        [
            "0",
            "1",
            "2",
            "3",
            "12",
            "-1",
            "nan",
            "inf",
            "1e400",
            "1e308",
            "1e-320",
            "0,5",
            "um",
            "m",
            "bsq",
            "{",
            "}",
            "=",
            ";",
            "\n",
            "",
            "5 nm",
            "ENVI Classification",
            "ENVI Spectral Library",
        ]
    ),
    st.integers().map(str),
    st.floats().map(str),
    st.text(max_size=5),
)
LISTS = st.lists(WORDS, min_size=1, max_size=3).map(lambda words: "{" + ", ".join(words) + "}")


def opens_or_names_the_file(path):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            X = read_envi(path)
        except ValueError as error:
            return type(error) is ValueError and str(path.parent) in str(error)
    return 0 < X.size <= len(BYTES)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("headers")


@settings(max_examples=300)
@given(st.dictionaries(KEYS, WORDS | LISTS, max_size=4))
def test_any_fields_open_or_give_a_clear_error(folder, changes):
    fields = dict(line.split(" = ") for line in BASE.splitlines()[1:]) | changes
    header = "ENVI\n" + "".join(f"{key} = {value}\n" for key, value in fields.items())
    assert opens_or_names_the_file(pair(folder, header))


@settings(max_examples=150)
@given(st.integers(0, 170), st.integers(0, 5), st.binary(max_size=5))
def test_any_damage_opens_or_gives_a_clear_error(folder, start, length, noise):
    header = (BASE + "wavelength = {450, 550, 650}\nbbl = {1, 0, 1}\ndescription = {a}").encode()
    assert opens_or_names_the_file(pair(folder, header[:start] + noise + header[start + length :]))
