"""Where programs are: the sidecar itself, agents that PATH misses, and Node."""

import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

from sidecar.base.errors import ConfigError
from sidecar.config.engine import AcpEngineSpec
from sidecar.environments.local.launching.launch import find_program
from sidecar.environments.local.launching.variables import own_environment

NAME = "acp-sidecar"
DESKTOP_PATH = ("/usr/bin", "/bin", "/usr/sbin", "/sbin", *(() if sys.platform == "darwin" else ("/usr/local/bin",)))
"""All that an editor started from the desktop can be counted on to search."""
USUAL_FOLDERS = (
    "~/.local/bin",
    "~/.npm-global/bin",
    "~/.nvm/versions/node/*/bin",
    "~/.local/share/fnm/node-versions/*/installation/bin",
    "~/.local/share/mise/shims",
    "~/.local/share/pnpm",
    "~/.asdf/shims",
    "~/.volta/bin",
    "~/.bun/bin",
    "~/AppData/Roaming/npm",
    "/opt/homebrew/bin",
    "/usr/local/bin",
)


def own_command() -> list[str]:
    """What starts this very installation, from any folder and with any PATH."""
    if os.path.basename(sys.argv[0]) == NAME and os.access(sys.argv[0], os.X_OK):
        return [os.path.abspath(sys.argv[0])]
    script = shutil.which(NAME, path=sysconfig.get_path("scripts"))
    if script:
        return [script]
    return [sys.executable, "-P", "-m", "sidecar"]


def as_typed(*args: str) -> str:
    """A command of ours, in the shortest form that works in the user's shell."""
    program, *rest = own_command()
    on_path = shutil.which(NAME)
    if not rest and on_path and os.path.samefile(on_path, program):
        program = NAME
    elif not rest and program.startswith(os.path.join(os.getcwd(), "")):
        program = os.path.join(os.curdir, os.path.relpath(program))
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([program, *rest, *args])


def program_of(spec: AcpEngineSpec) -> str | None:
    try:
        return find_program(spec)
    except ConfigError:
        return None


def off_path(spec: AcpEngineSpec) -> str | None:
    """Where an installer has put a command that PATH does not find. Of several Node versions, the newest."""
    if os.path.dirname(spec.command) or program_of(spec):
        return None
    folders = [
        folder
        for pattern in USUAL_FOLDERS
        for folder in sorted(glob.glob(os.path.expanduser(pattern)), key=_numbers, reverse=True)
    ]
    return shutil.which(spec.command, path=os.pathsep.join(folders))


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def node_problem(spec: AcpEngineSpec, program: str) -> str | None:
    """Why the Node that this engine would get is not good enough for it."""
    if not spec.min_node or not _is_script(program):
        return None
    env = own_environment(spec, os.environ)
    node = shutil.which("node", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env))))
    if node is None:
        return f"It needs Node {spec.min_node} or later, and there is no `node` on PATH."
    try:
        said = subprocess.run([node, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10, env=env)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"It needs Node {spec.min_node} or later, and {node} does not run: {error}."
    version = said.stdout.decode(errors="replace").strip()
    too_old = _numbers(version)[:1] < [spec.min_node]
    if not too_old:
        return None
    return f"It needs Node {spec.min_node} or later, and {node} is {version or 'broken'}."


def _is_script(program: str) -> bool:
    """A compiled build of an agent needs no Node."""
    try:
        with open(program, "rb") as file:
            start = file.read(2000)
    except OSError:
        return False
    return b"node" in start and start.startswith((b"#!", b"@"))  # npm's launchers on Windows open with @ECHO
