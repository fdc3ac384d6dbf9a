"""Running git without hooks, monitors or the network, and wording its failures."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.text import one_line
from sidecar.sandbox.backend import find_program

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "gc.auto": "0",
    "safe.bareRepository": "explicit",  # or git would obey the config of one that a child has planted
}
_OPTIONS = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "acp-sidecar"), ("EMAIL", "acp-sidecar@localhost"))
}
PLACE_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "PREFIX", "NAMESPACE", "QUARANTINE_PATH", "CONFIG"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "IMPLICIT_WORK_TREE", "GRAFT_FILE", "SHALLOW_FILE"),
    )
)
"""What git sets for a hook. With them, any git command would work on the repository that runs the hook."""
_FIRING_HOOKS = frozenset(
    {"add", "checkout-index", "commit", "init", "read-tree", "update-index", "update-ref", "write-tree"}
)
"""The commands of ours that write an index or a ref."""
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv")


class GitFailed(Refused):
    pass


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in PLACE_VARIABLES}


def run_git(
    cwd: Path, *args: str, env: Mapping[str, str] | None = None, stdin: bytes = b"", ok: tuple[int, ...] = (0,)
) -> bytes:
    """Its output. It blocks. `ok` are the exit codes that are no failure."""
    program = find_program("git")
    if program is None:
        raise Refused("git is not installed, and worktrees and diffs need it")
    variables = plain_environment() | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(env or {})}
    if not _FIRING_HOOKS.isdisjoint(args):
        variables |= _without_configured_hooks(cwd, args, variables)
    try:
        done = subprocess.run(
            [program, *_OPTIONS, *args],
            cwd=cwd,
            env=variables,
            input=stdin,
            capture_output=True,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise GitFailed(f"git could not run in {cwd}: {error}") from None
    if done.returncode not in ok:
        raise GitFailed(_explained(cwd, done.stderr.decode(errors="replace")))
    return done.stdout


def _without_configured_hooks(cwd: Path, args: tuple[str, ...], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that switch off each hook in git's config. `core.hooksPath` covers only those in files."""
    git_dir = [word for word in args if word.startswith("--git-dir=")][:1]
    listing = run_git(cwd, *git_dir, "config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$", ok=(0, 1))
    settings = {}
    for key in names_in(listing):
        settings[key] = ""
        settings[f"{key.removesuffix('.event')}.enabled"] = "false"
    return config_variables(settings, variables)


def config_variables(settings: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that give git these settings, after those that `variables` give it."""
    given = variables.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    added = {}
    for key, value in settings.items():
        added[f"GIT_CONFIG_KEY_{count}"] = key
        added[f"GIT_CONFIG_VALUE_{count}"] = value
        count += 1
        added["GIT_CONFIG_COUNT"] = str(count)
    return added


def _explained(cwd: Path, said: str) -> str:
    if found := re.search(r"dubious ownership in repository at '(.*)'", said):
        fix = shlex.join(["git", "config", "--global", "--add", "safe.directory", found[1]])
        return f"{found[1]} belongs to another user, so git will not use it. If you trust it, run `{fix}`"
    if found := re.search(r"fatal: (.*): (?:clean|smudge) filter '?([^' ]+)'? failed", said):
        return (
            f"git's filter `{found[2]}` failed on {one_line(found[1], 200)}. Install or unlock its program, "
            f"so that `git diff` works in {cwd}"
        )
    if "not a git repository" in said:
        if found := re.search(r"not a git repository: (.*)", said):
            return (
                f"{cwd} points to the git folder {found[1]}, which is gone. "
                "If its repository was moved, run `git worktree repair` there"
            )
        return f"this needs a git repository, and {cwd} is not in one. Run `git init`"
    if "No space left" in said or "Disk quota" in said:
        return "the disk is full. Free some space, and try again"
    words = one_line(re.sub(r"(?m)^(fatal|error): ", "", said), 400).rstrip(".")
    return f"git cannot work in {cwd}: {words}. Mend the repository, so that `git status` works there"


def git_line(cwd: Path, *args: str, env: Mapping[str, str] | None = None, ok: tuple[int, ...] = (0,)) -> str:
    return os.fsdecode(run_git(cwd, *args, env=env, ok=ok)).removesuffix("\n")


def names_in(listing: bytes) -> list[str]:
    """The fields of what git printed with `-z`."""
    return os.fsdecode(listing).split("\0")[:-1]


def as_listing(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\0" for name in names))


def top_of(cwd: Path) -> Path:
    return Path(git_line(cwd, "rev-parse", "--show-toplevel"))


def git_dirs(top: Path) -> tuple[Path, Path]:
    """A checkout's own git folder, and the one that it shares with its linked worktrees."""
    own, common = (git_line(top, "rev-parse", option) for option in ("--absolute-git-dir", "--git-common-dir"))
    return Path(own), Path(os.path.realpath(top / common))


def branch_of(top: Path) -> str:
    """Nothing for a detached `HEAD`."""
    return git_line(top, "symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1))


def head_of(top: Path) -> str:
    """Nothing before the first commit."""
    return git_line(top, "rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
