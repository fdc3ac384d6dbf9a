"""Quotes as people type them: an apostrophe inside a word, or a quote that never closes, is an ordinary character."""

import re
from collections.abc import Iterator

_QUOTED = r"""(?<!\w)(?:"(?:\\.|[^"\\])*+"|'(?:[^']|'(?=\w))*+')"""
_PIECE = re.compile(_QUOTED, re.DOTALL)
_WHOLE = re.compile(rf"(?:{_QUOTED})++", re.DOTALL)
_WORD = re.compile(rf"(?:{_QUOTED}|\S)++", re.DOTALL)
_STATEMENT = re.compile(rf"(?:{_QUOTED}|[^;\n])++", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"'}


def statements(text: str) -> Iterator[tuple[int, str]]:
    """The parts between line breaks and semicolons outside quotes, each with its line number."""
    line, seen = 1, 0
    for match in _STATEMENT.finditer(text):
        line += text.count("\n", seen, match.start())
        seen = match.start()
        if statement := match[0].strip():
            yield line, statement


def first_word(text: str) -> tuple[str, str]:
    """The first word, still in its quotes, and the rest."""
    match = _WORD.search(text)
    return (match[0], text[match.end() :].strip()) if match else ("", "")


def is_quoted(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def unquote(text: str) -> str:
    """Take off quotes that enclose all of `text`, as a shell would. Other text is left as it is."""

    def inside(piece: re.Match[str]) -> str:
        body = piece[0][1:-1]
        return re.sub(r'\\(["\\])', r"\1", body) if piece[0][0] == '"' else body

    return _PIECE.sub(inside, text) if is_quoted(text) else text


def unescape(text: str) -> str:
    r"""Take off enclosing quotes, and read `\n`, `\t`, `\\` and `\"`."""
    if is_quoted(text):
        text = _PIECE.sub(lambda piece: piece[0][1:-1], text)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)
