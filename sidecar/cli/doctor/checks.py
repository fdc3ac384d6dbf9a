"""What `doctor` checks. Each check gives a finding, and each fault its fix."""

import os
import re
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Literal

import anyio
from pydantic import Field

from sidecar.base import folders
from sidecar.base.errors import AcpUnavailable, ConfigError, LedgerError
from sidecar.base.jsonio import Json, as_objects, as_text, dig
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.cli.doctor.live import Step, try_task
from sidecar.cli.doctor.probe import EngineProbe, try_engine
from sidecar.cli.programs import DESKTOP_PATH, as_typed, node_problem, off_path, program_of
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.config.protected import expand_paths
from sidecar.environments.local.launching.launch import find_program
from sidecar.environments.local.launching.variables import own_environment
from sidecar.events import Value
from sidecar.history import database
from sidecar.history.store import Store
from sidecar.sandbox import probe
from sidecar.sandbox.bubblewrap import Bubblewrap
from sidecar.sandbox.overlays import Overlays
from sidecar.sandbox.remedies import installing
from sidecar.workspaces.cloning import clones_ignored_files

Status = Literal["ok", "warning", "fault", "absent"]
Login = Literal["yes", "no", "unknown"]
_CAPABILITIES = {
    "load": "agentCapabilities.loadSession",
    "resume": "agentCapabilities.sessionCapabilities.resume",
    "fork": "agentCapabilities.sessionCapabilities.fork",
    "steering": "_meta.steering.supported",
    "images": "agentCapabilities.promptCapabilities.image",
    "MCP over HTTP": "agentCapabilities.mcpCapabilities.http",
}
_AS_COPY = "A worktree is a copy without ignored files, and an editable install there still points to your own code"
_WITHOUT_LAYERS = "Under review, builds cannot write in the project; and no child can write in your tools' caches"
_UNDER_SRT = (
    "A child that runs commands can reach the services on loopback. Under review, builds cannot write in the project"
)
_SAFE_BUBBLEWRAP = (0, 12)
_LAYERS_NEED = (
    "They need Linux 5.11 with bubblewrap, and ACP_SIDECAR_STATE on a local disk. Without them, name the ignored files "
    "that a worktree needs in .worktreeinclude, and install it with children.worktree_setup."
)


class Finding(Value):
    check: Literal["config", "ledger", "sandbox", "bubblewrap", "worktree", "path", "engine", "environment", "git"]
    status: Status
    summary: str
    fix: str | None = None


class EngineFinding(Finding):
    check: Literal["engine"] = "engine"
    engine: str
    command: str | None = None
    version: str | None = None
    login: Login = "unknown"
    login_detail: str | None = None
    model: str | None = None
    start_s: float | None = None
    sandboxed: bool = False
    capabilities: list[str] = Field(default_factory=list)
    unenforced: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    live: list[Step] = Field(default_factory=list)

    @property
    def works(self) -> bool:
        return self.status in ("ok", "warning")


def check_config(config: Config) -> Finding:
    usual = folders.config_folder() / "runtime.json"
    summary = ", ".join(map(str, config.files)) or f"the shipped defaults; yours would be {usual}"
    if keys := config.projects_in_use:
        summary += f", with the projects {'entries' if keys[1:] else 'entry'} {', then '.join(map(repr, keys))}"
    elif keys is not None:
        summary += "; no projects entry covers this folder"
    return Finding(check="config", status="ok", summary=summary)


def check_ledger() -> Finding:
    """It makes no ledger. A damaged one is set aside, as by any other command."""
    folder = folders.state_folder()
    told = list[str]()
    file = folder / database.FILE_NAME
    elsewhere = "or point ACP_SIDECAR_STATE at another folder."

    def finding(status: Status, summary: str, fix: str | None = None) -> Finding:
        return Finding(check="ledger", status=status, summary=summary, fix=fix)

    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return finding("fault", f"{nearest} is not a folder that you can write", f"Make it one, {elsewhere}")
    if not os.path.lexists(file):
        return finding("ok", f"none yet; it will be {file}")
    try:
        with closing(Store(folder, told.append)) as store:
            verdict = store.check()
            count = len(store.sessions(-1))
    except (LedgerError, OSError, sqlite3.Error) as error:
        return finding("fault", f"{file}: {error}", f"Check its permissions and free space, {elsewhere}")
    if told:
        return finding("warning", told[0])
    if verdict != "ok":
        move = shlex.join(["mv", str(folder), f"{folder}.damaged"])
        return finding("fault", f"{file} is damaged: {one_line(verdict, 200)}", f"Run `{move}`, {elsewhere}")
    if sys.platform != "win32" and folder.stat().st_mode & 0o077 and file.stat().st_mode & 0o077:
        return finding("warning", f"other users can read {file}", f"chmod 700 {shlex.quote(str(folder))}")
    return finding("ok", f"{file}, {count} session{'s' * (count != 1)}, {file.stat().st_size / 1e6:.1f} MB")


async def check_sandbox(config: Config) -> Finding:
    found = await probe()
    name = config.children.policy
    mode = config.policy(name).sandbox
    if isinstance(found, str):
        effects = {"required": "no child can start", "auto": "a child starts only if you say yes"}
        effect = effects.get(mode, "only their own requests hold children to the policy")
        status: Status = "fault" if mode == "required" else "warning"
        summary = f"none, so {effect}"
        if not clones_ignored_files():
            summary += f". {_AS_COPY}"
        return Finding(check="sandbox", status=status, summary=summary, fix=found)
    unused = ""
    if mode == "off":
        unused = f", but the policy {name} turns it off"
    if found.overlays is None:
        return _srt_finding(found.name + unused)
    if problem := await _layer_problem(found.overlays):
        summary = f"{found.name}{unused}, with no copy-on-write layers ({problem}). {_WITHOUT_LAYERS}"
        return Finding(check="sandbox", status="warning", summary=summary, fix=_LAYERS_NEED)
    return Finding(check="sandbox", status="ok", summary=found.name + unused)


def _srt_finding(name: str) -> Finding:
    summary = f"{name}. {_UNDER_SRT}"
    state = folders.state_folder()
    if " " not in str(state):
        return Finding(check="sandbox", status="ok", summary=summary)
    summary += f". Worktrees lie in {state}, and the space in that path breaks some builds"
    fix = (
        "While no sidecar runs, move all that is in that folder, but for runtime.json and roles, to "
        "~/.local/state/acp-sidecar. If ACP_SIDECAR_STATE is set, point it there."
    )
    return Finding(check="sandbox", status="warning", summary=summary, fix=fix)


async def check_bubblewrap() -> Finding | None:
    """Only for one that is too old."""
    found = await probe()
    if not isinstance(found, Bubblewrap):
        return None
    said = await anyio.run_process([found.program, "--version"], check=False)
    version = tuple(map(int, re.findall(rb"\d+", said.stdout)))
    if not version or version >= _SAFE_BUBBLEWRAP:
        return None
    summary = (
        f"{'.'.join(map(str, version))} can follow a child's link out of the sandbox while it makes mount points "
        "(GHSA-pxhw-h44j-8pfx)"
    )
    fix = "Install bubblewrap 0.12 or later, unless your distribution has patched this one."
    return Finding(check="bubblewrap", status="warning", summary=summary, fix=fix)


async def _layer_problem(overlays: Overlays) -> str | None:
    state = folders.state_folder()
    nearest = next(each for each in (state, *state.parents) if each.is_dir())
    try:
        return await overlays.problem_in(nearest / f".acp-sidecar-{os.urandom(4).hex()}")
    except OSError:  # the ledger's check says why
        return None


def check_path(specs: Iterable[AcpEngineSpec]) -> Finding | None:
    """Whether an editor that gets less of a PATH than this shell would still find the agents."""
    sought = [spec for spec in specs if not os.path.dirname(spec.command) and not spec.command.startswith("$")]
    homes = {os.path.dirname(program) for spec in sought if "PATH" not in spec.env and (program := program_of(spec))}
    if sys.platform == "win32" or not (missed := sorted(homes - set(DESKTOP_PATH))):
        return None
    summary = f"an editor started from the desktop may not search {', '.join(missed)}"
    fix = f"`{as_typed('setup', 'EDITOR')}` prints an entry that sets PATH."
    return Finding(check="path", status="warning", summary=summary, fix=fix)


async def check_engine(config: Config, spec: AcpEngineSpec) -> EngineFinding:
    try:
        program = find_program(spec)
        if program is None:
            return _missing(spec)
        old_node = await anyio.to_thread.run_sync(node_problem, spec, program)
        env = own_environment(spec, os.environ)
    except ConfigError as error:
        return EngineFinding(engine=spec.name, status="fault", summary="cannot start", fix=str(error))
    tried = await try_engine(config, spec)
    login, detail = _login(spec, tried, env)
    status, summary, fix = _verdict(spec, tried, login, old_node)
    if status == "ok" and tried.sandboxed and (lacking := _lacking(spec, env)):
        status = "warning"
        fix = installing(lacking)
        summary += f", but it has no {lacking} and may not download it"
    return EngineFinding(
        engine=spec.name,
        status=status,
        summary=summary,
        fix=fix,
        command=program,
        version=_said(tried.greeting, "agentInfo.version"),
        login=login,
        login_detail=detail,
        model=tried.model,
        start_s=tried.seconds and round(tried.seconds, 2),
        sandboxed=tried.sandboxed,
        capabilities=[name for name, path in _CAPABILITIES.items() if dig(tried.greeting, path) not in (None, False)],
        unenforced=list(spec.strict.unenforced),
        notes=[words for words in dict.fromkeys(tried.notes) if words not in f"{summary}{fix}"],
    )


async def check_live(config: Config, finding: EngineFinding) -> EngineFinding:
    steps, notes = await try_task(config, finding.engine)
    update: Json = {"live": steps, "notes": list(dict.fromkeys([*finding.notes, *notes]))}
    if steps[0].ok and finding.login == "unknown":
        update |= {"login": "yes", "login_detail": "it has answered"}
    if not all(step.ok for step in steps):
        update |= {"status": "fault", "summary": "starts, but failed its task"}
    return finding.model_copy(update=update)


def _lacking(spec: AcpEngineSpec, env: dict[str, str]) -> str | None:
    for name, helper in spec.footprint.programs.items():
        if not (
            shutil.which(helper.command, path=env.get("PATH"))
            or any(map(os.path.exists, expand_paths([helper.own_copy], env)))
        ):
            return name
    return None


def _missing(spec: AcpEngineSpec) -> EngineFinding:
    summary = "not installed"
    fix = spec.install or f"Install it, or set engines.{spec.name}.command to its full path."
    if os.path.isfile(spec.command) and os.path.dirname(spec.command):
        summary = f"{spec.command} is not executable"
        fix = f"chmod +x {shlex.quote(spec.command)}"
    elif found := off_path(spec):
        summary = f"installed as {found}, which is not on PATH"
        fix = f'export PATH={shlex.quote(os.path.dirname(found))}:"$PATH"; for an editor, {as_typed("setup", "EDITOR")}'
    elif spec.cli and shutil.which(spec.cli):
        summary = f"`{spec.cli}` is installed, but not its ACP adapter `{spec.command}`"
    elif not spec.install:
        summary = f"`{spec.command}` was not found"
    return EngineFinding(engine=spec.name, status="absent", summary=summary, fix=fix)


def _said(frame: Json | None, path: str) -> str | None:
    return one_line(masked(as_text(dig(frame, path))), 80) or None


def _wants_login(tried: EngineProbe) -> bool:
    return isinstance(tried.error, AcpUnavailable) and tried.error.error_class == "login"


def _login(spec: AcpEngineSpec, tried: EngineProbe, env: dict[str, str]) -> tuple[Login, str | None]:
    """Only what the agent has said counts: a session opens without a login in some, and a key may be wrong."""
    kind = _said(tried.auth_status, "kind")
    if _wants_login(tried):
        keys = [key for keys in spec.login.key_methods.values() for key in keys if env.get(key)]
        way = spec.login.method or next(iter(keys), None)
        if way:
            return "unknown", f"the first run logs in with {way}"
        return "no", None
    state = _said(tried.auth, "state")
    if state == "authenticated":
        active = (each for each in as_objects(dig(tried.auth, "accounts")) if each.get("active"))
        return "yes", _said(next(active, None), "label")
    if state == "unauthenticated":
        return "no", None
    if state == "not_required":
        return "yes", "it needs none"
    if kind:
        if kind == "none":
            return "no", None
        return ("yes", _said(tried.auth_status, "label"))
    key = next((key for key in spec.login.all_keys if env.get(key)), None)
    has_login = spec.login.hint or dig(tried.greeting, "authMethods")
    if key:
        return "unknown", f"{key} is set"
    if has_login:
        return "unknown", "only a prompt would tell"
    return "unknown", None


def _verdict(
    spec: AcpEngineSpec, tried: EngineProbe, login: Login, old_node: str | None
) -> tuple[Status, str, str | None]:
    new_node = f"{old_node} Install a newer one, for example with `nvm install {spec.min_node}`, then the agent again."
    if login == "no":
        hint, _, ours = str(tried.error or "Log in with its own command.").partition("\n")
        return "fault", "not logged in", f"{spec.login.hint or hint}\n{ours}".strip()
    if tried.error and not _wants_login(tried):
        cause = "\n".join(line for line in str(tried.error).splitlines() if "acp-sidecar doctor" not in line)
        if not isinstance(tried.error, AcpUnavailable) or tried.error.error_class != "unavailable":
            return "fault", "cannot start", cause  # these name their own fix
        if "add to your config: " in cause or "To allow it, add" in cause:
            return "fault", "cannot start", cause
        check = f"Check engines.{spec.name}: its command must start an ACP agent on stdio."
        update = ""
        if spec.install:
            update = f" To update it: {spec.install}"
        return "fault", cause, new_node if old_node else check + update
    if tried.error:
        summary = "starts"
    else:
        summary = f"ready in {tried.seconds:.1f} s"
    if old_node:
        return "warning", summary, new_node
    return "ok", summary, None
