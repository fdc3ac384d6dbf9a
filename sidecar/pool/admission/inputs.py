"""A request's schema, attachments and servers, read and weighed before any agent starts."""

from dataclasses import replace

import anyio

from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.brief.attachments import attached, followed
from sidecar.brief.brief import Brief
from sidecar.brief.request import DelegateRequest
from sidecar.brief.schemas import schema_from
from sidecar.brief.servers import servers_named
from sidecar.child.child import Child
from sidecar.child.context import ChildContext
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.pool.admission.granting import Admission
from sidecar.workspaces.layout.fences import with_hidden


async def inputs_for(
    request: DelegateRequest, granted: Admission, parent: Child | None, context: ChildContext
) -> tuple[Brief, list[Json]]:
    """The child's brief, and the content that goes before its task."""
    session = context.session
    config = context.config

    def read() -> tuple[Json | None, list[Json]]:
        servers_named(request.mcp, config, session.editor_servers)
        fence = context.fence(session.roots)
        schema = None
        if request.schema_ is not None:
            may_read = granted.progress.by_user or "schema_" in request.implied.options
            schema = schema_from(request.schema_, session.roots[0], may_read=may_read)
        in_plan = request.implied.in_plan
        is_fenced = bool(in_plan) or not granted.progress.by_user
        free = [name for name in request.attach if in_plan and name in in_plan.attached_freely]
        files = attached(free, fence, fenced=False)
        if request.attach and is_fenced:
            fence = _own_fence(fence, granted.grant.policy, parent, context)
        files += attached([name for name in request.attach if name not in free], fence, fenced=is_fenced)
        return schema, [*(followed(block, fence) for block in request.implied.content), *files]

    has_any = request.mcp or request.schema_ is not None or request.attach or request.implied.content
    if has_any:
        schema, content = await anyio.to_thread.run_sync(read)
    else:
        schema = None
        content = []
    if request.retries is None:
        retries = config.children.check_retries
    else:
        retries = request.retries
    own = {"effort": request.effort, "answer_schema": schema, "retries": retries}
    return request.implied.brief.model_copy(update=own | {"servers": tuple(dict.fromkeys(request.mcp))}), content


def _own_fence(session_fence: Fence, granted: Policy, parent: Child | None, context: ChildContext) -> Fence:
    """The caller's, less what is hidden from its child."""
    session = context.session
    own = session.lead_policy
    sandboxed = session.lead_sandboxed
    if parent:
        own = parent.grant.policy
        sandboxed = parent.sandboxed
    if (own and own.decide("read", sandboxed=sandboxed) != "allow") or (parent and not parent.agent):
        raise Refused("your policy does not allow read, so you cannot attach a file")
    if parent and parent.agent:
        fence = parent.agent.spec.fence
    else:
        fence = session_fence
    hidden = Policy(hidden=(*(own.hidden if own else ()), *granted.hidden))
    return replace(with_hidden(fence, hidden), writable=())
