"""The diff that goes with a task. It adds nothing to the user's index, objects or LFS store."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import parents_of
from sidecar.base.folders import scratch
from sidecar.base.text import clip, defused, framed, listed, one_line
from sidecar.permissions.fence import Fence
from sidecar.permissions.secrets import is_env_file
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.env_files import contents, with_stand_ins
from sidecar.workspaces.git import PLAIN_DIFF, as_listing, git_dirs, git_line, names_in, run_git, top_of
from sidecar.workspaces.locks import explained
from sidecar.workspaces.survey import names_below, tracked
from sidecar.workspaces.worktree import Worktree

ATTACHED_DIFF_CHARS = 200_000


def attached_diff(
    fence: Fence, ref: str, worktree: Worktree | None = None, attempt: Worktree | None = None
) -> tuple[str, list[str]]:
    """From where the working folder left `ref` to its present files, a range `A..B`, or an `attempt`; and notes."""
    notes = []
    cwd = fence.roots[0]
    unreadable = list[str]()
    with explained("no diff was attached"):
        if worktree:  # git never runs in a child's folders, so its own changes follow those that it began with
            left_out = names_below(worktree.project, fence.hidden)
            prefix = worktree.meta.prefix
            if worktree.frozen:
                top = worktree.frozen / "files"
            else:
                top = worktree.project
        else:
            top = top_of(cwd)
            left_out = names_below(top, fence.hidden)
            prefix = next(iter(names_below(top, [cwd])), "")
        if ".." in ref:
            ends = ref.replace("...", "..").split("..")
        else:
            ends = [ref]
        if attempt:
            seen = {
                name: each
                for name, each in snapshot_of(attempt).changes.items()
                if left_out.isdisjoint((name, *parents_of(name)))
            }
            patch = attempt.store.compared(seen, "--patch", "--find-renames")
        elif not all(is_ref(top, end or "HEAD") for end in ends):
            raise Refused(f"{one_line(ref, 100)!r} is no git ref here, nor an attempt; give a branch, a commit or HEAD")
        elif ".." in ref:
            if "..." in ref:
                _merge_base(top, *(end or "HEAD" for end in ends[:2]))
            patch = run_git(top, "diff", *_options(prefix, ""), ref, "--", *_all_but(left_out))
        else:
            base = _resolved(top, f"{ref}^{{commit}}") and _resolved(top, "HEAD") and _merge_base(top, ref, "HEAD")
            patch = _since(top, base or _resolved(top, f"{ref}^{{tree}}"), prefix, "", left_out, unreadable)
            if worktree:
                patch += worktree.store.compared(snapshot_of(worktree).changes, "--patch")
    text = patch.decode(errors="replace")
    if unreadable:
        notes.append(f"Left out of the diff, since you cannot read them: {listed(unreadable)}.")
    if not text:
        notes.append(f"The attached diff was empty: there are no changes for {one_line(ref, 100)}.")
    elif len(text) > ATTACHED_DIFF_CHARS:
        notes.append(f"The attached diff was cut to {ATTACHED_DIFF_CHARS:,} of its {len(text):,} characters.")
    return framed("attached-diff", defused(clip(text, ATTACHED_DIFF_CHARS) or "There are no changes."), ref=ref), notes


def _merge_base(top: Path, one: str, other: str) -> str:
    """Without one, a diff of the two tips would show the other side's newer work as deleted."""
    if base := git_line(top, "merge-base", one, other, ok=(0, 1)):
        return base
    if git_line(top, "rev-parse", "--is-shallow-repository") == "true":
        fix = "This clone is shallow: run `git fetch --unshallow`, or in CI check out with `fetch-depth: 0`"
    else:
        fix = f"To compare their files all the same, give {one}..{other}"
    raise Refused(f"{one} and {other} have no common commit here. {fix}")


def is_ref(cwd: Path, name: str) -> bool:
    return not name.startswith("-") and ":" not in name and bool(_resolved(cwd, f"{name}^{{tree}}"))


def _resolved(top: Path, name: str) -> str:
    return git_line(top, "rev-parse", "--verify", "--quiet", name, ok=(0, 1))


def _options(prefix: str, shown_in: str) -> list[str]:
    sides = (f"--src-prefix=a/{shown_in}", f"--dst-prefix=b/{shown_in}")
    return [*PLAIN_DIFF, "--no-color", "--find-renames", *sides, f"--relative={prefix}/" if prefix else "--no-relative"]


def _all_but(names: set[str]) -> list[str]:
    return [".", *(f":(exclude,literal){name}" for name in sorted(names))]


def _as_new(name: str, data: bytes) -> bytes:
    lines = data.splitlines()
    head = f"diff --git a/{name} b/{name}\nnew file\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(lines)} @@\n"
    return os.fsencode(head) + b"".join(b"+%s\n" % line for line in lines)


def _since(top: Path, base: str, prefix: str, shown_in: str, left_out: set[str], unreadable: list[str]) -> bytes:
    """One repository, then each of its submodules."""
    own, common = git_dirs(top)
    with scratch() as folder:
        (folder / "objects/info").mkdir(parents=True)
        (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{common}/objects\n"))
        env = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_OBJECT_DIRECTORY": str(folder / "objects")}
        with suppress(FileNotFoundError):
            shutil.copy2(own / "index", folder / "index")

        def git(*args: str, stdin: bytes = b"") -> bytes:
            settings = ("-c", f"lfs.storage={folder}/lfs", "-c", "core.sparseCheckout=false")
            return run_git(top, *settings, *args, env=env, stdin=stdin)

        flagged = [row[2:] for row in names_in(git("ls-files", "-vz")) if row[0] == "S" or row[0].islower()]
        if overlooked := as_listing(name for name in flagged if os.path.lexists(top / name)):
            for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
                git("update-index", "-z", flag, "--stdin", stdin=overlooked)
        new = names_in(git("ls-files", "-z", "--others", "--exclude-standard", "--", *_all_but(left_out)))
        index = list(tracked(git("ls-files", "-z", "--stage")))
        names = (*new, *(name for name, _ in index if name.startswith(prefix)))
        closed = {
            name for name in names if not os.access(top / name, os.R_OK) and os.path.exists(top / name)
        } - left_out
        unreadable += sorted(shown_in + name for name in closed)
        secret = [name for name in new if is_env_file(name) and with_stand_ins(contents(top, name))[1]]
        if new := [f":(literal){name}" for name in new if name not in (*closed, *secret) and not name.endswith("/")]:
            git("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=as_listing(new))
        shown = _all_but(left_out | closed)
        patch = git("diff", *_options(prefix, shown_in), "--ignore-submodules=all", base, "--", *shown)
    for name in (name for name in secret if name.startswith(f"{prefix}/".lstrip("/"))):
        patch += _as_new(shown_in + name.removeprefix(prefix).lstrip("/"), with_stand_ins(contents(top, name))[0])
    for name in (name for name, is_submodule in index if is_submodule and name not in left_out):
        if f"{name}/".startswith(f"{prefix}/".lstrip("/")) and (inner := top / name).joinpath(".git").exists():
            then = _resolved(top, f"{base}:{name}")
            start = (then and _resolved(inner, f"{then}^{{tree}}")) or _resolved(inner, "HEAD")
            within = {each.removeprefix(f"{name}/") for each in left_out if each.startswith(f"{name}/")}
            place = f"{shown_in}{name.removeprefix(prefix).lstrip('/')}/"
            if start:
                patch += _since(inner, start, "", place, within, unreadable)
    return patch
