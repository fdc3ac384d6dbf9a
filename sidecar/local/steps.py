"""The steps that the engine can carry out."""

from typing import NamedTuple

from sidecar.local.rpc import Json

USAGE = {
    "read": "read PATH",
    "search": "search TEXT [PATH]",
    "write": "write PATH TEXT",
    "run": "run COMMAND",
    "say": "say TEXT",
    "delegate": "delegate [ENGINE] [--policy P] [--fork] [--worktree] [--background] [--timeout S] TASK",
    "call": "call TOOL [JSON]",
    "recall": "recall",
    "repeat": "repeat [N|forever] STEP",
}


class Read(NamedTuple):
    path: str


class Search(NamedTuple):
    text: str
    path: str


class Write(NamedTuple):
    path: str
    text: str


class Run(NamedTuple):
    command: str


class Delegate(NamedTuple):
    arguments: Json
    """As the MCP tool `delegate` takes them."""


class Call(NamedTuple):
    tool: str
    arguments: Json


class Say(NamedTuple):
    text: str


class Recall(NamedTuple):
    pass


class Repeat(NamedTuple):
    times: int | None
    """None is for ever."""
    body: "list[Step]"


ToolStep = Read | Search | Write | Run | Delegate | Call
Step = ToolStep | Say | Recall | Repeat


class StepFailed(Exception):
    """A step could not be done. The message says why, and the engine carries on."""
