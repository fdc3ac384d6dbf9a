"""Keeping secrets out of a report that is meant to be pasted. An agent's errors may quote any that it can read."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sidecar.base import redact
from sidecar.base.errors import ConfigError
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.protected import expand_paths
from sidecar.environments.local.launching.own_settings import content_of

_NAME = re.compile(r"key|token|secret|passw|access|refresh|authorization|headers", re.IGNORECASE)
_SHAPE = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|(?<=Bearer )\S{8,}|\b(?:sk-|gh[opsu]_|github_pat_|AIza|ya29\.|eyJ)[\w.-]{8,}"
)
_LARGEST = 1 << 20


def remember_secrets(spec: AcpEngineSpec) -> None:
    """Those in the environment, and in the files at the top of its login folders."""
    redact.remember(_secrets_in(dict(os.environ)))
    with suppress(ConfigError):
        for place in expand_paths(spec.login.files, os.environ):
            for file in (place, *place.glob("*")):
                with suppress(OSError, RecursionError):
                    if file.name.endswith((".json", ".jsonc", ".toml", ".env")) and file.stat().st_size < _LARGEST:
                        redact.remember(_secrets_in(content_of(file)))


def _secrets_in(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets_in(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, name)
    elif isinstance(value, str) and _NAME.search(name) and not re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value):
        yield value  # but not the name of a variable


def scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(scrubbed, value))
    if isinstance(value, str):
        return _SHAPE.sub(redact.MASK, redact.masked(value))
    return value
