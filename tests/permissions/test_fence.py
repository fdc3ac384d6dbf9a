"""No spelling of a path gets past the fence. The OS says where each one really leads."""

import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sidecar.permissions.fence import Fence

LINKS = {"out": "../outside", "loop": "loop", "deep": "src/a/b", "hooks": ".git/hooks", "keys": "secret", "top": ".."}
NAMES = [*LINKS, "..", "..", ".", "", "src", "a", ".git", ".GIT", "secret", "conf", "project", "outside", "new"]
paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=6).map(lambda parts: "./" + "/".join(parts))


@pytest.fixture(scope="module")
def fence(tmp_path_factory):
    project = tmp_path_factory.mktemp("fence").resolve() / "project"
    for name in ("src/a/b", "src/.git", ".git/hooks", "secret", "conf", "../outside", "../project-two"):
        (project / name).mkdir(parents=True)
    for name, target in LINKS.items():
        (project / name).symlink_to(target)
    return Fence((project,), read_only=(project / "conf",), hidden=(project / "secret",))


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(paths, st.booleans())
@example("./loop/../out", False)
@example("./deep/../../outside", False)
def test_a_path_that_passes_leads_to_an_open_folder_however_it_is_read(fence, path, write):
    [project] = fence.roots
    if fence.objection(path, write=write) is None:
        open_folders = [project / name for name in (".", "src", "src/a", "src/a/b")]
        open_folders += [] if write else [project / name for name in ("conf", ".git", ".git/hooks", "src/.git")]
        readings = [f"{project}/{path}", os.path.normpath(f"{project}/{path}"), fence.resolve(path)]
        for reading in filter(os.path.exists, readings):
            assert any(os.path.samefile(reading, folder) for folder in open_folders)
        assert fence.resolve(path).is_relative_to(project)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(), max_size=20) | st.sampled_from(["\0", "\ud800", "~nobody-at-all/x", "a" * 5000]))
def test_no_text_is_an_error(fence, path):
    assert fence.objection(path, write=True) is not None or fence.resolve(path).is_relative_to(fence.roots[0])


@pytest.mark.parametrize(
    ("path", "reading", "writing"),
    [
        ("src/new/file", None, None),
        ("deep/file", None, None),
        ("top/project/file", None, None),
        (".gitignore", None, None),
        ("../project-two/file", "outside", "outside"),
        ("~/file", "outside", "outside"),
        ("keys/file", "hidden", "hidden"),
        ("hooks/pre-commit", None, "protected"),
        ("src/new/.Git/config", None, "protected"),
        ("conf/runtime.json", None, "protected"),
    ],
)
def test_an_objection_gives_its_reason(fence, path, reading, writing):
    for write, word in ((False, reading), (True, writing)):
        objection = fence.objection(path, write=write)
        assert word in objection if word else objection is None


def test_a_worktree_is_open_although_the_state_around_it_is_hidden(tmp_path):
    fence = Fence((tmp_path / "worktrees/1",), hidden=(tmp_path,))

    assert fence.objection("file", write=True) is None
    assert fence.objection("../2/file", write=False)
