"""What a worktree costs on a large project."""

import os
import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import count

from benchmarks.rig import SERVE, Editor, Rig, Row, medians, on_disk, seconds
from sidecar.base.files import walk

FILES, IGNORED, TRIES = 30_000, 20_000, 8


def make_project(rig: Rig) -> None:
    for top, many in (("src", FILES), ("node_modules", IGNORED)):
        for number in range(many):
            folder = rig.project / top / f"package{number // 500}" / f"part{number // 25 % 20}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"file{number}.js").write_text(f"export const value{number} = {number};\n" * 40)
    (rig.project / ".gitignore").write_text("node_modules/\n")
    rig.commit()


def git_worktree_s(rig: Rig, names: Iterator[int]) -> float:
    os.sync()
    return seconds(lambda: rig.run("git", "worktree", "add", "-q", "--detach", str(rig.root / f"tree{next(names)}")))


def children_s(editor: Editor, many: int, *, in_worktrees: bool) -> float:
    """From the request until each has been prompted."""
    os.sync()
    flags = "--policy edit --worktree" if in_worktrees else "--policy read-only"
    began, lines = time.perf_counter(), list[bytes]()
    editor.turn(f"/delegate {','.join(['trivial'] * many)} {flags} clock 2", lines.append)
    prompted = {float(each) for each in re.findall(rb"Prompted at ([\d.]+) s", b"".join(lines))}
    if len(prompted) != many:
        raise RuntimeError(f"{len(prompted)} of {many} children answered")
    return max(prompted) - began


def set_up_s(editor: Editor, many: int) -> float:
    """What their worktrees add to the start of so many sandboxed children."""
    return children_s(editor, many, in_worktrees=True) - children_s(editor, many, in_worktrees=False)


def megabytes(rig: Rig) -> float:
    """Of the workspaces. A file with several names counts once."""
    files = (found for _, found in walk(rig.state / "workspaces"))
    return sum({found.st_ino: found.st_blocks for found in files}.values()) / 2048


def rows(_: Rig) -> Iterator[Row]:
    with on_disk() as rig:
        yield from measured(rig)


def measured(rig: Rig) -> Iterator[Row]:
    make_project(rig)
    first = {}
    for many in (1, TRIES):
        rig.state = rig.root / f"state{many}"
        rig.env["ACP_SIDECAR_STATE"] = str(rig.state)
        with rig.editor(SERVE) as editor:
            children_s(editor, 1, in_worktrees=False)
            first[many] = set_up_s(editor, many), megabytes(rig)
    with rig.editor(SERVE) as editor:
        set_up_s(editor, 1)
        further = {str(many): partial(set_up_s, editor, many) for many in (1, TRIES)}
        whole = partial(seconds, lambda: editor.turn("/delegate trivial --policy edit --worktree clock 0"))
        took = medians({"git": partial(git_worktree_s, rig, count()), "whole": whole, **further})
    one, beside = took["1"], f"`git worktree add`: {took['git']:.2f} s"
    yield Row("A further worktree, 30,000 files", f"{one:.2f} s", beside, one / took["git"], 0.5)
    yield Row("A whole child in one", f"{took['whole']:.2f} s", beside, took["whole"] / took["git"], 0.5)
    for name, unit, (few, most) in (
        ("Eight further ones at once", "{:.2f} s", (one, took[str(TRIES)])),
        ("The first eight at once", "{:.2f} s", (first[1][0], first[TRIES][0])),
        ("Their disk space", "{:.0f} MB", (first[1][1], first[TRIES][1])),
    ):
        yield Row(name, unit.format(most), f"one: {unit.format(few)}", most / few, 2)
