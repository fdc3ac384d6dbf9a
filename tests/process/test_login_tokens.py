"""What a child's copy of a login holds, when it is due for a refresh, and what of it comes back."""

import base64
import json
import time

import pytest

from sidecar.process.logins import is_due, with_refresh, without


def encoded(login):
    return json.dumps(login).encode()


def jwt(expires):
    claims = base64.urlsafe_b64encode(encoded({"exp": expires})).decode().rstrip("=")
    return f"header.{claims}.signature"


@pytest.mark.parametrize(("seconds_left", "due"), [(-60, True), (60, True), (3600, False)])
def test_a_login_is_due_shortly_before_it_expires_however_it_says_so(seconds_left, due):
    end = time.time() + seconds_left
    logins = [
        {"oauth": {"refreshToken": "r", "expiresAt": end * 1000}},
        {"refresh_token": "r", "expiry_date": end * 1000},
        {"shop": {"refresh": "r", "expires": end}},
        {"tokens": {"refresh_token": "r", "access_token": jwt(end)}},
    ]

    assert [is_due(encoded(login)) for login in logins] == [due] * len(logins)


@pytest.mark.parametrize(
    "login", [b"", b"bare-token", b"[]", b'{"expires": 1}', b'{"refresh": "r", "access": "a.b.c", "expires_in": 9}']
)
def test_a_login_with_no_refresh_token_or_no_known_end_is_never_due(login):
    assert not is_due(login)


def test_a_part_that_is_left_out_of_the_copy_stays_as_the_user_has_it():
    users = encoded({"own": {"accessToken": "old"}, "others": {"accessToken": "theirs"}})
    given = without(users, ["others"])
    childs = encoded({"own": {"accessToken": "new", "url": "https://a.test"}, "others": {"accessToken": "forged"}})

    merged = with_refresh(users, given, childs, may_be_bare=True)

    assert b"theirs" not in given
    assert json.loads(merged) == {"own": {"accessToken": "new"}, "others": {"accessToken": "theirs"}}
