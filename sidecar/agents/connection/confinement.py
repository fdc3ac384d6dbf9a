"""What one agent's sandbox must show, hide and let through, from its policy, fence and engine."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sidecar.agents.spec import AgentSpec
from sidecar.base import folders
from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.config.engine import Footprint
from sidecar.config.protected import expand_paths
from sidecar.config.reading import read_text
from sidecar.permissions.hosts import as_host_pattern
from sidecar.permissions.policy import Policy, can_see, can_write
from sidecar.sandbox import Backend, Confinement, HostList, probe

_BASE_URL = re.compile(r"""base_?url["']?\s*[:=]\s*["'](https?://[^"'\s]+)""", re.IGNORECASE)


async def sandbox_under(policy: Policy | None) -> tuple[Backend | None, str | None]:
    """The sandbox for a policy, and what to tell the user if `auto` finds none. Raises AcpUnavailable."""
    if policy is None or policy.sandbox == "off":
        return None, None
    found = await probe()
    if not isinstance(found, str):
        return found, None
    if policy.sandbox == "required":
        raise AcpUnavailable(f"the policy requires the OS sandbox, but {found}", "sandbox")
    return None, f"The OS sandbox is off: {found}"


def confinement_for(job: AgentSpec, argv: list[str], env: Mapping[str, str], cwd: Path) -> Confinement:
    assert job.policy
    footprint, fence = job.spec.footprint, job.fence
    sees = can_see(job.policy)
    programs = [sys.executable, sys.prefix, sys.base_prefix, folders.PACKAGE, *argv]
    programs += [
        word for each in job.servers if not job.is_lead for word in (each.get("command", ""), *each.get("args", ()))
    ]
    search_paths = [part for name in ("PATH", "PYTHONPATH") for part in env.get(name, "").split(os.pathsep)]
    state = tuple(expand_paths(footprint.state, env))
    logins = expand_paths(job.spec.login.files, env)
    return Confinement(
        roots=fence.roots,
        access="write" if can_write(job.policy, sandboxed=True) else "read" if sees else "none",
        state=state,
        own_settings={
            path: pattern.endswith("/") for pattern in footprint.settings for path in expand_paths([pattern], env)
        },
        never_made=tuple(expand_paths(footprint.never_made, env)),
        needed_files={
            path: text for name, text in footprint.needed_files.items() for path in expand_paths([name], env)
        },
        read_only=fence.read_only,
        read_only_names=fence.read_only_names,
        hidden=(*fence.hidden, *_project_settings(fence.roots, footprint.hidden_settings, state)),
        programs=_existing(programs),
        surroundings=_existing([cwd, *search_paths, *env.values()]),
        granted=(*logins, *(job.tools.reachable if job.tools else ())),
        readable=fence.readable if sees else (),
        writable=fence.writable,
        view=fence.view,
        hosts=HostList(
            configured=(*job.policy.hosts, *job.spec.hosts, *base_url_hosts(footprint, env)),
            provider=footprint.provider_hosts,
            needless=footprint.needless_hosts,
            at_start=footprint.start_hosts,
        ),
    )


def _project_settings(roots: Iterable[Path], names: tuple[str, ...], state: tuple[Path, ...]) -> list[Path]:
    """Engines look in the working folder and in each one above it, where their own state may have the same name."""
    found = _existing(folder / name for root in roots for folder in (root, *root.resolve().parents) for name in names)
    return [path for path in found if path.resolve() not in map(Path.resolve, state)]


def _existing(candidates: Iterable[object]) -> tuple[Path, ...]:
    paths = (str(each) for each in candidates)
    return tuple(dict.fromkeys(Path(path) for path in paths if os.path.isabs(path) and os.path.exists(path)))


def base_url_hosts(footprint: Footprint, env: Mapping[str, str]) -> list[str]:
    """Where the user has pointed the engine, in its variables or its own settings."""
    texts = [env.get(name, "") for name in footprint.base_url_variables]
    for file in expand_paths(footprint.base_url_files, env):
        with suppress(ConfigError):
            texts.append(read_text(file))
    urls = [url for text in texts for url in ([text] if text.startswith("http") else _urls_in(text))]
    hosts = []
    for url in urls:
        with suppress(ValueError):
            hosts.append(as_host_pattern(url))
    return hosts


def _urls_in(text: str) -> list[str]:
    lines = (line for line in text.splitlines() if not line.lstrip().startswith(("#", "//")))
    return [url for line in lines for url in _BASE_URL.findall(line)]
