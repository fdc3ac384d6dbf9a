"""What an entry under `engines` starts from: the engine of its name, the one that it extends, or nothing."""

import os
from collections.abc import Mapping
from typing import Any

from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json, merged
from sidecar.config.engine import AcpEngineSpec

_BORROWED = {
    "login": {"hint", "keys", "shared_keys", "key_pattern", "files", "saved", "left_out"},
    "footprint": {"provider_hosts", "needless_hosts", "base_url_variables", "base_url_files", "file_pattern"}
    | {"state", "shown", "settings", "never_made", "needed_files", "variables", "mcp_servers", "secrets"},
}


def with_entries(
    below: Mapping[str, AcpEngineSpec], entries: Json, shipped: Mapping[str, AcpEngineSpec], source: object
) -> Json:
    """The entries in full, as data that is still to be checked."""

    def resolve(name: str, trail: tuple[str, ...]) -> Any:
        if name in trail:
            raise ConfigError(f"{source}: engines extend each other in a circle: {' → '.join((*trail, name))}")
        old = None
        if name in below:
            old = below[name].model_dump(exclude_unset=True)
        entry = entries.get(name, {})
        if not isinstance(entry, dict):
            return entry
        if not isinstance(parent := entry.get("extends"), str):
            if old:
                return merged(old, entry)
            return _of_the_same_program(entry, shipped) | entry
        if parent not in below and (parent not in entries or parent == name):
            raise ConfigError(
                f"{source}: engines.{name}.extends: {unknown('engine', parent, {*below, *entries} - {name})}"
            )
        if parent == name:
            start = old
        else:
            start = resolve(parent, (*trail, name))
        if isinstance(start, dict):
            return merged(start | {"secondary": False}, entry)
        return entry

    return {name: resolve(name, ()) for name in entries}


def _of_the_same_program(entry: Json, shipped: Mapping[str, AcpEngineSpec]) -> Json:
    """A bare command that starts a shipped agent must not find its own login hidden, as if it were another's."""
    program = os.path.basename(str(entry.get("command")))
    same = next((spec for spec in shipped.values() if spec.install and spec.command == program), None)
    if same and _BORROWED.keys().isdisjoint(entry):
        return same.model_dump(include=_BORROWED)
    return {}
