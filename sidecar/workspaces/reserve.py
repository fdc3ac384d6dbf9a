"""Some room on the state folder's disk, so that work can be read and applied after a child has filled that disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_FILE_NAME = "reserve"
_BYTES = 8 << 20
_FULL_BYTES = 1 << 20


def keep_reserve(state: Path) -> None:
    file = state / _FILE_NAME
    with suppress(OSError):
        size = min(_BYTES, shutil.disk_usage(state).free // 8)
        if size >= _FULL_BYTES and not file.exists():
            file.write_bytes(os.urandom(_FULL_BYTES) * (size // _FULL_BYTES))  # zeros might take no room


def free_reserve(state: Path) -> None:
    """If the disk is full."""
    with suppress(OSError):
        if shutil.disk_usage(state).free < _FULL_BYTES:
            (state / _FILE_NAME).unlink()
