"""One decision for each object."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_clusterer, is_regressor

from skhyper._core import (
    Array,
    Bands,
    Cube,
    Floats,
    Ints,
    Labels,
    Legend,
    Objects,
    PixelClassifier,
    Plan,
    Spectra,
    check_choice,
    check_number,
    fitting,
    is_finite_row,
    kernel,
    warn,
)
from skhyper.pipeline import CompiledPipeline
from skhyper.pipeline import predict_map as predict_map

if TYPE_CHECKING:
    import pandas as pd

REPRESENTATIONS = ("pixels", "mean", "bootstrap_mean", "random_reflectance")
_BATCH_VALUES = 2**22
_TRAINING_VALUES = 2**24


def count_spectra(objects: Objects, representation: str, n_per_object: int) -> Ints:
    """Return how many spectra stand for each object."""
    if representation == "pixels":
        return objects.sizes
    return np.full(len(objects), 1 if representation == "mean" else n_per_object, np.intp)


def represent(
    spectra: Spectra, objects: Objects, representation: str, counts: Ints, keys: Ints
) -> tuple[Cube, Ints]:
    """Return the spectra that stand for the objects, and for each a pixel of its object."""
    sources = np.repeat(objects.firsts, counts)
    if representation == "pixels":
        values, sources = objects.pixels.take(objects.members, axis=0), objects.positions
    elif representation == "mean":
        values = objects.means()
    elif representation == "bootstrap_mean":
        values = objects.bootstrap_means(int(counts[0]), keys)
    else:
        values = objects.random_reflectance(counts, keys)
    synthetic = np.full(len(values), representation != "pixels")
    return objects.table(spectra, values, sources, synthetic), sources


@kernel
def _tally(votes: Floats, rows: Ints, bounds: Ints, out: Floats) -> None:
    """Average each object's `rows` of `votes` into zeros, leaving out those with NaN."""
    for index in range(len(out)):
        count = 0
        for row in rows[bounds[index] : bounds[index + 1]]:
            if is_finite_row(votes, row):
                count += 1
                for column in range(out.shape[1]):
                    out[index, column] += votes[row, column]
        for column in range(out.shape[1]):
            out[index, column] /= count


class ObjectClassifier(MetaEstimatorMixin, PixelClassifier):
    """Classify whole objects, such as leaves or seeds, with any classifier of spectra.

    Each object is turned into spectra in the same way in `fit` and in `predict`. Their class
    probabilities are averaged, and all the object's pixels get the most probable class.

    Parameters
    ----------
    estimator : classifier
        Any classifier or pipeline. One without ``predict_proba`` votes with its predictions.
    representation : {"pixels", "mean", "bootstrap_mean", "random_reflectance"}, default="pixels"
        The spectra that stand for an object: its own pixels, their mean, means of pixels drawn
        with replacement, or spectra that take each band from a random pixel. None is always
        best, so tune it.
    n_per_object : int, default=300
        The number of spectra for each object in the last two representations. `fit` takes
        fewer where they would add up to more than 16 million values.
    random_state : int, Generator, RandomState or None, default=None
        Seed of the last two representations. A fitted model always decides alike on the same
        object, whatever its id and whichever objects come with it.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone of `estimator`.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_objects_ : int
        The number of training objects.
    n_features_in_ : int
        Number of bands.
    wavelengths_ : ndarray of shape (n_bands,) or None
        Band centers of X.

    Notes
    -----
    The objects come from the ``object`` coordinate of X, or from ``groups``. In an image, object
    0 is the background; in a table every id is an object. In a video an id names one object in all
    frames, so stacked trays need ids of their own, as `ObjectSegmenter` gives them for the stack.
    Cross-validate with a splitter that never divides an object, such as `SpatialBlockKFold`.

    Examples
    --------
    >>> import skhyper as sh
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X = sh.as_spectra([[0.1], [0.2], [0.8], [0.9]], objects=[1, 1, 2, 2])
    >>> model = sh.ObjectClassifier(KNeighborsClassifier(1)).fit(X, ["elm", "elm", "oak", "oak"])
    >>> leaf = sh.as_spectra([[0.1], [0.2], [0.3], [0.7]], objects=[7, 7, 7, 7])
    >>> model.predict(leaf).tolist(), model.predict_proba(leaf)[0].tolist()
    (['elm', 'elm', 'elm', 'elm'], [0.75, 0.25])
    """

    _needs_objects = True

    def __init__(
        self,
        estimator: Any,
        *,
        representation: str = "pixels",
        n_per_object: int = 300,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.representation = representation
        self.n_per_object = n_per_object
        self.random_state = random_state

    def _check_params(self) -> None:
        check_choice("representation", self.representation, REPRESENTATIONS)
        check_number("n_per_object", self.n_per_object, 1, integer=True)

    def _ids(self, spectra: Spectra, groups: Any) -> Array:
        ids = Labels.objects(groups, spectra, "groups")
        if ids is None:
            raise ValueError(
                f"ObjectClassifier needs the object of each pixel, and X has no object ids. "
                f"{Objects.HOW_TO_GIVE}"
            )
        return ids

    @fitting
    def fit(self, X: Cube, y: Any = None, groups: Any = None) -> Self:
        """Fit a clone of the estimator to the spectra that stand for the objects.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table or an image. Missing pixels and an image's background are ignored.
        y : array-like of shape (...)
            The class of each pixel; one for each object.
        groups : array-like of shape (...), optional
            The object of each pixel; by default the ``object`` coordinate of X.

        Returns
        -------
        self
            The fitted classifier.
        """
        estimator = clone(self.estimator)
        if not hasattr(estimator, "predict") or is_regressor(estimator) or is_clusterer(estimator):
            raise ValueError(f"estimator={self.estimator!r} is invalid; choose a classifier.")
        spectra = self._start(X, y)
        ids = self._ids(spectra, groups)
        # Outside the objects a map's 0 is not learned, whatever it means.
        given = Labels.for_fit(y, spectra, self, among=Objects.number(spectra, ids) >= 0)
        classes, codes = given.classes, given.codes
        numbers = np.where(codes < 0, -1, Objects.number(spectra, ids))
        if numbers.max() < 0:
            raise ValueError("X has no labeled object to learn from; check the segmentation.")
        objects = Objects.of(spectra, numbers)
        if not len(objects):
            raise spectra.no_valid_pixels()
        objects.check_one_label(ids, classes, codes)
        Labels.warn_of_lost(classes[np.setdiff1d(codes[numbers >= 0], codes[objects.firsts])])

        if groups is not None:  # for a splitter inside the estimator
            spectra = spectra.with_coord("object", np.ma.getdata(ids))
        keys = Objects.random_keys(self.random_state, len(objects) + 1)
        each = min(self.n_per_object, max(_TRAINING_VALUES // spectra.n_bands // len(objects), 1))
        counts = count_spectra(objects, self.representation, each)
        table, sources = represent(spectra, objects, self.representation, counts, keys[:-1])
        self.estimator_ = estimator.fit(table, classes[codes[sources]])
        self.classes_ = np.asarray(estimator.classes_)
        self.n_objects_ = len(objects)
        self.representation_, self.seed_ = self.representation, int(keys[-1])
        return self

    @property
    def unknown_(self) -> Any:
        """The label of objects that are mostly rejected, if the estimator rejects pixels."""
        return CompiledPipeline(self.estimator_).unknown_

    @property
    def _labels(self) -> Array:
        return (
            np.append(self.classes_, self.unknown_) if hasattr(self, "unknown_") else self.classes_
        )

    def _votes(self, table: Cube) -> Floats:
        """Return each spectrum's share for each of `_labels`; NaN where it is missing."""
        model, labels = self.estimator_, self._labels
        soft = hasattr(model, "predict_proba") and len(self.classes_) > 1
        if soft:
            shares = np.ascontiguousarray(predict_map(model, table, method="predict_proba"))
            if len(labels) == len(self.classes_):
                return shares
        votes = np.equal.outer(np.asarray(predict_map(model, table)), labels).astype(float)
        if soft:
            votes[:, :-1] = np.where(votes[:, -1:], 0, shares)
        return np.where(votes.any(axis=1, keepdims=True), votes, np.nan)

    def _probabilities(self, spectra: Spectra, objects: Objects) -> Floats:
        representation, n_per_object = self.representation_, self.n_per_object
        out = np.zeros((len(objects), len(self._labels)))
        if representation == "pixels" and len(objects):  # in place, since sorting would copy them
            real = np.zeros(len(objects.pixels), bool)
            table = objects.table(spectra, objects.pixels, objects.origins, real)
            _tally(self._votes(table), objects.members, objects.bounds, out)
            return out
        counts = count_spectra(objects, representation, n_per_object)
        keys = np.full(len(objects), self.seed_, np.uint64)
        for span in Objects.batches(counts * spectra.n_bands, _BATCH_VALUES):
            table, _ = represent(spectra, objects[span], representation, counts[span], keys[span])
            bounds = np.append(0, np.cumsum(counts[span]))
            _tally(self._votes(table), np.arange(bounds[-1]), bounds, out[span])
        return out

    def _decide(self, spectra: Spectra, groups: Any) -> tuple[Objects, Floats]:
        """Return the objects that get a class, and their class probabilities."""
        self._check_params()
        numbers = Objects.number(spectra, self._ids(spectra, groups))
        objects = Objects.of(spectra, numbers)
        if not len(objects) and (message := spectra.dead_bands()):
            warn(message)
        probabilities = self._probabilities(spectra, objects)
        decided = ~np.isnan(probabilities[:, 0])
        return objects if decided.all() else objects.only(decided), probabilities[decided]

    def stage(self, method: str) -> None:
        return None

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        return {"representation": list(REPRESENTATIONS)}

    def predict(self, X: Cube, groups: Any = None) -> Cube:
        """Return for each pixel the class of its object.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        groups : array-like of shape (...), optional
            The object of each pixel; by default the ``object`` coordinate of X.

        Returns
        -------
        array-like of shape (...)
            Background and missing pixels get a value that is no class, as in `predict_map`.
        """
        spectra = self._open(X)
        objects, probabilities = self._decide(spectra, groups)
        codes, plan = np.full(spectra.n_pixels, -1), Plan(spectra)
        codes[objects.positions] = np.repeat(probabilities.argmax(axis=1), objects.sizes)
        plan.legend = Legend.of(self.legend_)
        plan.add_labels(plan.store(codes), self.classes_, unknown=getattr(self, "unknown_", None))
        return plan.run(spectra, "predict")

    def predict_proba(self, X: Cube, groups: Any = None) -> Cube:
        """Return for each pixel the class probabilities of its object.

        They are means over the object's spectra, or shares of their votes, and not calibrated.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        groups : array-like of shape (...), optional
            The object of each pixel; by default the ``object`` coordinate of X.

        Returns
        -------
        array-like of shape (..., n_classes)
            NaN for background and missing pixels.
        """
        spectra = self._open(X)
        objects, probabilities = self._decide(spectra, groups)
        out = np.full((spectra.n_pixels, len(self.classes_)), np.nan, spectra.dtype)
        out[objects.positions] = np.repeat(probabilities[:, : out.shape[1]], objects.sizes, axis=0)
        bands = Bands.of_scores(len(self.classes_), self.classes_)
        return out if spectra.is_table else spectra.wrap(out, bands)

    def predict_objects(self, X: Cube, groups: Any = None) -> "pd.DataFrame":
        """Return a table with one row for each object that has a valid pixel.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video.
        groups : array-like of shape (...), optional
            The object of each pixel; by default the ``object`` coordinate of X.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``object``, with its ``label``, that label's ``probability``, ``n_pixels``,
            the ``name`` where classes have names or can be Unknown, and any ``image`` of X.
        """
        import pandas as pd

        spectra = self._open(X)
        objects, probabilities = self._decide(spectra, groups)
        columns = {
            "label": self._labels[probabilities.argmax(axis=1)],
            "probability": probabilities.max(axis=1),
            "n_pixels": objects.sizes,
        }
        legend = replace(Legend.of(self.legend_), unknown=getattr(self, "unknown_", None))
        if legend.names or legend.unknown is not None:
            columns["name"] = [legend.name_of(label) for label in columns["label"].tolist()]
        if (images := spectra.coord("image")) is not None:
            columns["image"] = images[objects.firsts]
        ids = self._ids(spectra, groups)[objects.firsts]
        return pd.DataFrame(columns, pd.Index(ids, name="object"))

    def score(self, X: Cube, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the share of the objects' pixels whose class is predicted.

        Parameters
        ----------
        X : array-like of shape (..., n_bands)
            A table, image or video. Its background is left out; a missing pixel counts as wrong.
        y : array-like of shape (...)
            The true classes. Masked ones are left out.
        sample_weight : array-like of shape (...), optional
            The weight of each pixel; one over the size of its object counts each object once.
        groups : array-like of shape (...), optional
            The object of each pixel; by default the ``object`` coordinate of X.

        Returns
        -------
        float
            The accuracy.
        """
        spectra = self._open(X)
        inside = Objects.number(spectra, self._ids(spectra, groups)) >= 0
        predicted = spectra.align(self.predict(X, groups), "X")
        return self._accuracy(spectra, predicted, y, sample_weight, inside)
