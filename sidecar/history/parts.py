"""A very long text is stored in parts, since SQLite makes several copies of each value that it is given.

The parts are entries of the same record with a negative `seq`, so they go wherever it goes. In the text's place stands
`{"$parts":N}`: its parts are at -N, -N - 1 and so on.
"""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sidecar.history.rows import Write

_LONG_CHARS = 1 << 20
_PART_CHARS = 1 << 18
_MAX_PARTS = 1 << 16
_INSERT = "INSERT OR IGNORE INTO entries (record_id, seq, at, opens_epoch, body) VALUES (?, ?, 0, 0, ?)"
_SELECT = "SELECT body FROM entries WHERE record_id = ? AND seq <= ? AND seq > ? ORDER BY seq DESC"
_PLACE = re.compile(r'\{"\$parts":(\d{1,18})\}')


@dataclass(frozen=True)
class Part:
    """Cut from its text only as it is written."""

    text: str
    start: int

    def __len__(self) -> int:
        return _PART_CHARS

    def __str__(self) -> str:
        piece = self.text[self.start : self.start + _PART_CHARS]
        return json.dumps(piece, ensure_ascii=False)[1:-1].encode(errors="backslashreplace").decode()

    def __conform__(self, protocol: object) -> str:
        return str(self)


def split(record_id: str, fields: dict[str, Any], writes: list[Write]) -> dict[str, Any]:
    """`fields` without its long texts and those of its `outcome`, whose parts are added to `writes`."""
    for name, value in fields.items():
        if type(value) is str and len(value) > _LONG_CHARS:
            parts = [Part(value, start) for start in range(0, len(value), _PART_CHARS)]
            digest = hashlib.sha256()
            for part in parts:
                digest.update(value[part.start : part.start + _PART_CHARS].encode(errors="surrogatepass"))
            first = int.from_bytes(digest.digest()[:5]) * _MAX_PARTS + 1  # the same text is stored once
            writes += [(_INSERT, (record_id, -first - number, part)) for number, part in enumerate(parts)]
            fields = fields | {name: {"$parts": first}}
        elif name == "outcome":
            fields = fields | {name: split(record_id, value, writes)}
    return fields


def joined(record_id: str, stored: Any, rows: Callable[..., list[Any]]) -> Any:
    """Stored JSON with its long texts in their places again. `rows` runs a query."""

    def text(place: re.Match[str]) -> str:
        found = rows(_SELECT, record_id, -int(place[1]), -int(place[1]) - _MAX_PARTS)
        if found:
            return "".join(['"', *(str(row[0]) for row in found), '"'])
        return place[0]

    if isinstance(stored, str) and '{"$parts":' in stored:
        return _PLACE.sub(text, stored)
    return stored
