"""What each format holds, as variables by name, and how their pixels are read."""

import contextlib
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skhyper._core import Array, require

from .._lazy import FileArray, Index
from .._mapped import MappedArray
from .._tiled import TiledArray

_INTERNAL = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "_Netcdf4", "_NC", "MATLAB_")
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1"}
# What the usual unmixing scenes call the size of an image that they store as (bands, pixels).
_MATLAB_SIZES = [("nRow", "nCol"), ("lines", "cols")]
_NETCDF_FILL = 9.969209968386869e36  # in floats that were never written, unless they name another


@dataclass(frozen=True)
class Variable:
    """An array in a file.

    Attributes
    ----------
    load : callable
        Reads all of it.
    lazy : callable
        Gives it as a `FileArray`, from its axis for the rows, the columns and the bands. None among
        these is a new axis, and any axis that they leave out has length 1.
    dims : tuple of str or None
        The name of each axis, where the file gives one.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Any]
    lazy: Callable[[list[int | None]], FileArray]
    dims: tuple[str | None, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)


Variables = dict[str, Variable]


def plain(value: Any) -> Any:
    """Return bytes as text, and an array of one item as that item."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _attrs(given: Mapping[str, Any]) -> dict[str, Any]:
    attrs = {key: plain(given[key]) for key in given if not key.startswith(_INTERNAL)}
    return {
        key: value for key, value in attrs.items() if isinstance(value, str | int | float | list)
    }


def _by_convention(dtype: np.dtype[Any], attrs: dict[str, Any], fill: Any) -> np.dtype[Any]:
    """Return the type that a netCDF variable means, and make `attrs` say what is missing in it."""
    if dtype.kind == "f" and fill == _NETCDF_FILL:
        attrs.setdefault("_FillValue", _NETCDF_FILL)
    if str(attrs.pop("_Unsigned", "")).lower() == "true" and dtype.kind == "i":
        attrs |= {k: attrs[k] % 256**dtype.itemsize for k in {"_FillValue"} & {*attrs}}
        return np.dtype(dtype.str.replace("i", "u"))
    return dtype


def _arranged(shape: tuple[int, ...], order: list[int | None]) -> tuple[Any, Any]:
    """Return the sizes of the rows, columns and bands, and the order in which they are stored."""
    sizes = tuple(1 if axis is None else shape[axis] for axis in order)
    return sizes, tuple(sorted(range(3), key=lambda k: -1 if order[k] is None else order[k] or 0))


def _mapped(path: Path, shape: Any, dtype: Any, offset: int, order: Any) -> FileArray:
    if (end := offset + math.prod(shape) * dtype.itemsize) > (found := path.stat().st_size):
        raise ValueError(f"it is truncated: {end} bytes expected, {found} found.")
    sizes, axes = _arranged(shape, order)
    return MappedArray(path, sizes, dtype, axes, offset)


def _reversed(variable: Variable) -> Variable:
    """Return a variable with its axes as MATLAB and Fortran count them."""
    last = len(variable.shape) - 1

    def lazy(order: list[int | None]) -> FileArray:
        return variable.lazy([None if axis is None else last - axis for axis in order])

    shape = variable.shape[::-1]
    return Variable(shape, variable.dtype, lambda: np.transpose(variable.load()), lazy)


class _Sliced(TiledArray):
    """A variable that ``fetch(path, name, key)`` reads a part of."""

    def __init__(
        self, fetch: Any, path: Path, name: str, shape: Any, dtype: Any, block: Any, order: Any
    ) -> None:
        sizes, self.axes = _arranged(shape, order)
        super().__init__(path, sizes, dtype)
        self.fetch, self.name, self.order, self.n_axes = fetch, name, order, len(shape)
        if block:
            height, width, depth = _arranged(block, order)[0]
            self.block, self.by_band = (height, width), depth < sizes[2]

    def decode(self, rows: slice, cols: slice, bands: Index, out: Array) -> None:
        wanted = np.arange(self.sizes[2])[bands]
        spans = rows, cols, slice(int(wanted[0]), int(wanted[-1]) + 1)
        by_axis = dict(zip(self.order, spans, strict=True))
        key = tuple(by_axis.get(axis, slice(1)) for axis in range(self.n_axes))
        stored = [spans[k].stop - spans[k].start for k in self.axes]
        values = self.fetch(self.path, self.name, key).reshape(stored)
        values = values.transpose(np.argsort(self.axes))
        is_run = len(wanted) == values.shape[2] and (np.diff(wanted) == 1).all()
        out[...] = values if is_run else values[..., wanted - wanted[0]]


def _fetch_hdf5(path: Path, name: str, key: Any) -> Any:
    with require("h5py", "hdf").File(path, "r", rdcc_nbytes=0) as file:
        return file[name][key]


def _dimension(dataset: Any, axis: int) -> str | None:
    with contextlib.suppress(RuntimeError, LookupError, OSError):  # none, or a broken reference
        dim = dataset.dims[axis]
        return str(dim.label or dim[0].name.rpartition("/")[2])
    return str(dataset.name.rpartition("/")[2]) if dataset.is_scale and not axis else None


def of_hdf5(path: Path, *, matlab: bool = False) -> tuple[Variables, dict[str, Any]]:
    """Return the variables of an HDF5, netCDF-4 or MATLAB 7.3 file, and its groups' attributes."""
    h5py = require("h5py", "hdf")
    variables, groups = {}, {}

    def add(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group):
            groups[name] = _attrs(item.attrs)
        # netCDF stores a dimension that has no coordinate as an empty variable.
        elif isinstance(item, h5py.Dataset) and item.shape is not None and name[0] != "#":
            if str(plain(item.attrs.get("NAME"))).startswith("This is a netCDF dimension"):
                return
            shape, attrs, offset = item.shape, _attrs(item.attrs), item.id.get_offset()
            fill = float(item.fillvalue) if item.dtype.kind == "f" else None
            dtype = _by_convention(item.dtype, attrs, fill)
            lazy: Any = partial(_Sliced, _fetch_hdf5, path, name, shape, dtype, item.chunks)
            if offset and item.id.get_storage_size() == item.nbytes:  # one plain run of values
                lazy = partial(_mapped, path, shape, dtype, offset)
            dims = tuple(_dimension(item, axis) for axis in range(item.ndim))
            load = partial(_fetch_hdf5, path, name, ())
            variable = Variable(shape, dtype, load, lazy, dims, attrs)
            if plain(item.attrs.get("MATLAB_class")) != "char":
                variables[name] = _reversed(variable) if matlab else variable

    try:
        with h5py.File(path, "r") as file:
            add("", file)
            file.visititems(add)
    except BlockingIOError:
        raise
    except OSError as error:
        raise ValueError(f"it is truncated or damaged ({error}).") from None
    return variables, groups


@contextlib.contextmanager
def _classic(path: Path) -> Iterator[Any]:
    from scipy.io import netcdf_file

    with path.open("rb") as stream:
        try:
            file = netcdf_file(stream, mmap=True)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"it is truncated or damaged ({error}).") from None
        with file:
            yield file


def _fetch_classic(path: Path, name: str, key: Any) -> Any:
    with _classic(path) as file:
        return np.array(file.variables[name].data[key])


def of_classic_netcdf(path: Path) -> tuple[Variables, dict[str, Any]]:
    """Return the variables of a netCDF-3 file, and its attributes."""
    import xarray as xr

    # The first refuses a damaged file, which xarray would leave open.
    with _classic(path), xr.open_dataset(path, engine="scipy", decode_cf=False) as file:
        found = {
            str(name): (one.shape, one.dtype, tuple(map(str, one.dims)), _attrs(one.attrs))
            for name, one in file.variables.items()
        }
        groups = {"": _attrs(file.attrs)}
    variables = {}
    for name, (shape, dtype, dims, attrs) in found.items():
        dtype = _by_convention(dtype, attrs, _NETCDF_FILL)
        lazy = partial(_Sliced, _fetch_classic, path, name, shape, dtype, None)
        variables[name] = Variable(
            shape, dtype, partial(_fetch_classic, path, name, ()), lazy, dims, attrs
        )
    return variables, groups


def _fetch_matlab(path: Path, name: str, key: Any, image: Any = None) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        values = loadmat(path, variable_names=[name])[name]
    except (KeyError, MatReadError, OSError, TypeError, zlib.error) as error:
        raise ValueError(f"{name} is truncated or damaged ({error}).") from None
    if values.dtype.kind == "c":
        raise ValueError(f"{name} holds complex values; save real numbers.")
    return (values if image is None else values.T.reshape(*image, -1, order="F"))[key]


def of_matlab(path: Path) -> tuple[Variables, dict[str, Any]]:
    """Return the numeric variables of a MATLAB file before version 7.3; each is read whole."""
    from scipy.io import whosmat
    from scipy.io.matlab import MatReadError

    try:
        listed = {name: (shape, kind) for name, shape, kind in whosmat(path)}
    except (MatReadError, OSError, TypeError, zlib.error) as error:
        raise ValueError(f"it is truncated or damaged ({error}).") from None
    pairs = [pair for pair in _MATLAB_SIZES if all(listed.get(k, [0])[0] == (1, 1) for k in pair)]
    image = [int(_fetch_matlab(path, name, (0, 0))) for pair in pairs[:1] for name in pair]
    variables = {}
    for name, (shape, kind) in listed.items():
        if kind in _MATLAB_TYPES or kind.startswith(("int", "uint")):
            fetch: Any = _fetch_matlab
            if image and len(shape) == 2 and shape[1] == math.prod(image) > 1:
                fetch, shape = partial(fetch, image=image), (*image, shape[0])
            dtype = np.dtype(_MATLAB_TYPES.get(kind, kind))
            lazy = partial(_Sliced, fetch, path, name, shape, dtype, shape)
            variables[name] = Variable(shape, dtype, partial(fetch, path, name, ()), lazy)
    return variables, {}


def of_npy(path: Path) -> tuple[Variables, dict[str, Any]]:
    """Return the one array of a NumPy file."""
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"it is truncated, or holds no plain numbers ({error}).") from None
    by_column = not array.flags.c_contiguous
    shape = array.shape[::-1] if by_column else array.shape
    lazy = partial(_mapped, path, shape, array.dtype, array.offset)
    variable = Variable(shape, array.dtype, partial(np.load, path), lazy)
    return {path.stem: _reversed(variable) if by_column else variable}, {}
