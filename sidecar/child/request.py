"""A request for a child. `run`, `/delegate`, the `delegate` tool and the Python API take their options from here."""

import os
from collections.abc import Container
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from sidecar.base.settings import Settings, one_of
from sidecar.base.text import whole
from sidecar.permissions.patterns import matcher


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
    engines: _Words = ()
    """Several, each for one attempt at the same task; `NAME:MODEL` gives one its model."""
    policy: Annotated[str | None, Flag("NAME_OR_FILE", "What the child may do. [default: children.policy]")] = None
    """What the child may do. Take the least that the task needs."""
    model: Annotated[str | None, Flag("ID", "A model id of the engine.")] = None
    """A model id of that engine. Only when the user names one."""
    context: Annotated[Literal["fresh", "fork"], one_of("context", ("fresh", "fork")), Flag("", name="fork")] = "fresh"
    """`fork` shows the child this conversation so far, with your tool results, so that you need not retell it."""
    fork_turns: Annotated[NonNegativeInt | None, Flag("N")] = None
    """With `fork`: only the last N user messages and what followed."""
    diff: Annotated[str | None, Flag("REF", "Attach the changes since a git ref, or those of an attempt.")] = None
    """A git ref, such as main, or a child's id. The changes since then, or that child's, are attached for a review."""
    worktree: Annotated[bool, Flag("", "Let it edit its own copy; `apply` brings the changes back.")] = False
    """Let the child edit its own copy of the project. Nothing changes for the user until you call `apply`."""
    add_dir: Annotated[_Words, Flag("FOLDER", "One more that it may work in.")] = ()
    """More folders that the child may work in. The user is asked first."""
    check: Annotated[
        str | None, Flag("COMMAND", "Run this when it is done, such as `pytest -q`. [default: children.check]")
    ] = None
    """A shell command, such as the tests, that the sidecar runs on the child's work. A failure goes back to it."""
    retries: Annotated[NonNegativeInt | None, Flag("N", "After a failed check. [default: children.check_retries]")] = (
        None
    )
    """How often a failed check goes back."""
    protect: Annotated[_Words, Flag("GLOB", "Files that the check sees unchanged, and `apply` leaves alone.")] = ()
    """Globs for files whose changes neither the check nor `apply` takes."""
    tries: Annotated[Annotated[int, Field(gt=0, le=1000)], Flag("N", "Attempts for each engine.")] = 1
    """Attempts for each engine. With `worktree` and `check`, several attempts come back as one result, ranked."""
    first: Annotated[bool, Flag("", "Stop the others once one passes with the tests untouched.")] = False
    """Stop the other attempts once one has passed."""
    apply: Annotated[bool, Flag("", "Apply the best attempt, if it passed with the tests untouched.")] = False
    """Apply the best attempt, if it passed with the tests untouched."""
    from_: Annotated[str | None, Flag("ID", "Start a worktree from an earlier attempt's files.")] = None
    """Start a worktree from the files of this child."""
    background: Annotated[bool, Flag("")] = False
    """Return at once, and let the child work on, also after your turn has ended."""
    timeout_s: Annotated[PositiveFloat | None, Flag("SECONDS", "[default: limits.timeout_s]", "timeout")] = None
    """Stop the child after this many seconds."""

    @property
    def forks(self) -> bool:
        return self.context == "fork" or bool(self.fork_turns and "context" not in self.model_fields_set)

    def attempts(self, known: Container[str]) -> list["DelegateRequest"]:
        """One for each engine and try. `known` are the engines' names, which may have a colon of their own."""
        found = []
        for each in [*([self.engine] if self.engine else []), *self.engines] or [""]:
            engine, _, model = (each, "", "") if each in known else each.partition(":")
            alone = {"engine": engine or None, "engines": (), "model": model or self.model, "tries": 1}
            found.append(self.model_copy(update=alone))
        return found * self.tries

    @model_validator(mode="before")
    @classmethod
    def _from_is_a_keyword(cls, data: Any) -> Any:
        given = (
            {"from_" if key == "from" else key: value for key, value in data.items()}
            if isinstance(data, dict)
            else data
        )
        return given | {"worktree": True} if isinstance(given, dict) and given.get("from_") else given

    @field_validator("protect")
    @classmethod
    def _are_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        matcher(patterns)
        return patterns

    @field_validator("check")
    @classmethod
    def _is_a_command(cls, check: str | None) -> str | None:
        if check and "\0" in check:
            raise ValueError("holds a NUL character")
        return check and whole(check).replace("\xa0", " ").strip()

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
    f"--{flag.name or name.strip('_').replace('_', '-')}": Option(name, flag, get_origin(field.annotation) is tuple)
    for name, field in DelegateRequest.model_fields.items()
    for flag in field.metadata
    if isinstance(flag, Flag)
}
"""By the flag as it is typed."""
