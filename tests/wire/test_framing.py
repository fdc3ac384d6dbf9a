import pytest

from sidecar.base.jsonio import TooDeep
from sidecar.wire.framing import Lines, TooLong, parse


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7, 100])
def test_lines_are_the_same_however_the_stream_is_cut(size):
    stream, lines = b"a\n\n12345\n123456\n" + b"x" * 20 + b"\nlast\n", Lines(5)
    found = [line for at in range(0, len(stream), size) for line in lines.feed(stream[at : at + size])]

    assert [None if isinstance(line, TooLong) else line for line in found if line != b""] == [
        b"a",
        b"12345",
        None,
        None,
        b"last",
    ]


def test_an_endless_line_is_reported_once_and_at_once():
    lines = Lines(5)

    assert [lines.feed(b"xxxx") for _ in range(3)] == [[], [TooLong.of(b"x" * 8)], []]


@pytest.mark.parametrize("size", [1, 7, 4000, 100_000])
def test_the_id_of_a_long_line_is_read_from_either_end_and_never_from_inside(size):
    inner = b'"params": {"id": 1, "text": "%b,\\"id\\":2}", "id": 3}' % (b"x" * 5000)
    stream = b'{"id": "a\\"", %b}\n{%b, "id": 7, "jsonrpc": "2.0"}\r\n{%b}\n' % (inner, inner, inner)
    lines = Lines(100, to_the_end=True)
    found = [line for at in range(0, len(stream), size) for line in lines.feed(stream[at : at + size])]

    assert [line.envelope().get("id") for line in found] == ['a"', 7, None]


@pytest.mark.parametrize("line", [b"hello", b"42", b"[]", b"\xff", b"{}", b'{"id": 1}', b'{"method": 3}', b'{"id":'])
def test_noise_holds_no_message(line):
    assert parse(line) is None


@pytest.mark.parametrize("noise", [b"Loading...", b"\xef\xbb\xbf", b'{"level":1}', b'{"id":"log-1"}'])
def test_a_message_glued_to_a_print_is_recovered(noise):
    assert parse(noise + b'{"jsonrpc":"2.0","id":1,"result":{}}') == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_an_error_wins_over_a_null_result():
    assert parse(b'{"id":1,"result":null,"error":"no"}') == {"id": 1, "error": {"code": -32603, "message": "no"}}


def test_nesting_has_a_limit():
    assert parse(b'{"method":"m","params":' + b"[" * 300 + b"]" * 300 + b"}")
    with pytest.raises(TooDeep):
        parse(b"[" * 100_000)
