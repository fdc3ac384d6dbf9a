"""A commit's files, as changes to the user's present ones. It blocks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from sidecar.base.files import parents_of, status
from sidecar.base.folders import scratch
from sidecar.permissions.secrets import is_env_file
from sidecar.workspaces.blobs import BlobStore, Change, Changes, File, alike
from sidecar.workspaces.git import PLAIN_DIFF, as_listing, git_dirs, names_in, run_git
from sidecar.workspaces.survey import is_file, names_below, tracked

Git = Callable[..., bytes]


@contextmanager
def index_of(top: Path, commit: str) -> Iterator[tuple[Git, Path]]:
    """The user's git, with a scratch index and an empty folder. Filters and line ends work there as for the user."""
    with scratch() as folder:
        files = folder / "files"
        files.mkdir()
        options = (f"--git-dir={git_dirs(top)[0]}", "--work-tree=.", "-c", "core.sparseCheckout=false")

        def git(*args: str, stdin: bytes = b"") -> bytes:
            return run_git(files, *options, *args, env={"GIT_INDEX_FILE": str(folder / "index")}, stdin=stdin)

        git("read-tree", commit or "--empty")
        yield git, files


def changes_to(
    commit: str, top: Path, present: Path, store: BlobStore, hidden: Collection[Path], also: Collection[str] = ()
) -> Changes:
    """`present` holds the user's files. `also` may be missing there without git saying so, as in a sparse checkout."""
    names = {*names_in(run_git(top, "ls-files", "--others", "--exclude-standard", "-z"))}
    if commit:
        options = ("--name-only", "-z", "--no-renames", "--ignore-submodules=all", *PLAIN_DIFF)
        names.update(names_in(run_git(top, "diff", *options, commit, "--")))
    else:
        names.update(names_in(run_git(top, "ls-files", "-z")))
    names.update(name for name in also if not status(present, name))
    left_out = names_below(top, hidden)
    with index_of(top, commit) as (git, files):
        committed = {name for name, is_submodule in tracked(git("ls-files", "--stage", "-z")) if not is_submodule}
        names = {name for name in names if left_out.isdisjoint((name, *parents_of(name))) and not name.endswith("/")}
        names = {name for name in names if name in committed or not is_env_file(name)}
        git("checkout-index", "-z", "--stdin", stdin=as_listing(names & committed))
        changes = {name: Change(_version(store, present, name), _version(store, files, name)) for name in sorted(names)}
    return {name: change for name, change in changes.items() if not alike(*change)}


def _version(store: BlobStore, root: Path, name: str) -> File | None:
    found = status(root, name)
    return store.take(root, name) if found and is_file(found) else None
