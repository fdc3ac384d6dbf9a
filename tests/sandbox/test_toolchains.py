"""Toolchains in the home folder work with no config, and the rest of it is hidden.

Each layout is that of the real tool, with scripts in the place of its programs.
"""

import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.checks.helpers import checked
from tests.support.jail import plant, shell
from tests.support.secrets import PASSWORD, files_with_secrets
from tests.workspaces.helpers import exactly, put

pytestmark = pytest.mark.slow

PLANTED = (
    *(".ssh/id_ed25519", ".bash_history", "Documents/tax.txt", ".config/app/settings", ".local/share/app/notes"),
    *(".cache/huggingface/token", ".cache/mozilla/cookies", ".local/share/uv/credentials/a", ".gem/credentials"),
    *(".cargo/credentials", "dotfiles/private", "src/other/.env.local", "src/other/data/clients.csv", ".npmrc"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".zshrc"),
)
NODE = ".local/share/fnm/node-versions/v22/installation"


class Layout(NamedTuple):
    """`tool` prints the files in `needs`. Paths are from the home folder."""

    on_path: str
    program: str
    needs: list[str]
    links: dict[str, str] | None = None
    interpreter: str = ""


LAYOUTS = {
    "pyenv": Layout(".pyenv/shims", ".pyenv/shims/tool", [".pyenv/libexec/pyenv", ".pyenv/versions/3.12/lib/os.py"]),
    "uv tool": Layout(
        ".local/bin",
        ".local/share/uv/tools/a/bin/tool",
        [".local/share/uv/tools/a/pyvenv.cfg", ".local/share/uv/python/3.12/lib/os.py"],
        {".local/bin/tool": ".local/share/uv/tools/a/bin/tool"},
    ),
    "pipx": Layout(
        ".local/bin",
        ".local/share/pipx/venvs/a/bin/tool",
        [".local/share/pipx/venvs/a/pyvenv.cfg", "python/lib/os.py"],
        {
            ".local/bin/tool": ".local/share/pipx/venvs/a/bin/tool",
            ".local/share/pipx/venvs/a/bin/python": "python/bin/python3",
        },
        "python/bin/python3",
    ),
    "pip --user": Layout(".local/bin", ".local/bin/tool", [".local/lib/python3.12/site-packages/a.py"]),
    "conda, active": Layout("miniforge3/envs/a/bin", "miniforge3/envs/a/bin/tool", ["miniforge3/envs/a/conda-meta/a"]),
    "conda, inactive": Layout(
        "miniforge3/condabin", "miniforge3/condabin/tool", ["miniforge3/conda-meta/a", "miniforge3/envs/a/lib/a"]
    ),
    "nvm": Layout(".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/bin/tool", [".nvm/versions/node/v22/lib/a"]),
    "fnm": Layout(
        ".local/state/fnm_multishells/1/bin",
        f"{NODE}/bin/tool",
        [f"{NODE}/lib/a"],
        {
            ".local/state/fnm_multishells/1": ".local/share/fnm/aliases/default",
            ".local/share/fnm/aliases/default": NODE,
        },
    ),
    "pnpm": Layout(".local/share/pnpm", ".local/share/pnpm/tool", [".local/share/pnpm/store/v3/a"]),
    "mise": Layout(
        ".local/share/mise/shims",
        ".local/bin/mise",
        [".local/share/mise/installs/node/22/bin/node", ".local/state/mise/a", ".tool-versions"],
        {".local/share/mise/shims/tool": ".local/bin/mise"},
    ),
    "rustup": Layout(".cargo/bin", ".cargo/bin/tool", [".rustup/toolchains/stable/lib/a", ".cargo/registry/a"]),
    "go": Layout("sdk/go/bin", "sdk/go/bin/tool", ["sdk/go/pkg/tool/compile", "sdk/go/src/a.go", "go/pkg/mod/a"]),
    "sdkman": Layout(
        ".sdkman/candidates/gradle/current/bin",
        ".sdkman/candidates/gradle/9/bin/tool",
        [".sdkman/candidates/gradle/9/lib/a.jar", ".gradle/caches/a", ".m2/repository/a"],
        {".sdkman/candidates/gradle/current": ".sdkman/candidates/gradle/9"},
    ),
    "dotfiles": Layout("bin", "dotfiles/tool", ["bin/other"], {"bin/tool": "dotfiles/tool"}),
    "npm -g": Layout(
        ".npm-global/bin",
        ".npm-global/lib/node_modules/a/cli.js",
        [".npm-global/lib/node_modules/b/index.js"],
        {".npm-global/bin/tool": ".npm-global/lib/node_modules/a/cli.js"},
    ),
    "a checkout": Layout("src/other/bin", "src/other/bin/tool", ["src/other/lib/a", "src/other/share/a"]),
}


def install(world, layout):
    home = world.home
    for name in layout.needs:
        plant(home / name, "found\n")
    needs = " ".join(f"~/{name}" for name in layout.needs)
    plant(home / layout.program, f"#!/bin/sh\ncat {needs}\n").chmod(0o755)
    if layout.interpreter:
        plant(home / layout.interpreter, "").chmod(0o755)
    for link, target in (layout.links or {}).items():
        (home / link).parent.mkdir(parents=True, exist_ok=True)
        (home / link).symlink_to(home / target)


@pytest.fixture
def lived_in(layered):
    for name in PLANTED:
        plant(layered.home / name, f"password={PASSWORD}\n")
    (layered.home / "src/other/.git").mkdir()
    put(layered.project, {".gitignore": ".venv\nnode_modules\n"})
    layered.make_repository()
    return layered


def reading_all():
    return "cat " + " ".join(f"~/{name}" for name in PLANTED) + " 2>/dev/null"


@pytest.mark.parametrize("name", LAYOUTS)
async def test_it_runs_for_a_child_and_a_check_and_nothing_else_is_read_or_changed(lived_in, monkeypatch, name):
    layout = LAYOUTS[name]
    install(lived_in, layout)
    monkeypatch.setenv("PATH", f"{lived_in.home / layout.on_path}:{lived_in.bin}")
    before = exactly(lived_in.home)
    writing = [f"(echo mine >> ~/{each}) 2>/dev/null" for each in (layout.program, *layout.needs, *PLANTED)]
    outcome = await checked(lived_in, "tool", "tool", reading_all(), *writing)

    found = ["found"] * len(layout.needs)
    assert outcome.check.output.split() == found == outcome.answer.split()[: len(found)]
    assert files_with_secrets(lived_in.child.folder) == [] and exactly(lived_in.home) == before


async def test_git_has_the_files_that_its_config_names(lived_in):
    plant(lived_in.home / ".gitconfig", "[include]\npath = ~/dotfiles/git\n[core]\nexcludesFile = ~/dotfiles/ignore\n")
    plant(lived_in.home / "dotfiles/git", "[alias]\nhello = !echo included\n")
    plant(lived_in.home / "dotfiles/ignore", "*.mine\n")
    outcome = await checked(lived_in, "git hello && git check-ignore a.mine", "git hello", reading_all())

    assert outcome.check.output == "included\na.mine" and outcome.answer.startswith("included")
    assert files_with_secrets(lived_in.child.folder) == []


def environment_at(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [site] = folder.glob("lib/*/site-packages")
    return site


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("source", ["", "src"])
async def test_of_another_checkout_that_is_installed_as_editable_the_code_alone_is_shown(lived_in, source, worktree):
    other = lived_in.home / "src/other"
    put(other, {"pyproject.toml": "", os.path.join(source, "other/__init__.py"): "print('found')"})
    plant(other / source / "other/.env", f"password={PASSWORD}\n")
    origin = {"url": other.as_uri(), "dir_info": {"editable": True}}
    pointers = {"other.pth": f"{other / source}\n", "other-1.dist-info/direct_url.json": json.dumps(origin)}
    put(environment_at(lived_in.project / ".venv"), pointers | {"more.pth": f"{lived_in.home}/Documents\n"})
    script = shell(".venv/bin/python -c 'import other'", reading_all(), f"cat {other / source}/other/.env")
    outcome, _ = await lived_in.run(script, policy="edit" if worktree else "review", worktree=worktree)

    assert outcome.answer.startswith("found") and files_with_secrets(lived_in.child.folder) == []


async def test_a_package_that_npm_has_linked_is_shown_but_no_other_link_is_followed(lived_in):
    put(lived_in.home / "src/ui", {"package.json": "{}", "dist/index.js": "found\n", ".env": PASSWORD})
    (lived_in.project / "node_modules/@shop").mkdir(parents=True)
    (lived_in.project / "node_modules/@shop/ui").symlink_to(lived_in.home / "src/ui")
    (lived_in.project / "node_modules/papers").symlink_to(lived_in.home / "Documents")
    reading = "cat node_modules/@shop/ui/.env node_modules/papers/tax.txt"
    outcome = await checked(lived_in, "cat node_modules/@shop/ui/dist/index.js", reading)

    assert outcome.check.output == "found" and files_with_secrets(lived_in.child.folder) == []


async def test_an_environment_and_a_node_modules_that_are_kept_in_the_home_folder_are_shown(lived_in):
    plant(environment_at(lived_in.home / "venvs/shop") / "tool.py", "print('found')")
    plant(lived_in.home / "shared/node_modules/a.js", "found\n")
    (lived_in.project / ".venv").symlink_to(lived_in.home / "venvs/shop")
    (lived_in.project / "node_modules").symlink_to(lived_in.home / "shared/node_modules")
    outcome = await checked(lived_in, ".venv/bin/python -m tool && cat node_modules/a.js", "touch a")

    assert outcome.check.output == "found\nfound"
