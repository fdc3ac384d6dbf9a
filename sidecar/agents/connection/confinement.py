"""What one agent's sandbox must show, hide and let through, from its policy, fence and engine."""

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from pathlib import Path

from sidecar.agents.connection.own_settings import is_proxy_variable, own_variables, text_of, without_proxies
from sidecar.agents.connection.providers import ProviderNeeds
from sidecar.agents.spec import AgentSpec
from sidecar.base import folders
from sidecar.base.errors import AcpUnavailable
from sidecar.config.protected import expand_paths
from sidecar.permissions.hosts import is_socket_path
from sidecar.permissions.policy import Policy, can_see, can_write
from sidecar.sandbox import Backend, Confinement, HostList, probe
from sidecar.sandbox.services import sockets_in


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


def confinement_for(
    job: AgentSpec, argv: list[str], env: Mapping[str, str], cwd: Path, needs: ProviderNeeds, rules: str
) -> Confinement:
    assert job.policy
    footprint, fence = job.spec.footprint, job.fence
    sees = can_see(job.policy)
    programs = [sys.executable, sys.prefix, sys.base_prefix, folders.PACKAGE, *argv]
    programs += [
        word for each in job.servers if not job.is_lead for word in (each.get("command", ""), *each.get("args", ()))
    ]
    search_paths = [part for name in ("PATH", "PYTHONPATH") for part in env.get(name, "").split(os.pathsep)]
    state = (*expand_paths(footprint.state, env), *needs.state)
    logins = (*expand_paths(job.spec.login.files, env), *needs.files)
    own, stand_ins = own_variables(footprint, env), without_proxies(footprint, env)
    for file in expand_paths([job.spec.strict.rules.into], env) if rules else ():
        stand_ins[file] = f"{text_of(file)}\n\n{rules}"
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
        surroundings=_existing([cwd, *search_paths, *env.values(), *own.values()]),
        granted=(*logins, *(job.tools.reachable if job.tools else ())),
        readable=fence.readable if sees else (),
        writable=fence.writable,
        view=fence.view,
        stand_ins=stand_ins,
        proxies={name.lower(): value for name, value in sorted(own.items()) if is_proxy_variable(name)},
        listens=footprint.listens,
        system_tls=footprint.system_tls,
        hosts=HostList(
            configured=(*filterfalse(is_socket_path, job.policy.hosts), *job.spec.hosts, *needs.base_urls),
            provider=tuple(needs.hosts),
            vital=(*job.spec.hosts, *needs.base_urls, *needs.hosts),
            needless=footprint.needless_hosts,
            at_start=footprint.start_hosts,
            sockets=tuple(sockets_in(job.policy.hosts)),
        ),
    )


def _project_settings(roots: Iterable[Path], names: tuple[str, ...], state: tuple[Path, ...]) -> list[Path]:
    """Engines look in the working folder and in each one above it, where their own state may have the same name."""
    found = _existing(folder / name for root in roots for folder in (root, *root.resolve().parents) for name in names)
    return [path for path in found if path.resolve() not in map(Path.resolve, state)]


def _existing(candidates: Iterable[object]) -> tuple[Path, ...]:
    paths = (str(each) for each in candidates)
    return tuple(dict.fromkeys(Path(path) for path in paths if os.path.isabs(path) and os.path.exists(path)))
