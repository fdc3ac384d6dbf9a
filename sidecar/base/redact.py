"""Keeps the values of configured environments and MCP headers out of the ledger, the logs and errors.

The sidecar never writes them itself, but an agent may print them, so whatever is stored passes through here.
"""

import os
from collections.abc import Iterable
from typing import Any

MASK = "[redacted]"
_secrets: list[str] = []


def remember(values: Iterable[str]) -> None:
    """Mask these from now on. Short values, plain words and paths are no secrets, and would riddle every text."""
    found = {
        part
        for value in values
        for part in (value, value.removeprefix("Bearer "))
        if len(part) >= 8 and not (part.isalpha() and part.islower() and len(part) < 14) and not _is_path(part)
    }
    _secrets[:] = sorted(found.union(_secrets), key=len, reverse=True)


def _is_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value.split(os.pathsep)[0])


def is_open_ended(text: str) -> bool:
    """Whether `text` may end in the middle of a secret, which a cut there would hide from `masked`."""
    starts = (secret[:length] for secret in _secrets for length, last in enumerate(secret[:-1], 1) if last == text[-1:])
    return any(map(text.endswith, starts))


def masked(value: Any) -> Any:
    """A JSON value with every remembered secret replaced."""
    if not _secrets:
        return value
    if isinstance(value, str):
        for secret in _secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, dict):
        return dict(zip(map(masked, value), map(masked, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(masked, value))
    return value
