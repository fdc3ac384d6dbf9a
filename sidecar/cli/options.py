"""Commands that never drop an option, and their list in `--help`."""

import click

_UNUSED_CONFIG = click.Option(["--config"], expose_value=False, hidden=True)
SECTIONS = {
    "Get started": ("demo", "doctor", "init", "setup"),
    "Hand over work": ("run", "wait", "watch", "send", "stop"),
    "Look at it": ("status", "diff", "show", "check", "open"),
    "Land it": ("apply", "land", "undo"),
    "Clean up": ("discard", "prune"),
    "Look things up": ("engines", "roles", "policies", "sessions"),
    "For editors and tools": ("serve", "mcp", "schema", "completion", "replay"),
}


class Command(click.Command):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Every command takes `--config`, so that an alias or a wrapper can always give it."""
        params = super().get_params(ctx)
        if any(param.name == "config" for param in params):
            return params
        return [*params, _UNUSED_CONFIG]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Of an option that is given twice, click would keep only the last value."""
        given = []
        if not ctx.resilient_parsing:
            given = self.make_parser(ctx).parse_args(args=list(args))[2]
        for option in given:
            takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if takes_one and given.count(option) > 1:
                raise click.UsageError(f"{option.opts[-1]} is given twice, and takes one value. Keep one of them.", ctx)
        return super().parse_args(ctx, args)


class Group(click.Group):
    command_class = Command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(len(name) for names in SECTIONS.values() for name in names)
        room = formatter.width - widest - 4
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(widest), self.commands[name].get_short_help_str(room)) for name in names]
                )
