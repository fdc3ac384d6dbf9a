"""An engine's settings as a child gets them: without the secrets of other programs. It blocks."""

import glob
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from sidecar.base import redact
from sidecar.base.jsonio import as_object
from sidecar.config.engine import Footprint
from sidecar.config.protected import expand_paths
from sidecar.environments.local.launching.own_settings import content_of, mentions, text_of, values_of
from sidecar.permissions.secrets import is_named, scrubbed, secret_variables, stand_in
from sidecar.sandbox.homes import home_of
from sidecar.sandbox.installations import named_programs

_ALL_SECRET = ("headers", "http_headers", "history")
"""Each text below one of these keys is a secret, whatever it looks like."""
_REFERENCE = re.compile(r"[A-Z]+(?:_[A-Z0-9]+)+|[{$~/].*|(?!Bearer |Basic )\S+ .*")
"""A variable's name, a file's or a command, in the place of a secret."""


def _texts(value: Any, key: str = "", is_secret: bool = False) -> Iterator[tuple[str, str, bool]]:
    """Each text in a value, with its key and whether it lies below one of `_ALL_SECRET`."""
    if isinstance(value, str):
        yield key, value, is_secret
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name, is_secret or name in _ALL_SECRET)
    elif isinstance(value, list):
        for before, item in zip([key, *value], value, strict=False):
            is_flag = isinstance(before, str) and before.startswith("--")
            yield from _texts(item, before if is_flag else key, is_secret)


def _named_files(footprint: Footprint, env: Mapping[str, str], *, for_servers: bool) -> list[Path]:
    """The files that its settings name, for the user's MCP servers alone or for the engine. It needs all to start."""
    found = {True: list[Path](), False: list[Path]()}
    for mention in mentions(footprint.file_pattern, footprint, env):
        name = re.sub("^~/", lambda _: f"{home_of(env)}/", mention.text)
        found[mention.is_for_servers_alone].append(Path(os.path.normpath(mention.file.parent / name)))
    if for_servers:
        files = [file for file in found[True] if file not in found[False]]
    else:
        files = found[False]
    return [file for file in files if os.path.isfile(file)]


def secrets_in_login(file: Path) -> list[str]:
    """Those in an engine's login or settings, which its children can read and print."""
    found = []
    for key, text, _ in _texts(content_of(file) if file.suffix in (".json", ".toml") else {}):
        name = f"{key}_token" if key in ("access", "refresh") else key
        found += secret_variables({name: text}).get(name, [])
    if not found:
        found = [each.secret for each in scrubbed(text_of(file)).replacements]
    return [secret for secret in found if not _REFERENCE.fullmatch(secret)]


def with_stand_ins(
    footprint: Footprint, env: Mapping[str, str], passed: Collection[str], texts: Mapping[Path, str]
) -> dict[Path, str]:
    """`texts` are settings that have been changed already. `passed` names the variables that stay."""
    secrets: dict[Path, set[str]] = {}
    for file, value in values_of([*footprint.mcp_servers, *footprint.secrets], env):
        for key, text, is_secret in _texts(value):
            if is_secret:
                found = [text]
            else:
                found = secret_variables({key: text}).get(key, [])
            secrets.setdefault(file, set()).update(found)
    for file, value in values_of(footprint.variables, env):
        for name, found in secret_variables({key: str(each) for key, each in as_object(value).items()}).items():
            redact.remember(found)
            if not is_named(name, passed):
                secrets.setdefault(file, set()).update(found)
    changed = dict.fromkeys(_named_files(footprint, env, for_servers=True), "") | dict(texts)
    for file, found_there in secrets.items():
        text = changed.get(file) or text_of(file)
        for secret in sorted((each for each in found_there if len(each) >= 8), key=len, reverse=True):
            for spelling in (secret, json.dumps(secret, ensure_ascii=False)[1:-1]):
                text = text.replace(spelling, stand_in(secret.replace("\n", " "), ""))
                changed[file] = text
    return changed


def needed_by_settings(footprint: Footprint, env: Mapping[str, str]) -> list[Path]:
    """The programs and files that they name, and the parts of the user's state that a child can read."""
    commands = [text for _, value in values_of(footprint.commands, env) for _, text, _ in _texts(value)]
    found = [program for command in commands for program in named_programs(command, ())]
    found += _named_files(footprint, env, for_servers=False)
    return found + [Path(name) for each in expand_paths(footprint.shown, env) for name in sorted(glob.glob(str(each)))]


def opened(settings: Mapping[Path, bool], files: Collection[Path]) -> tuple[dict[Path, bool], list[Path]]:
    """The settings, with the entries of each folder that holds one of `files`; and the folders that are shown whole."""
    found = dict(settings)
    for folder in {file.parent for file in files}:
        if settings.get(folder) and folder.is_dir():
            found |= {entry: entry.is_dir() for entry in folder.iterdir() if entry.exists()}
    holders = {path.parent for path in (*found, *files)}
    whole = [path for path, is_folder in found.items() if is_folder and path not in holders and path.is_dir()]
    linked = [entry for folder in whole for entry in folder.iterdir() if entry.is_symlink()]  # into dotfiles
    return found, whole + linked
