"""What a worktree costs on a large project."""

import os
import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import count

from benchmarks.rig import SERVE, Editor, Rig, Row, medians, seconds

FILES, IGNORED, TRIES = 30_000, 20_000, 8


def make_project(rig: Rig) -> None:
    for top, many in (("src", FILES), ("node_modules", IGNORED)):
        for number in range(many):
            folder = rig.project / top / f"package{number // 500}" / f"part{number // 25 % 20}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"file{number}.js").write_text(f"export const value{number} = {number};\n" * 40)
    (rig.project / ".gitignore").write_text("node_modules/\n")
    rig.run("git", "init", "-q")
    rig.run("git", "add", "-A")
    rig.run("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0", "commit", "-qmAll")
    rig.run("git", "gc", "-q")
    os.sync()


def git_worktree_s(rig: Rig, names: Iterator[int]) -> float:
    took = seconds(lambda: rig.run("git", "worktree", "add", "-q", "--detach", str(rig.root / f"tree{next(names)}")))
    os.sync()
    return took


def children_s(editor: Editor, flags: str, many: int = 1) -> float:
    """From the request until each has been prompted."""
    began, lines = time.perf_counter(), list[bytes]()
    editor.turn(f"/delegate trivial {flags} clock", lines.append)
    prompted = {float(each) for each in re.findall(rb"Prompted at ([\d.]+) s", b"".join(lines))}
    if len(prompted) != many:
        raise RuntimeError(f"{len(prompted)} of {many} children answered")
    return max(prompted) - began


def megabytes(rig: Rig) -> float:
    """Of the workspaces. A file with several names counts once."""
    return int(rig.run("du", "-sk", str(rig.state / "workspaces")).split()[0]) / 1024


def rows(rig: Rig) -> Iterator[Row]:
    make_project(rig)
    one, eight = "--worktree", f"--worktree --tries {TRIES}"
    first = {}
    for flags, many in ((one, 1), (eight, TRIES)):
        rig.state = rig.root / f"state{many}"
        rig.env["ACP_SIDECAR_STATE"] = str(rig.state)
        with rig.editor(SERVE) as editor:
            first[many] = children_s(editor, flags, many), megabytes(rig)
        os.sync()
    with rig.editor(SERVE) as editor:
        children_s(editor, one)
        took = medians(
            {
                "git": partial(git_worktree_s, rig, count()),
                "one": partial(children_s, editor, one),
                "eight": partial(children_s, editor, eight, TRIES),
            }
        )
    beside = f"`git worktree add`: {took['git']:.2f} s"
    yield Row("A further worktree child, 30,000 files", f"{took['one']:.2f} s", beside, took["one"] / took["git"], 0.5)
    for name, unit, (few, many) in (
        ("Eight further ones at once", "s", (took["one"], took["eight"])),
        ("The first eight at once", "s", (first[1][0], first[TRIES][0])),
        ("Their disk space", "MB", (first[1][1], first[TRIES][1])),
    ):
        digits = 2 * (unit == "s")
        yield Row(name, f"{many:.{digits}f} {unit}", f"one: {few:.{digits}f} {unit}", many / few, 2)
