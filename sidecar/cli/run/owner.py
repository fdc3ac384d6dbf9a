"""The process that owns a detached job. Until that has started it speaks to its starter, a line of JSON at a time."""

import json
import os
import sys
from contextlib import suppress

import anyio

from sidecar.base import awake
from sidecar.base.errors import Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.cli.process import started_up_for_agents
from sidecar.cli.run.exit_codes import exit_code
from sidecar.cli.run.starting import pool_for, start_job
from sidecar.cli.signals import on_signal
from sidecar.control.detaching import JobLaunch
from sidecar.control.waiters import Waiters
from sidecar.events import Ask
from sidecar.pool.job import Job
from sidecar.pool.pool import ChildPool

_MOST_NOTES = 20
_HANDSHAKE_S = 10
"""Long enough to report a missing command or login at once. Of several attempts, some may only wait for a slot."""


def run_detached_command() -> int:
    if hasattr(os, "fork") and os.fork():  # so that it is nobody's child, and leaves no zombie
        os._exit(0)
    launch = JobLaunch.read(sys.stdin.buffer.readline())
    started_up_for_agents()
    anyio.run(_own, launch)
    return 0


def _say(message: Json) -> None:
    with suppress(OSError):
        os.write(1, json.dumps(message).encode() + b"\n")


async def _ask_starter(ask: Ask) -> bool:
    await anyio.to_thread.run_sync(lambda: print(json.dumps({"ask": ask.model_dump()}), flush=True))
    answer = (await anyio.to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True)).strip()
    if answer not in (b"true", b"false"):
        raise Refused(
            f"this needs the user's yes, and there is nobody to ask: {ask.question}. {ask.detail or ''}".strip()
        )
    return answer == b"true"


async def _own(launch: JobLaunch) -> None:
    waiters = Waiters()
    notes: list[str] = []

    async def ask_waiter(ask: Ask) -> bool:
        with awake.move_on_after(launch.config.limits.ask_s):
            return await waiters.ask(ask)
        return False

    def tell(words: str) -> None:
        if len(notes) < _MOST_NOTES:
            notes.append(words)

    async with pool_for(launch, tell, waiters) as pool:
        pool.context.takes_questions = True
        pool.context.ask = _ask_starter
        with on_signal(pool.cancel):
            job = await _started(pool, launch, notes)
            if job:
                pool.context.ask = ask_waiter
                await pool.result(job)
                await pool.until_idle()


async def _started(pool: ChildPool, launch: JobLaunch, notes: list[str]) -> Job | None:
    try:
        job = await start_job(pool, launch)
        job.row.settings["notes"] = notes
        await job.launched(handshake_s=_HANDSHAKE_S if len(job.attempts) == 1 else _HANDSHAKE_S / 5)
        if not job.children:
            raise job.errors[0]
        await pool.ledger.flush()
        if pool.ledger.refusal:
            await job.stop()
            raise Refused(f"a detached job needs the ledger: {pool.ledger.refusal}")
    except SidecarError as error:
        _say({"error": str(error), "code": exit_code(error)})
        return None
    _say({"job": job.id})
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1):
        os.dup2(nowhere, number)
    return job
