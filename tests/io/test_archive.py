import errno
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import skhyper as sh
from skhyper import OTFPTransformer, compress, open_compressed

KEPT = Path(__file__).parent / "data" / "version1.zarr"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.zarr"


def scene(*shape, n_bands=20, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((*shape, 3)) @ rng.random((3, n_bands))
    values += rng.normal(scale=0.01, size=values.shape)
    return sh.as_spectra(values.astype(np.float32), wavelengths=400.0 + 10 * np.arange(n_bands))


def kept_variance(original, restored):
    X = np.asarray(original, float).reshape(-1, original.shape[-1])
    error = np.asarray(restored).reshape(X.shape) - X
    return 1 - np.square(error).sum() / np.square(X - X.mean(axis=0)).sum()


def size(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def record(path):
    return json.loads((path / "zarr.json").read_text())["attributes"]["skhyper_archive"]


def edit_record(path, **changes):
    group = json.loads((path / "zarr.json").read_text())
    group["attributes"]["skhyper_archive"].update(changes)
    (path / "zarr.json").write_text(json.dumps(group))


def kept_video():
    """What the archive in tests/io/data was made from, one frame at a time."""
    frame, row, col, band = np.ogrid[:3, :6, :8, :10]
    values = np.sin(row + frame) * np.cos(band / 3) + col / 8 * band / 10
    values[2:] += np.cos(col) * np.sin(band)
    values[0, 1, 2], values[1, 2, 3, 4], values[1, 5, 5, 6] = np.nan, np.nan, 40
    video = sh.as_spectra(values.astype(np.float32), wavelengths=500.0 + 10 * np.arange(10))
    times = np.array(["2020-01-01", "2020-01-02", "2020-01-04"], "datetime64[ns]")
    video = video.assign_coords(time=("frame", times), state=("frame", ["wet", "damp", "dry"]))
    return video.assign_attrs(description="21 °C").rename("wood")


@pytest.mark.parametrize("lines", [None, 10, 2])
def test_indian_pines_keeps_99_percent_in_a_sixteenth(pines, path, lines):
    cube = pines[0].astype(np.uint16)
    source = [cube[at : at + lines] for at in range(0, 145, lines)] if lines else cube
    compress(source, path, model=OTFPTransformer())
    restored = open_compressed(path)
    assert kept_variance(cube, restored) >= 0.99
    assert size(path) <= cube.nbytes / 16
    assert restored.dtype == np.float32
    assert_array_equal(restored.wavelength, cube.wavelength)


def test_the_kept_archive_opens():
    video, restored = kept_video(), open_compressed(KEPT)
    assert record(KEPT)["version"] == 1
    assert record(KEPT)["parts"] > 1
    xr.testing.assert_identical(restored.copy(data=video.values), video)
    assert_allclose(restored, video, atol=0.02)
    assert_array_equal(restored[1, 2, 3], video[1, 2, 3])
    assert_array_equal(restored[1, 5, 5], video[1, 5, 5])


@pytest.mark.parametrize("model", [None, OTFPTransformer()])
def test_outliers_are_exact_and_missing_pixels_stay(path, model):
    image = scene(50, 60)
    image[3, 4, 5] = 77.125
    image[10, 11] = np.nan
    image[20, 21, 2] = np.nan
    image[30, 31, 3] = np.inf
    image[40, 41] = np.finfo(np.float32).min
    fitted = compress(image, path, model=model)
    restored = open_compressed(path).values
    assert fitted is model is None or fitted.outlier_indices_.tolist() == [184]
    for pixel in [(3, 4), (10, 11), (20, 21), (30, 31), (40, 41)]:
        assert_array_equal(restored[pixel], image[pixel])
    assert_allclose(restored, image, atol=0.1)


def test_masked_values_come_back_as_nan(path):
    image = np.ma.masked_array((scene(8, 9).values * 1000).astype(">i2"))
    image[2, 3] = image[4, 4, 1] = np.ma.masked
    compress(image, path)
    assert_array_equal(np.isnan(open_compressed(path)), image.mask)


def test_labels_and_the_order_of_dimensions_are_kept(path):
    image = scene(6, 7).rename(row="y", col="x").transpose("band", "y", "x").rename("scan")
    image = image.assign_coords(
        x=np.arange(7.0),
        object=(("y", "x"), np.arange(42).reshape(6, 7)),
        good_band=("band", np.arange(20) > 2),
        spatial_ref=((), 0, {"crs": "EPSG:32616"}),
        site="Tromsø",
        **{"../odd/name": ("y", np.zeros(6))},
    )
    image.attrs = {"map_info": ["UTM", 1.5], "gain": np.float32(2), "note": "{a}\nb"}
    compress(image, path)
    restored = open_compressed(path)
    xr.testing.assert_identical(restored.copy(data=image.values), image)
    assert_allclose(restored[3:9, 2, 1:], image[3:9, 2, 1:], atol=0.1)


def test_a_dataframe_keeps_its_index_and_wavelengths(path):
    frame = pd.DataFrame(scene(3).values, ["a", "b", "c"], 400.0 + np.arange(20))
    compress(frame, path)
    restored = open_compressed(path)
    assert restored.pixel.values.tolist() == ["a", "b", "c"]
    assert_array_equal(restored.wavelength, frame.columns)


def test_the_levels_of_a_multi_index_become_coordinates(path):
    stacked = scene(2, 3).stack(pixel=("row", "col")).T
    for table in (stacked, stacked.to_pandas()):
        compress(table, path)
        assert open_compressed(path).col.values.tolist() == [0, 1, 2, 0, 1, 2]


def test_nothing_is_pickled(path):
    image = scene(6, 7)
    with pytest.raises(ValueError, match="'owner' holds object"):
        compress(image.assign_coords(owner=("row", [{}] * 6)), path)
    assert not path.exists()
    with pytest.warns(UserWarning, match="'source' has no form in JSON"):
        compress(image.assign_attrs(source=Path("a.hdr")), path)
    assert open_compressed(path).source == "a.hdr"
    assert all(
        node.dtype.kind in "fiu" for _, node in zarr.open(path)[record(path)["folder"]].arrays()
    )


@pytest.fixture(scope="module")
def video_archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "video.zarr"
    video = scene(5, 90, 100)
    video[::2, ::20, ::30, 4] = np.nan
    compress(iter(video), path, stack=True)
    return path, open_compressed(path).load()


def index(length):
    position = st.integers(-length, length - 1)
    return st.one_of(position, st.slices(length), st.lists(position, min_size=1, max_size=4))


@given(st.tuples(index(5), index(90), index(100), index(20)))
def test_any_window_equals_that_of_the_whole(video_archive, key):
    path, whole = video_archive
    if 0 not in whole[key].shape:
        xr.testing.assert_identical(open_compressed(path)[key].load(), whole[key])


def test_a_frame_is_read_without_the_rest(path):
    video = scene(4, 128, 128)
    compress(video, path)
    for frame in "013":
        (path / record(path)["folder"] / "codes-0" / "c" / "0" / frame).unlink()
    restored = open_compressed(path)
    assert_allclose(restored[2], video[2], atol=0.1)
    with pytest.raises(ValueError, match=r"damaged.*chunk 1 of codes-0 is missing"):
        restored[1].load()


def test_estimators_dask_and_pickle_take_an_archive(video_archive, path):
    source, whole = video_archive
    assert_array_equal(pickle.loads(pickle.dumps(open_compressed(source))), whole)
    assert_array_equal(
        sh.SNV().fit_transform(open_compressed(source)), sh.SNV().fit_transform(whole)
    )
    lazy = open_compressed(source, chunks=2)
    assert lazy.chunks[0] == (2, 2, 1)
    compress(lazy, path)
    assert_allclose(open_compressed(path), whole, atol=0.1)


def test_a_file_is_compressed_in_little_memory(tmp_path, path):
    image = (scene(100, 100, n_bands=100) * 1000 + 100).astype(np.uint16)
    sh.write_envi(tmp_path / "a.hdr", xr.concat([image] * 30, "row"))
    compress(image, path)
    tracemalloc.start()
    compress(sh.read_envi(tmp_path / "a.hdr"), path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # 120 MB as float32
    assert kept_variance(image, open_compressed(path)[-100:]) >= 0.99


@pytest.mark.parametrize("target", [0.9, 0.9999, 1.0])
@pytest.mark.parametrize("as_stream", [False, True])
def test_the_target_holds_with_the_rounding(path, target, as_stream):
    image = scene(40, 50).astype(float)
    compress(np.split(image.values, 4) if as_stream else image, path, model=OTFPTransformer(target))
    assert kept_variance(image, open_compressed(path)) >= target - 1e-11


def test_weights_protect_a_faint_band(path):
    X = scene(2000).values
    X[:, 0] = np.random.default_rng(1).normal(scale=1e-4, size=2000)
    compress(X, path, model=OTFPTransformer(weights=1 / X.std(axis=0)))
    assert np.corrcoef(open_compressed(path)[:, 0], X[:, 0])[0, 1] > 0.99


def test_a_changing_stream_meets_the_target_at_every_block(path):
    blocks = [np.zeros((500, 20), np.float32)]
    blocks += [scene(500, seed=seed // 3).values * (1 + seed) for seed in range(9)]

    def checked():
        for count, block in enumerate(blocks, 1):
            yield block
            if count > 1:
                assert kept_variance(np.vstack(blocks[:count]), open_compressed(path)) >= 0.99

    compress(checked(), path, model=OTFPTransformer())
    assert size(path) < np.vstack(blocks).nbytes / 5


def test_a_capped_model_does_not_start_a_part_for_each_block(path):
    compress(iter(scene(24, 300)), path, model=OTFPTransformer(max_components=1), stack=True)
    assert record(path)["parts"] <= 6
    assert open_compressed(path).dims == ("row", "col", "band")


@pytest.mark.parametrize("model", [None, OTFPTransformer()])
def test_a_stream_may_start_with_nothing_to_model(path, model):
    X = scene(400).values
    X[:2] = np.nan
    compress([X[:0], X[:2], X[2:3], X[3:20], X[20:]], path, model=model)
    restored = open_compressed(path)
    assert_array_equal(restored[:20], X[:20])
    assert_allclose(restored, X, atol=0.1)


def test_many_pixels_that_miss_some_band_are_counted_and_lose_nothing(path):
    X = scene(200).values
    X[np.arange(200), np.arange(200) % 20] = np.nan
    with pytest.warns(UserWarning, match="200 of 200 pixels miss some") as caught:
        compress([X], path)
    assert caught[0].filename == __file__
    assert_array_equal(open_compressed(path), X)


def test_a_model_keeps_the_mean_and_the_gaps_of_a_bad_band(path):
    table = scene(2000).assign_coords(good_band=("band", np.arange(20) != 3))
    table[1500::2, 3] = np.nan
    compress([table[:1000], table[1000:]], path, model=OTFPTransformer(0.9999))
    restored = open_compressed(path).load()
    assert_array_equal(restored.isnull(), table.isnull())
    assert_allclose(restored[:, table.good_band], table[:, table.good_band], atol=0.1)
    assert_allclose(restored[:, 3].mean(), table[:, 3].mean(), atol=0.02)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X[:, :3], "may differ only along their first"),
        (lambda X: X.assign_coords(wavelength=X.wavelength + 5), "'wavelength' differs"),
        (lambda X: X.drop_vars("line"), "'line' is not in every block"),
        (lambda X: X.assign_coords(line=X.line + 0.5), "'line' changes from int64"),
        (lambda X: X.astype(float), "one type"),
    ],
)
def test_a_refused_block_leaves_the_earlier_ones(path, spoil, message):
    image = scene(8, 10).assign_coords(line=("row", np.arange(8)))
    with pytest.raises(ValueError, match=message):
        compress([image[:4], spoil(image[4:])], path)
    xr.testing.assert_allclose(open_compressed(path), image[:4], atol=0.1)


def test_an_interrupted_stream_keeps_its_finished_blocks(path):
    video = scene(3, 10, 12).assign_coords(hour=("frame", [0.0, 0.5, 2.0]))

    def camera():
        yield from video
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compress(camera(), path, stack=True)
    xr.testing.assert_allclose(open_compressed(path), video, atol=0.1)


def fill_the_disk(monkeypatch, after):
    """Let `after` files be written, and no more."""
    replace, count = Path.replace, itertools.count()

    def failing(self, target):
        if next(count) >= after:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing)


def test_a_full_disk_at_any_point_leaves_the_earlier_archive(path, monkeypatch):
    compress(scene(6, 7), path)
    earlier = open_compressed(path).load()
    for after in itertools.count():
        with monkeypatch.context() as patch:
            fill_the_disk(patch, after)
            try:
                compress(scene(8, 9), path)
                break
            except OSError:
                xr.testing.assert_identical(open_compressed(path), earlier)
    assert after > 4
    assert open_compressed(path).shape == (8, 9, 20)
    assert len(list(path.iterdir())) == 2


def test_a_full_disk_at_any_point_leaves_whole_blocks_of_a_stream(tmp_path, monkeypatch):
    image, lengths = scene(3, 40).assign_coords(line=("row", [5, 6, 7])), set()
    image[:, 3, 0] = np.nan
    for after in itertools.count():
        path = tmp_path / str(after)
        with monkeypatch.context() as patch:
            fill_the_disk(patch, after)
            try:
                compress(iter(image), path, stack=True)
                break
            except OSError:
                pass
        if (path / "zarr.json").exists():
            restored = open_compressed(path)
            xr.testing.assert_allclose(restored, image[: len(restored)], atol=0.1)
            lengths.add(len(restored))
    assert lengths == {1, 2}


KILLED = """
import os, sys, numpy as np, skhyper as sh
from skhyper.io._archive._store import Store
Store.commit = lambda *args: os._exit(9)
sh.compress(np.random.default_rng(0).random((9, 9, 20), np.float32), sys.argv[1])
"""


def test_a_killed_write_leaves_the_earlier_archive(path):
    compress(scene(6, 7), path)
    earlier = open_compressed(path).load()
    assert subprocess.run([sys.executable, "-c", KILLED, path], check=False).returncode == 9
    assert len(list(path.glob("data-*"))) == 2
    xr.testing.assert_identical(open_compressed(path), earlier)
    compress(open_compressed(path), path)
    assert len(list(path.glob("data-*"))) == 1
    assert_allclose(open_compressed(path), earlier, atol=0.1)


RECORDING = """
import sys, numpy as np, skhyper as sh
def camera():
    yield np.ones((5, 20))
    print("recording", flush=True)
    sys.stdin.read()
sh.compress(camera(), sys.argv[1])
"""


def test_another_process_is_kept_out_until_it_is_killed(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RECORDING, path], **pipes) as writer:
        assert writer.stdout.readline().strip() == b"recording"
        for _ in range(2):  # a refusal leaves the lock in place
            with pytest.raises(BlockingIOError, match="being written by another call"):
                compress(scene(6, 7), path)
        writer.kill()
    assert open_compressed(path).shape == (5, 20)
    compress(scene(6, 7), path)
    assert open_compressed(path).shape == (6, 7, 20)
    assert len(list(path.iterdir())) == 2


def test_a_second_writer_in_the_same_process_is_refused(path):
    image = scene(20, 30)

    def camera():
        for block in (image[:10], image[10:]):
            with pytest.raises(BlockingIOError, match="being written"):
                compress(image[:7], path)
            yield block

    compress(camera(), path)
    assert_allclose(open_compressed(path), image, atol=0.02)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_a_new_archive_is_on_the_disk_before_the_old_one_goes(path, monkeypatch):
    compress(scene(6, 7), path)
    old, synced, at_removal = record(path)["folder"], [], []

    def note(descriptor):
        synced.append((os.fstat(descriptor).st_ino, record(path)["folder"] == old))

    def remove(folder, rmtree=shutil.rmtree, **options):
        at_removal.extend(synced)
        rmtree(folder, **options)

    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(shutil, "rmtree", remove)
    compress(scene(8, 9), path)
    assert {(file.stat().st_ino, True) for file in path.rglob("*")} <= set(at_removal)
    assert at_removal[-1] == (path.stat().st_ino, False)


def test_an_unfinished_first_write_says_so_and_can_be_repeated(path):
    compress(scene(6, 7), path)
    edit_record(path, folder=None)
    with pytest.raises(ValueError, match="did not finish"):
        open_compressed(path)
    compress([scene(2, 7)], path)
    assert open_compressed(path).shape == (2, 7, 20)
    (path / "zarr.json").unlink()
    compress([scene(3, 7)], path)
    assert len(list(path.iterdir())) == 2


def test_nothing_but_an_archive_is_replaced(tmp_path, path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    for taken in (tmp_path, tmp_path / "notes.txt", tmp_path / "other.zarr"):
        with pytest.raises(FileExistsError, match="not an archive"):
            compress(scene(6, 7), taken)
        with pytest.raises(ValueError, match="not an archive"):
            open_compressed(taken)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    compress(scene(6, 7), path)
    with pytest.raises(FileExistsError, match="first block of a stream"):
        compress([scene(2, 7)], path)
    assert open_compressed(path).shape == (6, 7, 20)


def test_a_newer_version_is_neither_opened_nor_replaced(path):
    shutil.copytree(KEPT, path)
    edit_record(path, version=2)
    with pytest.raises(ValueError, match=r"version 2.*upgrade skhyper"):
        open_compressed(path)
    with pytest.raises(FileExistsError, match="version 2"):
        compress(scene(6, 7), path)


@pytest.mark.parametrize(
    "changes",
    [
        {"shape": [10**15, 6, 8, 10]},
        {"shape": [3, 6, 8, 10**12]},
        {"shape": [-3, -6, 8, 10]},
        {"parts": 10**12},
        {"folder": "../elsewhere"},
    ],
)
def test_an_absurd_record_is_refused_at_once(path, changes):
    shutil.copytree(KEPT, path)
    edit_record(path, **changes)
    with pytest.raises(ValueError, match="damaged"):
        open_compressed(path)


@pytest.mark.parametrize(
    "lose", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-9])]
)
def test_every_lost_or_truncated_file_is_noticed(path, lose):
    shutil.copytree(KEPT, path)
    for file in [file for file in path.rglob("*") if file.is_file()]:
        content = file.read_bytes()
        lose(file)
        with pytest.raises(ValueError, match="damaged"):
            open_compressed(path).load()
        file.write_bytes(content)


def test_bad_arguments_are_named_and_leave_nothing(path):
    with pytest.raises(ValueError, match="pass an OTFPTransformer"):
        compress(scene(6, 7), path, model=0.99)
    with pytest.raises(ValueError, match="yields no blocks"):
        compress(iter([]), path)
    with pytest.raises(ValueError, match="pass the data first"):
        compress("scan.hdr", path)
    with pytest.raises(FileNotFoundError, match="no archive at"):
        open_compressed(path)


@pytest.mark.parametrize("form", ["array", "dask", "stream"])
def test_declared_no_data_values_come_back_as_nan(path, form):
    counts = (1000 * scene(20, 30) + 100).astype(np.uint16).assign_attrs(_FillValue=0)
    counts[3:6, 4:9] = counts[15, 2, 7] = 0
    forms = {"array": counts, "dask": counts.chunk(row=7), "stream": [counts[:10], counts[10:]]}
    compress(forms[form], path)
    restored = open_compressed(path)
    assert_array_equal(restored.isnull(), (counts == 0).all("band").broadcast_like(counts))
    assert not restored.attrs


def test_a_block_in_other_units_is_refused(path):
    image = scene(20, 30).assign_attrs(units="1")
    with pytest.raises(ValueError, match="units='%' and the first had '1'"):
        compress([image, (100 * image).assign_attrs(units="%")], path)
    assert open_compressed(path).shape == image.shape


def test_scaled_counts_come_back_as_measured_values(path):
    counts = (1000 * scene(20, 30) + 100).astype(np.uint16)
    compress(counts.assign_coords(data_gain_values=("band", [0.5] * counts.shape[2])), path)
    assert_allclose(open_compressed(path), counts / 2, atol=10)


@pytest.mark.parametrize("chunks", [None, 7])
def test_an_archive_with_the_scale_and_map_info_of_version_0_1_0(path, chunks):
    image = scene(20, 30)
    compress(image.assign_coords(line=("row", np.arange(5, 25)), sample=("col", range(30))), path)
    file = next(path.glob("data-*/zarr.json"))
    group = json.loads(file.read_text())
    info = ["UTM", 1, 1, 500000, 4000000, 2, 2, 33, "North", "WGS-84"]
    group["attributes"]["attrs"] = {"reflectance_scale_factor": 100, "map_info": info}
    file.write_text(json.dumps(group))
    X = pickle.loads(pickle.dumps(open_compressed(path, chunks=chunks)))
    assert_allclose(X[..., 3:5], image[..., 3:5] / 100, atol=1e-3)
    assert (X.row[0], X.col[0], "reflectance_scale_factor" in X.attrs) == (3999989, 500001, False)
