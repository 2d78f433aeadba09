"""Apply any fitted model to every pixel of an image or video."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from skhyper._core import Cube, check_choice

from ._run import Options, run
from ._walk import METHODS, steps_of


def predict_map(
    model: Any,
    X: Cube,
    *,
    method: str = "predict",
    mask: ArrayLike | None = None,
    fill: Any = None,
    objects: ArrayLike | None = None,
    feed: Literal["auto", "blocks", "table", "image"] = "auto",
) -> Cube:
    """Apply a fitted model to every pixel of an image or video, block by block.

    The result is the model's own, up to rounding. Known steps are folded as by `compile_pipeline`,
    so a file is read once and never held whole.

    Parameters
    ----------
    model : estimator
        Any fitted classifier, regressor, clusterer, pipeline or search.
    X : array-like of shape (..., n_bands)
        An image or video (or a table), in memory, in a file or backed by Dask.
    method : str, default="predict"
        Also "predict_proba", "decision_function", "score_samples" or "transform".
    mask : array-like of shape (...), optional
        True (or not 0) for the pixels to predict. A video may have one mask for all frames.
    fill : scalar, optional
        The value of missing pixels and of those outside the mask. By default it is no class: 0
        where the classes are positive integers, else -1 or the next free integer below, and ""
        for strings; booleans become 0, 1 and -1. For scores it is NaN.
    objects : array-like of shape (...), optional
        The object of each pixel, for an `ObjectClassifier`; by default the ``object`` coordinate
        of X. Object 0 is the background and gets `fill`.
    feed : {"auto", "blocks", "table", "image"}, default="auto"
        How a step of which nothing is known gets the pixels: in blocks, which is right if it treats
        each pixel on its own and keeps the memory small; as one table; or as the image. By default
        it gets the image if its tags or the skhyper steps beside it say so, and else one table.

    Returns
    -------
    array-like of shape (...) or (..., n_outputs)
        Labels come in the smallest type that holds them. A DataArray gives a DataArray, lazy if X
        is backed by Dask, with the fill, names and colors of a label map in its attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.svm import SVC
    >>> from skhyper import predict_map
    >>> model = SVC().fit([[0.0, 0.0], [1.0, 1.0]], [1, 2])
    >>> predict_map(model, [[[0.1, 0.0], [0.9, 1.0], [np.nan, 1.0]]])
    array([[1, 2, 0]], dtype=uint8)
    """
    check_choice("method", method, METHODS)
    steps = steps_of(model)
    if not steps or not hasattr(steps[-1], method):
        offered = [name for name in METHODS if steps and hasattr(steps[-1], name)]
        remedy = f"choose a method= of {offered}" if offered else "choose another model"
        raise ValueError(f"{type(model).__name__} has no {method}; {remedy}.")
    check_choice("feed", feed, ("auto", "blocks", "table", "image"))
    return run(steps, method, X, Options(True, mask, fill, objects, feed))
