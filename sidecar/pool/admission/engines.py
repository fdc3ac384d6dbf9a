"""Choosing an engine for `auto`."""

from sidecar.base.errors import AcpUnavailable
from sidecar.child.failover import Breakers
from sidecar.config.models import AUTO, Config
from sidecar.environments.local.launching.launch import is_installed


def chosen_engine(config: Config, name: str, breakers: Breakers, other_than: str | None = None) -> str:
    """`auto` takes the first installed engine whose breaker is closed, from another vendor if there is one."""
    if name != AUTO:
        return config.engine(name).name
    installed = [spec for spec in config.engines.values() if spec.auto and is_installed(spec)]
    if not installed:
        commands = "; ".join(f"`{spec.install}`" for spec in config.engines.values() if spec.install)
        raise AcpUnavailable(
            f"no agent was found on PATH. Install one ({commands}), or try the built-in engine `local`. "
            "`acp-sidecar doctor` says more."
        )
    usable = [spec for spec in installed if not breakers.is_open(spec.name)]
    if not usable:
        names = ", ".join(spec.name for spec in installed)
        raise AcpUnavailable(f"every installed engine has just failed ({names}). Wait a while, or name one to try it.")
    avoided = None
    if other_than in config.engines:
        avoided = config.engines[other_than].vendor or other_than
    return min(usable, key=lambda spec: (spec.secondary, (spec.vendor or spec.name) == avoided)).name
