"""What `apply` and `undo` make of the user's files."""

import os
import shutil

import pytest

from sidecar.base.errors import ConfigError, Refused
from sidecar.workspaces.apply.merging import Conflict
from tests.workspaces.helpers import LINES, attempt, contents, exactly, put

ONE, TWO = LINES.replace("line 2\n", "one\n"), LINES.replace("line 17\n", "two\n")
BOTH = ONE.replace("line 17\n", "two\n")


def crlf(text):
    return text.replace("\n", "\r\n")


async def test_binary_files_deletions_modes_links_and_odd_names_survive_and_are_undone(either):
    put(either.project, {"old.bin": b"\0\1", "gone/file": "x", "becomes-folder": "x", "crlf.txt": "a\r\n"})
    either.make_repository()
    before, made = exactly(either.project), await attempt(either)
    odd = ["gone", "with space", "-dash", 'quo"te', "new\nline", "tab\t", "naïve ☃", ":(glob)*", os.fsdecode(b"\xff")]
    async with made.files() as root:
        shutil.rmtree(root / "gone")
        put(root, {"becomes-folder": None})
        put(root, dict.fromkeys(odd, "odd") | {"old.bin": bytes(range(256)), "becomes-folder/in": ""})
        put(root, {"crlf.txt": "a\r\nb"})
        (root / "notes.txt").chmod(0o755)
        (root / "link").symlink_to("notes.txt")
        wanted = exactly(root, git=False)

    assert "\\xff" in (await made.apply()).files
    assert exactly(either.project, git=False) == wanted
    await made.undo()
    assert exactly(either.project) == before


@pytest.mark.parametrize(
    ("users", "childs"),
    [
        ({"data.bin": b"\0user"}, {"data.bin": b"\0child"}),
        ({"new.txt": "user"}, {"new.txt": "child"}),
        ({"spot": "a file"}, {"spot/inner": "a folder"}),
        ({"spot/inner": "a folder"}, {"spot": "a file"}),
        ({"local.env": "ignored"}, {".gitignore": "", "local.env": "child"}),
        ({"out/local.env": "ignored"}, {"out": "a file"}),
        ({"notes.txt": "edited"}, {"notes.txt": None}),
        ({"notes.txt": None}, {"notes.txt": "edited"}),
        ({"moved.txt": "alpha\n", "notes.txt": None}, {"notes.txt": None}),
    ],
    ids=str,
)
async def test_what_the_user_has_in_the_way_is_never_overwritten(world, users, childs):
    put(world.project, {".gitignore": "*.env\n", "data.bin": b"\0"})
    world.make_repository()
    made = await attempt(world, childs | {"harmless.txt": "x"})
    put(world.project, users)
    before = exactly(world.project)

    with pytest.raises(Conflict, match=next(iter(users))):
        await made.apply()
    assert exactly(world.project) == before


async def test_a_folder_that_the_user_made_a_link_is_not_written_through(world):
    put(world.project, {"lib/a.txt": "a"})
    world.make_repository()
    made = await attempt(world, {"lib/new.txt": "x"})
    (world.project / "lib").rename(world.root / "outside")
    (world.project / "lib").symlink_to(world.root / "outside")

    with pytest.raises(Conflict, match="lib"):
        await made.apply()
    assert os.listdir(world.root / "outside") == ["a.txt"]


@pytest.mark.parametrize("name", [".claude/settings.json", "deep/.codex/config.toml"])
async def test_protected_files_are_not_applied_but_the_rest_can_be(world, name):
    world.make_repository()
    made = await attempt(world, {name: "{}", "harmless.txt": "x"})

    for options in ({}, {"branch": "fix"}):
        with pytest.raises(Refused, match="is protected"):
            await made.apply([name], **options)
    landed = await made.apply()
    assert landed.files == ["harmless.txt"] and name in landed.notes[0]
    assert sorted(contents(world.project)) == ["harmless.txt", "notes.txt"]


@pytest.mark.parametrize("who", ["user", "child"])
async def test_an_edit_follows_a_file_that_the_other_side_renamed(world, who):
    put(world.project, {"old.txt": LINES})
    world.make_repository()
    renaming, editing = {"old.txt": None, "sub/new.txt": ONE}, {"old.txt": TWO}
    made = await attempt(world, editing if who == "user" else renaming)
    put(world.project, renaming if who == "user" else editing)
    before = exactly(world.project)

    await made.apply()
    assert contents(world.project) == {"notes.txt": b"alpha\n", "sub/new.txt": BOTH.encode()}
    await made.undo()
    assert exactly(world.project) == before


MIXED = crlf(LINES[:35]) + LINES[35:]


@pytest.mark.parametrize("setting", ["", "autocrlf", "attribute"])
@pytest.mark.parametrize(
    ("start", "users", "childs", "merged"),
    [
        (crlf(LINES), crlf(ONE), crlf(TWO), crlf(BOTH)),
        (LINES, ONE, TWO, BOTH),
        (LINES, crlf(ONE), TWO, crlf(BOTH)),
        (MIXED, MIXED + "end", MIXED.replace("line 9", "nine"), MIXED.replace("line 9", "nine") + "end"),
    ],
    ids=["crlf", "lf", "the user converts", "mixed"],
)
async def test_line_ends_stay_whatever_git_is_set_to(world, setting, start, users, childs, merged):
    put(world.project, {"code.txt": start, ".gitattributes": "* text eol=lf\n" * (setting == "attribute")})
    world.make_repository()
    world.git("config", "core.autocrlf", str(setting == "autocrlf"))
    made = await attempt(world, {"code.txt": childs})
    put(world.project, {"code.txt": users})

    await made.apply()
    assert contents(world.project)["code.txt"] == merged.encode()


async def test_apply_keeps_the_permissions_and_line_ends_that_git_does_not_record(either):
    before = {"private": "a\n", "script": "a\n", "auto.bat": "a\r\n", "converted.txt": "a\r\n"}
    put(either.project, before | {".gitattributes": "*.bat text=auto\n", "mixed.bat": "x\ny\r\nz\r\n"})
    for name in ("private", "script"):
        (either.project / name).chmod(0o600)
    either.make_repository()
    made = await attempt(either, dict.fromkeys(before, "a\nb\n") | {"mixed.bat": "x\ny\nz\nb\n"})
    async with made.files() as root:
        (root / "script").chmod(0o755)
    await made.apply()

    assert [(either.project / name).stat().st_mode & 0o777 for name in ("private", "script")] == [0o600, 0o700]
    now = [contents(either.project)[name] for name in ("auto.bat", "converted.txt", "mixed.bat")]
    assert now == [b"a\r\nb\r\n", b"a\nb\n", b"x\ny\r\nz\r\nb\r\n"]


async def test_undo_merges_around_later_edits_or_changes_nothing(world):
    put(world.project, {"code.txt": LINES})
    world.make_repository()
    made = await attempt(world, {"code.txt": ONE, "new.txt": "x"})
    with pytest.raises(Refused, match="nothing to undo"):
        await made.undo()
    await made.apply()
    put(world.project, {"code.txt": BOTH, "new.txt": "mine now"})

    with pytest.raises(Conflict, match=r"nothing was undone.*new\.txt"):
        await made.undo()
    assert contents(world.project)["code.txt"] == BOTH.encode()
    put(world.project, {"new.txt": "x"})
    assert (await made.undo()).files == ["code.txt", "new.txt"]
    assert contents(world.project) == {"notes.txt": b"alpha\n", "code.txt": TWO.encode()}
    await made.apply()
    assert contents(world.project)["code.txt"] == BOTH.encode() and b"+one" in await made.diff()


async def test_part_is_applied_the_child_goes_on_and_each_apply_is_undone_in_turn(either):
    put(either.project, {"src/code.txt": LINES})
    either.make_repository()
    start = exactly(either.project)
    made = await attempt(either, {"src/code.txt": ONE, "other.txt": "x"})
    for path in ("nowhere", "../outside"):
        with pytest.raises(ConfigError, match=r"those that have one are: other\.txt|is not in the project"):
            await made.apply([path])

    landed = await made.apply(["./src/"])
    assert (landed.files, landed.notes) == (["src/code.txt"], ["Not applied yet: other.txt."])
    half = exactly(either.project)
    await made.put({"src/code.txt": TWO})
    await made.apply()
    assert contents(either.project) == {"notes.txt": b"alpha\n", "src/code.txt": TWO.encode(), "other.txt": b"x"}
    assert b"2 files changed" in await made.diff(stat=True)
    await made.undo()
    assert exactly(either.project) == half
    await made.undo()
    assert exactly(either.project) == start


@pytest.mark.parametrize("name", ["src/build/mod.py", "notes/audit.md"])
async def test_an_ignored_file_is_named_and_kept_and_lands_when_it_is_named(either, name):
    put(either.project, {".gitignore": "build/\nnotes/\n__pycache__/\n"})
    either.make_repository()
    made = await attempt(either, {name: "precious", "__pycache__/a.pyc": "cache"})

    landed = await made.apply()
    assert landed.files == [] and name in landed.notes[0] and "pycache" not in landed.notes[0]
    assert contents(made.worktree.folder / "kept") == {name: b"precious"}
    assert (await made.apply([name])).files == [name]
    assert (either.project / name).read_text() == "precious"
    await made.discard()
    assert not made.worktree.folder.exists()


async def test_a_long_list_of_kept_files_is_folded_by_folder(world):
    put(world.project, {".gitignore": "data/\n"})
    world.make_repository()
    made = await attempt(world, {f"data/{number}.csv": "x" for number in range(50)})

    assert "data/ (50 files)" in (await made.apply()).notes[0]


async def test_a_stash_and_a_repository_of_the_childs_own_are_kept(world):
    world.make_repository()
    made = await attempt(world, {"notes.txt": "stashed\n"})
    tree = str(made.worktree.tree)
    world.git("-C", tree, "stash")
    await made.put({"lib/work.txt": "precious"})
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Work"]):
        world.git("-C", f"{tree}/lib", *command)

    landed = await made.apply()
    kept = made.worktree.folder / "kept"
    assert landed.files == ["lib/work.txt"] and ".git/refs/stash, lib/.git/" in landed.notes[0]
    assert world.git("-C", str(kept), "show", "stash:notes.txt") == "stashed\n"
    assert "Work" in world.git("-C", str(kept / "lib"), "log")


async def test_a_branch_holds_head_and_the_childs_changes_alone(either):
    put(either.project, {"code.txt": LINES, "gone.txt": "x", "crlf.txt": "a\r\n", ".gitattributes": "crlf.txt text\n"})
    either.make_repository()
    put(either.project, {"code.txt": ONE, "draft.txt": "uncommitted\n"})
    made = await attempt(either, {"code.txt": BOTH, "gone.txt": None, "a/new.txt": "x", "crlf.txt": "a\r\nb\r\n"})
    files, index = exactly(either.project, git=False), (either.project / ".git/index").read_bytes()

    await made.apply(branch="fix/it")
    assert either.git("diff", "--name-status", "--no-renames", "HEAD", "fix/it").split() == [
        *("A", "a/new.txt", "M", "code.txt", "M", "crlf.txt", "D", "gone.txt")
    ]
    assert either.git("show", "fix/it:code.txt") == TWO and either.git("cat-file", "-s", "fix/it:crlf.txt") == "4\n"
    assert (exactly(either.project, git=False), (either.project / ".git/index").read_bytes()) == (files, index)

    await made.put({"draft.txt": "built on\n"})
    before = exactly(either.project)
    for name, words in {"fix": "exists", "a b": "cannot be the name", "-x": "cannot be", "new": "uncommitted"}.items():
        with pytest.raises((Refused, ConfigError), match=words):
            await made.apply(branch=name)
    assert exactly(either.project) == before


async def test_undo_brings_back_folders_modes_and_line_ends_exactly(world):
    put(world.project, {"private/key": "x", "script": "x", "mixed.txt": "a\nb\r\n", ".gitattributes": "*.txt text\n"})
    for name in ("empty", "spot/inner"):
        (world.project / name).mkdir(parents=True)
    for name, mode in {"private": 0o700, "script": 0o744}.items():
        (world.project / name).chmod(mode)
    world.make_repository()
    before = exactly(world.project)
    made = await attempt(world, {"private/key": None, "empty/a/new": "x", "spot": "x", "mixed.txt": "b\r\n"})
    (made.worktree.tree / "script").chmod(0o644)

    await made.apply()
    await made.undo()
    assert exactly(world.project) == before


async def test_an_edit_of_an_empty_file_does_not_go_to_another_empty_one(world):
    put(world.project, {"a/__init__.py": ""})
    world.make_repository()
    made = await attempt(world, {"a/__init__.py": "code"})
    put(world.project, {"a/__init__.py": None, "b/.keep": ""})

    with pytest.raises(Conflict, match="__init__"):
        await made.apply()


async def test_notes_name_a_broken_hard_link_and_an_apply_that_changed_no_file(world):
    world.make_repository()
    first, second = [await attempt(world, {"notes.txt": "beta"}) for _ in range(2)]
    (world.root / "twin").hardlink_to(world.project / "notes.txt")

    assert (await first.apply()).notes == ["Other hard links to notes.txt keep the earlier content."]
    assert (await second.apply()).notes == ["No file had to change: the project had these changes already."]


async def test_ignored_files_land_one_by_one_and_again(either):
    put(either.project, {".gitignore": "build/\n"})
    either.make_repository()
    made = await attempt(either, {"build/a.py": "a", "build/b.py": "b", "notes.txt": "beta"})
    await made.apply(["build/a.py"])
    await made.put({"build/a.py": "later"})
    await made.apply(["build/a.py"])

    [note] = (await made.apply()).notes
    assert "build/b.py" in note and "a.py" not in note
    await made.apply(["build/b.py"])
    assert contents(either.project / "build") == {"a.py": b"later", "b.py": b"b"}


async def test_an_edit_of_the_users_ignored_file_lands_after_the_rest(layered):
    put(layered.project, {".gitignore": "local.ini\n", "local.ini": LINES})
    layered.make_repository()
    made = await attempt(layered, {"local.ini": ONE, "notes.txt": "beta"})
    await made.apply()

    await made.apply(["local.ini"])
    assert (layered.project / "local.ini").read_text() == ONE


async def test_a_damaged_description_and_store_are_mended_from_the_files_or_named(world):
    world.make_repository()
    made = await attempt(world, {"notes.txt": "beta"})
    folder = made.worktree.folder

    def damage(*patterns):
        for file in (file for pattern in patterns for file in folder.glob(pattern)):
            file.write_bytes(file.read_bytes()[:9])

    await made.diff()
    damage("workspace.json", "store/objects/??/*")
    await made.apply()
    assert contents(world.project) == {"notes.txt": b"beta"}
    await made.undo()
    for pattern in ("store/objects/??/*", "changes.json"):
        damage(pattern)
        for action in (made.diff, made.apply):
            with pytest.raises(Refused, match="damaged"):
                await action()
    assert contents(world.project) == {"notes.txt": b"alpha\n"}
