"""A request for a child. `run`, `/delegate`, the `delegate` tool and the Python API take their options from here."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PrivateAttr,
    field_validator,
    model_validator,
)

from sidecar.base.jsonio import Json
from sidecar.base.settings import Settings, one_of
from sidecar.base.text import whole
from sidecar.brief.brief import Brief
from sidecar.permissions.patterns import matcher

NAME = r"\w[\w.-]{0,63}"
DIFF_TASK = "Do your work on the attached changes."
"""For a person who names a role and a diff, and no task."""


class Flag(NamedTuple):
    """How a person types an option. A field's docstring is for a model."""

    value: str
    """What follows it, such as `REF`. A switch has nothing."""
    help: str = ""
    """With none, `run` does not offer it, or has a flag of that name with its own meaning."""
    name: str = ""
    """Where that is not the field's."""


def _as_list(value: object) -> object:
    if value is None or value == "":
        return []
    items = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in items]


_Words = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


def _as_schema(value: object) -> object:
    if not isinstance(value, dict | str | os.PathLike | None):
        raise ValueError("should be a JSON Schema, as an object")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _as_plan(value: object) -> object:
    if not isinstance(value, dict | str | os.PathLike | None):
        raise ValueError("should be an object with `tasks`")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@dataclass(frozen=True)
class InPlan:
    """What makes a request a task of a plan, for all of which the user has been asked already."""

    name: str
    digest: str
    """Of all that its result depends on."""
    reviews: str | None = None
    """The plan's worktree, if it is to be given the diff."""
    attached_freely: tuple[str, ...] = ()
    """The files beyond the fence to which the user has said yes."""


@dataclass(frozen=True)
class Implied:
    """What comes with a request without being an option, so that no agent can supply it."""

    brief: Brief = field(default_factory=Brief)
    options: frozenset[str] = frozenset()
    """The fields that its role has filled in."""
    reads_only: bool = False
    content: tuple[Json, ...] = ()
    """What the user has attached in the editor."""
    files: tuple[tuple[str, str], ...] = ()
    """Names and texts to put into its worktree."""
    in_plan: InPlan | None = None
    says_yes: bool = False
    """The user has said yes in advance to what its plan asks for."""


class DelegateRequest(Settings):
    task: str = ""
    """What to do and report. It must stand alone."""
    name: Annotated[str | None, Flag("NAME", "A name for the job, which works wherever its id does.")] = None
    """Works as its id."""
    role: Annotated[str | None, Flag("NAME", "A named prompt and defaults; `acp-sidecar roles` lists them.")] = None
    """A named prompt and defaults."""
    engine: str | None = None
    """Default: the user's choice."""
    engines: _Words = ()
    """One attempt on each NAME[:MODEL]."""
    policy: Annotated[str | None, Flag("NAME_OR_FILE", "What the child may do. [default: children.policy]")] = None
    """Take the least that will do."""
    model: Annotated[str | None, Flag("ID", "A model id of the engine.")] = None
    """Only if the user names one."""
    effort: Annotated[str | None, Flag("LEVEL", "The engine's reasoning effort, such as low or high.")] = None
    """Of reasoning: low, medium, high."""
    context: Annotated[Literal["fresh", "fork"], one_of("context", ("fresh", "fork")), Flag("", name="fork")] = "fresh"
    """fork shows it this conversation."""
    fork_turns: Annotated[NonNegativeInt | None, Flag("N")] = None
    """Fork only the last N."""
    diff: Annotated[_Words, Flag("REF", "Attach the changes since a git ref, or those of an attempt.")] = ()
    """Attach changes since git refs (HEAD: uncommitted), or of child ids."""
    attach: Annotated[_Words, Flag("FILE", "An image or another file to go with the task.")] = ()
    """Paths of images or files."""
    schema_: Annotated[
        Json | str | None, BeforeValidator(_as_schema), Flag("FILE", "Answer with JSON that fits this JSON Schema.")
    ] = None
    """JSON Schema for the answer, returned as `data`."""
    worktree: Annotated[bool, Flag("", "Let it edit its own copy; `apply` brings the changes back.")] = False
    """It edits its own copy, which `apply` merges."""
    add_dir: Annotated[_Words, Flag("FOLDER", "One more that it may work in.")] = ()
    """More folders; asks the user."""
    mcp: Annotated[_Words, Flag("NAME", "Give it this MCP server of mcp_servers.")] = ()
    """MCP servers; asks the user."""
    check: Annotated[
        str | None, Flag("COMMAND", "Run this when it is done, such as `pytest -q`. [default: children.check]")
    ] = None
    """Shell command, such as the tests, run on its work."""
    retries: Annotated[NonNegativeInt | None, Flag("N", "Of a check or schema. [default: children.check_retries]")] = (
        None
    )
    """After a failed check or schema."""
    no_worse: Annotated[
        bool | None, Flag("", "Tests that failed before may still fail. [default: children.no_worse]")
    ] = None
    """Old failures may stay."""
    protect: Annotated[_Words, Flag("GLOB", "Files that the check sees unchanged, and `apply` leaves alone.")] = ()
    """Globs whose changes are ignored."""
    tries: Annotated[Annotated[int, Field(gt=0, le=1000)], Flag("N", "Attempts for each engine.")] = 1
    """Attempts per engine."""
    judge: Annotated[str | None, Flag("ENGINE", "Have it rank the attempts that the tests leave level.")] = None
    """Engine that breaks ties."""
    first: Annotated[bool, Flag("", "Stop the others once there is one that --apply would take.")] = False
    """Stop at the first that passes."""
    apply: Annotated[bool, Flag("", "Apply the best attempt, if it passed and changed no test.")] = False
    """Apply the best, if it passed."""
    branch: Annotated[str | None, Flag("NAME", "As --apply, but to a new branch, with no change to your files.")] = None
    """Apply to this new branch."""
    plan: Annotated[
        Json | str | None, BeforeValidator(_as_plan), Flag("FILE", "Run the tasks of this YAML or JSON file.")
    ] = None
    """In place of task: {tasks: {NAME: {task, needs: [NAME], any option}}}. `check` runs on each and on the whole,
    `apply` at the end."""
    detach: Annotated[bool, Flag("", "Print the job's id and return. `wait` attaches to it.")] = False
    from_: Annotated[str | None, Flag("ID", "Start a worktree from an earlier attempt's files.")] = None
    """Start from this child's files."""
    on: Annotated[str | None, Flag("NAME", "Run it in one of your `environments`, in a worktree.")] = None
    """Another machine, if the user names one."""
    background: Annotated[bool, Flag("")] = False
    """Return at once."""
    queue: Annotated[bool, Flag("")] = False
    """Wait for a free slot."""
    timeout_s: Annotated[PositiveFloat | None, Flag("SECONDS", "[default: limits.timeout_s]", "timeout")] = None
    _implied: Implied = PrivateAttr(default_factory=Implied)

    @property
    def implied(self) -> Implied:
        return self._implied

    def implying(self, **parts: Any) -> "DelegateRequest":
        copy = self.model_copy()
        copy._implied = replace(self._implied, **parts)
        return copy

    @property
    def forks(self) -> bool:
        return self.context == "fork" or bool(self.fork_turns and "context" not in self.model_fields_set)

    def attempts(self, known: Container[str]) -> list["DelegateRequest"]:
        """One for each engine and try. `known` are the engines' names, which may have a colon of their own."""
        if self.plan is not None:
            return [self]
        found = []
        named = list(self.engines)
        if self.engine:
            named.insert(0, self.engine)
        for each in named or [""]:
            if each in known:
                engine = each
                model = ""
            else:
                engine, _, model = each.partition(":")
            alone = {"engine": engine or None, "engines": (), "model": model or self.model, "tries": 1}
            found.append(self.model_copy(update=alone))
        return found * self.tries

    @model_validator(mode="before")
    @classmethod
    def _python_has_these_names(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = dict(data)
        for key in ("from", "schema"):
            if key in given and given.get(f"{key}_") is not None:
                raise ValueError(f"{key} is given twice, also as {key}_; keep one of them")
            if key in given:
                given[f"{key}_"] = given.pop(key)
        if given.get("from_") or given.get("on"):
            given["worktree"] = True
        if given.get("branch"):
            given["apply"] = True
        if given.get("plan") is not None and not given.get("task"):
            given.pop("task", None)
        elif "task" not in given:
            raise ValueError("task: is missing or empty; say what the child is to do")
        return given

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and (not re.fullmatch(NAME, name) or re.fullmatch(r"[0-9a-f]{6,}|[\d.]+", name)):
            raise ValueError(
                "should be one word of up to 64 letters, digits, dots and dashes that is no id, as fix-login"
            )
        return name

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
