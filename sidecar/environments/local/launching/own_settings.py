"""Reading an agent's own settings, to learn what it will do. A file that is missing or broken says nothing."""

import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sidecar.base.errors import ConfigError
from sidecar.base.jsonio import as_object, dig
from sidecar.config.engine import Footprint, Source
from sidecar.config.protected import expand_paths
from sidecar.config.reading import parse_object, read_text

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:(["'])(.*?)\2|([^#\n]*)).*$""", re.MULTILINE)
_LARGEST = 64 << 20


class Mention(NamedTuple):
    """The name of a variable or a file, in an engine's settings."""

    text: str
    file: Path
    is_for_servers_alone: bool
    """Only the user's own MCP servers use it, and a child runs none of those."""


def text_of(file: Path) -> str:
    with suppress(ConfigError, OSError):
        if file.is_file() and file.stat().st_size < _LARGEST:
            return read_text(file)
    return ""


def uncommented(patterns: Iterable[str], env: Mapping[str, str]) -> str:
    return "\n".join(_without_comments(text_of(file)) for file in expand_paths(patterns, env))


def _without_comments(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith(("#", "//")))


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


def mentions(pattern: str, footprint: Footprint, env: Mapping[str, str]) -> Iterator[Mention]:
    """What the group of `pattern` finds in the engine's `base_url_files`."""
    if not pattern:
        return
    servers = values_of(footprint.mcp_servers, env)
    for file in expand_paths(footprint.base_url_files, env):
        servers_there = json.dumps([value for source, value in servers if source == file], default=str)
        for_servers = re.findall(pattern, servers_there)
        found = Counter(re.findall(pattern, _without_comments(text_of(file))))
        for text, count in found.items():
            yield Mention(text, file, is_for_servers_alone=for_servers.count(text) >= count)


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
    if past_repository:
        return folders
    return folders[: next(tops, len(folders)) + 1]
