"""Every kind of model comes back from its file with the same outputs."""

import copy
import inspect
import io
import runpy
import warnings
import zipfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import skops.io
import xarray as xr
from chemotools.utils.discovery import all_estimators as all_of_chemotools
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.utils.testing import all_estimators as all_of_imblearn
from numpy.testing import assert_allclose, assert_array_equal
from optuna_integration import OptunaSearchCV
from scipy import stats
from sklearn import model_selection as selection
from sklearn.base import clone
from sklearn.cluster import Birch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators, get_tags

import skhyper as sh

METHODS = ("predict", "transform", "predict_proba", "decision_function", "score_samples")
COMMON = runpy.run_path(Path(__file__).parents[2] / "test_common.py")
# These take text or labels, or need arguments that are no estimators.
NOT_OF_SPECTRA = ("Vectorizer", "Hasher", "Binarizer", "LabelEncoder", "Isotonic", "Patch")
OTHERS = [
    pytest.param(kind, id=f"{kind.__module__.partition('.')[0]}.{name}")
    for name, kind in [*all_estimators(), *all_of_imblearn(), *all_of_chemotools()]
    if not any(part in name for part in NOT_OF_SPECTRA)
]

pytestmark = pytest.mark.filterwarnings("ignore")


def checked(path):
    """Return the methods whose outputs a file holds."""
    data = zipfile.ZipFile(path).read("checks.bin")
    facts = skops.io.load(io.BytesIO(data), trusted=skops.io.get_untrusted_types(data=data))
    return {output["method"] for output in facts.get("checks", {}).get("outputs", ())}


def round_trip(model, X, path, **options):
    sh.save_model(path, model, **options)
    loaded = sh.load_model(path, trusted=[np.flipud])  # that of the common Imagewise
    assert type(loaded) is type(model)
    for method in checked(path):
        ours, theirs = (getattr(one, method)(X) for one in (loaded, model))
        ours, theirs = (getattr(one, "toarray", lambda one=one: one)() for one in (ours, theirs))
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    return loaded


@pytest.mark.parametrize("with_data", [False, True], ids=["alone", "like"])
@pytest.mark.parametrize(("estimator", "kind"), COMMON["EVERY"], ids=COMMON["name_of"])
def test_every_skhyper_estimator_is_stored_and_checked(estimator, kind, with_data, path):
    X, y = COMMON["sample"](kind)
    model = clone(estimator).fit(X, y)
    round_trip(model, X, path, like=X if with_data else None)
    has_own_code = isinstance(model, sh.Imagewise)
    methods = {method for method in METHODS if hasattr(model, method)}
    assert checked(path) == (set() if has_own_code and not with_data else methods)


def built(kind):
    """Return a small instance of a class, with an estimator wherever it needs one."""
    inner = Ridge() if "Regress" in kind.__name__ else LogisticRegression()
    given = {"estimators": [("one", inner)], "steps": [("one", inner)], "estimator": inner}
    given |= {"transformers": [("one", PCA(2), [0, 1, 2])], "transformer_list": [("one", PCA(2))]}
    given |= dict.fromkeys(["param_grid", "param_distributions"], {"C": [1, 2]})  # noqa: RUF024
    parameters = inspect.signature(kind).parameters
    needed = [name for name, one in parameters.items() if one.default is one.empty]
    needed += ["estimator"] * ("Chain" in kind.__name__ or "SelfTraining" in kind.__name__)
    if not set(needed) <= given.keys():
        pytest.skip("it needs data or a fitted model as a parameter")
    small = {"n_estimators": 2, "max_iter": 250, "n_components": 2, "n_features_to_select": 1}
    small = {name: value for name, value in small.items() if name in parameters}
    if kind.__name__.startswith(("LinearDiscriminant", "OrthogonalMatching", "SpectralBi")):
        small = {}
    if "Boosting" in kind.__name__ or "Learning" in kind.__name__ or "Sparse" in kind.__name__:
        small |= {"max_iter": 3} if "max_iter" in small else {}
    return kind(**{name: given[name] for name in needed}, **small)


@pytest.mark.parametrize("kind", OTHERS)
def test_every_other_estimator(kind, path):
    y = np.repeat([1, 2], [40, 30])
    X = np.random.default_rng(0).random((70, 24)) + y[:, None] - 0.9
    model = built(kind)
    name, tags = kind.__name__, get_tags(model)
    if tags.input_tags.pairwise:
        X = X @ X.T
    if not tags.target_tags.single_output or name in ("CCA", "PLSCanonical", "PLSSVD"):
        y = np.column_stack([y, X[:, 0] > 1])
    model = FrozenEstimator(LDA().fit(X, y)) if kind is FrozenEstimator else model
    round_trip(model.fit(X, y), X, path, like=X)
    is_random = kind.__module__.startswith("chemotools.augmentation") or name == "MissingIndicator"
    assert checked(path) or is_random or not any(hasattr(model, method) for method in METHODS)


def searches():
    model = make_pipeline(sh.NAPCA(3), sh.EdgePreservingFilter(), SVC())
    cv, grid = sh.SpatialBlockKFold(2, block_size=6, buffer=0), {"svc__C": [1, 10]}
    yield selection.GridSearchCV(model, grid, cv=cv, scoring=["f1", "accuracy"], refit="f1")
    yield selection.HalvingGridSearchCV(model, grid, cv=2, random_state=0)
    yield selection.RandomizedSearchCV(model, {"svc__C": stats.loguniform(1, 9)}, n_iter=2, cv=cv)
    ranges = {"svc__C": optuna.distributions.FloatDistribution(1, 9, log=True)}
    with warnings.catch_warnings(action="ignore"):  # it is experimental
        search = OptunaSearchCV(model, ranges, cv=cv, n_trials=2, random_state=0)
    yield search


@pytest.mark.parametrize("search", [*searches()], ids=lambda search: type(search).__name__)
def test_a_search_keeps_its_results_and_can_run_again(search, inputs, path):
    X, y = inputs["table"]
    loaded = round_trip(search.fit(X, y), X, path)
    assert checked(path) == {"predict", "decision_function"}
    assert (loaded.best_params_, loaded.best_score_) == (search.best_params_, search.best_score_)
    pd.testing.assert_frame_equal(*(pd.DataFrame(one.cv_results_) for one in (loaded, search)))
    assert loaded.score(X, y) == search.score(X, y)
    assert clone(loaded).fit(X, y).score(X, y) > 0.9


def test_a_compiled_pipeline_and_one_that_samples(inputs, path):
    X, y = inputs["table"]
    model = make_sampling_pipeline(sh.SNV(), SMOTE(), LDA()).fit(X, y)
    for one in (model, sh.compile_pipeline(model)):
        round_trip(one, X, path)
        assert "predict" in checked(path)


@pytest.mark.parametrize("with_data", [False, True])
def test_a_model_that_is_tied_to_its_detector_is_checked(with_data, inputs, path):
    cube, labels = inputs["image"]
    steps = sh.ReflectanceCalibrator(2 + cube[:3]), sh.EdgePreservingFilter(), SVC()
    X, y = sh.labeled_pixels(cube, labels)
    round_trip(make_pipeline(*steps).fit(X, y), X, path, like=X if with_data else None)
    assert "predict" in checked(path)


def test_a_parameter_that_lies_in_a_file_goes_into_the_model(inputs, tmp_path, path):
    cube = inputs["image"][0]
    sh.write_envi(tmp_path / "white.hdr", 2 + cube[:3])
    white = sh.read_envi(tmp_path / "white.hdr")
    sh.save_model(path, sh.ReflectanceCalibrator(white).fit(cube))
    xr.testing.assert_identical(sh.load_model(path).white, white)
    assert str(tmp_path).encode() not in path.read_bytes()


def test_awkward_parameters_keep_their_values(inputs, tmp_path, path):
    frame, y = inputs["frame"]
    columns = make_column_transformer(
        (FunctionTransformer(np.log1p), make_column_selector("^4")),
        (sh.MSC(frame.iloc[0, :9]), slice(0, 9)),
        remainder=StandardScaler(),
    )
    classifier = SVC(class_weight={False: 1, True: 5})
    model = make_pipeline(columns, classifier, memory=str(tmp_path)).fit(frame, y == 1)
    loaded = round_trip(model, frame, path)
    assert loaded[1].class_weight == {False: 1, True: 5}
    pd.testing.assert_series_equal(loaded[0].transformers[1][1].reference, frame.iloc[0, :9])


def test_a_loss_keeps_its_parameter(inputs, path):
    X = inputs["table"][0].values
    model = HistGradientBoostingRegressor("quantile", quantile=0.2, max_iter=2, warm_start=True)
    both = model, round_trip(model.fit(X, X[:, 0]), X, path)
    assert_array_equal(*(one.set_params(max_iter=4).fit(X, X[:, 0]).predict(X) for one in both))


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_neighbors_in_a_tree(algorithm, inputs, path):
    X, y = inputs["table"]
    round_trip(KNeighborsClassifier(algorithm=algorithm).fit(X, y), X, path)
    assert "predict" in checked(path)


@pytest.mark.parametrize(
    "model", [sh.NAPCA(2), sh.OTFPTransformer(), Birch(threshold=0.01, branching_factor=5)], ids=str
)
def test_a_stream_goes_on_after_loading(model, inputs, path):
    X = inputs["table"][0].values
    loaded = round_trip(model.partial_fit(X[:300]), X, path)
    copied = copy.deepcopy(model)
    assert_array_equal(*(one.partial_fit(X[300:]).transform(X) for one in (loaded, copied)))
