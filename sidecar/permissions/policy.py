"""A policy: a decision for each tool kind."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from sidecar.base.settings import Settings, one_of
from sidecar.events import TOOL_KINDS, WRITING_KINDS, ToolKind
from sidecar.permissions.commands import as_prefix
from sidecar.permissions.hosts import as_host_or_socket, as_host_pattern
from sidecar.permissions.patterns import matcher

Decision = Literal["allow", "ask", "reject"]
SandboxMode = Literal["auto", "required", "optional", "off"]
_CONFINEMENT: dict[SandboxMode, int] = {"off": 0, "optional": 1, "auto": 2, "required": 3}
STRICTNESS: dict[Decision, int] = {"allow": 0, "ask": 1, "reject": 2}
PASSTHROUGH = "passthrough"


def _no_kind_twice(table: Any) -> Any:
    kinds = []
    if isinstance(table, dict):
        kinds = [str(kind).strip().lower() for kind in table]
    if twice := next((kind for kind in kinds if kinds.count(kind) > 1), None):
        raise ValueError(f"duplicate key {twice!r}, in two spellings; keep one")
    return table


_Decision = Annotated[Decision, one_of("decision", get_args(Decision), deny="reject")]
_Table = Annotated[dict[Annotated[ToolKind, one_of("kind", TOOL_KINDS)], _Decision], BeforeValidator(_no_kind_twice)]
Hosts = tuple[Annotated[str, AfterValidator(as_host_pattern)], ...]
_HostsAndSockets = tuple[Annotated[str, AfterValidator(as_host_or_socket)], ...]


def _as_path(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("holds an empty path; name a file or a folder")
    return text.strip()


def _as_pattern(text: str) -> str:
    matcher((text,))
    return text


def _as_tool(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+/[^\s/]+", text):
        raise ValueError(f"{text!r} names no MCP tool; write SERVER/TOOL, or SERVER/* for all of a server's")
    return text


def _as_variable(text: str) -> str:
    if not re.fullmatch(r"[^\s=,$\0]+", text.strip()):
        raise ValueError(f"{text!r} names no variable; write one name such as NPM_TOKEN or AWS_*, with no $ or value")
    return text.strip()


_Path = Annotated[str, AfterValidator(_as_path)]
_Variables = tuple[Annotated[str, AfterValidator(_as_variable)], ...]


class Access(Settings):
    """What a project's commands need. It is added to each policy that may run commands."""

    hosts: _HostsAndSockets = ()
    """As a policy's."""
    readable: tuple[_Path, ...] = ()
    """As a policy's."""
    env: _Variables = ()
    """As a policy's."""

    def joined(self, other: "Access") -> "Access":
        lists = {name: (*getattr(self, name), *getattr(other, name)) for name in Access.model_fields}
        return Access.model_validate({name: tuple(dict.fromkeys(items)) for name, items in lists.items()})


class Policy(Settings):
    """What an agent may do. An empty policy rejects everything."""

    description: str = ""
    extends: str | None = None
    """The policy to start from."""
    default: _Decision = "reject"
    """The decision for a kind that is not listed, and for a call with no kind or an unknown one."""
    by_kind: _Table = Field(default_factory=dict)
    when_sandboxed: _Table = Field(default_factory=dict)
    """Overrides `by_kind` while the OS sandbox holds the agent."""
    commands: tuple[Annotated[tuple[str, ...], BeforeValidator(as_prefix)], ...] = ()
    """Argv prefixes that are allowed although execute is not."""
    tools: tuple[Annotated[str, AfterValidator(_as_tool)], ...] = ()
    """MCP tools that are allowed although `other` is not: `docs/search`, `docs/*`."""
    sandbox: Annotated[SandboxMode, one_of("sandbox mode", get_args(SandboxMode))] = "auto"
    """Where there is none, `auto` asks the user, `required` refuses, and `optional` goes without."""
    hosts: _HostsAndSockets = ()
    """What the sandbox lets the agent reach: `example.org`, `*.example.org`, `localhost:8080`, or a socket's path."""
    readable: tuple[_Path, ...] = ()
    """More that can be read, such as `~/data`. The rest of the home folder is hidden."""
    env: _Variables = ()
    """Variables that pass although they look secret, also in `.env` files: `NPM_TOKEN`, `AWS_*`."""
    writable: tuple[_Path, ...] = ()
    """Paths whose writes reach the disk from inside the sandbox, such as `~/.cache/ccache` or `coverage/`."""
    hidden: tuple[Annotated[_Path, AfterValidator(_as_pattern)], ...] = ()
    """More to hide: absolute paths, or patterns for the project's files as in `.gitignore`, such as `.env*`."""

    def decide(self, kind: str | None, *, sandboxed: bool = False) -> Decision:
        return self._table(sandboxed).get(kind, self.default)

    def lists_tool(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.tools)

    def matched_by(self, kind: str | None, *, sandboxed: bool = False) -> Literal["kind", "default"]:
        return "kind" if kind in self._table(sandboxed) else "default"

    def _table(self, sandboxed: bool) -> dict[Any, Decision]:
        if sandboxed:
            return self.by_kind | self.when_sandboxed
        return self.by_kind


def can_allow(policy: Policy, *kinds: ToolKind, sandboxed: bool) -> bool:
    """Whether a call of one of these kinds can go ahead, if only with the user's yes."""
    by_command = "execute" in kinds and bool(policy.commands)
    return by_command or any(policy.decide(kind, sandboxed=sandboxed) != "reject" for kind in kinds)


def can_call(policy: Policy, server: str, *, sandboxed: bool) -> bool:
    """Whether a call to some tool of this MCP server can go ahead."""
    listed = any(each.partition("/")[0] == server for each in policy.tools)
    return listed or can_allow(policy, "other", sandboxed=sandboxed)


def can_write(policy: Policy, *, sandboxed: bool) -> bool:
    return can_allow(policy, *WRITING_KINDS, sandboxed=sandboxed)


def can_see(policy: Policy) -> bool:
    """Whether the sandbox leaves the project in sight."""
    return can_allow(policy, "read", "search", "execute", *WRITING_KINDS, sandboxed=True)


def extended(base: Policy, over: Policy) -> Policy:
    """`base`, changed by what `over` sets. A kind that `over` decides loses the exception it had in `base`."""
    fields = {name: getattr(over, name) for name in over.model_fields_set}
    kept = {kind: decision for kind, decision in base.when_sandboxed.items() if kind not in over.by_kind}
    tables = {"by_kind": base.by_kind | over.by_kind, "when_sandboxed": kept | over.when_sandboxed}
    return base.model_copy(update=fields | tables | {"extends": None})


def with_access(policy: Policy, access: Access) -> Policy:
    if not can_allow(policy, "execute", sandboxed=True):
        return policy
    own = Access.model_validate({name: getattr(policy, name) for name in Access.model_fields})
    return policy.model_copy(update=dict(own.joined(access)))


def narrowed(policy: Policy, most: Policy) -> Policy:
    """What both of them grant."""

    def stricter(kind: str | None, sandboxed: bool) -> Decision:
        return max((each.decide(kind, sandboxed=sandboxed) for each in (policy, most)), key=STRICTNESS.__getitem__)

    lists = {
        name: tuple(each for each in getattr(policy, name) if each in getattr(most, name))
        for name in ("commands", "tools", "hosts", "readable", "env", "writable")
    }
    decisions = {
        "default": stricter(None, False),
        "by_kind": {kind: stricter(kind, False) for kind in TOOL_KINDS},
        "when_sandboxed": {kind: stricter(kind, True) for kind in TOOL_KINDS},
    }
    sandbox = max(policy.sandbox, most.sandbox, key=_CONFINEMENT.__getitem__)
    return policy.model_copy(update=lists | decisions | {"sandbox": sandbox, "hidden": policy.hidden + most.hidden})


def within(inner: Policy, outer: Policy) -> bool:
    """Whether `inner` grants nothing that `outer` does not. What `outer` hides is inherited, so it is not compared."""
    decisions = all(
        STRICTNESS[inner.decide(kind, sandboxed=sandboxed)] >= STRICTNESS[outer.decide(kind, sandboxed=sandboxed)]
        for kind in (*TOOL_KINDS, None)
        for sandboxed in (False, True)
    )
    any_command = outer.decide("execute") == outer.decide("execute", sandboxed=True) == "allow"
    commands = any_command or all(
        any(prefix[: len(known)] == known for known in outer.commands) for prefix in inner.commands
    )
    any_tool = outer.decide("other") == outer.decide("other", sandboxed=True) == "allow"
    tools = any_tool or all(each in outer.tools or f"{each.partition('/')[0]}/*" in outer.tools for each in inner.tools)
    confined = _CONFINEMENT[inner.sandbox] >= min(_CONFINEMENT[outer.sandbox], _CONFINEMENT["auto"])
    reach = all(set(getattr(inner, name)) <= set(getattr(outer, name)) for name in (*Access.model_fields, "writable"))
    return decisions and commands and tools and confined and reach
