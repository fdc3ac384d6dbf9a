"""Markdown files with front matter, as Claude Code's sub-agents are. It blocks."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from sidecar.base.errors import ConfigError
from sidecar.base.files import open_regular
from sidecar.base.jsonio import Json
from sidecar.config.reading import decode_text

_LARGEST = 1 << 20
_MOST_FOLDERS = 500
_FRONT_MATTER = re.compile(r"\A[\s\ufeff]*+---[^\S\n]*\n(.*?)^---[^\S\n]*$", re.DOTALL | re.MULTILINE)
# The examples in a description have lines such as `user: "Review this"`.
_KEY = re.compile(r"^(?!user:|assistant:)([a-z][\w-]*) *:(?=\s)", re.MULTILINE)


def files_in(folder: Path, *, follow_links: bool) -> Iterator[Path]:
    for parent, below, names in islice(os.walk(folder, followlinks=follow_links), _MOST_FOLDERS):
        below[:] = sorted(name for name in below if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(".md") and name.lower() != "readme.md" and not name.startswith("."):
                yield Path(parent, name)


def read_role(file: Path) -> tuple[Json, str]:
    """Its front matter and its body."""
    try:
        with open_regular(None, os.path.realpath(file)) as opened:
            data = opened.read(_LARGEST + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}; mend or remove it") from None
    if len(data) > _LARGEST:
        raise ConfigError(f"{file} has more than {_LARGEST:,} bytes; shorten it")
    text = decode_text(data, file)
    if not (found := _FRONT_MATTER.match(text)):
        raise ConfigError(f"{file} has no front matter; begin it with a line ---, its keys, and another line ---")
    return _keys(found[1].replace("\xa0", " "), file), text[found.end() :].strip()


def _keys(text: str, file: Path) -> Json:
    """Claude Code writes and reads much that is no YAML, such as a bare description with colons in it."""
    if isinstance(keys := _yaml(text), dict):
        return {str(key): value for key, value in keys.items()}
    _, *parts = _KEY.split(text)
    if not parts and any(line.strip()[:1] not in ("", "#") for line in text.splitlines()):
        raise ConfigError(f"{file}: its front matter has no keys; write each on a line, as `description: TEXT`")
    keys = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        alone = _yaml(f"{key}:{value}")
        if isinstance(alone, dict) and list(alone) == [key]:
            keys[key] = alone[key]
        else:
            keys[key] = value.strip()
    return keys


def _yaml(text: str) -> Any:
    import yaml

    with suppress(Exception):  # besides its own errors, it lets out those of whatever reads a date or a tagged value
        return yaml.safe_load(text)
