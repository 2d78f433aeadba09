"""Fit and classify a file of gigabytes: ``python -m benchmarks.quality.scale [part ...]``.

The files go into the temporary folder (``TMPDIR``) and are deleted afterwards. The table of
docs/scale.md is written by a run of all parts with ``--large``.
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import skhyper as sh
from benchmarks.report import write_table

N_COLS, N_BANDS, TILE_LINES = 1000, 200, 100
LINES = 4000  # 1.6 GB of uint16
PARTS = ["memory", "bil", "bip", "bsq", "scaled", "threads", "dask"]
WAVELENGTHS = np.linspace(400, 1000, N_BANDS)


def make_tile():
    """Return 100 noisy lines that show eight materials in stripes, and their labels."""
    rng = np.random.default_rng(0)
    centers = np.linspace(450, 950, 8)[:, None]
    materials = 2000 + 300 * np.exp(-(((WAVELENGTHS - centers) / 80) ** 2))
    labels = np.tile(np.arange(N_COLS) * 8 // N_COLS + 1, (TILE_LINES, 1)).astype(np.uint8)
    tile = rng.integers(0, 400, (TILE_LINES, N_COLS, N_BANDS), dtype=np.uint16)
    return tile + materials.astype(np.uint16)[labels - 1], labels


def write_scene(path, tile, n_lines, interleave, **attrs):
    values = da.concatenate([da.from_array(tile, -1, name=False)] * (n_lines // TILE_LINES))
    scene = sh.as_spectra(values, wavelengths=WAVELENGTHS).assign_attrs(attrs)
    path.with_suffix(".img").unlink(missing_ok=True)
    sh.write_envi(path, scene, interleave=interleave)


def job(cube, labels):
    """Fit NAPCA on every pixel and CLDA on the labeled ones, and classify every pixel."""
    start = time.perf_counter()
    napca = sh.NAPCA(20).fit(cube)
    X, y = sh.labeled_pixels(cube[: len(labels)], labels)
    model = make_pipeline(napca, sh.CLDA().fit(napca.transform(X), y))
    fitted = time.perf_counter()
    classes = np.asarray(sh.predict_map(model, cube))
    return classes, fitted - start, time.perf_counter() - fitted


def measure(cube, truth, repeats, n_threads=1, heap=True):
    """Return the best times of fit and map, and the peak of the heap beside the map."""
    labels = truth[:5]
    with threadpool_limits(n_threads):
        job(cube[:TILE_LINES], labels)  # compiles
        runs = [job(cube, labels) for _ in range(repeats)]
        classes, peak = runs[0][0], ""
        if (accuracy := np.mean(classes == truth[0])) < 0.99:
            raise RuntimeError(f"Only {accuracy:.1%} of the map is right.")
        if heap:
            tracemalloc.start()
            job(cube, labels)
            peak = f"{(tracemalloc.get_traced_memory()[1] - classes.nbytes) / 1e6:.0f} MB"
            tracemalloc.stop()
    return [*(f"{min(run[index] for run in runs):.2f} s" for index in (1, 2)), peak]


def rows(path, parts, n_lines, repeats, large):
    tile, truth = make_tile()

    def opened(interleave="bil", n_lines=n_lines, chunks=None, **attrs):
        write_scene(path, tile, n_lines, interleave, **attrs)
        return sh.open_cube(path, chunks=chunks)

    def in_memory():
        return sh.as_spectra(np.tile(tile, (n_lines // TILE_LINES, 1, 1)), wavelengths=WAVELENGTHS)

    inputs = {
        "memory": ("Array in memory", in_memory),
        "bil": ("BIL file", opened),
        "bip": ("BIP file", lambda: opened("bip")),
        "bsq": ("BSQ file", lambda: opened("bsq")),
        "scaled": (
            "BIL file with a scale factor and a no-data value",
            lambda: opened(reflectance_scale_factor=1e4, data_ignore_value=0),
        ),
    }
    yield ["Input", "Cores", "Fit", "Map", "Heap"]
    for part, (name, make) in inputs.items():
        if part in parts:
            yield [name, 1, *measure(make(), truth, repeats)]
    if large:
        yield [
            "BIL file ten times as large",
            1,
            *measure(opened(n_lines=10 * n_lines), truth, repeats),
        ]
    if "threads" in parts:
        yield ["BIL file", os.cpu_count(), *measure(opened(), truth, repeats, os.cpu_count())]
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for n_workers in (1, 2) if "dask" in parts else ():
        cube = opened(chunks="auto")
        with LocalCluster(n_workers=n_workers, **local) as cluster, Client(cluster):
            job(cube, truth[:5])  # compiles on every worker
            yield [
                "BIL file, a Dask worker on each core",
                n_workers,
                *measure(cube, truth, repeats, heap=False),
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--large", action="store_true", help="also a file ten times as large")
    parser.add_argument("--lines", type=int, default=LINES, help="a multiple of 100")
    parser.add_argument("--repeats", type=int, default=3, help="the best of so many runs counts")
    args = parser.parse_args()
    complete = args.large and not args.parts and args.lines == LINES
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scene.hdr")
        table = rows(path, args.parts or PARTS, args.lines, args.repeats, args.large)
        write_table("scale.csv", table, complete=complete)


if __name__ == "__main__":
    main()
