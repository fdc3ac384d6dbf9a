"""The network as a sandboxed agent finds it. Every server is the test's own, on loopback."""

import socket

import anyio
import pytest

from sidecar.config.engine import AcpEngineSpec
from sidecar.environments.local.launching.providers import base_url_hosts
from tests.support.jail import plant
from tests.support.scripts import User, decisions
from tests.support.servers import Site

_GET = """
import socket
port = {port} or int(os.environ["HTTPS_PROXY"].rpartition(":")[2])
try:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET {target} HTTP/1.0\\r\\n\\r\\n")
        word = connection.makefile().read().split()[1]
except OSError:
    word = "shut"
agent.do_say(session, {{"say": word + " "}})
"""


def direct(site):
    return {"python": _GET.format(port=site.port, target="/")}


def proxied(url):
    return {"python": _GET.format(port=0, target=url)}


@pytest.fixture
def site(monkeypatch):
    """It also stands for any outside host: it is the upstream proxy, and no name resolves."""

    async def nothing(*args, **options):
        raise socket.gaierror("no such name")

    monkeypatch.setattr(anyio, "getaddrinfo", nothing)
    with Site() as site:
        yield site


async def test_of_two_servers_on_loopback_only_the_listed_one_is_reached(jailed):
    with Site() as allowed, Site() as other:
        jailed.configure({"policies": {"full": {"hosts": [f"localhost:{allowed.port}"]}}})
        urls = [proxied(f"http://127.0.0.1:{each.port}/") for each in (allowed, other)]
        outcome, _ = await jailed.run(direct(allowed), direct(other), *urls, policy="full")

    assert outcome.answer.split() == ["200", "shut", "200", "403"] and other.requests == []
    assert f'add "127.0.0.1:{other.port}" to the hosts' in outcome.notes[0]


async def test_an_engines_hosts_and_its_base_url_are_reached(jailed):
    with Site() as listed, Site() as model:
        fields = {"hosts": [f"127.0.0.1:{listed.port}"], "env": {"URL": f"http://localhost:{model.port}/v1"}}
        jailed.mock("child", fields | {"footprint": {"base_url_variables": ["URL"]}})
        outcome, _ = await jailed.run(direct(listed), direct(model), policy="none")

    assert outcome.answer.split() == ["200", "200"]


async def test_any_other_host_is_decided_as_a_fetch_and_asked_about_once(jailed, site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{site.port}")
    user, visits = User(True, False), [proxied(f"http://{name}.test/") for name in ("yes", "no", "yes", "no")]
    outcome, events = await jailed.run(*visits, policy="review", on_ask=user)

    assert outcome.answer.split() == ["200", "403", "200", "403"] and site.paths == ["http://yes.test:80/"] * 2
    assert decisions(events) == [("fetch", "allow", "user"), ("fetch", "reject", "user")]
    assert "yes.test:80" in user.asked[0].detail
    assert outcome.denied == {"fetch": 1} and 'add "no.test:80" to the hosts' in outcome.notes[0]


async def test_a_policy_that_rejects_fetch_asks_nobody(jailed, site):
    user = User(True)
    outcome, _ = await jailed.run(proxied("http://other.test/"), policy="read-only", on_ask=user)

    assert (outcome.answer, outcome.denied, user.asked) == ("403", {"fetch": 1}, [])


def test_a_base_url_is_found_in_an_engines_settings_but_not_in_their_comments(tmp_path):
    plant(tmp_path / ".codex/config.toml", '# base_url = "https://old.test"\nbase_url = "https://new.test/v1"\n')
    env = {"HOME": str(tmp_path), "OPENAI_BASE_URL": "http://[::1]:8080/v1", "CODEX_CONFIG": "{}"}

    assert base_url_hosts(AcpEngineSpec.named("codex").footprint, env) == ["[::1]:8080", "new.test:443"]
