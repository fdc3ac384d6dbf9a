"""An open session's ear for the user's shell."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from sidecar.base import log
from sidecar.base.errors import Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.tasks import task_group
from sidecar.child.context import SessionContext
from sidecar.child.grant import FollowUp
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.control import address
from sidecar.control.waiters import Waiters
from sidecar.events import LEAD, AcpOutcome, ChildEvent, FinalEvent
from sidecar.pool.job import Job
from sidecar.pool.pool import ChildPool, SharedServices, open_pool
from sidecar.wire.rpc import Rpc
from sidecar.wire.sockets import accepting, guarded
from sidecar.workspaces.metadata import is_open

_LAST_WORDS_S = 0.5


@asynccontextmanager
async def reachable_pool(
    services: SharedServices, context: SessionContext, waiters: Waiters | None = None
) -> AsyncIterator[ChildPool]:
    """As `open_pool`, for a session that the caller owns. One that is not stored cannot be reached."""
    config = services.config
    if file := next((str(each) for each in config.files if str(each) not in config.policies), None):
        context.session.settings["config"] = file  # for a follow-up from a shell
    server = _Server(waiters or Waiters())
    state = services.ledger.folder
    async with AsyncExitStack() as stack:
        try:
            if state:
                listener = await address.new_listener()
                await stack.enter_async_context(accepting({listener: guarded(lambda: server.token, server.serve)}))
                server.token = stack.enter_context(address.published(state, context.session.id, listener))
        except (OSError, SidecarError) as error:
            log.warning("send, stop and watch cannot reach this session", error=error)
        stack.push_async_callback(server.close)
        async with open_pool(services, context) as pool:
            server.pool = pool
            try:
                yield pool
            finally:
                server.takes_work = False


class _Server:
    pool: ChildPool

    def __init__(self, waiters: Waiters) -> None:
        self.waiters = waiters
        self.token = ""
        self.takes_work = True
        self._closing = asyncio.Event()
        self._serving: set[asyncio.Event] = set()

    async def close(self) -> None:
        """Whoever waits hears how the children ended."""
        self._closing.set()
        with anyio.move_on_after(_LAST_WORDS_S, shield=True):
            for served in [*self._serving]:
                await served.wait()

    async def serve(self, reader: BufferedByteReceiveStream, stream: ByteStream) -> None:
        async def handle(method: str, params: Json) -> Json:
            return await self._answer(method, params, rpc)

        rpc = Rpc(reader, stream, handle, address.LONGEST_LINE)
        served = asyncio.Event()
        self._serving.add(served)
        try:
            await rpc.run()
        finally:
            self._serving.remove(served)
            served.set()

    async def _answer(self, method: str, params: Json, rpc: Rpc) -> Json:
        if method == "watch":
            from sidecar.control.watching import report

            await report(self.pool, rpc, self._closing)
            return {}
        if method == "stop":
            children = [child for child in self.pool.running() if child.id in params["children"]]
            if job := params.get("job") and await self.pool.find_job(LEAD, params["job"]):
                children += [child for child in job.children if child.running]
                await job.stop()
            await self.pool.stop(children)
            await self.pool.ledger.flush()
            return {"stopped": [child.id for child in children]}
        if method == "wait":
            return await self._wait(params, rpc)
        if method == "send":
            return await self._send(await self.pool.find(LEAD, params["child"]), FollowUp(**params["message"]), rpc)
        raise Refused("the sidecar that runs this child is of another version; restart it")

    async def _wait(self, params: Json, rpc: Rpc) -> Json:
        from sidecar.control.watching import report

        job = await self.pool.find_job(LEAD, params["job"])
        ended = asyncio.Event()
        async with task_group() as tasks:
            if params["wants_news"]:
                tasks.start_soon(report, self.pool, rpc, ended)
            with self.waiters.attached(rpc if params["can_ask"] else None):
                await self._tell_of_questions(job, params["job"], rpc)
            await self.pool.ledger.flush()
            ended.set()
        return {}

    async def _tell_of_questions(self, job: Job | None, job_id: str, rpc: Rpc) -> None:
        """Until the job is done, and none of its children has been sent on."""
        pool = self.pool
        told: set[tuple[str, int]] = set()
        while (job and not job.is_done) or any(child.grant.job == job_id for child in pool.running()):
            for child in job.children if job else ():
                asking = [
                    pool.child(task.child_id or "") for task in child.plan_tasks.values() if task.status == "question"
                ]
                for each in filter(None, asking or [child]):
                    turn = (each.id, len(each.progress.spent))
                    if each.outcome and each.outcome.question and turn not in told:
                        told.add(turn)
                        await rpc.notify("question", outcome=each.outcome.model_dump())
            with anyio.move_on_after(1):  # a change may have come while it was telling
                await pool.changed()

    async def _send(self, child: ChildSupervisor, message: FollowUp, rpc: Rpc) -> Json:
        """A message that comes too late gets no outcome, and the shell then takes it through the ledger."""
        pool = self.pool
        outcomes: list[AcpOutcome] = []

        def listener(event: ChildEvent) -> None:
            if isinstance(event, FinalEvent) and event.child_id == child.id:
                outcomes.append(event.outcome)

        if not self.takes_work or (pool.is_cancelled and pool.context.session.kind == "run"):
            return {}
        if not child.running:
            pool.new_epoch()
        child = await pool.send(LEAD, child.id, message, by_user=True)
        if not self.takes_work:
            child.stop()
        pool.listeners.append(listener)
        try:
            await rpc.notify("taken")
            while not outcomes:
                if child.state is State.DROPPED:
                    raise Refused(f"child {child.id} could not start; start a new one")
                await pool.changed()
        finally:
            pool.listeners.remove(listener)
        await pool.ledger.flush()
        return {"outcome": outcomes[0].model_dump(), "hasWork": is_open(child.record.row.worktree, with_work=True)}
