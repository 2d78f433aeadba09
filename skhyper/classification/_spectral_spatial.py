"""A classifier that finds out by itself how far a pixel's surroundings help."""

import copy
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from skhyper._core import (
    Array,
    Bands,
    Block,
    Bools,
    Chain,
    Cube,
    Floats,
    Ints,
    Labels,
    Moments,
    Origin,
    PixelClassifier,
    Plan,
    Spatial,
    Spectra,
    Stage,
    containers,
    fitting,
    map_pixels,
    run_parallel,
)
from skhyper.model_selection import SpatialBlockKFold, labeled_pixels
from skhyper.spatial import MultiscaleFeatures

from ._kernel_ridge import Expert, Shares, fit_expert, to_shares
from ._mixing import mix, sharpness

SPECTRAL = ("spectra", "shape")  # experts on all bands, which need no image
SPATIAL = {
    "texture": ("small", "texture"),
    "context": ("shape", "near", "large"),
    "objects": ("flat", "profile"),
    "surroundings": ("large", "wide"),
}

_MOST_PIXELS = 12_000
_FEW_PIXELS = 500
_LANDMARKS_A_CLASS, _MOST_LANDMARKS = 170, 500
_SPECTRAL_GAMMA, _SPATIAL_GAMMA = 2.0, 0.5


def _groups_of(experts: Any) -> list[str]:
    """Return the groups that some experts need; "near" guides the smoothing of their answer."""
    return sorted({"near", *(group for name in experts for group in SPATIAL.get(name, ()))})


def _columns(groups: Any, expert: str) -> list[Ints]:
    return [np.r_[groups.columns[group]] for group in SPATIAL[expert]]


def _inner_folds(table: Spectra, rows: Ints, codes: Ints, seed: int) -> tuple[Bools, Ints]:
    """Return which rows train in each fold, and the fold in which each is tested."""
    places = SpatialBlockKFold._places_of(table, rows)
    if places is None or not ({"row", "col"} <= places.coords.keys() or "object" in places.coords):
        own = {} if places is None else {name: one.values for name, one in places.coords.items()}
        places = Bands(1).label(codes[:, None], **own, object=np.arange(len(rows)))
    # Few labels cannot spare a fifth, and lie too far apart to be held out by the block.
    n_splits, block_size = (20, 4) if len(rows) <= _FEW_PIXELS else (5, 16)
    cv = SpatialBlockKFold(n_splits, block_size=block_size, random_state=seed)
    try:
        splits = cv._inner_splits(cv, places, codes, None)
    except ValueError:  # the pixels lie too close together to hold any out
        splits = [([], slice(None))]
    trains, folds = np.zeros((len(rows), len(splits)), bool), np.empty(len(rows), np.intp)
    for fold, (train, test) in enumerate(splits):
        trains[train, fold], folds[test] = True, fold
    return trains, folds


class _Scores(Spatial):
    """Mix the experts' class shares, and smooth them as far as the spatial experts have weight."""

    n_outputs: int
    reach: int

    def __init__(self, groups: Any, spectral: Shares, spatial: Shares, sigma_range: float) -> None:
        self.groups, self.spectral, self.spatial = groups, spectral, spatial
        self.n_outputs, self.sigma_range = spatial.n_outputs, sigma_range
        self.reach = groups.reach + groups.within_reach
        weights = [sum(one.weight for _, one in part.experts) for part in (spectral, spatial)]
        self.smoothed = weights[1] / sum(weights)

    @property
    def width(self) -> int:
        return 64 + 2 * self.n_outputs  # of a strip; the features are held a tile at a time

    def _of_tile(self, tile: Floats) -> Floats:
        features = self.groups.compute(tile)
        table = Spectra.of(features.reshape(-1, features.shape[2]))
        shares: Floats = map_pixels(table, self.spatial).reshape(*tile.shape[:2], -1)
        shares += tile[..., -self.n_outputs :]
        smooth = self.groups.within_regions(shares, features, self.sigma_range)
        shares += self.smoothed * (smooth - shares)
        return shares

    def _joined(self, function: Callable[[Floats], Array], window: Spectra) -> Array:
        image: Array = self.groups.by_tiles(
            function, window, self.reach, np.dtype(np.float32), self.spectral
        )
        return image

    def bind(self, window: Spectra, first: int) -> Stage:
        stage = self.stored(self._joined(self._of_tile, window), first)
        stage.dtype = window.dtype
        return stage


class _Winners(_Scores):
    """Keep only each pixel's best class, which takes far less memory than its shares."""

    def _best(self, tile: Floats) -> Array:
        shares = self._of_tile(tile)
        return np.where(np.isnan(shares[..., 0]), -1, shares.argmax(axis=2)).astype(np.int16)

    def bind(self, window: Spectra, first: int) -> Stage:
        codes = self.stored(self._joined(self._best, window), first)
        return Chain([codes, _Indicators(self.n_outputs, window.dtype)])


class _Indicators(Stage):
    """Turn class indices into scores of 0 and 1; -1 is a missing pixel."""

    def __init__(self, n_classes: int, dtype: np.dtype[Any]) -> None:
        self.n_outputs, self.dtype = n_classes, dtype
        self.table = np.vstack([np.eye(n_classes), np.full(n_classes, np.nan)]).astype(dtype)

    def __call__(self, block: Block, out: Array) -> None:
        out[:] = self.table[cast("Ints", block.values)]


class SpectralSpatialClassifier(PixelClassifier):
    """Classify each pixel by its spectrum and, as far as that helps, by its surroundings.

    This is the classifier to try first; it has nothing to tune. Six experts see different features,
    and are weighted by how well they predict images or regions that they have not seen.

    Fit it on a table from `labeled_pixels`, an image and its map, or lists of them. Any other
    table has no image, and gets the two spectral experts alone. A model in which a spatial expert
    has weight refuses such a table.

    Parameters
    ----------
    random_state : int, Generator, RandomState or None, default=None
        Picks the landmarks and the inner folds. Every fit gives the same model, also with None.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    weights_ : dict
        The weight of each expert; they sum to 1. "spectra" sees the standardized bands, and "shape"
        the root of each band's share of the spectrum. The others see groups of
        `MultiscaleFeatures`: "texture" (small, texture), "context" (shape, near, large), "objects"
        (flat, profile) and "surroundings" (large, wide). What has no weight is not computed.
    expert_errors_ : dict
        The error rate of each expert on the inner folds; NaN where too little could be held out.
    experts_ : dict
        The arrays of those that have weight.
    features_ : MultiscaleFeatures or None
        None where no spatial expert has weight.
    sharpness_ : float
        The probabilities are the softmax of this times the mixed class shares.
    sigma_range_ : float
        That of the filter on the mix: 2, or 3 for up to 500 labels, whose mix is noisier.

    Notes
    -----
    Each expert is a kernel ridge regression of the class indicators, with the kernel ``1 / (1 +
    gamma * distance**2)`` at up to 500 landmarks (1,500 for a table with no image). The spectral
    ones also have linear terms and a squared hinge loss, as a support vector machine has. Their
    scores are projected onto shares that sum to 1, and mixed by non-negative least squares on folds
    of `SpatialBlockKFold`. Where nothing can be held out, as with one small patch a class, the
    spectral and the spatial experts get half of the weight each. The mix is then averaged within
    the image's regions, in proportion to the weight of the spatial experts.

    At most 12,000 labeled pixels are used. They are drawn from the classes in turn, so beyond that
    number the classes count more equally than their labels do. A pixel has no effect beyond 85
    pixels. The experts compute in float32.

    Examples
    --------
    Single pixels are too noisy here to tell the stripes apart:

    >>> import numpy as np
    >>> import skhyper as sh
    >>> labels = np.indices((40, 80))[1] // 10 % 2 + 1
    >>> noise = np.random.default_rng(0).normal(5, 1, (2, 40, 80, 4))
    >>> first, second = labels[..., None] + noise
    >>> model = sh.SpectralSpatialClassifier().fit(first, labels)
    >>> model.score(second, labels) > 0.97, model.expert_errors_["spectra"] > 0.1
    (True, True)
    """

    _small_algebra = True

    def __init__(
        self, *, random_state: int | np.random.Generator | np.random.RandomState | None = None
    ) -> None:
        self.random_state = random_state

    @property
    def _is_spatial(self) -> bool:  # type: ignore[override]
        return vars(self).get("features_", self) is not None

    def _table_of(self, images: list[Cube], maps: Any) -> tuple[Cube, Any]:
        """Return labeled pixels of images, with a map's 0 read as `fit` reads it everywhere."""
        pairs = zip(images, maps if np.iterable(maps) else [maps], strict=False)
        given = [
            Labels.for_fit(one, Spectra.of(image), self)
            for image, one in pairs
            if one is None or (np.ndim(one) and not containers.is_pandas(one))
        ]
        is_open = bool(given) and all(one.zero_is_open for one in given)
        if is_open:
            given[0].refuse_open_zero(np.unique(np.concatenate([one.classes for one in given])))
        background = None if is_open else "auto"
        return labeled_pixels(images, maps, background=background, max_pixels=_MOST_PIXELS)

    @fitting
    def fit(self, X: Cube, y: Any = None) -> Self:
        """Fit the experts and weigh them. Missing pixels are ignored.

        Parameters
        ----------
        X : array-like of shape (..., n_bands), or a list of images
            A table, best from `labeled_pixels`; an image or video; or images of any sizes.
        y : array-like of shape (...), or a list of maps
            The class of each pixel. Masked and NaN ones are left out. A map that holds 0 beside
            several classes must say what it means, by its legend.

        Returns
        -------
        self
            The fitted estimator.
        """
        if isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) > 2:
            n_dims, (X, y) = np.ndim(X[0]), self._table_of(list(X), y)
        elif (n_dims := len(Spectra.of(X).shape) + 1) > 2:
            X, y = self._table_of([X], [y])
        spectra = self._start(X, y)
        self.ndim_in_ = n_dims
        self.learn(spectra, y)
        return self

    def _training_rows(self, table: Spectra, y: Any) -> tuple[Ints, Ints]:
        """Set ``classes_``; return the rows to learn from, and their indices into it."""
        labels = Labels.for_fit(y, table, self)
        if not labels.known.any():
            raise ValueError("No pixel has a label: all of y is NaN, masked or background.")
        rows = np.flatnonzero(labels.known & table.valid())
        if not len(rows):
            raise table.no_valid_pixels()
        rows = rows[Labels.even_sample(labels.codes[rows], _MOST_PIXELS)]
        present, codes = np.unique(labels.codes[rows], return_inverse=True)
        self.classes_ = labels.classes[present]
        if len(present) > _MOST_PIXELS // 10:
            raise ValueError(
                f"y holds {len(labels.classes)} classes, and at most {_MOST_PIXELS // 10} can be "
                "learned. For measured values, use a regressor such as PLS."
            )
        labels.warn_of_lost(np.delete(labels.classes, present))
        return rows, codes

    def _inputs(self, table: Spectra, rows: Ints) -> dict[str, tuple[Floats, Floats, Floats]]:
        """Set ``features_``; return each expert's features, with their mean and factors.

        These give the features a total variance of 1. Bands count alike, and so do groups, within
        which the scores keep their proportions.
        """
        pixels = table.take(rows)
        shapes = map_pixels(Spectra.of(pixels), MultiscaleFeatures._shape(table.n_bands))
        inputs = {}
        for name, values in zip(SPECTRAL, (pixels, shapes), strict=True):
            factors = (moments := Moments.of_table(values)).standardizer()
            inputs[name] = values, moments.mean, factors / np.sqrt(np.count_nonzero(factors) or 1)
        self.features_: MultiscaleFeatures | None = None
        origin = Origin.of(table.source)
        if origin is None or not origin.images or not table.shape:
            return inputs
        some = table.source.isel({containers.ordered_dims(table.source)[0]: rows})
        self.features_ = MultiscaleFeatures().fit(some)
        groups = self.features_._groups(_groups_of(SPATIAL))
        stage = self.features_._on_used_bands(groups.for_rows())
        features = origin.rows(Spectra.of(some), stage)
        mean, variances = features.mean(axis=0, dtype=float), features.var(axis=0, dtype=float)
        for name in SPATIAL:
            parts = _columns(groups, name)
            totals = [np.full(len(part), variances[part].sum() or np.inf) for part in parts]
            columns, factors = np.concatenate(parts), (len(parts) * np.concatenate(totals)) ** -0.5
            inputs[name] = features[:, columns], mean[columns], factors
        return inputs

    def learn(self, spectra: Spectra, y: Any) -> None:
        seed: Any = 0 if self.random_state is None else copy.deepcopy(self.random_state)
        rng = np.random.default_rng(seed)
        rows, codes = self._training_rows(spectra, y)
        inputs = self._inputs(spectra, rows)
        targets = np.eye(len(self.classes_), dtype=np.float32)[codes]
        most = min(_LANDMARKS_A_CLASS * len(self.classes_), _MOST_LANDMARKS)
        most *= 3 if self.features_ is None else 1  # two experts have time to spare
        landmarks = Labels.even_sample(codes, max(most, 2 * len(self.classes_)), rng)
        trains, folds = _inner_folds(spectra, rows, codes, int(rng.integers(2**31)))
        # A pixel judges the experts only if its class was there to be learned.
        judges = np.flatnonzero((trains.T @ targets)[folds, codes])
        if 2 * len(judges) < len(codes):  # the few that are left would mislead
            judges, trains = judges[:0], trains[:, :0]

        def fit_one(name: str) -> tuple[dict[str, Any], Floats]:
            values, mean, factors = inputs[name]
            X = ((values - mean) * factors).astype(np.float32)
            gamma = _SPECTRAL_GAMMA if name in SPECTRAL else _SPATIAL_GAMMA
            expert, scores = fit_expert(X, targets, landmarks, trains, gamma, name in SPECTRAL)
            expert |= {"mean": mean, "factors": factors}
            return expert, to_shares(scores[judges, folds[judges]])

        names = list(inputs)
        experts, held_out = zip(*run_parallel(fit_one, names), strict=True)
        shares = np.array(held_out, np.float64)
        weights = mix(shares, targets[judges], len(SPECTRAL))
        self.weights_ = dict(zip(names, weights.tolist(), strict=True))
        self.experts_ = {n: one for n, one in zip(names, experts, strict=True) if self.weights_[n]}
        self.expert_errors_ = {
            name: float(np.mean(one.argmax(axis=1) != codes[judges])) if len(judges) else np.nan
            for name, one in zip(names, shares, strict=True)
        }
        self.sharpness_ = sharpness(np.tensordot(weights, shares, 1), targets[judges])
        self.sigma_range_ = 3.0 if len(rows) <= _FEW_PIXELS else 2.0
        if self.experts_.keys().isdisjoint(SPATIAL):
            self.features_ = None

    def stage(self, method: str) -> Stage | None:
        if method not in ("predict", "predict_proba"):
            return None
        n_bands, n_classes = self.n_features_in_, len(self.classes_)

        def expert(name: str, columns: Ints) -> Expert:
            return Expert(self.experts_[name], columns, self.sharpness_ * self.weights_[name])

        before = {"spectra": None, "shape": MultiscaleFeatures._shape(n_bands)}
        chosen = [name for name in SPECTRAL if name in self.experts_]
        spectral = Shares([(before[n], expert(n, np.arange(n_bands))) for n in chosen], n_classes)
        stage: Stage = spectral
        if self.features_ is not None:
            chosen = [name for name in SPATIAL if name in self.experts_]
            groups = self.features_._groups(_groups_of(chosen))
            experts = [(None, expert(n, np.concatenate(_columns(groups, n)))) for n in chosen]
            kind = _Winners if method == "predict" else _Scores
            stage = kind(groups, spectral, Shares(experts, n_classes), self.sigma_range_)
        return stage if method == "predict" else stage.softmax()

    def _add_to(self, plan: Plan, method: str, stage: Stage) -> None:
        if stage.is_spatial and plan.spectra.is_table:
            Origin.needed(plan.spectra, f"This {type(self).__name__} uses neighbors, so it")
        super()._add_to(plan, method, stage)

    def predict_proba(self, X: Cube) -> Cube:
        """Return the probability of each class, as calibrated on the inner folds.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.

        Returns
        -------
        array-like of shape (..., n_classes)
            NaN for a missing pixel.
        """
        return self._apply(X, "predict_proba")
