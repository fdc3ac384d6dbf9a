"""An agent's words as Markdown that wraps, but fetches nothing, links nowhere and holds no HTML.

The text is parsed and written anew. What comes out has only the constructs that are named here, so it does not matter
where an editor's parser would have read the original differently.
"""

import re
from functools import cache
from typing import TYPE_CHECKING

from sidecar.base.text import label, one_line, printable, quoted

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_ACTIVE = re.compile(r"[\\`*\[<]|~(?=~)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_OPENS_BLOCK = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+#>=|:~])", re.MULTILINE)
_LITERAL = re.compile(r"((?<!\S)--[a-z][\w-]*|(?:\b[a-zA-Z][\w+.-]{0,30}://|\bwww\.|\bmailto:)\S*[^\s.,;:!?)])")
_RENDERED = re.compile(r"[*~\\]|\b_|_\b|--|&#?\w+;|://|www\.|mailto:")
_ALIGNED = {"text-align:center": ":-:", "text-align:right": "--:"}


@cache
def _parser(*, inline: bool = True) -> "MarkdownIt":
    """HTML and link definitions stay text."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default").disable("reference")
    return parser if inline else parser.disable("inline")


def inert(text: str) -> str:
    from markdown_it.tree import SyntaxTreeNode

    try:
        return _blocks(SyntaxTreeNode(_parser().parse(printable(text))))
    except RecursionError:
        return plain(text)


def set_off(markdown: str) -> str:
    """As a block quote, which is what tells an agent's words from the sidecar's."""
    return "\n".join(f"> {each}" if each else ">" for each in markdown.split("\n"))


def plain(text: str) -> str:
    """Shown letter for letter and line by line, but wrapped."""
    return _paragraph("  \n".join(_words(each.strip()) for each in printable(text).strip().split("\n")))


def line(text: str) -> str:
    """A sentence of ours that holds an agent's words: plain, but for what it has in backticks."""
    parts = enumerate(re.split(r"`([^`]+)`", one_line(text, 10_000)))
    return _paragraph(_joined([code(part) if odd % 2 else _words(part) for odd, part in parts]))


def code(text: str) -> str:
    """Inline code, which wraps where a code block would not."""
    text = printable(text).replace("\n", " ")
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    gap = ""
    if "`" in text or text != text.strip() or not text:
        gap = " "
    return f"{ticks}{gap}{text}{gap}{ticks}"


def title_text(text: str, limit: int) -> str:
    """One line that reads the same where a title is Markdown and where it is not."""
    return " ".join(f"`{word}`" if _RENDERED.search(word) else word for word in label(text, limit).split(" "))


def split_last_block(text: str) -> tuple[str, str]:
    """Of a text that is still being written: the blocks that are complete, and the one that may go on."""
    lines = text.split("\n")
    whole = _parser(inline=False).parse("\n".join(lines[:-1]).replace("\r", " "))
    start = max((token.map[0] for token in whole if token.map and not token.level), default=0)
    return "\n".join(lines[:start]), "\n".join(lines[start:])


def _words(text: str) -> str:
    """Editors make a link of a bare address and a dash of a flag's hyphens, but not in code."""
    parts = enumerate(_LITERAL.split(text))
    return _joined([code(part) if odd % 2 else _ACTIVE.sub(r"\\\g<0>", part) for odd, part in parts])


def _joined(parts: list[str]) -> str:
    """Backticks that met would be one run, and the code between them would be code no more."""
    parts = list(filter(None, parts))
    pairs = zip(["", *parts], parts, strict=False)
    return "".join(f" {part}" if before.endswith("`") and part[0] == "`" else part for before, part in pairs)


def _paragraph(markdown: str) -> str:
    return _OPENS_BLOCK.sub(r"\1\\\2", re.sub(r"(?m)^[ \t]+(?=\S)", "", markdown))


def _inline(node: "SyntaxTreeNode") -> str:
    inner = _joined([_inline(child) for child in node.children])
    match node.type:
        case "text" | "text_special":
            return _words(printable(node.content).replace("\n", " "))  # an entity may stand for any character
        case "code_inline":
            return code(node.content)
        case "softbreak" | "hardbreak":
            return "  \n"
        case "em" | "strong" | "s":
            return f"{node.markup}{inner}{node.markup}"
        case "link":
            if node.markup == "autolink":
                return inner
            return f"{inner} ({code(str(node.attrs['href']))})"
        case "image":
            return f"image: {inner} ({code(str(node.attrs['src']))})"
    return inner


def _blocks(node: "SyntaxTreeNode") -> str:
    return "\n\n".join(filter(None, map(_block, node.children)))


def _block(node: "SyntaxTreeNode") -> str:
    match node.type:
        case "fence" | "code_block":
            return quoted(node.content, re.sub(r"[^\w+#-].*", "", node.info.strip()) or "text")
        case "heading":  # no larger than the sidecar's own line above it
            if not node.children[0].content:
                return ""
            return _paragraph(f"**{_inline(node)}**")
        case "blockquote":
            return set_off(_blocks(node))
        case "bullet_list" | "ordered_list":
            first = int(node.attrs.get("start", 1))
            marks = (f"{first + n}. " if node.type == "ordered_list" else "- " for n in range(len(node.children)))
            items = zip(marks, map(_blocks, node.children), strict=True)
            return "\n".join(mark + re.sub("\n(?=.)", "\n" + " " * len(mark), item) for mark, item in items)
        case "table":
            rows = [row.children for part in node.children for row in part.children]
            head, *body = ([_inline(cell).replace("|", "\\|") for cell in row] for row in rows)
            rule = [_ALIGNED.get(str(cell.attrs.get("style")), "---") for cell in rows[0]]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))
        case "hr":
            return "***"
    return _paragraph(_inline(node))
