import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sidecar.session.markdown import inert, line, plain, set_off, split_last_block, title_text

EDITOR = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *(
        "![a](http://x/i.png)",
        "[a](b)",
        "[a]",
        "[a]: http://x",
        "<img src=x>",
        "<http://x>",
        "<!--",
        "http://x/`",
        "&#96;",
    ),
    *(
        "&lt;b>",
        "&#10;",
        "`",
        "``",
        "```",
        "~~~",
        "\\",
        "|",
        "-|-",
        "\n",
        "\n\n",
        "\r",
        "\t",
        "    ",
        " ",
        "> ",
        "- ",
        "1. ",
    ),
    *("# ", "*", "**", "_", "!", "[", "](x)", "a", "==="),
]


def kinds(markdown):
    tokens = EDITOR.parse(markdown)
    return {each.type for token in tokens for each in (token, *(token.children or ()))}


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_nothing_is_fetched_or_linked_and_nothing_leaves_the_quote(text):
    for shown in (set_off(inert(text)), set_off(plain(text)), set_off(line(text)), f"> a {title_text(text, 200)}"):
        assert kinds(shown).isdisjoint({"image", "link_open", "html_inline", "html_block"})
        assert [token.type for token in EDITOR.parse(shown) if not token.level] == [
            "blockquote_open",
            "blockquote_close",
        ]


@pytest.mark.parametrize(
    "text",
    [
        "It is **wrong** in `a[0] < b`, as *my_name* shows.",
        "```python\nx = a[0] < b  # ![x](y)\n\n\tprint('\\n')\n```",
        "1. One\n2. Two\n\n   ```sh\n   ls *\n   ```\n\n- a\n- b",
        "| a | b |\n| --- | --: |\n| `x\\|y` | 2 |",
    ],
)
def test_ordinary_markdown_is_kept(text):
    assert inert(text) == text


def test_an_address_is_shown_but_is_no_link():
    assert inert("See [this](http://a/b) or http://c/d.") == "See this (`http://a/b`) or `http://c/d`."
    assert title_text("edit __init__.py for http://a", 80) == "edit `__init__.py` for `http://a`"


def test_a_code_block_is_complete_only_when_something_follows_it():
    assert split_last_block("One\n\n```\na\n\nb\n") == ("One\n", "```\na\n\nb\n")
    assert split_last_block("```\na\n```\nTwo\nthr") == ("```\na\n```", "Two\nthr")
