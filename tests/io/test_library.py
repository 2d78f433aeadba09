import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import skhyper as sh

COLUMNS = "wavelength,oak,007\n450,0.1,0.4\n550,0.2,\n650,0.3,0.6\n"
ROWS = "name,450,550,650\noak,0.1,0.2,0.3\n007,0.4,NaN,0.6\n"
PLOT = """ENVI ASCII Plot File [Thu Apr 13 22:39:42 2017]
Column 1: Wavelength
Column 2: oak~~2##255,0,0
Column 3: 007~~3
  0.450000  0.100000  0.400000
  0.550000  0.200000       NaN
  0.650000  0.300000  0.600000
"""


def opened(folder, text, **options):
    (folder / "a.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return sh.open_cube(folder / "a.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS,
        ROWS,
        PLOT,
        "\ufeff" + PLOT.replace("\n", "\r\n"),
        "\ufeff" + ROWS.replace("\n", "\r\n") + ",,,\r\n",
        COLUMNS.replace(",", ";").replace(".", ","),
        ROWS.replace(",", "\t").replace("name", ""),
        ROWS.replace(",", "  "),
        ROWS.replace("name", "Wavelength"),
        "oak,007,WL [nm]\n0.1,0.4,450\n0.2,,550\n0.3,0.6,650",
        "\n" + COLUMNS.replace(",", " , ").replace("\n550", "\n\n550"),
        COLUMNS.replace("wavelength", '"Wavelength (µm)"')
        .replace("50,", "5,")
        .replace("\n", "\n0.")[:-2],
        ROWS.replace("name,450,550,650", '"X450","X550","X650"').replace("oak", '"oak"'),
        ROWS.replace("name,450,550,650", "Sample,0.45 um,0.55 um,0.65 um"),
    ],
)
def test_every_form_gives_the_same_library(tmp_path, text):
    X = opened(tmp_path, text)
    assert (X.dims, X["name"].values.tolist()) == (("pixel", "band"), ["oak", "007"])
    assert X.wavelength.values.tolist() == [450, 550, 650]
    assert_array_equal(X, [[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]])


def test_other_columns_are_coordinates_and_no_bands(tmp_path):
    X = opened(tmp_path, "id1,450,550,650,fat,kind\n7,1,2,3,0.5,ham\n8,4,5,6,,cod\n")
    assert (X.shape, X.id1[1], X.fat[0], X.kind[1]) == ((2, 3), 8, 0.5, "cod")
    X = opened(tmp_path, "wavenumber,fwhm,101,102\n2000,4,1,2\n1000,4,3,4\n")
    assert (X.values.tolist(), X.fwhm[0], X.wavelength.units) == ([[1, 3], [2, 4]], 4, "1/cm")


def test_real_tables(data_dir):
    X = sh.open_cube(path := data_dir / "gasoline-nir/gasoline.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 403))
    assert_array_equal(np.c_[X.octane, X], table)
    assert_array_equal(X.wavelength, np.arange(900, 1701, 2))
    X = sh.open_cube(path := data_dir / "cie/cie_1931_2deg.csv")
    assert_array_equal(np.c_[X.wavelength, X.T], np.loadtxt(path, delimiter=",", skiprows=1))
    with pytest.raises(ValueError, match="'99', may be a band or labels"):
        sh.open_cube(data_dir / "sugar-vnir-swir/sugar_neoVNIR1600_val.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Leaves 2024\n" + ROWS, "no title above"),
        ("Leaves,,\n" + COLUMNS, "no title above"),
        (COLUMNS.partition("\n")[2], "must name the columns"),
        (COLUMNS.replace("0.2", "2%"), "line 3 has '2%'"),
        (COLUMNS.replace("0.2", '"1,200"'), "line 3 has '1,200'"),
        (PLOT.replace("0.300000", "x"), "line 7 has 'x'"),
        (ROWS.replace("650", '"1,050"'), "1.05 stands among"),
        (COLUMNS.replace("650", "1.050"), "1.05 stands among"),
        (ROWS.replace("450", ""), "the column ''"),
        (PLOT[:-12], "line 7 has too few"),
        (ROWS[:-5], "line 3 has too few"),
        (ROWS.replace("550", "55O"), "'55O'"),
        (PLOT.replace("Column 3: 007~~3\n", ""), "names 2 columns"),
        (COLUMNS.encode("utf-16"), "UTF-8"),
        ("", "must name the columns"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"a\.txt.*{message}"):
        opened(tmp_path, text)


def test_a_huge_file_is_refused_unread(tmp_path):
    (path := tmp_path / "a.csv").touch()
    os.truncate(path, 2**26 + 1)
    with pytest.raises(ValueError, match="over 67108864 bytes"):
        sh.open_cube(path)
