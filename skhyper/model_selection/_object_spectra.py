"""The mean spectrum of each object."""

from typing import TYPE_CHECKING, Any

import numpy as np

from skhyper._core import Array, Block, Cube, Floats, Labels, Moments, Spectra, reduce_blocks

from ._labeled_pixels import one_each, open_images

if TYPE_CHECKING:
    import xarray as xr


def _block_moments(block: Block) -> list[tuple[Array, Moments]]:
    """Return the objects within a block and their moments; a block with none is not read."""
    present = np.unique(block.y[block.y > 0])
    if not len(present):
        return []
    codes = np.where(block.y > 0, np.searchsorted(present, block.y), -1)
    return [(present, Moments.of_table(block.values, codes, len(present), scatter=False))]


def _means(spectra: Spectra, ids: Array) -> tuple[Array, Floats, Floats]:
    """Return the objects of one image, their numbers of valid pixels, and their mean spectra."""
    objects = np.unique(ids[ids > 0])
    counts, sums = np.zeros(len(objects)), np.zeros((len(objects), spectra.n_bands))
    for present, moments in reduce_blocks(spectra, _block_moments, list.__add__, y=ids):
        rows = np.searchsorted(objects, present)
        counts[rows] += moments.counts
        sums[rows] += moments.counts[:, None] * moments.means
    with np.errstate(invalid="ignore"):
        return objects, counts, sums / counts[:, None]


def object_spectra(images: Cube, objects: Any = None) -> "xr.DataArray":
    """Return the mean spectrum of each object, as a table to fit on laboratory values.

    A file is read block by block, and only where it holds an object.

    Parameters
    ----------
    images : array-like of shape (rows, cols, n_bands), or a list of them
        The images may differ in size. In a video an id names one object in all frames.
    objects : ObjectSegmenter, array-like of shape (rows, cols) or a list of them, optional
        A fitted segmenter, or the object of each pixel with 0 for the background; by default the
        ``object`` coordinate.

    Returns
    -------
    DataArray of shape (n_objects, n_bands)
        In the order of the images and then of the ids, with the coordinates ``image``, ``object``
        (the id in that image) and ``n_pixels``. Missing pixels are left out, and an object with
        no other keeps its row, as NaN. Bands that are flagged bad hold 0.

    Examples
    --------
    >>> import skhyper as sh
    >>> means = sh.object_spectra([[[1.0], [3.0], [0.5], [8.0]]], [[4, 4, 0, 7]])
    >>> means.values.tolist(), means.object.values.tolist(), means.n_pixels.values.tolist()
    ([[2.0], [8.0]], [4, 7], [2, 1])
    """
    if not (isinstance(images, list | tuple) and images and np.ndim(images[0]) > 2):
        images, objects = [images], objects if hasattr(objects, "predict") else [objects]
    if hasattr(objects, "predict"):
        objects = [objects.predict(image) for image in images]
    opened, bands = open_images(list(images), "object_spectra")
    parts = []
    for spectra, given in zip(opened, one_each(objects, len(opened), "objects"), strict=True):
        if (ids := Labels.objects(given, spectra)) is None:
            raise ValueError(
                "The image has no object ids; pass objects=, such as the result of "
                "ObjectSegmenter().fit_predict(image)."
            )
        parts.append(_means(spectra.using(bands.good), ids))
    ids, counts, means = map(np.concatenate, zip(*parts, strict=True))
    if len(counts) and not counts.any():
        raise opened[0].using(bands.good).no_valid_pixels()
    return bands.label(
        means.astype(np.result_type(*{spectra.dtype for spectra in opened})),
        image=np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts]),
        object=ids,
        n_pixels=counts.astype(np.int64),
    )
