"""This machine's real build tools, for a world that has none, and a registry on loopback for them."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

_MACHINE = dict(os.environ)
RUNNERS = Path(_MACHINE.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "acp-sidecar" / "runners"
"""Where `tests/runners/install` puts Go, vitest and jest."""
_PATH = os.pathsep.join([os.path.dirname(sys.executable), _MACHINE.get("PATH", os.defpath), f"{RUNNERS}/go/bin"])
_HELPERS = ("as", "ld", "sed", "grep", "uname", "dirname", "tar", "gzip", "cp")


@cache
def _find(tool):
    """Rustup's own `cargo` needs the real home folder, so the toolchain's is taken."""
    if tool in ("cargo", "rustc", "rustdoc") and (rustup := shutil.which("rustup", path=_PATH)):
        return subprocess.run([rustup, "which", tool], env=_MACHINE, capture_output=True, text=True).stdout.strip()
    return shutil.which(tool, path=_PATH)


def require(world, *tools):
    for tool in (*tools, *_HELPERS):
        if not _find(tool):
            pytest.skip(f"needs {tool}")
        if not (world.bin / tool).exists():
            (world.bin / tool).symlink_to(_find(tool))


def lend_python(world):
    """One that is no virtual environment's."""
    (world.bin / "python3").symlink_to(os.path.realpath(sys.executable))


def as_user(world, command, check=True):
    """Run a command in the user's own checkout."""
    done = subprocess.run(command, shell=True, cwd=world.project, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def wheel(folder, name, version, code):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for each, text in files.items():
            archive.writestr(each, text)


def npm_package(file, name, version, code):
    file.parent.mkdir(parents=True, exist_ok=True)
    files = {"package.json": f'{{"name": "{name}", "version": "{version}"}}', "index.js": code}
    with tarfile.open(file, "w:gz") as archive:
        for each, text in files.items():
            entry = tarfile.TarInfo(f"package/{each}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


class Registry(ThreadingHTTPServer):
    """Serves a folder. With a subfolder of wheels for each name, that is a Python package index."""

    def __init__(self, folder: Path):
        super().__init__(("127.0.0.1", 0), partial(_Quiet, directory=str(folder)))
        self.host = f"localhost:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """Without the look-up of this machine's name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
