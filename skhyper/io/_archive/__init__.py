"""Compressed archives, in the format that docs/archives.md describes."""

from ._api import compress, open_compressed

__all__ = ["compress", "open_compressed"]
