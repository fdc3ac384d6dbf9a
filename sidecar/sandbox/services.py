"""Services on this machine that children and checks share, such as one test database.

Lock files in the user's scratch folder keep order among all of that user's sidecars. A kill gives them up by itself.
"""

import hashlib
import itertools
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.permissions.hosts import is_loopback, is_socket_path, split_host

SLOT_VARIABLE = "ACP_SIDECAR_SLOT"
_POLL_S = 0.05
_QUIET_S = 1.0
"""A test run closes one connection and opens the next. It is taken to be over after so long without any."""


def sockets_in(hosts: Iterable[str]) -> list[Path]:
    """The Unix sockets that `hosts` names. A folder stands for those that are in it now."""
    found: list[Path] = []
    for host in filter(is_socket_path, hosts):
        path = Path(os.path.expanduser(host))
        with suppress(OSError):
            if path.is_dir():
                found += sorted(filter(Path.is_socket, path.iterdir()))
            else:
                found.append(path)
    return list(dict.fromkeys(found))


def service_at(address: int | Path) -> str:
    """A name for the service at a port or a socket. PostgreSQL's socket and its port are one service."""
    if isinstance(address, int):
        return str(address)
    if found := re.fullmatch(r"\.s\.PGSQL\.(\d+)", address.name):
        return found[1]
    return hashlib.sha256(os.fsencode(os.path.realpath(address))).hexdigest()[:16]


def services_in(hosts: Iterable[str]) -> list[str]:
    """Sorted, so that no two checks wait for each other's locks."""
    hosts = list(hosts)
    addresses = (split_host(host) for host in hosts if not is_socket_path(host))
    ports = [port for host, port in addresses if port and is_loopback(host)]
    return sorted({*map(service_at, ports), *map(service_at, sockets_in(hosts))})


class _LockFile:
    def __init__(self, name: str) -> None:
        folder = folders.private_root() / "locks"
        folder.mkdir(exist_ok=True)
        self._descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)

    def take(self, *, shared: bool = False) -> bool:
        if sys.platform == "win32":
            return True
        import fcntl

        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    async def acquire(self, *, shared: bool = False) -> None:
        while not self.take(shared=shared):
            await anyio.sleep(_POLL_S)

    def release(self) -> None:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def touch(self) -> None:
        now = time.time()
        os.utime(self._descriptor, (now, now))

    @property
    def touched(self) -> float:
        return os.fstat(self._descriptor).st_mtime

    def __enter__(self) -> "_LockFile":
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._descriptor)


@contextmanager
def slot() -> Iterator[int]:
    """The lowest number that no other running child or check of this user's has."""
    for number in itertools.count(1):
        with _LockFile(f"slot-{number}") as lock:
            if lock.take():
                yield number
                return


class Connections:
    """One child's open connections to services, as the checks of all sidecars can see them."""

    def __init__(self) -> None:
        self._open: set[_LockFile] = set()
        self._set_aside = False

    @asynccontextmanager
    async def to(self, service: str) -> AsyncIterator[None]:
        """It waits while a check has the service to itself."""
        with _LockFile(f"use-{service}") as lock:
            await lock.acquire(shared=True)
            lock.touch()
            self._open.add(lock)
            try:
                yield
            finally:
                self._open.discard(lock)
                if not self._set_aside:
                    lock.touch()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """While the child waits for its own check, a server that it has left running is no use of a service."""
        self._set_aside = True
        for lock in self._open:
            lock.release()
        try:
            yield
        finally:
            self._set_aside = False
            for lock in self._open:
                lock.take(shared=True)


class Turn:
    """One check's turn at some services. Other checks wait meanwhile; children need not."""

    def __init__(self, uses: list[_LockFile]) -> None:
        self._uses = uses
        self._began = time.time()

    def was_shared(self) -> bool:
        """Whether a child has used one of the services since the turn began."""
        for use in self._uses:
            if use.touched >= self._began or not use.take():
                return True
            use.release()
        return False

    async def keep_children_out(self) -> None:
        """Wait until no child uses the services. Their new connections then wait for the end of the turn."""
        while not all(time.time() - use.touched >= _QUIET_S and use.take() for use in self._uses):
            for use in self._uses:
                use.release()
            await anyio.sleep(_POLL_S)


@asynccontextmanager
async def turn_at(services: list[str]) -> AsyncIterator[Turn]:
    with ExitStack() as stack:
        for service in services:
            await stack.enter_context(_LockFile(f"turn-{service}")).acquire()
        yield Turn([stack.enter_context(_LockFile(f"use-{service}")) for service in services])
