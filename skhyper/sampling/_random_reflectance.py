"""Random Reflectance as an imbalanced-learn sampler."""

from collections import OrderedDict
from typing import Any, ClassVar, Self

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_sampling_strategy, check_target_type
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from skhyper._core import (
    Array,
    Cube,
    Ints,
    Labels,
    Objects,
    Spectra,
    SpectralEstimator,
    allocate,
    check_choice,
    check_number,
    fitting,
    warn,
)


def apportion(total: int, weights: Ints, start: float) -> Ints:
    """Share `total` in proportion to `weights`; `start` in [0, 1) decides who is rounded up."""
    ends = np.cumsum(weights)
    shares: Ints = np.diff((total * ends + int(start * ends[-1])) // ends[-1], prepend=0)
    return shares


def _take_labels(y: Any, rows: Ints) -> Any:
    if hasattr(y, "iloc"):
        return y.iloc[rows].reset_index(drop=True)
    taken = np.asanyarray(y)[rows]
    return taken.tolist() if isinstance(y, list) else taken


class RandomReflectanceSampler(SpectralEstimator, BaseOverSampler):
    """Synthesize spectra that take each band from a random pixel of one object, after [1]_.

    A sampler changes the number of rows, so it needs `imblearn.pipeline.Pipeline`, which runs it
    in ``fit`` only. To treat new objects alike in ``predict``, use `ObjectClassifier`.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        How many spectra each class has afterwards, as for any over-sampler of imbalanced-learn.
        ``"auto"`` brings all to the size of the largest. The objects of a class share its new
        spectra in proportion to their pixels, and the original rows come first, unchanged.
    n_per_object : int, optional
        Replace the pixels of each object by this many spectra; the paper takes 300. The classes
        are then balanced only by a `sampling_strategy` other than ``"auto"``.
    within : {"auto", "object", "class"}, default="auto"
        Whose pixels are mixed. ``"auto"`` takes objects, from ``groups`` or the ``object``
        coordinate of X, and falls back on classes with a warning.
    random_state : int, Generator, RandomState or None, default=None
        An integer gives the same spectra for any number of threads.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of spectra added to each class to balance it.
    groups_ : ndarray of shape (n_resampled,) or None
        The object of each row of the last `fit_resample`; None where it drew within classes.
    n_features_in_ : int
        Number of bands.
    wavelengths_ : ndarray of shape (n_bands,) or None
        Band centers of X.

    Notes
    -----
    Each band keeps its distribution within an object, and the correlation between bands is lost.
    Missing pixels are neither drawn from nor counted toward a class.

    Split the data by object. Spectra made from one object are near copies of each other, and a
    split that divides them scores well even on random labels.

    References
    ----------
    .. [1] P. A. Dmitriev, A. A. Dmitrieva and B. L. Kozlovsky, "Random Reflectance: a new
       hyperspectral data preprocessing method for improving the accuracy of machine learning
       algorithms", AgriEngineering 7(3), 90, 2025.

    Examples
    --------
    >>> import skhyper as sh
    >>> X = sh.as_spectra([[1.0, 10.0], [2.0, 20.0], [7.0, 70.0]], objects=[1, 1, 2])
    >>> sampler = sh.RandomReflectanceSampler(n_per_object=3, random_state=1)
    >>> spectra, labels = sampler.fit_resample(X, ["elm", "elm", "oak"])
    >>> spectra.values.tolist()
    [[2.0, 10.0], [2.0, 20.0], [1.0, 20.0], [7.0, 70.0], [7.0, 70.0], [7.0, 70.0]]
    >>> spectra.object.values.tolist()
    [1, 1, 1, 2, 2, 2]
    """

    # Or imbalanced-learn's pipeline would want `groups` requested for `fit`, which it never calls.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        n_per_object: int | None = None,
        within: str = "auto",
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.n_per_object = n_per_object
        self.within = within
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.three_d_array = False
        return tags

    def _plan(self, X: Cube, y: Any, groups: Any) -> tuple[Spectra, Objects, Array | None, Array]:
        """Check the input and set the strategy; return X, its objects, their ids and labels."""
        check_choice("within", self.within, ("auto", "object", "class"))
        if self.n_per_object is not None:
            check_number("n_per_object", self.n_per_object, 1, integer=True)
        spectra = self._start(X, y)
        if len(spectra.shape) != 1:
            raise ValueError(
                f"RandomReflectanceSampler needs a table (pixels, bands), but X has the shape "
                f"{np.shape(X)}. Make one with labeled_pixels(image, labels, objects=...)."
            )
        if y is not None and np.asarray(y).ndim == 2:
            y = check_target_type(np.asarray(y))
        given = Labels.for_fit(y, spectra, self)
        classes, codes = given.classes, given.codes
        ids = None if self.within == "class" else Labels.objects(groups, spectra, "groups")
        if ids is None and self.within == "object":
            raise ValueError(f"within='object' needs object ids. {Objects.HOW_TO_GIVE}")
        numbers = codes if ids is None else np.where(codes < 0, -1, Objects.number(spectra, ids))
        objects = Objects.of(spectra, numbers)
        if not len(objects):
            raise spectra.no_valid_pixels()
        if ids is not None:
            objects.check_one_label(ids, classes, codes)
        labels = classes[codes[objects.firsts]]

        self.sampling_strategy_ = self._strategy(labels, self.n_per_object or objects.sizes)
        if n_lost := np.count_nonzero(np.bincount(numbers[numbers >= 0])) - len(objects):
            warn(
                f"{n_lost} of the {'classes' if ids is None else 'objects'} hold only missing "
                "pixels and get no synthetic spectra.",
            )
        return spectra, objects, ids, labels

    def search_ranges(self, n_outputs: int, n_bands: int | None) -> dict[str, Any]:
        most = self.n_per_object
        return {} if most is None else {"n_per_object": range(10, max(most, 10) + 1)}

    def _strategy(self, labels: Array, sizes: Ints | int) -> dict[Any, int]:
        if self.n_per_object is not None and self.sampling_strategy == "auto":
            return OrderedDict()
        strategy: dict[Any, int] | None = check_sampling_strategy(
            self.sampling_strategy, np.repeat(labels, sizes), "over-sampling"
        )
        if strategy is None:  # imbalanced-learn's answer to a type that it does not know
            raise ValueError(
                f"sampling_strategy={self.sampling_strategy!r} is invalid; choose a string such as "
                "'auto', a ratio, a dict of class sizes or a function that returns one."
            )
        return strategy

    @fitting
    def fit(self, X: Cube, y: Any, groups: Any = None) -> Self:  # type: ignore[override]
        """Check the input and set ``sampling_strategy_``; `fit_resample` makes the spectra.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            Spectra.
        y : array-like of shape (n_pixels,)
            Their classes.
        groups : array-like of shape (n_pixels,), optional
            Their objects; by default the ``object`` coordinate of X.

        Returns
        -------
        self
            The fitted sampler.
        """
        self._plan(X, y, groups)
        return self

    @fitting
    def fit_resample(self, X: Cube, y: Any, groups: Any = None) -> tuple[Cube, Any]:  # type: ignore[override]
        """Add synthetic spectra to X, or replace its pixels by them.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            Spectra.
        y : array-like of shape (n_pixels,)
            Their classes; one for each object.
        groups : array-like of shape (n_pixels,), optional
            Their objects; by default the ``object`` coordinate of X. Prefer the coordinate in a
            pipeline, which hands on ``groups`` only under metadata routing.

        Returns
        -------
        X_resampled : array-like of shape (n_resampled, n_bands)
            In the container of X. A synthetic spectrum keeps the wavelengths and whatever holds
            for its whole object, such as ``object`` and ``image``. Its ``row`` and ``col`` are
            NaN, or absent where all spectra are synthetic.
        y_resampled : array-like of shape (n_resampled,)
            Their classes.
        """
        return self._fit_resample(X, y, groups)

    def _fit_resample(self, X: Cube, y: Any, groups: Any = None) -> tuple[Cube, Any]:  # type: ignore[override]
        spectra, objects, ids, labels = self._plan(X, y, groups)
        if ids is None and self.within == "auto":
            warn(
                "X has no object ids, so RandomReflectanceSampler mixes the pixels of whole "
                f"classes; within='class' asks for that. {Objects.HOW_TO_GIVE}",
            )
        keys = Objects.random_keys(self.random_state, len(objects) + 1)
        counts = np.full(len(objects), self.n_per_object or 0, np.intp)
        weights = objects.sizes if self.n_per_object is None else counts.copy()
        for label, n_added in self.sampling_strategy_.items():
            own = labels == label
            counts[own] += apportion(int(n_added), weights[own], int(keys[-1]) % 2**32 / 2**32)

        n_kept = spectra.n_pixels if self.n_per_object is None else 0
        values = allocate((n_kept + int(counts.sum()), spectra.n_bands), spectra.dtype)
        already_read = len(objects.pixels) == n_kept
        values[:n_kept] = objects.pixels if already_read else spectra.read(0, n_kept)
        objects.random_reflectance(counts, keys[:-1], out=values[n_kept:])
        sources = np.append(np.arange(n_kept), np.repeat(objects.firsts, counts))
        self.groups_ = None if ids is None else ids[sources]

        table = objects.table(spectra, values, sources, np.arange(len(values)) >= n_kept)
        if hasattr(X, "iloc") and not table.dtypes.equals(X.dtypes):
            table = table.astype(X.dtypes)
        return table.tolist() if isinstance(X, list) else table, _take_labels(y, sources)
