"""PLS with its validation, its maps and diagnostics, and the Kennard-Stone split."""

import contextlib
import io

import numpy as np
from ikpls.fast_cross_validation.numpy import PLS as FastValidation
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV, KFold

import skhyper as sh
from benchmarks.harness import Case


def mixtures(n_samples, n_bands):
    rng = np.random.default_rng(0)
    amounts = rng.normal(size=(n_samples, 30))
    X = amounts @ (rng.random((30, n_bands)) * 0.8 ** np.arange(30)[:, None])
    return X + rng.normal(0, 0.01, X.shape), amounts[:, :8].sum(axis=1) + rng.normal(size=n_samples)


def squared_errors(true, predicted):
    return ((true - predicted) ** 2).sum(axis=1)


def by_ikpls(X, y, folds, algorithm, n_jobs):
    model = FastValidation(algorithm, scale_X=False, scale_Y=False, copy=False)
    with contextlib.redirect_stdout(io.StringIO()):
        return model.cross_validate(X, y, 20, folds, squared_errors, n_jobs=n_jobs, verbose=0)


def by_search(X, y, cv):
    grid, scoring = {"n_components": range(1, 21)}, "neg_mean_squared_error"
    return GridSearchCV(PLSRegression(scale=False), grid, cv=cv, scoring=scoring).fit(X, y)


def residuals_by_numpy(X, mean, rotations, loadings):
    left = X - mean
    left -= left @ rotations @ loadings.T
    return np.einsum("ij,ij->i", left, left)


def kennard_stone_by_numpy(X, count):
    distances = euclidean_distances(X, squared=True)
    chosen = list(divmod(distances.argmax(), len(X)))
    gaps = distances[chosen].min(axis=0)
    while len(chosen) < count:
        chosen.append(gaps.argmax())
        np.minimum(gaps, distances[chosen[-1]], out=gaps)
    return chosen


def cases():
    for shape, speedup, algorithms in [
        ((1000, 200), 2, (1, 2)),
        (
            (100_000, 200),
            4,
            (2,),
        ),  # ikpls's first algorithm suits wide tables, its second tall ones
        ((60, 3600), 2, (1,)),
    ]:
        X, y = mixtures(*shape)
        table = f"table {shape[0]}x{shape[1]} float64"
        for name, cv in {
            "runs": KFold(10),
            "shuffled": KFold(10, shuffle=True, random_state=0),
        }.items():
            folds = np.empty(len(X), int)
            for fold, (_, test) in enumerate(cv.split(X)):
                folds[test] = fold
            yield Case(
                f"PLS fit, 10 folds ({name}), 20 components",
                table,
                lambda: sh.PLS(cv=cv).fit(X, y),
                {
                    f"ikpls algorithm {k}, n_jobs={n}": lambda k=k, n=n: by_ikpls(X, y, folds, k, n)
                    for k in algorithms
                    for n in (1, -1)
                },
                speedup=speedup,
            )
        yield Case(
            "PLS fit, against a grid search",
            table,
            lambda: sh.PLS(cv=cv).fit(X, y),
            {"GridSearchCV over PLSRegression": lambda: by_search(X, y, cv)},
            speedup=100 if shape[1] == 200 else None,
            large=shape[0] > 1000,
        )

    X, y = mixtures(100_000, 200)
    model, stock = sh.PLS(10).fit(X, y), PLSRegression(10, scale=False).fit(X[:2000], y[:2000])
    X = X.astype(np.float32)
    parts = [one.astype(np.float32) for one in (model.mean_, model.x_rotations_, model.x_loadings_)]
    image = X.reshape(250, 400, 200)
    yield Case(
        "PLS predict",
        "image 250x400x200 float32",
        lambda: model.predict(image),
        {"PLSRegression": lambda: stock.predict(X)},
        copy_of=image,
    )
    yield Case(
        "PLS q_residuals",
        "image 250x400x200 float32",
        lambda: model.q_residuals(image),
        {"NumPy": lambda: residuals_by_numpy(X, *parts)},
    )
    X = sh.datasets.load_indian_pines()[0].values.reshape(-1, 200)[:20_000:4].astype(np.float64)
    yield Case(
        "KennardStone split",
        "Indian Pines 5000x200 float64",
        lambda: next(sh.KennardStone().split(X)),
        {"NumPy on all distances": lambda: kennard_stone_by_numpy(X, 3750)},
    )
