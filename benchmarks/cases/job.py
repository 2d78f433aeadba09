"""The whole job of the README, and its parts, beside the same job written by hand."""

import cv2
import numpy as np
from skimage.filters.rank import majority
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skhyper as sh
from benchmarks.cases.selection import guided_filter
from benchmarks.harness import Case
from benchmarks.peers import napca, table
from benchmarks.scenes import label

GRID = {"edgepreservingfilter__sigma_space": [2, 5, 20], "svc__C": [1, 10]}


def spatial_search(cube, labels, classifier, grid, name):
    X, y = sh.labeled_pixels(cube, labels)
    model = make_pipeline(sh.NAPCA(20), sh.EdgePreservingFilter(), classifier)
    folds = list(sh.SpatialBlockKFold(3).split(X, y))

    def by_hand():
        for params in ParameterGrid(grid):
            for train, test in folds:
                first, smooth, last = clone(model).set_params(**params).named_steps.values()
                image = smooth.fit_transform(first.fit(X[train]).transform(cube.values))
                rows = image[X.row.values, X.col.values]
                last.fit(rows[train], y[train]).score(rows[test], y[test])

    search = GridSearchCV(model, grid, cv=folds, refit=False, error_score="raise")
    return Case(
        f"GridSearchCV NAPCA, filter, {name}",
        f"Indian Pines, {3 * len(ParameterGrid(grid))} fits",
        lambda: search.fit(X, y),
        {"a loop by hand": by_hand},
        speedup=1 / 1.25,
    )


def whole_job(cube, labels):
    widths = [1, 4]

    def ours():
        X, y = sh.labeled_pixels(cube, labels)
        model = make_pipeline(sh.NAPCA(20), sh.EdgePreservingFilter(), SVC())
        grid = {"edgepreservingfilter__sigma_range": widths}
        search = GridSearchCV(model, grid, cv=sh.SpatialBlockKFold(2))
        return sh.evaluate(search, X, y), sh.predict_map(search.fit(X, y), cube)

    X, y = sh.labeled_pixels(cube, labels)
    outer = list(sh.SpatialBlockKFold().split(X, y))
    parts = [*(train for train, _ in outer), np.arange(len(y))]
    inner = [list(sh.SpatialBlockKFold(2).split(X[rows], y[rows])) for rows in parts]

    def by_hand():
        scores = napca(cube.values).reshape(*labels.shape, -1)
        images = [guided_filter(scores, eps=width**2) for width in widths]
        tables = [image[labels.values > 0] for image in images]

        def search(rows, folds):
            found = [cross_val_score(SVC(), one[rows], y[rows], cv=folds) for one in tables]
            best = np.mean(found, axis=1).argmax()
            return best, SVC().fit(tables[best][rows], y[rows])

        *tried, (best, model) = map(search, parts, inner)
        for (which, fitted), (_, test) in zip(tried, outer, strict=True):
            fitted.predict(tables[which][test])
        return model.predict(table(images[best]))

    peers = {"NumPy's MNF, a guided filter and SVC, given folds": by_hand}
    return Case("evaluate, fit and map, as in the README", "Indian Pines", ours, peers)


def parts(cube, labels):
    X, y = sh.labeled_pixels(cube, labels)
    folds = list(sh.SpatialBlockKFold().split(X, y))
    yield Case(
        "evaluate CLDA",
        "Indian Pines",
        lambda: sh.evaluate(sh.CLDA(), X, y, cv=folds),
        {"cross_val_predict": lambda: cross_val_predict(sh.CLDA(), X, y, cv=folds)},
    )
    for tiles in (1, 10):
        noisy = np.tile(np.asarray(sh.CLDA().fit(X, y).predict(cube.values)), (tiles, tiles))
        size = f"map {'x'.join(map(str, noisy.shape))}"
        yield Case(
            "clean_map",
            size,
            lambda: sh.clean_map(noisy),
            {
                "scikit-image": lambda: majority(noisy.astype(np.uint8), np.ones((3, 3))),
                "OpenCV": lambda: majority_by_opencv(noisy),
            },
        )
    yield Case("to_map", "Indian Pines", lambda: sh.to_map(X, y))

    def blur(image):
        return cv2.blur(np.asarray(image), (5, 5))

    image = np.tile(cube.values[..., :20].astype(np.float32), (5, 5, 1))
    step = sh.Imagewise(blur, reach=2).fit(image)
    yield Case(
        "Imagewise transform",
        label("image", image),
        lambda: step.transform(image),
        {"the function itself": lambda: blur(image)},
    )


def majority_by_opencv(labels):
    best, out = np.zeros(labels.shape, np.uint8), labels.copy()
    for one in range(1, labels.max() + 1):
        votes = cv2.boxFilter((labels == one).view(np.uint8), -1, (3, 3), normalize=False)
        np.copyto(out, one, where=votes > best)
        np.maximum(best, votes, out=best)
    return out


def cases():
    cube, labels = sh.datasets.load_indian_pines()
    yield whole_job(cube, labels)
    yield spatial_search(cube, labels, SVC(), GRID, "SVC")
    quick = {"edgepreservingfilter__sigma_space": [2, 5, 20], "clda__shrinkage": [1e-4, 1e-2]}
    yield spatial_search(cube, labels, sh.CLDA(), quick, "CLDA")
    yield from parts(cube, labels)
