"""Waiting for a job that another sidecar runs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio

from sidecar.agents.spec import Asker
from sidecar.base.jsonio import Json
from sidecar.base.tasks import task_group
from sidecar.control.address import Gone, connected
from sidecar.control.status import ChildStatus
from sidecar.events import AcpOutcome, Ask
from sidecar.history import locks
from sidecar.history.rows import JobRow

_RETRY_S = 0.2


async def until_done(
    state: Path,
    job: JobRow,
    ask: Asker | None = None,
    on_question: Callable[[AcpOutcome], Awaitable[None]] | None = None,
    on_news: Callable[[ChildStatus], None] | None = None,
) -> None:
    """Returns when its owner has done with it, or is gone. With `ask`, what waits for the user's yes is asked here."""

    async def handle(method: str, params: Json) -> Json:
        if method == "ask" and ask:
            return {"yes": bool(await ask(Ask.model_validate(params["ask"])))}
        if method == "question" and on_question:
            tasks.start_soon(ask_once, AcpOutcome.model_validate(params["outcome"]))
        if method == "status" and on_news:
            for status in (ChildStatus(**each) for each in params["children"]):
                if status.news and f"{status.child_id}.".startswith(tuple(f"{each}." for each in job.attempts)):
                    on_news(status)
        return {}

    async def ask_once(outcome: AcpOutcome) -> None:
        assert on_question
        await on_question(outcome)

    async with task_group() as tasks:
        while locks.is_owned(state, job.session_id):
            with suppress(Gone):
                async with connected(state, job.session_id, handle) as rpc:
                    await rpc.request("wait", job=job.id, can_ask=bool(ask), wants_news=bool(on_news))
                    break
            await anyio.sleep(_RETRY_S)  # it is just starting or ending
        tasks.cancel_scope.cancel()


async def stop_job(state: Path, job: JobRow) -> list[str]:
    """Returns the children that were running. Raises Gone."""
    async with connected(state, job.session_id) as rpc:
        return list((await rpc.request("stop", children=[], job=job.id))["stopped"])
