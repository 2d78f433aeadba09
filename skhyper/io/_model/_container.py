"""The bytes of a model file: a skops archive, with a header in it and a checksum at its end."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

FORMAT = 1
MOST_BYTES = 2**32
_MOST_HEADER, _MOST_TEXT = 2**24, 2**29  # parsed JSON takes several times its size
_HEADER, _FACTS = "skhyper.json", "checks.bin"
_MARK, _DIGITS = b"skhyper sha256 ", 64
_ZIP = b"PK\x03\x04"


def pack(archive: bytes, facts: bytes, header: dict[str, Any]) -> bytes:
    """Return the file for the skops archives of a model and of its check data."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as opened:
        opened.writestr(_FACTS, facts)
        opened.writestr(_HEADER, json.dumps({"format": FORMAT} | header, indent=1))
        opened.comment = _MARK + bytes(_DIGITS)
    with buffer.getbuffer() as view:
        view[-_DIGITS:] = hashlib.sha256(view[:-_DIGITS]).hexdigest().encode()
    return buffer.getvalue()


def is_model_file(path: Path) -> bool:
    """Tell whether a file ends as a model file does."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, io.SEEK_END) - len(_MARK) - _DIGITS, 0))
        return file.read(len(_MARK)) == _MARK


def check_size(size: int, name: Any) -> None:
    """Refuse a model that is larger than any file may be."""
    if size > MOST_BYTES:
        raise ValueError(
            f"{name} takes {size / 2**30:.1f} GiB, and a model file may take "
            f"{MOST_BYTES / 2**30:g} GiB at most."
        )


def _check_members(archive: zipfile.ZipFile, size: int, name: Any) -> None:
    """Refuse an archive that would take much more memory than its size."""
    members = archive.infolist()
    is_plain = all(member.filename.endswith((".json", ".npy", ".bin")) for member in members)
    if not is_plain or sum(member.file_size for member in members) > size:
        raise ValueError(f"{name} would unpack to more than its size; save_model never compresses.")
    if sum(one.file_size for one in members if one.filename.endswith(".json")) > _MOST_TEXT:
        raise ValueError(f"{name} holds over {_MOST_TEXT // 2**20} MiB of JSON, which is too much.")


def _header_in(archive: zipfile.ZipFile, name: Any) -> dict[str, Any]:
    with archive.open(_HEADER) as file:
        header: dict[str, Any] = json.loads(file.read(_MOST_HEADER))
    if header["format"] > FORMAT:
        raise ValueError(
            f"{name} has format {header['format']}, from skhyper {header['versions']['skhyper']}, "
            f"and this version reads up to format {FORMAT}; upgrade skhyper."
        )
    if not (isinstance(header["versions"], dict) and isinstance(header["types"], list)):
        raise TypeError("versions or types")
    return header


def unpack(content: bytes, name: Any) -> tuple[dict[str, Any], bytes]:
    """Return the header and the check data of a file that is unchanged and of a known format."""
    if content[-_DIGITS:] != hashlib.sha256(memoryview(content)[:-_DIGITS]).hexdigest().encode():
        raise ValueError(
            f"{name} has been altered or damaged since it was saved: its checksum does not match. "
            "Copy it again from the original."
        )
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            header = _header_in(archive, name)
            _check_members(archive, len(content), name)
            facts = archive.read(_FACTS)
        with zipfile.ZipFile(io.BytesIO(facts)) as archive:
            _check_members(archive, len(facts), name)
    except (zipfile.BadZipFile, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{name} is no valid model file: {error!r}.") from error
    return header, facts


def read(path: Path) -> bytes:
    """Return the content of a model file."""
    check_size(path.stat().st_size, path)
    return path.read_bytes()


def no_model_file(path: Path) -> ValueError:
    """Return the error for a file that does not end as a model file does."""
    with path.open("rb") as file:
        if not _ZIP.startswith(file.read(len(_ZIP))):
            return ValueError(f"{path} is not a model file; save_model writes those.")
    return ValueError(
        f"{path} lacks the checksum that ends a model file: it was cut short (truncated) or "
        "altered, or save_model did not write it. Copy it again from the original."
    )
