"""A real OpenSSH server, a real Slurm and a real runc container, all on loopback in the tests' namespace."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.real.model import Json
from tests.real.world import World

TOP = Path(__file__).parents[2]
PYTHON = os.path.realpath(sys.executable)
SYSTEM = "/usr/sbin:/usr/bin:/sbin:/bin"
PORT = 2222


def until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _running(*argv: object, port: int, env: Json | None = None) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, argv)), env={"PATH": SYSTEM} | (env or {})) as process:
        try:
            until(lambda: _listens(port) or process.poll() is not None)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


def remote_command(world: World, packages: object = "/mnt/packages", source: object = "/mnt/source") -> Path:
    """Its `acp-sidecar`, with a home, logins and a state of its own."""
    remote = world.root / "remote"
    shutil.copytree(world.home, remote / "home", symlinks=True)
    env = {name: value.replace(str(world.home), str(remote / "home")) for name, value in world.env.items()}
    env = {name: value for name, value in env.items() if not name.startswith(("ACP_SIDECAR", "VIRTUAL_ENV"))}
    env |= {"PYTHONPATH": f"{source}:{packages}", "PATH": env["PATH"].removeprefix(f"{world.project}/.venv/bin:")}
    own_python = {"engines": {"vibe": {"env": {"PYTHONPATH": None}}}}  # our packages are for another version
    world.write(remote / "home/.config/acp-sidecar/runtime.json", json.dumps(own_python))
    words = ["env", *(f"{name}={value}" for name, value in env.items()), PYTHON, "-Pm", "sidecar"]
    world.write(remote / "acp-sidecar", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n').chmod(0o755)
    return remote / "acp-sidecar"


@contextmanager
def ssh_server(world: World, **more: object) -> Iterator[Path]:
    """The environment `box`. It cannot see this side's project, state, checkout or virtual environment."""
    keys = world.root / "ssh"
    keys.mkdir()
    world.state.mkdir(exist_ok=True)
    for name in ("host", "id"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / name], check=True)
    server = f"ListenAddress 127.0.0.1:{PORT}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/id.pub\nPidFile none\n"
    world.write(
        keys / "sshd_config", server + "UsePAM no\nStrictModes no\nPasswordAuthentication yes\nLogLevel ERROR\n"
    )
    world.write(keys / "known", f"[127.0.0.1]:{PORT} {(keys / 'host.pub').read_text()}")
    client = (
        f"Host box\nHostName 127.0.0.1\nPort {PORT}\nIdentityFile {keys}/id\nIdentitiesOnly yes\nIdentityAgent none\n"
    )
    world.write(keys / "config", client + f"UserKnownHostsFile {keys}/known\n")
    box = {"type": "ssh", "host": "box", "args": ["-F", str(keys / "config")], "sidecar": str(remote_command(world))}
    world.configure({"environments": {"box": box | more}})
    view = ["--dev-bind", "/", "/", "--tmpfs", "/mnt", "--ro-bind", sysconfig.get_path("purelib"), "/mnt/packages"]
    view += ["--ro-bind", TOP, "/mnt/source", "--chdir", "/", "--die-with-parent"]
    view += [word for hidden in (TOP, world.project, world.state, world.home) for word in ("--tmpfs", hidden)]
    with _running("bwrap", *view, shutil.which("sshd", path=SYSTEM), "-De", "-f", keys / "sshd_config", port=PORT):
        yield keys


@contextmanager
def slurm(world: World, places: int) -> Iterator[Callable[[], str]]:
    """The environment `cluster`, with so many places. Yields a look at its queue."""
    home, node = world.root / "slurm", socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{node}(127.0.0.1)",
        **dict.fromkeys(("SlurmUser", "SlurmdUser"), "tester"),
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "MpiDefault": "none",
        "ReturnToService": 2,
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SlurmdParameters": "config_overrides",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "KillWait": 5,
        "MailProg": "/bin/true",
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home,
        "SlurmctldDebug": "error",
        "SlurmdDebug": "error",
        "SlurmctldPidFile": home / "c.pid",
        "SlurmdPidFile": home / "d.pid",
        "NodeName": f"{node} NodeAddr=127.0.0.1 CPUs={places} State=UNKNOWN",
        "PartitionName": "all Nodes=ALL Default=YES State=UP",
    }
    conf = world.write(home / "slurm.conf", "".join(f"{name}={value}\n" for name, value in settings.items()))
    world.env["SLURM_CONF"] = str(conf)
    sidecar = remote_command(world, sysconfig.get_path("purelib"), TOP)
    world.configure({"environments": {"cluster": {"type": "slurm", "sidecar": str(sidecar), "max_parallel": 100}}})

    def ask(*argv: str) -> str:
        return subprocess.run([*argv, "--noheader"], env=world.env, capture_output=True, text=True, check=False).stdout

    with (
        _running("slurmctld", "-D", port=6817, env={"SLURM_CONF": conf}),
        _running("slurmd", "-D", port=6818, env={"SLURM_CONF": conf}),
    ):
        until(lambda: "idle" in ask("sinfo"))
        yield lambda: ask("squeue")


def container(world: World) -> Callable[[], str]:
    """The environment `image`: another root folder, with no network and none of this side's files. Returns its list."""
    bundle = world.root / "bundle"
    (bundle / "rootfs").mkdir(parents=True)
    runc = [shutil.which("runc", path=SYSTEM), "--root", str(bundle / "state")]
    subprocess.run([*runc, "spec", "--rootless"], cwd=bundle, check=True)
    spec = json.loads((bundle / "config.json").read_text())
    for name in ("bin", "lib", "lib64"):
        (bundle / "rootfs" / name).symlink_to(f"usr/{name}")
    shown = {
        "/usr": "/usr",
        sys.base_prefix: sys.base_prefix,
        "/source": TOP,
        "/packages": sysconfig.get_path("purelib"),
    }
    spec["mounts"] = [each for each in spec["mounts"] if not each["destination"].startswith("/sys")]
    spec["mounts"] += [
        {"destination": to, "source": str(at), "type": "bind", "options": ["rbind", "ro"]} for to, at in shown.items()
    ]
    spec["mounts"].append({"destination": "/tmp", "source": "tmpfs", "type": "tmpfs"})
    spec["linux"]["namespaces"].append({"type": "network"})
    spec["process"] |= {"terminal": False, "env": ["PATH=/usr/bin", "HOME=/tmp", "PYTHONPATH=/source:/packages"]}
    # runc takes its command from the bundle, where `docker run` takes it from its own command line.
    start = "import json, os, sys; spec = json.load(open('spec.json')); spec['process']['args'] = sys.argv[1:]; "
    start += f"json.dump(spec, open('config.json', 'w')); os.execv({runc[0]!r}, {[*runc, 'run', 'one']!r})"
    world.write(bundle / "spec.json", json.dumps(spec))
    command = ["env", "-C", str(bundle), PYTHON, "-c", start]
    world.configure(
        {"environments": {"image": {"type": "command", "command": command, "sidecar": f"{PYTHON} -m sidecar"}}}
    )
    return lambda: subprocess.check_output([*runc, "list", "--quiet"], text=True)
