"""Source code as a tree, by its indentation. That is enough to tell a new test from a changed one in most languages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_COMMENT = re.compile(r"//|/\*|\*[ /]|\*$|#(?:\s|$)|<!--")
_DECORATOR = re.compile(r"@|#\[")
_GOES_ON = re.compile(r"[)\]}{]|</|end\b")


@dataclass
class Block:
    """A line, with the decorators before it, the deeper lines after it, and the line that closes them."""

    indent: int
    head: str
    inner: list["Block"] = field(default_factory=list)

    @property
    def line(self) -> str:
        """Its first that is no decorator."""
        return next((line for line in self.head.split("\n") if not _DECORATOR.match(line)), "")

    @property
    def text(self) -> str:
        return "\n".join([self.head, *(block.text for block in self.inner)])

    def all(self) -> Iterator["Block"]:
        yield self
        for block in self.inner:
            yield from block.all()


def outline(source: bytes) -> list[Block]:
    """Blank lines and comments are left out, but for those that switch a Go file off."""
    path = [Block(-1, "")]
    for line in source.decode("utf-8-sig", "replace").expandtabs().splitlines():
        text = line.strip()
        indent = len(line) - len(line.lstrip())
        if not text or (_COMMENT.match(text) and not text.startswith(("//go:build", "// +build"))):
            continue
        while path[-1].indent > indent:
            path.pop()
        last = path[-1]
        if last.indent == indent and (_GOES_ON.match(text) or not last.line or last.line.startswith(")")):
            last.head += f"\n{text}"
        else:
            if last.indent == indent or len(path) > 50:
                path = path[:-1]
            path[-1].inner.append(block := Block(indent, text))
            path.append(block)
    return path[0].inner
