"""Commands that never drop an option."""

import click

_UNUSED_CONFIG = click.Option(["--config"], expose_value=False, hidden=True)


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
