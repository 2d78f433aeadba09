"""The owner of places: where the pixels of an image lie on the ground."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from . import _crs
from ._types import Cube, Floats
from .containers import GRID_AXES, band_dims, is_dataarray

if TYPE_CHECKING:
    import xarray as xr

_MAPPING_ATTRS = frozenset(("crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"))
_AXIS_OF = {
    **dict.fromkeys(("x", "lon", "longitude", "easting", "projection_x_coordinate"), 0),
    **dict.fromkeys(("y", "lat", "latitude", "northing", "projection_y_coordinate"), 1),
}
_PER_DEGREE = {"minutes": 60, "seconds": 3600}
_TOLERANCE = 0.02  # of a pixel, since headers round their corners
# A turned grid has no map coordinates along its rows and columns. They then count pixels, and hold
# the transform under this name, since rioxarray rewrites the one in the grid mapping.
_TURNED = "pixel_transform"


def _matrix(text: Any) -> Floats | None:
    """Return GDAL's six numbers as a matrix that takes ``(col, row, 1)`` to ``(x, y, 1)``."""
    try:
        c, a, b, f, d, e = map(float, text.split() if isinstance(text, str) else text)
    except (TypeError, ValueError):
        return None
    return np.array([[a, b, c], [d, e, f], [0, 0, 1]])


def _mapping(X: "xr.DataArray") -> Any:
    """Return the name of the coordinate that holds the coordinate system, or None."""
    coords = X.coords.variables
    found = [name for name, one in coords.items() if not _MAPPING_ATTRS.isdisjoint(one.attrs)]
    named = X.encoding.get("grid_mapping", X.attrs.get("grid_mapping", "spatial_ref"))
    return named if named in found else next((n for n in found if not coords[n].ndim), None)


def _progression(centers: Any, known: float) -> tuple[float, float] | None:
    """Return the first edge and the step of evenly spaced centers, with `known` a likely step."""
    values = np.asarray(centers, np.float64)
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else known
    rounding = 2 * float(np.spacing(np.abs(centers).max())) if centers.dtype.kind == "f" else 0
    if known and np.isfinite(step) and len(values) > 1:
        whole = round(step / known) * known
        step = whole if abs(whole - step) * (len(values) - 1) <= 2 * rounding else step
    error = np.abs(values - values[0] - step * np.arange(len(values))).max()
    even = step and error <= _TOLERANCE * abs(step) + rounding
    return (values[0] - step / 2, step) if even else None


def _axis(X: "xr.DataArray", dim: Any, usual: int, mapped: bool) -> tuple[int, Any] | None:
    """Return which of x (0) and y (1) runs along `dim`, and its coordinate."""
    along = {name: one for name, one in X.coords.variables.items() if one.dims == (dim,)}
    for name, one in sorted(along.items(), key=lambda item: item[0] != dim):
        words = one.attrs.get("axis"), one.attrs.get("standard_name"), name
        axis = next((_AXIS_OF[w] for w in map(str.lower, map(str, words)) if w in _AXIS_OF), None)
        if axis is not None and one.dtype.kind in "fiu":
            return axis, one
    return (usual, along[dim]) if mapped and dim in along and along[dim].dtype.kind == "f" else None


def _window(axes: list[tuple[int, Any]], steps: Any) -> Floats | None:
    """Return the matrix from ``(col, row)`` to the coordinates along the columns and the rows."""
    matrix = np.diag([0.0, 0.0, 1.0])
    for index, (axis, centers) in enumerate(axes):
        if (even := _progression(np.asarray(centers), steps[axis])) is None:
            return None
        matrix[axis, 2], matrix[axis, index] = even
    return matrix


def _of_meshes(X: "xr.DataArray", dims: tuple[Any, Any], stored: Floats) -> Floats | None:
    """Return the transform of a turned grid, whose centers rioxarray gives as ``xc`` and ``yc``."""
    meshes = [X.coords[name].transpose(*dims).values for name in ("xc", "yc")]
    edges = [np.array([mesh[0] for mesh in meshes]), np.array([mesh[:, 0] for mesh in meshes])]
    inverse = np.linalg.inv(stored)
    pixels = [inverse[k, :2] @ edge + inverse[k, 2] for k, edge in enumerate(edges)]
    window = _window([(k, centers.round(6)) for k, centers in enumerate(pixels)], (1, 1))
    return None if window is None else stored @ window


@dataclass(frozen=True)
class Place:
    """An affine transform and a coordinate system. Find that of an array with `of`.

    A DataArray holds them as rioxarray does: the pixel centers are the coordinates of its two grid
    dimensions, and so follow any selection, and a scalar coordinate has the system.

    Attributes
    ----------
    transform : tuple of 6 floats
        ``(a, b, c, d, e, f)`` as in rasterio: the corner of a pixel lies at
        ``x = a * col + b * row + c`` and ``y = d * col + e * row + f``.
    crs : str or None
        The coordinate system, as well-known text.
    """

    # The attributes that describe the place of the file that an array came from.
    KEYS: ClassVar[frozenset[str]] = frozenset(
        ("map_info", "coordinate_system_string", "projection_info", "grid_mapping", "crs")
    )

    transform: tuple[float, ...]
    crs: str | None = None

    @classmethod
    def at(cls, transform: Any, crs: Any = None) -> "Place | None":
        """Return the place with a transform or matrix; None if that only counts the pixels."""
        a, b, c, d, e, f = (float(value) + 0 for value in np.ravel(transform)[:6])
        counts = (a, b, d, e) == (1, 0, 0, 1) and (not crs or c == f == 0)
        if counts or not math.isfinite(a + b + c + d + e + f) or a * e == b * d:
            return None
        return cls((a, b, c, d, e, f), _crs.declared_by({"crs_wkt": crs}))

    @classmethod
    def of_map_info(cls, info: Any, crs: Any = None) -> "Place | None":
        """Return the place in ENVI's ``map info``, as GDAL reads it; None if it is unreadable."""
        listed = info.strip("{} ").split(",") if isinstance(info, str) else np.ravel(info)
        words = [str(word).strip() for word in listed]
        named = dict(re.findall(r"(\w+) *= *([^,]+)", ",".join(words).lower()))
        try:
            col, row, x, y, width, height = map(float, words[1:7])
            degrees = float(named.get("rotation", 0))
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        except ValueError:
            return None
        x, y = x - (col - 1) * width, y + (row - 1) * height
        transform = [cos * width, sin * width, x, sin * height, -cos * height, y]
        if abs(degrees) == 180:  # how GDAL writes an image with south at the top
            transform = [width, 0, x, 0, height, y]
        crs = str(crs or "").strip("{} ") or _crs.named_by([words[0], *words[7:]])
        return cls.at(np.divide(transform, _PER_DEGREE.get(named.get("units", ""), 1)), crs)

    @staticmethod
    def dims_of(X: Cube) -> tuple[Any, Any] | None:
        """Return the dimensions of the rows and columns of a DataArray; None for a table."""
        if not is_dataarray(X) or X.ndim < 2:
            return None
        named = {GRID_AXES.get(str(dim).lower()): dim for dim in X.dims}
        if 1 in named and 2 in named:
            return named[1], named[2]
        band = band_dims(X)[:1] or X.dims[2:][-1:]
        others = [dim for dim in X.dims if dim not in (*band, "pixel", "frame")]
        return (others[-2], others[-1]) if len(others) > 1 else None

    @classmethod
    def of(cls, X: Cube) -> "Place | None":
        """Return the place of an image, video or map; None if it has none, or uneven pixels."""
        if not (is_dataarray(X) and (X.coords or X.attrs)) or not (dims := cls.dims_of(X)):
            return None
        name, coords = _mapping(X), X.coords.variables
        mapping = {} if name is None else coords[name].attrs
        crs = _crs.declared_by(mapping) or X.attrs.get("crs")
        stored = _matrix(mapping.get("GeoTransform"))
        if name is None and "map_info" in X.attrs:
            whole = cls.of_map_info(X.attrs["map_info"], X.attrs.get("coordinate_system_string"))
            stored, crs = (whole.matrix, whole.crs) if whole else (None, crs)
        if stored is not None and cls.at(stored, crs) is None:
            stored, crs = None, None if name is None else crs
        found = [_axis(X, dim, k, name is not None) for k, dim in enumerate(reversed(dims))]
        axes = [axis for axis in found if axis is not None]
        if len(axes) == 2:
            bases = [one.attrs[_TURNED] for _, one in axes if _TURNED in one.attrs]
            base = _matrix(bases[0]) if bases else None
            matrix = _window(axes, (1, 1) if bases or stored is None else stored.diagonal())
            if matrix is not None and base is not None:
                matrix = base @ matrix
            elif stored is not None and stored[0, 1] and stored[0, 0]:
                matrix = None  # the coordinates of a turned grid have lost their meaning
            elif stored is None and 1 in (X.sizes[dim] for dim in dims):
                matrix = None  # one center does not tell the size of a pixel
        elif stored is None or axes:
            return None
        elif all(key in coords and set(coords[key].dims) == set(dims) for key in ("xc", "yc")):
            matrix = _of_meshes(X, dims, stored)
        else:
            window = cls.window_of(X) if name is None else np.eye(3)
            matrix = None if window is None else stored @ window
        place = None if matrix is None else cls.at(matrix, crs)
        as_stored = None if stored is None else cls.at(stored, crs)
        shape = X.sizes[dims[0]], X.sizes[dims[1]]
        return as_stored if place and as_stored and place._apart(as_stored, shape) < 1e-6 else place

    @classmethod
    def window_of(cls, X: "xr.DataArray") -> Floats | None:
        """Return the matrix from the pixels of X to the ``sample`` and ``line`` of its file."""
        axes = []
        for axis, dim in enumerate(reversed(cls.dims_of(X) or ())):
            coord = X.coords.variables.get(("sample", "line")[axis])
            if coord is not None and coord.dims != (dim,):
                return None
            axes.append((axis, (np.arange(X.sizes[dim]) if coord is None else coord.values) + 0.5))
        return _window(axes, (1, 1))

    @staticmethod
    def pixel_numbers(coord: "xr.DataArray") -> "xr.DataArray":
        """Return map coordinates, as of an image stacked into a table, as whole rows or columns."""
        name, axis = _mapping(coord), _AXIS_OF.get(str(coord.attrs["axis"]).lower())
        stored = None if name is None else _matrix(coord[name].attrs.get("GeoTransform"))
        if stored is None or axis is None:
            return coord
        first, step = (0, 1) if _TURNED in coord.attrs else stored[axis, [2, axis]]
        return ((coord - first) // step).astype(np.int64)

    @staticmethod
    def is_claimed(X: Cube) -> bool:
        """Tell whether X comes from an image with a place, even if its pixels are now uneven."""
        if not is_dataarray(X):
            return False
        mapping = {} if (name := _mapping(X)) is None else X.coords[name].attrs
        return "map_info" in X.attrs or _crs.declared_by(mapping) is not None

    @property
    def matrix(self) -> Floats:
        """The transform as a matrix that takes ``(col, row, 1)`` to ``(x, y, 1)``."""
        return np.reshape([*self.transform, 0, 0, 1], (3, 3))

    @property
    def _text(self) -> str:
        return " ".join(repr(self.transform[k]) for k in (2, 0, 1, 5, 3, 4))

    def coords(self, shape: Sequence[int], dims: Any = ("row", "col")) -> dict[Any, Any]:
        """Return the coordinates of an image ``(rows, cols)`` at this place."""
        a, b, c, d, e, f = self.transform
        rows, cols = (np.arange(length) + 0.5 for length in shape[:2])
        more = {_TURNED: self._text} if b or d else {}
        system = dict.fromkeys(("crs_wkt", "spatial_ref"), self.crs) if self.crs else {}
        return {
            dims[0]: (dims[0], rows if more else f + e * rows, {"axis": "Y", **more}),
            dims[1]: (dims[1], cols if more else c + a * cols, {"axis": "X", **more}),
            "spatial_ref": ((), 0, {**system, "GeoTransform": self._text}),
        }

    def attach(self, X: "xr.DataArray") -> "xr.DataArray":
        """Return an image or map at this place, whatever place it had."""
        dims: Any = self.dims_of(X)
        coords = self.coords((X.sizes[dims[0]], X.sizes[dims[1]]), dims)
        name = _mapping(X) or "spatial_ref"
        coords[name] = coords.pop("spatial_ref")
        return _naming(X.assign_coords(coords), name)

    @classmethod
    def refresh(cls, X: Cube) -> Cube:
        """Return a result whose stored transform fits its pixels; a crop leaves that behind."""
        if not is_dataarray(X) or (name := _mapping(X)) is None or not (place := cls.of(X)):
            return X
        attrs = X.coords.variables[name].attrs
        if not np.array_equal(_matrix(attrs.get("GeoTransform", ())), place.matrix):  # type: ignore[arg-type]
            X = X.assign_coords({name: ((), 0, {**attrs, "GeoTransform": place._text})})
        return X if name == "spatial_ref" else _naming(X, name)

    def _apart(self, other: "Place", shape: Sequence[int], *, by_system: bool = False) -> float:
        """Return by how many pixels of `other` the corners of an image lie apart, at most."""
        corners = np.array([[0, shape[1], 0, shape[1]], [0, 0, shape[0], shape[0]], [1, 1, 1, 1]])
        points = self.matrix @ corners
        if by_system and self.crs and other.crs and self.crs != other.crs:
            points[:2] = _crs.moved(points[:2], self.crs, other.crs)
        if not np.isfinite(points).all():
            return math.inf
        return float(np.abs(np.linalg.solve(other.matrix, points) - corners).max())

    def mismatch(self, other: "Place", shape: Sequence[int]) -> str | None:
        """Say how an image ``(rows, cols)`` here lies apart from one at `other`, if it does."""
        if self == other or self._apart(other, shape, by_system=True) <= _TOLERANCE:
            return None
        apart = self._apart(other, shape)
        if apart <= _TOLERANCE:
            return "their coordinate systems differ"
        return f"their corners are up to {apart:.3g} pixels apart"


def _naming(X: "xr.DataArray", name: Any) -> "xr.DataArray":
    """Name the grid mapping, in the attributes, where arithmetic and netCDF keep it."""
    if X.encoding.get("grid_mapping") != name:
        X.encoding.pop("grid_mapping", None)
        X.attrs["grid_mapping"] = name
    return X
