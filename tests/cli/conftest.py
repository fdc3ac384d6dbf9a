import pytest
from click.testing import CliRunner

from sidecar.cli import programs
from sidecar.cli.commands import cli


@pytest.fixture
def command(world, monkeypatch):
    """Runs a command in this process. It looks for agents nowhere outside the world."""
    in_home = tuple(folder for folder in programs.USUAL_FOLDERS if folder.startswith("~"))
    monkeypatch.setattr(programs, "USUAL_FOLDERS", in_home)

    def run(*args):
        result = CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False, standalone_mode=False)
        result.exit_code = result.return_value
        return result

    return run


@pytest.fixture
def program():
    """Writes a shell script."""

    def write(path, text=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    return write
