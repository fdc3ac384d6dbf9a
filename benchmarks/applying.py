"""What `apply` of many files costs, beside git."""

import json
import os
from collections.abc import Iterator

from benchmarks.rig import SIDECAR, Rig, Row, medians, on_disk, seconds

FILES = 5000
_RUNS = 3


def make_project(rig: Rig) -> None:
    for number in range(FILES):
        folder = rig.project / "src" / f"package{number // 500}" / f"part{number // 25 % 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.js").write_text(f"export const value{number} = {number};\n" * 40)
    (rig.project / "attempt").write_text("find src -type f | xargs sed -i '1s/const/let/'\n")
    rig.commit()


def attempt(rig: Rig) -> str:
    """The id of a new one that has changed every file."""
    rig.run("git", "checkout", "-q", ".")
    events = rig.run(SIDECAR, "run", "-e", "local", "--worktree", "--format", "json", "run sh attempt")
    outcome = json.loads(events.splitlines()[-1])["outcome"]
    if len(outcome["changedFiles"]) != FILES:
        raise RuntimeError(f"the attempt has changed {len(outcome['changedFiles'])} files")
    return str(outcome["recordId"])


def synced_s(rig: Rig, *command: str, stdin: bytes = b"") -> float:
    os.sync()
    return seconds(lambda: rig.run(*command, stdin=stdin)) + seconds(os.sync)


def git_s(rig: Rig, patch: bytes) -> float:
    rig.run("git", "checkout", "-q", ".")
    return synced_s(rig, "git", "apply", stdin=patch)


def rows(_: Rig) -> Iterator[Row]:
    with on_disk() as rig:
        make_project(rig)
        patch = rig.run(SIDECAR, "diff", attempt(rig))
        trials = {"git": lambda: git_s(rig, patch), "ours": lambda: synced_s(rig, SIDECAR, "apply", attempt(rig))}
        took = medians(trials, _RUNS)
    beside = f"`git apply`: {took['git']:.2f} s"
    yield Row("`apply` of 5,000 files, and a sync", f"{took['ours']:.2f} s", beside, took["ours"] / took["git"], 5)
