"""Running a released version, taken from this repository's history, to make what users have stored with it."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

FIRST = "8aeac71"
SECOND = "7f9bb92"
_CHECKOUT = Path(__file__).parents[2]


def source_of(world, commit):
    """The folder to put on PYTHONPATH for that version."""
    asked = ["git", "-c", f"safe.directory={_CHECKOUT}", "archive", commit, ":!docs", ":!tests"]
    archive = subprocess.run(asked, cwd=_CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {commit}, which this clone lacks")
    folder = world.root / f"release-{commit}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return folder


def released(world, commit):
    """A function that runs that version's command line in the world."""
    folder = source_of(world, commit)

    def run(*args):
        command = [sys.executable, "-P", "-m", "sidecar", *map(str, args)]
        env = os.environ | {"PYTHONPATH": str(folder)}
        present = world.config_file.read_text()
        older = present.replace('"state": [], "shared":', '"state":')  # as they named the log
        if commit == FIRST:
            older = older.replace('"late_text_s": 0', "")
        world.config_file.write_text(older)
        try:
            return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        finally:
            world.config_file.write_text(present)

    return run
