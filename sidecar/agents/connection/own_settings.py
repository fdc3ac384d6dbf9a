"""Reading an agent's own settings, to learn what it will do. A file that is missing or broken says nothing."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import as_object, dig
from sidecar.config.engine import Footprint, Source
from sidecar.config.protected import expand_paths
from sidecar.config.reading import parse_object, read_text

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:(["'])(.*?)\2|([^#\n]*)).*$""", re.MULTILINE)
_LARGEST = 64 << 20


def text_of(file: Path) -> str:
    with suppress(ConfigError, OSError):
        if file.is_file() and file.stat().st_size < _LARGEST:
            return read_text(file)
    return ""


def uncommented(patterns: Iterable[str], env: Mapping[str, str]) -> str:
    lines = (line for file in expand_paths(patterns, env) for line in text_of(file).splitlines())
    return "\n".join(line for line in lines if not line.lstrip().startswith(("#", "//")))


def content_of(file: Path) -> dict[str, Any]:
    text = text_of(file)
    if file.name == ".env":
        return {name: quoted or bare.strip() for name, _, quoted, bare in _ASSIGNMENT.findall(text)}
    with suppress(ValueError, RecursionError):
        if file.suffix == ".toml":
            return tomllib.loads(text)
        with suppress(ValueError):  # a catalogue has megabytes, and no comments
            return as_object(json.loads(text))
        return parse_object(text, file)
    return {}


def value_in(file: Path, at: str) -> Any:
    return dig(content_of(file), at) if at else content_of(file)


def names_in(value: Any) -> list[str]:
    """An object's keys, a list's texts, or the one text."""
    return [each for each in (value if isinstance(value, dict | list) else [value]) if isinstance(each, str)]


def values_of(sources: Iterable[Source], env: Mapping[str, str]) -> list[tuple[Path, Any]]:
    return [(file, value_in(file, each.at)) for each in sources for file in expand_paths([each.file], env)]


def own_variables(footprint: Footprint, env: Mapping[str, str]) -> dict[str, str]:
    """Those that the agent sets for itself as it starts. The first file wins."""
    found = (as_object(value) for _, value in reversed(values_of(footprint.variables, env)))
    return {name: str(value) for each in found for name, value in each.items()}


def is_proxy_variable(name: str) -> bool:
    return name.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def without_proxies(footprint: Footprint, env: Mapping[str, str]) -> dict[Path, str]:
    """The files that would send the agent past the sandbox's proxy, each with a text that does not."""
    texts = {}
    for source in footprint.variables:
        for file in expand_paths([source.file], env):
            content = content_of(file)
            variables = as_object(dig(content, source.at) if source.at else content)
            if proxies := list(filter(is_proxy_variable, variables)):
                for name in proxies:
                    del variables[name]
                lines = _ASSIGNMENT.sub(lambda found: "" if is_proxy_variable(found[1]) else found[0], text_of(file))
                texts[file] = lines if file.name == ".env" else json.dumps(content)
    return texts


def folders_up(start: Path, *, past_repository: bool) -> list[Path]:
    """`start` and those above it, nearest first."""
    folders = [start, *start.parents]
    tops = (number for number, folder in enumerate(folders) if os.path.lexists(folder / ".git"))
    return folders if past_repository else folders[: next(tops, len(folders)) + 1]
