"""Which providers an agent is set up to use, and so which hosts, keys and files it needs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.base.jsonio import as_object, as_objects, as_text
from sidecar.config.engine import AcpEngineSpec, Footprint, Provider
from sidecar.config.protected import expand_paths
from sidecar.config.reading import expand
from sidecar.environments.local.launching.own_settings import (
    content_of,
    mentions,
    names_in,
    own_variables,
    uncommented,
    values_of,
)
from sidecar.permissions.hosts import hosts_in, is_plainly_private, split_host

_BASE_URL = re.compile(r"""(?:base_?url|api_base)["']?\s*[:=]\s*["'](https?://[^"'\s]+)""", re.IGNORECASE)
_REGION = re.compile(r"""(?:region|location|resource_?name)["']?\s*[:=]\s*["']?([\w-]+)""", re.IGNORECASE)


@dataclass
class ProviderNeeds:
    hosts: list[str] = field(default_factory=list)
    base_urls: list[str] = field(default_factory=list)
    """The hosts that the user has pointed it at."""
    keys: list[str] = field(default_factory=list)
    unused_keys: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    state: list[Path] = field(default_factory=list)


def needs_of(engine: AcpEngineSpec, model: str | None, env: Mapping[str, str]) -> ProviderNeeds:
    footprint = engine.footprint
    env = {**env, **own_variables(footprint, env)}
    needs = ProviderNeeds(list(footprint.provider_hosts), base_url_hosts(footprint, env))
    needs.keys += [
        each.text for each in mentions(engine.login.key_pattern, footprint, env) if not each.is_for_servers_alone
    ]
    named, by_user = _named(footprint, model or engine.model, env)
    for name, provider in engine.providers.items():
        chosen = name in by_user or _any_set(provider.when, env)
        if chosen or name in named:
            needs.hosts += _hosts_of(provider, env)
        if chosen:
            needs.keys += [*provider.keys, *provider.when]
            needs.unused_keys += provider.unused_keys
            needs.files += expand_paths(provider.files, env)
            needs.state += filter(Path.is_dir, expand_paths(provider.state, env))
    for file in expand_paths(footprint.catalogues, env):
        for name, entry in content_of(file).items():
            keys = names_in(as_object(entry).get("env"))
            needs.keys += [key for key in keys if name in by_user or key.endswith("_API_KEY")]
            if name in named or _any_set(keys, env):
                for host in hosts_in([_filled(as_text(as_object(entry).get("api")), env)]):
                    if is_plainly_private(split_host(host)[0]):
                        needs.base_urls.append(host)
                    else:
                        needs.hosts.append(host)
    return needs


def _filled(text: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: env.get(found[1], found[0]), text)


def _named(footprint: Footprint, model: str | None, env: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """All that its files name; and those that only the user can have named, which alone may open credentials."""
    state = expand_paths(footprint.state, env)
    settings = expand_paths(footprint.settings, env)
    named = {(model or "").partition("/")[0]}
    by_user = set(named)
    for file, value in values_of(footprint.provider_names, env):
        texts = names_in(value) + [text for each in as_objects(value) for text in names_in([*each.values()])]
        names = {text.partition("/")[0] for text in texts}
        named |= names
        if file in settings or not any(map(file.is_relative_to, state)):
            by_user |= names
    return named, by_user


def _any_set(names: Iterable[str], env: Mapping[str, str]) -> bool:
    return any(env.get(name, "").strip().lower() not in ("", "0", "false", "no", "off") for name in names)


def _hosts_of(provider: Provider, env: Mapping[str, str]) -> Iterator[str]:
    """No wildcard can stand for a region: it would also match anybody's bucket."""
    regions = [expand(text, env, "a provider's region") for text in provider.regions]
    regions += _REGION.findall(uncommented(provider.region_files, env))
    regions = [region for region in dict.fromkeys(regions) if re.fullmatch(r"[A-Za-z0-9-]{1,63}", region)]
    for host in provider.hosts:
        yield from hosts_in([host.replace("{region}", each) for each in regions] if "{" in host else [host])


def base_url_hosts(footprint: Footprint, env: Mapping[str, str]) -> list[str]:
    """Where the user has pointed the engine, in its variables or its own settings."""
    texts = [*(env.get(name, "") for name in footprint.base_url_variables), uncommented(footprint.base_url_files, env)]
    return hosts_in(url for text in texts for url in ([text] if text.startswith("http") else _BASE_URL.findall(text)))
