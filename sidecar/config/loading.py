"""Loading the config in layers: the shipped files, the user's, the project's, the entries for a folder, then flags."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from sidecar.base import folders
from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json, merged
from sidecar.config.entries import with_entries
from sidecar.config.models import AUTO, Config, ProjectLayers
from sidecar.config.project_file import accepted_file
from sidecar.config.projects import by_real_folder, holding_in, project_entry, real_folder
from sidecar.config.reading import expand, read_object, shipped_files, validated
from sidecar.permissions.policy import PASSTHROUGH, Policy, extended

_FILLED_IN_LATER = ("engines", "projects", "roles", "mcp_servers")


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """The shipped config under the user's. Nothing about a project holds yet: see `for_folder`."""
    file = user_file(path)
    if file is None:
        return shipped_config()
    return layered(shipped_config(), read_object(file), file)


def user_file(path: str | os.PathLike[str] | None = None) -> Path | None:
    if named := path or os.environ.get("ACP_SIDECAR_CONFIG"):
        return Path(os.path.expanduser(named)).absolute()
    usual = folders.config_folder() / "runtime.json"
    return usual if os.path.lexists(usual) else None


@cache
def shipped_config() -> Config:
    top = folders.shipped()
    data = read_object(top / "runtime.json")
    for part in ("engines", "policies"):
        data[part] = {name: read_object(file) for name, file in shipped_files(part).items()}
    data["engines"] = dict(sorted(data["engines"].items(), key=lambda item: "secondary" in item[1]))
    return _build(data, {}, top / "runtime.json")


def for_folder(config: Config, folder: str | os.PathLike[str]) -> Config:
    """The config as it holds in `folder`: with its project's file and the entries of `projects`, under any flags.

    `config` may be that of another folder, whose settings then no longer hold.
    """
    try:
        real = real_folder(folder)
    except FileNotFoundError:  # the present folder is gone
        return config
    layers = config._layers or ProjectLayers(config, (), ())
    entries = holding_in(real, by_real_folder(layers.entries))
    in_use = tuple(entry.key for entry in entries)
    file, notes = accepted_file(real)
    of_project = ((file.layer_in(real), str(file.path)),) if file else ()
    if (in_use, of_project, notes) == (layers.in_use, layers.of_project, config.notes):
        return config
    config = layers.below
    for layer, source in (*of_project, *((entry.settings, entry.source) for entry in entries), *layers.above):
        config = _over(config, layer, source)
    config = config.model_copy()
    config._layers = layers._replace(in_use=in_use, of_project=of_project)
    config._notes = notes
    return config


def layered(base: Config, layer: Json, source: str | Path) -> Config:
    """`base` with a layer over it. `source` is the file or flag to blame for its faults."""
    config = _over(base, layer, source)
    if config.projects:
        config._layers = _project_layers(config, source)
    elif base._layers:
        config._layers = base._layers._replace(above=(*base._layers.above, (layer, source)))
    return config


def _over(base: Config, layer: Json, source: str | Path) -> Config:
    layer = {key: value if key in _FILLED_IN_LATER else _expanded(value, source) for key, value in layer.items()}
    below = base.model_dump(exclude={"policies", "projects", "engines"}, exclude_unset=True) | {"engines": base.engines}
    if isinstance(entries := layer.get("engines"), dict):
        layer["engines"] = dict(base.engines) | with_entries(base.engines, entries, shipped_config().engines, source)
    config = _build(merged(below, {"policies": {}} | layer), base.policies, source)
    access = base.children.access.joined(config.children.access)
    config = config.model_copy(update={"children": config.children.model_copy(update={"access": access})})
    config._notes = base.notes
    if isinstance(source, Path):
        config._files = (*base.files, source)
    else:
        config._files = base.files
    return config


def _project_layers(config: Config, source: str | Path) -> ProjectLayers:
    """Each entry is tried over those around it, so that its faults show at once, in whatever folder."""
    entries = tuple(project_entry(key, settings, source) for key, settings in config.projects.items())
    engines = list(config.engines.values())
    built = dict[Path, Config]()
    for folder, own in sorted(by_real_folder(entries).items()):
        there = next((built[outer] for outer in folder.parents if outer in built), config)
        for entry in own:
            there = _over(there, entry.settings, entry.source)
            built[folder] = there
            engines += [there.engines[name] for name in entry.settings.get("engines", ())]
    return ProjectLayers(config.model_copy(), entries, tuple(engines))


def with_policy_file(config: Config, name_or_file: str) -> tuple[Config, str]:
    """For flags that take either: the config that knows the policy, and the policy's name in it."""
    is_file = name_or_file.lower().endswith((".json", ".jsonc")) or os.sep in name_or_file or "/" in name_or_file
    if name_or_file in (*config.policies, PASSTHROUGH) or not (is_file or os.path.isfile(name_or_file)):
        return config, name_or_file
    file = Path(os.path.expanduser(name_or_file)).absolute()
    data = read_object(file)
    validated(Policy, _expanded(data, file), file)
    return layered(config, {"policies": {str(file): data}}, file), str(file)


def _build(data: Json, inherited: dict[str, Policy], source: str | Path) -> Config:
    config = validated(Config, data, source)
    engines = {name: spec.model_copy(update={"name": name}) for name, spec in config.engines.items()}
    config = config.model_copy(update={"engines": engines, "policies": _resolved(config.policies, inherited, source)})
    _check_names(config, source)
    return config


_AS_WRITTEN = ("worktree_setup", "check", "setup", "sidecar", "description")


def _expanded(value: Any, source: object, depth: int = 0) -> Any:
    """An engine's variables are filled in at its launch instead, so that an unused one needs no key.

    A shell command is left to its shell.
    """
    if isinstance(value, str):
        return expand(value, os.environ, str(source))
    if depth > 6:
        return value
    if isinstance(value, dict):
        return {
            key: item if isinstance(item, str) and key in _AS_WRITTEN else _expanded(item, source, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_expanded(item, source, depth + 1) for item in value]
    return value


def _resolved(written: dict[str, Policy], inherited: dict[str, Policy], source: object) -> dict[str, Policy]:
    """Follow each `extends`. A policy named like an inherited one changes that one."""

    def resolve(name: str, trail: tuple[str, ...]) -> Policy:
        if name in trail:
            raise ConfigError(f"{source}: policies extend each other in a circle: {' → '.join((*trail, name))}")
        if name not in written:
            return inherited[name]
        parent = written[name].extends
        if parent is None or (parent == name and name in inherited):
            return extended(inherited.get(name, Policy()), written[name])
        if parent not in written and parent not in inherited:
            raise ConfigError(f"{source}: policies.{name}.extends: {unknown('policy', parent, inherited | written)}")
        return extended(resolve(parent, (*trail, name)), written[name])

    return {name: resolve(name, ()) for name in inherited | written}


def _check_names(config: Config, source: object) -> None:
    for part, reserved, names in (("engines", AUTO, config.engines), ("policies", PASSTHROUGH, config.policies)):
        if reserved in names:
            raise ConfigError(f"{source}: {part}.{reserved}: that name is reserved; choose another")
    engines = list(config.engines)
    policies = list(config.policies)
    uses = [
        ("lead.engine", "engine", [config.lead.engine], [*engines, AUTO]),
        ("lead.policy", "policy", [config.lead.policy], [*policies, PASSTHROUGH]),
        ("children.engine", "engine", [config.children.engine], [*engines, AUTO]),
        ("children.policy", "policy", [config.children.policy], policies),
        ("children.allowed_policies", "policy", list(config.children.allowed_policies), policies),
        *(
            (f"engines.{name}.fallback", "engine", list(spec.fallback), engines)
            for name, spec in config.engines.items()
        ),
    ]
    for key, what, used, valid in uses:
        for name in used:
            if name not in valid:
                raise ConfigError(f"{source}: {key}: {unknown(what, name, valid)}")
