"""The diff that goes with a task."""

from sidecar.base.errors import Refused
from sidecar.base.text import clip, defused, framed, one_line
from sidecar.permissions.fence import Fence
from sidecar.workspaces.git import PLAIN_DIFF, GitFailed, git, git_dir_of, git_line, top_of, tree_diff
from sidecar.workspaces.snapshots import all_but, scratch_index, snapshot

ATTACHED_DIFF_CHARS = 200_000


async def attached_diff(fence: Fence, ref: str) -> str:
    """The changes in the working folder since `ref`, new files included, or those of a range `A..B`."""
    cwd = fence.roots[0]
    top = await top_of(cwd, "attaching a diff")
    shown = all_but(top, fence.hidden)
    try:
        if ref.startswith("-") or ":" in ref:
            raise GitFailed
        if ".." in ref:
            patch = await git(cwd, "diff", *PLAIN_DIFF, "--no-color", "--relative", ref, "--", *shown)
        else:
            old = await git_line(cwd, "rev-parse", "--verify", "--quiet", f"{ref}^{{tree}}")
    except GitFailed:
        raise Refused(f"{one_line(ref, 100)!r} is no git ref here; give a branch, a commit or HEAD") from None
    if ".." not in ref:
        with scratch_index() as index:
            now = await snapshot(top, index, await git_dir_of(top), fence.hidden)
        patch = await tree_diff(cwd, old, now, "--patch", "--find-renames", "--relative", paths=shown)
    text = clip(patch.decode(errors="replace"), ATTACHED_DIFF_CHARS) or "There are no changes."
    return framed("attached-diff", defused(text), ref=ref)
