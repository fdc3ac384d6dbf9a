"""The words that tell a child where it is, and tell its caller what the platform lacks."""

from pathlib import Path

from sidecar.base.text import listed

IN_PLACE = (
    "You are in your own copy of the user's project, at its usual path, with its ignored files and a git history of "
    "your own{hint}. Your edits and commits stay there until the user applies them."
)
LAYERED = IN_PLACE.format(hint="")
COPIED = IN_PLACE.format(hint=" (large ignored folders are read-only)")
THROWN_AWAY = (
    "You are in the user's project, under a private layer. Builds and tests can write as usual, but all that you write "
    "is thrown away when you end, so put your findings in your answer."
)
READ_ONLY = (
    "You are in the user's project, which is read-only for you. A build or a test that writes in it fails for that "
    "reason alone, so point its output to the temporary folder."
)
DIRECT = (
    "You are in the user's own project, and what you change in your working folder is changed for them at once. "
    "Its git folder is read-only, and what you write outside it is not kept."
)
NO_LAYERS = "Copy-on-write layers do not work here ({cause}), so {effect}. `acp-sidecar doctor` says more."
ELSEWHERE_NOTE = (
    "This worktree is a copy at another path, without the project's ignored files. An editable install or a build "
    "folder still points to your own code, so its tests may not have run its changes. Use the sandbox on Linux, or "
    "install the copy with children.worktree_setup (with --on, the environment's `setup`)."
)


def elsewhere(copy: Path, project: Path, *, has_ignored: bool) -> str:
    if has_ignored:
        ignored = "It has its own copies of ignored files such as `.venv` and `node_modules`."
    else:
        ignored = (
            "It lacks ignored files such as `.venv`, and an editable install still points to the user's code, so make "
            "sure that tests run your copy."
        )
    return (
        f"You are in {copy}, your own copy of the user's project {project}: work only in the copy, whatever paths were "
        f"named before, and your changes stay there until the user applies them. {ignored}"
    )


def stand_ins(names: list[str]) -> str:
    return (
        f"In the project's `.env` files the values of {listed(names, 8)} are stand-ins for secrets, which no service "
        "will accept. Leave them as they are, and copy them into no other file."
    )
