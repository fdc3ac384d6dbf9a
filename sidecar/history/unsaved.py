"""Writes that the ledger could not take, kept in files beside it until some sidecar can save them."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from sidecar.history.rows import Write


def keep(folder: Path, batch: Sequence[Write]) -> Path:
    """Raises OSError."""
    file = folder / "unsaved" / f"{time.time_ns()}-{os.getpid()}.jsonl"
    draft = file.with_suffix(".draft")
    file.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="ascii") as out:
            out.writelines(json.dumps(write, default=str) + "\n" for write in batch)
            out.flush()
            os.fsync(out.fileno())
        return draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def files(folder: Path | None) -> list[Path]:
    """Oldest first."""
    if not folder:
        return []
    return sorted((folder / "unsaved").glob("*.jsonl"))


def writes_in(file: Path) -> Iterator[Write]:
    """Nothing if another sidecar has just saved them. Raises ValueError or TypeError for a damaged file."""
    try:
        with file.open("rb") as lines:
            yield from map(json.loads, lines)
    except FileNotFoundError:
        return
