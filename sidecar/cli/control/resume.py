"""`run --resume`."""

from pathlib import Path
from typing import Any

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.brief.plan import RESUME
from sidecar.brief.request import DelegateRequest
from sidecar.cli.control.naming import named
from sidecar.cli.control.sending import config_of
from sidecar.cli.programs import as_typed
from sidecar.cli.run.command import Flags, given_options
from sidecar.config.loading import layered
from sidecar.config.reading import validated
from sidecar.control.detaching import JobLaunch


def launch_to_resume(flags: Flags, options: dict[str, Any]) -> JobLaunch:
    assert flags.resume
    if flags.task or flags.file or flags.agents or flags.dry_run:
        raise ConfigError("--resume takes no task, --agent or --dry-run; edit the plan's file, or answer with `send`")
    found = named(flags.resume)
    row = found.one()
    if not row.terms.get("plan"):
        raise ConfigError(
            f"{flags.resume} is no plan; to let a child go on, run {as_typed('send', flags.resume, 'TEXT')}"
        )
    config = config_of(found.session, row, flags.config)
    if flags.sandbox:
        config = layered(
            config, {"policies": {name: {"sandbox": flags.sandbox} for name in config.policies}}, "--sandbox"
        )
    engines = [name.strip() for listed in flags.engines for name in listed.split(",")]
    request = validated(DelegateRequest, given_options(options, engines) | {"task": RESUME}, "run").implying(
        says_yes=flags.yes
    )
    return JobLaunch(
        config, Path(found.session.cwd), folders.state_folder(), [request], resumes=(row.session_id, row.child_id)
    )
