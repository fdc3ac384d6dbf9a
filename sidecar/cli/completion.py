"""Shell completion: the script for a shell, and the names that it offers. Light to import."""

from typing import TYPE_CHECKING

import click

from sidecar.base.errors import ConfigError, unknown

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from sidecar.config.models import Config

_SHELLS = ("bash", "zsh", "fish")


def completion_command(cli: click.Command, shell: str) -> int:
    from click.shell_completion import get_completion_class

    script = None
    if shell in _SHELLS:
        script = get_completion_class(shell)
    if script is None:
        raise ConfigError(unknown("shell", shell, _SHELLS))
    print(script(cli, {}, "acp-sidecar", "_ACP_SIDECAR_COMPLETE").source())
    return 0


def _config(context: click.Context) -> "Config":
    from sidecar.config.loading import for_folder, load_config, shipped_config

    try:
        return for_folder(load_config(context.params.get("config")), context.params.get("cwd") or ".")
    except ConfigError:  # a key press is no time to report it
        return shipped_config()


def engine_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in _config(context).engines if name.startswith(typed)]


def policy_names(context: click.Context, _: click.Parameter, typed: str) -> "list[CompletionItem]":
    """Files, once no name fits."""
    from click.shell_completion import CompletionItem

    names = [CompletionItem(name) for name in _config(context).policies if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def role_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from pathlib import Path

    from sidecar.brief.roles import roles_for

    return [
        name for name in roles_for(_config(context), Path(context.params.get("cwd") or ".")) if name.startswith(typed)
    ]


def editor_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from sidecar.cli.setup import TARGETS

    return [name for name in TARGETS if name.startswith(typed)]


def shell_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return [name for name in _SHELLS if name.startswith(typed)]
