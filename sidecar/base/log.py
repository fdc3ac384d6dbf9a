"""Logging with structlog, to stderr or to `$ACP_SIDECAR_LOG`. Never to stdout, which carries the protocol.

structlog is imported at the first line that is written, and its global configuration is left to the host program.
"""

import os
import sys
import traceback
from contextlib import suppress
from functools import cache
from typing import Any, TextIO

from sidecar.base.redact import masked
from sidecar.base.text import printable

_LEVELS = ("debug", "info", "warning", "error")


@cache
def _log_file() -> TextIO | None:
    if path := os.environ.get("ACP_SIDECAR_LOG"):
        try:
            return os.fdopen(os.open(os.path.expanduser(path), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "a")
        except OSError as error:
            print(f"acp-sidecar: cannot open $ACP_SIDECAR_LOG ({error}); logging to stderr", file=sys.stderr)
    return None


def _write(level: str, event: str, fields: dict[str, Any]) -> None:
    wanted = os.environ.get("ACP_SIDECAR_LOG_LEVEL", "").lower()
    if _LEVELS.index(level) < _LEVELS.index(wanted if wanted in _LEVELS else "warning"):
        return
    import structlog
    from structlog.processors import KeyValueRenderer, TimeStamper, add_log_level

    logger = structlog.BoundLogger(
        structlog.WriteLogger(_log_file() or sys.stderr),
        [add_log_level, TimeStamper("iso"), KeyValueRenderer(key_order=["timestamp", "level", "event"])],
        {},
    )
    with suppress(OSError, ValueError):  # a full disk or a closed stderr leaves nowhere to say so
        getattr(logger, level)(event, **masked({name: str(value) for name, value in fields.items()}))


def info(event: str, **fields: Any) -> None:
    _write("info", event, fields)


def warning(event: str, **fields: Any) -> None:
    _write("warning", event, fields)


def notice(words: str) -> None:
    """A sentence for the user, where nothing else shows it to them."""
    if _log_file():
        return warning(words)
    with suppress(OSError, ValueError):
        print(f"acp-sidecar: {printable(masked(words))}", file=sys.stderr, flush=True)


def survived(event: str, **fields: Any) -> None:
    """Log the exception being handled, which the caller carries on from."""
    _write("error", event, fields | {"exception": traceback.format_exc()})
