"""What a copy at another path takes on macOS: clones, moved environments, and names in any case."""

import os
import subprocess
import sys
import venv

import pytest

from sidecar.base import folders
from sidecar.workspaces import cloning
from sidecar.workspaces.copying import copy_files, copy_tree
from sidecar.workspaces.relocation import moved_variables, relocate
from sidecar.workspaces.survey import names_below, stamps_below
from tests.workspaces.helpers import put


def relocated(project, copy):
    copy_tree(project, copy)
    return relocate(copy, stamps_below(copy), project)


@pytest.mark.parametrize("name", ["copy", "a copy", "long" * 40], ids=["plain", "space", "long"])
def test_an_environment_that_was_made_through_a_link_runs_the_copys_code(tmp_path, name):
    project, copy, link = tmp_path / "project", tmp_path / name, tmp_path / "link"
    project.mkdir()
    link.symlink_to(project)
    venv.create(link / ".venv", symlinks=True)
    [site] = project.glob(".venv/lib/*/site-packages")
    (site / "shop.pth").write_text(f"{link}/src\n")
    tool = f"#!{link}/.venv/bin/python\nimport shop\nprint(shop.__file__)\n"
    put(project, {"src/shop.py": "", ".venv/bin/tool": tool})
    (project / ".venv/bin/tool").chmod(0o755)

    relocated(project, copy)

    said = subprocess.check_output(["bash", "-c", ". .venv/bin/activate && tool"], cwd=copy, text=True)
    assert said == f"{copy}/src/shop.py\n"


def test_links_and_records_lead_to_the_copy_and_other_files_stay(tmp_path):
    project, copy = tmp_path / "project", tmp_path / "copy"
    files = {
        "node_modules/.bin/tool": f'export NODE_PATH="{project}/node_modules:{project}-2"',
        "target/debug/deps/shop-0123456789abcdef.d": f"# env-dep:CARGO_MANIFEST_DIR={project}",
        "target/debug/.fingerprint/shop-0123456789abcdef/test": "",
        "target/debug/.fingerprint/serde-fedcba9876543210/lib": "",
        "out/meson-private/coredata.dat": "",
        "run.log": str(project),
    }
    put(project, files)
    (project / "node_modules/lib").symlink_to(project / "lib")

    assert relocated(project, copy) == ["out"] and not (copy / "out").exists()

    assert (copy / "node_modules/lib").readlink() == copy / "lib"
    assert (copy / "node_modules/.bin/tool").read_text() == f'export NODE_PATH="{copy}/node_modules:{project}-2"'
    assert os.listdir(copy / "target/debug/.fingerprint") == ["serde-fedcba9876543210"]
    assert (copy / "run.log").read_text() == str(project)


def test_only_the_parts_of_a_variable_that_lie_in_the_project_move(tmp_path):
    variables = {"PATH": f"{tmp_path}/a/bin:{tmp_path}/ab:bin", "KEY_FILE": f"{tmp_path}/a/key"}

    assert moved_variables(variables, tmp_path / "a", tmp_path / "b") == {"PATH": f"{tmp_path}/b/bin:{tmp_path}/ab:bin"}


def test_a_file_is_cloned_where_it_can_be_and_else_copied_unless_it_is_too_large(tmp_path, monkeypatch):
    def fclonefileat(original, folder, name, flags):
        if name != b"a":
            return -1
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
            file.write(b"clone of " + os.read(original, 100))
        return 0

    monkeypatch.setattr(cloning, "clones_ignored_files", lambda: True)
    monkeypatch.setattr(cloning, "_fclonefileat", lambda: fclonefileat)
    put(tmp_path / "from", {"a": "one", "b": "two"})

    assert copy_files(tmp_path / "from", ["a", "b"], tmp_path / "all") == []
    assert copy_files(tmp_path / "from", ["a", "b"], tmp_path / "large", only_clones=True) == ["b"]
    assert [(tmp_path / "all" / name).read_text() for name in "ab"] == ["clone of one", "two"]
    assert os.listdir(tmp_path / "large") == ["a"]


def test_a_folder_that_is_typed_in_another_case_keeps_its_place(tmp_path, monkeypatch):
    (tmp_path / "Shop/Services/api").mkdir(parents=True)
    monkeypatch.setattr(sys, "platform", "darwin")

    assert names_below(tmp_path / "Shop", [tmp_path / "shop/services/API", tmp_path / "other"]) == {"Services/api"}


@pytest.mark.parametrize("stored", ["runtime.json", "ledger.sqlite3", "worktrees/one"])
def test_the_state_stays_in_application_support_only_if_it_is_there(tmp_path, monkeypatch, stored):
    old = tmp_path / "Library/Application Support/acp-sidecar"
    put(old, {stored: ""})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ACP_SIDECAR_STATE", raising=False)
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: old)
    monkeypatch.setattr(sys, "platform", "darwin")

    assert folders.state_folder() == (tmp_path / ".local/state/acp-sidecar" if stored == "runtime.json" else old)
