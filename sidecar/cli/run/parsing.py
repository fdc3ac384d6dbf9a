"""A task that begins with a dash would be read as flags: `-help me` as `-h -e 'lp me'`."""

import os

import click

_FIX = "If that is the task, put -- before it: acp-sidecar run [OPTIONS] -- TASK"


class TakesTask(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.params if isinstance(each, click.Option)]
        valued, words = {name for each in options if not each.is_flag for name in each.opts}, iter(args)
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
