"""From a launch to its job, in the terminal's process or in a detached one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from sidecar.api.hosting import hosted_pool
from sidecar.base.errors import Refused
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.control.detaching import JobLaunch
from sidecar.control.waiters import Waiters
from sidecar.events import LEAD
from sidecar.pool.job import Job
from sidecar.pool.pool import ChildPool


def pool_for(
    launch: JobLaunch, tell: Callable[[str], None], waiters: Waiters | None = None
) -> AbstractAsyncContextManager[ChildPool]:
    stored = list(launch.resumes[:1]) if launch.resumes else []
    take_up = (lambda _: stored) if stored else None
    return hosted_pool(launch.config, "run", launch.cwd, launch.state, tell=tell, take_up=take_up, waiters=waiters)


async def start_job(pool: ChildPool, launch: JobLaunch) -> Job:
    session = pool.context.session
    requests = [each.model_copy(update={"detach": False}) for each in launch.requests]
    if launch.resumes:
        session_id, child_id = launch.resumes
        if session.id != session_id:
            raise Refused(
                "that plan's session is open in another acp-sidecar; `wait` follows it, and `send` answers it"
            )
        return await pool.resume(child_id, requests[0])
    session.settings |= launch.settings
    session.title = one_line(masked(requests[0].task), 80)
    pool.context.child_policy = launch.child_policy or pool.context.child_policy
    pool.context.editor_servers = launch.servers
    job = await pool.submit(LEAD, requests, by_user=True, seed=launch.seed)
    session.title = one_line(job.row.task, 80)
    return job
