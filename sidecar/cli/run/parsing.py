"""The flags of `run`: its own, and those of a request, whose import would slow every other command down."""

import os
from functools import cached_property

import click

from sidecar.cli import completion
from sidecar.cli.options import Command

_FIX = "If that is the task, put -- before it: acp-sidecar run [OPTIONS] -- TASK"


class TakesTask(Command):
    @cached_property
    def _of_request(self) -> list[click.Parameter]:
        from sidecar.brief.request import OPTIONS

        return [
            click.Option(
                [name, field],
                metavar=flag.value or None,
                help=flag.help,
                is_flag=None if flag.value else True,
                multiple=repeats,
                type=click.Path(readable=False) if flag.value in ("FILE", "FOLDER") else None,
                shell_complete={"policy": completion.policy_names, "role": completion.role_names}.get(field),
            )
            for name, (field, flag, repeats) in OPTIONS.items()
            if flag.help
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        return [*own[:3], *self._of_request, *own[3:]]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A task that begins with a dash would be read as flags: `-help me` as `-h -e 'lp me'`."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        valued = {name for each in options if not each.is_flag for name in each.opts}
        words = iter(args)
        while (word := next(words, "--")) != "--":
            name = word.partition("=")[0]
            if word in valued:
                next(words, None)
            elif name[:1] == "-" and len(name.split()) > 1 and not (name[:2] == "-f" and os.path.exists(word[2:])):
                raise click.UsageError(f"{word[:40]!r} is no option. {_FIX}", ctx)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()}\n{_FIX}", ctx) from None
