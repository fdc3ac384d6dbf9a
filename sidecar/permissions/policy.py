"""A policy: a decision for each tool kind."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from sidecar.base.settings import Settings, one_of
from sidecar.events import TOOL_KINDS, WRITING_KINDS, ToolKind
from sidecar.permissions.commands import as_prefix
from sidecar.permissions.hosts import as_host_pattern

Decision = Literal["allow", "ask", "reject"]
SandboxMode = Literal["auto", "required", "off"]
STRICTNESS: dict[Decision, int] = {"allow": 0, "ask": 1, "reject": 2}
PASSTHROUGH = "passthrough"


def _no_kind_twice(table: Any) -> Any:
    kinds = [str(kind).strip().lower() for kind in table] if isinstance(table, dict) else []
    if twice := next((kind for kind in kinds if kinds.count(kind) > 1), None):
        raise ValueError(f"duplicate key {twice!r}, in two spellings; keep one")
    return table


_Decision = Annotated[Decision, one_of("decision", get_args(Decision), deny="reject")]
_Table = Annotated[dict[Annotated[ToolKind, one_of("kind", TOOL_KINDS)], _Decision], BeforeValidator(_no_kind_twice)]
Hosts = tuple[Annotated[str, AfterValidator(as_host_pattern)], ...]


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
    sandbox: Annotated[SandboxMode, one_of("sandbox mode", get_args(SandboxMode))] = "auto"
    hosts: Hosts = ()
    """Hosts that the sandbox lets the agent reach: `example.org`, `*.example.org`, `localhost:8080`."""

    def decide(self, kind: str | None, *, sandboxed: bool = False) -> Decision:
        return self._table(sandboxed).get(kind, self.default)

    def matched_by(self, kind: str | None, *, sandboxed: bool = False) -> Literal["kind", "default"]:
        return "kind" if kind in self._table(sandboxed) else "default"

    def _table(self, sandboxed: bool) -> dict[Any, Decision]:
        return self.by_kind | self.when_sandboxed if sandboxed else self.by_kind


def can_allow(policy: Policy, *kinds: ToolKind, sandboxed: bool) -> bool:
    """Whether a call of one of these kinds can go ahead, if only with the user's yes."""
    by_command = "execute" in kinds and bool(policy.commands)
    return by_command or any(policy.decide(kind, sandboxed=sandboxed) != "reject" for kind in kinds)


def can_write(policy: Policy, *, sandboxed: bool) -> bool:
    return can_allow(policy, *WRITING_KINDS, sandboxed=sandboxed)


def extended(base: Policy, over: Policy) -> Policy:
    """`base`, changed by what `over` sets. A kind that `over` decides loses the exception it had in `base`."""
    fields = {name: getattr(over, name) for name in over.model_fields_set}
    kept = {kind: decision for kind, decision in base.when_sandboxed.items() if kind not in over.by_kind}
    tables = {"by_kind": base.by_kind | over.by_kind, "when_sandboxed": kept | over.when_sandboxed}
    return base.model_copy(update=fields | tables | {"extends": None})


def within(inner: Policy, outer: Policy) -> bool:
    """Whether `inner` grants nothing that `outer` does not."""
    decisions = all(
        STRICTNESS[inner.decide(kind, sandboxed=sandboxed)] >= STRICTNESS[outer.decide(kind, sandboxed=sandboxed)]
        for kind in (*TOOL_KINDS, None)
        for sandboxed in (False, True)
    )
    any_command = outer.decide("execute") == outer.decide("execute", sandboxed=True) == "allow"
    commands = any_command or all(
        any(prefix[: len(known)] == known for known in outer.commands) for prefix in inner.commands
    )
    confined = inner.sandbox != "off" or outer.sandbox == "off"
    return decisions and commands and confined and set(inner.hosts) <= set(outer.hosts)
