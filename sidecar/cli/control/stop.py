"""`stop`."""

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.text import printable
from sidecar.cli.control.naming import Named, label, named, require_user
from sidecar.control.address import Gone, connected
from sidecar.history import locks

PATIENCE_S = 30


def stop_command(prefix: str) -> int:
    require_user("stop")
    found = named(prefix)
    stopped = anyio.run(_stop, found)
    lines = [f"Stopped {label(row)}." for row in found.rows if row.child_id in stopped]
    print(printable("\n".join(lines)) or "Nothing to stop: it is not running.")
    return 0


async def _stop(found: Named) -> list[str]:
    state = folders.state_folder()
    try:
        with anyio.move_on_after(PATIENCE_S):
            async with connected(state, found.session.id) as rpc:
                reply = await rpc.request(
                    "stop", children=[row.child_id for row in found.rows], job=found.job and found.job.id
                )
                return list(reply["stopped"])
    except Gone:
        if not (locks.is_owned(state, found.session.id) and any(row.outcome is None for row in found.rows)):
            return []
    raise unreachable(found.session.id)


def unreachable(session_id: str) -> Refused:
    return Refused(
        f"the sidecar that has session {session_id[:8]} open does not answer: it is suspended, of an older version, or "
        "in another container. Do this there, or end it"
    )
