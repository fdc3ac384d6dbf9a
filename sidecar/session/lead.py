"""A session's lead through time: started, revived after a crash or a restart, and handed over to another engine."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.connection import handshake
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.agents.stream.calls import SERVER_NAME
from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable
from sidecar.base.jsonio import Json, as_objects, dig
from sidecar.child.live_agent import LiveAgent
from sidecar.events import LEAD
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.history.store import deletion
from sidecar.permissions.policy import PASSTHROUGH
from sidecar.pool.pool import ChildPool
from sidecar.session.background import Background
from sidecar.session.front import Front
from sidecar.session.links import LeadLinks
from sidecar.wire.peer import RpcError
from sidecar.workspaces.layout.secrets import remember_secrets_of


@dataclass
class _Hushed:
    """Stands in for an agent while we set its mode again, which some engines announce in the conversation."""

    agent: Agent

    def on_notification(self, message: Json) -> None:
        if dig(message, "params.update.sessionUpdate") != "agent_message_chunk":
            self.agent.on_notification(message)

    async def on_request(self, method: str, params: Any) -> Any:
        return await self.agent.on_request(method, params)


def is_fixed(agent: Agent, what: str) -> bool:
    """Under a policy, the mode is the strict profile's: any other would end the asking."""
    return bool(what == "mode" and agent.spec.policy and agent.spec.engine.strict.mode)


class Lead:
    def __init__(self, pool: ChildPool, links: LeadLinks, front: Front, record: Record, params: Json) -> None:
        """`params` are those of the editor's `session/new`, or of the like."""
        self._pool = pool
        self._links = links
        self._front = front
        self._params = params
        self.record = record
        pool.context.lead_record = self.record
        self.agent: Agent | None = None
        self.background = Background()
        self.is_behind = False
        """What the agent does not hold yet goes with each prompt, until one gets through."""
        self.starting = False
        self.starts = 0
        """How many agents have been started for it."""
        self._live: LiveAgent | None = None

    @property
    def engine(self) -> str:
        return self.record.row.engine

    @property
    def choices(self) -> Json:
        """The mode and options that the user has picked, which a revived agent gets again."""
        choices: Json = self._pool.context.session.settings.setdefault("choices", {})
        return choices

    async def ready(self, fork_of: str | None = None) -> Agent:
        """The running agent, started if there is none. `fork_of` is the engine's id of a session to fork."""
        if self.agent and self.agent.alive:
            return self.agent
        await self.close()
        self._live = await self._start(self.record, fork_of)
        agent = self._live.agent
        with anyio.CancelScope(shield=True):  # it is running now, so no later call would make up for this
            if not agent.opened.reloaded and await self._fall_behind(self.record):
                self._front.warn(
                    f"{self.engine} could not reload this conversation, so it gets our record as background."
                )
        if self.starts > 1:
            self._front.lead_changed()
        return agent

    async def _restore_choices(self, agent: Agent) -> None:
        for what, value in list(self.choices.items()):
            agent.link.attach(agent.session_id, _Hushed(agent))
            try:
                with awake.fail_after(agent.spec.config.limits.handshake_s):
                    if not is_fixed(agent, what):
                        await handshake.choose(agent.link, agent.opened, what, value)
            except (RpcError, AcpUnavailable, TimeoutError):
                del self.choices[what]
                self._front.warn(
                    f"{self.engine} did not take your earlier {what} ({value}); check it before you go on."
                )
            finally:
                agent.link.attach(agent.session_id, agent)

    async def hand_over(self, engine: str) -> Agent:
        """If the new engine does not start, nothing changes."""
        old = self.record
        ledger = self.record.ledger
        source = old.row.as_source(old.seq)
        record = Record(ledger, RecordRow(old.row.session_id, LEAD, engine, old.row.policy, source=source))
        try:
            live = await self._start(record, None)
        except BaseException:
            ledger.write(*deletion(old.row.session_id, record.row.id))
            self._links.release_idle(self._pool.config)
            raise
        leaving = self._live
        self._live = live
        self.record = record
        self._pool.context.lead_record = self.record
        self.choices.clear()
        ledger.save(self._pool.context.session)
        with anyio.CancelScope(shield=True):
            if leaving:
                await leaving.end()
            await self._fall_behind(old)
        self._links.release_idle(self._pool.config)
        self._front.lead_changed()
        return live.agent

    async def _fall_behind(self, record: Record) -> bool:
        self.background = Background(record)
        self.is_behind = await self.background.has_rounds()
        return self.is_behind

    def caught_up(self) -> None:
        self.background = Background()
        self.is_behind = False

    def stay_behind(self) -> None:
        """The engine's session lacks the background still, so a restart must not reload it."""
        self.record.row.native_id = None
        self.record.save()

    async def close(self) -> None:
        live = self._live
        self._live = None
        if live:
            await live.end()

    async def _start(self, record: Record, fork_of: str | None) -> LiveAgent:
        before = self.agent
        self.starting = True
        self.starts += 1
        live = self._pool.keep_agent(partial(self._started_agent, record, fork_of))
        try:
            await live.made()
        except BaseException:
            await live.end()
            self.agent = before
            self.starting = False
            raise
        return live

    async def _started_agent(
        self, record: Record, fork_of: str | None, stack: AsyncExitStack, tasks: TaskGroup
    ) -> Agent:
        agent = await self._agent(record, stack, tasks)
        await agent.start(earlier=fork_of or record.row.native_id, fork=bool(fork_of), hello=self._links.hello)
        if record is self.record:
            await self._restore_choices(agent)
        # Here and not in whoever waits, since updates may come right behind the agent's last answer.
        self.agent = agent
        self.starting = False
        return agent

    async def _agent(self, record: Record, stack: AsyncExitStack, tasks: TaskGroup) -> Agent:
        pool = self._pool
        front = self._front
        config = pool.config
        engine = config.engine(record.row.engine)
        policy = None
        if record.row.policy != PASSTHROUGH:
            policy = config.policy(record.row.policy)
        environment = await stack.enter_async_context(pool.open_lead_environment(engine, policy))
        for words in environment.notes:
            front.warn(words)
        tasks.start_soon(anyio.to_thread.run_sync, remember_secrets_of, pool.context.roots)
        tools = None
        # When a sidecar further up has sent its tools, the lead uses those, and that one's caps hold.
        outer = any(server.get("name") == SERVER_NAME for server in as_objects(self._params.get("mcpServers")))
        if config.children.max_depth and not outer:
            tools = await stack.enter_async_context(pool.issue_tools(LEAD, engine))
        spec = AgentSpec(
            child_id=LEAD,
            engine=engine,
            config=config,
            policy=policy,
            environment=environment,
            tools=tools,
            session_params=self._params,
            state_folder=pool.engine_state(LEAD),
        )
        link = None
        if policy is None:
            link = await self._links.greeted(config, engine.name)
        agent = Agent(spec, AgentCallbacks(pool.emit, front.ask, front, relay=front), record, tasks, link)
        stack.push_async_callback(agent.close)
        agent.link.pace = front.pace
        pool.context.lead_policy = policy
        pool.context.lead_sandboxed = environment.sandboxed
        return agent
