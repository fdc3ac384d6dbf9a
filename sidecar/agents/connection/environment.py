"""The variables that an agent gets."""

import json
import os
import re
import sys
from collections.abc import Mapping

from sidecar.agents.connection.project_files import login_variables
from sidecar.agents.connection.providers import ProviderNeeds, needs_of
from sidecar.agents.spec import AgentSpec
from sidecar.base import redact
from sidecar.base.jsonio import Json, as_object, merged
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import name_of
from sidecar.config.reading import expand, parse_object, variables_in
from sidecar.workspaces.git import plain_environment

PARENT_VARIABLE = "ACP_SIDECAR_CHILD_ID"
"""Set for each child, so that a sidecar further down knows that it is inside one."""
KEY_LIKE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)(?:_|$)", re.IGNORECASE)
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_NETWORK = (*_PROXIES, *map(str.lower, _PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")


def variables(**more: str) -> dict[str, str]:
    return {**os.environ, "ACP_SIDECAR_PYTHON": sys.executable, **more}


def own_environment(spec: AcpEngineSpec, base: Mapping[str, str]) -> dict[str, str]:
    """`base` with the engine's `env` applied."""
    where = f"engine {name_of(spec)}"
    own = {name: expand(value, variables(), where) for name, value in spec.env.items() if value is not None}
    redact.remember([*own.values(), *(os.environ.get(key, "") for key in spec.login.all_keys)])
    return {name: value for name, value in base.items() if name not in spec.env} | own


def environment_for(job: AgentSpec) -> tuple[dict[str, str], ProviderNeeds, list[str]]:
    """With what its providers need, and the names of the keys that are kept from it."""
    spec = job.spec
    env = own_environment(spec, os.environ if job.is_lead else plain_environment() | {PARENT_VARIABLE: job.child_id})
    if job.policy:
        found = {name: value for name, value in login_variables(job, env).items() if name not in spec.env}
        redact.remember(value for name, value in found.items() if KEY_LIKE.search(name))
        env = found | env
    needs = needs_of(spec, job.model, env)
    others = set() if job.is_lead else {key for engine in job.config.engines_anywhere for key in _keys_of(engine)}
    withheld = sorted(others.intersection(env) - {*_keys_of(spec), *spec.login.shared_keys, *needs.keys, *spec.env})
    return {name: value for name, value in env.items() if name not in withheld}, needs, withheld


def _keys_of(spec: AcpEngineSpec) -> set[str]:
    """The variables that it declares for its keys: in `login.keys`, or in `env` under a name that says so."""
    entries = ([name, *variables_in(value)] for name, value in spec.env.items() if value)
    return {*spec.login.keys, *(name for names in entries if KEY_LIKE.search(names[0]) for name in names)}


def variables_used_by(spec: AcpEngineSpec) -> set[str]:
    """The names that a program must pass on if it gives the sidecar only those that are asked for."""
    used = {*spec.login.all_keys, *spec.login.env_names, *spec.footprint.base_url_variables, *_NETWORK}
    for provider in spec.providers.values():
        used |= {*provider.when, *provider.keys}
    mentioned = variables_in(
        spec.model_dump_json(include={"command", "args", "env", "login", "providers", "footprint"})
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
