"""Every public estimator against scikit-learn's checks and the six data rules."""

import copy
import inspect
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import skhyper as sh
from skhyper._core import Spectra

WAVELENGTHS = np.linspace(400, 1000, 31)

PIXELWISE = [
    sh.ReflectanceCalibrator(2.0, 0.01),
    sh.Absorbance(),
    sh.SavGol(),
    sh.EMSC(),
    sh.MSC(),
    sh.SNV(),
    sh.MinMaxNormalizer(),
    sh.BandSelector(),
    sh.PixelMasker(1000, 0),
    sh.BandResampler([450, 555, 900], fwhm=40),
    sh.SpectralIndex(["ndvi", (500, 400)]),
    sh.ContinuumRemoval(),
    sh.AbsorptionFeature((400, 1000)),
    sh.Unmixer(n_endmembers=3),
    sh.SpliceCorrector(710),
    sh.CointegrationResidualizer(),
    sh.Pixelwise(PCA(2)),
    sh.Pixelwise(StandardScaler()),
    sh.NAPCA(2, noise="regression"),
    sh.INAPCA(2, noise="regression"),
    sh.CLDA(),
    sh.PLS(2),
    sh.PLSDA(2),
    sh.OTFPTransformer(max_components=2),
    sh.ACEDetector(),
    sh.MatchedFilter(np.linspace(0.2, 0.4, 31)),
    sh.RXDetector(),
    sh.SpectralAngleClassifier(),
    sh.TrueColor(),
    sh.FixedEnvelopes(),
    sh.ComponentRGB(),
    sh.NeuralRGB(random_state=0),
]
BAND_BY_BAND = (sh.ReflectanceCalibrator, sh.Absorbance, sh.BandSelector, sh.PixelMasker)
# Each with the kind of input that it needs.
OTHERS = [
    (sh.EdgePreservingFilter(), "image"),
    (sh.Imagewise(np.flipud), "image"),
    (sh.MultiscaleFeatures(), "image"),
    (sh.SpectralSpatialClassifier(), "objects"),
    (sh.DetectorRepair(), "image"),
    (sh.SceneNormalizer(), "image"),
    (sh.EmpiricalLine(), "panels"),
    (sh.ObjectSegmenter((550, 400), threshold="otsu"), "image"),
    (sh.OneBitBandSelector(alpha=1.0), "image"),
    (sh.AffineRegistration(([[0, 0], [0, 9], [9, 0]],) * 2), "pair"),
    (sh.SensorFusion(([[0, 0], [0, 9], [9, 0]],) * 2), "pair"),
    (sh.IDLEMotionCompensator(), "video"),
    (sh.VideoModel(), "video"),
    (sh.ObjectClassifier(LinearDiscriminantAnalysis()), "objects"),
    (sh.RejectUnknown(sh.CLDA()), "objects"),
    (sh.BestBands(3, fwhm=30), "objects"),
    (sh.RandomReflectanceSampler(n_per_object=5, random_state=0), "objects"),
]
EVERY = [(estimator, "image") for estimator in PIXELWISE] + OTHERS


def name_of(value):
    return type(value).__name__ if isinstance(value, BaseEstimator) else None


pixelwise = pytest.mark.parametrize("estimator", PIXELWISE, ids=name_of)
transformers = pytest.mark.parametrize(
    "estimator", [one for one in PIXELWISE if hasattr(one, "transform")], ids=name_of
)
every = pytest.mark.parametrize(("estimator", "kind"), EVERY, ids=name_of)


def scene(shape=(12, 15)):
    """Return an image of two materials under varying light, and their labels."""
    rng = np.random.default_rng(0)
    y = np.where(np.indices(shape)[-1] < shape[-1] // 3, 2, 1)
    bumps = np.exp(-(((WAVELENGTHS - [[550], [800], [650], [950]]) / 80) ** 2))
    amounts = ndimage.gaussian_filter(rng.random((*shape, 4)), 1, axes=(-3, -2))
    amounts[..., 0] += y
    values = 0.1 + 0.2 * amounts @ bumps + rng.normal(0, 0.002, (*shape, 31))
    return sh.as_spectra(values, wavelengths=WAVELENGTHS), y


def sample(kind):
    X, y = scene((32, 36))
    if kind == "pair":
        return (X[..., :20], X[..., 15:]), None
    if kind == "video":
        frames = [X.roll(col=shift).values for shift in (2, 1, 0)]
        return sh.as_spectra(np.array(frames), wavelengths=WAVELENGTHS), None
    if kind == "panels":
        return X[0], (X[0].values - 0.05) / 2
    if kind == "objects":
        return sh.labeled_pixels(X, y, objects=1 + np.indices(y.shape)[1] // 3)
    return X, y


def method_of(estimator):
    names = ("transform", "decision_function", "predict_proba", "predict")
    return next((name for name in names if hasattr(estimator, name)), None)


def apply(fitted, X, y=None):
    if method_of(fitted):
        return getattr(fitted, method_of(fitted))(X)
    return (
        fitted.fit_resample(X, y)[0] if hasattr(fitted, "fit_resample") else fitted.fit_predict(X)
    )


def run(estimator, X, y):
    return apply(clone(estimator).fit(X, y), X, y)


def on_axis(estimator, wavelengths=WAVELENGTHS):
    """Return a clone that knows the wavelengths of a plain array."""
    if "wavelengths" not in estimator.get_params():
        return clone(estimator)
    return clone(estimator).set_params(wavelengths=wavelengths)


def test_every_public_estimator_is_listed_here():
    public = {getattr(sh, name) for name in sh.__all__}
    classes = {one for one in public if inspect.isclass(one) and issubclass(one, BaseEstimator)}
    assert classes - {sh.CompiledPipeline} == {type(estimator) for estimator, _ in EVERY}


# scikit-learn's checks pass tables of one to ten unlabeled features. Estimators that need
# wavelengths get an axis of whatever length arrives, through the same code as a DataArray's.


class SpreadOverTheVisible:
    def fit(self, X, y=None):
        try:
            axis = np.linspace(400, 900, np.asarray(X).shape[1])
        except IndexError:
            axis = None
        given, self.wavelengths = self.wavelengths, axis
        try:
            return super().fit(X, y)
        finally:
            self.wavelengths = given


class BandResampler(SpreadOverTheVisible, sh.BandResampler):
    pass


class SpectralIndex(SpreadOverTheVisible, sh.SpectralIndex):
    pass


class SpliceCorrector(SpreadOverTheVisible, sh.SpliceCorrector):
    pass


class AbsorptionFeature(SpreadOverTheVisible, sh.AbsorptionFeature):
    _fewest_bands = 2


class MatchedFilter(sh.MatchedFilter):
    """Its target has as many bands as X."""

    def _solve(self, moments, spectra):
        given, self.target = self.target, moments.mean + np.arange(1, len(moments.mean) + 1)
        super()._solve(moments, spectra)
        self.target = given


class EmpiricalLine(sh.EmpiricalLine):
    """Random labels are no reflectances, so X stands in for them."""

    def fit(self, X, y=None):
        return super().fit(X, None if y is None else Spectra.of(X).read())


class TrueColor(sh.TrueColor):
    """Two or three bands have no true color, so they are interpolated to six."""

    def _weights(self, spectra):
        six = sh.as_spectra(np.ones((1, 6)), wavelengths=np.linspace(420, 680, 6))
        nearest = np.linspace(0, spectra.n_bands - 1, 6).round().astype(int)
        return np.eye(spectra.n_bands)[nearest].T @ super()._weights(Spectra.of(six))


CHECKED = {
    "BandResampler": BandResampler([450, 700]),
    "SpectralIndex": SpectralIndex((900, 400)),
    "SpliceCorrector": SpliceCorrector(660),
    "AbsorptionFeature": AbsorptionFeature((400, 900), fill=650),
    "MatchedFilter": MatchedFilter(None),
    "EmpiricalLine": EmpiricalLine(),
    "Unmixer": sh.Unmixer(n_endmembers=2),
    "TrueColor": TrueColor(),
    "Pixelwise": sh.Pixelwise(PCA()),
    "RXDetector": sh.RXDetector(false_alarm_rate=0.2),  # the checks want outliers in plain blobs
    "RejectUnknown": sh.RejectUnknown(sh.Pixelwise(LogisticRegression()), false_alarm_rate=1e-6),
    "BestBands": sh.BestBands(1),
    "PixelMasker": sh.PixelMasker("brightness", -1e9),
    "NAPCA": sh.NAPCA(),
    "INAPCA": sh.INAPCA(),
    "PLS": sh.PLS(),
    "PLSDA": sh.PLSDA(),
    "SpectralSpatialClassifier": sh.SpectralSpatialClassifier(),
    "OTFPTransformer": sh.OTFPTransformer(),
}
EXPECTED_FAILURES = {
    "SpectralIndex": {"check_fit2d_1feature": "An index needs two bands."},
    "RejectUnknown": {"check_classifiers_one_label_sample_weights": "It rejects some spectra."},
}


# The checks' random, few-banded tables rightly draw the warnings on flat and negative spectra.
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    list(({name_of(estimator): estimator for estimator in PIXELWISE} | CHECKED).values()),
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(name_of(estimator), {}),
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every
def test_parameters_clone_and_repr(estimator, kind):
    twin = clone(estimator)
    assert repr(twin) == repr(estimator)
    assert repr(twin).startswith(type(estimator).__name__)
    assert set(vars(twin)) == set(twin.get_params(deep=False))
    before = pickle.dumps(twin.get_params(deep=False))
    assert twin.set_params(**twin.get_params(deep=False)).fit(*sample(kind)) is twin
    assert pickle.dumps(twin.get_params(deep=False)) == before


@every
def test_an_unfitted_estimator_says_so(estimator, kind):
    X, y = sample(kind)
    if method_of(estimator):
        with pytest.raises(NotFittedError):
            apply(clone(estimator), X, y)
    with pytest.raises(NotFittedError):
        sklearn.utils.validation.check_is_fitted(clone(estimator), "n_features_in_")


@every
def test_pickling_and_refitting_change_nothing_and_the_input_is_untouched(estimator, kind):
    X, y = sample(kind)
    parts = X if kind == "pair" else [X]
    for part in parts:
        part.values.flags.writeable = False
    before = copy.deepcopy(parts)
    fitted = clone(estimator).fit(X, y)
    expected = apply(fitted, X, y)
    xr.testing.assert_identical(
        xr.DataArray(apply(pickle.loads(pickle.dumps(fitted)), X, y)), xr.DataArray(expected)
    )
    other = tuple(part * 1.1 for part in X) if kind == "pair" else X * 1.1
    assert_array_equal(apply(fitted.fit(other, y).fit(X, y), X, y), expected)
    for part, original in zip(parts, before, strict=True):
        xr.testing.assert_identical(part, original)


@every
def test_threads_share_a_fitted_estimator_and_their_number_changes_nothing(estimator, kind):
    X, y = scene((130, 150)) if estimator in PIXELWISE[:-1] else sample(kind)
    with threadpool_limits(1):
        expected = run(estimator, X, y)
    fitted = clone(estimator).fit(X, y)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: apply(fitted, X, y), range(3)):
            assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("estimator", "kind"), [one for one in OTHERS if one[1] in ("image", "video")], ids=name_of
)
def test_a_spatial_estimator_refuses_a_table(estimator, kind):
    with pytest.raises(ValueError, match="table"):
        clone(estimator).fit(sh.labeled_pixels(*scene())[0].values)


@pixelwise
def test_table_image_and_video_agree(estimator):
    video, y = scene((2, 12, 15))
    table = sh.as_spectra(video.values.reshape(-1, 31), wavelengths=WAVELENGTHS)
    fitted = clone(estimator).fit(table, y.ravel())
    flat, whole = np.asarray(apply(fitted, table)), apply(fitted, video)
    assert whole.dims[:3] == ("frame", "row", "col")
    assert_allclose(whole.values.reshape(flat.shape), flat, atol=1e-12)
    assert_allclose(apply(fitted, video[1]), whole[1], atol=1e-12)
    assert_allclose(run(estimator, video, y), whole, atol=1e-8)


@pixelwise
def test_coordinates_survive_wherever_the_band_dimension_stands(estimator):
    X, y = scene()
    raster = X.rename(row="y", col="x").transpose("band", "y", "x")
    raster = raster.assign_coords(y=np.arange(12) * -30.0, x=np.arange(15) * 30.0, site="north")
    out = run(estimator, raster.assign_attrs(map_info="UTM"), y)
    assert out.dims in (("band", "y", "x"), ("y", "x"))
    assert out.attrs["map_info"] == "UTM"
    for name in ("y", "x", "site"):
        assert_array_equal(out[name], raster[name])
    assert_allclose(out.transpose("y", "x", ...), run(estimator, X, y), atol=1e-12)


@transformers
def test_each_container_comes_back_as_itself_with_named_features(estimator):
    X, y = sh.labeled_pixels(*scene())
    expected = run(estimator, X, y)
    assert expected.dims == ("pixel", "band")
    assert_array_equal(expected.row, X.row)

    frame = pd.DataFrame(X.values, np.arange(len(X))[::-1], [f"{w:g}" for w in WAVELENGTHS])
    fitted = clone(estimator).fit(frame, y)
    out = fitted.transform(frame)
    assert out.index.equals(frame.index)
    assert_allclose(out, expected, atol=1e-8)
    names = fitted.get_feature_names_out()
    assert [label if isinstance(label, str) else f"{label:g}" for label in out] == list(names)

    fitted = on_axis(estimator).fit(X.values, y)
    assert type(fitted.transform(X.values)) is np.ndarray
    assert_allclose(fitted.transform(X.values), expected, atol=1e-8)
    for container in ("pandas", "polars"):
        out = fitted.set_output(transform=container).transform(X.values)
        assert type(out).__module__.startswith(container)
        assert list(out.columns) == list(fitted.get_feature_names_out())


@pixelwise
def test_other_wavelengths_are_refused(estimator):
    if isinstance(estimator, sh.BandResampler):
        pytest.skip("taking other sensors is its job")
    X, y = scene()
    fitted = clone(estimator).fit(X, y)
    for other in (X.assign_coords(wavelength=X.wavelength + 3), X[..., ::-1], X[..., 1:]):
        with pytest.raises(ValueError, match="BandResampler"):
            apply(fitted, other)


@pixelwise
@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf, np.ma.masked])
def test_a_missing_pixel_is_ignored_and_changes_no_other(estimator, hole):
    X, y = scene()
    outputs = []
    for factor in (1, 1.5):
        values = np.ma.array(X.values, copy=True) if hole is np.ma.masked else X.values.copy()
        values[1, 4] *= factor
        values[1, 4, 0] = hole
        outputs.append(run(on_axis(estimator), values, y).reshape(12 * 15, -1))
    pixel = 15 + 4
    gap = outputs[0][pixel]
    if isinstance(estimator, BAND_BY_BAND):
        assert np.isnan(gap).tolist() == [True] + [False] * 30
    else:
        assert np.isnan(gap).all()
    others = [np.delete(output, pixel, axis=0) for output in outputs]
    assert np.isfinite(others[0]).all()
    assert_array_equal(*others)


@pixelwise
def test_a_band_that_is_missing_everywhere_is_named(estimator):
    X, y = scene()
    X[..., 5] = np.nan
    if isinstance(estimator, BAND_BY_BAND):
        assert np.isfinite(run(estimator, X, y)).sum() == 12 * 15 * 30
        return
    with pytest.raises(ValueError, match=r"band 5 \(500 nm\).*BandSelector"):
        clone(estimator).fit(X, y)
    with pytest.raises(ValueError, match="no valid pixels"):
        clone(estimator).fit(X * np.nan, y)
    with pytest.warns(UserWarning, match=r"band 5 \(500 nm\).*BandSelector"):
        assert np.isnan(apply(clone(estimator).fit(*scene()), X)).all()


@pixelwise
@pytest.mark.parametrize(
    ("given", "returned"),
    [("f4", "f4"), ("f8", "f8"), (">f4", "f4"), ("u2", "f4"), (">i2", "f4"), ("i4", "f8")],
)
@pytest.mark.filterwarnings("ignore:The target is .* other units")  # X is scaled, and it is not
def test_types_are_kept_and_do_not_wrap(estimator, given, returned):
    X, y = scene()
    counts = (X * 30000).round()
    out, expected = run(estimator, counts.astype(given), y), run(estimator, counts, y)
    assert out.dtype == returned
    assert_allclose(out, expected, atol=2e-3 * float(np.abs(expected).max()))


@pixelwise
def test_strided_and_mapped_input_is_as_good_as_any(estimator, tmp_path):
    X, y = scene()
    expected = run(estimator, X, y)
    np.save(tmp_path / "bil.npy", np.ascontiguousarray(X.values.transpose(0, 2, 1)))
    mapped = np.load(tmp_path / "bil.npy", mmap_mode="r").transpose(0, 2, 1)
    for values in (mapped, np.asfortranarray(X), np.repeat(X.values, 2, axis=1)[:, ::2]):
        assert_allclose(run(estimator, X.copy(data=values), y), expected, atol=1e-8)


@pixelwise
def test_dask_input_gives_a_lazy_output(estimator):
    X, y = scene()
    lazy = run(estimator, X.chunk(row=5, col=8, band=20), y)
    assert lazy.chunks is not None
    assert_allclose(lazy, run(estimator, X, y), atol=1e-7)


@pixelwise
def test_memory_is_the_output_and_a_few_blocks(estimator):
    X, y = scene()
    fitted = clone(estimator).fit(X.astype("f4"), y)
    apply(fitted, X.astype("f4"))
    large = np.broadcast_to(X.values.astype("f4"), (2000, *X.shape))  # 45 MB, if it were copied
    with threadpool_limits(2):
        tracemalloc.start()
        out = apply(fitted, large)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < out.nbytes + 16e6


@pixelwise
def test_an_output_that_cannot_fit_is_refused(estimator):
    X, y = scene()
    endless = np.broadcast_to(X.values, (10**9, *X.shape))
    with pytest.raises(MemoryError, match="chunks="):
        apply(clone(estimator).fit(X, y), endless)


@pixelwise
def test_a_failed_fit_leaves_the_model_as_it_was(estimator):
    X, y = scene()
    fitted = clone(estimator).fit(X, y)
    expected = apply(fitted, X)
    with pytest.raises(ValueError, match="0 sample"):
        fitted.fit(X[:0], y[:0])
    assert_array_equal(apply(fitted, X), expected)


@pixelwise
def test_parallel_cross_validation_with_and_without_routing(estimator):
    X, y = sh.labeled_pixels(*scene((24, 30)))
    model = make_pipeline(estimator)
    if hasattr(estimator, "transform") and not is_classifier(estimator):
        model = make_pipeline(estimator, LinearDiscriminantAnalysis())
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    options = {
        "cv": sh.SpatialBlockKFold(2, block_size=6, buffer=0, by="block"),
        "scoring": lambda fitted, X, y: roc_auc_score(y, getattr(fitted, method)(X)),
        "params": {},
    }
    expected = cross_val_score(model, X, y, error_score="raise", **options)
    for routing in (False, True):
        with sklearn.config_context(enable_metadata_routing=routing):
            assert_allclose(cross_val_score(model, X, y, n_jobs=2, **options), expected)


def changed(X, change):
    return tuple(map(change, X)) if isinstance(X, tuple) else change(X)


def flag(X, band, level):
    X = X.assign_coords(good_band=("band", np.arange(X.sizes["band"]) != band))
    return X.where(X.good_band, level)


def own_values(out):
    """Return a result without the bands that it flags as bad."""
    return np.asarray(
        out[..., out.good_band.values] if "good_band" in getattr(out, "coords", ()) else out
    )


@every
@pytest.mark.parametrize("level", [9.0, np.nan])
def test_what_a_bad_band_holds_reaches_nothing_and_costs_no_pixel(estimator, kind, level):
    X, y = sample(kind)
    if kind == "objects":
        image, labels = scene((32, 36))
        objects = 1 + np.indices(labels.shape)[1] // 3
        pairs = [
            sh.labeled_pixels(flag(image, 2, v), labels, objects=objects) for v in (0.3, level)
        ]
    else:
        pairs = [(changed(X, lambda part, v=v: flag(part, 2, v)), y) for v in (0.3, level)]
    clean, spoiled = (own_values(run(estimator, *pair)) for pair in pairs)
    assert_allclose(spoiled, clean, atol=1e-10)


@every
def test_a_band_in_use_that_is_flagged_later_is_refused_or_stays_flagged(estimator, kind):
    X, y = sample(kind)
    fitted = clone(estimator).fit(X, y)
    if not method_of(fitted) or kind == "pair":
        return
    band = int(np.flatnonzero(fitted.used_bands_)[1])
    if fitted._bandwise and method_of(fitted) == "transform":
        out = apply(fitted, flag(X, band, 5.0))
        assert_allclose(own_values(out), np.asarray(apply(fitted, X))[..., out.good_band.values])
    else:
        with pytest.raises(ValueError, match="flags as bad"):
            apply(fitted, flag(X, band, -5.0))


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [one for one in EVERY if one[1] not in ("objects", "panels")],
    ids=name_of,
)
def test_packing_and_border_fills_are_undone_once_and_not_carried_on(estimator, kind):
    def packed(X):
        counts = ((X + 0.1) / 2**-14).round().astype("i4").where(X.row != 3, -9999)
        counts = counts.where(X.row > 0, 1000)  # a border, at a measured value under 0
        return counts.assign_attrs(scale_factor=2**-14, add_offset=-0.1, missing_value=-9999)

    def measured(X):
        return (((X + 0.1) / 2**-14).round() * 2**-14 - 0.1).where((X.row != 3) & (X.row > 0))

    X, y = sample(kind)
    out, expected = (run(estimator, changed(X, form), y) for form in (packed, measured))
    assert_allclose(out, expected, atol=1e-7)
    assert not {"scale_factor", "add_offset", "missing_value"} & set(out.attrs)


@every
def test_the_fitted_state_is_the_public_attributes(estimator, kind):
    X, y = sample(kind)
    fitted = clone(estimator).fit(X, y)
    expected = apply(fitted, X, y)
    assert b"skhyper._core" not in pickle.dumps(fitted)
    twin = clone(estimator)
    vars(twin).update({name: one for name, one in vars(fitted).items() if name[0] != "_"})
    assert_array_equal(apply(twin, X, y), expected)
