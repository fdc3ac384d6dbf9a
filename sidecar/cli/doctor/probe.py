"""A trial start of an engine, as a child would start, that ends before the first prompt."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio

from sidecar.agents import frames
from sidecar.agents.connection import handshake
from sidecar.agents.connection.link import Link
from sidecar.agents.requests.bridge import offered_parts
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.base import awake
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_object, dig
from sidecar.base.tasks import task_group
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.environments.machines import Machines
from sidecar.environments.protocol import EnvironmentSpec
from sidecar.sandbox import Egress
from sidecar.wire import sdk
from sidecar.wire.peer import RpcError, no_such_method
from sidecar.workspaces.manager import WorkspaceManager

_STATUS_WAIT_S = 6
_CHILD_ID = "0.1"


@dataclass
class EngineProbe:
    greeting: Json | None = None
    auth_status: Json | None = None
    """What the agent said of its login by the `authStatus` extension, if it has that."""
    auth: Json | None = None
    """Its answer to `auth/status`, if it has that."""
    model: str | None = None
    seconds: float | None = None
    """Until its session was ready."""
    sandboxed: bool = False
    error: SidecarError | None = None
    notes: list[str] = field(default_factory=list)


class _Listener:
    def __init__(self, tried: EngineProbe) -> None:
        self._tried = tried
        self.told = anyio.Event()

    def on_notification(self, message: Json) -> None:
        if message["method"] == "_auth/status_update":
            self._tried.auth_status = as_object(dig(message, "params.authStatus"))
            self.told.set()

    async def on_request(self, method: str, params: Any) -> Any:
        raise no_such_method(method)


async def try_engine(config: Config, engine: AcpEngineSpec) -> EngineProbe:
    """It never calls `authenticate`, which may store a key or open a browser."""
    tried = EngineProbe()
    policy = config.policy(config.children.policy)
    engine = engine.model_copy(update={"login": engine.login.model_copy(update={"method": None, "key_methods": {}})})
    await sdk.load()  # before the clock starts
    with tempfile.TemporaryDirectory(prefix="acp-sidecar-doctor-", ignore_cleanup_errors=True) as folder:
        try:
            machine = Machines(config, WorkspaceManager(None)).local
            wanted = EnvironmentSpec(_CHILD_ID, policy, (Path(folder).resolve(),), engine=engine)
            async with machine.open_environment(wanted) as environment:
                tried.sandboxed = environment.sandboxed
                spec = AgentSpec(
                    child_id=_CHILD_ID, engine=engine, config=config, policy=policy, environment=environment
                )
                await _shake_hands(spec, tried)
        except SidecarError as error:
            tried.error = error
    return tried


async def _shake_hands(spec: AgentSpec, tried: EngineProbe) -> None:
    async def refuse(host: str, port: int) -> bool:
        return False

    link = Link(spec, Egress(refuse, tried.notes.append))
    listener = _Listener(tried)
    link.stray = listener
    began = time.monotonic()
    async with task_group() as tasks:
        tasks.start_soon(link.run)
        try:
            async with handshake.explained(link):
                hello = frames.initialize(offered_parts(spec, AgentCallbacks(lambda event: None)))
                tried.greeting = await handshake.greet(link, hello)
                if handshake.offers(link, "auth.status"):
                    with suppress(RpcError):
                        tried.auth = as_object(await link.request("auth/status", {}))
                opened = await handshake.open_session(
                    link, spec, lambda id: link.attach(id, listener), None, fork=False
                )
            tried.seconds = time.monotonic() - began
            tried.model = handshake.model_of(opened.reply)
            has_told = dig(tried.auth, "state") in ("authenticated", "unauthenticated")
            if handshake.offers(link, "_meta.authStatus") and not has_told:
                with awake.move_on_after(_STATUS_WAIT_S):
                    await listener.told.wait()
        finally:
            link.stop()
            with anyio.CancelScope(shield=True):
                await link.closed.wait()
