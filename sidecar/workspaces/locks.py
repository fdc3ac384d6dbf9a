"""For work on a thread: taking turns with other sidecars, giving up when cancelled, and wording disk errors."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from sidecar.base import log
from sidecar.base.errors import Refused, is_full_disk

Tell = Callable[[str], object]
"""Takes a sentence for the user. It may be called on any thread."""
_held: set[Path] = set()
"""By this process. Attempts that wait for each other are not worth a line in the log."""


def checkpoint() -> None:
    """Raises the cancellation of the task that waits for this thread, if there is one."""
    with suppress(RuntimeError):  # on no such thread
        anyio.from_thread.check_cancelled()


@contextmanager
def explained(effect: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = ""
        if isinstance(error.filename, str | Path):
            place = f" ({error.filename})"
        if is_full_disk(error):
            raise Refused(f"{effect}: the disk is full{place}. Free some space, and try again") from None
        raise Refused(f"{effect}: {error.strerror or error}{place}. Mend that, and try again") from None


def key_of(path: Path | str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


@contextmanager
def in_turn(file: Path, doing: str, tell: Tell = log.notice, patience_s: float = 2) -> Iterator[None]:
    """Hold a lock. `doing` is what its holder does, for whoever has to wait."""
    from filelock import FileLock, Timeout

    lock = FileLock(file, mode=0o600, thread_local=False)
    tell_at = time.monotonic() + patience_s
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.1, poll_interval=0.01)
        except Timeout:
            checkpoint()
            if tell_at and time.monotonic() > tell_at and (file not in _held or tell is not log.notice):
                tell(f"Waiting for another acp-sidecar or child, which is {doing}.")
                tell_at = 0
    _held.add(file)
    try:
        yield
    finally:
        _held.discard(file)
        lock.release()
