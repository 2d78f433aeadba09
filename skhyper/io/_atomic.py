"""Replace a file and its companions, such as a header, so that a killed write loses nothing.

No file system renames two files at once. The new files are built in a folder under
``<name>.partial``. The earlier companions move into it, the main file is renamed into place, and
the new companions follow. So no companion ever stands beside a file that it does not describe, and
while it is away `stranded` finds the right one.
"""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

_MAIN, _EARLIER = "new", ".earlier"


def _staging(anchor: Path) -> Path:
    return anchor.with_name(anchor.name + ".partial")


def stranded(anchor: Path) -> dict[Path, Path]:
    """Return the companions that an unfinished write has left out of place, by proper path."""
    found = {}
    for file in _staging(anchor).glob("*/*") if _staging(anchor).is_dir() else ():
        if (file.suffix == _EARLIER) == file.with_name(_MAIN).exists():
            found[anchor.with_name(file.name.removesuffix(_EARLIER))] = file
    return {proper: file for proper, file in found.items() if not proper.exists()}


def settle(anchor: Path) -> None:
    """Put stranded companions in place, and delete all else that a write has left behind."""
    for proper, file in stranded(anchor).items():
        os.replace(file, proper)
    if _staging(anchor).is_dir():
        # The main file goes last, since its absence says that the others are the valid ones.
        for file in sorted(_staging(anchor).glob("*/*"), key=lambda file: file.name == _MAIN):
            file.unlink()
        shutil.rmtree(_staging(anchor))


def writable_path(path: str | os.PathLike[str], writer: str) -> Path:
    """Return the path that a writer was given, if a file can be made there."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is a {type(path).__name__}; call {writer}(path, X).")
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; pass the name of a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist; create it first.")
    return path


@contextlib.contextmanager
def replacing(
    main: Path, companions: Sequence[Path] = (), *, anchor: Path | None = None, size: int = 0
) -> Iterator[dict[Path, Path]]:
    """Yield a draft for each file; they take the files' places if the block succeeds.

    A companion whose draft is not written is deleted. `anchor` names the folder of the drafts, and
    `size` is the room that they need.
    """
    settle(anchor := anchor or main)
    earlier = [file for file in (*companions, main) if file.exists()]
    for file in earlier:
        if not os.access(file, os.W_OK):  # a rename would not ask
            raise PermissionError(f"{file} is read-only; choose another name.")
    # Some virtual file systems report no capacity at all.
    if (disk := shutil.disk_usage(main.parent)).total and disk.free < size:
        raise OSError(errno.ENOSPC, f"{main} needs {size} bytes, and {disk.free} are free")
    folder = _staging(anchor) / uuid.uuid4().hex
    folder.mkdir(parents=True)
    drafts = {file: folder / file.name for file in companions} | {main: folder / _MAIN}
    try:
        drafts[main].touch()
        yield drafts
        for file, draft in drafts.items() if earlier else ():  # else a power cut loses nothing
            if draft.exists():
                with draft.open("rb+") as opened:
                    os.fsync(opened.fileno())
                with contextlib.suppress(OSError):  # FAT and some shares have no modes
                    shutil.copymode(file, draft)
        for file in earlier:
            if file != main:
                os.replace(file, folder / (file.name + _EARLIER))
        os.replace(drafts[main], main)
    except FileNotFoundError:
        if folder.exists():
            raise
        raise OSError(f"Another write to {main} began before this one had finished.") from None
    finally:
        if folder.exists():
            try:
                settle(anchor)
            except KeyboardInterrupt:
                settle(anchor)
                raise
