"""Which files a runner is told to load."""

import pytest

from sidecar.checks.support import Support
from sidecar.workspaces.blobs import Change, File
from sidecar.workspaces.snapshot import Snapshot


@pytest.mark.parametrize(
    ("command", "files", "name", "is_setting"),
    [
        ("python -m pytest -p shop.plugin", {}, "shop/plugin.py", True),
        ("pytest", {"pyproject.toml": 'addopts = ["-p", "plugin"]'}, "plugin.py", True),
        ("node --require ./boot.js --test", {}, "boot.js", True),
        ("jest", {"package.json": '{"jest": {"setupFiles": ["<rootDir>/boot.js"]}}'}, "boot.js", True),
        ("mocha", {".mocharc.json": '{"require": "./boot"}'}, "boot.js", True),
        ("cc -c cart.c && pytest", {}, "cart.c", False),
        ("node -c cart.js", {}, "cart.js", False),
        ("cargo test -p cart", {}, "cart.rs", False),
    ],
)
def test_only_what_a_runner_loads_is_a_setting(command, files, name, is_setting):
    changes = {name: Change(File(0o100644, "old"), File(0o100644, "new"))}
    own = Snapshot("", "", changes, lambda file: b"", bool, unchanged=lambda each: files.get(each, "").encode())

    assert Support(own, [command], ()).is_setting(name) == is_setting
