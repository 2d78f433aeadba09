import numpy as np
import pandas as pd
import pytest
import xarray as xr

import skhyper as sh
from skhyper.display import plot_spectra


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("chunked", [False, True])
def test_classes_are_drawn_as_mean_and_spread(chunked):
    X, y = np.random.default_rng(0).random((6, 7, 4)), np.arange(42).reshape(6, 7) % 2
    X[0, 0, 1] = np.nan
    labeled = sh.as_spectra(X).chunk(row=2) if chunked else X
    ax = plot_spectra(labeled, y, spread=2, class_names=["$a", "_щ"])
    ax.figure.canvas.draw()
    assert legend(ax) == ["$a", "_щ"]
    for label, (line, ribbon) in enumerate(zip(ax.get_lines(), ax.collections, strict=True)):
        mean, deviation = np.nanmean(X[y == label], axis=0), np.nanstd(X[y == label], axis=0)
        np.testing.assert_allclose(line.get_ydata(), mean)
        assert ribbon.get_paths()[0].vertices[:, 1].max() == pytest.approx(
            max(mean + 2 * deviation)
        )


def test_curves_break_at_the_gaps_and_overlaps_of_aviris(pines):
    ax = plot_spectra(*pines)
    assert legend(ax) == pines[1].attrs["class_names"][1:]
    assert ax.get_xlabel() == "Wavelength (nm)"
    assert np.isnan(ax.get_lines()[0].get_ydata()).sum() == 4


def test_given_names_can_mark_the_background():
    assert legend(plot_spectra(np.eye(2), [0, 1], class_names=["Unlabeled", "oak"])) == ["oak"]


def test_bad_bands_are_left_out_and_a_lone_band_gets_a_dot():
    X = sh.as_spectra(np.ones((1, 30))).assign_coords(good_band=("band", np.arange(30) != 1))
    line = plot_spectra(X).get_lines()[0]
    assert np.flatnonzero(np.isnan(line.get_ydata())).tolist() == [1]
    assert np.flatnonzero(line.get_markevery()).tolist() == [0]


def test_axes_carry_the_units_of_x():
    axis = xr.DataArray([3000.0, 2000.0, 1000.0], attrs={"units": "1/cm"})
    X = sh.as_spectra(np.eye(3), wavelengths=axis).assign_attrs(long_name="Radiance", units="W")
    ax = plot_spectra(X[0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Wavenumber (1/cm)", "Radiance (W)")
    assert ax.get_lines()[0].get_xdata().tolist() == [3000, 2000, 1000]


def test_few_spectra_are_drawn_one_by_one_with_their_names():
    ax = plot_spectra(pd.DataFrame(np.eye(2), ["oak", "elm"], [500, 600]))
    assert legend(ax) == ["oak", "elm"]
    assert len(plot_spectra(np.eye(5), max_lines=4).get_lines()) == 1


def test_a_second_call_takes_another_color():
    first, second = plot_spectra([2, 1], ax=plot_spectra([1, 2])).get_lines()
    assert first.get_color() != second.get_color()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.full((2, 2), np.nan), None, "no values"),
        (np.ones((1001, 2)), np.arange(1001), "1001 classes"),
        (np.ones((3, 2)), [1, 2], "one value for each pixel"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        plot_spectra(X, y)


def test_the_background_is_the_users_choice_and_nan_is_no_class():
    X = sh.as_spectra(np.arange(8.0).reshape(2, 2, 2))
    attrs = {"class_names": ["Unlabeled", "elm", "oak"]}
    y = xr.DataArray([[0, 1], [2, 2]], dims=("row", "col"), attrs=attrs)
    for labels, background, means in [
        (y, "auto", [2, 5]),
        (y, None, [0, 2, 5]),
        (y, 1, [0, 5]),
        (y.where(y < 2), None, [0, 2]),
    ]:
        for image in (X, X.T):
            lines = plot_spectra(image, labels, background=background).get_lines()
            assert [line.get_ydata()[0] for line in lines] == means


def test_a_series_and_a_list_of_spectra_keep_their_wavelengths():
    X = sh.as_spectra([[1.0, 2.0], [3.0, 4.0]], wavelengths=[500, 510])
    for spectra in (pd.Series([3.0, 4.0], [500, 510]), [X[0], X[1]]):
        line = plot_spectra(spectra).get_lines()[-1]
        assert line.get_xydata().tolist() == [[500, 3], [510, 4]]
    with pytest.raises(ValueError, match="differ in their bands"):
        plot_spectra([X[0], X[1, ::-1]])


def test_a_continuous_target_is_drawn_in_fifths():
    target = np.arange(10) + 0.5
    ax = plot_spectra(np.outer(target, [1, 1]), target, spread=0)
    assert [line.get_ydata()[0] for line in ax.get_lines()] == [1, 3, 5, 7, 9]
    assert ax.get_legend().get_texts()[0].get_text() == "0.5 to 2.3"


def test_a_target_among_the_bands_is_not_drawn():
    frame = pd.DataFrame(np.ones((2, 4)), columns=["X900", "X910", "X920", "fat"])
    with pytest.raises(ValueError, match="fat"):
        plot_spectra(frame)
