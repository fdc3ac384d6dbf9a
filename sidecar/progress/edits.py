"""Which changes of files are work, and what a call says that it changes."""

import re
from typing import Literal

from sidecar.events import WRITING_KINDS
from sidecar.progress.reading import Reading

Edit = Literal["work", "aside"]
"""An aside is a report, or a scratch file."""

_REPORT = re.compile(r"\.(?:md|txt|log|diff|patch)$", re.IGNORECASE)
_PATH_KEYS = ("path", "file_path", "filePath")
_WHOLE_FILE_KEYS = ("content", "file_text")
_SHELL_PARTS = re.compile(
    r"""(?:(?<![\d&=<>-])>>?|\btee(?: -a)? ) ?["']?(?P<target>[\w./~$][^\s;|&"')]*)["']?"""
    r"""|(?P<edit>\b(?:sed|perl) -\w*i\b|\bapply_patch\b)"""
    r"""|'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|(?<!\S)#[^\n]*""",  # in these, a > is text
    re.DOTALL,
)
_HERE_DOCUMENT = re.compile(r"""<<-? ?["']?(\w++)["']?([^\n]*+).*?(?:^\1$|\Z)""", re.MULTILINE | re.DOTALL)
_SCRIPT_WRITES = re.compile(r"(?<!stdout)(?<!stderr)\.write(?:_text|lines)?\(")


def is_report(name: str) -> bool:
    """Of a new file. An agent that is done goes on writing these: summaries, logs, and patches of its own work."""
    return bool(_REPORT.search(name))


def edit_of(step: Reading) -> Edit | None:
    """A guess from the call alone."""
    if step.step.kind in WRITING_KINDS:
        return None if step.failed else _by_tool(step.step.input)
    return _by_command(step.command or "")


def _by_tool(given: object) -> Edit:
    is_whole_file = isinstance(given, dict) and any(given.get(key) for key in _WHOLE_FILE_KEYS)
    if isinstance(given, dict) and is_whole_file and any(is_report(str(given.get(key))) for key in _PATH_KEYS):
        return "aside"
    return "work"


def _by_command(command: str) -> Edit | None:
    """Whatever its exit code, which may be that of a test after the edit."""
    parts = list(_SHELL_PARTS.finditer(_HERE_DOCUMENT.sub(r"\2", command)))
    if any(part["edit"] for part in parts) or _SCRIPT_WRITES.search(command):
        return "work"
    names = [name for part in parts if (name := part["target"]) and not name.startswith("/dev/")]
    if not names:
        return None
    if all(is_report(name) or name.startswith("/tmp/") for name in names):
        return "aside"
    return "work"
