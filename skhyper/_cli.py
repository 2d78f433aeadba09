"""The command ``skhyper``. It imports what it needs late, so that ``--help`` is quick."""

import contextlib
import gc
import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import skhyper as sh

from . import _cli_files as files

_PATH = click.Path(path_type=Path)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
_variable = click.option("--variable", help="The array to read, in files that hold several.")


class _Run:
    """Reports the warnings and errors of each file in one line, and remembers any failure."""

    failed = False

    @contextlib.contextmanager
    def on(self, subject: Any = None, *, fatal: bool = False) -> Iterator[None]:
        """Work on one file; an error ends that work, and if `fatal` the command too."""

        def say(kind: str, message: Any) -> None:
            from tqdm import tqdm

            named = subject is None or str(message).startswith(str(subject))
            tqdm.write(f"{kind}: {'' if named else f'{subject}: '}{message}", file=sys.stderr)

        with warnings.catch_warnings(action="default", category=sh.SkhyperWarning):
            warnings.showwarning = lambda message, *_: say("Warning", message)
            try:
                yield
            except Exception as error:
                is_ours = isinstance(error, OSError | ValueError | ImportError)
                say("Error", error if is_ours else f"{type(error).__name__}: {error}")
                self.failed = True
                if fatal:
                    self.end()

    def end(self) -> None:
        """Leave, with the exit status 1 if anything has failed."""
        sys.exit(int(self.failed))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sh.__version__, prog_name="skhyper")
def command() -> None:
    """Look at hyperspectral files, train a model on them, and map new scans."""


@command.command()
@click.argument("paths", metavar="FILES...", nargs=-1, required=True)
@_variable
def info(paths: tuple[str, ...], variable: str | None) -> None:
    """Describe scans, maps or model files."""
    from skhyper._cli_tables import facts_of_cube, facts_of_model
    from skhyper.io._model._container import is_model_file, no_model_file

    run = _Run()
    for path in files.scans_in(paths):
        with run.on(path):
            if path.is_file() and is_model_file(path):
                facts = list(facts_of_model(path))
            elif path.suffix == ".skh":
                raise no_model_file(path)
            else:
                facts = list(facts_of_cube(sh.open_cube(path, variable=variable)))
            click.echo("\n".join([str(path), *(f"  {key:<11}{fact}" for key, fact in facts)]))
    run.end()


@command.command()
@click.argument("path", metavar="FILE", type=_PATH)
@click.option("--out", type=_PATH, help="The picture; by default the file's name with .png, here.")
@_variable
@_overwrite
def preview(path: Path, out: Path | None, variable: str | None, overwrite: bool) -> None:
    """Draw a scan in color, a map with its legend, or the spectra of a library."""
    from matplotlib.figure import Figure

    with _Run().on(path, fatal=True):
        cube = sh.open_cube(path, variable=variable)
        out = out or Path(f"{files.stem_of(path)}.png")
        files.Guard([path], overwrite).claim([out])
        figure = Figure(figsize=(8, 6), dpi=150, layout="constrained")
        plot: Any = sh.display.plot_image if cube.ndim == 3 else sh.display.plot_map
        plot = sh.display.plot_spectra if "pixel" in cube.dims else plot
        plot(cube, ax=figure.add_subplot()).set_title(path.name, parse_math=False)
        out.parent.mkdir(parents=True, exist_ok=True)
        options: Any = {"format": out.suffix[1:] or "png", "bbox_inches": "tight"}
        files.write_whole(out, lambda draft: figure.savefig(draft, **options))
        click.echo(out)


def _classes_in(named: tuple[str, ...]) -> dict[Any, str] | None:
    pairs = [one.partition("=")[::2] for one in named]
    if not all(map(all, pairs)):
        raise ValueError("Each --class needs the form VALUE=NAME.")
    return {int(value) if value.isdecimal() else value: name for value, name in pairs} or None


def _model_for(y: Any, kind: str, reject: float | None) -> Any:
    model: Any
    if y.dtype.kind == "f":
        model = sh.PLS()
    elif kind == "spatial":
        model = sh.SpectralSpatialClassifier(random_state=0)
    else:
        model = sh.CLDA()
    return model if reject is None else sh.RejectUnknown(model, false_alarm_rate=reject)


@command.command()
@click.argument("paths", metavar="CUBES...", nargs=-1, required=True)
@click.option(
    "--labels",
    multiple=True,
    required=True,
    metavar="FILE",
    help="One label file for all cubes, or one for each: repeat the option, or quote a pattern.",
)
@click.option("--out", type=_PATH, required=True, help="The model file, such as model.skh.")
@click.option("--column", help="The column of a vector file that holds the labels.")
@click.option(
    "--class",
    "named",
    multiple=True,
    metavar="VALUE=NAME",
    help='Name a value or color of the labels, as in "#00ff00=fat"; all others are then unlabeled.',
)
@click.option(
    "--model",
    "kind",
    type=click.Choice(["spatial", "linear"]),
    default="spatial",
    help="SpectralSpatialClassifier (the default), or CLDA. Measurements always get PLS.",
)
@click.option(
    "--reject",
    type=click.FloatRange(0, 0.5, min_open=True),
    help="Call foreign material Unknown, at this rate of false alarms, such as 0.01.",
)
@_variable
@_overwrite
def train(
    paths: tuple[str, ...],
    labels: tuple[str, ...],
    out: Path,
    column: str | None,
    named: tuple[str, ...],
    kind: str,
    reject: float | None,
    variable: str | None,
    overwrite: bool,
) -> None:
    """Fit a model to labeled cubes, print its score on held-out regions, and save it."""
    run, scans, cubes = _Run(), files.scans_in(paths), []
    for scan in scans:
        with run.on(scan, fatal=True):
            cubes.append(sh.open_cube(scan, variable=variable))
    with run.on(fatal=True):
        if scans[-1].suffix == Path(labels[-1]).suffix and not files.is_pattern(labels[-1]):
            if cubes[-1].sizes.get("band") != cubes[0].sizes.get("band"):
                raise ValueError(
                    f"{scans[-1]} has other bands than {scans[0]}. If it holds labels, put the "
                    "pattern after --labels in quotes."
                )
        sources = list(files.paired(scans, labels))
        files.Guard([*scans, *sources], overwrite).claim([out])
        if out.is_dir():
            raise IsADirectoryError(f"{out} is a folder; --out names the model file.")
        out.parent.mkdir(parents=True, exist_ok=True)
        for scan, source in zip(scans, sources, strict=True):
            click.echo(f"{scan} is labeled by {source}", err=True)
        maps = sh.read_labels(sources, like=cubes, column=column, classes=_classes_in(named))
        X, y = sh.labeled_pixels(cubes, maps)
        click.echo(f"Fitting on {len(y)} pixels, then scoring", err=True)
        model = _model_for(y, kind, reject).fit(X, y)
        with run.on("scoring"):  # a model is worth saving though its labels are too few for folds
            click.echo(sh.evaluate(_model_for(y, kind, reject), X, y))
        sh.save_model(out, model, like=(X, y))
        click.echo(f"Saved {out}")
    run.end()


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Pause the garbage collector, which would spend most of a second on the libraries' objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _table_path(table: str | None, out: Path) -> Path | None:
    if table and not table.lower().endswith(".csv"):
        raise click.BadParameter(f"{table} does not end with .csv.", param_hint="--table")
    if table and files.is_other_table(Path(table)):  # as after --table *.csv, meant as scans
        raise click.BadParameter(
            f"{table} exists and is no table of this command, so it is not replaced. Name another, "
            "or put --table after the scans.",
            param_hint="--table",
        )
    return None if table is None else Path(table) if table else out / "table.csv"


def _finds_objects(model: Any) -> bool:
    return isinstance(model.steps[-1][1] if hasattr(model, "steps") else model, sh.ObjectSegmenter)


@command.command()
@click.argument("model_path", metavar="MODEL", type=_PATH)
@click.argument("paths", metavar="SCANS...", nargs=-1, required=True)
@click.option("--out", type=_PATH, required=True, metavar="FOLDER", help="Where the maps go.")
@click.option(
    "--table",
    is_flag=False,
    flag_value="",
    metavar="[CSV]",
    help="Also write class shares or mean values, by default to table.csv among the maps.",
)
@click.option(
    "--objects",
    "segmenter_path",
    type=_PATH,
    metavar="MODEL",
    help="A saved ObjectSegmenter. Only its objects are mapped, and each gets a row in the table.",
)
@click.option(
    "--pixel-size",
    type=click.FloatRange(0, min_open=True),
    nargs=2,
    metavar="ROWS COLS",
    help="The spacing of rows and of columns, for the sizes of objects.",
)
@click.option(
    "--method",
    type=click.Choice(
        ["predict", "predict_proba", "decision_function", "score_samples", "transform"]
    ),
    help="What to map; by default predict, or transform for a model that has only that.",
)
@click.option("--trust", multiple=True, metavar="NAME", help="Your own class, as module.Class.")
@click.option("--allow-pickle", is_flag=True, help="Open a pickle, which can run any code.")
@_variable
@_overwrite
def predict(
    model_path: Path,
    paths: tuple[str, ...],
    out: Path,
    table: str | None,
    segmenter_path: Path | None,
    pixel_size: tuple[float, float] | None,
    method: str | None,
    trust: tuple[str, ...],
    allow_pickle: bool,
    variable: str | None,
    overwrite: bool,
) -> None:
    """Map each scan with a saved model, and write the map in the scan's format.

    A scan that fails is named, the others go on, and the exit status is 1.
    """
    run, table_path, rows = _Run(), _table_path(table, out), {}
    model_paths = [model_path, *filter(None, [segmenter_path])]
    with run.on(fatal=True), _importing():
        # On import skops searches all loaded modules for each SciPy function, so it comes first.
        import skops.io  # noqa: F401
        from tqdm import tqdm

        from skhyper._cli_tables import joined, rows_of

        scans = files.scans_in(paths)
        guard = files.Guard([*scans, *model_paths], overwrite)
        guard.claim(filter(None, [table_path]), "the table")
        model, *segmenter = (
            sh.load_model(path, trusted=trust, allow_pickle=allow_pickle) for path in model_paths
        )
        if not all(map(_finds_objects, segmenter)):
            raise ValueError(f"{segmenter_path} holds no ObjectSegmenter, which --objects needs.")
        if pixel_size and not (table_path and (segmenter or _finds_objects(model))):
            raise ValueError("--pixel-size is for a table of objects; add --objects and --table.")
        method = method or ("predict" if hasattr(model, "predict") else "transform")
        if not hasattr(model, method):
            raise ValueError(f"{model_path} holds a model that has no {method}.")
        if out.is_file():
            raise NotADirectoryError(f"{out} is a file; --out names the folder for the maps.")
        for folder in (out, table_path.parent if table_path else out):
            folder.mkdir(parents=True, exist_ok=True)
    try:
        for scan in tqdm(scans, unit="scan", disable=None, leave=False):
            with run.on(scan):
                cube = sh.open_cube(scan, variable=variable)
                if "band" not in cube.dims:
                    raise ValueError("It is a map or has one band, and the model needs spectra.")
                guard.claim(targets := files.map_files(scan, out, "pixel" in cube.dims), scan)
                if _finds_objects(model):
                    result = objects = model.predict(cube)
                else:
                    objects = segmenter[0].predict(cube) if segmenter else None
                    result = sh.predict_map(model, cube, method=method, objects=objects)
                found = rows_of(model, cube, result, objects, pixel_size) if table_path else None
                files.write_map(targets[0], result)
                rows[str(scan)] = found
                tqdm.write(str(targets[0]))
    finally:  # an interrupted run keeps the rows of its maps
        if table_path and rows:
            with run.on(table_path):
                files.write_table(table_path, joined(rows))
                click.echo(table_path)
    run.end()


def main() -> None:
    """Run the command on the arguments of this process."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows lacks most letters
            stream.reconfigure(errors="backslashreplace")
    try:
        command(prog_name="skhyper", windows_expand_args=False)
    finally:
        gc.freeze()  # or Python would search all objects for garbage as it exits
