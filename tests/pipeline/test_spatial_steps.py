"""Spatial steps inside a stock Pipeline, on tables that remember their images."""

import pickle
import warnings

import numpy as np
import pytest
import xarray as xr
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import skhyper as sh


def scene(shape=(48, 40), seed=0):
    rng = np.random.default_rng(seed)
    labels = np.add.outer(np.arange(shape[0]) // 8, np.arange(shape[1]) // 8) % 3 + 1
    means = np.random.default_rng(9).uniform(0.3, 0.7, (3, 12))
    values = means[labels - 1] + rng.normal(0, 0.25, (*shape, 12))
    return sh.as_spectra(values, wavelengths=np.linspace(400, 950, 12)), labels


def blur(image, sigma=1.0):
    return ndimage.gaussian_filter(image, (sigma, sigma, 0), truncate=2)


def job():
    return make_pipeline(sh.NAPCA(4), sh.EdgePreservingFilter(3), SVC())


CUBE, LABELS = scene()
CV = sh.SpatialBlockKFold(3, block_size=8, buffer=1, by="block")


@pytest.fixture
def small_strips(monkeypatch):
    monkeypatch.setattr("skhyper._core._windows._STRIP_VALUES", 1)
    monkeypatch.setattr("skhyper._core._windows._LARGE_STRIP_VALUES", 1)


def test_a_search_gives_the_scores_of_the_loop_by_hand():
    X, y = sh.labeled_pixels(CUBE, LABELS)
    grid = {"edgepreservingfilter__sigma_space": [1, 5], "svc__C": [0.1, 10]}
    search = GridSearchCV(job(), grid, cv=CV).fit(X, y)
    expected = []
    for sigma, C in [(1, 0.1), (1, 10), (5, 0.1), (5, 10)]:
        scores = []
        for train, test in CV.split(X, y):
            image = sh.NAPCA(4).fit(X[train]).transform(CUBE)
            table = sh.EdgePreservingFilter(sigma).fit_transform(image).values[X.row, X.col]
            scores.append(SVC(C=C).fit(table[train], y[train]).score(table[test], y[test]))
        expected.append(np.mean(scores))
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert_array_equal(sh.predict_map(search, CUBE).values.ravel(), search.predict(X))


@pytest.mark.parametrize("form", ["memory", "file", "dask"])
def test_rows_equal_those_of_the_whole_images(form, tmp_path, small_strips):
    scenes = [scene((150, 20), 1), scene((30, 44), 2)]
    images, maps = [image for image, _ in scenes], [labels for _, labels in scenes]
    maps[0][12:110] = 0
    for index, image in enumerate(images):
        sh.write_envi(tmp_path / f"{index}.hdr", image)
    chunks = {"file": None, "dask": 16}.get(form)
    opened = [sh.read_envi(tmp_path / f"{index}.hdr", chunks=chunks) for index in range(2)]
    opened = images if form == "memory" else opened
    X, y = sh.labeled_pixels(opened, maps)
    order = np.random.default_rng(0).permutation(len(y))[:900]
    steps = sh.SavGol(5), sh.Imagewise(blur, reach=2), sh.NAPCA(3), sh.EdgePreservingFilter(2)
    model = make_pipeline(*steps)
    table = model.fit_transform(X[order], y[order])
    for index, image in enumerate(images):
        own = table[table.image == index]
        whole = model.transform(image)
        assert_allclose(own, whole.values[own.row, own.col], atol=1e-8)
        assert_allclose(sh.predict_map(model, opened[index], method="transform"), whole, atol=1e-8)


def test_frames_of_a_video_are_kept_apart():
    video = xr.concat([scene(seed=seed)[0] for seed in range(3)], "frame")
    X, y = sh.labeled_pixels(video, LABELS)
    step = sh.Imagewise(blur, reach=2).fit(X, y)
    expected = np.array([blur(frame) for frame in video.values])
    assert_allclose(step.transform(X[::7]), expected.reshape(-1, 12)[::7])
    assert_allclose(step.transform(video.chunk(frame=1, row=10)), expected)


class Spy(TransformerMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, X, y=None):
        self.seen.append((set(np.unique(X[..., 0].round(-2)).tolist()), y))
        self.fitted_ = True
        return self

    def transform(self, X):
        return X


def test_no_held_out_image_or_label_reaches_a_fit():
    images = [scene(seed=seed)[0] + 100 * seed for seed in range(4)]
    X, y = sh.labeled_pixels(images, [LABELS] * 4)
    cv = sh.SpatialBlockKFold(4)
    Spy.seen.clear()
    cross_val_score(make_pipeline(sh.Imagewise(Spy(), reach=1), sh.CLDA()), X, y, cv=cv)
    expected = [set((100.0 * X.image.values[train]).tolist()) for train, _ in cv.split(X, y)]
    assert Spy.seen == [(levels, None) for levels in expected]

    train = np.flatnonzero(X.image < 3)
    other, shuffled = sh.labeled_pixels([*images[:3], -images[3]], [LABELS] * 3 + [LABELS[::-1]])
    fits = job().fit(X[train], y[train]), job().fit(other[train], shuffled[train])
    assert pickle.dumps(fits[0]) == pickle.dumps(fits[1])
    assert len(pickle.dumps(fits[0][:-1])) < images[0].nbytes / 10


def test_a_file_is_read_only_within_reach_and_travels_as_a_path(tmp_path, monkeypatch):
    cube, labels = scene((600, 30))
    labels[:300] = labels[320:] = 0
    sh.write_envi(tmp_path / "a.hdr", cube)
    X, y = sh.labeled_pixels(sh.read_envi(tmp_path / "a.hdr"), labels)
    assert len(pickle.dumps(X)) < cube.nbytes / 10
    lines, read = set(), sh.base.Spectra.read

    def spy(self, start=0, stop=None, bands=None):
        if self.shape == (600, 30):
            lines.update(range(start // 30, -(-stop // 30)))
        return read(self, start, stop, bands)

    monkeypatch.setattr(sh.base.Spectra, "read", spy)
    job().fit(X, y).predict(X)
    assert lines == set(range(300 - 16, 320 + 16))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_union(job()[:-1], sh.SNV()), LogisticRegression()),
        make_sampling_pipeline(*job()[:-1], SMOTE(random_state=0), SVC()),
        make_pipeline(sh.Pixelwise(StandardScaler()), sh.Imagewise(blur), SVC()),
        make_pipeline(sh.SNV(), VotingClassifier([("a", job()), ("b", sh.CLDA())])),
        make_pipeline(sh.Imagewise(FunctionTransformer(blur), reach=2), sh.CLDA()),
        GridSearchCV(job(), {"napca__n_components": [2, 4]}, cv=CV),
    ],
    ids=["union", "imblearn", "pixelwise", "voting", "function", "nested"],
)
def test_wrappers_map_as_they_predict(model, monkeypatch):
    monkeypatch.setattr("skhyper.pipeline._run._BATCH_VALUES", 5000)
    X, y = sh.labeled_pixels(CUBE, LABELS)
    assert cross_val_score(model, X, y, cv=CV).mean() > 0.7
    other = scene(seed=5)[0]
    expected = model.fit(X, y).predict(sh.labeled_pixels(other, LABELS)[0])
    assert_array_equal(sh.predict_map(model, other).values.ravel(), expected)
    assert_array_equal(sh.compile_pipeline(model).predict(X), model.predict(X))
    masked = sh.predict_map(model, other, mask=LABELS == 2).values.ravel()
    assert_array_equal(masked, np.where(y == 2, expected, 0))


def test_workers_caches_and_optuna(tmp_path):
    from optuna_integration import OptunaSearchCV

    sh.write_envi(tmp_path / "a.hdr", CUBE)
    X, y = sh.labeled_pixels(sh.read_envi(tmp_path / "a.hdr"), LABELS)
    expected = cross_val_predict(job(), X, y, cv=CV)
    assert_array_equal(cross_val_predict(job(), X, y, cv=CV, n_jobs=2), expected)
    cached = job().set_params(memory=str(tmp_path / "cache"))
    for _ in range(2):
        assert_array_equal(cross_val_predict(cached, X, y, cv=CV), expected)
    with warnings.catch_warnings(action="ignore"):  # Optuna's, of experimental and deprecated parts
        search = OptunaSearchCV(job(), sh.search_space(job()), cv=CV, n_trials=2, random_state=0)
        search.fit(X, y)
    assert "edgepreservingfilter__sigma_space" in search.best_params_
    assert_array_equal(sh.predict_map(search, CUBE).values.ravel(), search.predict(X))


def test_a_table_that_is_no_longer_its_images_own_is_refused():
    X, y = sh.labeled_pixels(CUBE, LABELS)
    edited = X.copy()
    edited[700, 3] += 0.1
    for table in (X * 2, X.values, edited, X.assign_coords(row=X.row + 1), X.copy(data=X[::-1])):
        with pytest.raises(ValueError, match="labeled_pixels"):
            clone(job()).fit(table, y)
    for model in (
        make_pipeline(StandardScaler(), *job()[1:]),
        make_sampling_pipeline(SMOTE(), *job()[1:]),
        BaggingClassifier(job()),
    ):
        with pytest.raises(ValueError, match="after the spatial step"):
            model.fit(X[100:], y[100:])


def test_bands_picked_from_a_table_are_named_as_the_cause():
    X, y = sh.labeled_pixels(CUBE, LABELS)
    for model in (job(), job()[1:], sh.SpectralSpatialClassifier()):
        with pytest.raises(ValueError, match="Bands were picked from X"):
            clone(model).fit(X[:, 2:10], y)
    assert sh.NAPCA(3).fit_transform(X[:, 2:10]).shape == (len(X), 3)
    assert_array_equal(sh.to_map(X[:, 2:10], y), sh.to_map(X, y))


def test_missing_pixels_and_bad_bands_reach_no_other_pixel_through_a_users_step():
    cube = CUBE.assign_coords(good_band=("band", np.arange(12) != 4)).copy()
    cube[..., 4] = cube[5, 5, 0] = np.nan
    out = sh.Imagewise(blur, reach=2).fit_transform(cube)
    assert np.argwhere(np.isnan(out.values).any(axis=2)).tolist() == [[5, 5]]
    assert_allclose(out[10:].isel(band=5), blur(CUBE.values)[10:, :, 5])


def test_a_step_that_changes_the_shape_is_refused():
    with pytest.raises(ValueError, match="keep the rows and columns"):
        sh.Imagewise(lambda image: image[::2]).fit(CUBE)
