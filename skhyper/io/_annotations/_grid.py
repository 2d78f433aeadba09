"""The pixels that labels are laid on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from skhyper._core import Cube, Packing, Place, containers

from ._classes import LabelMap


@dataclass(frozen=True, eq=False)
class Grid:
    """The rows and columns of an image, and its place; make one with `of`."""

    like: Cube
    dims: tuple[Any, Any]
    shape: tuple[int, int]
    place: Place | None = None

    @classmethod
    def of(cls, like: Cube) -> "Grid":
        """Return the grid of an image, a video or a map."""
        if dims := Place.dims_of(like):
            return cls(like, dims, (like.sizes[dims[0]], like.sizes[dims[1]]), Place.of(like))
        shape: Any = getattr(like, "shape", ())
        is_table = containers.is_dataarray(like) or containers.is_dataframe(like)
        if is_table or len(shape) not in (2, 3, 4):
            raise ValueError(
                f"like is a {type(like).__name__} of shape {shape}; give the image that the labels "
                "belong to, as open_cube returns it, or a list of images."
            )
        return cls(like, ("row", "col"), shape[1:3] if len(shape) == 4 else shape[:2])

    @property
    def name(self) -> str:
        """The name of the image's file without its ending; empty if it came from none."""
        return Path(getattr(self.like, "encoding", {}).get("source", "")).stem

    def check_whole(self) -> None:
        """Refuse a known crop, for labels that count pixels without giving the image's size."""
        self.check_size(*getattr(self.like, "encoding", {}).get("file_shape", self.shape))

    def check_size(self, rows: Any, cols: Any) -> None:
        """Refuse labels without a place that were made for an image of another size."""
        if (rows, cols) == self.shape:
            return
        remedy = "Read the labels with the whole image, and then crop both alike."
        if (cols, rows) == self.shape:
            remedy = "One of them is turned or transposed; turn the image as it was annotated."
        raise ValueError(
            f"it labels an image of {rows} rows and {cols} columns, but like has {self.shape[0]} "
            f"and {self.shape[1]}. {remedy}"
        )

    def wrap(self, labels: LabelMap) -> xr.DataArray:
        """Return a map with the coordinates of the image."""
        coords: dict[Any, Any] = {}
        attrs = {k: v for k, v in containers.attrs_of(self.like).items() if k in Place.KEYS}
        if containers.is_dataarray(self.like):
            for name, one in self.like.coords.variables.items():
                if set(one.dims) <= set(self.dims) and name not in ("object", *Packing.KEYS):
                    coords[name] = one
            if mapping := self.like.encoding.get("grid_mapping"):
                attrs["grid_mapping"] = mapping
        if labels.no_data is not None:
            attrs["_FillValue"] = labels.no_data
        result = xr.DataArray(labels.values, dims=self.dims, attrs=attrs | labels.legend.attrs())
        if labels.objects is not None:
            source = {"source": labels.source} if labels.source else {}
            coords["object"] = self.dims, labels.objects, source
            result.attrs["n_conflicts"] = labels.n_conflicts
        # The constructor would copy the coordinates.
        placed: xr.DataArray = Place.refresh(result.assign_coords(coords))
        return placed
