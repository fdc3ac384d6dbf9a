"""A commit message for a task's uncommitted work, in the repository's own style. It blocks."""

import re
import subprocess
import textwrap
from collections.abc import Collection
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.folders import scratch
from sidecar.base.text import one_line
from sidecar.sandbox.backend import find_program
from sidecar.workspaces.git import git_line, plain_environment

_SUBJECT_CHARS = 72
_HOOK_S = 120
_CONVENTIONAL = re.compile(r"[a-z]+(?:\([^)]*\))?!?: ")
_POLITE = re.compile(r"(?i)^(?:(?:please|kindly|(?:can|could|would) you|i(?:'d like| want| need) you to|task:),? +)+")
_TYPES = {
    "fix": r"\b(?:fix|repair|correct|bug|crash|wrong|fail)",
    "refactor": r"^(?:refactor|rename|move|simplify|extract|clean)",
    "chore": r"^(?:bump|upgrade|update|remove|delete|drop)",
}


def message_for(top: Path, task: str, names: Collection[str]) -> str:
    """The first sentence of the task is what was done. The rest is instructions to an agent."""
    sentence = re.split(r"(?<=[.!?])\s+(?=[A-Z`])|\n", task.strip().lstrip("#-* "), maxsplit=1)[0]
    subject = _POLITE.sub("", one_line(sentence)).rstrip(".!?:… ")
    if not subject[:1].isalpha():
        subject = f"Update {', '.join(name.rpartition('/')[2] for name in sorted(names))}"
    if _CONVENTIONAL.match(subject):
        pass
    elif _is_conventional(top):
        first = subject[0] if subject[:2].isupper() else subject[0].lower()
        subject = f"{_type_of(subject, names)}: {first}{subject[1:]}"
    else:
        subject = subject[0].upper() + subject[1:]
    if len(subject) <= _SUBJECT_CHARS:
        return subject
    short = textwrap.wrap(subject, _SUBJECT_CHARS)[0]
    clause = re.match(r"(.{25,}?)(?:[,;:]| (?:so|and|because|when|which|that|by|without) )", short)
    return f"{(clause[1] if clause else short).rstrip(',;:')}\n\n{textwrap.fill(subject, _SUBJECT_CHARS)}."


def _is_conventional(top: Path) -> bool:
    subjects = git_line(
        top, "log", "-20", "--no-merges", "--no-show-signature", "--format=%s", ok=(0, 128)
    ).splitlines()
    typed = [each for each in subjects if re.match(r"(?:fix|feat|chore|docs|test|refactor|build|ci|perf)\b", each)]
    return 2 * sum(bool(_CONVENTIONAL.match(each)) for each in typed) > len(subjects)


def _type_of(subject: str, names: Collection[str]) -> str:
    if all(name.endswith((".md", ".rst", ".txt")) for name in names):
        return "docs"
    if all("test" in name or "spec" in name for name in names):
        return "test"
    return next((kind for kind, words in _TYPES.items() if re.search(words, subject, re.IGNORECASE)), "feat")


def through_hook(top: Path, message: str) -> str:
    """As the user's `commit-msg` hook leaves it. No other hook is run, since those run the child's code."""
    with scratch() as folder:
        file = folder / "COMMIT_EDITMSG"
        file.write_text(f"{message.strip()}\n", encoding="utf-8", errors="replace")
        command = [find_program("git") or "git", "hook", "run", "--ignore-missing", "commit-msg", "--", str(file)]
        try:
            done = subprocess.run(
                command, cwd=top, env=plain_environment(), input=b"", capture_output=True, timeout=_HOOK_S
            )
        except subprocess.TimeoutExpired:
            raise Refused(f"no branch was made: your commit-msg hook did not end within {_HOOK_S} s") from None
        said = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode and "is not a git command" not in said:  # git has `hook` since 2.36
            subject = one_line(message.strip().partition("\n")[0])
            raise Refused(
                f"no branch was made: your commit-msg hook refuses {subject!r}. Give a message with -m. "
                f"{one_line(said, 500)}".strip()
            )
        return file.read_text(encoding="utf-8", errors="replace")
