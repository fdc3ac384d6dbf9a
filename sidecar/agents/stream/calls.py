"""One tool call, merged from its updates and read in its engine's dialect. No I/O."""

import math
import re
import zlib
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sidecar.base.jsonio import Json, as_object, as_objects, as_text, dig, encode, merged
from sidecar.base.text import clip, whole
from sidecar.config.engine import Dialect
from sidecar.events import TOOL_KINDS, WRITING_KINDS, CallStatus, ToolKind
from sidecar.history.entries import CallFinished
from sidecar.permissions.commands import command_line
from sidecar.permissions.judge import Action, known_kind

SERVER_NAME = "sidecar"
OWN_TOOLS = frozenset({"delegate", "wait", "send", "children", "result", "stop", "apply", "undo", "discard"})
KEPT_CHARS = 64_000
"""How much of a call's output, or of one of its arguments, is recorded."""
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filepath", "notebook_path", "cwd")
_PLANNING = re.compile(r"todo|(?<![a-z])plan\b", re.IGNORECASE)
_MERGED = ("name", "title", "kind", "status", "content", "rawInput", "rawOutput")


def marked(update: Json, marks: Json) -> bool:
    return any(dig(update, path) == value for path, value in marks.items())


def subagent_in(update: Json, dialect: Dialect) -> str | None:
    if not dialect.subagent:
        return None
    return whole(as_text(dig(update, dialect.subagent))[:200]) or None


@dataclass
class Call:
    id: str
    """In events and the record. It is the agent's own, unless the agent has used that before."""
    key: str
    """What the agent calls it."""
    dialect: Dialect
    fields: Json = field(default_factory=dict)
    """The latest value of each field, and under `first` the call's first title and kind."""
    kinds: dict[str, None] = field(default_factory=dict)
    paths: dict[str, None] = field(default_factory=dict)
    streamed: str | None = None
    approved: Action | None = None
    """The call as it stood when it was approved. What later updates add is not approved with it."""
    bridged: set[str] = field(default_factory=set)
    """The kinds of work that it was allowed to do through the tool bridge."""
    refusal: str | None = None
    subagent: str | None = None
    announced: bool = False
    asked_as: str | None = None
    """The id in the agent's permission request, which some agents make up for the occasion."""

    def merge(self, update: Json) -> None:
        """An omitted or null field stays as it was. Kinds and locations add up."""
        self.fields.setdefault("first", {"title": update.get("title"), "kind": update.get("kind")})
        self.fields.update({name: update[name] for name in _MERGED if update.get(name) is not None})
        if meta := as_object(update.get("_meta")):
            self.fields["_meta"] = merged(self.fields.get("_meta", {}), meta)
        self.subagent = self.subagent or subagent_in(update, self.dialect)
        if update.get("kind") is not None:
            self.kinds[update["kind"] if update["kind"] in TOOL_KINDS else "unknown"] = None
        places = as_objects(update.get("locations")) + _diffs(update.get("content"))
        self.paths.update((path, None) for place in places if (path := as_text(place.get("path"))))
        for path in self.dialect.output_delta:
            if delta := as_text(dig(update, path)):
                text = (self.streamed or "") + delta
                half = KEPT_CHARS // 2
                if len(text) <= KEPT_CHARS:
                    self.streamed = text
                else:
                    self.streamed = text[:half] + text[-half:]

    def mcp_target(self) -> tuple[str, str] | None:
        """The server and tool, by marks that the engine sets and its model cannot."""
        for mark in self.dialect.mcp_calls:
            values = [as_text(dig(self.fields, path)) for path in mark.fields]
            if all(values) and all(dig(self.fields, path) == value for path, value in mark.when.items()):
                named = {}
                if found := re.fullmatch(mark.pattern, " ".join(values)):
                    named = found.groupdict()
                if named.get("server") and named.get("tool"):
                    return named["server"], named["tool"]
        return None

    @property
    def own_tool(self) -> str | None:
        target = self.mcp_target()
        if target and target[0] == SERVER_NAME and target[1] in OWN_TOOLS:
            return target[1]
        return None

    @property
    def kind(self) -> ToolKind:
        """The kind to report: the first one given, unless a later one writes."""
        kinds = [known_kind(kind) for kind in self.action().kinds]
        return next((kind for kind in kinds if kind in WRITING_KINDS), kinds[0] if kinds else "other")

    @property
    def name(self) -> str:
        target = self.mcp_target()
        return whole(".".join(target) if target else as_text(self.fields.get("name")))[:200] or self.kind

    @property
    def command(self) -> str | None:
        titled = self.dialect.command_in_title and self.kind == "execute"
        return command_line(self.fields.get("rawInput")) or (self.title if titled else None)

    @property
    def is_bookkeeping(self) -> bool:
        """It keeps the agent's plan or to-do list."""
        return self.kind == "think" or (self.kind == "other" and bool(_PLANNING.search(f"{self.name} {self.title}")))

    def is_like(self, other: "Call") -> bool:
        """Whether both name the same work."""
        mine, theirs = ((each.kind, set(each.action().paths), each.command) for each in (self, other))
        return mine == theirs and any(mine[1:])

    @property
    def sought(self) -> str:
        """What a search or a fetch is after."""
        arguments = as_object(self.fields.get("rawInput"))
        return as_text(arguments.get("pattern") or arguments.get("query") or arguments.get("url"))

    @property
    def title(self) -> str:
        return as_text(self.fields.get("title"))

    @property
    def diffs(self) -> list[Json]:
        return [
            {name: as_text(diff.get(name)) for name in ("path", "oldText", "newText")}
            for diff in _diffs(self.fields.get("content"))
        ]

    def action(self) -> Action:
        raw_input = self.fields.get("rawInput")
        if target := self.mcp_target():
            return Action(("other",), tuple(self.paths), raw_input, tool="/".join(target))
        named = []
        if "fetch" not in self.kinds:
            named = [as_text(as_object(raw_input).get(key)) for key in _PATH_ARGUMENTS]
        return Action(tuple(self.kinds), tuple(dict.fromkeys([*self.paths, *filter(None, named)])), raw_input)

    def exit_code(self) -> int | None:
        codes = (dig(self.fields, path) for path in self.dialect.exit_code)
        code = next((code for code in codes if type(code) is int), None)
        if code is None and (report := self._report()):
            digits = (report["code"] or "")[:10]
            if digits.isdecimal():
                return int(digits)
            return None if report["failed"] else 0
        return code

    def _report(self) -> dict[str, str | None] | None:
        """The parts of a command's text, for an engine that says only there how the command ended."""
        failed = self.fields.get("status") == "failed"
        patterns = self.dialect.command_reports + (self.dialect.failure_reports if failed else ())
        if patterns and self.kind == "execute" and (text := self._text()):
            for pattern in patterns:
                if found := re.fullmatch(pattern, text):
                    return {"output": text, "code": None, "failed": None} | found.groupdict()
        return None

    def output(self) -> str | None:
        if report := self._report():
            return report["output"] or ""
        if (text := self._text()) is not None:
            return text
        if self.exit_code() is not None:
            return ""
        raw = self.fields.get("rawOutput")
        return encode(raw).decode() if raw else None

    def _text(self) -> str | None:
        if self.streamed is not None:
            return self.streamed
        for path in self.dialect.output:
            value = dig(self.fields, path)
            text = value if isinstance(value, str) else _texts(as_objects(value))
            if text:
                return text
        return _texts([as_object(item.get("content")) for item in as_objects(self.fields.get("content"))]) or None

    def finished(self, status: CallStatus, *, reported: bool) -> CallFinished:
        """`reported` when the status is the engine's own word, not ours for a call that was cut short."""
        code = self.exit_code() if reported else None
        if code is not None:
            status = "failed" if code else "completed"
        elif reported and self._report():
            status = "failed"
        output = self.output() if reported else self.streamed
        if self.refusal:
            output = f"Refused: {self.refusal}"
        return CallFinished(
            call_id=self.id,
            tool_kind=self.kind,
            status=status,
            name=self.name,
            title=_kept(self.title[:2000]),
            input=_kept(self.fields.get("rawInput")),
            output=_kept(output),
            paths=_kept(list(self.paths)),
            diffs=_kept(self.diffs),
            own_tool=self.own_tool,
            exit_code=code,
            subagent=self.subagent,
        )


def _diffs(content: Any) -> list[Json]:
    return [item for item in as_objects(content) if item.get("type") == "diff"]


def _texts(blocks: list[Json]) -> str:
    return "\n".join(text for block in blocks if (text := as_text(block.get("text"))))


def _kept(value: Any, depth: int = 0) -> Any:
    """A JSON value cut down to what a record should hold."""
    if isinstance(value, str):
        if len(value) <= KEPT_CHARS:
            return whole(value)
        # The checksum keeps two edits in the middle of one large file apart.
        return whole(f"{clip(value, KEPT_CHARS)}\n[crc {zlib.crc32(value.encode(errors='replace')):08x}]")
    if isinstance(value, dict | list) and depth > 12:
        return "…"
    if isinstance(value, dict):
        return {whole(key): _kept(item, depth + 1) for key, item in islice(value.items(), 1000)}
    if isinstance(value, list):
        return [_kept(item, depth + 1) for item in value[:1000]]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
