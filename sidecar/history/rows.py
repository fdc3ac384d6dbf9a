"""The ledger's sessions, jobs and records. Plain dataclasses, so that listing them needs no heavy import."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Write = tuple[str, Sequence[Any]]
"""A statement and its values."""
SessionKind = Literal["editor", "run", "mcp", "api"]
JobState = Literal["waiting", "running", "ranking", "applying", "done"]
Delivery = Literal["none", "waiting", "offered", "delivered"]


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass
class SessionRow:
    kind: SessionKind
    cwd: str
    id: str = field(default_factory=new_id)
    title: str | None = None
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    settings: dict[str, Any] = field(default_factory=dict)
    """What the user chose in the editor: the lead's mode and options, the children's policy."""


@dataclass
class JobRow:
    """One request."""

    session_id: str
    caller: str
    task: str
    id: str = field(default_factory=new_id)
    name: str | None = None
    created: float = field(default_factory=time.time)
    state: JobState = "waiting"
    """Any but `done` is true only while its session's lock is held."""
    attempts: list[str] = field(default_factory=list)
    """The ids of its children. Once they are ranked, the best comes first."""
    is_ranked: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def best(self) -> str | None:
        """The attempt that the job's id stands for."""
        if len(self.attempts) == 1 or (self.is_ranked and self.attempts):
            return self.attempts[0]
        return None


@dataclass
class RecordRow:
    session_id: str
    child_id: str
    engine: str
    policy: str
    id: str = field(default_factory=new_id)
    created: float = field(default_factory=time.time)
    model: str | None = None
    task: str | None = None
    native_id: str | None = None
    """The engine's own id of the session, once the engine holds the history."""
    source: dict[str, Any] | None = None
    """For a fork: `recordId`, `seq` and `model` of what it started from."""
    terms: dict[str, Any] = field(default_factory=dict)
    """What it takes to resume a child: its whole policy, time limit and so on."""
    outcome: dict[str, Any] | None = None
    """None while a turn runs. "Running" is never stored: only a held lock can say that."""
    delivery: Delivery = "none"
    worktree: dict[str, Any] | None = None

    def as_source(self, seq: int) -> dict[str, Any]:
        """The `source` of a record that starts from this one's entries up to `seq`."""
        return {"recordId": self.id, "seq": seq, "model": self.model}
