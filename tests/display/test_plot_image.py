import numpy as np
import pytest
import xarray as xr
from sklearn.decomposition import PCA
from xarray.backends import BackendArray
from xarray.core import indexing

import skhyper as sh
from skhyper.display import ComponentRGB, FixedEnvelopes, TrueColor, plot_image

WAVELENGTHS = np.linspace(400, 1000, 13)


def picture(ax):
    return ax.get_images()[0].get_array() / 255


def cube(wavelengths=WAVELENGTHS):
    return sh.as_spectra(np.random.default_rng(0).random((9, 11, 13)), wavelengths=wavelengths)


def assert_shows(ax, rgb):
    np.testing.assert_allclose(picture(ax)[..., :3], rgb, atol=0.51 / 255)


def test_visible_bands_give_true_color():
    X = cube()
    assert_shows(plot_image(X), TrueColor(limits="exposure").fit_transform(X[..., :8]))


@pytest.mark.parametrize("wavelengths", [None, WAVELENGTHS + 600])
def test_other_bands_give_components(wavelengths):
    X = cube(wavelengths)
    assert_shows(plot_image(X), ComponentRGB().fit_transform(X))


def test_one_band_is_gray():
    for X in (cube()[..., 3], cube().values[..., :1]):
        shown = picture(plot_image(X))[..., :3]
        assert (np.ptp(shown, axis=2).max(), np.ptp(shown)) == (0, 1)


def test_a_fitted_mapping_keeps_its_colors_and_another_stays_unfitted():
    fitted, fresh = FixedEnvelopes().fit(cube()), FixedEnvelopes()
    assert_shows(plot_image(cube() / 2, fitted), fitted.transform(cube() / 2))
    assert_shows(plot_image(cube() / 2, fresh), fitted.transform(cube()))
    assert not hasattr(fresh, "limits_")


def test_the_output_of_a_mapping_is_drawn_as_it_is():
    rgb = FixedEnvelopes().fit_transform(cube())
    assert_shows(plot_image(rgb), rgb)


def test_containers_and_layouts_give_one_picture():
    X = cube(None)
    expected = picture(plot_image(X))
    bands_first = X.transpose("band", ...).rename(row="y", col="x")
    for other in (X.values, X.values.tolist(), X.chunk(row=4), X.chunk().data, bands_first):
        np.testing.assert_array_equal(picture(plot_image(other)), expected)


def test_missing_pixels_are_transparent_and_a_dead_band_costs_none():
    X = np.ma.array(cube().values)
    X[..., 5] = np.nan
    X[2, 3, 0] = np.ma.masked
    assert np.argwhere(picture(plot_image(X))[..., 3] == 0).tolist() == [[2, 3]]


def test_micrometers_and_nanometers_give_one_picture(tmp_path):
    np.arange(12, dtype="<u2").tofile(tmp_path / "a.raw")
    base = "ENVI\nsamples = 2\nlines = 2\nbands = 3\ndata type = 12\ninterleave = bil\n"
    pictures = []
    for lines in (
        "wavelength = {0.45, 0.55, 0.65}\nwavelength units = Micrometers",
        "wavelength = {0.45, 0.55, 0.65}\nwavelength units = um",
        "wavelength = {450, 550, 650}\nwavelength units = Nanometer",
        "wavelength = {450, 550, 650}",
    ):
        (tmp_path / "a.hdr").write_text(base + lines)
        pictures.append(picture(plot_image(sh.read_envi(tmp_path / "a.hdr"))))
    assert np.ptp(pictures, axis=0).max() == 0


class HugeFile(BackendArray):
    """Stands for 520 GB on disk, and counts the values that are read."""

    shape, dtype, n_read = (100_000, 100_000, 13), np.dtype(np.float32), 0

    def __getitem__(self, key):
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.read)

    def read(self, key):
        axes = zip(self.shape, key, strict=True)
        shape = [n for size, k in axes for n in np.arange(size)[k].shape]
        self.n_read += np.prod(shape)
        return np.random.default_rng(0).random(shape, self.dtype)


def test_a_huge_file_is_read_only_where_it_is_shown():
    file = HugeFile()
    variable = xr.Variable(("row", "col", "band"), indexing.LazilyIndexedArray(file))
    ax = plot_image(xr.DataArray(variable, {"wavelength": ("band", WAVELENGTHS)}), max_size=400)
    assert picture(ax).shape == (400, 400, 4)
    assert ax.get_xlim() == (-0.5, 99_999.5)
    assert file.n_read < 2.1 * 400 * 400 * 8  # eight visible bands, to fit and to draw


def test_real_files(data_dir):
    images = [sh.read_envi(path) for path in sorted((data_dir / "envi").glob("*.hdr"))]
    images = [image for image in images if image.ndim == 3 and image[..., 0].size > 1]
    assert len(images) >= 12
    for image in images:
        shown = picture(plot_image(image))
        if image.shape == (25, 10, 189):  # even sand, as reflectance times 10000
            np.testing.assert_allclose(shown, picture(plot_image(image / 1e4)), atol=0.005)
        elif image.shape != (1, 384, 363):  # a camera's gains, the same all along its line
            assert np.ptp(shown[..., :3], axis=(0, 1)).max() > 0.2


@pytest.mark.parametrize(
    ("X", "mapping", "message"),
    [
        (np.ones((4, 5)), None, "plot_spectra"),
        (np.ones((2, 4, 5, 3)), None, "one frame"),
        (np.full((4, 5, 3), np.nan), None, "no valid pixels"),
        (cube(), sh.Pixelwise(PCA(4)), "ComponentRGB"),
    ],
)
def test_bad_input_is_named(X, mapping, message):
    with pytest.raises(ValueError, match=message):
        plot_image(X, mapping)


def test_an_array_of_colors_is_drawn_as_it_is():
    rgb = FixedEnvelopes().fit_transform(cube().values)
    assert_shows(plot_image(rgb), rgb)
    assert_shows(plot_image(np.rint(rgb * 255).astype(np.uint8)), rgb)
    assert_shows(plot_image(rgb * 9), ComponentRGB().fit_transform(rgb * 9))


def test_scaled_reflectance_gives_the_same_picture():
    (tray,), _ = sh.datasets.make_leaves(1, n_bands=40, random_state=0)
    stated = (tray[..., :30] * 3e4).round().astype("u2").assign_attrs(reflectance_scale_factor=3e4)
    for X in (tray * 1e4, stated):
        np.testing.assert_allclose(picture(plot_image(X)), picture(plot_image(tray)), atol=0.005)


def test_what_gives_no_colors_is_refused():
    with pytest.raises(ValueError, match=r"from 0 to 1.*ComponentRGB"):
        plot_image(cube(), sh.NAPCA(3))
    for mapping in ("true", TrueColor, cube()[..., 0]):
        with pytest.raises(TypeError, match="give a mapping to RGB"):
            plot_image(cube(), mapping)
