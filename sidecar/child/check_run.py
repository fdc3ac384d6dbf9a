"""One run of a check's command, here or in a worker."""

from contextlib import AsyncExitStack
from dataclasses import replace

import anyio

from sidecar.agents.connection.launch import prepared
from sidecar.agents.requests.terminals import command_runner
from sidecar.agents.spec import AgentSpec
from sidecar.base import awake
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.events import WRITING_KINDS
from sidecar.permissions.policy import Policy, extended
from sidecar.process.supervised import shell
from sidecar.sandbox import Egress
from sidecar.sandbox.bubblewrap import lost_a_mount_point
from sidecar.workspaces.checking.twin import twin_of
from sidecar.workspaces.placing.placement import Needs, placed
from sidecar.workspaces.placing.reach import with_hidden
from sidecar.workspaces.shelf import Shelf
from sidecar.workspaces.snapshot import Snapshot

KEPT_BYTES = 8000


async def run_check(
    command: str,
    child_id: str,
    config: Config,
    shelf: Shelf,
    needs: Needs,
    work: Snapshot | None,
    egress: Egress,
    output: bytearray,
) -> int | None:
    """Its exit code, or None at its time limit. `output` holds the end of its output as that grows.

    It has the child's sandbox, but no engine's keys or folders. `work` is the child's, if the workspace is its own.
    """
    argv = shell(command)
    overlays = needs.sandbox.overlays if needs.sandbox else None

    def collect(data: bytes) -> None:
        output.extend(data)
        del output[:-KEPT_BYTES]

    # Where a layer can take its writes they are thrown away, as a reviewer's are.
    writes = dict.fromkeys(WRITING_KINDS, "reject") if overlays and work is None else {}
    policy = extended(needs.policy, Policy.model_validate({"by_kind": {"execute": "allow", **writes}}))
    async with AsyncExitStack() as stack:
        workspace = needs.workspace
        if workspace and work:
            hidden = (await anyio.to_thread.run_sync(with_hidden, needs.fence, policy)).hidden
            workspace = await stack.enter_async_context(twin_of(shelf, workspace, work, overlays, hidden))
        place = await stack.enter_async_context(placed(shelf, replace(needs, policy=policy, workspace=workspace)))
        job = AgentSpec(
            child_id, AcpEngineSpec(name="the check", command=argv[0]), config, place.fence, policy, needs.sandbox
        )
        launch = await stack.enter_async_context(prepared(job, egress, with_tools=False))
        launch = replace(launch, env=launch.env | {"CI": "1"})
        with awake.move_on_after(config.children.check_timeout_s):
            for _ in range(3):
                output.clear()
                code = await command_runner(launch, argv, launch.cwd, {})(collect)
                if not (code and output.startswith(b"bwrap:") and lost_a_mount_point(output.decode(errors="replace"))):
                    break
            return code
    return None
