"""What one agent's sandbox must show, hide and let through, from its policy, fence and engine."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import AcpUnavailable
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.protected import KEYCHAINS, expand_paths, state_of_engine
from sidecar.environments.local.launching.own_home import links_for, with_own_home
from sidecar.environments.local.launching.own_settings import is_proxy_variable, own_variables, text_of, without_proxies
from sidecar.environments.local.launching.settings_for_child import with_stand_ins
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.environments.local.launching.variables import Variables
from sidecar.permissions.hosts import is_socket_path
from sidecar.permissions.policy import Policy, can_allow, can_see, can_write
from sidecar.permissions.rules import PathAccess
from sidecar.permissions.secrets import has_secret_name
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


async def missing_sandbox(policy: Policy) -> str | None:
    """Why there is none, with the fix, if going without one takes the user's yes."""
    found = await probe() if policy.sandbox == "auto" else None
    return found if isinstance(found, str) else None


async def require_sandbox(policy: Policy) -> None:
    """Raises AcpUnavailable if there is none, and the policy does not say to go without."""
    if cause := await missing_sandbox(policy):
        raise without_sandbox(cause)


def without_sandbox(cause: str) -> AcpUnavailable:
    return AcpUnavailable(
        f"no child was started, since it would run with all your rights: {cause}\n"
        'To go without a sandbox, add --sandbox off, or set "sandbox": "off" in the policy.',
        "sandbox",
    )


def confinement_for(
    spec: LocalSpec, argv: list[str], variables: Variables, cwd: Path, rules: str, scratch: Path
) -> Confinement:
    """It blocks."""
    assert spec.policy
    footprint = spec.engine.footprint
    env = variables.given
    needs = variables.needs
    state = state_of_engine(spec.engine, env)
    programs = [sys.executable, sys.prefix, sys.base_prefix, folders.PACKAGE, *argv]
    for server in spec.servers:
        if not spec.shares_home:
            programs += [server.get("command", ""), *server.get("args", ())]
    search_paths = [part for name in ("PATH", "PYTHONPATH") for part in env.get(name, "").split(os.pathsep)]
    own = own_variables(footprint, env)
    values = [value for name, value in env.items() if name in variables.own_keys or not _names_a_secret(name)]
    texts = without_proxies(footprint, env)
    if rules:
        texts |= {file: f"{text_of(file)}\n\n{rules}" for file in expand_paths([spec.engine.strict.rules.into], env)}
    if not spec.is_lead:
        texts = with_stand_ins(footprint, env, [*variables.own_keys, *spec.policy.env], texts)
    hidden = (*spec.fence.hidden, *_project_settings(spec.fence.roots, footprint.hidden_settings, tuple(state)))
    terms = Confinement(
        fence=replace(spec.fence, hidden=hidden),
        access=_access_under(spec.policy),
        shared=tuple(expand_paths(footprint.shared, env)),
        own_settings={
            path: pattern.endswith("/") for pattern in footprint.settings for path in expand_paths([pattern], env)
        },
        never_made=tuple(expand_paths(footprint.never_made, env)),
        needed_files={
            path: text for name, text in footprint.needed_files.items() for path in expand_paths([name], env)
        },
        programs=_existing(programs),
        surroundings=_existing([cwd, *search_paths, *values, *own.values()]),
        granted=(
            *expand_paths(spec.engine.login.files, env),
            *needs.files,
            *_keychain_for(spec.engine, env),
            *(spec.tools.reachable if spec.tools else ()),
        ),
        stand_ins={file: text.encode(errors="replace") for file, text in texts.items()},
        proxies={name.lower(): value for name, value in sorted(own.items()) if is_proxy_variable(name)},
        listens=footprint.listens,
        runs_commands=can_allow(spec.policy, "execute", sandboxed=True),
        system_tls=footprint.system_tls,
        hosts=HostList(
            configured=(*filterfalse(is_socket_path, spec.policy.hosts), *spec.engine.hosts, *needs.base_urls),
            provider=tuple(needs.hosts),
            vital=(*spec.engine.hosts, *needs.base_urls, *needs.hosts),
            needless=footprint.needless_hosts,
            at_start=footprint.start_hosts,
            sockets=tuple(sockets_in(spec.policy.hosts)),
        ),
    )
    if spec.shares_home:
        terms = replace(terms, shared=(*terms.shared, *state, *needs.state))
    else:
        chosen = _existing([cwd, *(env.get(name, "") for name in variables.own_keys), *own.values()])
        terms = with_own_home(terms, spec, env, [*state, *needs.state], chosen, scratch)
    return replace(terms, links=terms.links | links_for(terms, _spelled(terms)))


def _keychain_for(engine: AcpEngineSpec, env: Mapping[str, str]) -> list[Path]:
    """It cannot be opened in part, so an engine that has another way to log in goes without."""
    ways = [*engine.login.keys, *(name for provider in engine.providers.values() for name in provider.when)]
    if sys.platform == "darwin" and engine.login.keychain and not any(map(env.get, ways)):
        return expand_paths([KEYCHAINS], env)
    return []


def _names_a_secret(name: str) -> bool:
    """Such as `DB_PASSWORD_FILE`."""
    return has_secret_name(name.removesuffix("_FILE").removesuffix("_PATH"))


def _access_under(policy: Policy) -> PathAccess:
    if can_write(policy, sandboxed=True):
        return "write"
    return "read" if can_see(policy) else "none"


def _spelled(terms: Confinement) -> list[Path]:
    fence = terms.fence
    of_fence = [*fence.roots, *fence.readable, *fence.writable, *fence.for_commands, *fence.stand_ins]
    return [*of_fence, *terms.programs, *terms.toolchains, *terms.granted, *terms.shared, *terms.hosts.sockets]


def _project_settings(roots: Iterable[Path], names: tuple[str, ...], state: tuple[Path, ...]) -> list[Path]:
    """Engines look in the working folder and in each one above it, where their own state may have the same name."""
    found = _existing(folder / name for root in roots for folder in (root, *root.resolve().parents) for name in names)
    return [path for path in found if path.resolve() not in map(Path.resolve, state)]


def _existing(candidates: Iterable[object]) -> tuple[Path, ...]:
    paths = (str(each) for each in candidates)
    return tuple(dict.fromkeys(Path(path) for path in paths if os.path.isabs(path) and os.path.exists(path)))
