import functools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import rasterio
from spectral.io import envi as spy

import skhyper as sh
from benchmarks.harness import Case

SHAPES = [(64, 64, 100), (436, 436, 200)]
INTERLEAVES = ["bil", "bip", "bsq"]


def counts(shape):
    values = np.random.default_rng(0).integers(1, 4096, shape, dtype=np.uint16)
    return sh.as_spectra(values, wavelengths=np.linspace(400, 1000, shape[-1]))


def gdal_read(binary, **options):
    with warnings.catch_warnings(action="ignore"), rasterio.open(binary) as file:
        return file.read(**options)


def gdal_write(binary, X, interleave):
    rows, cols, bands = X.shape
    with rasterio.open(
        binary, "w", "ENVI", cols, rows, bands, dtype=X.dtype, interleave=interleave
    ) as file:
        file.write(X.values.transpose(2, 0, 1))


def spy_scaled(header):
    image = spy.open(header)
    stored = image.open_memmap()
    values = np.divide(stored, image.scale_factor, dtype=np.float32)
    values[stored == 0] = np.nan
    return values


def anew(folder, write):
    """Time a write to a name that does not exist yet, with the removal of the last one."""

    def call():
        for file in folder.glob("out.*"):
            file.unlink()
        write()

    return call


def reading(folder, X, interleave, size):
    header, binary = str(folder / "in.hdr"), folder / "in.img"
    sh.write_envi(header, X, interleave=interleave)
    yield Case(
        "read_envi into memory",
        f"{interleave} {size}",
        lambda: sh.read_envi(header).values,
        {
            "SPy": lambda: np.array(spy.open(header).open_memmap()),
            "rasterio": lambda: gdal_read(binary),
        },
        copy_of=X.values,
    )
    scaling = {"reflectance_scale_factor": 10000, "data_ignore_value": 0}
    sh.write_envi(header, X.assign_attrs(scaling), interleave=interleave)
    yield Case(
        "read_envi, masked and scaled",
        f"{interleave} {size}",
        lambda: sh.read_envi(header).values,
        {"SPy and NumPy": lambda: spy_scaled(header)},
        copy_of=X.values.astype(np.float32),
    )


def writing(folder, X, interleave, size):
    out, metadata = str(folder / "out.hdr"), {"wavelength": X.wavelength.values.tolist()}
    yield Case(
        "write_envi",
        f"{interleave} {size}",
        anew(folder, lambda: sh.write_envi(out, X, interleave=interleave)),
        {
            "SPy": anew(
                folder,
                lambda: spy.save_image(out, X.values, interleave=interleave, metadata=metadata),
            ),
            "rasterio": anew(folder, lambda: gdal_write(folder / "out.img", X, interleave)),
        },
        copy_of=X.values,
    )


LAYOUTS = {
    "striped": {},
    "tiled": {"tiled": True, "interleave": "band"},
    "tiled deflate": {"tiled": True, "compress": "deflate", "zlevel": 1},
}
PLACE = {"crs": 32633, "transform": rasterio.Affine(2, 0, 5e5, 0, -2, 4e6)}


def gdal_write_tiff(path, values, repeats=1, **options):
    rows, cols, bands = values.shape
    shape = cols, rows * repeats, bands
    with rasterio.open(path, "w", "GTiff", *shape, dtype=values.dtype, **PLACE, **options) as file:
        for top in range(0, rows * repeats, rows):
            file.write(values.transpose(2, 0, 1), window=((top, top + rows), (0, cols)))


def geotiff(folder, X, size):
    path = folder / "in.tif"
    for layout, options in LAYOUTS.items():
        gdal_write_tiff(path, X.values, **options)
        yield Case(
            "open_cube into memory",
            f"GeoTIFF {layout} {size}",
            lambda: sh.open_cube(path).values,
            {"rasterio": lambda: gdal_read(path)},
        )
    out, options = folder / "out.tif", LAYOUTS["tiled deflate"] | {"predictor": 2}
    yield Case(
        "write_geotiff",
        size,
        anew(folder, lambda: sh.write_geotiff(out, X)),
        {"rasterio": anew(folder, lambda: gdal_write_tiff(out, X.values, **options))},
    )


def large_geotiff(folder):
    """Fit and map a file of 1.6 GB, beside reading it twice."""
    labels = np.broadcast_to(np.arange(2000) // 100 % 3 + 1, (2048, 2000))
    for layout, options in LAYOUTS.items():

        @functools.cache
        def path():
            gdal_write_tiff(folder / "large.tif", counts((256, 2000, 200)).values, 8, **options)
            return folder / "large.tif"

        def ours():
            cube = sh.open_cube(path())
            return sh.predict_map(sh.CLDA().fit(cube, labels), cube)

        yield Case(
            "open_cube, CLDA fit and predict_map",
            f"GeoTIFF {layout} 1.6 GB",
            ours,
            {"rasterio, two reads": lambda: [gdal_read(path()).shape for _ in range(2)]},
            speedup=1 / 1.5,
            large=True,
        )


def cases():
    with tempfile.TemporaryDirectory() as name:
        yield from large_geotiff(Path(name))
    for shape in SHAPES:
        X, size = counts(shape), "x".join(map(str, shape)) + " uint16"
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for interleave in INTERLEAVES:
                yield from reading(folder, X, interleave, size)
                yield from writing(folder, X, interleave, size)
            yield from geotiff(folder, X, size)
            headers = [str(folder / f"{role}leaf.hdr") for role in ("", "WHITEREF_", "DARKREF_")]
            for header, image in zip(headers, (X, X[:20] + 4096, X[:20] // 64), strict=True):
                sh.write_envi(header, image)
            for chunks in (None, 50):
                yield Case(
                    "write_envi, BIL file to BIP",
                    f"{'Dask' if chunks else 'file'} {size}",
                    anew(
                        folder,
                        lambda: sh.write_envi(
                            folder / "out.hdr",
                            sh.read_envi(headers[0], chunks=chunks),
                            interleave="bip",
                        ),
                    ),
                    {
                        "SPy": anew(
                            folder,
                            lambda: spy.save_image(str(folder / "out.hdr"), spy.open(headers[0])),
                        )
                    },
                )

            def ours():
                raw, white, dark = sh.read_capture(folder)
                return sh.ReflectanceCalibrator(white, dark).fit_transform(raw)

            def by_hand():
                raw, *references = (spy.open(header).open_memmap() for header in headers)
                white, dark = (image.mean(axis=0, dtype=np.float32) for image in references)
                return (raw - dark) / (white - dark)

            yield Case(
                "read_capture to reflectance", f"bil {size}", ours, {"SPy and NumPy": by_hand}
            )
