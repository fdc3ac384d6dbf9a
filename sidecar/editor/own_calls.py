"""Titles for the lead's calls to the sidecar's tools, which agents show by their wire names."""

import re

from sidecar.base.jsonio import as_object
from sidecar.session.markdown import title_text

_WIRE_NAME = re.compile(r"(?:mcp[_.]+|Tool: )?sidecar[_./]+([a-z]+)")
_TITLES = {
    "delegate": "Delegate",
    "wait": "Wait for children",
    "send": "Send to child",
    "stop": "Stop child",
    "children": "List the children",
    "diff": "Read the diff of child",
    "apply": "Apply child",
    "land": "Land attempts",
    "undo": "Undo child",
    "discard": "Discard child",
}


def readable_title(title: str, arguments: object) -> str:
    """Any other title stays as it is."""
    found = _WIRE_NAME.fullmatch(title)
    if not (found and found[1] in _TITLES):
        return title
    given = as_object(arguments)
    child_id = given.get("child_id")
    words = _TITLES[found[1]]
    if isinstance(child_id, str) and words.endswith("child"):
        words += f" {title_text(child_id, 20)}"
    if isinstance(task := given.get("task"), str) and task.strip():
        words += f" · {title_text(task, 80)}"
    return words
