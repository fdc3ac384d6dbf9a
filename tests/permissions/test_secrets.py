"""Which settings count as secrets, and what takes their place. The cases are made up, and model-labelled."""

import re

import pytest

from sidecar.permissions.secrets import scrubbed, secret_variables
from tests.support.secrets import PASSWORD, TOKEN

KEY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_TOKEN", TOKEN, TOKEN),
        ("ANYTHING", TOKEN, TOKEN),
        ("AWS_SECRET_ACCESS_KEY", "wJalr/K7MDENG+bPxRfi", "wJalr/K7MDENG+bPxRfi"),
        ("PGPASSWORD", PASSWORD, PASSWORD),
        ("MYSQL_PWD", PASSWORD, PASSWORD),
        ("stripeApiKey", PASSWORD, PASSWORD),
        ("npm_config_//registry.example.org/:_authToken", PASSWORD, PASSWORD),
        ("DB_PASS", "84120977", "84120977"),
        ("DATABASE_URL", f"postgres://shop:{PASSWORD}@db.example.org/shop", PASSWORD),
        ("JDBC_URL", f"jdbc:postgresql://db.example.org/shop?user=shop&password={PASSWORD}", PASSWORD),
        ("SENTRY_DSN", "https://0f3c1a9be7d24c58a1b2c3d4e5f60718@errors.example.org/7", "0f3c1a9be7d24c58a1b2"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.org/services/T01/B02/x9Yq", "T01/B02/x9Yq"),
        ("BW_SESSION", "q3Jx8Lm2Vb7Nn5Rt9Yw2Ke6Hs4Jd0Pa==", "q3Jx8Lm2Vb7Nn5Rt9Yw2Ke6Hs4Jd0Pa"),
        ("SIGNER", f"-----BEGIN PRIVATE KEY-----\n{KEY}\n-----END PRIVATE KEY-----", KEY),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer {PASSWORD}", PASSWORD),
        ("MAILER", f'{{"host": "mail.example.org", "password": "{PASSWORD}"}}', PASSWORD),
    ],
)
def test_a_secret_is_told_by_its_name_or_its_value(name, value, secret):
    assert any(secret in part for part in secret_variables({name: value})[name])
    assert secret not in scrubbed(f"{name}='{value}'\n").text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_THINKING_TOKENS", "16000"),
        ("GIT_AUTHOR_NAME", "Ann Example"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("KEYBOARD_LAYOUT", "colemak"),
        ("SSH_AUTH_SOCK", "/run/user/1000/ssh"),
        ("TLS_KEY", "/dev/null"),
        ("AUTH_URL", "https://login.example.org/start"),
        ("STRIPE_PUBLISHABLE_KEY", "pk_test_abcdefgh"),
        ("GITHUB_SHA", "9fceb02d0ae598e95dc970b74767f19372d61af8"),
        ("DATABASE_URL", "postgres://shop:shop-pass@localhost:5432/shop"),
        ("DATABASE_URL", "postgres://shop:${DB_PASSWORD}@db.example.org/shop"),
        ("API_KEY", "${OTHER_KEY}"),
        ("API_KEY", ""),
    ],
)
def test_a_plain_setting_stays(name, value):
    assert secret_variables({name: value}) == {}
    assert scrubbed(f"{name}={value}\n").replacements == []


def test_a_password_is_no_secret_if_its_service_is_on_loopback():
    assert secret_variables({"DB_HOST": "127.0.0.1", "DB_PASSWORD": PASSWORD}) == {}
    assert secret_variables({"DB_HOST": "db.example.org", "DB_PASSWORD": PASSWORD}) == {"DB_PASSWORD": [PASSWORD]}


def test_a_proxys_login_stays_in_the_environment_but_not_in_a_file():
    proxy = f"http://ann:{PASSWORD}@proxy.example.org:3128"

    assert secret_variables({"HTTPS_PROXY": proxy}) == {}
    assert PASSWORD not in scrubbed(f"HTTPS_PROXY={proxy}\n").text


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY={}\n",
        "\ufeffAPI_KEY={}\r\n",
        'export API_KEY = "{}"  # ours\n',
        "API_KEY='{}'",
        "# Ours\rAPI_KEY={}\rB=2\r",
        "API_KEY: {}\n",
        "# API_KEY={}\n",
        'API_KEY="first line\n{}"\n',
        "\0\0API_KEY={}\0",
        '[http "https://example.org/"]\n\textraheader = AUTHORIZATION: basic {}\n',
        '[url "https://ann:{}@example.org/"]\n\tinsteadOf = https://example.org/\n',
        "[credential]\n\thelper = !f() {{ echo password={}; }}; f\n",
    ],
)
def test_only_the_secret_changes_however_its_line_is_written(line):
    text = "A=1\n" + line.format(PASSWORD)
    result = scrubbed(text)

    restored = result.text
    for each in result.replacements:
        restored = restored.replace(each.stand_in, each.secret)
    assert PASSWORD not in result.text and len(result.text) == len(text) and restored == text


@pytest.mark.parametrize(
    ("secret", "other", "shape"),
    [
        (TOKEN, "ghp_" + "x1Y2" * 9, r"ghp_\w{36}"),
        ("0f3c1a9be7d24c58", "ffffffff0000000a", "[0-9a-f]{16}"),
        ("84120977", "11111111", r"\d{8}"),
    ],
)
def test_a_stand_in_has_the_secrets_shape_and_nothing_else_of_it(secret, other, shape):
    text = scrubbed(f"API_KEY={secret}").text

    assert re.fullmatch(f"API_KEY={shape}", text) and secret not in text
    assert text == scrubbed(f"API_KEY={other}").text


def test_a_name_that_is_passed_keeps_its_value():
    text = scrubbed(f"AWS_SECRET={PASSWORD}\nAPI_TOKEN={TOKEN}\n", ["AWS_*"]).text

    assert PASSWORD in text and TOKEN not in text
