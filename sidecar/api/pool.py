"""Several children, for a program."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from types import TracebackType
from typing import Any, Self

from sidecar.api.child import ledger_folder
from sidecar.api.hosting import OnAsk, OnEvent, hosted_pool
from sidecar.base import folders
from sidecar.base.errors import ConfigError, Refused
from sidecar.brief.request import DelegateRequest
from sidecar.config.loading import for_folder, layered, load_config, shipped_config
from sidecar.config.reading import validated
from sidecar.control.address import Gone
from sidecar.control.detaching import detach_from
from sidecar.control.waiting import stop_job, until_done
from sidecar.events import LEAD, AcpOutcome, ChildEvent, FinalEvent, LandResult
from sidecar.history.rows import JobRow
from sidecar.landing.request import ApplyRequest, LandRequest, follow_up_of
from sidecar.pool.pool import ChildPool
from sidecar.pool.summary import ChildState


def _drop_result(pool: ChildPool, event: ChildEvent) -> None:
    """A program asks for the results that it wants, and the ledger has them: none need wait in memory."""
    if isinstance(event, FinalEvent) and (child := pool.child(event.child_id)) and child.parent == LEAD:
        pool.mailbox(LEAD).drop(child)


class Pool:
    """Children that work in `cwd`, side by side. Use it with `async with`; leaving the block stops those that run.

    `config` is a `runtime.json` file, or a mapping of that shape; the user's own is not read unless it is named.
    The program stands for the user: it may pick any policy, and `apply` asks nobody.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        on_event: OnEvent | None = None,
        on_ask: OnAsk | None = None,
        ledger: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(config, Mapping):
            settings = layered(shipped_config(), dict(config), "config")
        else:
            settings = load_config(config) if config else shipped_config()
        folder = folders.project_folder(cwd)
        settings = for_folder(settings, folder)
        self._hosting = partial(
            hosted_pool, settings, "api", folder, ledger_folder(ledger), on_event=on_event, on_ask=on_ask
        )
        self._stack = AsyncExitStack()
        self._open: ChildPool | None = None

    async def __aenter__(self) -> Self:
        self._open = await self._stack.enter_async_context(self._hosting())
        self._open.listeners.append(partial(_drop_result, self._open))
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        self._open = None
        return await self._stack.__aexit__(kind, error, traceback)

    @property
    def _pool(self) -> ChildPool:
        if self._open is None:
            raise RuntimeError("use the pool inside `async with Pool(...) as pool:`")
        return self._open

    async def _attempts(self, task: str, options: dict[str, Any]) -> list[DelegateRequest]:
        request = validated(DelegateRequest, {"task": task, **options}, "Pool")
        self._pool.new_epoch()
        return await self._pool.attempts_of(request)

    async def delegate(self, task: str = "", **options: Any) -> AcpOutcome:
        """Run a child to its end, or several attempts and return the best. It takes the `delegate` tool's options.

        Raises Refused over a cap, and AcpUnavailable. Cancelling stops the child.
        """
        attempts = await self._attempts(task, options)
        if attempts[0].detach:
            return await self.wait(await detach_from(self._pool, attempts))
        job = await self._pool.submit(LEAD, attempts, by_user=True)
        if len(job.attempts) > 1 and not job.ranks:
            await job.stop()
            raise ConfigError("Pool: several attempts need a worktree and a check to rank them; else `spawn` each one")
        return (await self._pool.result(job)).outcome()

    async def spawn(self, task: str = "", **options: Any) -> str:
        """As `delegate`, but return an id as soon as it has started: the child's, or for ranked attempts the job's."""
        attempts = await self._attempts(task, options)
        if attempts[0].detach:
            return await detach_from(self._pool, attempts)
        job = await self._pool.submit(LEAD, attempts, by_user=True)
        await job.launched()
        if not job.children:
            raise job.errors[0]
        if job.ranks and len(job.attempts) > 1:
            return job.id
        return job.children[0].id

    async def wait(self, child_id: str) -> AcpOutcome:
        """The outcome of a child's latest turn, once its job is done. Cancelling the call leaves it running."""
        if detached := await self._detached(child_id):
            assert self._pool.ledger.folder
            await until_done(self._pool.ledger.folder, detached, self._pool.context.ask)
            outcome = (await self._pool.find(LEAD, child_id)).outcome
            if outcome is None:
                raise Refused(f"the process of job {child_id} has ended before it")
            return outcome
        if (job := await self._pool.find_job(LEAD, child_id)) and job.ranks:
            await job.ended()
        child = await self._pool.find(LEAD, child_id)
        while child.running:
            await child.ended()
        return await self._pool.outcome(child)

    async def _detached(self, job_id: str) -> JobRow | None:
        if job_id not in self._pool.context.session.settings.get("detached", {}):
            return None
        return await self._pool.ledger.read(lambda store: store.find_job(job_id))

    async def send(
        self, child_id: str, message: str = "", *, update: bool = False, check: str | None = None
    ) -> AcpOutcome:
        """Steer a running child, or give a finished one another turn; then wait for its end.

        `update` first moves its worktree onto the project's present files. `check` takes the place of its own.
        """
        self._pool.new_epoch()
        follow_up = follow_up_of(message, update=update, check=check)
        child = await self._pool.send(LEAD, child_id, follow_up, by_user=True)
        outcome = await self._pool.outcome(child)
        job = await self._pool.find_job(LEAD, child.grant.job)
        if job and job.ranks and not any(each.running for each in job.children):  # an answer has let it go on
            return (await self._pool.result(job)).outcome()
        return outcome

    async def stop(self, child_id: str) -> AcpOutcome:
        """A job's id stops all its attempts."""
        if (detached := await self._detached(child_id)) and self._pool.ledger.folder:
            with suppress(Gone):
                await stop_job(self._pool.ledger.folder, detached)
            return await self.wait(child_id)
        job = await self._pool.find_job(LEAD, child_id)
        if job and child_id not in job.row.attempts:
            await job.stop()
            return await self.wait(child_id)
        child = await self._pool.find(LEAD, child_id)
        await self._pool.stop([child])
        return await self._pool.outcome(child)

    async def children(self) -> list[ChildState]:
        return await self._pool.states()

    async def diff(self, child_id: str, *, stat: bool = False) -> str:
        """The changes in a child's worktree, as a patch or summed up."""
        return await self._pool.worktrees.diff(LEAD, child_id, stat=stat)

    async def apply(
        self,
        child_id: str,
        *paths: str | os.PathLike[str],
        branch: str | None = None,
        message: str | None = None,
        no_check: bool = False,
    ) -> list[str]:
        """Merge a child's worktree, or these paths of it, into the project or a new branch, and return the files.

        Raises Refused at a conflict, and where it has passed its check but fails it on the merged files.
        """
        names = [os.fspath(path) for path in paths]
        given = {"paths": names, "branch": branch, "message": message, "no_check": no_check}
        request = validated(ApplyRequest, given, "Pool.apply")
        return (await self._pool.worktrees.apply(LEAD, child_id, request, ask_s=None)).files

    async def land(self, *child_ids: str, **options: Any) -> LandResult:
        """Merge these attempts in order, checked together. It takes `passed`, `retries` and the options of `apply`."""
        request = validated(LandRequest, {"child_ids": child_ids, **options}, "Pool.land")
        self._pool.new_epoch()
        return await self._pool.worktrees.land(LEAD, request, ask_s=None)

    async def undo(self, child_id: str) -> list[str]:
        """Take its latest apply back, and return the files. At a conflict, raises Refused."""
        return (await self._pool.worktrees.undo(LEAD, child_id, ask_s=None)).files

    async def discard(self, child_id: str) -> None:
        await self._pool.worktrees.discard(LEAD, child_id, ask_s=None)
