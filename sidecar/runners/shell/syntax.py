"""The structure of a POSIX shell script, with the place of each part, so that a part can be edited."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_BLANKS = re.compile(r"(?:[ \t]|\\\n|#[^\n]*)*")
_OPERATOR = re.compile(r"&&|\|\||;;|\d?(?:<<|>>|>&|<&|>\||<>|>|<)|[;&|()\n]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_CLOSERS = {"(": ")", "{": "}", "if": "fi", "for": "done", "while": "done", "until": "done"}
_SEPARATORS = ("&&", "||", ";", "&", "\n")


class Unreadable(ValueError):
    """The script is malformed, or has a `case`, a function or a here-document."""


class Token(NamedTuple):
    text: str
    start: int
    end: int
    is_operator: bool = False

    @property
    def value(self) -> str:
        """The word without its quotes. Nothing in it is expanded."""
        try:
            return " ".join(shlex.split(self.text))
        except ValueError:
            return self.text


class Edit(NamedTuple):
    """Text that takes the place of a span of the script."""

    start: int
    end: int
    text: str


@dataclass
class Stage:
    """One command of a pipeline."""

    start: int
    end: int
    words: list[Token] = field(default_factory=list)
    opener: str = ""
    """The first word of a compound command, such as `(` or `if`."""
    body: list["Pipeline"] = field(default_factory=list)
    redirects: list[str] = field(default_factory=list)
    """Such as `2>&1` and `>log`."""

    @property
    def is_group(self) -> bool:
        return self.opener in ("(", "{")

    @property
    def diverts_output(self) -> bool:
        return any(">" in each and each not in ("2>&1", ">&2", "1>&2") for each in self.redirects)


@dataclass
class Pipeline:
    stages: list[Stage]
    is_negated: bool = False
    separator: str = ""
    """The operator that follows it."""


def is_assignment(word: str) -> bool:
    return _ASSIGNMENT.match(word) is not None


def parse(script: str) -> list[Pipeline]:
    """Raises Unreadable."""
    try:
        return _Parser(list(_tokens(script))).pipelines(None)
    except (IndexError, RecursionError):
        raise Unreadable from None


def all_pipelines(pipelines: list[Pipeline]) -> Iterator[Pipeline]:
    """The pipelines, with those in their groups."""
    for pipeline in pipelines:
        yield pipeline
        for stage in pipeline.stages:
            if stage.is_group:
                yield from all_pipelines(stage.body)


def edited(script: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order."""
    pieces = []
    position = 0
    for edit in sorted(edits, key=lambda each: (each.start, each.end)):
        pieces += [script[position : edit.start], edit.text]
        position = edit.end
    return "".join([*pieces, script[position:]])


def _tokens(script: str) -> Iterator[Token]:
    position = 0
    while True:
        blanks = _BLANKS.match(script, position)
        assert blanks
        start = blanks.end()
        if start == len(script):
            return
        if operator := _OPERATOR.match(script, start):
            position = operator.end()
        else:
            position = start
            while position < len(script) and script[position] not in " \t\n;&|()<>":
                position = _end_of_piece(script, position)
        yield Token(script[start:position], start, position, operator is not None)


def _end_of_piece(script: str, start: int, *, is_quoted: bool = False) -> int:
    """The end of the character, quotation or substitution at `start`. Raises IndexError if it is never closed."""
    first = script[start]
    if first == "\\":
        return min(start + 2, len(script))
    if first == "'" and not is_quoted:
        closer = "'"
    elif first in '"`':
        closer = first
    elif script.startswith("${", start):
        closer = "}"
    elif script.startswith("$(", start):
        return _end_of_piece(script, start + 1)
    elif first == "(" and not is_quoted:
        closer = ")"
    else:
        return start + 1
    position = start + 1
    while script[position] != closer:
        if closer == "'":
            position += 1
        else:
            position = _end_of_piece(script, position, is_quoted=closer != ")")
    return position + 1


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._index = 0

    @property
    def _next(self) -> str | None:
        if self._index < len(self._tokens):
            return self._tokens[self._index].text
        return None

    def _take(self) -> Token:
        self._index += 1
        return self._tokens[self._index - 1]

    def _skip(self, *texts: str) -> None:
        while self._next in texts:
            self._take()

    def pipelines(self, closer: str | None) -> list[Pipeline]:
        found: list[Pipeline] = []
        while True:
            self._skip("\n", "then", "else", "elif", "do")
            if self._next == closer:
                return found
            found.append(self._pipeline())

    def _pipeline(self) -> Pipeline:
        pipeline = Pipeline([], is_negated=self._next == "!")
        self._skip("!")
        pipeline.stages.append(self._stage())
        while self._next == "|":
            self._take()
            self._skip("\n")
            pipeline.stages.append(self._stage())
        if self._next in _SEPARATORS:
            pipeline.separator = self._take().text
        elif self._next == "(":
            raise Unreadable
        return pipeline

    def _stage(self) -> Stage:
        first = self._tokens[self._index]
        stage = Stage(first.start, first.start)
        if first.text == "case":
            raise Unreadable
        if first.text in _CLOSERS:
            stage.opener = self._take().text
            stage.body = self.pipelines(_CLOSERS[first.text])
            stage.end = self._take().end
        while self._next is not None:
            token = self._tokens[self._index]
            if token.is_operator and "<<" in token.text:
                raise Unreadable
            if token.is_operator and ("<" in token.text or ">" in token.text):
                stage.redirects.append(self._take().text + self._take().text)
            elif token.is_operator or stage.opener:
                break
            else:
                stage.words.append(self._take())
            stage.end = self._tokens[self._index - 1].end
        if stage.end == stage.start:
            raise Unreadable
        return stage
