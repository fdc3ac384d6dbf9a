"""Making an agent's text safe to store, show and quote."""

import os
import re
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OUR_TAGS = ("untrusted_tool_result", "delegation-result", "conversation-history", "attached-diff", "sidecar-note")
_GAP = r"[\s\x00-\x1f\xad\u200b-\u200f\u2060\ufeff]*+"
_SPELLINGS = "|".join(_GAP.join("[_-]?" if char in "_-" else char for char in tag) for tag in _OUR_TAGS)
_TAG_OPENER = f"(?i)[<＜](?={_GAP}/?{_GAP}(?:{_SPELLINGS}))"  # slow to compile, so left until it is needed


def whole(text: str) -> str:
    """Join surrogate pairs that arrived in two pieces, and replace the halves that stay alone."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def ends_in_half_a_character(text: str) -> bool:
    return "\ud800" <= text[-1:] <= "\udbff"


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text, since a command's verdict comes last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[len(text) - half :]}"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], whole(text).replace("\r\n", "\n"))


def unstyled(text: str) -> str:
    """A command's output without its colours and cursor moves."""
    return _STYLES.sub("", text)


def one_line(text: str, limit: int = 2000) -> str:
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def file_name(name: str) -> str:
    """With the bytes that are no UTF-8 spelled out."""
    try:
        return os.fsencode(name).decode(errors="backslashreplace")
    except UnicodeEncodeError:  # it is text already, which the locale lacks
        return whole(name)


def listed(names: Sequence[str], most: int = 20) -> str:
    """File names for a sentence."""
    return ", ".join(map(file_name, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def quoted(text: str, language: str = "text") -> str:
    """A Markdown code block that nothing in `text` can end."""
    if "```" in text:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    else:
        fence = "```"
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def label(text: str, limit: int = 100) -> str:
    """One line for a place where Markdown may be rendered, but no code block fits."""
    return one_line(text, limit).translate(str.maketrans("<>[]`", "‹›()'"))


def framed(tag: str, body: str, **attributes: object) -> str:
    """Put text in one of our tags for a model to read. The caller defuses what is not ours."""
    safe = {name: re.sub(r"[^\w.:/~^ -]", "_", str(value)) for name, value in attributes.items()}
    shown = "".join(f' {name}="{value}"' for name, value in safe.items())
    return f"<{tag}{shown}>\n{body}\n</{tag}>"


def defused(text: str) -> str:
    """Break every tag of ours in `text`, in any case or spacing, so that it cannot leave its frame."""
    if "<" in text or "＜" in text:
        return re.sub(_TAG_OPENER, "&lt;", text)
    return text
