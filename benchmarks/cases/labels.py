"""Labels from polygons and from an annotation tool."""

import json
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from PIL import Image, ImageDraw
from rasterio import Affine
from rasterio.features import rasterize

import skhyper as sh
from benchmarks.harness import Case

SIZE = 2000
TRANSFORM = Affine(10, 0, 370_000, 0, -10, 5_800_000)


def discs(n_across):
    """Polygons of 32 corners that do not touch, in pixels."""
    step = SIZE / n_across
    centers = (np.indices((n_across, n_across)).reshape(2, -1).T + 0.5) * step
    return shapely.buffer(shapely.points(centers), 0.45 * step, quad_segs=8)


def with_rasterio(path):
    """The objects and their classes, without a search for overlaps."""
    fields = gpd.read_file(path, columns=["crop"]).to_crs(32633)
    shapes = zip(fields.geometry, range(1, len(fields) + 1), strict=True)
    objects = rasterize(shapes, (SIZE, SIZE), transform=TRANSFORM, dtype="int32")
    return np.append(0, fields.crop.factorize()[0] + 1).astype(np.uint8)[objects], objects


def with_pillow(path):
    picture, codes, labels = Image.new("I", (SIZE, SIZE)), {}, [0]
    pen = ImageDraw.Draw(picture)
    for number, shape in enumerate(json.loads(path.read_bytes())["shapes"], 1):
        pen.polygon([tuple(point) for point in shape["points"]], number)
        labels.append(codes.setdefault(shape["label"], len(codes) + 1))
    objects = np.asarray(picture)
    return np.array(labels, np.uint8)[objects], objects


def cases():
    centers = 10 * np.arange(SIZE) + 5.0
    coords = {"y": TRANSFORM.f - centers, "x": TRANSFORM.c + centers}
    like = xr.DataArray(np.zeros((SIZE, SIZE), np.uint8), coords).rio.write_crs(32633)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fields.gpkg")
        on_map = shapely.transform(discs(100), lambda xy: xy * [10, -10] + [370_000, 5_800_000])
        crops = [f"crop {k % 12}" for k in range(len(on_map))]
        gpd.GeoDataFrame({"crop": crops}, geometry=on_map, crs=32633).to_crs(4326).to_file(path)
        yield Case(
            "read_labels(GeoPackage)",
            f"10000 polygons on {SIZE}x{SIZE}",
            lambda: sh.read_labels(path, like=like),
            {"geopandas and rasterio": lambda: with_rasterio(path)},
            speedup=2,
        )
        path = Path(folder, "scan.json")
        shapes = [
            {"label": f"kind {k % 4}", "points": shapely.get_coordinates(disc).tolist()}
            for k, disc in enumerate(discs(10))
        ]
        path.write_text(json.dumps({"shapes": shapes}))
        yield Case(
            "read_labels(LabelMe)",
            f"100 polygons on {SIZE}x{SIZE}",
            lambda: sh.read_labels(path, like=like),
            {"json and Pillow": lambda: with_pillow(path)},
            speedup=2,
        )
