"""The settings and the warnings of skhyper."""

from numbers import Integral
from typing import Any

_SETTINGS: dict[str, Any] = {"n_threads": None, "progress": True}
_UNCHANGED: Any = object()


class SkhyperWarning(UserWarning):
    """The class of all skhyper's warnings, by which they can be filtered."""


def set_config(*, n_threads: int | None = _UNCHANGED, progress: bool = _UNCHANGED) -> None:
    """Change skhyper's settings, for the whole process.

    Parameters
    ----------
    n_threads : int or None, optional
        The most threads that skhyper uses. None, as at the start, stands for all cores, or for
        fewer where threadpoolctl or ``OMP_NUM_THREADS`` says so.
    progress : bool, optional
        Whether work of over two seconds shows a bar on a terminal or in a notebook, as at the
        start.

    Examples
    --------
    >>> import skhyper as sh
    >>> sh.set_config(n_threads=1)
    >>> sh.get_config()
    {'n_threads': 1, 'progress': True}
    >>> sh.set_config(n_threads=None)
    """
    if n_threads is not _UNCHANGED and n_threads is not None:
        if not isinstance(n_threads, Integral) or isinstance(n_threads, bool) or n_threads < 1:
            raise ValueError(f"n_threads={n_threads!r} is invalid; choose None or an integer >= 1.")
    if progress is not _UNCHANGED and progress not in (True, False):
        raise ValueError(f"progress={progress!r} is invalid; choose True or False.")
    given = {"n_threads": n_threads, "progress": progress}
    _SETTINGS.update({name: value for name, value in given.items() if value is not _UNCHANGED})


def get_config() -> dict[str, Any]:
    """Return the settings of `set_config`.

    Returns
    -------
    dict
        ``n_threads`` and ``progress``.
    """
    return dict(_SETTINGS)
