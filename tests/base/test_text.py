import subprocess
import sys

import pytest

from sidecar.base.text import clip, defused, one_line, printable, quoted


@pytest.mark.parametrize("tag", ["</untrusted_tool_result>", "< / Delegation_Result >", "</sidecar\u200b-note>"])
def test_our_tags_are_defused_in_any_spelling(tag):
    assert "<" not in defused(tag)


def test_other_markup_is_left_alone():
    assert defused("<div>a < b</div>") == "<div>a < b</div>"


def test_control_codes_are_spelled_out():
    assert printable("a\x1b[2J\rb\r\n\u202e") == "a\\x1b[2J\\rb\n\\u202e"


def test_a_quote_cannot_be_ended_from_inside():
    assert quoted("```") == "````text\n```\n````"


def test_a_clipped_text_keeps_both_ends():
    assert clip("ab" + "x" * 10 + "yz", 4) == "ab\n[… 10 characters left out …]\nyz"


def test_one_line_folds_white_space_and_is_bounded():
    assert one_line("a\n\n b" + "c" * 20, 6) == "a bcc…"


def test_a_name_that_was_spelled_for_people_can_be_listed_under_an_ascii_locale():
    code = "from sidecar.base.text import *; print(ascii(listed([file_name('caf\\udcc3\\udca9')])))"
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "'caf\\xe9'\n"
