"""What the text of a patch says of an attempt, for where the tests cannot tell attempts apart. No I/O."""

import re
from collections.abc import Iterator, Sequence

from sidecar.permissions.patterns import matcher

_DOCUMENTS = ("*.md", "*.rst", "*.adoc", "docs/", "doc/", "LICENSE*", "CHANGE*", "README*")
_COMMENT = re.compile(r"#(?:\s|$)|//|/\*|\*(?:[ /]|$)|<!--")


def _code_lines(patch: str) -> Iterator[str]:
    is_document = False
    for line in patch.split("\n"):
        if line.startswith("diff --git "):
            is_document = matcher(_DOCUMENTS)(line.rpartition(" b/")[2])
        elif line.startswith(("+", "-")) and not line.startswith(("+++ ", "--- ")) and not is_document:
            text = line[1:].strip()
            if text and not _COMMENT.match(text):
                yield text


def changes_code(patch: str) -> bool:
    """Whether it changes more than comments and documents."""
    return any(_code_lines(patch))


def scores(patches: Sequence[str]) -> list[float]:
    """For each patch, how much of the others' changed words it has. Higher is better."""
    words = [{word for line in _code_lines(patch) for word in re.findall(r"\w+", line)} for patch in patches]
    return [sum(len(own & other) / len(other) for other in words if other and other is not own) for own in words]
