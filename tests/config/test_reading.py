"""Files as people save them."""

import codecs

import pytest

from sidecar.base.errors import ConfigError
from sidecar.config.reading import decode_text, expand, parse_object

TEXT = '{"task": "café"}\n'


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
    ],
)
def test_the_usual_encodings_and_line_ends_read_alike(data):
    assert decode_text(data, "file") == TEXT


def test_a_binary_file_is_refused_with_the_fix():
    with pytest.raises(ConfigError, match=r"photo\.png is not text.*UTF-8"):
        decode_text(b"\x89PNG\r\n\x1a\n\0\0\0", "photo.png")


def test_comments_and_trailing_commas_are_allowed_but_not_touched_in_strings():
    text = '// top\n{"$schema": "x", "url": "http://a/*b*/,}", /* one\ntwo */ "list": [1, 2, /* end */ ], }'
    assert parse_object(text, "file") == {"url": "http://a/*b*/,}", "list": [1, 2]}


@pytest.mark.parametrize("text", ["", " \n", "// nothing yet\n"])
def test_an_empty_file_changes_nothing(text):
    assert parse_object(text, "file") == {}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"a": 1, "a": 2}', "duplicate key 'a'"),
        ('/* one\ntwo */ {"a" 1}', "line 2, column 13"),
        (r'{"command": "C:\Users\me"}', "write a backslash as"),
        ("{“a”: 1}", "straight double quotes"),
        ('{"a": 1} /* open', "line 1, column 10"),
        ("[1]", "one JSON object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_file(text, complaint):
    with pytest.raises(ConfigError, match=f"^my.json.*{complaint}"):
        parse_object(text, "my.json")


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("~/bin", "/h/bin"), ("a~/b", "a~/b"), ("${A}-${A}", "1-1"), ("${B:-~/x}", "/h/x"), ("$${A} $A", "${A} $A")],
)
def test_home_and_variables_are_filled_in(text, expanded):
    assert expand(text, {"HOME": "/h", "A": "1"}, "here") == expanded


def test_a_variable_that_is_not_set_is_an_error_not_an_empty_text():
    with pytest.raises(ConfigError, match="engine x needs the variable MISSING"):
        expand("${MISSING}", {}, "engine x")
