"""One end of a JSON-RPC conversation: the SDK's `Connection` on our channel."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from sidecar.base import log
from sidecar.base.errors import ConfigError, SidecarError, explained, is_full_disk
from sidecar.base.jsonio import encode
from sidecar.base.tasks import task_group
from sidecar.base.text import one_line
from sidecar.wire import sdk
from sidecar.wire.channel import Channel, answering

PARSE_ERROR = -32700
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
LOGIN_NEEDED = -32000
NOT_FOUND = -32002


class RpcError(Exception):
    """An error response, received or to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


def no_such_method(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {one_line(method, 100)}")


def when_answered(action: Callable[[], None]) -> None:
    """Run `action` just after the response to the request being handled has been queued."""
    answering.get().when_sent.append(action)


class Peer:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._connection = sdk.Connection(self._handle, channel)

    async def request(self, method: str, params: Any = None) -> Any:
        """Raises RpcError, or ConnectionError once the other side is gone. Cancelling it tells the other side."""
        try:
            return await self._connection.send_request(method, params)
        except sdk.RequestError as error:
            raise RpcError(error.code, str(error), error.data) from None

    def notify(self, method: str, params: Any) -> None:
        self.channel.post(encode({"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})))

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        try:
            return await self.channel.listener.on_request(method, params)
        except RpcError as error:
            raise sdk.RequestError(error.code, str(error), error.data) from None
        except (SidecarError, ConnectionError) as error:
            if isinstance(error, ConfigError):
                code = INVALID_PARAMS
            else:
                code = INTERNAL_ERROR
            raise sdk.RequestError(code, one_line(str(error), 4000)) from None
        except Exception as error:
            if is_full_disk(error):
                raise sdk.RequestError(INTERNAL_ERROR, one_line(explained(error))) from None
            log.survived("a request could not be handled", method=method)
            raise sdk.RequestError(
                INTERNAL_ERROR, f"acp-sidecar failed ({type(error).__name__}); see its log"
            ) from None


def answer_noise(channel: Channel) -> None:
    """For a line that holds no message, and so no id."""
    error = {"code": PARSE_ERROR, "message": "That line is no JSON-RPC message"}
    channel.post(encode({"jsonrpc": "2.0", "id": None, "error": error}))


@asynccontextmanager
async def connected(channel: Channel) -> AsyncIterator[Peer]:
    """Talk over `channel`. Leaving the block cancels the handlers that still run."""
    await sdk.load()
    async with task_group() as tasks:
        tasks.start_soon(channel.write_forever)
        peer = Peer(channel)
        try:
            yield peer
        finally:
            with anyio.CancelScope(shield=True):
                await peer._connection.close()
            tasks.cancel_scope.cancel()
