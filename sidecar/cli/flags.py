"""Flags as the last layer of the config."""

from collections.abc import Iterable

from sidecar.config.loading import for_folder, layered, load_config, with_policy_file
from sidecar.config.models import Config


def configured(
    file: str | None,
    *,
    folder: str = ".",
    lead: str | None = None,
    lead_policy: str | None = None,
    child_policy: str | None = None,
    allowed: Iterable[str] = (),
    circuit: str | None = None,
    sandbox: str | None = None,
) -> Config:
    config = for_folder(load_config(file), folder)
    if lead:
        config = layered(config, {"lead": {"engine": lead}}, "--lead")
    if circuit:
        config = layered(config, {"circuit": {"profile": circuit}}, "--circuit")
    if lead_policy:
        config, name = with_policy_file(config, lead_policy)
        config = layered(config, {"lead": {"policy": name}}, "--policy")
    if child_policy:
        config, name = with_policy_file(config, child_policy)
        config.policy(name)
        config = layered(config, {"children": {"policy": name}}, "the children's policy")
    for each in allowed:
        config, name = with_policy_file(config, each)
        config = layered(
            config, {"children": {"allowed_policies": [*config.children.allowed_policies, name]}}, "--allow-policy"
        )
    if sandbox:
        config = layered(config, {"policies": {name: {"sandbox": sandbox} for name in config.policies}}, "--sandbox")
    return config
