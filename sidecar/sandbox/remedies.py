"""What to run when bubblewrap is missing or may not make its namespaces. Each fix can be pasted as it is."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from sidecar.sandbox.backend import find_program

_INSTALLERS = {"apt": "install", "dnf": "install", "zypper": "install", "pacman": "-S", "apk": "add"}
_CONTAINER_FLAGS = {
    ".dockerenv": "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined",
    "run/.containerenv": "--security-opt unmask=ALL --security-opt label=disable",
}
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


def _sudo() -> str:
    if hasattr(os, "geteuid") and os.geteuid() == 0 and not find_program("sudo"):
        return ""
    return "sudo "


def installing(package: str) -> str:
    if sys.platform == "darwin":
        return f"brew install {package}"
    tool = next(filter(find_program, _INSTALLERS), "apt")
    return f"{_sudo()}{tool} {_INSTALLERS[tool]} {package}"


def remedy(program: str, root: Path = Path("/")) -> str:
    def setting(name: str) -> str:
        with suppress(OSError):
            return root.joinpath("proc/sys", *name.split(".")).read_text().strip()
        return ""

    for mark, flags in _CONTAINER_FLAGS.items():
        if (root / mark).exists():
            return f"The container forbids it. These flags of `run` allow it, and loosen the container:\n{flags}"
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        file = "/etc/apparmor.d/acp-sidecar-bwrap"
        rules = "flags=(unconfined) { userns, }"
        profile = shlex.quote(f'abi <abi/4.0>, profile acp-sidecar-bwrap "{os.path.realpath(program)}" {rules}')
        command = f"echo {profile} | {_sudo()}tee {file} && {_sudo()}apparmor_parser -r {file}"
        return f"AppArmor restricts user namespaces. This gives bwrap a profile that allows them:\n{command}"
    for name, value in _SWITCHES.items():
        if setting(name) == "0":
            return f"User namespaces are switched off. This switches them on:\n{_sudo()}sysctl -w {name}={value}"
    return "It needs unprivileged user namespaces, which a container, AppArmor or another sandbox may forbid."
