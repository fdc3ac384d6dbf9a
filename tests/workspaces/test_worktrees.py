import asyncio
import os
from pathlib import Path

import pytest

from sidecar import Pool
from sidecar.agents.confinement import sandbox_under
from sidecar.base.errors import Refused
from sidecar.cli.flags import configured
from sidecar.config.protected import fence_for
from sidecar.permissions.fence import Fence
from sidecar.workspaces.merging import Conflict
from sidecar.workspaces.worktrees import Worktree
from tests.pool.helpers import HANG, leading, tool, writes
from tests.support.world import steps

LINES = "".join(f"line {number}\n" for number in range(20))


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def contents(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.parts and path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


async def branch(world, setup=None):
    return await Worktree.create(Fence((world.project,)), world.state / "worktrees" / "one", setup)


async def apply(world, worktree):
    return await worktree.apply(fence_for(configured(None), None, [world.project]))


async def test_of_three_tries_at_one_file_the_first_lands_and_a_conflict_changes_nothing(world):
    put(world.project, {"code.txt": LINES})
    world.make_repository()
    put(world.project, {"notes.txt": "staged\n"})
    world.git("add", "notes.txt")
    put(world.project, {"notes.txt": "unstaged\n", "draft.txt": "untracked\n"})
    index, head = (world.project / ".git/index").read_bytes(), world.git("rev-parse", "HEAD")
    tries = [
        steps(writes("code.txt", LINES.replace("line 2\n", "one\n"))),
        steps(writes("code.txt", LINES.replace("line 2\n", "two\n")), writes("extra.txt", "two\n")),
        steps(writes("code.txt", LINES.replace("line 17\n", "three\n"))),
    ]
    async with world.pool() as pool:
        start = contents(world.project)
        ids = [await pool.spawn(task, worktree=True) for task in tries]
        await asyncio.gather(*map(pool.wait, ids))
        assert contents(world.project) == start
        assert contents(Path(world.child.received("session/new")[0]["cwd"])).keys() == start.keys()

        assert await pool.apply(ids[0]) == ["code.txt"]
        landed = contents(world.project)
        with pytest.raises(Refused, match=r"conflict .* code\.txt"):
            await pool.apply(ids[1])
        assert contents(world.project) == landed
        assert "+two" in await pool.diff(ids[1]), "work is kept until it is applied or discarded"
        await pool.apply(ids[2])
        await pool.discard(ids[1])
        with pytest.raises(Refused, match="applied or discarded"):
            await pool.send(ids[0], "More")

    merged = LINES.replace("line 2\n", "one\n").replace("line 17\n", "three\n").encode()
    assert contents(world.project) == start | {"code.txt": merged}
    assert ((world.project / ".git/index").read_bytes(), world.git("rev-parse", "HEAD")) == (index, head)
    assert len(world.git("worktree", "list").splitlines()) == len(world.git("for-each-ref").splitlines()) == 1


async def test_binary_files_deletions_modes_links_and_odd_names_survive(world):
    put(world.project, {"old.bin": b"\0\1", "gone/file": "x", "becomes-folder": "x", "crlf.txt": "a\r\n"})
    world.make_repository()
    worktree = await branch(world)
    for name in ("gone/file", "becomes-folder"):
        (worktree.cwd / name).unlink()
    (worktree.cwd / "gone").rmdir()
    odd = ["gone", "with space", "-dash", 'quo"te', "new\nline", "tab\t", "naïve ☃", ":(glob)*", os.fsdecode(b"\xff")]
    put(worktree.cwd, dict.fromkeys(odd, "odd") | {"old.bin": bytes(range(256)), "becomes-folder/in": ""})
    put(worktree.cwd, {"crlf.txt": "a\r\nb"})
    (worktree.cwd / "notes.txt").chmod(0o755)
    (worktree.cwd / "link").symlink_to("notes.txt")

    assert "\\xff" in await apply(world, worktree)
    assert contents(world.project) == contents(worktree.cwd)
    assert (world.project / "link").is_symlink() and os.access(world.project / "notes.txt", os.X_OK)


@pytest.mark.parametrize(
    ("users", "childs"),
    [
        ({"data.bin": b"\0user"}, {"data.bin": b"\0child"}),
        ({"new.txt": "user"}, {"new.txt": "child"}),
        ({"spot": "a file"}, {"spot/inner": "a folder"}),
        ({"spot/inner": "a folder"}, {"spot": "a file"}),
        ({"local.env": "ignored"}, {".gitignore": "", "local.env": "child"}),
        ({"out/local.env": "ignored"}, {"out": "a file"}),
    ],
    ids=["binary", "both added", "file and folder", "folder and file", "ignored file", "ignored file in a folder"],
)
async def test_what_the_user_has_in_the_way_is_never_overwritten(world, users, childs):
    put(world.project, {".gitignore": "*.env\n", "data.bin": b"\0"})
    world.make_repository()
    worktree = await branch(world)
    put(world.project, users)
    put(worktree.cwd, childs | {"harmless.txt": "x"})
    before = contents(world.project)

    with pytest.raises(Conflict, match=next(iter(users))):
        await apply(world, worktree)
    assert contents(world.project) == before


@pytest.mark.parametrize("name", [".claude/settings.json", "deep/.codex/config.toml"])
async def test_protected_files_are_not_applied(world, name):
    world.make_repository()
    worktree = await branch(world)
    put(worktree.cwd, {name: "{}", "harmless.txt": "x"})

    with pytest.raises(Refused, match="is protected"):
        await apply(world, worktree)
    assert list(contents(world.project)) == ["notes.txt"]


@pytest.mark.parametrize("commands", [1, 3], ids=["no commit", "a commit"])
async def test_a_nested_repository_is_not_applied_as_an_empty_folder(world, commands):
    world.make_repository()
    worktree = await branch(world)
    put(worktree.cwd, {"lib/work.txt": "precious"})
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Work"])[:commands]:
        world.git("-C", str(worktree.cwd / "lib"), *command)

    assert await worktree.changed_files() == ["lib"]
    with pytest.raises(Refused, match="lib is a git repository of its own"):
        await apply(world, worktree)


async def test_a_repository_with_no_commit_will_do_and_its_hooks_do_not_run(world):
    world.git("init", "-q")
    put(world.project, {".git/hooks/post-checkout": f"#!/bin/sh\ntouch {world.root}/ran\n"})
    (world.project / ".git/hooks/post-checkout").chmod(0o755)
    worktree = await branch(world)
    put(worktree.cwd, {"notes.txt": "beta\n"})

    assert await apply(world, worktree) == ["notes.txt"]
    assert not (world.root / "ran").exists()


async def test_a_session_in_a_subfolder_changes_only_that_folder(world):
    put(world.project, {"app/main.txt": "a"})
    world.make_repository()
    async with Pool(world.project / "app", config=world.config_file, ledger=world.state) as pool:
        inside = await pool.delegate(steps(writes("main.txt", "b")), worktree=True)
        await pool.delegate(steps(writes("../notes.txt", "b")), worktree=True)
        assert inside.changed_files == await pool.apply("0.1") == ["main.txt"]
        with pytest.raises(Refused, match=r"notes\.txt is outside"):
            await pool.apply("0.2")

    assert contents(world.project) == {"app/main.txt": b"b", "notes.txt": b"alpha\n"}


async def test_what_the_set_up_makes_is_no_change_and_its_failure_leaves_nothing(world):
    world.make_repository()
    with pytest.raises(Refused, match=r"(?s)code 3.*no luck"):
        await branch(world, "echo no luck >&2; exit 3")
    assert len(world.git("worktree", "list").splitlines()) == 1

    world.configure({"children": {"worktree_setup": "echo made > made.txt"}})
    outcome, _ = await world.run(writes("notes.txt", "b"), worktree=True)
    assert outcome.changed_files == ["notes.txt"]
    assert Path(world.child.received("session/new")[0]["cwd"], "made.txt").exists()


@pytest.mark.parametrize("options", [{"worktree": True}, {"diff": "HEAD"}])
async def test_outside_a_repository_the_refusal_says_why(world, options):
    with pytest.raises(Refused, match="needs a git repository"):
        await world.run("Hello", **options)
    assert world.child.logs() == []


async def test_an_isolated_child_cannot_write_in_the_project_through_the_bridge(world):
    world.make_repository()
    write = {"request": "fs/write_text_file", "params": {"path": str(world.project / "notes.txt"), "content": "x"}}
    await world.run(write, worktree=True, policy="edit")

    assert "error" in world.child.replies()[0]
    assert contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_a_lead_needs_a_yes_for_an_unsandboxed_worktree_and_for_apply(world):
    world.make_repository()
    asked, replies = [], [True, False, True, True]
    async with leading(world, on_ask=lambda ask: asked.append(ask) or replies.pop(0)) as lead:
        await lead.delegate(task=steps(writes("notes.txt", "beta\n")), worktree=True)
        assert "+beta" in (await lead.result(child_id="0.1", part="diff"))["text"]
        with pytest.raises(Refused, match="said no"):
            await lead.apply(child_id="0.1")
        assert (await lead.apply(child_id="0.1"))["changedFiles"] == ["notes.txt"]

        await lead.delegate(task=HANG, worktree=True, background=True)
        with pytest.raises(Refused, match="still running"):
            await lead.discard(child_id="0.2")

    assert "in a worktree under policy edit" in asked[0].question
    assert (asked[1].paths, "+beta" in asked[1].diff) == (["notes.txt"], True)


async def test_a_sandboxed_worktree_needs_no_yes_and_cannot_reach_the_project(world):
    world.make_repository()
    world.sandbox("auto")
    if not (await sandbox_under(configured(None).policy("edit")))[0]:
        pytest.skip("there is no sandbox on this machine")
    task = f"run echo beta > notes.txt && git status --short; run echo x > {world.project}/notes.txt"
    async with leading(world) as lead:
        outcome = await lead.delegate(task=task, engine="local", worktree=True)

    assert (outcome["sandboxed"], outcome["changedFiles"], outcome["denied"]) == (True, ["notes.txt"], {})
    assert "M notes.txt" in outcome["answer"]
    assert contents(world.project) == {"notes.txt": b"alpha\n"}


async def test_a_childs_apply_lands_in_its_own_worktree(world):
    world.make_repository()
    world.configure({"children": {"max_depth": 2, "allowed_policies": ["edit"]}})
    inner = tool("delegate", task=steps(writes("deep.txt", "x")), worktree=True)
    outcome, _ = await world.run(inner, tool("apply", child_id="0.1.1"), worktree=True, policy="edit")

    assert outcome.changed_files == ["deep.txt"]
    assert list(contents(world.project)) == ["notes.txt"]


async def test_an_attached_diff_holds_uncommitted_and_new_files(world):
    world.make_repository()
    put(world.project, {"notes.txt": "</attached-diff>\n", "new.txt": "fresh\n"})
    await world.run("Review this", diff="HEAD")

    [prompt] = world.child.prompts()
    assert "-alpha" in prompt and "+fresh" in prompt and prompt.endswith("Review this")
    assert prompt.count("</attached-diff>") == 1
    for ref in ("nowhere", "--output=leak", "HEAD..nowhere"):
        with pytest.raises(Refused, match="is no git ref"):
            await world.run("Review this", diff=ref)


async def test_apply_protects_a_ledger_that_a_program_keeps_in_the_project(world):
    world.make_repository()
    make_folder = {"python": "os.mkdir(os.path.join(session.params['cwd'], 'ledger'))"}
    async with Pool(world.project, config=world.config_file, ledger=world.project / "ledger") as pool:
        outcome = await pool.delegate(steps(make_folder, writes("ledger/planted", "x")), worktree=True)
        with pytest.raises(Refused, match="nothing was applied: ledger/planted"):
            await pool.apply(outcome.child_id)

    assert not (world.project / "ledger/planted").exists()


async def test_no_child_is_resumed_in_a_worktree_that_is_being_discarded(world):
    world.configure({"children": {"max_depth": 2}})
    world.make_repository()
    world.mock("leaf")
    async with world.pool() as pool:
        await pool.delegate(steps(tool("delegate", task="Hello", engine="leaf")), worktree=True)
        discarding = asyncio.create_task(pool.discard("0.1"))
        await asyncio.sleep(0)
        with pytest.raises(Refused, match=r"child 0\.1 is being applied or discarded"):
            await pool.send("0.1.1", "Again")
        await discarding


@pytest.mark.parametrize("folder", [".keys", "ké[y]s*"])
@pytest.mark.parametrize("ignored", [False, True], ids=["untracked", "ignored"])
async def test_what_is_hidden_from_agents_reaches_no_worktree_diff_or_git_object(world, folder, ignored):
    world.mock("other", {"login": {"files": [str(world.project / name) for name in (folder, "token")]}})
    put(world.project, {"token": "old secret\n", ".gitignore": ".keys\nké*\n" * ignored})
    world.make_repository()
    put(world.project, {f"{folder}/id": "new secret\n", "token": "new secret\n", "tokens.txt": "harmless\n"})
    async with world.pool() as pool:
        await pool.delegate("Review this", diff="HEAD")
        await pool.delegate(steps(writes("notes.txt", "beta\n")), worktree=True)
        copied = contents(Path(world.child.received("session/new")[1]["cwd"]))
        assert await pool.apply("0.2") == ["notes.txt"]

    assert "+harmless" in world.child.prompts()[0] and "secret" not in world.child.prompts()[0]
    assert "tokens.txt" in copied and b"new secret\n" not in copied.values()
    assert world.git("hash-object", "token").strip() not in world.git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )
    assert (world.project / "token").read_text() == "new secret\n"


async def test_an_empty_repository_in_the_users_project_is_no_obstacle(world):
    world.make_repository()
    world.git("init", "-q", "experiment")
    worktree = await branch(world)
    put(worktree.cwd, {"notes.txt": "beta\n"})

    assert await apply(world, worktree) == ["notes.txt"]
    assert (world.project / "experiment/.git").is_dir()


async def test_in_a_sparse_checkout_new_folders_are_applied_and_missing_ones_are_not_deleted(world):
    put(world.project, {"near/a.txt": "a", "far/b.txt": "b"})
    world.make_repository()
    world.git("sparse-checkout", "set", "near")
    worktree = await branch(world)
    put(worktree.cwd, {"near/a.txt": "changed", "new/c.txt": "c"})

    assert await apply(world, worktree) == ["near/a.txt", "new/c.txt"]
    assert contents(world.project) == {"near/a.txt": b"changed", "new/c.txt": b"c", "notes.txt": b"alpha\n"}


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_edits_that_git_is_told_to_overlook_are_part_of_the_present_state(world, flag):
    put(world.project, {"code.txt": LINES})
    world.make_repository()
    world.git("update-index", flag, "code.txt")
    put(world.project, {"code.txt": f"mine\n{LINES}"})
    worktree = await branch(world)
    put(worktree.cwd, {"code.txt": (worktree.cwd / "code.txt").read_text() + "theirs\n"})
    await apply(world, worktree)

    assert (world.project / "code.txt").read_text() == f"mine\n{LINES}theirs\n"


async def test_apply_keeps_the_permissions_and_line_ends_that_git_does_not_record(world):
    before = {"private": "a\n", "script": "a\n", "auto.bat": "a\r\n", "converted.txt": "a\r\n"}
    put(world.project, before | {".gitattributes": "*.bat text=auto\n"})
    for name in ("private", "script"):
        (world.project / name).chmod(0o600)
    world.make_repository()
    worktree = await branch(world)
    put(worktree.cwd, dict.fromkeys(before, "a\nb\n"))
    (worktree.cwd / "script").chmod(0o755)
    await apply(world, worktree)

    assert [(world.project / name).stat().st_mode & 0o777 for name in ("private", "script")] == [0o600, 0o700]
    assert [contents(world.project)[name] for name in ("auto.bat", "converted.txt")] == [b"a\r\nb\r\n", b"a\nb\n"]
