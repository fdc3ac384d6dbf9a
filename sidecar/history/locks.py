"""A session's owner holds an OS file lock, which a crash gives up by itself."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.base import log
from sidecar.base.errors import Refused


class Busy(Refused):
    def __init__(self, session_id: str) -> None:
        super().__init__(f"session {session_id} is open in another acp-sidecar; close it there first")


def _lock_file(folder: Path, session_id: str) -> Path:
    return folder / "locks" / f"{session_id}.lock"


@contextmanager
def owning(folder: Path | None, session_id: str) -> Iterator[None]:
    """Raises Busy, at once. A ledger in memory has one user, and so no locks."""
    if folder is None:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(_lock_file(folder, session_id), mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=0.05, poll_interval=0.01)  # long enough to outlast `is_owned` elsewhere
    except Timeout:
        raise Busy(session_id) from None
    except OSError as error:  # a full disk must not keep the user from working
        log.warning("the session could not be locked", error=error)
    try:
        yield
    finally:
        lock.release()


def is_owned(folder: Path | None, session_id: str) -> bool:
    try:
        with owning(folder, session_id):
            return False
    except Busy:
        return True


def forget(folder: Path | None, session_id: str) -> None:
    """Remove the lock file of a session that no longer exists."""
    if folder:
        with suppress(OSError):
            _lock_file(folder, session_id).unlink()
