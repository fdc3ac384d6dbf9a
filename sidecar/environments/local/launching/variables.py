"""The variables that an agent gets."""

import json
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from sidecar.base import redact
from sidecar.base.jsonio import Json, as_object, merged
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import name_of
from sidecar.config.protected import own_name
from sidecar.config.reading import expand, parse_object, variables_in
from sidecar.environments.local.launching.project_files import login_variables
from sidecar.environments.local.launching.providers import ProviderNeeds, needs_of
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.permissions.secrets import is_named, scrubbed, secret_variables, without_logins
from sidecar.workspaces.git import plain_environment
from sidecar.workspaces.relocation import moved_variables

PARENT_VARIABLE = "ACP_SIDECAR_CHILD_ID"
"""Set for each child, so that a sidecar further down knows that it is inside one."""
KEY_LIKE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)(?:_|$)", re.IGNORECASE)
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_NETWORK = (*_PROXIES, *map(str.lower, _PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")


def variables(**more: str) -> dict[str, str]:
    return {**os.environ, "ACP_SIDECAR_PYTHON": sys.executable, **more}


def own_environment(engine: AcpEngineSpec, base: Mapping[str, str]) -> dict[str, str]:
    """`base` with the engine's `env` applied."""
    where = f"engine {name_of(engine)}"
    own = {name: expand(value, variables(), where) for name, value in engine.env.items() if value is not None}
    redact.remember([*own.values(), *(os.environ.get(key, "") for key in engine.login.all_keys)])
    return {name: value for name, value in base.items() if name not in engine.env} | own


class Variables(NamedTuple):
    given: dict[str, str]
    needs: ProviderNeeds
    own_keys: frozenset[str]
    """The names that pass as the engine's login."""
    withheld: list[str]


def environment_for(spec: LocalSpec) -> Variables:
    """A child gets no secret but its engine's login and what its policy names."""
    engine = spec.engine
    if spec.is_lead:
        env = own_environment(engine, os.environ)
    else:
        env = own_environment(engine, plain_environment() | {PARENT_VARIABLE: spec.child_id})
    for project, copy in spec.fence.copied.items():
        env |= moved_variables(env, project, copy)
    if spec.policy:
        found = {name: value for name, value in login_variables(spec, env).items() if name not in engine.env}
        redact.remember(value for name, value in found.items() if KEY_LIKE.search(name))
        env = found | env
    needs = needs_of(engine, spec.model, env)
    own = {*_keys_of(engine), *engine.login.shared_keys}.difference(needs.unused_keys)
    own |= {*needs.keys, *engine.env, *engine.footprint.base_url_variables}
    if not engine.login.all_keys and (program := own_name(engine)):
        own |= {name for name in env if name.startswith(f"{program.upper().replace('-', '_')}_")}
    if spec.is_lead:
        return Variables(env, needs, frozenset(own), [])
    others = {key for engine in spec.config.engines_anywhere for key in _keys_of(engine)}
    passed = spec.policy.env if spec.policy else ()
    secret = (others.intersection(env) | remember_secrets(env)) - own
    withheld = sorted(name for name in secret if not is_named(name, passed))
    for name in withheld:
        value = env.pop(name)
        if name.startswith("GIT_CONFIG_"):  # git refuses to run if one of those that it counts is missing
            env[name] = scrubbed(f"value={value}").text.removeprefix("value=")
        elif re.search("(?i)index|registry|goproxy", name) and not secret_variables({name: without_logins(value)}):
            env[name] = without_logins(value)  # a cache knows its packages by their registry
    return Variables(env, needs, frozenset(own), withheld)


def remember_secrets(env: Mapping[str, str]) -> set[str]:
    """Have the secrets among these variables masked from now on, and return their names."""
    secrets = secret_variables(env)
    redact.remember(part for parts in secrets.values() for part in parts)
    return set(secrets)


def _keys_of(engine: AcpEngineSpec) -> set[str]:
    """The variables that it declares for its keys: in `login.keys`, or in `env` under a name that says so."""
    entries = ([name, *variables_in(value)] for name, value in engine.env.items() if value)
    return {*engine.login.keys, *(name for names in entries if KEY_LIKE.search(names[0]) for name in names)}


def variables_used_by(engine: AcpEngineSpec) -> set[str]:
    """The names that a program must pass on if it gives the sidecar only those that are asked for."""
    used = {*engine.login.all_keys, *engine.login.env_names, *engine.footprint.base_url_variables, *_NETWORK}
    for provider in engine.providers.values():
        used |= {*provider.when, *provider.keys}
    mentioned = variables_in(
        engine.model_dump_json(include={"command", "args", "env", "login", "providers", "footprint"})
    )
    return used | {name for name in mentioned if not name.startswith("ACP_SIDECAR_")}


def apply(env: dict[str, str], changes: Json) -> None:
    for name, value in changes.items():
        if value is None:
            env.pop(name, None)
        elif isinstance(value, dict):
            env[name] = json.dumps(merged(as_object(parse_object(env.get(name, ""), f"${name}")), value))
        else:
            env[name] = value if isinstance(value, str) else json.dumps(value)
