"""`acp-sidecar doctor`: run the checks, print their findings, and say what to do next."""

import os
from collections.abc import Iterator

import anyio
import click

from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.jsonio import for_terminal
from sidecar.base.tasks import task_group
from sidecar.base.text import printable
from sidecar.cli.display import Display, wrapped
from sidecar.cli.doctor import checks
from sidecar.cli.doctor.checks import EngineFinding, Finding
from sidecar.cli.doctor.remote import examine_remote, with_sent_engines
from sidecar.cli.doctor.secrets import remember_secrets, scrubbed
from sidecar.cli.doctor.trial import check_worktree
from sidecar.cli.flags import configured
from sidecar.cli.process import INTERRUPTED
from sidecar.cli.programs import as_typed
from sidecar.cli.signals import on_signal
from sidecar.config.models import Config

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "fault": ("✗", "red"), "absent": ("-", "bright_black")}


def doctor_command(names: tuple[str, ...], output: str, file: str | None, *, on: str | None, live: bool) -> int:
    try:
        config = with_sent_engines(configured(file))
    except ConfigError as error:  # no engine is tried, since the defaults may not be what the user means to start
        fix = "Correct the file; its engines are tried after that."
        _print([Finding(check="config", status="fault", summary=str(error), fix=fix), checks.check_ledger()], output)
        return error.exit_code
    names = tuple(dict.fromkeys(config.engine(name).name for name in names))
    if live and on:
        raise ConfigError(
            f"--live tries this machine's engines; to try one there, use `{as_typed('run', '--on', on, 'say hello')}`"
        )
    if live:
        click.echo("This sends each ready engine one tiny task, which spends a few tokens.\n", err=output == "json")
    if on:
        findings = anyio.run(examine_remote, config, on, names)
    else:
        findings = anyio.run(_examine, config, names, live)
    if findings is None:
        return INTERRUPTED
    _print(findings, output)
    unasked = {name for name, spec in config.engines.items() if spec.secondary} - {*_needed(config, names)}
    engines = [each for each in findings if isinstance(each, EngineFinding)]
    working = [each.engine for each in engines if each.works and _counts(config, names, each.engine)]
    if output == "text" and not on:
        print(f"\n{_next_step(working, names)}")
    if not working or any(each.status == "fault" and each.engine not in unasked for each in engines):
        return AcpUnavailable.exit_code
    return int(any(each.status == "fault" for each in findings if each not in engines))


def _counts(config: Config, names: tuple[str, ...], name: str) -> bool:
    """The embedded engine always works, which proves nothing unless it was asked for."""
    return name not in config.engines or config.engines[name].auto or name in _needed(config, names)


def _needed(config: Config, names: tuple[str, ...]) -> tuple[str, ...]:
    return names or (config.lead.engine, config.children.engine)


async def _examine(config: Config, names: tuple[str, ...], live: bool) -> list[Finding] | None:
    """None when it is interrupted."""
    specs = [config.engines[name] for name in names or config.engines]
    found: dict[str, EngineFinding] = {}

    async def check(name: str) -> None:
        remember_secrets(config.engines[name])
        finding = await checks.check_engine(config, config.engines[name])
        if live and finding.works and name != "local":  # which has no model to understand the task
            finding = await checks.check_live(config, finding)
        remember_secrets(config.engines[name])  # a token may have been refreshed
        missed = finding.status == "absent" and name in _needed(config, names)
        if missed:
            found[name] = finding.model_copy(update={"status": "fault"})
        else:
            found[name] = finding

    general = [checks.check_config(config), checks.check_ledger(), await checks.check_sandbox(config)]
    with anyio.CancelScope() as scope, on_signal(scope.cancel):
        general += filter(None, [await checks.check_bubblewrap(), await check_worktree(config)])
        async with task_group() as tasks:
            for spec in specs:
                tasks.start_soon(check, spec.name)
    if scope.cancel_called:
        return None
    return [*general, *filter(None, [checks.check_path(specs)]), *(found[spec.name] for spec in specs)]


def _print(findings: list[Finding], output: str) -> None:
    findings = [type(each).model_validate(scrubbed(each.model_dump())) for each in findings]
    if output == "json":
        print(*(for_terminal(each.model_dump()).decode() for each in findings), sep="\n")
        return
    names = [printable(each.engine if isinstance(each, EngineFinding) else each.check) for each in findings]
    width = max(map(len, names))
    columns = Display.of().width
    room = columns and columns - width - 4
    for name, finding in zip(names, findings, strict=True):
        mark, colour = _MARKS[finding.status]
        lines = printable("\n".join(_lines(finding))).split("\n")
        text = ("\n" + " " * (width + 4)).join(piece for line in lines for piece in wrapped(line, room))
        click.echo(f"{mark if os.environ.get('NO_COLOR') else click.style(mark, colour)} {name:<{width}}  {text}")


def _lines(finding: Finding) -> Iterator[str]:
    if isinstance(finding, EngineFinding) and finding.command:
        started = finding.start_s is not None
        sandbox = "sandboxed" if finding.sandboxed else "not sandboxed"
        yield f"{finding.summary}, {sandbox}" if started else finding.summary
        if finding.login_detail:
            login = f"{finding.login} ({finding.login_detail})"
        else:
            login = finding.login
        facts = {
            "Command": f"{finding.command}, version {finding.version}" if finding.version else finding.command,
            "Login": login if finding.works and login != "unknown" else None,
            "Model": finding.model,
            "Offers": ", ".join(finding.capabilities),
        }
        yield from (f"{name}: {fact}" for name, fact in facts.items() if fact)
        yield from (f"Not enforced: {gap}" for gap in finding.unenforced if finding.works)
        for step in finding.live:
            yield f"Live, {step.step}: {'ok' if step.ok else f'failed: {step.detail}'}"
        yield from (f"Note: {words}" for words in finding.notes)
    else:
        yield finding.summary
    if finding.fix:
        yield f"Fix: {finding.fix}"


def _next_step(working: list[str], names: tuple[str, ...]) -> str:
    if not working:
        return f"No agent is ready. Apply a fix above, then run again:\n\n    {as_typed('doctor', *names)}"
    task = as_typed("run", "-e", working[0], "say hello")
    return f"Ready: {', '.join(working)}. Next:\n\n    {task}\n    {as_typed('setup', 'zed')}    # or another editor"
