"""One child, one task."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidecar.agents.tool_bridge import AcpToolBridge
from sidecar.api.hosting import OnAsk, OnEvent, hosted_pool
from sidecar.api.policy import AcpPermissionPolicy
from sidecar.base import folders
from sidecar.brief.request import DelegateRequest
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.entries import with_entries
from sidecar.config.loading import shipped_config
from sidecar.config.models import name_of
from sidecar.config.reading import validated
from sidecar.events import LEAD, AcpOutcome


def ledger_folder(ledger: str | os.PathLike[str] | None) -> Path | None:
    if ledger is None:
        return None
    return Path(os.path.expanduser(ledger)).absolute()


async def run_acp_child(
    spec: AcpEngineSpec,
    task: str,
    *,
    permission: AcpPermissionPolicy | Mapping[str, Any] | str = "none",
    tool_bridge: AcpToolBridge | None = None,
    on_event: OnEvent | None = None,
    on_ask: OnAsk | None = None,
    ledger: str | os.PathLike[str] | None = None,
) -> AcpOutcome:
    """Run `task` on a new agent, in `spec.cwd`, under its strict profile, the sandbox and the progress circuit.

    `permission` is a policy, or a shipped one's name. Without `tool_bridge` the sidecar serves files and commands
    itself. Without `on_ask`, `ask` is `reject`. `ledger` is a state folder; without it nothing is stored. No user
    config is read.

    Raises AcpUnavailable if the engine cannot start; any later failure is in the outcome. Cancelling the call stops
    the agent's whole process tree, then re-raises. An exception in `on_event` is logged, and changes nothing.
    """
    config = shipped_config()
    engine = name_of(spec)
    policy_name = permission if isinstance(permission, str) else "custom"
    if isinstance(permission, str):
        policy = config.policy(permission)
    else:
        policy = validated(AcpPermissionPolicy, permission, "permission")
    entry = {engine: spec.model_dump(exclude_unset=True)}
    whole = with_entries(config.engines if spec.extends else {}, entry, config.engines, "spec")[engine]
    if whole != entry[engine]:
        spec = validated(AcpEngineSpec, whole, "spec")
    cwd = folders.project_folder(spec.cwd or ".")
    config = config.model_copy(
        update={
            "engines": config.engines | {engine: spec.model_copy(update={"name": engine, "cwd": str(cwd)})},
            "policies": config.policies | {policy_name: policy},
        }
    )
    request = validated(DelegateRequest, {"task": task, "engine": engine, "policy": policy_name}, "run_acp_child")
    hosting = hosted_pool(
        config, "api", cwd, ledger_folder(ledger), on_event=on_event, on_ask=on_ask, tool_bridge=tool_bridge
    )
    async with hosting as pool:
        job = await pool.submit(LEAD, [request], by_user=True)
        return (await pool.result(job)).outcome()
