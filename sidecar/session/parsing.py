"""What follows a slash command. No I/O."""

import re
from collections.abc import Mapping
from typing import Any

from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json
from sidecar.brief.request import DIFF_TASK, OPTIONS, DelegateRequest
from sidecar.config.reading import validated


def _next_word(text: str) -> tuple[str, str]:
    word, rest, *_ = [*text.split(None, 1), "", ""]
    return word, rest


def _next_value(text: str) -> tuple[str, str]:
    """As `_next_word`, but one in quotes may have spaces."""
    found = re.match(r"""\s*["'“]([^"'”]+)["'”](?:\s+|$)""", text)
    if found:
        return found[1], text[found.end() :]
    return _next_word(text)


def _with_hyphens(word: str) -> str:
    """Editors turn two of them into a dash."""
    return re.sub("^[—–]", "--", word)


def _given_twice(flag: str) -> ConfigError:
    return ConfigError(f"{flag} is given twice, and takes one value; keep one of them")


def words_and_flags(text: str, flags: Mapping[str, bool], *, until: int | None = None) -> tuple[list[str], Json, str]:
    """`flags` says of each whether it takes a value. After `until` words and their flags, the rest is left as typed."""
    words: list[str] = []
    given: Json = {}
    while text.strip():
        word, rest = _next_value(text)
        name, equals, _ = _with_hyphens(word).partition("=")
        name = "--message" if name == "-m" and "--message" in flags else name
        field = name.removeprefix("--").replace("-", "_")
        if name not in flags and len(words) == until:
            break
        if name not in flags and name.startswith("--"):
            raise ConfigError(unknown("flag", name, flags))
        if name not in flags:
            words.append(word)
        elif not flags[name]:
            given[field] = True
        elif field in given:
            raise _given_twice(name)
        else:
            given[field], rest = _next_value(text.partition("=")[2] if equals else rest)
        text = rest
    return words, given, text.strip()


def parse_delegate(text: str, engines: list[str]) -> DelegateRequest:
    """Engines and flags come first; the task is the rest, as typed."""
    fields: dict[str, Any] = {}
    names: list[str] = []
    engines_may_follow = True
    while True:
        word, rest = _next_word(text)
        flag, equals, _ = _with_hyphens(word).partition("=")
        parts = [each.partition(":") for each in word.split(",") if each]
        listed = [name.lower() + colon + model for name, colon, model in parts]
        if flag == "--":
            text = rest
            break
        if (option := OPTIONS.get(flag)) and not option.flag.value:
            if equals:
                raise ConfigError(f"{flag} takes no value; write it alone, or leave it out")
            fields[option.field] = option.flag.name or True
        elif option and option.field in fields and not option.repeats:
            raise _given_twice(flag)
        elif option:
            value, rest = _next_value(text.partition("=")[2] if equals else rest)
            if option.repeats:
                fields[option.field] = [*fields.get(option.field, ()), value]
            else:
                fields[option.field] = value
        elif flag.startswith("--"):
            raise ConfigError(unknown("flag", flag, OPTIONS) + ". If it begins the task, put -- before it")
        elif (
            word in engines or any(name.lower() in engines and (model or not colon) for name, colon, model in parts)
        ) and engines_may_follow:
            if word in engines:
                names.append(word)
            else:
                names += listed
            engines_may_follow = word.endswith(",")
        else:
            break
        text = rest
    task = text or (DIFF_TASK if fields.keys() >= {"role", "diff"} else "")
    return validated(DelegateRequest, fields | {"task": task, "engines": names}, "/delegate")
