"""From an order to its job, in the terminal's process or in a detached one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from sidecar.api.hosting import hosted_pool
from sidecar.base.errors import Refused
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.control.detaching import Order
from sidecar.control.waiters import Waiters
from sidecar.events import LEAD
from sidecar.pool.job import Job
from sidecar.pool.pool import ChildPool


def pool_for(
    order: Order, tell: Callable[[str], None], waiters: Waiters | None = None
) -> AbstractAsyncContextManager[ChildPool]:
    stored = list(order.resumes[:1]) if order.resumes else []
    take_up = (lambda _: stored) if stored else None
    return hosted_pool(order.config, "run", order.cwd, order.state, tell=tell, take_up=take_up, waiters=waiters)


async def start_job(pool: ChildPool, order: Order) -> Job:
    session = pool.context.session
    requests = [each.model_copy(update={"detach": False}) for each in order.requests]
    if order.resumes:
        session_id, child_id = order.resumes
        if session.id != session_id:
            raise Refused(
                "that plan's session is open in another acp-sidecar; `wait` follows it, and `send` answers it"
            )
        return await pool.resume(child_id, requests[0])
    session.settings |= order.settings
    session.title = one_line(masked(requests[0].task), 80)
    pool.context.child_policy = order.child_policy or pool.context.child_policy
    pool.context.editor_servers = order.servers
    job = await pool.submit(LEAD, requests, by_user=True, seed=order.seed)
    session.title = one_line(job.row.task, 80)
    return job
