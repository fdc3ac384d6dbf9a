"""What the user has just typed, out of what an editor sends for it."""

import os
import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sidecar.base.jsonio import Json, as_text, dig
from sidecar.history.entries import block_text
from sidecar.session.commands import COMMANDS

_WRAPPED = re.compile(r"<previous_(user|assistant)_message>(.*)</previous_\1_message>", re.DOTALL)
_CONTINUING = "<system_context>Continuing from previous "


def _text(block: Json) -> str | None:
    if block.get("type") != "text":
        return None
    return as_text(block.get("text"))


def _command(text: str | None) -> re.Match[str] | None:
    found = re.match(r"\s*/(\w+)(?:\s+|$)", text or "")
    return found if found and found[1] in COMMANDS else None


def is_avantes(blocks: list[Json]) -> bool:
    """It does not name itself."""
    return bool(blocks) and (_text(blocks[-1]) or "").startswith(_CONTINUING)


def newest(blocks: list[Json], previous: list[Json]) -> list[Json]:
    """Without the earlier messages that some editors send again. `previous` is the prompt before, as it came."""
    wrapped = [found for block in blocks if (found := _WRAPPED.fullmatch(_text(block) or ""))]
    typed = [found[2] for found in wrapped if found[1] == "user"]
    if typed and is_avantes(blocks):
        recovering = "previous ACP" in blocks[-1]["text"]  # then it sends all, oldest first, for a lead that has none
        if recovering and not _command(typed[-1]):
            return blocks
        attached = [block for block in blocks[:-1] if not _WRAPPED.fullmatch(_text(block) or "")]
        return [*attached, {"type": "text", "text": typed[-1 if recovering else 0]}]
    again = blocks[: len(previous)]  # CodeCompanion, after a cancel
    new = blocks[len(previous) :]
    if again == previous and new and _text(new[0]) and any(_command(_text(block)) for block in again):
        return new
    return blocks


def command_in(blocks: list[Json], folder: Path) -> tuple[str, str] | None:
    """The name and the rest, if the message is one of our commands. What the editor puts before it is left out."""
    texts = list(map(_text, blocks))
    for index in reversed(range(len(blocks))):
        in_a_sentence = index and texts[index - 1] is None and any(texts[:index])
        if (found := _command(texts[index])) and not in_a_sentence:
            return found[1], (found.string[found.end() :] + _in_line(blocks[index:], folder)).strip()
    return None


def _in_line(blocks: list[Json], folder: Path) -> str:
    """All but the first. A mentioned file becomes its path, and what has no path to read it from comes after."""
    words = ""
    attached = []
    for before, block in pairwise(blocks):
        uri = as_text(block.get("uri") or dig(block, "resource.uri"))
        if (text := _text(block)) is not None:
            if _text(before) is None:
                words += text
            else:
                words += f"\n{text}"
        elif uri.startswith("file:///"):
            path = Path(unquote((address := urlsplit(uri)).path))
            part = address.fragment
            if path.is_relative_to(folder):
                words += os.path.relpath(path, folder)
            else:
                words += str(path)
            if part:
                words += f"#{part}"
            if part and block.get("type") == "resource":
                attached.append(block)
        else:
            attached.append(block)
    return "\n".join([words, *map(block_text, attached)])
