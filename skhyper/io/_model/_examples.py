"""Small inputs that a model may take, from the user's data or else from its fitted attributes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skhyper._core import Bands, Cube, Floats, Spectra

from ._trust import objects_in

_N_SPECTRA = 32
_N_LINES, _N_COLS, _TILE = 12, 16, 3
_MOST_VALUES = 2**28
# Fitted attributes that hold spectra as the estimator saw them.
_SEEN = (
    *("support_vectors_", "_fit_X", "X_fit_", "X_train_", "cluster_centers_", "centroids_"),
    *("means_", "theta_", "endmembers_", "references_", "mean_", "x_mean_", "_x_mean", "center_"),
    *("location_", "reference_", "data_min_", "data_max_", "max_abs_", "white_"),
)


@dataclass(frozen=True)
class Example:
    """A table or an image of any size, laid out from a few spectra so that it stores small.

    Attributes
    ----------
    spectra : ndarray of shape (n_spectra, n_bands)
    shape : tuple of int
        ``(pixels,)`` or ``(rows, cols)``. With as many pixels as spectra, each is used once.
    bands : dict
        The state of the `Bands`.
    are_pixels : bool
        Whether a table gives the place and the object of each row.
    """

    spectra: Floats
    shape: tuple[int, ...]
    bands: dict[str, Any]
    are_pixels: bool = True

    def build(self, nudge: float = 0.0) -> Cube:
        """Return the input as a DataArray, each value changed by up to `nudge` of itself."""
        import xarray as xr

        spectra, bands = self.spectra, Bands(**self.bands)
        if math.prod(self.shape) * bands.n > _MOST_VALUES:
            raise ValueError(f"A check input of shape {self.shape} is too large.")
        if nudge:
            noise = np.random.default_rng(0).uniform(-1, 1, spectra.shape) * nudge
            spectra = (spectra * (1 + noise)).astype(spectra.dtype)
        if not self.are_pixels:
            return bands.label(spectra.copy())
        if len(self.shape) == 1:
            pixels, first = np.arange(len(spectra)), np.zeros(len(spectra), np.intp)
            return bands.label(spectra.copy(), row=first, col=first, object=1 + pixels // 4)
        rows, cols = np.indices(self.shape)
        tiles = (rows // _TILE * 7 + cols // _TILE) % len(spectra)
        index = rows * self.shape[1] + cols if len(spectra) == rows.size else tiles
        coords: dict[str, Any] = {name: ("band", *one) for name, one in bands.coords.items()}
        return xr.DataArray(spectra[index], coords, ("row", "col", "band"))


def _holds_spectra(value: Any, n_bands: int) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
    return is_array and value.shape[-1:] == (n_bands,)


def _made_up(first: Any, n_bands: int) -> Floats:
    """Return spectra near those that a step remembers; with none, curves at several levels."""
    rng = np.random.default_rng(0)
    waves = np.linspace(0, 1, n_bands) * rng.uniform(2, 12, (_N_SPECTRA, 1))
    curves = 0.5 + 0.3 * np.sin(waves + rng.uniform(0, 6, (_N_SPECTRA, 1)))
    curves += rng.normal(0, 0.01, curves.shape)
    for name in _SEEN:
        seen: Any = getattr(first, "__dict__", {}).get(name)
        if _holds_spectra(seen, n_bands):
            seen = np.reshape(seen, (-1, n_bands))
            seen = np.nan_to_num(seen[np.linspace(0, len(seen) - 1, _N_SPECTRA).astype(int)])
            return np.asarray(seen * (0.9 + 0.2 * curves), seen.dtype)
    return np.asarray(curves * np.resize([1, 1, 100, 4000], (_N_SPECTRA, 1)))


def _own(like: Spectra) -> Floats:
    spectra = like.using(like.bands.good)
    positions = spectra.sample(_N_SPECTRA)[1]
    if not len(positions):  # for a model that fills gaps
        positions = like.spread(like.n_pixels, _N_SPECTRA)
    return like.take(positions)


def _grids(steps: list[Any], like: Spectra | None) -> Iterator[tuple[int, ...]]:
    """Yield sizes of images, small ones first, for the steps that are tied to their detector's."""
    yield _N_LINES, _N_COLS
    sizes = []
    for one in objects_in(steps):
        state = vars(one) if type(one).__module__.startswith("skhyper.") else {}
        for name in ("dead_elements_", "faulty_elements_", "maps_"):
            if np.ndim(state.get(name, 0)) > 1:
                sizes.append((_N_LINES, *state[name].shape[:-1])[-2:])
    if like is not None:
        sizes.append(tuple(like.attrs.get("image_shape", ())) if like.is_table else like.shape[-2:])
    sizes = [(int(size[0]), int(size[1])) for size in sizes if len(size) == 2]
    yield from dict.fromkeys([*((_N_LINES, n_cols) for _, n_cols in sizes), *sizes])


def _pair(first: Any, like: list[Spectra], bands: Bands) -> list[Example]:
    """Return some lines of two cameras, with as many of the second as the first's reach."""
    n_cols = first.n_cols_
    corners = first.matrix_[0] @ [[0, 0, _N_LINES, _N_LINES], [0, n_cols[0]] * 2, [1] * 4]
    shapes = (_N_LINES, n_cols[0]), (max(math.ceil(corners.max()) + 2, _N_LINES), n_cols[1])
    if like:
        found = [(_own(one), one.bands) for one in like]
    else:
        n_moving = len(getattr(first, "shift_weights_", np.empty(2 * bands.n))) - bands.n
        both = bands, Bands(n_moving, getattr(first, "moving_coords_", {}))
        found = [(_made_up(None, one.n), one) for one in both]
    return [
        Example(spectra, shape, one.state())
        for (spectra, one), shape in zip(found, shapes, strict=True)
    ]


def _frame(steps: list[Any], like: Spectra | None, bands: Bands) -> Example | None:
    """Return a real frame for a model of motion, which makes no sense of anything else."""
    references = (vars(one).get("reference_") for one in objects_in(steps) if "flow_" in vars(one))
    if (reference := next(references, None)) is None:
        return None
    frame = np.roll(reference, 1, axis=1) if like is None or like.is_table else like.frame(-1)
    if frame.shape[-1] != bands.n:
        return None
    return Example(frame.reshape(-1, bands.n), frame.shape[:2], bands.state())


def examples(steps: list[Any], like: list[Spectra], bands: Bands) -> Iterator[list[Example]]:
    """Yield inputs to try in turn, each as one example or as two for a pair of cameras."""
    first, given = steps[0], like[0] if like else None
    if hasattr(first, "n_cols_") and hasattr(first, "matrix_"):
        yield _pair(first, like, bands)
        return
    if frame := _frame(steps, given, bands):
        yield [frame]
        return
    spectra = _made_up(first, bands.n) if given is None else _own(given)
    shapes = [(len(spectra),), *_grids(steps, given)]
    if getattr(first, "ndim_in_", 2 if given is None else len(given.shape) + 1) > 2:
        shapes.append(shapes.pop(0))  # as it was fitted, on images
    for shape in shapes:
        yield [Example(spectra, shape, bands.state())]
    # A model of objects' means may refuse pixels.
    yield [Example(spectra, (len(spectra),), bands.state(), are_pixels=False)]
