"""What the rules read of a step. Each reading is made once, on demand, from a bounded part of its text."""

import json
import posixpath
import re
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from sidecar.events import WRITING_KINDS, Step

READ_CHARS = 8192
_HASHED_CHARS = 1 << 17
# As much of a call's arguments as a record keeps.
_DEPTH = 13
_ITEMS = 1000
_REMEMBERED = 2048
_WORD = re.compile(r"\w+")
_COMMENTARY = frozenset({"description", "justification", "explanation"})
_SUBJECT = re.compile(  # the arguments that name a thing
    r"(?i:path|file|dir|cwd|ur[il]|quer|pattern|name|key|title|text|content|body|data|value|input|code)"
    r"|(?:^|(?<!request)_)ids?$|(?<!request)Ids?$"
)
_PLACES = re.compile(r"(?i:path|file|dir|folder|cwd)|^(?:command|cmd|title)$")  # the arguments that may hold paths
_PATH = re.compile(r"""(?<![^\s"'=])[\w.~@+-]*+/[\w./~@+-]*+(?![^\s"';|&)])""")
_REMARK = re.compile(r"""(?:^|\s)#[^\n"']*$""", re.MULTILINE)
_BARE_NUMBER = re.compile(r"(?<![^\s=])-?\d+(?:\.\d+)?(?![^\s;|])")
_SILENCE = re.compile(r"\s*(?:\([\w ]*(?:no (?:output|content)|empty)\)\s*)?", re.IGNORECASE)
_CANCELLED = re.compile(r"sibling tool call errored|cancelled: parallel tool call", re.IGNORECASE)
_VOLATILE = re.compile(
    r"\b(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?|\d\d?:\d\d:\d\d(?:[.,]\d+)?"  # times
    r"|\d++(?:\.\d++)? ?(?:ms|s|secs?|seconds?)\b"  # durations
    r"|0x[0-9a-fA-F]{6,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"  # addresses and ids
    r"|tmp[._]?\w{6,12}\b|pytest-\d+"  # temporary names
    r"|line(?<=sh: line) \d+:|(?:pid|PID)\W{1,2}\d+)"  # a long-lived shell's line count, process ids
)
_NUMBERS_AND_IDS = re.compile(r"(?:\b[a-f]{8}(?:-[a-f]{4})*-)?\w*\d[\w-]*")  # a UUID may begin with letters
_WAITS = re.compile(r"(?:^|[;&|]|\bdo\b)\s*(?:sleep|wait)\b")
_CHECKS = re.compile(r"test|spec|lint|check|build|compile|\b(?:make|mypy|ruff|tsc|tox|vet|clippy|git)\b")
_POLLING = re.compile(r"poll|wait|sleep|(?:bash|task|shell|terminal|process)_?output|write_stdin", re.IGNORECASE)
_WRITES = re.compile(
    r"(?<![\d&=<>-])>>? ?(?!/dev/|&)[\w./~\"'$]|\b(?:sed|perl) -\w*i\b|\b(?:tee|patch|apply_patch)\b"
    r"|\.write(?:_text|lines)?\("
)


def words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text[:READ_CHARS].lower()))


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """Jaccard's index."""
    if one or other:
        return len(one & other) / len(one | other)
    return 0.0


def _ends(text: str) -> str:
    if len(text) <= READ_CHARS:
        return text
    return text[: READ_CHARS // 2] + text[-READ_CHARS // 2 :]


def _fingerprint(text: str, masking: re.Pattern[str] | None = None) -> int:
    """With white space folded. Masking reaches the ends of a long text; its middle counts as it is."""
    half = READ_CHARS // 2
    if masking:
        ends = masking.sub("#", _ends(text))
    else:
        ends = _ends(text)
    middle = ""
    if len(text) > READ_CHARS:
        middle = text[half : min(len(text) - half, _HASHED_CHARS)]
    return hash((" ".join(ends.split()), middle))


def _plain(value: Any, depth: int = 0) -> str:
    """Arguments as text, with their keys sorted."""
    if isinstance(value, str):
        return value[:_HASHED_CHARS]
    if isinstance(value, dict) and depth < _DEPTH:
        return " ".join(f"{key}= {_plain(value[key], depth + 1)}" for key in sorted(value, key=str)[:_ITEMS])
    if isinstance(value, list | tuple) and depth < _DEPTH:
        return "[" + " , ".join(_plain(item, depth + 1) for item in value[:_ITEMS]) + "]"
    if isinstance(value, int | float | None):
        return json.dumps(value)
    return "…"


def _one_spelling(value: Any) -> Any:
    """With each path in its shortest form, so that `./.` and `src/..` are `.`."""
    if isinstance(value, list):
        return [_one_spelling(item) if isinstance(item, str) else item for item in value[:_ITEMS]]
    if isinstance(value, str) and len(value) <= READ_CHARS and "/" in value:
        return _PATH.sub(lambda path: posixpath.normpath(path[0]), value)
    return value


class Counts:
    """How often each thing has been seen, for the most recent things."""

    def __init__(self) -> None:
        self._counts: OrderedDict[Hashable, int] = OrderedDict()

    def add(self, key: Hashable) -> int:
        return self.add_each((key,))[0]

    def add_each(self, keys: Iterable[Hashable]) -> list[int]:
        counts = self._counts
        found = []
        for key in keys:
            count = counts.pop(key, 0) + 1
            counts[key] = count
            found.append(count)
            if len(counts) > _REMEMBERED:
                counts.popitem(False)
        return found

    def clear(self) -> None:
        self._counts.clear()


class Reading:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.tool = step.name or step.kind
        self.failed = step.status == "failed"
        self.reported = step.output is not None
        self.output = _ends(step.output or "")

    @cached_property
    def _input(self) -> Any:
        """With one spelling for each place. What is written to a file counts letter by letter."""
        given = self.step.input
        if not isinstance(given, dict) or self.writes:
            return given
        return {key: _one_spelling(value) if _PLACES.search(str(key)) else value for key, value in given.items()}

    @cached_property
    def arguments(self) -> str:
        """Without the agent's comment on a command, which it rewords each time."""
        given = self._input
        if isinstance(given, dict) and "command" in given:
            given = {key: value for key, value in given.items() if key not in _COMMENTARY}
        return _plain(given)

    @cached_property
    def command(self) -> str | None:
        given = self.step.input
        if self.step.kind != "execute" or not isinstance(given, dict):
            return None
        found = next((given[key] for key in ("command", "cmd", "title") if key in given), None)
        if isinstance(found, list):  # a shell's argv, whose script comes last
            found = str(found[-1]) if found else ""
        return None if found is None else _ends(str(found))

    @cached_property
    def call(self) -> int:
        return hash((self.tool, _fingerprint(self.arguments)))

    @cached_property
    def subject(self) -> int:
        """What the call is about: the arguments that name a thing, and a command without comments and counts.

        Where the answer is silence, a number may be all that tells two pieces of work apart, as in `kill 12`.
        """
        given = {}
        if isinstance(self._input, dict):
            given = self._input
        named = {key: value for key, value in given.items() if _SUBJECT.search(str(key))}
        if self.command:
            rest = _REMARK.sub("", _one_spelling(self.command))
        elif named:
            rest = ""
        else:
            rest = _ends(self.arguments)
        return hash(
            (self.tool, _fingerprint(_plain(named)), _fingerprint(rest, None if self.is_silent else _BARE_NUMBER))
        )

    @cached_property
    def is_silent(self) -> bool:
        return bool(_SILENCE.fullmatch(self.output))

    @cached_property
    def was_cancelled(self) -> bool:
        """It never ran, because another call of its batch failed."""
        return self.failed and bool(_CANCELLED.search(self.output[:100]))

    @cached_property
    def result(self) -> int:
        """With its numbers kept."""
        return hash((self.failed, self.reported, _fingerprint(self.step.output or "")))

    @cached_property
    def steady_result(self) -> int:
        """With times, addresses and temporary names masked."""
        return hash((self.failed, _fingerprint(self.step.output or "", _VOLATILE)))

    @cached_property
    def error(self) -> int:
        """With all ids and numbers masked."""
        return _fingerprint(self.output, _NUMBERS_AND_IDS)

    @cached_property
    def output_words(self) -> frozenset[str]:
        return words_of(self.step.output or "")

    @cached_property
    def argument_words(self) -> frozenset[str]:
        return words_of(self.arguments)

    @cached_property
    def writes(self) -> bool:
        return self.step.kind in WRITING_KINDS or bool(self.command and _WRITES.search(self.command))

    @cached_property
    def is_passing_check(self) -> bool:
        """A command that succeeds silently, or a test, build or lint that succeeds."""
        return bool(self.command and not self.failed and (self.is_silent or _CHECKS.search(self.command)))

    @cached_property
    def waits(self) -> bool:
        """A sleep, an empty command, or a look at something that runs in the background."""
        if self.command is not None:
            return not self.command.strip() or bool(_WAITS.search(self.command) or _POLLING.search(self.tool))
        action = None
        if isinstance(self.step.input, dict):
            action = self.step.input.get("action")
        return bool(_POLLING.search(f"{self.tool} {action}"[:200])) and self.tool != "sidecar.wait"
