"""Matching a call's command against a policy's argv prefixes. On any doubt there is no match."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

# Refused even inside quotes: engines use different shells, and these do not all quote alike.
_SHELL_SYNTAX = re.compile(r"[;&|<>()$`\\\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_SHELLS = {"sh", "bash", "zsh", "dash", "cmd", "cmd.exe"}


def as_prefix(value: Any) -> Any:
    """A prefix as written in a policy: a list of words, or one string of them."""
    words = shlex.split(value) if isinstance(value, str) else value
    if isinstance(words, list | tuple) and not (words and all(words)):
        raise ValueError('an empty prefix would allow every command; write one like ["git", "diff"]')
    return words


def command_line(raw_input: Any) -> str | None:
    """The command that a call's `rawInput` holds, as a shell would be given it."""
    if not isinstance(raw_input, dict):
        return None
    command = raw_input.get("command", raw_input.get("cmd"))
    args = raw_input.get("args") or []
    if not _is_words(args):
        return None
    if isinstance(command, str):
        return f"{command} {shlex.join(args)}" if args else command
    if command and _is_words(command):
        return shlex.join([*command, *args])
    return None


def script_of(argv: list[str]) -> str:
    """What an argv amounts to: the script of `sh -c SCRIPT`, else its words."""
    wrapped = len(argv) == 3 and argv[1] in ("-c", "-lc", "/c")
    if wrapped and argv[0].removeprefix("/usr").removeprefix("/bin/") in _SHELLS:
        return argv[2]
    return shlex.join(argv)


def matches(prefixes: Iterable[tuple[str, ...]], raw_input: Any) -> bool:
    line = command_line(raw_input)
    if not line or _SHELL_SYNTAX.search(line) or raw_input.get("env"):  # PATH or LD_PRELOAD would change what runs
        return False
    if "cmd" in raw_input and raw_input.get("command", raw_input["cmd"]) != raw_input["cmd"]:  # which one runs?
        return False
    try:
        argv = tuple(shlex.split(line))
    except ValueError:
        return False
    return any(argv[: len(prefix)] == prefix for prefix in prefixes)


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)
