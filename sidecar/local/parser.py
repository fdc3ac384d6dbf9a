"""From the text of a task to steps. Pure: nothing is done until all of it has been understood."""

import json
import re
from collections.abc import Callable, Iterator

from sidecar.local.rpc import Json
from sidecar.local.steps import USAGE, Call, Delegate, Read, Recall, Repeat, Run, Say, Search, Step, Write

# An apostrophe inside a word, or a quote that never closes, is an ordinary character.
# Atomic groups stand for `++`, which loses a last character in Debian 12's Python, 3.11.2.
_QUOTED = r"""(?<!\w)(?:"(?>(?:\\.|[^"\\])*)"|'(?>(?:[^']|'(?=\w))*)')"""
_PIECE = re.compile(_QUOTED, re.DOTALL)
_WHOLE = re.compile(rf"(?>(?:{_QUOTED})+)", re.DOTALL)
_WORD = re.compile(rf"(?>(?:{_QUOTED}|\S)+)", re.DOTALL)
_STATEMENT = re.compile(rf"(?>(?:{_QUOTED}|[^;\n])+)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"'}
_BULLET = re.compile(r"(?:[-*+•]|\d+[.)])\s+(?:\[[ xX]\]\s+)?")
_FENCE = re.compile(r"```\w*")
_MAX_NESTING = 16
_SWITCHES: dict[str, Json] = {
    "--fork": {"context": "fork"},
    "--worktree": {"worktree": True},
    "--background": {"background": True},
}
_OPTIONS = {"-e": "engine", "--engine": "engine", "--policy": "policy", "--timeout": "timeout_s"}


class NotSteps(Exception):
    """The task is not made of steps. The message is for the user."""

    def __init__(self, problem: str) -> None:
        usage = "\n".join(f"- `{line}`" for line in USAGE.values())
        super().__init__(
            f"{problem}\n\nI am the embedded engine and have no model, so I did nothing. "
            f"I follow these steps, one a line or separated by `;`:\n\n{usage}"
        )


class _BadStep(Exception):
    """Why one statement is not a step."""


def parse(task: str) -> list[Step]:
    """The steps of `task`, at least one; else raises `NotSteps`."""
    steps = []
    for line, statement in statements(re.sub(r"\r\n?", "\n", task.lstrip("\ufeff"))):
        if _FENCE.fullmatch(statement):
            continue
        bullet = _BULLET.match(statement)
        try:
            steps.append(_step(statement[bullet.end() :] if bullet else statement, depth=0))
        except _BadStep as reason:
            if len(statement) <= 120:
                shown = statement
            else:
                shown = statement[:120] + "…"
            raise NotSteps(f"I cannot follow line {line}, `{shown}`: {reason}.") from None
    if not steps:
        raise NotSteps("The task is empty.")
    return steps


def _verb(word: str) -> str:
    return word.lower().removesuffix(":")


def _step(statement: str, depth: int) -> Step:
    word, rest = first_word(statement)
    verb = _verb(word)
    if verb not in USAGE:
        raise _BadStep(f"`{word[:40]}` is not a step")
    step = _repeat(rest, depth) if verb == "repeat" else _PARSERS[verb](rest)
    if step is None:
        raise _BadStep(f"expected `{USAGE[verb]}`, with quotes around a path or search text that has spaces")
    return step


def _read(text: str) -> Read | None:
    path, rest = first_word(text)
    if unquote(path) and not rest:
        return Read(unquote(path))
    return None


def _search(text: str) -> Search | None:
    needle, rest = first_word(text)
    path, rest = first_word(rest)
    if unquote(needle) and not rest:
        return Search(unquote(needle), unquote(path) or ".")
    return None


def _write(text: str) -> Write | None:
    path, rest = first_word(text)
    if unquote(path) and rest:
        return Write(unquote(path), unescape(rest))
    return None


def _call(text: str) -> Call | None:
    tool, rest = first_word(text)
    try:
        arguments = json.loads(unquote(rest) or "{}", parse_constant=int)  # `int` refuses NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise _BadStep(f"the arguments are not JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise _BadStep("the arguments must be a JSON object")
    return Call(unquote(tool), arguments) if tool else None


def _delegate(text: str) -> Delegate | None:
    arguments: Json = {}
    while True:
        word, rest = first_word(text)
        flag, equals, value = word.partition("=")
        if word in _SWITCHES:
            arguments |= _SWITCHES[word]
        elif flag in _OPTIONS:
            if not equals:
                value, rest = first_word(rest)
            if flag == "--timeout":
                arguments[_OPTIONS[flag]] = _seconds(unquote(value))
            else:
                arguments[_OPTIONS[flag]] = unquote(value)
        elif word.startswith("-"):
            raise _BadStep(f"`delegate` has no option `{word[:40]}`")
        elif word and "engine" not in arguments and not is_quoted(word) and _verb(word) not in USAGE:
            arguments["engine"] = word
        else:
            break
        text = rest
    # The task is not parsed here: it may be prose for an engine that has a model.
    task = unquote(text)
    if not task.strip():
        return None
    return Delegate({"task": task, "engine": "local", **arguments})


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{0,9}\.?\d{1,9}s?", text) or not (seconds := float(text.removesuffix("s"))):
        raise _BadStep("`--timeout` takes a number of seconds above 0")
    return int(seconds) if seconds.is_integer() else seconds


def _repeat(text: str, depth: int) -> Repeat | None:
    if depth >= _MAX_NESTING:
        raise _BadStep("`repeat` is nested too deeply")
    times = None
    if count := re.match(r"(?:forever|(\d{1,12})(?:\s+times)?):?(?:\s+|$)", text, re.IGNORECASE):
        times = int(count[1]) if count[1] else None
        text = text[count.end() :]
    body = [_step(statement, depth + 1) for _, statement in statements(unquote(text))]
    if times == 0:
        raise _BadStep("`repeat` takes a number above 0")
    return Repeat(times, body) if body else None


_PARSERS: dict[str, Callable[[str], Step | None]] = {
    "read": _read,
    "search": _search,
    "write": _write,
    "run": lambda text: Run(unquote(text)) if unquote(text) else None,
    "say": lambda text: Say(unquote(text)) if text else None,
    "delegate": _delegate,
    "call": _call,
    "recall": lambda text: None if text else Recall(),
}


def statements(text: str) -> Iterator[tuple[int, str]]:
    """The parts between line breaks and semicolons outside quotes, each with its line number."""
    line = 1
    seen = 0
    for match in _STATEMENT.finditer(text):
        line += text.count("\n", seen, match.start())
        seen = match.start()
        if statement := match[0].strip():
            yield line, statement


def first_word(text: str) -> tuple[str, str]:
    """The first word, still in its quotes, and the rest."""
    match = _WORD.search(text)
    if match:
        return (match[0], text[match.end() :].strip())
    return "", ""


def is_quoted(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def unquote(text: str) -> str:
    """Take off quotes that enclose all of `text`, as a shell would. Other text is left as it is."""

    def inside(piece: re.Match[str]) -> str:
        body = piece[0][1:-1]
        if piece[0][0] == '"':
            return re.sub(r'\\(["\\])', r"\1", body)
        return body

    return _PIECE.sub(inside, text) if is_quoted(text) else text


def unescape(text: str) -> str:
    r"""Take off enclosing quotes, and read `\n`, `\t`, `\\` and `\"`."""
    if is_quoted(text):
        text = _PIECE.sub(lambda piece: piece[0][1:-1], text)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)
