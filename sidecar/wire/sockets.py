"""Serving the connections that agents make to the sidecar."""

import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
from anyio.abc import ByteStream, SocketListener
from anyio.streams.buffered import BufferedByteReceiveStream

from sidecar.base import awake, log
from sidecar.base.tasks import task_group

Handler = Callable[[ByteStream], Awaitable[None]]
MAX_CONNECTIONS = 128
_TOKEN_S = 10
BROKEN = (
    OSError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
)


def guarded(
    token: Callable[[], str], serve: Callable[[BufferedByteReceiveStream, ByteStream], Awaitable[None]]
) -> Handler:
    """Serve only those whose first line is the token."""

    async def handle(stream: ByteStream) -> None:
        reader = BufferedByteReceiveStream(stream)
        with awake.fail_after(_TOKEN_S):
            given = await reader.receive_until(b"\n", 100)
        if token() and hmac.compare_digest(given, token().encode()):
            await serve(reader, stream)

    return handle


@asynccontextmanager
async def accepting(handlers: Mapping[SocketListener, Handler]) -> AsyncIterator[None]:
    """Serve until the block ends, then close the listeners. The cap keeps one agent from using up our descriptors."""
    room = anyio.Semaphore(MAX_CONNECTIONS)

    async def handle(handler: Handler, client: ByteStream) -> None:
        try:
            with suppress(*BROKEN):
                async with client:
                    await handler(client)
        except Exception:
            log.survived("a connection could not be served")
        finally:
            room.release()

    async def accept(listener: SocketListener, handler: Handler) -> None:
        while True:
            await room.acquire()
            try:
                tasks.start_soon(handle, handler, await listener.accept())
            except BROKEN:
                room.release()
                await anyio.sleep(0.1)

    async with AsyncExitStack() as stack:
        for listener in handlers:
            stack.push_async_callback(anyio.aclose_forcefully, listener)
        async with task_group() as tasks:
            for listener, handler in handlers.items():
                tasks.start_soon(accept, listener, handler)
            yield
            tasks.cancel_scope.cancel()
