"""JSON in and out: quick for the usual message, and tolerant of what JavaScript agents really send."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]
MAX_NESTING = 400
PIECE_CHARS = 1 << 16
_OBEYED = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]")


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"a message is nested deeper than the limit of {MAX_NESTING} levels")


def decode(data: bytes) -> Any:
    """Parse one JSON value. Raises ValueError."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:  # also for half an emoji, bad UTF-8 and deep nesting, which the slower parser takes
        pass
    try:
        value = json.loads(data.decode(errors="replace"), strict=False)
    except RecursionError:
        raise TooDeep from None
    if _depth(value) > MAX_NESTING:
        raise TooDeep
    return value


def encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError:
        return json.dumps(value, separators=(",", ":")).encode()


def for_terminal(value: Any) -> bytes:
    """The same JSON as `encode`, with escapes also for those characters that JSON allows but a terminal would obey."""
    data = encode(value)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _OBEYED.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


def in_pieces(value: Any) -> Iterator[bytes]:
    """`for_terminal`, without ever holding the JSON of a long text whole."""
    if not _is_long(value):
        yield for_terminal(value)
    elif isinstance(value, str):
        yield b'"'
        yield from (for_terminal(value[at : at + PIECE_CHARS])[1:-1] for at in range(0, len(value), PIECE_CHARS))
        yield b'"'
    else:
        for number, (key, member) in enumerate(value.items()):
            yield (b"," if number else b"{") + for_terminal(key) + b":"
            yield from in_pieces(member)
        yield b"}"


def _is_long(value: Any) -> bool:
    if type(value) is dict:
        return any(map(_is_long, value.values()))
    return type(value) is str and len(value) > PIECE_CHARS


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
    return depth


def dig(value: Any, path: str) -> Any:
    """Follow a dotted path through nested objects; None where it ends early."""
    for key in path.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def merged(base: Json, over: Json) -> Json:
    """Objects are merged by key; any other value of `over` replaces that of `base`."""
    result = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result
