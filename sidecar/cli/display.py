"""What a stream can show: its width, and colour. No heavy import."""

import os
import sys
from dataclasses import dataclass
from typing import TextIO

import click

_USUAL_WIDTH = 80
_COLOURS = {
    "green": ("passed", "succeeded", "completed", "yes"),
    "red": ("failed", "error", "timeout", "conflict", "refused"),
    "yellow": ("unchecked", "stopped", "interrupted", "skipped", "not run"),
    "magenta": ("question",),
    "cyan": ("running",),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


@dataclass(frozen=True)
class Display:
    width: int | None = None
    """None for a pipe or a file, which gets every line whole."""
    has_colour: bool = False

    @classmethod
    def of(cls, stream: TextIO | None = None) -> "Display":
        stream = stream or sys.stdout
        if not stream.isatty():
            return cls()
        has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(_width_of(stream), has_colour)

    def styled(self, text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
        if not (self.has_colour and text and (colour or bold or dim)):
            return text
        return click.style(text, fg=colour, bold=bold or None, dim=dim or None)

    def verdict(self, word: str, *, bold: bool = False) -> str:
        return self.styled(word, _COLOUR_OF.get(word.lower()), bold=bold)


def _width_of(stream: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return int(columns)
    try:
        return os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH
    except OSError:
        return _USUAL_WIDTH


def cell_width(text: str) -> int:
    """The columns that a terminal gives it."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(line: str, width: int | None) -> str:
    if width is None or cell_width(line) <= width:
        return line
    from rich.cells import set_cell_size

    return set_cell_size(line, max(width - 1, 0)).rstrip() + "…"


def wrapped(line: str, width: int | None) -> list[str]:
    """At its spaces. A word that is longer than a line stays whole, since it may be a path or a command to copy."""
    if width is None or cell_width(line) <= width:
        return [line]
    indent = line[: len(line) - len(line.lstrip(" "))]
    first, *words = line.lstrip(" ").split(" ")
    lines = [indent + first]
    for word in words:
        if cell_width(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    return lines
