"""Where an open session listens. A request takes its socket and its token, and a sandbox hides each on its own.

The socket is in the scratch root. Its name and the token are in `live/` of the state folder, so that a shell with
another TMPDIR finds them.
"""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute, SocketListener

from sidecar.base import folders
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.tasks import task_group
from sidecar.history import locks
from sidecar.wire.rpc import Disconnected, Handler, Rpc

LONGEST_LINE = 1 << 28
_FOLDER = "live"
_SUFFIX = ".control"


class Gone(SidecarError):
    def __init__(self) -> None:
        super().__init__("the sidecar that runs this child has ended; `acp-sidecar show` says what became of it")


def listening(state: Path, only: str = "*") -> list[str]:
    """The ids of the sessions that have an address. A killed sidecar's are among them."""
    return [file.name for file in (state / _FOLDER).glob(only)]


def _read(state: Path, session_id: str) -> tuple[str, str]:
    token, address = os.fsdecode((state / _FOLDER / session_id).read_bytes()).split(" ", 1)
    return token, address


def _withdraw(state: Path, session_id: str) -> None:
    with suppress(OSError, ValueError):
        if (address := _read(state, session_id)[1]).endswith(_SUFFIX):
            os.unlink(address)
    with suppress(OSError):
        (state / _FOLDER / session_id).unlink()


def sweep(state: Path, only: str = "*") -> None:
    """Remove the addresses that killed sidecars have left."""
    for session_id in listening(state, only):
        with suppress(locks.Busy), locks.owning(state, session_id):
            _withdraw(state, session_id)


async def new_listener() -> SocketListener:
    if sys.platform == "win32":
        return (await anyio.create_tcp_listener(local_host="127.0.0.1")).listeners[0]
    return await anyio.create_unix_listener(folders.private_root() / f"{os.urandom(8).hex()}{_SUFFIX}")


@contextmanager
def published(state: Path, session_id: str, listener: SocketListener) -> Iterator[str]:
    """Yields the token. The caller owns the session."""
    local = listener.extra(SocketAttribute.local_address)
    token = os.urandom(24).hex()
    address = local if isinstance(local, str) else str(local[1])
    _withdraw(state, session_id)
    try:
        (state / _FOLDER).mkdir(mode=0o700, exist_ok=True)
        with open(os.open(state / _FOLDER / session_id, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(os.fsencode(f"{token} {address}"))
        yield token
    finally:
        _withdraw(state, session_id)
        with suppress(OSError):
            if isinstance(local, str):
                os.unlink(local)


async def _ignore(method: str, params: Json) -> None:
    pass


@asynccontextmanager
async def connected(state: Path, session_id: str, handle: Handler = _ignore) -> AsyncIterator[Rpc]:
    """To the session's owner. Raises Gone if none listens, or when it hangs up."""
    try:
        token, address = _read(state, session_id)
        if sys.platform == "win32":
            stream = await anyio.connect_tcp("127.0.0.1", int(address))
        else:
            stream = await anyio.connect_unix(address)
    except (OSError, ValueError):
        raise Gone from None
    async with stream, task_group() as tasks:
        rpc = Rpc(stream, stream, handle, LONGEST_LINE)
        try:
            await stream.send(f"{token}\n".encode())
            tasks.start_soon(rpc.run)
            yield rpc
        except (Disconnected, anyio.BrokenResourceError):
            raise Gone from None
        tasks.cancel_scope.cancel()
