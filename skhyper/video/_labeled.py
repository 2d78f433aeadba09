"""The labels of a video, and bilinear models of its frames as labeled arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from skhyper._core import Array, Covariance, Floats, Ints, Spectra, containers

if TYPE_CHECKING:
    import xarray as xr


class Coords(TypedDict):
    """The labels of a video that its models keep."""

    frames: dict[Any, tuple[Array, dict[Any, Any]]]  # values and attributes, as of a time
    grid: dict[Any, tuple[Any, ...]]  # dimensions, values and attributes; shared by all frames
    attrs: dict[Any, Any]  # those that hold for a map, such as its place on the ground


def coords_of(spectra: Spectra, earlier: Coords | None) -> Coords:
    """Return the labels of frames, after `earlier` ones; only those that all have are kept."""
    frames, grid, attrs = {}, {}, {}
    if containers.is_dataarray(spectra.source):
        maps = spectra.wrap(np.broadcast_to(np.uint8(0), spectra.shape))
        dims, attrs = containers.ordered_dims(spectra.source), maps.attrs
        axes = {dims[-3]: "row", dims[-2]: "col"}
        for name, coord in maps.coords.variables.items():
            if coord.dims == dims[:-3]:  # for one frame, these are its scalar coordinates
                frames[name] = np.array(coord.values, ndmin=1), dict(coord.attrs)
            elif axes.keys() >= set(coord.dims):
                grid[name] = [axes[dim] for dim in coord.dims], coord.values, dict(coord.attrs)
    if earlier is None:
        return Coords(frames=frames, grid=grid, attrs=attrs)
    frames = {
        name: (np.concatenate([values, frames[name][0]]), own)
        for name, (values, own) in earlier["frames"].items()
        if name in frames
    }
    return Coords(frames=frames, grid=earlier["grid"], attrs=earlier["attrs"])


def of_frames(coords: Coords, index: int | Ints) -> dict[Any, tuple[Array, dict[Any, Any]]]:
    """Return the coordinates of some frames."""
    return {name: (values[index], attrs) for name, (values, attrs) in coords["frames"].items()}


def placed(maps: "xr.DataArray", coords: Coords) -> "xr.DataArray":
    """Return maps that lie on ``row`` and ``col`` with the coordinates of the grid."""
    grid = {name: coord for name, coord in coords["grid"].items() if name not in maps.coords}
    return maps.assign_coords(grid).assign_attrs(coords["attrs"])


def labeled(values: Array, dims: Sequence[str], **coords: dict[str, Any]) -> "xr.DataArray":
    """Return a DataArray; each keyword names a dimension and holds its coordinates."""
    import xarray as xr

    flat = {
        name: (dim, *coord) if isinstance(coord, tuple) else (dim, coord)
        for dim, group in coords.items()
        for name, coord in group.items()
    }
    return xr.DataArray(values, flat, dims)


def bilinear(table: Floats, n_components: int) -> tuple[Floats, Floats, Floats]:
    """Return the scores, loadings (as rows) and shares of the leading terms of a table's SVD.

    Terms that hold nothing, beyond the table's rank, are zero.
    """
    wide = len(table) <= table.shape[1]
    short = np.asarray(table if wide else table.T, dtype=float)
    squares, vectors = np.linalg.eigh(short @ short.T)
    squares, vectors = squares[::-1], vectors.T[::-1]
    rank = min(n_components, int(np.count_nonzero(squares > 1e-12 * squares[0])))
    loadings, shares = np.zeros((n_components, table.shape[1])), np.zeros(n_components)
    if rank:
        found = vectors[:rank] @ short / np.sqrt(squares[:rank, None]) if wide else vectors[:rank]
        loadings[:rank], shares[:rank] = Covariance.fix_signs(found), squares[:rank] / squares.sum()
    return (short if wide else short.T) @ loadings.T, loadings, shares


def model_dataset(
    scores: Floats, loadings: "xr.DataArray", shares: Floats, coords: Coords
) -> "xr.Dataset":
    """Return the three parts of a bilinear model of frames as one Dataset."""
    import xarray as xr

    return xr.Dataset(
        {
            "scores": labeled(scores, ("frame", "component"), frame=coords["frames"]),
            "loadings": loadings,
            "explained_variance_ratio": ("component", shares),
        }
    )
