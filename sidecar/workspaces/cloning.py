"""Clones on macOS: copies that share their data with the original until either is written."""

import os
import sys
from collections.abc import Callable
from functools import cache


def clones_ignored_files() -> bool:
    """Whether a copy at another path gets the user's ignored files. Elsewhere, each would cost its full size."""
    return sys.platform == "darwin"


def cloned(original: int, copy: str) -> bool:
    """Of an open file. False where the disk has no clones, or is another one."""
    clone = _fclonefileat() if clones_ignored_files() else None
    if clone is None:
        return False
    folder = os.open(os.path.dirname(copy), os.O_RDONLY)
    try:
        return clone(original, folder, os.fsencode(os.path.basename(copy)), 0) == 0
    finally:
        os.close(folder)


@cache
def _fclonefileat() -> Callable[[int, int, bytes, int], int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "fclonefileat", None)
