"""Whatever cuts `apply` or `undo` short, the tree is exactly the old one or exactly the new one."""

import errno
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import anyio
import pytest

from sidecar.base.errors import Refused
from sidecar.permissions.fence import Fence
from sidecar.workspaces import changes
from sidecar.workspaces.apply import merging, transaction
from sidecar.workspaces.apply.journal import Journal
from sidecar.workspaces.apply.part import Selection, part_of
from sidecar.workspaces.apply.recovery import recover
from sidecar.workspaces.apply.target import Target
from sidecar.workspaces.blobs import BlobStore
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.kinds import worktree_at
from sidecar.workspaces.locks import explained
from tests.support.world import SIDECAR
from tests.workspaces.helpers import LINES, attempt, contents, exactly, put

SEEDS = int(os.environ.get("APPLY_SEEDS", "0"))
"""With it, every step of so many trees is tried, some 350 faults a seed. Without it, a sample of one tree's."""
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
TAKE_SPACE = {"os.mkdir", "os.link", "os.symlink", "open"}
CHANGES = {*TAKE_SPACE, "os.rename", "os.remove", "os.rmdir", "os.chmod"}
DONE, FAILED, KILLED, NOT_REACHED = 10, 11, 12, 13
OLD = {"notes.txt": b"alpha\n", "a.txt": b"old a", "z.txt": b"old z"}
NEW = OLD | {"a.txt": b"new a", "b.txt": b"new b", "z.txt": b"new z"}


def with_fault(work, fault, step):
    """In a process of its own. A `kill` comes just before that change to the disk, which is `full` from there."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    seen, code = 0, 1

    def hook(event, args):
        nonlocal seen
        if event in CHANGES and (event != "open" or args[2] & os.O_CREAT):
            seen += 1
            if seen == step and fault == "kill":
                os._exit(KILLED)
            if seen == step:
                resource.setrlimit(resource.RLIMIT_FSIZE, (step % 7, step % 7))  # so a write stops part-way
            if seen >= step and (event in TAKE_SPACE - {"open"} or (seen == step and event == "os.rename")):
                raise OSError(errno.ENOSPC, "No space left on device")

    try:
        sys.addaudithook(hook)
        work()
        code = DONE if seen >= step else NOT_REACHED
    except Refused:
        code = FAILED
    finally:
        os._exit(code)


def random_tree(dice):
    files = {}
    for number in range(8):
        text = "".join(f"{number} {dice.random()}\n" for _ in range(20))
        body = dice.choice([text, text, text.replace("\n", "\r\n"), b"\0" + dice.randbytes(50)])
        files[f"{dice.choice(['', 'a/', 'a/b/', 'c/'])}file{number}"] = body
    return files


def edit_at_random(dice, child, project, files):
    """The child changes the start of a file and the user its end, so that none conflicts."""
    for name, body in files.items():
        ours, theirs, text = project / name, child / name, isinstance(body, str)
        move = dice.choice(["edit", "edit", "delete", "rename", "mode", "link", "folder", "none"])
        if move == "edit":
            theirs.write_bytes(b"child " + theirs.read_bytes())
        elif move == "mode":
            theirs.chmod(0o755)
        elif move == "rename":
            (child / "new").mkdir(exist_ok=True)
            theirs.rename(child / "new" / theirs.name)
        elif move != "none":
            theirs.unlink()
            theirs.symlink_to("elsewhere") if move == "link" else put(theirs, {"in": name} if move == "folder" else {})
        if text and move in ("edit", "rename", "mode", "none") and dice.random() < 0.6:
            ours.write_bytes(ours.read_bytes() + b"user")
            if move == "edit" and dice.random() < 0.4:
                ours.rename(f"{ours}-moved")


def apply(worktree, target):
    with explained("nothing was applied"):
        return transaction.apply([part_of(worktree, target, Selection())])


def ask_once(monkeypatch):
    """These only read, and git and the fence are most of what a fault costs."""
    answers = {}

    def remember(owner, name, question):
        real = getattr(owner, name)

        def once(*args, **options):
            key = name, repr(question(*args))
            return answers[key] if key in answers else answers.setdefault(key, real(*args, **options))

        monkeypatch.setattr(owner, name, once)

    remember(Fence, "objection_to_resolved", lambda _, path: path)
    remember(merging.Merge, "_merged_lines", lambda _, *args: args)
    remember(BlobStore, "renames", lambda _, *sides: [sorted(side.items()) for side in sides])
    remember(changes, "ignored_among", lambda _, new, *rest: sorted(new))
    remember(Target, "state", lambda target: sorted(exactly(target.root, git=False)))


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("seed", range(SEEDS or 1))
@pytest.mark.slow
async def test_a_fault_at_any_step_leaves_the_old_tree_or_the_new(world, seed, fault, record_property, monkeypatch):
    dice, project = random.Random(f"{seed} {fault}"), world.project
    put(project, (files := random_tree(dice)) | {"was-folder/inner/x": "x", ".gitignore": "*.log\n"})
    for name in files:
        (project / name).chmod(dice.choice([0o644, 0o600, 0o755]))
    (project / "was-folder/empty").mkdir()
    (project / "was-folder/inner").chmod(0o700)
    world.make_repository()
    shutil.rmtree(project / ".git/hooks", ignore_errors=True)
    made = await attempt(world)
    shutil.rmtree(made.worktree.tree / ".git")  # less to copy
    shutil.rmtree(made.worktree.tree / "was-folder")
    await made.put({"was-folder": "a file", "kept.log": "precious"})
    edit_at_random(dice, made.worktree.tree, project, files)
    target, faults = Target(project, made.fence_of([project]), print), 0
    ask_once(monkeypatch)
    work = snapshot_of(made.worktree, keep=False).changes

    def stored():
        return worktree_at(made.worktree.folder)

    def copy(source, to):
        """All that an apply can change."""
        for folder in (project, made.worktree.folder):
            name = folder.relative_to(world.root)
            shutil.rmtree(to / name, ignore_errors=True)
            shutil.copytree(source / name, to / name, symlinks=True)

    first = exactly(project)
    for action in (apply, transaction.undo):
        copy(world.root, saved := world.root / "saved")
        old, landings = exactly(project), stored().meta.landings
        action(stored(), target)
        new = exactly(project)
        assert new != old
        for step in range(1, 10_000) if SEEDS else range(dice.randrange(1, 9), 10_000, 17):
            if stored().meta.landings != landings:
                copy(saved, world.root)
            code = with_fault(lambda action=action: action(stored(), target), fault, step)
            if code == NOT_REACHED:
                break
            if code == KILLED:  # and the next command is killed too
                with_fault(lambda: recover(world.state, print), "kill", dice.randrange(1, 30))
            recover(world.state, print)
            stands, faults = stored().meta.landings != landings, faults + 1
            assert code in (KILLED, DONE if stands else FAILED), step
            assert exactly(project) == (new if stands else old), step
            left = snapshot_of(stored(), keep=False)
            assert left.changes == work and not any(world.state.glob("applying/*ing")), step
            assert [(root / name).read_text() for root, name in left.others.values()] == ["precious"]
        assert exactly(project) == new and step > 20
    assert new == first
    record_property("faults", faults)


def kill_half_way(work, monkeypatch):
    step = Journal._do

    def die(journal, each):
        return os._exit(KILLED) if (each.action, each.name) == ("put", "z.txt") else step(journal, each)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "_do", die)
        assert with_fault(work, "kill", 10**6) == KILLED


async def three_changes(world):
    put(world.project, {"a.txt": "old a", "z.txt": "old z"})
    world.make_repository()
    made = await attempt(world, {"a.txt": "new a", "b.txt": "new b", "z.txt": "new z"})
    return made, Target(world.project, made.fence_of([world.project]), print)


async def killed_half_way(world, monkeypatch):
    made, target = await three_changes(world)
    kill_half_way(lambda: apply(made.worktree, target), monkeypatch)
    return made


async def test_what_git_clean_removed_after_a_kill_is_restored_too(world, monkeypatch):
    await killed_half_way(world, monkeypatch)
    world.git("clean", "-fdq")

    recover(world.state, print)
    assert contents(world.project) == OLD


async def test_a_journal_outlasts_discard_prune_and_a_clone_in_the_place_of_its_project(world, monkeypatch):
    made, target = await three_changes(world)
    await made.apply()
    kill_half_way(lambda: transaction.undo(made.worktree, target), monkeypatch)
    renamed = world.project.rename(world.root / "renamed")
    world.project.mkdir()
    world.git("clone", "-q", str(renamed), ".")
    monkeypatch.chdir(world.project)

    with pytest.raises(Refused, match="its worktree is needed"):
        await made.discard()
    pruned = world.cli("prune", "--older-than", "0")
    assert "no longer there" in pruned.stderr and "Kept the worktree" in pruned.stdout
    monkeypatch.chdir(renamed)
    recover(world.state, print)
    assert contents(renamed) == NEW and contents(world.project) == OLD


async def test_a_project_that_is_renamed_during_an_apply_is_put_right_in_its_new_place(world, monkeypatch):
    made, _ = await three_changes(world)
    renamed = world.root / "renamed"
    link = os.link

    def link_and_rename(source, target, **options):
        link(source, target, **options)
        if target == "b.txt":
            world.project.rename(renamed)

    monkeypatch.setattr(os, "link", link_and_rename)
    with pytest.raises(Refused, match="stopped half-way"):
        await made.apply()
    recover(world.state, print)
    assert contents(renamed) == OLD


async def test_an_apply_that_waited_for_one_that_was_killed_starts_from_whole_files(world, monkeypatch):
    made, target = await three_changes(world)
    other = await attempt(world, {"a.txt": "other a"})
    kill_half_way(lambda: apply(made.worktree, target), monkeypatch)

    apply(other.worktree, target)
    assert contents(world.project) == OLD | {"a.txt": b"other a"}


@pytest.mark.parametrize("damaged", ["workspaces/*/workspace.json", "applying/*"])
async def test_damage_after_a_kill_is_overcome_or_named(world, monkeypatch, damaged):
    await killed_half_way(world, monkeypatch)
    next(world.state.glob(damaged)).write_text("{")

    recover(world.state, (said := []).append)
    assert "journal is damaged" in said[0] if damaged == "applying/*" else contents(world.project) == OLD


async def test_a_cancel_that_comes_too_late_does_not_hide_the_apply(world, monkeypatch):
    made, _ = await three_changes(world)
    scope, clear_up, landed = anyio.CancelScope(), Journal.clear_up, None
    monkeypatch.setattr(Journal, "clear_up", lambda it: (anyio.from_thread.run_sync(scope.cancel), clear_up(it)))

    with scope:
        landed = await made.apply()
    assert landed.files == ["a.txt", "b.txt", "z.txt"]


async def test_any_next_command_rolls_back_says_so_and_keeps_both_of_what_was_changed_since(world, monkeypatch):
    await killed_half_way(world, monkeypatch)
    put(world.project, {"a.txt": "the user's", "b.txt": "the user's too"})

    said = world.cli("sessions").stderr
    now = contents(world.project)
    [earlier] = [name for name in now if name.startswith("a.txt.before-")]
    assert "rolled back" in said and earlier in said and "b.txt was changed since" in said
    assert now == {"notes.txt": b"alpha\n", "z.txt": b"old z", earlier: b"old a"} | {
        "a.txt": b"the user's",
        "b.txt": b"the user's too",
    }
    assert world.cli("sessions").stderr == ""


async def test_a_file_that_the_user_saves_during_an_apply_is_not_overwritten(world, monkeypatch):
    world.make_repository()
    made = await attempt(world, {"a.txt": "new", "notes.txt": "child"})
    fsync = os.fsync

    def save_once_staged(descriptor):
        fsync(descriptor)
        if len(os.listdir(world.project)) > len([".git", "notes.txt"]):
            put(world.project, {"notes.txt": "saved"})

    monkeypatch.setattr(os, "fsync", save_once_staged)

    with pytest.raises(Refused, match=r"nothing was changed: notes\.txt was changed"):
        await made.apply()
    assert contents(world.project) == {"notes.txt": b"saved"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
async def test_signals_while_many_edited_files_are_written(world, number):
    names, text = [f"f{each}" for each in range(150)], LINES.replace("\n", "\r\n")
    put(world.project, dict.fromkeys(names, text))
    world.make_repository()
    put(world.project, dict.fromkeys(names, f"{text}uncommitted"))
    for name in names:
        (world.project / name).chmod(0o600)
    made = await attempt(world, dict.fromkeys(names, f"child {text}uncommitted"))
    old = exactly(world.project)
    new = old | {name: (old[name][0], b"child " + old[name][1]) for name in names}

    with subprocess.Popen([*SIDECAR, "apply", made.id], stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(world.state.glob("applying/*ing")):
            time.sleep(0.001)
        for _ in range(2):
            process.send_signal(number)
            time.sleep(0.02)
        said = process.communicate()[0]

    if number == signal.SIGKILL:
        recover(world.state, print)
        assert exactly(world.project) in (old, new)
    else:
        assert exactly(world.project) == (new if "Applied" in said else old)


async def test_a_disk_that_really_fills_loses_nothing(layered):
    put(layered.project, {"a.txt": "a\n", "b.txt": "b\n"})
    layered.make_repository()
    put(layered.project, {"b.txt": "b\nuncommitted\n"})
    made = await attempt(layered, {"a.txt": "child", "b.txt": "b\nuncommitted\n" + "x" * 2_000_000})
    script = 'cp -a /mnt/. . && { "$@"; diff -r /mnt . && echo same; }'
    small = ["--bind", layered.project, "/mnt", "--size", "1000000", "--tmpfs", layered.project]
    argv = ["bwrap", "--dev-bind", "/", "/", *small, "--chdir", layered.project, "sh", "-c", f"PATH=/usr/bin; {script}"]

    done = subprocess.run([*argv, "-", *SIDECAR, "apply", made.id], capture_output=True, text=True, check=False)
    assert "nothing was applied: the disk is full" in done.stderr and done.stdout == "same\n"
