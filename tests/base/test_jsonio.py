from sidecar.base.jsonio import decode, encode


def test_half_an_emoji_and_a_huge_integer_survive_a_round_trip():
    value = {"text": "\ud83d", "id": 2**80}

    assert decode(encode(value)) == value


def test_bad_utf8_inside_a_message_does_not_lose_the_message():
    assert decode(b'{"text":"a\xff"}') == {"text": "a\ufffd"}
