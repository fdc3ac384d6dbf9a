"""Roles: named defaults for a request, with a prompt. Finding them blocks."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sidecar.base import folders
from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json
from sidecar.base.text import one_line, whole
from sidecar.brief.brief import Brief
from sidecar.brief.request import DelegateRequest
from sidecar.brief.role_files import files_in, read_role
from sidecar.config.models import Config
from sidecar.config.reading import validated
from sidecar.workspaces.layout.fences import repository_around

_OF_ONE_JOB = ("task", "role", "name", "plan", "branch", "detach")
_FIELDS = {name.rstrip("_"): name for name in DelegateRequest.model_fields if name not in _OF_ONE_JOB}
_OWN_KEYS = ("name", "description", "prompt", "tools", "disallowedTools", "needs_commands")
_FROM_A_PROJECT = ("name", "description", "prompt", "model", "effort", "tools", "disallowedTools")
_EDITING_TOOLS = frozenset({"write", "edit", "multiedit", "notebookedit", "*"})


@dataclass(frozen=True)
class Role:
    name: str
    source: str
    description: str = ""
    brief: Brief = field(default_factory=Brief)
    options: Json = field(default_factory=dict)
    reads_only: bool = False
    ignored: tuple[str, ...] = ()
    """The keys of its file that do nothing here."""
    fault: str = ""
    """Why it cannot be used. It keeps its name, so that no other role runs in its place."""


def roles_for(config: Config, cwd: Path) -> dict[str, Role]:
    claude = Path(os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude"), "agents")
    found: dict[str, tuple[str, Json | ConfigError]] = {}
    for folder in (folders.shipped() / "roles", claude, folders.config_folder() / "roles"):
        found |= _files(folder, trusted=True)
    for name, entry in config.roles.items():  # an entry changes the file of its name
        file, keys = found.get(name.lower(), ("", {}))
        found[name.lower()] = " + ".join(filter(None, [file, f"roles.{name}"])), _with_entry(keys, name, entry)
    roles = {name: _role(name, *each, trusted=True) for name, each in found.items()}
    top = next(iter(repository_around(cwd)), cwd.resolve())
    for folder in (each for each in (cwd.resolve(), *cwd.resolve().parents) if each.is_relative_to(top)):
        for name, each in dict(_files(folder / ".claude/agents", trusted=False)).items():
            roles.setdefault(name, _role(name, *each, trusted=False))
    return roles


def with_role(request: DelegateRequest, config: Config, cwd: Path) -> DelegateRequest:
    """The request, with its role's options where it has none of its own."""
    if not request.role or request.plan is not None:
        return request
    roles = roles_for(config, cwd)
    role = roles.get(request.role.strip().lower())
    if role is None or role.fault:
        raise ConfigError(role.fault if role else unknown("role", request.role, roles))
    given = {name: value for name in request.model_fields_set if (value := getattr(request, name)) not in (None, ())}
    chosen = set()
    if given.keys() & {"engine", "engines"}:
        chosen = {"engine", "engines"}
    implied = {name: value for name, value in role.options.items() if name not in {*given, *chosen}}
    return validated(DelegateRequest, implied | given, role.source).implying(
        brief=role.brief,
        options=frozenset(implied),
        reads_only=role.reads_only and "policy" not in given,
        content=request.implied.content,
    )


def _files(folder: Path, *, trusted: bool) -> Iterator[tuple[str, tuple[str, Json | ConfigError]]]:
    for file in files_in(folder, follow_links=trusted):
        try:
            keys, body = read_role(file)
        except ConfigError as error:
            yield _name(file.stem), (str(file), error)
            continue
        if trusted and isinstance(schema := keys.get("schema"), str) and not schema.lstrip().startswith("{"):
            keys["schema"] = str(file.parent / os.path.expanduser(schema))
        yield _name(_text(keys.get("name")) or file.stem), (str(file), keys | ({"prompt": body} if body else {}))


def _with_entry(keys: Json | ConfigError, name: str, entry: Json) -> Json | ConfigError:
    if wrong := [key for key in entry if key not in (*_FIELDS, *_OWN_KEYS)]:
        return ConfigError(f"roles.{name}: {unknown('key', wrong[0], [*_OWN_KEYS, *_FIELDS])}")
    return keys if isinstance(keys, ConfigError) else keys | entry


def _role(name: str, source: str, written: Json | ConfigError, *, trusted: bool) -> Role:
    if isinstance(written, ConfigError):
        return Role(name, source, fault=str(written))
    keys = {key.replace("-", "_"): value for key, value in written.items() if value is not None}
    only_plans = keys.get("permissionMode") == "plan"
    if only_plans:
        del keys["permissionMode"]
    if trusted and keys.get("isolation") == "worktree":
        keys.setdefault("worktree", bool(keys.pop("isolation")))
    ignored = tuple(key for key in keys if key not in ((*_FIELDS, *_OWN_KEYS) if trusted else _FROM_A_PROJECT))
    keys = {key: value for key, value in keys.items() if key not in ignored}
    wishes = {key: word for key in ("model", "effort") if (word := _text(keys.pop(key, ""))) not in ("", "inherit")}
    options = {_FIELDS[key]: value for key, value in keys.items() if key in _FIELDS}
    if isinstance(engine := options.get("engine"), str | list) and "engines" not in options:
        if isinstance(engine, str):
            options["engines"] = re.split(r"\s*,\s*", engine)
        else:
            options["engines"] = engine
        del options["engine"]
    brief = Brief(prompt=_text(keys.get("prompt")), wishes=wishes, needs_commands=keys.get("needs_commands") is True)
    description = one_line(_text(keys.get("description")).replace("\\n", " "))
    role = Role(name, source, description, brief, options, only_plans or _reads_only(keys), ignored)
    try:
        validated(DelegateRequest, options | {"task": "-"}, source)
    except ConfigError as error:
        return replace(role, options={}, fault=str(error))
    return role


def _reads_only(keys: Json) -> bool:
    def names(key: str) -> set[str]:
        if isinstance(keys.get(key), list):
            listed = keys[key]
        else:
            listed = [keys.get(key)]
        return set(re.findall(r"[\w*-]+", re.sub(r"\([^()]*\)", "", " ".join(map(_text, listed)).lower())))

    lists_tools = keys.get("tools") == [] or bool(names("tools"))
    if lists_tools and names("tools").isdisjoint(_EDITING_TOOLS - names("disallowedTools")):
        return True
    return {"write", "edit"} <= names("disallowedTools")


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        return ""
    return whole(str(value)).strip()


def _name(text: str) -> str:
    """One word, since it is typed after a flag and shown to a model."""
    return re.sub(r"[^\w.:-]+", "-", text.lower())[:64]
