"""The jobs that the user has detached from a thread. Their results come when they end, or when it is next open."""

from collections.abc import Callable
from contextlib import suppress

from anyio.abc import TaskGroup

from sidecar.base.errors import SidecarError
from sidecar.base.text import one_line
from sidecar.control.address import Gone
from sidecar.control.waiting import stop_job, until_done
from sidecar.events import LEAD, AcpOutcome
from sidecar.history.rows import JobRow
from sidecar.pool.pool import ChildPool
from sidecar.session.markdown import line, plain, set_off
from sidecar.session.wording import result_text


async def follow_detached(pool: ChildPool, announce: Callable[[str], None], tasks: TaskGroup) -> None:
    """Until it is cancelled."""
    followed: set[str] = set()
    while True:
        for job_id, state in pool.context.session.settings.get("detached", {}).items():
            if state == "running" and job_id not in followed:
                followed.add(job_id)
                tasks.start_soon(_follow, pool, job_id, announce)
        await pool.changed()


async def _follow(pool: ChildPool, job_id: str, announce: Callable[[str], None]) -> None:
    short = job_id[:8]

    async def on_question(outcome: AcpOutcome) -> None:
        how = f"`acp-sidecar send {outcome.record_id[:8]} ANSWER`"
        announce(f"**Job {short}** has a question:\n\n{set_off(plain(outcome.question or ''))}\n\nTo answer: {how}")

    with suppress(SidecarError):  # the ledger cannot be read just now, so the next opening tries again
        job = await pool.ledger.read(lambda store: store.find_job(job_id))
        if job and pool.ledger.folder:
            await until_done(pool.ledger.folder, job, pool.context.ask, on_question)
            announce(
                f"**Job {short}** has ended. Its task: {plain(one_line(job.task))}\n\n{await _result(pool, short)}"
            )
        pool.context.session.settings["detached"][job_id] = "reported"
        pool.ledger.save(pool.context.session)


async def _result(pool: ChildPool, name: str) -> str:
    try:
        child = await pool.find(LEAD, name)
    except SidecarError as error:
        return line(str(error))
    if child.outcome is None:
        return f"Its process was ended before it. `acp-sidecar wait {name}` says how it can go on."
    return result_text(child).replace(f"`/send {name} ", f"`acp-sidecar send {name} ")


async def stop_detached(pool: ChildPool, name: str) -> JobRow | None:
    """Returns the job, if `name` is one that was detached from this session."""
    own = pool.context.session.settings.get("detached", {})
    job = await pool.ledger.read(lambda store: store.find_job(name)) if own else None
    if not (job and job.id in own and pool.ledger.folder):
        return None
    with suppress(Gone):
        await stop_job(pool.ledger.folder, job)
    return job
