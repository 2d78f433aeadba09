"""OTFP, streamed pipelines and compressed archives."""

import itertools
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.pipeline import make_pipeline

import skhyper as sh
from benchmarks.harness import Case
from benchmarks.scenes import scene


def pixels(count, dtype="float32"):
    return scene(dtype=dtype)[0].reshape(-1, 200)[:count]


def stream(model, blocks):
    for block in blocks:
        model.partial_fit(block)
    return model.components_


def snv(block):
    return (block - block.mean(axis=1, keepdims=True)) / block.std(axis=1, keepdims=True)


def fitting():
    for count, n_blocks, dtype, target in [
        (190_000, 45, "float32", 10),
        (190_000, 45, "float64", 10),
        (6_000, 200, "float32", 2),
    ]:
        blocks = np.array_split(pixels(count, dtype), n_blocks)
        yield Case(
            "OTFPTransformer partial_fit",
            f"{count}x200 {dtype}, {n_blocks} blocks",
            lambda: stream(sh.OTFPTransformer(), blocks),
            {"IncrementalPCA": lambda: stream(IncrementalPCA(25), blocks)},
            speedup=target,
        )
    blocks = np.split(scene((145, 145, 200))[0].reshape(-1, 200).T.copy(), 10)
    yield Case(
        "OTFPTransformer partial_fit",
        "200x21025 float32, 10 blocks",
        lambda: stream(sh.OTFPTransformer(0.999), blocks),
        {"IncrementalPCA": lambda: stream(IncrementalPCA(20), blocks)},
        speedup=2,
    )
    for count in (500, 190_000):
        X = pixels(count)
        model, pca = sh.OTFPTransformer(1.0, max_components=25).fit(X), PCA(25).fit(X)
        scores = model.transform(X)
        calls = {
            "fit": (lambda: sh.OTFPTransformer().fit(X), lambda: IncrementalPCA(25).fit(X)),
            "transform": (lambda: model.transform(X), lambda: pca.transform(X)),
            "inverse_transform": (
                lambda: model.inverse_transform(scores),
                lambda: pca.inverse_transform(scores),
            ),
            "lack_of_fit": (
                lambda: model.lack_of_fit(X),
                lambda: np.square(X - pca.inverse_transform(pca.transform(X))).sum(axis=1),
            ),
        }
        for method, (ours, theirs) in calls.items():
            peers = {"IncrementalPCA" if method == "fit" else "PCA": theirs}
            yield Case(f"OTFPTransformer {method}", f"table {count}x200 float32", ours, peers)
    lazy = da.from_array(X, (47_500, -1), name=False)
    yield Case(
        "OTFPTransformer fit",
        "Dask 190000x200 float32, 4 chunks",
        lambda: sh.OTFPTransformer().fit(lazy),
    )
    for count, n_blocks in [(2_000, 10), (95_000, 20)]:
        blocks = np.split(pixels(count), n_blocks)
        yield Case(
            "fit_stream SNV, OTFP",
            f"{count}x200 float32, {n_blocks} blocks",
            lambda: (
                sh.fit_stream(make_pipeline(sh.SNV(), sh.OTFPTransformer(0.9)), iter(blocks))[
                    -1
                ].components_
            ),
            {"NumPy, IncrementalPCA": lambda: stream(IncrementalPCA(25), map(snv, blocks))},
            speedup=2,
        )


def archives(folder):
    names = (folder / str(number) for number in itertools.count())

    def by_hand(blocks):
        """The same job in stock parts; it has no outliers, missing pixels or labels."""
        pca, path = IncrementalPCA(26), next(names)
        stream(pca, blocks)
        scores = np.rint(np.vstack([pca.transform(block) for block in blocks]) / 100)
        zarr.create_array(path, name="scores", data=scores.astype(np.int16), chunks=(2**14, 26))
        zarr.create_array(path, name="basis", data=np.vstack([pca.mean_, 100 * pca.components_]))
        return path

    def above_noise_by_hand(image):
        """The default in stock parts, with one estimate of the noise for all pixels."""
        X, path = image.reshape(-1, 200).astype(np.float32), next(names)
        mean = X.mean(axis=0)
        X -= mean
        covariance = (X.T @ X).astype(float) / len(X)
        noise = np.diag(np.linalg.inv(covariance)) ** -0.5
        axes = np.linalg.eigh(covariance / np.outer(noise, noise))[1].T
        scores = np.rint((axes / noise).astype(np.float32) @ X.T).astype(np.int16)
        codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
        codes = (scores << 1) ^ (scores >> 15)
        zarr.create_array(path, name="codes", data=codes, chunks=(200, 4096), compressors=codec)
        zarr.create_array(path, name="basis", data=np.vstack([mean, axes * noise]))
        return path

    def read_by_hand(path):
        basis = zarr.open_array(path / "basis")[...].astype(np.float32)
        if (path / "scores").exists():
            return zarr.open_array(path / "scores")[...] @ basis[1:] + basis[0]
        codes = zarr.open_array(path / "codes")[...]
        return ((codes >> 1) ^ -(codes & 1)).T.astype(np.float32) @ basis[1:] + basis[0]

    for side in (60, 436):
        image = pixels(side * side, "uint16").reshape(side, side, 200)
        blocks = np.array_split(image.reshape(-1, 200).astype(np.float32), -(-side * side // 4200))
        shape = f"image {side}x{side}x200 uint16"
        kinds = [
            ("", None, "NumPy, Zarr", lambda: above_noise_by_hand(image)),
            (
                " with a model",
                sh.OTFPTransformer(),
                "IncrementalPCA, Zarr",
                lambda: by_hand(blocks),
            ),
        ]
        for kind, model, peer, write in kinds:
            yield Case(
                f"compress{kind}",
                shape,
                lambda: sh.compress(image, next(names), model=model),
                {peer: write},
                speedup=2,
            )
            ours, theirs = next(names), write()
            sh.compress(image, ours, model=model)
            yield Case(
                f"open_compressed{kind}, all pixels",
                shape,
                lambda: sh.open_compressed(ours).values,
                {"Zarr, NumPy": lambda: read_by_hand(theirs)},
            )
            if side > 232:
                yield Case(
                    f"open_compressed{kind}, 32x32 window",
                    shape,
                    lambda: sh.open_compressed(ours)[200:232, 200:232].values,
                )
    strips, shape = np.array_split(image, 44), "44 strips of 10x436x200 uint16"
    yield Case("compress", shape, lambda: sh.compress(strips, next(names)))
    yield Case(
        "compress with a model",
        shape,
        lambda: sh.compress(strips, next(names), model=model),
        {peer: write},
        speedup=2,
    )
    yield Case(
        "compress",
        "100 lines of 436x200 uint16",
        lambda: sh.compress(iter(image[:100]), next(names), stack=True),
    )
    sh.write_envi(folder / "scan.hdr", image)
    yield Case(
        "compress",
        "ENVI 436x436x200 uint16",
        lambda: sh.compress(sh.read_envi(folder / "scan.hdr"), next(names)),
    )


def cases():
    yield from fitting()
    with tempfile.TemporaryDirectory() as folder:
        yield from archives(Path(folder))
