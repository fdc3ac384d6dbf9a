"""The one decision path, for permission requests, the tool bridge and network connections."""

from dataclasses import dataclass, field
from typing import Any

from sidecar.events import TOOL_KINDS, WRITING_KINDS, MatchedBy, ToolKind
from sidecar.permissions import commands
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import STRICTNESS, Decision, Policy


@dataclass(frozen=True)
class Action:
    """What an agent wants to do. It has no title and no option labels: those are the agent's prose."""

    kinds: tuple[str, ...]
    """Every kind that the agent gave the call."""
    paths: tuple[str, ...] = ()
    raw_input: Any = None
    tool: str | None = field(default=None, kw_only=True)
    """`SERVER/TOOL`, for a call to an MCP server."""
    new_text: str | None = None
    """What a write through the bridge would put into its file."""


@dataclass(frozen=True)
class Ruling:
    decision: Decision
    kind: ToolKind
    matched_by: MatchedBy
    reason: str = ""
    """Why not, for the agent to read."""


def known_kind(kind: str | None) -> ToolKind:
    return next((known for known in TOOL_KINDS if known == kind), "other")


def judge(action: Action, policy: Policy, fence: Fence, *, sandboxed: bool) -> Ruling:
    def by_policy(kind: str | None) -> Ruling:
        decision = policy.decide(kind, sandboxed=sandboxed)
        named = known_kind(kind)
        if decision != "allow" and kind == "execute" and commands.matches(policy.commands, action.raw_input):
            return Ruling("allow", named, "command")
        if decision != "allow" and action.tool and policy.lists_tool(action.tool):
            return Ruling("allow", named, "tool")
        reason = f"the policy does not allow {f'the MCP tool {action.tool[:200]}' if action.tool else f'{named} calls'}"
        return Ruling(decision, named, policy.matched_by(kind, sandboxed=sandboxed), reason)

    ruling = max(map(by_policy, action.kinds or (None,)), key=lambda each: STRICTNESS[each.decision])
    if ruling.decision != "reject":
        write = not WRITING_KINDS.isdisjoint(action.kinds)
        for path in action.paths:
            if objection := fence.objection(path, write=write):
                return Ruling("reject", ruling.kind, "fence", f"{path} {objection}")
    return ruling
