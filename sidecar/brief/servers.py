"""The MCP servers that a child can be given: those of the config, and the editor's."""

import os
import re
import shutil
from collections.abc import Iterable

from sidecar.agents import frames
from sidecar.agents.stream.calls import SERVER_NAME
from sidecar.base.errors import ConfigError, unknown
from sidecar.base.jsonio import Json, as_text
from sidecar.config.models import Config, McpServer
from sidecar.config.reading import expand
from sidecar.permissions.hosts import hosts_in
from sidecar.permissions.policy import Policy


def on_offer(config: Config, editors: Iterable[Json]) -> dict[str, Json | McpServer]:
    """By names that no engine changes, so that a policy's `tools` can match them."""
    theirs = {re.sub(r"[^A-Za-z0-9_-]", "_", as_text(each.get("name"))): each for each in editors}
    return {name: each for name, each in (theirs | config.mcp_servers).items() if name not in ("", SERVER_NAME)}


def servers_named(names: Iterable[str], config: Config, editors: Iterable[Json]) -> list[Json]:
    """As `session/new` takes them."""
    known = on_offer(config, editors)
    found = []
    for name in names:
        if name not in known:
            if known:
                cause = unknown("MCP server", name, known)
            else:
                cause = f"there is no MCP server {name!r}"
            raise ConfigError(f"mcp: {cause}. Servers come from mcp_servers in the config, and from the editor")
        server = known[name]
        if isinstance(server, McpServer):
            found.append(_entry(name, server))
        else:
            found.append(server | {"name": name})
    return found


def _entry(name: str, server: McpServer) -> Json:
    def filled(text: str) -> str:
        return expand(text, os.environ, f"mcp_servers.{name}")

    if server.url:
        headers = [{"name": key, "value": filled(value)} for key, value in server.headers.items()]
        kind = "sse" if server.type == "sse" else "http"
        return {"type": kind, "name": name, "url": filled(server.url), "headers": headers}
    if not (program := shutil.which(filled(server.command))):
        raise ConfigError(f"mcp_servers.{name}: the command `{server.command}` was not found; give its full path")
    argv = [os.path.abspath(program), *map(filled, server.args)]
    return frames.stdio_server(name, argv, {key: filled(value) for key, value in server.env.items()})


def reaching(policy: Policy, servers: Iterable[Json]) -> Policy:
    """With the hosts of those that are reached over HTTP."""
    hosts = hosts_in(as_text(each.get("url")) for each in servers)
    return policy.model_copy(update={"hosts": (*policy.hosts, *hosts)})
