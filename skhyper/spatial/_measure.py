"""A table of the objects in an image: their sizes, places, shapes and classes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import find_objects
from skimage.measure import regionprops
from skimage.segmentation import watershed

from skhyper._core import Array, Cube, Floats, Ints, Labels, Legend, Spectra, as_spectra, containers

from ._connected import number_objects
from ._segmenter import UNERODED, ObjectSegmenter

if TYPE_CHECKING:
    import pandas as pd


def connected(index: Floats, threshold: float, sign: int) -> Ints:
    """Return the regions beyond a threshold, as the segmenter finds them before it erodes."""
    regions = np.empty(index.shape, np.int32)
    number_objects(index, threshold, sign, 0, 1, 0, regions)
    return regions


def regrown(cores: Ints, regions: Ints) -> Ints:
    """Give each eroded object its whole region back; those that share one meet halfway."""
    inside = cores > 0
    ids, homes = cores[inside], regions[inside]
    owners = np.zeros(regions.max() + 1, cores.dtype)
    owners[homes] = ids
    whole: Ints = owners[regions]
    if len(shared := np.unique(homes[owners[homes] != ids])):
        boxes = find_objects(regions)
        for region in shared:
            box = boxes[region - 1]
            own = regions[box] == region
            # The background is higher ground, so no object grows across it to another's pixels.
            grown = watershed(~own, cores[box] * own, connectivity=2)
            whole[box][own] = grown[own]
    return whole


def spacing_of(pixel_size: Any) -> tuple[float, float]:
    """Return the height and width of a pixel."""
    sizes = np.asarray(1.0 if pixel_size is None else pixel_size)
    is_valid = sizes.dtype.kind in "fiu" and sizes.shape in ((), (2,))
    if not (is_valid and ((sizes > 0) & (sizes < np.inf)).all()):
        raise ValueError(
            f"pixel_size={pixel_size!r} is invalid; give a positive length, or the two of a row "
            "and a column."
        )
    height, width = np.broadcast_to(sizes, 2)
    return float(height), float(width)


@dataclass(frozen=True)
class Classes:
    """A class map as codes into `labels`, with -1 for no class. Unknown is a class here."""

    codes: Ints
    labels: Array
    legend: Legend

    @classmethod
    def of(cls, classes: Any, spectra: Spectra | None, background: str) -> "Classes":
        """Read a map, flat if `spectra` is given. All that its legend names counts as a class."""
        found = Labels.of(classes, spectra, background=background, name="classes")
        if not found.are_classes:
            raise ValueError(
                "classes holds measurements; object_spectra(values[..., None], objects) gives "
                "their mean for each object."
            )
        legend, known = found.legend, found.known
        named = [label for label in legend.names if label != legend.fill]
        named = [label for label in named if label != 0 or legend.counts_zero()]
        if legend.unknown is not None:
            known, named = known | (found.values == legend.unknown), [*named, legend.unknown]
        labels = np.unique(np.array([*found.classes.tolist(), *named]))
        codes = np.full(known.shape, -1)
        codes[known] = np.searchsorted(labels, found.values[known]) if known.any() else 0
        return cls(codes, labels, legend)

    def columns(self, cores: Ints, count: int) -> dict[str, Any]:
        """Return the commonest class of the objects 1 to `count`, and the share of each class."""
        import pandas as pd

        codes = self.codes.reshape(cores.shape)
        counted, n_classes = (cores > 0) & (codes >= 0), len(self.labels)
        cells = (cores[counted] - 1) * np.intp(n_classes) + codes[counted]
        counts = np.bincount(cells, minlength=count * n_classes).reshape(count, n_classes)
        names = [self.legend.name_of(label) for label in self.labels.tolist()]
        totals = counts.sum(axis=1)
        best = np.where(totals > 0, counts.argmax(axis=1) if n_classes else 0, -1)
        # pandas takes an empty list for floats, which would spread to the tables joined to it.
        labels = pd.array(self.labels.tolist(), None if n_classes else "Int64")
        columns: dict[str, Any] = {
            key: values.take(best, allow_fill=True)
            for key, values in (("label", labels), ("name", pd.array(names, "string")))
        }
        for name, own in zip(names, counts.T / np.where(totals > 0, totals, np.nan), strict=True):
            columns[f"share_{name}"] = columns.get(f"share_{name}", 0) + own
        return columns


def table_of(
    cores: Ints,
    whole: Ints,
    ids: Array,
    classes: Classes | None,
    spacing: tuple[float, float],
    first_row: int = 0,
) -> "pd.DataFrame":
    """Measure objects that are numbered from 1: shapes in `whole`, and classes in `cores`."""
    import pandas as pd

    found = regionprops(whole, spacing=spacing)
    rows = [(one.area, *one.centroid, *one.inertia_tensor.flat) for one in found]
    area, row, col, across, mixed, _, along = np.reshape(rows, (-1, 7)).T
    # The tensors' eigenvalues and angles, for all objects at once.
    middle, apart = (across + along) / 2, np.hypot((across - along) / 2, mixed)
    length, width = 4 * np.sqrt(np.maximum([middle + apart, middle - apart], 0))
    angle = np.arctan2(-2 * mixed, along - across) / 2
    border = np.concatenate([whole[0], whole[-1], whole[:, 0], whole[:, -1]])
    columns = {"area": area, "row": first_row + row / spacing[0], "col": col / spacing[1]}
    columns |= {"length": length, "width": width, "orientation": np.degrees(angle)}
    columns["at_edge"] = np.isin(np.arange(1, len(ids) + 1), border)
    columns |= {} if classes is None else classes.columns(cores, len(ids))
    table = pd.DataFrame(columns, pd.Index(ids, name="object"))
    table.attrs = {} if classes is None else classes.legend.attrs()
    return table


def _uneroded(objects: Any, cores: Ints) -> Ints:
    """Return the objects as they were before the erosion that their map declares, if any."""
    if containers.attrs_of(objects).get("erosion") is None:
        return cores
    index, threshold, sign = objects.encoding.get(UNERODED, (np.empty((1, 0)), 0, 0))
    regions = connected(index[0], threshold, sign) if index.shape == (1, *cores.shape) else None
    if regions is None or not regions[cores > 0].all():
        raise ValueError(
            "The objects were eroded, and their map has since been cropped, edited or stored, so "
            "their outlines are lost. Pass the fitted ObjectSegmenter as objects, or "
            "objects.values to measure them as they are."
        )
    return regrown(cores, regions)


def measure_objects(
    image: Cube, objects: Any, *, classes: Any = None, pixel_size: Any = None
) -> "pd.DataFrame":
    """Return a table with the size, place, shape and class of each object in an image.

    Parameters
    ----------
    image : array-like of shape (rows, cols, n_bands)
        The image on which the maps lie. Only a segmenter reads it.
    objects : ObjectSegmenter or array-like of shape (rows, cols)
        A fitted segmenter, or the object of each pixel with 0 for the background. The segmenter,
        and the DataArray that it returns, give sizes and shapes as they were before the erosion.
        Any other map, such as a NumPy array, is measured as it is.
    classes : array-like of shape (rows, cols), optional
        A class map, as from `predict_map`. It is counted within the eroded objects, since their
        outermost pixels are mixed with the background.
    pixel_size : float or pair of float, optional
        The side of a pixel, or the spacing of the rows and of the columns, which on a belt differ.
        Areas and lengths are in its units, and by default in pixels.

    Returns
    -------
    pandas.DataFrame
        Indexed by ``object``, with ``area``; the center's ``row`` and ``col``; ``length``,
        ``width`` and ``orientation`` (degrees from the direction of the scan) of the ellipse with
        the same moments, as scikit-image's ``regionprops`` gives them; and ``at_edge``, true where
        the image may cut the object. With `classes`, also the commonest ``label``, its ``name``,
        and each class's share of the classified pixels as ``share_<name>``, Unknown included.

    Examples
    --------
    >>> import numpy as np
    >>> import skhyper as sh
    >>> image = np.pad(np.ones((4, 6, 1)), [(2, 2), (2, 2), (0, 0)])
    >>> segmenter = sh.ObjectSegmenter("brightness", 0.5).fit(image)
    >>> sh.measure_objects(image, segmenter)[["area", "row", "col"]].values.tolist()
    [[24.0, 3.5, 4.5]]
    """
    spectra, spacing = Spectra.of(image), spacing_of(pixel_size)
    if len(spectra.shape) != 2:
        raise ValueError(
            f"measure_objects needs one image (rows, cols, bands), but got the shape "
            f"{(*spectra.shape, spectra.n_bands)}."
        )
    if isinstance(objects, ObjectSegmenter):
        objects = objects.predict(image if containers.is_dataarray(image) else as_spectra(image))
    if (given := Labels.objects(objects, spectra)) is None:
        raise ValueError("objects is None; give a fitted ObjectSegmenter, or its map.")
    inside, cores = given > 0, np.zeros(spectra.shape, np.int32)
    ids, numbers = np.unique(given[inside], return_inverse=True)
    cores.ravel()[inside] = numbers + 1
    found = None if classes is None else Classes.of(classes, spectra, "declared")
    return table_of(cores, _uneroded(objects, cores), ids, found, spacing)
