"""The way back to the pool: a socket private to the user, and a token for each agent that fixes who is calling."""

import secrets
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream

from sidecar.agents import frames
from sidecar.agents.stream.calls import SERVER_NAME
from sidecar.base import folders
from sidecar.config.engine import AcpEngineSpec
from sidecar.environments.launch_spec import Tools
from sidecar.pool.pool import ChildPool
from sidecar.tools.server import McpServer
from sidecar.tools.toolbox import Toolbox
from sidecar.wire.sockets import accepting, guarded

_PIPE = Path(__file__).with_name("pipe.py")


@asynccontextmanager
async def issue_tools(pool: ChildPool, caller: str, spec: AcpEngineSpec) -> AsyncIterator[Tools]:
    """Serve the tools to one agent until the block ends."""
    token = secrets.token_urlsafe(24)
    connected = anyio.Event()
    servers: set[McpServer] = set()

    async def serve(reader: BufferedByteReceiveStream, stream: ByteStream) -> None:
        connected.set()
        servers.add(server := McpServer(Toolbox(pool, caller, spec.wait_s)))
        try:
            await server.serve(reader, stream)
        finally:
            servers.remove(server)

    async with AsyncExitStack() as stack:
        if sys.platform == "win32":
            listener = (await anyio.create_tcp_listener(local_host="127.0.0.1")).listeners[0]
            address = str(listener.extra(SocketAttribute.local_port))
            reachable = ()
        else:
            folder = folders.new_scratch()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            address = str(folder / "tools")
            reachable = (folder,)
            listener = await anyio.create_unix_listener(address)
        await stack.enter_async_context(accepting({listener: guarded(lambda: token, serve)}))
        argv = [sys.executable, "-IS", str(_PIPE), address]
        yield Tools(
            lambda: frames.stdio_server(SERVER_NAME, argv, {"ACP_SIDECAR_TOKEN": token}),
            reachable,
            connected.is_set,
            lambda: any(each.channel.unanswered for each in servers),
        )
