"""A request for a child. `run`, `/delegate`, the `delegate` tool and the Python API take their options from here."""

import os
from typing import Annotated, Literal, NamedTuple, get_origin

from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, field_validator

from sidecar.base.settings import Settings, one_of
from sidecar.base.text import whole


class Flag(NamedTuple):
    """How a person types an option. A field's docstring is for a model."""

    value: str
    """What follows it, such as `REF`. A switch has nothing."""
    help: str = ""
    """With none, `run` does not offer it, or has a flag of that name with its own meaning."""
    name: str = ""
    """Where that is not the field's."""


def _as_list(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in items]


_Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class DelegateRequest(Settings):
    task: str
    """What to do and what to report back. It must stand alone: name the files, the goal and what you know already."""
    engine: str | None = None
    """Leave it out for the user's default, which prefers another vendor than yours."""
    policy: Annotated[str | None, Flag("NAME_OR_FILE", "What the child may do. [default: children.policy]")] = None
    """What the child may do. Take the least that the task needs."""
    model: Annotated[str | None, Flag("ID", "A model id of the engine.")] = None
    """A model id of that engine. Only when the user names one."""
    context: Annotated[Literal["fresh", "fork"], one_of("context", ("fresh", "fork")), Flag("", name="fork")] = "fresh"
    """`fork` shows the child this conversation so far, with your tool results, so that you need not retell it."""
    fork_turns: Annotated[NonNegativeInt | None, Flag("N")] = None
    """With `fork`: only the last N user messages and what followed."""
    diff: Annotated[str | None, Flag("REF", "Attach the changes since a git ref.")] = None
    """A git ref, such as HEAD or main. The changes since then are attached to the task, for a review."""
    worktree: Annotated[bool, Flag("", "Let it edit its own copy; `apply` brings the changes back.")] = False
    """Let the child edit its own copy of the project. Nothing changes for the user until you call `apply`."""
    add_dir: Annotated[_Words, Flag("FOLDER", "One more that it may work in.")] = ()
    """More folders that the child may work in. The user is asked first."""
    background: Annotated[bool, Flag("")] = False
    """Return at once, and let the child work on, also after your turn has ended."""
    timeout_s: Annotated[PositiveFloat | None, Flag("SECONDS", "[default: limits.timeout_s]", "timeout")] = None
    """Stop the child after this many seconds."""

    @property
    def forks(self) -> bool:
        return self.context == "fork" or bool(self.fork_turns and "context" not in self.model_fields_set)

    @field_validator("task")
    @classmethod
    def _says_something(cls, task: str) -> str:
        if not task.strip():
            raise ValueError("is empty; say what the child is to do")
        return whole(task)


class Option(NamedTuple):
    field: str
    flag: Flag
    repeats: bool


OPTIONS = {
    f"--{flag.name or name.replace('_', '-')}": Option(name, flag, get_origin(field.annotation) is tuple)
    for name, field in DelegateRequest.model_fields.items()
    for flag in field.metadata
    if isinstance(flag, Flag)
}
"""By the flag as it is typed."""
