"""Code without its comments and layout, from an excerpt that may begin or end inside a comment. No I/O.

No pattern here fails after a long match, so the time is linear. What cannot be told counts as code.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_TRIPLE_QUOTED = r'''"""(?:[^"\\]|\\.|"(?!""))*+(?:""")?''' + r"""|'''(?:[^'\\]|\\.|'(?!''))*+(?:''')?"""
_BACKQUOTED = r"`(?:[^`\\]|\\.)*+`?"
_LIFETIME = r"(?<=[&<])'\w++(?!')"
_ESCAPE = r"\\."
_STRING = "|".join((_TRIPLE_QUOTED, _BACKQUOTED, _LIFETIME, _QUOTED, _ESCAPE))
_TOKEN = re.compile(rf"{_STRING}|\w+|\S|\n[ \t]*", re.DOTALL)

_BLOCK = r"/\*.*?(?:\*/|\Z)"
_SLASHES = r"(?<!:)//(?!go:| ?\+build|/ <reference)[^\n]*"
_HASH = r"(?<!\S)#(?!!)[^\n]*"
_DASHES = r"--[^\n]*"

_DOCSTRING_MARK = re.compile(
    r"^[ \t]*+(?::(?:param|returns?|raises|rtype)\b|(?:Args|Returns|Raises|Examples?):$|-{4,}+$|>>> )", re.MULTILINE
)
_TRIPLE_QUOTE = re.compile("\"\"\"|'''")
_CONTINUING = tuple("([{,=+%\\")
_STARRED = re.compile(r"\s*\*(?:\s|$)")


@dataclass(frozen=True)
class Syntax:
    comment: str
    """The pattern of a comment."""
    layout: Literal["free", "python", "lines"]
    """Which whitespace has a meaning: none, the indentation of statements, or all but that at a line's end."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?P<comment>{self.comment})|{_STRING}", re.DOTALL)

    def without_comments(self, old: str, new: str, *, is_at_top: bool) -> tuple[str, str]:
        """Two versions of one excerpt. `is_at_top` says that it begins at its file's first line."""
        # Both begin in the same state. The old one tells which, so that nothing added can change how it is read.
        opening = "" if is_at_top else self._opening(old)
        return self._code(opening + old), self._code(opening + new)

    def _code(self, text: str) -> str:
        kept = []
        position = 0
        last = ""  # the last character of code so far
        for found in self._pattern.finditer(text):
            before = text[position : found.start()]
            kept.append(before)
            last = before.rstrip("rRuU").rstrip()[-1:] or last
            position = found.end()
            if found["comment"]:
                kept.append(" ")
            elif self.layout == "python" and _is_docstring(found, last):
                kept[-1] = before.rstrip("rRuU")
            else:
                kept.append(found[0])
                last = found[0][-1]
        return "".join(kept) + text[position:]

    def _opening(self, text: str) -> str:
        """The mark that opens the comment or string inside which the excerpt begins, if it shows one."""
        if self.layout == "python":
            return _python_opening(text)
        if _BLOCK in self.comment:
            before, mark, after = text.partition("*/")
            if mark and "/*" not in before and not after.partition("\n")[0].strip():
                return "/*"
            if text.strip() and all(_STARRED.match(line) for line in text.split("\n") if line.strip()):
                return "/*"
        if "<!--" in self.comment and "-->" in text.partition("<!--")[0]:
            return "<!--"
        return ""

    def tokens(self, code: str) -> list[str]:
        """Equal for two excerpts without comments that differ only in whitespace with no meaning."""
        if self.layout == "lines":
            return [line.rstrip() for line in code.split("\n") if line.strip()]
        found = []
        depth = 0
        indentation = ""
        for token in _TOKEN.findall("\n" + code):
            if token.startswith("\n"):
                indentation = token
                continue
            if indentation and self.layout == "python" and depth == 0:
                found.append(indentation)
            indentation = ""
            found.append(token)
            if token in ("(", "[", "{"):
                depth += 1
            elif token in (")", "]", "}"):
                depth = max(depth - 1, 0)
        return found


def _is_docstring(string: re.Match[str], last: str) -> bool:
    """Whether a string in triple quotes is a statement by itself. `last` is the code's last character before it."""
    if not _TRIPLE_QUOTE.match(string[0]):
        return False
    text = string.string
    before = text[max(string.start() - 200, 0) : string.start()].rpartition("\n")[2]
    after = text[string.end() : string.end() + 200].partition("\n")[0]
    return before.strip() in ("", "r", "R", "u") and not after.partition("#")[0].strip() and last not in _CONTINUING


def _python_opening(text: str) -> str:
    quote = _TRIPLE_QUOTE.search(text)
    if quote is None:
        return '"""' if _DOCSTRING_MARK.search(text) else ""
    before = text[: quote.start()]
    after = text[quote.end() :].partition("\n")[0].strip()
    if _DOCSTRING_MARK.search(before):
        return quote[0]
    lead = before.rstrip("rRbBfFuU").rstrip()
    if not lead and not after:  # the excerpt's first line: only the next quote tells whether it opens or closes
        between, following, _ = text[quote.end() :].partition(quote[0])
        is_opening = following and not between.rstrip("rRbBfFuU").rstrip().endswith((":", *_CONTINUING))
        return "" if is_opening else "_ = " + quote[0]
    if not lead or lead.endswith((":", *_CONTINUING)) or (after and not after.startswith((")", ",", ".", "%"))):
        return ""
    if lead.endswith(".") and not after:
        return quote[0]  # a sentence ends here
    return "_ = " + quote[0]


UNKNOWN = Syntax("(?!)", "lines")
"""Has no comments."""
_PYTHON = Syntax(r"\#(?!!)[^\n]*", "python")
_BRACES = Syntax(f"{_BLOCK}|{_SLASHES}", "free")
_SCRIPT = Syntax(_HASH, "lines")
_BY_ENDING = {
    ending: syntax
    for syntax, endings in (
        (_PYTHON, "py pyi pyx bzl"),
        (_BRACES, "c h cc cpp cxx hh hpp cu m mm cs java kt kts scala groovy gradle go rs swift dart zig proto"),
        (_BRACES, "js jsx mjs cjs ts tsx mts cts jsonc"),
        (Syntax(rf"{_BLOCK}|{_SLASHES}|\#(?!\[)[^\n]*", "free"), "php"),
        (Syntax(_BLOCK, "lines"), "css"),
        (Syntax(f"{_BLOCK}|{_SLASHES}", "lines"), "scss less"),
        (Syntax(f"{_BLOCK}|{_DASHES}", "free"), "sql"),
        (Syntax(rf"--\[\[.*?(?:\]\]|\Z)|{_DASHES}", "free"), "lua"),
        (Syntax(r"\{-(?!\#).*?(?:-\}|\Z)|--(?=\s)[^\n]*", "lines"), "hs elm"),
        (Syntax(r"<!--.*?(?:-->|\Z)", "lines"), "html htm xml svg vue svelte"),
        (Syntax(r"(?<![^\n])=begin.*?(?:\n=end|\Z)|(?<!\S)\#(?![!{])[^\n]*", "lines"), "rb rake"),
        (_SCRIPT, "sh bash zsh pl r jl ex exs nix tf yml yaml toml cfg ini mk cmake"),
        (_SCRIPT, "makefile dockerfile gemfile cmakelists.txt requirements.txt constraints.txt"),
    )
    for ending in endings.split()
}


def syntax_of(path: str) -> Syntax | None:
    """None for data, and for a language that is not known."""
    name = path.rpartition("/")[2].lower()
    return _BY_ENDING.get(name) or _BY_ENDING.get(name.rpartition(".")[2])
